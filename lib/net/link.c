#include "link.h"

#include "bootstrap/vitals.h"
#include "deferred.h"
#include "net.h"
#include "state.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_UNSENT = 128, MOST_AHEAD = 32 };

struct isomem_outgoing {
    struct isomem_outgoing *next;
    struct isomem_net_link *link;
    struct isomem_ticket *ticket;
    struct isomem_payload payload;
    struct isomem_header header;
    char copy[];
};

/* A message that came before its turn, or whose data must be fetched. */
struct incoming {
    struct incoming *next;
    struct isomem_net_link *link;
    struct isomem_header header;
    size_t bytes;
    void *offer;  /* until the fetch starts */
    void *data;   /* null until then */
    void *buffer; /* the same, if it is ours */
    bool complete;
    bool abandoned; /* by a lost link, while UCX still has it */
};

struct isomem_net_link {
    struct isomem_net *net;
    void *endpoint;
    uint32_t sent, handled;
    struct incoming *waiting;     /* by sequence */
    struct isomem_outgoing *held; /* until it is connected, newest first */
    struct isomem_net_link *next_busy, *next_put_off;
    bool busy, put_off, heard;
    bool connected, broken; /* as UCX has reported */
    char problem[80];       /* why it is about to be cut */
    atomic_bool used, lost;
    atomic_int unsent;
};

static int pe_of(const struct isomem_net_link *link) { return (int)(link - link->net->links); }

static void mark_busy(struct isomem_net_link *link) {
    struct isomem_net *net = link->net;
    if (!link->busy)
        link->next_busy = net->busy, net->busy = link;
    link->busy = true;
}

static void note_problem(void *token, const char *problem) {
    struct isomem_net_link *link = token;
    if (!link->problem[0])
        (void)snprintf(link->problem, sizeof link->problem, "%s", problem);
    mark_busy(link);
}

static void on_broken(void *token, const char *problem) {
    ((struct isomem_net_link *)token)->broken = true;
    note_problem(token, problem);
}

void isomem_link_cut(struct isomem_net *net, int pe, const char *why) { note_problem(&net->links[pe], why); }

static void on_sent(void *token, const char *problem) {
    struct isomem_outgoing *message = token;
    struct isomem_net_link *link = message->link;
    struct isomem_net *net = link->net;
    net->eventful |= message->ticket || isomem_link_is_congested(net, pe_of(link));
    if (problem)
        note_problem(link, problem);
    else if (message->ticket && !atomic_load(&link->lost))
        atomic_store_explicit(&message->ticket->done, true, memory_order_release);
    if (!problem && !link->connected) {
        link->connected = true;
        mark_busy(link);
    }
    atomic_fetch_sub_explicit(&link->unsent, 1, memory_order_relaxed);
    if (message->payload.keep == ISOMEM_ADOPT)
        free((void *)message->payload.data);
    free(message);
}

void isomem_link_queue(struct isomem_net *net, int pe, struct isomem_header header, struct isomem_payload payload,
                       struct isomem_ticket *ticket) {
    struct isomem_net_link *link = &net->links[pe];
    const size_t copied = payload.keep == ISOMEM_COPY ? payload.bytes : 0;
    struct isomem_outgoing *message = malloc(sizeof *message + copied);
    if (ticket)
        *ticket = (struct isomem_ticket){.pe = pe};
    if (!message) {
        note_problem(link, "this PE ran out of memory");
        if (payload.keep == ISOMEM_ADOPT)
            free((void *)payload.data);
        return;
    }
    header.secret = net->job->secret;
    header.from = (uint32_t)net->job->my_pe;
    header.sequence = header.kind > ISOMEM_MESSAGE_PONG ? link->sent++ : 0;
    *message = (struct isomem_outgoing){NULL, link, ticket, payload, header};
    if (copied)
        message->payload.data = memcpy(message->copy, payload.data, copied);
    atomic_fetch_add_explicit(&link->unsent, 1, memory_order_relaxed);
    *net->queue_end = message;
    net->queue_end = &message->next;
}

