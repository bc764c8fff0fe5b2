/* What the PEs learn of each other's GPUs. */
#include "bootstrap/placement.h"
#include "core/error.h"
#include "core/job.h"
#include "core/settings.h"
#include "device.h"
#include "gpu/sharing.h"
#include "links.h"
#include "visibility.h"
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* An attribute that an older driver does not know counts as 0. */
static int attribute(int which) {
    int value = 0;
    return isomem_cuda.cuDeviceGetAttribute(&value, which, isomem_device.ordinal) == CU_OK ? value : 0;
}

static int describe_self(const char *call, struct isomem_gpu_facts *facts) {
    const int ordinal = isomem_device.ordinal;
    size_t memory = 0;
    int code = ISOMEM_CUDA(call, cuDeviceGetUuid, &facts->uuid, ordinal);
    if (code || (code = ISOMEM_CUDA(call, cuDeviceGetPCIBusId, facts->bus_id, sizeof facts->bus_id, ordinal)) ||
        (code = ISOMEM_CUDA(call, cuDeviceTotalMem, &memory, ordinal)) ||
        (code = ISOMEM_CUDA(call, cuDeviceGetAttribute, &facts->sms, CU_ATTRIBUTE_SM_COUNT, ordinal)))
        return code;
    facts->memory = memory;
    isomem_detect_mps(facts);
    facts->max_sms = isomem_settings.max_sms;
    facts->major = attribute(CU_ATTRIBUTE_MAJOR);
    isomem_device.clusters = attribute(CU_ATTRIBUTE_CLUSTERS);
    facts->wgmma = isomem_device.wgmma;
    facts->vmm = attribute(CU_ATTRIBUTE_VMM) && attribute(CU_ATTRIBUTE_POSIX_HANDLES);
    facts->multicast = isomem_cuda.cuMulticastCreate && attribute(CU_ATTRIBUTE_MULTICAST);
    facts->heap = (uint64_t)isomem_settings.gpu_heap;
    facts->link = (uint64_t)isomem_settings.link;
    facts->heap_size = isomem_settings.gpu_heap_size;
    facts->scratch_size = isomem_settings.scratch_size;
    facts->team_scratch_size = isomem_settings.team_scratch_size;
    facts->nvls = isomem_settings.nvls || isomem_settings.algorithm == SHMEMX_ALGORITHM_NVLS;
    facts->first_count = isomem_settings.first_count;
    return SHMEMX_SUCCESS;
}

static int compare_settings(const struct isomem_job *job, const char *call) {
    static const struct {
        const char *variable;
        size_t offset;
    } shared[] = {
        {"SHMEMX_GPU_HEAP", offsetof(struct isomem_gpu_facts, heap)},
        {"SHMEMX_GPU_HEAP_SIZE", offsetof(struct isomem_gpu_facts, heap_size)},
        {"SHMEMX_SCRATCH_SIZE", offsetof(struct isomem_gpu_facts, scratch_size)},
        {"SHMEMX_TEAM_SCRATCH_SIZE", offsetof(struct isomem_gpu_facts, team_scratch_size)},
        {"SHMEMX_LINK", offsetof(struct isomem_gpu_facts, link)},
        {"SHMEMX_NVLS", offsetof(struct isomem_gpu_facts, nvls)},
        {"SHMEMX_TEST_FIRST_COUNT", offsetof(struct isomem_gpu_facts, first_count)},
    };
    for (int pe = 1; pe < job->n_pes; pe++)
        for (size_t i = 0; i < sizeof shared / sizeof *shared; i++) {
            uint64_t first, other;
            memcpy(&first, (const char *)&job->gpus->pes[0] + shared[i].offset, sizeof first);
            memcpy(&other, (const char *)&job->gpus->pes[pe] + shared[i].offset, sizeof other);
            if (first != other)
                return isomem_fail(SHMEMX_ERROR_MISMATCH, call,
                                   "%s must be the same on every PE, but amounts to %" PRIu64 " on PE 0 and %" PRIu64
                                   " on PE %d",
                                   shared[i].variable, first, other, pe);
        }
    return SHMEMX_SUCCESS;
}

bool isomem_same_gpu(const struct isomem_job *job, int pe, int other) {
    return !memcmp(&job->gpus->pes[pe].uuid, &job->gpus->pes[other].uuid, sizeof(struct cu_uuid));
}

/* A small team sees only some of the processes on its GPUs, so each PE also tells what its earlier jobs have shown. */
static void count_sharers(const struct isomem_job *job) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct isomem_gpu_facts own;
    struct isomem_gpus *gpus = job->gpus;
    for (int pe = 0; pe < job->n_pes; pe++) {
        int in_job = 0;
        for (int other = 0; other < job->n_pes; other++)
            in_job += isomem_same_gpu(job, pe, other);
        gpus->all_on_one_gpu = in_job == job->n_pes;
        gpus->pes[pe].sharers = in_job > gpus->pes[pe].sharers ? in_job : gpus->pes[pe].sharers;
    }
    pthread_mutex_lock(&lock);
    if (!isomem_device.own)
        own = gpus->pes[job->my_pe];
    else if (own.sharers < gpus->pes[job->my_pe].sharers)
        own.sharers = gpus->pes[job->my_pe].sharers;
    isomem_device.own = &own;
    pthread_mutex_unlock(&lock);
}

int isomem_device_meet_peers(struct isomem_job *job, const char *call) {
    struct isomem_gpu_facts mine;
    memset(&mine, 0, sizeof mine);
    const bool is_first = !isomem_device.own;
    mine.sharers = is_first ? 0 : isomem_device.own->sharers;
    job->gpus = calloc(1, sizeof *job->gpus + (size_t)job->n_pes * sizeof mine);
    int code = isomem_team_agree(job->team, call, job->gpus ? describe_self(call, &mine) : isomem_out_of_memory(call));
    if (code || !job->gpus || (code = isomem_team_exchange(job->team, call, &mine, job->gpus->pes, sizeof mine)) ||
        (code = compare_settings(job, call)))
        return code;
    count_sharers(job);
    if (!job->alone)
        isomem_placement_move_near_gpu(mine.bus_id);
    if (is_first)
        isomem_warn_of_placement(job, call);
    return isomem_survey_links(job, call);
}
