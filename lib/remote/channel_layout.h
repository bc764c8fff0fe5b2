/* What the kernel of a collective across machines shares with the team's host thread. Valid C and C++.
 *
 * A channel is a block of the kernel that takes every so many chunks of the call from start to end. It works with the
 * same channel of the machine's other members through the bulk scratch, and with other machines in exchanges: it
 * fills its out slots in pinned memory and asks, and the host answers once those have been sent and its in slots are
 * full. Channels never wait for each other, so while one's chunk crosses, the others' are being summed or copied. */
#pragma once
#include "device/base/abi.h"

#define ISOMEM_MOST_NET_CHANNELS 16

/* A line of its own, since the GPU's polls of one line of host memory are served one at a time. */
struct isomem_channel_word {
    uint64_t asks; /* set by the block, and cleared by the host */
    uint64_t unused[15];
};

/* The in slots of two exchanges take turns, so that the next one's data can land while the block reads this one's. */
enum { ISOMEM_OUT_SLOTS = 2, ISOMEM_SLOT_AREAS };

#define ISOMEM_NO_SLOT 0xffff

/* Of one rank, as this PE sees it. team/layout.h has the words. */
struct isomem_rank_map {
    uint16_t place; /* of its forwarder on this machine */
    uint16_t cell;
    uint16_t slot; /* if it is a partner */
};

struct isomem_channel_view {
    struct isomem_channel_word *words;
    char *slots;                         /* [channels][ISOMEM_SLOT_AREAS][slot_count] */
    const struct isomem_rank_map *ranks; /* this and the next are in device memory */
    const uint16_t *forwarded;           /* by cell */
    uint64_t bulk_bytes;                 /* of the scratch, for each channel */
    uint32_t slot_bytes;                 /* the same on every member */
    uint16_t slot_count;
    uint16_t rank, size; /* in the whole team */
    uint16_t machines, my_machine, forwarded_count, most_forwarded;
};

ISOMEM_ANYWHERE uint64_t isomem_slot_offset(const struct isomem_channel_view *view, uint32_t channel, uint32_t area,
                                            uint32_t slot) {
    return (uint64_t)((channel * ISOMEM_SLOT_AREAS + area) * view->slot_count + slot) * view->slot_bytes;
}

/* What is left of `length` from `start` on, up to `most`. */
ISOMEM_ANYWHERE uint64_t isomem_window_length(uint64_t length, uint64_t start, uint64_t most) {
    return start >= length ? 0 : length - start < most ? length - start : most;
}

/* An allreduce, a reduce-scatter, an allgather or a broadcast, in elements. The array has a part for each rank, and
 * chunk k is the k-th cell of every part. With a stride of 0, every rank's part is the whole array. */
struct isomem_cells {
    uint64_t total, part, stride;
    uint64_t chunks; /* at least 1 */
    uint32_t cell;
    int32_t root;               /* the only rank that has a part; or -1 */
    uint8_t size, partial_size; /* of an element, and of a machine's partial result for one */
    uint8_t reduces, gathers;   /* each takes one exchange for a chunk */
};

ISOMEM_ANYWHERE uint32_t isomem_cells_length(const struct isomem_cells *cells, int rank, uint64_t chunk) {
    const uint64_t part = isomem_window_length(cells->total, (uint64_t)rank * cells->stride, cells->part);
    return cells->root >= 0 && rank != cells->root
               ? 0
               : (uint32_t)isomem_window_length(part, chunk * cells->cell, cells->cell);
}

/* What one PE of an alltoallv sends to another, in bytes of this PE's buffer. A PE that has little for everyone sends
 * early: in the first channel's first exchange, while the counts are still being compared. */
struct isomem_pair_leg {
    uint64_t start, bytes, is_early;
};

/* The host's answer to the first exchange of an alltoallv. For each rank, an isomem_pair follows it. */
struct isomem_pairs_table {
    uint64_t chunks;
    uint64_t piece; /* of each leg, in a chunk */
};

struct isomem_pair {
    struct isomem_pair_leg out, in;
};

ISOMEM_ANYWHERE uint32_t isomem_pairs_table_bytes(int ranks) {
    return (uint32_t)(sizeof(struct isomem_pairs_table) + (uint32_t)ranks * sizeof(struct isomem_pair) + 127) / 128 *
           128;
}

#define ISOMEM_EARLY_CHUNK (~0ull)

/* The part of a leg that is in a chunk. */
ISOMEM_ANYWHERE struct isomem_pair_leg isomem_leg_in(struct isomem_pair_leg leg, uint64_t chunk, uint64_t piece) {
    if (leg.is_early != (chunk == ISOMEM_EARLY_CHUNK)) {
        leg.bytes = 0;
    } else if (!leg.is_early) {
        leg.start += chunk * piece;
        leg.bytes = isomem_window_length(leg.bytes, chunk * piece, piece);
    }
    return leg;
}
