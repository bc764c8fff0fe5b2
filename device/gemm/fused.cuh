// The fused GEMM-allreduce for Hopper: a persistent block whose warps each have one job.
//
//   warpgroups 0 and 1   multiply 64 rows of a tile each, and round them into the staging buffer
//   warpgroup 2          sums this PE's share of each tile
//   three more warps     load the operands, send staged rows to their owners, and announce finished sums
//
// So no fence and no remote access holds up the tensor cores. The staging buffer holds one slab, and the two
// multiplying warpgroups take turns at it. That sets them a little apart, and one multiplies while the other rounds.
//
// After a fault the block still computes all its tiles, and drops them: its own waits then end without a deadline.
#ifndef ISOMEM_DEVICE_GEMM_FUSED_CUH
#define ISOMEM_DEVICE_GEMM_FUSED_CUH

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

struct isomem_fused_block {
    // The last two are equal because ptxas holds every caller of a function to the least of their limits.
    static constexpr int MULTIPLYING_REGISTERS = 160, SUMMING_REGISTERS = 96, OTHER_REGISTERS = 96;
    static constexpr int LOADS = 16, STEP_BARRIER = 1, STEP_THREADS = ISOMEM_WARPGROUP + ISOMEM_WARP;

    const isomem_team_view &team;
    const isomem_signature &signature;
    const isomem_gemm_inputs &in;
    const isomem_gemm_output &out;
    const isomem_tile_order &order;
    isomem_fused_memory &memory = *(isomem_fused_memory *)isomem_aligned_shared_memory();

    // Every thread. It touches no global memory, so the previous kernel may still be running.
    ISOMEM_DEVICE void prepare() const {
        if (threadIdx.x == 0) {
            memory.barriers.init(ISOMEM_FUSED_STAGES, 2 * 4);
            isomem_mbarrier_init(&memory.staged, 4);
            for (uint64_t &barrier : memory.vacant)
                isomem_mbarrier_init(&barrier, team.size == 1 ? 4 : 1);
            memory.queue.init(team.size == 1 ? 13 : 15); // alone, no warp sends or announces
            isomem_fence_async_shared();
        }
        if (threadIdx.x == ISOMEM_WARP && in.mapped) {
            isomem_prefetch_map(&in.a_map);
            isomem_prefetch_map(&in.b_map);
        }
        isomem_sync_cluster();
    }

    // Every thread.
    ISOMEM_DEVICE void run() const {
        const uint32_t warp =
            isomem_from_lane(threadIdx.x / ISOMEM_WARP, 0); // which the compiler then knows is uniform
        if (warp < 8) {
            isomem_grow_registers<MULTIPLYING_REGISTERS>();
            out.dtype == SHMEMX_BFLOAT16 ? multiply<true>(warp / 4) : multiply<false>(warp / 4);
        } else if (warp < 12) {
            isomem_shrink_registers<SUMMING_REGISTERS>();
            team.size == 1 ? store_alone(warp % 4) : sum(warp % 4);
        } else {
            isomem_shrink_registers<OTHER_REGISTERS>();
            if (warp == 12)
                load();
            else if (warp == 13 && signature.collective)
                send();
            else if (warp == 14 && team.size > 1)
                announce();
        }
        if (isomem_pair_size() > 1)
            isomem_sync_cluster(); // the other block may still be arriving at this one's barriers
    }

  private:
    static ISOMEM_DEVICE uint32_t lane() { return threadIdx.x % ISOMEM_WARP; }

    ISOMEM_DEVICE isomem_stage_ring ring() const {
        return {memory.stages, &memory.barriers, ISOMEM_FUSED_STAGES, memory.A_BYTES, memory.B_BYTES};
    }

