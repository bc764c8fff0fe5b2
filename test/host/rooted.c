/* Broadcast, alltoall, reduce, sums with a factor, and groups of calls, on the CPU. */
#include "work.h"
#include <stdlib.h>

#define WORLD SHMEM_TEAM_WORLD
#define HOST SHMEMX_STREAM_HOST

static void check_broadcast(size_t bytes, int root, bool in_place) {
    char *dest = calloc(bytes + 2, 1), *src = me != root ? NULL : in_place ? dest + 1 : malloc(bytes + 1);
    CHECK(dest && (src || me != root));
    fill_with_noise(src, src ? bytes : 0, bytes);
    CHECK(shmemx_broadcast(WORLD, dest + 1, src, bytes, root, HOST) == 0);
    CHECK(holds_noise(dest + 1, bytes, bytes) && dest[0] == 0 && dest[bytes + 1] == 0);
    free(in_place ? NULL : src), free(dest);
}

static void check_alltoall(size_t bytes) {
    const size_t whole = bytes * (size_t)pes;
    char *dest = calloc(whole + 2, 1), *src = malloc(whole + 1);
    CHECK(dest && src);
    for (int pe = 0; pe < pes; pe++)
        fill_with_noise(src + (size_t)pe * bytes, bytes, (size_t)me * MAX_PES + (size_t)pe);
    CHECK(shmemx_alltoall(WORLD, dest + 1, src, bytes, HOST) == 0);
    for (int pe = 0; pe < pes; pe++)
        CHECK(holds_noise(dest + 1 + (size_t)pe * bytes, bytes, (size_t)pe * MAX_PES + (size_t)me));
    CHECK(dest[0] == 0 && dest[whole + 1] == 0);
    free(src), free(dest);
}

/* The values round differently in another order, so only an allreduce's own bits will do. */
static void check_reduce(size_t count, int root, bool in_place) {
    float *src = calloc(3 * (count + 1), sizeof *src), *all = src + count + 1, *dest = in_place ? src : all + count + 1;
    uint64_t state = (uint64_t)me + count + 1;
    CHECK(src);
    for (size_t index = 0; index < count; index++)
        src[index] = (float)(next_random(&state) % 1000003) / (float)(1 + next_random(&state) % 1009);
    CHECK(shmemx_allreduce(WORLD, all, src, count, SHMEMX_FLOAT32, SHMEMX_SUM, HOST) == 0);
    const float first = dest[0];
    CHECK(shmemx_reduce(WORLD, dest, src, count, SHMEMX_FLOAT32, SHMEMX_SUM, root, HOST) == 0);
    CHECK(me == root ? memcmp((char *)dest, (char *)all, (count + 1) * sizeof *dest) == 0 : dest[0] == first);
    free(src);
}

static void check_factors(void) {
    enum { COUNT = 3001 };
    static double src[MAX_PES * COUNT], dest[3][COUNT];
    const double factor = 0.5 * (me + 1), factors = 0.25 * pes * (pes + 1);
    const shmemx_options_t options = {.size = sizeof options, .factor = &factor};
    for (int index = 0; index < pes * COUNT; index++)
        src[index] = index;
    CHECK(shmemx_allreduce_ex(WORLD, dest[0], src, COUNT, SHMEMX_FLOAT64, SHMEMX_SUM, HOST, &options, NULL) == 0);
    CHECK(shmemx_reduce_ex(WORLD, dest[1], src, COUNT, SHMEMX_FLOAT64, SHMEMX_SUM, 0, HOST, &options, NULL) == 0);
    CHECK(shmemx_reduce_scatter_ex(WORLD, dest[2], src, COUNT, SHMEMX_FLOAT64, SHMEMX_SUM, HOST, &options, NULL) == 0);
    for (int index = 0; index < COUNT; index++) {
        CHECK(src[index] == index && dest[0][index] == index * factors && dest[1][index] == (me ? 0 : index * factors));
        CHECK(dest[2][index] == (me * COUNT + index) * factors);
    }
}

static void check_group(void) {
    int mine = me + 1, parts[MAX_PES], most = 0, part = 0, all[MAX_PES] = {0}, last = 0, least = 0;
    for (int pe = 0; pe < pes; pe++)
        parts[pe] = pe;
    shmemx_call_t calls[] = {{SHMEMX_CALL_ALLREDUCE, &most, &mine, 1, SHMEMX_INT32, SHMEMX_MAX, 0, NULL},
                             {SHMEMX_CALL_REDUCE_SCATTER, &part, parts, 1, SHMEMX_INT32, SHMEMX_SUM, 0, NULL},
                             {SHMEMX_CALL_ALLGATHER, all, &mine, 1, SHMEMX_INT32, SHMEMX_SUM, 0, NULL},
                             {SHMEMX_CALL_BROADCAST, &last, &mine, 1, SHMEMX_INT32, SHMEMX_SUM, pes - 1, NULL},
                             {SHMEMX_CALL_REDUCE, &least, &mine, 1, SHMEMX_INT32, SHMEMX_MIN, pes, NULL}};
    CHECK_ERROR(shmemx_group(WORLD, calls, LENGTH(calls), HOST), "in calls[4]: root is");
    CHECK(most == 0);
    calls[4].root = 0;
    CHECK(shmemx_group(WORLD, calls, LENGTH(calls), HOST) == 0);
    CHECK(most == pes && part == me * pes && all[0] == 1 && all[pes - 1] == pes && last == pes && least == !me);
}

void test_rooted(void) {
    static const size_t counts[] = {700001, 0, 1, 7, 1023, 70000};
    for (size_t index = 0; index < 2 * LENGTH(counts); index++) {
        check_broadcast(counts[index / 2] * 3, (int)index % pes, index % 2);
        check_reduce(counts[index / 2], (int)(index + 1) % pes, index % 2);
    }
    for (size_t index = 0; index < LENGTH(counts); index++)
        check_alltoall(counts[index]);
    check_factors();
    check_group();
}
