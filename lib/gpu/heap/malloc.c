/* Allocating and freeing in the GPU heap. */
#include "core/error.h"
#include "gpu/team.h"
#include "net/one_sided.h"
#include "team/round.h"

/* Mapping a segment on every PE takes milliseconds, so small allocations share one. */
#define POOL_BYTES ((size_t)16 << 20)
#define LARGEST_POOLED (POOL_BYTES / 4)

/* An offset's alignment is an address's only as far as every PE's heap is aligned itself. */
static int check_alignment(const struct isomem_gpu_heap *heap, const char *call, size_t alignment) {
    const uintptr_t base = (uintptr_t)heap->base, most = base & -base;
    if (!alignment || alignment & (alignment - 1) || alignment > most)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "alignment is %zu, allowed a power of two up to %zu",
                           alignment, (size_t)most);
    return SHMEMX_SUCCESS;
}

static void release(struct isomem_gpu_heap *heap, const char *call, const void *address) {
    struct isomem_allocation allocation;
    if (!isomem_gpu_locate(heap, call, "ptr", address, 0, &allocation))
        isomem_segment_release(allocation.segment, address);
}

static int claim(struct isomem_team *team, const char *call, size_t bytes, size_t alignment, char **address) {
    struct isomem_segment *segment = NULL;
    int code = isomem_team_agree(team, call, isomem_segments_claim(team, call, bytes, alignment, address));
    if (code || *address)
        return code;
    code = SHMEMX_ERROR_OUT_OF_MEMORY;
    if (bytes <= LARGEST_POOLED)
        code = isomem_segment_create(team, call, POOL_BYTES, alignment, ISOMEM_FOR_ALLOCATIONS, &segment);
    if (code == SHMEMX_ERROR_OUT_OF_MEMORY)
        code = isomem_segment_create(team, call, bytes, alignment, ISOMEM_FOR_ALLOCATIONS, &segment);
    return code ? code : isomem_team_agree(team, call, isomem_segments_claim(team, call, bytes, alignment, address));
}

void *isomem_gpu_allocate(const char *call, struct isomem_team *team, size_t bytes, size_t alignment, bool zeroed) {
    if (isomem_team_check(team) || isomem_require_gpu(team->job, call) ||
        isomem_round_meet(team, &ISOMEM_HOST_SIGNATURE(call, GPU_ALLOCATE, .count = bytes, .src = alignment)) ||
        !bytes || isomem_team_agree(team, call, check_alignment(team->job->gpu_heap, call, alignment)))
        return NULL;
    cu_context previous = isomem_device_enter();
    char *address = NULL;
    team->gpu->has_unseen_users = true;
    int code = claim(team, call, bytes, isomem_clamp(alignment, ISOMEM_GPU_ALIGNMENT, SIZE_MAX), &address);
    if (!code && zeroed)
        code = isomem_team_agree(team, call, isomem_device_zero(call, address, bytes));
    if (code && address)
        release(team->job->gpu_heap, call, address);
    isomem_device_leave(previous);
    return code ? NULL : address;
}

int isomem_gpu_free(struct isomem_gpu_heap *heap, const char *call, void *address) {
    struct isomem_allocation allocation;
    int code = isomem_gpu_locate(heap, call, "ptr", address, 0, &allocation);
    if (code)
        return code;
    if (allocation.before)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "ptr is %p, which is %zu bytes into an allocation",
                           address, allocation.before);
    struct isomem_team *team = allocation.segment->team;
    cu_context previous = isomem_device_enter();
    code = isomem_driver_result(call, "cuCtxSynchronize", isomem_cuda.cuCtxSynchronize());
    if (team->job->spread && !team->job->alone)
        isomem_net_quiet(call);
    /* A team's error has been through the handler already, and its memory is still given back. */
    if (!code && !isomem_team_check(team))
        (void)isomem_round_meet(team, &ISOMEM_HOST_SIGNATURE(call, GPU_FREE, .src = allocation.offset));
    if (heap->before_free)
        heap->before_free(team);
    if (!code)
        isomem_segment_release(allocation.segment, address);
    isomem_device_leave(previous);
    return code;
}

struct isomem_gpu_heap *isomem_heap_of(const void *address) {
    if (isomem_gpu_owns(address))
        return isomem_job.gpu_heap;
    struct isomem_gpu_heap *found = NULL;
    isomem_teams_lock();
    for (int slot = 0; slot < SHMEMX_MAX_TEAMS && !found; slot++) {
        const struct isomem_team *team = isomem_team_in_slot(slot);
        if (team && atomic_load(&team->job->attached) && isomem_heap_holds(team->job->gpu_heap, address))
            found = team->job->gpu_heap;
    }
    isomem_teams_unlock();
    return found;
}
