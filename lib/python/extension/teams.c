/* Making teams, ending them, and what can be done to one in between. */
#include "extension.h"

#include "team/embedding.h"

#define LIVE(team) isomem_py_live_team, &(team)

/* By slot, the latest team that stood alone there. Guarded by the GIL. */
static struct alone {
    shmem_team_t team;
    int gpu;
} alone[SHMEMX_MAX_TEAMS];

static struct alone *slot_of(shmem_team_t team) { return &alone[(unsigned)team % SHMEMX_MAX_TEAMS]; }

bool isomem_py_stands_alone(shmem_team_t team) { return team != SHMEM_TEAM_WORLD && slot_of(team)->team == team; }

int *isomem_py_gpu_of(shmem_team_t team) {
    static int of_world = ISOMEM_PY_HOST;
    return isomem_py_stands_alone(team) ? &slot_of(team)->gpu : &of_world;
}

/* The error sticks to the team, whose next call raises it. */
static void ignore_error(int code, shmem_team_t team, const char *message, void *context) {
    (void)code, (void)team, (void)message, (void)context;
}

/* Leaves a call that may have made a team that stands alone. One that is made in vain must not be left behind. */
static PyObject *leave_with_team(struct isomem_py_call *call, int code, shmem_team_t team, int gpu) {
    if (!isomem_py_leave(call, code)) {
        PyThreadState *thread = PyEval_SaveThread();
        if (team != SHMEM_TEAM_INVALID)
            shmem_team_destroy(team);
        PyEval_RestoreThread(thread);
        return NULL;
    }
    if (team != SHMEM_TEAM_INVALID)
        *slot_of(team) = (struct alone){team, gpu};
    return PyLong_FromLong(team);
}

static PyObject *get_unique_id(PyObject *module, PyObject *arguments) {
    struct isomem_py_call call;
    shmemx_uniqueid_t id;
    (void)module, (void)arguments;
    return isomem_py_enter(&call, "get_unique_id", SHMEM_TEAM_INVALID, false) &&
                   isomem_py_leave(&call, shmemx_get_uniqueid(&id))
               ? PyBytes_FromStringAndSize(id.bytes, sizeof id.bytes)
               : NULL;
}

static bool read_id(const char *call, PyObject *object, shmemx_uniqueid_t *id) {
    char *data = NULL;
    Py_ssize_t size = 0;
    if (PyBytes_AsStringAndSize(object, &data, &size))
        return false;
    if ((size_t)size == sizeof id->bytes)
        memcpy(id->bytes, data, sizeof id->bytes);
    else
        PyErr_Format(PyExc_ValueError, "isomem.%s: unique_id has %zd bytes, allowed the %zu of isomem.get_unique_id()",
                     call, size, sizeof id->bytes);
    return !PyErr_Occurred();
}

static PyObject *release_unique_id(PyObject *module, PyObject *arguments) {
    static const char name[] = "release_unique_id";
    struct isomem_py_call call;
    shmemx_uniqueid_t id;
    PyObject *object;
    (void)module;
    return isomem_py_none_if(PyArg_ParseTuple(arguments, "O", &object) && read_id(name, object, &id) &&
                             isomem_py_enter(&call, name, SHMEM_TEAM_INVALID, false) &&
                             isomem_py_leave(&call, shmemx_release_uniqueid(&id)));
}

static PyObject *create_alone(shmemx_init_attr_t attr, PyObject *way, volatile int *cancel) {
    struct isomem_py_call call = {.name = "create_team", .team = SHMEM_TEAM_INVALID, .waits = true, .cancel = cancel};
    struct isomem_py_gatherer gatherer = {call.name, way, (size_t)attr.nranks};
    shmemx_uniqueid_t id;
    shmem_team_t team = SHMEM_TEAM_INVALID;
    const bool has_id = PyBytes_Check(way);
    attr.uniqueid = &id, attr.allgather = isomem_py_gather, attr.context = &gatherer;
    attr.cancel = cancel, attr.error_handler = ignore_error;
    if ((has_id && !read_id(call.name, way, &id)) || !isomem_py_enter_as(&call))
        return NULL;
    /* Whether a framework has made a GPU current by now is chance, so the package attaches one when asked. */
    const uint64_t flags = SHMEMX_TEAM_WITHOUT_GPU | (has_id ? SHMEMX_INIT_WITH_UNIQUEID : SHMEMX_INIT_WITH_ALLGATHER);
    const int code = shmemx_team_create(flags, &attr, &team);
    return leave_with_team(&call, code, team, ISOMEM_PY_HOST);
}

