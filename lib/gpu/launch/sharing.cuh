// How the calls of several teams queue for room on a shared GPU. gpu/sharing.h has the host's side.
#pragma once
#include "arguments.h"
#include "device/protocol/sharing.cuh"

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
