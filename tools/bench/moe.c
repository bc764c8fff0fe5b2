/* isomem-bench moe: a dispatch and a combine, with experts that return their input. */
#include "moe.h"
#include "nccl.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST_VALUE = 3 };

struct row {
    int tokens, blocks, threads;
    shmemx_dtype_t dtype;
    struct bench_timing ours, peer;
    double dispatch_us;
};

static struct bench_moe_layer layer;
static shmemx_moe_t router;
static shmemx_moe_buffers_t buffers;
static int32_t expected_counts[SHMEMX_MOE_MAX_EXPERTS];
static unsigned checks;

static uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 31) * 0xd6e8feb86659fd93U;
    x = (x ^ x >> 29) * 0xd6e8feb86659fd93U;
    return x ^ x >> 32;
}

/* Of a whole number that the type holds exactly. */
static uint16_t encode(shmemx_dtype_t dtype, int value) {
    const float wide = (float)value;
    uint32_t bits = 0;
    memcpy(&bits, &wide, sizeof bits);
    if (dtype == SHMEMX_BFLOAT16 || !value)
        return (uint16_t)(bits >> 16);
    return (uint16_t)((bits >> 16 & 0x8000) | ((bits & INT32_MAX) - (112U << 23)) >> 13);
}

/* This PE's tokens, times a factor. Every partial sum of them is exact. */
static struct bench_pattern tokens_times(int factor) {
    static uint16_t values[BENCH_PERIOD];
    for (uint64_t i = 0; i < BENCH_PERIOD; i++) {
        const uint64_t random = scramble((uint64_t)checks << 40 | (uint64_t)shmem_my_pe() << 20 | i);
        values[i] =
            encode(layer.config.token_dtype, factor * ((int)(random % (2 * LARGEST_VALUE + 1)) - LARGEST_VALUE));
    }
    return (struct bench_pattern){values, BENCH_PERIOD, sizeof *values};
}

static void *upload(const struct bench_device *device, const void *words, size_t count) {
    uint32_t *copy = device->allocate(count * sizeof *copy, BENCH_ORDINARY);
    for (size_t at = 0; at < count; at += BENCH_PERIOD) {
        const size_t part = count - at < BENCH_PERIOD ? count - at : BENCH_PERIOD;
        device->repeat(copy + at, part, &(struct bench_pattern){(const uint32_t *)words + at, part, sizeof *copy});
    }
    return copy;
}

/* Each token has top_k different experts, drawn evenly. One of its weights is 2, and the others are 1. */
static void choose_routing(const struct bench_device *device) {
    const size_t top_k = (size_t)layer.config.top_k, slots = (size_t)layer.config.max_tokens * top_k;
    int32_t *ids = bench_calloc(slots, sizeof *ids);
    float *weights = bench_calloc(slots, sizeof *weights);
    uint64_t draws = (uint64_t)(shmem_my_pe() + 1) << 40;
    memset(expected_counts, 0, sizeof expected_counts);
    for (size_t i = 0; i < slots; i++) {
        for (bool repeated = true; repeated;) {
            ids[i] = (int32_t)(scramble(draws++) % (uint64_t)layer.config.experts);
            repeated = false;
            for (size_t earlier = i - i % top_k; earlier < i; earlier++)
                repeated |= ids[earlier] == ids[i];
        }
        weights[i] = i % top_k == i / top_k % top_k ? 2 : 1;
        expected_counts[ids[i]]++;
    }
    layer.ids = upload(device, ids, slots);
    layer.weights = upload(device, weights, slots);
    free(weights);
    free(ids);
    bench_combine(expected_counts, (size_t)layer.config.experts, SHMEMX_INT32, SHMEMX_SUM);
    layer.rows = 0;
    for (int i = 0; i < buffers.local_experts; i++)
        layer.rows += (size_t)expected_counts[buffers.first_expert + i];
}

static int call_dispatch(struct bench_case *c) {
    return shmemx_moe_dispatch(router, layer.tokens, NULL, layer.ids, layer.weights, (size_t)layer.config.max_tokens,
                               c->device->stream);
}

