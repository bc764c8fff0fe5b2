/* A router whose team spans machines, as its kernels see it. Valid C and C++.
 *
 * Kernels pack and unpack, and the team's alltoallv moves what they have packed. On the trip out, a PE sends each
 * machine, its own too, one segment: a head, and a record for each token that has an expert there. That goes to the
 * PE's forwarder, in whose inbox all PEs of the machine read it. On the trip back, each PE that has slots of a record
 * sends the token's PE one reply: a partial sum, or the gradients of the weights.
 *
 * Records and replies are numbered by atomics, so their order differs from run to run. No result depends on it. */
#ifndef ISOMEM_DEVICE_MOE_REMOTE_H
#define ISOMEM_DEVICE_MOE_REMOTE_H

#include "routed.h"

/* It starts with the number of the sender's routing. */
#define ISOMEM_MOE_HEAD_BYTES 16

/* A record is top_k of these, then the token, then its scales, each in whole vectors. */
struct isomem_moe_slot {
    uint32_t row;
    float weight;
    uint32_t reply;          /* among those that `rank` sends the token's PE */
    int16_t rank;            /* -1 for no expert */
    bool is_first, is_alone; /* among the token's slots on that rank */
};

/* Of one rank, as this PE sees it. */
struct isomem_moe_location {
    uint16_t machine;
    uint16_t my_forwarder;    /* on that machine, as a rank */
    uint16_t forwarder_place; /* of that rank's forwarder, among the members of this machine */
};

/* The arguments of an alltoallv. The kernel after it sets the send counts back to 0. */
struct isomem_moe_trip {
    int64_t *send_counts, *send_offsets, *recv_counts, *recv_offsets; /* in vectors out, and in replies back */
    char *inbox;
    uint64_t room; /* its bytes */
};

/* Every pointer is symmetric. Peers read the trip out's inbox, and its received counts and offsets. Only an alltoallv
 * writes those, and it starts once the earlier kernels of all PEs on the machine have ended. */
struct isomem_moe_network {
    const struct isomem_moe_location *locations; /* by rank */
    uint32_t *routings;                          /* made so far */
    uint32_t *posts;                             /* by rank: its rows for each expert, its tokens, and its digest */
    uint32_t *records, *replies;                 /* numbered so far, by machine and by rank; 0 between calls */
    struct isomem_moe_slot *slots;               /* [max_tokens][top_k]: this PE's, as it last sent them */
    struct isomem_moe_routing *routing;          /* of a plain router's latest dispatch */
    char *outbox;                                /* a segment for each machine, or max_tokens replies for each rank */
    uint64_t segment_bytes;
    struct isomem_moe_trip out, back;
};

ISOMEM_ANYWHERE size_t isomem_moe_post_words(const struct isomem_moe_view *view) { return view->experts + (size_t)2; }

/* What all kernels of a call are given. A plain router's calls are put as ones that follow its own routing. */
struct isomem_moe_remote_call {
    struct isomem_moe_routed routed;
    struct isomem_moe_staging staging;
    struct isomem_moe_view moe; /* with the bytes and the scales of the tokens in the records, which may be 0 */
    struct isomem_moe_network network;
    uint32_t record_bytes, reply_bytes;
    bool is_plain;
    bool is_ragged; /* a row or an address of the program's is no multiple of 16 bytes */
};

#endif
