/* Chooses an allreduce's algorithm and grid. */
#include "core/settings.h"
#include "device/plan/choice.h"
#include "plan.h"

ISOMEM_USE_KERNEL(allreduce, allreduce_oneshot);
ISOMEM_USE_KERNEL(allreduce, allreduce_twoshot_packet);
ISOMEM_USE_KERNEL(allreduce, allreduce_nvls);
ISOMEM_USE_KERNEL(allreduce, allreduce_pair_1);
ISOMEM_USE_KERNEL(allreduce, allreduce_pair_2);
ISOMEM_USE_KERNEL(allreduce, allreduce_pair_4);
ISOMEM_USE_KERNEL(allreduce, allreduce_spread_1);
ISOMEM_USE_KERNEL(allreduce, allreduce_spread_2);
ISOMEM_USE_KERNEL(allreduce, allreduce_twoshot_spread_1);
ISOMEM_USE_KERNEL(allreduce, allreduce_twoshot_spread_2);
ISOMEM_USE_KERNELS_BY_WIDTH(allreduce, allreduce_lamport);
ISOMEM_USE_KERNELS_BY_WIDTH(allreduce, allreduce_twoshot_lamport);
ISOMEM_USE_KERNELS_BY_WIDTH(allreduce, allreduce_direct);
ISOMEM_USE_KERNELS_BY_WIDTH(allreduce, allreduce_staged);

static uint64_t vectors_of(const struct isomem_plan *plan) { return isomem_divide_up(plan->request->bytes, 16); }

static uint64_t slice_of(const struct isomem_plan *plan) {
    return isomem_divide_up(vectors_of(plan), (uint64_t)plan->team->size);
}

static bool is_zero_copy(const struct isomem_plan *plan) {
    return isomem_is_symmetric(plan->src) && isomem_is_symmetric(plan->dest) &&
           (plan->src.offset - plan->dest.offset) % 16 == 0;
}

/* The kernels of allreduce_spread.cuh. Their grid has a shape of its own. */
static bool has_light_kernels(const struct isomem_plan *plan) {
    const int npes = plan->team->size;
    return plan->how.shortcut != ISOMEM_NO_SHORTCUT && !plan->wanted_threads && npes > 1 &&
           npes * ISOMEM_WARP_THREADS <= SHMEMX_MAX_THREADS && (npes > 2 || plan->request->op == SHMEMX_SUM);
}

/* Packet kernels write a whole result on every PE. In a reduce, all but the root's goes to the workspace. */
static bool needs_general_kernel(const struct isomem_request *request) {
    return !isomem_gpu_spans(request->team) &&
           (request->factor.is_given || (request->is_rooted && request->bytes > request->team->gpu->workspace_bytes));
}

static const char *obstacle(const struct isomem_request *request, shmemx_algorithm_t algorithm) {
    if (algorithm != SHMEMX_ALGORITHM_TWOSHOT && needs_general_kernel(request))
        return request->factor.is_given ? "a sum with a factor is twoshot"
                                        : "a reduce of more than a sixteenth of the scratch is twoshot";
    if (algorithm == SHMEMX_ALGORITHM_NVLS && request->is_rooted)
        return "a reduce has no such form";
    if (algorithm == SHMEMX_ALGORITHM_BULK)
        return "an allreduce in bulk is twoshot";
    if (algorithm != SHMEMX_ALGORITHM_NVLS)
        return NULL;
    const char *why = isomem_multicast_obstacle(request->team);
    const shmemx_dtype_t dtype = request->dtype;
    if (why)
        return why;
    if (request->op != SHMEMX_SUM || (dtype != SHMEMX_FLOAT16 && dtype != SHMEMX_BFLOAT16 && dtype != SHMEMX_FLOAT32))
        return "it takes only sums of float16, bfloat16 and float32";
    return request->options.accumulate == SHMEMX_ACCUMULATE_NATIVE ? "it always accumulates in fp32" : NULL;
}

