// Sums the tiles of a product over a team while later tiles are being computed. Any GPU can run it.
//
// Each PE owns an equal share of a tile's rows. The others write those rows into its scratch, and it sums them and
// writes the sums into every c, or leaves them for the peers to fetch if c is not symmetric. So 2 (n - 1) / n of c
// crosses a PE's links: the minimum. In a reduce-scatter a PE's share of each tile is rows of its own c, where the sums
// stay.
//
// Tiles pass through a ring of slots. A slot has two counts for each PE: the tiles it has sent, and those it has
// summed. Only their writer changes them, so no link needs atomics. Nothing is sent before the signatures are checked.
//
// A block sends and sums the same tiles, in rising order. Any block may take any tile if nothing is fetched. Otherwise
// block b takes tiles b, b + blocks and so on: a peer that has summed one has then fetched the one before.
#ifndef ISOMEM_DEVICE_GEMM_TILE_REDUCTION_CUH
#define ISOMEM_DEVICE_GEMM_TILE_REDUCTION_CUH

#include "../protocol/call.cuh"
#include "../protocol/sum.cuh"
#include "tile_store.cuh"

// A warp takes a row, and a lane a chunk.
constexpr uint32_t ISOMEM_ROW_VECTORS = ISOMEM_TILE_COLUMNS / ISOMEM_CHUNK;
static_assert(ISOMEM_ROW_VECTORS == ISOMEM_WARP, "");

constexpr uint32_t ISOMEM_NO_TILE = ~0u;

// One of the warps that share the summing.
struct isomem_row_worker {
    uint32_t warp, warps;
};

struct isomem_tile_reduction {
    static constexpr uint32_t POLL_NS = 64;

    shmemx_collective_t &call;
    const isomem_gemm_output &out;
    const isomem_tile_order &order;
    uint32_t blocks;
    bool in_line = false; // waits and reports make no calls, for a kernel that is short of registers

    // Sending. Warps that write rows call await_room first; once all have written, one warp calls announce_sent.

    ISOMEM_DEVICE bool await_room(uint32_t index) const { return await(summed(index), lap(index) - 1); }

    // The rows of the tile that each PE owns, in rank order; the last PEs may have fewer.
    ISOMEM_DEVICE uint32_t share_of(isomem_tile tile) const {
        return isomem_pieces(isomem_rows_of(out, tile), (uint32_t)call.team.size);
    }

    // Where this PE writes an owner's rows, one after the other, each swizzled by its number in the tile.
    ISOMEM_DEVICE isomem_vector *rows_for(uint32_t index, int owner) const {
        return isomem_peer(call.team, inbox(index, call.team.rank), owner);
    }

    ISOMEM_DEVICE void announce_sent(uint32_t index) const { announce(sent(index), lap(index)); }

    // Summing. For each tile, all workers fetch the block's previous one and sum this one. Once all have, one warp
    // announces this one and closes the previous. After the last tile, they fetch and close that.
    // A thread keeps Loads vectors in flight: 1, or a multiple of 8.

    template <int Loads>
    ISOMEM_DEVICE void fetch(uint32_t index, isomem_row_worker worker) const {
        if (isomem_has_outboxes(&out) && index != ISOMEM_NO_TILE && await(summed(index), lap(index)))
            fetch_rows<Loads>(index, isomem_tile_at(order, index), worker);
    }

    template <int Loads>
    ISOMEM_DEVICE void sum(uint32_t index, isomem_row_worker worker) const {
        const isomem_tile tile = isomem_tile_at(order, index);
        if (!await(sent(index), lap(index)))
            return;
        if (out.dtype == SHMEMX_BFLOAT16)
            sum_tile<isomem_bf16, Loads>(index, tile, worker);
        else
            sum_tile<isomem_f16, Loads>(index, tile, worker);
    }

    ISOMEM_DEVICE void announce_summed(uint32_t index) const { announce(summed(index), lap(index)); }

    // After a slot's last tile, waits until that is complete and resets the counts, as in shmemx_channel_t::close.
    ISOMEM_DEVICE void close(uint32_t index) const {
        if (index != ISOMEM_NO_TILE && index + slots() >= isomem_tile_count(order) && await(summed(index), lap(index)))
            each_rank([&](int rank) {
                isomem_store_relaxed_sys(sent(index) + rank, 0u);
                isomem_store_relaxed_sys(summed(index) + rank, 0u);
            });
    }

  private:
    static ISOMEM_DEVICE uint32_t lane() { return threadIdx.x % ISOMEM_WARP; }
    ISOMEM_DEVICE uint32_t slots() const { return out.slots * blocks; }
    ISOMEM_DEVICE uint32_t lap(uint32_t index) const { return index / slots() + 1; }
    ISOMEM_DEVICE uint32_t *sent(uint32_t index) const { return call.team.header->steps[index % slots()]; }
    ISOMEM_DEVICE uint32_t *summed(uint32_t index) const { return call.team.header->steps[slots() + index % slots()]; }

