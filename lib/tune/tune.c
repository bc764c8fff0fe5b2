/* shmemx_tune: its options, and the walk over series and sizes. */
#include "adopt.h"
#include "core/settings.h"
#include "core/tagged.h"
#include "device/base/types.h"
#include "gpu/launch/enqueue.h"
#include "search.h"
#include "store.h"
#include "timer.h"

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT
#define LARGEST_SIZE ((size_t)1 << 40)

enum { DTYPES = ISOMEM_LAST_DTYPE + 1, OPS = ISOMEM_LAST_OP + 1, LEAST_SIZE = 16 };
enum { USUAL_FLOATS = 1 << SHMEMX_FLOAT16 | 1 << SHMEMX_BFLOAT16 | 1 << SHMEMX_FLOAT32 };

_Static_assert((int)ISOMEM_TUNED_MOST_THREADS == (int)SHMEMX_MAX_THREADS, "a row's threads can be launched");

static const char call[] = "shmemx_tune";

struct run {
    struct isomem_team *team;
    shmemx_tune_options_t options;
    struct isomem_tuning_path path;
    struct isomem_timer timer;
    struct isomem_tuning_update update;
    size_t sizes; /* in a series */
    size_t done, total, skipped;
};

static int settle_mask(const char *field, unsigned *mask, unsigned bits, unsigned fallback) {
    if (*mask >> bits)
        return isomem_fail(INVALID, call, "options.%s is 0x%x, allowed the bits of 0x%x", field, *mask,
                           (1U << bits) - 1);
    *mask = *mask ? *mask : fallback;
    return SHMEMX_SUCCESS;
}

static int settle_sizes(shmemx_tune_options_t *options) {
    const size_t least = 1 << 10, most = 256 << 20;
    if (!options->max_bytes)
        options->max_bytes = options->min_bytes > most ? options->min_bytes : most;
    if (!options->min_bytes)
        options->min_bytes = options->max_bytes < least ? options->max_bytes : least;
    if (options->min_bytes < LEAST_SIZE || options->min_bytes > options->max_bytes || options->max_bytes > LARGEST_SIZE)
        return isomem_fail(INVALID, call,
                           "options.min_bytes is %zu and options.max_bytes is %zu, allowed %d <= min <= max <= %zu",
                           options->min_bytes, options->max_bytes, LEAST_SIZE, LARGEST_SIZE);
    return SHMEMX_SUCCESS;
}

static int read_options(const shmemx_tune_options_t *given, shmemx_tune_options_t *options) {
    int code = given ? isomem_read_tagged(call, "options", given, options, sizeof *options) : SHMEMX_SUCCESS;
    if (code ||
        (code = settle_mask("collectives", &options->collectives, ISOMEM_TUNED_COLLECTIVES,
                            (1U << ISOMEM_TUNED_COLLECTIVES) - 1)) ||
        (code = settle_mask("dtypes", &options->dtypes, DTYPES, USUAL_FLOATS)) ||
        (code = settle_mask("ops", &options->ops, OPS, 1U << SHMEMX_SUM)) ||
        (code = settle_mask("buffers", &options->buffers, ISOMEM_TUNED_BUFFER_KINDS, 3)) ||
        (code = settle_sizes(options)))
        return code;
    if (!(options->seconds >= 0))
        return isomem_fail(INVALID, call, "options.seconds is %g, allowed 0 or more", options->seconds);
    options->seconds = options->seconds > 0 ? options->seconds : 25;
    if (options->file && !*options->file)
        return isomem_fail(INVALID, call, "options.file is empty, allowed null, \"none\" or a path");
    return SHMEMX_SUCCESS;
}

static int prepare(struct run *run, const shmemx_tune_options_t *given) {
    int code = read_options(given, &run->options);
    if (code)
        return code;
    if (isomem_settings.algorithm != SHMEMX_ALGORITHM_AUTO)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "SHMEMX_ALGORITHM forces %s; unset it to tune",
                           shmemx_algorithm_name((shmemx_algorithm_t)isomem_settings.algorithm));
    if (run->team->my_rank != 0)
        return SHMEMX_SUCCESS;
    code = isomem_tuning_locate(call, run->options.file ? run->options.file : isomem_settings.tuning_file, &run->path);
    return code || !run->path.name[0] ? code : isomem_tuning_check_saving(call, &run->path);
}

