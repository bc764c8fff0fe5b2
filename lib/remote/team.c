/* The life of the threads that serve other machines, and of the memory of a team that spans several. */
#include "core/error.h"
#include "gpu/feature.h"
#include "remote.h"
#include <stdlib.h>

enum { SCRATCH_PER_SHARE = 16, LEAST_CELL = 4096 };

static int create(struct isomem_team *team, const char *call) {
    struct isomem_gpu_team *gpu = team->gpu;
    struct isomem_team *machine = isomem_lane_of(team, ISOMEM_LANE_GPU_MACHINE);
    struct isomem_remote_team *remote = gpu->remote = calloc(1, sizeof *remote);
    if (!remote)
        return isomem_fail_errno(call, "calloc");
    machine->gpu = gpu;
    remote->share_bytes = isomem_clamp(gpu->scratch_bytes / SCRATCH_PER_SHARE,
                                       (size_t)team->layout->widest_share * LEAST_CELL, isomem_network_profile.chunk);
    const size_t cell_bytes = remote->share_bytes * (size_t)machine->size;
    cu_address cells = 0;
    int code = ISOMEM_CUDA(call, cuMemAlloc, &cells, cell_bytes);
    remote->cells = isomem_pointer(cells);
    if (code || (code = isomem_device_zero(call, remote->cells, cell_bytes)) ||
        (code = isomem_pinned_allocate(call, ISOMEM_SHARES * remote->share_bytes, &remote->shares)))
        return code;
    return isomem_worker_start(team, call);
}

static int add_team(struct isomem_team *team, const char *call) {
    return isomem_gpu_spans(team) ? isomem_team_agree(team, call, create(team, call)) : SHMEMX_SUCCESS;
}

/* Only the world has one-sided operations. */
static void drain_inbound(const struct isomem_team *team) {
    if (!team->job->alone)
        isomem_inbound_drain();
}

static void remove_team(struct isomem_team *team) {
    struct isomem_remote_team *remote = team->gpu->remote;
    drain_inbound(team);
    if (!remote)
        return;
    isomem_worker_stop(team);
    isomem_pinned_free(&remote->shares);
    if (remote->cells)
        isomem_cuda.cuMemFree((uintptr_t)remote->cells);
    isomem_lane_of(team, ISOMEM_LANE_GPU_MACHINE)->gpu = NULL;
    free(remote);
}

/* After an error, no quiet of the peers has seen to this. */
static void await_threads(const struct isomem_team *team) {
    isomem_worker_await_idle(team);
    drain_inbound(team);
}

static int start(struct isomem_job *job, const char *call) {
    static const struct isomem_spanning spanning = {isomem_remote_enqueue_chunks, isomem_remote_enqueue_alltoallv,
                                                    isomem_remote_enqueue_alltoall, isomem_remote_enqueue_broadcast,
                                                    isomem_remote_enqueue_whole};
    if (!isomem_gpus_are_spread(job))
        return SHMEMX_SUCCESS;
    isomem_spanning = &spanning;
    job->gpu_heap->before_free = await_threads;
    const int code = job->alone ? SHMEMX_SUCCESS : isomem_inbound_open(call);
    return code ? code : isomem_proxy_add_job(job, call);
}

static void stop(const struct isomem_job *job) {
    if (isomem_gpus_are_spread(job) && !job->alone)
        isomem_inbound_close();
    isomem_proxy_remove_job(job);
}

const struct isomem_feature isomem_remote_feature = {
    .start = start, .stop = stop, .close = isomem_proxy_close, .add_team = add_team, .remove_team = remove_team};
