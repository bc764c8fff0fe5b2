/* A communicator: a team that stands alone, and what NCCL's interface adds to it. */
#pragma once
#include "order.h"
#include <pthread.h>
#include <stdatomic.h>

enum { NCCL_MOST_COMMS = SHMEMX_MAX_TEAMS };

/* The first two have no team. */
enum nccl_state { NCCL_STARTING, NCCL_FAILED, NCCL_READY, NCCL_REVOKED, NCCL_FINALIZED };

/* Sets of them, for nccl_enter. */
enum {
    NCCL_IF_READY = 1 << NCCL_READY,
    NCCL_IF_PARENT = NCCL_IF_READY | 1 << NCCL_REVOKED,
    NCCL_IF_MADE = NCCL_IF_PARENT | 1 << NCCL_FINALIZED,
    NCCL_IN_ANY_STATE = NCCL_IF_MADE | 1 << NCCL_STARTING | 1 << NCCL_FAILED,
};

struct nccl_comm {
    /* A watchdog may abort a communicator while another thread uses it. So these structs are never freed, a handle is a
     * number that is never used again, and the team stays until the last user has left. */
    _Atomic uintptr_t handle; /* 0 once it is being closed */
    atomic_int users;
    atomic_bool taken;

    _Atomic enum nccl_state state; /* from here on, all is zero in a new communicator */
    bool blocking;
    atomic_bool suspended;
    volatile int cancel; /* an enum nccl_cancel, for shmemx_team_create */
    nccl_context context;
    shmem_team_t team;
    int rank, size, device;
    uint64_t hash;              /* the same on all of its ranks */
    shmemx_message_t *messages; /* room for two with each rank */

    /* For groups whose parts must run side by side: a stream for collectives, and one for messages. */
    cudaStream_t side_streams[2];
    nccl_event event;

    pthread_mutex_t lock; /* for the next four */
    struct nccl_order order;
    struct nccl_registration *_Atomic windows, *_Atomic buffers;
    struct nccl_factors *factors;

    /* These belong to tasks.c. */
    unsigned tasks_begun, tasks_ended;
    unsigned polled_tasks; /* under way, of calls that do not block */
    bool abandoned;
    ncclResult_t task_result;
    char task_message[NCCL_MESSAGE_BYTES];
};

enum nccl_cancel { NCCL_NOT_CANCELLED, NCCL_ABORTED, NCCL_RANKS_SHARE_PROCESS };

/* Gives a communicator that is starting, of which the caller is a user. */
ncclResult_t nccl_comm_reserve(const char *call, struct nccl_comm **comm);

/* Makes the handle invalid. Only one caller gets true, and that one must have it released. */
bool nccl_comm_retire(struct nccl_comm *comm, ncclComm_t handle);

/* Waits for its users, of which the caller is none, and frees all that it holds. */
void nccl_comm_release(struct nccl_comm *comm);

/* Null once it is retired. */
ncclComm_t nccl_handle_of(const struct nccl_comm *comm);
ncclComm_t nccl_handle_in_slot(int slot);
int nccl_slot_of(const struct nccl_comm *comm);

/* Each makes the caller a user until nccl_leave. The first gives null for a handle that is not valid. */
struct nccl_comm *nccl_try_enter(ncclComm_t handle);
ncclResult_t nccl_enter(const char *call, ncclComm_t handle, unsigned states, struct nccl_comm **comm);

static inline ncclResult_t nccl_leave(struct nccl_comm *comm, ncclResult_t result) {
    atomic_fetch_sub(&comm->users, 1);
    return result;
}

static inline bool nccl_has_team(const struct nccl_comm *comm) { return atomic_load(&comm->state) >= NCCL_READY; }

/* One of a program's windows or registered buffers. */
struct nccl_registration {
    struct nccl_registration *_Atomic next; /* like the head, so that one kind of pointer leads to either */
    char *buffer;
    size_t bytes;    /* 0 for a window that is deregistered, but still mapped */
    char *symmetric; /* its second address, or null */
};
