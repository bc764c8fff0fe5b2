/* A GPU router on a team that spans machines: the order of each call's kernels and of the collectives between them.
 * device/moe/remote.h tells what they move. */
#include "moe.h"

#include "arguments.h"
#include "remote/remote.h"

#define USE_KERNEL(name) ISOMEM_USE_KERNEL(moe_remote, moe_remote_##name)
USE_KERNEL(count);
USE_KERNEL(route);
USE_KERNEL(pack);
USE_KERNEL(cast);
USE_KERNEL(meet);
USE_KERNEL(unpack);
USE_KERNEL(reply_halves);
USE_KERNEL(reply_wide);
USE_KERNEL(reply_floats);
USE_KERNEL(add_halves);
USE_KERNEL(add_wide);
USE_KERNEL(add_floats);
USE_KERNEL(backward_bf16);
USE_KERNEL(backward_f16);
USE_KERNEL(backward_f32);
USE_KERNEL(take_gradients);

int isomem_moe_locate_ranks(const char *call, const struct shmemx_moe *moe) {
    const struct isomem_team *team = moe->team;
    const struct isomem_layout *layout = team->layout;
    struct isomem_moe_location locations[ISOMEM_MAX_ATTACHED_PES];
    for (int rank = 0; rank < team->size; rank++) {
        const int machine = layout->positions[rank].machine;
        locations[rank] = (struct isomem_moe_location){
            (uint16_t)machine, (uint16_t)isomem_forwarder(layout, team->my_rank, machine),
            (uint16_t)layout->positions[isomem_forwarder(layout, rank, layout->my_machine)].place};
    }
    return isomem_device_copy(call, (void *)moe->network.locations, locations, (size_t)team->size * sizeof *locations);
}

/* One call. Once a step has failed, the rest do nothing. */
struct steps {
    const struct shmemx_moe *moe;
    struct isomem_request request; /* what the collectives have in common */
    struct isomem_remote_moe_arguments arguments;
    int code;
    bool has_begun;
};

static void launch(struct steps *steps, cu_function kernel, struct isomem_signature signature) {
    const struct isomem_request *request = &steps->request;
    steps->arguments.launch = (struct isomem_launch){.parts = 1, .signature = signature};
    if (!steps->code)
        steps->code = isomem_enqueue(request->call, isomem_lane_of(request->team, ISOMEM_LANE_GPU_MACHINE),
                                     request->stream, kernel, &steps->arguments.launch, &steps->arguments);
    steps->has_begun |= !steps->code;
}

/* A signature with no collective tells the launch that the kernel waits for no peer. */
static void run_on(struct steps *steps, cu_function kernel, int blocks) {
    launch(steps, kernel,
           (struct isomem_signature){.blocks = (uint16_t)blocks, .threads = (uint16_t)steps->moe->config.threads});
}

static void run(struct steps *steps, cu_function kernel) { run_on(steps, kernel, steps->moe->config.blocks); }

static void meet_on_machine(struct steps *steps) {
    struct isomem_signature signature = steps->arguments.signature;
    signature.blocks = 1, signature.threads = ISOMEM_WARP_THREADS;
    if (steps->request.team->gpu->view.size > 1)
        launch(steps, kernel_moe_remote_meet, signature);
}

static void gather_posts(struct steps *steps) {
    const struct shmemx_moe *moe = steps->moe;
    struct isomem_request request = steps->request;
    struct isomem_plan plan;
    request.nelems = request.bytes = isomem_moe_post_words(&moe->view) * sizeof *moe->network.posts;
    request.dest = moe->network.posts;
    request.src = (char *)request.dest + (size_t)moe->team->my_rank * request.bytes;
    if (!steps->code && !(steps->code = isomem_plan_start(&plan, &request)))
        steps->code = isomem_remote_enqueue_chunks(&plan, ISOMEM_COLLECTIVE_ALLGATHER, NULL);
}

static void travel(struct steps *steps, const struct isomem_moe_trip *trip, size_t elem_bytes) {
    struct isomem_request request = steps->request;
    struct isomem_plan plan;
    request.dest = trip->inbox, request.src = steps->moe->network.outbox;
    request.nelems = trip->room / elem_bytes, request.bytes = request.nelems * elem_bytes;
    const struct isomem_alltoallv exchange = {.recv_counts = trip->recv_counts,
                                              .recv_offsets = trip->recv_offsets,
                                              .send_counts = trip->send_counts,
                                              .send_offsets = trip->send_offsets,
                                              .elem_bytes = elem_bytes,
                                              .src_capacity = SIZE_MAX};
    if (!steps->code && !(steps->code = isomem_plan_start(&plan, &request)))
        steps->code = isomem_remote_enqueue_alltoallv(&plan, &exchange);
}

