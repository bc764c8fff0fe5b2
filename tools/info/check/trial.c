/* One call, checked or timed by isomem-bench's code. */
#include "check.h"
#include "tools/bench/fused.h"
#include <inttypes.h>
#include <string.h>

const struct check_operation check_operations[] = {
    {&bench_allreduce, .is_timed = true},
    {&bench_allgather, .is_timed = true},
    {&bench_reduce_scatter, .is_timed = true},
    {&bench_alltoall, .is_timed = true},
    {&bench_alltoallv, .is_timed = true},
    {&bench_broadcast, .is_timed = true},
    {&bench_reduce, .is_timed = true},
    {&bench_sendrecv, .is_timed = true},
    {&bench_allreduce_rmsnorm, .is_timed = true},
    {&bench_skewed_alltoallv, .is_timed = false},
    {&bench_allreduce_group, .is_timed = false},
    {&bench_moe, .symmetric_only = true},
    {&check_put, .symmetric_only = true},
    {&check_get, .symmetric_only = true},
    {&bench_gemm_allreduce, .needs_gpu = true},
    {&bench_gemm_reduce_scatter, .needs_gpu = true},
    {&bench_allgather_gemm, .needs_gpu = true},
};

static struct {
    const struct bench_device *device;
    size_t bytes;
    struct bench_buffer_pair pair;
} held[BENCH_BUFFER_KINDS];

static void release(enum bench_buffers kind) {
    if (!held[kind].device)
        return;
    held[kind].device->wait();
    held[kind].device->release(held[kind].pair.dest, kind);
    held[kind].device->release(held[kind].pair.src, kind);
    held[kind].device = NULL;
}

void check_release_buffers(void) {
    for (enum bench_buffers kind = 0; kind < BENCH_BUFFER_KINDS; kind++)
        release(kind);
}

struct bench_buffer_pair check_buffers(const struct bench_device *device, enum bench_buffers kind, size_t bytes) {
    if (held[kind].device != device || held[kind].bytes < bytes) {
        release(kind);
        held[kind].pair.src = device->allocate(bytes, kind);
        held[kind].pair.dest = device->allocate(bytes + BENCH_GUARD_BYTES, kind);
        held[kind].device = device, held[kind].bytes = bytes;
    }
    return held[kind].pair;
}

bool check_takes(const struct check_operation *operation, const struct bench_device *device, bool only_nvls) {
    return (!check_options.only || operation == check_options.only) && (!only_nvls || operation == check_operations) &&
           (!operation->needs_gpu || check_is_gpu(device));
}

static bool is_product(const struct bench_operation *operation) { return operation->default_shapes; }

const char *check_method_name(const struct check_trial *trial) {
    const struct bench_operation *operation = trial->operation->bench;
    if (!trial->method)
        return "the default";
    if (!check_is_gpu(trial->device) || trial->method >= CHECK_MOST_METHODS || operation == &bench_moe)
        return NULL;
    if (is_product(operation))
        return shmemx_gemm_path_name((shmemx_gemm_path_t)trial->method);
    if (operation->unused_flags && strstr(operation->unused_flags, "--algorithm "))
        return NULL;
    return shmemx_algorithm_name((shmemx_algorithm_t)trial->method);
}

struct check_name check_name(const struct check_trial *trial) {
    struct check_name name;
    const bool reduces = trial->operation->bench->reduces;
    snprintf(name.text, sizeof name.text, "%s of %s (%s%s%s%s, %s %s memory) by %s", trial->operation->bench->name,
             check_size(trial->bytes).text, shmemx_dtype_name(trial->dtype), reduces ? " " : "",
             reduces ? shmemx_op_name(trial->op) : "", trial->place == BENCH_IN_PLACE ? ", in place" : "",
             bench_buffer_names[trial->buffers], check_is_gpu(trial->device) ? "GPU" : "host",
             trial->of_nccl.src ? "NCCL" : check_method_name(trial));
    return name;
}

