// The copy of copy.cuh for the program's kernels, where registers are dear: it takes two dozen.
#ifndef ISOMEM_DEVICE_BASE_LIGHT_COPY_CUH
#define ISOMEM_DEVICE_BASE_LIGHT_COPY_CUH

#include "copy.cuh"
#include "group.cuh"

// Each run of Lanes threads takes Depth * Lanes vectors in turn. The distances between a thread's accesses are then
// constants, and only the data in flight needs registers. A vector is finish(read(where it starts)).
template <class Way, int Lanes, int Depth, class Read, class Finish>
ISOMEM_DEVICE void isomem_copy_runs(uint32_t rank, uint32_t size, char *to, const char *from, size_t count, Read read,
                                    Finish finish) {
    constexpr uint32_t apart = 16 * Lanes;
    const uint32_t first = rank / Lanes * Depth * apart + rank % Lanes * 16, step = size / Lanes * Depth * apart;
    if (first >= step) // in a short last warp
        return;
    const uintptr_t last = (uintptr_t)isomem_opaque(to + 16 * count) - (Depth - 1) * apart;
    to = isomem_opaque(to + first), from = isomem_opaque(from + first);
    ISOMEM_NO_UNROLL
    for (; (uintptr_t)to < last; to = isomem_opaque(to + step), from = isomem_opaque(from + step)) {
        decltype(read(from)) batch[Depth];
        ISOMEM_UNROLL
        for (int k = 0; k < Depth; k++)
            batch[k] = read(from + apart * k);
        ISOMEM_UNROLL
        for (int k = 0; k < Depth; k++)
            Way::store((isomem_vector *)to + Lanes * k, finish(batch[k]));
    }
    ISOMEM_NO_UNROLL
    for (; (uintptr_t)to < last + (Depth - 1) * apart;
         to = isomem_opaque(to + apart), from = isomem_opaque(from + apart))
        Way::store((isomem_vector *)to, finish(read(from)));
}

// The aligned words that hold a vector which starts `shift` bytes, fewer than 8, into the first.
template <class Way>
struct isomem_shifted_words {
    uint32_t shift;

    struct Words {
        uint32_t at[6];
    };

    ISOMEM_DEVICE Words operator()(const char *from) const {
        const uint64_t *first = (const uint64_t *)from;
        const uint64_t words[] = {Way::load(first), Way::load(first + 1), shift ? Way::load(first + 2) : 0};
        Words result;
        memcpy(result.at, words, sizeof words);
        return result;
    }

    ISOMEM_DEVICE isomem_vector operator()(Words words) const {
        ISOMEM_UNROLL
        for (int i = 0; i < 5; i++)
            words.at[i] = isomem_shift_bytes(words.at[i], words.at[i + 1], shift & 4);
        isomem_lanes<uint32_t> result;
        ISOMEM_UNROLL
        for (int i = 0; i < 4; i++)
            result.at[i] = isomem_shift_bytes(words.at[i], words.at[i + 1], shift % 4);
        return isomem_bit_cast<isomem_vector>(result);
    }
};

template <class Way, int Lanes>
ISOMEM_DEVICE void isomem_copy_by_runs(int rank, int size, char *to, const char *from, size_t bytes) {
    if (bytes < ISOMEM_SHORT_COPY_BYTES)
        return isomem_copy_short<Way>(rank, size, to, from, (uint32_t)bytes);
    const isomem_copy_split parts = isomem_split_copy(to, from, bytes);
    isomem_copy_short<Way>(rank, size, to, from, parts.head);
    to = isomem_opaque(to + parts.head), from = isomem_opaque(from + parts.head);
    isomem_copy_short<Way>(rank, size, to + 16 * parts.count, from + 16 * parts.count,
                           (uint32_t)(bytes - parts.tail()));
    const isomem_shifted_words<Way> shifted = {parts.shift % 8};
    if (parts.shift)
        isomem_copy_runs<Way, Lanes, 2>(rank, size, to, from - shifted.shift, parts.count, shifted, shifted);
    else
        isomem_copy_runs<Way, Lanes, 3>(
            rank, size, to, from, parts.count, [](const char *at) { return Way::load((const isomem_vector *)at); },
            [](isomem_vector value) { return value; });
}

template <class Way>
ISOMEM_DEVICE void isomem_copy_lightly(int rank, int size, char *to, const char *from, size_t bytes) {
    if (size < ISOMEM_WARP)
        isomem_copy_by_runs<Way, 1>(rank, size, to, from, bytes);
    else
        isomem_copy_by_runs<Way, ISOMEM_WARP>(rank, size, to, from, bytes);
}

#endif
