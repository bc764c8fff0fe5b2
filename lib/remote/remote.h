/* The GPU in a job that spans machines. device/remote/ has the kernels' side. */
#pragma once
#include "arguments.h"
#include "coll/gpu/plan.h"
#include "gpu/status.h"
#include "net/one_sided.h"
#include "team/layout.h"
#include "team/round.h"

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

/* Collective on the world, once it has its scratch: finds out whether UCX itself is to reach the GPU heaps. */
int isomem_direct_decide(struct isomem_team *world, const char *call);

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

/* How the collectives of one kind use a team's channels. */
struct isomem_channel_set {
    struct isomem_channel_view view;
    int most_channels; /* the same on every member; 0 if the scratch is too small for one */
    int partner_count;
    uint16_t partners[ISOMEM_MAX_ATTACHED_PES]; /* by slot: the remote ranks that this PE exchanges data with */
};

/* What a team that spans machines has beside its scratch, which serves its members on this machine. */
struct isomem_remote_team {
    struct isomem_pinned staging; /* the channels' slots */
    size_t staging_bytes;
    struct isomem_pinned control; /* the channels' words, then an alltoallv's tables, then the copies of its arrays */
    void *maps;                   /* in device memory, for the views */
    struct isomem_channel_set cells, pairs;
    struct isomem_pump *pump;
};

/* In `control`. */
static inline size_t isomem_table_offset(int ranks, int channel) {
    return ISOMEM_MOST_NET_CHANNELS * sizeof(struct isomem_channel_word) +
           (size_t)channel * isomem_pairs_table_bytes(ranks);
}

/* Collective. Close them after a failure too. */
int isomem_channels_open(struct isomem_team *team, const char *call);
void isomem_channels_close(struct isomem_remote_team *remote);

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

/* The bytes of `longest` that a chunk should take: every channel gets some, unless messages would then be short. */
size_t isomem_remote_piece(const struct isomem_channel_set *set, int channels, size_t longest);

/* Sets the grid of a kernel with channels, whose longest part or leg has so many bytes. */
int isomem_remote_plan_grid(struct isomem_plan *plan, const struct isomem_channel_set *set, size_t longest,
                            int most_threads);

/* Enqueues the step of such a kernel, which has its signature, and then the kernel. `launch` is part of `arguments`. */
int isomem_remote_enqueue_with_channels(const struct isomem_plan *plan, struct isomem_step_arguments *step,
                                        struct isomem_launch *launch, const void *arguments);

/* See isomem_spanning. */
int isomem_remote_enqueue_chunks(const struct isomem_plan *plan, enum isomem_collective collective,
                                 shmemx_algorithm_t *ran);
int isomem_remote_enqueue_alltoallv(const struct isomem_plan *plan, const struct isomem_alltoallv *exchange);
int isomem_remote_enqueue_alltoall(const struct isomem_plan *plan);
int isomem_remote_enqueue_broadcast(const struct isomem_plan *plan);
