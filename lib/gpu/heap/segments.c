#include "core/error.h"
#include "core/job.h"
#include "heap.h"
#include "heap/allocator.h"
#include <stdlib.h>
#include <string.h>

int isomem_gpu_heap_open(struct isomem_job *job, const struct isomem_provider *provider, const char *call,
                         size_t fixed_bytes) {
    struct isomem_gpu_heap *heap = calloc(1, sizeof *heap + (size_t)job->n_pes * sizeof *heap->parts);
    int code = isomem_team_agree(job->team, call, heap ? SHMEMX_SUCCESS : isomem_out_of_memory(call));
    if (code || !heap) {
        free(heap);
        return code;
    }
    *heap = (struct isomem_gpu_heap){.job = job,
                                     .provider = provider,
                                     .bytes = isomem_round_up(fixed_bytes, ISOMEM_FIXED_HEAP_GRANULE),
                                     .granule = ISOMEM_FIXED_HEAP_GRANULE,
                                     .lock = PTHREAD_MUTEX_INITIALIZER};
    job->gpu_heap = heap;
    if ((code = provider->open(heap, call)))
        return code;
    for (int pe = 0; pe < job->n_pes; pe++)
        if (!isomem_gpu_maps(job, pe))
            heap->parts[pe].distance = ISOMEM_REMOTE_DISTANCE;
    if (!job->alone) {
        isomem_symmetric.gpu_heap = heap->base;
        isomem_symmetric.gpu_heap_bytes = heap->bytes;
    }
    heap->ranges = isomem_allocator_create(heap->bytes);
    return isomem_team_agree(job->team, call, heap->ranges ? SHMEMX_SUCCESS : isomem_out_of_memory(call));
}

void isomem_gpu_heap_close(struct isomem_job *job) {
    struct isomem_gpu_heap *heap = job->gpu_heap;
    if (!heap)
        return;
    if (!job->alone)
        isomem_symmetric.gpu_heap_bytes = 0;
    heap->provider->close(heap);
    if (heap->ranges)
        isomem_allocator_destroy(heap->ranges);
    job->gpu_heap = NULL;
    free(heap->segments);
    free(heap);
}

