// A run of vectors, dealt out a warp's worth at a time to slices, of which each PE sums one. A turn of the deal has one
// such piece for each slice, and a column is a vector's place in its slice.
#ifndef ISOMEM_DEVICE_COLLECTIVES_SLICES_CUH
#define ISOMEM_DEVICE_COLLECTIVES_SLICES_CUH

#include "sizes.h"
#include <shmemx_protocol.cuh>

struct isomem_slicing {
    uint32_t slices;
    uint32_t inverse; // isomem_inverse_of(slices)

    ISOMEM_DEVICE uint32_t turn_of(uint32_t at) const {
        return (uint32_t)((uint64_t)(at / SHMEMX_WARP) * inverse >> 32);
    }
    ISOMEM_DEVICE uint32_t slice_of(uint32_t at) const { return at / SHMEMX_WARP - turn_of(at) * slices; }
    ISOMEM_DEVICE uint32_t column_of(uint32_t at) const { return turn_of(at) * SHMEMX_WARP + at % SHMEMX_WARP; }

    ISOMEM_DEVICE uint32_t vector_at(uint32_t slice, uint32_t column) const {
        return (column / SHMEMX_WARP * slices + slice) * SHMEMX_WARP + column % SHMEMX_WARP;
    }

    ISOMEM_DEVICE uint32_t columns(uint32_t slice, uint32_t vectors) const {
        const uint32_t whole = turn_of(vectors) * SHMEMX_WARP, next = vector_at(slice, whole);
        return whole + (vectors <= next ? 0 : vectors - next < SHMEMX_WARP ? vectors - next : SHMEMX_WARP);
    }
};

#endif
