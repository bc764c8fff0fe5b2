/* A second address for a segment, through which the NVSwitch reaches every PE's part at once. */
#include "heap.h"
#include "team/descriptors.h"
#include <string.h>
#include <unistd.h>

const char *isomem_multicast_obstacle(const struct isomem_team *team) {
    if (!team->job->gpus->pes[0].nvls)
        return "it is opt-in: set SHMEMX_NVLS=1";
    if (team->job->gpu_heap->provider != &isomem_vmm_provider)
        return "it needs SHMEMX_GPU_HEAP=vmm";
    if (team->job->gpu_heap->has_host_scratch)
        return "the job's GPUs meet across a PCIe host bridge";
    if (team->layout || team->owner)
        return "the team spans machines";
    if (team->size < 2)
        return "it needs at least two PEs";
    for (int rank = 0; rank < team->size; rank++) {
        const struct isomem_gpu_facts *gpu = &team->job->gpus->pes[team->pes[rank]];
        if (!gpu->multicast)
            return "a GPU of the team has no multicast, which takes an NVSwitch and compute capability 9.0";
        for (int other = 0; other < rank; other++)
            if (!memcmp(&gpu->uuid, &team->job->gpus->pes[team->pes[other]].uuid, sizeof gpu->uuid))
                return "PEs of the team share a GPU";
    }
    return NULL;
}

int isomem_multicast_granule(const struct isomem_gpu_facts *gpu, const char *call, size_t *granule) {
    const struct cu_multicast kind = {2, *granule, CU_HANDLE_POSIX_FD, 0};
    size_t needed = 0;
    if (!gpu->nvls || !gpu->multicast)
        return SHMEMX_SUCCESS;
    const int code = ISOMEM_CUDA(call, cuMulticastGetGranularity, &needed, &kind, CU_GRANULARITY_MINIMUM);
    *granule = needed > *granule ? needed : *granule;
    return code;
}

/* The team's first PE makes the object, and every PE adds its GPU. */
static int join(struct isomem_segment *segment, const char *call) {
    struct isomem_team *team = segment->team;
    cu_handle *handle = &segment->multicast.handle;
    const struct cu_multicast kind = {(unsigned)team->size, segment->bytes, CU_HANDLE_POSIX_FD, 0};
    int code = SHMEMX_SUCCESS, mine = -1, all[ISOMEM_MAX_GPU_PES];
    if (team->my_rank == 0 && !(code = ISOMEM_CUDA(call, cuMulticastCreate, handle, &kind)))
        code = ISOMEM_CUDA(call, cuMemExportToShareableHandle, &mine, *handle, CU_HANDLE_POSIX_FD, 0);
    if (!(code = isomem_team_agree(team, call, code)))
        code = isomem_exchange_descriptors(team, call, mine, all);
    if (mine >= 0)
        close(mine);
    if (code)
        return code;
    if (team->my_rank != 0) {
        code = ISOMEM_CUDA(call, cuMemImportFromShareableHandle, handle, isomem_pointer((cu_address)all[0]),
                           CU_HANDLE_POSIX_FD);
        close(all[0]);
    }
    if (!code)
        code = ISOMEM_CUDA(call, cuMulticastAddDevice, *handle, isomem_device.ordinal);
    /* Binding blocks until every GPU has been added, so nobody tries after a failure. */
    return isomem_team_agree(team, call, code);
}

int isomem_multicast_bind(struct isomem_segment *segment, const char *call) {
    struct isomem_multicast *multicast = &segment->multicast;
    int code = join(segment, call);
    if (code)
        return code;
    code = ISOMEM_CUDA(call, cuMulticastBindAddr, multicast->handle, 0,
                       (uintptr_t)(segment->team->job->gpu_heap->base + segment->offset), segment->bytes, 0);
    multicast->bound = !code;
    if (!code)
        code = ISOMEM_CUDA(call, cuMemAddressReserve, &multicast->address, segment->bytes,
                           segment->team->job->gpu_heap->granule, 0, 0);
    if (!code)
        code = isomem_vmm_map(call, isomem_device.ordinal, multicast->address, segment->bytes, multicast->handle);
    multicast->mapped = !code;
    return isomem_team_agree(segment->team, call, code);
}

void isomem_multicast_unbind(struct isomem_segment *segment) {
    struct isomem_multicast *multicast = &segment->multicast;
    if (multicast->mapped)
        isomem_cuda.cuMemUnmap(multicast->address, segment->bytes);
    if (multicast->address)
        isomem_cuda.cuMemAddressFree(multicast->address, segment->bytes);
    if (multicast->bound)
        isomem_cuda.cuMulticastUnbind(multicast->handle, isomem_device.ordinal, 0, segment->bytes);
    if (multicast->handle)
        isomem_cuda.cuMemRelease(multicast->handle);
    memset(multicast, 0, sizeof *multicast);
}
