// What kernels do to leave room for other PEs' on a shared GPU. gpu/sharing.h has the host's side.
#pragma once
#include "arguments.h"
#include "device/protocol/call.cuh"

ISOMEM_DEVICE uint64_t *isomem_admitted_blocks(const isomem_team_view &team) {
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
    const isomem_team_view &team = call.team;
    if (isomem_speaks_for_grid() && !call.fault)
        for (int rank = (int)(threadIdx.x % ISOMEM_WARP); rank < team.size; rank += ISOMEM_WARP)
            isomem_store_relaxed_sys(isomem_peer(team, team.header->running + team.rank, rank),
                                     (uint32_t)call.number());
}

// The same warp, later. The next kernel starts once all blocks allow it, so only the last one need look at the peers.
ISOMEM_DEVICE void isomem_overlap_when_grids_run(const isomem_launch &launch, shmemx_collective_t &call) {
    const isomem_team_view &team = call.team;
    if (launch.overlap != ISOMEM_OVERLAP_WHEN_MET)
        return;
    if (isomem_speaks_for_grid()) {
        ISOMEM_NO_UNROLL
        for (int rank = (int)(threadIdx.x % ISOMEM_WARP); rank < team.size; rank += ISOMEM_WARP) {
            isomem_deadline deadline = {};
            while (!call.fault &&
                   (int32_t)(isomem_load_relaxed_sys(team.header->running + rank) - (uint32_t)call.number()) < 0)
                shmemx_keep_waiting(call, deadline, rank);
        }
        isomem_sync_warp(~0u);
    }
    isomem_let_next_kernel_start();
}

ISOMEM_DEVICE void isomem_show_queueing(const isomem_team_view &team, uint32_t mark) {
    for (int rank = (int)threadIdx.x; rank < team.size; rank += ISOMEM_WARP)
        isomem_store_relaxed_sys(isomem_peer(team, team.header->queueing + team.rank, rank), mark);
}

// Calls of several teams could each get room on some of their PEs, and none on all. Taking it in the order of the PEs'
// numbers rules that out, as it does with locks. A call that has failed takes it too, since its blocks give it back.
ISOMEM_DEVICE void isomem_take_room(shmemx_collective_t &call, const isomem_gate_arguments &gate, uint32_t mark) {
    const isomem_team_view &team = call.team;
    isomem_deadline deadline = {};
    for (int rank = 0; rank < team.size; rank++)
        while (gate.lower_pes >> rank & 1 && !call.fault &&
               isomem_load_relaxed_sys(team.header->queueing + rank) == mark)
            shmemx_keep_waiting(call, deadline, rank);
    const uint64_t blocks = call.signature.blocks;
    for (uint64_t *admitted = isomem_admitted_blocks(team);; shmemx_keep_waiting(call, deadline, -1)) {
        const uint64_t taken = isomem_load_relaxed_sys(admitted);
        if ((!taken || taken + blocks <= gate.room || call.fault) &&
            isomem_compare_swap_relaxed_gpu(admitted, taken, taken + blocks) == taken)
            return;
    }
}
