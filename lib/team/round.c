#include "round.h"

#include "bootstrap/vitals.h"
#include "core/arithmetic.h"
#include "heap/symmetric.h"
#include "journal.h"
#include "layout.h"
#include "net/one_sided.h"
#include "prefetch.h"
#include "registry.h"
#include "relay.h"
#include "signature.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static struct isomem_post *post_of(const struct isomem_team *team, int rank, uint64_t round) {
    return &team->members[rank].control->posts[round % ISOMEM_POSTS];
}

static bool has_posted(const struct isomem_team *team, int rank, uint64_t round) {
    return (int64_t)(atomic_load_explicit(&post_of(team, rank, round)->round, memory_order_acquire) - round) >= 0;
}

static isomem_bell *bell_of(const struct isomem_team *team) {
    return team->layout ? isomem_machine_bell(team->job) : &team->members[0].control->bell;
}

static __attribute__((cold)) int raise_mismatch(struct isomem_team *team,
                                                const struct isomem_round_signature *signature, int rank) {
    const struct isomem_post *post = post_of(team, rank, team->round);
    struct isomem_text text = {{0}, 0};
    isomem_add_mismatch(&text, (struct isomem_signer){isomem_own_pe(team), signature->call, &signature->fields},
                        (struct isomem_signer){team->pes[rank], post->call, &post->signature});
    return isomem_team_raise(team, SHMEMX_ERROR_MISMATCH, signature->call,
                             "mismatch on team %s in %s call %" PRIu64 "%s", team->name, isomem_series_of(team),
                             team->calls, text.at);
}

/* The standard's calls may wait as long as a PE computes, unless something has gone wrong already. */
bool isomem_round_has_deadline(const struct isomem_team *team, const char *call) {
    static const char extension[] = "shmemx_";
    return strncmp(call, extension, strlen(extension)) == 0 || team->lane >= ISOMEM_LANE_GPU ||
           atomic_load(&team->job->troubled) || team->job->alone;
}

static int check_deadline(struct isomem_team *team, const struct isomem_round_signature *signature, uint64_t round,
                          const struct isomem_backoff *backoff) {
    enum { MOST_NAMED = 64 };
    const char *call = signature->call;
    if (team->timeout == 0 || backoff->waited.seconds <= team->timeout)
        return SHMEMX_SUCCESS;
    int missing[MOST_NAMED] = {0}, count = 0, first = 0;
    for (int rank = 0; rank < team->size && count < MOST_NAMED; rank++) {
        first = count ? first : rank;
        if (!has_posted(team, rank, round))
            missing[count++] = team->pes[rank];
    }
    char list[128];
    struct isomem_text facts = {{0}, 0};
    isomem_format_pes(list, sizeof list, missing, count);
    isomem_add_text(&facts, "after %g s (%s) in %s call %" PRIu64 " on team %s: missing PE %s", team->timeout,
                    isomem_timeout_source(team), isomem_series_of(team), team->calls, team->name, list);
    if (team->job->spread)
        isomem_add_text(&facts, count > 1 ? " (the first on %s)" : " on %s", team->members[first].peer->host);
    isomem_add_text(&facts, "; this PE has ");
    isomem_add_call(&facts, call, &signature->fields);
    if (team->lane >= ISOMEM_LANE_GPU)
        isomem_team_hooks->explain_absence(&facts);
    if (count && isomem_round_has_deadline(team, call))
        return isomem_team_raise(team, SHMEMX_ERROR_TIMEOUT, call, "timed out %s", facts.at);
    if (count && isomem_backoff_should_warn(backoff))
        isomem_warn(call, "still waiting %s", facts.at);
    return SHMEMX_SUCCESS;
}

/* Looks for a reason why a PE will never post. Whether it has is read last, since it may post and then go. */
static int check_absent(struct isomem_team *team, const char *call, int rank, uint64_t round) {
    char how[ISOMEM_MESSAGE_BYTES];
    int pe = team->pes[rank];
    bool lost = isomem_peer_is_lost(team->job, pe, how, sizeof how);
    bool left = isomem_member_has_left(&team->members[rank]) || isomem_has_departed(team, rank);
    if ((!lost && !left) || has_posted(team, rank, round))
        return SHMEMX_SUCCESS;
    int code = isomem_team_adopt_error(team, call);
    if (code)
        return code;
    if (!lost)
        (void)snprintf(how, sizeof how,
                       team->job->alone ? ISOMEM_HAS_DEPARTED : "it has destroyed the team or called shmem_finalize");
    return isomem_team_raise(team, lost || team->job->alone ? SHMEMX_ERROR_PEER : SHMEMX_ERROR_MISMATCH, call,
                             "%s call %" PRIu64 " on team %s is missing PE %d: %s", isomem_series_of(team), team->calls,
                             team->name, pe, how);
}

