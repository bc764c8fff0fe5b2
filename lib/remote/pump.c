#include "pump.h"

#include "coll/host/batch.h"
#include "net/net.h"
#include <stdlib.h>

enum { FIRST_TOPIC = 2 }; /* after those of the CPU's collectives */

struct channel {
    uint64_t exchange, exchanges;
    bool has_sent;
    struct isomem_batch batches[ISOMEM_SLOT_AREAS];
};

struct isomem_pump {
    struct isomem_team *lane;
    struct isomem_round_signature signature;
    const struct isomem_schedule *schedule;
    struct channel channels[ISOMEM_MOST_NET_CHANNELS];
};

static void close_batches(struct isomem_pump *pump) {
    for (int index = 0; index < ISOMEM_MOST_NET_CHANNELS; index++)
        for (int area = 0; area < ISOMEM_SLOT_AREAS; area++)
            isomem_batch_close(&pump->channels[index].batches[area]);
}

struct isomem_pump *isomem_pump_create(struct isomem_team *lane) {
    struct isomem_pump *pump = calloc(1, sizeof *pump);
    if (!pump)
        return NULL;
    pump->lane = lane;
    pump->signature.call = "shmemx_gpu_init";
    int code = SHMEMX_SUCCESS;
    for (int index = 0; index < ISOMEM_MOST_NET_CHANNELS; index++)
        for (int area = 0; area < ISOMEM_SLOT_AREAS && !code; area++)
            code = isomem_batch_open(&pump->channels[index].batches[area], lane, &pump->signature, lane->size);
    if (code)
        isomem_pump_destroy(pump);
    return code ? NULL : pump;
}

void isomem_pump_destroy(struct isomem_pump *pump) {
    if (pump)
        close_batches(pump);
    free(pump);
}

void isomem_pump_begin(struct isomem_pump *pump, const struct isomem_round_signature *signature,
                       const struct isomem_schedule *schedule) {
    pump->signature = *signature;
    pump->schedule = schedule;
    for (struct channel *channel = pump->channels; channel < pump->channels + schedule->channels; channel++)
        channel->exchange = 0, channel->exchanges = 1, channel->has_sent = false;
}

static uint64_t *word_of(const struct isomem_pump *pump, int index) {
    return &((struct isomem_channel_word *)pump->lane->owner->gpu->remote->control.host)[index].asks;
}

static bool asks(const struct isomem_pump *pump, int index) {
    return __atomic_load_n(word_of(pump, index), __ATOMIC_ACQUIRE);
}

static char *slot_of(const struct isomem_pump *pump, int index, uint32_t area, int slot) {
    return pump->lane->owner->gpu->remote->staging.host +
           isomem_slot_offset(&pump->schedule->set->view, (uint32_t)index, area, (uint32_t)slot);
}

/* A PE has room for a partner's next exchange once it sends this one, and the partner must not run further ahead. So
 * where there is no data to tell it that, a byte does. The call's round does the same for the first two. */
static size_t message_bytes(const struct isomem_pump *pump, int index, uint64_t exchange, int from, int to) {
    const struct isomem_schedule *schedule = pump->schedule;
    const size_t bytes = schedule->bytes(schedule, index, exchange, from, to);
    return bytes ? bytes
                 : exchange > 0 && exchange + 1 < pump->channels[index].exchanges &&
                       schedule->bytes(schedule, index, exchange + 1, to, from);
}

static void expect(struct isomem_pump *pump, int index, uint64_t exchange) {
    const struct isomem_channel_set *set = pump->schedule->set;
    struct channel *channel = &pump->channels[index];
    for (int slot = 0; slot < set->partner_count && exchange < channel->exchanges; slot++)
        isomem_batch_receive(&channel->batches[exchange % 2], set->partners[slot], FIRST_TOPIC + index,
                             slot_of(pump, index, exchange % 2, slot),
                             message_bytes(pump, index, exchange, set->partners[slot], pump->lane->my_rank));
}

void isomem_pump_expect(struct isomem_pump *pump) {
    for (int index = 0; index < pump->schedule->channels; index++) {
        pump->channels[index].exchanges = pump->schedule->exchanges(pump->schedule, index);
        expect(pump, index, 0);
        expect(pump, index, 1);
    }
}

