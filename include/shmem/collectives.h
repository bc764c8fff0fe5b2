/* Collectives on a CUDA stream or on the CPU. Include <shmemx.h>.
 *
 * Caller: every PE of the team, in the same order, one thread at a time, with the same count, type, operation and
 *   options. Buffers may be any device memory; a PE that passes symmetric ones passes the same as every other.
 * Ordering: a call only enqueues work, and can be captured in a graph. The PEs agree on calls: each may replay a graph
 *   of its own, or call eagerly. The next operation in the stream may overwrite the input. With SHMEMX_STREAM_HOST the
 *   buffers are host memory, and the call returns when the result is there.
 * Errors: a bad argument is returned, and nothing is written. A mismatch between PEs or a timeout goes to the error
 *   handler and sticks to the team. */
#ifndef ISOMEM_SHMEM_COLLECTIVES_H
#define ISOMEM_SHMEM_COLLECTIVES_H

#include "gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SHMEMX_STREAM_HOST ((cudaStream_t) ~(uintptr_t)0) /* NOLINT(performance-no-int-to-ptr) */

/* Options of the _ex calls. Zero leaves a choice to the library. */
typedef struct {
    size_t size; /* sizeof this struct; the initializer sets it */
    shmemx_algorithm_t algorithm;
    int blocks;  /* at most SHMEMX_MAX_SMS, and at most this PE's share of a shared GPU */
    int threads; /* per block: a multiple of 32, from 64 to 512; on a crowded GPU, bulk work takes at most 256 */
    shmemx_accumulate_t accumulate;
    size_t src_capacity; /* alltoallv: the elements that this PE's src holds, which no part may run past */
    /* For SHMEMX_SUM, on every PE or on none: one element, by which this PE's are first multiplied, each with a
     * rounding. It is read during the call; or if it is on the device, as the kernel runs. */
    const void *factor;
    int factor_on_device;
} shmemx_options_t;
#define SHMEMX_OPTIONS_INITIALIZER                                                                                     \
    { sizeof(shmemx_options_t), SHMEMX_ALGORITHM_AUTO, 0, 0, SHMEMX_ACCUMULATE_FP32, 0, 0, 0 }

/* dest[i] = op over the team's src[i], in PE order (across machines: machine by machine), with the same bits on every
 * PE. dest may equal src. */
ISOMEM_EXPORT int shmemx_allreduce(shmem_team_t team, void *dest, const void *src, size_t nelems, shmemx_dtype_t dtype,
                                   shmemx_op_t op, cudaStream_t stream);

/* The same with options, refusing those that do not apply. *ran is the algorithm used. Both may be null. */
ISOMEM_EXPORT int shmemx_allreduce_ex(shmem_team_t team, void *dest, const void *src, size_t nelems,
                                      shmemx_dtype_t dtype, shmemx_op_t op, cudaStream_t stream,
                                      const shmemx_options_t *options, shmemx_algorithm_t *ran);

/* PE r's dest[i] = op over the team's src[r * nelems_per_pe + i]. dest may be this PE's place in src. */
ISOMEM_EXPORT int shmemx_reduce_scatter(shmem_team_t team, void *dest, const void *src, size_t nelems_per_pe,
                                        shmemx_dtype_t dtype, shmemx_op_t op, cudaStream_t stream);
ISOMEM_EXPORT int shmemx_reduce_scatter_ex(shmem_team_t team, void *dest, const void *src, size_t nelems_per_pe,
                                           shmemx_dtype_t dtype, shmemx_op_t op, cudaStream_t stream,
                                           const shmemx_options_t *options, shmemx_algorithm_t *ran);

/* dest gets every PE's src, in PE order. src may be this PE's place in dest. */
ISOMEM_EXPORT int shmemx_allgather(shmem_team_t team, void *dest, const void *src, size_t bytes_per_pe,
                                   cudaStream_t stream);
ISOMEM_EXPORT int shmemx_allgather_ex(shmem_team_t team, void *dest, const void *src, size_t bytes_per_pe,
                                      cudaStream_t stream, const shmemx_options_t *options, shmemx_algorithm_t *ran);

/* Part r of dest gets this PE's part of PE r's src. The buffers lie apart. In this call and the next two, PEs need not
 * agree on which buffers are symmetric. */
ISOMEM_EXPORT int shmemx_alltoall(shmem_team_t team, void *dest, const void *src, size_t bytes_per_pe,
                                  cudaStream_t stream);
ISOMEM_EXPORT int shmemx_alltoall_ex(shmem_team_t team, void *dest, const void *src, size_t bytes_per_pe,
                                     cudaStream_t stream, const shmemx_options_t *options, shmemx_algorithm_t *ran);

