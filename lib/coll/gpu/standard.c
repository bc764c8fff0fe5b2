/* The standard's collectives on a stream. Those that a shmemx_ collective can do go to it. */
#include "core/error.h"
#include "plan.h"
#include "rma/stream.h"
#include <shmem/stream.h>

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT

ISOMEM_USE_KERNEL(standard, stream_barrier);
ISOMEM_USE_KERNEL(standard, stream_move);
ISOMEM_USE_KERNEL(standard, stream_reduce);

enum { WARP = 32 };

static int enqueue_barrier(const char *call, struct isomem_team *team, cudaStream_t stream) {
    struct isomem_launch launch = {
        .parts = 1, .signature = {.collective = ISOMEM_COLLECTIVE_STANDARD_BARRIER, .blocks = 1, .threads = WARP}};
    return isomem_enqueue(call, team, stream, kernel_stream_barrier, &launch, &launch);
}

static int barrier(const char *call, shmem_team_t handle, cudaStream_t stream) {
    struct isomem_team *team = NULL;
    int code = isomem_stream_start(call, handle, stream, &team);
    if (code || !isomem_gpu_spans(team))
        return code || (code = isomem_stream_quiet(call, stream)) ? code : enqueue_barrier(call, team, stream);
    return isomem_spanning->whole(
        call, team, stream, &(struct isomem_remote_step){.signature.collective = ISOMEM_COLLECTIVE_STANDARD_BARRIER});
}

static int check(struct isomem_request *request, struct isomem_standard_call what) {
    const struct isomem_team *team = request->team;
    const int kind = what.collective;
    if (what.root < 0 || what.root >= team->size)
        return isomem_fail(INVALID, request->call, "PE_root is %d, allowed 0..%d", what.root, team->size - 1);
    const struct isomem_buffer dest = {"dest", request->dest, request->bytes * isomem_dest_parts(kind, team->size),
                                       what.size, isomem_dest_is_symmetric(kind) ? &team->gpu->pes : NULL};
    const struct isomem_buffer source = {"source", request->src, request->bytes * isomem_source_parts(kind, team->size),
                                         what.size, isomem_source_is_symmetric(kind) ? &team->gpu->pes : NULL};
    int code = isomem_stream_check_count(request->call, request->nelems, what.size);
    if (code || (code = isomem_check_buffer(request->call, team, request->stream, dest, &request->dest_kind)) ||
        (code = isomem_check_buffer(request->call, team, request->stream, source, &request->src_kind)))
        return code;
    if (!isomem_standard_buffers_fit(kind, request->dest, request->src, request->bytes, team->my_rank, team->size))
        return isomem_fail(INVALID, request->call, "dest (%p) and source (%p) overlap; they must be apart%s",
                           request->dest, request->src,
                           kind == ISOMEM_COLLECTIVE_STANDARD_ALLTOALL ? "" : " or in place");
    return SHMEMX_SUCCESS;
}

static int enqueue_own_kernel(const struct isomem_request *request, struct isomem_standard_call what) {
    struct isomem_team *team = request->team;
    const size_t moved = request->bytes * isomem_dest_parts(what.collective, team->size);
    const struct isomem_grid grid = isomem_stream_grid(team, moved / 16);
    struct isomem_standard_arguments arguments = {request->dest, request->src, request->bytes, what, {.parts = 1}};
    struct isomem_signature *signature = &arguments.launch.signature;
    *signature = isomem_standard_signature(what, request->nelems, request->dest_kind.offset, request->src_kind.offset);
    if (isomem_gpu_spans(team))
        return isomem_spanning->whole(
            request->call, team, request->stream,
            &(struct isomem_remote_step){.signature = *signature,
                                         .arguments = {(uintptr_t)request->dest, (uintptr_t)request->src}});
    signature->blocks = (uint16_t)grid.blocks, signature->threads = (uint16_t)grid.threads;
    cu_function kernel = isomem_reduces(what.collective) ? kernel_stream_reduce : kernel_stream_move;
    const int code = isomem_enqueue(request->call, team, request->stream, kernel, &arguments.launch, &arguments);
    return code ? code : enqueue_barrier(request->call, team, request->stream);
}

