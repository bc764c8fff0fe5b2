/* The arguments of the kernels for other machines. Valid C and C++. */
#pragma once
#include "channel_layout.h"
#include "device/protocol/reduction.h"
#include "device/remote/inbound.h"
#include "device/remote/queue.h"
#include "gpu/launch/arguments.h"

/* Few, so that the block fits beside the program's. */
#define ISOMEM_INBOUND_THREADS 128

struct isomem_inbound_arguments {
    struct isomem_inbound_ring *ring;
    uint64_t launch; /* its number, from 1 */
    uint64_t *phase; /* in host memory: it sets twice that less 1 as it starts, and twice that as it ends */
};

enum isomem_alltoallv_array { ISOMEM_SEND_COUNTS, ISOMEM_SEND_OFFSETS, ISOMEM_DEST_OFFSETS, ISOMEM_ALLTOALLV_ARRAYS };

struct isomem_step_arguments {
    struct isomem_remote_step step;
    /* Those that are not null are copied for the host first, each to its `length` of `copies`. */
    const int64_t *arrays[ISOMEM_ALLTOALLV_ARRAYS];
    int64_t *copies;
    uint32_t length;
    struct isomem_remote_queue queue;
    struct isomem_launch launch;
};

struct isomem_cells_arguments {
    char *dest;      /* null on a PE that has no use for the result */
    const char *src; /* null for zeros */
    struct isomem_cells cells;
    uint64_t columns, dest_pitch, src_pitch; /* in elements, of buffers with gaps between their rows; else 0 */
    struct isomem_reduction how;
    struct isomem_factor factor;
    struct isomem_channel_view view;
    struct isomem_signature signature;
    struct isomem_launch launch;
};

struct isomem_pairs_arguments {
    char *dest;
    const char *src;
    const int64_t *arrays[ISOMEM_ALLTOALLV_ARRAYS];
    int64_t *recv_counts, *recv_offsets;
    uint64_t count; /* for every rank, if there are no send counts */
    uint64_t elem_bytes, src_capacity;
    uint64_t most_early; /* elements in each leg of a PE that sends early */
    const char *tables;  /* from the host: one for each channel */
    struct isomem_channel_view view;
    struct isomem_signature signature;
    struct isomem_launch launch;
};
