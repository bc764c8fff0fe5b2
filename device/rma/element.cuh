// Reading and writing one element on a peer. A mapped peer is reached by loads and stores. A call that fails its quick
// check has a bad argument or names a remote PE.
#ifndef ISOMEM_DEVICE_RMA_ELEMENT_CUH
#define ISOMEM_DEVICE_RMA_ELEMENT_CUH

#include "../base/check.cuh"
#include "../remote/queue.cuh"

// An address as it is, or on `pe` if it is `on_peer`.
ISOMEM_DEVICE char *isomem_side(bool on_peer, const void *address, int pe) {
    return (char *)(on_peer ? isomem_peer(isomem_state.world, address, isomem_in_window(pe)) : address);
}

template <class T>
ISOMEM_DEVICE typename isomem_word<sizeof(T)>::type *isomem_peer_word(const T *address, int pe) {
    return (typename isomem_word<sizeof(T)>::type *)isomem_side(true, address, pe);
}

// A put or get may name any global memory of the caller's own PE, as NVSHMEM's may.
ISOMEM_DEVICE bool isomem_is_own_memory(const void *address, int pe) {
    return pe == isomem_state.world.rank && address && isomem_is_global(address) && !isomem_in_heap(address, 0);
}

ISOMEM_DEVICE void *isomem_ptr(const void *address, int pe) {
    isomem_require_gpu();
    return !isomem_is_remote(pe) && isomem_in_heap(address, 0) ? isomem_side(true, address, pe) : nullptr;
}

// One element on a peer, which is read, written or, with `modifies`, both at once.
template <class To>
ISOMEM_DEVICE bool isomem_check_element(To to, const char *argument, const void *address, size_t size, bool modifies,
                                        int pe) {
    return isomem_check_pe(to, pe) && isomem_check_symmetric(to, argument, address, size, size) &&
           (!modifies || isomem_check_atomics(to, pe));
}

ISOMEM_DEVICE bool isomem_is_mapped_element(const void *address, size_t size, bool modifies, int pe) {
    if (__builtin_expect(isomem_check_element(isomem_quick(), "", address, size, modifies, pe), 1))
        return true;
    isomem_require_gpu();
    return false;
}

// The rest of a call on one element. `op` is an isomem_remote_op, and `change` is for the atomic ones.
ISOMEM_DEVICE_COLD uint64_t isomem_slow_element(const char *call, const void *address, uint8_t size, uint8_t op,
                                                uint8_t change, uint64_t value, uint64_t expected, int pe) {
    const bool modifies = op == ISOMEM_REMOTE_FETCH || op == ISOMEM_REMOTE_UPDATE;
    const bool is_own = !modifies && isomem_is_own_memory(address, pe);
    const char *argument = op == ISOMEM_REMOTE_GET ? "source" : "dest";
    isomem_complaint noted = {}, &complaint = isomem_in_memory(noted);
    if (!(is_own ? isomem_check_aligned(&complaint, argument, address, size)
                 : isomem_check_element(&complaint, argument, address, size, modifies, pe)))
        return complaint.report(isomem_state.world, call), 0;
    if (is_own) {
        ISOMEM_WITH_WORD(size, if (op == ISOMEM_REMOTE_GET) return isomem_load_relaxed_sys((const Word *)address);
                         isomem_store_relaxed_sys((Word *)address, (Word)value));
        return 0;
    }
    return isomem_remote_word(isomem_state.queue, isomem_state.world, call,
                              {op, change, (uint8_t)(modifies ? size : 0), pe, isomem_offset_in_heap(address), size, 0},
                              value, expected);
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

#endif
