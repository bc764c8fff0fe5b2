// Gives each slot of each token its row: by expert, then sender, then token, then slot, whatever the timing.
// Every block works out the whole layout for itself. That reads ids and counts, a few bytes for each row that will
// move, and saves two barriers over the grid.
#ifndef ISOMEM_DEVICE_MOE_PLAN_CUH
#define ISOMEM_DEVICE_MOE_PLAN_CUH

#include "jobs.cuh"

// In shared memory.
struct isomem_moe_plan {
    uint32_t total[ISOMEM_MOE_MAX_EXPERTS + 1]; // rows for each expert: this PE's, and later the team's
    uint32_t next[ISOMEM_MOE_MAX_EXPERTS];      // the row for this block's next token
    int16_t experts[ISOMEM_MOE_MAX_THREADS];    // of a tile of slots; -1 for none
    int8_t ranks[ISOMEM_MOE_MAX_THREADS];
    uint32_t tokens[ISOMEM_MAX_GPU_PES];
};

ISOMEM_DEVICE int64_t isomem_moe_id(const isomem_moe_view &moe, const isomem_moe_batch &batch, uint32_t i) {
    return moe.long_ids ? ((const int64_t *)batch.ids)[i] : ((const int32_t *)batch.ids)[i];
}

// lib/moe/faults.c has the call's name, and the words for each argument.
ISOMEM_DEVICE void isomem_moe_refuse(shmemx_collective_t &call, const char *argument, uint64_t first, uint64_t second,
                                     uint64_t third) {
    isomem_report_argument(call.team, ISOMEM_FAULT_INPUT + call.signature.collective, "", argument, first, second,
                           third);
    call.fault = ISOMEM_FAULT_NEIGHBOUR;
}

// Counts this PE's rows for each expert, and those that come before `first_token`.
ISOMEM_DEVICE bool isomem_moe_count(shmemx_collective_t &call, const isomem_moe_view &moe,
                                    const isomem_moe_batch &batch, isomem_moe_plan &plan, uint32_t first_token) {
    for (uint32_t expert = threadIdx.x; expert < moe.experts; expert += blockDim.x)
        plan.total[expert] = plan.next[expert] = 0;
    if (threadIdx.x == 0)
        plan.total[moe.experts] = batch.count;
    isomem_sync_block();
    constexpr int depth = 4;
    const uint32_t slots = batch.count * moe.top_k;
    uint32_t bad = slots;
    for (uint32_t first = threadIdx.x; first < slots; first += depth * blockDim.x) {
        int64_t ids[depth];
        ISOMEM_UNROLL
        for (int k = 0; k < depth; k++)
            ids[k] = isomem_moe_id(moe, batch, first + k * blockDim.x < slots ? first + k * blockDim.x : first);
        ISOMEM_UNROLL
        for (int k = 0; k < depth; k++) {
            const uint32_t i = first + k * blockDim.x;
            if (i >= slots || ids[k] == -1)
                continue;
            if ((uint64_t)ids[k] >= moe.experts) {
                bad = i < bad ? i : bad;
                continue;
            }
            isomem_add_shared(&plan.total[ids[k]], 1);
            if (i < first_token * moe.top_k)
                isomem_add_shared(&plan.next[ids[k]], 1);
        }
    }
    if (bad < slots && !call.fault)
        isomem_moe_refuse(call, "expert_ids", isomem_moe_id(moe, batch, bad),
                          (uint64_t)(bad / moe.top_k) << 32 | bad % moe.top_k, moe.experts);
    return shmemx_all_well(call, isomem_block_group());
}

// The call's first block, so that no block waits for a later one, which may not be resident yet.
// Each word carries its epoch, so no fence is needed. Nor is the peer's signature: its every block has read the last
// counts, or the last dispatch would not have ended here.
ISOMEM_DEVICE void isomem_moe_post_counts(const isomem_team_view &team, const isomem_moe_view &moe,
                                          const isomem_moe_plan &plan, uint32_t epoch) {
    uint64_t *words = moe.inbox + team.rank * (moe.experts + 1ull);
    for (int rank = 0; rank < team.size; rank++)
        for (uint32_t i = threadIdx.x; i <= moe.experts; i += blockDim.x)
            isomem_store_relaxed_sys(isomem_peer(team, words + i, rank), (uint64_t)epoch << 32 | plan.total[i]);
}

