// Fence, quiet and barriers. Each covers the caller's own accesses, and those of threads that it has synchronised with.
#ifndef ISOMEM_DEVICE_API_ORDERING_CUH
#define ISOMEM_DEVICE_API_ORDERING_CUH

#include "../base/check.cuh"
#include "../protocol/barrier.cuh"
#include "../remote/calls.cuh"
#include "linkage.cuh"

template <class Group>
ISOMEM_DEVICE void isomem_fence(Group group) {
    group.sync();
    isomem_require_gpu();
    isomem_fence_sys();
}

template <class Group>
ISOMEM_DEVICE void isomem_quiet(Group group, const char *call) {
    isomem_complete_remote(group, call);
    isomem_fence(group);
}

template <class Group>
ISOMEM_DEVICE void isomem_world_barrier(Group group, const char *call) {
    isomem_require_gpu();
    if (__builtin_expect(isomem_state.world.spans, 0))
        isomem_remote_collective(group, call, isomem_state.world);
    else
        isomem_barrier(group, call, isomem_state.world);
}

template <class Group>
ISOMEM_DEVICE int isomem_team_barrier(Group group, const char *call, shmem_team_t handle) {
    const isomem_team_view *team = isomem_find_team(call, handle);
    if (!team)
        return SHMEMX_ERROR_INVALID_ARGUMENT;
    if (team->spans)
        return isomem_remote_collective(group, call, *team) ? SHMEMX_SUCCESS : SHMEMX_ERROR_PEER;
    isomem_complete_remote(group, call);
    return isomem_barrier(group, call, *team) ? SHMEMX_SUCCESS : SHMEMX_ERROR_PEER;
}

ISOMEM_AT_EVERY_SCOPE(void, fence, (void), isomem_fence(group))
ISOMEM_AT_EVERY_SCOPE(void, quiet, (void), isomem_quiet(group, __func__))

// Caller: one thread, warp or block on each PE of the team, one at a time. A sync orders as much as a barrier does.
// Those that return a value give 0, or non-zero if they gave up.
ISOMEM_AT_EVERY_SCOPE(void, barrier_all, (void), isomem_world_barrier(group, __func__))
ISOMEM_AT_EVERY_SCOPE(void, sync_all, (void), isomem_world_barrier(group, __func__))
ISOMEM_AT_EVERY_SCOPE(int, team_sync, (shmem_team_t team), return isomem_team_barrier(group, __func__, team))
// shmem_barrier and shmem_sync overload the names of the standard's active-set calls.
ISOMEM_AT_DEVICE_SCOPES(int, barrier, (shmem_team_t team), return isomem_team_barrier(group, __func__, team))
ISOMEM_AT_DEVICE_SCOPES(int, sync, (shmem_team_t team), return isomem_team_barrier(group, __func__, team))

#endif
