#include "arguments.h"
#include "device/collectives/allgather.cuh"
#include "device/collectives/alltoallv.cuh"
#include "device/collectives/reduce_scatter.cuh"
#include "gpu/launch/launch.cuh"

typedef isomem_parts_arguments Arguments;

template <int Width>
ISOMEM_DEVICE void allgather_lamport(const Arguments &a) {
    shmemx_run_packets(a.launch, [&](shmemx_collective_t &call, shmemx_worker_t worker, auto begin) {
        if constexpr (Width == SHMEMX_ANY_WIDTH)
            isomem_allgather_packets(call, worker, a.dest, a.src, a.bytes, begin);
        else
            isomem_allgather_short<Width>(call, worker, (isomem_vector *)a.dest, (const isomem_vector *)a.src,
                                          (uint32_t)(a.bytes / 16), begin);
    });
}

template <int Width>
ISOMEM_DEVICE void reduce_scatter_lamport(const Arguments &a) {
    shmemx_run_packets(a.launch, [&](shmemx_collective_t &call, shmemx_worker_t worker, auto begin) {
        if constexpr (Width == SHMEMX_ANY_WIDTH)
            isomem_reduce_scatter_packets(call, worker, a.how, a.dest, a.src, a.bytes, begin);
        else
            isomem_reduce_scatter_short<Width>(call, worker, a.how, (isomem_vector *)a.dest,
                                               (const isomem_vector *)a.src, (uint32_t)(a.bytes / 16), begin);
    });
}

template <int Width>
ISOMEM_DEVICE void reduce_scatter_direct(const Arguments &a) {
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_reduce_scatter_direct<Width>(call, channel, a.how, a.dest, a.src, a.bytes);
    });
}

template <int Width>
ISOMEM_DEVICE void reduce_scatter_staged(const Arguments &a) {
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_reduce_scatter_staged<Width>(call, channel, a.how, a.dest, a.src, a.bytes, a.piece);
    });
}

template <int Width>
ISOMEM_DEVICE void alltoallv(const isomem_alltoallv_arguments &a) {
    shmemx_run_mixed(a.launch, [&](shmemx_collective_t &call, auto begin, auto meet) {
        isomem_alltoallv<Width>(call, a.exchange, shmemx_open_table(call), begin, meet);
    });
}

ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_alltoallv, isomem_alltoallv_arguments, alltoallv)
ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_allgather_lamport, Arguments, allgather_lamport)
ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_reduce_scatter_lamport, Arguments, reduce_scatter_lamport)
ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_reduce_scatter_direct, Arguments, reduce_scatter_direct)
ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_reduce_scatter_staged, Arguments, reduce_scatter_staged)

ISOMEM_KERNEL(isomem_kernel_allgather_push, SHMEMX_MAX_THREADS, Arguments) {
    const Arguments &a = arguments;
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_allgather_push(call, channel, a.dest, a.src, a.bytes, a.piece);
    });
}

ISOMEM_KERNEL(isomem_kernel_allgather_pull, SHMEMX_MAX_THREADS, Arguments) {
    const Arguments &a = arguments;
    const bool in_place = a.src == a.dest + a.launch.team.rank * a.bytes;
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_allgather_pull(call, channel, a.dest, a.src, in_place ? a.bytes : 0, a.bytes, a.piece);
    });
}

ISOMEM_KERNEL(isomem_kernel_allgather_staged, SHMEMX_MAX_THREADS, Arguments) {
    const Arguments &a = arguments;
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_allgather_staged(call, channel, a.dest, a.src, a.bytes, a.piece);
    });
}
