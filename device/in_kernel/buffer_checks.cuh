// The checks of the buffers that a program's kernel gives to a collective.
#ifndef ISOMEM_DEVICE_IN_KERNEL_BUFFER_CHECKS_CUH
#define ISOMEM_DEVICE_IN_KERNEL_BUFFER_CHECKS_CUH

#include "../base/check.cuh"
#include "../collectives/exchange.h"

struct isomem_grid_buffers {
    char *dest;
    const char *src;
    uint64_t dest_bytes, src_bytes;
};

// The smaller buffer may be at this PE's place in the larger one.
ISOMEM_DEVICE bool isomem_check_buffers(const char *name, isomem_grid_buffers b, uint32_t alignment, int rank) {
    const uintptr_t dest = (uintptr_t)b.dest, src = (uintptr_t)b.src;
    const bool in_place = b.dest_bytes == b.src_bytes  ? dest == src
                          : b.dest_bytes > b.src_bytes ? src == dest + rank * b.src_bytes
                                                       : dest == src + rank * b.dest_bytes;
    return !b.src_bytes ||
           (isomem_check_local(name, "dest", b.dest, alignment) && isomem_check_local(name, "src", b.src, alignment) &&
            isomem_check(in_place || (dest - src >= b.src_bytes && src - dest >= b.dest_bytes), ISOMEM_FAULT_OVERLAP,
                         name, "dest", dest, src, b.dest_bytes));
}

// An alltoallv reads its arrays again after it has begun to write.
ISOMEM_DEVICE bool isomem_check_outputs(isomem_complaint *complaint, const isomem_exchange &exchange, uint64_t capacity,
                                        int npes) {
    const uint64_t array_bytes = npes * sizeof(int64_t);
    const auto apart = [&](const char *argument, const void *output, uint64_t bytes) {
        const auto from = [&](const void *input) {
            const uintptr_t to = (uintptr_t)output, in = (uintptr_t)input;
            return isomem_check(!to || !in || !bytes || (to - in >= array_bytes && in - to >= bytes),
                                ISOMEM_FAULT_OVERLAP, complaint, argument, to, in, bytes);
        };
        return from(exchange.send_counts) && from(exchange.send_offsets) && from(exchange.dest_offsets);
    };
    return apart("recv_counts", exchange.recv_counts, array_bytes) &&
           apart("recv_offsets", exchange.recv_offsets, array_bytes) &&
           apart("dest", exchange.dest, capacity * exchange.elem_bytes);
}

#endif
