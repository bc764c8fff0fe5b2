// Makes a routing across machines: one kernel counts, an allgather shows every PE the counts, and another kernel
// gives out the rows as route.cuh does.
#ifndef ISOMEM_DEVICE_MOE_REMOTE_ROUTE_CUH
#define ISOMEM_DEVICE_MOE_REMOTE_ROUTE_CUH

#include "remote.h"
#include "route.cuh"

ISOMEM_DEVICE bool isomem_moe_count_own(shmemx_collective_t &call, const isomem_moe_remote_call &a,
                                        isomem_moe_route_shared &shared, uint32_t first_token) {
    const isomem_moe_batch batch = {nullptr, nullptr, a.routed.ids, nullptr, a.routed.token_count};
    return isomem_moe_read_placement(call, a.moe, a.staging, a.routed.placement, shared) &&
           isomem_moe_count(call, a.moe, batch, shared.plan, first_token);
}

// Every thread of one block.
ISOMEM_DEVICE void isomem_moe_write_post(shmemx_collective_t &call, const isomem_moe_remote_call &a,
                                         isomem_moe_route_shared &shared) {
    if (!isomem_moe_count_own(call, a, shared, 0))
        return;
    uint32_t *post = a.network.posts + call.team.rank * isomem_moe_post_words(&a.moe);
    for (uint32_t i = threadIdx.x; i <= a.moe.experts; i += blockDim.x)
        post[i] = shared.plan.total[i];
    if (threadIdx.x == 0)
        post[a.moe.experts + 1] = shared.digest, ++*a.network.routings;
}

// Every thread of the grid.
ISOMEM_DEVICE void isomem_moe_route_by_posts(shmemx_collective_t &call, const isomem_moe_channel &block,
                                             const isomem_moe_remote_call &a, isomem_moe_route_shared &shared) {
    const isomem_moe_view &moe = a.moe;
    const isomem_moe_share mine = isomem_moe_share_of(block, a.routed.token_count, 1);
    const uint32_t me = call.team.rank, pes = a.staging.pes;
    const auto posted = [&](uint32_t rank, uint32_t i) {
        return a.network.posts[rank * isomem_moe_post_words(&moe) + i];
    };
    if (!isomem_moe_count_own(call, a, shared, mine.first_token))
        return;
    for (uint32_t rank = threadIdx.x; rank < pes && !call.fault; rank += blockDim.x)
        if (const uint32_t theirs = posted(rank, moe.experts + 1); theirs != shared.digest)
            isomem_moe_refuse(call, "digest", shared.digest, theirs, rank);
    for (uint32_t expert = threadIdx.x; expert < moe.experts; expert += blockDim.x) {
        uint32_t total = 0, earlier = 0;
        for (uint32_t rank = 0; rank < pes; rank++) {
            const uint32_t rows = posted(rank, expert);
            total += rows, earlier += rank < me ? rows : 0;
        }
        shared.plan.total[expert] = total, shared.plan.next[expert] += earlier;
    }
    if (!shmemx_all_well(call, block.group) || !isomem_moe_fill_places(call, moe, a.staging, shared))
        return;
    if (block.index == 0) {
        isomem_moe_describe_routing(call.team, moe, a.staging, a.routed, shared, *a.network.routings);
        for (uint32_t rank = threadIdx.x; rank < pes; rank += blockDim.x)
            isomem_moe_tokens_in(a.routed.routing)[rank] = posted(rank, moe.experts);
    }
    isomem_moe_write_targets(moe, a.staging, a.routed, shared, mine);
}

#endif
