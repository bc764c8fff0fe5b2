/* The launches of a collective that spans machines. */
#include "remote.h"
#include <stdio.h>

ISOMEM_USE_KERNEL(remote, remote_step);

static int enqueue_step(const char *call, struct isomem_team *team, cudaStream_t stream,
                        struct isomem_step_arguments *arguments, int threads) {
    struct isomem_launch *launch = &arguments->launch;
    snprintf(arguments->step.call, sizeof arguments->step.call, "%s", call);
    arguments->queue = isomem_device.queue;
    launch->signature = arguments->step.signature;
    launch->signature.blocks = 1;
    launch->signature.threads = (uint16_t)threads;
    return isomem_enqueue(call, team, stream, kernel_remote_step, launch, arguments);
}

int isomem_remote_enqueue_whole(const char *call, struct isomem_team *team, cudaStream_t stream,
                                const struct isomem_remote_step *step) {
    const bool copies = step->signature.collective != ISOMEM_COLLECTIVE_STANDARD_BARRIER;
    return enqueue_step(call, team, stream, &(struct isomem_step_arguments){.step = *step},
                        copies ? team->gpu->sharing.resident_threads : 1);
}

size_t isomem_remote_piece(const struct isomem_channel_set *set, int channels, size_t longest) {
    enum { GRAIN = 512 };
    const size_t turns = isomem_divide_up(longest, (size_t)channels * set->view.slot_bytes);
    return isomem_clamp(isomem_round_up(isomem_divide_up(longest, turns * (size_t)channels), GRAIN),
                        isomem_network_profile.least_piece, set->view.slot_bytes);
}

int isomem_remote_plan_grid(struct isomem_plan *plan, const struct isomem_channel_set *set, size_t longest,
                            int most_threads) {
    enum { WARP = ISOMEM_WARP_THREADS };
    const struct isomem_team *team = plan->request->team;
    if (!set->most_channels)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, plan->request->call,
                           "the team's scratch is too small for %d PEs on %d machines; raise SHMEMX_SCRATCH_SIZE and "
                           "SHMEMX_TEAM_SCRATCH_SIZE",
                           team->size, team->layout->machines);
    const size_t least = isomem_smaller(isomem_network_profile.least_piece, set->view.slot_bytes);
    const size_t vectors = isomem_smaller(longest, least) / 16 * (size_t)team->size;
    const size_t widest = isomem_smaller((size_t)most_threads, (size_t)team->gpu->sharing.resident_threads);
    plan->blocks =
        (int)isomem_clamp(plan->wanted_blocks ? (size_t)plan->wanted_blocks : isomem_divide_up(longest, least), 1,
                          (size_t)set->most_channels);
    plan->threads = plan->wanted_threads ? plan->wanted_threads
                                         : (int)isomem_clamp(isomem_round_up(vectors, WARP), 2 * (size_t)WARP, widest);
    return SHMEMX_SUCCESS;
}

/* Calls of several teams take turns at a GPU's room in an order that only the PEs of one machine keep, so a call that
 * waits for other machines must not need a turn. It takes fewer blocks than it has channels instead. */
static int fit_grid(const struct isomem_request *request, struct isomem_launch *launch) {
    struct isomem_place_of_call place;
    cu_context previous = isomem_device_enter();
    const int code = isomem_find_place(request->call, request->stream, &place);
    isomem_device_leave(previous);
    const int others = code ? 0 : isomem_room_note_call(request->team, place, 0);
    struct isomem_launch together = {.eager = true, .signature = launch->signature};
    for (; launch->signature.blocks > 1; launch->signature.blocks--) {
        together.signature.blocks = (uint16_t)(launch->signature.blocks + others);
        if (isomem_make_room(&together, false, 0) == ISOMEM_NO_GATE)
            break;
    }
    return code;
}

/* The step has a small kernel of its own, so that the hosts compare the calls whatever the large one waits for. */
int isomem_remote_enqueue_with_channels(const struct isomem_plan *plan, struct isomem_step_arguments *step,
                                        struct isomem_launch *launch, const void *arguments) {
    const struct isomem_request *request = plan->request;
    struct isomem_team *team = request->team;
    step->step.part = ISOMEM_REMOTE_WITH_CHANNELS;
    launch->signature = step->step.signature;
    launch->frees_workspace = request->frees_workspace;
    int code = fit_grid(request, launch);
    if (code || (code = enqueue_step(request->call, team, request->stream, step, ISOMEM_WARP_THREADS)))
        return code;
    /* A call that is enqueued in part would leave the other PEs, and the team's thread, waiting for the rest. */
    if ((code = isomem_enqueue(request->call, isomem_lane_of(team, ISOMEM_LANE_GPU_MACHINE), request->stream,
                               plan->kernel, launch, arguments)))
        isomem_team_raise_last_error(team, code);
    return code;
}
