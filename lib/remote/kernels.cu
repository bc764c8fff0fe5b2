// The kernels that hand work to the host's threads for other machines, and take it from them.
#include "arguments.h"
#include "device/remote/step.cuh"
#include "gpu/launch/launch.cuh"

ISOMEM_KERNEL(isomem_kernel_remote_inbound, ISOMEM_INBOUND_THREADS, isomem_inbound_arguments) {
    if (threadIdx.x == 0)
        isomem_store_relaxed_sys(arguments.phase, 2 * arguments.launch - 1);
    isomem_inbound_cursor cursor = {};
    cursor.ring = arguments.ring;
    isomem_serve_inbound<true>(isomem_block_group(), cursor);
    if (threadIdx.x == 0)
        isomem_store_relaxed_sys(arguments.phase, 2 * arguments.launch);
}

// No call of the team's kernels, whose numbers it leaves alone.
ISOMEM_KERNEL(isomem_kernel_remote_step, SHMEMX_MAX_THREADS, isomem_step_arguments) {
    const isomem_step_arguments &a = arguments;
    isomem_await_previous_kernel();
    for (int array = 0; array < ISOMEM_ALLTOALLV_ARRAYS; array++)
        for (uint32_t i = threadIdx.x; a.arrays[array] && i < a.length; i += blockDim.x)
            isomem_store_relaxed_sys((uint64_t *)a.copies + array * a.length + i, (uint64_t)a.arrays[array][i]);
    isomem_sync_block();
    isomem_remote_transaction transaction = {a.queue, a.launch.team, a.step.call};
    const bool posted =
        threadIdx.x == 0 && isomem_post_step(transaction, [&](isomem_remote_step &step) { step = a.step; });
    if (a.step.part == ISOMEM_REMOTE_WHOLE)
        isomem_await_steps<true>(isomem_block_group(), transaction, posted);
    if (threadIdx.x == 0)
        isomem_count_eager_block(a.launch);
}
