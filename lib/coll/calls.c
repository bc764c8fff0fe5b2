/* The collectives of fixed sizes, alone and in groups: their checks, and the choice between the CPU and the GPU. */
#include "coll/host/reducer.h"
#include "request.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT

static const struct kind {
    const char *count; /* its name as an argument */
    bool reduces, src_has_parts, dest_has_parts;
    int (*on_host)(const struct isomem_request *request);
    int (*on_gpu)(const struct isomem_request *request, shmemx_algorithm_t *ran);
} kinds[] = {
    [SHMEMX_CALL_ALLREDUCE] = {"nelems", true, false, false, isomem_host_allreduce, isomem_gpu_allreduce},
    [SHMEMX_CALL_REDUCE_SCATTER] = {"nelems_per_pe", true, true, false, isomem_host_reduce_scatter,
                                    isomem_gpu_reduce_scatter},
    [SHMEMX_CALL_ALLGATHER] = {"bytes_per_pe", false, false, true, isomem_host_allgather, isomem_gpu_allgather},
    [SHMEMX_CALL_BROADCAST] = {"bytes", false, false, false, isomem_host_broadcast, isomem_gpu_broadcast},
    [SHMEMX_CALL_REDUCE] = {"nelems", true, false, false, isomem_host_reduce, isomem_gpu_reduce},
    [SHMEMX_CALL_ALLTOALL] = {"bytes_per_pe", false, true, true, isomem_host_alltoall, isomem_gpu_alltoall},
};

/* A PE that is not the root has only one buffer. */
static int check_rooted(struct isomem_request *request, const shmemx_call_t *call) {
    const struct isomem_team *team = request->team;
    const size_t size = shmemx_dtype_size(request->dtype);
    if ((request->root = call->root) < 0 || call->root >= team->size)
        return isomem_fail(INVALID, request->call, "root is %d, allowed 0..%d", call->root, team->size - 1);
    if (call->root == team->my_rank)
        return isomem_request_set_buffers(request, call->dest, 1, call->src, 1);
    request->src_kind = ISOMEM_ORDINARY;
    return call->kind == SHMEMX_CALL_REDUCE
               ? isomem_request_check_buffer(request, "src", request->src = call->src, request->bytes, size, NULL)
               : isomem_request_check_buffer(request, "dest", request->dest = call->dest, request->bytes, size,
                                             &request->dest_kind);
}

static int check(struct isomem_request *request, const char *name, shmem_team_t team, const shmemx_call_t *call,
                 cudaStream_t stream) {
    const struct kind *kind = &kinds[call->kind];
    int code = isomem_request_start(request, name, team, stream, call->options);
    if (code)
        return code;
    const int dest_parts = kind->dest_has_parts ? request->team->size : 1,
              src_parts = kind->src_has_parts ? request->team->size : 1;
    if (kind->reduces)
        code = isomem_request_set_reduction(request, kind->count, call->nelems, src_parts, call->dtype, call->op);
    else if (!(code = isomem_request_set_move(request, kind->count, call->nelems, dest_parts,
                                              shmemx_dtype_size(call->dtype))))
        request->nelems = request->bytes;
    if (code)
        return code;
    return call->kind == SHMEMX_CALL_BROADCAST || call->kind == SHMEMX_CALL_REDUCE
               ? check_rooted(request, call)
               : isomem_request_set_buffers(request, call->dest, dest_parts, call->src, src_parts);
}

/* On the CPU a factor makes a copy of the source. */
static int run_scaled(const struct kind *kind, struct isomem_request request) {
    enum { BATCH_BYTES = 4096 };
    const struct isomem_reducer multiplier = isomem_reducer_for(request.dtype, SHMEMX_PROD, SHMEMX_ACCUMULATE_FP32);
    const size_t bytes = request.bytes * (size_t)(kind->src_has_parts ? request.team->size : 1);
    char *scaled = malloc(bytes + 1);
    uint64_t factors[BATCH_BYTES / sizeof(uint64_t)];
    if (!scaled)
        return isomem_team_out_of_memory(request.team, request.call);
    for (size_t at = 0; at < sizeof factors; at += multiplier.size)
        memcpy((char *)factors + at, &request.factor.bits, multiplier.size);
    for (size_t at = 0; at < bytes; at += sizeof factors)
        isomem_reducer_run(&multiplier, scaled + at, (const void *[]){(const char *)request.src + at, factors}, 2, 0,
                           isomem_smaller(bytes - at, sizeof factors) / multiplier.size);
    request.src = scaled;
    const int code = kind->on_host(&request);
    free(scaled);
    return code;
}

static int run(const struct kind *kind, const struct isomem_request *request, shmemx_algorithm_t *ran) {
    shmemx_algorithm_t algorithm = SHMEMX_ALGORITHM_HOST;
    const int code = request->stream != SHMEMX_STREAM_HOST ? kind->on_gpu(request, &algorithm)
                     : request->factor.is_given            ? run_scaled(kind, *request)
                                                           : kind->on_host(request);
    if (!code && ran)
        *ran = algorithm;
    return code;
}

