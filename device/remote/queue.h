/* How kernels ask the host for what must cross to another machine. Valid C and C++.
 *
 * A kernel takes a ticket, which names a slot of a ring in host memory, and a proxy thread starts the requests in the
 * order of their tickets. So a PE's operations on one remote PE happen in order, and a fence needs no request. */
#ifndef ISOMEM_DEVICE_REMOTE_QUEUE_H
#define ISOMEM_DEVICE_REMOTE_QUEUE_H

#include "../base/atomic_op.h"
#include "../base/state.h"

#define ISOMEM_REMOTE_SLOTS 256
#define ISOMEM_REMOTE_BYTES 32768

/* A slot's state is its ticket, and below that one of these. Freeing it gives it the ticket a ring further on. */
enum isomem_remote_phase { ISOMEM_REMOTE_FREE, ISOMEM_REMOTE_READY, ISOMEM_REMOTE_ANSWERED };

ISOMEM_ANYWHERE uint64_t isomem_remote_state(uint32_t ticket, enum isomem_remote_phase phase) {
    return (uint64_t)ticket << 2 | (uint64_t)phase;
}

enum isomem_remote_op {
    ISOMEM_REMOTE_PUT,
    ISOMEM_REMOTE_GET,   /* this and the next two are answered */
    ISOMEM_REMOTE_FETCH, /* an atomic whose old value is wanted */
    ISOMEM_REMOTE_QUIET,
    ISOMEM_REMOTE_UPDATE, /* any other atomic */
    ISOMEM_REMOTE_STEP,   /* of a collective: `pe` is the team's slot, and the ring's slot holds the step */
    /* A word for protocol/ring.h: `pe` is the team's slot, `offset` the peer's rank << 32 | the ring, `stride` the
     * word, and `change` whether it is a header, which comes with `bytes` of data. */
    ISOMEM_REMOTE_RING,
};

struct isomem_remote_request {
    uint8_t op;
    uint8_t change; /* an isomem_atomic_op */
    uint8_t size;   /* of an atomic's word, or of a strided element; else 0 */
    int32_t pe;
    uint64_t offset; /* in the heap */
    uint64_t bytes;
    int64_t stride; /* in bytes */
};

/* The thread carries out a whole step by itself. One with channels is the network's side of a kernel that does the
 * rest. */
enum isomem_remote_part { ISOMEM_REMOTE_WHOLE, ISOMEM_REMOTE_WITH_CHANNELS };

struct isomem_team;

/* The team's thread carries its steps out in order, and counts them in the status page's `answered`. */
struct isomem_remote_step {
    struct isomem_signature signature;
    uint64_t part;
    /* A host function that carries out the step; null for the standard's collectives. */
    int (*run)(struct isomem_team *lane, const char *call, const struct isomem_remote_step *step);
    uint64_t arguments[9]; /* as the collective needs; for the standard's, dest and source */
    char call[ISOMEM_CALL_NAME_BYTES];
};

struct isomem_remote_slot {
    uint64_t state;
    struct isomem_remote_request request;
    uint64_t stopped; /* in the first slot: a kernel has given up a ticket */
    uint64_t unused[10];
    union {
        struct isomem_remote_step step;
        uint64_t
            data[ISOMEM_REMOTE_BYTES / 8]; /* for an atomic: its value, then the expected one; and then the old one */
    };
};

#endif
