// The GEMM-allreduce and GEMM-reduce-scatter for at most 64 rows on Hopper, where reading b and the latency of the sum
// are all that count.
//
// A tile is every row of up to 128 columns; the host picks the width that spreads b evenly over the blocks. A stage
// holds only the rows that exist, and the tensor cores multiply whatever lies behind them into sums that no one reads.
// Tiles travel as packets, with no fence. Three warps exchange a tile while the next is computed, and the whole block
// exchanges the last.
#ifndef ISOMEM_DEVICE_GEMM_THIN_CUH
#define ISOMEM_DEVICE_GEMM_THIN_CUH

#include "../protocol/short_wire.cuh"
#include "main_loop.cuh"

struct isomem_thin_barriers {
    isomem_stage_barriers stages;
    uint64_t staged, vacant;
};
static_assert(sizeof(isomem_thin_barriers) <= ISOMEM_BARRIER_BYTES, "");

struct isomem_thin_block {
    static constexpr uint32_t ROW_VECTORS = ISOMEM_THIN_COLUMNS / ISOMEM_CHUNK;
    static constexpr uint32_t LOADING_WARP = 4, FIRST_HELPER = 5 * ISOMEM_WARP;
    static constexpr uint32_t HELPERS = ISOMEM_THIN_THREADS - FIRST_HELPER;

    const isomem_team_view &team;
    const isomem_signature &signature;
    const isomem_gemm_inputs &in;
    const isomem_gemm_output &out;
    const isomem_thin_plan &plan;
    char *memory = isomem_aligned_shared_memory(); // the barriers, the stages and the staging buffer

    // Every thread. The previous kernel may still be running.
    ISOMEM_DEVICE void prepare() const {
        if (threadIdx.x == 0) {
            barriers().stages.init(plan.stages, 4);
            isomem_mbarrier_init(&barriers().staged, ISOMEM_WARPGROUP);
            isomem_mbarrier_init(&barriers().vacant, HELPERS);
            isomem_fence_async_shared();
        }
        if (threadIdx.x == LOADING_WARP * ISOMEM_WARP && in.mapped) {
            isomem_prefetch_map(&in.a_map);
            isomem_prefetch_map(&in.b_map);
        }
        isomem_sync_block();
    }

    // Every thread.
    ISOMEM_DEVICE void run() const {
        const uint32_t warp = isomem_from_lane(threadIdx.x / ISOMEM_WARP, 0), last = turns() - 1;
        shmemx_collective_t call = {team, signature, 0, 0};
        if (warp == LOADING_WARP)
            load();
        isomem_begin_call(call);
        if (warp < LOADING_WARP) {
            out.dtype == SHMEMX_BFLOAT16 ? multiply<true>() : multiply<false>();
        } else if (warp > LOADING_WARP) { // every helper, so that nothing is written if the PEs disagree
            if (warp == LOADING_WARP + 3 && blockIdx.x == 0)
                isomem_post_signature(call, (int)(threadIdx.x % ISOMEM_WARP), [] {});
            isomem_check_signatures<false>(call, (int)(threadIdx.x % ISOMEM_WARP));
            isomem_report_fault(call);
            shmemx_all_well(call, isomem_warp_group());
        }
        ISOMEM_NO_UNROLL
        for (uint32_t turn = warp > LOADING_WARP ? 0 : last; turn <= last; turn++) {
            if (turn == last)
                shmemx_all_well(call, isomem_block_group());
            else
                isomem_mbarrier_wait(&barriers().staged, turn % 2);
            exchange(call, turn, turn == last ? threadIdx.x : threadIdx.x - FIRST_HELPER,
                     turn == last ? (uint32_t)ISOMEM_THIN_THREADS : HELPERS);
            isomem_report_fault(call);
            if (turn != last)
                isomem_mbarrier_arrive(&barriers().vacant);
        }
    }

  private:
    ISOMEM_DEVICE isomem_thin_barriers &barriers() const { return *(isomem_thin_barriers *)memory; }
    ISOMEM_DEVICE isomem_vector *staging() const { return (isomem_vector *)(memory + plan.staging_offset); }
    ISOMEM_DEVICE uint32_t turns() const { return isomem_pieces(plan.tiles - blockIdx.x, gridDim.x); }
    ISOMEM_DEVICE uint32_t tile_of(uint32_t turn) const { return turn * gridDim.x + blockIdx.x; }
    ISOMEM_DEVICE uint32_t first_column(uint32_t turn) const { return tile_of(turn) * in.b.box_rows; }

    ISOMEM_DEVICE isomem_stage_ring ring() const {
        return {memory + ISOMEM_SWIZZLE_BYTES, &barriers().stages, plan.stages, in.a.box_rows * ISOMEM_LINE_BYTES,
                in.b.box_rows * ISOMEM_LINE_BYTES};
    }

    ISOMEM_DEVICE void load() const {
        isomem_stage_ring stages = ring();
        // b would push a and the packets out of the L2 cache, which costs up to 15%.
        const uint64_t a_policy = isomem_l2_policy(ISOMEM_REUSE_NORMAL), b_policy = isomem_l2_policy(ISOMEM_REUSE_NONE);
        for (uint32_t turn = 0, count = turns(); turn < count; turn++)
            isomem_load_tile(stages, in, in.a_map, {0, first_column(turn)}, a_policy, b_policy);
    }

