// How a collective's kernel opens and closes its call, around an algorithm.
#ifndef ISOMEM_DEVICE_PROTOCOL_RUN_CUH
#define ISOMEM_DEVICE_PROTOCOL_RUN_CUH

#include "channel.cuh"
#include "packets.cuh"
#include "sharing.cuh"

ISOMEM_DEVICE shmemx_part_t isomem_part_of(const shmemx_launch_t &launch) {
    const int threads = (int)(blockDim.x / launch.parts);
    return {(int)threadIdx.x / threads, threads};
}

// For one thread of each block, once the block has finished.
ISOMEM_DEVICE void isomem_count_eager_block(const shmemx_launch_t &launch) {
    if (launch.eager) {
        isomem_fence_gpu(); // a call in another stream may start as soon as it sees the count
        isomem_add_relaxed_gpu(&launch.team.counters->eager_blocks, 1);
    }
}

ISOMEM_DEVICE void isomem_end_kernel(const shmemx_launch_t &launch) {
    isomem_sync_block();
    if (threadIdx.x != 0)
        return;
    isomem_count_block(launch.team, blockIdx.x, gridDim.x);
    if (launch.frees_workspace && blockIdx.x == 0)
        shmemx_store_relaxed(&launch.team.counters->workspace_taken, (uint64_t)0);
    if (launch.admitted)
        isomem_add_relaxed_gpu(isomem_admitted_blocks(launch.team), ~(uint64_t)0);
    isomem_count_eager_block(launch);
}

// Every thread, at the start. If so, the kernel has done all that it must.
ISOMEM_DEVICE bool isomem_is_voted_down(const shmemx_launch_t &launch) {
    if (!launch.condition)
        return false;
    isomem_await_previous_kernel();
    if (shmemx_load_relaxed(&launch.team.counters->verdict) == launch.condition)
        return false;
    isomem_sync_block(); // the next vote may start once the blocks are counted
    if (threadIdx.x == 0)
        isomem_count_eager_block(launch);
    return true;
}

template <class Body>
ISOMEM_DEVICE void isomem_run_call(const shmemx_launch_t &launch, Body body) {
    isomem_await_previous_kernel();
    // Only after the wait: before it, a whole stream of kernels could start.
    if (launch.overlap == ISOMEM_OVERLAP_AT_ONCE)
        isomem_let_next_kernel_start();
    shmemx_collective_t call = {launch.team, launch.signature, 0, 0};
    body(call, [&] { isomem_begin_call(call); });
    isomem_report_fault(call);
}

// One warp of the first block.
ISOMEM_DEVICE void isomem_exchange_signatures(const shmemx_launch_t &launch, int lane) {
    isomem_run_call(launch, [&](shmemx_collective_t &call, auto begin) {
        isomem_post_signature(call, lane, begin);
        isomem_check_signatures<false>(call, lane);
        isomem_allow_overlap(launch);
    });
}

// The grid's first warp exchanges signatures while all the others move data: algorithm(call, worker, begin).
template <class Algorithm>
ISOMEM_DEVICE void shmemx_run_packets(const shmemx_launch_t &launch, Algorithm algorithm) {
    const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
    if (thread < SHMEMX_WARP) {
        isomem_exchange_signatures(launch, (int)thread);
    } else {
        const shmemx_worker_t worker =
            isomem_make_worker(launch.team, thread - SHMEMX_WARP, gridDim.x * blockDim.x - SHMEMX_WARP);
        isomem_run_call(launch, [&](shmemx_collective_t &call, auto begin) {
            if (blockIdx.x)
                isomem_allow_overlap(launch);
            algorithm(call, worker, begin);
        });
    }
    isomem_end_kernel(launch);
}

// The same where every block's last warp is spare: algorithm(call, the other warps, begin).
template <class Algorithm>
ISOMEM_DEVICE void shmemx_run_light(const shmemx_launch_t &launch, Algorithm algorithm) {
    const shmemx_part_t workers = {0, (int)blockDim.x - SHMEMX_WARP};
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
ISOMEM_DEVICE void shmemx_run_bulk(const shmemx_launch_t &launch, Algorithm algorithm) {
    if (isomem_is_voted_down(launch))
        return;
    const shmemx_part_t part = isomem_part_of(launch);
    const shmemx_channel_t<shmemx_part_t> channel = {part, part.index * gridDim.x + blockIdx.x,
                                                     gridDim.x * launch.parts};
    isomem_run_call(launch, [&](shmemx_collective_t &call, auto begin) {
        // A grid of several blocks has a second warp, which is idle while the first meets the peers.
        const bool watches = threadIdx.x / SHMEMX_WARP == 1 && isomem_speaks_for_grid();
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

// For an algorithm that moves some data at once, and more when it may: algorithm(call, begin, meet). The first warp of
// each block calls meet() and the others begin(). Bulk may move once the block has then found all well.
template <class Algorithm>
ISOMEM_DEVICE void shmemx_run_mixed(const shmemx_launch_t &launch, Algorithm algorithm) {
    isomem_run_call(launch, [&](shmemx_collective_t &call, auto begin) {
        algorithm(call, begin, [&] {
            isomem_meet_in_warp(call, begin, [&] {
                isomem_show_grid_runs(call);
                if (gridDim.x > 1)
                    isomem_overlap_when_grids_run(launch, call);
            });
            isomem_allow_overlap(launch);
        });
    });
    isomem_end_kernel(launch);
}

#endif
