/* An alltoallv, as the host describes it to the kernel, and what can be wrong with it. Valid C and C++. */
#ifndef ISOMEM_DEVICE_COLLECTIVES_EXCHANGE_H
#define ISOMEM_DEVICE_COLLECTIVES_EXCHANGE_H

#include <shmem/protocol.h>

enum { ISOMEM_INBOX_GRAIN = 512 }; /* bytes; an inbox is shared out among the blocks in these */

struct isomem_exchange {
    const int64_t *send_counts, *send_offsets, *dest_offsets;
    const char *src;
    char *dest;
    uint64_t elem_bytes;
    uint64_t src_capacity; /* all ones if it is not known */
    int64_t most;          /* elements in a count or an offset: no sum of them in bytes can overflow */
    int64_t capacity;      /* at most `most` */
    uint64_t packet_bytes; /* a pair with no more than this uses packets */
    int64_t *recv_counts, *recv_offsets;
    uint32_t inbox_bytes;  /* for each sender; 0 if dest is symmetric, and needs none */
    uint32_t packet_elems; /* packet_bytes in elements, and few enough that a team's add up in 32 bits */
};

/* The PE at fault, the other PE, and the two numbers of the report. */
enum isomem_exchange_problem {
    ISOMEM_EXCHANGE_FINE,
    ISOMEM_EXCHANGE_COUNT,       /* sender, receiver, count */
    ISOMEM_EXCHANGE_SEND_OFFSET, /* sender, receiver, offset */
    ISOMEM_EXCHANGE_NULL_SRC,    /* sender, receiver, count */
    ISOMEM_EXCHANGE_PAST_SRC,    /* sender, receiver, the part's end, src's capacity */
    ISOMEM_EXCHANGE_SRC_IN_DEST, /* sender, receiver, count */
    ISOMEM_EXCHANGE_CAPACITY,    /* receiver, none, elements needed, capacity */
    ISOMEM_EXCHANGE_DEST_OFFSET, /* receiver, sender, offset */
    ISOMEM_EXCHANGE_OVERLAP,     /* receiver, sender, the other sender, the first one's offset */
};

#endif
