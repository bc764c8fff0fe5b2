/* GPU memory that a PE allocates alone, and that a team can later make symmetric by mapping it a second time. */
#include "shareable.h"

#include "aliases.h"
#include "core/error.h"
#include "core/settings.h"
#include "gpu/team.h"
#include "team/round.h"
#include <shmem/gpu.h>
#include <stdlib.h>

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct isomem_shareable *all;

const struct isomem_shareable *isomem_shareables_lock(void) {
    pthread_mutex_lock(&lock);
    return all;
}

void isomem_shareables_unlock(void) { pthread_mutex_unlock(&lock); }

/* The link to the one that holds the address, or else to the end. */
static struct isomem_shareable **find(const void *address) {
    struct isomem_shareable **link = &all;
    while (*link && (uintptr_t)address - (*link)->address >= (*link)->bytes)
        link = &(*link)->next;
    return link;
}

/* Which teams will map it is not known yet. Without an IMEX channel the driver refuses fabric handles. */
static int create_memory(const char *call, struct isomem_shareable *made, struct cu_allocation kind) {
    struct cu_allocation for_fabric = kind;
    for_fabric.handle_types |= CU_HANDLE_FABRIC;
    made->has_fabric_handle =
        isomem_settings.fabric && isomem_cuda.cuMemCreate(&made->memory, made->bytes, &for_fabric, 0) == CU_OK;
    return made->has_fabric_handle ? SHMEMX_SUCCESS
                                   : ISOMEM_CUDA(call, cuMemCreate, &made->memory, made->bytes, &kind, 0);
}

static int back(const char *call, struct isomem_shareable *made) {
    if (!isomem_gpu_attribute(CU_ATTRIBUTE_VMM, made->ordinal) ||
        !isomem_gpu_attribute(CU_ATTRIBUTE_POSIX_HANDLES, made->ordinal))
        return ISOMEM_CUDA(call, cuMemAlloc, &made->address, made->bytes);
    const struct cu_allocation kind = isomem_vmm_memory_kind(made->ordinal);
    size_t granule = 0;
    int code = ISOMEM_CUDA(call, cuMemGetAllocationGranularity, &granule, &kind, CU_GRANULARITY_MINIMUM);
    if (code)
        return code;
    made->bytes = isomem_round_up(made->bytes, granule);
    if ((code = create_memory(call, made, kind)))
        return code;
    if (!(code = ISOMEM_CUDA(call, cuMemAddressReserve, &made->address, made->bytes, granule, 0, 0)) &&
        (code = isomem_vmm_map(call, made->ordinal, made->address, made->bytes, made->memory)))
        isomem_cuda.cuMemAddressFree(made->address, made->bytes);
    if (code)
        isomem_cuda.cuMemRelease(made->memory);
    return code;
}

int shmemx_shareable_malloc(void **buffer, size_t bytes) {
    if (!buffer)
        return isomem_fail(INVALID, __func__, "buffer is null");
    *buffer = NULL;
    if (!bytes)
        return SHMEMX_SUCCESS;
    if (bytes > PTRDIFF_MAX)
        return isomem_fail(SHMEMX_ERROR_OUT_OF_MEMORY, __func__, "bytes is %zu, which is more than any GPU has", bytes);
    int code = isomem_driver_open(__func__);
    if (code || !isomem_has_chosen_gpu(__func__))
        return code
                   ? code
                   : isomem_fail(SHMEMX_ERROR_NOT_INITIALIZED, __func__, "no GPU is current; call cudaSetDevice first");
    struct isomem_shareable *made = calloc(1, sizeof *made);
    if (!made)
        return isomem_out_of_memory(__func__);
    made->bytes = bytes;
    if ((code = ISOMEM_CUDA(__func__, cuCtxGetDevice, &made->ordinal)) || (code = back(__func__, made))) {
        free(made);
        return code;
    }
    *buffer = isomem_pointer(made->address);
    pthread_mutex_lock(&lock);
    *find(NULL) = made;
    isomem_aliases_add(made);
    pthread_mutex_unlock(&lock);
    return SHMEMX_SUCCESS;
}

int shmemx_shareable_free(void *buffer) {
    if (!buffer)
        return SHMEMX_SUCCESS;
    pthread_mutex_lock(&lock);
    struct isomem_shareable **link = find(buffer),
                            *found = *link && (*link)->address == (uintptr_t)buffer ? *link : NULL;
    if (found) {
        *link = found->next;
        isomem_aliases_remove(found);
    }
    pthread_mutex_unlock(&lock);
    if (!found)
        return isomem_fail(INVALID, __func__,
                           "buffer is %p, which shmemx_shareable_malloc did not give, or which is freed already",
                           buffer);
    const struct isomem_shareable gone = *found;
    free(found);
    if (!gone.memory)
        return ISOMEM_CUDA(__func__, cuMemFree, gone.address);
    int code = ISOMEM_CUDA(__func__, cuMemUnmap, gone.address, gone.bytes);
    if (code || (code = ISOMEM_CUDA(__func__, cuMemRelease, gone.memory)))
        return code;
    return ISOMEM_CUDA(__func__, cuMemAddressFree, gone.address, gone.bytes);
}

