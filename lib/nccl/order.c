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
    for (int index = 0; index < NCCL_MOST_CAPTURES; index++)
        free(order->latest[index].ends);
}

static struct nccl_capture *capture_of(struct nccl_order *order, uint64_t id) {
    for (unsigned index = 0; index < order->captures && index < NCCL_MOST_CAPTURES; index++)
        if (order->latest[index].id == id)
            return &order->latest[index];
    struct nccl_capture *oldest = &order->latest[order->captures++ % NCCL_MOST_CAPTURES];
    *oldest = (struct nccl_capture){.id = id, .ends = oldest->ends};
    return oldest;
}

static ncclResult_t before(const char *call, struct nccl_order *order, cudaStream_t stream, const struct place *place) {
    if (!place->is_captured)
        return order->captures ? NCCL_CUDA(call, cuStreamWaitEvent, stream, order->last, 0) : ncclSuccess;
    const struct nccl_capture *capture = capture_of(order, place->capture);
    if (!capture->record)
        return NCCL_CUDA(call, cuStreamWaitEvent, stream, order->last, NCCL_EVENT_OUTSIDE_GRAPH);
    return stream == capture->stream ? ncclSuccess
                                     : NCCL_CUDA(call, cuStreamUpdateCaptureDependencies, stream, capture->ends,
                                                 capture->nends, NCCL_ADD_DEPENDENCIES);
}

static bool is_among(nccl_node node, const nccl_node *nodes, size_t count) {
    while (count && nodes[count - 1] != node)
        count--;
    return count;
}

/* A record for each call would stand between every two kernels. So there is one, off the stream, whose edges move. A
 * graph that allocates memory lets no edge be removed, and there the old ones stay. */
static ncclResult_t move_record(const char *call, struct nccl_capture *capture, nccl_event last,
                                const struct place *place) {
    const size_t nold = capture->nends;
    nccl_node *ends = realloc(capture->ends, (nold + place->count + 1) * sizeof *ends);
    if (!ends)
        return nccl_out_of_memory(call);
    capture->ends = ends;
    nccl_node *const now =
        memcpy(ends + nold, place->nodes, place->count * sizeof *ends); /* the driver reuses its own */
    ncclResult_t result =
        capture->record ? ncclSuccess
                        : NCCL_CUDA(call, cuGraphAddEventRecordNode, &capture->record, place->graph, NULL, 0, last);
    for (size_t index = 0; index < place->count && !result; index++)
        if (!is_among(now[index], ends, nold))
            result = NCCL_CUDA(call, cuGraphAddDependencies, place->graph, now + index, &capture->record, 1);
    if (result)
        return result;
    size_t kept = 0;
    for (size_t index = 0; index < nold; index++) {
        if (is_among(ends[index], now, place->count))
            continue;
        capture->keeps_edges = capture->keeps_edges ||
                               nccl_driver.cuGraphRemoveDependencies(place->graph, ends + index, &capture->record, 1);
        if (capture->keeps_edges)
            ends[kept++] = ends[index];
    }
    memmove(ends + kept, now, place->count * sizeof *ends);
    capture->nends = kept + place->count;
    return ncclSuccess;
}

static ncclResult_t after(const char *call, struct nccl_order *order, cudaStream_t stream, const struct place *place) {
    if (place->is_captured) {
        struct nccl_capture *capture = capture_of(order, place->capture);
        capture->stream = stream;
        return move_record(call, capture, order->last, place);
    }
    /* A send may have started beside a receive in another stream. The event must follow both. */
    const ncclResult_t result = NCCL_CUDA(call, cuStreamWaitEvent, stream, order->last, 0);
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
