/* A shmemx_ collective whose arguments have passed the checks that the CPU and GPU paths share. */
#pragma once
#include "device/protocol/reduction.h"
#include "gpu/buffer.h"
#include <shmem/collectives.h>

struct isomem_request {
    const char *call;
    struct isomem_team *team;
    void *dest;
    const void *src;
    struct isomem_buffer_kind dest_kind, src_kind;
    size_t nelems;
    size_t bytes;
    shmemx_dtype_t dtype;
    shmemx_op_t op;
    int root;
    bool is_rooted; /* an allreduce that serves as a reduce: dest is null, but on the root */
    struct isomem_factor factor;
    shmemx_options_t options;
    cudaStream_t stream;
    const struct isomem_signature *part_of; /* null, or the GPU call that this one finishes and signs as */
    bool frees_workspace;                   /* which that call took */
    uint8_t condition;                      /* an isomem_run_when */
    /* On several machines, the buffers may have gaps: they are rows of `columns` elements, a pitch apart. A null src is
     * zeros.
     */
    struct {
        size_t columns, dest_pitch, src_pitch;
    } rows;
};

/* Designators for the signature of a reduction. */
#define ISOMEM_REDUCTION_FIELDS(request)                                                                               \
    .count = (request)->nelems, .dtype = (uint8_t)(request)->dtype,                                                    \
    .op = (uint8_t)((request)->op | ((request)->factor.is_given ? ISOMEM_SIGNATURE_FACTOR : 0) |                       \
                    ((request)->options.accumulate == SHMEMX_ACCUMULATE_NATIVE ? ISOMEM_SIGNATURE_NATIVE : 0))

static inline struct isomem_signature isomem_broadcast_signature(const struct isomem_request *request) {
    return (struct isomem_signature){.collective = ISOMEM_COLLECTIVE_BROADCAST,
                                     .algorithm = SHMEMX_ALGORITHM_HOST,
                                     .count = request->bytes,
                                     .src = (uint64_t)request->root};
}

static inline struct isomem_signature isomem_reduce_signature(const struct isomem_request *request) {
    return (struct isomem_signature){.collective = ISOMEM_COLLECTIVE_REDUCE,
                                     .algorithm = SHMEMX_ALGORITHM_HOST,
                                     ISOMEM_REDUCTION_FIELDS(request),
                                     .src = (uint64_t)request->root};
}

/* The two paths of each collective. A request for one that has parts counts one PE's; one that only moves counts bytes.
 */
int isomem_gpu_allreduce(const struct isomem_request *request, shmemx_algorithm_t *ran);
int isomem_gpu_reduce_scatter(const struct isomem_request *request, shmemx_algorithm_t *ran);
int isomem_gpu_allgather(const struct isomem_request *request, shmemx_algorithm_t *ran);
int isomem_gpu_alltoall(const struct isomem_request *request, shmemx_algorithm_t *ran);
int isomem_gpu_broadcast(const struct isomem_request *request, shmemx_algorithm_t *ran);
int isomem_gpu_reduce(const struct isomem_request *request, shmemx_algorithm_t *ran);
int isomem_host_allreduce(const struct isomem_request *request);
int isomem_host_reduce_scatter(const struct isomem_request *request);
int isomem_host_allgather(const struct isomem_request *request);
int isomem_host_alltoall(const struct isomem_request *request);
int isomem_host_broadcast(const struct isomem_request *request);
int isomem_host_reduce(const struct isomem_request *request);

struct isomem_grouped_request {
    shmemx_call_kind_t kind;
    bool has_options;
    struct isomem_request request;
};

/* How many from the first on can be one launch, and that launch. */
size_t isomem_gpu_count_grouped(const struct isomem_grouped_request *requests, size_t count);
int isomem_gpu_group(const char *call, const struct isomem_grouped_request *requests, size_t count);

/* The checks, for each entry point to use those that apply. Each returns a code, with a message. */

/* Sets call, team, stream and options, which may be null. Returns the team's error too. */
int isomem_request_start(struct isomem_request *request, const char *call, shmem_team_t team, cudaStream_t stream,
                         const shmemx_options_t *options);

/* Each sets dtype, op, nelems and bytes. The largest buffer holds `parts` times the count, which `argument` names. */
int isomem_request_set_reduction(struct isomem_request *request, const char *argument, size_t nelems, int parts,
                                 shmemx_dtype_t dtype, shmemx_op_t op);
int isomem_request_set_move(struct isomem_request *request, const char *argument, size_t nelems, int parts,
                            size_t elem_bytes);

/* Sets dest, src and their kinds. Each holds so many times `bytes`. They must be apart, or else the same buffer of
 * one part, or the smaller must be this PE's part of the larger. */
int isomem_request_set_buffers(struct isomem_request *request, void *dest, int dest_parts, const void *src,
                               int src_parts);

static inline int isomem_request_check_buffer(const struct isomem_request *request, const char *name,
                                              const void *address, size_t bytes, size_t alignment,
                                              struct isomem_buffer_kind *kind) {
    return isomem_check_buffer(request->call, request->team, request->stream,
                               (struct isomem_buffer){name, address, bytes, alignment, NULL}, kind);
}

/* The rest of an alltoallv, whose request has dest's capacity as nelems and bytes. */
struct isomem_alltoallv {
    int64_t *recv_counts, *recv_offsets;
    const int64_t *send_counts, *send_offsets, *dest_offsets;
    size_t elem_bytes;
    size_t src_capacity; /* SIZE_MAX if it is not known */
};

int isomem_gpu_alltoallv(const struct isomem_request *request, const struct isomem_alltoallv *exchange,
                         shmemx_algorithm_t *ran);
int isomem_host_alltoallv(const struct isomem_request *request, const struct isomem_alltoallv *exchange);

enum isomem_way { ISOMEM_FROM_FOREIGN, ISOMEM_TO_FOREIGN, ISOMEM_WITHIN_FOREIGN };

/* The same on the CPU, for a dest and src that it cannot touch itself. The count arrays are host memory. */
struct isomem_foreign_memory {
    size_t dest_location; /* equal on PEs whose dest is one symmetric object; else SIZE_MAX */
    void *(*peer)(const struct isomem_team *team, const void *address, int pe);
    int (*copy)(struct isomem_team *team, enum isomem_way way, void *to, const void *from, size_t bytes);
};

int isomem_foreign_alltoallv(const struct isomem_request *request, const struct isomem_alltoallv *exchange,
                             const struct isomem_foreign_memory *memory);
