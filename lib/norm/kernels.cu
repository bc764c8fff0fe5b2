#include "arguments.h"
#include "device/norm/many_rows.cuh"
#include "device/norm/pair.cuh"
#include "gpu/launch/launch.cuh"

typedef isomem_norm_arguments Arguments;

ISOMEM_DEVICE isomem_part_group group_of(const Arguments &a) {
    return {(int)(threadIdx.x / ISOMEM_WARP * a.group_inverse >> 16), (int)a.group_threads};
}

template <bool Regular, bool Early = false>
ISOMEM_DEVICE isomem_normalizer<Regular, Early> normalizer_of(const Arguments &a) {
    ISOMEM_SHARED(isomem_norm_partials, partials);
    return {a.norm, group_of(a), partials};
}

// The groups of all blocks take the rows in turn. A spare warp counts as a group, and gets none.
ISOMEM_DEVICE shmemx_batch_t rows_of(const Arguments &a) {
    const uint32_t first = group_of(a).index * gridDim.x + blockIdx.x, step = a.groups * gridDim.x;
    return {first, step, first < step ? a.norm.rows : 0};
}

template <bool Regular>
ISOMEM_DEVICE void pair(const Arguments &a) {
    isomem_run_call(a.launch, [&](shmemx_collective_t &call, auto begin) {
        begin();
        isomem_norm_pair_in_packets(call, normalizer_of<Regular>(a), rows_of(a), a.norm, a.src);
    });
    isomem_end_kernel(a.launch);
}

template <bool Regular>
ISOMEM_DEVICE void pulling_pair(const Arguments &a) {
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_norm_pair_pulling(call, channel, normalizer_of<Regular>(a), rows_of(a), a.norm, a.src);
    });
}

// For rows that an earlier kernel has summed. It is no call of the team and takes no number, but it heeds the team's
// failure, which that kernel has reported. With Early it loads the residual and the weights while that kernel runs.
template <bool Regular, bool Early, class Fetch>
ISOMEM_DEVICE void after_sum(const Arguments &a, Fetch fetch) {
    shmemx_collective_t call = {a.launch.team, a.launch.signature, 0, 0};
    if (!Early || !a.follows_sum)
        isomem_await_previous_kernel();
    normalizer_of<Regular, Early>(a).run(call, rows_of(a),
                                         [&](auto, uint32_t row, shmemx_batch_t mine, isomem_norm_tile &tile) {
                                             if (Early)
                                                 isomem_await_previous_kernel();
                                             isomem_begin_call(call);
                                             fetch(row, mine, tile);
                                         });
    if (Early)
        isomem_await_previous_kernel(); // for a block with no rows
    if (a.launch.eager)
        isomem_sync_block();
    if (threadIdx.x == 0)
        isomem_count_eager_block(a.launch);
}

template <bool Regular>
ISOMEM_DEVICE void of_buffer(const Arguments &a) {
    after_sum<Regular, Regular>(a, [&](uint32_t row, shmemx_batch_t mine, isomem_norm_tile &tile) {
        isomem_rows<Regular>(a.src, a.norm, row).load(mine, tile);
    });
}

template <bool Regular>
ISOMEM_DEVICE void of_outboxes(const Arguments &a) {
    after_sum<Regular, false>(a, [&](uint32_t row, shmemx_batch_t mine, isomem_norm_tile &tile) {
        isomem_fetch_sums(a.launch.team, a.norm, a.slices, row, mine, tile);
    });
}

// The kernels for regular rows and for any keep the same protocol, so PEs need not agree on which they run.
#define NORM_KERNELS(name)                                                                                             \
    ISOMEM_KERNEL(isomem_kernel_norm_##name, ISOMEM_NORM_MOST_THREADS, Arguments) { name<true>(arguments); }           \
    ISOMEM_KERNEL(isomem_kernel_norm_##name##_any, ISOMEM_NORM_MOST_THREADS, Arguments) { name<false>(arguments); }
NORM_KERNELS(pair)
NORM_KERNELS(pulling_pair)
NORM_KERNELS(of_buffer)
NORM_KERNELS(of_outboxes)

template <int Width>
ISOMEM_DEVICE void sum(const Arguments &a) {
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_sum_rows<Width>(call, channel, a.how, a.norm, a.src, a.slices);
    });
}
ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_norm_sum, Arguments, sum)
