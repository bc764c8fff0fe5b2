/* A link to each PE of another machine. It connects on first use, and its messages are handled in the order in which
 * they were sent. The receiver takes every message at once, so a send always ends: it completes, or the link is lost.
 */
#pragma once
#include "ucx_plugin.h"
#include <stdatomic.h>
#include <stdint.h>

struct isomem_job;
struct isomem_net;

enum isomem_message_kind {
    ISOMEM_MESSAGE_PING, /* these two overtake the others */
    ISOMEM_MESSAGE_PONG,
    ISOMEM_MESSAGE_REPLY,
    ISOMEM_MESSAGE_SEND,
    ISOMEM_MESSAGE_PE_NEWS,
    ISOMEM_MESSAGE_PUT, /* the layers above handle those from here on */
    ISOMEM_MESSAGE_GET,
    ISOMEM_MESSAGE_ATOMIC,
    ISOMEM_MESSAGE_FLUSH,
    ISOMEM_MESSAGE_POST,
    ISOMEM_MESSAGE_TEAM_NEWS,
    ISOMEM_MESSAGE_RING,
    ISOMEM_MESSAGE_KINDS
};

struct isomem_header {
    uint64_t secret; /* of the job; the link fills in this and the next two */
    uint32_t from;
    uint32_t sequence;
    uint8_t kind;
    uint8_t details[7]; /* these and the values mean what the kind says */
    uint64_t values[4];
};

struct isomem_landing {
    void *address; /* null for a buffer of the link's */
    bool on_gpu;
};

/* These run with the links locked, on any thread, and never wait. */
struct isomem_handler {
    /* May be null. While it gives false the message, and those behind it on its link, are put off. */
    bool (*is_ready)(struct isomem_net *net, const struct isomem_header *header);
    /* Where a large message's data should go. May be null. If it names a place, `take` gets that as `data`. */
    struct isomem_landing (*place)(struct isomem_net *net, const struct isomem_header *header, size_t bytes);
    /* False for a message that makes no sense, which ends the link. */
    bool (*take)(struct isomem_net *net, const struct isomem_header *header, const void *data, size_t bytes);
    /* May be null. In place of `place`: whether the data can be fetched while earlier messages are still to be taken.
     * `all_placed` if those of its kind have all had a place named. */
    bool (*place_ahead)(struct isomem_net *net, const struct isomem_header *header, size_t bytes, bool all_placed,
                        struct isomem_landing *landing);
};

extern const struct isomem_handler isomem_net_on_reply, isomem_net_on_send, isomem_net_on_pe_news;

/* What the network needs of the layers above it, and gets at its start. */
struct isomem_net_hooks {
    const struct isomem_handler *handlers[ISOMEM_MESSAGE_KINDS]; /* null for a kind that the job never sends */
    void (*leave)(void);                                         /* at exit, before UCX is unloaded */
    void (*start_queued)(const struct isomem_job *job); /* waits until what kernels have queued has been started */
    void (*raise)(int code);                            /* raises shmemx_last_error() on the world */
    bool (*name_gpu)(const char *call, char *bus_id, int bytes); /* false if the program has not chosen one yet */
};

/* Something that is under way on a link. Once the link is lost, nothing touches it any more. */
struct isomem_ticket {
    int pe;
    atomic_bool done;
};

enum isomem_keep {
    ISOMEM_COPY,   /* the link copies the data */
    ISOMEM_BORROW, /* the data stays where it is until the ticket is done, or a later message has been answered */
    ISOMEM_BORROW_FROM_GPU,
    ISOMEM_ADOPT, /* the link frees the data */
};

struct isomem_payload {
    const void *data;
    size_t bytes;
    enum isomem_keep keep;
};

/* Up to this much, a copy costs less than waiting for the send. */
#define ISOMEM_COPIED_BYTES ((size_t)8192)

/* `addresses`, which the links keep and free, holds one for each PE, `stride` bytes apart. */
bool isomem_links_open(struct isomem_net *net, char *addresses, size_t stride);
bool isomem_links_disconnect(struct isomem_net *net, bool orderly); /* returns whether none was half made */
void isomem_links_close(struct isomem_net *net);
extern const struct isomem_ucx_events isomem_link_events;

void isomem_links_lock(struct isomem_net *net);
bool isomem_links_try_lock(struct isomem_net *net);
void isomem_links_unlock(struct isomem_net *net); /* sends what has been queued */

/* These need the lock. A message for a lost link is dropped. The ticket may be null. */
void isomem_link_queue(struct isomem_net *net, int pe, struct isomem_header header, struct isomem_payload payload,
                       struct isomem_ticket *ticket);
bool isomem_links_progress(struct isomem_net *net);
bool isomem_links_may_sleep(struct isomem_net *net);
void isomem_link_cut(struct isomem_net *net, int pe, const char *why);
bool isomem_link_was_heard(struct isomem_net *net, int pe); /* since this was last asked */

/* These do not. */
void isomem_link_send(struct isomem_net *net, int pe, struct isomem_header header, struct isomem_payload payload,
                      struct isomem_ticket *ticket);
bool isomem_link_is_used(struct isomem_net *net, int pe);
bool isomem_link_is_lost(struct isomem_net *net, int pe);
bool isomem_link_is_congested(struct isomem_net *net, int pe);

/* What the links call, with the lock held, as one is lost. */
void isomem_net_forget_requests(struct isomem_net *net, int pe);
void isomem_net_note_cut(struct isomem_net *net, int pe, const char *why);
