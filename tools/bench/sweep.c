/* Checks and times every combination of the options. */
#include "bench.h"
#include "nccl.h"
#include <stdlib.h>
#include <string.h>

enum { POISON = 0xa5, OVERHEAD_CALLS = 200 };

struct sweep {
    struct bench_report *report;
    FILE *table;
    struct bench_buffer_pair ours[BENCH_BUFFER_KINDS], peer;
};

static unsigned last_seed;

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

static struct bench_pattern poison(void) {
    static unsigned char bytes[BENCH_PERIOD];
    memset(bytes, POISON, sizeof bytes);
    return (struct bench_pattern){bytes, sizeof bytes, 1};
}

/* The bytes that the call may write to in the destination buffer; a guard follows them. */
static size_t dest_extent(const struct bench_case *c, enum bench_place place) {
    return place == BENCH_IN_PLACE ? larger(c->src_offset + c->src_bytes, c->dest_offset + c->dest_bytes)
                                   : c->dest_bytes;
}

/* Every check has inputs of its own, so that what an earlier call left behind cannot pass. */
static void prepare_check(const struct bench_case *c, char *buffer, size_t extent) {
    const struct bench_pattern filler = poison();
    c->device->repeat(buffer, extent + BENCH_GUARD_BYTES, &filler);
    c->options->operation->fill_input(c, ++last_seed);
}

static uint64_t finish_check(const struct bench_case *c, const char *buffer, size_t extent) {
    const struct bench_pattern filler = poison();
    return c->options->operation->count_wrong(c, last_seed) +
           c->device->count_wrong(buffer + extent, BENCH_GUARD_BYTES, &filler);
}

