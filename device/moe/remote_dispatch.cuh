// The two ends of the trip out: tokens go into records, and from records into rows.
#ifndef ISOMEM_DEVICE_MOE_REMOTE_DISPATCH_CUH
#define ISOMEM_DEVICE_MOE_REMOTE_DISPATCH_CUH

#include "dispatch_routed.cuh"
#include "records.cuh"

struct isomem_moe_destination {
    int16_t rank, machine; // -1 for no expert
};

// In shared memory.
struct isomem_moe_pack_shared {
    isomem_moe_by_slot<isomem_moe_destination> destinations;
    isomem_moe_by_slot<char *> records; // null but for the first slot on each machine
};

struct isomem_moe_packer {
    const isomem_moe_remote_call &a;
    const isomem_moe_routed &routed;
    isomem_moe_pack_shared &shared;

    ISOMEM_DEVICE char *row_for(isomem_moe_job, char *record) const { return isomem_moe_token_in(a.moe, record); }
    ISOMEM_DEVICE float *scales_for(isomem_moe_job, char *record) const { return isomem_moe_scales_in(a.moe, record); }

    // One block. Every machine gets a head, so that each PE can compare its routing with all others.
    ISOMEM_DEVICE void write_heads() const {
        const isomem_moe_network &network = a.network;
        for (uint32_t rank = threadIdx.x; rank < a.staging.pes; rank += blockDim.x) {
            const isomem_moe_location location = network.locations[rank];
            const uint64_t start = location.machine * network.segment_bytes;
            network.out.send_offsets[rank] = (int64_t)(start / 16);
            if (location.my_forwarder == rank) {
                isomem_store_weak((isomem_vector *)(network.outbox + start), {routed.routing->number, 0});
                isomem_add_relaxed_gpu((uint64_t *)network.out.send_counts + rank, ISOMEM_MOE_HEAD_BYTES / 16);
            }
        }
    }

    ISOMEM_DEVICE char *add_record(isomem_moe_location location) const {
        const isomem_moe_network &network = a.network;
        const uint64_t index = isomem_count_relaxed_gpu(network.records + location.machine, INT32_MAX);
        isomem_add_relaxed_gpu((uint64_t *)network.out.send_counts + location.my_forwarder, a.record_bytes / 16);
        return network.outbox + location.machine * network.segment_bytes + ISOMEM_MOE_HEAD_BYTES +
               index * a.record_bytes;
    }

    // One warp: gives a token its records, with their slots. Sets the mask of those that are not null.
    ISOMEM_DEVICE char *const *start_records(isomem_moe_job &job) const {
        const uint32_t top_k = a.moe.top_k, lane = threadIdx.x % ISOMEM_WARP, at = job.token * top_k + lane;
        const isomem_moe_target target =
            lane < top_k ? isomem_moe_targets_in(routed.routing, &a.staging)[at] : isomem_moe_target{0, -1};
        const bool goes = target.rank >= 0;
        const isomem_moe_location location = a.network.locations[goes ? target.rank : 0];
        const isomem_moe_destination mine = {(int16_t)target.rank, (int16_t)(goes ? location.machine : -1)};
        const isomem_moe_destination *all = shared.destinations.share(mine);
        const uint32_t on_rank = isomem_moe_slots_that(top_k, [&](uint32_t i) { return all[i].rank == mine.rank; });
        const uint32_t on_machine =
            isomem_moe_slots_that(top_k, [&](uint32_t i) { return all[i].machine == mine.machine; });
        const int first = goes ? isomem_lowest_bit(on_rank) : 0;
        const bool is_first = goes && first == (int)lane;
        const uint32_t reply = is_first ? isomem_count_relaxed_gpu(a.network.replies + target.rank, INT32_MAX) : 0;
        char *const *records =
            shared.records.share(goes && isomem_lowest_bit(on_machine) == (int)lane ? add_record(location) : nullptr);
        const auto slot = isomem_bit_cast<isomem_vector>(
            isomem_moe_slot{target.row, goes && routed.weights ? routed.weights[at] : 1.0f,
                            isomem_from_lane(reply, first), mine.rank, is_first, !isomem_moe_several(on_rank)});
        job.mask = isomem_moe_slots_that(top_k, [&](uint32_t i) { return records[i] != nullptr; });
        if (lane < top_k) {
            isomem_store_weak((isomem_vector *)a.network.slots + at, slot);
            for (uint32_t left = job.mask; left;)
                isomem_store_weak((isomem_vector *)records[isomem_moe_take_slot(left)] + lane, slot);
        }
        return records;
    }

