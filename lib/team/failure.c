/* Errors that stick to a team, the deadline that leads to one, and how they reach its other members. Only an error that
 * a PE found itself is published, so what the others quote is always a cause and never an echo of one. */
#include "bootstrap/vitals.h"
#include "core/api.h"
#include "core/settings.h"
#include "layout.h"
#include "registry.h"
#include "relay.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { UNRAISED, HANDLING, HANDLED };

static struct isomem_control_block *own_block(const struct isomem_team *team) {
    return team->members[team->my_rank].control;
}

/* No call returns the error before the handler has, since the default one ends the job. */
static int await_handler(const struct isomem_team *team) {
    team = team->owner ? team->owner : team;
    for (struct isomem_backoff backoff = {.job = team->job}; atomic_load(&team->raise_phase) != HANDLED;)
        isomem_backoff_rest(&backoff, NULL);
    return isomem_fail_with(atomic_load(&team->status), own_block(team)->message);
}

int isomem_team_check(const struct isomem_team *team) {
    return ISOMEM_LIKELY(!atomic_load(&team->status)) ? SHMEMX_SUCCESS : await_handler(team);
}

void isomem_team_publish_error(struct isomem_team *team) {
    team = team->owner ? team->owner : team;
    const uint64_t generation = team->members[team->my_rank].generation;
    if (atomic_exchange(&own_block(team)->failed_generation, generation) == generation)
        return;
    isomem_peers_alert(team->job);
    if (team->layout)
        isomem_relay_failure(team);
}

/* The messages of a team that stands alone number the PEs as it does, whatever this one is in a world. */
static void keep_message(const struct isomem_team *team, char *kept) {
    const char *message = shmemx_last_error();
    if (!team->job->alone) {
        (void)snprintf(kept, ISOMEM_MESSAGE_BYTES, "%s", message);
        return;
    }
    const char *rest = strncmp(message, "PE ", 3) == 0 ? strstr(message, ": ") : NULL;
    (void)snprintf(kept, ISOMEM_MESSAGE_BYTES, "PE %d: %s", team->my_rank, rest ? rest + 2 : message);
    isomem_fail_with(0, kept);
}

static int stick(struct isomem_team *team, int code, bool publish) {
    team = team->owner ? team->owner : team;
    int phase = UNRAISED;
    if (!atomic_compare_exchange_strong(&team->raise_phase, &phase, HANDLING))
        return await_handler(team);
    struct isomem_control_block *control = own_block(team);
    control->error = code;
    keep_message(team, control->message);
    atomic_store(&team->job->troubled, true);
    atomic_store(&team->status, code);
    for (int lane = ISOMEM_LANE_HOST + 1; team->layout && lane < ISOMEM_LANES; lane++)
        atomic_store(&isomem_lane_of(team, (enum isomem_lane)lane)->status, code);
    if (publish)
        isomem_team_publish_error(team);
    /* An abort is the program's own doing, and the errors of a team that is still being made are returned. */
    if (code != SHMEMX_ERROR_ABORTED && !atomic_load(&team->job->is_starting))
        isomem_call_handler(&team->handler, code, team->handle, control->message);
    if (team->slot < SHMEMX_MAX_TEAMS)
        isomem_team_hooks->failed(team);
    atomic_store(&team->raise_phase, HANDLED);
    return code;
}

int isomem_team_raise_last_error(struct isomem_team *team, int code) { return stick(team, code, true); }

