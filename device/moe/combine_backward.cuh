// The gradients of a combine. A token's gradient crosses to a PE once. That PE multiplies it by each weight for the
// rows' gradients, and sends back its dot product with each result, which is that weight's gradient.
#ifndef ISOMEM_DEVICE_MOE_COMBINE_BACKWARD_CUH
#define ISOMEM_DEVICE_MOE_COMBINE_BACKWARD_CUH

#include "../protocol/elements.cuh"
#include "follow.cuh"

// One warp: a row's gradient, and on every lane its weight's. A lane sums every 32nd vector, whatever the cut.
template <class Format, int Depth, bool Aligned>
ISOMEM_DEVICE float isomem_moe_weigh_gradient(isomem_moe_cut<Depth, Aligned> cut, char *row, const char *gradient,
                                              const char *result, float weight) {
    typedef isomem_elements<Format> Elements;
    float dot = 0;
    for (uint32_t piece = 0; piece < cut.pieces; piece++) {
        const auto lane = cut.lane(piece);
        isomem_vector gradients[Depth], results[Depth];
        lane.load(gradient, gradients), lane.load(result, results);
        ISOMEM_UNROLL
        for (int i = 0; i < Depth; i++) {
            const Elements factors(gradients[i]), values(results[i]);
            float part = 0;
            Elements::each([&](int k) { part = isomem_add(part, isomem_multiply(factors.at[k], values.at[k])); });
            dot = isomem_add(dot, lane.has(i) ? part : 0.0f);
            gradients[i] = factors.map([&](float value, int) { return isomem_multiply(value, weight); });
        }
        lane.store(row, gradients);
    }
    return isomem_across_lanes<ISOMEM_WARP>(dot, isomem_plus());
}

// One warp, which has the whole token so that the order of a dot product does not depend on the grid. For each further
// slot it reads the token's gradient again, from the L2 cache: to keep it would take the registers of half the loads.
template <class Format, bool Aligned>
ISOMEM_DEVICE void isomem_moe_spread_gradient(const isomem_moe_follower &follower, isomem_moe_job job,
                                              const isomem_moe_route *routes, const char *gradient) {
    const isomem_team_view &team = follower.call.team;
    const isomem_moe_cut<Aligned ? 8 : 2, Aligned> cut(follower.moe.token_bytes);
    uint32_t here = 0;
    for (uint32_t left = job.mask; left && !here;)
        if (const isomem_moe_route &route = routes[isomem_moe_take_slot(left)]; (int)route.rank == team.rank)
            here = route.group;
    for (uint32_t piece = 0; here != job.mask && piece < cut.pieces; piece++)
        follower.copy_piece(cut, piece, {job.sender, job.token, job.mask & ~here, 0}, routes, gradient, nullptr);
    while (here) {
        const int slot = isomem_moe_take_slot(here);
        const uint64_t at = (uint64_t)routes[slot].row * cut.bytes;
        const float dot = isomem_moe_weigh_gradient<Format>(cut, follower.routed.rows + at, gradient,
                                                            follower.routed.results + at, routes[slot].weight);
        uint32_t *to = (uint32_t *)follower.staging.dots + (job.token * follower.moe.top_k + slot);
        if (threadIdx.x % ISOMEM_WARP == 0)
            isomem_store_relaxed_sys(isomem_peer(team, to, (int)job.sender), isomem_bit_cast<uint32_t>(dot));
    }
}

// Every thread of the call, which has begun.
template <class Format, bool Aligned>
ISOMEM_DEVICE void isomem_moe_combine_backward(isomem_moe_follower follower) {
    const isomem_moe_view &moe = follower.moe;
    const isomem_moe_routed &routed = follower.routed;
    const uint32_t me = follower.call.team.rank;
    const auto spread = [&](isomem_moe_job job, const isomem_moe_route *routes, uint32_t) {
        const char *own = routed.tokens + (uint64_t)job.token * moe.token_bytes;
        isomem_moe_spread_gradient<Format, Aligned>(follower, job, routes,
                                                    job.sender == me ? own : follower.staged(job, me));
    };
    if (!follower.begin())
        return;
    follower.for_each_piece(isomem_moe_senders::me, 1, spread);
    if (follower.first_step())
        follower.for_each_piece(isomem_moe_senders::peers, 1, spread);
    if (!follower.call.fault && follower.channel.step(follower.call)) {
        const isomem_moe_target *targets = isomem_moe_targets_in(routed.routing, &follower.staging);
        const isomem_moe_share &mine = follower.my_share();
        for (uint32_t i = mine.first_token * moe.top_k + threadIdx.x; i < mine.end_token * moe.top_k; i += blockDim.x) {
            const uint32_t dot = isomem_load_relaxed_sys((const uint32_t *)follower.staging.dots + i);
            routed.weight_gradients[i] = targets[i].rank < 0 ? 0.0f : isomem_bit_cast<float>(dot);
        }
        follower.zero_gaps();
    }
    follower.channel.close(follower.call.team);
}

#endif
