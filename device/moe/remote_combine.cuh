// The two ends of the trip back, for the sums of combine.cuh and the gradients of combine_backward.cuh. The terms,
// their order and the roundings are the same as there.
#ifndef ISOMEM_DEVICE_MOE_REMOTE_COMBINE_CUH
#define ISOMEM_DEVICE_MOE_REMOTE_COMBINE_CUH

#include "combine.cuh"
#include "combine_backward.cuh"
#include "records.cuh"

// One warp: where the reply to a record goes.
ISOMEM_DEVICE char *isomem_moe_add_reply(const isomem_moe_remote_call &a, isomem_moe_record record) {
    const isomem_moe_trip &back = a.network.back;
    const uint64_t first = (uint64_t)record.sender * a.moe.max_tokens;
    const uint32_t reply = record.slots[isomem_lowest_bit(record.mask)].reply;
    if (threadIdx.x % ISOMEM_WARP == 0) {
        isomem_add_relaxed_gpu((uint64_t *)back.send_counts + record.sender, 1);
        if (reply == 0)
            back.send_offsets[record.sender] = (int64_t)first;
    }
    return a.network.outbox + (first + reply) * a.reply_bytes;
}

// After the trip back.
ISOMEM_DEVICE const char *isomem_moe_reply_for(const isomem_moe_remote_call &a, const isomem_moe_slot &slot) {
    return a.network.back.inbox + (uint64_t)(a.network.back.recv_offsets[slot.rank] + slot.reply) * a.reply_bytes;
}

ISOMEM_DEVICE void isomem_moe_end_trip_back(const isomem_moe_remote_call &a) {
    for (uint32_t rank = threadIdx.x; blockIdx.x == 0 && rank < a.staging.pes; rank += blockDim.x)
        a.network.back.send_counts[rank] = 0;
}

// Every thread of the grid, once it has found the arrivals. This PE's own tokens need no reply.
template <class Sum>
ISOMEM_DEVICE void isomem_moe_reply_with_sums(int me, const isomem_moe_remote_call &a, isomem_moe_arrivals &arrivals) {
    const typename Sum::Cut cut(Sum::ELEMENT_BYTES * a.moe.hidden);
    arrivals.each(me, a, [&](isomem_moe_record record) {
        if ((int)record.sender == me)
            return;
        auto *to = (isomem_vector *)isomem_moe_add_reply(a, record);
        for (uint32_t piece = 0; piece < cut.pieces; piece++) {
            Sum sum = {cut.lane(piece), cut.vectors, a.moe.bfloat16, {}};
            sum.compute(record.mask, [&](int i) {
                const isomem_moe_slot &slot = record.slots[i];
                return isomem_moe_term{a.routed.results + (uint64_t)slot.row * cut.bytes,
                                       slot.is_alone ? 1.0f : slot.weight, false};
            });
            sum.store_partial(to);
        }
    });
}

// Every thread of the grid.
template <class Sum>
ISOMEM_DEVICE void isomem_moe_add_sums(int me, const isomem_moe_remote_call &a,
                                       isomem_moe_by_slot<isomem_moe_slot> &shared) {
    const typename Sum::Cut cut(Sum::ELEMENT_BYTES * a.moe.hidden);
    const uint32_t top_k = a.moe.top_k;
    for (uint32_t item = isomem_moe_warp(); item < a.routed.token_count * cut.pieces; item += isomem_moe_warps()) {
        const uint64_t token = item / cut.pieces;
        const isomem_moe_slot *slots = shared.share(isomem_moe_load_slot(a.network.slots + token * top_k, top_k));
        Sum sum = {cut.lane(item % cut.pieces), cut.vectors, a.moe.bfloat16, {}};
        sum.compute(
            isomem_moe_slots_that(top_k, [&](uint32_t i) { return slots[i].is_first || slots[i].rank == me; }),
            [&](int i) {
                const isomem_moe_slot &slot = slots[i];
                if (slot.rank == me)
                    return isomem_moe_term{a.routed.results + (uint64_t)slot.row * cut.bytes, slot.weight, false};
                return isomem_moe_term{isomem_moe_reply_for(a, slot), slot.is_alone ? slot.weight : 1.0f, true};
            });
        sum.store_result(a.routed.sums, token);
    }
}

// Every thread of the grid, once it has found the arrivals. A reply has a float for each of the top_k slots.
template <class Format, bool Aligned>
ISOMEM_DEVICE void isomem_moe_reply_with_gradients(int me, const isomem_moe_remote_call &a,
                                                   isomem_moe_arrivals &arrivals) {
    const isomem_moe_cut<Aligned ? 8 : 2, Aligned> cut(a.moe.token_bytes);
    arrivals.each(me, a, [&](isomem_moe_record record) {
        auto *dots = (float *)isomem_moe_add_reply(a, record);
        for (uint32_t left = record.mask; left;) {
            const int i = isomem_moe_take_slot(left);
            const uint64_t at = (uint64_t)record.slots[i].row * cut.bytes;
            const float dot =
                isomem_moe_weigh_gradient<Format>(cut, a.routed.rows + at, isomem_moe_token_in(a.moe, record.start),
                                                  a.routed.results + at, record.slots[i].weight);
            if (threadIdx.x % ISOMEM_WARP == 0)
                dots[i] = dot;
        }
    });
}

// Every thread of the grid.
ISOMEM_DEVICE void isomem_moe_take_gradients(const isomem_moe_remote_call &a) {
    const uint32_t top_k = a.moe.top_k;
    for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < a.routed.token_count * top_k;
         i += gridDim.x * blockDim.x) {
        const isomem_moe_slot slot = a.network.slots[i];
        a.routed.weight_gradients[i] = slot.rank < 0 ? 0.0f : ((const float *)isomem_moe_reply_for(a, slot))[i % top_k];
    }
}

#endif