static void connect_link(struct isomem_net_link *link) {
    struct isomem_net *net = link->net;
    if (link->endpoint || link->problem[0])
        return;
    atomic_store(&link->used, true);
    const char *problem =
        net->ucx->connect(net->worker, net->addresses + net->stride * (size_t)pe_of(link), link, &link->endpoint);
    if (problem)
        note_problem(link, problem);
    else /* that it has been sent shows that the connection is made */
        isomem_link_queue(net, pe_of(link), (struct isomem_header){.kind = ISOMEM_MESSAGE_PONG},
                          (struct isomem_payload){0}, NULL);
}

static void release_held(struct isomem_net_link *link) {
    struct isomem_net *net = link->net;
    for (struct isomem_outgoing *message = NULL; (message = link->held);) {
        link->held = message->next;
        if (!net->queue)
            net->queue_end = &message->next;
        message->next = net->queue;
        net->queue = message;
    }
}

static void send_first_queued(struct isomem_net *net) {
    struct isomem_outgoing *message = net->queue;
    struct isomem_net_link *link = message->link;
    net->queue = message->next;
    if (!net->queue)
        net->queue_end = &net->queue;
    connect_link(link);
    if (link->problem[0]) {
        on_sent(message, link->problem);
    } else if (!link->connected && message->header.kind != ISOMEM_MESSAGE_PONG) {
        message->next = link->held;
        link->held = message;
    } else {
        net->ucx->send(net->worker, link->endpoint, &message->header, sizeof message->header, message->payload.data,
                       message->payload.bytes, message->payload.keep == ISOMEM_BORROW_FROM_GPU, message);
    }
}

static bool is_ready(struct isomem_net *net, const struct isomem_header *header) {
    const struct isomem_handler *handler = net->hooks->handlers[header->kind];
    return !handler->is_ready || handler->is_ready(net, header);
}

static void put_off(struct isomem_net_link *link) {
    struct isomem_net *net = link->net;
    if (link->put_off)
        return;
    link->put_off = true;
    link->next_put_off = net->put_off, net->put_off = link;
    isomem_net_thread_wake(net); /* no event of UCX's will tell when to go on */
}

static void resume_ready_links(struct isomem_net *net) {
    for (struct isomem_net_link **place = &net->put_off, *link = NULL; (link = *place);) {
        if (link->waiting && !is_ready(net, &link->waiting->header)) {
            place = &link->next_put_off;
        } else {
            *place = link->next_put_off;
            link->put_off = false;
            mark_busy(link);
        }
    }
}

static void handle(struct isomem_net_link *link, const struct isomem_header *header, const void *data, size_t bytes) {
    struct isomem_net *net = link->net;
    link->handled++;
    net->eventful = true;
    if (!net->hooks->handlers[header->kind]->take(net, header, data, bytes))
        note_problem(link, "one of its messages could not be carried out");
}

static bool keep_waiting(struct isomem_net_link *link, const struct isomem_header *header, void *data, size_t bytes,
                         bool offered) {
    struct incoming *message = malloc(sizeof *message);
    void *copy = offered ? NULL : malloc(bytes + 1);
    if (!message || (!offered && !copy)) {
        free(message), free(copy);
        note_problem(link, "this PE ran out of memory");
        return false;
    }
    struct incoming **place = &link->waiting;
    while (*place && (int32_t)((*place)->header.sequence - header->sequence) < 0)
        place = &(*place)->next;
    *message = (struct incoming){*place, link, *header, bytes, offered ? data : NULL, copy, copy, !offered, false};
    if (copy && bytes)
        memcpy(copy, data, bytes);
    *place = message;
    mark_busy(link);
    return true;
}

/* Anyone who reaches UCX's port can send to it; without the job's secret that has no effect. */
static bool on_arrival(void *owner, const void *unaligned, size_t header_bytes, void *data, size_t bytes,
                       bool offered) {
    struct isomem_net *net = owner;
    struct isomem_header header;
    if (header_bytes != sizeof header || !net->links)
        return false;
    memcpy(&header, unaligned, sizeof header);
    if (header.secret != net->job->secret || header.from >= (uint32_t)net->job->n_pes ||
        isomem_is_local(net->job, (int)header.from) || header.kind >= ISOMEM_MESSAGE_KINDS ||
        (header.kind > ISOMEM_MESSAGE_PONG && !net->hooks->handlers[header.kind]))
        return false;
    struct isomem_net_link *link = &net->links[header.from];
    link->heard = true;
    if (!link->endpoint)
        mark_busy(link); /* only an endpoint of our own tells us when the peer dies */
    if (header.kind == ISOMEM_MESSAGE_PING)
        isomem_link_queue(net, pe_of(link), (struct isomem_header){.kind = ISOMEM_MESSAGE_PONG},
                          (struct isomem_payload){0}, NULL);
    if (header.kind <= ISOMEM_MESSAGE_PONG || atomic_load(&link->lost))
        return false;
    if (offered || header.sequence != link->handled || !is_ready(net, &header))
        return keep_waiting(link, &header, data, bytes, offered);
    handle(link, &header, data, bytes);
    if (link->waiting)
        mark_busy(link);
    return false;
}

