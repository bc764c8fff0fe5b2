#include "launch.cuh"
#include "own_collective.h"
#include <shmemx_protocol.cuh>

namespace test {
namespace {

// The sum in which the terms of later ranks are zero.
template <class Term>
ISOMEM_DEVICE shmemx_b128_t sum_up_to_own(const shmemx_team_view_t &team, Term fetch) {
    const shmemx_ranks_t<SHMEMX_ANY_WIDTH> ranks = {team.size};
    return ranks.reduce(shmemx_reduction(SHMEMX_UINT32, SHMEMX_SUM, team.size), [&](int first, auto &terms) {
        fetch(first, terms);
        ranks.batch(first, [&](int rank, int k) { terms[k] = shmemx_select(rank <= team.rank, terms[k], {}); });
    });
}

__global__ void __launch_bounds__(SHMEMX_MAX_THREADS, 1) scan_in_packets(const __grid_constant__ Scan a) {
    const shmemx_buffer_t<> src(a.src, a.bytes), dest(a.dest, a.bytes);
    shmemx_run_packets(a.launch, [&](shmemx_collective_t &call, shmemx_worker_t worker, auto begin) {
        const shmemx_wire_t wire = {call};
        begin();
        if (a.rejects)
            return shmemx_reject_input(call.team, "scan", call.team.rank, {1, -2, 3, 4}), call.stop();
        shmemx_each_column(call, worker, src.vectors(), call.team.packet_row, [&](uint64_t i, shmemx_place_t place) {
            const shmemx_b128_t own = src.load(i);
            shmemx_send_to_peers(wire, place, own);
            const shmemx_b128_t sum = sum_up_to_own(call.team, [&](int first, auto &terms) {
                for (shmemx_b128_t &term : terms)
                    term = own;
                wire.receive(first, place, terms);
            });
            if (!call.fault)
                dest.store(i, sum);
        });
    });
}

// Through the bulk scratch, which the message must fit.
__global__ void __launch_bounds__(SHMEMX_MAX_THREADS, 1) scan_in_bulk(const __grid_constant__ Scan a) {
    const shmemx_buffer_t<> src(a.src, a.bytes), dest(a.dest, a.bytes);
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        const shmemx_team_view_t &team = call.team;
        const uint32_t threads = channel.group.size(), first = channel.index * threads + channel.group.rank();
        const uint32_t stride = channel.count * threads;
        shmemx_b128_t *outbox = (shmemx_b128_t *)team.bulk;
        for (uint64_t i = first; i < src.vectors(); i += stride)
            shmemx_store(outbox + i, src.load(i));
        channel.step(call);
        for (uint64_t i = first; i < src.vectors() && !call.fault; i += stride)
            dest.store(i, sum_up_to_own(team, [&](int batch, auto &terms) {
                           shmemx_ranks_t<SHMEMX_ANY_WIDTH>{team.size}.batch(batch, [&](int rank, int k) {
                               terms[k] = shmemx_load(shmemx_peer(team, outbox + i, rank));
                           });
                       }));
        channel.close(team);
    });
}

} // namespace

int launch_scan(const Scan &scan, Launched how, cudaStream_t stream) {
    const auto kernel = scan.launch.in_packets ? scan_in_packets : scan_in_bulk;
    if (how == Launched::by_the_library)
        return shmemx_enqueue(kernel, scan, stream);
    LAUNCH(kernel, scan.launch.signature.blocks, scan.launch.signature.threads, stream, scan);
    return cudaGetLastError() == cudaSuccess ? SHMEMX_SUCCESS : SHMEMX_ERROR_CUDA;
}

} // namespace test