/* A matrix of about the trial's size, with rows that grow with it up to those of a usual model. */
static void choose_shape(const struct check_trial *trial, size_t *rows, size_t *columns) {
    const size_t elements = trial->bytes / shmemx_dtype_size(trial->dtype);
    for (*columns = 64; *columns < 4096 && *columns * *columns < 4 * elements;)
        *columns *= 2;
    *rows = (elements + *columns - 1) / *columns;
}

static struct bench_timing try_fusion(const struct check_trial *trial, struct bench_case c, const char **ran) {
    enum { MOST_K = 256 };
    struct bench_fused_case row = {.c = c, .buffers = trial->buffers, .method = (size_t)trial->method};
    choose_shape(trial, &row.shape[0], &row.shape[1]);
    row.shape[2] = row.shape[1] < MOST_K ? row.shape[1] : MOST_K;
    c.options->operation->fusion->plan(&row);
    const bool measured = bench_measure_fused(&row, trial->of_nccl, true);
    *ran = row.ran;
    return (struct bench_timing){.measured = measured, .us = row.us[BENCH_FUSED], .wrong = row.wrong};
}

/* Every PE has room for all the tokens of all, so there are fewer than the size alone would give. */
static struct bench_timing try_moe(const struct check_trial *trial, struct bench_options *options) {
    const int pes = shmem_n_pes();
    size_t rows = 0, columns = 0;
    choose_shape(trial, &rows, &columns);
    options->experts = 2 * pes < SHMEMX_MOE_MAX_EXPERTS ? 2 * pes : SHMEMX_MOE_MAX_EXPERTS;
    options->top_k = 2;
    options->hidden = (int)columns;
    options->tokens.items[0] = rows / (size_t)pes + 1;
    options->dtypes.items[0] = trial->dtype;
    return bench_measure_moe(options, trial->device);
}

static struct bench_timing try_collective(const struct check_trial *trial, struct bench_case c, const char **ran) {
    const struct bench_operation *operation = trial->operation->bench;
    const size_t least = 16 * (size_t)shmem_n_pes(), bytes = trial->bytes > least ? trial->bytes : least;
    c.call = trial->of_nccl.src ? operation->call_nccl : operation->call;
    c.tuning = (shmemx_options_t)SHMEMX_OPTIONS_INITIALIZER;
    c.tuning.algorithm = (shmemx_algorithm_t)trial->method;
    operation->plan(&c, bytes / (size_t)c.options->group_size);
    const struct bench_timing timing =
        bench_measure(&c, trial->of_nccl.src ? trial->of_nccl : check_buffers(c.device, trial->buffers, bytes),
                      trial->place, trial->checks);
    *ran = shmemx_algorithm_name(c.ran);
    return timing;
}

struct check_outcome check_try(const struct check_trial *trial) {
    enum { SAMPLES = 3, GROUP_SIZE = 4 };
    static struct bench_options options;
    const struct bench_operation *operation = trial->operation->bench;
    options = (struct bench_options){.operation = operation,
                                     .root = shmem_n_pes() - 1,
                                     .group_size = operation->call_apart ? GROUP_SIZE : 1,
                                     .calls = trial->calls,
                                     .samples = trial->calls ? SAMPLES : 0,
                                     .check = trial->checks,
                                     .graph = true};
    const struct bench_case c = {.options = &options, .device = trial->device, .dtype = trial->dtype, .op = trial->op};
    const char *ran = "auto";
    check_doing("%s", check_name(trial).text);
    const struct bench_timing timing = operation->fusion         ? try_fusion(trial, c, &ran)
                                       : operation == &bench_moe ? try_moe(trial, &options)
                                                                 : try_collective(trial, c, &ran);
    trial->device->wait();
    if (timing.wrong)
        check_find(CHECK_FAILED, "%s: %" PRIu64 " wrong elements", check_name(trial).text, timing.wrong);
    if (!timing.measured && !trial->method)
        check_find(CHECK_UNCHECKED, "%s: %s", check_name(trial).text, shmemx_last_error());
    return (struct check_outcome){timing.measured ? CHECK_RAN : CHECK_REFUSED, timing.wrong, timing.us, ran};
}