static void discard(struct incoming *message) {
    if (!isomem_spare_return(&message->link->net->spares, message->buffer))
        free(message->buffer);
    free(message);
}

static void on_fetched(void *token, const char *problem) {
    struct incoming *message = token;
    message->complete = true;
    if (message->abandoned) {
        discard(message);
    } else if (problem) {
        message->data = NULL;
        note_problem(message->link, problem);
    } else {
        mark_busy(message->link);
    }
}

static void start_fetch(struct incoming *message, struct isomem_landing landing) {
    struct isomem_net *net = message->link->net;
    void *offer = message->offer;
    message->offer = NULL;
    message->data = landing.address;
    net->ucx->fetch(net->worker, offer, landing.address, message->bytes, landing.on_gpu, message);
}

static void fetch_in_turn(struct incoming *message) {
    struct isomem_net *net = message->link->net;
    const struct isomem_handler *handler = net->hooks->handlers[message->header.kind];
    struct isomem_landing landing = {0};
    if (handler->place)
        landing = handler->place(net, &message->header, message->bytes);
    if (landing.address || (landing.address = message->buffer = isomem_spare_lend(&net->spares, message->bytes)) ||
        (landing.address = message->buffer = malloc(message->bytes)))
        start_fetch(message, landing);
    else
        note_problem(message->link, "this PE ran out of memory");
}

/* A fetch takes a round trip, in which the link would carry nothing. Messages are still taken in their order. */
static void fetch_ahead(struct isomem_net_link *link) {
    struct isomem_net *net = link->net;
    uint32_t unplaced_kinds = 0, ahead = 0;
    for (struct incoming *message = link->waiting;
         message && message->header.sequence == link->handled + ahead && ahead < MOST_AHEAD && !link->problem[0];
         message = message->next, ahead++) {
        const struct isomem_handler *handler = net->hooks->handlers[message->header.kind];
        const uint32_t kind = 1U << message->header.kind;
        struct isomem_landing landing = {0};
        if (message->offer && handler->place_ahead &&
            handler->place_ahead(net, &message->header, message->bytes, !(unplaced_kinds & kind), &landing) &&
            (landing.address || (landing.address = message->buffer = isomem_spare_lend(&net->spares, message->bytes))))
            start_fetch(message, landing);
        if (message->offer || message->buffer)
            unplaced_kinds |= kind;
    }
}

static void handle_waiting(struct isomem_net_link *link) {
    struct isomem_net *net = link->net;
    for (struct incoming *message = NULL; (message = link->waiting) && message->header.sequence == link->handled;) {
        if (!is_ready(net, &message->header)) {
            put_off(link);
            return;
        }
        if (message->offer && !link->problem[0])
            fetch_in_turn(message);
        if (!message->complete || !message->data)
            return;
        link->waiting = message->next;
        handle(link, &message->header, message->data, message->bytes);
        discard(message);
    }
}

static void hang_up(struct isomem_net_link *link) {
    struct isomem_net *net = link->net;
    if (!link->problem[0])
        (void)snprintf(link->problem, sizeof link->problem, "closed");
    for (struct incoming *message = NULL; (message = link->waiting);) {
        link->waiting = message->next;
        if (message->offer)
            net->ucx->decline(net->worker, message->offer);
        if (message->offer || message->complete)
            discard(message);
        else
            message->abandoned = true;
    }
    release_held(link);
    /* Closing a connection that is half made trips an assertion in UCX 1.13. It holds none of the program's data. */
    if (link->endpoint && (link->connected || link->broken)) {
        net->ucx->disconnect(link->endpoint);
        link->endpoint = NULL;
    }
}

