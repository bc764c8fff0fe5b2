// Setting or adding to a signal word on a peer.
#ifndef ISOMEM_DEVICE_RMA_SIGNAL_CUH
#define ISOMEM_DEVICE_RMA_SIGNAL_CUH

#include "element.cuh"

struct isomem_signal_call {
    uint64_t *signal, value;
    int op;
};

template <class To>
ISOMEM_DEVICE bool isomem_check_signal(To to, const isomem_signal_call &what, int pe) {
    return isomem_check_element(to, "sig_addr", what.signal, sizeof *what.signal, what.op == SHMEM_SIGNAL_ADD, pe) &&
           isomem_check(what.op == SHMEM_SIGNAL_SET || what.op == SHMEM_SIGNAL_ADD, ISOMEM_FAULT_SIGNAL_OP, to,
                        "sig_op", (uint64_t)what.op);
}

ISOMEM_DEVICE void isomem_update_signal(uint64_t *on_peer, uint64_t value, int signal_op) {
    if (signal_op == SHMEM_SIGNAL_SET)
        isomem_store_relaxed_sys(on_peer, value);
    else
        isomem_add_relaxed_sys(on_peer, value);
}

ISOMEM_DEVICE void isomem_signal_remote(const char *call, const isomem_signal_call &what, int pe) {
    isomem_remote_word(isomem_state.queue, isomem_state.world, call,
                       isomem_remote_signal_request(isomem_offset_in_heap(what.signal), what.op, pe), what.value);
}

// The fence is cumulative: it covers the stores of the threads that the caller has synchronised with.
ISOMEM_DEVICE void isomem_release_signal(const isomem_signal_call &on_peer) {
    isomem_fence_release_sys();
    isomem_update_signal(on_peer.signal, on_peer.value, on_peer.op);
}

ISOMEM_DEVICE_COLD void isomem_slow_signal(const char *call, isomem_signal_call what, int pe) {
    isomem_complaint noted = {}, &complaint = isomem_in_memory(noted);
    if (isomem_check_signal(&complaint, what, pe))
        isomem_signal_remote(call, what, pe);
    else
        complaint.report(isomem_state.world, call);
}

ISOMEM_DEVICE void isomem_signal(const char *call, uint64_t *signal, uint64_t value, int signal_op, int pe) {
    if (__builtin_expect(isomem_check_signal(isomem_quick(), {signal, value, signal_op}, pe), 1))
        return isomem_update_signal(isomem_peer_word(signal, pe), value, signal_op);
    isomem_require_gpu();
    isomem_slow_signal(call, {signal, value, signal_op}, pe);
}

#endif
