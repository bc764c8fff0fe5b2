// Put, get and signal, untyped and for any group. A mapped peer is reached by loads and stores, so the non-blocking
// forms are the same as the blocking ones. A call that fails its quick check has a bad argument or names a remote PE.
// Way is isomem_to_peer for a put and isomem_from_peer for a get.
#ifndef ISOMEM_DEVICE_RMA_PUT_GET_CUH
#define ISOMEM_DEVICE_RMA_PUT_GET_CUH

#include "../base/check.cuh"
#include "../base/copy.cuh"
#include "../base/group.cuh"
#include "../remote/queue.cuh"
#include "operands.h"

// An address as it is, or on `pe` if it is `on_peer`.
ISOMEM_DEVICE char *isomem_side(bool on_peer, const void *address, int pe) {
    return (char *)(on_peer ? isomem_peer(isomem_state.world, address, isomem_in_window(pe)) : address);
}

// A put or get may name any global memory of the caller's own PE, as NVSHMEM's may. Only the cold path allows for that.
ISOMEM_DEVICE bool isomem_is_own_memory(const void *address, int pe) {
    return pe == isomem_state.world.rank && address && isomem_is_global(address) && !isomem_in_heap(address, 0);
}

template <bool Report>
ISOMEM_DEVICE bool isomem_check_transfer(bool puts, const char *call, void *dest, const void *source, size_t nelems,
                                         size_t size, int pe) {
    const size_t bytes = nelems * size, alignment = isomem_alignment(size);
    bool good =
        isomem_check_pe<Report>(call, pe) && isomem_check_count<Report>(call, nelems, size) &&
        (!nelems || (isomem_check_buffer<Report>(!Report || !isomem_is_own_memory(puts ? dest : source, pe), call,
                                                 puts ? "dest" : "source", puts ? dest : source, bytes, alignment) &&
                     isomem_check_local<Report>(call, puts ? "source" : "dest", puts ? source : dest, alignment)));
    if (!Report || (good && !isomem_is_remote(pe))) // the quick form has no branch, as in isomem_is_remote
        good &= isomem_check_apart<Report>(call, isomem_side(puts, dest, pe), isomem_side(!puts, source, pe), bytes);
    return good;
}

ISOMEM_DEVICE_COLD bool isomem_explain_transfer(bool puts, const char *call, void *dest, const void *source,
                                                size_t nelems, size_t size, int pe) {
    return isomem_check_transfer<true>(puts, call, dest, source, nelems, size, pe);
}

// One element on a peer, which is read, written or, with `modifies`, both at once.
template <bool Report>
ISOMEM_DEVICE bool isomem_check_element(const char *call, const char *argument, const void *address, size_t size,
                                        bool modifies, int pe) {
    return isomem_check_pe<Report>(call, pe) && isomem_check_symmetric<Report>(call, argument, address, size, size) &&
           (!modifies || isomem_check_atomics<Report>(call, pe));
}

ISOMEM_DEVICE_COLD bool isomem_explain_element(const char *call, const char *argument, const void *address, size_t size,
                                               bool modifies, int pe) {
    return isomem_check_element<true>(call, argument, address, size, modifies, pe);
}

ISOMEM_DEVICE bool isomem_is_mapped_element(const void *address, size_t size, bool modifies, int pe) {
    return __builtin_expect(isomem_check_element<false>("", "", address, size, modifies, pe), 1);
}

// The rest of a call on one element. `op` is an isomem_remote_op, and `change` is for the atomic ones.
ISOMEM_DEVICE_COLD uint64_t isomem_slow_element(const char *call, const void *address, uint8_t size, uint8_t op,
                                                uint8_t change, uint64_t value, uint64_t expected, int pe) {
    const bool modifies = op == ISOMEM_REMOTE_FETCH || op == ISOMEM_REMOTE_UPDATE;
    const char *argument = op == ISOMEM_REMOTE_GET ? "source" : "dest";
    if (!modifies && isomem_state.world.size && isomem_is_own_memory(address, pe)) {
        if (isomem_check_aligned(call, argument, address, size))
            ISOMEM_WITH_WORD(size, if (op == ISOMEM_REMOTE_GET) return isomem_load_relaxed_sys((const Word *)address);
                             isomem_store_relaxed_sys((Word *)address, (Word)value));
        return 0;
    }
    if (!isomem_check_element<true>(call, argument, address, size, modifies, pe))
        return 0;
    return isomem_remote_word(isomem_state.queue, isomem_state.world, call,
                              {op, change, (uint8_t)(modifies ? size : 0), pe, isomem_offset_in_heap(address), size, 0},
                              value, expected);
}