static int call(struct bench_case *c) {
    const int code = call_dispatch(c);
    return code ? code
                : shmemx_moe_combine(router, layer.sums, buffers.rows, (size_t)layer.config.max_tokens,
                                     c->device->stream);
}

static int call_nccl(struct bench_case *c) {
    (void)c;
    bench_moe_nccl.dispatch_and_combine();
    return SHMEMX_SUCCESS;
}

/* Every check has tokens of its own, so that what an earlier call left behind cannot pass. */
static uint64_t check(struct bench_case *c, const void *counts) {
    static const uint16_t poison = 0xa5a5;
    const size_t experts = (size_t)buffers.local_experts;
    checks++;
    struct bench_pattern pattern = tokens_times(1);
    c->device->repeat(layer.tokens, c->count, &pattern);
    c->device->repeat(layer.sums, c->count, &(struct bench_pattern){&poison, 1, sizeof poison});
    c->device->run_once(c);
    pattern = tokens_times(layer.config.top_k + 1);
    uint64_t wrong = c->device->count_wrong(layer.sums, c->count, &pattern);
    pattern = (struct bench_pattern){expected_counts + buffers.first_expert, experts, sizeof *expected_counts};
    wrong += experts ? c->device->count_wrong(counts, experts, &pattern) : 0;
    bench_combine(&wrong, 1, SHMEMX_UINT64, SHMEMX_SUM);
    return wrong;
}

static struct bench_timing measure(struct bench_case *c, const void *counts) {
    struct bench_timing timing = {.measured = true, .checked = c->options->check};
    const uint64_t before = check(c, counts);
    timing.us = bench_time_per_call(c);
    timing.wrong = timing.checked ? before + check(c, counts) : 0;
    return timing;
}

static void measure_row(const struct bench_options *options, const struct bench_device *device, struct row *row) {
    layer.config = (shmemx_moe_config_t)SHMEMX_MOE_CONFIG_INITIALIZER;
    layer.config.experts = options->experts, layer.config.top_k = options->top_k;
    layer.config.hidden = options->hidden, layer.config.max_tokens = row->tokens;
    layer.config.token_dtype = layer.config.expert_dtype = layer.config.sum_dtype = row->dtype;
    layer.config.blocks = row->blocks, layer.config.threads = row->threads;
    layer.config.on_host = device->stream == SHMEMX_STREAM_HOST;
    buffers = (shmemx_moe_buffers_t)SHMEMX_MOE_BUFFERS_INITIALIZER;
    if (shmemx_moe_create(SHMEM_TEAM_WORLD, &layer.config, &router, &buffers))
        bench_fail("%s", shmemx_last_error());

    struct bench_case c = {.options = options, .device = device, .call = call};
    c.count = (size_t)row->tokens * (size_t)options->hidden, c.bytes = 2 * c.count;
    layer.tokens = device->allocate(c.bytes, BENCH_ORDINARY);
    layer.sums = device->allocate(c.bytes, BENCH_ORDINARY);
    choose_routing(device);
    row->ours = measure(&c, buffers.counts);
    c.call = call_dispatch;
    row->dispatch_us = bench_time_per_call(&c);
    if (shmemx_moe_destroy(router))
        bench_fail("%s", shmemx_last_error());

    if (options->peer) {
        struct bench_options eager = *options; /* its host waits for the counts, so it cannot be captured */
        eager.graph = false;
        c.options = &eager, c.call = call_nccl;
        row->peer = measure(&c, bench_moe_nccl.open(device, &layer));
        bench_moe_nccl.close();
    }
    void *const arrays[] = {layer.tokens, layer.sums, layer.ids, layer.weights};
    for (size_t i = 0; i < BENCH_LENGTH(arrays); i++)
        device->release(arrays[i], BENCH_ORDINARY);
}

struct bench_timing bench_measure_moe(const struct bench_options *options, const struct bench_device *device) {
    struct row row = {.tokens = (int)options->tokens.items[0], .dtype = (shmemx_dtype_t)options->dtypes.items[0]};
    measure_row(options, device, &row);
    return row.ours;
}

