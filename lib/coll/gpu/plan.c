#include "plan.h"

#include "core/error.h"
#include "core/settings.h"

enum { WARP = ISOMEM_WARP_THREADS, LEAST_THREADS = 2 * WARP };

const struct isomem_spanning *isomem_spanning;

static bool accumulates_natively(const struct isomem_request *request) {
    return request->options.accumulate == SHMEMX_ACCUMULATE_NATIVE;
}

int isomem_plan_start(struct isomem_plan *plan, const struct isomem_request *request) {
    const char *call = request->call;
    const struct isomem_team *team = request->team;
    *plan = (struct isomem_plan){.request = request,
                                 .src = request->src_kind,
                                 .dest = request->dest_kind,
                                 .wanted_blocks = request->options.blocks,
                                 .wanted_threads = request->options.threads,
                                 .parts = 1};
    int code = isomem_require_scratch(team, call);
    if (code || (code = isomem_check_grid(call, team, &request->options)))
        return code;
    plan->team = &team->gpu->view;
    plan->profile = &team->gpu->profile;
    if (plan->profile->stages_all)
        plan->src = plan->dest = ISOMEM_ORDINARY;
    plan->limits = &team->gpu->limits;
    plan->how = isomem_describe_reduction(request->dtype, request->op, accumulates_natively(request), team->size);
    plan->width = plan->how.shortcut == ISOMEM_NO_SHORTCUT ? SHMEMX_ANY_WIDTH : shmemx_team_width(team->size);
    return SHMEMX_SUCCESS;
}

int isomem_plan_take_algorithm(struct isomem_plan *plan,
                               const char *(*obstacle)(const struct isomem_request *, shmemx_algorithm_t)) {
    const struct isomem_request *request = plan->request;
    const bool forced = request->options.algorithm != SHMEMX_ALGORITHM_AUTO;
    const shmemx_algorithm_t wanted =
        forced ? request->options.algorithm : (shmemx_algorithm_t)isomem_settings.algorithm;
    const char *why = wanted == SHMEMX_ALGORITHM_AUTO   ? NULL
                      : wanted == SHMEMX_ALGORITHM_HOST ? "it needs the stream SHMEMX_STREAM_HOST"
                                                        : obstacle(request, wanted);
    if (why && forced)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, request->call, "the algorithm %s does not apply: %s",
                           shmemx_algorithm_name(wanted), why);
    plan->algorithm = why ? SHMEMX_ALGORITHM_AUTO : wanted;
    return SHMEMX_SUCCESS;
}

void isomem_plan_take_tuned(struct isomem_plan *plan, unsigned collective, bool symmetric, uint64_t bytes) {
    const struct isomem_request *request = plan->request;
    const struct isomem_gpu_team *gpu = request->team->gpu;
    if (!gpu->tuned.count || plan->algorithm != SHMEMX_ALGORITHM_AUTO || plan->wanted_blocks || plan->wanted_threads ||
        accumulates_natively(request))
        return;
    const bool reduces = collective != ISOMEM_TUNED_ALLGATHER;
    const struct isomem_tuned_series series = {(uint8_t)collective, reduces ? (uint8_t)request->op : 0,
                                               reduces ? (uint8_t)request->dtype : 0,
                                               symmetric ? ISOMEM_TUNED_SYMMETRIC : ISOMEM_TUNED_ORDINARY};
    const struct isomem_tuned_row *row = isomem_table_find(&gpu->tuned, series, bytes);
    if (!row)
        return;
    /* People edit the file. Threads meet their limit where the grid is made, as those of the options do. */
    plan->algorithm = (shmemx_algorithm_t)row->choice.algorithm;
    plan->wanted_blocks = row->choice.blocks < gpu->sharing.max_blocks ? row->choice.blocks : gpu->sharing.max_blocks;
    plan->wanted_threads = row->choice.threads;
}

/* Takes another block for every `usual_in_block` threads, and widens the blocks only when there are no more. */
static void spread(struct isomem_plan *plan, uint64_t threads, uint64_t least_blocks, uint64_t most_blocks,
                   int usual_in_block, int most_in_block) {
    const uint64_t blocks = isomem_clamp(
        isomem_divide_up(threads, (uint64_t)(plan->wanted_threads ? plan->wanted_threads : usual_in_block)),
        least_blocks, isomem_smaller(most_blocks, (uint64_t)plan->request->team->gpu->sharing.max_blocks));
    plan->blocks = plan->wanted_blocks ? plan->wanted_blocks : (int)blocks;
    const uint64_t warps = isomem_divide_up(threads, (uint64_t)plan->blocks * WARP);
    plan->threads = plan->wanted_threads ? plan->wanted_threads
                                         : (int)isomem_clamp(warps * WARP, LEAST_THREADS, (uint64_t)most_in_block);
}