template <bool Report>
ISOMEM_DEVICE bool isomem_check_signal(const char *call, const uint64_t *signal, int signal_op, int pe) {
    return isomem_check_element<Report>(call, "sig_addr", signal, sizeof *signal, signal_op == SHMEM_SIGNAL_ADD, pe) &&
           isomem_check<Report>(signal_op == SHMEM_SIGNAL_SET || signal_op == SHMEM_SIGNAL_ADD, ISOMEM_FAULT_SIGNAL_OP,
                                call, "sig_op", (uint64_t)signal_op);
}

ISOMEM_DEVICE_COLD bool isomem_explain_signal(const char *call, const uint64_t *signal, int signal_op, int pe) {
    return isomem_check_signal<true>(call, signal, signal_op, pe);
}

ISOMEM_DEVICE void isomem_update_signal(uint64_t *on_peer, uint64_t value, int signal_op) {
    if (signal_op == SHMEM_SIGNAL_SET)
        isomem_store_relaxed_sys(on_peer, value);
    else
        isomem_add_relaxed_sys(on_peer, value);
}

// These two are for a remote PE, and for data in the caller's own ordinary memory.
ISOMEM_DEVICE_COLD void isomem_signal_unmapped(const char *call, uint64_t *signal, uint64_t value, int signal_op,
                                               int pe) {
    if (isomem_is_remote(pe)) {
        isomem_remote_word(isomem_state.queue, isomem_state.world, call,
                           isomem_remote_signal_request(isomem_offset_in_heap(signal), signal_op, pe), value);
    } else {
        isomem_fence_release_sys();
        isomem_update_signal(signal, value, signal_op);
    }
}

template <class Way, class Group>
ISOMEM_DEVICE void isomem_move_unmapped(Group group, const char *call, void *dest, const void *source,
                                        ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t nelems, size_t size,
                                        int pe) {
    constexpr bool puts = Way::PUTS;
    group.sync();
    if (isomem_is_remote(pe))
        isomem_remote_transfer(isomem_state.queue, isomem_state.world, call, group.rank(), group.size(),
                               {(char *)(puts ? source : dest), isomem_offset_in_heap(puts ? dest : source),
                                puts ? source_stride : dest_stride, puts ? dest_stride : source_stride, nelems, size,
                                pe, puts});
    else
        isomem_copy<Way>(group, dest, source, nelems * size);
    group.sync();
}

// The first sync lets one thread fill what another sends; the second lets any of them reuse it.
template <class Way, class Group>
ISOMEM_DEVICE void isomem_move(Group group, void *dest, const void *source, size_t nelems, size_t size, int pe) {
    group.sync();
    isomem_copy<Way>(group, isomem_side(Way::PUTS, dest, pe), isomem_side(!Way::PUTS, source, pe), nelems * size, size);
    group.sync();
}

template <class Way, class Group>
ISOMEM_DEVICE void isomem_transfer(Group group, const char *call, void *dest, const void *source, size_t nelems,
                                   size_t size, int pe) {
    if (__builtin_expect(isomem_check_transfer<false>(Way::PUTS, call, dest, source, nelems, size, pe), 1))
        isomem_move<Way>(group, dest, source, nelems, size, pe);
    else if (isomem_explain_transfer(Way::PUTS, call, dest, source, nelems, size, pe))
        isomem_move_unmapped<Way>(group, call, dest, source, 1, 1, nelems, size, pe);
}

ISOMEM_DEVICE_COLD bool isomem_check_strided(bool on_peer, const char *call, const char *argument, const void *address,
                                             ptrdiff_t stride, size_t nelems, size_t size) {
    const size_t bytes = isomem_strided_bytes(stride, nelems, size);
    return isomem_check(bytes != 0, ISOMEM_FAULT_STRIDE, call, argument, (uint64_t)stride, nelems) &&
           isomem_check_buffer(on_peer, call, argument,
                               on_peer ? isomem_strided_start(address, stride, bytes, size) : address, bytes,
                               isomem_alignment(size));
}