/* a unique id or a gather, rank, PEs, and an array of one C int that ends the waits once it is set */
static PyObject *team_create_alone(PyObject *module, PyObject *arguments) {
    shmemx_init_attr_t attr = SHMEMX_INIT_ATTR_INITIALIZER;
    PyObject *way;
    Py_buffer cancel;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "Oiiw*", &way, &attr.rank, &attr.nranks, &cancel))
        return NULL;
    PyObject *team = create_alone(attr, way, cancel.buf);
    PyBuffer_Release(&cancel);
    return team;
}

static PyObject *leave_split(struct isomem_py_call *call, int code, shmem_team_t team, int gpu, bool stands_alone) {
    if (stands_alone)
        return leave_with_team(call, code, team, gpu);
    return isomem_py_leave(call, code) ? PyLong_FromLong(team) : NULL;
}

/* parent, the PEs as bytes of C ints */
static PyObject *team_create(PyObject *module, PyObject *arguments) {
    struct isomem_py_call call;
    shmem_team_t parent, team = SHMEM_TEAM_INVALID;
    Py_buffer pes;
    PyObject *made = NULL;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&y*", LIVE(parent), &pes))
        return NULL;
    const int gpu = *isomem_py_gpu_of(parent);
    if (isomem_py_enter(&call, "Team.split", parent, true)) {
        const int code = shmemx_team_from_pes(parent, pes.buf, (int)((size_t)pes.len / sizeof(int)), &team);
        made = leave_split(&call, code, team, gpu, !call.in_world);
    }
    PyBuffer_Release(&pes);
    return made;
}

/* parent, color, key */
static PyObject *team_split(PyObject *module, PyObject *arguments) {
    struct isomem_py_call call;
    shmem_team_t parent, team = SHMEM_TEAM_INVALID;
    int color, key;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&ii", LIVE(parent), &color, &key))
        return NULL;
    const int gpu = *isomem_py_gpu_of(parent);
    if (!isomem_py_enter(&call, "Team.split", parent, true))
        return NULL;
    const int code = shmemx_team_split(parent, color, key, &team);
    return leave_split(&call, code, team, gpu, !call.in_world);
}

/* A new team starts with its parent's handler, and one that stands alone must not have the world's for a moment. */
static void handle_only_parent(int code, shmem_team_t team, const char *message, void *parent) {
    if (team == (shmem_team_t)(intptr_t)parent)
        isomem_py_handle_error(code, team, message, NULL);
}

static int shrink(const struct isomem_py_call *call, const Py_buffer *excluded, shmem_team_t *rest) {
    if (call->in_world) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        shmemx_team_set_error_handler(call->team, handle_only_parent, (void *)(intptr_t)call->team);
    const int code = shmemx_team_shrink(call->team, excluded->buf, (int)((size_t)excluded->len / sizeof(int)), rest);
    if (call->in_world)
        shmemx_team_set_error_handler(call->team, NULL, NULL);
    return code;
}

/* team, the excluded PEs as bytes of C ints */
static PyObject *team_shrink(PyObject *module, PyObject *arguments) {
    struct isomem_py_call call = {.name = "Team.shrink", .waits = true, .outlives_errors = true};
    shmem_team_t rest = SHMEM_TEAM_INVALID;
    Py_buffer excluded;
    PyObject *made = NULL;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&y*", LIVE(call.team), &excluded))
        return NULL;
    const int gpu = *isomem_py_gpu_of(call.team);
    if (isomem_py_enter_as(&call)) {
        const int code = shrink(&call, &excluded, &rest);
        made = leave_with_team(&call, code, rest, gpu);
    }
    PyBuffer_Release(&excluded);
    return made;
}

