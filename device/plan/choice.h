/* Which algorithm a collective takes, for launches by the host and for calls in the program's kernels. Packets save
 * the fences of bulk, and cost a copy and a reset. `direct` tells whether bulk would work on the buffers themselves. */
#ifndef ISOMEM_DEVICE_PLAN_CHOICE_H
#define ISOMEM_DEVICE_PLAN_CHOICE_H

#include "../base/team.h"

/* One hop sends n - 1 copies of the message, and two hops 2 (n - 1) / n. */
ISOMEM_ANYWHERE shmemx_algorithm_t isomem_choose_hops(const struct isomem_limits *limits, uint64_t bytes) {
    return bytes <= limits->one_hop || limits->one_hop == ~0u ? SHMEMX_ALGORITHM_LAMPORT
                                                              : SHMEMX_ALGORITHM_TWOSHOT_LAMPORT;
}

ISOMEM_ANYWHERE shmemx_algorithm_t isomem_choose_allreduce(const struct isomem_limits *limits, uint64_t bytes,
                                                           int direct) {
    return bytes <= limits->allreduce[direct] ? isomem_choose_hops(limits, bytes) : SHMEMX_ALGORITHM_TWOSHOT;
}

/* For an allgather or a reduce-scatter. */
ISOMEM_ANYWHERE shmemx_algorithm_t isomem_choose_for_parts(const struct isomem_limits *limits, uint64_t part,
                                                           int direct) {
    return part <= limits->part[direct] ? SHMEMX_ALGORITHM_LAMPORT : SHMEMX_ALGORITHM_BULK;
}

#endif
