/* What the files of the extension isomem._core share. Only the package's own modules call it. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <shmemx.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

extern PyMethodDef isomem_py_collective_methods[], isomem_py_fused_methods[], isomem_py_export_methods[],
    isomem_py_moe_methods[], isomem_py_runtime_methods[], isomem_py_tune_methods[], isomem_py_fixed_methods[],
    isomem_py_memory_methods[], isomem_py_message_methods[], isomem_py_team_methods[], isomem_py_descriptor_methods[];

enum { ISOMEM_PY_HOST = -1 }; /* in place of a CUDA ordinal */

#define ISOMEM_PY_FAST(name)                                                                                           \
    { #name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, NULL }
#define ISOMEM_PY_PLAIN(name)                                                                                          \
    { #name, name, METH_VARARGS, NULL }

/* Raises the package's exception for a code. Returns null. */
PyObject *isomem_py_raise_message(int code, const char *message);

/* Raises the package's exception for a code that a call on the team gave, with shmemx_last_error(). Returns null. */
PyObject *isomem_py_raise(int code, shmem_team_t team);

/* Raises an error that the handler has taken since init, if no exception has told of any. */
bool isomem_py_raise_untold(void);

/* Installs the world's error handler, and forgets the errors of an earlier job. */
void isomem_py_prepare(void);

/* The handler of the world's teams. Those that stand alone have one that does nothing. */
void isomem_py_handle_error(int code, shmem_team_t team, const char *message, void *context);

/* Lets signal handlers run while a call waits on the host. */
void isomem_py_poll_for_signals(void);

/* From now on, an error found while no call waits on the host ends the job. */
void isomem_py_set_fatal(bool fatal);

/* Finalizes the library if the process exits with status 0, before the exit handlers registered so far. */
bool isomem_py_finalize_at_exit(void);

/* What a call leaves of its team to other threads. */
enum isomem_py_turn {
    ISOMEM_PY_IN_LINE,  /* a collective: messages may go on beside it */
    ISOMEM_PY_MESSAGES, /* so may a collective, and messages with other PEs or in the other direction */
    ISOMEM_PY_WHOLE,    /* only calls aside */
    ISOMEM_PY_CLOSING,  /* nothing. On the world, that holds for all of its teams */
    ISOMEM_PY_ASIDE,    /* everything but closing. Such a call waits for no PE */
};

/* A call into the library, during which the GIL is released. */
struct isomem_py_call {
    const char *name;
    shmem_team_t team; /* SHMEM_TEAM_INVALID for none */
    enum isomem_py_turn turn;
    bool waits;                       /* on the host, so that it can be interrupted and returns the team's errors */
    bool outlives_errors;             /* it can succeed on a team that has failed */
    volatile int *cancel;             /* with no team: null, or the word that a signal's exception sets */
    const shmemx_message_t *messages; /* the sends, and then the receives */
    size_t nsends, nmessages;
    /* isomem_py_enter_as sets the rest. */
    bool interrupted, in_world;
    double polled_at;
    PyThreadState *thread;
    struct isomem_py_call *outer, *next;
};

/* False, with an exception, if another call stands in the way. */
bool isomem_py_enter_as(struct isomem_py_call *call);

static inline bool isomem_py_enter(struct isomem_py_call *call, const char *name, shmem_team_t team, bool waits) {
    *call = (struct isomem_py_call){.name = name, .team = team, .waits = waits};
    return isomem_py_enter_as(call);
}

/* For the two above and the one below, under the GIL. */
bool isomem_py_take_turn(struct isomem_py_call *call);
void isomem_py_end_turn(const struct isomem_py_call *call);

/* False, with an exception, if the code is an error or the call was interrupted. */
bool isomem_py_leave(struct isomem_py_call *call, int code);

/* False, with an exception, unless the team is live. The standard's calls would end the job. */
bool isomem_py_team_is_live(shmem_team_t team);

/* The team of a process group of all ranks, which takes the world's collectives until something starts the world; or
 * SHMEM_TEAM_INVALID. A second team would need scratch of its own, and on a shared GPU the two would queue for room. */
extern shmem_team_t isomem_py_stand_in;

/* Checks the number of arguments, and reads the first as a live team. */
bool isomem_py_read_team(PyObject *const *arguments, Py_ssize_t given, Py_ssize_t wanted, bool takes_stand_in,
                         shmem_team_t *team);

/* The same for one object, as a converter for "O&". */
int isomem_py_live_team(PyObject *object, shmem_team_t *team);

/* Whether the team stands alone, or did until it was destroyed. */
bool isomem_py_stands_alone(shmem_team_t team);

/* Where the ordinal of the team's attached GPU is kept, or ISOMEM_PY_HOST. The world's teams share theirs. */
int *isomem_py_gpu_of(shmem_team_t team);

struct isomem_py_gatherer {
    const char *call;
    PyObject *function; /* takes this PE's bytes, and returns those of all PEs, joined */
    size_t pes;
};

/* A shmemx_allgather_fn_t for such a context. An exception stays with the thread, for isomem_py_leave to find. */
int isomem_py_gather(const void *mine, void *all, size_t bytes, void *context);

static inline PyObject *isomem_py_none_if(bool succeeded) { return succeeded ? Py_NewRef(Py_None) : NULL; }
