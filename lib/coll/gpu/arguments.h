/* The arguments of the collectives' kernels. Valid C and C++. */
#pragma once
#include "device/collectives/exchange.h"
#include "device/collectives/group.h"
#include "device/collectives/standard.h"
#include "device/protocol/reduction.h"
#include "gpu/launch/arguments.h"

struct isomem_allreduce_arguments {
    char *dest;
    const char *src;
    uint64_t bytes;
    uint64_t slice; /* vectors for each PE: of the whole message, or of a chunk if it is staged */
    uint32_t tail_column;
    uint32_t turns, inverse; /* of a spread sum */
    struct isomem_reduction how;
    struct isomem_launch launch;
};

/* Allgather and reduce-scatter. */
struct isomem_parts_arguments {
    char *dest;
    const char *src;
    uint64_t bytes; /* of one PE's part */
    uint32_t piece; /* bytes of a part that a warp takes at once, or a channel if it is staged */
    struct isomem_reduction how;
    struct isomem_launch launch;
};

/* For a staged reduction with a factor, or one whose dest is null. `piece` is as `slice` or `piece` above. */
struct isomem_general_arguments {
    char *dest;
    const char *src;
    uint64_t bytes;
    uint32_t piece;
    struct isomem_reduction how;
    struct isomem_factor factor;
    struct isomem_launch launch;
};

/* Broadcast and alltoall. */
struct isomem_move_arguments {
    char *dest;
    const char *src;
    uint64_t bytes; /* of an alltoall's part */
    uint32_t chunk; /* if it is staged */
    int16_t root;
    uint16_t swaps_offers;
    const char *offered_src, *offered_dest; /* where peers can reach them, or null */
    struct isomem_launch launch;
};

/* As many as fit 4 KiB of arguments. */
#define ISOMEM_MOST_GROUPED 80

struct isomem_group_arguments {
    uint32_t count;
    struct isomem_grouped_call calls[ISOMEM_MOST_GROUPED];
    struct isomem_launch launch;
};

struct isomem_alltoallv_arguments {
    struct isomem_exchange exchange;
    struct isomem_launch launch;
};

struct isomem_nvls_arguments {
    int64_t window; /* of the scratch; 0 if the buffers are multicast addresses themselves */
    uint64_t one_step;
    struct isomem_allreduce_arguments allreduce;
};

struct isomem_standard_arguments {
    char *dest;
    const char *source;
    uint64_t part;
    struct isomem_standard_call what;
    struct isomem_launch launch;
};
