/* The calls that move data: their checks, and the choice between launching one and adding it to a group. */
#include "group.h"
#include <string.h>

/* After those of shmemx_call_kind_t come the calls that are made of messages. */
enum kind {
    ALLREDUCE = SHMEMX_CALL_ALLREDUCE,
    REDUCE_SCATTER = SHMEMX_CALL_REDUCE_SCATTER,
    ALLGATHER = SHMEMX_CALL_ALLGATHER,
    BROADCAST = SHMEMX_CALL_BROADCAST,
    REDUCE = SHMEMX_CALL_REDUCE,
    ALLTOALL = SHMEMX_CALL_ALLTOALL,
    GATHER,
    SCATTER,
    SEND,
    RECEIVE
};

/* A call that has no operator gets ncclSum, and one that has no root or peer gets 0. */
struct request {
    const char *name;
    enum kind kind;
    const void *src;
    void *dest;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
    int rank;
    ncclComm_t handle;
    cudaStream_t stream;
    const ncclCollConfig_t *config;
};

/* The rest of a configuration tunes NCCL's own kernels. NCCL too may record the event before the launch. */
static ncclResult_t apply_config(const struct request *request, const struct nccl_comm *comm) {
    ncclCollConfig_t config = {0};
    ncclResult_t result = nccl_check_tag(request->name, "config", request->config->size, request->config->magic,
                                         offsetof(ncclCollConfig_t, ext));
    if (result)
        return result;
    memcpy(&config, request->config, request->config->size < sizeof config ? request->config->size : sizeof config);
    if (config.algSelection && *config.algSelection && config.forceAlgSelection)
        return nccl_fail(ncclInvalidUsage, request->name,
                         "config->algSelection forces \"%.80s\", but isomem has none of NCCL's algorithms",
                         config.algSelection);
    if (!config.launchCompletionEvent)
        return ncclSuccess;
    nccl_context previous = nccl_swap_context(comm->context);
    result = NCCL_CUDA(request->name, cuEventRecord, config.launchCompletionEvent, request->stream);
    nccl_swap_context(previous);
    return result;
}

static ncclResult_t check_buffers(const struct request *request, const struct nccl_comm *comm) {
    const enum kind kind = request->kind;
    const bool is_root = request->rank == comm->rank;
    const bool reads = kind == BROADCAST || kind == SCATTER ? is_root : kind != RECEIVE;
    const bool writes = kind == REDUCE || kind == GATHER ? is_root : kind != SEND;
    if ((reads && !request->src) || (writes && !request->dest))
        return nccl_fail(ncclInvalidArgument, request->name, "%s is null, allowed only with a count of 0",
                         reads && !request->src ? "sendbuff" : "recvbuff");
    return ncclSuccess;
}

/* The messages with `count` ranks from `first` on, whose parts of the buffer follow each other. */
struct span {
    const void *buffer;
    int first, count;
};

static size_t list(shmemx_message_t *messages, struct span span, size_t bytes) {
    for (int index = 0; index < span.count; index++)
        messages[index] = (shmemx_message_t){(char *)span.buffer + (size_t)index * bytes, bytes, span.first + index};
    return (size_t)span.count;
}

static ncclResult_t exchange(const struct request *request, struct nccl_comm *comm, size_t bytes) {
    const enum kind kind = request->kind;
    const bool is_root = request->rank == comm->rank;
    struct span sends = {request->src, request->rank, kind == SEND || kind == GATHER};
    struct span receives = {request->dest, request->rank, kind == RECEIVE || kind == SCATTER};
    if (kind == ALLTOALL || (kind == SCATTER && is_root))
        sends = (struct span){request->src, 0, comm->size};
    if (kind == ALLTOALL || (kind == GATHER && is_root))
        receives = (struct span){request->dest, 0, comm->size};
    /* One thread may send while another receives, so those two calls leave the communicator's array alone. */
    shmemx_message_t one, *messages = kind >= SEND ? &one : comm->messages;
    const size_t nsends = list(messages, sends, bytes), nrecvs = list(messages + nsends, receives, bytes);
    if (!nccl_in_group())
        return nccl_launch_messages(request->name, comm, messages, nsends, nrecvs, request->stream);
    struct nccl_operation operation = {.handle = request->handle, .hash = comm->hash, .stream = request->stream};
    ncclResult_t result = ncclSuccess;
    for (size_t index = 0; index < nsends + nrecvs && !result; index++) {
        operation.part = index < nsends ? NCCL_SEND : NCCL_RECEIVE;
        operation.message = messages[index];
        result = nccl_group_add(request->name, &operation);
    }
    return result;
}

