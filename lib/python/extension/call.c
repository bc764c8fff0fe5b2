/* Calls into the library: the GIL, signals, and how its errors become exceptions. */
#include "extension.h"

#include "team/embedding.h"
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { UNTOLD_NONE, UNTOLD_WRITING, UNTOLD_READY, TOLD };
static const double poll_seconds = 0.05;

/* The calls in progress on the world's teams, for the handlers of errors and of the exit, which have no GIL. */
static atomic_int world_calls, waiting_calls[SHMEMX_MAX_TEAMS];
static atomic_bool errors_are_fatal;
static _Thread_local struct isomem_py_call *current_call;

/* The job's first error, kept so that the job cannot end well without anyone hearing of it. */
static struct {
    atomic_int state;
    int code;
    char message[1024];
} untold;

static atomic_int *waiting_on(shmem_team_t team) { return &waiting_calls[(unsigned)team % SHMEMX_MAX_TEAMS]; }

/* The library sees only the calls by which isomem/torch/_tickets.py compares the PEs' backward passes. This knows them
 * by their numbers, and gives the words that go before its message, or none. */
static const char *explain_tickets(int *code, const char *message) {
    if (strstr(message, " is -7654321012345,")) {
        *code = SHMEMX_ERROR_MISMATCH;
        return "the PEs are in the backward passes of different calls, as when only some use a result; "
               "see isomem.torch.functional.tie. It showed as: ";
    }
    if (strstr(message, "(nelems 13, dtype uint64, op min"))
        return "only some PEs are in the backward pass of a call, as when the others do not use its result; "
               "see isomem.torch.functional.tie. It showed as: ";
    if (strstr(message, "(nelems 13, dtype uint64, op max"))
        return "only some PEs record a call for autograd, so they differ in grad mode, replicated or requires_grad; "
               "in isomem.torch.functional the last may differ. It showed as: ";
    return "";
}

PyObject *isomem_py_raise_message(int code, const char *message) {
    const char *explanation = explain_tickets(&code, message);
    PyObject *text = PyUnicode_FromFormat("%s%s", explanation, message); /* which replaces bad UTF-8 */
    PyObject *errors = text ? PyImport_ImportModule("isomem._errors") : NULL;
    if (errors)
        Py_XDECREF(PyObject_CallMethod(errors, "fail", "iO", code, text));
    Py_XDECREF(errors);
    Py_XDECREF(text);
    return NULL;
}

PyObject *isomem_py_raise(int code, shmem_team_t team) {
    isomem_py_raise_message(code, shmemx_last_error());
    if (code == SHMEMX_ERROR_ABORTED || isomem_py_stands_alone(team))
        return NULL; /* the handler hears of neither */
    /* A team has its error a moment before the handler hears of it. */
    if ((shmemx_internal_team_exists(team) && shmemx_team_status(team) == code) ||
        (atomic_load(&untold.state) == UNTOLD_READY && code == untold.code))
        atomic_store(&untold.state, TOLD);
    return NULL;
}

bool isomem_py_raise_untold(void) {
    if (atomic_exchange(&untold.state, TOLD) != UNTOLD_READY)
        return false;
    isomem_py_raise_message(untold.code, untold.message);
    return true;
}

static _Noreturn void end_job(int code, const char *message) {
    (void)dprintf(STDERR_FILENO, "isomem: error: %s%s\n", explain_tickets(&code, message), message);
    /* A launcher kills every PE when one ends, so the others get a moment to say what they saw. */
    (void)nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    _exit(EXIT_FAILURE);
}

void isomem_py_handle_error(int code, shmem_team_t team, const char *message, void *context) {
    (void)context;
    /* Returning lets the team's kernels go on, so it is safe only if an exception is about to be raised. */
    if (atomic_load(&errors_are_fatal) && !atomic_load(waiting_on(team)))
        end_job(code, message);
    int none = UNTOLD_NONE;
    if (atomic_compare_exchange_strong(&untold.state, &none, UNTOLD_WRITING)) {
        untold.code = code;
        (void)snprintf(untold.message, sizeof untold.message, "%s", message);
        int writing = UNTOLD_WRITING;
        atomic_compare_exchange_strong(&untold.state, &writing, UNTOLD_READY);
    }
}