ISOMEM_DEVICE bool isomem_moe_gather_counts(shmemx_collective_t &call, const isomem_moe_view &moe,
                                            isomem_moe_plan &plan, uint32_t epoch) {
    const isomem_team_view &team = call.team;
    constexpr int depth = 8;
    for (uint32_t i = threadIdx.x; i <= moe.experts; i += blockDim.x) {
        uint32_t total = 0, earlier = 0;
        isomem_deadline deadline = {};
        for (int first = 0; first < team.size && !call.fault;) {
            uint64_t words[depth];
            int late = -1;
            ISOMEM_UNROLL
            for (int k = 0; k < depth; k++)
                words[k] = isomem_load_relaxed_sys(moe.inbox + i +
                                                   (first + k < team.size ? first + k : first) * (moe.experts + 1ull));
            ISOMEM_UNROLL
            for (int k = depth - 1; k >= 0; k--)
                late = first + k < team.size && words[k] >> 32 != epoch ? first + k : late;
            if (late >= 0) {
                shmemx_keep_waiting(call, deadline, late);
                continue;
            }
            ISOMEM_UNROLL
            for (int k = 0; k < depth; k++) {
                total += first + k < team.size ? (uint32_t)words[k] : 0;
                earlier += first + k < team.rank ? (uint32_t)words[k] : 0;
                if (i == moe.experts && first + k < team.size)
                    plan.tokens[first + k] = (uint32_t)words[k];
            }
            first += depth;
        }
        if (i < moe.experts)
            plan.total[i] = total, plan.next[i] += earlier;
    }
    isomem_report_fault(call);
    return shmemx_all_well(call, isomem_block_group());
}

// The rows that a run of experts takes.
ISOMEM_DEVICE uint32_t isomem_moe_rows_of(const isomem_moe_view &moe, const isomem_moe_plan &plan, uint32_t first,
                                          uint32_t end) {
    uint32_t rows = 0;
    for (uint32_t expert = first; expert < end; expert++)
        rows += isomem_moe_padded(&moe, plan.total[expert]);
    return rows;
}

// Every PE finds out, before any row is written, if one has too little room.
ISOMEM_DEVICE bool isomem_moe_place_experts(shmemx_collective_t &call, const isomem_moe_view &moe,
                                            isomem_moe_plan &plan) {
    for (uint32_t expert = threadIdx.x; expert < moe.experts && !call.fault; expert += blockDim.x) {
        const uint32_t rank = expert / moe.experts_per_pe;
        const uint32_t start = isomem_moe_rows_of(moe, plan, rank * moe.experts_per_pe, expert);
        const uint32_t end = start + isomem_moe_rows_of(moe, plan, expert, expert + 1);
        plan.next[expert] += start;
        if (end > moe.max_rows && isomem_moe_is_last_of_pe(&moe, expert))
            isomem_moe_refuse(call, "max_rows", rank, end, moe.max_rows);
    }
    return shmemx_all_well(call, isomem_block_group());
}

// One block of the call.
ISOMEM_DEVICE void isomem_moe_publish_layout(const isomem_moe_view &moe, const isomem_moe_plan &plan) {
    const uint32_t first = moe.first_expert, end = first + moe.local_experts;
    for (uint32_t expert = first + threadIdx.x; expert <= end; expert += blockDim.x) {
        moe.offsets[expert - first] = (int32_t)isomem_moe_rows_of(moe, plan, first, expert);
        if (expert < end)
            moe.counts[expert - first] = (int32_t)plan.total[expert];
    }
}