void isomem_plan_packet_grid(struct isomem_plan *plan, uint64_t columns) {
    plan->in_packets = true;
    spread(plan, columns + WARP /* for the signatures */, (uint64_t)plan->profile->packet_blocks, UINT64_MAX,
           plan->profile->packet_threads, SHMEMX_MAX_THREADS);
}

void isomem_plan_bulk_grid(struct isomem_plan *plan, uint64_t threads, int most_in_block) {
    spread(plan, threads, 1, (uint64_t)plan->profile->bulk_blocks, plan->profile->bulk_threads, most_in_block);
    plan->threads =
        (int)isomem_clamp((uint64_t)plan->threads, 0, (uint64_t)plan->request->team->gpu->sharing.resident_threads);
}

/* A reduction of any kind has fewer loads in flight in a thread, and so needs more threads. So does a very long call,
 * which gains little if the next kernel starts beside it. */
void isomem_plan_pulling_grid(struct isomem_plan *plan, uint64_t vectors, int width) {
    const bool is_wide = !width || 16 * vectors * (uint64_t)plan->team->size >= 4 * (uint64_t)plan->profile->long_call;
    isomem_plan_bulk_grid(plan, vectors, is_wide ? SHMEMX_MAX_THREADS : ISOMEM_BULK_THREADS);
}

int isomem_plan_chunks(struct isomem_plan *plan, uint64_t vectors, uint64_t in_flight, uint64_t copies,
                       uint32_t *chunk) {
    /* Over many steps, one channel of a block keeps the SM busy while the other waits at its fence. */
    plan->has_many_steps = vectors > 2 * in_flight * (uint64_t)plan->blocks * (uint64_t)plan->threads;
    plan->parts = plan->has_many_steps && plan->threads % (2 * WARP) == 0 ? 2 : 1;
    const uint64_t channels = (uint64_t)plan->blocks * (uint64_t)plan->parts;
    const uint64_t room = plan->team->bulk_bytes / 16 / channels / copies;
    if (!room)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, plan->request->call,
                           "the team's scratch is too small for %d blocks among %d PEs; use fewer, or raise "
                           "SHMEMX_SCRATCH_SIZE and SHMEMX_TEAM_SCRATCH_SIZE",
                           plan->blocks, plan->team->size);
    /* Chunks of whole warps start on whole cache lines, and every channel gets the same number of them. */
    const uint64_t most =
        isomem_clamp(in_flight * (uint64_t)(plan->threads / plan->parts), 1, room < WARP ? room : room / WARP * WARP);
    const uint64_t turns = isomem_clamp(isomem_divide_up(vectors, channels * most), 1, UINT64_MAX);
    *chunk = (uint32_t)isomem_clamp(isomem_round_up(isomem_divide_up(vectors, channels * turns), WARP), 1, most);
    return SHMEMX_SUCCESS;
}

struct isomem_signature isomem_plan_signature(const struct isomem_plan *plan, enum isomem_collective collective,
                                              uint64_t count) {
    const struct isomem_request *request = plan->request;
    struct isomem_signature signature = {
        .collective = (uint8_t)collective,
        ISOMEM_REDUCTION_FIELDS(request),
        .src = plan->src.offset,
        .dest = plan->dest.offset,
    };
    signature.count = count;
    if (request->part_of)
        signature = *request->part_of;
    signature.algorithm = (uint8_t)plan->algorithm;
    signature.blocks = (uint16_t)plan->blocks;
    signature.threads = (uint16_t)plan->threads;
    return signature;
}

int isomem_plan_launch(const struct isomem_plan *plan, enum isomem_collective collective, uint64_t count,
                       struct isomem_launch *launch, const void *arguments, shmemx_algorithm_t *ran) {
    const struct isomem_request *request = plan->request;
    launch->parts = (uint8_t)plan->parts;
    launch->in_packets = plan->in_packets;
    launch->frees_workspace = request->frees_workspace;
    launch->is_long = request->bytes >= plan->profile->long_call;
    launch->signature = isomem_plan_signature(plan, collective, count);
    launch->condition = request->condition;
    int code = request->team->gpu->aliases ? isomem_plan_try_aliases(plan, launch) : SHMEMX_SUCCESS;
    if (!code)
        code = isomem_enqueue(request->call, request->team, request->stream, plan->kernel, launch, arguments);
    if (!code && ran)
        *ran = plan->algorithm;
    return code;
}
