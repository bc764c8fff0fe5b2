// The usual short alltoallv, among more than Width / 2 and at most Width PEs, in few instructions: everything fits in
// packets, and the data arrives packed. It only ever finds that all is well; the general code judges anything else.
#ifndef ISOMEM_DEVICE_COLLECTIVES_ALLTOALLV_SHORT_CUH
#define ISOMEM_DEVICE_COLLECTIVES_ALLTOALLV_SHORT_CUH

#include "alltoallv_packets.cuh"
#include "counts.cuh"

// What this PE receives, in elements.
struct isomem_incoming {
    uint32_t count[8], offset[8];
};

// One warp of each block. True if the usual case holds, on every PE.
template <int Width>
ISOMEM_DEVICE bool isomem_is_short_exchange(const isomem_table &table, int lane, isomem_incoming &incoming) {
    // A lane takes the counts to one PE from one sender, or from two where the warp is too short.
    constexpr int SENDERS = SHMEMX_WARP / Width < Width ? SHMEMX_WARP / Width : Width, EACH = Width / SENDERS;
    shmemx_collective_t &call = table.call;
    const int n = table.npes(), to = lane % Width < n ? lane % Width : 0, first = lane / Width % SENDERS * EACH;
    const auto sender = [&](int k) { return first + k < n ? first + k : 0; };
    shmemx_b128_t entries[EACH + 2];
    for (shmemx_deadline_t deadline = {};;) {
        int late = -1;
        ISOMEM_UNROLL
        for (int k = 0; k < EACH + 2; k++)
            entries[k] =
                shmemx_load_relaxed(table.entry(k < EACH ? table.index(sender(k), to) : table.index(to, n + k - EACH)));
        ISOMEM_UNROLL
        for (int k = 0; k < EACH + 2; k++)
            late = isomem_belongs_to(entries[k], table.tag) ? late : k < EACH ? sender(k) : to;
        if (late < 0 || call.fault || !shmemx_keep_waiting(call, deadline, late))
            break;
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
        const uint32_t theirs = isomem_from_lane(own, group * Width + lane % Width);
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

// A pair's first vectors, one for each of its threads; the rest, and any that are ragged, take the general code.
ISOMEM_DEVICE void shmemx_send_buffer(shmemx_collective_t &call, int rank, shmemx_buffer_t<> src, uint32_t first,
                                      uint32_t stride) {
    if (first < src.whole) {
        const shmemx_b128_t value = src.unchecked().load(first);
        if (__builtin_expect(!isomem_has_sentinel(value), 1)) {
            shmemx_b128_t *slot = shmemx_wire_t{call}.current(isomem_place_of(call.team, first).out);
            shmemx_store_relaxed(shmemx_peer(call.team, slot, rank), value);
            first += stride;
        }
    }
    if (first < src.vectors())
        shmemx_send_packets(call, rank, src, first, stride);
}

ISOMEM_DEVICE void shmemx_receive_buffer(shmemx_collective_t &call, int rank, shmemx_buffer_t<> dest, uint32_t first,
                                         uint32_t stride) {
    if (first < dest.whole) {
        shmemx_b128_t *slot =
            shmemx_wire_t{call}.current(isomem_place_of(call.team, rank * call.team.packet_row + first).in);
        for (uint32_t polls = 0; polls < ISOMEM_POLLS_PER_CHECK; polls++) {
            const shmemx_b128_t value = shmemx_load_relaxed(slot);
            if (!isomem_has_sentinel(value)) {
                dest.unchecked().store(first, value);
                shmemx_store_relaxed(slot, {ISOMEM_SENTINEL, ISOMEM_SENTINEL});
                first += stride;
                break;
            }
        }
    }
    if (first < dest.vectors())
        shmemx_receive_packets(call, rank, dest, first, stride);
}

#endif
