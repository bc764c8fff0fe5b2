// A task's part in receiving one message. Nothing reaches the buffer before the sender's size has been compared.
#ifndef ISOMEM_DEVICE_MESSAGES_RECEIVE_CUH
#define ISOMEM_DEVICE_MESSAGES_RECEIVE_CUH

#include "task.cuh"

// By one thread, for a local peer.
ISOMEM_DEVICE void isomem_announce_locally(const isomem_task &task, const isomem_message &message) {
    if (message.is_long) {
        const uint64_t distance = (uintptr_t)message.buffer - (uintptr_t)task.mine();
        isomem_store_relaxed_sys(&task.theirs()->offer, isomem_ring_word(task.step(), message.is_direct, distance));
        isomem_fence_release_sys();
    }
    isomem_store_relaxed_sys(&task.theirs()->credit, isomem_ring_word(task.step(), true, message.bytes));
}

ISOMEM_DEVICE void isomem_relay_credit(isomem_task &task, uint64_t credit) {
    if (!isomem_relay_word(task.inboxes.queue, task.team, task.flow.peer, task.index, false, credit, nullptr, 0))
        task.fail(ISOMEM_FAULT_KNOWN);
}

// It needs no fence: every value that was read from the slot has been stored since. The sentinels that go back into a
// slot for packets are vouched for only by the next step's credit. That step is another message's, since one in packets
// takes only one, and a fence lies between messages.
ISOMEM_DEVICE void isomem_credit_step(isomem_task &task, bool is_local) {
    isomem_sync_warp(~0u);
    task.state.steps++;
    const uint64_t credit = isomem_ring_word(task.step(), false, 0);
    if (!is_local)
        isomem_relay_credit(task, credit);
    else if (task.lane == 0)
        isomem_store_relaxed_sys(&task.theirs()->credit, credit);
}

// 0 unless the next step's has come, and is for a message of this size.
ISOMEM_DEVICE uint64_t isomem_next_header(isomem_task &task, const isomem_message &message) {
    const uint64_t header = task.poll(&task.mine()->headers[task.step() % ISOMEM_RING_PACKET_SLOTS]);
    if (isomem_ring_lead(header, task.step() + 1) != 0)
        return 0;
    if (isomem_ring_value(header) != message.bytes)
        return task.fail(ISOMEM_FAULT_MISMATCH, isomem_ring_value(header)), 0;
    return header | 1;
}

// The packets are read beside their header, which saves a trip to the cache.
ISOMEM_DEVICE bool shmemx_receive_packets(isomem_task &task, const isomem_message &message) {
    const shmemx_buffer_t<> to = task.piece(message);
    const uint32_t whole = (uint32_t)to.whole;
    isomem_vector *slot = (isomem_vector *)isomem_ring_packets(&task.inboxes.local.rings, task.mine(), task.step());
    const auto each_ragged = [&](auto function) {
        ISOMEM_NO_UNROLL
        for (uint32_t i = whole + task.lane; i < to.vectors(); i += ISOMEM_WARP)
            function(i, isomem_load_relaxed_sys(slot + i));
    };
    isomem_task::Packets values = {};
    ISOMEM_NO_UNROLL
    for (bool is_fenced = false;; is_fenced = true) {
        task.each_packet(whole, [&](uint32_t i, uint32_t d) { values[d] = isomem_load_relaxed_sys(slot + i); });
        if (is_fenced)
            break;
        const uint64_t header = isomem_next_header(task, message);
        if (!header)
            return false;
        if (!isomem_ring_flag(header)) {
            bool missing = false;
            task.each_packet(whole, [&](uint32_t, uint32_t d) { missing |= isomem_has_sentinel(values[d]); });
            each_ragged([&](uint32_t, isomem_vector value) { missing |= isomem_has_sentinel(value); });
            if (isomem_sync_warp_any(~0u, missing))
                return false;
            break;
        }
        task.acquire();
    }
    const auto empty = [&](uint32_t i) { isomem_store_relaxed_sys(slot + i, {ISOMEM_SENTINEL, ISOMEM_SENTINEL}); };
    task.each_packet(whole, [&](uint32_t i, uint32_t d) { to.unchecked().store(i, values[d]), empty(i); });
    each_ragged([&](uint32_t i, isomem_vector value) { to.store(i, value), empty(i); });
    isomem_credit_step(task, true);
    return true;
}

ISOMEM_DEVICE bool isomem_receive_slot(isomem_task &task, const isomem_message &message) {
    if (!isomem_next_header(task, message))
        return false;
    task.acquire();
    if (!message.is_direct)
        task.copy<isomem_from_peer, true>(message.buffer + task.position(message),
                                          isomem_ring_slot(&task.set().rings, task.mine(), task.step()),
                                          task.length(message));
    isomem_credit_step(task, task.is_local());
    return true;
}

// One step, at most.
template <bool OnlyPackets>
ISOMEM_DEVICE isomem_progress_made isomem_advance_receive(isomem_task &task, const isomem_message &message) {
    if (!task.state.begun) {
        if (task.state.message != task.flow.first_message) // else the end of a kernel lies between
            task.release();
        if (!OnlyPackets && !task.is_local())
            isomem_relay_credit(task, isomem_ring_word(task.step(), true, message.bytes));
        else if (task.lane == 0)
            isomem_announce_locally(task, message);
        task.state.begun = true;
    }
    if (!(OnlyPackets || message.in_packets ? shmemx_receive_packets(task, message)
                                            : isomem_receive_slot(task, message)))
        return ISOMEM_BLOCKED;
    task.state.pieces++;
    return task.has_pieces(message) && !message.is_direct ? ISOMEM_MOVED : ISOMEM_ENDED;
}

#endif
