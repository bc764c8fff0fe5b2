/* A long call on shareable memory needs no staging if every PE passes the same place of its aliases. The hosts cannot
 * ask each other, so a kernel votes, and of the two launches behind it only one runs. A PE with other buffers makes the
 * usual single launch, whose signature counts as a vote against. */
#include "gpu/heap/aliases.h"
#include "plan.h"

ISOMEM_USE_KERNEL(service, vote);

static struct isomem_buffer_kind kind_at(const struct isomem_team *team, const char *alias) {
    return (struct isomem_buffer_kind){.offset = (uint64_t)(alias - team->job->gpu_heap->base)};
}

/* A kernel must not use both addresses of the same bytes, so a part that is in place moves with the whole. */
static char *moved_with(const void *part, const void *whole, size_t bytes, char *alias) {
    const uintptr_t place = (uintptr_t)part - (uintptr_t)whole;
    return place < bytes ? alias + place : (char *)part;
}

/* Only the buffers that peers reach count as symmetric. */
static bool use_aliases(struct isomem_request *request, enum isomem_collective collective) {
    const struct isomem_team *team = request->team;
    const bool has_parts = collective != ISOMEM_COLLECTIVE_ALLREDUCE;
    const size_t bytes = request->bytes * (has_parts ? (size_t)team->size : 1);
    const bool is_read = collective != ISOMEM_COLLECTIVE_ALLGATHER;
    const bool is_written = collective != ISOMEM_COLLECTIVE_REDUCE_SCATTER;
    if (bytes < team->gpu->profile.long_call || team->gpu->profile.stages_all)
        return false;
    char *src = is_read ? isomem_alias_of(team, request->src, bytes) : NULL;
    char *dest = is_written ? isomem_alias_of(team, request->dest, bytes) : NULL;
    if ((is_read && !src) || (is_written && !dest))
        return false;
    request->src_kind = is_read ? kind_at(team, src) : ISOMEM_ORDINARY;
    request->dest_kind = is_written ? kind_at(team, dest) : ISOMEM_ORDINARY;
    src = is_read ? src : moved_with(request->src, request->dest, bytes, dest);
    request->dest = is_written ? dest : moved_with(request->dest, request->src, bytes, src);
    request->src = src;
    return true;
}

int isomem_plan_try_aliases(const struct isomem_plan *plan, struct isomem_launch *staged) {
    const enum isomem_collective collective = staged->signature.collective;
    const struct isomem_request *given = plan->request;
    int (*const enqueue)(const struct isomem_request *, shmemx_algorithm_t *) =
        collective == ISOMEM_COLLECTIVE_ALLREDUCE        ? isomem_gpu_allreduce
        : collective == ISOMEM_COLLECTIVE_ALLGATHER      ? isomem_gpu_allgather
        : collective == ISOMEM_COLLECTIVE_REDUCE_SCATTER ? isomem_gpu_reduce_scatter
                                                         : NULL;
    const bool is_staged = plan->algorithm == SHMEMX_ALGORITHM_TWOSHOT || plan->algorithm == SHMEMX_ALGORITHM_BULK;
    if (!enqueue || !is_staged || given->condition || given->part_of || given->factor.is_given)
        return SHMEMX_SUCCESS;
    struct isomem_request direct = *given;
    if (!use_aliases(&direct, collective))
        return SHMEMX_SUCCESS;
    direct.options.algorithm = plan->algorithm; /* only the bulk kernels look at the vote */
    direct.condition = ISOMEM_IF_AGREED;
    staged->condition = ISOMEM_UNLESS_AGREED;
    struct isomem_vote_arguments vote = {direct.src_kind.offset,
                                         direct.dest_kind.offset,
                                         staged->signature,
                                         {.signature = {.blocks = 1, .threads = ISOMEM_WARP_THREADS}}};
    const int code = isomem_enqueue(given->call, given->team, given->stream, kernel_vote, &vote.launch, &vote);
    return code ? code : enqueue(&direct, NULL);
}
