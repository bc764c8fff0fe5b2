// Four bytes of data and a flag in each 8-byte packet: twice the bytes, and a time that no data can change.
#ifndef ISOMEM_DEVICE_COLLECTIVES_FLAG_WIRE_CUH
#define ISOMEM_DEVICE_COLLECTIVES_FLAG_WIRE_CUH

#include <shmemx_protocol.cuh>

struct isomem_flag_wire {
    static constexpr uint32_t SLOTS_PER_VECTOR = 2;
    static constexpr uint64_t FLAG = 1ull << 32; // unlike the sentinel's high word
    typedef shmemx_ranks_t<SHMEMX_ANY_WIDTH>::Batch Batch;
    shmemx_collective_t &call;

    ISOMEM_DEVICE shmemx_wire_t slots() const { return {call}; }
    ISOMEM_DEVICE shmemx_ranks_t<SHMEMX_ANY_WIDTH> ranks() const { return slots().ranks(); }
    // The high halves go in the second half of a row, which keeps a warp's accesses contiguous.
    ISOMEM_DEVICE shmemx_place_t second(shmemx_place_t place) const { return place + call.team.packet_row / 2; }
    static ISOMEM_DEVICE shmemx_b128_t pack(uint64_t half) { return {FLAG | (uint32_t)half, FLAG | half >> 32}; }
    static ISOMEM_DEVICE uint64_t unpack(shmemx_b128_t packets) { return packets.high << 32 | (uint32_t)packets.low; }

    template <class Value>
    ISOMEM_DEVICE void send(int first, shmemx_place_t place, Value value_for) const {
        slots().send(first, place, [&](int k) { return pack(value_for(k).low); });
        slots().send(first, second(place), [&](int k) { return pack(value_for(k).high); });
    }

    ISOMEM_DEVICE void receive(int first, shmemx_place_t place, Batch &values) const {
        ISOMEM_NO_UNROLL
        for (int half = 0; half < 2; half++) {
            Batch packets = {};
            slots().receive(first, half ? second(place) : place, packets);
            ranks().batch(first, [&](int rank, int k) {
                if (rank != call.team.rank)
                    values[k] = {values[k].high, unpack(packets[k])};
            });
        }
    }
};

#endif
