// A token is read once, and written straight into its first row on each PE that wants it. That PE then copies it to its
// other rows. So it crosses a link once, and no row is written twice.
#ifndef ISOMEM_DEVICE_MOE_DISPATCH_CUH
#define ISOMEM_DEVICE_MOE_DISPATCH_CUH

#include "plan.cuh"

struct isomem_moe_dispatch_shared {
    isomem_moe_queue queue;
    isomem_moe_plan plan;
};

// One warp: copies a piece of a token to row_for(route) of the slots in `mask`, and with the first piece its scales.
template <int Depth, bool Aligned, class Route, class RowFor, class ScalesFor>
ISOMEM_DEVICE void isomem_moe_copy_piece(const isomem_moe_view &moe, isomem_moe_cut<Depth, Aligned> cut, uint32_t piece,
                                         const char *token, const float *scales, const Route *routes, uint32_t mask,
                                         RowFor row_for, ScalesFor scales_for) {
    const auto lane = cut.lane(piece);
    isomem_vector values[Depth];
    lane.load(token, values);
    for (uint32_t left = mask; left;)
        lane.store(row_for(routes[isomem_moe_take_slot(left)]), values);
    ISOMEM_NO_UNROLL
    for (uint32_t i = threadIdx.x % ISOMEM_WARP; piece == 0 && i < moe.scale_count; i += ISOMEM_WARP) {
        const uint32_t scale = isomem_load_relaxed_sys((const uint32_t *)scales + i);
        for (uint32_t left = mask; left;)
            isomem_store_relaxed_sys((uint32_t *)scales_for(routes[isomem_moe_take_slot(left)]) + i, scale);
    }
}

// Every thread of the call, which has begun. A router always has the same grid.
template <bool Aligned>
ISOMEM_DEVICE void isomem_moe_dispatch(shmemx_collective_t &call, isomem_moe_channel channel,
                                       const isomem_moe_view &moe, const isomem_moe_batch &batch,
                                       isomem_moe_dispatch_shared &shared) {
    const isomem_team_view &team = call.team;
    const isomem_moe_cut<8, Aligned> cut(moe.token_bytes);
    const isomem_moe_share mine = isomem_moe_share_of(channel, batch.count, cut.pieces);
    const uint32_t epoch = moe.epochs[channel.index] + 1;
    isomem_moe_queue &queue = shared.queue;
    isomem_moe_plan &plan = shared.plan;
    const auto row_for = [&](const isomem_moe_route &route) {
        return isomem_peer(team, moe.rows, (int)route.rank) + (uint64_t)route.row * cut.bytes;
    };
    const auto scales_for = [&](const isomem_moe_route &route) {
        return isomem_peer(team, moe.scales + (uint64_t)route.row * moe.scale_count, (int)route.rank);
    };

    if (!isomem_moe_count(call, moe, batch, plan, mine.first_token))
        return;
    if (channel.index == 0)
        isomem_moe_post_counts(team, moe, plan, epoch);
    // A peer's rows are free once its signature is in: the kernels that read them have ended.
    if (!isomem_meet_peers(call, channel.index == 0, [] {}) || !isomem_moe_gather_counts(call, moe, plan, epoch) ||
        !isomem_moe_place_experts(call, moe, plan))
        return;
    if ((int)threadIdx.x < team.size) {
        const uint32_t tokens = plan.tokens[threadIdx.x];
        queue.shares[threadIdx.x] = isomem_moe_share_of(channel, tokens, cut.pieces);
        if (channel.index == 0)
            moe.tokens[threadIdx.x] = tokens;
    }
    if (threadIdx.x == 0)
        queue.added = 0, moe.epochs[channel.index] = epoch;
    if (channel.index == 0)
        isomem_moe_publish_layout(moe, plan);
    isomem_moe_post_routes(team, moe, batch, plan, mine);
    isomem_sync_block();

    isomem_moe_for_each_piece(
        team, moe, queue, isomem_moe_senders::me, cut.pieces, [](uint32_t mask) { return mask != 0; },
        [&](isomem_moe_job job, const isomem_moe_route *routes, uint32_t piece) {
            isomem_moe_copy_piece(moe, cut, piece, batch.tokens + (uint64_t)job.token * cut.bytes,
                                  batch.scales + (uint64_t)job.token * moe.scale_count, routes, job.mask, row_for,
                                  scales_for);
        });
    if (channel.step(call))
        isomem_moe_for_each_piece(
            team, moe, queue, isomem_moe_senders::peers, cut.pieces,
            [](uint32_t mask) { return isomem_moe_several(mask); },
            [&](isomem_moe_job job, const isomem_moe_route *routes, uint32_t piece) {
                const uint64_t arrived = routes[isomem_moe_take_slot(job.mask)].row;
                isomem_moe_copy_piece(moe, cut, piece, moe.rows + arrived * cut.bytes,
                                      moe.scales + arrived * moe.scale_count, routes, job.mask, row_for, scales_for);
            });
    channel.close(team);
}

#endif
