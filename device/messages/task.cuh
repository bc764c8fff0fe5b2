// One warp's work on one ring. Its functions never wait: they return once the peer must act first.
#ifndef ISOMEM_DEVICE_MESSAGES_TASK_CUH
#define ISOMEM_DEVICE_MESSAGES_TASK_CUH

#include "../protocol/buffer.cuh"
#include "../protocol/packets.cuh"
#include "../protocol/tiles.cuh"
#include "../remote/queue.cuh"
#include "layout.h"

enum isomem_progress_made { ISOMEM_BLOCKED, ISOMEM_MOVED, ISOMEM_ENDED };

ISOMEM_DEVICE uint64_t isomem_word_of_first_lane(uint64_t word) {
    return (uint64_t)isomem_from_lane((uint32_t)(word >> 32), 0) << 32 | isomem_from_lane((uint32_t)word, 0);
}

// Every member is the same in all lanes, but `lane`.
struct isomem_task {
    static constexpr uint32_t PACKET_DEPTH = ISOMEM_RING_PACKET_BYTES / ISOMEM_PIECE_UNIT;
    typedef isomem_vector Packets[PACKET_DEPTH];

    const isomem_team_view &team;
    const isomem_inboxes &inboxes;
    isomem_flow flow;
    uint32_t index, lane;
    isomem_task_state state = {};
    int fault = ISOMEM_FAULT_NONE;
    uint64_t their_bytes = 0; // after a mismatch

    ISOMEM_DEVICE bool is_local() const { return flow.local >= 0; }
    ISOMEM_DEVICE const isomem_ring_set &set() const { return is_local() ? inboxes.local : inboxes.remote; }
    ISOMEM_DEVICE uint32_t place() const { return is_local() ? flow.local : flow.peer; }
    ISOMEM_DEVICE uint64_t *kept_state() const {
        return set().states + 2 * (place() * set().rings.count + index) + flow.sends;
    }
    ISOMEM_DEVICE isomem_ring *mine() const { return isomem_ring_at(&set().rings, place(), index); }
    ISOMEM_DEVICE isomem_ring *theirs() const {
        return isomem_peer(team, isomem_ring_at(&inboxes.local.rings, team.rank, index), flow.local);
    }
    ISOMEM_DEVICE uint32_t step() const { return state.steps; }

    // The lanes must all act on one reading.
    ISOMEM_DEVICE uint64_t poll(const uint64_t *word) const {
        return isomem_word_of_first_lane(lane ? 0 : isomem_poll(word));
    }

    // Orders the warp's next accesses after the word that was polled.
    ISOMEM_DEVICE void acquire() const {
        if (lane == 0)
            isomem_acquire_polled();
        isomem_sync_warp(~0u);
    }

    // Orders the warp's accesses so far before the first lane's next store.
    ISOMEM_DEVICE void release() const {
        isomem_sync_warp(~0u);
        if (lane == 0)
            isomem_fence_release_sys();
    }

    ISOMEM_DEVICE static uint32_t piece_bytes(const isomem_message &message) {
        return message.piece_units * ISOMEM_PIECE_UNIT;
    }
    ISOMEM_DEVICE uint64_t position(const isomem_message &message) const {
        return (state.pieces * message.rings + index) * piece_bytes(message);
    }
    ISOMEM_DEVICE uint32_t length(const isomem_message &message) const {
        return shmemx_piece(message.bytes, position(message), piece_bytes(message));
    }
    ISOMEM_DEVICE shmemx_buffer_t<> piece(const isomem_message &message) const {
        return {message.buffer + position(message), length(message)};
    }
    ISOMEM_DEVICE bool has_pieces(const isomem_message &message) const {
        return !state.pieces || position(message) < message.bytes;
    }

    // Calls function(a vector's index, its number in the lane) for this lane's of the first `count`.
    template <class Function>
    ISOMEM_DEVICE void each_packet(uint32_t count, Function function) const {
        ISOMEM_UNROLL
        for (uint32_t d = 0; d < PACKET_DEPTH; d++)
            if (d * ISOMEM_WARP + lane < count)
                function(d * ISOMEM_WARP + lane, d);
    }

    template <class Way, bool Streams = false>
    ISOMEM_DEVICE void copy(char *to, const char *from, uint32_t bytes) const {
        ISOMEM_NO_UNROLL
        for (uint32_t at = 0; at < bytes; at += SHMEMX_TILE_BYTES)
            shmemx_copy_tile<Way, Streams>(lane, to + at, from + at, shmemx_piece(bytes, at, SHMEMX_TILE_BYTES));
    }

    ISOMEM_DEVICE isomem_progress_made fail(int cause, uint64_t other_size = 0) {
        fault = cause, their_bytes = other_size;
        return ISOMEM_BLOCKED;
    }
};

// Has the host take a word, and a slot's data with a header, to a ring of another machine. False if it gave up.
ISOMEM_DEVICE_COLD bool isomem_relay_word(const isomem_remote_queue &queue, const isomem_team_view &team, uint32_t peer,
                                          uint32_t index, bool is_header, uint64_t word, const char *data,
                                          uint32_t bytes) {
    const isomem_warp_group warp;
    isomem_remote_transaction transaction = {queue, team, "a message"};
    if (warp.any(warp.rank() == 0 && !transaction.claim()))
        return false;
    transaction.ticket = isomem_from_lane(transaction.ticket, 0);
    isomem_copy<isomem_to_peer>(warp, transaction.slot()->data, data, bytes);
    warp.sync();
    const isomem_remote_request request = {ISOMEM_REMOTE_RING,
                                           is_header,
                                           0,
                                           (int32_t)((uint32_t)team.handle % SHMEMX_MAX_TEAMS),
                                           (uint64_t)peer << 32 | index,
                                           bytes,
                                           (int64_t)word};
    if (warp.rank() == 0)
        transaction.submit(request);
    return true;
}

#endif
