/* Other addresses of symmetric memory: that of a program's own allocation, and the multicast one. */
#include "core/error.h"
#include "gpu/team.h"
#include "runtime/attach.h"
#include <nvshmem/nvshmem_library.h>

static const char call[] = "nvshmemx_buffer_register_symmetric";

static int retain(const struct isomem_gpu_heap *heap, void *address, size_t bytes, cu_handle *memory) {
    cu_address start = 0;
    size_t mapped = 0;
    if (heap->provider != &isomem_vmm_provider)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "it needs the vmm heap");
    if (isomem_heap_holds(heap, address) || isomem_cuda.cuMemRetainAllocationHandle(memory, address) != CU_OK)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call,
                           "user_buffer is %p, allowed memory that the program has mapped with cuMemMap", address);
    const int code = ISOMEM_CUDA(call, cuMemGetAddressRange, &start, &mapped, (uintptr_t)address);
    if (code || (start == (uintptr_t)address && mapped == bytes && bytes % heap->granule == 0))
        return code;
    return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call,
                       "it has %zu bytes at %p, allowed the whole mapping of %zu at %p, and a multiple of %zu", bytes,
                       address, mapped, (void *)isomem_pointer(start), heap->granule);
}

static int compare_sizes(struct isomem_team *world, size_t bytes) {
    size_t sizes[ISOMEM_MAX_ATTACHED_PES];
    int code = isomem_team_exchange(world, call, &bytes, sizes, sizeof bytes);
    for (int pe = 1; pe < world->size && !code; pe++)
        if (sizes[pe] != sizes[0])
            code = isomem_fail(SHMEMX_ERROR_MISMATCH, call, "size is %zu on PE 0, but %zu on PE %d", sizes[0],
                               sizes[pe], pe);
    return code;
}

static int borrow(struct isomem_team *world, void *address, size_t bytes, struct isomem_segment **segment) {
    cu_handle memory = 0;
    cu_context previous = isomem_device_enter();
    int code = isomem_team_agree(world, call, retain(world->job->gpu_heap, address, bytes, &memory));
    if (!code && !(code = compare_sizes(world, bytes)))
        code = isomem_segment_borrow(world, call, bytes, memory, segment);
    if (memory) /* the new mapping keeps it alive */
        isomem_cuda.cuMemRelease(memory);
    isomem_device_leave(previous);
    return code;
}

void *shmemx_internal_nvshmem_register_symmetric(void *address, size_t bytes) {
    struct isomem_team *world = NULL;
    struct isomem_segment *segment = NULL;
    int code = isomem_team_find(call, SHMEM_TEAM_WORLD, &world);
    if (!code && !(code = isomem_gpu_attach(&isomem_job, call)))
        code = borrow(world, address, bytes, &segment);
    return shmemx_internal_nvshmem_report(code) || !segment ? NULL : isomem_job.gpu_heap->base + segment->offset;
}

void *shmemx_internal_nvshmem_multicast(shmem_team_t team, const void *address) {
    struct isomem_team *found = NULL;
    struct isomem_allocation allocation;
    if (isomem_team_find("nvshmemx_mc_ptr", team, &found) || !isomem_gpu_owns(address) || found->job != &isomem_job ||
        found->size != isomem_job.n_pes ||
        isomem_gpu_locate(isomem_job.gpu_heap, "nvshmemx_mc_ptr", "ptr", address, 1, &allocation))
        return NULL;
    const int64_t window =
        allocation.segment->team->size == found->size ? isomem_multicast_window(allocation.segment) : 0;
    return window ? isomem_pointer((uintptr_t)address + (uint64_t)window) : NULL;
}
