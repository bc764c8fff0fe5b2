// A kernel hands a step of a collective to its team's thread on the host, and waits. Meanwhile it makes the copies that
// this thread asks for: a CUDA call there could be held up behind one of the program's that waits for this kernel.
#ifndef ISOMEM_DEVICE_REMOTE_STEP_CUH
#define ISOMEM_DEVICE_REMOTE_STEP_CUH

#include "../base/light_copy.cuh"
#include "queue.cuh"

enum isomem_step_news { ISOMEM_STEP_DONE, ISOMEM_STEP_NEEDS_COPY, ISOMEM_STEP_FAILED };

// For one thread. `fill` writes the step.
template <class Fill>
ISOMEM_DEVICE bool isomem_post_step(isomem_remote_transaction &transaction, Fill fill) {
    if (isomem_load_relaxed_sys(&transaction.team.counters->failure) != ISOMEM_HEALTHY) {
        isomem_report_remote(transaction.team, ISOMEM_FAULT_KNOWN, transaction.call);
        return false;
    }
    if (!transaction.claim())
        return false;
    fill(transaction.slot()->step);
    uint64_t *steps = &transaction.team.counters->remote_steps;
    isomem_store_relaxed_sys(steps, isomem_load_relaxed_sys(steps) + 1);
    const int32_t team_slot = (int32_t)((uint32_t)transaction.team.handle % SHMEMX_MAX_TEAMS);
    return transaction.submit({ISOMEM_REMOTE_STEP, 0, 0, team_slot, 0, 0, 0});
}

// For one thread. Done means that all of the team's steps are; one that fails is never counted.
ISOMEM_DEVICE isomem_step_news isomem_await_step_news(isomem_remote_transaction &transaction) {
    const uint64_t posted = isomem_load_relaxed_sys(&transaction.team.counters->remote_steps);
    for (transaction.wait = {}; isomem_load_acquire_sys(&transaction.team.page->answered) < posted;) {
        if (isomem_load_acquire_sys(&transaction.team.page->copy.bytes))
            return ISOMEM_STEP_NEEDS_COPY;
        const bool known = isomem_load_relaxed_sys(&transaction.team.page->released);
        if (known || transaction.wait.is_overdue(transaction.team)) {
            isomem_report_remote(transaction.team, known ? ISOMEM_FAULT_KNOWN : ISOMEM_FAULT_TIMEOUT, transaction.call);
            return ISOMEM_STEP_FAILED;
        }
    }
    return ISOMEM_STEP_DONE;
}

ISOMEM_DEVICE void isomem_make_copy(int thread, int threads, const isomem_step_copy *copy) {
    // NOLINTBEGIN(performance-no-int-to-ptr)
    char *to = (char *)isomem_load_relaxed_sys(&copy->to);
    const char *from = (const char *)isomem_load_relaxed_sys(&copy->from);
    // NOLINTEND(performance-no-int-to-ptr)
    const uint64_t bytes = isomem_load_relaxed_sys(&copy->bytes);
    if (isomem_load_relaxed_sys(&copy->inward))
        isomem_copy_lightly<isomem_from_peer>(thread, threads, to, from, bytes);
    else
        isomem_copy_lightly<isomem_to_peer>(thread, threads, to, from, bytes);
}

// `posted` counts in the group's first thread. Only a step that moves data `Copies`. False after an error on the team.
template <bool Copies, class Group>
ISOMEM_DEVICE bool isomem_await_steps(Group group, isomem_remote_transaction &transaction, bool posted) {
    for (;;) {
        isomem_step_news news = ISOMEM_STEP_DONE;
        if (group.rank() == 0)
            news = posted ? isomem_await_step_news(transaction) : ISOMEM_STEP_FAILED;
        if (!Copies || !group.any(news == ISOMEM_STEP_NEEDS_COPY))
            return !group.any(news != ISOMEM_STEP_DONE);
        isomem_make_copy(group.rank(), group.size(), &transaction.team.page->copy);
        group.sync();
        if (group.rank() == 0) {
            isomem_fence_sys();
            isomem_store_relaxed_sys(&transaction.team.page->copy.bytes, (uint64_t)0);
        }
    }
}

#endif
