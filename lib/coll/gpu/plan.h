/* The steps from a checked request to a launch. Every PE of a team makes the same plan from the same arguments. */
#pragma once
#include "arguments.h"
#include "coll/request.h"
#include "device/collectives/sizes.h"
#include "device/remote/queue.h"
#include "gpu/launch/enqueue.h"

enum { ISOMEM_WARP_THREADS = 32, ISOMEM_KIB = 1024 };

/* Two blocks of this size fit an SM, so the next kernel can start beside this one. More were slower for bulk work. */
enum { ISOMEM_BULK_THREADS = SHMEMX_MAX_THREADS / 2 };

struct isomem_plan {
    const struct isomem_request *request;
    const struct isomem_team_view *team;
    const struct isomem_profile *profile;
    const struct isomem_limits *limits;
    struct isomem_buffer_kind src, dest;
    struct isomem_reduction how;
    int width; /* of ranks.cuh, for this team and reduction */
    shmemx_algorithm_t algorithm;
    int wanted_blocks, wanted_threads; /* of the options or the tuned table; 0 leaves the choice to the plan */
    cu_function kernel;
    int blocks, threads, parts;
    bool in_packets, has_many_steps;
};

/* Checks what only the GPU path can. */
int isomem_plan_start(struct isomem_plan *plan, const struct isomem_request *request);

/* Takes the algorithm of the options, or else that of SHMEMX_ALGORITHM, or else leaves AUTO. `obstacle` says why one
 * does not apply, or gives null. */
int isomem_plan_take_algorithm(struct isomem_plan *plan,
                               const char *(*obstacle)(const struct isomem_request *, shmemx_algorithm_t));

/* Takes the team's tuned choice, if it has one and nothing else has been asked for. `bytes` is that of the larger
 * buffer. The arguments must be the same on every PE whose call matches this one. */
void isomem_plan_take_tuned(struct isomem_plan *plan, unsigned collective, bool symmetric, uint64_t bytes);

/* For an allreduce in packets: lamport or twoshot-lamport. */
shmemx_algorithm_t isomem_plan_hops(const struct isomem_plan *plan);

/* A grid for a packet algorithm, or for one in bulk, that has work for so many threads. What is wanted wins. */
void isomem_plan_packet_grid(struct isomem_plan *plan, uint64_t columns);
void isomem_plan_bulk_grid(struct isomem_plan *plan, uint64_t threads, int most_in_block);

/* For a PE that reduces so many vectors of every PE's buffer where they lie. */
void isomem_plan_pulling_grid(struct isomem_plan *plan, uint64_t vectors, int width);

/* Splits the blocks into channels, and cuts `vectors` into chunks of at most `in_flight` for each of a channel's
 * threads, so that `copies` of a chunk for each channel fit the bulk scratch. */
int isomem_plan_chunks(struct isomem_plan *plan, uint64_t vectors, uint64_t in_flight, uint64_t copies,
                       uint32_t *chunk);

/* What the PEs must agree on. */
struct isomem_signature isomem_plan_signature(const struct isomem_plan *plan, enum isomem_collective collective,
                                              uint64_t count);

/* `launch` is part of `arguments`. */
int isomem_plan_launch(const struct isomem_plan *plan, enum isomem_collective collective, uint64_t count,
                       struct isomem_launch *launch, const void *arguments, shmemx_algorithm_t *ran);

/* Where aliases could save a launch its staging, enqueues the alternative, and gives that launch a condition. */
int isomem_plan_try_aliases(const struct isomem_plan *plan, struct isomem_launch *staged);

/* For an allreduce or a reduce-scatter with a factor or a root, whose staged form has been planned.
 * `piece` is as in isomem_general_arguments. */
int isomem_plan_launch_general(struct isomem_plan *plan, enum isomem_collective collective, uint32_t piece,
                               shmemx_algorithm_t *ran);

/* Plans and launches a long reduce with no factor, among three PEs or more. */
int isomem_plan_launch_reduce(struct isomem_plan *plan, shmemx_algorithm_t *ran);

/* How a team that spans machines enqueues its calls. The layer above sets it. */
extern const struct isomem_spanning {
    /* An allreduce, a reduce-scatter or an allgather, from a plan that has only been started. */
    int (*chunks)(const struct isomem_plan *plan, enum isomem_collective collective, shmemx_algorithm_t *ran);
    int (*alltoallv)(const struct isomem_plan *plan, const struct isomem_alltoallv *exchange);
    int (*alltoall)(const struct isomem_plan *plan);
    int (*broadcast)(const struct isomem_plan *plan);
    /* Any call, which the team's thread then carries out on the CPU. */
    int (*whole)(const char *call, struct isomem_team *team, cudaStream_t stream,
                 const struct isomem_remote_step *step);
} * isomem_spanning;
