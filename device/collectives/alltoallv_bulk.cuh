// The pairs of an alltoallv that have too much for packets.
#ifndef ISOMEM_DEVICE_COLLECTIVES_ALLTOALLV_BULK_CUH
#define ISOMEM_DEVICE_COLLECTIVES_ALLTOALLV_BULK_CUH

#include "copies.cuh"
#include "counts.cuh"
#include <shmemx_protocol.cuh>

// One direction of the bulk transfers, with a leg for each rank. Its tiles are numbered right through the legs, so
// uneven loads spread over all warps.
struct isomem_legs {
    isomem_leg at[SHMEMX_MAX_RANKS];
};

struct isomem_exchange_memory {
    isomem_table_cache table;
    isomem_legs out, in;
    uint64_t longest[SHMEMX_MAX_RANKS]; // of each sender's legs
};

// Where the window of `most` bytes from `skipped` on is to go. The legs are taken from the next rank on, so that the
// PEs send to different peers at any time. route(rank, leg's route) may redirect a leg.
template <class Way, bool Streams = false, class Tiles, class Route>
ISOMEM_DEVICE void isomem_copy_legs(const shmemx_team_view_t &team, const isomem_legs &legs, uint64_t skipped,
                                    uint64_t most, shmemx_warps_t warps, Tiles each_tile, Route route) {
    const auto window = [&](int rank) {
        const uint64_t bytes = legs.at[rank].bytes, left = bytes > skipped ? bytes - skipped : 0;
        return left < most ? left : most;
    };
    uint64_t total = 0;
    for (int rank = 0; rank < team.size; rank++)
        total += window(rank);
    uint32_t shift = SHMEMX_TILE_SHIFT, tiles = 0; // tiles shrink until every warp has one
    while (shift > 9 && (uint64_t)warps.count << (shift - 1) >= total)
        shift--;
    const auto tiles_of = [&](int rank) { return (uint32_t)((window(rank) + (1u << shift) - 1) >> shift); };
    for (int rank = 0; rank < team.size; rank++)
        tiles += tiles_of(rank);
    int rank = team.rank;
    uint32_t first = 0, end = 0; // the tiles of leg `rank`; a warp's tiles only go up
    each_tile(tiles, [&](uint32_t tile) {
        while (tile >= end) {
            rank = rank + 1 < team.size ? rank + 1 : 0;
            first = end, end += tiles_of(rank);
        }
        const uint64_t at = (uint64_t)(tile - first) << shift;
        const isomem_route way = route(rank, isomem_route{legs.at[rank].to + skipped, legs.at[rank].from + skipped});
        shmemx_copy_tile<Way, Streams>(warps.lane, way.to + at, way.from + at,
                                       shmemx_piece(window(rank), at, 1u << shift));
    });
}

// In rounds, through two inboxes for each sender and channel. `longest` is the most that any pair sends in the channel.
ISOMEM_DEVICE void isomem_exchange_through_inboxes(shmemx_collective_t &call, const isomem_exchange_memory &memory,
                                                   shmemx_channel_t<shmemx_block_t> channel, uint32_t inbox_bytes,
                                                   uint64_t longest) {
    const shmemx_team_view_t &team = call.team;
    const shmemx_warps_t warps = shmemx_warps_of(threadIdx.x, blockDim.x);
    const auto in_turn = [&](uint32_t tiles, auto function) {
        for (uint32_t tile = warps.index; tile < tiles; tile += warps.count)
            function(tile);
    };
    // Between two steps a warp sends a round, and takes the one before. Half of the warps begin with each, so that a
    // link to host memory works both ways at once. The steps order all of it, and one copy's code serves for both.
    ISOMEM_NO_UNROLL
    for (uint32_t turn = 0;; turn++) {
        const bool sends = (turn + warps.index) % 2;
        const uint32_t round = turn / 2 - !sends;
        const uint64_t done = (uint64_t)round * inbox_bytes;
        char *inboxes = team.bulk + (uint64_t)(2 * channel.index + round % 2) * team.size * inbox_bytes;
        if (done < longest && (sends || turn >= 2))
            isomem_copy_legs<shmemx_to_peer_t>(team, sends ? memory.out : memory.in, done, inbox_bytes, warps, in_turn,
                                               [&](int rank, isomem_route way) {
                                                   char *inbox =
                                                       inboxes + (uint64_t)(sends ? team.rank : rank) * inbox_bytes;
                                                   return !sends ? isomem_route{way.to, inbox}
                                                          : rank == team.rank
                                                              ? way
                                                              : isomem_route{shmemx_peer(team, inbox, rank), way.from};
                                               });
        if (turn % 2 == 0)
            continue;
        if ((uint64_t)(turn / 2) * inbox_bytes >= longest)
            break;
        // It also says that the peers have emptied the inboxes that the next round fills.
        if (!channel.step(call))
            return;
    }
    channel.close(team);
}

