// An exchange of messages. Each ring of each flow is a task. Both ends of a ring are in blocks of the same index, so a
// block waits only for those of its own. A warp with several tasks goes from each that is blocked to the next. So every
// message moves whenever its partner does.
#ifndef ISOMEM_DEVICE_MESSAGES_EXCHANGE_CUH
#define ISOMEM_DEVICE_MESSAGES_EXCHANGE_CUH

#include "receive.cuh"
#include "send.cuh"

struct isomem_messages {
    const isomem_team_view &team;
    const isomem_inboxes &inboxes;
    const isomem_exchange_entry *entries;
    isomem_task_grid grid;
    const char *call;

    // Calls function(task) for each of the warp's, until that gives false.
    template <class Function>
    ISOMEM_DEVICE bool each_task(shmemx_warps_t warps, Function function) const {
        const bool receives = grid.receives && warps.index >> grid.warp_shift == 0;
        const uint32_t within = warps.index & ((1u << grid.warp_shift) - 1);
        ISOMEM_NO_UNROLL
        for (uint32_t number = receives ? 0 : grid.receives; number < (receives ? grid.receives : grid.flows);
             number++) {
            const isomem_flow flow = entries[number].flow;
            const uint32_t block = blockIdx.x - flow.first_block + (blockIdx.x < flow.first_block ? grid.blocks : 0);
            isomem_task task = {team, inboxes, flow, (block << grid.ring_shift) + within, warps.lane};
            if (task.index < flow.rings && !function(task))
                return false;
        }
        return true;
    }
};

ISOMEM_DEVICE_COLD void isomem_report_message(const isomem_team_view &team, const char *call, int fault,
                                              isomem_flow flow, uint64_t bytes, uint64_t their_bytes) {
    if (!isomem_claim_report(team))
        return;
    isomem_report &report = team.page->report;
    report.wait = ISOMEM_WAIT_MESSAGE, report.rank = flow.peer;
    report.values[0] = flow.sends, report.values[1] = bytes, report.values[2] = their_bytes;
    isomem_post_report(team, fault, call);
}

// The host orders a flow's eager calls, but cannot see two graphs that are launched into different streams.
ISOMEM_DEVICE void isomem_claim_task(isomem_task &task) {
    uint64_t word = 0;
    if (task.lane == 0)
        word = isomem_exchange_relaxed_gpu(task.kept_state(), ISOMEM_TASK_BUSY);
    const bool has_failed = task.lane == 1 && isomem_load_relaxed_sys(&task.team.counters->failure) != ISOMEM_HEALTHY;
    word = isomem_word_of_first_lane(word);
    task.state.steps = word, task.state.message = task.flow.first_message, task.state.busy = true;
    task.fault = isomem_sync_warp_any(~0u, has_failed) ? ISOMEM_FAULT_KNOWN
                 : word & ISOMEM_TASK_BUSY             ? ISOMEM_FAULT_CONCURRENT
                                                       : ISOMEM_FAULT_NONE;
}

// A short message's time is a few trips to the cache. So its data and its credit are read beside the claim.
ISOMEM_DEVICE void isomem_claim_and_send(isomem_task &task, const isomem_message &message) {
    isomem_task::Packets values = {};
    isomem_request_packets(task, message, values);
    const uint64_t credit = task.lane ? 0 : isomem_poll(&task.mine()->credit);
    isomem_claim_task(task);
    if (task.fault)
        return;
    isomem_begin_send(task);
    if (shmemx_send_packets(task, message, values, isomem_word_of_first_lane(credit)))
        task.state.pieces++;
}

// Until the task has ended or failed; or, unless it `stays`, until it is blocked or has had a fair turn.
template <bool OnlyPackets>
ISOMEM_DEVICE void isomem_advance_task(const isomem_messages &all, isomem_task &task, bool stays,
                                       isomem_deadline &deadline) {
    constexpr int steps_in_turn = 2 * ISOMEM_RING_SLOTS;
    constexpr uint32_t polls_per_check = 17; // a prime, so that each of a warp's blocked tasks has its turn
    ISOMEM_NO_UNROLL
    for (int steps = 0;
         !task.fault && task.state.message < task.flow.end_message && (stays || steps < steps_in_turn);) {
        const isomem_message message = all.entries[task.state.message].message;
        const isomem_progress_made made = task.index >= message.rings ? ISOMEM_ENDED
                                          : task.flow.sends           ? isomem_advance_send<OnlyPackets>(task, message)
                                                            : isomem_advance_receive<OnlyPackets>(task, message);
        if (task.fault)
            return;
        if (made == ISOMEM_ENDED)
            task.state.message++, task.state.begun = false, task.state.pieces = 0;
        if (made != ISOMEM_BLOCKED) {
            deadline = {}, steps += !stays;
            continue;
        }
        if (++deadline.polls % polls_per_check == 0)
            task.fault =
                (int)isomem_from_lane(task.lane ? 0 : isomem_check_deadline(all.team, deadline, task.flow.peer), 0);
        if (!stays)
            return;
    }
}

