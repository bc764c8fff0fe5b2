#include "arguments.h"
#include "device/collectives/group.cuh"
#include "gpu/launch/launch.cuh"

static_assert(sizeof(isomem_group_arguments) <= 4096, "the most before CUDA 12.1");

ISOMEM_KERNEL(isomem_kernel_group, SHMEMX_MAX_THREADS, isomem_group_arguments) {
    shmemx_run_packets(arguments.launch, [&](shmemx_collective_t &call, shmemx_worker_t worker, auto begin) {
        isomem_group_packets(call, worker, arguments.calls, arguments.count, begin);
    });
}
