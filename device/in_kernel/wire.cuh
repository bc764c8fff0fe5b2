// The packets of protocol/packets.cuh, in few registers.
#ifndef ISOMEM_DEVICE_IN_KERNEL_WIRE_CUH
#define ISOMEM_DEVICE_IN_KERNEL_WIRE_CUH

#include "../protocol/packets.cuh"
#include "registers.cuh"

// The places in the packet area that some threads share. Each takes every `workers`-th column, from `worker` on.
struct isomem_packet_range {
    const shmemx_team_view_t *team;
    shmemx_b128_t *slots; // of column 0, in the first sender's row
    int rank, size;
    int peer; // the only one, with a Width of 2
    uint32_t packet_row, columns, worker, workers;
    uint32_t whole_columns; // so many are an aligned vector in every part of the source

    // Sixteen bytes that are never the sentinel. Loads under conditions would queue, so an unwanted one takes these.
    ISOMEM_DEVICE const shmemx_b128_t *spare() const {
        static_assert(sizeof *team % sizeof(shmemx_b128_t) == 0, "every view in the table is aligned");
        return (const shmemx_b128_t *)team;
    }
};

ISOMEM_DEVICE isomem_packet_range isomem_packet_range_of(shmemx_collective_t call, uint32_t place, uint32_t columns,
                                                         uint32_t worker, uint32_t workers) {
    const shmemx_team_view_t &team = call.team;
    shmemx_b128_t *slots = shmemx_wire_t{call}.current(isomem_place_of(team, place).in);
    return {&team, slots, team.rank, team.size, 1 - team.rank, team.packet_row, columns, worker, workers, columns};
}

// For a rare path. The compiler would else keep what the usual one has found, in a register for each half.
ISOMEM_DEVICE uint32_t isomem_sentinel_halves_again(shmemx_b128_t value) {
    const uint64_t sentinel = isomem_unforeseen(ISOMEM_SENTINEL);
    return (value.low == sentinel) | (value.high == sentinel) << 1;
}

// One batch of ranks, from `first` on. With a Width other than SHMEMX_ANY_WIDTH it is all the peers, without this PE.
template <int Width>
struct isomem_light_wire : isomem_packet_range {
    static constexpr bool ANY = Width == SHMEMX_ANY_WIDTH;
    static constexpr int BATCH = ANY ? ISOMEM_BATCH : Width - 1;
    int first;
    bool second_hop; // of an allreduce, which takes the upper half of each row
    // Or the compiler works out each entry's rank, and holds them all.
    int to_own = ANY ? isomem_opaque(rank - first) : 0, left = ANY ? isomem_opaque(size - first) : 0;

    ISOMEM_DEVICE int rank_of(int k) const { return ANY ? first + k : Width == 2 ? peer : k + (k >= rank); }
    ISOMEM_DEVICE bool is_peer(int k) const { return ANY ? (k != to_own) & (k < left) : k < Width / 2 || k < size - 1; }
    ISOMEM_DEVICE bool has(uint32_t column, int c) const { return c == 0 || column + c * workers < columns; }

    ISOMEM_DEVICE shmemx_b128_t *slot(int sender, uint32_t column) const {
        return slots + (sender * packet_row + column + (second_hop ? packet_row / 2 : 0));
    }

    // The slot of the batch's k-th rank.
    ISOMEM_DEVICE shmemx_b128_t *entry(int k, uint32_t column) const {
        return ANY ? slot(first, column + k * packet_row) : slot(rank_of(k), column);
    }

    template <class Function>
    ISOMEM_DEVICE void each_peer(Function function) const {
        shmemx_unrolled<BATCH>([&](int k) {
            if (is_peer(k))
                function(k);
        });
    }

    // Calls function(c, column) for those of Count of a thread's columns that exist.
    template <int Count, class Function>
    ISOMEM_DEVICE void each_column(uint32_t column, Function function) const {
        shmemx_unrolled<Count>([&](int c) {
            if (has(column, c))
                function(c, column + c * workers);
        });
    }

