#include "enqueue.h"

#include "core/error.h"
#include "room.h"
#include "team/journal.h"

ISOMEM_USE_KERNEL(service, await_calls);
ISOMEM_USE_KERNEL(service, await_peers);

enum { WARP = 32, LEAST_THREADS = 2 * WARP };

int isomem_check_grid(const char *call, const struct isomem_team *team, const shmemx_options_t *options) {
    if (options->blocks < 0 || options->blocks > team->gpu->sharing.max_blocks)
        return isomem_fail(
            SHMEMX_ERROR_INVALID_ARGUMENT, call,
            "options->blocks is %d, allowed 0..%d: SHMEMX_MAX_SMS, or less on a GPU that PEs of the team share",
            options->blocks, team->gpu->sharing.max_blocks);
    const int threads = options->threads;
    if (threads && (threads < LEAST_THREADS || threads > SHMEMX_MAX_THREADS || threads % WARP))
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call,
                           "options->threads is %d, allowed 0 or a multiple of %d from %d to %d", threads, WARP,
                           LEAST_THREADS, SHMEMX_MAX_THREADS);
    return SHMEMX_SUCCESS;
}

int isomem_team_launch(const char *call, const struct isomem_gpu_team *gpu, cu_function kernel, struct isomem_grid grid,
                       cudaStream_t stream, const void *arguments) {
    grid.remote_domain =
        isomem_device.sync_domains && gpu->view.size > 1 && gpu->sharing.sharers == 1 && !gpu->whole.spans;
    return isomem_kernel_launch(call, kernel, grid, stream, arguments);
}

/* An event would cost every call, and the old stream may be gone. A small kernel costs only a change of stream. Those
 * kernels follow each other, or many streams' would fill the GPU and keep out the very calls that they wait for. */
static int follow_earlier_calls(const char *call, const struct isomem_gpu_team *gpu, cudaStream_t stream) {
    const struct isomem_await_arguments await = {gpu->order.eager_blocks, gpu->view};
    int code = ISOMEM_CUDA(call, cuStreamWaitEvent, stream, gpu->order.changed_stream, 0);
    if (code || (code = isomem_team_launch(call, gpu, kernel_await_calls, ISOMEM_ONE_THREAD, stream, &await)))
        return code;
    return ISOMEM_CUDA(call, cuEventRecord, gpu->order.changed_stream, stream);
}

/* That kernel has nothing left to wait for, and ends with a fence of system scope. */
void isomem_await_stores(const struct isomem_gpu_team *gpu) {
    const struct isomem_await_arguments await = {gpu->order.eager_blocks, gpu->view};
    if (!isomem_team_launch(__func__, gpu, kernel_await_calls, ISOMEM_ONE_THREAD, isomem_device.stream, &await))
        isomem_cuda.cuStreamSynchronize(isomem_device.stream);
}

static int launch_eagerly(const char *call, struct isomem_gpu_team *gpu, uint64_t id, cudaStream_t stream,
                          cu_function kernel, struct isomem_grid grid, const void *arguments) {
    struct isomem_stream_order *order = &gpu->order;
    int code = order->used && id != order->stream ? follow_earlier_calls(call, gpu, stream) : SHMEMX_SUCCESS;
    if (code || (code = isomem_team_launch(call, gpu, kernel, grid, stream, arguments)))
        return code;
    order->used = true;
    order->stream = id;
    order->eager_blocks += (uint64_t)grid.blocks;
    return SHMEMX_SUCCESS;
}

int isomem_last_nodes(const char *call, cudaStream_t stream, const cu_graph_node **nodes, size_t *count) {
    int status = CU_CAPTURE_NONE;
    return ISOMEM_CUDA(call, cuStreamGetCaptureInfo, stream, &status, NULL, NULL, nodes, count);
}

int isomem_depend_on(const char *call, cudaStream_t stream, cu_graph_node node) {
    const cu_graph_node *nodes = NULL;
    size_t count = 0;
    const int code = isomem_last_nodes(call, stream, &nodes, &count);
    for (size_t i = 0; i < count && !code; i++)
        if (nodes[i] == node)
            return SHMEMX_SUCCESS;
    return code ? code
                : ISOMEM_CUDA(call, cuStreamUpdateCaptureDependencies, stream, &node, 1, CU_CAPTURE_ADD_DEPENDENCIES);
}

/* Branches of one graph that use the same team get an edge between them. */
static int launch_in_graph(const char *call, struct isomem_gpu_team *gpu, uint64_t capture, cudaStream_t stream,
                           cu_function kernel, struct isomem_grid grid, const void *arguments) {
    struct isomem_stream_order *order = &gpu->order;
    const cu_graph_node *nodes = NULL;
    size_t count = 0;
    int code = SHMEMX_SUCCESS;
    if (order->node && order->capture == capture && order->capture_stream != stream) {
        code = isomem_depend_on(call, stream, order->node);
        grid.early = false;
    }
    if (code || (code = isomem_team_launch(call, gpu, kernel, grid, stream, arguments)) ||
        (code = isomem_last_nodes(call, stream, &nodes, &count)))
        return code;
    order->capture = capture;
    order->capture_stream = stream;
    order->node = count ? nodes[0] : NULL;
    return SHMEMX_SUCCESS;
}

static int launch_in_order(const char *call, struct isomem_gpu_team *gpu, struct isomem_place_of_call place,
                           cudaStream_t stream, cu_function kernel, struct isomem_grid grid, const void *arguments) {
    return place.capture ? launch_in_graph(call, gpu, place.capture, stream, kernel, grid, arguments)
                         : launch_eagerly(call, gpu, place.stream, stream, kernel, grid, arguments);
}