template <class Way, class Group>
ISOMEM_DEVICE void isomem_transfer_strided(Group group, const char *call, void *dest, const void *source,
                                           ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t nelems, size_t size,
                                           int pe) {
    if (!isomem_check_pe(call, pe) || !nelems ||
        !isomem_check_strided(Way::PUTS && !isomem_is_own_memory(dest, pe), call, "dest", dest, dest_stride, nelems,
                              size) ||
        !isomem_check_strided(!Way::PUTS && !isomem_is_own_memory(source, pe), call, "source", source, source_stride,
                              nelems, size))
        return;
    if (isomem_is_remote(pe))
        return isomem_move_unmapped<Way>(group, call, dest, source, dest_stride, source_stride, nelems, size, pe);
    group.sync();
    isomem_copy_strided<Way>(group.rank(), group.size(), isomem_side(Way::PUTS, dest, pe),
                             isomem_side(!Way::PUTS, source, pe), dest_stride, source_stride, nelems, size);
    group.sync();
}

template <class T>
ISOMEM_DEVICE typename isomem_word<sizeof(T)>::type *isomem_peer_word(const T *address, int pe) {
    return (typename isomem_word<sizeof(T)>::type *)isomem_side(true, address, pe);
}

template <class T>
ISOMEM_DEVICE void isomem_p(const char *call, T *dest, T value, int pe) {
    const auto word = isomem_bit_cast<typename isomem_word<sizeof(T)>::type>(value);
    if (isomem_is_mapped_element(dest, sizeof(T), false, pe))
        isomem_store_relaxed_sys(isomem_peer_word(dest, pe), word);
    else
        isomem_slow_element(call, dest, sizeof(T), ISOMEM_REMOTE_PUT, 0, word, 0, pe);
}

template <class T>
ISOMEM_DEVICE T isomem_g(const char *call, const T *source, int pe) {
    typedef typename isomem_word<sizeof(T)>::type Word;
    const Word word = isomem_is_mapped_element(source, sizeof(T), false, pe)
                          ? isomem_load_relaxed_sys(isomem_peer_word(source, pe))
                          : (Word)isomem_slow_element(call, source, sizeof(T), ISOMEM_REMOTE_GET, 0, 0, 0, pe);
    T value;
    memcpy((void *)&value, &word, sizeof word);
    return value;
}

ISOMEM_DEVICE void isomem_signal(const char *call, uint64_t *signal, uint64_t value, int signal_op, int pe) {
    if (__builtin_expect(isomem_check_signal<false>(call, signal, signal_op, pe), 1))
        isomem_update_signal(isomem_peer_word(signal, pe), value, signal_op);
    else if (isomem_explain_signal(call, signal, signal_op, pe))
        isomem_signal_unmapped(call, signal, value, signal_op, pe);
}

template <class Group>
ISOMEM_DEVICE void isomem_put_signal(Group group, const char *call, void *dest, const void *source, size_t nelems,
                                     size_t size, uint64_t *signal, uint64_t value, int signal_op, int pe) {
    if (__builtin_expect(!isomem_check_transfer<false>(true, call, dest, source, nelems, size, pe) ||
                             !isomem_check_signal<false>(call, signal, signal_op, pe),
                         0)) {
        if (!isomem_explain_transfer(true, call, dest, source, nelems, size, pe) ||
            !isomem_explain_signal(call, signal, signal_op, pe))
            return;
        isomem_move_unmapped<isomem_to_peer>(group, call, dest, source, 1, 1, nelems, size, pe);
        if (group.rank() == 0)
            isomem_signal_unmapped(call, signal, value, signal_op, pe);
        return;
    }
    uint64_t *on_peer = isomem_peer_word(signal, pe);
    isomem_move<isomem_to_peer>(group, dest, source, nelems, size, pe);
    if (group.rank() == 0) {
        isomem_fence_release_sys(); // cumulative: it covers the other threads' stores, which the sync put before it
        isomem_update_signal(on_peer, value, signal_op);
    }
}

ISOMEM_DEVICE void *isomem_ptr(const char *call, const void *address, int pe) {
    return isomem_check_attached(call) && !isomem_is_remote(pe) && isomem_in_heap(address, 0)
               ? isomem_side(true, address, pe)
               : nullptr;
}

#endif
