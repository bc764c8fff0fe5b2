#include "comm.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct nccl_comm comms[NCCL_MOST_COMMS];

/* The teams do not exist in a forked child, whose destructors may yet try to destroy them. */
static void forget_all(void) {
    for (int slot = 0; slot < NCCL_MOST_COMMS; slot++)
        if (atomic_load(&comms[slot].handle))
            atomic_store(&comms[slot].handle, 0);
}

__attribute__((constructor)) static void prepare_for_forks(void) { (void)pthread_atfork(NULL, NULL, forget_all); }

ncclComm_t nccl_handle_of(const struct nccl_comm *comm) {
    return (ncclComm_t)atomic_load(&comm->handle); /* NOLINT(performance-no-int-to-ptr) */
}

ncclComm_t nccl_handle_in_slot(int slot) { return nccl_handle_of(&comms[slot]); }

int nccl_slot_of(const struct nccl_comm *comm) { return (int)(comm - comms); }

ncclResult_t nccl_comm_reserve(const char *call, struct nccl_comm **comm) {
    static _Atomic uintptr_t made;
    for (int slot = 0; slot < NCCL_MOST_COMMS; slot++) {
        struct nccl_comm *found = &comms[slot];
        if (atomic_exchange(&found->taken, true))
            continue;
        const size_t kept = offsetof(struct nccl_comm, state);
        memset((char *)found + kept, 0, sizeof *found - kept);
        pthread_mutex_init(&found->lock, NULL);
        atomic_fetch_add(&found->users, 1);
        atomic_store(&found->handle, (atomic_fetch_add(&made, 1) + 1) * NCCL_MOST_COMMS + (uintptr_t)slot);
        *comm = found;
        return ncclSuccess;
    }
    return nccl_fail(ncclInvalidUsage, call, "this process has %d communicators, the most allowed; destroy one",
                     NCCL_MOST_COMMS);
}

bool nccl_comm_retire(struct nccl_comm *comm, ncclComm_t handle) {
    uintptr_t expected = (uintptr_t)handle;
    return handle && atomic_compare_exchange_strong(&comm->handle, &expected, 0);
}

static void free_registrations(struct nccl_registration *first) {
    for (struct nccl_registration *next; first; first = next) {
        next = first->next;
        free(first);
    }
}

void nccl_comm_release(struct nccl_comm *comm) {
    while (atomic_load(&comm->users))
        (void)usleep(200);
    nccl_context previous = nccl_swap_context(comm->context);
    if (nccl_has_team(comm))
        shmem_team_destroy(comm->team);
    for (int index = 0; index < 2; index++)
        if (comm->side_streams[index])
            nccl_driver.cuStreamDestroy(comm->side_streams[index]);
    if (comm->event)
        nccl_driver.cuEventDestroy(comm->event);
    nccl_order_close(&comm->order);
    nccl_swap_context(previous);
    free_registrations(comm->windows);
    free_registrations(comm->buffers);
    free(comm->factors);
    free(comm->messages);
    pthread_mutex_destroy(&comm->lock);
    atomic_store(&comm->taken, false);
}

struct nccl_comm *nccl_try_enter(ncclComm_t handle) {
    if (!handle)
        return NULL;
    struct nccl_comm *comm = &comms[(uintptr_t)handle % NCCL_MOST_COMMS];
    atomic_fetch_add(&comm->users, 1);
    if (atomic_load(&comm->handle) == (uintptr_t)handle)
        return comm;
    nccl_leave(comm, ncclSuccess);
    return NULL;
}

ncclResult_t nccl_enter(const char *call, ncclComm_t handle, unsigned states, struct nccl_comm **comm) {
    static const char *const obstacles[] = {
        [NCCL_STARTING] = "is still being made; wait until ncclCommGetAsyncError gives ncclSuccess, or the group ends",
        [NCCL_FAILED] = "could not be made; ncclCommGetAsyncError tells why",
        [NCCL_READY] = "is in use",
        [NCCL_REVOKED] = "has been revoked, or aborted by ncclCommShrink",
        [NCCL_FINALIZED] = "has been finalized",
    };
    if (!(*comm = nccl_try_enter(handle)))
        return handle ? nccl_fail(ncclInvalidArgument, call,
                                  "comm is %p, which has been destroyed or aborted, or was not made by isomem in this "
                                  "process",
                                  (void *)handle)
                      : nccl_null(call, "comm");
    const enum nccl_state state = atomic_load(&(*comm)->state);
    if (states >> state & 1)
        return ncclSuccess;
    return nccl_leave(*comm, nccl_fail(ncclInvalidUsage, call, "the communicator %s", obstacles[state]));
}