static int compare_doubles(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* The batch fits in CUDA's launch queue, so the host never waits for the GPU while it is timed. */
static void time_on_host(struct bench_case *c, int calls, double *us) {
    for (int sample = 0; sample < c->options->samples; sample++) {
        shmem_barrier_all();
        const double start = bench_seconds();
        bench_call(c, calls);
        us[sample] = (bench_seconds() - start) * 1e6 / calls;
        c->device->wait();
    }
}

static int calls_per_sample(const struct bench_case *c) {
    if (c->options->calls)
        return c->options->calls;
    if (c->options->overhead)
        return OVERHEAD_CALLS;
    const size_t bytes = c->bytes * (size_t)c->options->group_size;
    return bytes <= 256 << 10 ? 100 : bytes <= 4 << 20 ? 20 : 4;
}

double bench_median(double *samples, size_t count, shmemx_op_t op) {
    bench_combine(samples, count, SHMEMX_FLOAT64, op);
    qsort(samples, count, sizeof *samples, compare_doubles);
    return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

double bench_time_per_call(struct bench_case *c) {
    double us[BENCH_MAX_SAMPLES];
    if (!c->options->samples)
        return 0;
    bench_call(c, c->options->warmup_calls);
    c->device->wait();
    (c->options->overhead ? time_on_host : c->device->time)(c, calls_per_sample(c), us);
    return bench_median(us, (size_t)c->options->samples, SHMEMX_MAX) / c->options->group_size;
}

struct bench_timing bench_measure(struct bench_case *c, struct bench_buffer_pair pair, enum bench_place place,
                                  bool check) {
    struct bench_timing timing = {.checked = check};
    const size_t extent = dest_extent(c, place);
    c->src = place == BENCH_IN_PLACE ? pair.dest + c->src_offset : pair.src;
    c->dest = place == BENCH_IN_PLACE ? pair.dest + c->dest_offset : pair.dest;

    prepare_check(c, pair.dest, extent);
    const int code = c->call(c);
    if (code == SHMEMX_ERROR_UNSUPPORTED || code == SHMEMX_ERROR_INVALID_ARGUMENT)
        return timing;
    if (code != SHMEMX_SUCCESS)
        bench_fail("%s", shmemx_last_error());
    if (check)
        timing.wrong = finish_check(c, pair.dest, extent);

    timing.us = bench_time_per_call(c);
    timing.measured = true;

    if (check) { /* again, for what many calls in a row or a graph may have broken */
        prepare_check(c, pair.dest, extent);
        c->device->run_once(c);
        timing.wrong += finish_check(c, pair.dest, extent);
        bench_combine(&timing.wrong, 1, SHMEMX_UINT64, SHMEMX_SUM);
    }
    return timing;
}

static struct bench_timing measure(struct sweep *sweep, struct bench_case *c, struct bench_buffer_pair pair,
                                   enum bench_place place, bool check) {
    const struct bench_timing timing = bench_measure(c, pair, place, check);
    sweep->report->wrong += timing.wrong;
    return timing;
}

static bool wants_place(const struct bench_options *options, enum bench_place place) {
    return options->places[place] && (place == BENCH_OUT_OF_PLACE || options->operation->has_in_place);
}

static void add_row(struct sweep *sweep, const struct bench_row *row) {
    struct bench_report *report = sweep->report;
    struct bench_row *rows = realloc(report->rows, (report->row_count + 1) * sizeof *rows);
    if (!rows)
        bench_fail("out of memory");
    report->rows = rows;
    rows[report->row_count++] = *row;
    if (sweep->table)
        bench_print_row(sweep->table, report, row);
}

static void measure_row(struct sweep *sweep, struct bench_case *c, struct bench_row row) {
    for (enum bench_place place = 0; place < BENCH_PLACES; place++) {
        if (!wants_place(c->options, place))
            continue;
        row.ours[place] = measure(sweep, c, sweep->ours[row.buffers], place, c->options->check);
        if (!row.ours[place].measured) {
            sweep->report->refused++;
            if (shmem_my_pe() == 0)
                fprintf(sweep->table ? sweep->table : stderr, "# refused at %zu bytes: %s\n", c->bytes,
                        shmemx_last_error());
            return;
        }
        struct bench_case apart = *c;
        apart.call = c->options->operation->call_apart;
        if (apart.call)
            row.apart[place] = measure(sweep, &apart, sweep->ours[row.buffers], place, c->options->check);
    }
    row.tuning = c->tuning;
    row.ran = c->ran;
    add_row(sweep, &row);
}

size_t bench_pick(const struct bench_list *list, size_t *combination) {
    const size_t item = list->items[*combination % list->length];
    *combination /= list->length;
    return item;
}

static void measure_size(struct sweep *sweep, struct bench_case c) {
    const struct bench_options *options = c.options;
    struct bench_row row = {
        .bytes = c.bytes, .count = c.count, .bus_factor = c.bus_factor, .dtype = c.dtype, .op = c.op};

    c.call = options->operation->call_nccl;
    /* NCCL's average scales each term before it adds, which rounds differently. */
    for (enum bench_place place = 0; options->peer && place < BENCH_PLACES; place++)
        if (wants_place(options, place))
            row.peer[place] = measure(sweep, &c, sweep->peer, place, options->check && c.op != SHMEMX_AVG);

    c.call = c.device->call_empty;
    if (options->overhead)
        row.empty_launch_us = bench_time_per_call(&c);

    c.call = options->operation->call;
    const size_t combinations =
        options->threads.length * options->blocks.length * options->algorithms.length * options->buffers.length;
    for (size_t i = 0; i < combinations; i++) {
        size_t rest = i;
        c.tuning = (shmemx_options_t)SHMEMX_OPTIONS_INITIALIZER;
        c.tuning.accumulate = options->accumulate;
        c.tuning.threads = (int)bench_pick(&options->threads, &rest);
        c.tuning.blocks = (int)bench_pick(&options->blocks, &rest);
        c.tuning.algorithm = (shmemx_algorithm_t)bench_pick(&options->algorithms, &rest);
        row.buffers = (enum bench_buffers)bench_pick(&options->buffers, &rest);
        measure_row(sweep, &c, row);
    }
}

static size_t count_cases(const struct bench_options *options) {
    return options->sizes.length * options->ops.length * options->dtypes.length;
}

static struct bench_case plan_case(const struct bench_report *report, size_t number) {
    const struct bench_options *options = report->options;
    struct bench_case c = {.options = options, .device = report->device};
    const size_t bytes = bench_pick(&options->sizes, &number);
    c.op = (shmemx_op_t)bench_pick(&options->ops, &number);
    c.dtype = (shmemx_dtype_t)bench_pick(&options->dtypes, &number);
    options->operation->plan(&c, bytes);
    return c;
}

static void allocate_buffers(struct sweep *sweep) {
    const struct bench_options *options = sweep->report->options;
    size_t src_bytes = 1, dest_bytes = 0;
    for (size_t i = 0; i < count_cases(options); i++) {
        const struct bench_case c = plan_case(sweep->report, i);
        src_bytes = larger(src_bytes, c.src_bytes);
        dest_bytes = larger(dest_bytes, dest_extent(&c, BENCH_IN_PLACE) + BENCH_GUARD_BYTES);
    }
    for (size_t i = 0; i < options->buffers.length; i++) {
        const enum bench_buffers kind = (enum bench_buffers)options->buffers.items[i];
        sweep->ours[kind].src = sweep->report->device->allocate(src_bytes, kind);
        sweep->ours[kind].dest = sweep->report->device->allocate(dest_bytes, kind);
    }
    if (options->peer) {
        sweep->peer.src = bench_nccl_allocate(src_bytes);
        sweep->peer.dest = bench_nccl_allocate(dest_bytes);
    }
}

void bench_sweep(struct bench_report *report, FILE *table) {
    const struct bench_options *options = report->options;
    struct sweep sweep = {.report = report, .table = table};
    allocate_buffers(&sweep);

    size_t previous_bytes = 0;
    for (size_t i = 0; i < count_cases(options); i++) {
        const struct bench_case c = plan_case(report, i);
        /* Two sizes may round to the same count. */
        if (i % options->sizes.length == 0 || c.bytes != previous_bytes)
            measure_size(&sweep, c);
        previous_bytes = c.bytes;
    }

    report->device->wait();
    for (enum bench_buffers kind = 0; kind < BENCH_BUFFER_KINDS; kind++) {
        if (sweep.ours[kind].src) {
            report->device->release(sweep.ours[kind].src, kind);
            report->device->release(sweep.ours[kind].dest, kind);
        }
    }
}
