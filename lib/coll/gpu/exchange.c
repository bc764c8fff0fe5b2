/* Chooses the algorithm and grid of the collectives that take one hop: allgather, reduce-scatter and alltoallv. */
#include "device/plan/exchange.h"
#include "device/plan/choice.h"
#include "gpu/feature.h"
#include "gpu/status.h"
#include "plan.h"
#include <inttypes.h>

ISOMEM_USE_KERNEL(exchange, allgather_push);
ISOMEM_USE_KERNEL(exchange, allgather_pull);
ISOMEM_USE_KERNEL(exchange, allgather_staged);
ISOMEM_USE_KERNELS_BY_WIDTH(exchange, allgather_lamport);
ISOMEM_USE_KERNELS_BY_WIDTH(exchange, reduce_scatter_lamport);
ISOMEM_USE_KERNELS_BY_WIDTH(exchange, reduce_scatter_direct);
ISOMEM_USE_KERNELS_BY_WIDTH(exchange, reduce_scatter_staged);
ISOMEM_USE_KERNELS_BY_WIDTH(exchange, alltoallv);

enum { LEAST_PIECE = 16 * ISOMEM_WARP_THREADS };

static const char *obstacle(const struct isomem_request *request, shmemx_algorithm_t algorithm) {
    if (algorithm == SHMEMX_ALGORITHM_LAMPORT && request->factor.is_given && !isomem_gpu_spans(request->team))
        return "a sum with a factor is bulk";
    return algorithm == SHMEMX_ALGORITHM_LAMPORT || algorithm == SHMEMX_ALGORITHM_BULK
               ? NULL
               : "this collective has lamport and bulk";
}

/* `part` is one PE's part of `whole`. In place its offset differs between PEs, and so is left out of the signature. */
static void note_in_place(const struct isomem_plan *plan, struct isomem_buffer_kind *part,
                          struct isomem_buffer_kind whole) {
    if (isomem_is_symmetric(whole) &&
        part->offset == whole.offset + plan->request->bytes * (uint64_t)plan->request->team->my_rank)
        part->offset = ISOMEM_IN_PLACE;
}

static void choose_by_size(struct isomem_plan *plan, bool direct) {
    if (plan->algorithm == SHMEMX_ALGORITHM_AUTO)
        plan->algorithm = isomem_choose_for_parts(plan->limits, plan->request->bytes, direct);
}

static void plan_packets(struct isomem_plan *plan, const cu_function *kernels, int width) {
    const struct isomem_request *request = plan->request;
    const bool is_short = ((uintptr_t)request->src | (uintptr_t)request->dest | request->bytes) % 16 == 0 &&
                          request->bytes / 16 <= plan->team->packet_row;
    plan->kernel = isomem_kernel_of_width(kernels, is_short ? width : SHMEMX_ANY_WIDTH);
    isomem_plan_packet_grid(plan, isomem_divide_up(request->bytes, 16));
}

/* The largest tile that leaves no warp without one. */
static uint32_t piece_for(const struct isomem_plan *plan, uint64_t bytes) {
    const uint64_t warps = (uint64_t)plan->blocks * (uint64_t)plan->threads / ISOMEM_WARP_THREADS;
    return (uint32_t)isomem_clamp(isomem_round_up(isomem_divide_up(bytes, warps), LEAST_PIECE), LEAST_PIECE,
                                  SHMEMX_TILE_BYTES);
}

static int plan_staged(struct isomem_plan *plan, uint64_t copies, uint32_t *piece) {
    const uint64_t in_flight = isomem_divide_up(plan->profile->staged_vectors[1], (uint64_t)plan->team->size);
    const int code = isomem_plan_chunks(plan, isomem_divide_up(plan->request->bytes, 16), in_flight, copies, piece);
    *piece *= 16;
    return code;
}

