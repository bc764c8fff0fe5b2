// Collectives inside your own kernel: the algorithms of shmemx_allreduce and its kin, with the same bits.
//
//     shmemx_grid_t grid = shmemx_grid_begin(team);
//     shmemx_grid_allreduce(&grid, dest, src, nelems, SHMEMX_FLOAT32, SHMEMX_SUM);   // any number of calls
//     shmemx_grid_end(&grid);
//
// Caller: every thread of the kernel, on every PE of the team, with the same arguments and the same grid. The grid has
//   one dimension, at most 1024 blocks, and blocks of two or more whole warps. All blocks must be resident at once;
//   where PEs share a GPU, two must fit an SM.
// Ordering: these calls take their turn among the team's other collectives, so the kernel must be in stream order with
//   those. Buffers are in global memory. One in the GPU heap counts as symmetric: it must have been allocated
//   by the world or by this team, and every PE passes the same.
// Errors: a bad argument, a mismatch or a timeout goes to the error handler. A call then returns false, which may
//   differ between blocks but never within one.
#ifndef ISOMEM_SHMEMX_COLLECTIVES_CUH
#define ISOMEM_SHMEMX_COLLECTIVES_CUH

#include "shmemx.h"

#include "device/in_kernel/buffer_checks.cuh"
#include "device/in_kernel/rows.cuh"
#include "device/in_kernel/whole.cuh"

// Once in a kernel for each team. It suits programmatic dependent launch: it waits for the previous kernel, and lets
// the next one start where that is safe.
static ISOMEM_DEVICE shmemx_grid_t shmemx_grid_begin(shmem_team_t team) { return isomem_grid_begin(__func__, team); }

// After the last call, and before the kernel ends. It does not wait.
static ISOMEM_DEVICE void shmemx_grid_end(shmemx_grid_t *grid) { isomem_grid_end(*grid); }

// An allreduce that feeds your code and writes nothing itself. src has `rows` rows of `row_elems` elements; it is
// aligned to 16 bytes, and so is each row. Block b takes rows b, b + gridDim.x and so on, and may have written them
// just before if it has synchronised since. For each row:
//   - epilogue(row, i, value) runs once for each i, in some thread of the block: `value` is a shmemx_vector_t<T> with
//     the results from element i * value.count on. It must not synchronise threads.
//   - The block synchronises, and row_done(row) runs in all its threads. The row of src may then be overwritten.
// T is any type of the elements' size. The last block also checks the signatures, so a spare one saves a microsecond.
// MaxThreads is the most threads that a block will have. With 512 or fewer the call takes more registers, and less
// time.
template <int MaxThreads, class T, class Epilogue, class RowDone>
ISOMEM_DEVICE bool shmemx_grid_allreduce_rows(shmemx_grid_t *grid, const T *src, size_t rows, size_t row_elems,
                                              shmemx_dtype_t dtype, shmemx_op_t op, Epilogue epilogue,
                                              RowDone row_done) {
    const char *name = "shmemx_grid_allreduce_rows";
    const size_t row_bytes = row_elems * sizeof(T), most = ~0u;
    if (!grid->team || !isomem_check_reduction(name, dtype, op) ||
        !isomem_check(sizeof(T) == isomem_element_bytes(dtype), ISOMEM_FAULT_ELEMENT, name, "sizeof *src", sizeof(T),
                      isomem_element_bytes(dtype)) ||
        !isomem_check(rows <= most / 16, ISOMEM_FAULT_RANGE, name, "rows", rows, most / 16) ||
        !isomem_check(row_elems <= most, ISOMEM_FAULT_RANGE, name, "row_elems", row_elems, most) ||
        !isomem_check(row_bytes % 16 == 0, ISOMEM_FAULT_MISALIGNED, name, "row bytes", row_bytes, 16) ||
        (rows && row_elems && !isomem_check_local(name, "src", src, 16)))
        return false;
    auto typed = [&](size_t row, uint32_t i, isomem_vector value) {
        epilogue(row, i, isomem_bit_cast<shmemx_vector_t<T>>(value));
    };
    return isomem_allreduce_rows<(MaxThreads > 512)>(
        *grid, name, (const isomem_vector *)src, (uint32_t)rows, (uint32_t)(row_bytes / 16),
        {ISOMEM_COLLECTIVE_ALLREDUCE_ROWS, 0, (uint8_t)dtype, (uint8_t)op, 0, 0, row_elems, rows, 0}, typed, row_done);
}

template <class T, class Epilogue, class RowDone>
ISOMEM_DEVICE bool shmemx_grid_allreduce_rows(shmemx_grid_t *grid, const T *src, size_t rows, size_t row_elems,
                                              shmemx_dtype_t dtype, shmemx_op_t op, Epilogue epilogue,
                                              RowDone row_done) {
    return shmemx_grid_allreduce_rows<1024>(grid, src, rows, row_elems, dtype, op, epilogue, row_done);
}

// The rest take the arguments of the calls in <shmemx.h>. Any thread may write their input just before, and read their
// output just after; each pays for that with two barriers of the grid.

