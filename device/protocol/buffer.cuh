// A caller's buffer as a run of vectors, whatever its length and alignment. Past its end, loads give zeros and stores
// do nothing, so algorithms can round sizes up.
#ifndef ISOMEM_DEVICE_PROTOCOL_BUFFER_CUH
#define ISOMEM_DEVICE_PROTOCOL_BUFFER_CUH

#include "access.cuh"

// Words are unrolled. Smaller pieces take a loop, whose few registers cost the caller nothing.
template <class T>
ISOMEM_DEVICE shmemx_b128_t isomem_load_pieces(const char *from, uint32_t bytes) {
    constexpr int bits = 8 * sizeof(T);
    shmemx_b128_t value = {};
    const auto shift_in = [&](T piece) {
        value = {value.low << bits | piece, value.high << bits | value.low >> (64 - bits)};
    };
    if constexpr (sizeof(T) == 4) {
        ISOMEM_UNROLL
        for (int at = 12; at >= 0; at -= 4)
            shift_in((uint32_t)at < bytes ? *(const T *)(from + at) : (T)0);
    } else {
        ISOMEM_NO_UNROLL
        for (uint32_t at = bytes; at; at -= sizeof(T))
            shift_in(*(const T *)(from + at - sizeof(T)));
    }
    return value;
}

template <class T>
ISOMEM_DEVICE void isomem_store_pieces(char *to, uint32_t bytes, shmemx_b128_t value) {
    constexpr int bits = 8 * sizeof(T);
    ISOMEM_NO_UNROLL
    for (uint32_t at = 0; at < bytes; at += sizeof(T)) {
        *(T *)(to + at) = (T)value.low;
        value = {value.low >> bits | value.high << (64 - bits), value.high >> bits};
    }
}

// Up to 16 of the `left` bytes at any address.
ISOMEM_DEVICE_COLD shmemx_b128_t shmemx_load_bytes(const char *from, uint64_t left) {
    const uint32_t bytes = left < 16 ? (uint32_t)left : 16, bits = (uint32_t)(uintptr_t)from | bytes;
    if (bits % 4 == 0)
        return isomem_load_pieces<uint32_t>(from, bytes);
    return bits % 2 == 0 ? isomem_load_pieces<uint16_t>(from, bytes) : isomem_load_pieces<uint8_t>(from, bytes);
}

ISOMEM_DEVICE void isomem_store_bytes_in_line(char *to, uint64_t left, shmemx_b128_t value) {
    const uint32_t bytes = left < 16 ? (uint32_t)left : 16, bits = (uint32_t)(uintptr_t)to | bytes;
    if (bits % 4 == 0)
        isomem_store_pieces<uint32_t>(to, bytes, value);
    else if (bits % 2 == 0)
        isomem_store_pieces<uint16_t>(to, bytes, value);
    else
        isomem_store_pieces<uint8_t>(to, bytes, value);
}

ISOMEM_DEVICE_COLD void shmemx_store_bytes(char *to, uint64_t left, shmemx_b128_t value) {
    isomem_store_bytes_in_line(to, left, value);
}

// Streaming is for buffers too large for the L2 cache.
template <bool Streaming>
struct isomem_whole_vectors {
    static constexpr bool CHECKED = false;
    shmemx_b128_t *base;

    ISOMEM_DEVICE shmemx_b128_t load(uint64_t i) const {
        return Streaming ? isomem_load_streaming(base + i) : shmemx_load(base + i);
    }

    ISOMEM_DEVICE void store(uint64_t i, shmemx_b128_t value) const {
        Streaming ? isomem_store_streaming(base + i, value) : shmemx_store(base + i, value);
    }
};

template <bool Streaming = false>
struct shmemx_buffer_t {
    static constexpr bool CHECKED = true;
    char *base;
    uint64_t bytes;
    uint64_t whole; // vectors that take one access

    ISOMEM_DEVICE shmemx_buffer_t(const void *address, uint64_t length)
        : base((char *)address), bytes(length), whole((uintptr_t)address % 16 ? 0 : length / 16) {}

    ISOMEM_DEVICE constexpr bool is_kept() const { return true; }
    ISOMEM_DEVICE uint64_t vectors() const { return (bytes + 15) / 16; }
    ISOMEM_DEVICE isomem_whole_vectors<Streaming> unchecked() const { return {(shmemx_b128_t *)base}; }

    // Calls function(a view that serves the vectors below `end`): one with no checks, where none are needed.
    template <class Function>
    ISOMEM_DEVICE void below(uint64_t end, Function function) const {
        if (end <= whole)
            function(unchecked());
        else
            function(*this);
    }

    ISOMEM_DEVICE shmemx_b128_t load(uint64_t i) const { return complete(i, request(i)); }

    // A load in two parts. The first has no branch, so the loads of several requests are in flight together.
    ISOMEM_DEVICE shmemx_b128_t request(uint64_t i) const { return i < whole ? unchecked().load(i) : shmemx_b128_t{}; }

    ISOMEM_DEVICE shmemx_b128_t complete(uint64_t i, shmemx_b128_t requested) const {
        if (__builtin_expect(i < whole, 1))
            return requested;
        return shmemx_load_bytes(base + 16 * i, 16 * i < bytes ? bytes - 16 * i : 0);
    }

    ISOMEM_DEVICE void store(uint64_t i, shmemx_b128_t value) const {
        if (__builtin_expect(i < whole, 1))
            unchecked().store(i, value);
        else
            shmemx_store_bytes(base + 16 * i, 16 * i < bytes ? bytes - 16 * i : 0, value);
    }
};

// An output that is null on the PEs which have no use for it.
struct isomem_optional_output : shmemx_buffer_t<true> {
    struct Unchecked : isomem_whole_vectors<true> {
        ISOMEM_DEVICE void store(uint64_t i, shmemx_b128_t value) const {
            if (base)
                isomem_whole_vectors::store(i, value);
        }
    };

    using shmemx_buffer_t::shmemx_buffer_t;
    ISOMEM_DEVICE bool is_kept() const { return base; }
    ISOMEM_DEVICE Unchecked unchecked() const { return {{(shmemx_b128_t *)base}}; }

    ISOMEM_DEVICE void store(uint64_t i, shmemx_b128_t value) const {
        if (base)
            shmemx_buffer_t::store(i, value);
    }
};

#endif
