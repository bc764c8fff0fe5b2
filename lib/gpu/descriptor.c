#include "descriptor.h"

#include "core/error.h"
#include "core/job.h"
#include "team.h"
#include <string.h>

int isomem_descriptor_upload(const struct isomem_team *team, const char *call) {
    const struct isomem_team_view *view = &team->gpu->view;
    const struct isomem_gpu_heap *heap = team->job->gpu_heap;
    struct isomem_descriptor descriptor = {.rank = view->rank,
                                           .size = view->size,
                                           .heap = heap->base,
                                           .heap_bytes = heap->bytes,
                                           .peer_atomics = team->job->gpus->native_atomics,
                                           .counters = view->counters,
                                           .header = view->header,
                                           .page = view->page};
    memcpy(descriptor.distance, view->distance, sizeof descriptor.distance);
    return isomem_device_copy(call, isomem_descriptor_of(team), &descriptor, sizeof descriptor);
}

static int find_ready(const char *call, shmem_team_t handle, struct isomem_team **team) {
    int code = isomem_team_find(call, handle, team);
    if (code || (code = isomem_team_check(*team)))
        return code;
    return isomem_require_scratch(*team, call);
}

int shmemx_internal_team_descriptor(const char *call, shmem_team_t team, const struct isomem_descriptor **descriptor) {
    struct isomem_team *found = NULL;
    const int code = find_ready(call, team, &found);
    if (code)
        return code;
    for (int rank = 0; rank < found->size && isomem_gpu_spans(found); rank++)
        if (!isomem_gpu_maps(found->job, found->pes[rank]))
            return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call,
                               "PE %d of team %s is on another machine; allowed a team on one machine", rank,
                               found->name);
    *descriptor = isomem_descriptor_of(found);
    return SHMEMX_SUCCESS;
}

int shmemx_internal_team_resident_blocks(const char *call, shmem_team_t team, int blocks_per_sm, int *blocks) {
    struct isomem_team *found = NULL;
    const int code = find_ready(call, team, &found);
    if (!code)
        *blocks = isomem_resident_blocks(blocks_per_sm);
    return code;
}
