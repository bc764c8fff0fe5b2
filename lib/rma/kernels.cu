// Puts, gets, signals and waits on a stream.
#include "arguments.h"
#include "device/remote/transfer.cuh"
#include "device/rma/condition.cuh"
#include "gpu/launch/launch.cuh"

template <class Way>
static ISOMEM_DEVICE void transfer(const isomem_transfer_arguments &a) {
    if (a.to_stride == 1 && a.from_stride == 1)
        isomem_copy_bytes<Way>(isomem_grid_rank(), isomem_grid_size(), a.to, a.from, a.count * a.size);
    else
        for (uint32_t at = 0; at < a.size; at += 8)
            isomem_copy_strided<Way>(isomem_grid_rank(), isomem_grid_size(), a.to + at, a.from + at, a.to_stride,
                                     a.from_stride, a.count, (uint32_t)a.size);
}

ISOMEM_KERNEL(isomem_kernel_stream_transfer, SHMEMX_MAX_THREADS, isomem_transfer_arguments) {
    const isomem_transfer_arguments &a = arguments;
    if (a.count && a.from)
        a.puts ? transfer<isomem_to_peer>(a) : transfer<isomem_from_peer>(a);
    else if (a.count && threadIdx.x == 0)
        ISOMEM_WITH_WORD(a.size, isomem_store_relaxed_sys((Word *)a.to, (Word)a.value));
    isomem_sync_block();
    if (!a.signal || threadIdx.x != 0)
        return;
    isomem_fence_release_sys(); // cumulative: it covers the block's stores, and those of earlier kernels
    if (a.signal_op == SHMEM_SIGNAL_SET)
        isomem_store_relaxed_sys(a.signal, a.value);
    else
        isomem_add_relaxed_sys(a.signal, a.value);
}

ISOMEM_KERNEL(isomem_kernel_stream_wait, ISOMEM_WARP, isomem_wait_arguments) {
    isomem_all_hold(arguments.world, arguments.call, arguments.condition, true, threadIdx.x, blockDim.x);
}

template <class Way>
static ISOMEM_DEVICE void transfer_remote(const isomem_remote_transfer_arguments &remote, uint64_t offset) {
    const isomem_transfer_arguments &a = remote.transfer;
    isomem_remote_transfer<Way> transfer = {
        {remote.queue, remote.world, remote.call},
        {Way::PUTS ? (char *)a.from : a.to, offset, Way::PUTS ? a.from_stride : a.to_stride,
         Way::PUTS ? a.to_stride : a.from_stride, a.count, (uint32_t)a.size, remote.pe},
        (uint32_t)isomem_grid_rank(),
        (uint32_t)isomem_grid_size()};
    transfer.run();
}

ISOMEM_KERNEL(isomem_kernel_remote_transfer, SHMEMX_MAX_THREADS, isomem_remote_transfer_arguments) {
    const isomem_remote_transfer_arguments &remote = arguments;
    const isomem_transfer_arguments &a = remote.transfer;
    const uint64_t offset = (uintptr_t)(a.puts ? a.to : a.from) - (uintptr_t)remote.heap;
    if (a.count && a.from)
        a.puts ? transfer_remote<isomem_to_peer>(remote, offset) : transfer_remote<isomem_from_peer>(remote, offset);
    isomem_sync_block();
    if (threadIdx.x != 0 || (a.count && a.from && !a.signal))
        return;
    isomem_remote_request request = {ISOMEM_REMOTE_QUIET, 0, 0, 0, 0, 0, 0};
    if (a.signal)
        request = isomem_remote_signal_request((uintptr_t)a.signal - (uintptr_t)remote.heap, a.signal_op, remote.pe);
    else if (a.count)
        request = {ISOMEM_REMOTE_PUT, 0, 0, remote.pe, offset, a.size, 0};
    isomem_remote_word(remote.queue, remote.world, remote.call, request, a.value);
}
