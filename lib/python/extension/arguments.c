/* The frame of a call on arrays: the room for them, and its other arguments. */
#include "arrays.h"

void isomem_py_arrays_begin(struct isomem_py_arrays *arrays, const char *call, shmem_team_t team, PyObject *stream) {
    arrays->call = call, arrays->chosen_stream = stream;
    arrays->team = team, arrays->pes = shmem_team_n_pes(team);
    arrays->may_attach = true, arrays->device = ISOMEM_PY_HOST, arrays->stream = SHMEMX_STREAM_HOST;
    arrays->count = arrays->written_count = 0;
    arrays->arrays = arrays->few, arrays->written = arrays->few_written, arrays->names = NULL;
}

bool isomem_py_arrays_reserve(struct isomem_py_arrays *arrays, size_t count) {
    const size_t each = sizeof *arrays->arrays + sizeof(PyObject *) + sizeof *arrays->names;
    struct isomem_py_array *room = count <= INT_MAX ? PyMem_Malloc(count * each) : NULL;
    if (!room) {
        PyErr_NoMemory();
        return false;
    }
    arrays->arrays = room;
    arrays->written = (void *)(room + count);
    arrays->names = (void *)(arrays->written + count);
    return true;
}

const char *isomem_py_name_in_list(struct isomem_py_arrays *arrays, const char *list, size_t index,
                                   const char *member) {
    char *name = arrays->names[arrays->count];
    (void)snprintf(name, ISOMEM_PY_NAME_BYTES, "%s[%zu]%s%s", list, index, *member ? "." : "", member);
    return name;
}

void isomem_py_arrays_end(struct isomem_py_arrays *arrays) {
    /* Another framework's destructor may run Python code, which must not find an exception pending. */
    PyObject *kind = NULL, *value = NULL, *trace = NULL;
    const bool failed = PyErr_Occurred();
    if (failed)
        PyErr_Fetch(&kind, &value, &trace);
    for (int index = 0; index < arrays->count; index++) {
        Py_XDECREF(arrays->arrays[index].capsule);
        if (arrays->arrays[index].buffer.obj)
            PyBuffer_Release(&arrays->arrays[index].buffer);
    }
    if (arrays->names)
        PyMem_Free(arrays->arrays);
    if (failed)
        PyErr_Restore(kind, value, trace);
}

bool isomem_py_read_pair(struct isomem_py_arrays *arrays, PyObject *const *objects, const size_t *place, array_t *x,
                         array_t *out) {
    const bool in_place = objects[0] == objects[1];
    const char *name = place ? isomem_py_name_in_list(arrays, "calls", *place, "x") : "x";
    if (!(*out = *x = isomem_py_array(arrays, name, objects[0], in_place ? ISOMEM_PY_WRITE : ISOMEM_PY_READ)))
        return false;
    if (in_place)
        return true;
    name = place ? isomem_py_name_in_list(arrays, "calls", *place, "out") : "out";
    return (*out = isomem_py_array(arrays, name, objects[1], ISOMEM_PY_WRITE)) &&
           isomem_py_need_same_type(arrays, *out, *x);
}

bool isomem_py_read_stream(PyObject *object, cudaStream_t *stream) {
    PyObject *number =
        isomem_py_interop() ? PyObject_CallMethod(isomem_py_interop(), "stream_handle", "(O)", object) : NULL;
    *stream = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    return !PyErr_Occurred();
}

bool isomem_py_read_pe(const struct isomem_py_arrays *arrays, const char *name, PyObject *object, int *pe) {
    const Py_ssize_t number = PyNumber_AsSsize_t(object, NULL);
    const bool is_integer = number != -1 || !PyErr_Occurred();
    if (!is_integer && PyErr_ExceptionMatches(PyExc_TypeError))
        PyErr_Clear(); /* its message does not name the argument */
    *pe = (int)number;
    if (number >= 0 && number < arrays->pes)
        return true;
    if (!PyErr_Occurred())
        PyErr_Format(is_integer ? PyExc_ValueError : PyExc_TypeError, "isomem.%s: %s is %R, allowed 0..%d",
                     arrays->call, name, object, arrays->pes - 1);
    return false;
}

PyObject *isomem_py_collective(const char *name,
                               bool (*run)(struct isomem_py_arrays *, shmem_team_t, PyObject *const *),
                               PyObject *const *arguments, Py_ssize_t given, Py_ssize_t own, bool takes_stand_in) {
    struct isomem_py_arrays arrays;
    shmem_team_t team;
    if (!isomem_py_read_team(arguments, given, own + 2, takes_stand_in, &team))
        return NULL;
    isomem_py_arrays_begin(&arrays, name, team, arguments[own + 1]);
    const bool succeeded = run(&arrays, team, arguments + 1);
    isomem_py_arrays_end(&arrays);
    return succeeded ? PyBool_FromLong(arrays.device != ISOMEM_PY_HOST) : NULL;
}
