#include "batch.h"

#include "core/job.h"
#include "net/requests.h"
#include <stdlib.h>

struct isomem_batch_item {
    bool incoming;
    struct isomem_receive receive; /* of one that goes out, only the ticket is used */
};

int isomem_batch_open(struct isomem_batch *batch, struct isomem_team *team,
                      const struct isomem_round_signature *signature, int room) {
    *batch = (struct isomem_batch){team, signature, calloc((size_t)room, sizeof *batch->items), 0};
    return batch->items ? SHMEMX_SUCCESS : isomem_team_out_of_memory(team, signature->call);
}

void isomem_batch_close(struct isomem_batch *batch) {
    for (struct isomem_batch_item *item = batch->items; batch->count; item++, batch->count--) {
        if (item->incoming)
            isomem_net_cancel(batch->team->job->net, &item->receive);
        else
            (void)isomem_ticket_await(batch->team->job->net, &item->receive.ticket);
    }
    free(batch->items);
    batch->items = NULL;
}

static struct isomem_tag tag_of(const struct isomem_batch *batch, int topic) {
    return (struct isomem_tag){batch->team->order, (uint64_t)(1 + batch->team->lane) << 32 | (uint32_t)topic};
}

void isomem_batch_send(struct isomem_batch *batch, int rank, int topic, const void *data, size_t bytes) {
    if (!bytes)
        return;
    struct isomem_batch_item *item = &batch->items[batch->count++];
    item->incoming = false;
    isomem_net_send(batch->team->job->net, batch->team->pes[rank], tag_of(batch, topic),
                    (struct isomem_payload){data, bytes, ISOMEM_BORROW}, &item->receive.ticket);
}

void isomem_batch_receive(struct isomem_batch *batch, int rank, int topic, void *buffer, size_t bytes) {
    if (!bytes)
        return;
    struct isomem_batch_item *item = &batch->items[batch->count++];
    item->incoming = true;
    isomem_net_receive(batch->team->job->net, &item->receive, batch->team->pes[rank], tag_of(batch, topic), buffer,
                       bytes);
}

const struct isomem_ticket *isomem_batch_pending(struct isomem_batch *batch) {
    for (int index = 0; index < batch->count; index++)
        if (!atomic_load_explicit(&batch->items[index].receive.ticket.done, memory_order_acquire))
            return &batch->items[index].receive.ticket;
    batch->count = 0;
    return NULL;
}

/* The watcher raises a lost PE on the team. */
int isomem_batch_check_wait(const struct isomem_batch *batch, const struct isomem_ticket *ticket, double seconds) {
    struct isomem_team *team = batch->team;
    const double timeout = isomem_round_has_deadline(team, batch->signature->call) ? team->timeout : 0;
    const int code = isomem_team_check(team);
    if (code || timeout == 0 || seconds <= timeout)
        return code;
    return isomem_team_raise(team, SHMEMX_ERROR_TIMEOUT, batch->signature->call,
                             "timed out after %g s (%s) on team %s: every PE made the call, but "
                             "data to or from PE %d on %s did not arrive",
                             timeout, isomem_timeout_source(team), team->name, ticket->pe,
                             isomem_host_of(team->job, ticket->pe));
}

static int await_ticket(const struct isomem_batch *batch, const struct isomem_ticket *ticket) {
    int code = SHMEMX_SUCCESS;
    for (struct isomem_backoff backoff = {.job = batch->team->job};
         !code && !atomic_load_explicit(&ticket->done, memory_order_acquire);) {
        if (isomem_backoff_spin(&backoff))
            continue;
        isomem_backoff_rest(&backoff, NULL);
        code = isomem_batch_check_wait(batch, ticket, backoff.waited.seconds);
    }
    return code;
}

int isomem_batch_await(struct isomem_batch *batch) {
    for (int index = 0; index < batch->count; index++) {
        const int code = await_ticket(batch, &batch->items[index].receive.ticket);
        if (code)
            return code;
    }
    batch->count = 0;
    return SHMEMX_SUCCESS;
}
