#include "relay.h"

#include "control_area.h"
#include "control_block.h"
#include "layout.h"
#include "net/deferred.h"
#include "net/link.h"
#include "net/net.h"
#include "net/requests.h"
#include "net/state.h"
#include <stdio.h>
#include <string.h>

/* A header's details are the lane and one of these. Its values are the forwarder's slot and generation, and two more.
 */
enum { POST_STAGE, POST_WHOLE };  /* the round, and where in it the data goes */
enum { NEWS_FAILURE, NEWS_LEFT }; /* the error */

struct wire_post {
    struct isomem_signature signature;
    char call[sizeof((struct isomem_post *)0)->call];
    char data[ISOMEM_POST_BYTES];
};

/* Fills in which team it is for, and returns the PE to send it to. */
static int address(const struct isomem_team *team, int machine, struct isomem_header *header) {
    const int forwarder = isomem_forwarder(team->layout, team->my_rank, machine);
    header->details[0] = (uint8_t)team->lane;
    header->values[0] = (uint64_t)team->layout->positions[forwarder].slot;
    header->values[1] = team->layout->positions[forwarder].generation;
    return team->pes[forwarder];
}

static void queue(const struct isomem_team *team, int machine, struct isomem_header header,
                  struct isomem_payload payload) {
    const int pe = address(team, machine, &header);
    isomem_link_queue(team->job->net, pe, header, payload, NULL);
}

static void queue_post(const struct isomem_team *team, int machine, struct wire_post *wire) {
    const struct isomem_layout *layout = team->layout;
    const struct isomem_control_block *control = team->members[team->my_rank].control;
    const struct isomem_reach *reach = &team->reach;
    size_t start = 0, bytes = reach->bytes;
    if (reach->block) {
        start = (size_t)layout->ranks[layout->starts[machine]] * reach->block;
        bytes = (size_t)(layout->ranks[layout->starts[machine + 1] - 1] + 1) * reach->block - start;
    }
    struct isomem_header header = {.kind = ISOMEM_MESSAGE_POST, .values = {0, 0, team->round, start}};
    if (reach->staged && bytes) {
        header.details[1] = POST_STAGE;
        queue(team, machine, header,
              (struct isomem_payload){control->stages[team->round % 2] + start, bytes, ISOMEM_BORROW});
    }
    if (reach->staged)
        header.values[3] = start = bytes = 0;
    memcpy(wire->data, control->posts[team->round % ISOMEM_POSTS].data + start, bytes);
    header.details[1] = POST_WHOLE;
    queue(team, machine, header, (struct isomem_payload){wire, offsetof(struct wire_post, data) + bytes, ISOMEM_COPY});
}

void isomem_relay_post(const struct isomem_team *team) {
    const struct isomem_post *post = &team->members[team->my_rank].control->posts[team->round % ISOMEM_POSTS];
    struct wire_post wire;
    wire.signature = post->signature;
    memcpy(wire.call, post->call, sizeof wire.call);
    isomem_links_lock(team->job->net);
    for (int step = 1; step < team->layout->machines; step++)
        queue_post(team, (team->layout->my_machine + step) % team->layout->machines, &wire);
    isomem_links_unlock(team->job->net);
}

/* It may be sent after its team has gone. */
struct news {
    int pe;
    struct isomem_header header;
    char text[ISOMEM_MESSAGE_BYTES];
};

static void queue_news(struct isomem_net *net, const void *argument) {
    const struct news *news = argument;
    isomem_link_queue(net, news->pe, news->header, (struct isomem_payload){news->text, strlen(news->text), ISOMEM_COPY},
                      NULL);
}

static void send_news(const struct isomem_team *team, uint8_t kind, int code, const char *text) {
    struct news news = {
        .header = {.kind = ISOMEM_MESSAGE_TEAM_NEWS, .details = {0, kind}, .values = {0, 0, (uint64_t)code}}};
    (void)snprintf(news.text, sizeof news.text, "%s", text);
    for (int machine = 0; machine < team->layout->machines; machine++) {
        if (machine == team->layout->my_machine)
            continue;
        news.pe = address(team, machine, &news.header);
        isomem_net_defer(team->job->net, queue_news, &news, sizeof news);
    }
}