static ncclResult_t make(const struct request *request, struct nccl_comm *comm, shmemx_call_t call,
                         const struct nccl_factor *factor) {
    const size_t bytes = call.nelems * shmemx_dtype_size(call.dtype);
    /* NCCL gives no result for an alltoall in place, but its benchmarks time one. Only messages take such buffers. */
    if (request->kind > ALLTOALL || (request->kind == ALLTOALL && request->dest == request->src))
        return exchange(request, comm, bytes);
    call.kind = (shmemx_call_kind_t)request->kind;
    if (!nccl_in_group())
        return nccl_launch_collective(request->name, comm, &call, factor, request->stream);
    const struct nccl_operation operation = {.handle = request->handle,
                                             .hash = comm->hash,
                                             .stream = request->stream,
                                             .part = NCCL_COLLECTIVE,
                                             .call = call,
                                             .factor = *factor};
    return nccl_group_add(request->name, &operation);
}

static ncclResult_t check_and_make(const struct request *request, struct nccl_comm *comm) {
    const char *name = request->name;
    shmemx_call_t call = {.dest = request->dest, .src = request->src, .nelems = request->count, .root = request->rank};
    struct nccl_factor factor = {0};
    ncclResult_t result = nccl_find_type(name, request->type, &call.dtype);
    if (result || (result = nccl_find_operator(name, comm, request->op, call.dtype, &call.op, &factor)))
        return result;
    if (request->rank < 0 || request->rank >= comm->size)
        return nccl_fail(ncclInvalidArgument, name, "%s is %d, allowed 0..%d", request->kind >= SEND ? "peer" : "root",
                         request->rank, comm->size - 1);
    ptrdiff_t bytes = 0, total = 0;
    if (__builtin_mul_overflow(request->count, shmemx_dtype_size(call.dtype), &bytes) ||
        __builtin_mul_overflow(bytes, comm->size, &total))
        return nccl_fail(ncclInvalidArgument, name, "count is %zu, which overflows", request->count);
    if ((bytes && (result = check_buffers(request, comm))) ||
        (request->config && (result = apply_config(request, comm))))
        return result;
    /* Programs differ in whether both sides make a call that moves nothing, so neither side may count it. */
    if (!bytes)
        return ncclSuccess;
    if (nccl_in_group())
        return make(request, comm, call, &factor);
    if ((result = nccl_before_launch(name, comm, request->stream)) || (result = make(request, comm, call, &factor)))
        return result;
    return nccl_after_launch(name, comm, request->stream);
}

static ncclResult_t submit(const struct request *request) {
    struct nccl_comm *comm = NULL;
    ncclResult_t result = nccl_enter(request->name, request->handle, NCCL_IF_READY, &comm);
    if (!result)
        result = nccl_leave(comm, check_and_make(request, comm));
    return result ? nccl_group_note(result) : ncclSuccess;
}

#define SUBMIT(kind, src, dest, op, rank, config)                                                                      \
    submit(&(struct request){__func__, kind, src, dest, count, type, op, rank, comm, stream, config})

/* Defines NAME and NAMEConfig. The last arguments are the parameters between the count and the communicator. */
#define DEFINE_COLLECTIVE(name, kind, op, root, ...)                                                                   \
    NCCL_ROUTINE(ncclResult_t, name)                                                                                   \
    (const void *src, void *dest, size_t count, __VA_ARGS__, ncclComm_t comm, cudaStream_t stream) {                   \
        return SUBMIT(kind, src, dest, op, root, NULL);                                                                \
    }                                                                                                                  \
    NCCL_ROUTINE(ncclResult_t, name##Config)                                                                           \
    (const void *src, void *dest, size_t count, __VA_ARGS__, ncclComm_t comm, cudaStream_t stream,                     \
     const ncclCollConfig_t *config) {                                                                                 \
        return SUBMIT(kind, src, dest, op, root, config);                                                              \
    }

DEFINE_COLLECTIVE(ncclAllReduce, ALLREDUCE, op, 0, ncclDataType_t type, ncclRedOp_t op)
DEFINE_COLLECTIVE(ncclReduceScatter, REDUCE_SCATTER, op, 0, ncclDataType_t type, ncclRedOp_t op)
DEFINE_COLLECTIVE(ncclReduce, REDUCE, op, root, ncclDataType_t type, ncclRedOp_t op, int root)
DEFINE_COLLECTIVE(ncclAllGather, ALLGATHER, ncclSum, 0, ncclDataType_t type)
DEFINE_COLLECTIVE(ncclBroadcast, BROADCAST, ncclSum, root, ncclDataType_t type, int root)
DEFINE_COLLECTIVE(ncclAlltoAll, ALLTOALL, ncclSum, 0, ncclDataType_t type)
DEFINE_COLLECTIVE(ncclGather, GATHER, ncclSum, root, ncclDataType_t type, int root)
DEFINE_COLLECTIVE(ncclScatter, SCATTER, ncclSum, root, ncclDataType_t type, int root)

NCCL_ROUTINE(ncclResult_t, ncclBcast)
(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
    return SUBMIT(BROADCAST, buffer, buffer, ncclSum, root, NULL);
}

NCCL_ROUTINE(ncclResult_t, ncclSend)
(const void *src, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return SUBMIT(SEND, src, NULL, ncclSum, peer, NULL);
}

NCCL_ROUTINE(ncclResult_t, ncclRecv)
(void *dest, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return SUBMIT(RECEIVE, NULL, dest, ncclSum, peer, NULL);
}