// Of a token whose slots went to `ranks`: those on `rank`, and with `firsts` also the first on each other PE.
ISOMEM_DEVICE uint32_t isomem_moe_mask(const int8_t *ranks, uint32_t top_k, int rank, bool firsts) {
    uint32_t mask = 0;
    uint64_t seen = 0;
    ISOMEM_NO_UNROLL
    for (uint32_t slot = 0; slot < top_k; slot++) {
        const uint64_t bit = ranks[slot] < 0 ? 0 : 1ull << ranks[slot];
        mask |= (uint32_t)(ranks[slot] == rank || (firsts && bit & ~seen)) << slot;
        seen |= bit;
    }
    return mask;
}

// A tile is a run of this PE's tokens, from `first` on, with a slot for each thread. The next three are called once the
// block has the tile's experts or ranks.
ISOMEM_DEVICE uint32_t isomem_moe_row_in_tile(const isomem_moe_plan &plan, int expert) {
    uint32_t row = plan.next[expert];
    for (uint32_t earlier = 0; earlier < threadIdx.x; earlier++)
        row += plan.experts[earlier] == expert;
    return row;
}

ISOMEM_DEVICE void isomem_moe_post_route(const isomem_team_view &team, const isomem_moe_view &moe, const int8_t *ranks,
                                         uint32_t first, int rank, uint32_t row, float weight) {
    const uint32_t thread = threadIdx.x, top_k = moe.top_k, at = team.rank * moe.max_tokens + first;
    const uint32_t group = isomem_moe_mask(ranks + (thread - thread % top_k), top_k, rank, false);
    const auto route = isomem_bit_cast<isomem_vector>(isomem_moe_route{row, weight, (uint32_t)rank, group});
    isomem_vector *to = (isomem_vector *)moe.routes + (at * top_k + thread);
    isomem_store_relaxed_sys(to, route);
    if (rank != team.rank)
        isomem_store_relaxed_sys(isomem_peer(team, to, rank), route);
}

ISOMEM_DEVICE void isomem_moe_post_masks(const isomem_team_view &team, const isomem_moe_view &moe, const int8_t *ranks,
                                         uint32_t first, uint32_t tokens) {
    const uint32_t at = team.rank * moe.max_tokens + first;
    for (uint32_t i = threadIdx.x; i < tokens * team.size; i += blockDim.x) {
        const uint32_t token = i % tokens;
        const int to = (int)(i / tokens);
        isomem_store_relaxed_sys(isomem_peer(team, moe.masks + at + token, to),
                                 isomem_moe_mask(ranks + (size_t)token * moe.top_k, moe.top_k, to, to == team.rank));
    }
}

// Writes the routes and masks of the block's tokens, here and on the peers. Two blocks that share a token write the
// same.
ISOMEM_DEVICE void isomem_moe_post_routes(const isomem_team_view &team, const isomem_moe_view &moe,
                                          const isomem_moe_batch &batch, isomem_moe_plan &plan,
                                          isomem_moe_share share) {
    const uint32_t tile = blockDim.x / moe.top_k, thread = threadIdx.x, top_k = moe.top_k;
    for (uint32_t first = share.first_token; first < share.end_token; first += tile) {
        const uint32_t tokens = share.end_token - first < tile ? share.end_token - first : tile;
        const bool mine = thread < tokens * top_k;
        const int expert = mine ? (int)isomem_moe_id(moe, batch, first * top_k + thread) : -1;
        const float weight = mine && batch.weights ? batch.weights[first * top_k + thread] : 1.0f;
        const int rank = expert < 0 ? -1 : expert / (int)moe.experts_per_pe;
        plan.experts[thread] = (int16_t)expert, plan.ranks[thread] = (int8_t)rank;
        isomem_sync_block();
        if (expert >= 0)
            isomem_moe_post_route(team, moe, plan.ranks, first, rank, isomem_moe_row_in_tile(plan, expert), weight);
        isomem_moe_post_masks(team, moe, plan.ranks, first, tokens);
        isomem_sync_block();
        if (expert >= 0)
            isomem_add_shared(&plan.next[expert], 1);
    }
}

#endif
