// A whole buffer from one PE to another as packets, at the start of the sender's row, which it must fit.
#ifndef ISOMEM_DEVICE_PROTOCOL_PACKET_BUFFERS_CUH
#define ISOMEM_DEVICE_PROTOCOL_PACKET_BUFFERS_CUH

#include "buffer.cuh"
#include "packets.cuh"

constexpr int ISOMEM_PACKET_DEPTH = 4;

ISOMEM_DEVICE void isomem_send_vectors(shmemx_collective_t &call, int rank, shmemx_buffer_t<> src, uint32_t first,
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

ISOMEM_DEVICE void isomem_receive_vectors(shmemx_collective_t &call, int rank, shmemx_buffer_t<> dest, uint32_t first,
                                          uint32_t stride) {
    const shmemx_team_view_t &team = call.team;
    const uint32_t vectors = (uint32_t)dest.vectors();
    shmemx_b128_t *row = shmemx_wire_t{call}.current(isomem_place_of(team, rank * team.packet_row).in);
    // To poll a slot twice would take twice as long in host memory.
    const shmemx_b128_t *no_slot = (const shmemx_b128_t *)call.spare();
    ISOMEM_NO_UNROLL
    for (; first < vectors && !call.fault; first += ISOMEM_PACKET_DEPTH * stride) {
        shmemx_b128_t held[ISOMEM_PACKET_DEPTH];
        bool waiting = true;
        for (uint32_t polls = 0; waiting && polls < ISOMEM_POLLS_PER_CHECK; polls++) {
            waiting = false;
            ISOMEM_UNROLL
            for (int d = 0; d < ISOMEM_PACKET_DEPTH; d++)
                held[d] = shmemx_load_relaxed(first + d * stride < vectors ? row + (first + d * stride) : no_slot);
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

// A thread's vectors of the buffer: from `first` on, `stride` apart. The first has shorter code, unless it is ragged.
ISOMEM_DEVICE void shmemx_send_buffer(shmemx_collective_t &call, int rank, shmemx_buffer_t<> src, uint32_t first,
                                      uint32_t stride) {
    if (first < src.whole) {
        const shmemx_b128_t value = src.unchecked().load(first);
        if (__builtin_expect(!isomem_has_sentinel(value), 1)) {
            shmemx_b128_t *slot = shmemx_wire_t{call}.current(isomem_place_of(call.team, first).out);
            shmemx_store_relaxed(shmemx_peer(call.team, slot, rank), value);
            first += stride;
        }
    }
    if (first < src.vectors())
        isomem_send_vectors(call, rank, src, first, stride);
}

ISOMEM_DEVICE void shmemx_receive_buffer(shmemx_collective_t &call, int rank, shmemx_buffer_t<> dest, uint32_t first,
                                         uint32_t stride) {
    if (first < dest.whole && dest.whole <= stride) {
        shmemx_b128_t *slot =
            shmemx_wire_t{call}.current(isomem_place_of(call.team, rank * call.team.packet_row + first).in);
        for (uint32_t polls = 0; polls < ISOMEM_POLLS_PER_CHECK; polls++) {
            const shmemx_b128_t value = shmemx_load_relaxed(slot);
            if (!isomem_has_sentinel(value)) {
                dest.unchecked().store(first, value);
                shmemx_store_relaxed(slot, {ISOMEM_SENTINEL, ISOMEM_SENTINEL});
                first += stride;
                break;
            }
        }
    }
    if (first < dest.vectors())
        isomem_receive_vectors(call, rank, dest, first, stride);
}

#endif
