/* Start-up, and attaching the GPU. */
#include "extension.h"
#include "team/embedding.h"

int isomem_py_gather(const void *mine, void *all, size_t bytes, void *context) {
    const struct isomem_py_gatherer *gatherer = context;
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *joined =
        PyErr_Occurred() ? NULL : PyObject_CallFunction(gatherer->function, "y#", mine, (Py_ssize_t)bytes);
    char *data = NULL;
    Py_ssize_t size = 0;
    if (joined && PyBytes_AsStringAndSize(joined, &data, &size) == 0) {
        if ((size_t)size == bytes * gatherer->pes)
            memcpy(all, data, (size_t)size);
        else
            PyErr_Format(PyExc_ValueError, "isomem.%s: allgather gave %zd bytes, allowed %zu from each of %zu PEs",
                         gatherer->call, size, bytes, gatherer->pes);
    }
    Py_XDECREF(joined);
    const int failed = PyErr_Occurred() != NULL;
    PyGILState_Release(state);
    return failed;
}

/* gather or None, rank, PEs */
static PyObject *init(PyObject *module, PyObject *arguments) {
    struct isomem_py_call call;
    struct isomem_py_gatherer gatherer = {.call = "init"};
    shmemx_init_attr_t attr = SHMEMX_INIT_ATTR_INITIALIZER;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "Oii", &gatherer.function, &attr.rank, &attr.nranks))
        return NULL;
    gatherer.pes = (size_t)attr.nranks, attr.allgather = isomem_py_gather, attr.context = &gatherer;
    const unsigned flags = gatherer.function == Py_None ? 0 : SHMEMX_INIT_WITH_ALLGATHER;
    isomem_py_prepare();
    return isomem_py_none_if(isomem_py_enter(&call, "init", SHMEM_TEAM_INVALID, true) &&
                             isomem_py_leave(&call, shmemx_init_attr(flags, &attr)) && isomem_py_finalize_at_exit());
}

static PyObject *finalize(PyObject *module, PyObject *arguments) {
    struct isomem_py_call call = {
        .name = "finalize", .team = SHMEM_TEAM_WORLD, .turn = ISOMEM_PY_CLOSING, .waits = true};
    (void)module, (void)arguments;
    if (!isomem_py_enter_as(&call))
        return NULL;
    shmem_finalize();
    *isomem_py_gpu_of(SHMEM_TEAM_WORLD) = ISOMEM_PY_HOST;
    return isomem_py_none_if(isomem_py_leave(&call, SHMEMX_SUCCESS) && !isomem_py_raise_untold());
}

static PyObject *team_exists(PyObject *module, PyObject *arguments) {
    shmem_team_t team;
    (void)module;
    return PyArg_ParseTuple(arguments, "i", &team) ? PyBool_FromLong(shmemx_internal_team_exists(team)) : NULL;
}

/* The world, or a team that stands alone. */
static PyObject *gpu_init(PyObject *module, PyObject *arguments) {
    struct isomem_py_call call;
    shmem_team_t team;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&", isomem_py_live_team, &team) ||
        !isomem_py_enter(&call, "init_gpu", team, true) ||
        !isomem_py_leave(&call, call.in_world ? shmemx_gpu_init() : shmemx_team_gpu_init(team)))
        return NULL;
    const int gpu = *isomem_py_gpu_of(team) = shmemx_gpu_device();
    /* Once more, so as to come before CUDA's own exit handlers. */
    return !call.in_world || isomem_py_finalize_at_exit() ? PyLong_FromLong(gpu) : NULL;
}

static PyObject *ordinal_or_none(int gpu) { return gpu < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(gpu); }

/* The GPU that is attached to a team. */
static PyObject *gpu_of(PyObject *module, PyObject *arguments) {
    shmem_team_t team;
    (void)module;
    return PyArg_ParseTuple(arguments, "O&", isomem_py_live_team, &team) ? ordinal_or_none(*isomem_py_gpu_of(team))
                                                                         : NULL;
}

/* The GPU that the process uses, or would use if it attached now. */
static PyObject *gpu_device(PyObject *module, PyObject *arguments) {
    (void)module, (void)arguments;
    return ordinal_or_none(shmemx_gpu_device());
}

static PyObject *set_fatal(PyObject *module, PyObject *arguments) {
    int fatal;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "p", &fatal))
        return NULL;
    isomem_py_set_fatal(fatal);
    return Py_NewRef(Py_None);
}

static PyObject *set_stand_in(PyObject *module, PyObject *arguments) {
    (void)module;
    return isomem_py_none_if(PyArg_ParseTuple(arguments, "i", &isomem_py_stand_in));
}

PyMethodDef isomem_py_runtime_methods[] = {
    ISOMEM_PY_PLAIN(init),      ISOMEM_PY_PLAIN(finalize),     ISOMEM_PY_PLAIN(team_exists),
    ISOMEM_PY_PLAIN(gpu_init),  ISOMEM_PY_PLAIN(gpu_of),       ISOMEM_PY_PLAIN(gpu_device),
    ISOMEM_PY_PLAIN(set_fatal), ISOMEM_PY_PLAIN(set_stand_in), {0},
};