static void poll_signals(void) {
    struct isomem_py_call *call = current_call;
    struct timespec clock;
    if (!call || !call->waits || call->interrupted || (call->team == SHMEM_TEAM_INVALID && !call->cancel) ||
        clock_gettime(CLOCK_MONOTONIC, &clock))
        return;
    const double now = (double)clock.tv_sec + (double)clock.tv_nsec * 1e-9;
    if (now - call->polled_at < poll_seconds)
        return;
    call->polled_at = now;
    current_call = NULL; /* a signal's handler may wait in the library too */
    PyEval_RestoreThread(call->thread);
    call->interrupted = PyErr_Occurred() || PyErr_CheckSignals();
    call->thread = PyEval_SaveThread();
    current_call = call;
    if (call->interrupted && call->cancel)
        *call->cancel = 1;
    else if (call->interrupted)
        shmemx_internal_team_abandon(call->team, call->name);
}

void isomem_py_poll_for_signals(void) { shmemx_internal_set_wait_poll(poll_signals); }

void isomem_py_prepare(void) {
    atomic_store(&untold.state, UNTOLD_NONE);
    atomic_store(&errors_are_fatal, false);
    shmemx_set_error_handler(isomem_py_handle_error, NULL);
}

void isomem_py_set_fatal(bool fatal) { atomic_store(&errors_are_fatal, fatal); }

/* The interpreter is gone by now, so no array can be used again. After a failure, waiting for the others might hang. */
static void finalize_after_success(int status, void *unused) {
    int initialized = 0;
    (void)unused;
    shmem_query_initialized(&initialized);
    if (status != 0 || !initialized)
        return;
    if (atomic_load(&world_calls))
        return; /* a daemon thread still uses the library */
    shmem_finalize();
    if (atomic_load(&untold.state) == UNTOLD_READY)
        end_job(untold.code, untold.message);
}

bool isomem_py_finalize_at_exit(void) {
    if (on_exit(finalize_after_success, NULL) == 0)
        return true;
    PyErr_NoMemory();
    return false;
}

static void count_call(const struct isomem_py_call *call, int change) {
    if (call->in_world)
        atomic_fetch_add(&world_calls, change);
    if (call->in_world && call->waits)
        atomic_fetch_add(waiting_on(call->team), change);
}

bool isomem_py_enter_as(struct isomem_py_call *call) {
    call->thread = PyThreadState_Get();
    call->in_world = call->team != SHMEM_TEAM_INVALID && !isomem_py_stands_alone(call->team);
    if (call->team != SHMEM_TEAM_INVALID && !isomem_py_take_turn(call))
        return false;
    count_call(call, 1);
    call->outer = current_call;
    current_call = call;
    (void)PyEval_SaveThread();
    return true;
}

bool isomem_py_leave(struct isomem_py_call *call, int code) {
    PyEval_RestoreThread(call->thread);
    current_call = call->outer;
    count_call(call, -1);
    if (call->team != SHMEM_TEAM_INVALID) {
        isomem_py_end_turn(call);
        /* The handler counts on this call for any error that came while it waited. */
        if (!code && call->waits && !call->outlives_errors && shmemx_internal_team_exists(call->team))
            code = shmemx_team_status(call->team);
    }
    if (PyErr_Occurred()) { /* from a signal's handler or a callback, and the cause of any code */
        if (call->interrupted && call->in_world)
            atomic_store(&untold.state, TOLD);
        return false;
    }
    if (code && call->cancel) /* of a team that was never made */
        isomem_py_raise_message(code, shmemx_last_error());
    else if (code)
        isomem_py_raise(code, call->team);
    return !code;
}