shmemx_algorithm_t isomem_plan_hops(const struct isomem_plan *plan) {
    const uint64_t bytes = plan->request->bytes;
    const bool spreads = has_light_kernels(plan) && bytes > plan->profile->light_one_hop;
    return spreads ? SHMEMX_ALGORITHM_TWOSHOT_LAMPORT : isomem_choose_hops(plan->limits, bytes);
}

static bool is_zero_copy_in_switch(const struct isomem_plan *plan) {
    return plan->src.multicast && plan->dest.multicast &&
           (plan->src.offset | plan->dest.offset | plan->request->bytes) % 16 == 0;
}

/* A link carries (n + 1) / n of the buffer each way with NVLS, and 2 (n - 1) / n with twoshot. NCCL's published figures
 * for H100s amount to 310 GB/s on the link for the first and 370 for the second: a tie on 4 PEs, and a gain from 5 on.
 * That gain would not pay for staging buffers that twoshot uses as they are. */
static bool switch_wins(const struct isomem_plan *plan) {
    return plan->team->size >= 5 && (is_zero_copy_in_switch(plan) || !is_zero_copy(plan));
}

static shmemx_algorithm_t built_in_choice(const struct isomem_plan *plan) {
    if (plan->request->is_rooted)
        return plan->request->bytes <= plan->profile->reduce ? isomem_plan_hops(plan) : SHMEMX_ALGORITHM_TWOSHOT;
    const shmemx_algorithm_t usual = isomem_choose_allreduce(plan->limits, plan->request->bytes, is_zero_copy(plan));
    if (usual != SHMEMX_ALGORITHM_TWOSHOT)
        return isomem_plan_hops(plan);
    const bool in_switch = isomem_settings.nvls && switch_wins(plan) && !obstacle(plan->request, SHMEMX_ALGORITHM_NVLS);
    return in_switch ? SHMEMX_ALGORITHM_NVLS : usual;
}

/* As few packets for each thread as can be, on as many blocks. False if the message is not for that. */
static bool plan_light(struct isomem_plan *plan, struct isomem_allreduce_arguments *arguments, int hops) {
    enum { WARP = ISOMEM_WARP_THREADS };
    const int npes = plan->team->size;
    const cu_function by_depth[][3] = {{kernel_allreduce_pair_1, kernel_allreduce_pair_2, kernel_allreduce_pair_4},
                                       {kernel_allreduce_spread_1, kernel_allreduce_spread_2},
                                       {kernel_allreduce_twoshot_spread_1, kernel_allreduce_twoshot_spread_2}};
    if (!has_light_kernels(plan) || (npes == 2 && hops == 2) || (hops == 1 && !plan->profile->light_in_one_hop))
        return false;
    /* A turn is a warp's worth of columns, and takes a warp for each PE that it goes to. */
    const uint64_t of_turn = (uint64_t)(npes == 2 ? WARP : npes * WARP), widest = SHMEMX_MAX_THREADS / of_turn;
    const uint64_t turns = isomem_columns_of(vectors_of(plan), hops == 1 ? 1 : npes) / WARP;
    const uint64_t most =
        (uint64_t)(plan->wanted_blocks ? plan->wanted_blocks : plan->request->team->gpu->sharing.max_blocks);
    const uint64_t in_block = isomem_clamp(isomem_divide_up(turns, most), npes == 2 ? 4 : 1, UINT32_MAX);
    const int doublings = in_block > 2 * widest ? 2 : in_block > widest;
    cu_function kernel = by_depth[npes == 2 ? 0 : hops][doublings];
    if (!kernel || in_block > 4 * widest || turns * WARP > plan->team->packet_row / (uint32_t)hops)
        return false;
    arguments->turns = (uint32_t)isomem_divide_up(in_block, 1U << doublings);
    arguments->inverse = isomem_inverse_of(npes);
    arguments->launch.is_light = plan->in_packets = true;
    plan->kernel = kernel;
    plan->blocks = (int)isomem_clamp(isomem_divide_up(turns, arguments->turns << doublings),
                                     (uint64_t)plan->profile->packet_blocks, most);
    plan->threads = (int)(arguments->turns * of_turn) + WARP;
    return true;
}

