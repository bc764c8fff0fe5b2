/* The start and the end of a run: its device, its peer and its files. */
#include "bench.h"
#include "nccl.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>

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
    if (options->peer) {
        const char *obstacle = bench_nccl_load(report.device, options->peer);
        if (obstacle)
            bench_fail("--compare: %s", obstacle);
        bench_nccl_connect();
        report.peer_name = bench_nccl.name;
    }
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
