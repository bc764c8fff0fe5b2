/* isomem-bench: checks an operation, then times it. */
#include "bench.h"
#include <stdlib.h>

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
