#include <shmemx_collectives.cuh>

#include "in_kernel.h"
#include "launch.cuh"

namespace test {

template <int MaxThreads>
ISOMEM_DEVICE void sum_rows(shmem_team_t team, uint16_t *dest, const uint16_t *src, size_t rows, size_t row_elems,
                            int repeats, uint64_t *finished) {
    typedef shmemx_vector_t<uint16_t> Vector;
    shmemx_grid_t grid = shmemx_grid_begin(team);
    for (int repeat = 0; repeat < repeats; repeat++)
        shmemx_grid_allreduce_rows<MaxThreads>(
            &grid, src, rows, row_elems, SHMEMX_BFLOAT16, SHMEMX_SUM,
            [&](size_t row, uint32_t i, Vector value) { isomem_write_as(dest + row * row_elems + 8ull * i, value); },
            [&](size_t row) {
                const size_t probed = (row_elems - 1 + 131ull * threadIdx.x) % row_elems;
                if (dest[row * row_elems + probed] != 0xffff)
                    isomem_add_relaxed_gpu(finished + row, 1);
            });
    shmemx_grid_end(&grid);
}

static __global__ void __launch_bounds__(256, 2)
    bounded_rows_kernel(shmem_team_t team, uint16_t *dest, const uint16_t *src, size_t rows, size_t row_elems,
                        int repeats, uint64_t *finished) {
    sum_rows<256>(team, dest, src, rows, row_elems, repeats, finished);
}

// This and the next have no launch bound, and yet must launch with 1,024 threads.
static __global__ void rows_kernel(shmem_team_t team, uint16_t *dest, const uint16_t *src, size_t rows,
                                   size_t row_elems, int repeats, uint64_t *finished) {
    sum_rows<1024>(team, dest, src, rows, row_elems, repeats, finished);
}

static __global__ void chain_kernel(shmem_team_t team, Chain chain) {
    const size_t total = chain.each * shmem_n_pes();
    shmemx_grid_t grid = shmemx_grid_begin(team);
    shmemx_grid_allreduce(&grid, chain.sums, chain.input, total, SHMEMX_UINT32, SHMEMX_SUM);
    // Other threads than the collective's own touch its output, which is the next one's input.
    const size_t threads = static_cast<size_t>(gridDim.x) * blockDim.x;
    for (size_t i = threads - 1 - (blockIdx.x * blockDim.x + threadIdx.x); i < total; i += threads)
        chain.sums[i] ^= static_cast<uint32_t>(shmem_my_pe());
    shmemx_grid_reduce_scatter(&grid, chain.part, chain.sums, chain.each, SHMEMX_UINT32, SHMEMX_SUM);
    shmemx_grid_allgather(&grid, chain.gathered, chain.part, chain.each * sizeof(uint32_t));
    shmemx_grid_alltoallv(&grid, chain.mixed, total, chain.recv_counts, nullptr, chain.gathered, chain.send_counts,
                          nullptr, sizeof(uint32_t));
    shmemx_grid_end(&grid);
}

static __global__ void whole_kernel(shmem_team_t team, Whole call) {
    shmemx_grid_t grid = shmemx_grid_begin(team);
    if (call.kind == Whole::allreduce)
        shmemx_grid_allreduce(&grid, call.dest, call.src, call.count, call.dtype, call.op);
    else if (call.kind == Whole::reduce_scatter)
        shmemx_grid_reduce_scatter(&grid, call.dest, call.src, call.count, call.dtype, call.op);
    else if (call.kind == Whole::allgather)
        shmemx_grid_allgather(&grid, call.dest, call.src, call.count);
    else if (call.kind == Whole::alltoallv)
        shmemx_grid_alltoallv(&grid, call.dest, call.count, call.recv_counts, call.recv_offsets, call.src,
                              call.send_counts, call.send_offsets, call.elem_bytes, call.dest_offsets,
                              call.src_capacity);
    else
        shmemx_grid_allreduce_rows(
            &grid, reinterpret_cast<const uint16_t *>(call.src), 1, call.count, call.dtype, call.op,
            [&](size_t, uint32_t i, shmemx_vector_t<uint16_t> value) { isomem_write_as(call.dest + 16ull * i, value); },
            [](size_t) {});
    shmemx_grid_end(&grid);
}

void launch_whole(InKernel grid, Whole call) {
    LAUNCH(whole_kernel, grid.blocks, grid.threads, grid.stream, grid.team, call);
}

void launch_rows(InKernel grid, uint16_t *dest, const uint16_t *src, size_t rows, size_t row_elems, int repeats,
                 uint64_t *finished) {
    const auto kernel = grid.is_bounded ? bounded_rows_kernel : rows_kernel;
    LAUNCH(kernel, grid.blocks, grid.threads, grid.stream, grid.team, dest, src, rows, row_elems, repeats, finished);
}

void launch_chain(InKernel grid, Chain chain) {
    LAUNCH(chain_kernel, grid.blocks, grid.threads, grid.stream, grid.team, chain);
}

} // namespace test
