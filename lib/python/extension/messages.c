/* Messages between two PEs. Each call takes the team first and the stream last. */
#include "arrays.h"

static bool read_message(struct isomem_py_arrays *arrays, const char *name, PyObject *object, unsigned access,
                         shmemx_message_t *message) {
    arrays->may_attach = false; /* the team's other PEs are not here */
    array_t array = isomem_py_array(arrays, name, object, access);
    if (array)
        message->buffer = array->data, message->bytes = array->count * array->element_bytes;
    return array != NULL;
}

static bool enter(struct isomem_py_call *call, const struct isomem_py_arrays *arrays, const shmemx_message_t *messages,
                  size_t nsends, size_t count) {
    *call = (struct isomem_py_call){.name = arrays->call,
                                    .team = arrays->team,
                                    .turn = ISOMEM_PY_MESSAGES,
                                    .waits = arrays->device == ISOMEM_PY_HOST,
                                    .messages = messages,
                                    .nsends = nsends,
                                    .nmessages = count};
    return isomem_py_raise_versions(arrays) && isomem_py_enter_as(call);
}

static bool read_options(PyObject *buffered, shmemx_message_options_t *options) {
    *options = (shmemx_message_options_t)SHMEMX_MESSAGE_OPTIONS_INITIALIZER;
    return (options->buffered = PyObject_IsTrue(buffered)) >= 0;
}

/* x, pe, buffered */
static bool run_send(struct isomem_py_arrays *arrays, shmem_team_t team, PyObject *const *arguments) {
    struct isomem_py_call call;
    shmemx_message_options_t options;
    shmemx_message_t message;
    return isomem_py_read_pe(arrays, "pe", arguments[1], &message.pe) && read_options(arguments[2], &options) &&
           read_message(arrays, "x", arguments[0], ISOMEM_PY_READ, &message) && enter(&call, arrays, &message, 1, 1) &&
           isomem_py_leave(&call, options.buffered
                                      ? shmemx_exchange_ex(team, &message, 1, NULL, 0, arrays->stream, &options)
                                      : shmemx_send(team, message.buffer, message.bytes, message.pe, arrays->stream));
}

/* out, pe */
static bool run_recv(struct isomem_py_arrays *arrays, shmem_team_t team, PyObject *const *arguments) {
    struct isomem_py_call call;
    shmemx_message_t message;
    return isomem_py_read_pe(arrays, "pe", arguments[1], &message.pe) &&
           read_message(arrays, "out", arguments[0], ISOMEM_PY_WRITE, &message) &&
           enter(&call, arrays, &message, 0, 1) &&
           isomem_py_leave(&call, shmemx_recv(team, message.buffer, message.bytes, message.pe, arrays->stream));
}

/* `pairs` is a tuple of (array, PE). */
static bool read_list(struct isomem_py_arrays *arrays, const char *list, PyObject *pairs, unsigned access,
                      shmemx_message_t *messages) {
    for (Py_ssize_t index = 0; index < PyTuple_Size(pairs); index++) {
        PyObject *array, *pe;
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, index), "OO", &array, &pe) ||
            !isomem_py_read_pe(arrays, isomem_py_name_in_list(arrays, list, (size_t)index, "pe"), pe,
                               &messages[index].pe) ||
            !read_message(arrays, isomem_py_name_in_list(arrays, list, (size_t)index, ""), array, access,
                          &messages[index]))
            return false;
    }
    return true;
}

/* sends, recvs, buffered */
static bool run_exchange(struct isomem_py_arrays *arrays, shmem_team_t team, PyObject *const *arguments) {
    struct isomem_py_call call;
    shmemx_message_options_t options;
    const size_t nsends = (size_t)PyTuple_Size(arguments[0]), nrecvs = (size_t)PyTuple_Size(arguments[1]);
    if (PyErr_Occurred() || !read_options(arguments[2], &options) || !isomem_py_arrays_reserve(arrays, nsends + nrecvs))
        return false;
    shmemx_message_t *sends = PyMem_Calloc(nsends + nrecvs, sizeof *sends);
    if (!sends) {
        PyErr_NoMemory();
        return false;
    }
    shmemx_message_t *recvs = sends + nsends;
    const bool succeeded =
        read_list(arrays, "sends", arguments[0], ISOMEM_PY_READ, sends) &&
        read_list(arrays, "recvs", arguments[1], ISOMEM_PY_WRITE, recvs) &&
        enter(&call, arrays, sends, nsends, nsends + nrecvs) &&
        isomem_py_leave(&call, shmemx_exchange_ex(team, sends, nsends, recvs, nrecvs, arrays->stream, &options));
    PyMem_Free(sends);
    return succeeded;
}

#define MESSAGES(X) X(send, 3) X(recv, 2) X(exchange, 3)
MESSAGES(ISOMEM_PY_ON_OWN_TEAM)

PyMethodDef isomem_py_message_methods[] = {MESSAGES(ISOMEM_PY_LISTED){0}};