static void route(struct steps *steps) {
    run_on(steps, kernel_moe_remote_count, 1);
    gather_posts(steps);
    run(steps, kernel_moe_remote_route);
}

static void send_records(struct steps *steps) {
    run(steps, steps->arguments.call.routed.casts ? kernel_moe_remote_cast : kernel_moe_remote_pack);
    travel(steps, &steps->moe->network.out, 16);
    meet_on_machine(steps);
}

static void dispatch(struct steps *steps) {
    send_records(steps);
    run(steps, kernel_moe_remote_unpack);
}

static void send_replies(struct steps *steps, size_t reply_bytes, cu_function replier, cu_function taker) {
    steps->arguments.call.reply_bytes = (uint32_t)reply_bytes;
    run(steps, replier);
    travel(steps, &steps->moe->network.back, reply_bytes);
    run(steps, taker);
}

/* A plain router's inboxes still hold the records of its latest dispatch. */
static void combine(struct steps *steps) {
    const struct isomem_moe_remote_call *call = &steps->arguments.call;
    const size_t bytes = isomem_round_up(call->moe.hidden * shmemx_dtype_size(call->routed.dtype), 16);
    if (!call->is_plain)
        send_records(steps);
    if (call->is_plain && steps->moe->config.sum_dtype == SHMEMX_FLOAT32)
        send_replies(steps, 2 * bytes, kernel_moe_remote_reply_wide, kernel_moe_remote_add_wide);
    else if (call->routed.dtype == SHMEMX_FLOAT32)
        send_replies(steps, bytes, kernel_moe_remote_reply_floats, kernel_moe_remote_add_floats);
    else
        send_replies(steps, bytes, kernel_moe_remote_reply_halves, kernel_moe_remote_add_halves);
}

static void combine_backward(struct steps *steps) {
    const int dtype = steps->arguments.call.routed.dtype;
    send_records(steps);
    send_replies(steps, steps->moe->view.top_k * sizeof(float),
                 dtype == SHMEMX_FLOAT32    ? kernel_moe_remote_backward_f32
                 : dtype == SHMEMX_BFLOAT16 ? kernel_moe_remote_backward_bf16
                                            : kernel_moe_remote_backward_f16,
                 kernel_moe_remote_take_gradients);
}

static struct isomem_moe_remote_call describe(const struct shmemx_moe *moe, const struct isomem_moe_routed *routed,
                                              int collective) {
    struct isomem_moe_view view = moe->config.routed ? isomem_moe_view_for(moe, routed) : moe->view;
    const uint32_t row_bytes = collective == ISOMEM_COLLECTIVE_MOE_COMBINE ? 2 * view.hidden : view.token_bytes;
    if (collective == ISOMEM_COLLECTIVE_MOE_COMBINE_ROUTED) /* its records only bring the rows' numbers and weights */
        view.token_bytes = 0;
    return (struct isomem_moe_remote_call){
        .routed = *routed,
        .staging = moe->staging,
        .moe = view,
        .network = moe->network,
        .record_bytes = (uint32_t)isomem_moe_record_bytes(view.top_k, view.token_bytes, view.scale_count),
        .is_plain = !moe->config.routed,
        .is_ragged = isomem_moe_is_ragged(routed, row_bytes)};
}

int isomem_moe_remote(const char *call, const struct shmemx_moe *moe, const struct isomem_moe_routed *routed,
                      struct isomem_signature signature, cudaStream_t stream) {
    const int collective = signature.collective;
    signature.count = moe->number;
    struct steps steps = {.moe = moe,
                          .request = {.call = call,
                                      .team = moe->team,
                                      .options = SHMEMX_OPTIONS_INITIALIZER,
                                      .stream = stream,
                                      .part_of = &signature},
                          .arguments = {.call = describe(moe, routed, collective),
                                        .signature = signature,
                                        .whole = moe->team->gpu->whole}};
    if (collective == ISOMEM_COLLECTIVE_MOE_ROUTE || collective == ISOMEM_COLLECTIVE_MOE_DISPATCH)
        route(&steps);
    if (collective == ISOMEM_COLLECTIVE_MOE_DISPATCH || collective == ISOMEM_COLLECTIVE_MOE_DISPATCH_ROUTED)
        dispatch(&steps);
    else if (collective == ISOMEM_COLLECTIVE_MOE_COMBINE || collective == ISOMEM_COLLECTIVE_MOE_COMBINE_ROUTED)
        combine(&steps);
    else if (collective == ISOMEM_COLLECTIVE_MOE_COMBINE_BACKWARD)
        combine_backward(&steps);
    /* A call that is enqueued in part would leave the other PEs waiting for the rest. */
    if (steps.code && steps.has_begun)
        isomem_team_raise_last_error(moe->team, steps.code);
    return steps.code;
}