static void print_header(const struct bench_report *report) {
    const struct bench_options *options = report->options;
    bench_print_title(stdout, report);
    printf("# Hidden size %d, top %d of %d experts\n#\n# %8s %9s %6s %7s %10s %10s %6s", options->hidden,
           options->top_k, options->experts, "tokens", "type", "blocks", "threads", "dispatch", "both(us)", "#wrong");
    if (options->peer)
        printf(" %10s %7s", "nccl", "speedup");
    putchar('\n');
}

static void print_row(const struct row *row) {
    printf("%10d %9s %6d %7d %10.2f %10.2f", row->tokens, shmemx_dtype_name(row->dtype), row->blocks, row->threads,
           row->dispatch_us, row->ours.us);
    if (row->ours.checked)
        printf(" %6" PRIu64, row->ours.wrong);
    else
        printf(" %6s", "N/A");
    if (row->peer.wrong)
        printf(" %10.2f %7s", row->peer.us, "WRONG");
    else if (row->peer.measured)
        printf(" %10.2f %7.2f", row->peer.us, row->peer.us / row->ours.us);
    putchar('\n');
    fflush(stdout);
}

static void write_json(FILE *out, const struct bench_report *report) {
    const struct bench_options *options = report->options;
    const struct row *rows = report->own_rows;
    fprintf(out, "{\"pes\": %d, \"hidden\": %d, \"top_k\": %d, \"experts\": %d, \"rows\": [", shmem_n_pes(),
            options->hidden, options->top_k, options->experts);
    for (const struct row *row = rows; row < rows + report->row_count; row++) {
        fprintf(out,
                "%s\n  {\"tokens\": %d, \"type\": \"%s\", \"blocks\": %d, \"threads\": %d, \"dispatch_us\": %.6g, "
                "\"time_us\": %.6g",
                row == rows ? "" : ",", row->tokens, shmemx_dtype_name(row->dtype), row->blocks, row->threads,
                row->dispatch_us, row->ours.us);
        if (row->peer.measured)
            fprintf(out, ", \"peer_time_us\": %.6g", row->peer.us);
        if (row->ours.checked)
            fprintf(out, ", \"wrong\": %" PRIu64, row->ours.wrong + row->peer.wrong);
        fputc('}', out);
    }
    fputs("\n]}\n", out);
}

static void check_options(const struct bench_options *options) {
    if (options->plot_path || options->overhead || options->peer == BENCH_NCCL_WINDOWS)
        bench_fail("moe takes none of --plot, --overhead and --compare nccl-windows");
    if (options->top_k > options->experts)
        bench_fail("--topk is %d, above --experts, %d", options->top_k, options->experts);
    if (options->peer && !&bench_moe_nccl)
        bench_fail("--compare needs a build with nvcc");
    if (options->peer && (options->hidden % 8 || options->experts % shmem_n_pes()))
        bench_fail("--compare needs --hidden to be a multiple of 8, and --experts one of the number of PEs");
}

static int run(const struct bench_options *options) {
    const struct bench_list *lists[] = {&options->threads, &options->blocks, &options->tokens, &options->dtypes};
    const bool prints = shmem_my_pe() == 0 && (!options->json || options->json_path);
    check_options(options);
    struct bench_report report = bench_open_report(options);
    report.row_count = lists[0]->length * lists[1]->length * lists[2]->length * lists[3]->length;
    struct row *rows = bench_calloc(report.row_count, sizeof *rows);
    report.own_rows = rows;
    if (prints)
        print_header(&report);
    for (size_t i = 0; i < report.row_count; i++) {
        size_t rest = i;
        rows[i].threads = (int)bench_pick(lists[0], &rest), rows[i].blocks = (int)bench_pick(lists[1], &rest);
        rows[i].tokens = (int)bench_pick(lists[2], &rest), rows[i].dtype = (shmemx_dtype_t)bench_pick(lists[3], &rest);
        measure_row(options, report.device, &rows[i]);
        report.wrong += rows[i].ours.wrong + rows[i].peer.wrong;
        if (prints)
            print_row(&rows[i]);
    }
    const int status = bench_close_report(&report, write_json);
    free(rows);
    return status;
}

const struct bench_operation bench_moe = {
    .name = "moe",
    .summary = "shmemx_moe_dispatch, then shmemx_moe_combine",
    .run = run,
    .half_precision = true,
    .call_nccl = call_nccl,
};
