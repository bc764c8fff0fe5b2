/* The all-to-all and the barrier. Each takes the team first and the stream last. */
#include "arrays.h"

static array_t read_numbers(struct isomem_py_arrays *arrays, const char *name, PyObject *object, unsigned access,
                            int pes) {
    array_t array = isomem_py_array(arrays, name, object, access);
    return array && isomem_py_need_dtype(arrays, array, SHMEMX_INT64) &&
                   isomem_py_need_count(arrays, array, (size_t)pes, "one for each PE")
               ? array
               : NULL;
}

/* Counts on the CPU can be refused before the call, which leaves the team usable. Negative ones are left to the
 * library. */
static bool check_parts(array_t x, array_t counts, array_t offsets) {
    int64_t offset = 0, count = 0;
    for (size_t rank = 0; rank<counts->count; rank++, offset += count> 0 ? count : 0) {
        memcpy(&count, (const char *)counts->data + rank * sizeof count, sizeof count);
        if (offsets->given)
            memcpy(&offset, (const char *)offsets->data + rank * sizeof offset, sizeof offset);
        if (count <= 0 || offset < 0)
            count = 0;
        else if ((uint64_t)offset + (uint64_t)count > x->first) {
            PyErr_Format(PyExc_ValueError,
                         "isomem.all_to_all_v: PE %zu is to get %lld rows from row %lld, but x has %zu rows", rank,
                         (long long)count, (long long)offset, x->first);
            return false;
        }
    }
    return true;
}

/* x, out, send_counts, send_offsets, recv_counts */
static bool run_all_to_all_v(struct isomem_py_arrays *arrays, shmem_team_t team, PyObject *const *arguments) {
    struct isomem_py_call call;
    array_t x, out, counts, offsets, received;
    const int pes = arrays->pes;
    if (!isomem_py_read_pair(arrays, arguments, NULL, &x, &out) ||
        !(counts = read_numbers(arrays, "send_counts", arguments[2], ISOMEM_PY_READ, pes)) ||
        !(offsets = read_numbers(arrays, "send_offsets", arguments[3], ISOMEM_PY_OPTIONAL, pes)) ||
        !(received = read_numbers(arrays, "recv_counts", arguments[4], ISOMEM_PY_WRITE, pes)))
        return false;
    if (x->inner != out->inner) {
        PyErr_Format(PyExc_ValueError, "isomem.all_to_all_v: a row of out has %zu elements, but one of x has %zu",
                     out->inner, x->inner);
        return false;
    }
    shmemx_options_t options = SHMEMX_OPTIONS_INITIALIZER;
    options.src_capacity = x->first;
    const void *src = x->first ? x->data : NULL; /* a capacity of 0 would mean that it is not known */
    return (arrays->device != ISOMEM_PY_HOST || check_parts(x, counts, offsets)) &&
           isomem_py_enter_with(&call, arrays, team) &&
           isomem_py_leave(&call, shmemx_alltoallv_ex(team, out->data, out->first, received->data, NULL, src,
                                                      counts->data, offsets->data, x->inner * x->element_bytes,
                                                      arrays->stream, NULL, &options, NULL));
}

#define COLLECTIVES(X) X(all_to_all_v, 5)
COLLECTIVES(ISOMEM_PY_COLLECTIVE)

/* team, stream */
static PyObject *barrier(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    struct isomem_py_call call;
    shmem_team_t team;
    cudaStream_t stream = SHMEMX_STREAM_HOST;
    (void)module;
    if (!isomem_py_read_team(arguments, given, 2, true, &team))
        return NULL;
    const bool on_host = arguments[1] == Py_None;
    if ((!on_host && !isomem_py_read_stream(arguments[1], &stream)) ||
        !isomem_py_enter(&call, "barrier", team, on_host))
        return NULL;
    /* The standard's barrier has no deadline, and the one in a stream is only for the world's teams. */
    return isomem_py_none_if(isomem_py_leave(
        &call, on_host || !call.in_world ? shmemx_allreduce(team, NULL, NULL, 0, SHMEMX_UINT8, SHMEMX_MAX, stream)
                                         : shmemx_barrier_on_stream(team, stream)));
}

PyMethodDef isomem_py_collective_methods[] = {COLLECTIVES(ISOMEM_PY_LISTED) ISOMEM_PY_FAST(barrier), {0}};
