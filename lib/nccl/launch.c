#include "launch.h"

#include "windows.h"
#include <stdlib.h>

static void complete(struct nccl_comm *comm, shmemx_call_t *call, const struct nccl_factor *factor,
                     shmemx_options_t *options) {
    nccl_translate_call(comm, call);
    if (!factor->is_given)
        return;
    *options = (shmemx_options_t)SHMEMX_OPTIONS_INITIALIZER;
    options->factor = factor->on_device ? factor->on_device : &factor->bits;
    options->factor_on_device = factor->on_device != NULL;
    call->options = options;
}

static int make(shmem_team_t team, const shmemx_call_t *call, cudaStream_t stream) {
    void *dest = call->dest;
    const void *src = call->src;
    const size_t nelems = call->nelems;
    switch (call->kind) {
    case SHMEMX_CALL_ALLREDUCE:
        return shmemx_allreduce_ex(team, dest, src, nelems, call->dtype, call->op, stream, call->options, NULL);
    case SHMEMX_CALL_REDUCE_SCATTER:
        return shmemx_reduce_scatter_ex(team, dest, src, nelems, call->dtype, call->op, stream, call->options, NULL);
    case SHMEMX_CALL_REDUCE:
        return shmemx_reduce_ex(team, dest, src, nelems, call->dtype, call->op, call->root, stream, call->options,
                                NULL);
    case SHMEMX_CALL_ALLGATHER:
        return shmemx_allgather(team, dest, src, nelems * shmemx_dtype_size(call->dtype), stream);
    case SHMEMX_CALL_ALLTOALL:
        return shmemx_alltoall(team, dest, src, nelems * shmemx_dtype_size(call->dtype), stream);
    default:
        return shmemx_broadcast(team, dest, src, nelems * shmemx_dtype_size(call->dtype), call->root, stream);
    }
}

ncclResult_t nccl_launch_collective(const char *name, struct nccl_comm *comm, shmemx_call_t *call,
                                    const struct nccl_factor *factor, cudaStream_t stream) {
    shmemx_options_t options;
    complete(comm, call, factor, &options);
    const int code = make(comm->team, call, stream);
    call->options = NULL;
    return nccl_result(name, code);
}

/* Programs count on NCCL's short sends not waiting, and its benchmarks pass buffers that overlap. */
ncclResult_t nccl_launch_messages(const char *name, const struct nccl_comm *comm, const shmemx_message_t *messages,
                                  size_t nsends, size_t nrecvs, cudaStream_t stream) {
    static const shmemx_message_options_t options = {.size = sizeof options, .buffered = 1, .may_overlap = 1};
    return nccl_result(name,
                       shmemx_exchange_ex(comm->team, messages, nsends, messages + nsends, nrecvs, stream, &options));
}

/* A batch is a group's collectives on one communicator, or its messages there, and makes one call of isomem's. */
static bool is_message(const struct nccl_operation *operation) { return operation->part != NCCL_COLLECTIVE; }

static size_t batch_size(const struct nccl_operation *first, const struct nccl_operation *end) {
    const struct nccl_operation *next = first + 1;
    while (next < end && next->handle == first->handle && is_message(next) == is_message(first))
        next++;
    return (size_t)(next - first);
}

static ncclResult_t launch_batch(const char *name, struct nccl_comm *comm, struct nccl_operation *batch, size_t count,
                                 cudaStream_t stream, void *room) {
    if (is_message(batch)) {
        shmemx_message_t *messages = room;
        size_t nsends = 0;
        for (size_t index = 0; index < count; index++)
            nsends += batch[index].part == NCCL_SEND;
        for (size_t index = 0, send = 0, receive = nsends; index < count; index++)
            messages[batch[index].part == NCCL_SEND ? send++ : receive++] = batch[index].message;
        return nccl_launch_messages(name, comm, messages, nsends, count - nsends, stream);
    }
    if (count == 1)
        return nccl_launch_collective(name, comm, &batch->call, &batch->factor, stream);
    shmemx_call_t *calls = room;
    for (size_t index = 0; index < count; index++) {
        calls[index] = batch[index].call;
        complete(comm, &calls[index], &batch[index].factor, &batch[index].options);
    }
    return nccl_result(name, shmemx_group(comm->team, calls, count, stream));
}

