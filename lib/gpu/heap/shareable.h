/* The allocations of shmemx_shareable_malloc. */
#pragma once
#include "gpu/driver/driver.h"
#include "team/team.h"

struct isomem_shareable {
    struct isomem_shareable *next;
    cu_address address;
    size_t bytes;
    int ordinal;
    bool has_fabric_handle;
    cu_handle memory; /* 0 where the GPU has no virtual memory calls, and it is an ordinary allocation */
};

/* Returns the oldest, which leads to the rest. */
const struct isomem_shareable *isomem_shareables_lock(void);
void isomem_shareables_unlock(void);
