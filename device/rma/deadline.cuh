// What ends a wait early: the team's error, a peer that gave up or has left, or the team's timeout.
#ifndef ISOMEM_DEVICE_RMA_DEADLINE_CUH
#define ISOMEM_DEVICE_RMA_DEADLINE_CUH

#include "../base/report.cuh"
#include "../base/stopwatch.cuh"
#include "../remote/inbound.cuh"

// A short wait costs a counter and nothing else.
constexpr uint32_t ISOMEM_POLLS_PER_CHECK = 16;

struct isomem_deadline {
    uint32_t polls;
    isomem_stopwatch waited;
};

// A GPU full of waiting threads would choke the link to the host with its reads. So at each tick only the first of a
// team's threads asks. All do now and then, or short waits could keep a long one from ever learning the time.
ISOMEM_DEVICE bool isomem_may_ask_host(const isomem_team_view &team, uint64_t tick) {
    constexpr uint32_t ticks_between_all = 64;
    uint64_t *asked = &team.counters->asked_host;
    return tick % ticks_between_all == 0 ||
           (isomem_load_relaxed_sys(asked) != tick && isomem_exchange_relaxed_gpu(asked, tick) != tick);
}

struct isomem_wait_check {
    int fault;
    uint32_t started; // the stopwatch's. By value, so that a deadline can stay in registers.
};

// What a wait needs, unless it is one rank of the whole team.
constexpr int ISOMEM_EVERY_RANK = -1, ISOMEM_NO_RANK = -2;

ISOMEM_DEVICE int isomem_ask_host(const isomem_team_view &team, isomem_stopwatch &waited, int needed) {
    // A PE that has left after doing its part may keep the others busy for a moment more, but not for a second.
    constexpr uint32_t ticks_after_departure = 1024;
    const isomem_status_page *page = team.page;
    const uint32_t ticks = waited.ticks(team), timeout = isomem_load_relaxed_sys(&page->timeout);
    if (timeout && ticks > timeout)
        return ISOMEM_FAULT_TIMEOUT;
    const bool is_in_vain =
        ticks > ticks_after_departure && needed != ISOMEM_NO_RANK &&
        (needed == ISOMEM_EVERY_RANK ? isomem_load_relaxed_sys(&page->departures)
                                     : isomem_load_relaxed_sys(page->departed + needed / 32) >> needed % 32 & 1);
    return is_in_vain ? ISOMEM_FAULT_DEPARTED : ISOMEM_FAULT_NONE;
}

// Once a tick.
ISOMEM_DEVICE isomem_wait_check isomem_find_fault_in_line(const isomem_team_view &team, isomem_stopwatch waited,
                                                          int needed) {
    const bool asks = isomem_may_ask_host(team, waited.checked);
    int fault = asks ? (int)isomem_load_relaxed_sys(&team.page->released) : ISOMEM_FAULT_NONE;
    if (!fault && isomem_load_relaxed_sys(&team.header->poison))
        fault = ISOMEM_FAULT_POISONED;
    if (!fault && asks)
        fault = isomem_ask_host(team, waited, needed);
    if (!fault && asks)
        isomem_help_inbound(team);
    return {fault, waited.started};
}

ISOMEM_DEVICE_COLD isomem_wait_check isomem_find_fault(const isomem_team_view &team, isomem_stopwatch waited,
                                                       int needed) {
    return isomem_find_fault_in_line(team, waited, needed);
}

// On a fault, the caller reports it and stops waiting. InLine is for callers that are cold functions themselves.
template <bool InLine = false>
ISOMEM_DEVICE int isomem_check_deadline(const isomem_team_view &team, isomem_deadline &deadline,
                                        int needed = ISOMEM_EVERY_RANK) {
    if (isomem_load_relaxed_sys(&team.counters->failure) != ISOMEM_HEALTHY)
        return ISOMEM_FAULT_KNOWN;
    if (!deadline.waited.has_ticked())
        return ISOMEM_FAULT_NONE;
    const isomem_wait_check check = InLine ? isomem_find_fault_in_line(team, deadline.waited, needed)
                                           : isomem_find_fault(team, deadline.waited, needed);
    deadline.waited.started = check.started;
    return check.fault;
}

// Call after each poll that failed.
template <bool InLine = false>
ISOMEM_DEVICE int isomem_wait_fault(const isomem_team_view &team, isomem_deadline &deadline,
                                    int needed = ISOMEM_EVERY_RANK) {
    return ++deadline.polls % ISOMEM_POLLS_PER_CHECK ? ISOMEM_FAULT_NONE
                                                     : isomem_check_deadline<InLine>(team, deadline, needed);
}

// Polls for as long as lies between two checks, in as tight a loop as can be. If the word gets ready, it is acquired.
template <class Word, class Ready>
ISOMEM_DEVICE bool isomem_comes_soon(const Word *word, Ready is_ready) {
    ISOMEM_NO_UNROLL
    for (uint32_t polls = 0; polls < ISOMEM_POLLS_PER_CHECK; polls++)
        if (is_ready(isomem_poll(word)))
            return isomem_acquire_polled(), true;
    return false;
}

#endif