int isomem_gpu_allgather(const struct isomem_request *request, shmemx_algorithm_t *ran) {
    const uint64_t bytes = request->bytes, total = bytes * (uint64_t)request->team->size;
    struct isomem_plan plan;
    int code = isomem_plan_start(&plan, request);
    if (code || (code = isomem_plan_take_algorithm(&plan, obstacle)))
        return code;
    note_in_place(&plan, &plan.src, plan.dest);
    if (isomem_gpu_spans(request->team))
        return isomem_spanning->chunks(&plan, ISOMEM_COLLECTIVE_ALLGATHER, ran);
    const bool can_pull = isomem_is_symmetric(plan.src), can_push = isomem_is_symmetric(plan.dest);
    if (can_pull == can_push) /* one buffer of each kind leads to kernels that the tuner has not timed */
        isomem_plan_take_tuned(&plan, ISOMEM_TUNED_ALLGATHER, can_pull, total);
    choose_by_size(&plan, can_pull);
    struct isomem_parts_arguments arguments = {.dest = request->dest, .src = request->src, .bytes = bytes};
    isomem_plan_bulk_grid(&plan, total / 32, ISOMEM_BULK_THREADS);
    if (plan.algorithm == SHMEMX_ALGORITHM_LAMPORT) {
        plan_packets(&plan, kernel_allgather_lamport, shmemx_team_width(plan.team->size));
    } else if (can_pull && (!can_push || total <= plan.profile->pulled)) {
        plan.kernel = kernel_allgather_pull; /* it reads more, and needs no fence */
        arguments.piece = piece_for(&plan, total);
    } else if (can_push) {
        plan.kernel = kernel_allgather_push;
        arguments.piece = piece_for(&plan, bytes);
    } else {
        plan.kernel = kernel_allgather_staged;
        code = plan_staged(&plan, 2, &arguments.piece);
    }
    return code ? code
                : isomem_plan_launch(&plan, ISOMEM_COLLECTIVE_ALLGATHER, bytes, &arguments.launch, &arguments, ran);
}

int isomem_gpu_reduce_scatter(const struct isomem_request *request, shmemx_algorithm_t *ran) {
    const uint64_t bytes = request->bytes, npes = (uint64_t)request->team->size;
    struct isomem_plan plan;
    int code = isomem_plan_start(&plan, request);
    if (code || (code = isomem_plan_take_algorithm(&plan, obstacle)))
        return code;
    note_in_place(&plan, &plan.dest, plan.src);
    if (isomem_gpu_spans(request->team))
        return isomem_spanning->chunks(&plan, ISOMEM_COLLECTIVE_REDUCE_SCATTER, ran);
    if (request->factor.is_given)
        plan.algorithm = SHMEMX_ALGORITHM_BULK;
    const bool can_pull =
        !request->factor.is_given && isomem_is_symmetric(plan.src) && (plan.src.offset | bytes) % 16 == 0;
    isomem_plan_take_tuned(&plan, ISOMEM_TUNED_REDUCE_SCATTER, can_pull, bytes * npes);
    choose_by_size(&plan, can_pull);
    struct isomem_parts_arguments arguments = {
        .dest = request->dest, .src = request->src, .bytes = bytes, .how = plan.how};
    isomem_plan_bulk_grid(&plan, bytes / 16, plan.width ? ISOMEM_BULK_THREADS : SHMEMX_MAX_THREADS);
    if (plan.algorithm == SHMEMX_ALGORITHM_LAMPORT) {
        plan_packets(&plan, kernel_reduce_scatter_lamport, plan.width);
    } else if (can_pull) {
        plan.kernel = isomem_kernel_of_width(kernel_reduce_scatter_direct, plan.width);
        isomem_plan_pulling_grid(&plan, bytes / 16, plan.width);
    } else {
        plan.kernel = isomem_kernel_of_width(kernel_reduce_scatter_staged, plan.width);
        code = plan_staged(&plan, 2 * npes, &arguments.piece);
    }
    if (!code && request->factor.is_given)
        return isomem_plan_launch_general(&plan, ISOMEM_COLLECTIVE_REDUCE_SCATTER, arguments.piece, ran);
    return code ? code
                : isomem_plan_launch(&plan, ISOMEM_COLLECTIVE_REDUCE_SCATTER, request->nelems, &arguments.launch,
                                     &arguments, ran);
}

/* A symmetric src ends with its allocation at the latest. CUDA's ranges are no such bound: allocators join them. */
static size_t known_src_capacity(const struct isomem_request *request, const struct isomem_alltoallv *exchange) {
    struct isomem_gpu_heap *heap = request->team->job->gpu_heap;
    const size_t most = isomem_heap_holds(heap, request->src)
                            ? isomem_gpu_bytes_from(heap, request->src) / exchange->elem_bytes
                            : SIZE_MAX;
    return most < exchange->src_capacity ? most : exchange->src_capacity;
}