static __attribute__((noinline)) int collective(const char *call, struct isomem_standard_call what, shmem_team_t handle,
                                                void *dest, const void *source, size_t nelems, cudaStream_t stream) {
    struct isomem_request request = {.call = call,
                                     .dest = dest,
                                     .src = source,
                                     .nelems = nelems,
                                     .bytes = nelems * what.size,
                                     .dtype = (shmemx_dtype_t)what.element,
                                     .op = (shmemx_op_t)what.op,
                                     .options = SHMEMX_OPTIONS_INITIALIZER,
                                     .stream = stream};
    shmemx_algorithm_t ran = SHMEMX_ALGORITHM_AUTO;
    int code = isomem_stream_start(call, handle, stream, &request.team);
    if (code || (code = check(&request, what)))
        return code;
    if (what.collective == ISOMEM_COLLECTIVE_STANDARD_FCOLLECT) {
        request.nelems = request.bytes, request.dtype = SHMEMX_UINT8;
        return isomem_gpu_allgather(&request, &ran);
    }
    if (!isomem_reduces(what.collective) || what.element >= ISOMEM_INT16 || what.op >= ISOMEM_AND)
        return enqueue_own_kernel(&request, what);
    return what.collective == ISOMEM_COLLECTIVE_STANDARD_REDUCE ? isomem_gpu_allreduce(&request, &ran)
                                                                : isomem_gpu_reduce_scatter(&request, &ran);
}

/* clang-format off */
#define DEFINE_COLLECTIVE(name, T, kind, element, op, size) \
    ISOMEM_STREAM_CALL(name, shmem_team_t team, T *dest, const T *source, size_t nelems) { \
        const struct isomem_standard_call what = {kind, (uint8_t)(element), op, size, 0}; \
        return collective(__func__, what, team, dest, source, nelems, stream); \
    }

#define DEFINE_MOVES(fcollect, alltoall, broadcast, T, size) \
    DEFINE_COLLECTIVE(fcollect, T, ISOMEM_COLLECTIVE_STANDARD_FCOLLECT, 0, 0, size) \
    DEFINE_COLLECTIVE(alltoall, T, ISOMEM_COLLECTIVE_STANDARD_ALLTOALL, 0, 0, size) \
    ISOMEM_STREAM_CALL(broadcast, shmem_team_t team, T *dest, const T *source, size_t nelems, int PE_root) { \
        const struct isomem_standard_call what = {ISOMEM_COLLECTIVE_STANDARD_BROADCAST, 0, 0, size, PE_root}; \
        return collective(__func__, what, team, dest, source, nelems, stream); \
    }

#define DEFINE_REDUCTION(name, T, element, op, size) \
    DEFINE_COLLECTIVE(name##_reduce, T, ISOMEM_COLLECTIVE_STANDARD_REDUCE, element, op, size) \
    DEFINE_COLLECTIVE(name##_reducescatter, T, ISOMEM_COLLECTIVE_STANDARD_REDUCESCATTER, element, op, size)

#define DEFINE_COLLECTIVES(name, T, element, size) \
    DEFINE_MOVES(name##_fcollect, name##_alltoall, name##_broadcast, T, size) \
    DEFINE_REDUCTION(name##_sum, T, element, SHMEMX_SUM, size) \
    DEFINE_REDUCTION(name##_prod, T, element, SHMEMX_PROD, size) \
    DEFINE_REDUCTION(name##_min, T, element, SHMEMX_MIN, size) \
    DEFINE_REDUCTION(name##_max, T, element, SHMEMX_MAX, size)
#define DEFINE_TYPED(name, T) DEFINE_COLLECTIVES(name, T, ISOMEM_ELEMENT_OF(T), sizeof(T))
#define DEFINE_HALF(name, T, dtype) DEFINE_COLLECTIVES(name, T, dtype, 2)

#define DEFINE_BITWISE(name, T) \
    DEFINE_REDUCTION(name##_and, T, ISOMEM_ELEMENT_OF(T), ISOMEM_AND, sizeof(T)) \
    DEFINE_REDUCTION(name##_or, T, ISOMEM_ELEMENT_OF(T), ISOMEM_OR, sizeof(T)) \
    DEFINE_REDUCTION(name##_xor, T, ISOMEM_ELEMENT_OF(T), ISOMEM_XOR, sizeof(T))

DEFINE_MOVES(fcollectmem, alltoallmem, broadcastmem, void, 1)
ISOMEM_RMA_TYPES(DEFINE_TYPED)
ISOMEM_HALF_TYPES(DEFINE_HALF)
ISOMEM_BITWISE_REDUCE_TYPES(DEFINE_BITWISE)

ISOMEM_STREAM_CALL(barrier, shmem_team_t team) { return barrier(__func__, team, stream); }
ISOMEM_STREAM_CALL(team_sync, shmem_team_t team) { return barrier(__func__, team, stream); }
ISOMEM_STREAM_CALL(sync, shmem_team_t team) { return barrier(__func__, team, stream); }
/* clang-format on */

int shmemx_barrier_all_on_stream(cudaStream_t stream) {
    return isomem_stream_outcome(barrier(__func__, SHMEM_TEAM_WORLD, stream));
}

int shmemx_sync_all_on_stream(cudaStream_t stream) {
    return isomem_stream_outcome(barrier(__func__, SHMEM_TEAM_WORLD, stream));
}
