// A pair's data in an alltoallv, as packets in the sender's row.
#ifndef ISOMEM_DEVICE_COLLECTIVES_ALLTOALLV_PACKETS_CUH
#define ISOMEM_DEVICE_COLLECTIVES_ALLTOALLV_PACKETS_CUH

#include "../protocol/buffer.cuh"
#include "../protocol/packets.cuh"
#include "../protocol/tiles.cuh"

constexpr int ISOMEM_PACKET_DEPTH = 4;

// Calls function(rank, first vector, stride) for this warp's share of the pairs that use packets. The same
// warp takes both ends of a pair's share.
template <int Width, class Function>
ISOMEM_DEVICE void isomem_each_packet_share(shmemx_warps_t warps, const shmemx_team_view_t &team, Function function) {
    const uint32_t npes = (uint32_t)team.size;
    const uint32_t ranks = Width == SHMEMX_ANY_WIDTH ? npes : Width; // a constant spares the divisions
    const uint32_t each = warps.count > ranks ? warps.count / ranks : 1;
    ISOMEM_NO_UNROLL
    for (uint32_t share = warps.index; share < each * ranks; share += warps.count) {
        const uint32_t rank = (share + ranks - (uint32_t)team.rank) % ranks;
        if (rank < npes)
            function((int)rank, share / ranks * SHMEMX_WARP + warps.lane, each * SHMEMX_WARP);
    }
}

ISOMEM_DEVICE void shmemx_send_packets(shmemx_collective_t &call, int rank, shmemx_buffer_t<> src, uint32_t first,
                                       uint32_t stride) {
    const shmemx_team_view_t &team = call.team;
    const uint32_t vectors = (uint32_t)src.vectors();
    shmemx_b128_t *row = shmemx_wire_t{call}.current(isomem_place_of(team, 0).out);
    ISOMEM_NO_UNROLL
    for (; first < vectors; first += ISOMEM_PACKET_DEPTH * stride) {
        shmemx_b128_t held[ISOMEM_PACKET_DEPTH];
        ISOMEM_UNROLL
        for (int d = 0; d < ISOMEM_PACKET_DEPTH; d++)
            held[d] = src.request(first + d * stride);
        ISOMEM_UNROLL
        for (int d = 0; d < ISOMEM_PACKET_DEPTH; d++) {
            const uint32_t i = first + d * stride;
            if (i >= vectors)
                break;
            const shmemx_b128_t value = src.complete(i, held[d]);
            shmemx_store_relaxed(shmemx_peer(team, row + i, rank), value);
            if (__builtin_expect(isomem_has_sentinel(value), 0))
                shmemx_store_relaxed(shmemx_peer(team, isomem_escape_of(team, row + i), rank),
                                     isomem_sentinel_halves(value));
        }
    }
}

ISOMEM_DEVICE void shmemx_receive_packets(shmemx_collective_t &call, int rank, shmemx_buffer_t<> dest, uint32_t first,
                                          uint32_t stride) {
    const shmemx_team_view_t &team = call.team;
    const uint32_t vectors = (uint32_t)dest.vectors();
    shmemx_b128_t *row = shmemx_wire_t{call}.current(isomem_place_of(team, rank * team.packet_row).in);
    ISOMEM_NO_UNROLL
    for (; first < vectors && !call.fault; first += ISOMEM_PACKET_DEPTH * stride) {
        shmemx_b128_t held[ISOMEM_PACKET_DEPTH];
        bool waiting = true;
        for (uint32_t polls = 0; waiting && polls < ISOMEM_POLLS_PER_CHECK; polls++) {
            waiting = false;
            ISOMEM_UNROLL
            for (int d = 0; d < ISOMEM_PACKET_DEPTH; d++)
                held[d] = shmemx_load_relaxed(row + (first + d * stride < vectors ? first + d * stride : first));
            ISOMEM_UNROLL
            for (const shmemx_b128_t &value : held)
                waiting |= isomem_has_sentinel(value);
        }
        ISOMEM_UNROLL
        for (int d = 0; d < ISOMEM_PACKET_DEPTH; d++) {
            const uint32_t i = first + d * stride;
            if (i >= vectors)
                break;
            if (__builtin_expect(waiting, 0) && isomem_has_sentinel(held[d])) {
                isomem_give_up(call, isomem_await_slot(team, row + i), rank);
                if (call.fault)
                    return;
                held[d] = shmemx_load_relaxed(row + i);
            }
            dest.store(i, held[d]);
            shmemx_store_relaxed(row + i, {ISOMEM_SENTINEL, ISOMEM_SENTINEL});
        }
    }
}

#endif