/* The number of segments that start at or before `offset`. */
static size_t place_after(struct isomem_gpu_heap *heap, size_t offset) {
    size_t low = 0, high = heap->count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (heap->segments[middle]->offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int heap_is_full(struct isomem_gpu_heap *heap, const char *call, size_t bytes) {
    return isomem_fail(
        SHMEMX_ERROR_OUT_OF_MEMORY, call,
        "the %s GPU heap has no free range of %zu bytes (%zu of its %zu are taken, scratch included); %s",
        heap->provider->name, bytes, isomem_allocator_bytes_in_use(heap->ranges), heap->bytes,
        heap->provider->map ? "free some, or ask for less" : "raise SHMEMX_GPU_HEAP_SIZE");
}

/* Other teams' segments make the heaps differ. Each PE holds its lowest free range from the highest one yet named,
 * until all name the same. */
static int agree_on_offset(struct isomem_segment *segment, const char *call, size_t alignment) {
    struct isomem_gpu_heap *heap = segment->team->job->gpu_heap;
    for (size_t from = 0;;) {
        size_t mine = SIZE_MAX, all[ISOMEM_MAX_ATTACHED_PES], lowest = SIZE_MAX;
        pthread_mutex_lock(&heap->lock);
        if (!isomem_allocator_find(heap->ranges, segment->bytes, alignment, from, &mine) ||
            !isomem_allocator_claim(heap->ranges, mine, segment->bytes))
            mine = SIZE_MAX;
        pthread_mutex_unlock(&heap->lock);
        int code = isomem_team_exchange(segment->team, call, &mine, all, sizeof mine);
        for (int rank = 0; rank < segment->team->size && !code; rank++) {
            from = all[rank] > from ? all[rank] : from;
            lowest = all[rank] < lowest ? all[rank] : lowest;
        }
        if (!code && from != SIZE_MAX && lowest == from) {
            segment->offset = mine;
            return SHMEMX_SUCCESS;
        }
        pthread_mutex_lock(&heap->lock);
        if (mine != SIZE_MAX)
            isomem_allocator_release(heap->ranges, mine);
        if (!code && from == SIZE_MAX)
            code = heap_is_full(heap, call, segment->bytes);
        pthread_mutex_unlock(&heap->lock);
        if (code)
            return code;
    }
}

static int enlist(struct isomem_segment *segment, const char *call) {
    struct isomem_gpu_heap *heap = segment->team->job->gpu_heap;
    pthread_mutex_lock(&heap->lock);
    if (heap->count == heap->room) {
        struct isomem_segment **grown =
            realloc(heap->segments, (2 * heap->room + 16) * sizeof(struct isomem_segment *));
        if (grown)
            heap->segments = grown, heap->room = 2 * heap->room + 16;
    }
    const bool fits = heap->count < heap->room;
    if (fits) {
        const size_t place = place_after(heap, segment->offset);
        memmove(heap->segments + place + 1, heap->segments + place,
                (heap->count++ - place) * sizeof(struct isomem_segment *));
        heap->segments[place] = segment;
    }
    pthread_mutex_unlock(&heap->lock);
    return fits ? SHMEMX_SUCCESS : isomem_out_of_memory(call);
}

static void discard(struct isomem_segment *segment) {
    if (segment && segment->allocator)
        isomem_allocator_destroy(segment->allocator);
    free(segment);
}

static int create(struct isomem_team *team, const char *call, size_t bytes, size_t alignment,
                  enum isomem_segment_use use, cu_handle lent, struct isomem_segment **result) {
    struct isomem_gpu_heap *heap = team->job->gpu_heap;
    if (bytes > heap->bytes) {
        pthread_mutex_lock(&heap->lock);
        heap_is_full(heap, call, bytes);
        pthread_mutex_unlock(&heap->lock);
        return SHMEMX_ERROR_OUT_OF_MEMORY;
    }
    struct isomem_segment *segment = calloc(1, sizeof *segment);
    if (!segment) {
        isomem_team_agree(team, call, isomem_out_of_memory(call));
        return SHMEMX_ERROR_OUT_OF_MEMORY;
    }
    segment->team = team;
    segment->lent = lent;
    segment->is_on_host = use == ISOMEM_FOR_HOST_SCRATCH;
    const bool for_scratch = use != ISOMEM_FOR_ALLOCATIONS;
    segment->pes = isomem_set_of(team->pes, team->size);
    segment->bytes = isomem_round_up(bytes, heap->granule);
    segment->allocator = for_scratch ? NULL : isomem_allocator_create(segment->bytes);
    const bool has_memory =
        for_scratch || (segment->allocator && (!lent || isomem_allocator_claim(segment->allocator, 0, segment->bytes)));
    int code = isomem_team_agree(team, call, has_memory ? 0 : isomem_out_of_memory(call));
    if (code || (code = agree_on_offset(segment, call, alignment > heap->granule ? alignment : heap->granule))) {
        discard(segment);
        return code;
    }
    code = isomem_team_agree(team, call, enlist(segment, call));
    if (!code && heap->provider->map)
        code = heap->provider->map(segment, call);
    if (code)
        isomem_segment_destroy(segment);
    else
        *result = segment;
    return code;
}

int isomem_segment_create(struct isomem_team *team, const char *call, size_t bytes, size_t alignment,
                          enum isomem_segment_use use, struct isomem_segment **segment) {
    return create(team, call, bytes, alignment, use, 0, segment);
}

int isomem_segment_borrow(struct isomem_team *team, const char *call, size_t bytes, cu_handle memory,
                          struct isomem_segment **segment) {
    return create(team, call, bytes, 1, ISOMEM_FOR_ALLOCATIONS, memory, segment);
}

void isomem_segment_destroy(struct isomem_segment *segment) {
    struct isomem_gpu_heap *heap = segment->team->job->gpu_heap;
    const struct isomem_provider *provider = heap->provider;
    if (provider->unmap)
        provider->unmap(segment);
    pthread_mutex_lock(&heap->lock);
    const size_t place = place_after(heap, segment->offset);
    if (place && heap->segments[place - 1] == segment)
        memmove(heap->segments + place - 1, heap->segments + place,
                (heap->count-- - place) * sizeof(struct isomem_segment *));
    /* After an error a late peer may still write here. That is harmless only where a new segment gets new memory. */
    if (provider->unmap || !atomic_load(&segment->team->status))
        isomem_allocator_release(heap->ranges, segment->offset);
    pthread_mutex_unlock(&heap->lock);
    discard(segment);
}

void isomem_segments_destroy_all(const struct isomem_team *team) {
    struct isomem_gpu_heap *heap = team->job->gpu_heap;
    for (;;) {
        struct isomem_segment *found = NULL;
        pthread_mutex_lock(&heap->lock);
        for (size_t i = heap->count; i-- > 0 && !found;)
            found = heap->segments[i]->team == team ? heap->segments[i] : NULL;
        pthread_mutex_unlock(&heap->lock);
        if (!found)
            return;
        isomem_segment_destroy(found);
    }
}

int isomem_segments_claim(const struct isomem_team *team, const char *call, size_t bytes, size_t alignment,
                          char **address) {
    struct isomem_gpu_heap *heap = team->job->gpu_heap;
    int code = SHMEMX_SUCCESS;
    *address = NULL;
    pthread_mutex_lock(&heap->lock);
    for (size_t i = 0, at = 0; i < heap->count && !*address && !code; i++) {
        struct isomem_segment *segment = heap->segments[i];
        if (segment->team != team || !segment->allocator || segment->offset % alignment ||
            !isomem_allocator_find(segment->allocator, bytes, alignment, 0, &at))
            continue;
        if (isomem_allocator_claim(segment->allocator, at, bytes))
            *address = heap->base + segment->offset + at;
        else
            code = isomem_out_of_memory(call);
    }
    pthread_mutex_unlock(&heap->lock);
    return code;
}

void isomem_segment_release(struct isomem_segment *segment, const void *address) {
    struct isomem_gpu_heap *heap = segment->team->job->gpu_heap;
    pthread_mutex_lock(&heap->lock);
    isomem_allocator_release(segment->allocator, (size_t)((const char *)address - heap->base) - segment->offset);
    const bool empty = !isomem_allocator_bytes_in_use(segment->allocator);
    pthread_mutex_unlock(&heap->lock);
    if (empty)
        isomem_segment_destroy(segment);
}

/* The bytes from `offset` to the end of its allocation; 0 if it is in none. */
static size_t look_up(struct isomem_gpu_heap *heap, size_t offset, struct isomem_allocation *allocation) {
    size_t start = 0, length = 0;
    pthread_mutex_lock(&heap->lock);
    const size_t place = place_after(heap, offset);
    struct isomem_segment *segment = place ? heap->segments[place - 1] : NULL;
    const bool found = segment && segment->allocator && offset - segment->offset < segment->bytes &&
                       isomem_allocator_lookup(segment->allocator, offset - segment->offset, &start, &length);
    *allocation = (struct isomem_allocation){segment, offset, found ? offset - segment->offset - start : 0};
    pthread_mutex_unlock(&heap->lock);
    return found ? length - allocation->before : 0;
}

size_t isomem_gpu_bytes_from(struct isomem_gpu_heap *heap, const void *address) {
    struct isomem_allocation allocation;
    return look_up(heap, (uintptr_t)address - (uintptr_t)heap->base, &allocation);
}

int isomem_gpu_locate(struct isomem_gpu_heap *heap, const char *call, const char *argument, const void *address,
                      size_t bytes, struct isomem_allocation *allocation) {
    const size_t rest = look_up(heap, (uintptr_t)address - (uintptr_t)heap->base, allocation);
    if (!rest)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call,
                           "%s is %p, which is in the GPU heap but in no live allocation", argument, address);
    if (bytes > rest)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call,
                           "%s is %p and needs %zu bytes, but its allocation has %zu from there", argument, address,
                           bytes, rest);
    return SHMEMX_SUCCESS;
}
