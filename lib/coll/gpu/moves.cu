// Broadcast and alltoall.
#include "arguments.h"
#include "device/collectives/alltoall.cuh"
#include "device/collectives/broadcast.cuh"
#include "gpu/launch/launch.cuh"

typedef isomem_move_arguments Arguments;

ISOMEM_KERNEL(isomem_kernel_broadcast_lamport, SHMEMX_MAX_THREADS, Arguments) {
    const Arguments &a = arguments;
    shmemx_run_packets(a.launch, [&](shmemx_collective_t &call, shmemx_worker_t worker, auto begin) {
        isomem_broadcast_packets(call, worker, {a.dest, a.bytes}, {a.src, a.bytes}, a.root, begin);
    });
}

ISOMEM_KERNEL(isomem_kernel_broadcast_bulk, SHMEMX_MAX_THREADS, Arguments) {
    const Arguments &a = arguments;
    ISOMEM_SHARED(shmemx_offered_t, offered);
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        if (a.swaps_offers && shmemx_swap_offers(call, a.offered_src, a.offered_dest, offered) && offered.src[a.root])
            isomem_broadcast_direct(call, channel, offered, a.dest, a.src, a.bytes, a.root);
        else if (!call.fault)
            isomem_broadcast_staged(call, channel, a.dest, a.src, a.bytes, a.root, a.chunk);
    });
}

ISOMEM_KERNEL(isomem_kernel_alltoall_lamport, SHMEMX_MAX_THREADS, Arguments) {
    const Arguments &a = arguments;
    shmemx_run_packets(a.launch, [&](shmemx_collective_t &call, shmemx_worker_t worker, auto begin) {
        isomem_alltoall_packets(call, worker, a.dest, a.src, a.bytes, begin);
    });
}

ISOMEM_KERNEL(isomem_kernel_alltoall_bulk, SHMEMX_MAX_THREADS, Arguments) {
    const Arguments &a = arguments;
    ISOMEM_SHARED(shmemx_offered_t, offered);
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        if (a.swaps_offers && shmemx_swap_offers(call, nullptr, a.offered_dest, offered))
            isomem_alltoall_direct(call, channel, offered, a.dest, a.src, a.bytes);
        else if (!call.fault)
            isomem_alltoall_staged(call, channel, a.dest, a.src, a.bytes, a.chunk);
    });
}
