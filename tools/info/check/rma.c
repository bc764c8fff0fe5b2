/* A put to the next PE and a get from the one before, each between two barriers. */
#include "check.h"

static int pe_at(int distance) { return (shmem_my_pe() + shmem_n_pes() + distance) % shmem_n_pes(); }

static uint64_t count_wrong(const struct bench_case *c, unsigned seed) {
    return bench_count_unlike_input(c, BENCH_ANY_VALUES, seed, pe_at(-1));
}

static int call(struct bench_case *c) {
    const bool puts = c->options->operation == &check_put;
    const int pe = pe_at(puts ? 1 : -1);
    cudaStream_t stream = c->device->stream;
    if (!check_is_gpu(c->device)) {
        shmem_barrier_all();
        (puts ? shmem_putmem : shmem_getmem)(c->dest, c->src, c->bytes, pe);
        shmem_barrier_all();
        return SHMEMX_SUCCESS;
    }
    int code = shmemx_barrier_all_on_stream(stream);
    if (!code)
        code = (puts ? shmemx_putmem_on_stream : shmemx_getmem_on_stream)(c->dest, c->src, c->bytes, pe, stream);
    return code ? code : shmemx_barrier_all_on_stream(stream);
}

#define STEPS                                                                                                          \
    .unused_flags = BENCH_TUNING_FLAGS, .plan = bench_plan_whole, .fill_input = bench_fill_to_move,                    \
    .count_wrong = count_wrong, .call = call

const struct bench_operation check_put = {.name = "put", STEPS};
const struct bench_operation check_get = {.name = "get", STEPS};