void isomem_relay_failure(const struct isomem_team *team) {
    const struct isomem_control_block *control = team->members[team->my_rank].control;
    send_news(team, NEWS_FAILURE, control->error, control->message);
}

void isomem_relay_drain(const struct isomem_team *team) {
    if (!team->staged && !isomem_lane_of(team, ISOMEM_LANE_GPU)->staged)
        return;
    isomem_links_lock(team->job->net);
    for (int machine = 0; machine < team->layout->machines; machine++)
        if (machine != team->layout->my_machine)
            isomem_net_note_unconfirmed(team->job->net,
                                        team->pes[isomem_forwarder(team->layout, team->my_rank, machine)]);
    isomem_links_unlock(team->job->net);
    (void)isomem_net_flush(team->job->net, 0);
}

void isomem_relay_departure(const struct isomem_team *team) { send_news(team, NEWS_LEFT, 0, ""); }

/* Null for a team that is gone. */
static struct isomem_control_block *mirror_for(struct isomem_net *net, const struct isomem_header *header, int lane) {
    const struct isomem_job *job = net->job;
    if (header->values[0] >= (uint64_t)isomem_control_slots(job) ||
        (lane != ISOMEM_LANE_HOST && lane != ISOMEM_LANE_GPU))
        return NULL;
    const int slot = (int)header->values[0];
    return atomic_load(&isomem_control_block_of(job, job->my_pe, slot)->generation) == header->values[1]
               ? isomem_mirror_of(job, job->my_pe, slot, lane, (int)header->from)
               : NULL;
}

static bool fits(uint64_t start, size_t bytes, size_t room) { return start <= room && bytes <= room - start; }

static struct isomem_landing place_post(struct isomem_net *net, const struct isomem_header *header, size_t bytes) {
    struct isomem_control_block *mirror = mirror_for(net, header, header->details[0]);
    if (!mirror || header->details[1] != POST_STAGE || !fits(header->values[3], bytes, ISOMEM_STAGE_BYTES))
        return (struct isomem_landing){0};
    return (struct isomem_landing){mirror->stages[header->values[2] % 2] + header->values[3], false};
}

static bool take_post(struct isomem_net *net, const struct isomem_header *header, const void *data, size_t bytes) {
    const size_t head = offsetof(struct wire_post, data);
    struct isomem_control_block *mirror = mirror_for(net, header, header->details[0]);
    if (!mirror)
        return true;
    if (header->details[1] == POST_STAGE) {
        void *place = place_post(net, header, bytes).address;
        if (place && place != data)
            memcpy(place, data, bytes);
        return place;
    }
    if (bytes < head || !fits(header->values[3], bytes - head, ISOMEM_POST_BYTES))
        return false;
    struct isomem_post *post = &mirror->posts[header->values[2] % ISOMEM_POSTS];
    const char *wire = data;
    memcpy(&post->signature, wire + offsetof(struct wire_post, signature), sizeof post->signature);
    memcpy(post->call, wire + offsetof(struct wire_post, call), sizeof post->call - 1);
    memcpy(post->data + header->values[3], wire + head, bytes - head);
    atomic_store_explicit(&post->round, header->values[2], memory_order_release);
    return true;
}

static bool take_news(struct isomem_net *net, const struct isomem_header *header, const void *data, size_t bytes) {
    struct isomem_control_block *mirror = mirror_for(net, header, ISOMEM_LANE_HOST);
    if (!mirror || bytes >= sizeof mirror->message)
        return !mirror;
    if (header->details[1] == NEWS_LEFT) {
        atomic_store(&mirror->left, 1);
        atomic_store(&mirror_for(net, header, ISOMEM_LANE_GPU)->left, 1);
        isomem_peers_alert(net->job);
        return true;
    }
    mirror->error = (int)header->values[2];
    if (bytes)
        memcpy(mirror->message, data, bytes);
    atomic_store(&mirror->failed_generation, 1);
    isomem_peers_alert(net->job);
    return true;
}

const struct isomem_handler isomem_net_on_post = {.place = place_post, .take = take_post},
                            isomem_net_on_team_news = {.take = take_news};