/* Every PE's dest gets the root's src, which only the root need pass, and which may be its dest. */
ISOMEM_EXPORT int shmemx_broadcast(shmem_team_t team, void *dest, const void *src, size_t bytes, int root,
                                   cudaStream_t stream);
ISOMEM_EXPORT int shmemx_broadcast_ex(shmem_team_t team, void *dest, const void *src, size_t bytes, int root,
                                      cudaStream_t stream, const shmemx_options_t *options, shmemx_algorithm_t *ran);

/* The root's dest gets the bits of shmemx_allreduce. The others' dest is ignored. */
ISOMEM_EXPORT int shmemx_reduce(shmem_team_t team, void *dest, const void *src, size_t nelems, shmemx_dtype_t dtype,
                                shmemx_op_t op, int root, cudaStream_t stream);
ISOMEM_EXPORT int shmemx_reduce_ex(shmem_team_t team, void *dest, const void *src, size_t nelems, shmemx_dtype_t dtype,
                                   shmemx_op_t op, int root, cudaStream_t stream, const shmemx_options_t *options,
                                   shmemx_algorithm_t *ran);

typedef enum {
    SHMEMX_CALL_ALLREDUCE = 0,
    SHMEMX_CALL_REDUCE_SCATTER = 1,
    SHMEMX_CALL_ALLGATHER = 2,
    SHMEMX_CALL_BROADCAST = 3,
    SHMEMX_CALL_REDUCE = 4,
    SHMEMX_CALL_ALLTOALL = 5,
    SHMEMX_CALL_FORCE_INT = 0x7fffffff
} shmemx_call_kind_t;

/* The arguments of one of those. Members that it does not have are ignored. */
typedef struct {
    shmemx_call_kind_t kind;
    void *dest;
    const void *src;
    size_t nelems; /* of dtype, in the calls that only move too; for each PE where the call has it so */
    shmemx_dtype_t dtype;
    shmemx_op_t op;
    int root;
    const shmemx_options_t *options; /* may be null */
} shmemx_call_t;

/* Makes the calls, with their usual results. On a GPU, short ones with no options that follow each other go out as one
 * launch. So every PE passes the same calls, and none may read what another writes. If any is refused, none is made. */
ISOMEM_EXPORT int shmemx_group(shmem_team_t team, const shmemx_call_t *calls, size_t ncalls, cudaStream_t stream);

/* Sends send_counts[r] elements, from element send_offsets[r] of src, to each PE r; null send_offsets means packed.
 * Data arrives packed in PE order, and recv_counts and recv_offsets, either of which may be null, say where.
 * The arrays have an entry for each PE and live where the buffers live. dest_capacity, in elements, and src are each
 * PE's own affair; src may be null on a PE that sends nothing, and must not overlap dest.
 * A negative count or offset, a capacity that is too small, or a part that runs past options.src_capacity or past
 * a symmetric src on the GPU, goes to the error handler on every PE, and no dest is touched. */
ISOMEM_EXPORT int shmemx_alltoallv(shmem_team_t team, void *dest, size_t dest_capacity, int64_t *recv_counts,
                                   int64_t *recv_offsets, const void *src, const int64_t *send_counts,
                                   const int64_t *send_offsets, size_t elem_bytes, cudaStream_t stream);

/* The same, with PE r's data landing at element dest_offsets[r], as in MPI_Alltoallv; the ranges must not overlap.
 * dest_offsets is null, for packed, on every PE or on none. */
ISOMEM_EXPORT int shmemx_alltoallv_ex(shmem_team_t team, void *dest, size_t dest_capacity, int64_t *recv_counts,
                                      int64_t *recv_offsets, const void *src, const int64_t *send_counts,
                                      const int64_t *send_offsets, size_t elem_bytes, cudaStream_t stream,
                                      const int64_t *dest_offsets, const shmemx_options_t *options,
                                      shmemx_algorithm_t *ran);

/* Names as in messages and settings ("bfloat16", "sum", "twoshot-packet"); null for a value that is none. */
ISOMEM_EXPORT const char *shmemx_dtype_name(shmemx_dtype_t dtype);
ISOMEM_EXPORT const char *shmemx_op_name(shmemx_op_t op);
ISOMEM_EXPORT const char *shmemx_algorithm_name(shmemx_algorithm_t algorithm);

/* Bytes in one element; 0 for a value that is no type. */
ISOMEM_EXPORT size_t shmemx_dtype_size(shmemx_dtype_t dtype);

#ifdef __cplusplus
}
#endif
#endif
