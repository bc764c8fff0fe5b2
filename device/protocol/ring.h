/* A ring carries one PE's messages to another, in steps, through slots in the receiver's memory. Valid C and C++.
 *
 * The sender fills a slot and posts a header. The receiver announces each message as it starts on it, and gives a
 * credit for each slot that it has emptied. Headers and announcements hold the message's size, so both ends see a
 * mismatch. Every message takes at least one step. On a GPU a pair has many rings, each for one warp, and a long
 * message uses them all. */
#ifndef ISOMEM_DEVICE_PROTOCOL_RING_H
#define ISOMEM_DEVICE_PROTOCOL_RING_H

#include "../base/abi.h"

#define ISOMEM_RING_SLOTS 2
#define ISOMEM_RING_PACKET_SLOTS 4    /* and as many headers */
#define ISOMEM_RING_PACKET_BYTES 4096 /* in a slot, at most */

/* What the PE at the other end writes. The slots follow, and then, between the GPUs of one machine, those for packets.
 */
struct isomem_ring {
    uint64_t headers[ISOMEM_RING_PACKET_SLOTS]; /* by step: 1 + the step; flagged if a fence came before */
    uint64_t arrived;                           /* 1 + the first step of the message that it has started to send */
    uint64_t unused[3];
    /* These two are about the messages that go the other way. */
    uint64_t credit; /* the steps that it has finished; flagged if it has started on the next message */
    uint64_t
        offer; /* the same count; flagged if the value is where it wants that message, as a distance from this ring */
    uint64_t unused_too[4];
    uint64_t sent, received; /* on the CPU: the owner's own counts of steps */
};

/* A word has 15 bits of a count of steps, a flag and a value. A count is never more than a few from the reader's. */
#define ISOMEM_RING_VALUE_BITS 48
#define ISOMEM_RING_STEP_MASK 0x7fffu

ISOMEM_ANYWHERE uint64_t isomem_ring_word(uint32_t steps, int flag, uint64_t value) {
    return ((uint64_t)steps << 1 | (flag != 0)) << ISOMEM_RING_VALUE_BITS | value << 16 >> 16;
}
ISOMEM_ANYWHERE int isomem_ring_flag(uint64_t word) { return (int)(word >> ISOMEM_RING_VALUE_BITS & 1); }
ISOMEM_ANYWHERE uint64_t isomem_ring_value(uint64_t word) { return word << 16 >> 16; }

/* By how much a word's count is above `steps`. */
ISOMEM_ANYWHERE int isomem_ring_lead(uint64_t word, uint32_t steps) {
    return (int32_t)(((uint32_t)(word >> (ISOMEM_RING_VALUE_BITS + 1)) - steps) << 17) >> 17;
}

/* Whether the receiver has started on the message whose first step is `first`. */
ISOMEM_ANYWHERE int isomem_ring_is_awaited(uint64_t credit, uint32_t first) {
    return isomem_ring_lead(credit, first) > 0 || (isomem_ring_lead(credit, first) == 0 && isomem_ring_flag(credit));
}

/* Whether it has, and expects another size. */
ISOMEM_ANYWHERE int isomem_ring_disagrees(uint64_t credit, uint32_t first, uint64_t bytes) {
    return isomem_ring_lead(credit, first) == 0 && isomem_ring_flag(credit) && isomem_ring_value(credit) != bytes;
}

/* A PE's rings of one kind, by peer and then by index. The sizes are the same on the PEs at both ends. */
struct isomem_rings {
    char *base;
    uint32_t count; /* for each peer */
    uint32_t slot_bytes, ring_bytes;
    uint32_t packet_bytes; /* in a slot for those */
};

ISOMEM_ANYWHERE struct isomem_ring *isomem_ring_at(const struct isomem_rings *rings, uint32_t peer, uint32_t index) {
    return (struct isomem_ring *)(rings->base + (uint64_t)(peer * rings->count + index) * rings->ring_bytes);
}

ISOMEM_ANYWHERE char *isomem_ring_slot(const struct isomem_rings *rings, struct isomem_ring *ring, uint32_t step) {
    return (char *)(ring + 1) + (uint64_t)(step % ISOMEM_RING_SLOTS) * rings->slot_bytes;
}

ISOMEM_ANYWHERE char *isomem_ring_packets(const struct isomem_rings *rings, struct isomem_ring *ring, uint32_t step) {
    return (char *)(ring + 1) + (uint64_t)ISOMEM_RING_SLOTS * rings->slot_bytes +
           (uint64_t)(step % ISOMEM_RING_PACKET_SLOTS) * rings->packet_bytes;
}

#endif
