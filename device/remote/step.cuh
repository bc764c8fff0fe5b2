// A kernel hands a step of a collective to its team's thread on the host, and waits. Meanwhile it makes the copies that
// this thread asks for: a CUDA call there could be held up behind one of the program's that waits for this kernel.
#ifndef ISOMEM_DEVICE_REMOTE_STEP_CUH
#define ISOMEM_DEVICE_REMOTE_STEP_CUH

#include "queue.cuh"

enum isomem_step_news { ISOMEM_STEP_DONE, ISOMEM_STEP_NEEDS_COPY, ISOMEM_STEP_FAILED };

// For one thread. `fill` writes the step.
template <class Fill>
ISOMEM_DEVICE bool isomem_post_step(const isomem_remote_queue &queue, const isomem_team_view &team, const char *call,
                                    Fill fill) {
    if (isomem_load_relaxed_sys(&team.counters->failure) != ISOMEM_HEALTHY) {
        isomem_report_remote(team, ISOMEM_FAULT_KNOWN, call);
        return false;
    }
    uint32_t ticket = 0;
    isomem_remote_slot *slot = isomem_remote_claim(queue, team, call, ticket);
    if (!slot)
        return false;
    fill(slot->step);
    isomem_store_relaxed_sys(&team.counters->remote_steps, isomem_load_relaxed_sys(&team.counters->remote_steps) + 1);
    const int32_t team_slot = (int32_t)((uint32_t)team.handle % SHMEMX_MAX_TEAMS);
    return isomem_remote_submit(queue, team, call, slot, ticket, {ISOMEM_REMOTE_STEP, 0, 0, team_slot, 0, 0, 0});
}

// For one thread. Done means that all of the team's steps are; one that fails is never counted.
ISOMEM_DEVICE_COLD isomem_step_news isomem_await_step_news(const isomem_team_view &team, const char *call) {
    const isomem_status_page *page = team.page;
    const uint64_t posted = isomem_load_relaxed_sys(&team.counters->remote_steps);
    for (isomem_remote_wait wait; isomem_load_acquire_sys(&page->answered) < posted;) {
        if (isomem_load_acquire_sys(&page->copy.bytes))
            return ISOMEM_STEP_NEEDS_COPY;
        const bool known = isomem_load_relaxed_sys(&page->released);
        if (known || wait.is_overdue(team)) {
            isomem_report_remote(team, known ? ISOMEM_FAULT_KNOWN : ISOMEM_FAULT_TIMEOUT, call);
            return ISOMEM_STEP_FAILED;
        }
    }
    return ISOMEM_STEP_DONE;
}

ISOMEM_DEVICE_COLD void isomem_make_copy(int thread, int threads, const isomem_step_copy *copy) {
    // NOLINTBEGIN(performance-no-int-to-ptr)
    char *to = (char *)isomem_load_relaxed_sys(&copy->to);
    const char *from = (const char *)isomem_load_relaxed_sys(&copy->from);
    // NOLINTEND(performance-no-int-to-ptr)
    const uint64_t bytes = isomem_load_relaxed_sys(&copy->bytes);
    if (isomem_load_relaxed_sys(&copy->inward))
        isomem_copy_in_line<isomem_from_peer, 4>(thread, threads, to, from, bytes);
    else
        isomem_copy_in_line<isomem_to_peer, 4>(thread, threads, to, from, bytes);
}

// `posted` counts in the group's first thread. Only a step that moves data `Copies`. False after an error on the team.
template <bool Copies, class Group>
ISOMEM_DEVICE bool isomem_await_steps(Group group, const isomem_team_view &team, const char *call, bool posted) {
    for (;;) {
        isomem_step_news news = ISOMEM_STEP_DONE;
        if (group.rank() == 0)
            news = posted ? isomem_await_step_news(team, call) : ISOMEM_STEP_FAILED;
        if (!Copies || !group.any(news == ISOMEM_STEP_NEEDS_COPY))
            return !group.any(news != ISOMEM_STEP_DONE);
        isomem_make_copy(group.rank(), group.size(), &team.page->copy);
        group.sync();
        if (group.rank() == 0) {
            isomem_fence_sys();
            isomem_store_relaxed_sys(&team.page->copy.bytes, (uint64_t)0);
        }
    }
}

#endif
