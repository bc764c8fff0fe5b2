// Puts and gets of arrays, untyped and for any group. A mapped peer is reached by loads and stores, so the non-blocking
// forms are the same as the blocking ones. A call that fails its quick check has a bad argument or names a remote PE.
// Way is isomem_to_peer for a put and isomem_from_peer for a get.
#ifndef ISOMEM_DEVICE_RMA_PUT_GET_CUH
#define ISOMEM_DEVICE_RMA_PUT_GET_CUH

#include "../base/light_copy.cuh"
#include "../remote/transfer.cuh"
#include "operands.h"
#include "signal.cuh"

// Without Own, only the heap is allowed.
template <bool Own = true, class To>
ISOMEM_DEVICE bool isomem_check_transfer(bool puts, To to, void *dest, const void *source, size_t nelems, size_t size,
                                         int pe) {
    const size_t bytes = nelems * size, alignment = isomem_alignment(size);
    const void *on_peer = puts ? dest : source;
    bool good = isomem_check_pe(to, pe) && isomem_check_count(to, nelems, size) &&
                (!nelems || (isomem_check_buffer(!Own || !isomem_is_own_memory(on_peer, pe), to,
                                                 puts ? "dest" : "source", on_peer, bytes, alignment) &&
                             isomem_check_local(to, puts ? "source" : "dest", puts ? source : dest, alignment)));
    if (isomem_is_quick<To> || (good && !isomem_is_remote(pe))) // the quick form has no branch, as in isomem_is_remote
        good &= isomem_check_apart(to, isomem_side(puts, dest, pe), isomem_side(!puts, source, pe), bytes);
    return good;
}

// The arguments of a call that is off the quick path. They lie in memory there, and so take no registers.
struct isomem_transfer_call {
    const char *call;
    void *dest;
    const void *source;
    size_t nelems;
    uint32_t size;
    int pe;
    ptrdiff_t dest_stride, source_stride;
};

template <class Way, class Group>
ISOMEM_DEVICE void isomem_move_remote(Group group, const isomem_transfer_call &what) {
    constexpr bool puts = Way::PUTS;
    isomem_remote_transfer<Way> transfer = {
        {isomem_state.queue, isomem_state.world, what.call},
        {(char *)(puts ? what.source : what.dest), isomem_offset_in_heap(puts ? what.dest : what.source),
         puts ? what.source_stride : what.dest_stride, puts ? what.dest_stride : what.source_stride, what.nelems,
         what.size, what.pe},
        (uint32_t)group.rank(),
        (uint32_t)group.size()};
    isomem_opaque(&transfer)->run(); // with isomem_in_memory the compiler fetches its fields together
}

// A put or get with a bad argument or a remote PE.
template <class Way, bool Signals, class Group>
ISOMEM_DEVICE void isomem_slow_transfer(Group group, const char *call, void *dest, const void *source, size_t nelems,
                                        uint32_t size, int pe, isomem_signal_call signal) {
    struct {
        isomem_transfer_call what;
        isomem_signal_call signal;
        isomem_complaint complaint;
    } storage = {{call, dest, source, nelems, size, pe, 1, 1}, signal, {}}, &kept = isomem_in_memory(storage);
    const isomem_transfer_call &what = kept.what;
    isomem_complaint &complaint = kept.complaint;
    if (!isomem_check_transfer(Way::PUTS, &complaint, what.dest, what.source, what.nelems, what.size, what.pe) ||
        (Signals && !isomem_check_signal(&complaint, kept.signal, what.pe)))
        return complaint.report(isomem_state.world, what.call);
    group.sync();
    isomem_move_remote<Way>(group, what);
    group.sync();
    if (Signals && group.rank() == 0)
        isomem_signal_remote(what.call, kept.signal, what.pe);
}

