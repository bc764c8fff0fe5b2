/* How the host describes a call to its kernel. Valid C and C++. */
#ifndef ISOMEM_DEVICE_PROTOCOL_LAUNCH_H
#define ISOMEM_DEVICE_PROTOCOL_LAUNCH_H

#include "../base/team.h"

/* Leaves 128 registers to a thread. With half that, the loads of a batch waited for each other. */
#define SHMEMX_MAX_THREADS 512

/* When the stream's next kernel may start. */
enum isomem_overlap {
    ISOMEM_OVERLAP_NEVER,
    ISOMEM_OVERLAP_WHEN_MET, /* once the peers' kernels run: it could take their SMs on a shared GPU */
    ISOMEM_OVERLAP_AT_ONCE,
};

/* A bulk kernel that follows a vote ends at once unless that had this verdict. See lib/coll/gpu/vote.c. */
enum isomem_run_when { ISOMEM_ALWAYS, ISOMEM_IF_AGREED, ISOMEM_UNLESS_AGREED };

/* What every collective's kernel gets. It comes last in the arguments: most of it is seldom read.
 * Programs may read signature.blocks, signature.threads, in_packets and team. */
struct isomem_launch {
    uint8_t eager;   /* not in a graph, so the blocks count themselves for isomem_kernel_await_calls */
    uint8_t overlap; /* an isomem_overlap */
    uint8_t parts;   /* channels in a block */
    uint8_t frees_workspace;
    uint8_t admitted;  /* its blocks are counted in the PE's counter of that name */
    uint8_t condition; /* an isomem_run_when */
    struct isomem_signature signature;
    struct isomem_team_view team;
    /* The rest is for the host alone. */
    uint8_t is_long; /* beside it, a small kernel more costs little */
    uint8_t in_packets;
    uint8_t is_light;
    uint8_t needs_fresh_sms;
    uint8_t starts_late; /* its code cannot wait for the previous kernel */
    uint8_t cluster;     /* this and the next as in isomem_grid */
    uint32_t shared_bytes;
};

typedef struct isomem_launch shmemx_launch_t;

#endif
