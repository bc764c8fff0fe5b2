// A dispatch along a routing, which may cast the tokens to e4m3 as it reads them. A token crosses to a PE once, and
// that PE copies it to all of its rows.
#ifndef ISOMEM_DEVICE_MOE_DISPATCH_ROUTED_CUH
#define ISOMEM_DEVICE_MOE_DISPATCH_ROUTED_CUH

#include "../protocol/elements.cuh"
#include "follow.cuh"

// Calls function(format) for a type that weights can be applied to.
template <class Function>
ISOMEM_DEVICE void isomem_moe_with_format(int dtype, Function function) {
    if (dtype == SHMEMX_BFLOAT16)
        function(isomem_bf16());
    else if (dtype == SHMEMX_FLOAT16)
        function(isomem_f16());
    else
        function(isomem_f32());
}

// One warp: casts a piece of one of this PE's tokens, and sends it. The cut is of the codes, so a lane reads several
// neighbouring vectors for each that it writes.
template <class Format, int Depth, bool Aligned, class Follower, class Route>
ISOMEM_DEVICE void isomem_moe_cast_piece(const Follower &follower, isomem_moe_cut<Depth, Aligned> cut, uint32_t piece,
                                         isomem_moe_job job, const Route *routes) {
    typedef isomem_elements<Format> Elements;
    constexpr int PARTS = 16 / Elements::COUNT, GROUP_LANES = SHMEMX_SCALE_GROUP / 16;
    const auto lane = cut.lane(piece);
    const uint32_t bytes = cut.bytes * PARTS;
    const char *token = follower.routed.tokens + (uint64_t)job.token * bytes;
    isomem_vector values[Depth][PARTS], codes[Depth];
    float scales[Depth];
    ISOMEM_UNROLL
    for (int i = 0; i < Depth * PARTS; i++) {
        const uint32_t at = 16 * (lane.index(i / PARTS) * PARTS + i % PARTS);
        values[i / PARTS][i % PARTS] = Aligned ? isomem_load_weak((const isomem_vector *)(token + at))
                                               : shmemx_load_bytes(token + at, at < bytes ? bytes - at : 0);
    }
    ISOMEM_UNROLL
    for (int i = 0; i < Depth; i++) {
        float most = 0;
        ISOMEM_UNROLL
        for (int part = 0; part < PARTS; part++)
            most = isomem_greater_magnitude()(most, Elements(values[i][part]).magnitude(Elements::COUNT));
        // A lane that is past the end has repeated the last vector, which is of its own group or of none that is
        // stored.
        scales[i] = isomem_scale_for(isomem_across_lanes<GROUP_LANES>(most, isomem_greater_magnitude()));
        isomem_lanes<typename Elements::Quantized> parts;
        ISOMEM_UNROLL
        for (int part = 0; part < PARTS; part++)
            parts.at[part] = Elements(values[i][part]).quantized(scales[i]);
        codes[i] = isomem_bit_cast<isomem_vector>(parts);
    }
    for (uint32_t left = job.mask; left;) {
        const Route &route = routes[isomem_moe_take_slot(left)];
        lane.store(follower.row_for(job, route), codes);
        uint32_t *to = (uint32_t *)follower.scales_for(job, route);
        ISOMEM_UNROLL
        for (int i = 0; i < Depth; i++)
            if (lane.has(i) && threadIdx.x % GROUP_LANES == 0)
                isomem_store_relaxed_sys(to + lane.index(i) / GROUP_LANES, isomem_bit_cast<uint32_t>(scales[i]));
    }
}

// Every thread of the call, which has begun.
template <bool Casts, bool Aligned>
ISOMEM_DEVICE void isomem_moe_dispatch_routed(isomem_moe_follower follower) {
    const isomem_moe_view &moe = follower.moe;
    const isomem_moe_routed &routed = follower.routed;
    const isomem_moe_cut<8, Aligned> cut(moe.token_bytes);
    if (!follower.begin())
        return;

    if constexpr (Casts) {
        const isomem_moe_cut<Aligned ? 4 : 1, Aligned> codes(moe.token_bytes);
        follower.for_each_piece(isomem_moe_senders::me, codes.pieces,
                                [&](isomem_moe_job job, const isomem_moe_route *routes, uint32_t piece) {
                                    isomem_moe_with_format(routed.dtype, [&](auto format) {
                                        isomem_moe_cast_piece<decltype(format)>(follower, codes, piece, job, routes);
                                    });
                                });
    } else {
        follower.for_each_piece(isomem_moe_senders::me, cut.pieces,
                                [&](isomem_moe_job job, const isomem_moe_route *routes, uint32_t piece) {
                                    follower.copy_piece(cut, piece, job, routes,
                                                        routed.tokens + (uint64_t)job.token * cut.bytes,
                                                        routed.token_scales + (uint64_t)job.token * moe.scale_count);
                                });
    }
    if (follower.first_step()) {
        const uint32_t me = follower.call.team.rank;
        follower.for_each_piece(isomem_moe_senders::peers, cut.pieces,
                                [&](isomem_moe_job job, const isomem_moe_route *routes, uint32_t piece) {
                                    follower.copy_piece(cut, piece, job, routes, follower.staged(job, me),
                                                        follower.staged_scales(job, me));
                                });
        follower.zero_gaps();
    }
    follower.channel.close(follower.call.team);
}

#endif
