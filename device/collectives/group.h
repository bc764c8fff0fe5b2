/* One of the short collectives that a single launch makes together. Valid C and C++. */
#ifndef ISOMEM_DEVICE_COLLECTIVES_GROUP_H
#define ISOMEM_DEVICE_COLLECTIVES_GROUP_H

#include <shmem/protocol.h>

struct isomem_grouped_call {
    char *dest; /* null in a reduce, but on its root */
    const char *src;
    uint32_t bytes;      /* of one PE's part, where it has parts */
    uint32_t end_column; /* its vectors follow those of the call before in a row of the packet area */
    shmemx_reduction_t how;
    uint8_t kind; /* a shmemx_call_kind_t */
    uint8_t root;
};

#endif
