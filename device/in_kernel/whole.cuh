// The collectives on whole buffers, for any type and any team. Each has a barrier of the grid on either side, so any
// thread may write the input just before and read the output just after.
#ifndef ISOMEM_DEVICE_IN_KERNEL_WHOLE_CUH
#define ISOMEM_DEVICE_IN_KERNEL_WHOLE_CUH

#include "../plan/choice.h"
#include "../plan/exchange.h"
#include "alltoallv.cuh"
#include "direct.cuh"
#include "phases.cuh"
#include "session.cuh"
#include "staged.cuh"

ISOMEM_DEVICE uint64_t isomem_heap_offset(const void *address, uint64_t bytes) {
    return isomem_in_heap(address, bytes) ? (uint64_t)((const char *)address - isomem_state.heap)
                                          : ISOMEM_NOT_SYMMETRIC;
}

// A call on whole buffers, as each thread keeps it in memory.
struct isomem_whole_buffers {
    isomem_parts dest, src;
    uint32_t whole_in_dest; // columns, as in isomem_packet_range
    uint32_t chunk;         // as in isomem_bulk_call; 0 for packets
    bool direct;            // whether bulk needs no staging
};

// Takes as many columns as fit the packet area, and leaves `buffers` at the rest.
template <bool Reduces, bool Gathers>
ISOMEM_DEVICE void isomem_run_in_packets(shmemx_collective_t &call, isomem_whole_buffers &buffers,
                                         isomem_operation how) {
    const isomem_parts src = isomem_afresh(buffers).src;
    const bool two_hops = Reduces && Gathers && src.stride;
    const uint32_t columns = shmemx_piece((src.bytes + 15) / 16, 0, call.team.packet_row / (two_hops ? 2 : 1));
    isomem_packet_job<isomem_parts> job = {
        isomem_packet_range_of(call, 0, columns, isomem_block_index() * isomem_block_size() + isomem_thread_index(),
                               isomem_grid_size() * isomem_block_size()),
        src};
    job.range.whole_columns = shmemx_piece(src.whole(job.range.size), 0, columns);
    isomem_whole_buffers &now = isomem_afresh(buffers);
    now.whole_in_dest = shmemx_piece(now.dest.whole(job.range.size), 0, columns);
    const auto sink = [&] {
        const isomem_whole_buffers &kept = isomem_afresh(buffers);
        return isomem_parts_sink{kept.dest, kept.whole_in_dest};
    };
    isomem_phases<SHMEMX_ANY_WIDTH, isomem_parts> phases = {{job, call.fault}};
    if constexpr (Reduces && Gathers)
        phases.allreduce(how, two_hops, sink);
    else if constexpr (Reduces)
        phases.scatter(), phases.reduce<false>(how, sink);
    else
        phases.share(sink), phases.gather(false, sink);
    call.fault = phases.fault;
    isomem_whole_buffers &rest = isomem_afresh(buffers);
    const uint64_t done = 16ull * isomem_afresh(job).range.columns;
    rest.src = rest.src.from(done), rest.dest = rest.dest.from(done);
}

template <bool Reduces, bool Gathers>
ISOMEM_DEVICE void isomem_run_in_bulk(shmemx_collective_t &call, const isomem_whole_buffers &buffers,
                                      isomem_operation how) {
    isomem_bulk_job job = {{call, buffers.chunk}, buffers.dest, buffers.src};
    buffers.direct ? isomem_run_direct<Reduces, Gathers>(job, how) : isomem_run_staged<Reduces, Gathers>(job, how);
    call.fault = isomem_afresh(job).call.fault;
}

