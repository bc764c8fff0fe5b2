// How a kernel tells the host of a fault. It never traps: it posts the facts and holds until the error handler has
// run, so nothing later in the stream uses a bad result unnoticed.
#ifndef ISOMEM_DEVICE_BASE_REPORT_CUH
#define ISOMEM_DEVICE_BASE_REPORT_CUH

#include "late.cuh"
#include "peer.cuh"

constexpr uint32_t ISOMEM_HOLD_NS = 100000;

// True for the one thread that is to fill in the team's report and post it. The others return once it is handled.
ISOMEM_DEVICE bool isomem_claim_report(const isomem_team_view &team) {
    uint64_t *failure = &team.counters->failure;
    if (isomem_load_relaxed_sys(failure) == ISOMEM_HEALTHY &&
        isomem_compare_swap_relaxed_gpu(failure, ISOMEM_HEALTHY, ISOMEM_REPORTING) == ISOMEM_HEALTHY)
        return true;
    while (isomem_load_relaxed_sys(failure) != ISOMEM_FAILED)
        isomem_sleep_ns(ISOMEM_HOLD_NS);
    return false;
}

// Returns the length, and writes no terminator.
ISOMEM_DEVICE int isomem_copy_name(char *to, int room, const char *name) {
    int length = 0;
    name = isomem_opaque(name); // or a known one is loaded whole, a register for each byte
    ISOMEM_NO_UNROLL
    for (; length < room - 1 && name[length]; length++)
        to[length] = name[length];
    return length;
}

// Unless every PE finds the fault itself, the peers are told now, and need not wait for their own deadlines.
ISOMEM_DEVICE void isomem_post_report_in_line(const isomem_team_view &team, int fault, const char *call,
                                              bool found_by_all = false) {
    isomem_status_page *page = team.page;
    page->report.fault = fault;
    page->report.poison = isomem_load_relaxed_sys(&team.header->poison);
    isomem_copy_name(page->report.call, ISOMEM_CALL_NAME_BYTES, call);
    // A PE that only heard of a fault leaves the first cause in place. But if only hosts know of it, a peer's kernel
    // could still come and write to the buffers that this one has offered.
    const bool is_marked = fault == ISOMEM_FAULT_POISONED || (fault == ISOMEM_FAULT_KNOWN && page->report.poison);
    if (!is_marked && fault != ISOMEM_FAULT_EXIT && !found_by_all && !team.spans) {
        ISOMEM_NO_UNROLL
        for (int rank = 0; rank < team.size; rank++)
            isomem_store_relaxed_sys(isomem_peer(team, &team.header->poison, rank),
                                     (uint64_t)(isomem_late(team.rank) + 1) << 8 | (uint64_t)fault);
    }
    isomem_fence_sys();
    isomem_store_relaxed_sys(&page->posted, (uint64_t)1);
    while (!isomem_load_relaxed_sys(&page->released))
        isomem_sleep_ns(ISOMEM_HOLD_NS);
    isomem_store_relaxed_sys(&team.counters->failure, (uint64_t)ISOMEM_FAILED);
}

ISOMEM_DEVICE_COLD void isomem_post_report(const isomem_team_view &team, int fault, const char *call,
                                           bool found_by_all = false) {
    isomem_post_report_in_line(team, fault, call, found_by_all);
}

// What is wrong with an argument. status.h tells which values go with a fault.
struct isomem_complaint {
    int fault;
    const char *argument;
    uint64_t first, second, third;

    ISOMEM_DEVICE void report(const isomem_team_view &team, const char *call) const {
        if (!isomem_claim_report(team))
            return;
        isomem_report &report = team.page->report;
        report.values[0] = first, report.values[1] = second, report.values[2] = third;
        isomem_copy_name(report.argument, sizeof report.argument, argument);
        isomem_post_report_in_line(team, fault, call);
    }
};

ISOMEM_DEVICE_COLD void isomem_report_argument(const isomem_team_view &team, int fault, const char *call,
                                               const char *argument, uint64_t first, uint64_t second = 0,
                                               uint64_t third = 0) {
    isomem_complaint{fault, argument, first, second, third}.report(team, call);
}

#endif
