/* What the parts of isomem-info --check share. Every PE makes the same calls and reaches the same findings. */
#pragma once
#include "tools/bench/bench.h"

#define CHECK_FORMAT(first) __attribute__((format(printf, first, (first) + 1)))

enum { CHECK_LEAST_BYTES = 1024 };

struct check_options {
    double seconds;
    size_t most_bytes;
    const char *report_path;            /* null for a name of our own */
    const struct check_operation *only; /* null for all */
    bool with_nccl;
};
extern struct check_options check_options;

/* report.c. Only PE 0 writes, and any of its threads may. Each text is one line. */
enum check_finding { CHECK_NOTE, CHECK_SLOW, CHECK_UNCHECKED, CHECK_FAILED, CHECK_FINDINGS };
void check_open_report(void);
void check_record(const char *format, ...) CHECK_FORMAT(1);                   /* in the report */
void check_say(const char *format, ...) CHECK_FORMAT(1);                      /* on the terminal too, with the time */
void check_find(enum check_finding, const char *format, ...) CHECK_FORMAT(2); /* for the summary */
double check_seconds_silent(void);                                            /* since the last line on the terminal */
/* Prints the findings and the verdict, once, and returns the exit status. */
int check_conclude(void);
struct check_size {
    char text[32];
};
struct check_size check_size(size_t bytes);

/* machine.c: runs isomem-info into a file meanwhile. The second call waits for it, but not for long. */
void check_start_describing(int descriptor);
const char *check_end_describing(void); /* null, or what went wrong */

/* watchdog.c: ends the job with a verdict on any error, and when the time is up. */
void check_start_watchdog(void);
double check_elapsed(void);
void check_doing(const char *format, ...) CHECK_FORMAT(1);
/* shmem_init and shmem_finalize, with the watchdog's part in them. */
void check_init(void);
void check_finalize(void);
/* Has isomem name a PE that stays away, before the watchdog would end the job with less to say. */
void check_limit_waits(void);
/* Until this is undone, a failure or a hang is NCCL's, and costs only the comparison. */
void check_blame_nccl(bool blames);

/* trial.c */
struct check_operation {
    const struct bench_operation *bench;
    bool needs_gpu, symmetric_only;
    bool is_timed; /* and not only checked */
};
enum { CHECK_OPERATIONS = 17, CHECK_MOST_METHODS = 16 };
extern const struct check_operation check_operations[CHECK_OPERATIONS]; /* the first is the allreduce */

struct check_trial {
    const struct check_operation *operation;
    const struct bench_device *device;
    size_t bytes;
    enum bench_buffers buffers;
    int method; /* an algorithm, or a product's path; 0 leaves it to the library */
    shmemx_dtype_t dtype;
    shmemx_op_t op;
    enum bench_place place;
    bool checks;
    int calls;                        /* in a timed sample; 0 for no timing */
    struct bench_buffer_pair of_nccl; /* if given, NCCL makes the call on these */
};

struct check_outcome {
    enum { CHECK_RAN, CHECK_REFUSED, CHECK_DROPPED } end;
    uint64_t wrong;
    double us;
    const char *ran;
};

static inline bool check_is_gpu(const struct bench_device *device) { return device->stream != SHMEMX_STREAM_HOST; }
/* Whether a phase takes the operation. */
bool check_takes(const struct check_operation *, const struct bench_device *, bool only_nvls);
/* Null past the last that may apply. */
const char *check_method_name(const struct check_trial *);
struct check_name {
    char text[160];
};
struct check_name check_name(const struct check_trial *);
/* Collective. Wrong results and a refused default become findings. */
struct check_outcome check_try(const struct check_trial *);
/* Collective. Buffers of at least that size, which last until they are released or larger ones are asked for. */
struct bench_buffer_pair check_buffers(const struct bench_device *, enum bench_buffers, size_t bytes);
void check_release_buffers(void);

/* budget.c. All are collective. A phase takes that share of the time that is left. */
void check_begin_phase(double share);
double check_seconds_left(void);
/* Drops the trial if the last one like it predicts that it would outlast the phase. */
struct check_outcome check_try_in_time(const struct check_trial *);
/* Says what was dropped in the phase. */
void check_note_dropped(enum check_finding, const char *what);

/* The phases. With `only_nvls` they take the allreduce alone, and its results only as the switch sums them. */
void check_first_results(const struct bench_device *, bool only_nvls);
void check_larger_results(const struct bench_device *, size_t most_bytes, bool only_nvls);
void check_rounding(const struct bench_device *);
void check_links(const struct bench_device *, const int *machines);
void check_defaults(const struct bench_device *, bool only_nvls);
void check_beside_nccl(const struct bench_device *);

/* rma.c */
extern const struct bench_operation check_put, check_get;
