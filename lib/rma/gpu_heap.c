#include "gpu_heap.h"

#include "gpu/buffer.h"
#include "gpu/launch/kernels.h"
#include <stdlib.h>

ISOMEM_USE_KERNEL(service, write_word);

static struct isomem_remote_address on_remote_pe(const void *address, int pe) {
    return (struct isomem_remote_address){pe, true, (uintptr_t)address - (uintptr_t)isomem_job.gpu_heap->base};
}

enum { PIECE_BYTES = ISOMEM_GPU_MESSAGE_BYTES };

/* With another machine. The local buffer may be any memory. */
static int transfer(const char *call, char *local, struct isomem_remote_address remote, size_t bytes, bool puts) {
    char *piece = malloc(bytes < PIECE_BYTES ? bytes : PIECE_BYTES);
    if (!piece)
        return isomem_fail_errno(call, "malloc");
    cu_context previous = isomem_device_enter();
    int code = SHMEMX_SUCCESS;
    for (size_t done = 0; done < bytes && !code; done += PIECE_BYTES, remote.location += PIECE_BYTES) {
        const size_t length = bytes - done < PIECE_BYTES ? bytes - done : PIECE_BYTES;
        if (!puts)
            isomem_net_get(call, piece, remote, length, true);
        if (!puts && isomem_link_is_lost(isomem_job.net, remote.pe))
            break;
        code = isomem_device_copy(call, puts ? piece : local + done, puts ? local + done : piece, length);
        if (puts && !code)
            isomem_net_put(call, remote, piece, length, true);
    }
    isomem_device_leave(previous);
    free(piece);
    return code;
}

int isomem_gpu_put_remote(const char *call, struct isomem_remote_address dest, const void *source, size_t bytes) {
    return transfer(call, (char *)source, dest, bytes, true);
}

int isomem_gpu_get_remote(const char *call, void *dest, struct isomem_remote_address source, size_t bytes) {
    return transfer(call, dest, source, bytes, false);
}

static int copy(const char *call, void *to, const void *from, size_t bytes) {
    const uintptr_t a = (uintptr_t)to, b = (uintptr_t)from;
    if (!to || !from)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "%s is null", to ? "source" : "dest");
    if (a == b)
        return SHMEMX_SUCCESS;
    if ((a < b ? b - a : a - b) < bytes)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "the %zu bytes at dest %p and source %p overlap", bytes,
                           to, from);
    cu_context previous = isomem_device_enter();
    const int code = isomem_device_copy(call, to, from, bytes);
    isomem_device_leave(previous);
    return code;
}

/* A fence does nothing for a remote PE, since the network keeps operations in order. One over NVLink could overtake
 * those that went to the same PE's host heap. */
static void follow_network(const char *call, int pe) {
    if (isomem_job.fabric && !isomem_is_local(&isomem_job, pe))
        isomem_net_quiet(call);
}

int isomem_gpu_put(const char *call, void *dest, const void *source, size_t bytes, int pe) {
    const int code = isomem_check_target(call, NULL, "dest", dest, bytes, 1, pe);
    if (code || !bytes)
        return code;
    follow_network(call, pe);
    return isomem_gpu_maps(&isomem_job, pe) ? copy(call, isomem_gpu_peer(dest, pe), source, bytes)
                                            : isomem_gpu_put_remote(call, on_remote_pe(dest, pe), source, bytes);
}

int isomem_gpu_get(const char *call, void *dest, const void *source, size_t bytes, int pe) {
    const int code = isomem_check_target(call, NULL, "source", source, bytes, 1, pe);
    if (code || !bytes)
        return code;
    return isomem_gpu_maps(&isomem_job, pe) ? copy(call, dest, isomem_gpu_peer(source, pe), bytes)
                                            : isomem_gpu_get_remote(call, dest, on_remote_pe(source, pe), bytes);
}

int isomem_gpu_signal(const char *call, uint64_t *signal, uint64_t value, int signal_op, int pe) {
    int code = isomem_check_on_pe(call, "sig_addr", signal, sizeof *signal, sizeof *signal, pe);
    if (code)
        return code;
    char *on_peer = isomem_gpu_peer(signal, pe);
    if (!isomem_gpu_maps(&isomem_job, pe)) {
        const enum isomem_atomic_op op = signal_op == SHMEM_SIGNAL_SET ? ISOMEM_ATOMIC_SET : ISOMEM_ATOMIC_ADD;
        (void)isomem_net_atomic(call, on_remote_pe(signal, pe), (struct isomem_atomic){op, sizeof value, value, 0},
                                false);
        return SHMEMX_SUCCESS;
    }
    follow_network(call, pe);
    /* A copy needs no SM, so it gets through even while waiting kernels fill the GPU. */
    if (signal_op == SHMEM_SIGNAL_SET)
        return copy(call, on_peer, &value, sizeof value);
    if (signal_op != SHMEM_SIGNAL_ADD)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call,
                           "sig_op is %d, allowed SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD", signal_op);
    if (!isomem_job.gpus->native_atomics && pe != isomem_job.my_pe)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call,
                           "the links between this job's GPUs carry no atomics; use SHMEM_SIGNAL_SET");
    const struct isomem_word_arguments word = {(uint64_t *)on_peer, value, true};
    cu_context previous = isomem_device_enter();
    code = isomem_kernel_launch(call, kernel_write_word, ISOMEM_ONE_THREAD, isomem_device.stream, &word);
    if (!code)
        code = ISOMEM_CUDA(call, cuStreamSynchronize, isomem_device.stream);
    isomem_device_leave(previous);
    return code;
}