    // The last of those.
    template <int Count>
    ISOMEM_DEVICE uint32_t last(uint32_t column) const {
        uint32_t found = column;
        each_column<Count>(column, [&](int, uint32_t at) { found = at; });
        return found;
    }

    // No load may pass a store, so these are fetched first. The team's table is long enough for any batch.
    struct Distances {
        int64_t to[BATCH];
    };

    ISOMEM_DEVICE Distances distances() const {
        Distances distances = {};
        shmemx_unrolled<BATCH>([&](int k) { distances.to[k] = team->distance[rank_of(k)]; });
        return distances;
    }

    // value_for(k), which must not hold the sentinel, goes to the k-th rank of the batch.
    template <class Value>
    ISOMEM_DEVICE void send(Distances distances, uint32_t column, Value value_for) const {
        shmemx_b128_t *mine = slot(rank, column);
        each_peer([&](int k) { shmemx_store_relaxed(isomem_displace(mine, distances.to[k]), value_for(k)); });
    }

    // Any value, to the k-th rank alone.
    ISOMEM_DEVICE void send_slowly(int k, uint32_t column, shmemx_b128_t value) const {
        shmemx_b128_t *mine = slot(rank, column);
        shmemx_store_relaxed(shmemx_peer(*team, mine, rank_of(k)), value);
        if (const uint32_t halves = isomem_sentinel_halves_again(value))
            shmemx_store_relaxed(shmemx_peer(*team, isomem_escape_of(*team, mine), rank_of(k)), (uint8_t)halves);
    }

    // Loads the batch for Count of a thread's columns; true if no entry holds the sentinel. One that is no packet comes
    // from `instead`.
    template <int Count>
    ISOMEM_DEVICE bool poll(uint32_t column, shmemx_b128_t (&values)[Count][BATCH],
                            const shmemx_b128_t *instead) const {
        bool waiting = false;
        shmemx_unrolled<Count * BATCH>([&](int i) {
            const int c = i / BATCH, k = i % BATCH;
            values[c][k] = shmemx_load_relaxed(is_peer(k) & has(column, c) ? entry(k, column + c * workers) : instead);
        });
        shmemx_unrolled<Count * BATCH>([&](int i) { waiting |= isomem_has_sentinel(values[i / BATCH][i % BATCH]); });
        return !waiting;
    }

    // A bit for each entry of that poll which holds the sentinel.
    template <int Count>
    static ISOMEM_DEVICE uint32_t empty(const shmemx_b128_t (&values)[Count][BATCH]) {
        uint32_t bits = 0;
        shmemx_unrolled<Count * BATCH>(
            [&](int i) { bits |= isomem_sentinel_halves_again(values[i / BATCH][i % BATCH]) ? 1u << i : 0; });
        return bits;
    }

    // And for each that is a packet.
    template <int Count>
    ISOMEM_DEVICE uint32_t packets(uint32_t column) const {
        uint32_t bits = 0;
        ISOMEM_NO_UNROLL
        for (int i = 0; i < Count * BATCH; i++)
            bits |= (uint32_t)(is_peer(i % BATCH) & has(column, i / BATCH)) << i;
        return bits;
    }

    // The long wait for one of those. Returns the fault, if any, as shmemx_collective_t has it.
    template <bool Leaf>
    ISOMEM_DEVICE int await(uint32_t column, int i) const {
        const int sender = rank_of(i % BATCH),
                  fault = isomem_await_slot_in_line<Leaf>(*team, slot(sender, column + i / BATCH * workers));
        return fault ? isomem_fault_awaiting(fault, sender) : ISOMEM_FAULT_NONE;
    }

    ISOMEM_DEVICE void reset(uint32_t column) const {
        each_peer([&](int k) { shmemx_store_relaxed(entry(k, column), {ISOMEM_SENTINEL, ISOMEM_SENTINEL}); });
    }
};

#endif
