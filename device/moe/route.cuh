// Makes a routing: the rows of plan.cuh for experts in any places, written to the program's memory. No token moves.
#ifndef ISOMEM_DEVICE_MOE_ROUTE_CUH
#define ISOMEM_DEVICE_MOE_ROUTE_CUH

#include "stamp.cuh"

// In shared memory.
struct isomem_moe_route_shared {
    isomem_moe_plan plan;
    int16_t places[ISOMEM_MOE_MAX_EXPERTS]; // by expert
    int16_t experts[ISOMEM_MOE_MAX_PLACES]; // by place; -1 for none
    uint32_t digest;

    ISOMEM_DEVICE uint32_t count_at(uint32_t place) const {
        return experts[place] < 0 ? 0 : plan.total[experts[place]];
    }

    // The rows that a run of places takes.
    ISOMEM_DEVICE uint32_t rows_of(const isomem_moe_view &moe, uint32_t first, uint32_t end) const {
        uint32_t rows = 0;
        for (uint32_t place = first; place < end; place++)
            rows += isomem_moe_padded(&moe, count_at(place));
        return rows;
    }
};

ISOMEM_DEVICE bool isomem_moe_read_placement(shmemx_collective_t &call, const isomem_moe_view &moe,
                                             const isomem_moe_staging &staging, const int32_t *placement,
                                             isomem_moe_route_shared &shared) {
    const uint32_t places = staging.pes * staging.places;
    for (uint32_t place = threadIdx.x; place < places; place += blockDim.x)
        shared.experts[place] = -1;
    if (threadIdx.x == 0)
        shared.digest = 0;
    isomem_sync_block();
    uint32_t digest = 0;
    for (uint32_t expert = threadIdx.x; expert < moe.experts && !call.fault; expert += blockDim.x) {
        const uint32_t place = isomem_moe_place_of(&moe, &staging, placement, expert);
        if (place >= places)
            isomem_moe_refuse(call, "placement", expert, place, places);
        else
            shared.places[expert] = (int16_t)place, shared.experts[place] = (int16_t)expert;
        digest += isomem_moe_digest(expert, place);
    }
    isomem_add_shared(&shared.digest, digest);
    if (!shmemx_all_well(call, isomem_block_group()))
        return false;
    // Of two experts with one place, only one has left its number there.
    for (uint32_t expert = threadIdx.x; expert < moe.experts && !call.fault; expert += blockDim.x)
        if (const uint32_t place = shared.places[expert]; shared.experts[place] != (int16_t)expert)
            isomem_moe_refuse(call, "shared place", expert, shared.experts[place], place);
    return shmemx_all_well(call, isomem_block_group());
}

ISOMEM_DEVICE bool isomem_moe_fill_places(shmemx_collective_t &call, const isomem_moe_view &moe,
                                          const isomem_moe_staging &staging, isomem_moe_route_shared &shared) {
    for (uint32_t expert = threadIdx.x; expert < moe.experts; expert += blockDim.x) {
        const uint32_t place = shared.places[expert];
        shared.plan.next[expert] += shared.rows_of(moe, place - place % staging.places, place);
    }
    for (uint32_t rank = threadIdx.x; rank < staging.pes && !call.fault; rank += blockDim.x) {
        const uint32_t rows = shared.rows_of(moe, rank * staging.places, (rank + 1) * staging.places);
        if (rows > moe.max_rows)
            isomem_moe_refuse(call, "max_rows", rank, rows, moe.max_rows);
    }
    return shmemx_all_well(call, isomem_block_group());
}

