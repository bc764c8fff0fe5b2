/* The check of a buffer that the program passes to a shmemx_ call. */
#pragma once
#include "team.h"

struct isomem_buffer {
    const char *name;
    const void *address;
    size_t bytes;                    /* with none it passes, whatever it is */
    size_t alignment;                /* a power of two */
    const struct isomem_pe_set *pes; /* if not null, it must be in the GPU heap of each of these */
};

struct isomem_buffer_kind {
    uint64_t offset;    /* in the heap, or ISOMEM_NOT_SYMMETRIC unless every PE of the team has it */
    int64_t multicast;  /* the distance to its multicast alias for this team; 0 if it has none */
    bool is_registered; /* so a peer may have deregistered it by itself */
};
#define ISOMEM_ORDINARY ((struct isomem_buffer_kind){.offset = ISOMEM_NOT_SYMMETRIC})

static inline bool isomem_is_symmetric(struct isomem_buffer_kind kind) { return kind.offset != ISOMEM_NOT_SYMMETRIC; }

/* Whether every peer is sure to have it mapped, whatever buffers it passes itself. */
static inline bool isomem_peers_map(struct isomem_buffer_kind kind) {
    return isomem_is_symmetric(kind) && !kind.is_registered;
}

/* Refuses memory that the stream's processor cannot reach, and a buffer that runs past its allocation. `kind` may be
 * null. */
int isomem_check_buffer(const char *call, const struct isomem_team *team, cudaStream_t stream,
                        struct isomem_buffer buffer, struct isomem_buffer_kind *kind);

/* Device memory that an earlier buffer of the same call lay in; zero at first. */
struct isomem_known_range {
    uintptr_t start, end;
};

/* The same for one of many buffers. An allocator tends to cut them from one range, of which CUDA is then asked once. */
int isomem_check_next_buffer(const char *call, const struct isomem_team *team, cudaStream_t stream,
                             struct isomem_buffer buffer, struct isomem_buffer_kind *kind,
                             struct isomem_known_range *known);

/* For `bytes` of the GPU heap that a PE of the world must have. */
int isomem_check_on_pe(const char *call, const char *name, const void *address, size_t bytes, size_t alignment, int pe);

/* The same for the far side of a put or get, which on the caller's own PE may be any device memory. */
int isomem_check_target(const char *call, cudaStream_t stream, const char *name, const void *address, size_t bytes,
                        size_t alignment, int pe);

/* Whether it is memory of a GPU, which the CPU cannot read. False while no GPU is attached. */
bool isomem_is_device_memory(const void *address);

static inline bool isomem_overlap(const void *one, size_t one_bytes, const void *other, size_t other_bytes) {
    return one_bytes && other_bytes &&
           ((uintptr_t)one - (uintptr_t)other < other_bytes || (uintptr_t)other - (uintptr_t)one < one_bytes);
}