    template <bool Aligned>
    ISOMEM_DEVICE void copy_token(isomem_moe_job job, char *const *records) const {
        const isomem_moe_cut<8, Aligned> cut(a.moe.token_bytes);
        for (uint32_t piece = 0; piece < cut.pieces; piece++)
            isomem_moe_copy_piece(
                a.moe, cut, piece, routed.tokens + (uint64_t)job.token * cut.bytes,
                routed.token_scales + (uint64_t)job.token * a.moe.scale_count, records, job.mask,
                [&](char *record) { return row_for(job, record); },
                [&](char *record) { return scales_for(job, record); });
    }

    template <bool Aligned>
    ISOMEM_DEVICE void cast_token(isomem_moe_job job, char *const *records) const {
        const isomem_moe_cut<Aligned ? 4 : 1, Aligned> codes(a.moe.token_bytes);
        for (uint32_t piece = 0; piece < codes.pieces; piece++)
            isomem_moe_with_format(routed.dtype, [&](auto format) {
                isomem_moe_cast_piece<decltype(format)>(*this, codes, piece, job, records);
            });
    }
};

// Every thread of the grid.
template <bool Casts>
ISOMEM_DEVICE void isomem_moe_pack(shmemx_collective_t &call, const isomem_moe_remote_call &a,
                                   isomem_moe_pack_shared &shared) {
    const isomem_moe_routed &routed = a.routed;
    const isomem_moe_packer packer = {a, routed, shared};
    if (threadIdx.x == 0)
        isomem_moe_check_routing(call, a.staging, routed, *routed.routing,
                                 isomem_moe_tokens_in(routed.routing)[call.team.rank]);
    if (!shmemx_all_well(call, isomem_block_group()))
        return;
    if (blockIdx.x == 0)
        packer.write_heads();
    for (uint32_t token = isomem_moe_warp(); token < routed.token_count; token += isomem_moe_warps()) {
        isomem_moe_job job = {(uint32_t)call.team.rank, token, 0, 0};
        char *const *records = packer.start_records(job);
        if (!job.mask || !a.moe.token_bytes)
            continue;
        if constexpr (Casts)
            a.is_ragged ? packer.cast_token<false>(job, records) : packer.cast_token<true>(job, records);
        else
            a.is_ragged ? packer.copy_token<false>(job, records) : packer.copy_token<true>(job, records);
    }
}

// Every thread of the grid, once it has found the arrivals.
template <bool Aligned>
ISOMEM_DEVICE void isomem_moe_unpack(int me, const isomem_moe_remote_call &a, isomem_moe_arrivals &arrivals) {
    const isomem_moe_view &moe = a.moe;
    const isomem_moe_cut<8, Aligned> cut(moe.token_bytes);
    arrivals.each(me, a, [&](isomem_moe_record record) {
        for (uint32_t piece = 0; piece < cut.pieces; piece++)
            isomem_moe_copy_piece(
                moe, cut, piece, isomem_moe_token_in(moe, record.start), isomem_moe_scales_in(moe, record.start),
                record.slots, record.mask,
                [&](const isomem_moe_slot &slot) { return a.routed.rows + (uint64_t)slot.row * cut.bytes; },
                [&](const isomem_moe_slot &slot) {
                    return a.routed.row_scales + (uint64_t)slot.row * moe.scale_count;
                });
    });
}

#endif
