// Kernels with collectives of a whole grid, whose registers test_registers.py counts. Each calls in a loop, since that
// is where compilers hold most.
#include <shmemx_gemm.cuh>

#define GRID_KERNEL(name, ...)                                                                                         \
    extern "C" __global__ void name(uint16_t *dest, const uint16_t *src, size_t count, int64_t *counts, int rounds,    \
                                    shmem_team_t team, shmemx_dtype_t dtype, shmemx_op_t op) {                         \
        shmemx_grid_t grid = shmemx_grid_begin(team);                                                                  \
        for (int round = 0; round < rounds; round++) {                                                                 \
            __VA_ARGS__;                                                                                               \
        }                                                                                                              \
        shmemx_grid_end(&grid);                                                                                        \
    }

typedef shmemx_vector_t<uint16_t> Vector;

// NOLINTBEGIN(misc-unused-parameters)
#define ROWS(dtype, op)                                                                                                \
    shmemx_grid_allreduce_rows(                                                                                        \
        &grid, src, count, counts[0], dtype, op,                                                                       \
        [&](size_t row, uint32_t i, Vector sum) { ((Vector *)dest)[row * 1024 + i] = sum; }, [](size_t) {})

#ifdef ANY_TYPE // apart from the others, so that no compile takes long
GRID_KERNEL(any_grid_allreduce_of_any_type, shmemx_grid_allreduce(&grid, dest, src, count, dtype, op))
GRID_KERNEL(any_grid_rows_of_any_type, ROWS(dtype, op))
#else
#if __CUDA_ARCH__ >= 1000 // the four together would take minutes to compile, as they would with -rdc
GRID_KERNEL(any_grid_allgather, shmemx_grid_allgather(&grid, dest, src, count))
#elif __CUDA_ARCH__ < 900 && defined __CUDACC_RDC__
GRID_KERNEL(any_grid_alltoallv,
            shmemx_grid_alltoallv(&grid, dest, count, counts, counts + 8, src, counts + 16, counts + 24, 4))
#elif !defined __CUDACC_RDC__
GRID_KERNEL(any_grid_whole, {
    shmemx_grid_allreduce(&grid, dest, src, count, SHMEMX_BFLOAT16, SHMEMX_SUM);
    shmemx_grid_reduce_scatter(&grid, dest, src, count, SHMEMX_BFLOAT16, SHMEMX_SUM);
    shmemx_grid_allgather(&grid, dest, src, count);
    shmemx_grid_alltoallv(&grid, dest, count, counts, counts + 8, src, counts + 16, counts + 24, 4);
})
#endif
GRID_KERNEL(any_grid_rows, ROWS(SHMEMX_BFLOAT16, SHMEMX_SUM))
GRID_KERNEL(any_grid_tiles, {
    __shared__ Vector tile[1024];
    shmemx_grid_allreduce_tiles(
        &grid, dest, count, counts[0], counts[0], SHMEMX_BFLOAT16,
        [&](size_t row, size_t column) { tile[threadIdx.x].at[0] = src[row + column]; },
        [&](int i, int j) { return tile[i * 8 + j]; });
})
#endif
// NOLINTEND(misc-unused-parameters)
