// The kernels' side of queue.h. Nothing here is on the path to a PE of this machine.
#ifndef ISOMEM_DEVICE_REMOTE_QUEUE_CUH
#define ISOMEM_DEVICE_REMOTE_QUEUE_CUH

#include "../base/report.cuh"
#include "../base/stopwatch.cuh"
#include "inbound.cuh"
#include "queue.h"

struct isomem_remote_wait {
    isomem_stopwatch waited = {};

    // Passes a moment. The host has deadlines of its own and knows more, so this gives up only long after them.
    ISOMEM_DEVICE bool is_overdue(const isomem_team_view &team) {
        constexpr int64_t extra_ticks = 8192;
        isomem_sleep_ns(256);
        if (!waited.has_ticked())
            return false;
        isomem_help_inbound(team);
        const int64_t timeout = isomem_load_relaxed_sys(&team.page->timeout);
        return timeout && waited.ticks(team) > 2 * timeout + extra_ticks;
    }
};

ISOMEM_DEVICE void isomem_report_remote(const isomem_team_view &team, int fault, const char *call) {
    if (!isomem_claim_report(team))
        return;
    team.page->report.wait = ISOMEM_WAIT_PROXY;
    isomem_post_report_in_line(team, fault, call);
}

// One thread's request, from its ticket to its answer. A function that returns false has given up.
struct isomem_remote_transaction {
    const isomem_remote_queue &queue;
    const isomem_team_view &team;
    const char *call;
    uint32_t ticket = 0;
    isomem_remote_wait wait = {};

    ISOMEM_DEVICE isomem_remote_slot *slot() const { return &queue.slots[ticket % ISOMEM_REMOTE_SLOTS]; }

    // An error on the team does not end this wait: a ticket that is given up stops the ring for every team.
    ISOMEM_DEVICE bool await(isomem_remote_phase phase) {
        ISOMEM_NO_UNROLL
        for (wait = {}; isomem_load_acquire_sys(&slot()->state) != isomem_remote_state(ticket, phase);) {
            if (isomem_load_relaxed_sys(&queue.slots->stopped) || wait.is_overdue(team)) {
                isomem_store_relaxed_sys(&queue.slots->stopped, (uint64_t)1);
                isomem_report_remote(team, ISOMEM_FAULT_TIMEOUT, call);
                return false;
            }
        }
        return true;
    }

    ISOMEM_DEVICE bool claim() {
        ticket = isomem_count_relaxed_gpu(queue.tickets, ~0u);
        return await(ISOMEM_REMOTE_FREE);
    }

    // Returns once the answer is there, for a request that has one.
    ISOMEM_DEVICE bool submit(isomem_remote_request request) {
        slot()->request = request;
        isomem_fence_sys();
        isomem_store_relaxed_sys(&slot()->state, isomem_remote_state(ticket, ISOMEM_REMOTE_READY));
        return request.op < ISOMEM_REMOTE_GET || request.op > ISOMEM_REMOTE_QUIET || await(ISOMEM_REMOTE_ANSWERED);
    }

    // After an answer has been read.
    ISOMEM_DEVICE void release() const {
        isomem_fence_sys();
        isomem_store_relaxed_sys(&slot()->state, isomem_remote_state(ticket + ISOMEM_REMOTE_SLOTS, ISOMEM_REMOTE_FREE));
    }
};

// A request whose data is at most a word: a put, a get, an atomic or a quiet. Returns the answer, or 0.
ISOMEM_DEVICE uint64_t isomem_remote_word(const isomem_remote_queue &queue, const isomem_team_view &world,
                                          const char *call, isomem_remote_request request, uint64_t value,
                                          uint64_t expected = 0) {
    struct {
        isomem_remote_transaction transaction;
        isomem_remote_request request;
        uint64_t value, expected;
    } storage = {{queue, world, call}, request, value, expected}, &kept = isomem_in_memory(storage);
    isomem_remote_transaction &transaction = kept.transaction;
    if (!transaction.claim())
        return 0;
    isomem_store_relaxed_sys(&transaction.slot()->data[0], kept.value);
    isomem_store_relaxed_sys(&transaction.slot()->data[1], kept.expected);
    if (!transaction.submit(kept.request) || kept.request.op == ISOMEM_REMOTE_PUT ||
        kept.request.op == ISOMEM_REMOTE_UPDATE)
        return 0;
    const uint64_t answer = isomem_load_relaxed_sys(&transaction.slot()->data[0]);
    transaction.release();
    return answer;
}

ISOMEM_DEVICE_COLD void isomem_remote_quiet(const isomem_remote_queue &queue, const isomem_team_view &world,
                                            const char *call) {
    isomem_remote_word(queue, world, call, {ISOMEM_REMOTE_QUIET, 0, 0, 0, 0, 0, 0}, 0);
}

ISOMEM_DEVICE isomem_remote_request isomem_remote_signal_request(uint64_t offset, int signal_op, int pe) {
    const uint8_t change = signal_op == SHMEM_SIGNAL_SET ? ISOMEM_ATOMIC_SET : ISOMEM_ATOMIC_ADD;
    return {ISOMEM_REMOTE_UPDATE, change, sizeof(uint64_t), pe, offset, sizeof(uint64_t), 0};
}

#endif
