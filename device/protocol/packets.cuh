// Vectors that show their own arrival, so that a small message needs no fence and no flag of its own.
//
// Every 8 bytes of the packet area hold the sentinel until a sender overwrites them, and the receiver puts it back.
// Relaxed accesses are enough: an 8-byte access is indivisible, the receiver uses nothing but the bytes it polled, and
// a sender comes back to a slot only two calls later, after a signature that followed the receiver's kernel.
#ifndef ISOMEM_DEVICE_PROTOCOL_PACKETS_CUH
#define ISOMEM_DEVICE_PROTOCOL_PACKETS_CUH

#include "call.cuh"
#include "ranks.cuh"

// Bit 0 for the low half, bit 1 for the high.
ISOMEM_DEVICE uint8_t isomem_sentinel_halves(shmemx_b128_t value) {
    return (uint8_t)((value.low == ISOMEM_SENTINEL) | (value.high == ISOMEM_SENTINEL) << 1);
}

ISOMEM_DEVICE bool isomem_has_sentinel(shmemx_b128_t value) {
    return (value.low == ISOMEM_SENTINEL) | (value.high == ISOMEM_SENTINEL);
}

// A half that equals the sentinel cannot show its arrival, so the slot's escape byte says that it is data.
ISOMEM_DEVICE uint8_t *isomem_escape_of(const shmemx_team_view_t &team, const shmemx_b128_t *slot) {
    return team.escapes + (slot - (const shmemx_b128_t *)team.packets);
}

// `halves` has two bits for each rank, from `rank` on.
ISOMEM_DEVICE_COLD void isomem_send_escapes(const shmemx_team_view_t &team, int rank, const shmemx_b128_t *slot,
                                            uint32_t halves) {
    ISOMEM_NO_UNROLL
    for (; halves; halves >>= 2, rank++)
        if (halves % 4 && rank != team.rank)
            shmemx_store_relaxed(shmemx_peer(team, isomem_escape_of(team, slot), rank), (uint8_t)(halves % 4));
}

// The long way to wait for a slot: with the deadline, and with an eye on its escape. Returns the fault, if any.
// A Leaf calls no function: a call amid a thread's loops takes registers to remember where its warp converges.
template <bool Leaf>
ISOMEM_DEVICE int isomem_await_slot_in_line(const shmemx_team_view_t &team, const shmemx_b128_t *slot) {
    for (shmemx_deadline_t deadline = {};;) {
        const shmemx_b128_t value = shmemx_load_relaxed(slot);
        const uint8_t escaped = shmemx_load_relaxed(isomem_escape_of(team, slot));
        if (isomem_sentinel_halves(value) == escaped) {
            if (escaped)
                shmemx_store_relaxed(isomem_escape_of(team, slot), (uint8_t)0);
            return ISOMEM_FAULT_NONE;
        }
        if (const int fault = isomem_wait_fault<Leaf>(team, deadline))
            return fault;
    }
}

ISOMEM_DEVICE_COLD int isomem_await_slot(const shmemx_team_view_t &team, const shmemx_b128_t *slot) {
    return isomem_await_slot_in_line<false>(team, slot);
}

// One thread's place in the rows of the packet area, before the call's number says which copy of them is in use.
struct shmemx_place_t {
    shmemx_b128_t *in;  // in the first sender's row
    shmemx_b128_t *out; // in this PE's row

    ISOMEM_DEVICE shmemx_place_t operator+(uint32_t columns) const { return {in + columns, out + columns}; }
};

ISOMEM_DEVICE shmemx_place_t isomem_place_of(const shmemx_team_view_t &team, uint32_t column) {
    shmemx_b128_t *in = (shmemx_b128_t *)team.packets + column;
    return {in, in + (uint32_t)team.rank * team.packet_row};
}

// Each PE has a row of slots for each sender. A vector takes one slot, and every bit of a link carries data.
struct shmemx_wire_t {
    static constexpr uint32_t SLOTS_PER_VECTOR = 1;
    typedef shmemx_ranks_t<SHMEMX_ANY_WIDTH>::Batch Batch;
    shmemx_collective_t &call;

    ISOMEM_DEVICE shmemx_ranks_t<SHMEMX_ANY_WIDTH> ranks() const { return {call.team.size}; }

    ISOMEM_DEVICE shmemx_b128_t *current(shmemx_b128_t *slot) const {
        return slot + (uint32_t)call.number() % 2 * (call.team.size * call.team.packet_row);
    }

