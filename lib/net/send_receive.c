#include "send_receive.h"

#include "net.h"
#include "requests.h"
#include "state.h"
#include <stdlib.h>
#include <string.h>

static bool matches(const struct isomem_receive *receive, int pe, struct isomem_tag tag, size_t bytes) {
    return receive->ticket.pe == pe && receive->tag.team == tag.team && receive->tag.topic == tag.topic &&
           receive->bytes == bytes;
}

/* The link to the first match, or else to the end. */
static struct isomem_receive **find(struct isomem_receive **list, int pe, struct isomem_tag tag, size_t bytes) {
    while (*list && !matches(*list, pe, tag, bytes))
        list = &(*list)->next;
    return list;
}

static void append(struct isomem_receive **list, struct isomem_receive *receive) {
    while (*list)
        list = &(*list)->next;
    *list = receive;
}

static struct isomem_tag tag_of(const struct isomem_header *header) {
    return (struct isomem_tag){header->values[0], header->values[1]};
}

void isomem_net_send(struct isomem_net *net, int pe, struct isomem_tag tag, struct isomem_payload payload,
                     struct isomem_ticket *ticket) {
    const struct isomem_header header = {.kind = ISOMEM_MESSAGE_SEND, .values = {tag.team, tag.topic}};
    isomem_link_send(net, pe, header, payload, ticket);
}

void isomem_net_receive(struct isomem_net *net, struct isomem_receive *receive, int pe, struct isomem_tag tag,
                        void *buffer, size_t bytes) {
    *receive = (struct isomem_receive){.tag = tag, .buffer = buffer, .bytes = bytes, .ticket.pe = pe};
    isomem_links_lock(net);
    struct isomem_receive **link = find(&net->kept, pe, tag, bytes), *early = *link;
    if (early)
        *link = early->next;
    else
        append(&net->expected, receive);
    isomem_links_unlock(net);
    if (!early)
        return;
    if (bytes)
        memcpy(buffer, early->buffer, bytes);
    free(early);
    atomic_store(&receive->ticket.done, true);
}

static struct isomem_landing place_send(struct isomem_net *net, const struct isomem_header *header, size_t bytes) {
    struct isomem_receive *receive = *find(&net->expected, (int)header->from, tag_of(header), bytes);
    while (receive && receive->landing)
        receive = *find(&receive->next, (int)header->from, tag_of(header), bytes);
    if (receive)
        receive->landing = true;
    return (struct isomem_landing){receive ? receive->buffer : NULL, false};
}

/* An earlier message with no place yet may be the one that a receive is for. One that is not expected yet may be by
 * its turn, which saves a copy. */
static bool place_send_ahead(struct isomem_net *net, const struct isomem_header *header, size_t bytes, bool all_placed,
                             struct isomem_landing *landing) {
    if (all_placed)
        *landing = place_send(net, header, bytes);
    return landing->address;
}

static bool take_send(struct isomem_net *net, const struct isomem_header *header, const void *data, size_t bytes) {
    struct isomem_receive **link = find(&net->expected, (int)header->from, tag_of(header), bytes), *receive = *link;
    if (receive) {
        *link = receive->next;
    } else if ((receive = malloc(sizeof *receive + bytes))) {
        *receive = (struct isomem_receive){NULL, tag_of(header), receive + 1, bytes, false, {(int)header->from, 0}};
        append(&net->kept, receive);
    } else {
        return false;
    }
    if (bytes && data != receive->buffer)
        memcpy(receive->buffer, data, bytes);
    atomic_store_explicit(&receive->ticket.done, true, memory_order_release);
    return true;
}

const struct isomem_handler isomem_net_on_send = {
    .place = place_send, .take = take_send, .place_ahead = place_send_ahead};

void isomem_net_cancel(struct isomem_net *net, struct isomem_receive *receive) {
    if (atomic_load(&receive->ticket.done))
        return;
    isomem_links_lock(net);
    if (receive->landing) {
        isomem_links_unlock(net);
        (void)isomem_ticket_await(net, &receive->ticket);
        isomem_links_lock(net);
    }
    struct isomem_receive **link = &net->expected;
    while (*link && *link != receive)
        link = &(*link)->next;
    if (*link)
        *link = receive->next;
    isomem_links_unlock(net);
}

static void drop_kept(struct isomem_net *net, const uint64_t *team) {
    for (struct isomem_receive **link = &net->kept, *receive = NULL; (receive = *link);) {
        if (team && receive->tag.team != *team) {
            link = &receive->next;
        } else {
            *link = receive->next;
            free(receive);
        }
    }
}

void isomem_net_drop_unexpected(struct isomem_net *net, uint64_t team) {
    isomem_links_lock(net);
    drop_kept(net, &team);
    isomem_links_unlock(net);
}

void isomem_net_receives_close(struct isomem_net *net) { drop_kept(net, NULL); }
