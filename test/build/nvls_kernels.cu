// The two NVLS algorithms alone, which compile in seconds. test_nvls_code.py reads their PTX.
#include "device/collectives/allreduce_nvls.cuh"
#include "lib/coll/gpu/arguments.h"
#include "lib/gpu/launch/launch.cuh"

ISOMEM_KERNEL(direct, SHMEMX_MAX_THREADS, isomem_allreduce_arguments) {
    const isomem_allreduce_arguments &a = arguments;
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_allreduce_nvls_direct(call, channel, a.how.dtype, (isomem_vector *)a.dest, (const isomem_vector *)a.src,
                                     a.bytes / 16, a.slice);
    });
}

ISOMEM_KERNEL(staged, SHMEMX_MAX_THREADS, isomem_nvls_arguments) {
    const isomem_allreduce_arguments &a = arguments.allreduce;
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_allreduce_nvls_staged(call, channel, a.how.dtype, shmemx_buffer_t<>(a.dest, a.bytes),
                                     shmemx_buffer_t<>(a.src, a.bytes), (uint32_t)a.slice, arguments.window,
                                     arguments.one_step);
    });
}
