/* Messages on the CPU. */
#include "work.h"
#include <pthread.h>
#include <stdlib.h>

#define WORLD SHMEM_TEAM_WORLD
#define HOST SHMEMX_STREAM_HOST

enum { LONG_BYTES = (1 << 20) + 3 };

static size_t size_of(int from, int to, int turn) {
    const int seed = 1 + from + MAX_PES * (to + MAX_PES * turn);
    uint64_t state = (uint64_t)seed;
    const uint64_t random = (next_random(&state), next_random(&state));
    return random % 300000 >> (random >> 59);
}

/* More than a GPU's launch takes, in an order that would deadlock if it were kept. */
static void check_all_with_all(void) {
    enum { TURNS = 40 };
    static shmemx_message_t sends[TURNS * MAX_PES], recvs[TURNS * MAX_PES];
    const int count = TURNS * pes;
    for (int index = 0; index < count; index++) {
        const int to = index / TURNS, from = index % pes;
        sends[index] = (shmemx_message_t){NULL, size_of(me, to, index % TURNS), to};
        recvs[index] = (shmemx_message_t){NULL, size_of(from, me, index / pes), from};
        sends[index].buffer = malloc(sends[index].bytes + 1), recvs[index].buffer = malloc(recvs[index].bytes + 1);
        CHECK(sends[index].buffer && recvs[index].buffer);
        fill_with_noise(sends[index].buffer, sends[index].bytes, (uint64_t)me + MAX_PES * (uint64_t)(index % TURNS));
    }
    CHECK(shmemx_exchange(WORLD, sends, (size_t)count, recvs, (size_t)count, HOST) == 0);
    for (int index = 0; index < count; index++) {
        CHECK(holds_noise(recvs[index].buffer, recvs[index].bytes,
                          (uint64_t)recvs[index].pe + MAX_PES * (uint64_t)(index / pes)));
        free(sends[index].buffer), free(recvs[index].buffer);
    }
}

static char out[LONG_BYTES], in[LONG_BYTES];

static void *send_right(void *code) {
    *(int *)code = shmemx_send(WORLD, out, sizeof out, right, HOST);
    return NULL;
}

static void check_two_threads(void) {
    pthread_t sender;
    int code = -1;
    fill_with_noise(out, sizeof out, (uint64_t)me);
    CHECK(pthread_create(&sender, NULL, send_right, &code) == 0);
    CHECK(shmemx_recv(WORLD, in, sizeof in, left, HOST) == 0 && holds_noise(in, sizeof in, (uint64_t)left));
    CHECK(pthread_join(sender, NULL) == 0 && code == 0);
}

/* Only the first and the last PE take part, and a collective lies between the send and its receive. */
static void check_buffered(void) {
    const shmemx_message_options_t options = {sizeof options, .buffered = 1};
    char word[] = "sent", found[sizeof word] = "";
    CHECK(me ||
          shmemx_exchange_ex(WORLD, &(shmemx_message_t){word, sizeof word, pes - 1}, 1, NULL, 0, HOST, &options) == 0);
    word[0] = 'l';
    shmem_barrier_all();
    CHECK(me < pes - 1 || (shmemx_recv(WORLD, found, sizeof found, 0, HOST) == 0 && strcmp(found, "sent") == 0));
}

static void check_probe(void) {
    const shmemx_message_options_t options = {sizeof options, .buffered = 1};
    shmemx_probe_t found = SHMEMX_PROBE_LEFT;
    int number = me;
    CHECK(shmemx_probe(WORLD, left, &found) == 0 && found == SHMEMX_PROBE_NOTHING);
    shmem_barrier_all();
    CHECK(shmemx_exchange_ex(WORLD, &(shmemx_message_t){&number, sizeof number, right}, 1, NULL, 0, HOST, &options) ==
          0);
    while (found == SHMEMX_PROBE_NOTHING)
        CHECK(shmemx_probe(WORLD, left, &found) == 0);
    CHECK(found == SHMEMX_PROBE_MESSAGE);
    CHECK(shmemx_recv(WORLD, &number, sizeof number, left, HOST) == 0 && number == left);
    CHECK(shmemx_probe(WORLD, left, &found) == 0 && found == SHMEMX_PROBE_NOTHING);
    CHECK_ERROR(shmemx_probe(WORLD, pes, &found), "pe is");
    CHECK_ERROR(shmemx_probe(WORLD, 0, NULL), "found is null");
    shmem_barrier_all();
}

/* A ring's words have 15 bits of its count of steps. */
static void check_wrap(void) {
    enum { BATCH = 1000 };
    static int numbers[2][BATCH];
    static shmemx_message_t messages[2][BATCH];
    for (int first = 0; first < 1 << 15 && me < 2; first += BATCH) {
        for (int index = 0; index < BATCH; index++) {
            numbers[0][index] = first + index;
            for (int side = 0; side < 2; side++)
                messages[side][index] = (shmemx_message_t){&numbers[side][index], sizeof(int), me};
        }
        CHECK(shmemx_exchange(WORLD, messages[0], BATCH, messages[1], BATCH, HOST) == 0);
        CHECK(memcmp(numbers[0], numbers[1], sizeof *numbers) == 0);
    }
}

void test_messages(void) {
    static const size_t sizes[] = {LONG_BYTES, 0, 1, 7, 4096, 65537, 1 << 17, 3, 1 << 19};
    for (size_t index = 0; index < LENGTH(sizes); index++)
        CHECK(pass_round_ring(WORLD, sizes[index]) == 0);
    check_all_with_all();
    check_two_threads();
    check_buffered();
    check_probe();
    check_wrap();
    CHECK_ERROR(shmemx_send(WORLD, out, 1, pes, HOST), "pe is");
    CHECK_ERROR(shmemx_recv(WORLD, NULL, 1, 0, HOST), "dest is null");
    shmem_team_t backwards = SHMEM_TEAM_INVALID;
    CHECK(shmemx_team_split(WORLD, 0, -me, &backwards) == 0 && shmem_team_my_pe(backwards) == pes - 1 - me);
    expect_working(backwards);
    shmem_team_destroy(backwards);
}
