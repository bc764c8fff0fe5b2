/* Every operation by every algorithm that applies, on both kinds of buffer, eagerly and in a graph. */
#include "check.h"

enum { SIZE_STEP = 32 };

struct score {
    int calls, wrong;
};

/* Whole vectors take other kernels than ragged sizes do, and sums others than the remaining reductions. */
static struct check_trial vary(struct check_trial trial, int variant) {
    const struct bench_operation *operation = trial.operation->bench;
    trial.dtype = variant == 0 ? SHMEMX_BFLOAT16 : operation->half_precision ? SHMEMX_FLOAT16 : SHMEMX_FLOAT32;
    if (variant == 0)
        return trial;
    trial.bytes -= (size_t)(trial.bytes / 16 > (size_t)shmem_n_pes() ? 4 * shmem_n_pes() : 0);
    trial.place = operation->has_in_place ? BENCH_IN_PLACE : BENCH_OUT_OF_PLACE;
    if (variant == 2)
        trial.dtype = SHMEMX_INT64, trial.op = SHMEMX_MAX;
    return trial;
}

static void check_method(struct check_trial trial, struct score *score) {
    const int variants = trial.operation->bench->reduces && trial.method != SHMEMX_ALGORITHM_NVLS ? 3 : 2;
    for (int variant = 0; variant < variants; variant++) {
        const struct check_trial varied = vary(trial, variant);
        const struct check_outcome outcome = check_try_in_time(&varied);
        if (outcome.end != CHECK_RAN)
            continue;
        score->calls++;
        score->wrong += outcome.wrong > 0;
    }
}

static void check_operation(struct check_trial trial, bool only_nvls, struct score *total) {
    char line[512] = "";
    int length = 0;
    for (trial.method = 0; check_method_name(&trial); trial.method++) {
        struct score score = {0};
        if (only_nvls && trial.method != SHMEMX_ALGORITHM_NVLS)
            continue;
        for (trial.buffers = 0; trial.buffers < BENCH_BUFFER_KINDS; trial.buffers++)
            if (trial.buffers == BENCH_SYMMETRIC || !trial.operation->symmetric_only)
                check_method(trial, &score);
        if (score.calls && (size_t)length < sizeof line)
            length += snprintf(line + length, sizeof line - (size_t)length, "%s %s %d/%d", length ? "," : "",
                               check_method_name(&trial), score.calls - score.wrong, score.calls);
        total->calls += score.calls, total->wrong += score.wrong;
    }
    if (length)
        check_record("  %-20s%s", trial.operation->bench->name, line);
}

static void check_one_size(const struct bench_device *device, size_t bytes, bool only_nvls) {
    struct score score = {0};
    const char *where = check_is_gpu(device) ? "GPU" : "CPU";
    check_record("\nRight results, of all calls, on the %s at %s", where, check_size(bytes).text);
    for (size_t i = 0; i < CHECK_OPERATIONS; i++)
        if (check_takes(&check_operations[i], device, only_nvls))
            check_operation((struct check_trial){&check_operations[i], device, bytes, .checks = true}, only_nvls,
                            &score);
    if (score.calls)
        check_say("Results on the %s at %s: %d of %d right", where, check_size(bytes).text, score.calls - score.wrong,
                  score.calls);
}

/* With no verdict to be had without these, they may take all the time that there is. */
void check_first_results(const struct bench_device *device, bool only_nvls) {
    check_begin_phase(1);
    check_one_size(device, CHECK_LEAST_BYTES, only_nvls);
    check_note_dropped(CHECK_UNCHECKED, check_is_gpu(device) ? "results on the GPU" : "results on the CPU");
}

void check_larger_results(const struct bench_device *device, size_t most_bytes, bool only_nvls) {
    for (size_t bytes = (size_t)CHECK_LEAST_BYTES * SIZE_STEP; bytes <= most_bytes; bytes *= SIZE_STEP)
        check_one_size(device, bytes, only_nvls);
    check_note_dropped(CHECK_NOTE, check_is_gpu(device) ? "results on the GPU" : "results on the CPU");
}
