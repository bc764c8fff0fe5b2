/* Chooses the algorithm and grid of a broadcast and an alltoall. Their PEs need not agree on what is symmetric. */
#include "gpu/heap/aliases.h"
#include "plan.h"

ISOMEM_USE_KERNEL(moves, broadcast_lamport);
ISOMEM_USE_KERNEL(moves, broadcast_bulk);
ISOMEM_USE_KERNEL(moves, alltoall_lamport);
ISOMEM_USE_KERNEL(moves, alltoall_bulk);

static bool fits_packets(const struct isomem_request *request) {
    return request->bytes <= 16 * (uint64_t)request->team->gpu->view.packet_row;
}

static const char *alltoall_obstacle(const struct isomem_request *request, shmemx_algorithm_t algorithm) {
    (void)request;
    return algorithm == SHMEMX_ALGORITHM_LAMPORT || algorithm == SHMEMX_ALGORITHM_BULK
               ? NULL
               : "this collective has lamport and bulk";
}

static const char *broadcast_obstacle(const struct isomem_request *request, shmemx_algorithm_t algorithm) {
    if (algorithm == SHMEMX_ALGORITHM_LAMPORT && !fits_packets(request) && !isomem_gpu_spans(request->team))
        return "a broadcast in packets must fit the scratch's packet area";
    return alltoall_obstacle(request, algorithm);
}

static const char *offer(const struct isomem_team *team, const void *buffer, size_t bytes,
                         struct isomem_buffer_kind kind) {
    return (uintptr_t)buffer % 16 ? NULL : isomem_address_for_peers(team, buffer, bytes, isomem_peers_map(kind));
}

/* The larger buffer has `parts` times the request's bytes. A step of the staged form takes `copies` of a chunk. */
static int plan_bulk(struct isomem_plan *plan, struct isomem_move_arguments *arguments, size_t parts, size_t copies) {
    const struct isomem_request *request = plan->request;
    const size_t whole = request->bytes * parts;
    isomem_plan_bulk_grid(plan, whole / 32, SHMEMX_MAX_THREADS);
    if ((arguments->swaps_offers =
             plan->team->size > 1 && !plan->profile->stages_all && whole >= plan->profile->offered)) {
        arguments->offered_src = offer(request->team, request->src, whole, request->src_kind);
        arguments->offered_dest = offer(request->team, request->dest, whole, request->dest_kind);
    }
    const int code =
        isomem_plan_chunks(plan, isomem_divide_up(request->bytes, 16),
                           isomem_divide_up(plan->profile->staged_vectors[1], parts), copies, &arguments->chunk);
    arguments->chunk *= 16;
    return code;
}

static int launch(struct isomem_plan *plan, enum isomem_collective collective, shmemx_algorithm_t *ran) {
    const struct isomem_request *request = plan->request;
    const bool has_parts = collective == ISOMEM_COLLECTIVE_ALLTOALL;
    const size_t parts = has_parts ? (size_t)plan->team->size : 1;
    struct isomem_move_arguments arguments = {
        .dest = request->dest, .src = request->src, .bytes = request->bytes, .root = (int16_t)request->root};
    int code = SHMEMX_SUCCESS;
    if (plan->algorithm == SHMEMX_ALGORITHM_LAMPORT) {
        plan->kernel = has_parts ? kernel_alltoall_lamport : kernel_broadcast_lamport;
        isomem_plan_packet_grid(plan, isomem_divide_up(request->bytes, 16));
    } else {
        plan->kernel = has_parts ? kernel_alltoall_bulk : kernel_broadcast_bulk;
        code = plan_bulk(plan, &arguments, parts, 2 * parts);
    }
    return code ? code : isomem_plan_launch(plan, collective, request->bytes, &arguments.launch, &arguments, ran);
}

int isomem_gpu_broadcast(const struct isomem_request *given, shmemx_algorithm_t *ran) {
    const struct isomem_signature signature = isomem_broadcast_signature(given);
    struct isomem_request request = *given;
    struct isomem_plan plan;
    request.part_of = &signature;
    int code = isomem_plan_start(&plan, &request);
    if (code || (code = isomem_plan_take_algorithm(&plan, broadcast_obstacle)))
        return code;
    const bool is_short = !isomem_gpu_spans(request.team) && fits_packets(&request) &&
                          request.bytes * (uint64_t)(plan.team->size - 1) <= plan.profile->broadcast;
    if (plan.algorithm == SHMEMX_ALGORITHM_AUTO)
        plan.algorithm = is_short ? SHMEMX_ALGORITHM_LAMPORT : SHMEMX_ALGORITHM_BULK;
    if (isomem_gpu_spans(request.team))
        return *ran = plan.algorithm, isomem_spanning->broadcast(&plan);
    return launch(&plan, ISOMEM_COLLECTIVE_BROADCAST, ran);
}

int isomem_gpu_alltoall(const struct isomem_request *request, shmemx_algorithm_t *ran) {
    struct isomem_plan plan;
    int code = isomem_plan_start(&plan, request);
    if (code || (code = isomem_plan_take_algorithm(&plan, alltoall_obstacle)))
        return code;
    plan.src = plan.dest = ISOMEM_ORDINARY;
    const bool is_short =
        !isomem_gpu_spans(request->team) && request->bytes <= plan.profile->alltoall / (uint32_t)plan.team->size;
    if (plan.algorithm == SHMEMX_ALGORITHM_AUTO)
        plan.algorithm = is_short ? SHMEMX_ALGORITHM_LAMPORT : SHMEMX_ALGORITHM_BULK;
    if (isomem_gpu_spans(request->team))
        return *ran = plan.algorithm, isomem_spanning->alltoall(&plan);
    return launch(&plan, ISOMEM_COLLECTIVE_ALLTOALL, ran);
}