static ISOMEM_DEVICE bool shmemx_grid_allreduce(shmemx_grid_t *grid, void *dest, const void *src, size_t nelems,
                                                shmemx_dtype_t dtype, shmemx_op_t op) {
    isomem_forget(dest, src, nelems);
    const uint32_t size = isomem_element_bytes(dtype);
    return grid->team && isomem_check_reduction(__func__, dtype, op) && isomem_check_count(__func__, nelems, size) &&
           isomem_check_buffers(__func__, {(char *)dest, (const char *)src, nelems * size, nelems * size}, size, 0) &&
           isomem_grid_allreduce(*grid, __func__, (char *)dest, (const char *)src, nelems * size,
                                 {ISOMEM_COLLECTIVE_ALLREDUCE, 0, (uint8_t)dtype, (uint8_t)op, 0, 0, nelems, 0, 0});
}

static ISOMEM_DEVICE bool shmemx_grid_reduce_scatter(shmemx_grid_t *grid, void *dest, const void *src,
                                                     size_t nelems_per_pe, shmemx_dtype_t dtype, shmemx_op_t op) {
    isomem_forget(dest, src, nelems_per_pe);
    const uint32_t size = isomem_element_bytes(dtype);
    const uint64_t bytes = nelems_per_pe * size;
    return grid->team && isomem_check_reduction(__func__, dtype, op) &&
           isomem_check_count(__func__, nelems_per_pe, (size_t)size * grid->team->size) &&
           isomem_check_buffers(__func__, {(char *)dest, (const char *)src, bytes, bytes * grid->team->size}, size,
                                grid->team->rank) &&
           isomem_grid_reduce_scatter(*grid, __func__, (char *)dest, (const char *)src, bytes,
                                      {ISOMEM_COLLECTIVE_REDUCE_SCATTER, 0, (uint8_t)dtype, (uint8_t)op, 0, 0,
                                       nelems_per_pe, 0, ISOMEM_NOT_SYMMETRIC});
}

static ISOMEM_DEVICE bool shmemx_grid_allgather(shmemx_grid_t *grid, void *dest, const void *src, size_t bytes_per_pe) {
    isomem_forget(dest, src, bytes_per_pe);
    return grid->team && isomem_check_count(__func__, bytes_per_pe, grid->team->size) &&
           isomem_check_buffers(__func__,
                                {(char *)dest, (const char *)src, bytes_per_pe * grid->team->size, bytes_per_pe}, 1,
                                grid->team->rank) &&
           isomem_grid_allgather(*grid, __func__, (char *)dest, (const char *)src, bytes_per_pe,
                                 {ISOMEM_COLLECTIVE_ALLGATHER, 0, 0, 0, 0, 0, bytes_per_pe, ISOMEM_NOT_SYMMETRIC, 0});
}

// dest_offsets is as in shmemx_alltoallv_ex, and src_capacity as in its options.
static ISOMEM_DEVICE bool shmemx_grid_alltoallv(shmemx_grid_t *grid, void *dest, size_t dest_capacity,
                                                int64_t *recv_counts, int64_t *recv_offsets, const void *src,
                                                const int64_t *send_counts, const int64_t *send_offsets,
                                                size_t elem_bytes, const int64_t *dest_offsets = nullptr,
                                                size_t src_capacity = 0) {
    isomem_forget(dest, dest_capacity, recv_counts, recv_offsets, src, send_counts, send_offsets, elem_bytes,
                  dest_offsets, src_capacity);
    isomem_exchange exchange = {};
    exchange.send_counts = send_counts, exchange.send_offsets = send_offsets, exchange.dest_offsets = dest_offsets;
    exchange.src = (const char *)src, exchange.dest = (char *)dest;
    exchange.elem_bytes = elem_bytes, exchange.src_capacity = src_capacity ? src_capacity : ~0ull;
    exchange.recv_counts = recv_counts, exchange.recv_offsets = recv_offsets;
    if (!grid->team)
        return false;
    // With so many arguments, there are no registers for a report at each check.
    isomem_complaint complaint = {}, *to = &isomem_in_memory(complaint);
    if (isomem_check(elem_bytes, ISOMEM_FAULT_ELEMENT, to, "elem_bytes", 0, 0) &&
        isomem_check_local(to, "send_counts", send_counts, sizeof *send_counts) &&
        isomem_check_aligned(to, "recv_counts", recv_counts, sizeof *recv_counts) &&
        isomem_check_aligned(to, "recv_offsets", recv_offsets, sizeof *recv_offsets) &&
        isomem_check_aligned(to, "send_offsets", send_offsets, sizeof *send_offsets) &&
        isomem_check_aligned(to, "dest_offsets", dest_offsets, sizeof *dest_offsets) &&
        (!dest_capacity || isomem_check_local(to, "dest", dest, 1)) &&
        isomem_check_count(to, dest_capacity, elem_bytes) &&
        isomem_check_outputs(to, isomem_afresh(exchange), dest_capacity, grid->team->size))
        return isomem_grid_alltoallv(*grid, __func__, exchange, dest_capacity,
                                     {ISOMEM_COLLECTIVE_ALLTOALLV, 0, 0, 0, 0, 0, elem_bytes, 0, 0});
    return isomem_check(false, complaint.fault, __func__, complaint.argument, complaint.first, complaint.second,
                        complaint.third);
}

#endif
