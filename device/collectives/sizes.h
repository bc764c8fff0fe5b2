/* Sizes that an algorithm and the code that launches it must agree on. Valid C and C++. */
#ifndef ISOMEM_DEVICE_COLLECTIVES_SIZES_H
#define ISOMEM_DEVICE_COLLECTIVES_SIZES_H

#include <shmem/protocol.h>

/* A channel's bulk scratch in a staged allreduce: two inboxes for each sender, and two outboxes. */
ISOMEM_ANYWHERE uint64_t isomem_staging_vectors(int npes, uint32_t columns) { return 2ull * (npes + 1) * columns; }

/* For slices.cuh: it divides exactly, by 2 to 64 slices, within a run of at most so many vectors. */
#define ISOMEM_LONGEST_RUN (1u << 30)
ISOMEM_ANYWHERE uint32_t isomem_inverse_of(int slices) { return 0xffffffffu / (uint32_t)slices + 1; }

/* Of the longest slice of a run, in whole warps. */
ISOMEM_ANYWHERE uint64_t isomem_columns_of(uint64_t vectors, int slices) {
    return (vectors + 32 * (uint64_t)slices - 1) / (32 * (uint64_t)slices) * 32;
}

#endif
