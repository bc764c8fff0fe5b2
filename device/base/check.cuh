// Argument checks of the device calls. A call that fails one does nothing. Where the fault goes depends on `to`:
//   the call's name       it is reported on the world team at once
//   an isomem_complaint   it is noted there, so that many checks share one report in line
//   isomem_quick()        nowhere: a hot call tests all of its arguments with one branch, and explains elsewhere
#ifndef ISOMEM_DEVICE_BASE_CHECK_CUH
#define ISOMEM_DEVICE_BASE_CHECK_CUH

#include "report.cuh"
#include "state.cuh"

struct isomem_quick {};

template <class To>
inline constexpr bool isomem_is_quick = false;
template <>
inline constexpr bool isomem_is_quick<isomem_quick> = true;

ISOMEM_DEVICE bool isomem_check(bool good, int fault, const char *call, const char *argument, uint64_t first,
                                uint64_t second = 0, uint64_t third = 0) {
    if (__builtin_expect(!good, 0))
        isomem_report_argument(isomem_state.world, fault, call, argument, first, second, third);
    return good;
}

ISOMEM_DEVICE bool isomem_check(bool good, int fault, isomem_complaint *complaint, const char *argument, uint64_t first,
                                uint64_t second = 0, uint64_t third = 0) {
    if (!good)
        *complaint = {fault, argument, first, second, third};
    return good;
}

ISOMEM_DEVICE bool isomem_check(bool good, int, isomem_quick, const char *, uint64_t, uint64_t = 0, uint64_t = 0) {
    return good;
}

// With no GPU attached every quick check fails, and there is no host to report to. This comes before any report, and
// in the kernel's own code: a function that may print costs its callers up to twelve registers.
ISOMEM_DEVICE void isomem_require_gpu() {
    if (__builtin_expect(!isomem_state.world.size, 0))
        isomem_abort_kernel("isomem: a device call was made while no GPU is attached; call shmemx_gpu_init first "
                            "(and shmemx_cumodule_init for a module built at run time)");
}

ISOMEM_DEVICE bool isomem_is_pe(int pe) { return (uint32_t)pe < (uint32_t)isomem_state.world.size; }

ISOMEM_DEVICE int isomem_in_window(int pe) {
    return (int)(((uint32_t)pe - isomem_state.first_local) % ISOMEM_MAX_GPU_PES);
}

// True also for a number that is no PE.
ISOMEM_DEVICE bool isomem_is_remote(int pe) {
    // With no branch before this load, the compiler can take a whole check out of the caller's loop.
    const int64_t distance = isomem_state.world.distance[isomem_in_window(pe)];
    return ((uint32_t)pe - isomem_state.first_local >= isomem_state.window) |
           ((int32_t)(distance >> 32) == (int32_t)(ISOMEM_REMOTE_DISTANCE >> 32));
}

// A remote PE fails the quick form, and so takes the cold path.
template <class To>
ISOMEM_DEVICE bool isomem_check_pe(To to, int pe) {
    return isomem_check(isomem_is_quick<To> ? !isomem_is_remote(pe) : isomem_is_pe(pe), ISOMEM_FAULT_PE, to, "pe",
                        (uint64_t)pe);
}

// For elements of up to 16 bytes. The limit leaves room to multiply by a team's size.
template <class To>
ISOMEM_DEVICE bool isomem_check_count(To to, size_t nelems, size_t size) {
    return isomem_check(nelems >> 52 == 0, ISOMEM_FAULT_OVERFLOW, to, "nelems", nelems, size);
}

// `alignment` is a power of two.
template <class To>
ISOMEM_DEVICE bool isomem_check_aligned(To to, const char *argument, const void *address, size_t alignment) {
    return isomem_check(((uintptr_t)address & (alignment - 1)) == 0, ISOMEM_FAULT_MISALIGNED, to, argument,
                        (uintptr_t)address, alignment);
}

ISOMEM_DEVICE uint64_t isomem_offset_in_heap(const void *address) {
    return (uintptr_t)address - (uintptr_t)isomem_state.heap;
}

ISOMEM_DEVICE bool isomem_in_heap(const void *address, size_t bytes) {
    const uint64_t offset = isomem_offset_in_heap(address);
    return offset < isomem_state.heap_bytes && bytes <= isomem_state.heap_bytes - offset;
}

template <class To>
ISOMEM_DEVICE bool isomem_check_symmetric(To to, const char *argument, const void *address, size_t bytes,
                                          size_t alignment) {
    return isomem_check(isomem_in_heap(address, bytes), ISOMEM_FAULT_NOT_SYMMETRIC, to, argument, (uintptr_t)address,
                        bytes) &&
           isomem_check_aligned(to, argument, address, alignment);
}

template <class To>
ISOMEM_DEVICE bool isomem_check_local(To to, const char *argument, const void *address, size_t alignment) {
    return isomem_check(address != nullptr, ISOMEM_FAULT_NULL, to, argument, 0) &&
           isomem_check_aligned(to, argument, address, alignment);
}

// A buffer that peers reach, if `on_peer`, and else one of the caller's own.
template <class To>
ISOMEM_DEVICE bool isomem_check_buffer(bool on_peer, To to, const char *argument, const void *address, size_t bytes,
                                       size_t alignment) {
    return on_peer ? isomem_check_symmetric(to, argument, address, bytes, alignment)
                   : isomem_check_local(to, argument, address, alignment);
}

// A copy onto itself is harmless; any other overlap is not.
template <class To>
ISOMEM_DEVICE bool isomem_check_apart(To to, const void *dest, const void *source, size_t bytes) {
    const uintptr_t a = (uintptr_t)dest, b = (uintptr_t)source;
    return isomem_check((a == b) | ((a - b >= bytes) & (b - a >= bytes)), ISOMEM_FAULT_OVERLAP, to, "dest", a, b,
                        bytes);
}

template <class To>
ISOMEM_DEVICE bool isomem_check_atomics(To to, int pe) {
    return isomem_check(isomem_state.peer_atomics || pe == isomem_state.world.rank ||
                            (!isomem_is_quick<To> && isomem_is_remote(pe)),
                        ISOMEM_FAULT_NO_ATOMICS, to, "pe", (uint64_t)pe);
}

// Null for a handle that names no live team.
template <class To>
ISOMEM_DEVICE const isomem_team_view *isomem_find_team(To to, shmem_team_t handle) {
    isomem_require_gpu();
    const isomem_team_view *team = &isomem_state.teams[(uint32_t)handle % SHMEMX_MAX_TEAMS];
    return isomem_check(team->size && team->handle == handle, ISOMEM_FAULT_TEAM, to, "team", (uint64_t)handle)
               ? team
               : nullptr;
}

#endif
