// An allreduce in which each block takes whole rows, and hands the results to the caller's code.
#ifndef ISOMEM_DEVICE_IN_KERNEL_ROWS_CUH
#define ISOMEM_DEVICE_IN_KERNEL_ROWS_CUH

#include "../plan/choice.h"
#include "phases.cuh"
#include "session.cuh"

// A source of packet_worker.cuh. In two hops each rank has a slice of the row, and the last ones may be short.
struct isomem_row {
    static constexpr bool MAY_BE_RAGGED = false, WAITS_AS_LEAF = true;
    const shmemx_b128_t *base;
    uint32_t vectors, stride; // 0 in one hop

    // One past the row's end takes the first vector, and its sum is dropped.
    ISOMEM_DEVICE const shmemx_b128_t *address(int rank, uint32_t column) const {
        const uint32_t i = rank * stride + column;
        return base + (i < vectors ? i : 0);
    }
    ISOMEM_DEVICE auto addresses(int rank, uint32_t column) const {
        return [this, rank, column](int k) { return address(rank + k, column); };
    }
    ISOMEM_DEVICE shmemx_b128_t load(int rank, uint32_t column) const { return shmemx_load(address(rank, column)); }
};

// Returns the thread's fault.
template <int Width, bool Light, class Store>
ISOMEM_DEVICE int isomem_allreduce_row(isomem_operation how, const isomem_packet_job<isomem_row> &job, int fault,
                                       Store store) {
    isomem_phases<Width, isomem_row, Light> phases = {{job, fault}};
    return phases.allreduce(how, Width != 2 && job.src.stride, [&] {
        return isomem_plain_sink_of([&](int rank, uint32_t column, shmemx_b128_t value) {
            if (const uint32_t i = rank * phases.src.stride + column; i < phases.src.vectors)
                store(i, value);
        });
    });
}

// A thread waits for its columns one after another, and four of those take longer than a second hop.
ISOMEM_DEVICE shmemx_algorithm_t isomem_choose_for_rows(const isomem_team_view &team, uint32_t rows, uint32_t vectors) {
    if (team.size > 2 && team.limits.one_hop != ~0u && vectors > 3 * blockDim.x)
        return SHMEMX_ALGORITHM_TWOSHOT_LAMPORT;
    return isomem_choose_hops(&team.limits, 16ull * rows * vectors);
}

// Rows that do not fit the packet area together go in further calls, `batch` in each.
struct isomem_rows_cursor {
    const shmemx_b128_t *src;
    uint32_t vectors, rows, row, start, batch, stride;

    ISOMEM_DEVICE bool has_row() const { return row - start < batch && row < rows; }
};

template <bool Light, class Epilogue>
ISOMEM_DEVICE void isomem_allreduce_next_row(shmemx_collective_t &call, isomem_operation how, isomem_rows_cursor at,
                                             Epilogue &epilogue) {
    const uint32_t each = at.stride ? at.stride : at.vectors;
    const isomem_packet_job<isomem_row> job = {
        isomem_packet_range_of(call, (at.row - at.start) * each, each, threadIdx.x, blockDim.x),
        {at.src + (size_t)at.row * at.vectors, at.vectors, at.stride}};
    const auto store = [&](uint32_t i, shmemx_b128_t value) { epilogue(at.row, i, value); };
    const int width = how.op == SHMEMX_SUM && shmemx_has_shortcut(how.among(1)) ? shmemx_team_width(job.range.size)
                                                                                : SHMEMX_ANY_WIDTH;
    if (width == 2)
        call.fault = isomem_allreduce_row<2, Light>(how, job, call.fault, store);
    else if (width == 4 && (!Light || ISOMEM_BATCH >= 4))
        call.fault = isomem_allreduce_row<4, Light>(how, job, call.fault, store);
    else if (width == 8 && !Light)
        call.fault = isomem_allreduce_row<8, false>(how, job, call.fault, store);
    else
        call.fault = isomem_allreduce_row<SHMEMX_ANY_WIDTH, Light>(how, job, call.fault, store);
}

// Unless it is Light, it needs up to 128 registers.
template <bool Light, class Epilogue, class RowDone>
ISOMEM_DEVICE bool isomem_allreduce_rows(shmemx_grid_t &grid, const char *name, const isomem_vector *src, uint32_t rows,
                                         uint32_t vectors, isomem_signature signature, Epilogue &epilogue,
                                         RowDone &row_done) {
    const isomem_team_view &team = *grid.team;
    const isomem_operation how = {(shmemx_dtype_t)signature.dtype, (shmemx_op_t)signature.op};
    signature.algorithm = (uint8_t)isomem_choose_for_rows(team, rows, vectors);
    const bool two_hops = signature.algorithm == SHMEMX_ALGORITHM_TWOSHOT_LAMPORT;
    const uint32_t columns = two_hops ? (vectors + team.size - 1) / team.size : vectors;
    const uint32_t places = team.packet_row / (two_hops ? 2 : 1);
    if (!isomem_check(columns <= places, ISOMEM_FAULT_RANGE, name, "row bytes", 16ull * vectors,
                      16ull * places * (two_hops ? team.size : 1)))
        return false;
    isomem_rows_cursor at = {src,
                             vectors,
                             rows,
                             isomem_block_index(),
                             0,
                             (uint64_t)rows * columns <= places ? rows : places / columns,
                             two_hops ? columns : 0};
    isomem_grid_calls<false> calls(grid, name, signature);
    while (calls.open()) {
        calls.sign();
        do {
            if (at.has_row())
                isomem_set_aside<Light>(
                    [&]() ISOMEM_IN_LINE {
                        calls.run([&](shmemx_collective_t &call)
                                      ISOMEM_IN_LINE { isomem_allreduce_next_row<Light>(call, how, at, epilogue); });
                    },
                    at, grid.team, grid.count, grid.calls);
            if (!calls.all_well() || !at.has_row())
                break;
            row_done((size_t)at.row);
            at.row += gridDim.x;
        } while (at.has_row());
        at.start += at.batch;
        if (!calls.close() || at.start >= at.rows)
            break;
    }
    isomem_sync_block(); // what follows may use the work of the last row_done
    return !grid.fault;
}

#endif
