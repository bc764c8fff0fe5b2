/* isomem-bench gemm-allreduce, allgather-gemm and gemm-reduce-scatter: the one call, beside cuBLAS and a collective.
 *
 * Only the one call is checked, since cuBLAS and NCCL may round partial sums to 16 bits. */
#include "cublas.h"
#include "fused.h"
#include "products.h"
#include <stdlib.h>

enum { ELEMENT_BYTES = 2 };
enum { M, N, K }; /* in a case's shape; m counts the rows of all PEs */
enum { A, B, C }; /* in its local buffers, for the matrices that the collective does not touch */

/* What the three share. */

static size_t bytes_of(const struct bench_fused_case *row, int rows, int columns) {
    return ELEMENT_BYTES * row->shape[rows] * row->shape[columns];
}

static size_t m_per_pe(const struct bench_fused_case *row) { return row->shape[M] / (size_t)shmem_n_pes(); }

static void round_m_up_to_equal_parts(struct bench_fused_case *row) {
    const size_t pes = (size_t)shmem_n_pes();
    row->shape[M] = (row->shape[M] + pes - 1) / pes * pes;
}

static void fill_matrix(const struct bench_fused_case *row, unsigned seed, enum bench_matrix which, void *matrix,
                        size_t bytes) {
    const struct bench_pattern pattern = bench_matrix(row->c.dtype, seed, shmem_my_pe(), which);
    row->c.device->repeat(matrix, bytes / ELEMENT_BYTES, &pattern);
}

/* `found` should hold `rows` rows of the product, from `first` on. */
static uint64_t count_wrong_rows(const struct bench_fused_case *row, const uint16_t *found,
                                 const struct bench_product *product, size_t first, size_t rows) {
    uint64_t wrong = 0;
    for (size_t i = 0; i < rows; i += bench_row_step(rows)) {
        uint16_t expected[BENCH_MATRIX_PERIOD];
        for (size_t j = 0; j < BENCH_MATRIX_PERIOD; j++)
            expected[j] = (uint16_t)bench_encode(row->c.dtype, product->at[(first + i) % BENCH_MATRIX_PERIOD][j]);
        wrong += row->c.device->count_wrong(found + i * row->shape[N], row->shape[N],
                                            &(struct bench_pattern){expected, BENCH_MATRIX_PERIOD, sizeof *expected});
    }
    return wrong;
}

static int multiply(const struct bench_fused_case *row, void *c, const void *a) {
    bench_cublas_multiply(c, a, row->local[B], row->shape[M], row->shape[N], row->shape[K], row->c.dtype);
    return SHMEMX_SUCCESS;
}

static shmemx_gemm_options_t options_of(const struct bench_fused_case *row) {
    shmemx_gemm_options_t options = SHMEMX_GEMM_OPTIONS_INITIALIZER;
    options.path = (shmemx_gemm_path_t)row->method, options.blocks = row->blocks;
    return options;
}

static int run(const struct bench_options *options) {
    struct bench_report report = bench_open_report(options);
    if (report.device->stream == SHMEMX_STREAM_HOST)
        bench_fail("%s needs a GPU on every PE and a build with nvcc; isomem-info tells what is missing",
                   options->operation->name);
    const bool with_blas = bench_cublas_open(report.device);
    const int status = bench_run_fusion(&report, &options->shapes, &options->paths, !with_blas);
    bench_cublas_close();
    return status;
}

#define UNUSED_FLAGS BENCH_SWEEP_FLAGS "--algorithm --tokens --hidden --experts --topk "
#define SUMMED_SHAPES "8192x3072x768,4096x8192x1024,16x8192x1024"

/* What the two that sum their products share. */

static void plan_sum(struct bench_fused_case *row) {
    row->c.bytes = bytes_of(row, M, N);
    row->local_bytes[A] = bytes_of(row, M, K);
    row->local_bytes[B] = bytes_of(row, N, K);
}

static void fill_sum(const struct bench_fused_case *row, unsigned seed) {
    fill_matrix(row, seed, BENCH_MATRIX_A, row->local[A], row->local_bytes[A]);
    fill_matrix(row, seed, BENCH_MATRIX_B, row->local[B], row->local_bytes[B]);
}

static uint64_t count_wrong_sums(const struct bench_fused_case *row, unsigned seed, size_t first, size_t rows) {
    struct bench_product *sum = bench_calloc(1, sizeof *sum);
    const size_t summed = row->shape[M] < BENCH_MATRIX_PERIOD ? row->shape[M] : BENCH_MATRIX_PERIOD;
    bench_add_product(sum, row->c.dtype, seed, shmem_my_pe(), shmem_my_pe(), summed, row->shape[K]);
    bench_combine(sum->at, summed * BENCH_MATRIX_PERIOD, SHMEMX_FLOAT64, SHMEMX_SUM);
    const uint64_t wrong = count_wrong_rows(row, row->c.dest, sum, first, rows);
    free(sum);
    return wrong;
}