/* The same order on every rank. Streams that share a hardware queue run in the order of their launches. */
static int by_batch(const void *left, const void *right) {
    const struct nccl_operation *one = left, *other = right;
    return one->hash != other->hash               ? (one->hash > other->hash ? 1 : -1)
           : one->handle != other->handle         ? ((uintptr_t)one->handle > (uintptr_t)other->handle ? 1 : -1)
           : is_message(one) != is_message(other) ? is_message(other) - is_message(one)
                                                  : (one->index > other->index) - (one->index < other->index);
}

struct group {
    const char *name;
    struct nccl_operation *first, *end;
    cudaStream_t stream; /* on which the first batch runs */
    nccl_event event;
    struct nccl_comm *comms[NCCL_MOST_COMMS]; /* entered, in the order of the batches */
    int ncomms;
};

static ncclResult_t follow(const struct group *group, cudaStream_t follower, cudaStream_t leader) {
    const ncclResult_t result = NCCL_CUDA(group->name, cuEventRecord, group->event, leader);
    return result ? result : NCCL_CUDA(group->name, cuStreamWaitEvent, follower, group->event, 0);
}

/* As NCCL documents, a group starts after the earlier work of all of its streams, and holds them all until it ends. */
static ncclResult_t tie_streams(const struct group *group, bool before) {
    ncclResult_t result = ncclSuccess;
    cudaStream_t last = group->stream;
    for (const struct nccl_operation *operation = group->first; operation < group->end && !result; operation++) {
        if (operation->stream == group->stream || operation->stream == last)
            continue;
        last = operation->stream;
        result = before ? follow(group, group->stream, last) : follow(group, last, group->stream);
    }
    return result;
}

enum step { FORK, LAUNCH, JOIN };

static ncclResult_t for_each_batch(const struct group *group, enum step step, void *room) {
    ncclResult_t result = ncclSuccess;
    struct nccl_comm *const *comm = group->comms;
    size_t count = 0;
    for (struct nccl_operation *batch = group->first; batch < group->end && !result; batch += count) {
        const bool is_first = batch == group->first;
        comm += !is_first && batch[-1].handle != batch->handle;
        cudaStream_t stream = is_first ? group->stream : (*comm)->side_streams[is_message(batch)];
        count = batch_size(batch, group->end);
        if (step == LAUNCH)
            result = launch_batch(group->name, *comm, batch, count, stream, room);
        else if (!is_first)
            result = step == FORK ? follow(group, stream, group->stream) : follow(group, group->stream, stream);
    }
    return result;
}

/* In one stream, a batch could wait for a rank that is itself waiting in a later one. So all but the first go to side
 * streams, which a capture takes in as branches. They are joined even after an error, or the capture could not end. */
static ncclResult_t launch_side_by_side(struct group *group, void *room) {
    nccl_context previous = nccl_swap_context(group->comms[0]->context);
    group->event = group->comms[0]->event;
    ncclResult_t result = tie_streams(group, true);
    if (!result && !(result = for_each_batch(group, FORK, NULL))) {
        result = for_each_batch(group, LAUNCH, room);
        ncclResult_t joined = for_each_batch(group, JOIN, NULL);
        joined = joined ? joined : tie_streams(group, false);
        result = result ? result : joined;
    }
    nccl_swap_context(previous);
    return result;
}

ncclResult_t nccl_launch_group(const char *name, struct nccl_operation *operations, size_t count, void *room) {
    struct group group; /* too large to clear for every call */
    group.name = name, group.first = operations, group.end = operations + count;
    group.stream = operations->stream, group.ncomms = 0;
    bool is_simple = batch_size(group.first, group.end) == count;
    if (!is_simple)
        qsort(operations, count, sizeof *operations, by_batch);
    ncclResult_t result = ncclSuccess;
    for (size_t index = 0; index < count && !result; index++) {
        is_simple &= operations[index].stream == group.stream;
        if (index && operations[index].handle == operations[index - 1].handle)
            continue;
        struct nccl_comm *comm = NULL;
        if (!(result = nccl_enter(name, operations[index].handle, NCCL_IF_READY, &comm)))
            group.comms[group.ncomms++] = comm;
    }
    for (int index = 0; index < group.ncomms && !result; index++)
        result = nccl_before_launch(name, group.comms[index], group.stream);
    if (!result && group.ncomms)
        result = is_simple ? launch_batch(name, group.comms[0], operations, count, group.stream, room)
                           : launch_side_by_side(&group, room);
    for (int index = 0; index < group.ncomms && !result; index++)
        result = nccl_after_launch(name, group.comms[index], group.stream);
    while (group.ncomms)
        nccl_leave(group.comms[--group.ncomms], result);
    return result;
}
