/* Bad counts, mismatches and a missing PE in the CPU's allgather, reduce-scatter and alltoallv. */
#include "launch.h"
#include <stdlib.h>

#define HOST SHMEMX_STREAM_HOST

enum { PES = 3, EACH = 50, CAPACITY = PES * EACH, UNTOUCHED = 0x5a5a5a5a };

static int32_t dest[CAPACITY + 1], source[CAPACITY];

struct exchange {
    int64_t send_counts[PES], send_offsets[PES], dest_offsets[PES];
    size_t capacity, elem_bytes;
    const void *src;
    bool packed;
    size_t src_capacity;
};

static const struct exchange sound = {{EACH, EACH, EACH},
                                      {0, EACH, EACH + EACH},
                                      {EACH + EACH, EACH, 0},
                                      CAPACITY,
                                      sizeof *dest,
                                      source,
                                      false,
                                      CAPACITY};

static int alltoallv(shmem_team_t team, struct exchange x) {
    int64_t counts[PES] = {-1, -1, -1};
    const shmemx_options_t options = {.size = sizeof options, .src_capacity = x.src_capacity};
    int code = shmemx_alltoallv_ex(team, dest, x.capacity, counts, NULL, x.src, x.send_counts, x.send_offsets,
                                   x.elem_bytes, HOST, x.packed ? NULL : x.dest_offsets, &options, NULL);
    CHECK(counts[0] == (code ? -1 : EACH));
    return code;
}

static void note_latest(int code, shmem_team_t team, const char *message, void *context) {
    (void)message, (void)context;
    handled.code = code;
    handled.team = team;
    handled.calls++;
}

/* In reverse order, so that a message must name the PE and not its rank. */
static shmem_team_t fresh_team(void) {
    shmem_team_t team = SHMEM_TEAM_INVALID;
    handled.calls = 0; /* not later: the other PEs can find a mismatch without this one, whose handler then runs */
    CHECK(shmemx_team_from_pes(SHMEM_TEAM_WORLD, (int[]){2, 1, 0}, PES, &team) == 0);
    for (size_t index = 0; index < LENGTH(dest); index++)
        dest[index] = UNTOUCHED;
    return team;
}

static void expect_failure(shmem_team_t team, int code, int expected, const char *text) {
    CHECK_ERROR(code, text);
    CHECK(code == expected && handled.calls == 1 && handled.code == code && handled.team == team);
    CHECK(dest[0] == UNTOUCHED && memcmp(dest, dest + 1, sizeof dest - sizeof *dest) == 0);
    CHECK(shmemx_allgather(team, dest, source, 4, HOST) == code);
    meet_outside();
    shmem_team_destroy(team);
    CHECK(alltoallv(SHMEM_TEAM_WORLD, sound) == 0);
}

/* PE 0 makes the change. */
#define EXPECT_AFTER(packs, change, expected, text)                                                                    \
    do {                                                                                                               \
        struct exchange x = sound;                                                                                     \
        shmem_team_t team = fresh_team();                                                                              \
        x.packed = packs;                                                                                              \
        if (me == 0)                                                                                                   \
            (change);                                                                                                  \
        expect_failure(team, alltoallv(team, x), expected, text);                                                      \
    } while (false)

static void pass_bad_numbers(void) {
    const int invalid = SHMEMX_ERROR_INVALID_ARGUMENT;
    CHECK(shmemx_set_error_handler(note_latest, NULL) == 0);
    join_all();
    EXPECT_AFTER(true, x.capacity--, invalid, "on PE 0: dest_capacity is 149, and 150 elements");
    EXPECT_AFTER(true, x.send_counts[1] = -77, invalid, "on PE 0: send_counts[1] is -77");
    EXPECT_AFTER(true, x.send_counts[0] = INT64_MAX, invalid, "on PE 0: send_counts[0] is 9223372036854775807");
    EXPECT_AFTER(true, x.send_counts[0]++, invalid, "on PE 2: dest_capacity is 150, and 151 elements");
    EXPECT_AFTER(true, x.src_capacity--, invalid,
                 "on PE 0: its part for rank 2 ends at element 150 of src, which has 149");
    EXPECT_AFTER(true, x.send_offsets[2] = -5, invalid, "on PE 0: send_offsets[2] is -5");
    EXPECT_AFTER(true, x.src = NULL, invalid, "on PE 0: src is null, and send_counts[0] is 50");
    EXPECT_AFTER(false, x.dest_offsets[2] = -9, invalid, "on PE 0: dest_offsets[2] is -9");
    EXPECT_AFTER(false, x.dest_offsets[0]++, invalid, "which is 101, need 151");
    EXPECT_AFTER(false, x.dest_offsets[2]++, invalid, "overlap the 50 at dest_offsets[2], which is 1");
    shmem_finalize();
}

static void test_bad_numbers(void) { expect_success(PES, pass_bad_numbers); }

static void disagree(void) {
    const int mismatch = SHMEMX_ERROR_MISMATCH;
    CHECK(shmemx_set_error_handler(note_latest, NULL) == 0);
    join_all();
    EXPECT_AFTER(true, x.elem_bytes = 2, mismatch, "PE 0 has shmemx_alltoallv_ex(elem_bytes 2,");
    EXPECT_AFTER(true, x.packed = false, mismatch, "PE 0 has shmemx_alltoallv_ex(elem_bytes 4, dest_offsets given)");
    shmem_team_t team = fresh_team();
    expect_failure(team, shmemx_allgather(team, dest, source, me ? 8 : 0, HOST), mismatch,
                   "PE 0 has shmemx_allgather(bytes_per_pe 0)");
    team = fresh_team();
    expect_failure(team, shmemx_reduce_scatter(team, dest, source, 4, SHMEMX_INT32, me ? SHMEMX_SUM : SHMEMX_MAX, HOST),
                   mismatch, "PE 0 has shmemx_reduce_scatter(nelems_per_pe 4, dtype int32, op max)");
    team = fresh_team();
    expect_failure(team,
                   me ? shmemx_allreduce(team, dest, source, 4, SHMEMX_INT32, SHMEMX_SUM, HOST)
                      : shmemx_reduce_scatter(team, dest, source, 4, SHMEMX_INT32, SHMEMX_SUM, HOST),
                   mismatch, "PE 0 has shmemx_reduce_scatter");
    team = fresh_team();
    expect_failure(team, me ? alltoallv(team, sound) : shmemx_allgather(team, dest, source, 4, HOST), mismatch,
                   "PE 0 has shmemx_allgather");
    shmem_finalize();
}

static void test_mismatches(void) { expect_success(PES, disagree); }

static void stay_away(void) {
    CHECK(setenv("SHMEMX_TIMEOUT", "1", 1) == 0);
    CHECK(shmemx_set_error_handler(note_latest, NULL) == 0);
    join_all();
    shmem_team_t team = fresh_team();
    if (me != 0) {
        CHECK_ERROR(alltoallv(team, sound), "missing PE 0");
        CHECK(handled.code == SHMEMX_ERROR_TIMEOUT && dest[0] == UNTOUCHED);
    }
    meet_outside();
    shmem_finalize();
}

static void test_missing_pe(void) { expect_success(PES, stay_away); }

int main(int argc, char **argv) {
    static const struct test_case cases[] = {
        {"bad-numbers", test_bad_numbers}, {"mismatches", test_mismatches}, {"missing-pe", test_missing_pe}};
    return run_cases(argc, argv, cases, LENGTH(cases));
}
