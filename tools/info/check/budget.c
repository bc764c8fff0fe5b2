/* Keeps the check to its time. Sizes grow from trial to trial, and the largest go first on a slow link. */
#include "check.h"
#include <string.h>

/* Of --seconds. The rest is for a trial that takes longer than was predicted, and for leaving. */
#define WORKING_SHARE 0.85

static double phase_end;
static struct cost {
    double seconds;
    size_t bytes;
} last_costs[CHECK_OPERATIONS][CHECK_MOST_METHODS][BENCH_BUFFER_KINDS];
static size_t dropped, least_dropped;

void check_begin_phase(double share) {
    const double now = check_elapsed();
    phase_end = now + share * (WORKING_SHARE * check_options.seconds - now);
    memset(last_costs, 0, sizeof last_costs);
    dropped = 0;
}

static double least_of_all_pes(double seconds) {
    bench_combine(&seconds, 1, SHMEMX_FLOAT64, SHMEMX_MIN);
    return seconds;
}

double check_seconds_left(void) { return least_of_all_pes(phase_end - check_elapsed()); }

struct check_outcome check_try_in_time(const struct check_trial *trial) {
    struct cost *last = &last_costs[trial->operation - check_operations][trial->method][trial->buffers];
    const double predicted = last->bytes ? last->seconds * (double)trial->bytes / (double)last->bytes : 0;
    if (least_of_all_pes(phase_end - check_elapsed() - predicted) <= 0) {
        least_dropped = dropped++ && least_dropped < trial->bytes ? least_dropped : trial->bytes;
        return (struct check_outcome){.end = CHECK_DROPPED};
    }
    const double start = check_elapsed();
    const struct check_outcome outcome = check_try(trial);
    *last = (struct cost){check_elapsed() - start, trial->bytes};
    return outcome;
}

void check_note_dropped(enum check_finding kind, const char *what) {
    if (dropped)
        check_find(kind,
                   "%s: up to %zu calls, of %s or more, were dropped to keep to the time. Raise --seconds for them",
                   what, dropped, check_size(least_dropped).text);
}
