/* The latency and bandwidth between two PEs, as their messages find them. One pair runs at a time. */
#include "check.h"
#include <math.h>
#include <stdlib.h>

enum { MOST_PAIRS = 120 /* all those of 16 PEs */, PROBE_BYTES = 256 << 10, MOST_BYTES = 32 << 20 };
enum { ECHOED_BYTES = 16, ROUND_TRIPS = 8 };

struct link {
    int from, to;
    double us, gb_per_s; /* the latter is that of the slower direction */
};

static int sender, receiver;
static bool is_echoed; /* for the latency */

static bool receives(void) { return shmem_my_pe() == receiver || (shmem_my_pe() == sender && is_echoed); }

static void plan(struct bench_case *c, size_t bytes) {
    bench_plan_whole(c, is_echoed ? ECHOED_BYTES : bytes);
    if (!receives())
        c->dest_bytes = 0;
}

static uint64_t count_wrong(const struct bench_case *c, unsigned seed) {
    return receives() ? bench_count_unlike_input(c, BENCH_ANY_VALUES, seed, sender) : 0;
}

static int call(struct bench_case *c) {
    cudaStream_t stream = c->device->stream;
    int code = SHMEMX_SUCCESS;
    if (shmem_my_pe() == sender) {
        if (!(code = shmemx_send(SHMEM_TEAM_WORLD, c->src, c->bytes, receiver, stream)) && is_echoed)
            code = shmemx_recv(SHMEM_TEAM_WORLD, c->dest, c->bytes, receiver, stream);
    } else if (shmem_my_pe() == receiver) {
        if (!(code = shmemx_recv(SHMEM_TEAM_WORLD, c->dest, c->bytes, sender, stream)) && is_echoed)
            code = shmemx_send(SHMEM_TEAM_WORLD, c->dest, c->bytes, sender, stream);
    } else if (c->device->call_empty) {
        code = c->device->call_empty(c);
    }
    if (code) /* not a refusal, which every PE would have to see */
        bench_fail("%s", shmemx_last_error());
    return code;
}

static double time_message(const struct bench_device *device, int from, int to, size_t bytes) {
    char name[64];
    snprintf(name, sizeof name, "message from PE %d to PE %d", from, to);
    const struct bench_operation message = {
        .name = name, .plan = plan, .fill_input = bench_fill_to_move, .count_wrong = count_wrong, .call = call};
    const struct check_operation operation = {.bench = &message};
    sender = from, receiver = to, is_echoed = bytes == ECHOED_BYTES;
    const struct check_trial trial = {
        &operation, device, bytes, .dtype = SHMEMX_INT64, .checks = true, .calls = is_echoed ? ROUND_TRIPS : 1};
    return check_try(&trial).us;
}

/* The size is what the link moves in the pair's share of the time. */
static void measure(const struct bench_device *device, struct link *link, double seconds) {
    enum { SHARES = 40 /* 16 messages, and a margin */ };
    const size_t most = check_options.most_bytes < MOST_BYTES ? check_options.most_bytes : MOST_BYTES;
    size_t bytes = most < PROBE_BYTES ? most : PROBE_BYTES;
    link->us = time_message(device, link->from, link->to, ECHOED_BYTES) / 2;
    double forth = time_message(device, link->from, link->to, bytes);
    const size_t probed = bytes;
    while (2 * bytes <= most && forth * 1e-6 * 2 * (double)bytes / (double)probed < seconds / SHARES)
        bytes *= 2;
    if (bytes > probed)
        forth = time_message(device, link->from, link->to, bytes);
    const double back = time_message(device, link->to, link->from, bytes);
    link->gb_per_s = (double)bytes / fmax(forth, back) / 1e3;
    check_record("  %5d %5d %11.2f %11.3f %11.3f %10s", link->from, link->to, link->us, (double)bytes / forth / 1e3,
                 (double)bytes / back / 1e3, check_size(bytes).text);
}

/* Neighbours come first, so that every PE is met even if time runs out. A large job gets a sample, spread over its PEs
 * and over distances of 1, 2, 4 and so on. */
static int choose_pairs(struct link *links) {
    const int pes = shmem_n_pes();
    int count = 0;
    if ((int64_t)pes * (pes - 1) / 2 <= MOST_PAIRS) {
        for (int distance = 1; distance < pes; distance++)
            for (int pe = 0; pe + distance < pes; pe++)
                links[count++] = (struct link){.from = pe, .to = pe + distance};
        return count;
    }
    int distances = 1;
    while (2 << distances <= pes)
        distances++;
    const int starts = pes / 2 < MOST_PAIRS / distances ? pes / 2 : MOST_PAIRS / distances;
    for (; count < starts * distances; count++) {
        const int pe = (int)((int64_t)(count / distances) * pes / starts);
        links[count] = (struct link){.from = pe, .to = (pe + (1 << count % distances)) % pes};
    }
    return count;
}

static int by_bandwidth(const void *a, const void *b) {
    const double x = ((const struct link *)a)->gb_per_s, y = ((const struct link *)b)->gb_per_s;
    return (x > y) - (x < y);
}

/* Unequal links may be how the machine is built, so they are only noted. */
static void summarize(const struct link *all, int count, const int *machines, bool between_machines) {
    const char *where = between_machines ? "between machines" : "within a machine";
    struct link links[MOST_PAIRS];
    double least_us = INFINITY, most_us = 0;
    int found = 0;
    for (const struct link *link = all; link < all + count; link++) {
        if ((machines[link->from] != machines[link->to]) != between_machines)
            continue;
        links[found++] = *link;
        least_us = fmin(least_us, link->us), most_us = fmax(most_us, link->us);
    }
    if (!found)
        return;
    qsort(links, (size_t)found, sizeof *links, by_bandwidth);
    check_say("Links %s, %d measured: %.1f to %.1f us, %.3g to %.3g GB/s", where, found, least_us, most_us,
              links[0].gb_per_s, links[found - 1].gb_per_s);
    if (links[0].gb_per_s < links[found / 2].gb_per_s / 2)
        check_find(CHECK_NOTE, "the slowest link %s, of PEs %d and %d, has %.3g GB/s, and the median %.3g", where,
                   links[0].from, links[0].to, links[0].gb_per_s, links[found / 2].gb_per_s);
}

void check_links(const struct bench_device *device, const int *machines) {
    struct link links[MOST_PAIRS];
    const int wanted = choose_pairs(links);
    int count = 0;
    if (wanted)
        check_record("\nLinks, by messages. The latency is half a round trip.\n  %5s %5s %11s %11s %11s %10s", "PE",
                     "PE", "latency(us)", "forth(GB/s)", "back(GB/s)", "size");
    for (double left; count < wanted && (left = check_seconds_left()) > 0; count++)
        measure(device, &links[count], left / (wanted - count));
    if (count < wanted)
        check_find(CHECK_NOTE, "%d of %d links were dropped to keep to the time. Raise --seconds for them",
                   wanted - count, wanted);
    summarize(links, count, machines, false);
    summarize(links, count, machines, true);
}
