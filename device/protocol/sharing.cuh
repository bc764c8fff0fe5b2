// When a call's kernel lets the next one start on a shared GPU. lib/gpu/sharing.h has the host's side.
#ifndef ISOMEM_DEVICE_PROTOCOL_SHARING_CUH
#define ISOMEM_DEVICE_PROTOCOL_SHARING_CUH

#include "call.cuh"
#include "launch.h"

ISOMEM_DEVICE uint64_t *isomem_admitted_blocks(const shmemx_team_view_t &team) {
    return &(team.counters - (uint32_t)team.handle % SHMEMX_MAX_TEAMS - 1)->admitted;
}

// For a shared GPU, once the peers cannot be crowded out by a kernel that only waits.
ISOMEM_DEVICE void isomem_allow_overlap(const isomem_launch &launch) {
    if (launch.overlap == ISOMEM_OVERLAP_WHEN_MET)
        isomem_let_next_kernel_start();
}

// Blocks start in order, so the last one speaks for the grid. The first has the signature to do that.
ISOMEM_DEVICE bool isomem_speaks_for_grid() { return blockIdx.x && blockIdx.x == gridDim.x - 1; }

// One warp of each block, once the call has begun.
ISOMEM_DEVICE void isomem_show_grid_runs(const shmemx_collective_t &call) {
    const shmemx_team_view_t &team = call.team;
    if (isomem_speaks_for_grid() && !call.fault)
        for (int rank = (int)(threadIdx.x % SHMEMX_WARP); rank < team.size; rank += SHMEMX_WARP)
            shmemx_store_relaxed(shmemx_peer(team, team.header->running + team.rank, rank), (uint32_t)call.number());
}

// The same warp, later. The next kernel starts once all blocks allow it, so only the last one need look at the peers.
ISOMEM_DEVICE void isomem_overlap_when_grids_run(const isomem_launch &launch, shmemx_collective_t &call) {
    const shmemx_team_view_t &team = call.team;
    if (launch.overlap != ISOMEM_OVERLAP_WHEN_MET)
        return;
    if (isomem_speaks_for_grid()) {
        ISOMEM_NO_UNROLL
        for (int rank = (int)(threadIdx.x % SHMEMX_WARP); rank < team.size; rank += SHMEMX_WARP) {
            shmemx_deadline_t deadline = {};
            while (!call.fault &&
                   (int32_t)(shmemx_load_relaxed(team.header->running + rank) - (uint32_t)call.number()) < 0)
                shmemx_keep_waiting(call, deadline, rank);
        }
        isomem_sync_warp(~0u);
    }
    isomem_let_next_kernel_start();
}

#endif
