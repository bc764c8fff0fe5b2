/* isomem-bench allreduce-rmsnorm: the one call, beside an allreduce followed by a norm.
 *
 * The norm on its own is the same call on a team of one PE, so both sides have equally good code for it. */
#include "fused.h"
#include <math.h>
#include <stdlib.h>

#define EPSILON 1e-6F
/* How far fp32 arithmetic may take a result from the exact one, in any order of summing, before it is rounded. */
#define RELATIVE_ERROR 1e-5

enum { TOKENS, HIDDEN };           /* in a case's shape */
enum { NORMED, RESIDUAL, WEIGHT }; /* in its local buffers. Its dest takes the sum of an unfused allreduce. */

static shmem_team_t this_pe_alone;

static void plan(struct bench_fused_case *row) {
    const size_t row_bytes = row->shape[HIDDEN] * shmemx_dtype_size(row->c.dtype);
    row->c.count = row->shape[TOKENS] * row->shape[HIDDEN];
    row->c.bytes = row->c.src_bytes = row->c.dest_bytes = row->shape[TOKENS] * row_bytes;
    row->local_bytes[NORMED] = row->local_bytes[RESIDUAL] = row->c.bytes;
    row->local_bytes[WEIGHT] = row_bytes;
}

/* The residual or the weights, which are the same on every PE, as in a model. The buffer's number sets them apart. */
static struct bench_pattern local_input(const struct bench_case *c, unsigned seed, int buffer) {
    return bench_input(c->dtype, BENCH_ANY_VALUES, seed, shmem_n_pes() + buffer, 0, c->count);
}

static void fill_input(const struct bench_fused_case *row, unsigned seed) {
    const struct bench_case *c = &row->c;
    bench_allreduce.fill_input(c, seed);
    for (int buffer = RESIDUAL; buffer <= WEIGHT; buffer++) {
        const struct bench_pattern input = local_input(c, seed, buffer);
        c->device->repeat(row->local[buffer], row->local_bytes[buffer] / input.element_bytes, &input);
    }
}

/* One period of what a call should read and leave. */
struct reference {
    size_t period;
    double residual[BENCH_PERIOD], weight[BENCH_PERIOD];
};

static void work_out(struct reference *reference, const struct bench_case *c, unsigned seed) {
    struct bench_pattern pattern = bench_reduced(c->dtype, SHMEMX_SUM, seed, 0, c->count);
    reference->period = pattern.period;
    for (size_t i = 0; i < pattern.period; i++)
        reference->residual[i] = bench_value_at(c->dtype, pattern.elements, i);
    pattern = local_input(c, seed, RESIDUAL);
    for (size_t i = 0; i < pattern.period; i++)
        reference->residual[i] =
            bench_rounded(c->dtype, reference->residual[i] + bench_value_at(c->dtype, pattern.elements, i));
    pattern = local_input(c, seed, WEIGHT);
    for (size_t i = 0; i < pattern.period; i++)
        reference->weight[i] = bench_value_at(c->dtype, pattern.elements, i);
}

static bool is_close(shmemx_dtype_t dtype, double found, double exact) {
    const double slack = fabs(exact) * RELATIVE_ERROR;
    return found < exact ? found >= bench_rounded(dtype, exact - slack) : found <= bench_rounded(dtype, exact + slack);
}

static uint64_t count_wrong_in_row(const struct bench_fused_case *row, const struct reference *reference, size_t token,
                                   void *copy) {
    const size_t hidden = row->shape[HIDDEN], first = token * hidden, row_bytes = row->local_bytes[WEIGHT];
    double squares = 0;
    for (size_t i = first; i < first + hidden; i++)
        squares += reference->residual[i % reference->period] * reference->residual[i % reference->period];
    const double factor = 1 / sqrt(squares / (double)hidden + EPSILON);
    row->c.device->read(copy, (const char *)row->local[NORMED] + token * row_bytes, row_bytes);
    uint64_t wrong = 0;
    for (size_t i = 0; i < hidden; i++) {
        const double residual = reference->residual[(first + i) % reference->period];
        wrong += !is_close(row->c.dtype, bench_value_at(row->c.dtype, copy, i),
                           residual * factor * reference->weight[i % reference->period]);
    }
    return wrong;
}

static uint64_t count_wrong(const struct bench_fused_case *row, unsigned seed) {
    const struct bench_case *c = &row->c;
    struct reference *reference = bench_calloc(1, sizeof *reference);
    void *copy = bench_calloc(row->local_bytes[WEIGHT], 1);
    work_out(reference, c, seed);
    const struct bench_pattern residual = bench_pattern_of(c->dtype, reference->residual, reference->period);
    uint64_t wrong = c->device->count_wrong(row->local[RESIDUAL], c->count, &residual);
    for (size_t token = 0; token < row->shape[TOKENS]; token += bench_row_step(row->shape[TOKENS]))
        wrong += count_wrong_in_row(row, reference, token, copy);
    free(copy);
    free(reference);
    return wrong;
}