// Where dest is not symmetric, block b takes the b-th slice of every pair's data, on both PEs.
struct isomem_inbox_slices {
    uint32_t mine, count;
    uint32_t grains; // of all of them, for one sender

    ISOMEM_DEVICE uint32_t bytes() const { return grains / count * ISOMEM_INBOX_GRAIN; }
};

ISOMEM_DEVICE isomem_inbox_slices isomem_slice_inboxes(const isomem_exchange &exchange) {
    const bool staged = exchange.inbox_bytes;
    const uint32_t grains = exchange.inbox_bytes / ISOMEM_INBOX_GRAIN;
    return {staged ? blockIdx.x : 0, !staged ? 1 : grains < gridDim.x ? grains : gridDim.x, grains};
}

// Every thread of a block that has a slice.
ISOMEM_DEVICE void isomem_lay_out_legs(const isomem_table &table, isomem_exchange_memory &memory,
                                       isomem_inbox_slices slices) {
    constexpr uint32_t grain = ISOMEM_INBOX_GRAIN;
    const shmemx_team_view_t &team = table.call.team;
    const isomem_exchange &exchange = table.exchange;
    const bool staged = exchange.inbox_bytes;
    struct span {
        uint64_t start, bytes;
    };
    const auto span_of = [&](int from, int to) {
        const uint64_t bytes = table.bytes(from, to) > exchange.packet_bytes ? table.bytes(from, to) : 0;
        const uint64_t each = staged ? (shmemx_quotient(bytes / grain, slices.count) + 1) * grain : bytes,
                       start = slices.mine * each;
        return start >= bytes ? span{0, 0} : span{start, bytes - start < each ? bytes - start : each};
    };
    const auto place = [&](int from, int to, span part) {
        return exchange.dest + (part.bytes ? table.offset(from, to) * exchange.elem_bytes + part.start : 0);
    };
    for (int rank = (int)threadIdx.x; rank < team.size; rank += (int)blockDim.x) {
        const span out = span_of(team.rank, rank);
        const uint64_t offset = out.bytes ? isomem_outgoing_to(exchange, team.size, rank).offset : 0;
        memory.out.at[rank] = {shmemx_peer(team, place(team.rank, rank, out), rank),
                               exchange.src + offset * exchange.elem_bytes + out.start, out.bytes};
        if (staged) {
            const span in = span_of(rank, team.rank);
            memory.in.at[rank] = {place(rank, team.rank, in), team.bulk, rank == team.rank ? 0 : in.bytes};
            uint64_t longest = 0;
            ISOMEM_NO_UNROLL
            for (int to = 0; to < team.size; to++) {
                const uint64_t bytes = span_of(rank, to).bytes;
                longest = bytes > longest ? bytes : longest;
            }
            memory.longest[rank] = longest;
        }
    }
    shmemx_block_t().sync();
}

// Of any pair, in this block's slice.
ISOMEM_DEVICE uint64_t isomem_longest_leg(const isomem_exchange_memory &memory, int npes) {
    uint64_t longest = 0;
    for (int rank = 0; rank < npes; rank++)
        longest = memory.longest[rank] > longest ? memory.longest[rank] : longest;
    return longest;
}

// Every thread of the call.
ISOMEM_DEVICE void isomem_exchange_in_bulk(shmemx_collective_t &call, const isomem_table &table,
                                           isomem_exchange_memory &memory) {
    const shmemx_team_view_t &team = call.team;
    const isomem_inbox_slices slices = isomem_slice_inboxes(table.exchange);
    if (slices.mine >= slices.count)
        return;
    isomem_lay_out_legs(table, memory, slices);
    if (table.exchange.inbox_bytes)
        return isomem_exchange_through_inboxes(call, memory, {{}, slices.mine, slices.count}, slices.bytes(),
                                               isomem_longest_leg(memory, team.size));
    const shmemx_warps_t warps = shmemx_warps_of(blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
    isomem_copy_legs<shmemx_to_peer_t, true>(
        team, memory.out, 0, ~0ull, warps,
        [&](uint32_t tiles, auto function) { shmemx_each_tile(team, warps, tiles, function); },
        [](int, isomem_route way) { return way; });
    shmemx_finish_grid(call);
}

#endif
