// A signature holds what the host knows. A word that is only in GPU memory is compared in a channel's step instead.
#ifndef ISOMEM_DEVICE_MOE_STAMP_CUH
#define ISOMEM_DEVICE_MOE_STAMP_CUH

#include "plan.cuh"
#include "routed.h"

// Every thread of the block, at most once in a call. `what` names the stamp, if a peer's differs.
ISOMEM_DEVICE bool isomem_moe_step_with_stamp(shmemx_collective_t &call, isomem_moe_channel &channel,
                                              const isomem_moe_staging &staging, const char *what, uint32_t stamp) {
    const isomem_team_view &team = call.team;
    uint32_t *stamps = staging.stamps + (size_t)channel.index * staging.pes;
    channel.each_peer(team,
                      [&](int rank) { isomem_store_relaxed_sys(isomem_peer(team, stamps + team.rank, rank), stamp); });
    if (!channel.step(call))
        return false;
    channel.each_peer(team, [&](int rank) {
        const uint32_t theirs = isomem_load_relaxed_sys(stamps + rank);
        if (theirs != stamp && !call.fault)
            isomem_moe_refuse(call, what, stamp, theirs, rank);
    });
    return shmemx_all_well(call, channel.group);
}

#endif