/* Returns this PE's number in the team, the number of each of its PEs in their job, and whether it stands alone. */
static PyObject *team_describe(PyObject *module, PyObject *arguments) {
    shmem_team_t team;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&", LIVE(team)))
        return NULL;
    const int size = shmem_team_n_pes(team), mine = shmem_team_my_pe(team);
    const bool stands_alone = isomem_py_stands_alone(team);
    PyObject *pes = PyTuple_New(size);
    for (int rank = 0; pes && rank < size; rank++) {
        PyObject *pe = PyLong_FromLong(stands_alone ? rank : shmem_team_translate_pe(team, rank, SHMEM_TEAM_WORLD));
        if (!pe || PyTuple_SetItem(pes, rank, pe))
            Py_CLEAR(pes);
    }
    return Py_BuildValue("iNN", mine, pes, PyBool_FromLong(stands_alone));
}

static PyObject *team_check(PyObject *module, PyObject *arguments) {
    PyObject *handle;
    shmem_team_t team;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O", &handle) || !isomem_py_read_team(&handle, 1, 1, true, &team))
        return NULL;
    const int code = shmemx_team_status(team);
    return code ? isomem_py_raise(code, team) : Py_NewRef(Py_None);
}

static PyObject *team_failed(PyObject *module, PyObject *arguments) {
    shmem_team_t team;
    (void)module;
    return PyArg_ParseTuple(arguments, "O&", LIVE(team)) ? PyBool_FromLong(shmemx_team_status(team)) : NULL;
}

static PyObject *team_set_timeout(PyObject *module, PyObject *arguments) {
    struct isomem_py_call call = {.name = "Team.set_timeout", .turn = ISOMEM_PY_ASIDE};
    double seconds;
    (void)module;
    return isomem_py_none_if(PyArg_ParseTuple(arguments, "O&d", LIVE(call.team), &seconds) &&
                             isomem_py_enter_as(&call) &&
                             isomem_py_leave(&call, shmemx_team_set_timeout(call.team, seconds)));
}

static int destroy(shmem_team_t team) {
    shmem_team_destroy(team);
    return SHMEMX_SUCCESS;
}

/* For a method whose only argument is the team. */
static PyObject *change(PyObject *arguments, const char *name, enum isomem_py_turn turn, int (*run)(shmem_team_t)) {
    struct isomem_py_call call = {.name = name, .turn = turn, .waits = turn != ISOMEM_PY_ASIDE};
    return isomem_py_none_if(PyArg_ParseTuple(arguments, "O&", LIVE(call.team)) && isomem_py_enter_as(&call) &&
                             isomem_py_leave(&call, run(call.team)));
}

#define CHANGE(name, turn, run)                                                                                        \
    static PyObject *team_##name(PyObject *module, PyObject *arguments) {                                              \
        (void)module;                                                                                                  \
        return change(arguments, "Team." #name, turn, run);                                                            \
    }
CHANGE(abort, ISOMEM_PY_ASIDE, shmemx_team_abort)
CHANGE(suspend, ISOMEM_PY_WHOLE, shmemx_team_suspend)
CHANGE(resume, ISOMEM_PY_WHOLE, shmemx_team_resume)
CHANGE(destroy, ISOMEM_PY_CLOSING, destroy)

PyMethodDef isomem_py_team_methods[] = {
    ISOMEM_PY_PLAIN(get_unique_id),    ISOMEM_PY_PLAIN(release_unique_id), ISOMEM_PY_PLAIN(team_create_alone),
    ISOMEM_PY_PLAIN(team_create),      ISOMEM_PY_PLAIN(team_split),        ISOMEM_PY_PLAIN(team_shrink),
    ISOMEM_PY_PLAIN(team_describe),    ISOMEM_PY_PLAIN(team_check),        ISOMEM_PY_PLAIN(team_failed),
    ISOMEM_PY_PLAIN(team_set_timeout), ISOMEM_PY_PLAIN(team_abort),        ISOMEM_PY_PLAIN(team_suspend),
    ISOMEM_PY_PLAIN(team_resume),      ISOMEM_PY_PLAIN(team_destroy),      {0},
};