    ISOMEM_DEVICE isomem_vector *part(uint32_t number) const {
        return (isomem_vector *)call.team.bulk + number * isomem_part_vectors(call.team.size);
    }
    ISOMEM_DEVICE isomem_vector *inbox(uint32_t index, int sender) const {
        return part(index % slots() * call.team.size + sender);
    }
    ISOMEM_DEVICE isomem_vector *outbox(uint32_t index) const {
        return part(slots() * call.team.size + index % (2 * blocks));
    }

    template <class Function>
    ISOMEM_DEVICE void each_rank(Function function) const {
        ISOMEM_NO_UNROLL
        for (int rank = (int)lane(); rank < call.team.size; rank += ISOMEM_WARP)
            function(rank);
    }

    // The fence is cumulative: it covers the accesses of every thread that has synchronised with this warp.
    ISOMEM_DEVICE void announce(uint32_t *counts, uint32_t count) const {
        if (call.fault)
            return;
        isomem_fence_release_sys();
        each_rank(
            [&](int rank) { isomem_store_relaxed_sys(isomem_peer(call.team, counts + call.team.rank, rank), count); });
    }

    // Reports a fault at once, since other warps' waits end only then.
    ISOMEM_DEVICE bool await(const uint32_t *counts, uint32_t least) const {
        each_rank([&](int rank) {
            isomem_deadline deadline = {};
            while (
                !call.fault && isomem_load_acquire_sys(counts + rank) < least &&
                (in_line ? isomem_keep_waiting<true>(call, deadline, rank) : shmemx_keep_waiting(call, deadline, rank)))
                isomem_sleep_ns(POLL_NS);
        });
        in_line ? isomem_report_fault<true>(call) : isomem_report_fault(call);
        return shmemx_all_well(call, isomem_voters());
    }

    struct owned_rows {
        uint32_t first, count; // in the tile
        uint32_t row, column;  // in c: of the first, and of this lane's chunk
    };

    ISOMEM_DEVICE owned_rows owned(isomem_tile tile) const {
        const uint32_t share = share_of(tile), first = call.team.rank * share;
        const uint32_t row = out.kept ? isomem_first_kept_row(out, tile) : tile.row + first;
        const uint32_t column = tile.column + lane() * ISOMEM_CHUNK;
        const uint32_t end = out.kept ? out.m : tile.row + isomem_rows_of(out, tile);
        return {first, row >= end || column >= out.n ? 0 : end - row < share ? end - row : share, row, column};
    }

    template <class Format, int Loads>
    ISOMEM_DEVICE void sum_tile(uint32_t index, isomem_tile tile, isomem_row_worker worker) const {
        const int npes = call.team.size;
        if constexpr (Loads > 1) {
            if (npes > 1 && npes <= 8 && isomem_is_regular(out))
                return npes == 2   ? sum_rows<Format, 2, Loads / 2>(index, tile, worker)
                       : npes <= 4 ? sum_rows<Format, 4, Loads / 4>(index, tile, worker)
                                   : sum_rows<Format, 8, Loads / 8>(index, tile, worker);
        }
        sum_any_rows<Format>(index, tile, worker);
    }

    // Terms that have been summed need not be written back from the L2 cache. A warp's lanes take a line each, so all
    // of them must be here, as they are if the tile is as wide as can be.
    template <int Depth>
    ISOMEM_DEVICE void discard(const isomem_vector *terms, uint32_t rows, isomem_tile tile) const {
        constexpr uint32_t line_vectors = ISOMEM_LINE_BYTES / 16, row_lines = ISOMEM_ROW_VECTORS / line_vectors;
        if (out.n - tile.column < ISOMEM_TILE_COLUMNS)
            return;
        isomem_sync_warp(~0u);
        ISOMEM_NO_UNROLL
        for (uint32_t i = lane(); i < call.team.size * Depth * row_lines; i += ISOMEM_WARP) {
            const uint32_t rank = i / (Depth * row_lines), line = i % (Depth * row_lines);
            if (line / row_lines < rows)
                isomem_discard_line(terms + (rank * isomem_part_vectors(call.team.size) + line * line_vectors));
        }
    }

