/* The life of the threads that serve other machines, and of the memory of a team that spans several. */
#include "core/error.h"
#include "gpu/feature.h"
#include "remote.h"
#include <stdlib.h>

static int add_team(struct isomem_team *team, const char *call) {
    if (!isomem_gpu_spans(team))
        return SHMEMX_SUCCESS;
    struct isomem_remote_team *remote = team->gpu->remote = calloc(1, sizeof *remote);
    int code = isomem_team_agree(team, call, remote ? SHMEMX_SUCCESS : isomem_fail_errno(call, "calloc"));
    if (code)
        return code;
    isomem_lane_of(team, ISOMEM_LANE_GPU_MACHINE)->gpu = team->gpu;
    if (team == isomem_team_world() && (code = isomem_direct_decide(team, call)))
        return code;
    code = isomem_channels_open(team, call);
    return isomem_team_agree(team, call, code ? code : isomem_worker_start(team, call));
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
    isomem_channels_close(remote);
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
