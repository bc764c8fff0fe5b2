#include "fabric.h"

#include "core/error.h"
#include "core/job.h"
#include "core/settings.h"
#include "device.h"
#include "nvml.h"
#include <string.h>

struct member {
    struct isomem_nvlink_domain domain;
    bool has_domain, wants_fabric;
};

/* Empty if there is none. */
static void find_obstacle(const struct isomem_job *job, const struct member *all, struct isomem_text *why) {
    for (int pe = 0; pe < job->n_pes && !why->length; pe++)
        if (!all[pe].has_domain)
            isomem_add_text(why, "PE %d's GPU is in no NVLink domain of several machines", pe);
        else if (memcmp(&all[pe].domain, &all->domain, sizeof all->domain) != 0)
            isomem_add_text(why, "the GPUs of PEs 0 and %d are in different NVLink domains", pe);
    if (!why->length && job->n_pes > ISOMEM_MAX_GPU_PES)
        isomem_add_text(why, "the job has %d PEs, and at most %d can map each other", job->n_pes, ISOMEM_MAX_GPU_PES);
}

int isomem_fabric_is_offered(const struct isomem_job *job, const char *call, bool *offered) {
    static atomic_bool has_advised;
    const int heap = isomem_settings.gpu_heap;
    struct member mine, all[ISOMEM_MAX_ATTACHED_PES];
    *offered = false;
    if (heap != ISOMEM_GPU_HEAP_AUTO && heap != ISOMEM_GPU_HEAP_VMM)
        return SHMEMX_SUCCESS;
    memset(&mine, 0, sizeof mine);
    mine.wants_fabric = isomem_settings.fabric;
    mine.has_domain = isomem_gpu_attribute(CU_ATTRIBUTE_FABRIC_HANDLES, isomem_device.ordinal) &&
                      isomem_nvml_find_domain(isomem_device.own->bus_id, &mine.domain);
    const int code = isomem_team_exchange(job->team, call, &mine, all, sizeof mine);
    if (code)
        return code;
    for (int pe = 1; pe < job->n_pes; pe++)
        if (all[pe].wants_fabric != all->wants_fabric)
            return isomem_fail(SHMEMX_ERROR_MISMATCH, call,
                               "SHMEMX_FABRIC must be the same on every PE, but differs between PE 0 and PE %d", pe);
    struct isomem_text why = {{0}, 0};
    find_obstacle(job, all, &why);
    *offered = mine.wants_fabric && !why.length;
    if (job->my_pe == 0 && mine.wants_fabric && why.length)
        isomem_warn(call, "SHMEMX_FABRIC has no effect, since %s", why.at);
    else if (job->my_pe == 0 && !mine.wants_fabric && !why.length && !atomic_exchange(&has_advised, true))
        isomem_warn(call, "the job's machines share an NVLink domain, which only SHMEMX_FABRIC=1 uses");
    return SHMEMX_SUCCESS;
}
