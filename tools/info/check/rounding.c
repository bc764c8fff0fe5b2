/* Sums that are not exact. The other checks' inputs give one result in any order, and so cannot show a wrong order or a
 * wrong rounding. Every algorithm must give the CPU's bits, except NVLS, which must come close. */
#include "check.h"
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_ELEMENTS = 16384 };

struct sums {
    size_t count;
    double inputs[MOST_ELEMENTS], exact[MOST_ELEMENTS];
    char on_cpu[MOST_ELEMENTS * sizeof(float)], found[MOST_ELEMENTS * sizeof(float)];
};

/* The inputs lie between 1 and 2, so that nothing cancels and the error can be relative. */
static void work_out(struct sums *sums, shmemx_dtype_t dtype) {
    unsigned short state[3] = {(unsigned short)shmem_my_pe(), (unsigned short)dtype, 1};
    for (size_t i = 0; i < sums->count; i++)
        sums->exact[i] = sums->inputs[i] = bench_rounded(dtype, 1 + erand48(state));
    bench_combine(sums->exact, sums->count, SHMEMX_FLOAT64, SHMEMX_SUM);
    if (shmemx_allreduce(SHMEM_TEAM_WORLD, sums->on_cpu, bench_pattern_of(dtype, sums->inputs, sums->count).elements,
                         sums->count, dtype, SHMEMX_SUM, SHMEMX_STREAM_HOST))
        bench_fail("%s", shmemx_last_error());
}

/* The switch adds in fp32, and NVIDIA does not say how it rounds: so a unit in the last place for each addition, and
 * two for the result. */
static uint64_t count_wrong(const struct sums *sums, shmemx_dtype_t dtype, bool in_switch) {
    const double last_place = dtype == SHMEMX_BFLOAT16 ? 0x1p-7 : dtype == SHMEMX_FLOAT16 ? 0x1p-10 : 0x1p-23;
    const double tolerance = 2 * last_place + shmem_n_pes() * 0x1p-23;
    uint64_t wrong = 0;
    for (size_t i = 0; i < sums->count; i++) {
        const double found = bench_value_at(dtype, sums->found, i);
        wrong += in_switch ? fabs(found - sums->exact[i]) > tolerance * sums->exact[i]
                           : found != bench_value_at(dtype, sums->on_cpu, i);
    }
    bench_combine(&wrong, 1, SHMEMX_UINT64, SHMEMX_SUM);
    return wrong;
}

static void check_sum(struct sums *sums, const struct check_trial *trial, int *calls, int *right) {
    const struct bench_device *gpu = trial->device;
    const struct bench_buffer_pair pair = check_buffers(gpu, trial->buffers, trial->bytes);
    const struct bench_pattern input = bench_pattern_of(trial->dtype, sums->inputs, sums->count);
    struct bench_case c = {.device = gpu, .dtype = trial->dtype, .src = pair.src, .dest = pair.dest};
    c.count = sums->count;
    c.tuning = (shmemx_options_t)SHMEMX_OPTIONS_INITIALIZER;
    c.tuning.algorithm = (shmemx_algorithm_t)trial->method;
    check_doing("%s", check_name(trial).text);
    gpu->repeat(pair.src, sums->count, &input);
    gpu->repeat(pair.dest, trial->bytes, &(struct bench_pattern){"", 1, 1});
    const int code = bench_allreduce.call(&c);
    if (trial->method && (code == SHMEMX_ERROR_UNSUPPORTED || code == SHMEMX_ERROR_INVALID_ARGUMENT))
        return;
    if (code)
        bench_fail("%s", shmemx_last_error());
    gpu->read(sums->found, pair.dest, trial->bytes);
    const bool in_switch = c.ran == SHMEMX_ALGORITHM_NVLS;
    const uint64_t wrong = count_wrong(sums, trial->dtype, in_switch);
    if (wrong)
        check_find(CHECK_FAILED, "%s: %" PRIu64 " sums %s", check_name(trial).text, wrong,
                   in_switch ? "are further off than rounding explains" : "differ from the CPU's");
    *calls += 1, *right += !wrong;
}

void check_rounding(const struct bench_device *gpu) {
    static const shmemx_dtype_t dtypes[] = {SHMEMX_FLOAT16, SHMEMX_BFLOAT16, SHMEMX_FLOAT32};
    struct sums *sums = bench_calloc(1, sizeof *sums);
    int calls = 0, right = 0;
    sums->count = check_options.most_bytes / 4 < MOST_ELEMENTS ? check_options.most_bytes / 4 : MOST_ELEMENTS;
    for (size_t i = 0; i < BENCH_LENGTH(dtypes); i++) {
        if (check_seconds_left() <= 0) {
            check_find(CHECK_UNCHECKED, "rounding in %s, for lack of time", shmemx_dtype_name(dtypes[i]));
            continue;
        }
        struct check_trial trial = {check_operations, gpu, sums->count * shmemx_dtype_size(dtypes[i]),
                                    .dtype = dtypes[i]};
        work_out(sums, trial.dtype);
        for (; check_method_name(&trial); trial.method++)
            for (trial.buffers = 0; trial.buffers < BENCH_BUFFER_KINDS; trial.buffers++)
                check_sum(sums, &trial, &calls, &right);
    }
    free(sums);
    check_say("Rounding of sums on the GPU: %d of %d right", right, calls);
}
