/* A team in GPU memory: its scratch, its counters, and the view of both that kernels get. */
#ifndef ISOMEM_DEVICE_BASE_TEAM_H
#define ISOMEM_DEVICE_BASE_TEAM_H

#include "status.h"

/* Fills every empty 8 bytes of the packet area. It is a NaN with an arbitrary payload, so data is unlikely to equal
 * it; data that does is still delivered, only more slowly. */
#define ISOMEM_SENTINEL 0xfff7a5c3ffb1e96dull

/* The start of a team's scratch. Peers write here; the owner reads. */
struct isomem_scratch_header {
    uint64_t poison; /* 0, or (the rank that gave up on the team + 1) << 8 | its fault */
    uint64_t unused[7];
    uint64_t inbound_lock; /* the world's; see remote/inbound.h */
    uint64_t unused_too[7];
    uint16_t pes[ISOMEM_MAX_ATTACHED_PES]; /* by rank: the PE's number in the world */
    /* By parity of the call, then by sender: a signature's words, each under the low half of the call's number. */
    uint64_t signatures[2][ISOMEM_MAX_GPU_PES][ISOMEM_SIGNATURE_WORDS];
    uint64_t barriers[2][ISOMEM_MAX_GPU_PES]; /* by parity of the barrier, then by sender: a flag of barrier.cuh */
    struct isomem_signature meetings[4]; /* the first two, by parity: the collective that the owner's barrier opens */
    /* By parity of the alltoallv: each sender's row of numbers, every half under the low half of the count of them. */
    uint64_t rows[2][ISOMEM_MAX_GPU_PES * (2 * ISOMEM_MAX_GPU_PES + 3)][2];
    uint32_t steps[ISOMEM_MAX_CHANNELS][ISOMEM_MAX_GPU_PES]; /* steps finished in this call; 0 between calls */
    uint32_t running[ISOMEM_MAX_GPU_PES];  /* by sender: the last call in which its whole grid had started */
    uint32_t queueing[ISOMEM_MAX_GPU_PES]; /* by sender: 2 * a call + 1 while it waits for room on its GPU; else 0 */
    struct isomem_vote {
        uint64_t call;      /* 1 + its number */
        uint64_t src, dest; /* the offsets at which the sender would make that call with no staging */
    } votes[ISOMEM_MAX_GPU_PES];
    /* By parity of the call, then by sender, for src and dest: where peers can reach it. See offers.cuh. */
    uint64_t offers[2][ISOMEM_MAX_GPU_PES][2][2];
};

/* The low byte of each is a fault, so a call can take the state as its own with no arithmetic. */
enum isomem_failure_state { ISOMEM_HEALTHY = 0, ISOMEM_REPORTING = 1, ISOMEM_FAILED = 0x101 };

/* With all 32 bits, ptxas makes the increment one for the whole warp, which then waits for its result. */
#define ISOMEM_MOST_STARTED 0x7fffffffu

/* In this PE's own device memory, so that graph replays advance it. */
struct isomem_team_counters {
    /* Finished calls << ISOMEM_CALL_SHIFT. A call's blocks add shares that carry only when the last has finished. */
    uint64_t calls;
    uint64_t failure; /* an isomem_failure_state */
    uint32_t started; /* calls: the low bits of the next one's number */
    uint32_t unused_half;
    uint64_t eager_blocks; /* finished blocks of calls made outside graphs */
    uint64_t barriers;
    uint64_t exchanges;       /* finished alltoallv calls, counted as `calls` is */
    uint64_t remote_steps;    /* handed to the host */
    uint64_t workspace_taken; /* by a product of cuBLASLt */
    uint64_t awaited;         /* 1 + the last call whose peers were awaited by a kernel of its own */
    uint64_t admitted;   /* in the first of all, which is no team's: blocks of any team that have been given room, and
                            have not ended */
    uint64_t asked_host; /* the last tick at which a waiting thread read host memory */
    uint64_t verdict;    /* of the last vote */
    int64_t multicast;   /* from an address of the team's memory to its multicast address; 0 unless all have one */
    uint64_t unused[3];
    /* A cache line of their own, since they are busy. Each is back at 0 when a call ends. */
    uint32_t tickets;  /* tiles handed out */
    uint32_t finished; /* blocks that have finished their part */
    uint32_t settling; /* blocks of a user's kernel that are in its barrier */
    uint32_t passed;   /* such barriers; this one only grows */
    uint32_t pieces;   /* of a gather, handed out beside the tiles */
    uint32_t unused_too[27];
};

/* The sizes in bytes at which a team's collectives change algorithm, from the profile of its link. */
struct isomem_limits {
    uint32_t one_hop;      /* an allreduce in packets takes one hop up to this; all ones for always */
    uint32_t allreduce[2]; /* packets up to this: by whether bulk would need no staging */
    uint32_t part[2];      /* the same for one PE's part of an allgather or a reduce-scatter */
    uint32_t pair[2];      /* and for what one PE sends another in an alltoallv */
    uint32_t inbox;        /* the most that an alltoallv stages for one sender */
};

/* A team as its kernels see it. */
struct isomem_team_view {
    int32_t rank;
    int32_t size; /* 0 in a slot with no team */
    struct isomem_team_counters *counters;
    struct isomem_scratch_header *header;
    char *packets;           /* [2 parities][size senders][packet_row vectors] */
    uint32_t packet_row;     /* a power of two */
    uint32_t in_host_memory; /* whether the scratch is, so that this PE's own lies across the link too */
    uint8_t *escapes;        /* a byte for each vector of packets: which halves really equal the sentinel */
    char *bulk;              /* free for any use during a call, once the peer's signature has arrived */
    uint64_t bulk_bytes;
    struct isomem_status_page *page;
    shmem_team_t handle;
    uint16_t spans;                       /* several machines; its scratch is then not for users' kernels */
    uint16_t overlaps;                    /* the stream's next kernel may start as soon as a call's own has */
    int64_t distance[ISOMEM_MAX_GPU_PES]; /* by rank: from an address in this PE's heap to the same one there */
    struct isomem_limits limits;          /* for calls in the program's kernels */
};

/* The distance to a PE of another machine is such that no access there can succeed. */
#define ISOMEM_REMOTE_DISTANCE ((int64_t)1 << 62)

#endif
