/* The small things that every operation needs. */
#include "bench.h"
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

void (*bench_on_failure)(const char *message);

void bench_fail(const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (bench_on_failure)
        bench_on_failure(message);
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
