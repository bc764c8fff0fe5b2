/* Alltoallv, with an even load or a skewed one. The size is what each PE sends in all, and also what it receives. */
#include "bench.h"
#include "nccl.h"
#include <stdlib.h>

/* The send counts, the receive counts and the receive offsets, where the buffers live. */
static int64_t *arrays;
static const struct bench_device *device_of_arrays;

static bool is_even(const struct bench_case *c) { return c->options->operation != &bench_skewed_alltoallv; }
static size_t elements(const struct bench_case *c) { return c->bytes / shmemx_dtype_size(c->dtype); }

/* A skewed load cuts the elements into shares of 1/2, 1/4 and so on, and each PE deals them out from another peer on.
 */
static size_t count_between(const struct bench_case *c, int pe, int other) {
    const int pes = shmem_n_pes(), share = (pe + other + 1) % pes;
    if (is_even(c))
        return c->count;
    const size_t left = share < 64 ? elements(c) >> share : 0;
    return share == pes - 1 ? left : left - left / 2;
}

/* Two PEs send each other equally much, so this holds for src and dest alike. */
static size_t offset_on(const struct bench_case *c, int pe, int other) {
    size_t offset = 0;
    for (int before = 0; before < other; before++)
        offset += count_between(c, pe, before);
    return offset;
}

static void plan(struct bench_case *c, size_t bytes) {
    const int pes = shmem_n_pes();
    c->count = bytes / (size_t)pes / shmemx_dtype_size(c->dtype);
    c->bytes = c->src_bytes = c->dest_bytes = c->count * shmemx_dtype_size(c->dtype) * (size_t)pes;
    c->bus_factor = (double)(pes - 1) / pes;
}

static void fill_input(const struct bench_case *c, unsigned seed) {
    const size_t pes = (size_t)shmem_n_pes();
    const struct bench_pattern input = bench_input(c->dtype, BENCH_ANY_VALUES, seed, shmem_my_pe(), 0, elements(c));
    c->device->repeat(c->src, elements(c), &input);
    if (device_of_arrays != c->device) {
        if (device_of_arrays)
            device_of_arrays->release(arrays, BENCH_ORDINARY);
        arrays = c->device->allocate(3 * pes * sizeof *arrays, BENCH_ORDINARY);
        device_of_arrays = c->device;
    }
    int64_t *counts = bench_calloc(pes, sizeof *counts);
    for (size_t pe = 0; pe < pes; pe++)
        counts[pe] = (int64_t)count_between(c, shmem_my_pe(), (int)pe);
    c->device->repeat(arrays, pes, &(struct bench_pattern){counts, pes, sizeof *counts});
    free(counts);
}

static uint64_t count_wrong(const struct bench_case *c, unsigned seed) {
    const int me = shmem_my_pe();
    uint64_t wrong = 0;
    for (int pe = 0; pe < shmem_n_pes(); pe++) {
        const size_t count = count_between(c, pe, me);
        const struct bench_pattern expected =
            bench_input(c->dtype, BENCH_ANY_VALUES, seed, pe, offset_on(c, pe, me), count);
        wrong +=
            c->device->count_wrong((char *)c->dest + offset_on(c, me, pe) * expected.element_bytes, count, &expected);
    }
    return wrong;
}

static int call(struct bench_case *c) {
    const size_t pes = (size_t)shmem_n_pes();
    return shmemx_alltoallv_ex(SHMEM_TEAM_WORLD, c->dest, elements(c), arrays + pes, arrays + 2 * pes, c->src, arrays,
                               NULL, shmemx_dtype_size(c->dtype), c->device->stream, NULL, &c->tuning, &c->ran);
}

/* NCCL is told the counts on the host, and so is spared their exchange. */
int bench_call_nccl_alltoall(struct bench_case *c) {
    const int dtype = bench_nccl_dtype(c->dtype);
    if (is_even(c) && bench_nccl.ncclAlltoAll) {
        BENCH_NCCL_CALL(ncclAlltoAll, c->src, c->dest, c->count, dtype, bench_nccl.communicator, c->device->stream);
        return SHMEMX_SUCCESS;
    }
    size_t offset = 0;
    bench_nccl_check("ncclGroupStart", bench_nccl.ncclGroupStart());
    for (int pe = 0; pe < shmem_n_pes(); pe++) {
        const size_t count = count_between(c, shmem_my_pe(), pe);
        BENCH_NCCL_CALL(ncclSend, (char *)c->src + offset, count, dtype, pe, bench_nccl.communicator,
                        c->device->stream);
        BENCH_NCCL_CALL(ncclRecv, (char *)c->dest + offset, count, dtype, pe, bench_nccl.communicator,
                        c->device->stream);
        offset += count * shmemx_dtype_size(c->dtype);
    }
    bench_nccl_check("ncclGroupEnd", bench_nccl.ncclGroupEnd());
    return SHMEMX_SUCCESS;
}

#define STEPS                                                                                                          \
    .plan = plan, .fill_input = fill_input, .count_wrong = count_wrong, .call = call,                                  \
    .call_nccl = bench_call_nccl_alltoall

const struct bench_operation bench_alltoallv = {
    .name = "alltoallv", .summary = "shmemx_alltoallv, with equal counts", STEPS};

const struct bench_operation bench_skewed_alltoallv = {
    .name = "alltoallv-skewed", .summary = "shmemx_alltoallv, with shares of 1/2, 1/4 and so on", STEPS};
