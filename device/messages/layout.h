/* An exchange of messages, as its kernel gets it. Valid C and C++. */
#ifndef ISOMEM_DEVICE_MESSAGES_LAYOUT_H
#define ISOMEM_DEVICE_MESSAGES_LAYOUT_H

#include "../base/state.h"
#include "../protocol/ring.h"

#define ISOMEM_MESSAGE_BYTES_BITS 40
#define ISOMEM_MOST_RINGS 256
#define ISOMEM_PIECE_UNIT 512 /* a vector for each lane */

/* Its pieces go round its rings in turn. Both ends cut it up alike, from its size alone. */
struct isomem_message {
    char *buffer;
    uint64_t bytes : ISOMEM_MESSAGE_BYTES_BITS;
    uint64_t rings : 10;
    uint64_t piece_units : 10;
    uint64_t in_packets : 1;
    uint64_t is_long : 1;   /* more than its rings hold, so the sender waits for the receiver's offer */
    uint64_t is_direct : 1; /* a receive whose buffer the sender can write to */
    uint64_t is_buffered : 1;
};

/* An exchange's messages to one PE, or those from one. They follow each other. Each ring that they use is a task. */
struct isomem_flow {
    uint16_t rings;      /* that any of them uses */
    uint16_t peer;       /* its rank in the whole team */
    int8_t local;        /* its rank in the view; -1 on another machine */
    uint8_t first_block; /* which has its first rings. The next blocks, and then the grid's first, have the rest. */
    uint8_t sends : 1;
    uint8_t first_message : 7;
    uint8_t end_message;
};

/* A task's progress, which lasts from one kernel to the next for its count of steps. */
struct isomem_task_state {
    uint64_t steps : 16;
    uint64_t message : 8;
    uint64_t begun : 1;
    uint64_t pieces : 38; /* of this message */
    uint64_t busy : 1;
};
#define ISOMEM_TASK_BUSY (1ull << 63)

/* The rings with one kind of peer, and in this PE's scratch the states of their tasks: by ring, receiving then sending.
 */
struct isomem_ring_set {
    struct isomem_rings rings;
    uint64_t *states;
};

struct isomem_inboxes {
    struct isomem_ring_set local;  /* by rank in the view */
    struct isomem_ring_set remote; /* by rank in the whole team, in host memory */
    uint64_t *ended; /* by rank in the whole team, receiving then sending: tasks of calls outside graphs */
    struct isomem_remote_queue queue;
};

/* How the tasks lie in a grid. A block's first warps receive, if there is anything to receive, and the others send. */
struct isomem_task_grid {
    uint16_t blocks;    /* of the team's largest grid, round which a flow's rings go */
    uint8_t ring_shift; /* a block has 1 << this many rings of a flow, if that has so many */
    uint8_t warp_shift; /* and in this exchange 1 << this many warps for each direction */
    uint8_t flows;
    uint8_t receives; /* the first so many flows */
};

/* Two arrays in one, so that a launch can take just its start. */
struct isomem_exchange_entry {
    struct isomem_message message;
    struct isomem_flow flow;
};

#endif