    template <bool Bfloat>
    ISOMEM_DEVICE void multiply() const {
        isomem_stage_ring stages = ring();
        isomem_slab<Bfloat, ISOMEM_THIN_COLUMNS> slab = {};
        ISOMEM_NO_UNROLL
        for (uint32_t turn = 0, count = turns(); turn < count; turn++) {
            slab.multiply(stages, in, 0, first_column(turn));
            isomem_mbarrier_wait(&barriers().vacant, (turn + 1) % 2);
            if (threadIdx.x / ISOMEM_WARP * 16 < in.a.rows)
                slab.stage(staging());
            isomem_mbarrier_arrive(&barriers().staged);
        }
    }

    // A staged tile as a list of vectors, row by row.
    struct staged_tile {
        const isomem_gemm_output &out;
        const isomem_vector *staging;
        uint32_t first_column, width, vectors;
        uint32_t inverse; // divides exactly by the width, for so few vectors

        ISOMEM_DEVICE isomem_vector load(uint32_t i) const {
            const uint32_t at = i < vectors ? i : 0, row = at * inverse >> 16;
            return staging[row * ROW_VECTORS + isomem_swizzled(row, at - row * width)];
        }
        ISOMEM_DEVICE void store(uint32_t i, isomem_vector sum) const {
            const uint32_t row = i * inverse >> 16, column = first_column + (i - row * width) * ISOMEM_CHUNK;
            if (i >= vectors || column >= out.n)
                return;
            if (isomem_is_regular(out))
                isomem_store_weak((isomem_vector *)isomem_element(out, row, column), sum);
            else
                isomem_store_elements(isomem_element(out, row, column), out.n - column, sum);
        }
    };

    ISOMEM_DEVICE void exchange(shmemx_collective_t &call, uint32_t turn, uint32_t thread, uint32_t threads) const {
        const uint32_t width = in.b.box_rows / ISOMEM_CHUNK, place = tile_of(turn) * plan.places;
        const staged_tile tile = {out, staging(), first_column(turn), width, in.a.rows * width, (1u << 16) / width + 1};
        if (team.size == 1) {
            for (uint32_t i = thread; i < tile.vectors; i += threads)
                tile.store(i, tile.load(i));
        } else if (out.kept) {
            team.size == 2   ? in_slices<2, false>(call, tile, place, thread, threads)
            : team.size <= 4 ? in_slices<4, false>(call, tile, place, thread, threads)
                             : in_slices<8, false>(call, tile, place, thread, threads);
        } else if (team.size == 2) {
            one_hop<2>(call, tile, place, thread, threads);
        } else if (team.size <= 4) {
            plan.hops == 1 ? one_hop<4>(call, tile, place, thread, threads)
                           : in_slices<4, true>(call, tile, place, thread, threads);
        } else {
            plan.hops == 1 ? one_hop<8>(call, tile, place, thread, threads)
                           : in_slices<8, true>(call, tile, place, thread, threads);
        }
    }

    template <int Width>
    ISOMEM_DEVICE isomem_vector sum(shmemx_short_wire_t<Width> wire, isomem_vector own,
                                    const isomem_vector (&values)[Width - 1]) const {
        const uint8_t dtype = out.dtype == SHMEMX_BFLOAT16 ? SHMEMX_BFLOAT16 : SHMEMX_FLOAT16;
        return wire.sum(isomem_plain_sum(dtype), own, values);
    }

    // In both forms a thread sends all it has before it waits for anything.
    template <int Width>
    ISOMEM_DEVICE void one_hop(shmemx_collective_t &call, const staged_tile &tile, uint32_t place, uint32_t thread,
                               uint32_t threads) const {
        const shmemx_short_wire_t<Width> wire = {call};
        ISOMEM_NO_UNROLL
        for (uint32_t i = thread; i < tile.vectors; i += threads) {
            const isomem_vector own = tile.load(i);
            wire.send(place + i, [&](int) { return own; });
        }
        ISOMEM_NO_UNROLL
        for (uint32_t i = thread; i < tile.vectors; i += threads) {
            isomem_vector values[Width - 1];
            wire.receive(place + i, values);
            if (call.fault)
                return;
            tile.store(i, sum(wire, tile.load(i), values));
            wire.reset(place + i);
        }
    }

    // Each PE sums one slice of the tile, and hands it back. In a reduce-scatter the slice is its rows, and it keeps
    // them.
    template <int Width, bool HandsBack>
    ISOMEM_DEVICE void in_slices(shmemx_collective_t &call, const staged_tile &tile, uint32_t place, uint32_t thread,
                                 uint32_t threads) const {
        const shmemx_short_wire_t<Width> wire = {call};
        const uint32_t slice = plan.places, mine = team.rank * slice, back = place + team.packet_row / 2;
        isomem_vector values[Width - 1];
        ISOMEM_NO_UNROLL
        for (uint32_t i = thread; i < slice; i += threads) {
            wire.each([&](int peer) { values[peer] = tile.load(wire.rank_of(peer) * slice + i); });
            wire.send(place + i, [&](int peer) { return values[peer]; });
        }
        ISOMEM_NO_UNROLL
        for (uint32_t i = thread; i < slice; i += threads) {
            wire.receive(place + i, values);
            if (call.fault)
                return;
            const isomem_vector result = sum(wire, tile.load(mine + i), values);
            if (HandsBack)
                wire.send(back + i, [&](int) { return result; });
            wire.reset(place + i);
            tile.store(HandsBack ? mine + i : i, result);
        }
        ISOMEM_NO_UNROLL
        for (uint32_t i = thread; HandsBack && i < slice; i += threads) {
            wire.receive(back + i, values);
            if (call.fault)
                return;
            wire.each([&](int peer) {
                if (wire.is_peer(peer))
                    tile.store(wire.rank_of(peer) * slice + i, values[peer]);
            });
            wire.reset(back + i);
        }
    }
};

#endif
