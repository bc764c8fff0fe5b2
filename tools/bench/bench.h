/* What the parts of isomem-bench share. A new operation is one bench_operation, listed in options.c. */
#pragma once
#include "pattern.h"
#include <shmemx.h>
#include <stdbool.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BENCH_LENGTH(array) (sizeof(array) / sizeof *(array))
#define BENCH_MAX_LIST 1024
#define BENCH_MAX_SAMPLES 101
#define BENCH_MAX_GROUP 1024

/* For an operation's unused_flags. */
#define BENCH_SIZE_FLAGS "--minbytes --maxbytes --stepfactor --stepbytes --sizes --odd "
#define BENCH_TUNING_FLAGS "--algorithm --blocks --threads --accumulate "

struct bench_list {
    size_t length;
    size_t items[BENCH_MAX_LIST];
};

enum bench_buffers { BENCH_SYMMETRIC, BENCH_ORDINARY, BENCH_BUFFER_KINDS };
enum bench_place { BENCH_OUT_OF_PLACE, BENCH_IN_PLACE, BENCH_PLACES };
enum bench_peer { BENCH_NO_PEER, BENCH_NCCL, BENCH_NCCL_WINDOWS };
enum bench_where { BENCH_ANYWHERE, BENCH_CPU, BENCH_GPU };

struct bench_options {
    const struct bench_operation *operation;
    struct bench_list sizes, dtypes, ops, buffers, algorithms, blocks, threads;
    struct bench_list tokens; /* with the next three, the shape of an MoE layer */
    int hidden, experts, top_k;
    struct bench_list shapes, paths; /* of a GEMM; a shape is three items: m, n and k */
    int root;                        /* -1 for an operation that has none */
    int group_size;                  /* the calls in a group; 1 for an operation that is no group */
    bool places[BENCH_PLACES];
    shmemx_accumulate_t accumulate;
    enum bench_peer peer;
    enum bench_where where;
    int calls; /* in one sample; 0 chooses by size */
    int warmup_calls;
    int samples; /* with 0, nothing is timed */
    bool check;
    bool graph;
    bool spaced;
    bool overhead;
    bool json;
    const char *json_path; /* null: standard output, in place of the table */
    const char *plot_path;
};

struct bench_buffer_pair {
    char *src, *dest;
};

/* One call, ready to be made. */
struct bench_case {
    const struct bench_options *options;
    const struct bench_device *device;
    int (*call)(struct bench_case *);
    shmemx_dtype_t dtype;
    shmemx_op_t op;
    shmemx_options_t tuning;
    shmemx_algorithm_t ran;
    void *src, *dest;
    /* Set by the operation's plan: */
    size_t bytes, count; /* as reported */
    size_t src_bytes, dest_bytes;
    size_t src_offset, dest_offset; /* in the one buffer of an in-place call */
    double bus_factor;              /* bus bandwidth over algorithm bandwidth */
};

struct bench_operation {
    const char *name;
    const char *summary;
    /* An operation with a method of its own sets this in place of the functions from `plan` to `call`.
     * It runs after shmem_init, and returns the exit status. */
    int (*run)(const struct bench_options *);
    const struct bench_fusion *fusion; /* for an operation of fused.h */
    bool reduces;
    bool has_root;
    bool has_in_place;
    bool on_host_clock;         /* it times calls that block the host, and that no graph can hold */
    bool runs_nccl;             /* `run` takes --compare, though there is no call_nccl */
    bool half_precision;        /* the default type is bfloat16 */
    size_t default_maxbytes;    /* 0 for the usual one */
    const char *default_shapes; /* as --shapes takes them */
    const char *unused_flags;   /* long names, each followed by a space; they are refused */
    /* Calls bench_refuse for values that this operation cannot take. May be null. */
    void (*check_options)(const struct bench_options *);
    /* Rounds a size to what the operation can do, and describes the buffers. */
    void (*plan)(struct bench_case *, size_t bytes);
    void (*fill_input)(const struct bench_case *, unsigned seed);
    uint64_t (*count_wrong)(const struct bench_case *, unsigned seed);
    /* Each returns a SHMEMX_ code. call_nccl is null where NCCL has no such operation. */
    int (*call)(struct bench_case *);
    int (*call_nccl)(struct bench_case *);
    /* Only for a group: its calls, one by one. */
    int (*call_apart)(struct bench_case *);
};

/* Where the buffers live and the calls run. Every function ends the job if it fails. */
struct bench_device {
    const char *kind; /* "cpu" or "gpu" */
    char name[256];
    int sharers; /* PEs on this PE's GPU */
    int sm_count;
    double cuda_start_s, attach_s;
    cudaStream_t stream;
    void *(*allocate)(size_t bytes, enum bench_buffers kind);
    void (*release)(void *buffer, enum bench_buffers kind);
    void (*repeat)(void *buffer, size_t count, const struct bench_pattern *pattern);
    uint64_t (*count_wrong)(const void *buffer, size_t count, const struct bench_pattern *pattern);
    /* Copies to host memory, once the calls before it have ended. */
    void (*read)(void *to, const void *buffer, size_t bytes);
    void (*wait)(void);
    /* One call, launched as the timed ones are. */
    void (*run_once)(struct bench_case *);
    /* This PE's microseconds per call, for each sample. */
    void (*time)(struct bench_case *, int calls, double *us);
    /* Launches an empty kernel; null on the CPU. */
    int (*call_empty)(struct bench_case *);
    /* The GPU's memory that all processes on it hold together; null on the CPU. */
    size_t (*bytes_in_use)(void);
};

