// One row's allreduce in the usual case of allreduce_short.cuh. A block has few threads for a row, so each takes
// several columns, and sends them all before it waits for any: the row then costs one trip for each hop, not one for
// each column.
#ifndef ISOMEM_DEVICE_IN_KERNEL_SHORT_ROW_CUH
#define ISOMEM_DEVICE_IN_KERNEL_SHORT_ROW_CUH

#include "../protocol/short_wire.cuh"

// What the wire needs of a view in global memory, which the compiler would read again after every store and poll.
template <int Width>
struct isomem_view_in_registers {
    int32_t rank, size;
    char *packets;
    uint32_t packet_row;
    int64_t distance[Width - 1]; // by peer

    ISOMEM_DEVICE explicit isomem_view_in_registers(const isomem_team_view &team)
        : rank(team.rank), size(team.size), packets(team.packets), packet_row(team.packet_row), distance() {
        ISOMEM_UNROLL
        for (int peer = 0; peer < Width - 1; peer++)
            distance[peer] = team.distance[peer + (peer >= rank)];
    }

    ISOMEM_DEVICE const isomem_view_in_registers &of(const shmemx_collective_t &) const { return *this; }

    ISOMEM_DEVICE isomem_vector *at_peer(const shmemx_collective_t &, isomem_vector *mine, int peer, uint32_t) const {
        return isomem_displace(mine, distance[peer]);
    }
};

template <int Width>
using isomem_row_wire = shmemx_short_wire_t<Width, isomem_view_in_registers<Width>>;

// The columns that one thread has in flight together. One past the row's end stands for the first again, so no load
// has a condition.
template <int Count>
struct isomem_row_columns {
    uint32_t first, end;

    ISOMEM_DEVICE uint32_t at(int k) const { return first + k * blockDim.x; }
    ISOMEM_DEVICE void advance() { first += Count * blockDim.x; }

    template <class Function>
    ISOMEM_DEVICE void each_or_first(Function function) const {
        ISOMEM_UNROLL
        for (int k = 0; k < Count; k++)
            function(k, at(k) < end ? at(k) : first);
    }

    template <class Function>
    ISOMEM_DEVICE void each(Function function) const {
        ISOMEM_UNROLL
        for (int k = 0; k < Count; k++)
            if (at(k) < end)
                function(k, at(k));
    }
};

// Polls for all the columns at once. A long wait, or data that equals the sentinel, is left to the wire.
template <int Width, int Count>
ISOMEM_DEVICE void isomem_receive_columns(const isomem_row_wire<Width> &wire, isomem_row_columns<Count> columns,
                                          isomem_vector (&values)[Count][Width - 1]) {
    ISOMEM_NO_UNROLL
    for (uint32_t polls = 0; polls < ISOMEM_POLLS_PER_CHECK; polls++) {
        bool waiting = false;
        columns.each_or_first([&](int k, uint32_t column) {
            wire.each(
                [&](int peer) { values[k][peer] = isomem_load_relaxed_sys(wire.slot(wire.rank_of(peer), column)); });
        });
        columns.each_or_first(
            [&](int k, uint32_t) { wire.each([&](int peer) { waiting |= isomem_has_sentinel(values[k][peer]); }); });
        if (__builtin_expect(!waiting, 1))
            return;
    }
    columns.each([&](int k, uint32_t column) { wire.receive(column, values[k]); });
}

template <int Width, class Sink>
ISOMEM_DEVICE void isomem_short_row_oneshot(const isomem_row_wire<Width> &wire, isomem_reduction how,
                                            const isomem_vector *src, Sink sink) {
    constexpr int COUNT = 8 / Width; // what the registers hold
    isomem_vector own[COUNT] = {}, values[COUNT][Width - 1];
    const auto load = [&](int k, uint32_t column) { own[k] = isomem_load_weak(src + column); };
    const isomem_row_columns<COUNT> start = {threadIdx.x, sink.vectors};
    ISOMEM_NO_UNROLL
    for (auto columns = start; columns.first < columns.end; columns.advance()) {
        columns.each_or_first(load);
        columns.each([&](int k, uint32_t column) { wire.send(column, [&](int) { return own[k]; }); });
    }
    ISOMEM_NO_UNROLL
    for (auto columns = start; columns.first < columns.end; columns.advance()) {
        if (start.at(COUNT) < start.end)
            columns.each_or_first(load);
        isomem_receive_columns(wire, columns, values);
        if (wire.call.fault)
            return;
        columns.each([&](int k, uint32_t column) {
            wire.reset(column);
            sink.store(column, wire.sum(how, own[k], values[k]));
        });
    }
}

// `slice` is the vectors over the PEs, rounded up.
template <int Width, class Sink>
ISOMEM_DEVICE void isomem_short_row_twoshot(const isomem_row_wire<Width> &wire, isomem_reduction how,
                                            const isomem_vector *src, uint32_t slice, Sink sink) {
    const uint32_t second_hop = wire.view.packet_row / 2, mine = wire.view.rank * slice;
    // The sink drops what comes of an index past the row's end.
    const auto load = [&](uint32_t i) { return isomem_load_weak(src + (i < sink.vectors ? i : 0)); };
    isomem_vector own = {}, values[Width - 1];
    ISOMEM_NO_UNROLL
    for (uint32_t column = threadIdx.x; column < slice; column += blockDim.x) {
        wire.each([&](int peer) { values[peer] = load(wire.rank_of(peer) * slice + column); });
        if (column == threadIdx.x)
            own = load(mine + column);
        wire.send(column, [&](int peer) { return values[peer]; });
    }
    ISOMEM_NO_UNROLL
    for (uint32_t column = threadIdx.x; column < slice; column += blockDim.x) {
        if (column != threadIdx.x)
            own = load(mine + column);
        wire.receive(column, values);
        if (wire.call.fault)
            return;
        const isomem_vector result = wire.sum(how, own, values);
        wire.send(second_hop + column, [&](int) { return result; });
        wire.reset(column);
        sink.store(mine + column, result);
    }
    ISOMEM_NO_UNROLL
    for (uint32_t column = threadIdx.x; column < slice; column += blockDim.x) {
        wire.receive(second_hop + column, values);
        if (wire.call.fault)
            return;
        wire.reset(second_hop + column);
        wire.each([&](int peer) {
            if (wire.is_peer(peer))
                sink.store(wire.rank_of(peer) * slice + column, values[peer]);
        });
    }
}

#endif