/* `by_width` is null where there is only `any`. */
static void plan_packets(struct isomem_plan *plan, struct isomem_allreduce_arguments *arguments, int hops,
                         const cu_function *by_width, cu_function any) {
    if (by_width && plan_light(plan, arguments, hops))
        return;
    const uint64_t columns = hops == 1 ? vectors_of(plan) : slice_of(plan);
    /* The one choice that PEs may make differently: both kernels use the same slots in the same way. */
    const bool is_short = ((uintptr_t)arguments->src | (uintptr_t)arguments->dest) % 16 == 0 &&
                          columns <= plan->team->packet_row / (uint32_t)hops;
    plan->kernel = by_width ? isomem_kernel_of_width(by_width, is_short ? plan->width : SHMEMX_ANY_WIDTH) : any;
    arguments->slice = columns;
    arguments->tail_column = columns ? (uint32_t)(arguments->bytes / 16 % columns) : 0;
    isomem_plan_packet_grid(plan, columns);
}

static void plan_direct(struct isomem_plan *plan, struct isomem_allreduce_arguments *arguments) {
    arguments->slice = isomem_round_up(slice_of(plan), ISOMEM_WARP_THREADS); /* whole cache lines */
    isomem_plan_pulling_grid(plan, arguments->slice, plan->width);
}

static int plan_staged(struct isomem_plan *plan, struct isomem_allreduce_arguments *arguments) {
    uint32_t chunk = 0;
    /* Between two PEs, half of a thread's loads are its own part, which it skips. */
    isomem_plan_bulk_grid(plan, slice_of(plan), plan->width > 2 ? ISOMEM_BULK_THREADS : SHMEMX_MAX_THREADS);
    const int code = isomem_plan_chunks(plan, slice_of(plan),
                                        plan->width ? plan->profile->staged_vectors[0] / (uint64_t)plan->width : 2,
                                        isomem_staging_vectors(plan->team->size, 1), &chunk);
    arguments->slice = chunk;
    return code;
}

static int plan_nvls(struct isomem_plan *plan, struct isomem_nvls_arguments *nvls) {
    struct isomem_allreduce_arguments *arguments = &nvls->allreduce;
    plan->kernel = kernel_allreduce_nvls;
    if (is_zero_copy_in_switch(plan)) {
        arguments->src = isomem_pointer((uintptr_t)arguments->src + (uint64_t)plan->src.multicast);
        arguments->dest = isomem_pointer((uintptr_t)arguments->dest + (uint64_t)plan->dest.multicast);
        plan_direct(plan, arguments);
        return SHMEMX_SUCCESS;
    }
    enum { SUMS_IN_FLIGHT = 4, BOXES = 2 };
    uint32_t columns = 0;
    isomem_plan_bulk_grid(plan, slice_of(plan), SHMEMX_MAX_THREADS);
    const int code =
        isomem_plan_chunks(plan, slice_of(plan), SUMS_IN_FLIGHT, BOXES * (uint64_t)plan->team->size, &columns);
    arguments->slice = columns;
    nvls->window = isomem_multicast_window(plan->request->team->gpu->scratch);
    nvls->one_step = arguments->bytes <= plan->profile->one_step_in_switch &&
                     slice_of(plan) <= arguments->slice * (uint64_t)plan->blocks * (uint64_t)plan->parts;
    return code;
}

