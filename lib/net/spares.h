/* Buffers that a job keeps for data with no place of its own to land. UCX must register memory before a NIC can write
 * to it, which takes longer than the transfer, and remembers that only until the memory is freed. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

enum { ISOMEM_SPARES = 4, ISOMEM_SPARE_BYTES = 4 << 20 };

/* Zero at first. */
struct isomem_spares {
    void *buffers[ISOMEM_SPARES];
    bool lent[ISOMEM_SPARES];
};

/* Null if none is free or large enough. */
void *isomem_spare_lend(struct isomem_spares *spares, size_t bytes);

/* False if it is not one of them. */
bool isomem_spare_return(struct isomem_spares *spares, const void *buffer);

/* One that is still lent is left to the UCX worker that was abandoned with it. */
void isomem_spares_free(struct isomem_spares *spares);
