// Launches of kernels that use <shmemx_collectives.cuh>.
#pragma once
#include <cuda_runtime.h>
#include <shmem/extension_types.h>

namespace test {

struct InKernel {
    shmem_team_t team;
    unsigned blocks, threads;
    cudaStream_t stream;
    bool is_bounded = false; // for rows: by a kernel for at most 256 threads, which tells the call so
};

// Sums rows of bfloat16 `repeats` times in one kernel. The epilogue copies each result to dest; row_done counts, in
// finished[row], the threads that found the whole row there.
void launch_rows(InKernel grid, uint16_t *dest, const uint16_t *src, size_t rows, size_t row_elems, int repeats,
                 uint64_t *finished);

// In one kernel, each step reading the one before: allreduce of `input` into `sums`, reduce-scatter of those into
// `part`, allgather into `gathered`, and an alltoallv of that into `mixed`. `each` elements belong to each PE.
struct Chain {
    const uint32_t *input;
    uint32_t *sums, *part, *gathered, *mixed;
    size_t each;
    const int64_t *send_counts;
    int64_t *recv_counts;
};
void launch_chain(InKernel grid, Chain chain);

// One call, whose type and operation the compiler does not know. `rows` reduces one row of a type of two bytes.
struct Whole {
    enum Kind { allgather, reduce_scatter, alltoallv, allreduce, rows } kind; // begins as that of exchanger.h
    char *dest;
    const char *src;
    size_t count; // the call's own, or an alltoallv's capacity
    shmemx_dtype_t dtype;
    shmemx_op_t op;
    int64_t *recv_counts = nullptr, *recv_offsets = nullptr;
    const int64_t *send_counts = nullptr, *send_offsets = nullptr, *dest_offsets = nullptr;
    size_t elem_bytes = 0, src_capacity = 0;
};
void launch_whole(InKernel grid, Whole call);

} // namespace test