// An allreduce reduces and gathers.
template <bool Reduces, bool Gathers>
ISOMEM_DEVICE bool isomem_grid_run(shmemx_grid_t &grid, const char *name, isomem_signature signature, isomem_parts dest,
                                   isomem_parts src, bool direct) {
    const isomem_operation how = {(shmemx_dtype_t)signature.dtype, (shmemx_op_t)signature.op};
    isomem_whole_buffers buffers = {dest, src, 0, 0, direct};
    if (signature.algorithm == SHMEMX_ALGORITHM_BULK || signature.algorithm == SHMEMX_ALGORITHM_TWOSHOT) {
        const uint32_t boxes = isomem_grid_size() * isomem_staged_boxes<Reduces, Gathers>(grid.team->size);
        // A step costs a trip to the peers, so a long buffer takes longer ones, and still enough to overlap the phases.
        constexpr uint32_t least_steps = 4, most_units = 4;
        const uint32_t unit = 4 * isomem_block_size();
        const uint32_t units = shmemx_piece(src.bytes / 16, 0, ~0u) / (unit * least_steps * isomem_grid_size());
        buffers.chunk = 16 * shmemx_piece(shmemx_quotient(grid.team->bulk_bytes / 16, boxes), 0,
                                          unit * (units < 1            ? 1
                                                  : units < most_units ? units
                                                                       : most_units));
    }
    isomem_grid_calls<> calls(grid, name, signature);
    grid.settled = false; // the program's threads may have written the input since
    for (bool is_done = false; !is_done && calls.open(); calls.close()) {
        if (isomem_afresh(buffers).chunk) {
            calls.meet();
            if (calls.all_well())
                calls.run([&](shmemx_collective_t &call) ISOMEM_IN_LINE {
                    isomem_run_in_bulk<Reduces, Gathers>(call, isomem_afresh(buffers), how);
                });
        } else {
            calls.sign();
            calls.run([&](shmemx_collective_t &call)
                          ISOMEM_IN_LINE { isomem_run_in_packets<Reduces, Gathers>(call, buffers, how); });
        }
        calls.all_well();
        const isomem_whole_buffers &rest = isomem_afresh(buffers);
        is_done = rest.chunk || !rest.src.bytes;
    }
    return !grid.fault && calls.settle();
}

ISOMEM_DEVICE bool isomem_grid_allreduce(shmemx_grid_t &grid, const char *name, char *dest, const char *src,
                                         uint64_t bytes, isomem_signature signature) {
    const isomem_team_view &team = *grid.team;
    signature.src = isomem_heap_offset(src, bytes), signature.dest = isomem_heap_offset(dest, bytes);
    const bool direct = signature.src != ISOMEM_NOT_SYMMETRIC && signature.dest != ISOMEM_NOT_SYMMETRIC &&
                        (signature.src | signature.dest) % 16 == 0;
    signature.algorithm = (uint8_t)isomem_choose_allreduce(&team.limits, bytes, direct);
    const uint64_t slice = signature.algorithm == SHMEMX_ALGORITHM_LAMPORT
                               ? 0
                               : shmemx_quotient((bytes + 15) / 16 + team.size - 1, team.size) * 16;
    return isomem_grid_run<true, true>(grid, name, signature, {dest, slice, slice ? slice : bytes, bytes},
                                       {(char *)src, slice, slice ? slice : bytes, bytes}, direct);
}

ISOMEM_DEVICE bool isomem_grid_reduce_scatter(shmemx_grid_t &grid, const char *name, char *dest, const char *src,
                                              uint64_t bytes, isomem_signature signature) {
    const isomem_team_view &team = *grid.team;
    signature.src = isomem_heap_offset(src, bytes * team.size);
    const bool direct = signature.src != ISOMEM_NOT_SYMMETRIC && (signature.src | bytes) % 16 == 0;
    signature.algorithm = (uint8_t)isomem_choose_for_parts(&team.limits, bytes, direct);
    return isomem_grid_run<true, false>(grid, name, signature, {dest, 0, bytes, bytes},
                                        {(char *)src, bytes, bytes, bytes * team.size}, direct);
}

ISOMEM_DEVICE bool isomem_grid_allgather(shmemx_grid_t &grid, const char *name, char *dest, const char *src,
                                         uint64_t bytes, isomem_signature signature) {
    const isomem_team_view &team = *grid.team;
    signature.dest = isomem_heap_offset(dest, bytes * team.size);
    const bool direct = signature.dest != ISOMEM_NOT_SYMMETRIC;
    signature.algorithm = (uint8_t)isomem_choose_for_parts(&team.limits, bytes, direct);
    return isomem_grid_run<false, true>(grid, name, signature, {dest, bytes, bytes, bytes * team.size},
                                        {(char *)src, 0, bytes, bytes}, direct);
}

ISOMEM_DEVICE bool isomem_grid_alltoallv(shmemx_grid_t &grid, const char *name, isomem_exchange &kept,
                                         uint64_t capacity, isomem_signature signature) {
    isomem_exchange &exchange = isomem_afresh(kept);
    signature.dest = isomem_heap_offset(exchange.dest, 0);
    isomem_size_exchange(&exchange, grid.team, capacity, signature.dest == ISOMEM_NOT_SYMMETRIC, SHMEMX_ALGORITHM_AUTO);
    signature.src = isomem_exchange_signature(&exchange);
    signature.algorithm = SHMEMX_ALGORITHM_LAMPORT;
    isomem_grid_calls<> calls(grid, name, signature);
    grid.settled = false; // the program's threads may have written the input since
    if (!calls.open())
        return false;
    isomem_run_exchange(calls, kept);
    calls.all_well();
    return calls.close() && calls.settle();
}

#endif