/* What the peer said before it went is handled first, since that may be its farewell. */
static void serve_first_busy(struct isomem_net *net) {
    struct isomem_net_link *link = net->busy;
    net->busy = link->next_busy;
    link->busy = false;
    connect_link(link);
    if (link->connected)
        release_held(link);
    handle_waiting(link);
    fetch_ahead(link);
    if (!link->problem[0])
        return;
    hang_up(link);
    if (atomic_load(&link->lost))
        return;
    isomem_net_forget_requests(net, pe_of(link));
    isomem_net_note_cut(net, pe_of(link), link->problem);
    atomic_store(&link->lost, true);
}

static bool do_deferred_work(struct isomem_net *net) {
    const bool any = net->queue || net->busy;
    while (net->queue || net->busy)
        net->queue ? send_first_queued(net) : serve_first_busy(net);
    return any;
}

/* The new holder then finds the links as if the deferred calls had been made in their turn. */
static void catch_up(struct isomem_net *net) {
    if (!atomic_load(&net->deferred_calls))
        return;
    isomem_net_run_deferred(net);
    (void)do_deferred_work(net);
}

void isomem_links_lock(struct isomem_net *net) {
    pthread_mutex_lock(&net->lock);
    catch_up(net);
}

bool isomem_links_try_lock(struct isomem_net *net) {
    if (pthread_mutex_trylock(&net->lock) != 0)
        return false;
    catch_up(net);
    return true;
}

void isomem_links_unlock(struct isomem_net *net) {
    (void)do_deferred_work(net);
    const bool rings = net->eventful && net->open;
    net->eventful = false;
    pthread_mutex_unlock(&net->lock);
    if (rings)
        isomem_bell_ring(isomem_machine_bell(net->job));
}

void isomem_link_send(struct isomem_net *net, int pe, struct isomem_header header, struct isomem_payload payload,
                      struct isomem_ticket *ticket) {
    isomem_links_lock(net);
    isomem_link_queue(net, pe, header, payload, ticket);
    isomem_links_unlock(net);
}

bool isomem_links_progress(struct isomem_net *net) {
    const bool moved = net->open && net->ucx->progress(net->worker);
    resume_ready_links(net);
    return do_deferred_work(net) || moved;
}

bool isomem_links_may_sleep(struct isomem_net *net) { return !net->put_off && net->ucx->may_sleep(net->worker); }

bool isomem_link_was_heard(struct isomem_net *net, int pe) {
    const bool heard = net->links[pe].heard;
    net->links[pe].heard = false;
    return heard;
}

bool isomem_link_is_used(struct isomem_net *net, int pe) { return atomic_load(&net->links[pe].used); }

bool isomem_link_is_lost(struct isomem_net *net, int pe) { return atomic_load(&net->links[pe].lost); }

bool isomem_link_is_congested(struct isomem_net *net, int pe) {
    return atomic_load_explicit(&net->links[pe].unsent, memory_order_relaxed) > MOST_UNSENT &&
           !isomem_link_is_lost(net, pe);
}

static void (*leave)(void);

static void on_exit_of_process(void) {
    if (leave)
        leave();
}

const struct isomem_ucx_events isomem_link_events = {on_arrival, on_sent, on_fetched, on_broken, on_exit_of_process};

bool isomem_links_open(struct isomem_net *net, char *addresses, size_t stride) {
    leave = net->hooks->leave;
    net->addresses = addresses;
    net->stride = stride;
    net->queue_end = &net->queue;
    net->links = calloc((size_t)net->job->n_pes, sizeof *net->links);
    for (int pe = 0; net->links && pe < net->job->n_pes; pe++)
        net->links[pe].net = net;
    return net->open = net->links;
}

bool isomem_links_disconnect(struct isomem_net *net, bool orderly) {
    enum { MOST_TURNS = 1000 };
    bool all_closed = true;
    isomem_links_lock(net);
    for (int pe = 0; net->links && pe < net->job->n_pes; pe++) {
        atomic_store(&net->links[pe].lost, true);
        hang_up(&net->links[pe]);
        all_closed &= !net->links[pe].endpoint;
    }
    for (int turn = 0; orderly && turn < MOST_TURNS && isomem_links_progress(net); turn++) {
    }
    net->open = false;
    isomem_links_unlock(net);
    return all_closed;
}

void isomem_links_close(struct isomem_net *net) {
    isomem_spares_free(&net->spares);
    free(net->links);
    free(net->addresses);
}
