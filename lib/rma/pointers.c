/* Direct access to another PE's memory. */
#include "gpu/buffer.h"
#include "heap/symmetric.h"
#include "team/team.h"

static void *pointer_to(const void *address, int pe) {
    if (pe < 0 || pe >= isomem_job.n_pes || !isomem_gpu_maps(&isomem_job, pe))
        return NULL;
    if (!isomem_gpu_owns(address))
        return isomem_is_local(&isomem_job, pe) ? (void *)isomem_peer_source(address, 1, pe) : NULL;
    return isomem_check_on_pe("shmem_ptr", "dest", address, 1, 1, pe) ? NULL : isomem_gpu_peer(address, pe);
}

ISOMEM_ROUTINE(void *, shmem_ptr)(const void *dest, int pe) {
    isomem_need_init(__func__);
    return pointer_to(dest, pe);
}

ISOMEM_ROUTINE(void *, shmem_team_ptr)(shmem_team_t team, const void *dest, int pe) {
    const struct isomem_team *found = isomem_team_or_null(__func__, team);
    if (!found || pe < 0 || pe >= found->size)
        return NULL;
    if (!found->job->alone)
        return pointer_to(dest, found->pes[pe]);
    struct isomem_gpu_heap *heap = found->job->gpu_heap;
    const bool is_mapped =
        isomem_gpu_maps(found->job, pe) && isomem_heap_holds(heap, dest) && isomem_gpu_bytes_from(heap, dest);
    return is_mapped ? isomem_heap_peer(heap, dest, pe) : NULL;
}

ISOMEM_ROUTINE(int, shmem_addr_accessible)(const void *addr, int pe) {
    isomem_need_init(__func__);
    if (pe < 0 || pe >= isomem_job.n_pes)
        return 0;
    return isomem_gpu_owns(addr) ? !isomem_check_on_pe(__func__, "addr", addr, 1, 1, pe)
                                 : pointer_to(addr, isomem_job.my_pe) != NULL;
}
