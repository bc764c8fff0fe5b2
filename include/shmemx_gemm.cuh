// The reduction of shmemx_gemm_allreduce, for a matrix product of your own. The rules of <shmemx_collectives.cuh> hold.
#ifndef ISOMEM_SHMEMX_GEMM_CUH
#define ISOMEM_SHMEMX_GEMM_CUH

#include "shmemx_collectives.cuh"

#include "device/in_kernel/tiles.cuh"

enum { SHMEMX_TILE_ROWS = ISOMEM_TILE_ROWS, SHMEMX_TILE_COLUMNS = ISOMEM_TILE_COLUMNS };

// Row-major c[m][n], with ldc elements from row to row, becomes the sum over the team of a matrix that your code makes
// a tile at a time. A tile is sent as soon as it is made, and summed after the block has made its next. For each of a
// block's tiles, whose first element is [row][column] and which may reach past c's edges:
//   - make(row, column) runs in all threads of the block, and may synchronise them. The block then synchronises.
//   - read(i, j) runs in some thread for each i and each multiple j of 8 with [row + i][column + j] in c. It returns a
//     shmemx_vector_t<T> with the tile's elements from [i][j] on, and must not synchronise threads.
// dtype is SHMEMX_FLOAT16 or SHMEMX_BFLOAT16, and T any type of that size. On return the block's own tiles of c are
// complete; all of c is once the kernel has ended.
template <class T, class Make, class Read>
ISOMEM_DEVICE bool shmemx_grid_allreduce_tiles(shmemx_grid_t *grid, T *c, size_t m, size_t n, size_t ldc,
                                               shmemx_dtype_t dtype, Make make, Read read) {
    static_assert(sizeof(T) == 2, "the elements are fp16 or bf16");
    const char *name = "shmemx_grid_allreduce_tiles";
    isomem_forget(c, m, n, ldc);
    const auto at_most = [&](const char *argument, uint64_t value, uint64_t most) {
        return isomem_check(value <= most, ISOMEM_FAULT_RANGE, name, argument, value, most);
    };
    if (!grid->team || !at_most("dtype", (uint64_t)dtype, SHMEMX_BFLOAT16) || !at_most("m", m, ISOMEM_GEMM_LARGEST) ||
        !at_most("ldc", ldc, ISOMEM_GEMM_LARGEST) || !at_most("n", n, ldc))
        return false;
    const size_t bytes = m && n ? ((m - 1) * ldc + n) * sizeof(T) : 0;
    const bool symmetric = bytes && isomem_in_heap(c, bytes);
    if (bytes && !isomem_check_local(name, "c", c, sizeof(T)))
        return false;

    const isomem_gemm_output out = {
        (uint16_t *)c, ldc, (uint32_t)m, (uint32_t)n, (uint8_t)dtype, symmetric, ISOMEM_BLOCK_SLOTS, 0, 0};
    const uint32_t blocks = isomem_blocks_with_scratch(grid->team, &out, gridDim.x);
    const isomem_tile_order order = isomem_order_tiles(out.m, out.n, 1, blocks);
    isomem_signature signature = {ISOMEM_COLLECTIVE_GEMM_ALLREDUCE,
                                  0,
                                  out.dtype,
                                  0,
                                  0,
                                  0,
                                  m << 32 | n,
                                  ldc,
                                  symmetric ? isomem_offset_in_heap(c) : ISOMEM_NOT_SYMMETRIC};
    isomem_tiles_job job = {{*grid->team, signature, grid->count, 0}, out, order, blocks};
    isomem_grid_calls<> calls(*grid, name, signature);
    if (!calls.open())
        return false;
    calls.meet();
    if (calls.all_well() && blockIdx.x < isomem_afresh(job).blocks) {
        calls.run([&](shmemx_collective_t &call) ISOMEM_IN_LINE {
            isomem_reduce_tiles([&] { return isomem_afresh(job).reduction(); },
                                [&](isomem_tile tile) {
                                    make((size_t)tile.row, (size_t)tile.column);
                                    isomem_sync_block();
                                },
                                [&](isomem_tile, uint32_t i, uint32_t j) {
                                    return isomem_bit_cast<isomem_vector>(read((int)i, (int)j));
                                });
            call.fault = isomem_afresh(job).call.fault;
        });
    }
    calls.all_well();
    return calls.close();
}

#endif
