// Who this PE is, in the world and in its teams, and where its peers' memory is.
#ifndef ISOMEM_DEVICE_API_QUERY_CUH
#define ISOMEM_DEVICE_API_QUERY_CUH

#include "../rma/element.cuh"
#include "linkage.cuh"

// SHMEM_TEAM_INVALID is no error in a query.
ISOMEM_DEVICE const isomem_team_view *isomem_queried_team(const char *call, shmem_team_t handle) {
    return handle == SHMEM_TEAM_INVALID ? nullptr : isomem_find_team(call, handle);
}

ISOMEM_DEVICE int isomem_translate_pe(const char *call, shmem_team_t from_handle, int rank, shmem_team_t to_handle) {
    const isomem_team_view *from = isomem_queried_team(call, from_handle), *to = isomem_queried_team(call, to_handle);
    if (from && to && rank >= 0 && rank < from->size)
        for (int other = 0; other < to->size; other++)
            if (to->header->pes[other] == from->header->pes[rank])
                return other;
    return -1;
}

extern "C" {
// clang-format off
ISOMEM_DUAL int shmem_my_pe(void) ISOMEM_BODY(isomem_require_gpu(); return isomem_state.world.rank)
ISOMEM_DUAL int shmem_n_pes(void) ISOMEM_BODY(isomem_require_gpu(); return isomem_state.world.size)

// -1 for SHMEM_TEAM_INVALID, and for a PE that is not in both teams.
ISOMEM_DUAL int shmem_team_my_pe(shmem_team_t team)
    ISOMEM_BODY(const isomem_team_view *view = isomem_queried_team(__func__, team); return view ? view->rank : -1)
ISOMEM_DUAL int shmem_team_n_pes(shmem_team_t team)
    ISOMEM_BODY(const isomem_team_view *view = isomem_queried_team(__func__, team); return view ? view->size : -1)
ISOMEM_DUAL int shmem_team_translate_pe(shmem_team_t src_team, int src_pe, shmem_team_t dest_team)
    ISOMEM_BODY(return isomem_translate_pe(__func__, src_team, src_pe, dest_team))

// The address at which this PE's kernels reach `dest` on `pe`; null if it is not in the GPU heap, or `pe` is no
// PE of this machine.
ISOMEM_DUAL void *shmem_ptr(const void *dest, int pe) ISOMEM_BODY(return isomem_ptr(dest, pe))
ISOMEM_DUAL void *shmem_team_ptr(shmem_team_t team, const void *dest, int pe)
    ISOMEM_BODY(return isomem_ptr(dest, isomem_translate_pe(__func__, team, pe, SHMEM_TEAM_WORLD)))

ISOMEM_DUAL int shmem_pe_accessible(int pe) ISOMEM_BODY(isomem_require_gpu(); return isomem_is_pe(pe))
ISOMEM_DUAL int shmem_addr_accessible(const void *addr, int pe)
    ISOMEM_BODY(isomem_require_gpu(); return isomem_is_pe(pe) && isomem_in_heap(addr, 0))
// clang-format on
}

#endif
