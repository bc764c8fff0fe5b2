// Put, get and signal, untyped and for any group. A mapped peer is reached by loads and stores, so the non-blocking
// forms are the same as the blocking ones. A call that fails its quick check has a bad argument or names a remote PE.
// Way is isomem_to_peer for a put and isomem_from_peer for a get.
#ifndef ISOMEM_DEVICE_RMA_PUT_GET_CUH
#define ISOMEM_DEVICE_RMA_PUT_GET_CUH

#include "../base/check.cuh"
#include "../base/light_copy.cuh"
#include "../remote/transfer.cuh"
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

// A put's or get's arguments. Off the quick path they lie in memory, and take no registers during the cold calls.
struct isomem_transfer_call {
    void *dest;
    const void *source;
    size_t nelems;
    int pe;
};

template <class Way, class Group>
ISOMEM_DEVICE void isomem_move_remote(Group group, const char *call, const isomem_transfer_call &what, size_t size,
                                      ptrdiff_t dest_stride, ptrdiff_t source_stride) {
    constexpr bool puts = Way::PUTS;
    isomem_remote_transfer<Way> transfer = {
        {isomem_state.queue, isomem_state.world, call},
        {(char *)(puts ? what.source : what.dest), isomem_offset_in_heap(puts ? what.dest : what.source),
         puts ? source_stride : dest_stride, puts ? dest_stride : source_stride, what.nelems, (uint32_t)size, what.pe},
        (uint32_t)group.rank(),
        (uint32_t)group.size()};
    isomem_run_remote_transfer(transfer);
}

template <class Way, class Group>
ISOMEM_DEVICE void isomem_move_unmapped(Group group, const char *call, const isomem_transfer_call &what, size_t size) {
    group.sync();
    if (isomem_is_remote(what.pe))
        isomem_move_remote<Way>(group, call, what, size, 1, 1);
    else
        isomem_copy_lightly<Way>(group.rank(), group.size(), (char *)what.dest, (const char *)what.source,
                                 what.nelems * size);
    group.sync();
}

// The first sync lets one thread fill what another sends; the second lets any of them reuse it. One element is copied
// in line, where a value that the caller has just stored need not be loaded again.
template <class Way, class Group>
ISOMEM_DEVICE void isomem_move(Group group, void *dest, const void *source, size_t nelems, size_t size, int pe) {
    char *to = isomem_side(Way::PUTS, dest, pe), *from = isomem_side(!Way::PUTS, source, pe);
    group.sync();
    if (size == 1 || size > 8 || nelems != 1)
        isomem_copy_lightly<Way>(group.rank(), group.size(), to, from, nelems * size);
    else if (group.rank() == 0)
        ISOMEM_WITH_WORD(size, Way::store((Word *)to, Way::load((const Word *)from)));
    group.sync();
}

template <class Way, class Group>
ISOMEM_DEVICE void isomem_transfer(Group group, const char *call, void *dest, const void *source, size_t nelems,
                                   size_t size, int pe) {
    if (__builtin_expect(isomem_check_transfer<false>(Way::PUTS, call, dest, source, nelems, size, pe), 1))
        return isomem_move<Way>(group, dest, source, nelems, size, pe);
    isomem_transfer_call storage = {dest, source, nelems, pe}, &what = isomem_in_memory(storage);
    if (isomem_explain_transfer(Way::PUTS, call, what.dest, what.source, what.nelems, size, what.pe))
        isomem_move_unmapped<Way>(group, call, what, size);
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
    struct {
        isomem_transfer_call what;
        ptrdiff_t dest_stride, source_stride;
    } storage = {{dest, source, nelems, pe}, dest_stride, source_stride}, &kept = isomem_in_memory(storage);
    const isomem_transfer_call &what = kept.what;
    if (!isomem_check_pe(call, what.pe) || !what.nelems ||
        !isomem_check_strided(Way::PUTS && !isomem_is_own_memory(what.dest, what.pe), call, "dest", what.dest,
                              kept.dest_stride, what.nelems, size) ||
        !isomem_check_strided(!Way::PUTS && !isomem_is_own_memory(what.source, what.pe), call, "source", what.source,
                              kept.source_stride, what.nelems, size))
        return;
    group.sync();
    if (isomem_is_remote(what.pe))
        isomem_move_remote<Way>(group, call, what, size, kept.dest_stride, kept.source_stride);
    else
        isomem_copy_strided<Way>(group.rank(), group.size(), isomem_side(Way::PUTS, what.dest, what.pe),
                                 isomem_side(!Way::PUTS, what.source, what.pe), kept.dest_stride, kept.source_stride,
                                 what.nelems, size);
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
        struct {
            isomem_transfer_call what;
            uint64_t *signal, value;
            int signal_op;
        } storage = {{dest, source, nelems, pe}, signal, value, signal_op}, &kept = isomem_in_memory(storage);
        const isomem_transfer_call &what = kept.what;
        if (!isomem_explain_transfer(true, call, what.dest, what.source, what.nelems, size, what.pe) ||
            !isomem_explain_signal(call, kept.signal, kept.signal_op, what.pe))
            return;
        isomem_move_unmapped<isomem_to_peer>(group, call, what, size);
        if (group.rank() == 0)
            isomem_signal_unmapped(call, kept.signal, kept.value, kept.signal_op, what.pe);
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
