// The copy of copy.cuh for the program's kernels, where registers are dear: it takes two dozen.
#ifndef ISOMEM_DEVICE_BASE_LIGHT_COPY_CUH
#define ISOMEM_DEVICE_BASE_LIGHT_COPY_CUH

#include "copy.cuh"
#include "group.cuh"

// Each run of Lanes threads takes Depth * Lanes vectors in turn. The distances between a thread's accesses are then
// constants, and only the data in flight needs registers. Threads past the last whole run do nothing.
template <class Way, int Lanes, int Depth, class Read>
ISOMEM_DEVICE void isomem_copy_runs(uint32_t rank, uint32_t size, isomem_vector *to, const isomem_vector *from,
                                    size_t count, Read read) {
    const uint32_t first = rank / Lanes * (Depth * Lanes) + rank % Lanes, step = size / Lanes * (Depth * Lanes);
    if (first >= step)
        return;
    to += first, from += first;
    ISOMEM_NO_UNROLL
    for (int64_t left = (int64_t)(count - first); left > 0; left -= step, to += step, from += step) {
        isomem_vector batch[Depth];
        ISOMEM_UNROLL
        for (int k = 0; k < Depth; k++)
            batch[k] = k * Lanes < left ? read(from + k * Lanes) : isomem_vector{};
        ISOMEM_UNROLL
        for (int k = 0; k < Depth; k++)
            if (k * Lanes < left)
                Way::store(to + k * Lanes, batch[k]);
    }
}

template <class Way, int Lanes>
ISOMEM_DEVICE_COLD void isomem_copy_by_runs(int rank, int size, char *to, const char *from, size_t bytes) {
    if (bytes < ISOMEM_SHORT_COPY_BYTES)
        return isomem_copy_short<Way>(rank, size, to, from, (uint32_t)bytes);
    const isomem_copy_split parts = isomem_split_copy(to, from, bytes);
    isomem_copy_short<Way>(rank, size, to, from, parts.head);
    isomem_copy_short<Way>(rank, size, to + parts.tail(), from + parts.tail(), (uint32_t)(bytes - parts.tail()));
    isomem_vector *dest = (isomem_vector *)(to + parts.head);
    const isomem_vector *source = (const isomem_vector *)(from + parts.head - parts.shift);
    if (const uint32_t shift = parts.shift)
        isomem_copy_runs<Way, Lanes, 2>(rank, size, dest, source, parts.count, [=](const isomem_vector *at) {
            return isomem_splice(Way::load(at), Way::load(at + 1), shift);
        });
    else
        isomem_copy_runs<Way, Lanes, 4>(rank, size, dest, source, parts.count,
                                        [](const isomem_vector *at) { return Way::load(at); });
}

template <class Way>
ISOMEM_DEVICE void isomem_copy_lightly(int rank, int size, char *to, const char *from, size_t bytes) {
    if (size < ISOMEM_WARP)
        isomem_copy_by_runs<Way, 1>(rank, size, to, from, bytes);
    else
        isomem_copy_by_runs<Way, ISOMEM_WARP>(rank, size, to, from, bytes);
}

#endif
