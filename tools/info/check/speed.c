/* Each default beside the best forced algorithm, and beside NCCL. */
#include "check.h"
#include "tools/bench/nccl.h"
#include <math.h>

enum { MOST_SIZES = 11 /* from 1 KiB to 1 GiB */, MOST_CALLS = 48, SAMPLE_US = 1000 };

/* The defaults as the user's settings give them, for NCCL's turn. */
static struct row {
    struct check_trial trial;
    double us; /* 0 if it was not timed */
} rows[MOST_SIZES][CHECK_OPERATIONS][BENCH_BUFFER_KINDS];
static size_t timed_sizes;

static size_t bytes_at(size_t size) { return (size_t)CHECK_LEAST_BYTES << 2 * size; }

/* By more than noise would explain. */
static bool is_slower(double us, double other_us) { return us > 1.25 * other_us && us > other_us + 1; }

/* One call tells how many make a sample long enough to hide the launch of its graph. */
static struct check_outcome time_default(struct check_trial *trial) {
    trial->calls = 1;
    const struct check_outcome first = check_try_in_time(trial);
    if (first.end != CHECK_RAN || 2 * first.us > SAMPLE_US)
        return first;
    trial->calls = (int)fmin(SAMPLE_US / first.us, MOST_CALLS);
    return check_try_in_time(trial);
}

/* Returns 0 where there is no other choice. */
static double time_best_forced(struct check_trial *best) {
    struct check_trial trial = *best;
    double least_us = 0;
    for (trial.method = 1; check_method_name(&trial); trial.method++) {
        const struct check_outcome outcome = check_try_in_time(&trial);
        if (outcome.end == CHECK_RAN && (least_us == 0 || outcome.us < least_us))
            least_us = outcome.us, *best = trial;
    }
    return least_us;
}

/* Returns whether the default is slow. That has to show twice, so that a moment's disturbance is no finding. */
static bool compare_with_forced(struct row *row) {
    struct check_trial best = row->trial;
    const struct check_outcome usual = time_default(&row->trial);
    if (usual.end != CHECK_RAN)
        return false;
    best.calls = row->trial.calls;
    double best_us = time_best_forced(&best);
    row->us = usual.us;
    if (best.method && is_slower(row->us, best_us)) {
        const struct check_outcome again = check_try_in_time(&row->trial), best_again = check_try_in_time(&best);
        row->us = again.end == CHECK_RAN ? fmin(row->us, again.us) : row->us;
        best_us = fmax(best_us, best_again.us);
    }
    char forced[64] = "";
    if (best.method)
        snprintf(forced, sizeof forced, " %16s %11.2f %6.2f", check_method_name(&best), best_us, row->us / best_us);
    check_record("  %-18s %9s %10s %16s %11.2f%s", best.operation->bench->name, check_size(best.bytes).text,
                 bench_buffer_names[best.buffers], usual.ran, row->us, forced);
    if (!best.method || !is_slower(row->us, best_us))
        return false;
    check_find(CHECK_SLOW, "%s takes %.1f us, and by %s %.1f", check_name(&row->trial).text, row->us,
               check_method_name(&best), best_us);
    return true;
}

void check_defaults(const struct bench_device *device, bool only_nvls) {
    check_record("\nTimes of bfloat16 calls\n  %-18s %9s %10s %16s %11s %16s %11s %6s", "operation", "size", "buffers",
                 "default", "us", "best forced", "us", "ratio");
    for (size_t size = 0; bytes_at(size) <= check_options.most_bytes; size++) {
        const size_t bytes = bytes_at(size);
        int timed = 0, slow = 0;
        for (size_t i = 0; i < CHECK_OPERATIONS; i++) {
            if (!check_operations[i].is_timed || !check_takes(&check_operations[i], device, only_nvls))
                continue;
            for (enum bench_buffers kind = 0; kind < BENCH_BUFFER_KINDS; kind++) {
                struct row row = {.trial = {&check_operations[i], device, bytes, kind, .dtype = SHMEMX_BFLOAT16}};
                slow += compare_with_forced(&row);
                timed += row.us > 0;
                if (!only_nvls && row.us > 0)
                    rows[size][i][kind] = row, timed_sizes = size + 1;
            }
        }
        if (timed)
            check_say("Defaults at %s: %d timed, %d slower than another choice", check_size(bytes).text, timed, slow);
    }
    check_note_dropped(CHECK_NOTE, "times");
}

