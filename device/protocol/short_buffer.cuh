// A caller's buffer that is aligned to 16 bytes and shorter than 2^32 vectors. Its loads have no branches, so all of a
// thread's are in flight together: that, and few instructions, is what a short message's time comes down to.
#ifndef ISOMEM_DEVICE_PROTOCOL_SHORT_BUFFER_CUH
#define ISOMEM_DEVICE_PROTOCOL_SHORT_BUFFER_CUH

#include "access.cuh"

struct shmemx_short_buffer_t {
    shmemx_b128_t *base;
    uint32_t whole; // vectors
    uint32_t rest;  // bytes after them: the tail

    ISOMEM_DEVICE shmemx_short_buffer_t(const void *address, uint64_t bytes)
        : base((shmemx_b128_t *)address), whole((uint32_t)(bytes / 16)), rest((uint32_t)bytes % 16) {}

    ISOMEM_DEVICE uint32_t vectors() const { return whole + (rest != 0); }

    // From the tail on it gives whatever is at `spare`.
    ISOMEM_DEVICE shmemx_b128_t load(uint32_t i, const void *spare) const {
        return shmemx_load(i < whole ? base + i : (const shmemx_b128_t *)spare);
    }

    // The tail is a piece for each bit of its length.
    ISOMEM_DEVICE shmemx_b128_t load_tail() const {
        const char *tail = (const char *)(base + whole);
        const uint64_t eight = rest & 8 ? isomem_read_as<uint64_t>(tail) : 0;
        const uint32_t four = rest & 4 ? isomem_read_as<uint32_t>(tail + (rest & 8)) : 0;
        const uint32_t two = rest & 2 ? isomem_read_as<uint16_t>(tail + (rest & 12)) : 0;
        const uint32_t one = rest & 1 ? isomem_read_as<uint8_t>(tail + (rest & 14)) : 0;
        const uint64_t pieces = four | (uint64_t)(two | one << 8 * (rest & 2)) << 8 * (rest & 4);
        return {rest & 8 ? eight : pieces, rest & 8 ? pieces : 0};
    }

    ISOMEM_DEVICE void store(uint32_t i, shmemx_b128_t value) const {
        if (i < whole)
            shmemx_store(base + i, value);
    }

    ISOMEM_DEVICE void store_tail(shmemx_b128_t value) const {
        char *tail = (char *)(base + whole);
        const uint64_t pieces = rest & 8 ? value.high : value.low;
        if (rest & 8)
            isomem_write_as(tail, value.low);
        if (rest & 4)
            isomem_write_as(tail + (rest & 8), (uint32_t)pieces);
        if (rest & 2)
            isomem_write_as(tail + (rest & 12), (uint16_t)(pieces >> 8 * (rest & 4)));
        if (rest & 1)
            isomem_write_as(tail + (rest & 14), (uint8_t)(pieces >> 8 * (rest & 6)));
    }
};

#endif
