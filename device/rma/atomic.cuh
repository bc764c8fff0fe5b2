// Read-modify-writes on a peer's heap. They are relaxed: shmem_fence orders them.
#ifndef ISOMEM_DEVICE_RMA_ATOMIC_CUH
#define ISOMEM_DEVICE_RMA_ATOMIC_CUH

#include "../base/change.cuh"
#include "element.cuh"

// Returns the old value, if `fetches`: without that, nothing waits for a remote PE.
template <class T>
ISOMEM_DEVICE T isomem_atomic(const char *call, isomem_atomic_op op, bool fetches, T *dest, T expected, T value,
                              int pe) {
    typedef typename isomem_word<sizeof(T)>::type Word;
    const Word word = isomem_bit_cast<Word>(value), old = isomem_bit_cast<Word>(expected);
    return isomem_bit_cast<T>(isomem_is_mapped_element(dest, sizeof(T), true, pe)
                                  ? isomem_change_word(op, isomem_peer_word(dest, pe), old, word)
                                  : (Word)isomem_slow_element(call, dest, sizeof(T),
                                                              fetches ? ISOMEM_REMOTE_FETCH : ISOMEM_REMOTE_UPDATE, op,
                                                              word, old, pe));
}

template <class T>
ISOMEM_DEVICE T isomem_atomic_add_float(const char *call, bool fetches, T *dest, T value, int pe) {
    typedef typename isomem_word<sizeof(T)>::type Word;
    if (isomem_is_mapped_element(dest, sizeof(T), true, pe))
        return isomem_fetch_add_relaxed_sys((T *)isomem_side(true, dest, pe), value);
    return isomem_bit_cast<T>((Word)isomem_slow_element(call, dest, sizeof(T),
                                                        fetches ? ISOMEM_REMOTE_FETCH : ISOMEM_REMOTE_UPDATE,
                                                        ISOMEM_ATOMIC_ADD_FLOAT, isomem_bit_cast<Word>(value), 0, pe));
}

ISOMEM_DEVICE_COLD bool isomem_explain_fetch(const char *call, const void *fetch, const char *argument,
                                             const void *target, uint32_t size, bool modifies, int pe) {
    isomem_complaint complaint = {};
    if (isomem_check_element(&complaint, argument, target, size, modifies, pe) &&
        isomem_check_local(&complaint, "fetch", fetch, size))
        return true;
    complaint.report(isomem_state.world, call);
    return false;
}

// Whether an _nbi form can run and store its result.
template <class T>
ISOMEM_DEVICE bool isomem_accept_fetch(const char *call, T *fetch, const char *argument, const T *target, bool modifies,
                                       int pe) {
    return (isomem_is_mapped_element(target, sizeof(T), modifies, pe) &&
            isomem_check_local(isomem_quick(), "", fetch, sizeof(T))) ||
           isomem_explain_fetch(call, fetch, argument, target, sizeof(T), modifies, pe);
}

#endif
