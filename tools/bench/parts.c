/* The calls with a part for each PE. As in nccl-tests, the size is that of the larger buffer, and the count a part's.
 */
#include "bench.h"
#include "nccl.h"

/* Returns the bytes of a part. */
static size_t plan_parts(struct bench_case *c, size_t bytes) {
    const int pes = shmem_n_pes();
    c->count = bytes / (size_t)pes / shmemx_dtype_size(c->dtype);
    c->bytes = c->count * shmemx_dtype_size(c->dtype) * (size_t)pes;
    c->bus_factor = (double)(pes - 1) / pes;
    return c->bytes / (size_t)pes;
}

static void plan_allgather(struct bench_case *c, size_t bytes) {
    c->src_bytes = plan_parts(c, bytes);
    c->dest_bytes = c->bytes;
    c->src_offset = c->src_bytes * (size_t)shmem_my_pe();
}

static void fill_allgather(const struct bench_case *c, unsigned seed) {
    const struct bench_pattern input = bench_input(c->dtype, BENCH_ANY_VALUES, seed, shmem_my_pe(), 0, c->count);
    c->device->repeat(c->src, c->count, &input);
}

/* Each PE's part of dest must hold its input from element `first` on. */
static uint64_t count_unlike_parts(const struct bench_case *c, unsigned seed, size_t first) {
    const size_t part = c->count * shmemx_dtype_size(c->dtype);
    uint64_t wrong = 0;
    for (int pe = 0; pe < shmem_n_pes(); pe++) {
        const struct bench_pattern expected = bench_input(c->dtype, BENCH_ANY_VALUES, seed, pe, first, c->count);
        wrong += c->device->count_wrong((char *)c->dest + (size_t)pe * part, c->count, &expected);
    }
    return wrong;
}

static uint64_t check_allgather(const struct bench_case *c, unsigned seed) { return count_unlike_parts(c, seed, 0); }

static int call_allgather(struct bench_case *c) {
    return shmemx_allgather_ex(SHMEM_TEAM_WORLD, c->dest, c->src, c->src_bytes, c->device->stream, &c->tuning, &c->ran);
}

static int call_nccl_allgather(struct bench_case *c) {
    BENCH_NCCL_CALL(ncclAllGather, c->src, c->dest, c->count, bench_nccl_dtype(c->dtype), bench_nccl.communicator,
                    c->device->stream);
    return SHMEMX_SUCCESS;
}

const struct bench_operation bench_allgather = {
    .name = "allgather",
    .summary = "shmemx_allgather",
    .has_in_place = true,
    .plan = plan_allgather,
    .fill_input = fill_allgather,
    .count_wrong = check_allgather,
    .call = call_allgather,
    .call_nccl = call_nccl_allgather,
};

static void plan_reduce_scatter(struct bench_case *c, size_t bytes) {
    c->dest_bytes = plan_parts(c, bytes);
    c->src_bytes = c->bytes;
    c->dest_offset = c->dest_bytes * (size_t)shmem_my_pe();
}

static void fill_reduce_scatter(const struct bench_case *c, unsigned seed) {
    const size_t count = c->count * (size_t)shmem_n_pes();
    const struct bench_pattern input = bench_input(c->dtype, c->op, seed, shmem_my_pe(), 0, count);
    c->device->repeat(c->src, count, &input);
}

static uint64_t check_reduce_scatter(const struct bench_case *c, unsigned seed) {
    const struct bench_pattern expected =
        bench_reduced(c->dtype, c->op, seed, c->count * (size_t)shmem_my_pe(), c->count);
    return c->device->count_wrong(c->dest, c->count, &expected);
}

static int call_reduce_scatter(struct bench_case *c) {
    return shmemx_reduce_scatter_ex(SHMEM_TEAM_WORLD, c->dest, c->src, c->count, c->dtype, c->op, c->device->stream,
                                    &c->tuning, &c->ran);
}

static int call_nccl_reduce_scatter(struct bench_case *c) {
    BENCH_NCCL_CALL(ncclReduceScatter, c->src, c->dest, c->count, bench_nccl_dtype(c->dtype), bench_nccl_op(c->op),
                    bench_nccl.communicator, c->device->stream);
    return SHMEMX_SUCCESS;
}

const struct bench_operation bench_reduce_scatter = {
    .name = "reduce-scatter",
    .summary = "shmemx_reduce_scatter",
    .reduces = true,
    .has_in_place = true,
    .plan = plan_reduce_scatter,
    .fill_input = fill_reduce_scatter,
    .count_wrong = check_reduce_scatter,
    .call = call_reduce_scatter,
    .call_nccl = call_nccl_reduce_scatter,
};

static void plan_alltoall(struct bench_case *c, size_t bytes) {
    plan_parts(c, bytes);
    c->src_bytes = c->dest_bytes = c->bytes;
}

static void fill_alltoall(const struct bench_case *c, unsigned seed) {
    const size_t count = c->count * (size_t)shmem_n_pes();
    const struct bench_pattern input = bench_input(c->dtype, BENCH_ANY_VALUES, seed, shmem_my_pe(), 0, count);
    c->device->repeat(c->src, count, &input);
}

static uint64_t check_alltoall(const struct bench_case *c, unsigned seed) {
    return count_unlike_parts(c, seed, c->count * (size_t)shmem_my_pe());
}

static int call_alltoall(struct bench_case *c) {
    return shmemx_alltoall_ex(SHMEM_TEAM_WORLD, c->dest, c->src, c->count * shmemx_dtype_size(c->dtype),
                              c->device->stream, &c->tuning, &c->ran);
}

const struct bench_operation bench_alltoall = {
    .name = "alltoall",
    .summary = "shmemx_alltoall",
    .plan = plan_alltoall,
    .fill_input = fill_alltoall,
    .count_wrong = check_alltoall,
    .call = call_alltoall,
    .call_nccl = bench_call_nccl_alltoall,
};
