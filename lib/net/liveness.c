/* How a PE's end reaches the other machines. The PEs of a machine share what they know of a remote PE, so it is enough
 * to tell one of them.
 *
 * Each PE watches the PEs that it has talked to, and the next remote PE in the world's order. So some PE notices a
 * death or a cut link, with no need for a link between each two. */
#include "deferred.h"
#include "net.h"
#include "requests.h"
#include "state.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double beat_seconds = 0.25;
static const int beats_per_ping = 4;
/* A loaded machine may keep a thread from running for a while. */
static const double least_silence_seconds = 3;
static const double farewell_seconds = 1;

bool isomem_net_liveness_open(struct isomem_net *net) {
    net->silent_beats = calloc((size_t)net->job->n_pes, sizeof *net->silent_beats);
    net->machine_told = calloc((size_t)net->job->n_pes, sizeof *net->machine_told);
    return net->silent_beats && net->machine_told;
}

void isomem_net_liveness_close(struct isomem_net *net) { free(net->silent_beats), free(net->machine_told); }

static bool is_running(struct isomem_net *net, int pe) {
    const struct isomem_vitals *vitals = isomem_vitals_of(net->job, pe);
    return atomic_load(&vitals->life) == ISOMEM_RUNNING && !atomic_load(&vitals->hung_up);
}

static bool is_linked(struct isomem_net *net, int pe) {
    return isomem_link_is_used(net, pe) && !isomem_link_is_lost(net, pe);
}

static bool can_be_linked(struct isomem_net *net, int pe) {
    return !isomem_is_local(net->job, pe) && !isomem_link_is_lost(net, pe) &&
           (is_running(net, pe) || atomic_load(&isomem_vitals_of(net->job, pe)->life) == ISOMEM_GLOBAL_EXIT);
}

/* ISOMEM_RUNNING stands for a PE that went without a word. */
static void tell_machines(struct isomem_net *net, int subject, enum isomem_life life, int exit_status,
                          const char *words) {
    const struct isomem_header header = {.kind = ISOMEM_MESSAGE_PE_NEWS,
                                         .values = {(uint64_t)subject, life, (uint64_t)exit_status}};
    const struct isomem_payload payload = {words, strnlen(words, ISOMEM_MESSAGE_BYTES - 1), ISOMEM_COPY};
    memset(net->machine_told, 0, (size_t)net->job->n_pes * sizeof *net->machine_told);
    /* After a finalize the others are leaving too, and only those with a link need to know why it closes. */
    for (int pass = 0; pass < (life == ISOMEM_FINALIZED ? 1 : 2); pass++) {
        for (int pe = 0; pe < net->job->n_pes; pe++) {
            bool *told = &net->machine_told[net->job->peers[pe].machine];
            if (pass == 0 ? !is_linked(net, pe) : *told || !can_be_linked(net, pe))
                continue;
            *told |= pe != subject && !atomic_load(&isomem_vitals_of(net->job, pe)->hung_up);
            isomem_link_queue(net, pe, header, payload, NULL);
            if (life != ISOMEM_RUNNING)
                isomem_net_note_unconfirmed(net, pe);
        }
    }
}

void isomem_net_announce(struct isomem_net *net, enum isomem_life life, int exit_status, const char *last_words) {
    /* The thread that holds the lock may be stuck in CUDA, and this PE must still end. */
    for (double end = isomem_now() + farewell_seconds; !isomem_links_try_lock(net); isomem_sleep(1e-4))
        if (isomem_now() > end)
            return;
    const bool is_clean = life == ISOMEM_FINALIZED || (life == ISOMEM_EXITED && exit_status == 0);
    const bool orderly = is_clean && !(net->job->alone && atomic_load(&net->job->troubled));
    for (int pe = 0; pe < net->job->n_pes; pe++)
        if (is_linked(net, pe))
            isomem_net_note_unconfirmed(net, pe);
    isomem_links_unlock(net);
    /* The news must not overtake, through another link, what this PE has sent. */
    (void)isomem_net_flush(net, orderly ? 0 : farewell_seconds / 2);
    isomem_links_lock(net);
    tell_machines(net, net->job->my_pe, life, exit_status, last_words);
    isomem_links_unlock(net);
    (void)isomem_net_flush(net, orderly ? 0 : farewell_seconds / 2);
}

static void tell_of_death(struct isomem_net *net, const void *pe) {
    tell_machines(net, *(const int *)pe, ISOMEM_RUNNING, 0, "");
}

void isomem_net_report_death(struct isomem_net *net, int pe) { isomem_net_defer(net, tell_of_death, &pe, sizeof pe); }

void isomem_net_note_cut(struct isomem_net *net, int pe, const char *why) {
    const bool is_news = is_running(net, pe);
    isomem_peers_record(net->job, pe, ISOMEM_RUNNING, 0, why);
    if (is_news)
        tell_machines(net, pe, ISOMEM_RUNNING, 0, why);
}

static bool take_news(struct isomem_net *net, const struct isomem_header *header, const void *data, size_t bytes) {
    const uint64_t *values = header->values;
    if (values[0] >= (uint64_t)net->job->n_pes || values[1] > ISOMEM_ABORTED || bytes >= ISOMEM_MESSAGE_BYTES)
        return false;
    char words[ISOMEM_MESSAGE_BYTES] = "";
    if (bytes)
        memcpy(words, data, bytes);
    if (!isomem_is_local(net->job, (int)values[0]))
        isomem_peers_record(net->job, (int)values[0], (enum isomem_life)values[1], (int)values[2], words);
    return true;
}

const struct isomem_handler isomem_net_on_pe_news = {.take = take_news};

static void watch(struct isomem_net *net, int pe) {
    const double timeout = net->job->timeout;
    const double limit = timeout > least_silence_seconds ? timeout : least_silence_seconds;
    net->silent_beats[pe] = isomem_link_was_heard(net, pe) ? 0 : net->silent_beats[pe] + 1;
    if (atomic_load(&isomem_vitals_of(net->job, pe)->hung_up)) {
        isomem_link_cut(net, pe, "reported by another PE");
    } else if (!is_running(net, pe) && net->silent_beats[pe] * beat_seconds > least_silence_seconds) {
        isomem_link_cut(net, pe, "it has left the job");
    } else if (timeout > 0 && net->silent_beats[pe] * beat_seconds > limit) {
        char why[80];
        (void)snprintf(why, sizeof why, "no answer for %g s; see SHMEMX_TIMEOUT", limit);
        isomem_link_cut(net, pe, why);
    } else if (net->silent_beats[pe] % beats_per_ping == 2) {
        isomem_link_queue(net, pe, (struct isomem_header){.kind = ISOMEM_MESSAGE_PING}, (struct isomem_payload){0},
                          NULL);
    }
}

int isomem_net_watched_pe(struct isomem_net *net) {
    int next = net->job->my_pe;
    while (isomem_is_local(net->job, next))
        next = (next + 1) % net->job->n_pes;
    return next;
}

void isomem_net_heartbeat(struct isomem_net *net, double now) {
    if (now < net->next_beat)
        return;
    net->next_beat = now + beat_seconds;
    isomem_links_lock(net);
    for (int pe = 0; pe < net->job->n_pes; pe++)
        if (is_linked(net, pe))
            watch(net, pe);
    isomem_links_unlock(net);
}
