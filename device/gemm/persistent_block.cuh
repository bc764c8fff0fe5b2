// What the fused products for Hopper share: a persistent block whose warps each have one job.
//
//   warpgroups 0 and 1   multiply 64 rows of a tile each, and round them into the staging buffer
//   warpgroups 2 and 3   are the product's own; the first warp of the last draws the tiles and loads their operands
//
// The staging buffer holds one slab, and the two multiplying warpgroups take turns at it. That sets them a little
// apart, and one multiplies while the other rounds.
//
// After a fault the block still computes all its tiles, and drops them: its own waits then end without a deadline.
#ifndef ISOMEM_DEVICE_GEMM_PERSISTENT_BLOCK_CUH
#define ISOMEM_DEVICE_GEMM_PERSISTENT_BLOCK_CUH

#include "main_loop.cuh"
#include "tile_queue.cuh"

struct isomem_fused_memory {
    static constexpr uint32_t A_BYTES = ISOMEM_TILE_ROWS * ISOMEM_LINE_BYTES;
    static constexpr uint32_t B_BYTES = ISOMEM_TILE_COLUMNS * ISOMEM_LINE_BYTES;

    char stages[ISOMEM_FUSED_STAGES * (A_BYTES + B_BYTES)];
    isomem_vector staging[ISOMEM_SLAB_ROWS * ISOMEM_ROW_VECTORS];
    isomem_stage_barriers barriers;
    isomem_tile_queue queue;
    uint64_t staged;    // a slab is in the staging buffer
    uint64_t vacant[2]; // the buffer is this warpgroup's
};
static_assert(sizeof(isomem_fused_memory) + ISOMEM_SWIZZLE_BYTES <= ISOMEM_FUSED_SHARED_BYTES, "");

struct isomem_persistent_block {
    // One limit for all others, because ptxas holds every caller of a function to the least of their limits.
    static constexpr int MULTIPLYING_REGISTERS = 160, OTHER_REGISTERS = 96;

    const isomem_team_view &team;
    const isomem_signature &signature;
    const isomem_gemm_inputs &in;
    const isomem_gemm_output &out;
    const isomem_tile_order &order;
    isomem_fused_memory &memory = *(isomem_fused_memory *)isomem_aligned_shared_memory();

  protected:
    // Every thread. It touches no global memory, so the previous kernel may still be running. `readers` warps take each
    // tile from the queue, and `emptiers` threads say that the staging buffer is vacant.
    ISOMEM_DEVICE void prepare_for(uint32_t readers, uint32_t emptiers) const {
        if (threadIdx.x == 0) {
            memory.barriers.init(ISOMEM_FUSED_STAGES, 2 * 4);
            isomem_mbarrier_init(&memory.staged, 4);
            for (uint64_t &barrier : memory.vacant)
                isomem_mbarrier_init(&barrier, emptiers);
            memory.queue.init(readers);
            isomem_fence_async_shared();
        }
        if (threadIdx.x == ISOMEM_WARP && in.mapped) {
            isomem_prefetch_map(&in.a_map);
            isomem_prefetch_map(&in.b_map);
        }
        isomem_sync_cluster();
    }

    // Every thread. Each function gets the warp's number in its warpgroup.
    template <class Third, class Fourth>
    ISOMEM_DEVICE void run_with(Third third, Fourth fourth) const {
        const uint32_t warp =
            isomem_from_lane(threadIdx.x / ISOMEM_WARP, 0); // which the compiler then knows is uniform
        if (warp < 8) {
            isomem_grow_registers<MULTIPLYING_REGISTERS>();
            out.dtype == SHMEMX_BFLOAT16 ? multiply<true>(warp / 4) : multiply<false>(warp / 4);
        } else if (warp < 12) {
            isomem_shrink_registers<OTHER_REGISTERS>();
            third(warp % 4);
        } else {
            isomem_shrink_registers<OTHER_REGISTERS>();
            fourth(warp % 4);
        }
        if (isomem_pair_size() > 1)
            isomem_sync_cluster(); // the other block may still be arriving at this one's barriers
    }

