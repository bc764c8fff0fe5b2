/* A batch of messages between the members of a team, within a collective whose signatures have been compared. */
#pragma once
#include "net/send_receive.h"
#include "team/round.h"

struct isomem_batch {
    struct isomem_team *team;
    const struct isomem_round_signature *signature;
    struct isomem_batch_item *items;
    int count;
};

/* For up to `room` messages at a time. Lack of memory is raised on the team. */
int isomem_batch_open(struct isomem_batch *batch, struct isomem_team *team,
                      const struct isomem_round_signature *signature, int room);

/* Also after an error, and on a zeroed batch: from then on no buffer is in use. */
void isomem_batch_close(struct isomem_batch *batch);

/* Neither does anything for 0 bytes. Messages of one topic between two ranks are matched in order. */
void isomem_batch_send(struct isomem_batch *batch, int rank, int topic, const void *data, size_t bytes);
void isomem_batch_receive(struct isomem_batch *batch, int rank, int topic, void *buffer, size_t bytes);

/* Null once all of them are done, which empties the batch. It does not wait. */
const struct isomem_ticket *isomem_batch_pending(struct isomem_batch *batch);

/* For a caller that has waited so long for such a ticket. Returns the team's error, which may be this timeout. */
int isomem_batch_check_wait(const struct isomem_batch *batch, const struct isomem_ticket *ticket, double seconds);

/* Waits for all of them, and empties the batch. Returns the team's error. */
int isomem_batch_await(struct isomem_batch *batch);
