// The low-latency allreduces, over shmemx_wire_t or flag_wire.cuh. They touch no peer's buffers, so any memory will do.
// src is like an shmemx_buffer_t, and dest.store(i, vector) takes the result.
#ifndef ISOMEM_DEVICE_COLLECTIVES_ALLREDUCE_PACKETS_CUH
#define ISOMEM_DEVICE_COLLECTIVES_ALLREDUCE_PACKETS_CUH

#include <shmemx_protocol.cuh>

template <class Wire>
ISOMEM_DEVICE shmemx_b128_t isomem_receive_and_reduce(Wire wire, shmemx_reduction_t how, shmemx_place_t place,
                                                      shmemx_b128_t own) {
    return wire.ranks().reduce(how, [&](int first, auto &terms) {
        ISOMEM_UNROLL
        for (shmemx_b128_t &term : terms)
            term = own;
        wire.receive(first, place, terms);
    });
}

// One hop: every PE sends everything to all, and reduces everything.
template <class Wire, class Source, class Sink, class Begin>
ISOMEM_DEVICE void isomem_allreduce_oneshot(Wire wire, shmemx_worker_t worker, shmemx_reduction_t how, uint64_t vectors,
                                            Source src, Sink dest, Begin begin) {
    const uint32_t places = wire.call.team.packet_row / Wire::SLOTS_PER_VECTOR;
    shmemx_each_column(wire.call, worker, vectors, places, [&](uint64_t column, shmemx_place_t place) {
        shmemx_b128_t own = src.request(column);
        begin();
        own = src.complete(column, own);
        shmemx_send_to_peers(wire, place, own);
        const shmemx_b128_t result = isomem_receive_and_reduce(wire, how, place, own);
        if (!wire.call.fault)
            dest.store(column, result);
    });
}

// Two hops: each PE reduces one slice and hands it back. `slice` is the vectors over the PEs, rounded up.
template <class Wire, class Source, class Sink, class Begin>
ISOMEM_DEVICE void isomem_allreduce_twoshot_packets(Wire wire, shmemx_worker_t worker, shmemx_reduction_t how,
                                                    uint64_t slice, Source src, Sink dest, Begin begin) {
    const int me = wire.call.team.rank;
    const auto ranks = wire.ranks();
    const uint32_t places = wire.call.team.packet_row / Wire::SLOTS_PER_VECTOR / 2; // for each hop
    shmemx_each_column(wire.call, worker, slice, places, [&](uint64_t column, shmemx_place_t place) {
        const shmemx_b128_t own = src.request(me * slice + column);
        ranks.batches([&](int first) {
            typename Wire::Batch parts = {};
            ranks.batch(first, [&](int rank, int k) {
                if (rank != me)
                    parts[k] = src.request(rank * slice + column);
            });
            begin();
            if ((ranks.count - 1) * slice + column >= src.whole)
                ranks.batch(first, [&](int rank, int k) { parts[k] = src.complete(rank * slice + column, parts[k]); });
            wire.send(first, place, [&](int k) { return parts[k]; });
        });
        const shmemx_b128_t result =
            isomem_receive_and_reduce(wire, how, place, src.complete(me * slice + column, own));
        shmemx_send_to_peers(wire, place + places, result);
        ranks.batches([&](int first) {
            typename Wire::Batch results;
            ISOMEM_UNROLL
            for (shmemx_b128_t &entry : results)
                entry = result;
            wire.receive(first, place + places, results);
            if (!wire.call.fault)
                ranks.batch(first, [&](int rank, int k) { dest.store(rank * slice + column, results[k]); });
        });
    });
}

#endif
