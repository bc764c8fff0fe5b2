/* Sizes that an algorithm and the code that launches it must agree on. Valid C and C++. */
#ifndef ISOMEM_DEVICE_PROTOCOL_LAYOUT_H
#define ISOMEM_DEVICE_PROTOCOL_LAYOUT_H

#include "../base/team.h"

/* A channel's bulk scratch in a staged allreduce: two inboxes for each sender, and two outboxes. */
ISOMEM_ANYWHERE uint64_t isomem_staging_vectors(int npes, uint32_t columns) { return 2ull * (npes + 1) * columns; }

#define SHMEMX_TILE_SHIFT 13
#define SHMEMX_TILE_BYTES (1u << SHMEMX_TILE_SHIFT) /* what a warp copies at once: sixteen vectors a lane */

/* For slices.cuh: it divides exactly, by 2 to 64 slices, within a run of at most so many vectors. */
#define ISOMEM_LONGEST_RUN (1u << 30)
ISOMEM_ANYWHERE uint32_t isomem_inverse_of(int slices) { return 0xffffffffu / (uint32_t)slices + 1; }

/* Of the longest slice of a run, in whole warps. */
ISOMEM_ANYWHERE uint64_t isomem_columns_of(uint64_t vectors, int slices) {
    return (vectors + 32 * (uint64_t)slices - 1) / (32 * (uint64_t)slices) * 32;
}

#define SHMEMX_ANY_WIDTH 0

/* The Width of ranks.cuh for a team, where the work has a form for each. */
ISOMEM_ANYWHERE int shmemx_team_width(int npes) {
    return npes < 2 || npes > 8 ? SHMEMX_ANY_WIDTH : npes == 2 ? 2 : npes <= 4 ? 4 : 8;
}

#endif
