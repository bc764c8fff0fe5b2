// The standard's collectives, by one group of threads on each PE: a barrier that compares the PEs' arguments, the
// data, and a barrier that lets every buffer go.
#ifndef ISOMEM_DEVICE_COLLECTIVES_STANDARD_CUH
#define ISOMEM_DEVICE_COLLECTIVES_STANDARD_CUH

#include "../base/check.cuh"
#include "../protocol/barrier.cuh"
#include "../remote/calls.cuh"
#include "standard_moves.cuh"

// A bad argument sticks to the call's own team, where it also ends the peers' waits.
ISOMEM_DEVICE_COLD bool isomem_check_standard(const char *call, const isomem_team_view &team, isomem_standard_call what,
                                              const void *dest, const void *source, size_t nelems) {
    const int kind = what.collective;
    const size_t part = nelems * what.size;
    const auto check = [&](bool good, int fault, const char *argument, uint64_t first, uint64_t second,
                           uint64_t third) {
        if (!good)
            isomem_report_argument(team, fault, call, argument, first, second, third);
        return good;
    };
    const auto check_buffer = [&](bool on_peer, const char *argument, const void *address, size_t bytes) {
        const uintptr_t at = (uintptr_t)address;
        return check(on_peer ? isomem_in_heap(address, bytes) : at != 0,
                     on_peer ? ISOMEM_FAULT_NOT_SYMMETRIC : ISOMEM_FAULT_NULL, argument, at, bytes, 0) &&
               check(isomem_check_aligned(isomem_quick(), argument, address, what.size), ISOMEM_FAULT_MISALIGNED,
                     argument, at, what.size, 0);
    };
    return check((uint32_t)what.root < (uint32_t)team.size, ISOMEM_FAULT_ROOT, "PE_root", what.root, team.size, 0) &&
           check(isomem_check_count(isomem_quick(), nelems, what.size), ISOMEM_FAULT_OVERFLOW, "nelems", nelems,
                 what.size, 0) &&
           (!nelems ||
            (check_buffer(isomem_dest_is_symmetric(kind), "dest", dest, part * isomem_dest_parts(kind, team.size)) &&
             check_buffer(isomem_source_is_symmetric(kind), "source", source,
                          part * isomem_source_parts(kind, team.size)) &&
             check(isomem_standard_buffers_fit(kind, dest, source, part, team.rank, team.size), ISOMEM_FAULT_OVERLAP,
                   "dest", (uintptr_t)dest, (uintptr_t)source, part * isomem_dest_parts(kind, team.size))));
}

template <bool Reduces, class Group>
ISOMEM_DEVICE_COLD int isomem_standard_collective(Group group, const char *call, shmem_team_t handle,
                                                  isomem_standard_call what, void *dest, const void *source,
                                                  size_t nelems) {
    const isomem_team_view *team = isomem_find_team(call, handle);
    if (!team || !isomem_check_standard(call, *team, what, dest, source, nelems))
        return SHMEMX_ERROR_INVALID_ARGUMENT;
    const isomem_signature signature =
        isomem_standard_signature(what, nelems, isomem_offset_in_heap(dest), isomem_offset_in_heap(source));
    if (team->spans)
        return isomem_remote_collective<true>(group, call, *team, &signature, dest, source) ? SHMEMX_SUCCESS
                                                                                            : SHMEMX_ERROR_PEER;
    isomem_complete_remote(group, call);
    if (!isomem_barrier(group, call, *team, &signature))
        return SHMEMX_ERROR_PEER;
    if (!nelems)
        return SHMEMX_SUCCESS;
    if constexpr (Reduces)
        isomem_standard_reduce(group.rank(), group.size(), *team, what, (char *)dest, (const char *)source,
                               nelems * what.size);
    else
        isomem_standard_move(group.rank(), group.size(), *team, what, (char *)dest, (const char *)source,
                             nelems * what.size);
    return isomem_barrier(group, call, *team) ? SHMEMX_SUCCESS : SHMEMX_ERROR_PEER;
}

#endif
