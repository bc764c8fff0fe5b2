// Alltoallv with its counts in device memory. A pair of PEs with little data sends it as packets beside the counts,
// before it is known to be wanted; the others wait for the table, and then copy in bulk.
#ifndef ISOMEM_DEVICE_COLLECTIVES_ALLTOALLV_CUH
#define ISOMEM_DEVICE_COLLECTIVES_ALLTOALLV_CUH

#include "alltoallv_bulk.cuh"
#include "alltoallv_short.cuh"
#include <shmemx_protocol.cuh>

// Calls function(rank, first vector, stride) for this warp's share of the pairs that use packets. The same
// warp takes both ends of a pair's share.
template <int Width, class Function>
ISOMEM_DEVICE void isomem_each_packet_share(shmemx_warps_t warps, const shmemx_team_view_t &team, Function function) {
    const uint32_t npes = (uint32_t)team.size;
    const uint32_t ranks = Width == SHMEMX_ANY_WIDTH ? npes : Width; // a constant spares the divisions
    const uint32_t each = warps.count > ranks ? warps.count / ranks : 1;
    ISOMEM_NO_UNROLL
    for (uint32_t share = warps.index; share < each * ranks; share += warps.count) {
        const uint32_t rank = (share + ranks - (uint32_t)team.rank) % ranks;
        if (rank < npes)
            function((int)rank, share / ranks * SHMEMX_WARP + warps.lane, each * SHMEMX_WARP);
    }
}

// Its vectors from `first` on, `stride` apart.
ISOMEM_DEVICE_COLD void isomem_copy_own_part(const isomem_exchange &exchange, const shmemx_team_view_t &team, char *to,
                                             uint32_t bytes, uint32_t first, uint32_t stride) {
    constexpr int depth = 4;
    const uint64_t offset = isomem_outgoing_to(exchange, team.size, team.rank).offset;
    const shmemx_buffer_t<> dest(to, bytes), src(exchange.src + offset * exchange.elem_bytes, bytes);
    ISOMEM_NO_UNROLL
    for (; first < src.vectors(); first += depth * stride) {
        shmemx_b128_t held[depth];
        shmemx_unrolled<depth>([&](int d) { held[d] = src.request(first + d * stride); });
        shmemx_unrolled<depth>([&](int d) {
            if (const uint32_t i = first + d * stride; i < src.vectors())
                dest.store(i, src.complete(i, held[d]));
        });
    }
}

// Every thread of the call: collects the table and judges it. False on a failure.
ISOMEM_DEVICE bool isomem_judge_table(const isomem_table &table, bool &needs_bulk) {
    shmemx_collective_t &call = table.call;
    const int n = table.npes();
    table.collect((int)threadIdx.x, (int)blockDim.x);
    if (!shmemx_all_well(call, shmemx_block_t()))
        return false;
    for (int pair = (int)threadIdx.x; pair < n * n && !call.fault; pair += (int)blockDim.x) {
        const isomem_verdict verdict = isomem_judge(table, pair / n, pair % n);
        if (__builtin_expect(verdict.problem, 0))
            isomem_report_verdict(call.team, verdict), call.stop();
        needs_bulk |= table.bytes(pair / n, pair % n) > table.exchange.packet_bytes;
    }
    needs_bulk = shmemx_block_t().any(needs_bulk);
    return shmemx_all_well(call, shmemx_block_t());
}

// As in shmemx_run_mixed: each block's first warp sees to the signatures, and the others move data.
template <int Width, class Begin, class Meet>
ISOMEM_DEVICE void isomem_alltoallv(shmemx_collective_t &call, const isomem_exchange &exchange, uint64_t opened,
                                    Begin begin, Meet meet) {
    ISOMEM_SHARED(isomem_exchange_memory, memory);
    ISOMEM_SHARED(isomem_incoming, incoming);
    const shmemx_team_view_t &team = call.team;
    const uint32_t warp = threadIdx.x / SHMEMX_WARP, lane = threadIdx.x % SHMEMX_WARP, warps = blockDim.x / SHMEMX_WARP;
    const shmemx_warps_t movers = {(warp - 1) * gridDim.x + blockIdx.x, (warps - 1) * gridDim.x, lane};
    const isomem_table table = {{call, opened}, exchange, memory.table};
    bool is_short = Width != SHMEMX_ANY_WIDTH && !exchange.dest_offsets, needs_bulk = false;
    // In host memory, packets to this PE itself would cross the link. Elsewhere they take less time than other code.
    const auto is_copied = [&](int rank) { return __builtin_expect(team.in_host_memory && rank == team.rank, 0); };
    if (warp == 0) {
        meet();
    } else {
        begin();
        if (blockIdx.x == 0 && warp == (warps > 2 ? warps - 2 : 1)) // it has the least else to do
            table.post<Width>((int)lane);
        isomem_each_packet_share<Width>(movers, team, [&](int rank, uint32_t first, uint32_t stride) {
            const isomem_outgoing out = isomem_outgoing_to<Width>(exchange, team.size, rank);
            const uint64_t bytes = out.count * exchange.elem_bytes;
            if (!out.problem && 16ull * first < bytes && bytes <= exchange.packet_bytes && !call.fault &&
                !is_copied(rank))
                shmemx_send_buffer(call, rank, {exchange.src + out.offset * exchange.elem_bytes, bytes}, first, stride);
        });
        if constexpr (Width != SHMEMX_ANY_WIDTH)
            if (is_short && warp == warps - 1)
                is_short = isomem_is_short_exchange<Width>(table, (int)lane, incoming);
    }
    is_short = !shmemx_block_t().any(!is_short || call.fault);
    if (!is_short && !(shmemx_all_well(call, shmemx_block_t()) && isomem_judge_table(table, needs_bulk)))
        return;

    const auto count = [&](int rank) { return is_short ? incoming.count[rank] : table.count(rank, team.rank); };
    const auto offset = [&](int rank) { return is_short ? incoming.offset[rank] : table.offset(rank, team.rank); };
    if (warp) {
        isomem_each_packet_share<Width>(movers, team, [&](int rank, uint32_t first, uint32_t stride) {
            const uint64_t bytes = count(rank) * exchange.elem_bytes;
            if (16ull * first >= bytes || bytes > exchange.packet_bytes)
                return;
            const shmemx_buffer_t<> dest(exchange.dest + offset(rank) * exchange.elem_bytes, bytes);
            if (is_copied(rank))
                isomem_copy_own_part(exchange, team, dest.base, (uint32_t)bytes, first, stride);
            else
                shmemx_receive_buffer(call, rank, dest, first, stride);
        });
    } else {
        if (lane == 0)
            table.close();
        for (int rank = (int)lane; rank < team.size && blockIdx.x == 0; rank += SHMEMX_WARP) {
            if (exchange.recv_offsets)
                exchange.recv_offsets[rank] = offset(rank);
            if (exchange.recv_counts)
                exchange.recv_counts[rank] = count(rank);
        }
    }
    if (needs_bulk && shmemx_all_well(call, shmemx_block_t()))
        isomem_exchange_in_bulk(call, table, memory);
}

#endif
