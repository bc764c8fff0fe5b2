// The packets of packets.cuh, for a thread that exchanges a batch of them with one peer.
#ifndef ISOMEM_DEVICE_PROTOCOL_SLOTS_CUH
#define ISOMEM_DEVICE_PROTOCOL_SLOTS_CUH

#include "packets.cuh"

// The vectors that a thread has in flight together: from `first` on, `step` apart, and below `end`. Loads under
// conditions would queue, so an entry past the end stands for the last vector again.
struct shmemx_batch_t {
    uint32_t first, step, end;

    ISOMEM_DEVICE bool has(int d) const { return first + d * step < end; }
    ISOMEM_DEVICE uint32_t at(int d) const { return has(d) ? first + d * step : end - 1; }
};

// In this PE's packet area: what `sender` writes to at `place` during the call.
ISOMEM_DEVICE shmemx_b128_t *isomem_slot_of(const shmemx_collective_t &call, uint32_t sender, uint32_t place) {
    const shmemx_team_view_t &team = call.team;
    const uint32_t row = (uint32_t)call.number() % 2 * team.size + sender;
    return (shmemx_b128_t *)team.packets + (row * team.packet_row + place);
}

// To the places from `origin` on. After a failure, when the values may be wrong, nothing is sent.
template <int Depth>
ISOMEM_DEVICE void shmemx_send_packets(const shmemx_collective_t &call, int peer, uint32_t origin, shmemx_batch_t batch,
                                       const shmemx_b128_t (&values)[Depth]) {
    shmemx_b128_t *first = isomem_slot_of(call, call.team.rank, origin + batch.first),
                  *there = shmemx_peer(call.team, first, peer);
    bool escapes = false;
    shmemx_unrolled<Depth>([&](int d) {
        if (batch.has(d) & !call.fault)
            shmemx_store_relaxed(there + d * batch.step, values[d]);
        escapes |= isomem_has_sentinel(values[d]);
    });
    if (__builtin_expect(escapes, 0))
        shmemx_unrolled<Depth>([&](int d) {
            if (batch.has(d) && !call.fault && isomem_has_sentinel(values[d]))
                shmemx_store_relaxed(shmemx_peer(call.team, isomem_escape_of(call.team, first + d * batch.step), peer),
                                     isomem_sentinel_halves(values[d]));
        });
}

// Waits for the packets together, and empties their slots. Entries past the batch's end get any value.
template <int Depth>
ISOMEM_DEVICE void shmemx_receive_packets(shmemx_collective_t &call, int peer, uint32_t origin, shmemx_batch_t batch,
                                          shmemx_b128_t (&values)[Depth]) {
    shmemx_b128_t *first = isomem_slot_of(call, peer, origin + batch.first);
    // The counters never look like the sentinel.
    const auto polled = [&](int d) {
        return batch.has(d) ? first + d * batch.step : (shmemx_b128_t *)call.team.counters;
    };
    ISOMEM_NO_UNROLL
    for (uint32_t polls = 1, settled = 0;; polls++) {
        uint32_t late = 0;
        shmemx_unrolled<Depth>([&](int d) { values[d] = shmemx_load_relaxed(polled(d)); });
        shmemx_unrolled<Depth>([&](int d) { late |= (uint32_t)isomem_has_sentinel(values[d]) << d; });
        if (__builtin_expect(!(late &= ~settled), 1) || call.fault)
            break;
        if (__builtin_expect(polls >= ISOMEM_POLLS_PER_CHECK, 0)) {
            const int d = isomem_lowest_bit(late);
            isomem_give_up(call, isomem_await_slot(call.team, first + d * batch.step), peer);
            settled |= 1u << d;
        }
    }
    shmemx_unrolled<Depth>([&](int d) {
        if (batch.has(d))
            shmemx_store_relaxed(first + d * batch.step, {ISOMEM_SENTINEL, ISOMEM_SENTINEL});
    });
}

#endif
