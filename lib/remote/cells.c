/* Allreduce, reduce-scatter, allgather and broadcast across machines: their plan, and the messages of their exchanges.
 * cells.cuh has the kernel's side. */
#include "coll/host/crossing.h"
#include "pump.h"
#include <string.h>

ISOMEM_USE_KERNEL(spanning, spanning_cells);

struct schedule {
    struct isomem_schedule base;
    const struct isomem_layout *layout;
    struct isomem_cells cells;
};

static uint64_t exchanges_in_chunk(const struct isomem_cells *cells) {
    return (uint64_t)cells->reduces + cells->gathers;
}

static uint64_t count_exchanges(const struct isomem_schedule *base, int channel) {
    const struct isomem_cells *cells = &((const struct schedule *)base)->cells;
    const uint64_t chunks = isomem_divide_up(cells->chunks - (uint64_t)channel, (uint64_t)base->channels);
    return chunks * exchanges_in_chunk(cells);
}

static bool carries_results(const struct isomem_schedule *base, uint64_t exchange) {
    const struct isomem_cells *cells = &((const struct schedule *)base)->cells;
    return exchange % exchanges_in_chunk(cells) == cells->reduces;
}

/* A rank's forwarders send it their machines' partial results for its cell, and it sends them the result. */
static size_t count_bytes(const struct isomem_schedule *base, int channel, uint64_t exchange, int from, int to) {
    const struct schedule *schedule = (const struct schedule *)base;
    const struct isomem_cells *cells = &schedule->cells;
    const uint64_t chunk = (uint64_t)channel + exchange / exchanges_in_chunk(cells) * (uint64_t)base->channels;
    const bool is_result = carries_results(base, exchange);
    const int owner = is_result ? from : to, forwarder = is_result ? to : from;
    if (isomem_forwarder(schedule->layout, owner, schedule->layout->positions[forwarder].machine) != forwarder)
        return 0;
    return (size_t)isomem_cells_length(cells, owner, chunk) * (is_result ? cells->size : cells->partial_size);
}

/* The first chunk follows the signature at once. The others wait until the receivers have made room. */
static int serve(struct isomem_team *lane, const char *call, const struct isomem_remote_step *step) {
    const struct isomem_remote_team *remote = lane->owner->gpu->remote;
    const struct isomem_round_signature signature = {call, step->signature};
    struct schedule schedule = {
        .base = {&remote->cells, step->signature.blocks, count_exchanges, count_bytes, carries_results},
        .layout = lane->layout};
    memcpy(&schedule.cells, step->arguments, sizeof schedule.cells);
    isomem_pump_begin(remote->pump, &signature, &schedule.base);
    isomem_pump_expect(remote->pump);
    void *unused = NULL;
    int code = isomem_round_begin(lane, &signature, 0, &unused);
    if (!code) {
        isomem_round_post(lane, &signature);
        isomem_pump_send_early(remote->pump);
        code = isomem_round_await(lane, &signature);
    }
    return isomem_pump_finish(remote->pump, code);
}

/* `cells` lacks only its cell and its chunks. */
static int enqueue(struct isomem_plan *plan, enum isomem_collective collective, struct isomem_cells cells) {
    const struct isomem_request *request = plan->request;
    const struct isomem_channel_set *set = &request->team->gpu->remote->cells;
    const size_t longest = cells.part * cells.partial_size;
    const int code = isomem_remote_plan_grid(plan, set, longest, SHMEMX_MAX_THREADS);
    if (code)
        return code;
    cells.cell = (uint32_t)(isomem_remote_piece(set, plan->blocks, longest) / cells.partial_size);
    cells.chunks = isomem_clamp(isomem_divide_up(cells.part, cells.cell), 1, UINT64_MAX);
    plan->blocks = (int)isomem_smaller((size_t)plan->blocks, cells.chunks);
    plan->kernel = kernel_spanning_cells;
    const bool is_root_in_place =
        cells.root >= 0 && request->dest == request->src && cells.root == request->team->my_rank;
    struct isomem_cells_arguments arguments = {.dest = is_root_in_place ? NULL : request->dest,
                                               .src = request->src,
                                               .cells = cells,
                                               .columns = request->rows.columns,
                                               .dest_pitch = request->rows.dest_pitch,
                                               .src_pitch = request->rows.src_pitch,
                                               .how = plan->how,
                                               .factor = request->factor,
                                               .view = set->view};
    struct isomem_step_arguments step = {
        .step = {.signature = isomem_plan_signature(plan, collective, request->nelems), .run = serve}};
    _Static_assert(sizeof cells <= sizeof step.step.arguments, "a step has room for them");
    memcpy(step.step.arguments, &cells, sizeof cells);
    arguments.signature = step.step.signature;
    return isomem_remote_enqueue_with_channels(plan, &step, &arguments.launch, &arguments);
}

static shmemx_algorithm_t choose_hops(const struct isomem_request *request, size_t partial_size) {
    const struct isomem_team *team = request->team;
    const bool is_short = request->nelems <= isomem_network_profile.one_hop[0] / partial_size /
                                                 (size_t)(team->layout->widest_share - 1) &&
                          request->bytes <= isomem_network_profile.one_hop[1] / (size_t)team->size;
    return is_short ? SHMEMX_ALGORITHM_LAMPORT : SHMEMX_ALGORITHM_TWOSHOT;
}

int isomem_remote_enqueue_chunks(const struct isomem_plan *started, enum isomem_collective collective,
                                 shmemx_algorithm_t *ran) {
    struct isomem_plan plan = *started;
    const struct isomem_request *request = plan.request;
    const bool is_allreduce = collective == ISOMEM_COLLECTIVE_ALLREDUCE,
               reduces = collective != ISOMEM_COLLECTIVE_ALLGATHER;
    const struct isomem_reducer reducer =
        reduces ? isomem_reducer_for(request->dtype, request->op, request->options.accumulate)
                : (struct isomem_reducer){.size = 1};
    const struct isomem_partition parts =
        isomem_partition_of(request->team, request->bytes / reducer.size, !is_allreduce, request->bytes);
    struct isomem_cells cells = {.total = parts.total,
                                 .part = parts.part,
                                 .stride = parts.part,
                                 .root = -1,
                                 .size = (uint8_t)reducer.size,
                                 .partial_size = (uint8_t)isomem_partial_size(&reducer),
                                 .reduces = reduces,
                                 .gathers = collective != ISOMEM_COLLECTIVE_REDUCE_SCATTER};
    if (plan.algorithm == SHMEMX_ALGORITHM_AUTO)
        plan.algorithm = is_allreduce ? choose_hops(request, cells.partial_size) : SHMEMX_ALGORITHM_BULK;
    /* One hop is a reduce-scatter in which every rank's part is the whole array. */
    if (is_allreduce && (plan.algorithm == SHMEMX_ALGORITHM_LAMPORT || plan.algorithm == SHMEMX_ALGORITHM_ONESHOT))
        cells.part = cells.total, cells.stride = 0, cells.gathers = false;
    const int code = enqueue(&plan, collective, cells);
    if (!code && ran)
        *ran = plan.algorithm;
    return code;
}

/* An allgather in which only the root has a part. */
int isomem_remote_enqueue_broadcast(const struct isomem_plan *started) {
    struct isomem_plan plan = *started;
    const struct isomem_request *request = plan.request;
    return enqueue(&plan, ISOMEM_COLLECTIVE_BROADCAST,
                   (struct isomem_cells){.total = request->bytes,
                                         .part = request->bytes,
                                         .root = request->root,
                                         .size = 1,
                                         .partial_size = 1,
                                         .gathers = true});
}