/* NCCL's buffers are of the kind on which it is fastest, and it faces isomem's time on each kind. */
static void compare_with_nccl(const struct row *ours, struct bench_buffer_pair buffers, int *compared, int *slow) {
    struct check_trial trial = ours[BENCH_SYMMETRIC].trial;
    if (ours[BENCH_SYMMETRIC].us == 0 || trial.operation->bench->fusion)
        return;
    trial.of_nccl = buffers;
    const struct check_outcome theirs = check_try_in_time(&trial);
    for (const struct row *row = ours; theirs.end == CHECK_RAN && row < ours + BENCH_BUFFER_KINDS; row++) {
        if (row->us == 0)
            continue;
        check_record("  %-18s %9s %10s %11.2f %11.2f %6.2f", trial.operation->bench->name, check_size(trial.bytes).text,
                     bench_buffer_names[row->trial.buffers], row->us, theirs.us, row->us / theirs.us);
        if (is_slower(row->us, theirs.us))
            check_find(CHECK_SLOW, "%s takes %.1f us, and by NCCL %.1f", check_name(&row->trial).text, row->us,
                       theirs.us);
        *compared += 1, *slow += is_slower(row->us, theirs.us);
    }
}

static const char *load_nccl(const struct bench_device *gpu) {
    const char *obstacle = bench_nccl_load(gpu, BENCH_NCCL);
    if (!obstacle && bench_nccl.is_isomem)
        obstacle = "the libnccl.so.2 that was found is isomem's own";
    int32_t lacking = obstacle != NULL;
    bench_combine(&lacking, 1, SHMEMX_INT32, SHMEMX_MAX);
    return obstacle || !lacking ? obstacle : "another PE cannot load it";
}

static void time_nccl(void) {
    const size_t least = 16 * (size_t)shmem_n_pes(), most = bytes_at(timed_sizes - 1) + least;
    check_say("Starting %s", bench_nccl.name);
    bench_nccl_connect();
    char *src = bench_nccl_allocate(most);
    const struct bench_buffer_pair buffers = {src, bench_nccl_allocate(most + BENCH_GUARD_BYTES)};
    check_record("\nBeside %s\n  %-18s %9s %10s %11s %11s %6s", bench_nccl.name, "operation", "size", "buffers",
                 "isomem(us)", "NCCL(us)", "ratio");
    for (size_t size = 0; size < timed_sizes; size++) {
        int compared = 0, slow = 0;
        for (size_t i = 0; i < CHECK_OPERATIONS; i++)
            compare_with_nccl(rows[size][i], buffers, &compared, &slow);
        if (compared)
            check_say("Beside NCCL at %s: %d timed, %d slower", check_size(bytes_at(size)).text, compared, slow);
    }
    check_note_dropped(CHECK_NOTE, "NCCL's times");
    check_doing("closing NCCL");
    bench_nccl_close();
}

void check_beside_nccl(const struct bench_device *gpu) {
    if (!timed_sizes)
        return;
    check_begin_phase(1);
    check_doing("starting NCCL");
    check_blame_nccl(true);
    const char *obstacle = check_seconds_left() > 0 ? load_nccl(gpu) : "no time was left";
    if (obstacle)
        check_find(CHECK_NOTE, "no comparison with NCCL: %s", obstacle);
    else
        time_nccl();
    check_blame_nccl(false);
    check_doing("ending the job");
}
