// The fused allgather-GEMM for Hopper. Beside the warps that multiply and load, warpgroup 2 stores the tiles, and three
// warps copy the peers' rows into `gathered`. Each byte crosses a link once, and the tiles are loaded from that copy.
//
// The tiles start at this PE's own rows, which are loaded from where they are, and the copies start just after those.
// Pieces and tiles are both drawn from counters, so a block waits only for pieces that a running warp has taken.
#ifndef ISOMEM_DEVICE_GEMM_GATHER_CUH
#define ISOMEM_DEVICE_GEMM_GATHER_CUH

#include "../protocol/grid.cuh"
#include "../protocol/tiles.cuh"
#include "persistent_block.cuh"

struct isomem_gathering_block : isomem_persistent_block {
    static constexpr uint32_t COPYING_WARPS = 3, POLL_NS = 64;

    const isomem_gemm_gather &gather;

    ISOMEM_DEVICE void prepare() const { prepare_for(13, 4); }

    ISOMEM_DEVICE void run() const {
        run_with([&](uint32_t warp) { store(warp, !met_call(false).fault); },
                 [&](uint32_t warp) {
                     shmemx_collective_t call = warp ? met_call(warp == 1 && blockIdx.x == 0) : begun_call();
                     warp ? copy(call) : load(call);
                     finish(call);
                 });
    }

  private:
    ISOMEM_DEVICE uint32_t *pieces_done(uint32_t panel) const {
        return team.header->steps[1 + panel / ISOMEM_MAX_GPU_PES] + panel % ISOMEM_MAX_GPU_PES;
    }

    ISOMEM_DEVICE void await_panel(shmemx_collective_t &call, uint32_t panel) const {
        isomem_deadline deadline = {};
        while (!call.fault && isomem_load_acquire_sys(pieces_done(panel)) < gather.pieces &&
               shmemx_keep_waiting(call, deadline, -1))
            isomem_sleep_ns(POLL_NS);
        isomem_report_fault(call);
        shmemx_all_well(call, isomem_warp_group());
        isomem_fence_async_global();
    }

    ISOMEM_DEVICE void load(shmemx_collective_t &call) const {
        isomem_stage_ring stages = ring();
        const uint64_t policy = isomem_l2_policy(ISOMEM_REUSE_NORMAL);
        draw_tiles(true, [&](isomem_tile tile) {
            const uint32_t own = team.rank * gather.part_rows;
            const bool is_own = in.mapped && tile.row >= own && tile.row + ISOMEM_TILE_ROWS <= own + gather.part_rows;
            if (is_own)
                tile.row -= own;
            else if (tile.row < out.m)
                await_panel(call, tile.row / ISOMEM_TILE_ROWS);
            isomem_load_tile(stages, in, is_own ? gather.own_map : in.a_map, tile, policy, policy);
        });
    }

    // Bytes of `gathered`, which may belong to several PEs.
    ISOMEM_DEVICE void copy_bytes(uint64_t at, uint32_t bytes) const {
        int rank = (int)(at / gather.part_bytes);
        uint64_t within = at - rank * gather.part_bytes;
        ISOMEM_NO_UNROLL
        while (bytes) {
            const uint32_t length =
                shmemx_piece(gather.part_bytes, within, bytes < SHMEMX_TILE_BYTES ? bytes : SHMEMX_TILE_BYTES);
            const char *from = isomem_peer(team, gather.parts + rank * gather.stride + within, rank);
            char *to = (char *)in.a.base + at;
            if (from != to)
                shmemx_copy_tile<isomem_from_peer>(lane(), to, from, length);
            at += length, bytes -= length, within += length;
            if (within == gather.part_bytes)
                rank++, within = 0;
        }
    }

    // Every warp draws one piece too many, and the last of those puts the counter back at 0.
    ISOMEM_DEVICE void copy(const shmemx_collective_t &call) const {
        if (call.fault)
            return;
        const uint32_t count = gather.panels * gather.pieces,
                       first = (team.rank + 1) * gather.part_rows / ISOMEM_TILE_ROWS;
        const uint64_t panel_bytes = 2ull * ISOMEM_TILE_ROWS * in.k, total = team.size * gather.part_bytes;
        const auto draw = [&] {
            return lane() ? 0 : isomem_count_relaxed_gpu(&team.counters->pieces, count + COPYING_WARPS * gridDim.x - 1);
        };
        ISOMEM_NO_UNROLL
        for (uint32_t drawn = draw(), piece; (piece = isomem_from_lane(drawn, 0)) < count;) {
            drawn = draw();
            const uint32_t panel = (first + piece / gather.pieces) % gather.panels;
            const uint64_t within = (uint64_t)(piece % gather.pieces) * ISOMEM_GATHER_PIECE_BYTES,
                           at = panel * panel_bytes + within;
            copy_bytes(at, shmemx_piece(total, at, shmemx_piece(panel_bytes, within, ISOMEM_GATHER_PIECE_BYTES)));
            isomem_fence_async_global();
            isomem_sync_warp(~0u);
            if (lane() == 0) {
                isomem_fence_gpu();
                isomem_count_relaxed_gpu(pieces_done(panel), ~0u);
            }
        }
    }

    // The last warpgroup, while the others finish the last tile. The PE's part may change once its peers have copied
    // it.
    ISOMEM_DEVICE void finish(shmemx_collective_t &call) const {
        const isomem_part_group group = {3, ISOMEM_WARPGROUP};
        if (shmemx_all_well(call, group) && shmemx_finish_grid(call, group))
            for (uint32_t panel = group.rank(); panel < gather.panels; panel += group.size())
                isomem_store_relaxed_sys(pieces_done(panel), 0u);
        isomem_report_fault(call);
    }
};

#endif
