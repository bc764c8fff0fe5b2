/* An alias is a PE's shareable allocation, mapped behind its part of the heap of a team that stands alone, on every PE
 * of that team. The program makes no call for it, so a thread of each peer does the mapping when asked. */
#pragma once
#include "heap.h"
#include "shareable.h"
#include "team/control_block.h"
#include <pthread.h>

struct isomem_alias {
    struct isomem_alias *next;
    cu_address address; /* the program's; 0 for a peer's memory */
    int pe;
    uint64_t request; /* that asked the peers to map it */
    size_t offset, bytes;
};

struct isomem_aliases {
    struct isomem_aliases *next;
    struct isomem_team *team;
    pthread_mutex_t lock; /* for readers of `own`; whoever changes it holds the lock of the shareable memory too */
    struct isomem_alias *own;
    struct isomem_allocator *ranges; /* of the heap's `alias_bytes` */
    uint64_t requests;               /* made so far */
    bool is_stuck;                   /* a peer has missed one */
    pthread_t server;
    atomic_bool is_stopping;
};

/* What one PE asks of another, over the mesh. A descriptor comes with a request to map. */
struct isomem_alias_request {
    enum { ISOMEM_MAP, ISOMEM_UNMAP, ISOMEM_END_CALL } kind;
    uint64_t number, offset, bytes;
};
#define ISOMEM_ALIAS_TAG (1ULL << 62)

static inline cu_address isomem_alias_address(const struct isomem_team *team, int pe, size_t offset) {
    const struct isomem_gpu_heap *heap = team->job->gpu_heap;
    return (uintptr_t)isomem_heap_peer(heap, heap->base + heap->bytes + offset, pe);
}

/* Both need the lock of the shareable memory. They never fail: memory with no alias is only slower. */
void isomem_aliases_add(const struct isomem_shareable *memory);
void isomem_aliases_remove(const struct isomem_shareable *memory);

/* The second address of these bytes, if every peer has mapped them; else null. */
char *isomem_alias_of(const struct isomem_team *team, const void *address, size_t bytes);

/* Where peers can reach these bytes: at their own address if `is_mapped`, or else at their alias. Null if there is
 * none, or if its distance from the scratch does not fit the 48 bits in which kernels pass it; as a rule any does. */
char *isomem_address_for_peers(const struct isomem_team *team, const void *address, size_t bytes, bool is_mapped);

/* The thread that serves the peers, until `is_stopping`. Its argument is the struct isomem_aliases. */
void *isomem_aliases_serve(void *aliases);
