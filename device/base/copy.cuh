// A group's copy to or from a peer, with the widest accesses that the two addresses allow.
#ifndef ISOMEM_DEVICE_BASE_COPY_CUH
#define ISOMEM_DEVICE_BASE_COPY_CUH

#include "../ptx/instructions.cuh"

// The peer's side is accessed at system scope, so that no cache of this SM stands in between. The local side may be
// global, shared or local memory.
struct isomem_to_peer {
    static constexpr bool PUTS = true;
    template <class T>
    static ISOMEM_DEVICE T load(const T *from) {
        return isomem_read_as<T>(from);
    }
    template <class T>
    static ISOMEM_DEVICE void store(T *to, T value) {
        isomem_store_relaxed_sys(to, value);
    }
};

struct isomem_from_peer {
    static constexpr bool PUTS = false;
    template <class T>
    static ISOMEM_DEVICE T load(const T *from) {
        return isomem_load_relaxed_sys(from);
    }
    template <class T>
    static ISOMEM_DEVICE void store(T *to, T value) {
        isomem_write_as(to, value);
    }
};

template <class Way, class T>
ISOMEM_DEVICE void isomem_copy_as(int rank, int size, char *to, const char *from, uint32_t bytes) {
    ISOMEM_NO_UNROLL
    for (uint32_t at = rank * sizeof(T); at < bytes; at += size * sizeof(T))
        Way::store((T *)(to + at), Way::load((const T *)(from + at)));
}

// No element of up to 8 bytes is split, so a waiter never sees half of one.
template <class Way>
ISOMEM_DEVICE void isomem_copy_short(int rank, int size, char *to, const char *from, uint32_t bytes) {
    const uint32_t bits = (uint32_t)((uintptr_t)to | (uintptr_t)from) | bytes;
    if (bits % 8 == 0)
        isomem_copy_as<Way, uint64_t>(rank, size, to, from, bytes);
    else if (bits % 4 == 0)
        isomem_copy_as<Way, uint32_t>(rank, size, to, from, bytes);
    else if (bits % 2 == 0)
        isomem_copy_as<Way, uint16_t>(rank, size, to, from, bytes);
    else
        isomem_copy_as<Way, uint8_t>(rank, size, to, from, bytes);
}

// The 16 bytes that start `shift` bytes into `first`.
ISOMEM_DEVICE isomem_vector isomem_splice(isomem_vector first, isomem_vector second, uint32_t shift) {
    if (shift & 8)
        first = {first.high, second.low}, second.low = second.high;
    const isomem_lanes<uint32_t> head = isomem_bit_cast<isomem_lanes<uint32_t>>(first);
    const uint32_t words[] = {head.at[0], head.at[1],           head.at[2],
                              head.at[3], (uint32_t)second.low, (uint32_t)(second.low >> 32)};
    isomem_lanes<uint32_t> result;
    ISOMEM_UNROLL
    for (int i = 0; i < 4; i++)
        result.at[i] = shift & 4 ? isomem_shift_bytes(words[i + 1], words[i + 2], shift % 4)
                                 : isomem_shift_bytes(words[i], words[i + 1], shift % 4);
    return isomem_bit_cast<isomem_vector>(result);
}

// to[i] = read(i), with several loads in flight.
template <class Way, int Depth, class Read>
ISOMEM_DEVICE void isomem_copy_vectors(int rank, int size, isomem_vector *to, size_t count, Read read) {
    size_t i = rank;
    ISOMEM_NO_UNROLL
    for (; i + (size_t)(Depth - 1) * size < count; i += (size_t)Depth * size) {
        isomem_vector batch[Depth];
        ISOMEM_UNROLL
        for (int k = 0; k < Depth; k++)
            batch[k] = read(i + (size_t)k * size);
        ISOMEM_UNROLL
        for (int k = 0; k < Depth; k++)
            Way::store(to + i + (size_t)k * size, batch[k]);
    }
    ISOMEM_NO_UNROLL
    for (; i < count; i += size)
        Way::store(to + i, read(i));
}

constexpr uint32_t ISOMEM_SHORT_COPY_BYTES = 64;

// A copy that is not short: `head` bytes, `count` vectors that are aligned at the destination, and the rest.
struct isomem_copy_split {
    uint32_t head, shift; // the source's vectors are aligned but for so many bytes
    size_t count;

    ISOMEM_DEVICE size_t tail() const { return head + count * 16; }
};

