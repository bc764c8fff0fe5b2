// A PE that has several results for a peer's token sums them, and sends one row. A single result is not rounded again:
// the token's PE applies its weight, and reads it where it lies if that is symmetric memory.
// The token's PE adds its terms in slot order, a peer's partial sum standing at the first of its slots.
#ifndef ISOMEM_DEVICE_MOE_COMBINE_CUH
#define ISOMEM_DEVICE_MOE_COMBINE_CUH

#include "../base/formats.cuh"
#include "follow.cuh"

struct isomem_moe_term {
    const char *row;
    float weight;
    bool partial;
};

// One lane's part of a sum. With Wide, partial sums and the result are fp32. A wide partial sum is kept as the low
// halves of all its vectors and then the high halves, so that a warp's accesses are contiguous. With Single, the
// results are fp32 already, so a vector has four elements.
template <bool Wide, bool Aligned, bool Single = false>
struct isomem_moe_sum {
    static constexpr int DEPTH = 4;
    static constexpr uint32_t ELEMENT_BYTES = Single ? 4 : 2, WIDENING = Wide ? 2 : 1;
    typedef isomem_moe_cut<DEPTH, Aligned> Cut;
    typedef isomem_vector Vectors[DEPTH];

    typename Cut::Lane lane;
    uint32_t vectors;
    bool bfloat16;
    float at[DEPTH][8];

    template <class Format>
    ISOMEM_DEVICE void add_as(const Vectors &values, float weight) {
        ISOMEM_UNROLL
        for (int i = 0; i < DEPTH; i++) {
            const auto pairs = isomem_bit_cast<isomem_lanes<uint32_t>>(values[i]);
            ISOMEM_UNROLL
            for (int k = 0; k < 8; k++) {
                const uint32_t pair = pairs.at[k / 2];
                at[i][k] = isomem_add(
                    at[i][k], isomem_multiply(k % 2 ? Format::widen_high(pair) : Format::widen_low(pair), weight));
            }
        }
    }

    ISOMEM_DEVICE void add(const Vectors &values, float weight) {
        if constexpr (Single) {
            ISOMEM_UNROLL
            for (int i = 0; i < 4 * DEPTH; i++) {
                const float value = isomem_bit_cast<isomem_lanes<float>>(values[i / 4]).at[i % 4];
                at[i / 4][i % 4] = isomem_add(at[i / 4][i % 4], isomem_multiply(value, weight));
            }
        } else if (bfloat16)
            add_as<isomem_bf16>(values, weight);
        else
            add_as<isomem_f16>(values, weight);
    }

    ISOMEM_DEVICE void add_wide(isomem_moe_term term) {
        Vectors halves[2];
        ISOMEM_UNROLL
        for (int i = 0; i < 2 * DEPTH; i++)
            halves[i % 2][i / 2] =
                isomem_load_weak((const isomem_vector *)term.row + (i % 2 * vectors + lane.index(i / 2)));
        ISOMEM_UNROLL
        for (int i = 0; i < 8 * DEPTH; i++) {
            const float value = isomem_bit_cast<isomem_lanes<float>>(halves[i / 4 % 2][i / 8]).at[i % 4];
            at[i / 8][i % 8] = isomem_add(at[i / 8][i % 8], isomem_multiply(value, term.weight));
        }
    }

    // The sum of term_of(slot) over the slots in `mask`.
    template <class TermOf>
    ISOMEM_DEVICE void compute(uint32_t mask, TermOf term_of) {
        ISOMEM_UNROLL
        for (int i = 0; i < 8 * DEPTH; i++)
            at[i / 8][i % 8] = mask ? -0.0f : 0.0f; // only -0.0 leaves every first term as it is
        while (mask) {
            const isomem_moe_term first = term_of(isomem_moe_take_slot(mask));
            Vectors values, more;
            if (Wide && first.partial) {
                add_wide(first);
            } else if (Aligned && !Wide && mask) {
                const isomem_moe_term second = term_of(isomem_moe_take_slot(mask));
                lane.load(first.row, values), lane.load(second.row, more);
                add(values, first.weight), add(more, second.weight);
            } else {
                lane.load(first.row, values);
                add(values, first.weight);
            }
        }
    }

    ISOMEM_DEVICE isomem_vector narrow(int i) const {
        isomem_lanes<uint32_t> pairs;
        ISOMEM_UNROLL
        for (int k = 0; k < 8; k += 2)
            pairs.at[k / 2] = bfloat16 ? isomem_bf16::round_pair(at[i][k], at[i][k + 1])
                                       : isomem_f16::round_pair(at[i][k], at[i][k + 1]);
        return isomem_bit_cast<isomem_vector>(pairs);
    }

    // Calls store(vector, half, value) for each vector of the sum; `half` is 1 only with Wide.
    template <class Store>
    ISOMEM_DEVICE void each_vector(Store store) const {
        ISOMEM_UNROLL
        for (int i = 0; i < DEPTH; i++) {
            if (!lane.has(i))
                continue;
            if (!Wide && !Single)
                store(lane.index(i), 0u, narrow(i));
            ISOMEM_UNROLL
            for (int k = 0; k < (Wide ? 8 : Single ? 4 : 0); k += 4)
                store(lane.index(i), k / 4u,
                      isomem_bit_cast<isomem_vector>(
                          isomem_lanes<float>{{at[i][k], at[i][k + 1], at[i][k + 2], at[i][k + 3]}}));
        }
    }