// Every thread of the grid. `warps` are the block's. The code for packets alone is much shorter, and so faster.
template <bool OnlyPackets>
ISOMEM_DEVICE void isomem_exchange_messages(const isomem_messages &all, shmemx_warps_t warps) {
    uint32_t tasks = 0;
    const bool has_one_task = all.each_task(warps, [&](const isomem_task &) { return ++tasks < 2; });
    isomem_deadline deadline = {};
    for (bool is_first = true, unfinished = true; unfinished; is_first = false) {
        unfinished = false;
        const bool is_well = all.each_task(warps, [&](isomem_task &task) {
            const isomem_message &first = all.entries[task.flow.first_message].message;
            if (is_first && task.flow.sends && first.in_packets && task.index < first.rings)
                isomem_claim_and_send(task, first);
            else if (is_first)
                isomem_claim_task(task);
            else
                task.state = isomem_bit_cast<isomem_task_state>(
                    isomem_word_of_first_lane(task.lane ? 0 : isomem_load_relaxed_sys(task.kept_state())));
            if (task.state.message == task.flow.end_message)
                return true;
            isomem_advance_task<OnlyPackets>(all, task, has_one_task, deadline);
            if (task.fault) {
                if (task.lane == 0)
                    isomem_report_message(all.team, all.call, task.fault, task.flow,
                                          all.entries[task.state.message].message.bytes, task.their_bytes);
                return false;
            }
            task.state.busy = task.state.message < task.flow.end_message;
            unfinished |= task.state.busy;
            if (task.lane == 0)
                isomem_store_relaxed_sys(task.kept_state(), isomem_bit_cast<uint64_t>(task.state));
            return true;
        });
        if (!is_well)
            return;
    }
}

// After that, in a call outside a graph: one in another stream may start as soon as it sees these counts.
ISOMEM_DEVICE void isomem_count_ended_tasks(const isomem_messages &all, shmemx_warps_t warps) {
    isomem_sync_warp(~0u);
    if (warps.lane || all.each_task(warps, [](const isomem_task &) { return false; }))
        return;
    isomem_fence_gpu();
    all.each_task(warps, [&](const isomem_task &task) {
        isomem_add_relaxed_gpu(all.inboxes.ended + 2 * task.flow.peer + task.flow.sends, 1);
        return true;
    });
}

// One warp, in a kernel before the exchange's own, for local peers. It shows them each flow's first message, and
// returns once one of them has started on its end. Until then the exchange would hold many SMs and do nothing.
ISOMEM_DEVICE void isomem_await_partner(const isomem_messages &all, uint32_t lane) {
    isomem_deadline deadline = {};
    for (bool shows = true;; shows = false) {
        bool has_come = isomem_load_relaxed_sys(&all.team.counters->failure) != ISOMEM_HEALTHY;
        ISOMEM_NO_UNROLL
        for (uint32_t flow = lane; flow < all.grid.flows && !has_come; flow += ISOMEM_WARP) {
            isomem_task task = {all.team, all.inboxes, all.entries[flow].flow, 0, 0};
            const isomem_message message = all.entries[task.flow.first_message].message;
            task.state.steps = isomem_load_relaxed_sys(task.kept_state());
            if (shows)
                task.flow.sends ? isomem_show_arrival(task) : isomem_announce_locally(task, message);
            has_come = task.flow.sends
                           ? isomem_ring_is_awaited(isomem_load_relaxed_sys(&task.mine()->credit), task.step())
                           : isomem_ring_lead(isomem_load_relaxed_sys(&task.mine()->arrived), task.step()) > 0;
        }
        if (isomem_sync_warp_any(~0u, has_come))
            return;
        // Each PE is needed, so it is enough to look at them in turn.
        const isomem_flow flow = all.entries[deadline.waited.checked % all.grid.flows].flow;
        const int fault = lane ? ISOMEM_FAULT_NONE : isomem_wait_fault(all.team, deadline, flow.peer);
        if (fault)
            isomem_report_message(all.team, all.call, fault, flow, all.entries[flow.first_message].message.bytes, 0);
        if (isomem_sync_warp_any(~0u, fault))
            return;
    }
}

#endif
