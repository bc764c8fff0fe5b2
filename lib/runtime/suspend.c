/* A team gives the memory of its scratch back and keeps the addresses, so that its graphs stay good. */
#include "attach.h"
#include "feature_list.h"
#include "gpu/team.h"
#include <shmem/gpu.h>

static int check(const struct isomem_team *team, const char *call) {
    const char *why = team->handle == SHMEM_TEAM_WORLD || team->handle == SHMEM_TEAM_SHARED
                          ? "device calls use a predefined team's scratch at any time"
                      : !team->job->gpu_heap->provider->map ? "only the vmm heap can give memory back"
                      : team->gpu->scratch->multicast       ? "with SHMEMX_NVLS its multicast address would change"
                                                            : NULL;
    return why ? isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "team %s cannot be suspended: %s", team->name, why)
               : SHMEMX_SUCCESS;
}

static int suspend(struct isomem_team *team, const char *call) {
    int code = check(team, call);
    if (code)
        return code;
    isomem_await_team(team);
    code = isomem_team_agree(team, call, SHMEMX_SUCCESS); /* the peers' kernels have ended too */
    ISOMEM_FOR_FEATURES_WITH(suspend_team) { code = code ? code : (*feature)->suspend_team(team, call); }
    if (code)
        return code;
    isomem_gpu_team_withdraw(team);
    team->job->gpu_heap->provider->unmap(team->gpu->scratch);
    team->gpu->suspended = true;
    /* A PE's memory is free only once every other has unmapped it. */
    return isomem_team_agree(team, call, SHMEMX_SUCCESS);
}

static int resume(struct isomem_team *team, const char *call) {
    const struct isomem_provider *provider = team->job->gpu_heap->provider;
    int code = provider->map(team->gpu->scratch, call);
    if (!code) {
        code = isomem_gpu_team_reset(team, call);
        ISOMEM_FOR_FEATURES_WITH(resume_team) { code = code ? code : (*feature)->resume_team(team, call); }
        code = isomem_team_agree(team, call, code);
    }
    if (code) {
        isomem_gpu_team_withdraw(team);
        provider->unmap(team->gpu->scratch);
    }
    team->gpu->suspended = code;
    return code;
}

static int change(const char *call, shmem_team_t handle, bool suspends) {
    struct isomem_team *team = NULL;
    int code = isomem_team_find(call, handle, &team);
    if (code || (code = isomem_team_check(team)) || (code = isomem_require_gpu(team->job, call)) ||
        team->gpu->suspended == suspends)
        return code;
    cu_context previous = isomem_device_enter();
    code = suspends ? suspend(team, call) : resume(team, call);
    isomem_device_leave(previous);
    return code;
}

int shmemx_team_suspend(shmem_team_t team) { return change(__func__, team, true); }

int shmemx_team_resume(shmem_team_t team) { return change(__func__, team, false); }