static int make(const char *name, shmem_team_t team, shmemx_call_t call, cudaStream_t stream, shmemx_algorithm_t *ran) {
    struct isomem_request request;
    const int code = check(&request, name, team, &call, stream);
    return code ? code : run(&kinds[call.kind], &request, ran);
}

/* Defines shmemx_NAME and shmemx_NAME_ex. The last arguments are those of a shmemx_call_t from its nelems on. */
#define DEFINE_COLLECTIVE(name, KIND, parameters, ...)                                                                 \
    int shmemx_##name(shmem_team_t team, void *dest, const void *src, ISOMEM_UNWRAP parameters, cudaStream_t stream) { \
        return make(__func__, team, (shmemx_call_t){SHMEMX_CALL_##KIND, dest, src, __VA_ARGS__, NULL}, stream, NULL);  \
    }                                                                                                                  \
    int shmemx_##name##_ex(shmem_team_t team, void *dest, const void *src, ISOMEM_UNWRAP parameters,                   \
                           cudaStream_t stream, const shmemx_options_t *options, shmemx_algorithm_t *ran) {            \
        return make(__func__, team, (shmemx_call_t){SHMEMX_CALL_##KIND, dest, src, __VA_ARGS__, options}, stream,      \
                    ran);                                                                                              \
    }

DEFINE_COLLECTIVE(allreduce, ALLREDUCE, (size_t nelems, shmemx_dtype_t dtype, shmemx_op_t op), nelems, dtype, op, 0)
DEFINE_COLLECTIVE(reduce_scatter, REDUCE_SCATTER, (size_t nelems_per_pe, shmemx_dtype_t dtype, shmemx_op_t op),
                  nelems_per_pe, dtype, op, 0)
DEFINE_COLLECTIVE(allgather, ALLGATHER, (size_t bytes_per_pe), bytes_per_pe, SHMEMX_UINT8, SHMEMX_SUM, 0)
DEFINE_COLLECTIVE(alltoall, ALLTOALL, (size_t bytes_per_pe), bytes_per_pe, SHMEMX_UINT8, SHMEMX_SUM, 0)
DEFINE_COLLECTIVE(broadcast, BROADCAST, (size_t bytes, int root), bytes, SHMEMX_UINT8, SHMEMX_SUM, root)
DEFINE_COLLECTIVE(reduce, REDUCE, (size_t nelems, shmemx_dtype_t dtype, shmemx_op_t op, int root), nelems, dtype, op,
                  root)

static const char group[] = "shmemx_group";

static int check_member(struct isomem_grouped_request *checked, shmem_team_t team, const shmemx_call_t *call,
                        size_t index, cudaStream_t stream) {
    int code = SHMEMX_SUCCESS;
    if ((unsigned)call->kind >= sizeof kinds / sizeof *kinds)
        code = isomem_fail(INVALID, group, "kind is %d, allowed 0..%d", (int)call->kind, SHMEMX_CALL_ALLTOALL);
    else if (!shmemx_dtype_size(call->dtype))
        code = isomem_fail(INVALID, group, "dtype is %d, which is no type", (int)call->dtype);
    else if (!(code = check(&checked->request, group, team, call, stream)))
        checked->kind = call->kind, checked->has_options = call->options;
    const char *cause = code ? strstr(shmemx_last_error(), group) : NULL;
    return cause ? isomem_fail(code, group, "in calls[%zu]%s", index, cause + strlen(group)) : code;
}

static int run_group(const shmemx_call_t *calls, const struct isomem_grouped_request *checked, size_t count) {
    int code = SHMEMX_SUCCESS;
    for (size_t first = 0, together; first < count && !code; first += together ? together : 1) {
        const struct isomem_request *request = &checked[first].request;
        together = request->stream == SHMEMX_STREAM_HOST ? 0 : isomem_gpu_count_grouped(checked + first, count - first);
        code = together > 1 ? isomem_gpu_group(group, checked + first, together)
                            : run(&kinds[calls[first].kind], request, NULL);
    }
    return code;
}

int shmemx_group(shmem_team_t team, const shmemx_call_t *calls, size_t ncalls, cudaStream_t stream) {
    enum { MOST = 1 << 20 };
    struct isomem_request whole;
    int code = isomem_request_start(&whole, group, team, stream, NULL);
    if (code || (stream != SHMEMX_STREAM_HOST && (code = isomem_require_scratch(whole.team, group))) || !ncalls)
        return code;
    if (!calls || ncalls > MOST)
        return isomem_fail(INVALID, group, "calls is %p and ncalls is %zu, allowed an array of 0..%d",
                           (const void *)calls, ncalls, MOST);
    struct isomem_grouped_request *checked = malloc(ncalls * sizeof *checked);
    if (!checked)
        return isomem_out_of_memory(group);
    for (size_t index = 0; index < ncalls && !code; index++)
        code = check_member(&checked[index], team, &calls[index], index, stream);
    if (!code)
        code = run_group(calls, checked, ncalls);
    free(checked);
    return code;
}
