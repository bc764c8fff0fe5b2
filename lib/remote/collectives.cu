// The collectives of a team that spans machines. Each is one call of the team's members on this machine.
#include "cells.cuh"
#include "gpu/launch/launch.cuh"
#include "pairs.cuh"

// Every thread of the block. Each block draws once in vain, which leaves the counter at 0.
ISOMEM_DEVICE uint32_t draw_channel(const isomem_team_view &team, uint32_t channels) {
    ISOMEM_SHARED(uint32_t, drawn);
    isomem_sync_block();
    if (threadIdx.x == 0)
        drawn = isomem_count_relaxed_gpu(&team.counters->tickets, channels + gridDim.x - 1);
    isomem_sync_block();
    return drawn;
}

// The call's signature counts its channels, and each PE chooses its own grid. Channels start in rising order, so the
// lowest that has not ended is running on every PE, even on one with room for a single block.
template <class Arguments, class Algorithm>
ISOMEM_DEVICE void run_channels(const Arguments &a, Algorithm algorithm) {
    isomem_await_previous_kernel();
    if (a.launch.overlap == ISOMEM_OVERLAP_AT_ONCE)
        isomem_let_next_kernel_start();
    shmemx_collective_t call = {a.launch.team, a.signature, 0, 0};
    isomem_meet_peers(call, blockIdx.x == 0, [&] { isomem_begin_call(call); });
    const uint32_t channels = a.signature.blocks;
    const bool draws = gridDim.x < channels;
    for (uint32_t index = draws ? draw_channel(call.team, channels) : blockIdx.x; index < channels && !call.fault;
         index = draws ? draw_channel(call.team, channels) : channels) {
        isomem_net_channel channel = {call, a.view, {{}, index, channels}};
        algorithm(channel);
    }
    isomem_report_fault(call);
    isomem_end_kernel(a.launch);
}

ISOMEM_KERNEL(isomem_kernel_spanning_cells, SHMEMX_MAX_THREADS, isomem_cells_arguments) {
    run_channels(arguments, [&](isomem_net_channel &channel) { isomem_run_cells(arguments, channel); });
}

ISOMEM_KERNEL(isomem_kernel_spanning_pairs, SHMEMX_MAX_THREADS, isomem_pairs_arguments) {
    run_channels(arguments, [&](isomem_net_channel &channel) { isomem_pairs_channel{arguments, channel}.run(); });
}
