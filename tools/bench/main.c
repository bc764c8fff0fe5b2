/* isomem-bench: checks an operation, then times it. */
#include "bench.h"
#include "nccl.h"
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

const struct bench_operation *const bench_operations[] = {
    &bench_allreduce,
    &bench_allgather,
    &bench_reduce_scatter,
    &bench_alltoallv,
    &bench_skewed_alltoallv,
    &bench_alltoall,
    &bench_broadcast,
    &bench_reduce,
    &bench_sendrecv,
    &bench_allreduce_group,
    &bench_team_create,
    &bench_moe,
    &bench_allreduce_rmsnorm,
    &bench_gemm_allreduce,
    &bench_allgather_gemm,
    &bench_gemm_reduce_scatter,
    &bench_host,
    NULL,
};

void bench_fail(const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fflush(stdout);
    fprintf(stderr, "isomem-bench: %s\n", message);
    shmem_global_exit(EXIT_FAILURE);
    abort();
}

void *bench_calloc(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        bench_fail("out of host memory, asking for %zu times %zu bytes", count, size);
    return memory;
}

double bench_seconds(void) {
    struct timespec now;
    if (clock_gettime(CLOCK_MONOTONIC, &now))
        bench_fail("clock_gettime: %s", strerror(errno));
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void bench_combine(void *values, size_t count, shmemx_dtype_t dtype, shmemx_op_t op) {
    if (shmemx_allreduce(SHMEM_TEAM_WORLD, values, values, count, dtype, op, SHMEMX_STREAM_HOST) != SHMEMX_SUCCESS)
        bench_fail("%s", shmemx_last_error());
}

void bench_call(struct bench_case *c, int times) {
    for (int i = 0; i < times; i++)
        if (c->call(c) != SHMEMX_SUCCESS)
            bench_fail("%s", shmemx_last_error());
}

/* The first option that the CPU cannot honour, or null. */
static const char *option_needing_gpu(const struct bench_options *options) {
    if (options->where == BENCH_GPU)
        return "--device gpu";
    if (options->peer)
        return "--compare";
    if (options->overhead)
        return "--overhead";
    return options->spaced ? "--spaced" : NULL;
}

static const struct bench_device *open_device(const struct bench_options *options) {
    const struct bench_device *gpu = options->where == BENCH_CPU ? NULL : bench_open_gpu();
    if (gpu)
        return gpu;
    if (option_needing_gpu(options))
        bench_fail("%s needs a GPU on every PE and a build with nvcc; isomem-info tells what is missing",
                   option_needing_gpu(options));
    return bench_open_cpu();
}

/* Fails before the run rather than after it, and leaves an existing file as it is. */
static void require_writable(const char *path) {
    FILE *file = fopen(path, "a");
    if (!file || fclose(file))
        bench_fail("cannot write %s: %s", path, strerror(errno));
}

void bench_write_file(const char *path, void (*write)(FILE *, const struct bench_report *),
                      const struct bench_report *report) {
    FILE *file = path ? fopen(path, "w") : stdout;
    if (file)
        write(file, report);
    if (!file || fflush(file) || ferror(file) || (path && fclose(file)))
        bench_fail("cannot write %s: %s", path ? path : "the output", strerror(errno));
}

struct bench_report bench_open_report(const struct bench_options *options) {
    const bool reports = shmem_my_pe() == 0;
    struct bench_report report = {.options = options, .device = open_device(options)};
    if (options->peer)
        report.peer_name = bench_nccl_open(report.device, options->peer);
    if (reports && options->json_path)
        require_writable(options->json_path);
    if (reports && options->plot_path)
        require_writable(options->plot_path);
    return report;
}

int bench_close_report(const struct bench_report *report, void (*write_json)(FILE *, const struct bench_report *)) {
    const struct bench_options *options = report->options;
    const bool reports = shmem_my_pe() == 0;
    if (reports && options->json)
        bench_write_file(options->json_path, write_json, report);
    if (reports && options->plot_path)
        bench_write_file(options->plot_path, bench_write_plot, report);
    if (reports && report->wrong)
        fprintf(stderr, "isomem-bench: wrong results\n");
    else if (reports && !report->row_count)
        fprintf(stderr, "isomem-bench: every combination was refused\n");
    if (options->peer)
        bench_nccl_close();
    return report->wrong || !report->row_count ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run(const struct bench_options *options) {
    const bool reports = shmem_my_pe() == 0;
    FILE *table = reports && (!options->json || options->json_path) ? stdout : NULL;
    struct bench_report report = bench_open_report(options);
    if (table)
        bench_print_header(table, &report);
    bench_sweep(&report, table);
    if (table)
        bench_write_file(NULL, bench_print_footer, &report);
    const int status = bench_close_report(&report, bench_write_json);
    free(report.rows);
    return status;
}

int main(int argc, char **argv) {
    static struct bench_options options;
    bench_parse(argc, argv, &options);
    shmem_init();
    if (options.root >= shmem_n_pes())
        bench_fail("--root is %d, allowed: a PE in 0..%d", options.root, shmem_n_pes() - 1);
    const int status = (options.operation->run ? options.operation->run : run)(&options);
    shmem_finalize();
    return status;
}
