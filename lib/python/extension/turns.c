/* Which threads may use a team at once. The library leaves that to its caller, and a mistake must be an exception. */
#include "extension.h"

#include "team/embedding.h"
#include <time.h>

shmem_team_t isomem_py_stand_in = SHMEM_TEAM_INVALID;
static struct isomem_py_call *calls; /* those in progress on a team; guarded by the GIL */

static bool closes(const struct isomem_py_call *call, shmem_team_t team) {
    return call->turn == ISOMEM_PY_CLOSING &&
           (call->team == team || (call->team == SHMEM_TEAM_WORLD && !isomem_py_stands_alone(team)));
}

static bool share_a_pe(const shmemx_message_t *one, size_t count, const shmemx_message_t *other, size_t other_count) {
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < other_count; j++)
            if (one[i].pe == other[j].pe)
                return true;
    return false;
}

static bool collide(const struct isomem_py_call *one, const struct isomem_py_call *other) {
    if (closes(one, other->team) || closes(other, one->team))
        return true;
    if (one->team != other->team || one->turn == ISOMEM_PY_ASIDE || other->turn == ISOMEM_PY_ASIDE)
        return false;
    if (one->turn == ISOMEM_PY_MESSAGES && other->turn == ISOMEM_PY_MESSAGES)
        return share_a_pe(one->messages, one->nsends, other->messages, other->nsends) ||
               share_a_pe(one->messages + one->nsends, one->nmessages - one->nsends, other->messages + other->nsends,
                          other->nmessages - other->nsends);
    return one->turn == other->turn || one->turn == ISOMEM_PY_WHOLE || other->turn == ISOMEM_PY_WHOLE;
}

/* So a thread can abort a team and then shrink or destroy it, without knowing when the other threads have noticed. */
static bool is_about_to_end(const struct isomem_py_call *other, const struct isomem_py_call *call) {
    return other->thread != call->thread && other->turn != ISOMEM_PY_CLOSING && !other->outlives_errors &&
           (other->turn == ISOMEM_PY_ASIDE || shmemx_team_status(other->team));
}

static bool refuse(const struct isomem_py_call *call, const struct isomem_py_call *other) {
    PyErr_Format(PyExc_RuntimeError,
                 call->turn == ISOMEM_PY_MESSAGES && other->turn == ISOMEM_PY_MESSAGES
                     ? "isomem.%s: another call is in progress with the same PE and direction: %s"
                     : "isomem.%s: another call is in progress on this team: %s; use a team for each thread",
                 call->name, other->name);
    return false;
}

bool isomem_py_take_turn(struct isomem_py_call *call) {
    for (const struct isomem_py_call *other = calls; other;) {
        if (!collide(call, other)) {
            other = other->next;
            continue;
        }
        if (!is_about_to_end(other, call))
            return refuse(call, other);
        (void)PyEval_SaveThread();
        (void)nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
        PyEval_RestoreThread(call->thread);
        if (PyErr_CheckSignals() || !isomem_py_team_is_live(call->team))
            return false;
        other = calls;
    }
    call->next = calls;
    calls = call;
    return true;
}

void isomem_py_end_turn(const struct isomem_py_call *call) {
    struct isomem_py_call **link = &calls;
    while (*link != call)
        link = &(*link)->next;
    *link = call->next;
}

/* Returns whether a process group had offered a world, or -1 with an exception. */
static int start_offered_world(void) {
    PyObject *runtime = PyImport_ImportModule("isomem._runtime");
    PyObject *started = runtime ? PyObject_CallMethod(runtime, "start_offered", NULL) : NULL;
    const int result = started ? started == Py_True : -1;
    Py_XDECREF(started);
    Py_XDECREF(runtime);
    return result;
}

bool isomem_py_team_is_live(shmem_team_t team) {
    bool is_closing = false; /* then even asking about it would read memory that is being freed */
    for (const struct isomem_py_call *call = calls; call; call = call->next)
        is_closing |= closes(call, team);
    if (!is_closing && shmemx_internal_team_exists(team))
        return true;
    const int started = !is_closing && team == SHMEM_TEAM_WORLD ? start_offered_world() : 0;
    if (started)
        return started > 0;
    if (is_closing)
        isomem_py_raise_message(SHMEMX_ERROR_INVALID_ARGUMENT, "the team is being destroyed");
    else if (isomem_py_stands_alone(team)) /* destroyed, or else this is a forked child */
        isomem_py_raise_message(SHMEMX_ERROR_INVALID_ARGUMENT, shmemx_last_error());
    else if (team == SHMEM_TEAM_INVALID || shmemx_internal_team_exists(SHMEM_TEAM_WORLD))
        isomem_py_raise_message(SHMEMX_ERROR_INVALID_ARGUMENT, "the team has been destroyed");
    else
        isomem_py_raise_message(SHMEMX_ERROR_NOT_INITIALIZED,
                                "isomem is not running in this process; call isomem.init() first");
    return false;
}

bool isomem_py_read_team(PyObject *const *arguments, Py_ssize_t given, Py_ssize_t wanted, bool takes_stand_in,
                         shmem_team_t *team) {
    if (given != wanted) {
        PyErr_Format(PyExc_TypeError, "%zd arguments are needed, and %zd were given", wanted, given);
        return false;
    }
    *team = (shmem_team_t)PyLong_AsLong(arguments[0]);
    if (takes_stand_in && *team == SHMEM_TEAM_WORLD && isomem_py_stand_in != SHMEM_TEAM_INVALID)
        *team = isomem_py_stand_in;
    return !(*team == -1 && PyErr_Occurred()) && isomem_py_team_is_live(*team);
}

int isomem_py_live_team(PyObject *object, shmem_team_t *team) {
    return isomem_py_read_team(&object, 1, 1, false, team);
}