static int check_buffer(const char *call, const struct isomem_team *team, const void *buffer, size_t bytes,
                        struct isomem_shareable *found) {
    const struct isomem_gpu_heap *heap = team->job->gpu_heap;
    pthread_mutex_lock(&lock);
    *found = *find(buffer) ? **find(buffer) : (struct isomem_shareable){0};
    pthread_mutex_unlock(&lock);
    if (!found->address)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "buffer is %p, which is not from shmemx_shareable_malloc",
                           buffer);
    const size_t rest = found->address + found->bytes - (uintptr_t)buffer;
    if (!bytes || bytes > rest)
        return isomem_fail(INVALID, call, "bytes is %zu, allowed 1..%zu, which the allocation has from there", bytes,
                           rest);
    if (found->ordinal != isomem_device.ordinal)
        return isomem_fail(INVALID, call, "buffer is memory of GPU %d, but this PE uses GPU %d", found->ordinal,
                           isomem_device.ordinal);
    if (!found->memory || heap->provider != &isomem_vmm_provider || found->bytes % heap->granule)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call,
                           "it needs the vmm heap, and an allocation of a multiple of %zu bytes", heap->granule);
    if (isomem_uses_fabric(team) && !found->has_fabric_handle)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call,
                           "buffer has no fabric handle; with SHMEMX_FABRIC, allocate it once the library has started");
    return SHMEMX_SUCCESS;
}

/* Every PE comes to the same verdict, so nothing need stick to the team. */
static int compare_places(struct isomem_team *team, const char *call, const size_t mine[2]) {
    size_t places[ISOMEM_MAX_ATTACHED_PES][2];
    int code = isomem_team_exchange(team, call, mine, places, sizeof *places);
    for (int rank = 1; rank < team->size && !code; rank++)
        if (places[rank][0] != places[0][0] || places[rank][1] != places[0][1])
            code = isomem_fail(
                SHMEMX_ERROR_UNSUPPORTED, call,
                "buffer is at byte %zu of an allocation of %zu on PE %d, but at byte %zu of %zu on PE %d", places[0][0],
                places[0][1], team->pes[0], places[rank][0], places[rank][1], team->pes[rank]);
    return code;
}

int shmemx_team_register(shmem_team_t team, void *buffer, size_t bytes, void **symmetric) {
    struct isomem_team *found = NULL;
    struct isomem_segment *segment = NULL;
    struct isomem_shareable memory = {0};
    if (symmetric)
        *symmetric = NULL;
    int code = isomem_team_find(__func__, team, &found);
    if (code || (code = isomem_team_check(found)) || (code = isomem_require_gpu(found->job, __func__)))
        return code;
    code = symmetric ? check_buffer(__func__, found, buffer, bytes, &memory)
                     : isomem_fail(INVALID, __func__, "symmetric is null");
    const size_t place[] = {(uintptr_t)buffer - memory.address, memory.bytes};
    if ((code = isomem_team_agree(found, __func__, code)) || !symmetric ||
        (code = compare_places(found, __func__, place)))
        return code;
    cu_context previous = isomem_device_enter();
    if (!(code = isomem_segment_borrow(found, __func__, memory.bytes, memory.memory, &segment)))
        *symmetric = found->job->gpu_heap->base + segment->offset + place[0];
    isomem_device_leave(previous);
    return code;
}

int shmemx_team_deregister(shmem_team_t team, void *symmetric) {
    struct isomem_team *found = NULL;
    struct isomem_allocation allocation;
    int code = isomem_team_find(__func__, team, &found);
    if (code || (code = isomem_require_gpu(found->job, __func__)))
        return code;
    if (isomem_gpu_locate(found->job->gpu_heap, __func__, "symmetric", symmetric, 0, &allocation) ||
        !allocation.segment->lent || allocation.segment->team != found)
        return isomem_fail(INVALID, __func__, "symmetric is %p, which is not registered with team %s", symmetric,
                           found->name);
    cu_context previous = isomem_device_enter();
    isomem_segment_destroy(allocation.segment);
    isomem_device_leave(previous);
    return SHMEMX_SUCCESS;
}
