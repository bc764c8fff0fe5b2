/* A block of 1,024 threads has 64 registers for each. Some builds need code of their own to stay within that. */
#ifndef ISOMEM_DEVICE_BASE_REGISTER_BUDGET_H
#define ISOMEM_DEVICE_BASE_REGISTER_BUDGET_H

#include "abi.h"

/* Before sm_90 the assembler turns a warp's sync, vote and shuffle into a function call, like a division of 64 bits.
   With -rdc only every other register outlives a call, so one that is made with many values at hand takes up to 96. */
#if defined __CUDACC_RDC__ && defined __CUDA_ARCH__ && __CUDA_ARCH__ < 900
#define ISOMEM_AVOIDS_CALLS 1
#else
#define ISOMEM_AVOIDS_CALLS 0
#endif

/* For sm_120 it takes about six registers more for the same code. */
#if ISOMEM_AVOIDS_CALLS || (defined __CUDA_ARCH__ && __CUDA_ARCH__ >= 1200)
#define ISOMEM_SHORT_OF_REGISTERS 1
#else
#define ISOMEM_SHORT_OF_REGISTERS 0
#endif

/* The dividend is below 2^63. */
ISOMEM_ANYWHERE uint64_t shmemx_quotient(uint64_t dividend, uint64_t divisor) {
#if ISOMEM_AVOIDS_CALLS
    if (!((dividend | divisor) >> 32))
        return (uint32_t)dividend / (uint32_t)divisor;
    uint64_t rest = 0;
    for (int bit = 0; bit < 64; bit++) { /* the quotient's bits take the places that the dividend's leave */
        rest = rest << 1 | dividend >> 63, dividend <<= 1;
        if (rest >= divisor)
            rest -= divisor, dividend++;
    }
    return dividend;
#else
    return dividend / divisor;
#endif
}

#endif
