// The collectives of a team that spans machines. Each is one call of the team's members on this machine.
#include "cells.cuh"
#include "gpu/launch/launch.cuh"
#include "pairs.cuh"

ISOMEM_KERNEL(isomem_kernel_spanning_cells, ISOMEM_MAX_THREADS, isomem_cells_arguments) {
    const isomem_cells_arguments &a = arguments;
    isomem_run_bulk(a.launch, [&](isomem_call &call, auto local) {
        isomem_net_channel channel = {call, a.view, local};
        isomem_run_cells(a, channel);
    });
}

ISOMEM_KERNEL(isomem_kernel_spanning_pairs, ISOMEM_MAX_THREADS, isomem_pairs_arguments) {
    const isomem_pairs_arguments &a = arguments;
    isomem_run_bulk(a.launch, [&](isomem_call &call, auto local) {
        isomem_net_channel channel = {call, a.view, local};
        isomem_pairs_channel{a, channel}.run();
    });
}
