// The fused GEMM-allreduce and GEMM-reduce-scatter for Hopper. Beside the warps that multiply and load,
//
//   warpgroup 2      sums this PE's share of each tile
//   two more warps   send staged rows to their owners, and announce finished sums
//
// So no fence and no remote access holds up the tensor cores.
#ifndef ISOMEM_DEVICE_GEMM_FUSED_CUH
#define ISOMEM_DEVICE_GEMM_FUSED_CUH

#include "persistent_block.cuh"

struct isomem_fused_block : isomem_persistent_block {
    static constexpr int LOADS = 16, STEP_BARRIER = 1, STEP_THREADS = ISOMEM_WARPGROUP + ISOMEM_WARP;

    // Alone, no warp sends or announces.
    ISOMEM_DEVICE void prepare() const { team.size == 1 ? prepare_for(13, 4) : prepare_for(15, 1); }

    ISOMEM_DEVICE void run() const {
        run_with([&](uint32_t warp) { team.size == 1 ? store(warp, !begun_call().fault) : sum(warp); },
                 [&](uint32_t warp) {
                     if (warp == 0)
                         load();
                     else if (warp == 1 && signature.collective)
                         send();
                     else if (warp == 2 && team.size > 1)
                         announce();
                 });
    }

  private:
    ISOMEM_DEVICE void load() const {
        isomem_stage_ring stages = ring();
        // A strip's blocks read a's rows at about the same time, and then the cache is better left to the scratch.
        const uint64_t a_policy = isomem_l2_policy(team.size > 1 ? ISOMEM_REUSE_NONE : ISOMEM_REUSE_NORMAL);
        const uint64_t b_policy = isomem_l2_policy(ISOMEM_REUSE_NORMAL);
        draw_tiles(team.size > 1 && !isomem_has_outboxes(&out), [&](isomem_tile tile) {
            tile.row = tile.row / ISOMEM_TILE_ROWS * in.a.box_rows;
            isomem_load_tile(stages, in, in.a_map, tile, a_policy, b_policy);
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
        shmemx_collective_t call = met_call(blockIdx.x == 0);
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

    static ISOMEM_DEVICE void end_step(shmemx_collective_t &call) {
        if (isomem_sync_named_any(STEP_BARRIER, STEP_THREADS, call.fault) && !call.fault)
            call.fault = ISOMEM_FAULT_NEIGHBOUR;
    }

    ISOMEM_DEVICE void sum(uint32_t warp) const {
        shmemx_collective_t call = begun_call();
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
        shmemx_collective_t call = begun_call();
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
};

#endif
