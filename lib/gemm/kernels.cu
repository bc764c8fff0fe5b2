#include "arguments.h"
#include "device/gemm/block_reduction.cuh"
#include "device/protocol/pull.cuh"
#include "gpu/launch/launch.cuh"

typedef isomem_gemm_arguments Arguments;

#if defined __CUDA_ARCH_FEAT_SM90_ALL || !defined __CUDACC__
#include "device/gemm/fused.cuh"
#include "device/gemm/gather.cuh"
#include "device/gemm/thin.cuh"

template <class Block>
ISOMEM_DEVICE void run_block(const Arguments &a, const Block &block) {
    const isomem_launch &launch = a.launch;
    block.prepare();
    isomem_await_previous_kernel();
    if (launch.overlap == ISOMEM_OVERLAP_AT_ONCE)
        isomem_let_next_kernel_start();
    block.run();
    if (launch.signature.collective) // or else it is only the product, for the general path
        isomem_end_kernel(launch);
}

ISOMEM_KERNEL(isomem_kernel_gemm_fused, ISOMEM_FUSED_THREADS, Arguments) {
    const Arguments &a = arguments;
    run_block(a, isomem_fused_block{{a.launch.team, a.launch.signature, a.in, a.out, a.order}});
}

ISOMEM_KERNEL(isomem_kernel_gemm_gather, ISOMEM_FUSED_THREADS, isomem_gather_arguments) {
    const Arguments &a = arguments.product;
    run_block(a, isomem_gathering_block{{a.launch.team, a.launch.signature, a.in, a.out, a.order}, arguments.gather});
}

// The bound holds it to 128 registers a thread, so that the next call's block fits beside it.
ISOMEM_KERNEL(isomem_kernel_gemm_thin, 2 * ISOMEM_THIN_THREADS, Arguments) {
    const Arguments &a = arguments;
    run_block(a, isomem_thin_block{a.launch.team, a.launch.signature, a.in, a.out, a.thin});
}
#else
ISOMEM_KERNEL(isomem_kernel_gemm_fused, ISOMEM_ABSENT_KERNEL_THREADS, Arguments) { __trap(); }
ISOMEM_KERNEL(isomem_kernel_gemm_gather, ISOMEM_ABSENT_KERNEL_THREADS, isomem_gather_arguments) { __trap(); }
ISOMEM_KERNEL(isomem_kernel_gemm_thin, ISOMEM_ABSENT_KERNEL_THREADS, Arguments) { __trap(); }
#endif

// Sums products that are in c already, and leaves the gaps between its rows alone. If k is 0, a product is its bias.
ISOMEM_KERNEL(isomem_kernel_gemm_strided, ISOMEM_STRIDED_THREADS, Arguments) {
    const Arguments &a = arguments;
    const auto chunk_at = [&](isomem_tile tile, uint32_t row, uint32_t offset) {
        const uint32_t column = tile.column + offset;
        if (!a.in.k)
            return a.in.bias ? isomem_load_elements(a.in.bias + column, a.out.n - column) : isomem_vector{};
        const uint16_t *from = isomem_element(a.out, tile.row + row, column);
        return isomem_is_regular(a.out) ? isomem_read_as<isomem_vector>(from)
                                        : isomem_load_elements(from, a.out.n - column);
    };
    isomem_run_call(a.launch, [&](shmemx_collective_t &call, auto begin) {
        if (isomem_meet_peers(call, blockIdx.x == 0, begin))
            isomem_reduce_tiles(
                [&] {
                    return isomem_tile_reduction{call, a.out, a.order, gridDim.x};
                },
                [](isomem_tile) {}, chunk_at);
    });
    isomem_end_kernel(a.launch);
}

// The host orders a team's calls, but cannot see two graphs launched into different streams, whose products would spoil
// each other's partial sums. So one thread takes the workspace first; false if another call has it.
ISOMEM_DEVICE bool take_workspace(const isomem_team_view &team) {
    return !isomem_exchange_relaxed_gpu(&team.counters->workspace_taken, 1);
}

// Takes or frees it. This is no call of the team, and takes no number.
ISOMEM_KERNEL(isomem_kernel_gemm_workspace, ISOMEM_WARP, isomem_launch) {
    const isomem_launch &launch = arguments;
    isomem_run_call(launch, [&](shmemx_collective_t &call, auto begin) {
        isomem_let_next_kernel_start(); // this one waits for no peer
        if (launch.frees_workspace) {
            isomem_store_relaxed_sys(&launch.team.counters->workspace_taken, (uint64_t)0);
        } else if (!take_workspace(launch.team)) {
            begin();
            isomem_give_up(call, ISOMEM_FAULT_CONCURRENT, -1);
        }
    });
    isomem_count_eager_block(launch);
}

template <int Width>
ISOMEM_DEVICE void scatter(const isomem_scatter_arguments &a) {
    const uint32_t row_vectors = isomem_pieces(a.out.n, ISOMEM_CHUNK);
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        if (a.takes_workspace) {
            if (isomem_grid_rank() == 0 && !take_workspace(call.team))
                isomem_give_up(call, ISOMEM_FAULT_CONCURRENT, -1);
            return;
        }
        shmemx_pull_and_reduce<Width>(call.team, shmemx_warps_of(channel), a.how, (const isomem_vector *)a.terms,
                                      (uint64_t)a.out.m * row_vectors, [&](uint64_t i, isomem_vector sum) {
                                          const uint32_t row = (uint32_t)i / row_vectors;
                                          const uint32_t column = ((uint32_t)i - row * row_vectors) * ISOMEM_CHUNK;
                                          isomem_store_chunk(a.out, isomem_element(a.out, row, column), column, sum);
                                      });
        channel.step_after_reads(call);
        channel.close(call.team);
    });
}
ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_gemm_scatter, isomem_scatter_arguments, scatter)

// Sets every row of c to the bias, unless the team has failed.
ISOMEM_KERNEL(isomem_kernel_gemm_bias, ISOMEM_STRIDED_THREADS, isomem_bias_arguments) {
    const isomem_bias_arguments &a = arguments;
    for (uint32_t row = blockIdx.x; row < a.m && !*a.failure; row += gridDim.x)
        for (uint32_t column = threadIdx.x; column < a.n; column += blockDim.x)
            a.c[row * a.ldc + column] = a.bias ? a.bias[column] : 0;
}