    ISOMEM_DEVICE isomem_call begun_call() const {
        isomem_call call = {team, signature, 0, 0};
        isomem_begin_call(call);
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

    ISOMEM_DEVICE void load() const {
        isomem_stage_ring stages = ring();
        // A strip's blocks read a's rows at about the same time, and then the cache is better left to the scratch.
        const uint64_t a_policy = isomem_l2_policy(team.size > 1 ? ISOMEM_REUSE_NONE : ISOMEM_REUSE_NORMAL);
        const uint64_t b_policy = isomem_l2_policy(ISOMEM_REUSE_NORMAL);
        uint32_t *tickets = team.size > 1 && out.symmetric ? &team.counters->tickets : nullptr;
        const auto draw = [&](uint32_t turn) {
            if (lane() == 0 && blockIdx.x % isomem_pair_size() == 0)
                memory.queue.draw(turn, isomem_tile_count(order), tickets);
            isomem_sync_warp(~0u);
        };
        draw(0);
        each_tile([&](uint32_t index, uint32_t turn) {
            isomem_load_tile(stages, in, isomem_tile_at(order, index), a_policy, b_policy);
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

    // One thread: a slab's rows go to the owners, a run to each.
    ISOMEM_DEVICE void send_slab(const isomem_tile_reduction &reduction, uint32_t index, uint32_t half, uint32_t rows,
                                 uint32_t share) const {
        const uint32_t first = half * ISOMEM_SLAB_ROWS;
        const uint32_t end = rows < first + ISOMEM_SLAB_ROWS ? rows : first + ISOMEM_SLAB_ROWS;
        const uint64_t policy = isomem_l2_policy(ISOMEM_REUSE_NORMAL);
        ISOMEM_NO_UNROLL
        for (uint32_t row = first, owner = first < end ? first / share : 0; row < end; owner++) {
            const uint32_t next = (owner + 1) * share < end ? (owner + 1) * share : end;
            isomem_store_bulk(reduction.rows_for(index, (int)owner) + (row - owner * share) * ISOMEM_ROW_VECTORS,
                              memory.staging + (row - first) * ISOMEM_ROW_VECTORS, (next - row) * ISOMEM_ROW_VECTORS,
                              policy);
            row = next;
        }
        isomem_await_bulk_reads();
    }

    ISOMEM_DEVICE void send() const {
        isomem_call call = begun_call();
        if (blockIdx.x == 0)
            isomem_post_signature(call, (int)lane(), [] {});
        isomem_check_signatures<true>(call, (int)lane());
        isomem_report_fault(call);
        if (team.size == 1)
            return;
        const isomem_tile_reduction reduction = {call, out, order, gridDim.x};
        each_tile([&](uint32_t index, uint32_t) {
            const isomem_tile tile = isomem_tile_at(order, index);
            const uint32_t rows = reduction.await_room(index) ? isomem_rows_of(out, tile) : 0;
            const uint32_t share = reduction.share_of(tile);
            if (lane() == 0) {
                isomem_fence_async_global();
                ISOMEM_NO_UNROLL
                for (uint32_t half = 0; half < 2; half++) {
                    isomem_mbarrier_wait(&memory.staged, half);
                    send_slab(reduction, index, half, rows, share);
                    isomem_mbarrier_arrive(&memory.vacant[1 - half]);
                }
                isomem_await_bulk_writes();
                isomem_fence_async_global();
            }
            isomem_sync_warp(~0u);
            reduction.announce_sent(index);
        });
    }

    static ISOMEM_DEVICE void end_step(isomem_call &call) {
        if (isomem_sync_named_any(STEP_BARRIER, STEP_THREADS, call.fault) && !call.fault)
            call.fault = ISOMEM_FAULT_NEIGHBOUR;
    }

    ISOMEM_DEVICE void sum(uint32_t warp) const {
        isomem_call call = begun_call();
        const isomem_tile_reduction reduction = {call, out, order, gridDim.x};
        ISOMEM_NO_UNROLL
        for (uint32_t turn = 0, previous = ISOMEM_NO_TILE;; turn++) {
            const uint32_t index = memory.queue.take(turn);
            reduction.fetch<LOADS>(previous, {warp, 4});
            if (index == ISOMEM_NO_TILE)
                return end_step(call);
            reduction.sum<LOADS>(index, {warp, 4});
            end_step(call);
            previous = index;
        }
    }

    ISOMEM_DEVICE void announce() const {
        isomem_call call = begun_call();
        const isomem_tile_reduction reduction = {call, out, order, gridDim.x};
        uint32_t previous = ISOMEM_NO_TILE;
        each_tile([&](uint32_t index, uint32_t) {
            end_step(call);
            reduction.announce_summed(index);
            reduction.close(previous);
            previous = index;
        });
        end_step(call);
        reduction.close(previous);
    }

    // A team of one has nothing to sum.
    ISOMEM_DEVICE void store_alone(uint32_t warp) const {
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
                    if (first + row < out.m && column < out.n)
                        isomem_store_chunk(out, isomem_element(out, first + row, column), column, chunks[row]);
            }
        });
    }
};

#endif