    // value_for(k) goes to the k-th rank of a batch. After a failure, when it may be wrong,
    // nothing does.
    template <class Value>
    ISOMEM_DEVICE void send(int first, shmemx_place_t place, Value value_for) const {
        const shmemx_team_view_t &team = call.team;
        shmemx_b128_t *slot = current(place.out);
        bool escapes = false;
        ranks().batch(first, [&](int rank, int k) {
            if (rank != team.rank && !call.fault)
                shmemx_store_relaxed(shmemx_peer(team, slot, rank), value_for(k));
            escapes |= isomem_has_sentinel(value_for(k));
        });
        if (__builtin_expect(escapes, 0) && !call.fault) {
            uint32_t halves = 0;
            ranks().batch(first,
                          [&](int, int k) { halves |= (uint32_t)isomem_sentinel_halves(value_for(k)) << 2 * k; });
            isomem_send_escapes(team, first, slot, halves);
        }
    }

    // Fills in `values` for the peers of one batch, and leaves the other entries alone.
    ISOMEM_DEVICE void receive(int first, shmemx_place_t place, Batch &values) const {
        const shmemx_team_view_t &team = call.team;
        shmemx_b128_t *row = current(place.in) + (uint32_t)first * team.packet_row;
        const auto slot = [&](int k) { return row + (uint32_t)k * team.packet_row; };
        const auto each_peer = [&](auto function) {
            ranks().batch(first, [&](int rank, int k) {
                if (rank != team.rank)
                    function(k);
            });
        };
        for (uint32_t polls = 1, settled = 0;; polls++) {
            each_peer([&](int k) { values[k] = shmemx_load_relaxed(slot(k)); });
            bool waiting = false; // or an entry that is no peer's holds the sentinel, which is sorted out below
            ranks().batch(first, [&](int, int k) { waiting |= isomem_has_sentinel(values[k]); });
            if (__builtin_expect(!waiting, 1))
                break;
            if (polls < ISOMEM_POLLS_PER_CHECK)
                continue;
            int late = -1;
            each_peer([&](int k) { late = isomem_has_sentinel(values[k]) && !(settled >> k & 1) ? k : late; });
            if (late < 0 || call.fault)
                break;
            isomem_give_up(call, isomem_await_slot(team, slot(late)), first + late);
            settled |= 1u << late;
        }
        each_peer([&](int k) { shmemx_store_relaxed(slot(k), {ISOMEM_SENTINEL, ISOMEM_SENTINEL}); });
    }

    ISOMEM_DEVICE shmemx_b128_t receive_from(int sender, shmemx_place_t place) const {
        shmemx_b128_t *slot = current(place.in) + (uint32_t)sender * call.team.packet_row;
        shmemx_b128_t value;
        uint32_t polls = 0;
        while (isomem_has_sentinel(value = shmemx_load_relaxed(slot)) && ++polls < ISOMEM_POLLS_PER_CHECK) {
        }
        if (__builtin_expect(isomem_has_sentinel(value), 0) && !call.fault) {
            isomem_give_up(call, isomem_await_slot(call.team, slot), sender);
            value = shmemx_load_relaxed(slot);
        }
        shmemx_store_relaxed(slot, {ISOMEM_SENTINEL, ISOMEM_SENTINEL});
        return value;
    }
};

template <class Wire>
ISOMEM_DEVICE void shmemx_send_to_peers(Wire wire, shmemx_place_t place, shmemx_b128_t value) {
    wire.ranks().batches([&](int first) { wire.send(first, place, [&](int) { return value; }); });
}

// One of the threads that share a packet collective. The same thread takes the same columns on every PE.
struct shmemx_worker_t {
    uint32_t rank, count;
    shmemx_place_t place; // of its first column
};

ISOMEM_DEVICE shmemx_worker_t isomem_make_worker(const shmemx_team_view_t &team, uint32_t rank, uint32_t count) {
    return {rank, count, isomem_place_of(team, rank)};
}

// Calls function(column, its place) for this worker's share of `columns`, which pass through `places` places of a row.
//
// A message that does not fit uses the two halves of those places in turn. A thread returns to a slot only after its
// counterpart's data of the round between, and the fences on both sides put that after the slot's reset.
template <class Function>
ISOMEM_DEVICE void shmemx_each_column(const shmemx_collective_t &call, shmemx_worker_t worker, uint64_t columns,
                                      uint32_t places, Function function) {
    const uint32_t round = columns <= places ? places : places / 2;
    uint64_t column = worker.rank;
    shmemx_place_t place = worker.place;
    if (worker.rank >= round)
        return;
    ISOMEM_NO_UNROLL
    for (uint32_t within = worker.rank; column < columns;) {
        function(column, place);
        if (call.fault)
            return;
        uint32_t next = within + worker.count;
        column += worker.count;
        if (next >= round) {
            column += round + worker.rank - (uint64_t)next;
            next = worker.rank;
            if (column < columns)
                isomem_fence_sys();
        }
        within = next;
        place = worker.place + (((uint32_t)column & (places - 1)) - worker.rank);
    }
}

#endif