    // For more than Width / 2 and at most Width PEs, and a regular c. Loads under conditions would queue, so a batch
    // that is short of rows takes its first again, and one short of PEs the first PE.
    template <class Format, int Width, int Depth>
    ISOMEM_DEVICE void sum_rows(uint32_t index, isomem_tile tile, isomem_row_worker worker) const {
        const isomem_team_view &team = call.team;
        const owned_rows mine = owned(tile);
        const isomem_vector *parts = inbox(index, 0);
        const uint32_t part_vectors = isomem_part_vectors(team.size);
        const auto is_rank = [&](int rank) { return rank <= Width / 2 || rank < team.size; };
        // Sums go to every c, to this PE's alone, or to its outbox.
        const bool in_c = !isomem_has_outboxes(&out);
        isomem_vector *sums =
            in_c ? (isomem_vector *)isomem_element(out, mine.row, mine.column) : outbox(index) + lane();
        const uint32_t pitch = in_c ? (uint32_t)(out.ldc / ISOMEM_CHUNK) : ISOMEM_ROW_VECTORS;
        ISOMEM_NO_UNROLL
        for (uint32_t first = worker.warp * Depth; first < mine.count; first += worker.warps * Depth) {
            const auto row = [&](int d) { return first + d < mine.count ? first + d : first; };
            isomem_vector terms[Depth][Width];
            ISOMEM_UNROLL
            for (int d = 0; d < Depth; d++) {
                const uint32_t at = row(d) * ISOMEM_ROW_VECTORS + isomem_swizzled(mine.first + row(d), lane());
                ISOMEM_UNROLL
                for (int rank = 0; rank < Width; rank++)
                    terms[d][rank] = isomem_load_weak(parts + (at + (is_rank(rank) ? rank * part_vectors : 0)));
            }
            ISOMEM_UNROLL
            for (int d = 0; d < Depth; d++) {
                isomem_running_sum chunk;
                ISOMEM_UNROLL
                for (int rank = 0; rank < Width; rank++)
                    if (is_rank(rank))
                        chunk.add(Format(), terms[d][rank]);
                const isomem_vector sum = chunk.rounded(Format(), 1);
                isomem_vector *to = sums + (uint64_t)row(d) * pitch;
                if (!out.symmetric)
                    isomem_store_weak(to, sum);
                ISOMEM_UNROLL
                for (int rank = 0; rank < Width; rank++)
                    if (out.symmetric && is_rank(rank))
                        isomem_store_streaming(isomem_peer(team, to, rank), sum);
            }
            discard<Depth>(parts + first * ISOMEM_ROW_VECTORS, mine.count - first, tile);
        }
    }

    template <class Format>
    ISOMEM_DEVICE void sum_any_rows(uint32_t index, isomem_tile tile, isomem_row_worker worker) const {
        const isomem_team_view &team = call.team;
        const owned_rows mine = owned(tile);
        ISOMEM_NO_UNROLL
        for (uint32_t row = worker.warp; row < mine.count; row += worker.warps) {
            const isomem_vector *terms =
                inbox(index, 0) + (row * ISOMEM_ROW_VECTORS + isomem_swizzled(mine.first + row, lane()));
            isomem_running_sum chunk;
            const uint32_t apart = isomem_part_vectors(team.size);
            ISOMEM_NO_UNROLL
            for (int left = team.size; left; left--, terms += apart)
                chunk.add(Format(), isomem_load_weak(terms));
            const isomem_vector sum = chunk.rounded(Format(), 1);
            uint16_t *to = isomem_element(out, mine.row + row, mine.column);
            if (out.kept)
                isomem_store_chunk(out, to, mine.column, sum);
            else if (!out.symmetric)
                isomem_store_weak(outbox(index) + (row * ISOMEM_ROW_VECTORS + lane()), sum);
            ISOMEM_NO_UNROLL
            for (int rank = 0; out.symmetric && rank < team.size; rank++)
                isomem_store_chunk(out, isomem_peer(team, to, rank), mine.column, sum);
        }
    }

    // Copies every owner's sums into this PE's c.
    template <int Depth>
    ISOMEM_DEVICE void fetch_rows(uint32_t index, isomem_tile tile, isomem_row_worker worker) const {
        const uint32_t rows = isomem_rows_of(out, tile), share = share_of(tile);
        const uint32_t column = tile.column + lane() * ISOMEM_CHUNK;
        const isomem_vector *sums = outbox(index) + lane();
        const uint32_t inverse = share ? (1u << 16) / share + 1 : 0; // divides exactly, for so few rows
        ISOMEM_NO_UNROLL
        for (uint32_t first = worker.warp * Depth; first < rows && column < out.n; first += worker.warps * Depth) {
            isomem_vector chunks[Depth];
            ISOMEM_UNROLL
            for (int d = 0; d < Depth; d++) {
                const uint32_t row = first + d < rows ? first + d : first, owner = row * inverse >> 16;
                chunks[d] = isomem_load_weak(
                    isomem_peer(call.team, sums + (row - owner * share) * ISOMEM_ROW_VECTORS, (int)owner));
            }
            ISOMEM_UNROLL
            for (int d = 0; d < Depth; d++)
                if (first + d < rows)
                    isomem_store_chunk(out, isomem_element(out, tile.row + first + d, column), column, chunks[d]);
        }
    }
};

#endif
