/* Alltoallv and alltoall across machines. The team's thread gets the counts from the GPU, agrees on them with the other
 * PEs, and gives each channel a table of what to move. pairs.cuh has the kernel's side. */
#include "coll/host/alltoallv_counts.h"
#include "coll/host/direct.h"
#include "pump.h"
#include <string.h>

ISOMEM_USE_KERNEL(spanning, spanning_pairs);

/* A step's arguments. */
struct numbers {
    void *dest;
    const void *src;
    size_t capacity, src_capacity, elem_bytes;
    size_t count; /* for every rank, if there are no send counts */
    bool has[ISOMEM_ALLTOALLV_ARRAYS];
};

struct schedule {
    struct isomem_schedule base;
    int my_rank;
    struct isomem_pairs_table table;
    struct isomem_pair *pairs; /* by rank */
};

static size_t most_early_bytes(const struct isomem_team *team) {
    return isomem_smaller(isomem_network_profile.early / (size_t)team->size, team->gpu->remote->pairs.view.slot_bytes);
}

static uint64_t count_exchanges(const struct isomem_schedule *base, int channel) {
    const uint64_t chunks = ((const struct schedule *)base)->table.chunks;
    return 1 + isomem_divide_up(isomem_window_length(chunks, (uint64_t)channel, chunks), (uint64_t)base->channels);
}

static size_t count_bytes(const struct isomem_schedule *base, int channel, uint64_t exchange, int from, int to) {
    const struct schedule *schedule = (const struct schedule *)base;
    const struct isomem_pair_leg leg = from == schedule->my_rank ? schedule->pairs[to].out : schedule->pairs[from].in;
    if (exchange == 0)
        return channel ? 0 : isomem_leg_in(leg, ISOMEM_EARLY_CHUNK, 0).bytes;
    return isomem_leg_in(leg, (uint64_t)channel + (exchange - 1) * (uint64_t)base->channels, schedule->table.piece)
        .bytes;
}

static struct isomem_pairs_table *table_of(const struct isomem_team *team, int channel) {
    return (struct isomem_pairs_table *)(team->gpu->remote->control.host + isomem_table_offset(team->size, channel));
}

/* Returns whether this PE sends early. */
static bool list_sends(struct schedule *schedule, const struct isomem_alltoallv_transfer *transfer) {
    const struct isomem_team *team = transfer->team->owner;
    const size_t most = most_early_bytes(team);
    bool is_early = true;
    for (int rank = 0; rank < team->size; rank++)
        is_early &= transfer->pairs[rank].sent <= most;
    for (int rank = 0; rank < team->size; rank++)
        schedule->pairs[rank].out =
            (struct isomem_pair_leg){transfer->pairs[rank].src_start, transfer->pairs[rank].sent, is_early};
    return is_early;
}

/* Every PE has as many chunks as the longest leg of all needs, which keeps a machine's blocks in step. */
static void complete_tables(struct schedule *schedule, const struct isomem_alltoallv_transfer *transfer) {
    const struct isomem_team *team = transfer->team->owner;
    const size_t most = most_early_bytes(team);
    size_t longest = 0;
    for (int rank = 0; rank < team->size; rank++) {
        const struct isomem_alltoallv_pair *pair = &transfer->pairs[rank];
        schedule->pairs[rank].in = (struct isomem_pair_leg){pair->dest_start, pair->received, pair->longest <= most};
        if (pair->longest > most && pair->longest > longest)
            longest = pair->longest;
    }
    schedule->table.piece = isomem_remote_piece(schedule->base.set, schedule->base.channels, longest);
    schedule->table.chunks = isomem_divide_up(longest, schedule->table.piece);
    for (int channel = 0; channel < schedule->base.channels; channel++) {
        *table_of(team, channel) = schedule->table;
        if (channel > 0 && (uint64_t)channel < schedule->table.chunks)
            memcpy(table_of(team, channel) + 1, schedule->pairs, (size_t)team->size * sizeof *schedule->pairs);
    }
}

static int agree(struct schedule *schedule, struct isomem_alltoallv_transfer *transfer, struct isomem_pump *pump) {
    int code = isomem_alltoallv_post_counts(transfer, ISOMEM_NOWHERE);
    if (code)
        return code;
    if (list_sends(schedule, transfer) && !transfer->fault[0])
        isomem_pump_send_early(pump);
    if ((code = isomem_alltoallv_await_counts(transfer)) ||
        (!transfer->is_plainly_sound && (code = isomem_alltoallv_exchange_verdicts(transfer))))
        return code;
    complete_tables(schedule, transfer);
    isomem_pump_expect(pump);
    return SHMEMX_SUCCESS;
}