int isomem_team_raise(struct isomem_team *team, int code, const char *call, const char *format, ...) {
    char text[ISOMEM_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return stick(team, isomem_fail(code, call, "%s", text), true);
}

int isomem_team_out_of_memory(struct isomem_team *team, const char *call) {
    return isomem_team_raise(team, SHMEMX_ERROR_OUT_OF_MEMORY, call, "out of host memory");
}

int isomem_team_raise_second_hand(struct isomem_team *team, int code) { return stick(team, code, false); }

static const struct isomem_control_block *published_by(const struct isomem_team *team, int rank) {
    const struct isomem_member *member = &team->members[rank];
    return atomic_load(&member->control->failed_generation) == member->generation ? member->control : NULL;
}

static const struct isomem_control_block *published_by_any(const struct isomem_team *team) {
    const struct isomem_control_block *found = NULL;
    for (int rank = 0; rank < team->size && !found; rank++)
        found = published_by(team, rank);
    return found;
}

struct isomem_cause isomem_team_cause(const struct isomem_team *team, int likely_rank) {
    if (team->owner)
        return isomem_team_cause(team->owner, -1);
    const struct isomem_control_block *found =
        likely_rank >= 0 && likely_rank < team->size ? published_by(team, likely_rank) : NULL;
    if (!found)
        found = published_by_any(team);
    return found ? (struct isomem_cause){found->message, found->error} : (struct isomem_cause){0};
}

int isomem_team_adopt_error(struct isomem_team *team, const char *call) {
    team = team->owner ? team->owner : team;
    const struct isomem_control_block *cause = atomic_load(&team->status) ? NULL : published_by_any(team);
    if (!cause)
        return isomem_team_check(team);
    /* What this PE's own kernel has found comes first; then the rest of this changes nothing. */
    if (team->slot < SHMEMX_MAX_TEAMS)
        isomem_team_hooks->look_for_error(team);
    /* A mismatch, a timeout or a bad argument is the whole team's. Anything else is that PE's own failure. */
    int code = cause->error;
    if (code != SHMEMX_ERROR_MISMATCH && code != SHMEMX_ERROR_TIMEOUT && code != SHMEMX_ERROR_INVALID_ARGUMENT)
        code = SHMEMX_ERROR_PEER;
    isomem_fail(code, call, "team %s has failed [%.850s]", team->name, cause->message);
    return isomem_team_raise_second_hand(team, code);
}

int shmemx_team_status(shmem_team_t team) {
    struct isomem_team *found = NULL;
    int code = isomem_team_find(__func__, team, &found);
    if (code)
        return code;
    code = atomic_load(&found->status);
    return code ? isomem_fail_with(code, own_block(found)->message) : SHMEMX_SUCCESS;
}

static void abort_team(struct isomem_team *team, const char *call) {
    __atomic_store_n(&team->is_aborted, 1, __ATOMIC_RELAXED);
    /* To the others that is a departure, if the team can have one: they may have finished all that they had to do. */
    (void)stick(team, isomem_fail(SHMEMX_ERROR_ABORTED, call, "team %s has been aborted", team->name),
                !team->job->alone);
    if (team->job->alone)
        isomem_team_depart(team);
}

/* The thread that this sets free may be destroying the team, which the lock holds up. */
int shmemx_team_abort(shmem_team_t team) {
    struct isomem_team *found = NULL;
    isomem_teams_lock();
    const int code = isomem_team_find(__func__, team, &found);
    if (!code)
        abort_team(found, __func__);
    isomem_teams_unlock();
    return code;
}

int shmemx_team_set_error_handler(shmem_team_t team, shmemx_error_handler_t handler, void *context) {
    struct isomem_team *found = NULL;
    const int code = isomem_team_find(__func__, team, &found);
    if (!code)
        isomem_set_handler(&found->handler, (struct isomem_error_handler){handler, context});
    return code;
}

void isomem_team_set_timeout(struct isomem_team *team, double seconds) {
    team->timeout = seconds;
    for (int lane = ISOMEM_LANE_HOST + 1; team->layout && lane < ISOMEM_LANES; lane++)
        isomem_lane_of(team, (enum isomem_lane)lane)->timeout = seconds;
    if (team->job->alone)
        team->job->timeout = seconds;
    isomem_team_hooks->changed(team);
}

int shmemx_team_set_timeout(shmem_team_t team, double seconds) {
    const double longest = 1e9;
    struct isomem_team *found = NULL;
    const int code = isomem_team_find(__func__, team, &found);
    if (code)
        return code;
    if (!(seconds >= 0 && seconds <= longest))
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, __func__,
                           "seconds is %g, allowed 0 for no limit, or up to %g", seconds, longest);
    isomem_team_set_timeout(found, seconds);
    return SHMEMX_SUCCESS;
}

const char *isomem_timeout_source(const struct isomem_team *team) {
    return team->timeout == isomem_settings.timeout ? "SHMEMX_TIMEOUT" : "shmemx_team_set_timeout";
}

void isomem_team_inherit(struct isomem_team *team, const struct isomem_team *parent) {
    isomem_set_handler(&team->handler, isomem_get_handler(&parent->handler));
    isomem_team_set_timeout(team, parent->timeout);
}