static int normalize(struct bench_case *c, const void *sum) {
    const struct bench_fused_case *row = bench_fused_case_of(c);
    return shmemx_allreduce_rmsnorm(this_pe_alone, row->local[NORMED], row->local[RESIDUAL], sum, row->local[WEIGHT],
                                    row->shape[TOKENS], row->shape[HIDDEN], EPSILON, c->dtype, c->device->stream);
}

static int call_norm(struct bench_case *c) { return normalize(c, c->src); }

static int call_with_nccl(struct bench_case *c) {
    bench_allreduce.call_nccl(c);
    return normalize(c, c->dest);
}

static int call_unfused(struct bench_case *c) {
    const int code =
        shmemx_allreduce(SHMEM_TEAM_WORLD, c->dest, c->src, c->count, c->dtype, SHMEMX_SUM, c->device->stream);
    return code ? code : normalize(c, c->dest);
}

static int call_fused(struct bench_case *c) {
    struct bench_fused_case *row = bench_fused_case_of(c);
    shmemx_norm_options_t options = SHMEMX_NORM_OPTIONS_INITIALIZER;
    options.algorithm = (shmemx_algorithm_t)row->method, options.blocks = row->blocks;
    const int code = shmemx_allreduce_rmsnorm_ex(SHMEM_TEAM_WORLD, row->local[NORMED], row->local[RESIDUAL], c->src,
                                                 row->local[WEIGHT], row->shape[TOKENS], row->shape[HIDDEN], EPSILON,
                                                 c->dtype, c->device->stream, &options, &c->ran);
    row->ran = shmemx_algorithm_name(c->ran);
    return code;
}

static const struct bench_fusion fusion = {
    .dimensions = {"tokens", "hidden"},
    .method = "algorithm",
    .columns = {{"norm", "norm_us", call_norm, false},
                {"+nccl", "norm_nccl_us", call_with_nccl, true},
                {"+allreduce", "norm_allreduce_us", call_unfused, true},
                {"fused(us)", "time_us", call_fused, true}},
    .plan = plan,
    .fill_input = fill_input,
    .count_wrong = count_wrong,
};

static void check_options(const struct bench_options *options) {
    if (options->hidden > SHMEMX_NORM_MAX_HIDDEN)
        bench_refuse("--hidden is %d, allowed: a whole number in 1..%d", options->hidden, SHMEMX_NORM_MAX_HIDDEN);
    if (options->tokens.length > BENCH_MAX_LIST / BENCH_DIMENSIONS)
        bench_refuse("--tokens gives more than %d values", BENCH_MAX_LIST / BENCH_DIMENSIONS);
    for (size_t i = 0; i < options->tokens.length; i++)
        if (!options->tokens.items[i])
            bench_refuse("--tokens is 0, allowed: a whole number in 1..%d", INT32_MAX);
}

static int run(const struct bench_options *options) {
    struct bench_list shapes = {.length = BENCH_DIMENSIONS * options->tokens.length};
    for (size_t i = 0; i < options->tokens.length; i++) {
        shapes.items[BENCH_DIMENSIONS * i + TOKENS] = options->tokens.items[i];
        shapes.items[BENCH_DIMENSIONS * i + HIDDEN] = (size_t)options->hidden;
    }
    struct bench_report report = bench_open_report(options);
    shmem_team_t all_pes = SHMEM_TEAM_INVALID; /* a grid with one column gives each PE a row to itself */
    if (shmem_team_split_2d(SHMEM_TEAM_WORLD, 1, NULL, 0, &this_pe_alone, NULL, 0, &all_pes))
        bench_fail("%s", shmemx_last_error());
    shmem_team_destroy(all_pes);
    const int status = bench_run_fusion(&report, &shapes, &options->algorithms, false);
    shmem_team_destroy(this_pe_alone);
    return status;
}

const struct bench_operation bench_allreduce_rmsnorm = {
    .name = "allreduce-rmsnorm",
    .summary = "shmemx_allreduce_rmsnorm, beside an allreduce and a norm",
    .run = run,
    .fusion = &fusion,
    .half_precision = true,
    .unused_flags = BENCH_SWEEP_FLAGS "--shapes --path --experts --topk ",
    .check_options = check_options,
    .call_nccl = call_with_nccl,
};
