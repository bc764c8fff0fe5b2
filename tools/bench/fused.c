/* Checks and times every combination of the options, for an operation that fuses a collective with other work. */
#include "fused.h"
#include "nccl.h"
#include <stdlib.h>

enum { CHECKED_ROWS = 512, LARGEST_STEP = 61 };

size_t bench_row_step(size_t rows) {
    return rows / CHECKED_ROWS < LARGEST_STEP ? rows / CHECKED_ROWS | 1 : LARGEST_STEP;
}

/* One call on inputs of its own, so that what an earlier call left cannot pass the check. */
static void run_on_new_inputs(const struct bench_fusion *fusion, struct bench_fused_case *row, bool check) {
    static unsigned seed;
    fusion->fill_input(row, ++seed);
    row->c.device->run_once(&row->c);
    if (check)
        row->wrong += fusion->count_wrong(row, seed);
}

static void measure_column(const struct bench_fusion *fusion, struct bench_fused_case *row, enum bench_column column) {
    const bool check = row->c.options->check && fusion->columns[column].checked;
    row->c.call = fusion->columns[column].call;
    bench_call(&row->c, 1); /* cuBLAS loads a kernel on first use, which a capture forbids */
    run_on_new_inputs(fusion, row, check);
    row->us[column] = bench_time_per_call(&row->c);
    if (check) /* again, for what many calls in a row may have broken */
        run_on_new_inputs(fusion, row, check);
}

static void *allocate(const struct bench_device *device, size_t bytes, enum bench_buffers kind) {
    return bytes ? device->allocate(bytes, kind) : NULL;
}

bool bench_measure_fused(struct bench_fused_case *row, struct bench_buffer_pair of_nccl, bool only_fused) {
    struct bench_case *c = &row->c;
    const struct bench_device *device = c->device;
    const struct bench_fusion *fusion = c->options->operation->fusion;
    struct bench_buffer_pair ours;
    ours.src = c->src = allocate(device, c->src_bytes, row->buffers);
    ours.dest = c->dest = allocate(device, c->dest_bytes, row->buffers);
    for (int i = 0; i < BENCH_LOCAL_BUFFERS; i++)
        row->local[i] = allocate(device, row->local_bytes[i], BENCH_ORDINARY);

    const int code = fusion->columns[BENCH_FUSED].call(c);
    if (code && code != SHMEMX_ERROR_UNSUPPORTED && code != SHMEMX_ERROR_INVALID_ARGUMENT)
        bench_fail("%s", shmemx_last_error());
    for (enum bench_column column = only_fused ? BENCH_FUSED : 0; !code && column < BENCH_COLUMNS; column++) {
        const struct bench_buffer_pair pair = column == BENCH_WITH_NCCL ? of_nccl : ours;
        c->src = pair.src, c->dest = pair.dest;
        if (column != BENCH_WITH_NCCL || c->options->peer)
            measure_column(fusion, row, column);
    }
    bench_combine(&row->wrong, 1, SHMEMX_UINT64, SHMEMX_SUM);

    for (int i = 0; i < BENCH_LOCAL_BUFFERS; i++)
        device->release(row->local[i], BENCH_ORDINARY);
    device->release(ours.dest, row->buffers);
    device->release(ours.src, row->buffers);
    return !code;
}

static struct bench_fused_case plan_case(const struct bench_report *report, const struct bench_list *shapes,
                                         const struct bench_list *methods, size_t combination) {
    const struct bench_options *options = report->options;
    struct bench_fused_case row = {.c = {.options = options, .device = report->device, .op = SHMEMX_SUM}};
    row.blocks = (int)bench_pick(&options->blocks, &combination);
    row.method = bench_pick(methods, &combination);
    row.buffers = (enum bench_buffers)bench_pick(&options->buffers, &combination);
    row.c.dtype = (shmemx_dtype_t)bench_pick(&options->dtypes, &combination);
    for (size_t i = 0; i < BENCH_DIMENSIONS; i++)
        row.shape[i] = shapes->items[BENCH_DIMENSIONS * combination + i];
    report->fusion->plan(&row);
    return row;
}

/* NCCL's buffers last until it is closed, so one pair serves every row. */
static struct bench_buffer_pair allocate_for_nccl(const struct bench_fused_case *rows, size_t count) {
    size_t src_bytes = 1, dest_bytes = 1;
    for (const struct bench_fused_case *row = rows; row < rows + count; row++) {
        src_bytes = row->c.src_bytes > src_bytes ? row->c.src_bytes : src_bytes;
        dest_bytes = row->c.dest_bytes > dest_bytes ? row->c.dest_bytes : dest_bytes;
    }
    void *src = bench_nccl_allocate(src_bytes);
    return (struct bench_buffer_pair){src, bench_nccl_allocate(dest_bytes)};
}

int bench_run_fusion(struct bench_report *report, const struct bench_list *shapes, const struct bench_list *methods,
                     bool only_fused) {
    const struct bench_options *options = report->options;
    const bool prints = shmem_my_pe() == 0 && (!options->json || options->json_path);
    const size_t combinations = options->blocks.length * methods->length * options->buffers.length *
                                options->dtypes.length * (shapes->length / BENCH_DIMENSIONS);
    struct bench_fused_case *rows = bench_calloc(combinations, sizeof *rows);
    report->fusion = options->operation->fusion;
    report->own_rows = rows;
    for (size_t i = 0; i < combinations; i++)
        rows[i] = plan_case(report, shapes, methods, i);
    const struct bench_buffer_pair of_nccl =
        options->peer ? allocate_for_nccl(rows, combinations) : (struct bench_buffer_pair){0};

    if (prints)
        bench_print_fused_header(report);
    for (size_t i = 0; i < combinations; i++) {
        struct bench_fused_case row = rows[i];
        if (!bench_measure_fused(&row, of_nccl, only_fused)) {
            if (shmem_my_pe() == 0)
                fprintf(stderr, "isomem-bench: %s\n", shmemx_last_error());
            report->refused++;
            continue;
        }
        rows[report->row_count++] = row;
        report->wrong += row.wrong;
        if (prints)
            bench_print_fused_row(report, &row);
    }
    const int status = bench_close_report(report, bench_write_fused_json);
    free(rows);
    return status;
}
