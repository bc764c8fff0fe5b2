/* A flow's calls run one after another, whichever streams they go to. Other flows and the collectives are left alone:
 * a program may well send in one stream while it receives in another. */
#include "inboxes.h"

ISOMEM_USE_KERNEL(messages, few_messages);
ISOMEM_USE_KERNEL(messages, many_messages);
ISOMEM_USE_KERNEL(messages, few_packets);
ISOMEM_USE_KERNEL(messages, many_packets);
ISOMEM_USE_KERNEL(messages, await_messages);
ISOMEM_USE_KERNEL(messages, await_partner);

enum { WARP = 32 };

struct launch {
    const char *call;
    struct isomem_gpu_team *gpu;
    cudaStream_t stream;
    struct isomem_place_of_call place;
    struct isomem_many_messages *arguments;
};

static size_t index_of(struct isomem_flow flow) { return 2 * (size_t)flow.peer + flow.sends; }

static struct isomem_flow_order *order_of(const struct launch *launch, int flow) {
    return &launch->gpu->messages->orders[index_of(launch->arguments->entries[flow].flow)];
}

static int follow_eager_calls(const struct launch *launch) {
    const struct isomem_inboxes *inboxes = &launch->gpu->messages->inboxes;
    struct isomem_earlier_messages earlier;
    earlier.count = 0;
    for (int index = 0; index < launch->arguments->head.grid.flows; index++) {
        const struct isomem_flow flow = launch->arguments->entries[index].flow;
        const struct isomem_flow_order *order = order_of(launch, index);
        const struct isomem_ring_set *set = flow.local < 0 ? &inboxes->remote : &inboxes->local;
        const size_t first_ring = (size_t)(flow.local < 0 ? flow.peer : flow.local) * set->rings.count;
        if (order->tasks && order->stream != launch->place.stream)
            earlier.flows[earlier.count++] = (struct isomem_earlier_flow){
                inboxes->ended + index_of(flow), set->states + 2 * first_ring + flow.sends, order->tasks};
    }
    if (!earlier.count)
        return SHMEMX_SUCCESS;
    earlier.team = launch->gpu->view;
    return isomem_team_launch(launch->call, launch->gpu, kernel_await_messages, ISOMEM_ONE_THREAD, launch->stream,
                              &earlier);
}

/* Branches of one graph get an edge between them. Sets *follows_own if the call then follows its flows' last alone. */
static int follow_captured_calls(const struct launch *launch, bool *follows_own) {
    const cu_graph_node *nodes = NULL;
    size_t count = 0;
    int code = SHMEMX_SUCCESS;
    for (int index = 0; index < launch->arguments->head.grid.flows && !code; index++) {
        const struct isomem_flow_order *order = order_of(launch, index);
        if (order->node && order->capture == launch->place.capture && order->capture_stream != launch->stream)
            code = isomem_depend_on(launch->call, launch->stream, order->node);
    }
    if (!code)
        code = isomem_last_nodes(launch->call, launch->stream, &nodes, &count);
    *follows_own =
        count == 1 && order_of(launch, 0)->capture == launch->place.capture && nodes[0] == order_of(launch, 0)->node;
    return code;
}

static int note_launch(const struct launch *launch) {
    const cu_graph_node *nodes = NULL;
    size_t count = 0;
    const int code =
        launch->place.capture ? isomem_last_nodes(launch->call, launch->stream, &nodes, &count) : SHMEMX_SUCCESS;
    for (int index = 0; index < launch->arguments->head.grid.flows; index++) {
        struct isomem_flow_order *order = order_of(launch, index);
        if (launch->place.capture) {
            order->capture = launch->place.capture, order->capture_stream = launch->stream;
            order->node = count ? nodes[0] : NULL;
        } else {
            order->stream = launch->place.stream;
            order->tasks += launch->arguments->entries[index].flow.rings;
        }
    }
    return code;
}

static cu_function kernel_for(const struct isomem_many_messages *arguments, int messages) {
    bool only_packets = true;
    for (int index = 0; index < messages; index++)
        only_packets &= arguments->entries[index].message.in_packets;
    if (messages <= ISOMEM_FEW_MESSAGES)
        return only_packets ? kernel_few_packets : kernel_few_messages;
    return only_packets ? kernel_many_packets : kernel_many_messages;
}

static int launch_in_order(struct launch *launch, int messages, struct isomem_grid grid, bool gated) {
    bool follows_own = true;
    int code = launch->place.capture ? follow_captured_calls(launch, &follows_own) : follow_eager_calls(launch);
    /* The kernels of others seldom let the next one start early, and in a graph asking for that then takes time. */
    grid.early &= launch->gpu->starts_early && follows_own;
    if (!code && gated)
        code = isomem_team_launch(launch->call, launch->gpu, kernel_await_partner,
                                  (struct isomem_grid){.blocks = 1, .threads = WARP, .early = grid.early},
                                  launch->stream, launch->arguments);
    if (!code)
        code = isomem_team_launch(launch->call, launch->gpu, kernel_for(launch->arguments, messages), grid,
                                  launch->stream, launch->arguments);
    return code ? code : note_launch(launch);
}

int isomem_enqueue_messages(const char *call, struct isomem_team *team, cudaStream_t stream,
                            struct isomem_many_messages *arguments, int messages, struct isomem_grid grid, bool gated) {
    struct launch launch = {.call = call, .gpu = team->gpu, .stream = stream, .arguments = arguments};
    cu_context previous = isomem_device_enter();
    int code = isomem_find_place(call, stream, &launch.place);
    if (!code) {
        arguments->head.eager = !launch.place.capture;
        if (launch.place.capture)
            team->gpu->has_unseen_users = true;
        pthread_mutex_lock(&team->gpu->messages->launching);
        code = launch_in_order(&launch, messages, grid, gated);
        pthread_mutex_unlock(&team->gpu->messages->launching);
    }
    isomem_device_leave(previous);
    return code;
}