// Out of line, or the compiler would hoist the checks and addresses out of the caller's loops, and into registers.
// The first sync lets one thread fill what another sends; the second lets any of them reuse it.
template <class Way, bool Signals, class Group>
ISOMEM_DEVICE_COLD void isomem_transfer_array(Group group, const char *call, void *dest, const void *source,
                                              size_t nelems, uint32_t size, int pe, isomem_signal_call signal) {
    dest = isomem_unforeseen((char *)dest), source = isomem_unforeseen((const char *)source); // in line with -rdc
    nelems = isomem_unforeseen(nelems), pe = isomem_unforeseen(pe);
    if (__builtin_expect(!isomem_check_transfer(Way::PUTS, isomem_quick(), dest, source, nelems, size, pe) ||
                             (Signals && !isomem_check_signal(isomem_quick(), signal, pe)),
                         0))
        return isomem_slow_transfer<Way, Signals>(group, call, dest, source, nelems, size, pe, signal);
    isomem_signal_call storage = {isomem_peer_word(signal.signal, pe), signal.value, signal.op};
    const isomem_signal_call &on_peer = Signals ? isomem_in_memory(storage) : storage;
    group.sync();
    isomem_copy_lightly<Way>(isomem_opaque(group.rank()), group.size(), isomem_side(Way::PUTS, dest, pe),
                             isomem_side(!Way::PUTS, source, pe), nelems * size);
    group.sync();
    if (Signals && group.rank() == 0)
        isomem_release_signal(on_peer);
}

template <class Way, bool Signals = false, class Group>
ISOMEM_DEVICE void isomem_transfer(Group group, const char *call, void *dest, const void *source, size_t nelems,
                                   size_t size, int pe, isomem_signal_call signal = {}) {
    isomem_require_gpu();
    isomem_transfer_array<Way, Signals>(group, call, dest, source, nelems, (uint32_t)size, pe, signal);
}

// One thread copies one element in line, where a value that it has just stored need not be loaded again.
template <class Way, bool Signals = false>
ISOMEM_DEVICE void isomem_transfer(isomem_thread_group group, const char *call, void *dest, const void *source,
                                   size_t nelems, size_t size, int pe, isomem_signal_call signal = {}) {
    if (size == 1 || size > 8 || nelems != 1 ||
        __builtin_expect(!isomem_check_transfer<false>(Way::PUTS, isomem_quick(), dest, source, 1, size, pe) ||
                             (Signals && !isomem_check_signal(isomem_quick(), signal, pe)),
                         0))
        return isomem_transfer<Way, Signals, isomem_thread_group>(group, call, dest, source, nelems, size, pe, signal);
    uint64_t *on_peer = isomem_peer_word(signal.signal, pe);
    ISOMEM_WITH_WORD(size, Way::store((Word *)isomem_side(Way::PUTS, dest, pe),
                                      Way::load((const Word *)isomem_side(!Way::PUTS, source, pe))));
    if (Signals)
        isomem_release_signal({on_peer, signal.value, signal.op});
}

ISOMEM_DEVICE bool isomem_check_strided(bool on_peer, isomem_complaint *complaint, const isomem_transfer_call &what,
                                        const char *argument, const void *address, ptrdiff_t stride) {
    on_peer = on_peer && !isomem_is_own_memory(address, what.pe);
    const size_t bytes = isomem_strided_bytes(stride, what.nelems, what.size);
    return isomem_check(bytes != 0, ISOMEM_FAULT_STRIDE, complaint, argument, (uint64_t)stride, what.nelems) &&
           isomem_check_buffer(on_peer, complaint, argument,
                               on_peer ? isomem_strided_start(address, stride, bytes, what.size) : address, bytes,
                               isomem_alignment(what.size));
}

template <class Way, class Group>
ISOMEM_DEVICE_COLD void isomem_transfer_strided(Group group, const char *call, void *dest, const void *source,
                                                ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t nelems,
                                                uint32_t size, int pe) {
    isomem_transfer_call storage = {call, dest, source, nelems, size, pe, dest_stride, source_stride};
    // With isomem_in_memory the compiler fetches the fields together, into eight registers more.
    const isomem_transfer_call &what = *isomem_opaque(&storage);
    isomem_complaint noted = {}, &complaint = *isomem_opaque(&noted);
    if (!isomem_check_pe(&complaint, what.pe) ||
        (what.nelems && !(isomem_check_strided(Way::PUTS, &complaint, what, "dest", what.dest, what.dest_stride) &&
                          isomem_check_strided(!Way::PUTS, &complaint, *isomem_opaque(&what), "source", what.source,
                                               what.source_stride))))
        return complaint.report(isomem_state.world, what.call);
    group.sync();
    if (isomem_is_remote(what.pe)) {
        isomem_move_remote<Way>(group, what);
    } else {
        ISOMEM_NO_UNROLL
        for (uint32_t at = 0; at < what.size; at += 8)
            isomem_copy_strided<Way>(group.rank(), group.size(), isomem_side(Way::PUTS, what.dest, what.pe) + at,
                                     isomem_side(!Way::PUTS, what.source, what.pe) + at, what.dest_stride,
                                     what.source_stride, what.nelems, what.size);
    }
    group.sync();
}

#endif