static int check_progress(struct isomem_team *team, const struct isomem_round_signature *signature, uint64_t round,
                          const struct isomem_backoff *backoff) {
    int code = isomem_team_check(team);
    if (!code && isomem_check_cancel(signature->call, team->job->cancel))
        code = isomem_team_raise_last_error(team, SHMEMX_ERROR_ABORTED);
    for (int rank = 0; rank < team->size && !code; rank++)
        if (!has_posted(team, rank, round))
            code = check_absent(team, signature->call, rank, round);
    return code ? code : check_deadline(team, signature, round, backoff);
}

static __attribute__((noinline)) int await(struct isomem_team *team, const struct isomem_round_signature *signature,
                                           int rank, uint64_t round, struct isomem_backoff *backoff) {
    static const double patience_seconds = 1e-3;
    while (!has_posted(team, rank, round)) {
        if (isomem_backoff_spin(backoff))
            continue;
        int code = backoff->waited.seconds > patience_seconds ? check_progress(team, signature, round, backoff) : 0;
        if (code)
            return code;
        isomem_backoff_rest(backoff, bell_of(team));
    }
    return SHMEMX_SUCCESS;
}

/* A PE that has posted a round has finished reading the one before. */
static int settle(struct isomem_team *team, const struct isomem_round_signature *signature, uint64_t round) {
    struct isomem_backoff backoff = {.job = team->job};
    for (int rank = 0; rank < team->size; rank++) {
        int code = has_posted(team, rank, round) ? 0 : await(team, signature, rank, round, &backoff);
        if (code)
            return code;
    }
    team->settled = round;
    return SHMEMX_SUCCESS;
}

int isomem_round_begin(struct isomem_team *team, const struct isomem_round_signature *signature, size_t bytes,
                       void **mine) {
    uint64_t round = team->round + 1;
    uint64_t ahead = team->round - team->settled;
    team->reach = (struct isomem_reach){bytes, 0, bytes > ISOMEM_POST_BYTES};
    if (bytes > ISOMEM_POST_BYTES) {
        team->staged = true;
        *mine = team->members[team->my_rank].control->stages[round % 2];
        return ahead > 0 ? settle(team, signature, team->round) : SHMEMX_SUCCESS;
    }
    *mine = post_of(team, team->my_rank, round)->data;
    if (ahead < ISOMEM_POSTS - 1)
        return SHMEMX_SUCCESS;
    const int code = settle(team, signature, team->round - ISOMEM_POSTS / 2);
    if (!code)
        isomem_claim_posts(team->members[team->my_rank].control, round, team->settled + ISOMEM_POSTS, bytes);
    return code;
}

void isomem_round_post(struct isomem_team *team, const struct isomem_round_signature *signature) {
    struct isomem_post *mine = post_of(team, team->my_rank, ++team->round);
    if (mine->call_source != signature->call) {
        mine->call_source = signature->call;
        size_t length = strnlen(signature->call, sizeof mine->call - 1);
        memcpy(mine->call, signature->call, length);
        mine->call[length] = '\0';
    }
    mine->signature = signature->fields;
    atomic_store_explicit(&mine->round, team->round, memory_order_release);
    if (ISOMEM_UNLIKELY(team->layout))
        isomem_relay_post(team);
    if (ISOMEM_LIKELY(!team->owner))
        isomem_journal_host_call(team, signature->call, &signature->fields); /* while the post travels */
}

