/* A team for kernels that cannot include the device headers, as Triton's cannot. Exported for the Python package, and
 * so for the library's own version only. */
#pragma once
#include "device/base/team.h"

/* In GPU memory. Every field has 8 bytes, so that a kernel can take it as an array. */
struct isomem_descriptor {
    int64_t rank, size;
    const char *heap;
    uint64_t heap_bytes;
    uint64_t peer_atomics; /* whether every link in the job carries them */
    struct isomem_team_counters *counters;
    struct isomem_scratch_header *header;
    struct isomem_status_page *page;
    int64_t distance[ISOMEM_MAX_GPU_PES]; /* by rank: from an address in this PE's heap to the same one there */
};

/* Gives the address of the team's, which holds until the team is destroyed. It makes no call of CUDA. Fails unless the
 * team can make GPU calls, and has all of its members' memory mapped. Errors name `call`. */
ISOMEM_EXPORT int shmemx_internal_team_descriptor(const char *call, shmem_team_t team,
                                                  const struct isomem_descriptor **descriptor);

/* How many blocks of one kernel may wait at once, if an SM holds so many. */
ISOMEM_EXPORT int shmemx_internal_team_resident_blocks(const char *call, shmem_team_t team, int blocks_per_sm,
                                                       int *blocks);