static int serve(struct isomem_team *lane, const char *call, const struct isomem_remote_step *step) {
    const struct isomem_team *team = lane->owner;
    const struct isomem_remote_team *remote = team->gpu->remote;
    struct numbers numbers;
    memcpy(&numbers, step->arguments, sizeof numbers);
    int64_t *copies = (int64_t *)table_of(team, ISOMEM_MOST_NET_CHANNELS);
    const int64_t *arrays[ISOMEM_ALLTOALLV_ARRAYS];
    for (int array = 0; array < ISOMEM_ALLTOALLV_ARRAYS; array++)
        arrays[array] = numbers.has[array] ? copies + (ptrdiff_t)array * team->size : NULL;
    for (int rank = 0; rank < team->size && !numbers.has[ISOMEM_SEND_COUNTS]; rank++)
        copies[rank] = (int64_t)numbers.count;
    const struct isomem_request request = {.call = call,
                                           .team = lane,
                                           .dest = numbers.dest,
                                           .src = numbers.src,
                                           .nelems = numbers.capacity,
                                           .bytes = numbers.capacity * numbers.elem_bytes};
    const struct isomem_alltoallv exchange = {.send_counts = copies,
                                              .send_offsets = arrays[ISOMEM_SEND_OFFSETS],
                                              .dest_offsets = arrays[ISOMEM_DEST_OFFSETS],
                                              .elem_bytes = numbers.elem_bytes,
                                              .src_capacity = numbers.src_capacity};
    struct isomem_alltoallv_pair pairs[ISOMEM_MAX_ATTACHED_PES];
    memset(pairs, 0, (size_t)team->size * sizeof *pairs);
    struct isomem_alltoallv_transfer transfer = {
        .request = &request, .exchange = &exchange, .team = lane, .signature = {call, step->signature}, .pairs = pairs};
    struct schedule schedule = {.base = {&remote->pairs, step->signature.blocks, count_exchanges, count_bytes, NULL},
                                .my_rank = team->my_rank,
                                .pairs = (struct isomem_pair *)(table_of(team, 0) + 1)};
    isomem_pump_begin(remote->pump, &transfer.signature, &schedule.base);
    return isomem_pump_finish(remote->pump, agree(&schedule, &transfer, remote->pump));
}

/* With no send counts it is an alltoall. */
static int enqueue(const struct isomem_plan *started, const struct isomem_alltoallv *exchange, size_t capacity) {
    struct isomem_plan plan = *started;
    const struct isomem_request *request = plan.request;
    const struct isomem_team *team = request->team;
    const struct isomem_remote_team *remote = team->gpu->remote;
    const bool is_even = !exchange->send_counts; /* else the host cannot know the load */
    const int code =
        isomem_remote_plan_grid(&plan, &remote->pairs, is_even ? request->bytes : UINT32_MAX, ISOMEM_BULK_THREADS);
    if (code)
        return code;
    plan.kernel = kernel_spanning_pairs;
    struct isomem_pairs_arguments arguments = {
        .dest = request->dest,
        .src = request->src,
        .arrays = {exchange->send_counts, exchange->send_offsets, exchange->dest_offsets},
        .recv_counts = exchange->recv_counts,
        .recv_offsets = exchange->recv_offsets,
        .count = request->bytes,
        .elem_bytes = exchange->elem_bytes,
        .src_capacity = exchange->src_capacity,
        .most_early = most_early_bytes(team) / exchange->elem_bytes,
        .tables = remote->control.device + isomem_table_offset(team->size, 0),
        .view = remote->pairs.view};
    struct numbers numbers = {request->dest,        request->src,   capacity, exchange->src_capacity,
                              exchange->elem_bytes, request->bytes, {false}};
    if (!is_even)
        plan.src.offset = exchange->dest_offsets != NULL;
    struct isomem_step_arguments step = {
        .step = {.signature = is_even ? isomem_plan_signature(&plan, ISOMEM_COLLECTIVE_ALLTOALL, request->bytes)
                                      : isomem_plan_signature(&plan, ISOMEM_COLLECTIVE_ALLTOALLV, exchange->elem_bytes),
                 .run = serve},
        .copies = (int64_t *)(remote->control.device + isomem_table_offset(team->size, ISOMEM_MOST_NET_CHANNELS)),
        .length = (uint32_t)team->size};
    for (int array = 0; array < ISOMEM_ALLTOALLV_ARRAYS; array++)
        numbers.has[array] = (step.arrays[array] = arguments.arrays[array]) != NULL;
    _Static_assert(sizeof numbers <= sizeof step.step.arguments, "a step has room for them");
    memcpy(step.step.arguments, &numbers, sizeof numbers);
    arguments.signature = step.step.signature;
    return isomem_remote_enqueue_with_channels(&plan, &step, &arguments.launch, &arguments);
}

int isomem_remote_enqueue_alltoallv(const struct isomem_plan *plan, const struct isomem_alltoallv *exchange) {
    return enqueue(plan, exchange, plan->request->nelems);
}

int isomem_remote_enqueue_alltoall(const struct isomem_plan *plan) {
    return enqueue(plan, &(struct isomem_alltoallv){.elem_bytes = 1, .src_capacity = SIZE_MAX},
                   plan->request->bytes * (size_t)plan->request->team->size);
}
