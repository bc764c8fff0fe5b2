// How a collective's kernel starts and ends, around one of the algorithms of device/collectives.
#pragma once
#include "device/protocol/channel.cuh"
#include "device/protocol/packets.cuh"
#include "sharing.cuh"

#ifndef ISOMEM_KERNEL
#define ISOMEM_KERNEL(name, max_threads, Arguments)                                                                    \
    extern "C" __global__ void __launch_bounds__(max_threads, 1) name(const __grid_constant__ Arguments arguments)
#define ISOMEM_LIGHT_KERNEL(name, Arguments)                                                                           \
    extern "C" __global__ void __launch_bounds__(ISOMEM_LIGHT_THREADS, 2)                                              \
        name(const __grid_constant__ Arguments arguments)
#else
#define ISOMEM_LIGHT_KERNEL(name, Arguments) ISOMEM_KERNEL(name, ISOMEM_LIGHT_THREADS, Arguments)
#endif

// Defines name_0 to name_8 as function<Width>(arguments).
#define ISOMEM_KERNEL_BY_WIDTH(name, Arguments, function)                                                              \
    ISOMEM_KERNEL(name##_0, SHMEMX_MAX_THREADS, Arguments) { function<0>(arguments); }                                 \
    ISOMEM_KERNEL(name##_2, SHMEMX_MAX_THREADS, Arguments) { function<2>(arguments); }                                 \
    ISOMEM_KERNEL(name##_4, SHMEMX_MAX_THREADS, Arguments) { function<4>(arguments); }                                 \
    ISOMEM_KERNEL(name##_8, SHMEMX_MAX_THREADS, Arguments) { function<8>(arguments); }

ISOMEM_DEVICE int isomem_grid_rank() { return (int)(blockIdx.x * blockDim.x + threadIdx.x); }
ISOMEM_DEVICE int isomem_grid_size() { return (int)(gridDim.x * blockDim.x); }

ISOMEM_DEVICE isomem_part_group isomem_part_of(const isomem_launch &launch) {
    const int threads = (int)(blockDim.x / launch.parts);
    return {(int)threadIdx.x / threads, threads};
}

// For one thread of each block, once the block has finished.
ISOMEM_DEVICE void isomem_count_eager_block(const isomem_launch &launch) {
    if (launch.eager) {
        isomem_fence_gpu(); // a call in another stream may start as soon as it sees the count
        isomem_add_relaxed_gpu(&launch.team.counters->eager_blocks, 1);
    }
}

ISOMEM_DEVICE void isomem_end_kernel(const isomem_launch &launch) {
    isomem_sync_block();
    if (threadIdx.x != 0)
        return;
    isomem_count_block(launch.team, blockIdx.x, gridDim.x);
    if (launch.frees_workspace && blockIdx.x == 0)
        isomem_store_relaxed_sys(&launch.team.counters->workspace_taken, (uint64_t)0);
    if (launch.admitted)
        isomem_add_relaxed_gpu(isomem_admitted_blocks(launch.team), ~(uint64_t)0);
    isomem_count_eager_block(launch);
}

// Every thread, at the start. If so, the kernel has done all that it must.
ISOMEM_DEVICE bool isomem_is_voted_down(const isomem_launch &launch) {
    if (!launch.condition)
        return false;
    isomem_await_previous_kernel();
    if (isomem_load_relaxed_sys(&launch.team.counters->verdict) == launch.condition)
        return false;
    isomem_sync_block(); // the next vote may start once the blocks are counted
    if (threadIdx.x == 0)
        isomem_count_eager_block(launch);
    return true;
}

template <class Body>
ISOMEM_DEVICE void isomem_run_call(const isomem_launch &launch, Body body) {
    isomem_await_previous_kernel();
    // Only after the wait: before it, a whole stream of kernels could start.
    if (launch.overlap == ISOMEM_OVERLAP_AT_ONCE)
        isomem_let_next_kernel_start();
    shmemx_collective_t call = {launch.team, launch.signature, 0, 0};
    body(call, [&] { isomem_begin_call(call); });
    isomem_report_fault(call);
}

// One warp of the first block.
ISOMEM_DEVICE void isomem_exchange_signatures(const isomem_launch &launch, int lane) {
    isomem_run_call(launch, [&](shmemx_collective_t &call, auto begin) {
        isomem_post_signature(call, lane, begin);
        isomem_check_signatures<false>(call, lane);
        isomem_allow_overlap(launch);
    });
}

// The grid's first warp exchanges signatures while all the others move data: algorithm(call, worker, begin).
template <class Algorithm>
ISOMEM_DEVICE void shmemx_run_packets(const isomem_launch &launch, Algorithm algorithm) {
    const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
    if (thread < ISOMEM_WARP) {
        isomem_exchange_signatures(launch, (int)thread);
    } else {
        const shmemx_worker_t worker =
            isomem_make_worker(launch.team, thread - ISOMEM_WARP, gridDim.x * blockDim.x - ISOMEM_WARP);
        isomem_run_call(launch, [&](shmemx_collective_t &call, auto begin) {
            if (blockIdx.x)
                isomem_allow_overlap(launch);
            algorithm(call, worker, begin);
        });
    }
    isomem_end_kernel(launch);
}

// The same for a light kernel, in which every block's last warp is spare: algorithm(call, the other warps, begin).
template <class Algorithm>
ISOMEM_DEVICE void shmemx_run_light(const isomem_launch &launch, Algorithm algorithm) {
    const isomem_part_group workers = {0, (int)blockDim.x - ISOMEM_WARP};
    if (blockIdx.x == 0 && workers.rank() >= workers.size())
        isomem_exchange_signatures(launch, workers.rank() - workers.size());
    else
        isomem_run_call(launch, [&](shmemx_collective_t &call, auto begin) {
            if (blockIdx.x)
                isomem_allow_overlap(launch);
            if (workers.rank() < workers.size())
                algorithm(call, workers, begin);
        });
    isomem_end_kernel(launch);
}

// Nothing moves until the signatures agree: algorithm(call, channel).
template <class Algorithm>
ISOMEM_DEVICE void shmemx_run_bulk(const isomem_launch &launch, Algorithm algorithm) {
    if (isomem_is_voted_down(launch))
        return;
    const isomem_part_group part = isomem_part_of(launch);
    const shmemx_channel_t<isomem_part_group> channel = {part, part.index * gridDim.x + blockIdx.x,
                                                         gridDim.x * launch.parts};
    isomem_run_call(launch, [&](shmemx_collective_t &call, auto begin) {
        // A grid of several blocks has a second warp, which is idle while the first meets the peers.
        const bool watches = threadIdx.x / ISOMEM_WARP == 1 && isomem_speaks_for_grid();
        if (watches) {
            begin();
            isomem_show_grid_runs(call);
            isomem_overlap_when_grids_run(launch, call);
        }
        if (!isomem_meet_peers(call, blockIdx.x == 0, [&] { watches ? void() : begin(); }))
            return;
        isomem_allow_overlap(launch);
        algorithm(call, channel);
    });
    isomem_end_kernel(launch);
}
