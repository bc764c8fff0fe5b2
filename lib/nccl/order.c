/* The host never sees a replay. So a graph waits for the communicator's event before its first call, and records that
 * event after its last. isomem orders eager calls among themselves. */
#include "comm.h"
#include <stdlib.h>
#include <string.h>

struct place {
    int is_captured;
    uint64_t capture;
    nccl_graph graph;
    const nccl_node *nodes; /* that the stream's next one will follow */
    size_t count;
};

ncclResult_t nccl_order_open(const char *call, struct nccl_order *order) {
    const char *mixes = getenv("NCCL_GRAPH_MIXING_SUPPORT");
    if (mixes && !strcmp(mixes, "0"))
        return ncclSuccess;
    return NCCL_CUDA(call, cuEventCreate, &order->last, NCCL_UNTIMED_EVENT);
}

void nccl_order_close(struct nccl_order *order) {
    if (order->last)
        nccl_driver.cuEventDestroy(order->last);
    free(order->ends);
}

static ncclResult_t before(const char *call, struct nccl_order *order, cudaStream_t stream, const struct place *place) {
    if (!place->is_captured)
        return order->was_captured ? NCCL_CUDA(call, cuStreamWaitEvent, stream, order->last, 0) : ncclSuccess;
    if (order->record && order->capture == place->capture)
        return stream == order->stream ? ncclSuccess
                                       : NCCL_CUDA(call, cuStreamUpdateCaptureDependencies, stream, order->ends,
                                                   order->nends, NCCL_ADD_DEPENDENCIES);
    order->was_captured = true, order->record = NULL, order->nends = 0;
    return NCCL_CUDA(call, cuStreamWaitEvent, stream, order->last, NCCL_EVENT_OUTSIDE_GRAPH);
}

/* A record for each call would stand between every two kernels. So there is one, off the stream, whose edges move. */
static ncclResult_t move_record(const char *call, struct nccl_order *order, const struct place *place) {
    nccl_node *ends = realloc(order->ends, (order->nends + place->count + 1) * sizeof *ends);
    if (!ends)
        return nccl_out_of_memory(call);
    order->ends = ends;
    const size_t nold = order->nends;
    memcpy(ends + nold, place->nodes, place->count * sizeof *ends); /* the driver's array lasts until its next call */
    ncclResult_t result =
        order->record ? ncclSuccess
                      : NCCL_CUDA(call, cuGraphAddEventRecordNode, &order->record, place->graph, NULL, 0, order->last);
    for (size_t index = 0; index < nold + place->count && !result; index++)
        result = index < nold
                     ? NCCL_CUDA(call, cuGraphRemoveDependencies, place->graph, ends + index, &order->record, 1)
                     : NCCL_CUDA(call, cuGraphAddDependencies, place->graph, ends + index, &order->record, 1);
    memmove(ends, ends + nold, place->count * sizeof *ends);
    order->nends = place->count;
    return result;
}

static ncclResult_t after(const char *call, struct nccl_order *order, cudaStream_t stream, const struct place *place) {
    if (place->is_captured) {
        order->capture = place->capture, order->stream = stream;
        return move_record(call, order, place);
    }
    /* Until there is a graph, a send need not start after a receive in another stream. The event must follow both. */
    const ncclResult_t result =
        order->was_captured ? ncclSuccess : NCCL_CUDA(call, cuStreamWaitEvent, stream, order->last, 0);
    return result ? result : NCCL_CUDA(call, cuEventRecord, order->last, stream);
}

static ncclResult_t take_step(const char *call, struct nccl_comm *comm, cudaStream_t stream, __typeof__(before) *step) {
    if (!comm->order.last)
        return ncclSuccess;
    struct place place = {0};
    nccl_context previous = nccl_swap_context(comm->context);
    pthread_mutex_lock(&comm->lock);
    ncclResult_t result = NCCL_CUDA(call, cuStreamGetCaptureInfo, stream, &place.is_captured, &place.capture,
                                    &place.graph, &place.nodes, &place.count);
    if (!result)
        result = step(call, &comm->order, stream, &place);
    pthread_mutex_unlock(&comm->lock);
    nccl_swap_context(previous);
    return result;
}

ncclResult_t nccl_before_launch(const char *call, struct nccl_comm *comm, cudaStream_t stream) {
    return take_step(call, comm, stream, before);
}

ncclResult_t nccl_after_launch(const char *call, struct nccl_comm *comm, cudaStream_t stream) {
    return take_step(call, comm, stream, after);
}