static int compare_options(struct isomem_team *team, const shmemx_tune_options_t *options) {
    static const char *const names[] = {"collectives", "dtypes", "ops", "buffers", "min_bytes", "max_bytes", "seconds"};
    enum { FIELDS = sizeof names / sizeof *names };
    double all[ISOMEM_MAX_GPU_PES][FIELDS];
    const double mine[FIELDS] = {
        options->collectives,       options->dtypes, options->ops, options->buffers, (double)options->min_bytes,
        (double)options->max_bytes, options->seconds};
    const int code = isomem_team_exchange(team, call, mine, all, sizeof mine);
    for (int rank = 1; rank < team->size && !code; rank++)
        for (int field = 0; field < FIELDS; field++)
            if (all[rank][field] != all[0][field])
                return isomem_team_raise(team, SHMEMX_ERROR_MISMATCH, call,
                                         "mismatch on team %s: options.%s amounts to %.15g on PE %d and %.15g on PE %d",
                                         team->name, names[field], all[0][field], team->pes[0], all[rank][field],
                                         team->pes[rank]);
    return code;
}

/* Ordered by kind of buffer, so that each is allocated once. */
static size_t list_series(const shmemx_tune_options_t *options, unsigned collective, struct isomem_tuned_series *list) {
    const bool reduces = collective != ISOMEM_TUNED_ALLGATHER;
    const bool is_norm = collective == ISOMEM_TUNED_ALLREDUCE_RMSNORM;
    const unsigned ops = is_norm ? options->ops & 1U << SHMEMX_SUM : reduces ? options->ops : 1;
    const unsigned dtypes = is_norm ? options->dtypes & USUAL_FLOATS : reduces ? options->dtypes : 1;
    size_t count = 0;
    for (unsigned buffers = 0; buffers < ISOMEM_TUNED_BUFFER_KINDS; buffers++)
        for (unsigned op = 0; op < OPS; op++)
            for (unsigned dtype = 0; dtype < DTYPES; dtype++)
                if (options->collectives >> collective & options->buffers >> buffers & ops >> op & dtypes >> dtype & 1)
                    list[count++] = (struct isomem_tuned_series){(uint8_t)collective, (uint8_t)op, (uint8_t)dtype,
                                                                 (uint8_t)buffers};
    return count;
}

static uint64_t next_size(const struct run *run, uint64_t bytes) {
    const uint64_t next = isomem_next_tuned_size(bytes);
    return next < run->options.max_bytes ? next : run->options.max_bytes;
}

static void advance(struct run *run, size_t sizes) {
    run->done += sizes;
    if (run->options.progress)
        run->options.progress(run->done, run->total, run->options.context);
}

/* The search narrows once the series is past `hurry_at`, and ends at `stop_at`. */
static int tune_series(struct run *run, struct isomem_tuned_series series, double hurry_at, double stop_at) {
    const struct isomem_gpu_team *gpu = run->team->gpu;
    struct isomem_search search = {.time = isomem_timer_time,
                                   .context = &run->timer,
                                   .series = series,
                                   .most_blocks = gpu->sharing.max_blocks,
                                   .most_bulk_threads = gpu->sharing.resident_threads};
    const uint64_t least = run->options.min_bytes, first = least - least / 4;
    struct isomem_tuned_row covered = {.above = first, .up_to = first, .series = series};
    int code = isomem_timer_start_series(&run->timer, series, run->options.max_bytes);
    size_t left = run->sizes;
    bool has_memory = true;
    for (uint64_t bytes = least; left && !code && run->timer.elapsed < stop_at; bytes = next_size(run, bytes), left--) {
        search.hurried = run->timer.elapsed > hurry_at;
        struct isomem_tuned_row row;
        if (!(code = isomem_search_sizes(&search, covered.up_to, bytes, &row))) {
            has_memory &= !row.choice.algorithm || isomem_table_extend(&run->update.found, row);
            covered.up_to = bytes;
            advance(run, 1);
        }
    }
    if (code)
        return code;
    run->skipped += left;
    if (left)
        advance(run, left);
    has_memory &= covered.up_to == first || isomem_table_add(&run->update.covered, covered);
    return isomem_team_agree(run->team, call, has_memory ? SHMEMX_SUCCESS : isomem_out_of_memory(call));
}

