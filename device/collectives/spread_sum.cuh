// A sum with a shortcut, among three PEs or more, in which a warp speaks with one PE alone, and the terms meet in
// shared memory.
//
// A short call lasts as long as one thread's instructions do, most of all when another kernel has left them cold. Here
// a thread runs fewer than half of those that it would with a term from each of eight PEs.
#ifndef ISOMEM_DEVICE_COLLECTIVES_SPREAD_SUM_CUH
#define ISOMEM_DEVICE_COLLECTIVES_SPREAD_SUM_CUH

#include "slices.cuh"
#include <shmemx_protocol.cuh>

// For at most Threads threads.
template <int Threads, int Depth>
struct isomem_spread_memory {
    shmemx_b128_t terms[Depth * Threads], sums[Depth * Threads / 3];
};

// A group with a warp for each PE, `turns` times over, sums Depth columns in each thread.
template <int Depth>
struct isomem_spread_sum {
    shmemx_part_t group;
    isomem_slicing slicing;
    uint32_t turns;

    ISOMEM_DEVICE int peer() const { return (int)slicing.slice_of(group.rank()); }

    // Every thread. Its columns start at `column`. With one hop every PE sums all
    // `vectors`, and a column is a vector. With two, a thread has those of its peer's slice. Its values are this PE's
    // terms of those vectors, and become their sums. A fault before the terms have met spreads to the whole group.
    template <int Hops, class Memory>
    ISOMEM_DEVICE void run(shmemx_collective_t &call, shmemx_reduction_t how, Memory &memory, uint32_t column,
                           uint32_t vectors, shmemx_b128_t (&values)[Depth]) const {
        const int me = call.team.rank;
        const auto of_slice = [&](int rank) {
            return shmemx_batch_t{column, turns * SHMEMX_WARP, Hops == 1 ? vectors : slicing.columns(rank, vectors)};
        };
        const shmemx_batch_t theirs = of_slice(peer()), mine = of_slice(me);
        if (peer() != me) {
            shmemx_send_packets(call, peer(), 0, theirs, values);
            shmemx_receive_packets(call, peer(), 0, mine, values);
        }
        add(call, how, memory.terms, memory.sums, values);
        if (Hops == 2 && peer() != me) {
            shmemx_send_packets(call, peer(), call.team.packet_row / 2, mine, values);
            shmemx_receive_packets(call, peer(), call.team.packet_row / 2, theirs, values);
        }
    }

    // Each value, the peer's term of a column, becomes the column's sum.
    ISOMEM_DEVICE void add(shmemx_collective_t &call, shmemx_reduction_t how, shmemx_b128_t *terms, shmemx_b128_t *sums,
                           shmemx_b128_t (&values)[Depth]) const {
        constexpr uint32_t words = 4 * SHMEMX_WARP; // of a warp's vectors
        const uint32_t thread = group.rank();
        shmemx_unrolled<Depth>([&](int d) { terms[d * group.size() + thread] = values[d]; });
        shmemx_all_well(call, group);
        ISOMEM_NO_UNROLL
        for (uint32_t word = thread; word < Depth * turns * words; word += group.size()) {
            const uint32_t *first = (const uint32_t *)terms + (word / words * slicing.slices * words + word % words);
            shmemx_sum_word<words>(how, (uint32_t *)sums + word, first, slicing.slices);
        }
        group.sync();
        shmemx_unrolled<Depth>([&](int d) { values[d] = sums[d * turns * SHMEMX_WARP + slicing.column_of(thread)]; });
    }
};

#endif
