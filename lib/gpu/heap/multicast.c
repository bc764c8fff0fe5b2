/* A second address for a team's segments, through which the NVSwitch reaches every PE's part at once.
 *
 * A machine has only 128 multicast objects for all its programs, so a team takes one, and binds each segment into it at
 * the segment's offset in the heap. Whatever cannot be had only costs speed: a team without an object does without
 * NVLS, and a segment that is not bound is staged through the scratch. */
#include "core/error.h"
#include "gpu/team.h"
#include "team/descriptors.h"
#include <stdlib.h>
#include <unistd.h>

struct isomem_multicast {
    cu_handle handle;
    cu_address address; /* of the heap's offset 0 */
    size_t bytes;
    bool mapped;
    atomic_int segments; /* that are bound. The last to go releases the object. */
};

/* What is known before the team has any memory. */
static const char *lasting_obstacle(const struct isomem_team *team) {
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
        if (!team->job->gpus->pes[team->pes[rank]].multicast)
            return "a GPU of the team has no multicast, which takes an NVSwitch and compute capability 9.0";
        for (int other = 0; other < rank; other++)
            if (isomem_same_gpu(team->job, team->pes[rank], team->pes[other]))
                return "PEs of the team share a GPU";
    }
    return NULL;
}

const char *isomem_multicast_obstacle(const struct isomem_team *team) {
    const char *why = lasting_obstacle(team);
    return why || team->gpu->scratch->multicast ? why : "the driver gave the team no multicast object";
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

int64_t isomem_multicast_window(const struct isomem_segment *segment) {
    const struct isomem_multicast *object = segment->multicast;
    return object ? (int64_t)(object->address - (uintptr_t)segment->team->job->gpu_heap->base) : 0;
}

/* The team's first PE makes the object, and every PE adds its GPU. */
static int join(struct isomem_team *team, const char *call, struct isomem_multicast *object) {
    const struct cu_multicast kind = {(unsigned)team->size, object->bytes, CU_HANDLE_POSIX_FD, 0};
    int code = SHMEMX_SUCCESS, mine = -1, all[ISOMEM_MAX_GPU_PES];
    if (team->my_rank == 0 && !(code = ISOMEM_CUDA(call, cuMulticastCreate, &object->handle, &kind)))
        code = ISOMEM_CUDA(call, cuMemExportToShareableHandle, &mine, object->handle, CU_HANDLE_POSIX_FD, 0);
    if (!(code = isomem_team_agree(team, call, code)))
        code = isomem_exchange_descriptors(team, call, mine, all);
    if (mine >= 0)
        close(mine);
    if (code)
        return code;
    if (team->my_rank != 0) {
        code = ISOMEM_CUDA(call, cuMemImportFromShareableHandle, &object->handle, isomem_pointer((cu_address)all[0]),
                           CU_HANDLE_POSIX_FD);
        close(all[0]);
    }
    if (!code)
        code = ISOMEM_CUDA(call, cuMulticastAddDevice, object->handle, isomem_device.ordinal);
    /* Binding blocks until every GPU has been added, so nobody tries after a failure. */
    return isomem_team_agree(team, call, code);
}

static void release(struct isomem_multicast *object) {
    if (object->mapped)
        isomem_cuda.cuMemUnmap(object->address, object->bytes);
    if (object->address)
        isomem_cuda.cuMemAddressFree(object->address, object->bytes);
    if (object->handle)
        isomem_cuda.cuMemRelease(object->handle);
    free(object);
}

static void unbind(const struct isomem_segment *segment, const struct isomem_multicast *object) {
    isomem_cuda.cuMulticastUnbind(object->handle, isomem_device.ordinal, segment->offset, segment->bytes);
}

/* On every PE or on none. The object is mapped whole, once. */
static int bind_into(struct isomem_segment *segment, const char *call, struct isomem_multicast *object) {
    const struct isomem_gpu_heap *heap = segment->team->job->gpu_heap;
    if (segment->offset + segment->bytes > object->bytes)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "the memory lies beyond the first %zu bytes of the heap",
                           object->bytes);
    int code = ISOMEM_CUDA(call, cuMulticastBindAddr, object->handle, segment->offset,
                           (uintptr_t)(heap->base + segment->offset), segment->bytes, 0);
    const bool bound = !code;
    if (bound && !object->mapped &&
        !(code = ISOMEM_CUDA(call, cuMemAddressReserve, &object->address, object->bytes, heap->granule, 0, 0)))
        object->mapped =
            !(code = isomem_vmm_map(call, isomem_device.ordinal, object->address, object->bytes, object->handle));
    if (!(code = isomem_team_agree(segment->team, call, code))) {
        segment->multicast = object;
        object->segments++;
    } else if (bound) {
        unbind(segment, object);
    }
    return code;
}

static int create_for(struct isomem_segment *scratch, const char *call) {
    struct isomem_team *team = scratch->team;
    struct isomem_multicast *object = calloc(1, sizeof *object);
    int code = isomem_team_agree(team, call, object ? SHMEMX_SUCCESS : isomem_out_of_memory(call));
    if (!object)
        return code;
    object->bytes = team->job->gpu_heap->multicast_bytes;
    if (!code && !(code = join(team, call, object)))
        code = bind_into(scratch, call, object);
    if (scratch->multicast != object)
        release(object);
    return code;
}

int isomem_multicast_bind(struct isomem_segment *segment, const char *call) {
    const struct isomem_team *team = segment->team;
    const struct isomem_segment *scratch = team->gpu->scratch; /* null while this is it */
    if (scratch ? !scratch->multicast : lasting_obstacle(team) != NULL)
        return SHMEMX_SUCCESS;
    const int code = scratch ? bind_into(segment, call, scratch->multicast) : create_for(segment, call);
    if (!code || atomic_load(&team->status))
        return code;
    /* Kernels cannot tell one segment from another. */
    if (scratch && isomem_device_zero(call, &team->gpu->view.counters->multicast, sizeof(int64_t)))
        return code;
    if (team->my_rank == 0 && scratch)
        isomem_warn(call, "%zu bytes of team %s have no multicast address, so NVLS cannot use them in place: %s",
                    segment->bytes, team->name, shmemx_last_error());
    else if (team->my_rank == 0)
        isomem_warn(call,
                    "team %s does without NVLS, since it got no multicast object; a machine has 128 for all its "
                    "programs, and they need the Fabric Manager: %s",
                    team->name, shmemx_last_error());
    return SHMEMX_SUCCESS;
}

void isomem_multicast_unbind(struct isomem_segment *segment) {
    struct isomem_multicast *object = segment->multicast;
    if (!object)
        return;
    segment->multicast = NULL;
    unbind(segment, object);
    if (--object->segments == 0)
        release(object);
}
