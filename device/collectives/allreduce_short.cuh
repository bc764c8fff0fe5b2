// The allreduces of allreduce_packets.cuh for the usual case, at about half the latency: a sum with a shortcut, 2 to 8
// PEs, aligned buffers, and a message that fits the packet area in one round.
#ifndef ISOMEM_DEVICE_COLLECTIVES_ALLREDUCE_SHORT_CUH
#define ISOMEM_DEVICE_COLLECTIVES_ALLREDUCE_SHORT_CUH

#include <shmemx_protocol.cuh>

template <int Width, class Sink, class Begin>
ISOMEM_DEVICE void isomem_allreduce_short_oneshot(shmemx_short_wire_t<Width> wire, shmemx_worker_t worker,
                                                  shmemx_reduction_t how, Sink dest, shmemx_short_buffer_t src,
                                                  Begin begin) {
    const shmemx_collective_t &call = wire.call;
    ISOMEM_NO_UNROLL
    for (uint32_t column = worker.rank; column < src.vectors(); column += worker.count) {
        const bool at_tail = column == src.whole;
        const shmemx_b128_t whole = src.load(column, call.spare());
        begin();
        const shmemx_b128_t own = at_tail ? src.load_tail() : whole;
        shmemx_b128_t values[Width - 1];
        wire.send(column, [&](int) { return own; });
        wire.receive(column, values);
        if (call.fault)
            return;
        wire.reset(column);
        const shmemx_b128_t result = wire.sum(how, own, values);
        at_tail ? dest.store_tail(result) : dest.store(column, result);
    }
}

// `slice` is the vectors over the PEs, rounded up; `tail_column` is the tail's place in its slice.
template <int Width, class Sink, class Begin>
ISOMEM_DEVICE void isomem_allreduce_short_twoshot(shmemx_short_wire_t<Width> wire, shmemx_worker_t worker,
                                                  shmemx_reduction_t how, Sink dest, shmemx_short_buffer_t src,
                                                  uint32_t slice, uint32_t tail_column, Begin begin) {
    const shmemx_collective_t &call = wire.call;
    const uint32_t second_hop = call.team.packet_row / 2;
    ISOMEM_NO_UNROLL
    for (uint32_t column = worker.rank; column < slice; column += worker.count) {
        const bool has_tail = src.rest && column == tail_column;
        const uint32_t mine = call.team.rank * slice + column;
        const auto index = [&](int peer) { return wire.rank_of(peer) * slice + column; };
        shmemx_b128_t values[Width - 1], own = src.load(mine, call.spare());
        begin();
        wire.each([&](int peer) { values[peer] = src.load(index(peer), call.spare()); });
        if (has_tail) {
            const shmemx_b128_t tail = src.load_tail();
            own = shmemx_select(mine == src.whole, tail, own);
            wire.each([&](int peer) { values[peer] = shmemx_select(index(peer) == src.whole, tail, values[peer]); });
        }
        wire.send(column, [&](int peer) { return values[peer]; });
        wire.receive(column, values);
        shmemx_b128_t result = wire.sum(how, own, values);
        wire.send(second_hop + column, [&](int) { return result; });
        wire.reset(column);
        wire.receive(second_hop + column, values);
        if (call.fault)
            return;
        wire.reset(second_hop + column);
        dest.store(mine, result);
        wire.each([&](int peer) {
            if (wire.is_peer(peer))
                dest.store(index(peer), values[peer]);
        });
        if (has_tail) {
            wire.each([&](int peer) {
                result = shmemx_select(wire.is_peer(peer) && index(peer) == src.whole, values[peer], result);
            });
            dest.store_tail(result);
        }
    }
}

#endif
