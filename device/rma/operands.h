/* What kernels and the host both know of the operands of puts, gets and waits. */
#ifndef ISOMEM_DEVICE_RMA_OPERANDS_H
#define ISOMEM_DEVICE_RMA_OPERANDS_H

#include "../base/abi.h"

#define ISOMEM_IS_SIGNED(T) ((T)-1 < (T)1)

/* Elements wider than a word need only a word's alignment. */
ISOMEM_ANYWHERE size_t isomem_alignment(size_t size) { return size < 8 ? size : 8; }

/* No buffer is this large, and a team's worth of such buffers does not overflow. */
#define ISOMEM_MOST_BYTES ((uint64_t)1 << 56)

/* The bytes from the lowest to the end of the highest of nelems >= 1 strided elements; 0 if they are too many. */
ISOMEM_ANYWHERE size_t isomem_strided_bytes(ptrdiff_t stride, size_t nelems, size_t size) {
    const uint64_t step = stride < 0 ? 0 - (uint64_t)stride : (uint64_t)stride;
    const int fits = (double)(nelems - 1) * (double)step * (double)size <= (double)ISOMEM_MOST_BYTES;
    return fits ? ((nelems - 1) * step + 1) * size : 0;
}

ISOMEM_ANYWHERE const char *isomem_strided_start(const void *first, ptrdiff_t stride, size_t bytes, size_t size) {
    return (const char *)first - (stride < 0 ? bytes - size : 0);
}

/* A comparison with each of a set of integers. */
struct isomem_condition {
    const void *ivars;
    size_t nelems;
    const int *status;    /* null, or non-zero for an element that is left out */
    const void *operands; /* null, or one for each element */
    uint64_t operand;     /* widened, with its sign if it has one */
    int32_t comparison;
    uint8_t size;
    uint8_t is_signed;
};

#endif