ISOMEM_DEVICE isomem_copy_split isomem_split_copy(const char *to, const char *from, size_t bytes) {
    const uint32_t shift = (uint32_t)((uintptr_t)from - (uintptr_t)to) % 16;
    // Splicing reads whole aligned vectors, so it keeps one vector away from each end of the source.
    const uint32_t margin = shift ? 16 : 0;
    // In a long copy each warp's store fills whole cache lines.
    const uint32_t boundary = bytes < 4096 ? 16 : 128;
    const uint32_t head = ((uint32_t)(0 - (uintptr_t)to - margin) & (boundary - 1)) + margin;
    return {head, shift, (bytes - head - margin) / 16};
}

// Depth vectors are in flight in each thread, at four registers each.
template <class Way, int Depth>
ISOMEM_DEVICE void isomem_copy_in_line(int rank, int size, char *to, const char *from, size_t bytes) {
    if (bytes < ISOMEM_SHORT_COPY_BYTES)
        return isomem_copy_short<Way>(rank, size, to, from, (uint32_t)bytes);
    const isomem_copy_split parts = isomem_split_copy(to, from, bytes);
    const uint32_t head = parts.head, shift = parts.shift;
    const size_t count = parts.count, tail = parts.tail();
    const isomem_vector *source = (const isomem_vector *)(from + head - shift);
    if (shift)
        isomem_copy_vectors<Way, Depth / 2>(rank, size, (isomem_vector *)(to + head), count, [=](size_t i) {
            return isomem_splice(Way::load(source + i), Way::load(source + i + 1), shift);
        });
    else
        isomem_copy_vectors<Way, Depth>(rank, size, (isomem_vector *)(to + head), count,
                                        [=](size_t i) { return Way::load(source + i); });
    isomem_copy_short<Way>(rank, size, to, from, head);
    isomem_copy_short<Way>(rank, size, to + tail, from + tail, (uint32_t)(bytes - tail));
}

template <class Way>
ISOMEM_DEVICE_COLD void isomem_copy_bytes(int rank, int size, char *to, const char *from, size_t bytes) {
    isomem_copy_in_line<Way, 8>(rank, size, to, from, bytes);
}

// Runs the statement with Word as the word of `bytes` bytes, or the widest. NVRTC would refuse a generic lambda.
#define ISOMEM_WITH_WORD(bytes, ...)                                                                                   \
    do {                                                                                                               \
        if ((bytes) >= 8) {                                                                                            \
            typedef uint64_t Word;                                                                                     \
            __VA_ARGS__;                                                                                               \
        } else if ((bytes) == 4) {                                                                                     \
            typedef uint32_t Word;                                                                                     \
            __VA_ARGS__;                                                                                               \
        } else if ((bytes) == 2) {                                                                                     \
            typedef uint16_t Word;                                                                                     \
            __VA_ARGS__;                                                                                               \
        } else {                                                                                                       \
            typedef uint8_t Word;                                                                                      \
            __VA_ARGS__;                                                                                               \
        }                                                                                                              \
    } while (false)

template <class Way, class Group>
ISOMEM_DEVICE void isomem_copy(Group group, void *to, const void *from, size_t bytes) {
    isomem_copy_bytes<Way>(group.rank(), group.size(), (char *)to, (const char *)from, bytes);
}

// Strides count bytes, from one of this thread's elements to its next. It takes every `size`-th of those `left`.
template <class Way, class Word>
ISOMEM_DEVICE void isomem_copy_words(int size, char *to, const char *from, ptrdiff_t to_stride, ptrdiff_t from_stride,
                                     int64_t left) {
    constexpr int depth = sizeof(Word) < 8 ? 4 : 2;
    ISOMEM_NO_UNROLL
    for (; left > (depth - 1) * size; left -= depth * size) {
        Word batch[depth];
        ISOMEM_UNROLL
        for (int k = 0; k < depth; k++, from = isomem_opaque(from + from_stride))
            batch[k] = Way::load((const Word *)from);
        ISOMEM_UNROLL
        for (int k = 0; k < depth; k++, to = isomem_opaque(to + to_stride))
            Way::store((Word *)to, batch[k]);
    }
    ISOMEM_NO_UNROLL
    for (; left > 0; left -= size, from = isomem_opaque(from + from_stride), to = isomem_opaque(to + to_stride))
        Way::store((Word *)to, Way::load((const Word *)from));
}

// Strides count elements. Of those of 16 bytes, this copies the first halves.
template <class Way>
ISOMEM_DEVICE void isomem_copy_strided(int rank, int size, char *to, const char *from, ptrdiff_t to_stride,
                                       ptrdiff_t from_stride, size_t count, uint32_t element) {
    to_stride *= element, from_stride *= element;
    to += rank * to_stride, from += rank * from_stride;
    ISOMEM_WITH_WORD(element, isomem_copy_words<Way, Word>(size, to, from, size * to_stride, size * from_stride,
                                                           (int64_t)count - rank));
}

#endif
