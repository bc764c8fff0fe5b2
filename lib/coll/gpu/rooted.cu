// The reductions that have a root or a factor.
#include "arguments.h"
#include "device/collectives/allreduce_bulk.cuh"
#include "device/collectives/reduce.cuh"
#include "device/collectives/reduce_scatter.cuh"
#include "device/protocol/factor.cuh"
#include "gpu/launch/launch.cuh"

template <int Width>
ISOMEM_DEVICE void allreduce_general(const isomem_general_arguments &a) {
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_allreduce_staged<Width>(call, channel, a.how, isomem_optional_output(a.dest, a.bytes),
                                       shmemx_buffer_t<true>(a.src, a.bytes), a.piece,
                                       isomem_scaled(a.factor, a.how.dtype));
    });
}

template <int Width>
ISOMEM_DEVICE void reduce_scatter_general(const isomem_general_arguments &a) {
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_reduce_scatter_staged<Width>(call, channel, a.how, a.dest, a.src, a.bytes, a.piece,
                                            isomem_scaled(a.factor, a.how.dtype));
    });
}

template <int Width>
ISOMEM_DEVICE void reduce(const isomem_general_arguments &a) {
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_reduce_staged<Width>(call, channel, a.how, shmemx_buffer_t<true>(a.dest, a.bytes),
                                    shmemx_buffer_t<true>(a.src, a.bytes), (int)a.launch.signature.src, a.piece);
    });
}

ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_reduce, isomem_general_arguments, reduce)
ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_allreduce_general, isomem_general_arguments, allreduce_general)
ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_reduce_scatter_general, isomem_general_arguments, reduce_scatter_general)
