// The sentinel wire of packets.cuh, unrolled for a team of more than Width / 2 and at most Width PEs. The slots are the
// same, so PEs need not agree on which of the two they use.
#ifndef ISOMEM_DEVICE_PROTOCOL_SHORT_WIRE_CUH
#define ISOMEM_DEVICE_PROTOCOL_SHORT_WIRE_CUH

#include "packets.cuh"

// Peers are numbered in rank order without this PE. Spare numbers stand for peer 0 again, so no load has a condition.
template <int Width>
struct shmemx_short_wire_t {
    static constexpr int PEERS = Width - 1;
    typedef shmemx_b128_t Values[PEERS];
    shmemx_collective_t &call;

    ISOMEM_DEVICE bool is_peer(int peer) const { return peer < Width / 2 || peer < call.team.size - 1; }

    ISOMEM_DEVICE uint32_t rank_of(int peer) const {
        const int real = is_peer(peer) ? peer : 0;
        return real + (real >= call.team.rank);
    }

    template <class Function>
    static ISOMEM_DEVICE void each(Function function) {
        ISOMEM_UNROLL
        for (int peer = 0; peer < PEERS; peer++)
            function(peer);
    }

    ISOMEM_DEVICE shmemx_b128_t *slot(uint32_t sender, uint32_t place) const {
        const shmemx_team_view_t &team = call.team;
        const uint32_t row = (uint32_t)call.number() % 2 * team.size + sender;
        return (shmemx_b128_t *)team.packets + (row * team.packet_row + place);
    }

    // value_for(peer) goes to each peer. After a failure, when it may be wrong, nothing does.
    template <class Value>
    ISOMEM_DEVICE void send(uint32_t place, Value value_for) const {
        shmemx_b128_t *mine = slot(call.team.rank, place);
        if (call.fault)
            return;
        bool escapes = false;
        each([&](int peer) {
            if (is_peer(peer))
                shmemx_store_relaxed(shmemx_peer(call.team, mine, rank_of(peer)), value_for(peer));
        });
        each([&](int peer) { escapes |= isomem_has_sentinel(value_for(peer)); });
        if (__builtin_expect(escapes, 0)) {
            uint32_t halves = 0;
            each([&](int peer) {
                halves |= is_peer(peer) ? (uint32_t)isomem_sentinel_halves(value_for(peer)) << 2 * rank_of(peer) : 0;
            });
            isomem_send_escapes(call.team, 0, mine, halves);
        }
    }

    // Follow it with reset, once whatever is urgent has been done with the values.
    ISOMEM_DEVICE void receive(uint32_t place, Values &values) const {
        for (uint32_t polls = 1, settled = 0;; polls++) {
            bool waiting = false;
            each([&](int peer) { values[peer] = shmemx_load_relaxed(slot(rank_of(peer), place)); });
            each([&](int peer) { waiting |= isomem_has_sentinel(values[peer]); });
            if (__builtin_expect(!waiting, 1))
                return;
            if (polls < ISOMEM_POLLS_PER_CHECK)
                continue;
            int late = -1;
            each([&](int peer) {
                late = isomem_has_sentinel(values[peer]) && !(settled >> rank_of(peer) & 1) ? rank_of(peer) : late;
            });
            if (late < 0 || call.fault)
                return;
            isomem_give_up(call, isomem_await_slot(call.team, slot(late, place)), late);
            settled |= 1u << late;
        }
    }

    ISOMEM_DEVICE void reset(uint32_t place) const {
        each([&](int peer) {
            if (is_peer(peer))
                shmemx_store_relaxed(slot(rank_of(peer), place), {ISOMEM_SENTINEL, ISOMEM_SENTINEL});
        });
    }

    // For a reduction with a shortcut.
    ISOMEM_DEVICE shmemx_b128_t sum(shmemx_reduction_t how, shmemx_b128_t own, const Values &values) const {
        return isomem_sum_with_peers<Width>(how, call.team.rank, call.team.size, own, values);
    }
};

#endif
