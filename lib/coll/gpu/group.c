/* Puts short collectives that follow each other into one launch. */
#include "plan.h"

ISOMEM_USE_KERNEL(group, group);

static uint32_t columns_of(const struct isomem_request *request) {
    return (uint32_t)isomem_divide_up(request->bytes, 16);
}

size_t isomem_gpu_count_grouped(const struct isomem_grouped_request *requests, size_t count) {
    const struct isomem_team *team = requests->request.team;
    const struct isomem_profile *profile = &team->gpu->profile;
    size_t room = isomem_smaller(team->gpu->view.packet_row, profile->grouped[1] / 16), taken = 0;
    for (; taken < count && taken < ISOMEM_MOST_GROUPED && !isomem_gpu_spans(team); taken++) {
        const struct isomem_request *request = &requests[taken].request;
        if (requests[taken].has_options || requests[taken].kind == SHMEMX_CALL_ALLTOALL ||
            request->bytes > profile->grouped[0] || columns_of(request) > room)
            break;
        room -= columns_of(request);
    }
    return taken;
}

int isomem_gpu_group(const char *call, const struct isomem_grouped_request *requests, size_t count) {
    struct isomem_group_arguments arguments = {.count = (uint32_t)count};
    struct isomem_signature signature = {.collective = ISOMEM_COLLECTIVE_GROUP, .count = count};
    struct isomem_request whole = {
        .call = call, .team = requests->request.team, .stream = requests->request.stream, .part_of = &signature};
    uint32_t columns = 0;
    for (size_t i = 0; i < count; i++) {
        const struct isomem_request *request = &requests[i].request;
        const uint64_t fields[] = {signature.src,  requests[i].kind, request->bytes,
                                   request->dtype, request->op,      (uint64_t)request->root};
        signature.src = isomem_hash(fields, sizeof fields) >> 1;
        signature.dest = whole.bytes += request->bytes;
        arguments.calls[i] = (struct isomem_grouped_call){
            request->dest,
            request->src,
            (uint32_t)request->bytes,
            columns += columns_of(request),
            isomem_describe_reduction(request->dtype, request->op, false, whole.team->size),
            (uint8_t)requests[i].kind,
            (uint8_t)request->root};
    }
    struct isomem_plan plan;
    const int code = isomem_plan_start(&plan, &whole);
    if (code)
        return code;
    plan.algorithm = SHMEMX_ALGORITHM_LAMPORT;
    plan.kernel = kernel_group;
    isomem_plan_packet_grid(&plan, columns);
    return isomem_plan_launch(&plan, ISOMEM_COLLECTIVE_GROUP, count, &arguments.launch, &arguments, NULL);
}
