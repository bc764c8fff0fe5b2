// A task's part in sending one message.
//
// A short message goes as packets, which show their own arrival and need no fence. A longer one goes through the slots
// with a fence before each header, or straight into the receiver's buffer if that has been offered.
#ifndef ISOMEM_DEVICE_MESSAGES_SEND_CUH
#define ISOMEM_DEVICE_MESSAGES_SEND_CUH

#include "task.cuh"

// For a receiver that holds its kernel back until this one runs.
ISOMEM_DEVICE void isomem_show_arrival(const isomem_task &task) {
    isomem_store_relaxed_sys(&task.theirs()->arrived, isomem_ring_word(task.step() + 1, false, 0));
}

ISOMEM_DEVICE void isomem_begin_send(isomem_task &task) {
    if (!task.state.begun && task.index == 0 && task.lane == 0 && task.is_local())
        isomem_show_arrival(task);
    task.state.begun = true;
}

ISOMEM_DEVICE void isomem_post_header(isomem_task &task, const isomem_message &message, bool fenced) {
    if (fenced)
        task.release();
    if (task.lane == 0)
        isomem_store_relaxed_sys(&task.theirs()->headers[task.step() % ISOMEM_RING_PACKET_SLOTS],
                                 isomem_ring_word(task.step() + 1, fenced, message.bytes));
    task.state.steps++;
}

// Whether the ring has room for the next step. The receiver's size is compared while its announcement can still be
// there.
ISOMEM_DEVICE bool isomem_has_credit(isomem_task &task, const isomem_message &message, uint64_t credit, int slots) {
    if (task.state.pieces <= ISOMEM_RING_SLOTS &&
        isomem_ring_disagrees(credit, task.step() - (uint32_t)task.state.pieces, message.bytes))
        return task.fail(ISOMEM_FAULT_MISMATCH, isomem_ring_value(credit)), false;
    if (isomem_ring_lead(credit, task.step()) <= -slots)
        return false;
    task.acquire();
    return true;
}

ISOMEM_DEVICE void isomem_request_packets(const isomem_task &task, const isomem_message &message,
                                          isomem_task::Packets &values) {
    const shmemx_buffer_t<> from = task.piece(message);
    task.each_packet((uint32_t)from.whole, [&](uint32_t i, uint32_t d) { values[d] = from.unchecked().load(i); });
}

// Only whole aligned vectors are unrolled: a short message spends much of its time fetching instructions.
ISOMEM_DEVICE bool shmemx_send_packets(isomem_task &task, const isomem_message &message,
                                       const isomem_task::Packets &values, uint64_t credit) {
    // The slot of the last step that has a credit may not show its sentinels yet.
    if (!isomem_has_credit(task, message, credit, ISOMEM_RING_PACKET_SLOTS - 1))
        return false;
    const shmemx_buffer_t<> from = task.piece(message);
    isomem_vector *slot = (isomem_vector *)isomem_ring_packets(&task.inboxes.local.rings, task.theirs(), task.step());
    bool hides_arrival = false;
    const auto send = [&](uint32_t i, isomem_vector value) {
        isomem_store_relaxed_sys(slot + i, value);
        hides_arrival |= isomem_has_sentinel(value);
    };
    task.each_packet((uint32_t)from.whole, [&](uint32_t i, uint32_t d) { send(i, values[d]); });
    ISOMEM_NO_UNROLL
    for (uint32_t i = (uint32_t)from.whole + task.lane; i < from.vectors(); i += ISOMEM_WARP)
        send(i, from.load(i));
    isomem_post_header(task, message, isomem_sync_warp_any(~0u, hides_arrival));
    return true;
}

ISOMEM_DEVICE bool shmemx_send_packets(isomem_task &task, const isomem_message &message) {
    isomem_task::Packets values = {};
    isomem_request_packets(task, message, values);
    return shmemx_send_packets(task, message, values, task.poll(&task.mine()->credit));
}

ISOMEM_DEVICE bool isomem_send_slot(isomem_task &task, const isomem_message &message) {
    if (!isomem_has_credit(task, message, task.poll(&task.mine()->credit), ISOMEM_RING_SLOTS))
        return false;
    const char *from = message.buffer + task.position(message);
    if (task.is_local()) {
        task.copy<isomem_to_peer>(isomem_ring_slot(&task.inboxes.local.rings, task.theirs(), task.step()), from,
                                  task.length(message));
        isomem_post_header(task, message, true);
        return true;
    }
    if (!isomem_relay_word(task.inboxes.queue, task.team, task.flow.peer, task.index, true,
                           isomem_ring_word(task.step() + 1, true, message.bytes), from, task.length(message)))
        return task.fail(ISOMEM_FAULT_KNOWN), false;
    task.state.steps++;
    return true;
}

// Waits for the offer of a long message. If that names a buffer, all of the ring's pieces go there in one step.
ISOMEM_DEVICE isomem_progress_made isomem_take_offer(isomem_task &task, const isomem_message &message) {
    const uint64_t credit = task.poll(&task.mine()->credit);
    if (isomem_ring_disagrees(credit, task.step(), message.bytes))
        return task.fail(ISOMEM_FAULT_MISMATCH, isomem_ring_value(credit));
    if (!isomem_ring_is_awaited(credit, task.step()))
        return ISOMEM_BLOCKED;
    task.acquire();
    const uint64_t offer = task.poll(&task.mine()->offer);
    if (!isomem_ring_flag(offer))
        return ISOMEM_MOVED;
    constexpr uint32_t pieces_between_checks = 16;
    char *to = isomem_displace((char *)task.theirs(), (int64_t)(offer << 16) >> 16);
    ISOMEM_NO_UNROLL
    for (; task.has_pieces(message); task.state.pieces++) {
        // A receiver that has given up may be using its buffer for something else.
        if (task.state.pieces % pieces_between_checks == 0 && task.poll(&task.team.header->poison))
            return task.fail(ISOMEM_FAULT_POISONED);
        task.copy<isomem_to_peer>(to + task.position(message), message.buffer + task.position(message),
                                  task.length(message));
    }
    isomem_post_header(task, message, true);
    return ISOMEM_ENDED;
}

// One step, at most.
template <bool OnlyPackets>
ISOMEM_DEVICE isomem_progress_made isomem_advance_send(isomem_task &task, const isomem_message &message) {
    isomem_begin_send(task);
    if (!OnlyPackets && message.is_long && !task.state.pieces) {
        const isomem_progress_made made = isomem_take_offer(task, message);
        if (made != ISOMEM_MOVED)
            return made;
    }
    if (task.has_pieces(message)) {
        if (!(OnlyPackets || message.in_packets ? shmemx_send_packets(task, message) : isomem_send_slot(task, message)))
            return ISOMEM_BLOCKED;
        task.state.pieces++;
        return ISOMEM_MOVED;
    }
    // The first ring answers for the message. One that needed a credit of this message has had the receiver's word.
    if (message.is_buffered || task.index || task.state.pieces > ISOMEM_RING_SLOTS)
        return ISOMEM_ENDED;
    const uint64_t credit = task.poll(&task.mine()->credit);
    const uint32_t first = task.step() - (uint32_t)task.state.pieces;
    if (isomem_ring_disagrees(credit, first, message.bytes))
        return task.fail(ISOMEM_FAULT_MISMATCH, isomem_ring_value(credit));
    return isomem_ring_is_awaited(credit, first) ? ISOMEM_ENDED : ISOMEM_BLOCKED;
}

#endif
