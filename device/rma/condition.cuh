// Conditions on integers in this PE's heap, for the waits of users' kernels and of streams.
#ifndef ISOMEM_DEVICE_RMA_CONDITION_CUH
#define ISOMEM_DEVICE_RMA_CONDITION_CUH

#include "../base/copy.cuh"
#include "deadline.cuh"
#include "operands.h"

template <class T>
ISOMEM_DEVICE bool isomem_compare(T value, int comparison, T operand) {
    switch (comparison) {
    case SHMEM_CMP_EQ:
        return value == operand;
    case SHMEM_CMP_NE:
        return value != operand;
    case SHMEM_CMP_GT:
        return value > operand;
    case SHMEM_CMP_LE:
        return value <= operand;
    case SHMEM_CMP_LT:
        return value < operand;
    default:
        return value >= operand;
    }
}

ISOMEM_DEVICE void isomem_report_wait(const isomem_team_view &team, int fault, const char *call, const void *address,
                                      int comparison, uint64_t operand, uint64_t seen) {
    if (!isomem_claim_report(team))
        return;
    isomem_report &report = team.page->report;
    report.wait = ISOMEM_WAIT_VALUE;
    report.values[0] = (uintptr_t)address, report.values[1] = comparison;
    report.values[2] = operand, report.values[3] = seen;
    isomem_post_report_in_line(team, fault, call);
}

// An element widened to 64 bits, with its sign if it has one.
ISOMEM_DEVICE uint64_t isomem_read_element(const isomem_condition &set, const void *array, size_t i, bool acquire) {
    uint64_t value = 0;
    ISOMEM_WITH_WORD(set.size, value = acquire ? isomem_load_acquire_sys((const Word *)array + i)
                                               : isomem_read_as<Word>((const Word *)array + i));
    const uint64_t sign = (uint64_t)set.is_signed << (8 * set.size - 1);
    return (value ^ sign) - sign;
}

// A wait's deadline, and its last look. It lies in memory.
struct isomem_watch {
    isomem_deadline deadline;
    size_t index;
    uint64_t seen, operand;
};

ISOMEM_DEVICE bool isomem_in_set(const isomem_condition &set, size_t i) { return !set.status || !set.status[i]; }

ISOMEM_DEVICE bool isomem_holds(const isomem_condition &set, size_t i, isomem_watch &watch) {
    const uint64_t seen = isomem_read_element(set, set.ivars, i, true);
    const uint64_t operand = set.operands ? isomem_read_element(set, set.operands, i, false) : set.operand;
    const uint64_t sign = (uint64_t)set.is_signed << 63;
    watch.index = i, watch.seen = seen, watch.operand = operand;
    return isomem_compare(seen ^ sign, set.comparison, operand ^ sign);
}

// After a look that failed: whether to look again.
ISOMEM_DEVICE bool isomem_look_again(const isomem_team_view &team, const char *call, const isomem_condition &set,
                                     isomem_watch &watch) {
    const int fault = isomem_wait_fault<true>(team, watch.deadline);
    if (fault)
        isomem_report_wait(team, fault, call, (const char *)set.ivars + watch.index * set.size, set.comparison,
                           watch.operand, watch.seen);
    return !fault;
}

// Whether the elements first, first + step and so on have each held.
ISOMEM_DEVICE bool isomem_all_hold(const isomem_team_view &team, const char *call, const isomem_condition &set,
                                   bool wait, size_t first = 0, size_t step = 1) {
    isomem_watch storage = {}, &watch = isomem_in_memory(storage);
    ISOMEM_NO_UNROLL
    for (size_t i = first; i < set.nelems; i += step) {
        ISOMEM_NO_UNROLL
        while (isomem_in_set(set, i) && !isomem_holds(set, i, watch))
            if (!wait || !isomem_look_again(team, call, set, watch))
                return false;
    }
    return true;
}

// Stores the indices of up to `most` elements that hold, going round from `start`, and returns how many.
ISOMEM_DEVICE size_t isomem_find_satisfied(const isomem_team_view &team, const char *call, const isomem_condition &set,
                                           bool wait, size_t start, size_t *indices, size_t most) {
    ISOMEM_NO_UNROLL
    for (isomem_watch storage = {}, &watch = isomem_in_memory(storage);;) {
        size_t found = 0;
        bool empty = true;
        ISOMEM_NO_UNROLL
        for (size_t step = 0; step < set.nelems && found < most; step++) {
            const size_t i = start + step - (start + step < set.nelems ? 0 : set.nelems);
            if (!isomem_in_set(set, i))
                continue;
            empty = false;
            if (isomem_holds(set, i, watch))
                indices[found++] = i;
        }
        if (found || empty || !wait || !isomem_look_again(team, call, set, watch))
            return found;
    }
}

#endif
