// The usual short alltoallv, among more than Width / 2 and at most Width PEs, in few instructions: everything fits in
// packets, and the data arrives packed. It only ever finds that all is well; the general code judges anything else.
#ifndef ISOMEM_DEVICE_COLLECTIVES_ALLTOALLV_SHORT_CUH
#define ISOMEM_DEVICE_COLLECTIVES_ALLTOALLV_SHORT_CUH

#include "counts.cuh"
#include <shmemx_protocol.cuh>

// What this PE receives, in elements.
struct isomem_incoming {
    uint32_t count[8], offset[8];
};

// One warp waits for the counts, the capacity and the problem of every row, and leaves them in the cache. No two of its
// loads are for the same row, since host memory serves those of one line one after another.
template <int Width>
ISOMEM_DEVICE void isomem_fetch_row_starts(const isomem_table &table, int lane) {
    constexpr int PLACES = Width + 2, ROWS = SHMEMX_WARP / PLACES, LOADS = (Width + ROWS - 1) / ROWS;
    const int n = table.npes(), place = lane % PLACES;
    const auto row = [&](int k) { return k * ROWS + lane / PLACES; };
    const auto has = [&](int k) { return lane < ROWS * PLACES && row(k) < n && place < n + 2; };
    shmemx_b128_t entries[LOADS];
    for (shmemx_deadline_t deadline = {};;) {
        int late = -1;
        shmemx_unrolled<LOADS>([&](int k) {
            entries[k] = has(k) ? shmemx_load_relaxed(table.entry(table.index(row(k), place))) : table.pack(0);
        });
        shmemx_unrolled<LOADS>([&](int k) { late = table.has_come(entries[k]) ? late : row(k); });
        if (late < 0 || table.call.fault || !shmemx_keep_waiting(table.call, deadline, late))
            break;
    }
    shmemx_unrolled<LOADS>([&](int k) {
        if (has(k))
            table.cache.at[table.index(row(k), place)] = table.unpack(entries[k]);
    });
    shmemx_warp_t().sync();
}

// One warp of each block. True if the usual case holds, on every PE.
template <int Width>
ISOMEM_DEVICE bool isomem_is_short_exchange(const isomem_table &table, int lane, isomem_incoming &incoming) {
    // A lane takes the counts to one PE from one sender, or from two where the warp is too short.
    constexpr int SENDERS = SHMEMX_WARP / Width < Width ? SHMEMX_WARP / Width : Width, EACH = Width / SENDERS;
    shmemx_collective_t &call = table.call;
    const int n = table.npes(), to = lane % Width < n ? lane % Width : 0, first = lane / Width % SENDERS * EACH;
    const auto sender = [&](int k) { return first + k < n ? first + k : 0; };
    const auto index = [&](int k) { return k < EACH ? table.index(sender(k), to) : table.index(to, n + k - EACH); };
    shmemx_b128_t entries[EACH + 2];
    if (__builtin_expect(call.team.in_host_memory, 0)) {
        isomem_fetch_row_starts<Width>(table, lane);
        shmemx_unrolled<EACH + 2>([&](int k) { entries[k] = table.pack(table.cache.at[index(k)]); });
    } else {
        for (shmemx_deadline_t deadline = {};;) {
            int late = -1;
            shmemx_unrolled<EACH + 2>([&](int k) { entries[k] = shmemx_load_relaxed(table.entry(index(k))); });
            shmemx_unrolled<EACH + 2>([&](int k) {
                late = table.has_come(entries[k]) ? late : k < EACH ? sender(k) : to;
            });
            if (late < 0 || call.fault || !shmemx_keep_waiting(call, deadline, late))
                break;
        }
    }
    bool usual = !call.fault && !table.unpack(entries[EACH + 1]);
    uint32_t counts[EACH], own = 0, before = 0, total = 0;
    ISOMEM_UNROLL
    for (int k = 0; k < EACH; k++) {
        usual &= (uint64_t)table.unpack(entries[k]) <= table.exchange.packet_elems;
        own += counts[k] = first + k < n ? (uint32_t)entries[k].low : 0;
    }
    ISOMEM_UNROLL
    for (int group = 0; group < SENDERS; group++) {
        const uint32_t theirs = shmemx_warp_t().from_lane(own, group * Width + lane % Width);
        total += theirs, before += group * EACH < first ? theirs : 0;
    }
    usual &= (int64_t)total <= table.unpack(entries[EACH]);
    if (lane % Width == call.team.rank && lane < SENDERS * Width) {
        ISOMEM_UNROLL
        for (int k = 0; k < EACH; k++)
            incoming.count[first + k] = counts[k], incoming.offset[first + k] = before, before += counts[k];
    }
    return usual;
}

#endif
