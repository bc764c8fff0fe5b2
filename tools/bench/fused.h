/* Operations that fuse a collective with a PE's own work. The one call is timed beside the same steps made apart. */
#pragma once
#include "bench.h"

enum bench_column { BENCH_WORK_ALONE, BENCH_WITH_NCCL, BENCH_UNFUSED, BENCH_FUSED, BENCH_COLUMNS };
enum { BENCH_DIMENSIONS = 3, BENCH_LOCAL_BUFFERS = 3 };

/* The flags of the sweep over sizes, for which these operations have no use. */
#define BENCH_SWEEP_FLAGS BENCH_SIZE_FLAGS "--op --place --threads --accumulate --overhead --plot "

/* One combination of the options: a row of the table. */
struct bench_fused_case {
    /* Its src and dest are the collective's: of the kind that --buffers names, or NCCL's own in NCCL's column. */
    struct bench_case c;
    size_t shape[BENCH_DIMENSIONS];
    enum bench_buffers buffers;
    size_t method; /* the path or algorithm that is asked for */
    int blocks;
    const char *ran;                  /* the name of the one that ran */
    void *local[BENCH_LOCAL_BUFFERS]; /* ordinary memory, which no peer touches */
    size_t local_bytes[BENCH_LOCAL_BUFFERS];
    double us[BENCH_COLUMNS]; /* 0 if not measured */
    uint64_t wrong;
};

static inline struct bench_fused_case *bench_fused_case_of(struct bench_case *c) {
    return (struct bench_fused_case *)c;
}

struct bench_fused_column {
    const char *heading, *json_key;
    int (*call)(struct bench_case *);
    bool checked; /* whether count_wrong applies to what the call leaves */
};

struct bench_fusion {
    const char *dimensions[BENCH_DIMENSIONS]; /* their names; null for one that is not used */
    const char *method;                       /* "path" or "algorithm" */
    struct bench_fused_column columns[BENCH_COLUMNS];
    /* Rounds the shape to what the operation can do, and sets c.bytes and the size of each buffer that it uses. */
    void (*plan)(struct bench_fused_case *);
    void (*fill_input)(const struct bench_fused_case *, unsigned seed);
    uint64_t (*count_wrong)(const struct bench_fused_case *, unsigned seed);
};

/* Collective. Checks, times and reports every combination, and closes the report. Returns the exit status.
 * `shapes` has BENCH_DIMENSIONS items for each shape. With `only_fused` the other columns stay empty. */
int bench_run_fusion(struct bench_report *, const struct bench_list *shapes, const struct bench_list *methods,
                     bool only_fused);

/* Collective. Checks and times one planned case. False if isomem refuses it, which it does on every PE. */
bool bench_measure_fused(struct bench_fused_case *, struct bench_buffer_pair of_nccl, bool only_fused);

/* How far apart the checked rows of a matrix are: 1, or for a tall one an odd step that still meets every tile. */
size_t bench_row_step(size_t rows);

/* fused_report.c */
void bench_print_fused_header(const struct bench_report *);
void bench_print_fused_row(const struct bench_report *, const struct bench_fused_case *);
void bench_write_fused_json(FILE *out, const struct bench_report *);