/* GEMM-allreduce: dest is c, which the unfused allreduce sums in place. */

static void plan_allreduce(struct bench_fused_case *row) {
    plan_sum(row);
    row->c.dest_bytes = row->c.bytes;
    row->c.count = row->c.dest_bytes / ELEMENT_BYTES;
}

static uint64_t check_allreduce(const struct bench_fused_case *row, unsigned seed) {
    return count_wrong_sums(row, seed, 0, row->shape[M]);
}

static int multiply_into_dest(struct bench_case *c) {
    const struct bench_fused_case *row = bench_fused_case_of(c);
    return multiply(row, c->dest, row->local[A]);
}

static int allreduce_with_nccl(struct bench_case *c) {
    multiply_into_dest(c);
    struct bench_case in_place = *c;
    in_place.src = c->dest;
    return bench_allreduce.call_nccl(&in_place);
}

static int allreduce_unfused(struct bench_case *c) {
    multiply_into_dest(c);
    return shmemx_allreduce(SHMEM_TEAM_WORLD, c->dest, c->dest, c->count, c->dtype, SHMEMX_SUM, c->device->stream);
}

/* The two calls take the same arguments, but for the meaning of the rows. */
static int sum_fused(struct bench_case *c, __typeof__(shmemx_gemm_allreduce_ex) *call, size_t rows) {
    struct bench_fused_case *row = bench_fused_case_of(c);
    const shmemx_gemm_options_t options = options_of(row);
    shmemx_gemm_path_t ran = SHMEMX_GEMM_AUTO;
    const int code = call(SHMEM_TEAM_WORLD, c->dest, row->local[A], row->local[B], rows, row->shape[N], row->shape[K],
                          c->dtype, c->device->stream, &options, &ran);
    row->ran = shmemx_gemm_path_name(ran);
    return code;
}

static int allreduce_fused(struct bench_case *c) {
    return sum_fused(c, shmemx_gemm_allreduce_ex, bench_fused_case_of(c)->shape[M]);
}

static const struct bench_fusion allreduce_fusion = {
    .dimensions = {"m", "n", "k"},
    .method = "path",
    .columns = {{"cuBLAS", "cublas_us", multiply_into_dest, false},
                {"+nccl", "cublas_nccl_us", allreduce_with_nccl, false},
                {"+allreduce", "cublas_allreduce_us", allreduce_unfused, false},
                {"fused(us)", "time_us", allreduce_fused, true}},
    .plan = plan_allreduce,
    .fill_input = fill_sum,
    .count_wrong = check_allreduce,
};

const struct bench_operation bench_gemm_allreduce = {
    .name = "gemm-allreduce",
    .summary = "shmemx_gemm_allreduce, beside cuBLAS and an allreduce",
    .run = run,
    .fusion = &allreduce_fusion,
    .half_precision = true,
    .default_shapes = SUMMED_SHAPES,
    .unused_flags = UNUSED_FLAGS,
    .call_nccl = allreduce_with_nccl,
};

/* GEMM-reduce-scatter: dest is c, and src the whole product that only the unfused sequences need. */

static void plan_scatter(struct bench_fused_case *row) {
    round_m_up_to_equal_parts(row);
    plan_sum(row);
    row->c.count = m_per_pe(row) * row->shape[N];
    row->c.src_bytes = row->c.bytes;
    row->c.dest_bytes = row->c.count * ELEMENT_BYTES;
}

static uint64_t check_scatter(const struct bench_fused_case *row, unsigned seed) {
    return count_wrong_sums(row, seed, m_per_pe(row) * (size_t)shmem_my_pe(), m_per_pe(row));
}

static int multiply_into_src(struct bench_case *c) {
    const struct bench_fused_case *row = bench_fused_case_of(c);
    return multiply(row, c->src, row->local[A]);
}

static int scatter_with_nccl(struct bench_case *c) {
    multiply_into_src(c);
    return bench_reduce_scatter.call_nccl(c);
}

static int scatter_unfused(struct bench_case *c) {
    multiply_into_src(c);
    return shmemx_reduce_scatter(SHMEM_TEAM_WORLD, c->dest, c->src, c->count, c->dtype, SHMEMX_SUM, c->device->stream);
}

static int scatter_fused(struct bench_case *c) {
    return sum_fused(c, shmemx_gemm_reduce_scatter_ex, m_per_pe(bench_fused_case_of(c)));
}

