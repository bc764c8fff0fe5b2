/* A job's GPU heap. Its address range is fixed when the GPU is attached, and is handed out in segments: ranges with
 * memory behind them, each at the same offset on every PE of one team. Allocations live in segments. */
#pragma once
#include "gpu/driver/device.h"
#include "heap/symmetric.h"
#include "pe_set.h"
#include <pthread.h>

struct isomem_segment {
    struct isomem_team *team;
    struct isomem_pe_set pes; /* the team's */
    size_t offset, bytes;
    struct isomem_allocator *allocator; /* null for a team's scratch */
    struct isomem_pe_set mapped;        /* the PEs whose part is mapped here, where the provider maps on demand */
    struct isomem_multicast *multicast; /* the team's multicast object, if this is bound into it */
    bool is_on_host;                    /* its memory is the host's, in a heap that is otherwise the GPU's */
    cu_handle lent;                     /* if not 0, memory of the program that is this PE's part */
};

/* One way of sharing memory. `open` and `map` are collective, and give every PE the same code. */
struct isomem_gpu_heap;
struct isomem_provider {
    const char *name;
    int (*open)(struct isomem_gpu_heap *heap, const char *call);  /* fills in base, bytes, granule and distance */
    void (*close)(struct isomem_gpu_heap *heap);                  /* also after an open that failed */
    int (*map)(struct isomem_segment *segment, const char *call); /* null where the whole heap is always there */
    void (*unmap)(struct isomem_segment *segment);
};

#define ISOMEM_GPU_ALIGNMENT ((size_t)256) /* of every allocation, at least */
#define ISOMEM_FIXED_HEAP_GRANULE ((size_t)1 << 20)

extern const struct isomem_provider isomem_vmm_provider, isomem_ipc_provider, isomem_host_provider;

struct isomem_gpu_heap {
    const struct isomem_job *job;
    const struct isomem_provider *provider;
    char *base;
    size_t bytes;
    size_t alias_bytes;     /* more addresses behind those, for aliases.h */
    size_t multicast_bytes; /* how many of the first can have multicast addresses */
    size_t granule;
    bool has_host_scratch;                               /* for teams that span a host bridge */
    void (*before_free)(const struct isomem_team *team); /* if set, waits for host threads that may use the memory */
    cu_address reservation;                              /* the vmm provider's */

    /* Threads may allocate on different teams, and look addresses up, at once. Never held while waiting for a peer. */
    pthread_mutex_t lock;
    struct isomem_allocator *ranges;
    struct isomem_segment **segments; /* by offset */
    size_t count, room;

    struct isomem_heap_part {
        int64_t distance;     /* from base to the same place in this PE's heap */
        char *room, *address; /* this and the rest are the ipc and host providers' */
        bool pinned;
    } parts[]; /* by PE */
};

static inline bool isomem_heap_holds(const struct isomem_gpu_heap *heap, const void *address) {
    return heap && (uintptr_t)address - (uintptr_t)heap->base < heap->bytes;
}

static inline char *isomem_heap_peer(const struct isomem_gpu_heap *heap, const void *mine, int pe) {
    return isomem_pointer((uintptr_t)mine + (uint64_t)heap->parts[pe].distance);
}

/* In the world's heap. */
static inline char *isomem_gpu_peer(const void *mine, int pe) {
    return isomem_heap_peer(isomem_job.gpu_heap, mine, pe);
}

/* Whether the team's memory is shared by fabric handles. */
static inline bool isomem_uses_fabric(const struct isomem_team *team) { return team->layout && team->job->fabric; }

/* See isomem_device_state. */
static inline int isomem_window_start(const struct isomem_job *job) { return job->fabric ? 0 : job->first_local; }

static inline int isomem_local_window(const struct isomem_job *job) {
    const int rest = job->n_pes - isomem_window_start(job);
    return rest < ISOMEM_MAX_GPU_PES ? rest : ISOMEM_MAX_GPU_PES;
}

/* Collective. Close it after a failure too. `fixed_bytes` is for a provider that cannot map on demand. */
int isomem_gpu_heap_open(struct isomem_job *job, const struct isomem_provider *provider, const char *call,
                         size_t fixed_bytes);
void isomem_gpu_heap_close(struct isomem_job *job);

enum isomem_segment_use { ISOMEM_FOR_ALLOCATIONS, ISOMEM_FOR_SCRATCH, ISOMEM_FOR_HOST_SCRATCH };

/* Collective, with the same code on every PE. */
int isomem_segment_create(struct isomem_team *team, const char *call, size_t bytes, size_t alignment,
                          enum isomem_segment_use use, struct isomem_segment **segment);

/* The same around memory that each PE has already, as one allocation. It needs the vmm provider. */
int isomem_segment_borrow(struct isomem_team *team, const char *call, size_t bytes, cu_handle memory,
                          struct isomem_segment **segment);

/* Once no PE uses the segment, or its team has an error. */
void isomem_segment_destroy(struct isomem_segment *segment);
void isomem_segments_destroy_all(const struct isomem_team *team);

/* Claims room in one of the team's segments, the same on every PE. *address is null if none has it. */
int isomem_segments_claim(const struct isomem_team *team, const char *call, size_t bytes, size_t alignment,
                          char **address);

/* Releases an allocation, and its segment if that is then empty. */
void isomem_segment_release(struct isomem_segment *segment, const void *address);

struct isomem_allocation {
    struct isomem_segment *segment;
    size_t offset; /* in the heap, of the address asked about */
    size_t before; /* bytes of the allocation before that address */
};

/* The live allocation that holds `bytes` at an address of the heap; an error names `argument` if there is none. */
int isomem_gpu_locate(struct isomem_gpu_heap *heap, const char *call, const char *argument, const void *address,
                      size_t bytes, struct isomem_allocation *allocation);

/* The bytes from an address of the heap to the end of its allocation; 0 if it is in none. */
size_t isomem_gpu_bytes_from(struct isomem_gpu_heap *heap, const void *address);

/* Both are collective. The first gives null, with a message, on every PE or on none. */
void *isomem_gpu_allocate(const char *call, struct isomem_team *team, size_t bytes, size_t alignment, bool zeroed);
int isomem_gpu_free(struct isomem_gpu_heap *heap, const char *call, void *address);

/* That of any job which holds the address, or null. */
struct isomem_gpu_heap *isomem_heap_of(const void *address);

/* Why the team can have no multicast memory; null if it can. The same on every PE. */
const char *isomem_multicast_obstacle(const struct isomem_team *team);
int isomem_multicast_granule(const struct isomem_gpu_facts *gpu, const char *call, size_t *granule);

/* The distance from an address in the segment to its multicast alias; 0 if it has none. */
int64_t isomem_multicast_window(const struct isomem_segment *segment);

/* Collective. Where there is no multicast, or the driver refuses, it succeeds and binds nothing. */
int isomem_multicast_bind(struct isomem_segment *segment, const char *call);
void isomem_multicast_unbind(struct isomem_segment *segment);

/* For the providers and multicast: gives a GPU access to a mapping. */
int isomem_vmm_map(const char *call, int ordinal, cu_address address, size_t bytes, cu_handle handle);

/* Memory of that GPU which other processes can map, and network cards too if the GPU allows. */
struct cu_allocation isomem_vmm_memory_kind(int ordinal);