struct bench_timing {
    bool measured, checked;
    double us;
    uint64_t wrong;
};

struct bench_row {
    size_t bytes, count;
    double bus_factor;
    shmemx_dtype_t dtype;
    shmemx_op_t op;
    enum bench_buffers buffers;
    shmemx_options_t tuning;
    shmemx_algorithm_t ran;
    struct bench_timing ours[BENCH_PLACES], peer[BENCH_PLACES], apart[BENCH_PLACES];
    double empty_launch_us; /* with --overhead */
};

struct bench_report {
    const struct bench_options *options;
    const struct bench_device *device;
    const char *peer_name; /* with its version; null without --compare */
    struct bench_row *rows;
    const void *own_rows;              /* in their place, for an operation with a method of its own */
    const struct bench_fusion *fusion; /* what those rows are of, for an operation of fused.h */
    size_t row_count;
    size_t refused;
    uint64_t wrong;
};

/* support.c */
extern void (*bench_on_failure)(const char *message); /* if set, ends the job in bench_fail's place */
void bench_fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
void *bench_calloc(size_t count, size_t size);
double bench_seconds(void);
/* Reduces host values over all PEs, in place. */
void bench_combine(void *values, size_t count, shmemx_dtype_t dtype, shmemx_op_t op);
void bench_call(struct bench_case *, int times);

/* report.c */
/* Collective: opens the device and the peer, and checks that the output files can be written. */
struct bench_report bench_open_report(const struct bench_options *options);
/* Writes the files that were asked for, and closes the peer. Returns the exit status. */
int bench_close_report(const struct bench_report *, void (*write_json)(FILE *, const struct bench_report *));
/* A null path is standard output. */
void bench_write_file(const char *path, void (*write)(FILE *, const struct bench_report *),
                      const struct bench_report *report);

/* options.c: prints and exits on --help and on a bad argument. */
extern const struct bench_operation *const bench_operations[]; /* ends with null */
void bench_parse(int argc, char **argv, struct bench_options *options);
void bench_refuse(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
extern const char *const bench_buffer_names[BENCH_BUFFER_KINDS];

/* cpu.c and gpu.cpp. bench_open_gpu is collective, and gives null unless every PE has a GPU. */
const struct bench_device *bench_open_cpu(void);
const struct bench_device *bench_open_gpu(void);

/* sweep.c */
void bench_sweep(struct bench_report *report, FILE *table);
enum { BENCH_GUARD_BYTES = 256 }; /* after a dest */
/* Checks and times a planned case. It is not measured if isomem refuses it, which it does on every PE. */
struct bench_timing bench_measure(struct bench_case *, struct bench_buffer_pair, enum bench_place, bool check);
/* The median sample, each being the slowest PE's. */
double bench_time_per_call(struct bench_case *);
/* Collective. Combines each sample over the PEs by `op`, in place, and returns the median. */
double bench_median(double *samples, size_t count, shmemx_op_t op);
/* Takes the next digit of a number whose digits index the lists. */
size_t bench_pick(const struct bench_list *list, size_t *combination);

/* whole.c. The last two count the elements of dest that are not PE pe's input, or not the reduction of all inputs. */
void bench_plan_whole(struct bench_case *, size_t bytes);
void bench_fill_to_move(const struct bench_case *, unsigned seed);
void bench_fill_to_reduce(const struct bench_case *, unsigned seed);
uint64_t bench_count_unlike_input(const struct bench_case *, shmemx_op_t op, unsigned seed, int pe);
uint64_t bench_count_unlike_reduction(const struct bench_case *, unsigned seed);

/* table.c, json.c and plot.c */
double bench_algorithm_bandwidth(const struct bench_row *row, const struct bench_timing *timing);
const char *bench_launch_name(const struct bench_report *report);
void bench_print_title(FILE *out, const struct bench_report *report);
void bench_print_header(FILE *out, const struct bench_report *report);
void bench_print_row(FILE *out, const struct bench_report *report, const struct bench_row *row);
void bench_print_wrong(FILE *out, const struct bench_timing *timing);
/* A number of blocks or threads, of which 0 is "auto". */
void bench_print_choice(FILE *out, int width, int value);
void bench_print_footer(FILE *out, const struct bench_report *report);
/* Describes the run, and opens the array of its rows. */
void bench_write_json_head(FILE *out, const struct bench_report *report);
void bench_write_json(FILE *out, const struct bench_report *report);
void bench_write_plot(FILE *out, const struct bench_report *report);

extern const struct bench_operation bench_allreduce, bench_allgather, bench_reduce_scatter;
extern const struct bench_operation bench_alltoallv, bench_skewed_alltoallv;
int bench_call_nccl_alltoall(struct bench_case *c);

extern const struct bench_operation bench_alltoall, bench_broadcast, bench_reduce, bench_sendrecv,
    bench_allreduce_group;
extern const struct bench_operation bench_team_create, bench_host;
extern const struct bench_operation bench_moe, bench_allreduce_rmsnorm;
/* Checks and times a layer with the first of the options' tokens and types. */
struct bench_timing bench_measure_moe(const struct bench_options *, const struct bench_device *);
extern const struct bench_operation bench_gemm_allreduce, bench_allgather_gemm, bench_gemm_reduce_scatter;

#ifdef __cplusplus
}
#endif
