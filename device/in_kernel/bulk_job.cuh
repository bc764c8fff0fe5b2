// A bulk collective on whole buffers, as each thread of a program's kernel keeps it in memory.
#ifndef ISOMEM_DEVICE_IN_KERNEL_BULK_JOB_CUH
#define ISOMEM_DEVICE_IN_KERNEL_BULK_JOB_CUH

#include "../protocol/channel.cuh"
#include "parts.cuh"
#include "registers.cuh"

struct isomem_bulk_call {
    shmemx_collective_t call;
    uint32_t chunk; // the bytes of each part that a block stages in one step
    shmemx_channel_t<isomem_grid_block> channel = {{}, isomem_block_index(), isomem_grid_size()};
};

struct isomem_bulk_job : isomem_bulk_call {
    isomem_parts dest, src;
};

#endif