static int tune_all(struct run *run) {
    struct isomem_tuned_series list[ISOMEM_TUNED_BUFFER_KINDS * OPS * DTYPES];
    run->sizes = 1;
    for (uint64_t bytes = run->options.min_bytes; bytes < run->options.max_bytes; bytes = next_size(run, bytes))
        run->sizes++;
    for (unsigned collective = 0; collective < ISOMEM_TUNED_COLLECTIVES; collective++)
        run->total += run->sizes * list_series(&run->options, collective, list);
    advance(run, 0);
    int code = SHMEMX_SUCCESS;
    for (unsigned collective = 0; collective < ISOMEM_TUNED_COLLECTIVES && !code; collective++) {
        const size_t count = list_series(&run->options, collective, list);
        const double stop_at = run->timer.elapsed + run->options.seconds;
        for (size_t i = 0; i < count && !code; i++) {
            /* A quarter of its share is kept for the sizes that are then left. */
            const double share = (stop_at - run->timer.elapsed) / (double)(count - i);
            code = tune_series(run, list[i], run->timer.elapsed + 0.75 * share, stop_at);
        }
    }
    return code;
}

/* With the team's table out of the way, so that the library's own choice is the built-in rule. */
static int measure(struct run *run) {
    struct isomem_gpu_team *gpu = run->team->gpu;
    const struct isomem_tuned_table tuned = gpu->tuned;
    /* The tuner's graphs leave no trace in the numbering of the program's, even if one PE fails among them. */
    const struct isomem_stream_order order = gpu->order;
    gpu->tuned = (struct isomem_tuned_table){0};
    cu_context previous = isomem_device_enter();
    int code = isomem_timer_open(&run->timer, run->team, call);
    if (!code && !(code = isomem_team_tuning_key(run->team, call, &run->update.key)))
        code = tune_all(run);
    char message[ISOMEM_MESSAGE_BYTES];
    (void)snprintf(message, sizeof message, "%s", shmemx_last_error());
    isomem_timer_close(&run->timer);
    isomem_device_leave(previous);
    gpu->tuned = tuned;
    gpu->order = order;
    return isomem_fail_with(code, message);
}

static int adopt(const struct run *run) {
    struct isomem_tuned_table *old = &run->team->gpu->tuned, merged = {0};
    bool has_memory = true;
    for (size_t i = 0; i < old->count; i++) {
        struct isomem_tuned_row parts[2];
        for (int part = isomem_row_outside(&old->rows[i], &run->update.covered, parts); part-- > 0;)
            has_memory &= isomem_table_add(&merged, parts[part]);
    }
    for (size_t i = 0; i < run->update.found.count; i++)
        has_memory &= isomem_table_add(&merged, run->update.found.rows[i]);
    isomem_table_sort(&merged);
    const int code = isomem_team_agree(run->team, call, has_memory ? SHMEMX_SUCCESS : isomem_out_of_memory(call));
    isomem_table_free(code ? &merged : old);
    if (!code)
        *old = merged;
    return code;
}

static int save(struct run *run) {
    if (run->skipped && run->team->my_rank == 0)
        isomem_warn(call, "the limit of %g s left %zu of %zu sizes as they were", run->options.seconds, run->skipped,
                    run->total);
    isomem_table_sort(&run->update.found);
    const int code = run->path.name[0] ? isomem_tuning_save(call, &run->path, &run->update) : SHMEMX_SUCCESS;
    return isomem_team_agree(run->team, call, code);
}

int shmemx_tune(shmem_team_t handle, const shmemx_tune_options_t *options) {
    struct run run = {0};
    int code = isomem_team_find(call, handle, &run.team);
    if (code || (code = isomem_team_check(run.team)))
        return code;
    if (!isomem_team_is_tunable(run.team))
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call,
                           "team %s spans machines; tune SHMEM_TEAM_SHARED, the PEs of one machine", run.team->name);
    if ((code = isomem_team_agree(run.team, call, prepare(&run, options))) ||
        (code = handle == SHMEM_TEAM_WORLD ? shmemx_gpu_init() : isomem_require_scratch(run.team, call)) ||
        (code = compare_options(run.team, &run.options)))
        return code;
    if (!(code = measure(&run)) && !(code = adopt(&run)))
        code = save(&run);
    isomem_table_free(&run.update.covered);
    isomem_table_free(&run.update.found);
    return code;
}