    static ISOMEM_DEVICE uint32_t lane() { return threadIdx.x % ISOMEM_WARP; }

    ISOMEM_DEVICE isomem_stage_ring ring() const {
        return {memory.stages, &memory.barriers, ISOMEM_FUSED_STAGES, memory.A_BYTES, memory.B_BYTES};
    }

    ISOMEM_DEVICE shmemx_collective_t begun_call() const {
        shmemx_collective_t call = {team, signature, 0, 0};
        isomem_begin_call(call);
        return call;
    }

    // A whole warp. One that `posts` speaks for the PE.
    ISOMEM_DEVICE shmemx_collective_t met_call(bool posts) const {
        shmemx_collective_t call = begun_call();
        if (posts)
            isomem_post_signature(call, (int)lane(), [] {});
        isomem_check_signatures<true>(call, (int)lane());
        isomem_report_fault(call);
        shmemx_all_well(call, isomem_warp_group());
        return call;
    }

    static ISOMEM_DEVICE void arrive_as_warp(uint64_t *barrier) {
        isomem_sync_warp(~0u);
        if (lane() == 0)
            isomem_mbarrier_arrive(barrier);
    }

    // Calls function(the tile's number, the turn) for each of the block's tiles.
    template <class Function>
    ISOMEM_DEVICE void each_tile(Function function) const {
        ISOMEM_NO_UNROLL
        for (uint32_t turn = 0, index; (index = memory.queue.take(turn)) != ISOMEM_NO_TILE; turn++)
            function(index, turn);
    }

    // The loading warp: load(tile) for each. With `any` the block takes whichever is next, and else a fixed share.
    template <class Load>
    ISOMEM_DEVICE void draw_tiles(bool any, Load load) const {
        const auto draw = [&](uint32_t turn) {
            if (lane() == 0 && blockIdx.x % isomem_pair_size() == 0)
                memory.queue.draw(turn, isomem_tile_count(order), any ? &team.counters->tickets : nullptr);
            isomem_sync_warp(~0u);
        };
        draw(0);
        each_tile([&](uint32_t index, uint32_t turn) {
            load(isomem_tile_at(order, index));
            draw(turn + 1);
        });
    }

    template <bool Bfloat>
    ISOMEM_DEVICE void multiply(uint32_t half) const {
        isomem_stage_ring stages = ring();
        isomem_slab<Bfloat, ISOMEM_TILE_COLUMNS> slab = {};
        each_tile([&](uint32_t index, uint32_t turn) {
            slab.multiply(stages, in, half, in.bias ? isomem_tile_at(order, index).column : 0);
            isomem_mbarrier_wait(&memory.vacant[half], (turn + half + 1) % 2);
            slab.stage(memory.staging);
            isomem_fence_async_shared();
            arrive_as_warp(&memory.staged);
        });
    }

    // The third warpgroup, where there is nothing to sum. Unless it `writes`, the tiles are dropped.
    ISOMEM_DEVICE void store(uint32_t warp, bool writes) const {
        constexpr uint32_t rows = ISOMEM_SLAB_ROWS / 4;
        each_tile([&](uint32_t index, uint32_t) {
            const isomem_tile tile = isomem_tile_at(order, index);
            const uint32_t column = tile.column + lane() * ISOMEM_CHUNK;
            ISOMEM_NO_UNROLL
            for (uint32_t half = 0; half < 2; half++) {
                const uint32_t first = tile.row + half * ISOMEM_SLAB_ROWS + warp * rows;
                isomem_vector chunks[rows];
                isomem_mbarrier_wait(&memory.staged, half);
                ISOMEM_UNROLL
                for (uint32_t row = 0; row < rows; row++)
                    chunks[row] =
                        memory.staging[(warp * rows + row) * ISOMEM_ROW_VECTORS + isomem_swizzled(row, lane())];
                arrive_as_warp(&memory.vacant[1 - half]);
                ISOMEM_UNROLL
                for (uint32_t row = 0; row < rows; row++)
                    if (writes && first + row < out.m && column < out.n)
                        isomem_store_chunk(out, isomem_element(out, first + row, column), column, chunks[row]);
            }
        });
    }
};

#endif
