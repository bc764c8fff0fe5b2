// The alltoallv of a program's kernel, with the table and the verdicts of the library's. A pair of PEs with little data
// sends it as packets beside the counts, before it is known to be wanted; the others wait for the table.
#ifndef ISOMEM_DEVICE_IN_KERNEL_ALLTOALLV_CUH
#define ISOMEM_DEVICE_IN_KERNEL_ALLTOALLV_CUH

#include "../collectives/alltoallv.cuh"
#include "alltoallv_bulk.cuh"
#include "phases.cuh"
#include "session.cuh"

// Moves this warp's share of the pairs that use packets; each block's first warp has other work. part_of(call, rank) is
// what this PE sends to that rank, or where it receives from it, and is empty for any other pair.
template <class PartOf, class Move>
ISOMEM_DEVICE void isomem_each_pair(isomem_grid_calls<> &calls, PartOf part_of, Move move) {
    const auto warps = [] { return (isomem_block_size() / SHMEMX_WARP - 1) * isomem_grid_size(); };
    const auto shares = [&] { return warps() > (uint32_t)calls.grid.team->size ? warps() : calls.grid.team->size; };
    if (isomem_grid_block().rank() < SHMEMX_WARP)
        return;
    ISOMEM_NO_UNROLL
    for (uint32_t share = (isomem_thread_index() / SHMEMX_WARP - 1) * isomem_grid_size() + isomem_block_index();
         !calls.grid.fault && share < shares(); share += warps()) {
        calls.run([&, index = share](shmemx_collective_t &call) ISOMEM_IN_LINE {
            const uint32_t npes = call.team.size, workers = shares() / npes * SHMEMX_WARP;
            const uint32_t worker = index / npes * SHMEMX_WARP + isomem_thread_index() % SHMEMX_WARP;
            const isomem_parts part = part_of(call, (int)(index % npes));
            const uint32_t columns = (uint32_t)(part.bytes + 15) / 16;
            if (worker >= columns || worker >= workers)
                return;
            isomem_packet_job<isomem_parts> job = {isomem_packet_range_of(call, 0, columns, worker, workers), part};
            job.range.peer = (int)(index % npes), job.range.whole_columns = (uint32_t)part.whole(1);
            isomem_phases<2, isomem_parts> phases = {{job, 0}};
            move(phases);
            call.fault = phases.fault;
        });
    }
}

// What this PE sends to a rank, if that is sound and goes in packets.
ISOMEM_DEVICE isomem_parts isomem_packets_to(const isomem_exchange &exchange, int npes, int rank) {
    const isomem_outgoing out = isomem_outgoing_to(exchange, npes, rank);
    const uint64_t bytes = out.count * exchange.elem_bytes;
    if (out.problem || !bytes || bytes > exchange.packet_bytes)
        return {};
    return {(char *)exchange.src + out.offset * exchange.elem_bytes, 0, bytes, bytes};
}

// Where it receives the same from one.
ISOMEM_DEVICE isomem_parts isomem_packets_from(const isomem_table &table, int rank) {
    const int me = table.call.team.rank;
    const uint64_t bytes = table.bytes(rank, me);
    if (!bytes || bytes > table.exchange.packet_bytes)
        return {};
    return {table.exchange.dest + table.offset(rank, me) * table.exchange.elem_bytes, 0, bytes, bytes};
}

// The first warp of each block, once the table is found sound.
ISOMEM_DEVICE void isomem_finish_table(const isomem_table &table, int lane) {
    const isomem_exchange &exchange = table.exchange;
    const int me = table.call.team.rank;
    if (lane == 0)
        table.close();
    ISOMEM_NO_UNROLL
    for (int rank = lane; rank < table.npes() && isomem_block_index() == 0; rank += SHMEMX_WARP) {
        if (exchange.recv_offsets)
            exchange.recv_offsets[rank] = table.offset(rank, me);
        if (exchange.recv_counts)
            exchange.recv_counts[rank] = table.count(rank, me);
    }
}

// Every thread of an open call. The exchange then lies in memory.
ISOMEM_DEVICE void isomem_run_exchange(isomem_grid_calls<> &calls, const isomem_exchange &exchange) {
    ISOMEM_SHARED(isomem_exchange_memory, memory);
    shmemx_grid_t &grid = calls.grid;
    // A kernel may make several, so the count must not come from the SM's cache.
    const uint64_t opened = isomem_load_relaxed_sys(&grid.team->counters->exchanges);
    const auto table_of = [&](shmemx_collective_t &call) {
        return isomem_table{{call, isomem_afresh(opened)}, isomem_afresh(exchange), memory.table};
    };
    calls.meet();
    if (isomem_block_index() == 0 && isomem_thread_index() >= isomem_block_size() - SHMEMX_WARP)
        calls.run([&](shmemx_collective_t &call) ISOMEM_IN_LINE {
            table_of(call).post<SHMEMX_ANY_WIDTH>(isomem_grid_block().rank() % SHMEMX_WARP);
        });
    isomem_each_pair(
        calls,
        [&](shmemx_collective_t &call, int rank) {
            return isomem_packets_to(isomem_afresh(exchange), call.team.size, rank);
        },
        [](auto &phases) ISOMEM_IN_LINE { phases.share(); });
    bool needs_bulk = false;
    if (calls.all_well())
        calls.run([&](shmemx_collective_t &call) ISOMEM_IN_LINE {
            const isomem_table table = table_of(call);
            if (isomem_judge_table(table, needs_bulk) && isomem_grid_block().rank() < SHMEMX_WARP)
                isomem_finish_table(table, isomem_grid_block().rank());
        });
    if (grid.fault)
        return;
    isomem_each_pair(
        calls, [&](shmemx_collective_t &call, int rank) { return isomem_packets_from(table_of(call), rank); },
        [](auto &phases) ISOMEM_IN_LINE {
            phases.template gather<4>(false, [&] { return isomem_parts_sink{phases.src, phases.range.whole_columns}; });
        });
    if (needs_bulk && calls.all_well())
        calls.run([&](shmemx_collective_t &call) ISOMEM_IN_LINE {
            isomem_exchange_job job = {{call, 0}, isomem_afresh(opened), exchange};
            isomem_run_exchange_in_bulk(job, memory);
            call.fault = isomem_afresh(job).call.fault;
        });
}

#endif
