// What the calls that follow a routing share. Each PE keeps only the targets of its own tokens, and posts them with the
// call's weights, as a dispatch does. A block has whole tokens. A token that is sent waits in the receiver's partials,
// since the rows may be memory that no peer can reach.
#ifndef ISOMEM_DEVICE_MOE_FOLLOW_CUH
#define ISOMEM_DEVICE_MOE_FOLLOW_CUH

#include "dispatch.cuh"
#include "stamp.cuh"

// One thread. `tokens` is what the routing has for this PE.
ISOMEM_DEVICE void isomem_moe_check_routing(shmemx_collective_t &call, const isomem_moe_staging &staging,
                                            const isomem_moe_routed &routed, isomem_moe_routing routing,
                                            uint32_t tokens) {
    if (routing.key != staging.key)
        isomem_moe_refuse(call, "routing", 0, 0, 0);
    else if (tokens != routed.token_count)
        isomem_moe_refuse(call, "routed tokens", routed.token_count, tokens, 0);
    else if (routing.rows > routed.row_count)
        isomem_moe_refuse(call, "nrows", routed.row_count, routing.rows, 0);
}

// A block clears each gap between experts, and the whole grid the spare rows.
ISOMEM_DEVICE void isomem_moe_zero_gaps(const isomem_moe_channel &channel, const isomem_moe_view &moe,
                                        const isomem_moe_staging &staging, const isomem_moe_routed &routed) {
    const auto zero = [&](uint32_t index, uint32_t thread, uint32_t threads) {
        const isomem_moe_gap gap = isomem_moe_gap_at(&routed, &staging, index);
        const auto clear = [&](const void *array, uint64_t row_bytes) {
            const shmemx_buffer_t<true> range((const char *)array + gap.first * row_bytes,
                                              (gap.end - gap.first) * row_bytes);
            for (uint64_t i = thread; i < range.vectors(); i += threads)
                range.store(i, {});
        };
        clear(routed.rows, moe.token_bytes);
        clear(routed.row_scales, moe.scale_count * sizeof(float));
    };
    for (uint32_t i = channel.index; moe.row_alignment > 1 && i < staging.places; i += channel.count)
        zero(i, threadIdx.x, blockDim.x);
    zero(staging.places, channel.index * blockDim.x + threadIdx.x, channel.count * blockDim.x);
}

// In shared memory.
struct isomem_moe_follow_shared {
    isomem_moe_queue queue;
    int8_t ranks[ISOMEM_MOE_MAX_THREADS];
};

// The view's token_bytes and scale_count are those of this call's rows.
struct isomem_moe_follower {
    shmemx_collective_t &call;
    isomem_moe_channel channel;
    const isomem_moe_view &moe;
    const isomem_moe_staging &staging;
    const isomem_moe_routed &routed;
    isomem_moe_follow_shared &shared;

    ISOMEM_DEVICE const isomem_moe_share &my_share() const { return shared.queue.shares[call.team.rank]; }

    // Every thread of the call, which has begun. Afterwards the peers' partials may be written.
    ISOMEM_DEVICE bool begin() {
        const isomem_team_view &team = call.team;
        const isomem_moe_routing routing = *routed.routing;
        if ((int)threadIdx.x < team.size) {
            const uint32_t tokens = isomem_moe_tokens_in(routed.routing)[threadIdx.x];
            const isomem_moe_share share = isomem_moe_share_of(channel, tokens, 1);
            shared.queue.shares[threadIdx.x] = {0, ~0u, share.first_token, share.end_token};
            if ((int)threadIdx.x == team.rank && !call.fault)
                isomem_moe_check_routing(call, staging, routed, routing, tokens);
        }
        if (threadIdx.x == 0)
            shared.queue.added = 0;
        if (!shmemx_all_well(call, channel.group) || !isomem_meet_peers(call, channel.index == 0, [] {}))
            return false;
        post_routes();
        return true;
    }

    // The call's first step. Only after it may the peers' routes be read: they could be of another routing.
    ISOMEM_DEVICE bool first_step() {
        return isomem_moe_step_with_stamp(call, channel, staging, "number", routed.routing->number);
    }

    // Calls work(job, its routes, piece) for the tokens that have a slot here, or for all of this PE's that have any.
    template <class Work>
    ISOMEM_DEVICE void for_each_piece(isomem_moe_senders whose, uint32_t pieces, Work work) const {
        isomem_moe_for_each_piece(
            call.team, moe, shared.queue, whose, pieces, [](uint32_t mask) { return mask != 0; }, work);
    }

    // Where a token waits on the PE `to`, as this PE reaches it; and its scales.
    ISOMEM_DEVICE char *staged(isomem_moe_job job, uint32_t to) const {
        const uint64_t index = isomem_moe_peer_token(moe, job.sender, to, job.token);
        return isomem_peer(call.team, moe.partials, (int)to) + index * ((moe.token_bytes + 15) & ~15u);
    }
    ISOMEM_DEVICE float *staged_scales(isomem_moe_job job, uint32_t to) const {
        const uint64_t index = isomem_moe_peer_token(moe, job.sender, to, job.token);
        return isomem_peer(call.team, staging.scales, (int)to) + index * moe.scale_count;
    }

    // Where this PE puts a token for one of its slots; and its scales.
    ISOMEM_DEVICE char *row_for(isomem_moe_job job, const isomem_moe_route &route) const {
        return (int)route.rank == call.team.rank ? routed.rows + (uint64_t)route.row * moe.token_bytes
                                                 : staged(job, route.rank);
    }
    ISOMEM_DEVICE float *scales_for(isomem_moe_job job, const isomem_moe_route &route) const {
        return (int)route.rank == call.team.rank ? routed.row_scales + (uint64_t)route.row * moe.scale_count
                                                 : staged_scales(job, route.rank);
    }

    // One warp: copies a piece of a token for each slot of the job.
    template <class Cut>
    ISOMEM_DEVICE void copy_piece(Cut cut, uint32_t piece, isomem_moe_job job, const isomem_moe_route *routes,
                                  const char *token, const float *scales) const {
        isomem_moe_copy_piece(
            moe, cut, piece, token, scales, routes, job.mask,
            [&](const isomem_moe_route &route) { return row_for(job, route); },
            [&](const isomem_moe_route &route) { return scales_for(job, route); });
    }

    ISOMEM_DEVICE void zero_gaps() const { isomem_moe_zero_gaps(channel, moe, staging, routed); }

  private:
    ISOMEM_DEVICE void post_routes() const {
        const isomem_moe_target *targets = isomem_moe_targets_in(routed.routing, &staging);
        const uint32_t tile = blockDim.x / moe.top_k, end = my_share().end_token;
        for (uint32_t first = my_share().first_token; first < end; first += tile) {
            const uint32_t tokens = end - first < tile ? end - first : tile, slot = first * moe.top_k + threadIdx.x;
            const bool mine = threadIdx.x < tokens * moe.top_k;
            const isomem_moe_target target = mine ? targets[slot] : isomem_moe_target{0, -1};
            const float weight = mine && routed.weights ? routed.weights[slot] : 1.0f;
            shared.ranks[threadIdx.x] = (int8_t)target.rank;
            isomem_sync_block();
            if (target.rank >= 0)
                isomem_moe_post_route(call.team, moe, shared.ranks, first, target.rank, target.row, weight);
            isomem_moe_post_masks(call.team, moe, shared.ranks, first, tokens);
            isomem_sync_block();
        }
    }
};

#endif
