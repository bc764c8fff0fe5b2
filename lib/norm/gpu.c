/* Chooses the fused norm's kernels and their grids.
 *
 * Two PEs need one kernel. More take two, of which the second starts early and waits: a row's norm needs one SM, and
 * its packets are faster spread over several. */
#include "arguments.h"
#include "coll/gpu/plan.h"
#include "core/error.h"
#include "norm/norm.h"

#define USE_NORM_KERNELS(name)                                                                                         \
    ISOMEM_USE_KERNEL(norm, norm_##name);                                                                              \
    ISOMEM_USE_KERNEL(norm, norm_##name##_any)
USE_NORM_KERNELS(pair);
USE_NORM_KERNELS(pulling_pair);
USE_NORM_KERNELS(of_buffer);
USE_NORM_KERNELS(of_outboxes);
ISOMEM_USE_KERNELS_BY_WIDTH(norm, norm_sum);

#define KERNEL_FOR(arguments, name) (is_regular(arguments) ? kernel_norm_##name : kernel_norm_##name##_any)

enum { WARP = ISOMEM_WARP_THREADS, WAVES = 64, HALF_AN_SM = ISOMEM_NORM_MOST_THREADS / 2 };

static bool is_regular(const struct isomem_norm_arguments *arguments) {
    const struct isomem_norm *norm = &arguments->norm;
    const uintptr_t addresses = (uintptr_t)arguments->src | (uintptr_t)norm->weight | (uintptr_t)norm->residual |
                                (uintptr_t)norm->residual_out | (uintptr_t)norm->dest | (uintptr_t)norm->quantized;
    return (addresses | norm->row_bytes) % 16 == 0 && norm->row_vectors <= ISOMEM_NORM_DEPTH * arguments->group_threads;
}

/* A group has a thread for each tile of a row if it can. Blocks come before further groups. Returns the blocks. */
static int plan_groups(struct isomem_norm_arguments *arguments, uint64_t most_blocks, uint64_t usual_threads,
                       uint64_t most_threads) {
    const struct isomem_norm *norm = &arguments->norm;
    const uint64_t in_group =
        isomem_clamp(isomem_round_up(isomem_divide_up(norm->row_vectors, ISOMEM_NORM_DEPTH), WARP), WARP, most_threads);
    const uint64_t most_groups = isomem_clamp(usual_threads / in_group, 1, ISOMEM_NORM_MOST_GROUPS);
    const uint64_t groups = isomem_clamp(isomem_divide_up(norm->rows, most_blocks), 1, most_groups);
    const uint64_t turns = isomem_clamp(isomem_divide_up(norm->rows, most_blocks * groups), 1, UINT32_MAX);
    arguments->groups = (uint32_t)groups;
    arguments->group_threads = (uint32_t)in_group;
    arguments->group_inverse = (uint32_t)isomem_divide_up(1 << 16, in_group / WARP);
    return (int)isomem_clamp(isomem_divide_up(norm->rows, turns * groups), 1, most_blocks);
}

/* From the buffer src, or with none from the outboxes. The GPU deals the blocks to whichever SMs are free. After
 * packets they may start before a peer's blocks have, so on a shared GPU they then take only half of this PE's share.
 */
static int normalize(const struct isomem_request *request, struct isomem_norm_arguments arguments) {
    const struct isomem_sharing *sharing = &request->team->gpu->sharing;
    const bool leaves_room =
        sharing->sharers > 1 && arguments.src && request->team->size > 1 && !isomem_gpu_spans(request->team);
    const int blocks = leaves_room ? plan_groups(&arguments, (uint64_t)sharing->sms, HALF_AN_SM, HALF_AN_SM)
                                   : plan_groups(&arguments, (uint64_t)sharing->sms * WAVES, ISOMEM_BULK_THREADS,
                                                 ISOMEM_NORM_MOST_THREADS);
    arguments.follows_sum = request->team->size > 1;
    arguments.launch = (struct isomem_launch){
        .signature = {.blocks = (uint16_t)blocks, .threads = (uint16_t)(arguments.groups * arguments.group_threads)}};
    return isomem_enqueue(request->call, request->team, request->stream,
                          arguments.src ? KERNEL_FOR(&arguments, of_buffer) : KERNEL_FOR(&arguments, of_outboxes),
                          &arguments.launch, &arguments);
}

/* An allreduce, into the team's workspace some rows at a time. Between machines it takes them all at once if there is a
 * dest: there nothing is written if the PEs disagree. */
static int reduce_and_normalize(const struct isomem_plan *plan, const struct isomem_norm *norm,
                                shmemx_algorithm_t *ran) {
    struct isomem_request sum = *plan->request;
    const struct isomem_gpu_team *gpu = sum.team->gpu;
    const bool at_once = !norm->rows || (isomem_gpu_spans(sum.team) && norm->dest);
    const size_t batch = at_once ? norm->rows : gpu->workspace_bytes / norm->row_bytes;
    sum.dest = at_once ? norm->dest : gpu->workspace;
    sum.dest_kind = ISOMEM_ORDINARY;
    sum.options.algorithm = plan->algorithm;
    for (size_t first = 0;; sum.src = (const char *)sum.src + sum.bytes) {
        const struct isomem_norm part = isomem_norm_rows(norm, first, isomem_smaller(batch, norm->rows - first));
        sum.nelems = (size_t)part.rows * norm->hidden;
        sum.bytes = (size_t)part.rows * norm->row_bytes;
        int code = isomem_gpu_allreduce(&sum, ran);
        if (code || (code = normalize(&sum, (struct isomem_norm_arguments){.norm = part, .src = sum.dest})) ||
            (first += batch) >= norm->rows)
            return code;
    }
}

/* Into the outboxes, as many rows at a time as the bulk scratch holds. */
static int scatter_and_normalize(struct isomem_plan *plan, const struct isomem_norm *norm, bool pulls,
                                 shmemx_algorithm_t *ran) {
    const int npes = plan->team->size;
    const uint64_t room =
        isomem_smaller(plan->team->bulk_bytes / 16 / (uint64_t)(pulls ? 1 : npes + 1) / WARP * WARP * (uint64_t)npes,
                       ISOMEM_LONGEST_RUN / 2);
    const uint64_t most = room / isomem_clamp(norm->row_vectors, 1, UINT32_MAX);
    const uint64_t batch = isomem_divide_up(norm->rows, isomem_divide_up(norm->rows, most));
    struct isomem_norm_arguments arguments = {.src = plan->request->src, .how = plan->how};
    plan->kernel = isomem_kernel_of_width(kernel_norm_sum, plan->width);
    for (size_t first = 0;; arguments.src += batch * norm->row_bytes) {
        arguments.norm = isomem_norm_rows(norm, first, isomem_smaller(batch, norm->rows - first));
        const uint64_t columns = isomem_columns_of((uint64_t)arguments.norm.rows * norm->row_vectors, npes);
        isomem_plan_bulk_grid(plan, pulls ? columns : columns * 2, SHMEMX_MAX_THREADS);
        arguments.slices = (struct isomem_norm_slices){isomem_inverse_of(npes), (uint32_t)columns,
                                                       (uint32_t)isomem_columns_of(columns, plan->blocks), pulls};
        int code = isomem_plan_launch(plan, ISOMEM_COLLECTIVE_ALLREDUCE_RMSNORM, 0, &arguments.launch, &arguments, ran);
        if (code ||
            (code = normalize(plan->request,
                              (struct isomem_norm_arguments){.norm = arguments.norm, .slices = arguments.slices})) ||
            (first += batch) >= norm->rows)
            return code;
    }
}

/* The norm is work of the model, for which a kernel of its own would have every SM. So this one is not held to the few
 * that SHMEMX_MAX_SMS gives a collective, unless its waiting blocks could keep a peer from running. */
static int run_pair(struct isomem_plan *plan, const struct isomem_norm *norm, shmemx_algorithm_t *ran) {
    const struct isomem_sharing *sharing = &plan->request->team->gpu->sharing;
    struct isomem_norm_arguments arguments = {.norm = *norm, .src = plan->request->src};
    const size_t share = isomem_smaller((size_t)(sharing->contended ? sharing->max_blocks : sharing->sms),
                                        (size_t)plan->profile->polling_blocks);
    const uint64_t threads =
        sharing->confined ? HALF_AN_SM : ISOMEM_NORM_MOST_THREADS; /* MPS may give both the same SMs */
    const uint64_t blocks = isomem_clamp(plan->wanted_blocks ? (size_t)plan->wanted_blocks : share, 1,
                                         ISOMEM_MAX_CHANNELS / ISOMEM_NORM_MOST_GROUPS);
    plan->blocks = plan_groups(&arguments, blocks, threads, threads);
    plan->parts = (int)arguments.groups;
    plan->threads = (int)(arguments.groups * arguments.group_threads);
    plan->in_packets = plan->algorithm == SHMEMX_ALGORITHM_LAMPORT;
    plan->kernel = plan->in_packets ? KERNEL_FOR(&arguments, pair) : KERNEL_FOR(&arguments, pulling_pair);
    if (plan->in_packets &&
        (uint64_t)plan->threads < (2 * plan->blocks <= sharing->sms ? ISOMEM_NORM_MOST_THREADS : threads))
        plan->threads += WARP;
    return isomem_plan_launch(plan, ISOMEM_COLLECTIVE_ALLREDUCE_RMSNORM, 0, &arguments.launch, &arguments, ran);
}

static const char *obstacle(const struct isomem_request *request, shmemx_algorithm_t algorithm) {
    (void)request;
    return algorithm == SHMEMX_ALGORITHM_LAMPORT || algorithm == SHMEMX_ALGORITHM_TWOSHOT_LAMPORT ||
                   algorithm == SHMEMX_ALGORITHM_TWOSHOT
               ? NULL
               : "the fused norm has lamport, twoshot-lamport and twoshot";
}

int isomem_gpu_norm(const struct isomem_norm_call *call, shmemx_algorithm_t *ran) {
    const struct isomem_norm *norm = &call->norm;
    struct isomem_request request = call->request;
    struct isomem_plan plan;
    request.part_of = &call->signature;
    int code = isomem_plan_start(&plan, &request);
    if (code || (code = isomem_plan_take_algorithm(&plan, obstacle)))
        return code;
    if (isomem_gpu_spans(request.team))
        return reduce_and_normalize(&plan, norm, ran);
    const int npes = plan.team->size;
    const bool can_pull = isomem_is_symmetric(plan.src) && (plan.src.offset | norm->row_bytes) % 16 == 0;
    isomem_plan_take_tuned(&plan, ISOMEM_TUNED_ALLREDUCE_RMSNORM, can_pull, request.bytes);
    request.options.blocks = plan.wanted_blocks;
    plan.wanted_threads = 0;
    if (plan.algorithm == SHMEMX_ALGORITHM_AUTO)
        plan.algorithm =
            request.bytes > plan.profile->norm[can_pull] ? SHMEMX_ALGORITHM_TWOSHOT : isomem_plan_hops(&plan);
    if (npes == 1) {
        *ran = plan.algorithm;
        return norm->rows ? normalize(&request, (struct isomem_norm_arguments){.norm = *norm, .src = request.src})
                          : SHMEMX_SUCCESS;
    }
    if (plan.algorithm == SHMEMX_ALGORITHM_TWOSHOT)
        return npes == 2 && can_pull && !call->overwrites_src ? run_pair(&plan, norm, ran)
                                                              : scatter_and_normalize(&plan, norm, can_pull, ran);
    const bool fits = (uint64_t)norm->rows * norm->row_vectors <= plan.team->packet_row;
    return npes == 2 && plan.algorithm == SHMEMX_ALGORITHM_LAMPORT && fits ? run_pair(&plan, norm, ran)
                                                                           : reduce_and_normalize(&plan, norm, ran);
}
