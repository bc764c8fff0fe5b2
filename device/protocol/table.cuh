// Numbers that only the GPUs know, such as counts, in a table on every PE. An entry shows its own arrival.
//
// Entries travel under a count of the calls that have opened the table. Each such call must rewrite every entry that
// any call reads, so that no stale one can pass for new when the count wraps.
#ifndef ISOMEM_DEVICE_PROTOCOL_TABLE_CUH
#define ISOMEM_DEVICE_PROTOCOL_TABLE_CUH

#include "call.cuh"

struct shmemx_table_t {
    shmemx_collective_t &call;
    uint32_t tag;

    // `opened` is from shmemx_open_table.
    ISOMEM_DEVICE shmemx_table_t(shmemx_collective_t &of, uint64_t opened)
        : call(of), tag((uint32_t)(opened >> ISOMEM_CALL_SHIFT) + 1) {}

    // There are size * (2 * size + 3).
    ISOMEM_DEVICE shmemx_b128_t *entry(int i) const { return (shmemx_b128_t *)call.team.header->rows[tag % 2] + i; }

    ISOMEM_DEVICE shmemx_b128_t pack(uint64_t value) const {
        return {(uint64_t)tag << 32 | (uint32_t)value, (uint64_t)tag << 32 | value >> 32};
    }
    ISOMEM_DEVICE bool has_come(shmemx_b128_t halves) const { return isomem_belongs_to(halves, tag); }
    static ISOMEM_DEVICE int64_t unpack(shmemx_b128_t halves) {
        return (int64_t)(halves.high << 32 | (uint32_t)halves.low);
    }

    // One thread of each block, once all of the block's have opened it.
    ISOMEM_DEVICE void close() const {
        isomem_add_relaxed_gpu(&call.team.counters->exchanges, isomem_share_of_call(blockIdx.x, gridDim.x));
    }
};

// A load, which may be under way while the call begins.
ISOMEM_DEVICE uint64_t shmemx_open_table(const shmemx_collective_t &call) {
    return isomem_load_cached((const shmemx_b128_t *)&call.team.counters->barriers).high;
}

#endif
