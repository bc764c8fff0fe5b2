/* The GPU in a job that spans machines. device/remote/ has the kernels' side. */
#pragma once
#include "arguments.h"
#include "coll/gpu/plan.h"
#include "coll/host/crossing.h"
#include "gpu/status.h"
#include "net/one_sided.h"

/* Each close is safe after an open that failed, or none. */
int isomem_inbound_open(const char *call);
void isomem_inbound_close(void);

/* One thread and one queue serve all of the process's jobs that span machines. */
int isomem_proxy_add_job(const struct isomem_job *job, const char *call);
void isomem_proxy_remove_job(const struct isomem_job *job);
void isomem_proxy_close(void);

/* Waits until the operations that have come from other machines are done, or have failed. */
void isomem_inbound_drain(void);

/* The threads that keep a kernel running while the ring has work. */
int isomem_inbound_kernels_start(const char *call, struct isomem_pinned ring);
void isomem_inbound_kernels_stop(void);
void isomem_inbound_kernels_wake(void);
bool isomem_inbound_kernels_have_failed(void);

/* Other machines' operations on this PE's memory. */
extern const struct isomem_handler isomem_net_on_put, isomem_net_on_get, isomem_net_on_atomic, isomem_net_on_flush;

/* For those on the GPU heap, the next five need the links' lock, and never wait. */

/* Null unless the range is in an allocation. */
char *isomem_gpu_at(size_t offset, size_t bytes);
bool isomem_gpu_is_reached_by_ucx(void);

/* Whether all that came from a PE has been carried out. */
bool isomem_inbound_is_settled(int from);

/* Whether isomem_inbound_take can have an operation now. One that `replies` is started here, and is ready once it is
 * done. */
bool isomem_inbound_is_ready(int from, const struct isomem_inbound_op *op, bool replies);

/* Starts an operation with the data at `packed`, or collects its reply there. False if the GPU has failed. */
bool isomem_inbound_take(int from, const struct isomem_inbound_op *op, bool replies, void *packed);

/* Waits until what kernels have queued for other machines has been started. */
void isomem_proxy_drain(const struct isomem_job *job);

enum { ISOMEM_SHARES = 4 };

/* What a team that spans machines has beside its scratch, which serves its members on this machine. */
struct isomem_remote_team {
    size_t share_bytes;          /* the same on every member */
    struct isomem_pinned shares; /* two of partial cells, then two of final ones */
    char *cells;                 /* in device memory: a share for each member on this machine */
};

static inline size_t isomem_share_offset(const struct isomem_remote_team *remote, bool finals, size_t chunk) {
    return (2 * (size_t)finals + chunk % 2) * remote->share_bytes;
}

/* The thread that carries out a team's steps. */
int isomem_worker_start(struct isomem_team *team, const char *call);
void isomem_worker_stop(struct isomem_team *team);
void isomem_worker_await_idle(const struct isomem_team *team); /* after an error it may outlast its kernel */
void isomem_worker_give(int slot, const struct isomem_remote_step *step);

/* On that thread: a step that is a whole collective, once the PEs have compared it. `lane` is the team's GPU lane. */
int isomem_remote_run_whole(struct isomem_team *lane, const struct isomem_round_signature *signature,
                            const struct isomem_remote_step *step);

/* During such a step, with the GPU's memory as the foreign kind. Returns the team's error. */
int isomem_remote_copy(struct isomem_team *lane, enum isomem_way way, void *to, const void *from, size_t bytes);

/* Enqueues such a step. */
int isomem_remote_enqueue_whole(const char *call, struct isomem_team *team, cudaStream_t stream,
                                const struct isomem_remote_step *step);

/* The arguments of the step that begins an allreduce, a reduce-scatter or an allgather. */
enum { ISOMEM_BEGIN_COLLECTIVE, ISOMEM_BEGIN_TOTAL, ISOMEM_BEGIN_PART, ISOMEM_BEGIN_CELL, ISOMEM_BEGIN_OP };

/* See isomem_spanning. */
int isomem_remote_enqueue_chunks(const struct isomem_plan *plan, enum isomem_collective collective,
                                 shmemx_algorithm_t *ran);
int isomem_remote_enqueue_alltoallv(const struct isomem_plan *plan, const struct isomem_alltoallv *exchange);
int isomem_remote_enqueue_alltoall(const struct isomem_plan *plan);
int isomem_remote_enqueue_broadcast(const struct isomem_plan *plan);
