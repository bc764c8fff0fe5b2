/* Makes a reduce of an allreduce, and launches the reductions that have a root or a factor. */
#include "plan.h"

ISOMEM_USE_KERNELS_BY_WIDTH(rooted, reduce);
ISOMEM_USE_KERNELS_BY_WIDTH(rooted, allreduce_general);
ISOMEM_USE_KERNELS_BY_WIDTH(rooted, reduce_scatter_general);

/* The PEs cannot know whether the root's dest is symmetric, so the buffers count as ordinary. */
int isomem_gpu_reduce(const struct isomem_request *given, shmemx_algorithm_t *ran) {
    const struct isomem_signature signature = isomem_reduce_signature(given);
    struct isomem_request request = *given;
    request.part_of = &signature;
    request.src_kind = request.dest_kind = ISOMEM_ORDINARY;
    request.is_rooted = true;
    return isomem_gpu_allreduce(&request, ran);
}

static int launch(struct isomem_plan *plan, const cu_function *kernels, enum isomem_collective collective,
                  uint32_t piece, shmemx_algorithm_t *ran) {
    const struct isomem_request *request = plan->request;
    struct isomem_general_arguments arguments = {.dest = request->dest,
                                                 .src = request->src,
                                                 .bytes = request->bytes,
                                                 .piece = piece,
                                                 .how = plan->how,
                                                 .factor = request->factor};
    plan->kernel = isomem_kernel_of_width(kernels, plan->width);
    return isomem_plan_launch(plan, collective, request->nelems, &arguments.launch, &arguments, ran);
}

int isomem_plan_launch_general(struct isomem_plan *plan, enum isomem_collective collective, uint32_t piece,
                               shmemx_algorithm_t *ran) {
    return launch(plan,
                  collective == ISOMEM_COLLECTIVE_ALLREDUCE ? kernel_allreduce_general : kernel_reduce_scatter_general,
                  collective, piece, ran);
}

int isomem_plan_launch_reduce(struct isomem_plan *plan, shmemx_algorithm_t *ran) {
    const uint64_t owners = (uint64_t)plan->team->size - 1;
    const uint64_t vectors = isomem_divide_up(plan->request->bytes, 16 * owners);
    const uint64_t in_flight = isomem_divide_up(plan->profile->staged_vectors[1], owners);
    uint32_t chunk = 0;
    isomem_plan_bulk_grid(plan, vectors, ISOMEM_BULK_THREADS);
    const int code = isomem_plan_chunks(plan, vectors, in_flight, 2 * (owners + 1), &chunk);
    return code ? code : launch(plan, kernel_reduce, ISOMEM_COLLECTIVE_REDUCE, chunk, ran);
}