/* A block that asks has read the last exchange's in slots. PEs start at different partners, to spread the load. */
static void send_exchange(struct isomem_pump *pump, int index) {
    const struct isomem_schedule *schedule = pump->schedule;
    const struct isomem_channel_set *set = schedule->set;
    struct channel *channel = &pump->channels[index];
    const int me = pump->lane->my_rank;
    const bool multicasts = schedule->multicasts && schedule->multicasts(schedule, channel->exchange);
    if (channel->exchange > 0)
        expect(pump, index, channel->exchange + 1);
    for (int step = 0; step < set->partner_count; step++) {
        const int slot = (me + step) % set->partner_count;
        isomem_batch_send(&channel->batches[ISOMEM_OUT_SLOTS], set->partners[slot], FIRST_TOPIC + index,
                          slot_of(pump, index, ISOMEM_OUT_SLOTS, multicasts ? 0 : slot),
                          message_bytes(pump, index, channel->exchange, me, set->partners[slot]));
    }
    channel->has_sent = true;
}

/* The wait is short, since only the round can name a PE that disagrees or stays away. */
void isomem_pump_send_early(struct isomem_pump *pump) {
    static const double patience_seconds = 2e-4;
    for (struct isomem_backoff backoff = {.job = pump->lane->job}; !asks(pump, 0);) {
        if (backoff.waited.seconds > patience_seconds)
            return;
        if (!isomem_backoff_spin(&backoff))
            isomem_backoff_rest(&backoff, NULL);
    }
    send_exchange(pump, 0);
}

static const struct isomem_ticket *pending(struct channel *channel) {
    const struct isomem_ticket *ticket = isomem_batch_pending(&channel->batches[channel->exchange % 2]);
    return ticket ? ticket : isomem_batch_pending(&channel->batches[ISOMEM_OUT_SLOTS]);
}

/* A send can take as long as a block needs for its chunk, so all that can be answered is before each. Returns whether
 * anything happened. */
static bool take_turn(struct isomem_pump *pump, int *open) {
    bool any = false;
    int next = -1;
    for (int index = 0; index < pump->schedule->channels; index++) {
        struct channel *channel = &pump->channels[index];
        if (channel->has_sent && !pending(channel)) {
            channel->has_sent = false;
            *open -= ++channel->exchange == channel->exchanges;
            __atomic_store_n(word_of(pump, index), 0, __ATOMIC_RELEASE);
            any = true;
        } else if (!channel->has_sent && channel->exchange < channel->exchanges && asks(pump, index) &&
                   (next < 0 || channel->exchange < pump->channels[next].exchange)) {
            next = index;
        }
    }
    if (next < 0)
        return any;
    send_exchange(pump, next);
    (void)isomem_net_poll(pump->lane->job->net); /* or a run of sends would wake the progress thread */
    return true;
}

/* A kernel that waits for its machine's other members has a deadline of its own, and knows more. */
static int check_wait(struct isomem_pump *pump, double seconds) {
    static const double extra_seconds = 8;
    struct isomem_team *lane = pump->lane;
    for (struct channel *channel = pump->channels; channel < pump->channels + pump->schedule->channels; channel++) {
        const struct isomem_ticket *ticket = channel->has_sent ? pending(channel) : NULL;
        if (ticket)
            return isomem_batch_check_wait(channel->batches, ticket, seconds);
    }
    const int code = isomem_team_check(lane);
    if (code || lane->timeout == 0 || seconds < 2 * lane->timeout + extra_seconds)
        return code;
    return isomem_team_raise(
        lane, SHMEMX_ERROR_TIMEOUT, pump->signature.call,
        "timed out on team %s: every PE made the call, but this PE's kernel has not gone on for %.0f s", lane->name,
        seconds);
}

int isomem_pump_finish(struct isomem_pump *pump, int code) {
    const struct isomem_backoff fresh = {.job = pump->lane->job};
    struct isomem_backoff backoff = fresh;
    for (int open = pump->schedule->channels; open && !code;) {
        if (take_turn(pump, &open)) {
            backoff = fresh;
        } else if (!isomem_backoff_spin(&backoff)) {
            isomem_backoff_rest(&backoff, NULL);
            code = check_wait(pump, backoff.waited.seconds);
        }
    }
    if (code) {
        /* Closing waits for the sends, which may take until a link is given up. The kernel must not. */
        isomem_team_raise_last_error(pump->lane, code);
        close_batches(pump);
    }
    return code;
}