static int await_ranks(struct isomem_team *team, const struct isomem_round_signature *signature, int first, int end) {
    struct isomem_backoff backoff = {.job = team->job};
    for (int rank = first; rank < end; rank++) {
        if (rank == team->my_rank)
            continue;
        int code = has_posted(team, rank, team->round) ? 0 : await(team, signature, rank, team->round, &backoff);
        if (code)
            return code;
        if (ISOMEM_UNLIKELY(
                memcmp(&post_of(team, rank, team->round)->signature, &signature->fields, sizeof signature->fields)))
            return raise_mismatch(team, signature, rank);
    }
    isomem_bell_ring(bell_of(team));
    return SHMEMX_SUCCESS;
}

int isomem_round_await(struct isomem_team *team, const struct isomem_round_signature *signature) {
    int code = await_ranks(team, signature, 0, team->size);
    team->settled = team->round;
    return code;
}

int isomem_round_finish(struct isomem_team *team, const struct isomem_round_signature *signature) {
    isomem_round_post(team, signature);
    return isomem_round_await(team, signature);
}

int isomem_round_finish_from(struct isomem_team *team, const struct isomem_round_signature *signature, int rank,
                             size_t bytes) {
    /* A forwarder must not leave the team while posts that it passes on are still to come. */
    if (team->layout)
        return isomem_round_finish(team, signature);
    isomem_round_post(team, signature);
    struct isomem_control_block *sender = team->members[rank].control;
    if (rank == team->my_rank)
        isomem_prefetch_own_post(sender, team->round, bytes);
    else
        isomem_prefetch_posts(sender, team->round, bytes);
    return await_ranks(team, signature, rank, rank + 1);
}

int isomem_round(struct isomem_team *team, const struct isomem_round_signature *signature, const void *mine,
                 size_t bytes) {
    void *room = NULL;
    int code = isomem_round_begin(team, signature, bytes, &room);
    if (code)
        return code;
    if (bytes)
        memcpy(room, mine, bytes);
    return isomem_round_finish(team, signature);
}

int isomem_round_meet(struct isomem_team *team, const struct isomem_round_signature *signature) {
    if (ISOMEM_UNLIKELY(team->job->spread && !team->job->alone))
        isomem_net_quiet(signature->call);
    int code = isomem_round_enter(team);
    return code ? code : isomem_round(team, signature, NULL, 0);
}

int isomem_round_agree(struct isomem_team *team, const struct isomem_round_signature *signature, int code) {
    struct verdict {
        int code;
        char message[ISOMEM_MESSAGE_BYTES];
    } mine;
    _Static_assert(sizeof mine <= ISOMEM_POST_BYTES, "PEs post verdicts of different sizes in the same place");
    mine.code = code;
    if (code)
        (void)snprintf(mine.message, sizeof mine.message, "%s", shmemx_last_error());
    if (team->job->spread && !team->job->alone)
        isomem_net_quiet(signature->call);
    int failure = isomem_round_enter(team);
    if (!failure)
        failure = isomem_round(team, signature, &mine, code ? sizeof mine : sizeof mine.code);
    for (int rank = 0; rank < team->size && !failure; rank++) {
        const struct verdict *verdict = isomem_round_data(team, rank, sizeof mine);
        if (verdict->code)
            failure = isomem_fail_as(team->job, team->pes[rank], verdict->code, verdict->message);
    }
    return failure;
}

static struct isomem_round_signature exchange_signature(const char *call, size_t bytes) {
    return ISOMEM_HOST_SIGNATURE(call, SET_UP, .src = isomem_hash(call, strlen(call)), .count = bytes);
}

int isomem_team_agree(struct isomem_team *team, const char *call, int code) {
    struct isomem_round_signature signature = exchange_signature(call, SIZE_MAX);
    return isomem_round_agree(team, &signature, code);
}

int isomem_team_exchange(struct isomem_team *team, const char *call, const void *mine, void *all, size_t bytes) {
    struct isomem_round_signature signature = exchange_signature(call, bytes);
    if (bytes == 0)
        return isomem_round_meet(team, &signature);
    int code = isomem_round_enter(team);
    for (size_t done = 0; done < bytes && !code; done += ISOMEM_STAGE_BYTES) {
        size_t part = bytes - done < ISOMEM_STAGE_BYTES ? bytes - done : ISOMEM_STAGE_BYTES;
        code = isomem_round(team, &signature, (const char *)mine + done, part);
        for (int rank = 0; rank < team->size && !code; rank++)
            memcpy((char *)all + (size_t)rank * bytes + done, isomem_round_data(team, rank, part), part);
    }
    return code;
}
