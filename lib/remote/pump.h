/* The host's side of channel_layout.h: the team's thread sends and receives for whichever channel asks. */
#pragma once
#include "remote.h"

/* The exchanges of one call. Two PEs work out the same `bytes` for what passes between them. */
struct isomem_schedule {
    const struct isomem_channel_set *set;
    int channels;
    uint64_t (*exchanges)(const struct isomem_schedule *schedule, int channel); /* at least 1 */
    size_t (*bytes)(const struct isomem_schedule *schedule, int channel, uint64_t exchange, int from, int to);
    /* May be null. Whether every partner gets the first out slot, and not its own. */
    bool (*multicasts)(const struct isomem_schedule *schedule, uint64_t exchange);
};

/* Null without memory. */
struct isomem_pump *isomem_pump_create(struct isomem_team *lane);
void isomem_pump_destroy(struct isomem_pump *pump);

void isomem_pump_begin(struct isomem_pump *pump, const struct isomem_round_signature *signature,
                       const struct isomem_schedule *schedule);

/* Makes room for each channel's first two exchanges. Data that comes before this costs two more copies. */
void isomem_pump_expect(struct isomem_pump *pump);

/* Optional, between the post of a round and its wait: if the first channel asks soon, sends its first exchange. */
void isomem_pump_send_early(struct isomem_pump *pump);

/* Unless `code` is an error, serves the channels to their ends; the PEs must have agreed on the call. Returns the
 * team's error, and leaves no slot in use. */
int isomem_pump_finish(struct isomem_pump *pump, int code);
