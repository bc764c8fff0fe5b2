// A caller's buffer with a part for each rank.
#ifndef ISOMEM_DEVICE_IN_KERNEL_PARTS_CUH
#define ISOMEM_DEVICE_IN_KERNEL_PARTS_CUH

#include "../protocol/buffer.cuh"
#include "../protocol/tiles.cuh"

// With a stride of 0, every rank has the same part. It is also a source of packet_worker.cuh.
struct alignas(16) isomem_parts {
    static constexpr bool MAY_BE_RAGGED = true, WAITS_AS_LEAF = false;
    char *base;
    uint64_t stride, bytes; // of one part
    uint64_t total;         // the last parts are short, or empty, if this ends first

    ISOMEM_DEVICE shmemx_buffer_t<> of(int rank) const {
        const uint64_t at = rank * stride, left = at < total ? total - at : 0;
        return {base + at, left < bytes ? left : bytes};
    }

    // All but the first `at` bytes of each part.
    ISOMEM_DEVICE isomem_parts from(uint64_t at) const {
        return {base + at, stride, at < bytes ? bytes - at : 0, at < total ? total - at : 0};
    }

    // The vectors that take one access in every part.
    ISOMEM_DEVICE uint64_t whole(int npes) const { return stride % 16 ? 0 : of(npes - 1).whole; }

    ISOMEM_DEVICE shmemx_b128_t *address(int rank, uint32_t column) const {
        return (shmemx_b128_t *)base + ((uint32_t)rank * (stride / 16) + column);
    }
    ISOMEM_DEVICE auto addresses(int rank, uint32_t column) const {
        return [first = isomem_opaque(address(rank, column)), apart = stride / 16](int k) { return first + k * apart; };
    }
    ISOMEM_DEVICE shmemx_b128_t load(int rank, uint32_t column) const { return of(rank).load(column); }

    // With no call, since other vectors may be held meanwhile.
    ISOMEM_DEVICE void store(int rank, uint32_t column, shmemx_b128_t value) const {
        const shmemx_buffer_t<> part = of(rank);
        if (column < part.whole)
            part.unchecked().store(column, value);
        else
            isomem_store_bytes_in_line(part.base + 16ull * column, shmemx_piece(part.bytes, 16ull * column, 16), value);
    }
};

#endif