/* CUDA gives no id for a stream that is being captured. */
int isomem_find_place(const char *call, cudaStream_t stream, struct isomem_place_of_call *place) {
    int status = CU_CAPTURE_NONE;
    uint64_t id = 0;
    const int code = ISOMEM_CUDA(call, cuStreamGetCaptureInfo, stream, &status, &id, NULL, NULL, NULL);
    *place = (struct isomem_place_of_call){status == CU_CAPTURE_NONE ? 0 : id + 1, (uintptr_t)stream, stream};
    return code || place->capture ? code : ISOMEM_CUDA(call, cuStreamGetId, stream, &place->stream);
}

/* What a call that is being captured would follow. */
struct predecessors {
    bool own;   /* the team's last call */
    bool other; /* any other work */
};

static int find_predecessors(const char *call, const struct isomem_stream_order *order, uint64_t capture,
                             cudaStream_t stream, struct predecessors *found) {
    const cu_graph_node *nodes = NULL;
    size_t count = 0;
    const int code = isomem_last_nodes(call, stream, &nodes, &count);
    for (size_t i = 0; i < count; i++)
        *(order->capture == capture && nodes[i] == order->node ? &found->own : &found->other) = true;
    return code;
}

static int follow(const char *call, cu_event event, cudaStream_t follower, cudaStream_t leader) {
    const int code = ISOMEM_CUDA(call, cuEventRecord, event, leader);
    return code ? code : ISOMEM_CUDA(call, cuStreamWaitEvent, follower, event, 0);
}

/* In a graph that is one straight chain, a PE under an MPS percentage keeps its SMs from kernel to kernel, even those
 * that another PE has too. A call that is captured on a branch of its own ends that, which took a tenth off a model's
 * step. */
static int launch_on_branch(const char *call, struct isomem_gpu_team *gpu, uint64_t capture, cudaStream_t stream,
                            cu_function kernel, struct isomem_grid grid, const void *arguments) {
    struct isomem_stream_order *order = &gpu->order;
    struct isomem_place_of_call busy;
    int code = isomem_find_place(call, order->branch, &busy);
    if (code || (busy.capture && busy.capture != capture))
        return code ? code : launch_in_graph(call, gpu, capture, stream, kernel, grid, arguments);
    if ((code = follow(call, order->branched, order->branch, stream)))
        return code;
    code = launch_in_graph(call, gpu, capture, order->branch, kernel, grid, arguments);
    order->capture_stream = stream;
    const int joined = follow(call, order->branched, stream, order->branch);
    return code ? code : joined;
}

int isomem_enqueue(const char *call, struct isomem_team *team, cudaStream_t stream, cu_function kernel,
                   struct isomem_launch *launch, const void *arguments) {
    struct isomem_gpu_team *gpu = team->gpu;
    struct isomem_grid grid = {
        launch->signature.blocks, launch->signature.threads, gpu->starts_early && !launch->starts_late,
        launch->cluster,          launch->shared_bytes,      false};
    const struct isomem_grid one_warp = {.blocks = 1, .threads = WARP, .early = grid.early};
    struct isomem_place_of_call place;
    cu_context previous = isomem_device_enter();
    int code = isomem_find_place(call, stream, &place);
    const int others = code ? 0 : isomem_room_note_call(team, place, launch->signature.collective ? grid.blocks : 0);
    launch->team = gpu->view;
    launch->eager = !place.capture;
    if (place.capture)
        gpu->has_unseen_users = true;
    enum isomem_gate wanted = isomem_make_room(launch, grid.early, others);
    /* A call across machines has cut its grid to fit instead. Another thread's team may have grown since, but a gate
     * would post that grid, on which the PEs need not agree. */
    if (team->owner)
        wanted = ISOMEM_NO_GATE, launch->admitted = false;
    pthread_mutex_lock(&gpu->launching);
    struct predecessors before = {false, false};
    if (!code && place.capture)
        code = find_predecessors(call, &gpu->order, place.capture, stream, &before);
    const bool awaits_peers = wanted == ISOMEM_GATE || (wanted == ISOMEM_GATE_AFTER_OTHER_WORK && before.other);
    const bool follows_other_work = before.other && !before.own && !awaits_peers;
    /* The kernels of others seldom let the next one start early, and asking for that then costs 0.3 us. */
    grid.early &= !follows_other_work;
    if (!code && awaits_peers) {
        const struct isomem_gate_arguments gate = {gpu->lower_pes, (uint64_t)isomem_sm_share(isomem_device.own) / 2,
                                                   *launch};
        code = launch_in_order(call, gpu, place, stream, kernel_await_peers, one_warp, &gate);
    }
    if (!code && launch->needs_fresh_sms)
        code = isomem_let_go_of_sms(call, &gpu->view, stream);
    /* The gate of a short call is there only for other teams' sake, and must not leave the graph a straight chain. */
    if (!code && gpu->order.branch && before.other && !before.own && !(awaits_peers && launch->is_long))
        code = launch_on_branch(call, gpu, place.capture, stream, kernel, grid, arguments);
    else if (!code)
        code = launch_in_order(call, gpu, place, stream, kernel, grid, arguments);
    if (!code && !team->owner && launch->signature.collective)
        isomem_journal_gpu_call(team, !launch->eager, &launch->signature);
    pthread_mutex_unlock(&gpu->launching);
    isomem_device_leave(previous);
    return code;
}