int isomem_gpu_alltoallv(const struct isomem_request *request, const struct isomem_alltoallv *given,
                         shmemx_algorithm_t *ran) {
    struct isomem_alltoallv bounded = *given;
    const struct isomem_alltoallv *exchange = &bounded;
    bounded.src_capacity = known_src_capacity(request, given);
    struct isomem_plan plan;
    int code = isomem_plan_start(&plan, request);
    if (code || (code = isomem_plan_take_algorithm(&plan, obstacle)))
        return code;
    if (isomem_gpu_spans(request->team)) {
        plan.algorithm = plan.algorithm == SHMEMX_ALGORITHM_AUTO ? SHMEMX_ALGORITHM_BULK : plan.algorithm;
        *ran = plan.algorithm;
        return isomem_spanning->alltoallv(&plan, exchange);
    }
    struct isomem_alltoallv_arguments arguments = {.exchange = {.send_counts = exchange->send_counts,
                                                                .send_offsets = exchange->send_offsets,
                                                                .dest_offsets = exchange->dest_offsets,
                                                                .src = request->src,
                                                                .dest = request->dest,
                                                                .elem_bytes = exchange->elem_bytes,
                                                                .src_capacity = exchange->src_capacity,
                                                                .recv_counts = exchange->recv_counts,
                                                                .recv_offsets = exchange->recv_offsets}};
    isomem_size_exchange(&arguments.exchange, plan.team, request->nelems, !isomem_is_symmetric(plan.dest),
                         plan.algorithm);
    if (plan.algorithm == SHMEMX_ALGORITHM_AUTO)
        plan.algorithm = SHMEMX_ALGORITHM_LAMPORT;
    plan.src.offset = isomem_exchange_signature(&arguments.exchange);
    plan.kernel = isomem_kernel_of_width(kernel_alltoallv, shmemx_team_width(plan.team->size));
    /* The host cannot know the load. In host memory each block's polls slow a short call, so it takes half as many. */
    if (plan.profile->in_host_memory && !plan.wanted_blocks)
        plan.wanted_blocks = (plan.profile->bulk_blocks + 1) / 2;
    isomem_plan_bulk_grid(&plan, UINT32_MAX, plan.profile->in_host_memory ? SHMEMX_MAX_THREADS : ISOMEM_BULK_THREADS);

    return isomem_plan_launch(&plan, ISOMEM_COLLECTIVE_ALLTOALLV, exchange->elem_bytes, &arguments.launch, &arguments,
                              ran);
}

static int raise_counts(struct isomem_team *team, const struct isomem_report *report) {
    const int pe = team->pes[report->rank], other = (int)report->values[1];
    const int64_t first = (int64_t)report->values[2], second = (int64_t)report->values[3];
    const char *why = first < 0 ? "negative" : "too large";
    struct isomem_text text = {{0}, 0};
    isomem_add_text(&text, "on team %s, PE %d", team->name, pe);
    switch ((enum isomem_exchange_problem)report->values[0]) {
    case ISOMEM_EXCHANGE_COUNT:
        isomem_add_text(&text, "'s send_counts[%d] is %" PRId64 ", which is %s", other, first, why);
        break;
    case ISOMEM_EXCHANGE_SEND_OFFSET:
        isomem_add_text(&text, "'s send_offsets[%d] is %" PRId64 ", which is %s", other, first, why);
        break;
    case ISOMEM_EXCHANGE_NULL_SRC:
        isomem_add_text(&text, "'s src is null, but its send_counts[%d] is %" PRId64, other, first);
        break;
    case ISOMEM_EXCHANGE_PAST_SRC:
        isomem_add_text(&text, "'s part for rank %d ends at element %" PRId64 " of src, which has %" PRId64, other,
                        first, second);
        break;
    case ISOMEM_EXCHANGE_SRC_IN_DEST:
        isomem_add_text(&text, "'s send_counts[%d] is %" PRId64 ", and those elements of src overlap dest", other,
                        first);
        break;
    case ISOMEM_EXCHANGE_CAPACITY:
        isomem_add_text(&text, " needs room for %" PRId64 " elements, but its dest_capacity is %" PRId64, first,
                        second);
        break;
    case ISOMEM_EXCHANGE_DEST_OFFSET:
        isomem_add_text(&text, "'s dest_offsets[%d] is %" PRId64 ", which is %s", other, first, why);
        break;
    case ISOMEM_EXCHANGE_FINE:
        break;
    case ISOMEM_EXCHANGE_OVERLAP:
        isomem_add_text(&text,
                        "'s dest_offsets[%d] is %" PRId64 ", and that data would overlap the data at dest_offsets[%d]",
                        other, second, (int)first);
    }
    return isomem_team_raise(team, SHMEMX_ERROR_INVALID_ARGUMENT, report->call, "%s", text.at);
}

static int open_collectives(const char *call) {
    (void)call;
    isomem_input_raisers[ISOMEM_COLLECTIVE_ALLTOALLV] = raise_counts;
    return SHMEMX_SUCCESS;
}

const struct isomem_feature isomem_coll_feature = {.open = open_collectives};
