// The tile reduction of a product in a program's kernel, as each of its threads remembers it.
#ifndef ISOMEM_DEVICE_IN_KERNEL_TILES_CUH
#define ISOMEM_DEVICE_IN_KERNEL_TILES_CUH

#include "../gemm/block_reduction.cuh"
#include "session.cuh"

struct isomem_tiles_job {
    shmemx_collective_t call;
    isomem_gemm_output out;
    isomem_tile_order order;
    uint32_t blocks;

    ISOMEM_DEVICE isomem_tile_reduction reduction() { return {call, out, order, blocks, true}; }
};

#endif