static const struct bench_fusion scatter_fusion = {
    .dimensions = {"m", "n", "k"},
    .method = "path",
    .columns = {{"cuBLAS", "cublas_us", multiply_into_src, false},
                {"+nccl", "cublas_nccl_us", scatter_with_nccl, false},
                {"+scatter", "cublas_reduce_scatter_us", scatter_unfused, false},
                {"fused(us)", "time_us", scatter_fused, true}},
    .plan = plan_scatter,
    .fill_input = fill_sum,
    .count_wrong = check_scatter,
};

const struct bench_operation bench_gemm_reduce_scatter = {
    .name = "gemm-reduce-scatter",
    .summary = "shmemx_gemm_reduce_scatter, beside cuBLAS and a reduce-scatter",
    .run = run,
    .fusion = &scatter_fusion,
    .half_precision = true,
    .default_shapes = SUMMED_SHAPES,
    .unused_flags = UNUSED_FLAGS,
    .call_nccl = scatter_with_nccl,
};

/* Allgather-GEMM: src is this PE's a, and dest takes every PE's. */

static void plan_gather(struct bench_fused_case *row) {
    round_m_up_to_equal_parts(row);
    row->c.count = m_per_pe(row) * row->shape[K];
    row->c.src_bytes = row->c.count * ELEMENT_BYTES;
    row->c.bytes = row->c.dest_bytes = bytes_of(row, M, K);
    row->local_bytes[B] = bytes_of(row, N, K);
    row->local_bytes[C] = bytes_of(row, M, N);
}

static void fill_gather(const struct bench_fused_case *row, unsigned seed) {
    fill_matrix(row, seed, BENCH_MATRIX_A, row->c.src, row->c.src_bytes);
    fill_matrix(row, seed, BENCH_MATRIX_B, row->local[B], row->local_bytes[B]);
    /* cuBLAS alone multiplies dest, and a GPU is faster on the zeros of fresh memory. */
    fill_matrix(row, seed, BENCH_MATRIX_B, row->c.dest, row->c.dest_bytes);
}

static uint64_t check_gather(const struct bench_fused_case *row, unsigned seed) {
    const uint16_t *gathered = row->c.dest, *c = row->local[C];
    uint64_t wrong = 0;
    for (int pe = 0; pe < shmem_n_pes(); pe++) {
        const size_t first = m_per_pe(row) * (size_t)pe;
        const struct bench_pattern a = bench_matrix(row->c.dtype, seed, pe, BENCH_MATRIX_A);
        wrong += row->c.device->count_wrong(gathered + first * row->shape[K], row->c.count, &a);
        struct bench_product *product = bench_calloc(1, sizeof *product);
        bench_add_product(product, row->c.dtype, seed, pe, shmem_my_pe(), m_per_pe(row), row->shape[K]);
        wrong += count_wrong_rows(row, c + first * row->shape[N], product, 0, m_per_pe(row));
        free(product);
    }
    return wrong;
}

static int multiply_gathered(struct bench_case *c) {
    const struct bench_fused_case *row = bench_fused_case_of(c);
    return multiply(row, row->local[C], c->dest);
}

static int gather_with_nccl(struct bench_case *c) {
    bench_allgather.call_nccl(c);
    return multiply_gathered(c);
}

static int gather_unfused(struct bench_case *c) {
    const int code = shmemx_allgather(SHMEM_TEAM_WORLD, c->dest, c->src, c->src_bytes, c->device->stream);
    return code ? code : multiply_gathered(c);
}

static int gather_fused(struct bench_case *c) {
    struct bench_fused_case *row = bench_fused_case_of(c);
    const shmemx_gemm_options_t options = options_of(row);
    shmemx_gemm_path_t ran = SHMEMX_GEMM_AUTO;
    const int code =
        shmemx_allgather_gemm_ex(SHMEM_TEAM_WORLD, row->local[C], c->dest, c->src, row->local[B], m_per_pe(row),
                                 row->shape[N], row->shape[K], c->dtype, c->device->stream, &options, &ran);
    row->ran = shmemx_gemm_path_name(ran);
    return code;
}

static const struct bench_fusion gather_fusion = {
    .dimensions = {"m", "n", "k"},
    .method = "path",
    .columns = {{"cuBLAS", "cublas_us", multiply_gathered, false},
                {"+nccl", "cublas_nccl_us", gather_with_nccl, false},
                {"+allgather", "cublas_allgather_us", gather_unfused, false},
                {"fused(us)", "time_us", gather_fused, true}},
    .plan = plan_gather,
    .fill_input = fill_gather,
    .count_wrong = check_gather,
};

const struct bench_operation bench_allgather_gemm = {
    .name = "allgather-gemm",
    .summary = "shmemx_allgather_gemm, beside an allgather and cuBLAS",
    .run = run,
    .fusion = &gather_fusion,
    .half_precision = true,
    .default_shapes = "8192x768x4096,4096x1280x8192,4096x3584x8192",
    .unused_flags = UNUSED_FLAGS,
    .call_nccl = gather_with_nccl,
};
