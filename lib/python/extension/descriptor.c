/* What isomem.triton needs: a team's descriptor, and the layouts and codes of the device headers. */
#include "extension.h"

#include "gpu/descriptor.h"
#include <stddef.h>

#define FIELD(type, field)                                                                                             \
    { #type "." #field, offsetof(struct isomem_##type, field), sizeof((struct isomem_##type *)0)->field }
#define CONSTANT(name)                                                                                                 \
    { #name, ISOMEM_##name, 0 }

static const struct {
    const char *name;
    Py_ssize_t value, bytes;
} layout[] = {
    FIELD(descriptor, rank),
    FIELD(descriptor, size),
    FIELD(descriptor, heap),
    FIELD(descriptor, heap_bytes),
    FIELD(descriptor, peer_atomics),
    FIELD(descriptor, counters), /* NOLINT(bugprone-sizeof-expression): the pointer's size is meant */
    FIELD(descriptor, header),   /* NOLINT(bugprone-sizeof-expression) */
    FIELD(descriptor, page),     /* NOLINT(bugprone-sizeof-expression) */
    FIELD(descriptor, distance),
    FIELD(team_counters, failure),
    FIELD(team_counters, asked_host),
    FIELD(scratch_header, poison),
    FIELD(status_page, posted),
    FIELD(status_page, released),
    FIELD(status_page, clock),
    FIELD(status_page, timeout),
    FIELD(status_page, departures),
    FIELD(status_page, report.fault),
    FIELD(status_page, report.wait),
    FIELD(status_page, report.poison),
    FIELD(status_page, report.values[0]),
    FIELD(status_page, report.values[1]),
    FIELD(status_page, report.values[2]),
    FIELD(status_page, report.values[3]),
    FIELD(status_page, report.call),
    FIELD(status_page, report.argument),
    CONSTANT(HEALTHY),
    CONSTANT(REPORTING),
    CONSTANT(FAILED),
    CONSTANT(FAULT_KNOWN),
    CONSTANT(FAULT_TIMEOUT),
    CONSTANT(FAULT_POISONED),
    CONSTANT(FAULT_DEPARTED),
    CONSTANT(FAULT_NOT_SYMMETRIC),
    CONSTANT(FAULT_MISALIGNED),
    CONSTANT(FAULT_NULL),
    CONSTANT(FAULT_OVERLAP),
    CONSTANT(FAULT_RANGE),
    CONSTANT(FAULT_NO_ATOMICS),
    CONSTANT(WAIT_VALUE),
    CONSTANT(TICK_SHIFT),
    {"==", SHMEM_CMP_EQ, 0},
    {"!=", SHMEM_CMP_NE, 0},
    {">", SHMEM_CMP_GT, 0},
    {">=", SHMEM_CMP_GE, 0},
    {"<", SHMEM_CMP_LT, 0},
    {"<=", SHMEM_CMP_LE, 0},
};

_Static_assert(offsetof(struct isomem_status_page, report.call) % 8 == 0 &&
                   offsetof(struct isomem_status_page, report.argument) % 8 == 0,
               "Triton kernels store a name 8 bytes at a time");

/* Gives a name, an offset and a size for each field, and a name, a value and 0 for each constant. */
static PyObject *device_layout(PyObject *module, PyObject *arguments) {
    const Py_ssize_t count = sizeof layout / sizeof *layout;
    PyObject *rows = PyTuple_New(count);
    (void)module, (void)arguments;
    for (Py_ssize_t i = 0; rows && i < count; i++) {
        PyObject *row = Py_BuildValue("snn", layout[i].name, layout[i].value, layout[i].bytes);
        if (!row || PyTuple_SetItem(rows, i, row))
            Py_CLEAR(rows);
    }
    return rows;
}

/* team. Gives an address in GPU memory, or raises the team's error. */
static PyObject *team_descriptor(PyObject *module, PyObject *arguments) {
    shmem_team_t team;
    const struct isomem_descriptor *descriptor = NULL;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&", isomem_py_live_team, &team))
        return NULL;
    const int code = shmemx_internal_team_descriptor("isomem.triton.Context", team, &descriptor);
    return code ? isomem_py_raise(code, team) : PyLong_FromVoidPtr((void *)descriptor);
}

/* team, the blocks that an SM holds */
static PyObject *resident_blocks(PyObject *module, PyObject *arguments) {
    shmem_team_t team;
    int per_sm, blocks = 0;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&i", isomem_py_live_team, &team, &per_sm))
        return NULL;
    const int code = shmemx_internal_team_resident_blocks("isomem.triton.Context.max_programs", team, per_sm, &blocks);
    return code ? isomem_py_raise(code, team) : PyLong_FromLong(blocks);
}

PyMethodDef isomem_py_descriptor_methods[] = {
    ISOMEM_PY_PLAIN(device_layout),
    ISOMEM_PY_PLAIN(team_descriptor),
    ISOMEM_PY_PLAIN(resident_blocks),
    {0},
};