    ISOMEM_DEVICE void store_partial(isomem_vector *to) const {
        each_vector([&](uint32_t vector, uint32_t half, isomem_vector value) {
            isomem_store_weak(to + (half * vectors + vector), value);
        });
    }

    ISOMEM_DEVICE void store_result(char *dest, uint64_t token) const {
        const uint64_t widening = WIDENING, bytes = widening * lane.bytes;
        each_vector([&](uint32_t vector, uint32_t half, isomem_vector value) {
            Cut::Lane::store_vector(dest + token * bytes, bytes, widening * vector + half, value);
        });
    }
};

// Every thread of the call, once the queue has its shares and the block has the routes of those.
template <class Sum>
ISOMEM_DEVICE void isomem_moe_sum_results(shmemx_collective_t &call, isomem_moe_channel &channel,
                                          const isomem_moe_view &moe, const isomem_moe_results &results,
                                          isomem_moe_queue &queue, typename Sum::Cut cut) {
    const isomem_team_view &team = call.team;
    const uint32_t me = team.rank;
    const uint64_t widening = Sum::WIDENING;
    const auto partial = [&](uint32_t from, uint32_t to, uint32_t token) {
        return moe.partials + isomem_moe_peer_token(moe, from, to, token) * (widening * 16 * cut.vectors);
    };
    const auto result = [&](const isomem_moe_route &route) { return results.rows + (uint64_t)route.row * cut.bytes; };

    isomem_moe_for_each_piece(
        team, moe, queue, isomem_moe_senders::peers, cut.pieces,
        [&](uint32_t mask) { return results.symmetric ? isomem_moe_several(mask) : mask != 0; },
        [&](isomem_moe_job job, const isomem_moe_route *routes, uint32_t piece) {
            Sum sum = {cut.lane(piece), cut.vectors, moe.bfloat16, {}};
            const bool weighted = isomem_moe_several(job.mask);
            sum.compute(job.mask, [&](int slot) {
                return isomem_moe_term{result(routes[slot]), weighted ? routes[slot].weight : 1.0f, false};
            });
            sum.store_partial((isomem_vector *)isomem_peer(team, partial(me, job.sender, job.token), (int)job.sender));
        });
    if (channel.step(call)) {
        isomem_moe_for_each_piece(
            team, moe, queue, isomem_moe_senders::me, cut.pieces, [](uint32_t) { return true; },
            [&](isomem_moe_job job, const isomem_moe_route *routes, uint32_t piece) {
                Sum sum = {cut.lane(piece), cut.vectors, moe.bfloat16, {}};
                sum.compute(job.mask, [&](int slot) {
                    const isomem_moe_route route = routes[slot];
                    const bool several = isomem_moe_several(route.group);
                    if (route.rank == me || (results.symmetric && !several))
                        return isomem_moe_term{isomem_peer(team, result(route), (int)route.rank), route.weight, false};
                    return isomem_moe_term{partial(route.rank, me, job.token), several ? 1.0f : route.weight, true};
                });
                sum.store_result(results.dest, job.token);
            });
        if (results.symmetric)
            channel.step(call); // the peers have read this PE's rows
    }
}

// Every thread of the call, which has begun.
template <bool Wide, bool Aligned>
ISOMEM_DEVICE void isomem_moe_combine(shmemx_collective_t &call, isomem_moe_channel channel, const isomem_moe_view &moe,
                                      const isomem_moe_results &results, isomem_moe_queue &queue) {
    typedef isomem_moe_sum<Wide, Aligned> Sum;
    const isomem_team_view &team = call.team;
    const typename Sum::Cut cut(Sum::ELEMENT_BYTES * moe.hidden);
    if ((int)threadIdx.x < team.size) {
        const uint32_t tokens = moe.tokens[threadIdx.x];
        queue.shares[threadIdx.x] = isomem_moe_share_of(channel, tokens, cut.pieces);
        if ((int)threadIdx.x == team.rank && tokens != results.count && !call.fault)
            isomem_moe_refuse(call, "ntokens", results.count, tokens, 0);
    }
    if (threadIdx.x == 0)
        queue.added = 0;
    if (!shmemx_all_well(call, channel.group) || !isomem_meet_peers(call, channel.index == 0, [] {}))
        return;
    isomem_moe_sum_results<Sum>(call, channel, moe, results, queue, cut);
    channel.close(team);
}

// The same along a routing. The results never count as symmetric, since each PE has another number of them.
template <bool Single, bool Aligned>
ISOMEM_DEVICE void isomem_moe_combine_routed(isomem_moe_follower follower) {
    typedef isomem_moe_sum<false, Aligned, Single> Sum;
    const isomem_moe_routed &routed = follower.routed;
    if (!follower.begin())
        return;
    if (follower.first_step())
        isomem_moe_sum_results<Sum>(follower.call, follower.channel, follower.moe,
                                    {routed.sums, routed.results, routed.token_count, false}, follower.shared.queue,
                                    typename Sum::Cut(follower.moe.token_bytes));
    follower.channel.close(follower.call.team);
}

#endif
