/* The copies of a team's thread, which the kernel that waits for the step makes. See device/remote/step.cuh. */
#include "remote.h"
#include <string.h>

/* A kernel that has given up makes no copy, but then the team has an error. */
static int ask_kernel(struct isomem_team *lane, char *to, const char *from, size_t bytes, bool inward) {
    struct isomem_step_copy *copy = &isomem_status_page_of(lane)->copy;
    copy->to = (uintptr_t)to;
    copy->from = (uintptr_t)from;
    copy->inward = inward;
    __atomic_store_n(&copy->bytes, bytes, __ATOMIC_RELEASE);
    int code = SHMEMX_SUCCESS;
    for (struct isomem_backoff backoff = {0}; !code && __atomic_load_n(&copy->bytes, __ATOMIC_ACQUIRE);) {
        if (!isomem_backoff_spin(&backoff))
            isomem_backoff_rest(&backoff, NULL);
        code = isomem_team_check(lane);
    }
    return code;
}

/* No channel is in use during a whole step, so their slots are free. */
int isomem_remote_copy(struct isomem_team *lane, enum isomem_way way, void *to, const void *from, size_t bytes) {
    const struct isomem_remote_team *remote = lane->owner->gpu->remote;
    const size_t room = remote->staging_bytes;
    if (way == ISOMEM_WITHIN_FOREIGN)
        return bytes ? ask_kernel(lane, to, from, bytes, false) : SHMEMX_SUCCESS;
    int code = SHMEMX_SUCCESS;
    for (size_t done = 0; done < bytes && !code; done += room) {
        const size_t piece = bytes - done < room ? bytes - done : room;
        if (way == ISOMEM_TO_FOREIGN) {
            memcpy(remote->staging.host, (const char *)from + done, piece);
            code = ask_kernel(lane, (char *)to + done, remote->staging.device, piece, true);
        } else if (!(code = ask_kernel(lane, remote->staging.device, (const char *)from + done, piece, false))) {
            memcpy((char *)to + done, remote->staging.host, piece);
        }
    }
    return code;
}