static int plan_kernel(struct isomem_plan *plan, struct isomem_nvls_arguments *nvls) {
    struct isomem_allreduce_arguments *arguments = &nvls->allreduce;
    switch (plan->algorithm) {
    case SHMEMX_ALGORITHM_LAMPORT:
        plan_packets(plan, arguments, 1, kernel_allreduce_lamport, NULL);
        break;
    case SHMEMX_ALGORITHM_ONESHOT:
        plan_packets(plan, arguments, 1, NULL, kernel_allreduce_oneshot);
        break;
    case SHMEMX_ALGORITHM_TWOSHOT_LAMPORT:
        plan_packets(plan, arguments, 2, kernel_allreduce_twoshot_lamport, NULL);
        break;
    case SHMEMX_ALGORITHM_TWOSHOT_PACKET:
        plan_packets(plan, arguments, 2, NULL, kernel_allreduce_twoshot_packet);
        break;
    case SHMEMX_ALGORITHM_NVLS:
        return plan_nvls(plan, nvls);
    case SHMEMX_ALGORITHM_AUTO: /* these have been replaced or refused */
    case SHMEMX_ALGORITHM_BULK:
    case SHMEMX_ALGORITHM_HOST:
    case SHMEMX_ALGORITHM_FORCE_INT:
    case SHMEMX_ALGORITHM_TWOSHOT:
        plan->kernel =
            isomem_kernel_of_width(is_zero_copy(plan) ? kernel_allreduce_direct : kernel_allreduce_staged, plan->width);
        if (!is_zero_copy(plan))
            return plan_staged(plan, arguments);
        plan_direct(plan, arguments);
    }
    return SHMEMX_SUCCESS;
}

int isomem_gpu_allreduce(const struct isomem_request *request, shmemx_algorithm_t *ran) {
    struct isomem_plan plan;
    int code = isomem_plan_start(&plan, request);
    if (code || (code = isomem_plan_take_algorithm(&plan, obstacle)))
        return code;
    if (isomem_gpu_spans(request->team))
        return isomem_spanning->chunks(&plan, ISOMEM_COLLECTIVE_ALLREDUCE, ran);
    if (needs_general_kernel(request))
        plan.algorithm = SHMEMX_ALGORITHM_TWOSHOT;
    /* NVLS gives other bits than the rest, so tuning neither takes it nor takes it away. */
    const shmemx_algorithm_t built_in = built_in_choice(&plan);
    if (built_in != SHMEMX_ALGORITHM_NVLS)
        isomem_plan_take_tuned(&plan, ISOMEM_TUNED_ALLREDUCE, is_zero_copy(&plan), request->bytes);
    if (plan.algorithm == SHMEMX_ALGORITHM_AUTO)
        plan.algorithm = built_in;
    /* The other kernels take the last member alone. */
    struct isomem_nvls_arguments nvls = {
        .allreduce = {.dest = request->dest, .src = request->src, .bytes = request->bytes, .how = plan.how}};
    if (plan.algorithm == SHMEMX_ALGORITHM_TWOSHOT && (request->is_rooted || request->factor.is_given)) {
        code = plan_staged(&plan, &nvls.allreduce);
        /* Over a few steps latency counts, and the root's help with the sum is worth more than its load. */
        if (!code && !request->factor.is_given && plan.team->size > 2 && plan.has_many_steps)
            return isomem_plan_launch_reduce(&plan, ran);
        return code ? code
                    : isomem_plan_launch_general(&plan, ISOMEM_COLLECTIVE_ALLREDUCE, (uint32_t)nvls.allreduce.slice,
                                                 ran);
    }
    if (request->is_rooted && !request->dest)
        nvls.allreduce.dest = request->team->gpu->workspace;
    if ((code = plan_kernel(&plan, &nvls)))
        return code;
    return isomem_plan_launch(&plan, ISOMEM_COLLECTIVE_ALLREDUCE, request->nelems, &nvls.allreduce.launch,
                              plan.algorithm == SHMEMX_ALGORITHM_NVLS ? (const void *)&nvls : &nvls.allreduce, ran);
}
