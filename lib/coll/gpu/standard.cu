// The standard's collectives on a stream.
#include "arguments.h"
#include "device/collectives/standard_moves.cuh"
#include "gpu/launch/launch.cuh"

// The exchange of signatures is a barrier by itself.
ISOMEM_KERNEL(isomem_kernel_stream_barrier, ISOMEM_WARP, isomem_launch) {
    isomem_await_previous_kernel();
    isomem_fence_release_sys(); // a signature alone does not vouch for what earlier kernels put on other GPUs
    shmemx_run_bulk(arguments, [](shmemx_collective_t &, auto) {});
}

// A barrier follows each of these in the stream.

ISOMEM_KERNEL(isomem_kernel_stream_move, SHMEMX_MAX_THREADS, isomem_standard_arguments) {
    const isomem_standard_arguments &a = arguments;
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto) {
        isomem_standard_move<false>(isomem_grid_rank(), isomem_grid_size(), call.team, a.what, a.dest, a.source,
                                    a.part);
    });
}

ISOMEM_KERNEL(isomem_kernel_stream_reduce, SHMEMX_MAX_THREADS, isomem_standard_arguments) {
    const isomem_standard_arguments &a = arguments;
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto) {
        isomem_standard_reduce(isomem_grid_rank(), isomem_grid_size(), call.team, a.what, a.dest, a.source, a.part);
    });
}
