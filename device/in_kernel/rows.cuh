// An allreduce in which each block takes whole rows, and hands the results to the caller's code.
#ifndef ISOMEM_DEVICE_IN_KERNEL_ROWS_CUH
#define ISOMEM_DEVICE_IN_KERNEL_ROWS_CUH

#include "../collectives/allreduce_packets.cuh"
#include "../plan/choice.h"
#include "../protocol/buffer.cuh"
#include "session.cuh"
#include "short_row.cuh"

// Stands in for a dest, and drops the columns that only round a slice up.
template <class Epilogue>
struct isomem_row_sink {
    Epilogue &epilogue;
    size_t row;
    uint32_t vectors;

    ISOMEM_DEVICE void store(uint64_t i, isomem_vector value) const {
        if (i < vectors)
            epilogue(row, (uint32_t)i, value);
    }
};

// `place` is the row's first in the packet area, and `columns` how many it takes.
template <int Width, class Sink>
ISOMEM_DEVICE void isomem_allreduce_row(shmemx_collective_t &call, isomem_reduction how, bool two_hops, uint32_t place,
                                        uint32_t columns, const isomem_vector *src, Sink sink) {
    if constexpr (Width == SHMEMX_ANY_WIDTH) {
        const shmemx_worker_t worker = {threadIdx.x, blockDim.x, isomem_place_of(call.team, place + threadIdx.x)};
        const uint64_t bytes = 16ull * sink.vectors;
        const shmemx_wire_t wire = {call};
        if (two_hops)
            isomem_allreduce_twoshot_packets(wire, worker, how, columns, shmemx_buffer_t<>(src, bytes), sink, [] {});
        else
            isomem_allreduce_oneshot(wire, worker, how, columns, shmemx_buffer_t<>(src, bytes), sink, [] {});
    } else {
        const isomem_row_wire<Width> wire = {call, place, isomem_view_in_registers<Width>(call.team)};
        if (two_hops)
            isomem_short_row_twoshot(wire, how, src, columns, sink);
        else
            isomem_short_row_oneshot(wire, how, src, sink);
    }
}

template <class Epilogue, class RowDone>
ISOMEM_DEVICE bool isomem_allreduce_rows(shmemx_grid_t &grid, const char *name, const isomem_vector *src, size_t rows,
                                         uint32_t vectors, isomem_signature signature, Epilogue &epilogue,
                                         RowDone &row_done) {
    const isomem_team_view &team = *grid.team;
    const isomem_reduction how =
        isomem_describe_reduction((shmemx_dtype_t)signature.dtype, (shmemx_op_t)signature.op, false, team.size);
    const int width = how.shortcut == ISOMEM_NO_SHORTCUT ? SHMEMX_ANY_WIDTH : shmemx_team_width(team.size);
    signature.algorithm = (uint8_t)isomem_choose_hops(&team.limits, 16ull * rows * vectors);
    const bool two_hops = signature.algorithm == SHMEMX_ALGORITHM_TWOSHOT_LAMPORT;
    const uint32_t columns = two_hops ? (vectors + team.size - 1) / team.size : vectors;
    const uint32_t places = team.packet_row / (two_hops ? 2 : 1);
    if (!isomem_check(columns <= places, ISOMEM_FAULT_RANGE, name, "row bytes", 16ull * vectors,
                      16ull * places * (two_hops ? team.size : 1)))
        return false;
    // Rows that do not fit the packet area together go in further calls.
    const size_t batch = rows * columns <= places ? rows : places / columns;
    size_t first = 0, row = blockIdx.x;
    do {
        const size_t end = rows - first < batch ? rows : first + batch;
        const bool good = isomem_grid_call(grid, name, signature, [&](shmemx_collective_t &call, auto) {
            isomem_grid_sign(call);
            for (; row < end; row += gridDim.x) {
                const isomem_row_sink<Epilogue> sink = {epilogue, row, vectors};
                const uint32_t place = (uint32_t)(row - first) * columns;
                const isomem_vector *from = src + row * vectors;
                if (width == 2)
                    isomem_allreduce_row<2>(call, how, false, place, columns, from, sink);
                else if (width == 4)
                    isomem_allreduce_row<4>(call, how, two_hops, place, columns, from, sink);
                else if (width == 8)
                    isomem_allreduce_row<8>(call, how, two_hops, place, columns, from, sink);
                else
                    isomem_allreduce_row<SHMEMX_ANY_WIDTH>(call, how, two_hops, place, columns, from, sink);
                isomem_report_fault(call);
                if (!shmemx_all_well(call, isomem_block_group()))
                    return;
                row_done(row);
            }
        });
        if (!good)
            return false;
        first = end;
    } while (first < rows);
    return true;
}

#endif