// One block of the call: all of the routing but its tokens and targets, and the program's counts.
ISOMEM_DEVICE void isomem_moe_describe_routing(const isomem_team_view &team, const isomem_moe_view &moe,
                                               const isomem_moe_staging &staging, const isomem_moe_routed &routed,
                                               const isomem_moe_route_shared &shared, uint32_t number) {
    const uint32_t first = team.rank * staging.places;
    for (uint32_t i = threadIdx.x; i <= staging.places; i += blockDim.x) {
        const uint32_t offset = shared.rows_of(moe, first, first + i);
        routed.offsets[i] = (int32_t)(isomem_moe_offsets_in(routed.routing, &staging)[i] = offset);
        if (i == staging.places)
            *routed.routing = {staging.key, number, offset};
        else
            routed.counts[i] =
                (int32_t)(isomem_moe_counts_in(routed.routing, &staging)[i] = shared.count_at(first + i));
    }
    for (uint32_t expert = threadIdx.x; routed.loads && expert < moe.experts; expert += blockDim.x)
        routed.loads[expert] = (int32_t)shared.plan.total[expert];
}

// Every thread of the block, for its share of the tokens.
ISOMEM_DEVICE void isomem_moe_write_targets(const isomem_moe_view &moe, const isomem_moe_staging &staging,
                                            const isomem_moe_routed &routed, isomem_moe_route_shared &shared,
                                            isomem_moe_share mine) {
    const isomem_moe_batch batch = {nullptr, nullptr, routed.ids, nullptr, routed.token_count};
    isomem_moe_plan &plan = shared.plan;
    isomem_moe_target *targets = isomem_moe_targets_in(routed.routing, &staging);
    const uint32_t end = mine.end_token * moe.top_k;
    for (uint32_t first = mine.first_token * moe.top_k; first < end; first += blockDim.x) {
        const uint32_t slot = first + threadIdx.x;
        const int expert = slot < end ? (int)isomem_moe_id(moe, batch, slot) : -1;
        plan.experts[threadIdx.x] = (int16_t)expert;
        isomem_sync_block();
        if (expert >= 0)
            targets[slot] = {isomem_moe_row_in_tile(plan, expert), shared.places[expert] / (int)staging.places};
        else if (slot < end)
            targets[slot] = {0, -1};
        isomem_sync_block();
        if (expert >= 0)
            isomem_add_shared(&plan.next[expert], 1);
    }
}

// Every thread of the call, which has begun.
ISOMEM_DEVICE void isomem_moe_make_routing(shmemx_collective_t &call, isomem_moe_channel channel,
                                           const isomem_moe_view &moe, const isomem_moe_staging &staging,
                                           const isomem_moe_routed &routed, isomem_moe_route_shared &shared) {
    const isomem_team_view &team = call.team;
    const isomem_moe_batch batch = {nullptr, nullptr, routed.ids, nullptr, routed.token_count};
    const isomem_moe_share mine = isomem_moe_share_of(channel, batch.count, 1);
    const uint32_t epoch = moe.epochs[channel.index] + 1;
    isomem_moe_plan &plan = shared.plan;

    if (!isomem_moe_read_placement(call, moe, staging, routed.placement, shared) ||
        !isomem_moe_count(call, moe, batch, plan, mine.first_token) ||
        !isomem_meet_peers(call, channel.index == 0, [] {}))
        return;
    // Only now: until its signature is in, a peer may still be reading the last routing's counts.
    if (channel.index == 0)
        isomem_moe_post_counts(team, moe, plan, epoch);
    const bool agreed = isomem_moe_step_with_stamp(call, channel, staging, "digest", shared.digest);
    channel.close(team);
    if (!agreed || !isomem_moe_gather_counts(call, moe, plan, epoch) ||
        !isomem_moe_fill_places(call, moe, staging, shared))
        return;
    if (threadIdx.x == 0)
        moe.epochs[channel.index] = epoch;
    if (channel.index == 0)
        isomem_moe_describe_routing(team, moe, staging, routed, shared, epoch);
    if (channel.index == 0 && threadIdx.x < staging.pes)
        isomem_moe_tokens_in(routed.routing)[threadIdx.x] = plan.tokens[threadIdx.x];
    isomem_moe_write_targets(moe, staging, routed, shared, mine);
}

#endif
