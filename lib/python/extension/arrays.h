/* The arrays that a call is given: PyTorch's, NumPy's, CuPy's, or any other with DLPack or the buffer protocol. */
#pragma once
#include "dlpack.h"
#include "extension.h"

enum { ISOMEM_PY_MOST_ARRAYS = 7, ISOMEM_PY_ROUTER_BUFFERS = 4, ISOMEM_PY_NAME_BYTES = 40 };

enum isomem_py_access {
    ISOMEM_PY_READ = 0,
    ISOMEM_PY_WRITE = 1,
    ISOMEM_PY_OPTIONAL = 2, /* None gives an array with no data */
    ISOMEM_PY_ROW_GAPS = 4, /* a matrix may have gaps between its rows */
    ISOMEM_PY_OR_HOST = 8,  /* it may be on the CPU though the call runs on a GPU */
};

struct isomem_py_array {
    const char *name;
    bool given, on_host;
    void *data;
    struct dlpack_type type;
    size_t element_bytes, count;
    int ndim;
    size_t first, inner; /* the first dimension, and the product of the others */
    size_t outer, last;  /* the product of all dimensions but the last, and that one */
    size_t row_stride;   /* in elements, between two of the `outer` rows */
    PyObject *capsule;   /* keeps the array alive, as does */
    Py_buffer buffer;    /* this, if its obj is set */
};

typedef const struct isomem_py_array *array_t;

/* The arrays of one call, which are all on one device, and the stream that it runs on. */
struct isomem_py_arrays {
    const char *call;
    shmem_team_t team;
    int pes;
    bool may_attach; /* the GPU, which takes every PE */
    int device;      /* a CUDA ordinal, or ISOMEM_PY_HOST */
    cudaStream_t stream;
    PyObject *chosen_stream; /* borrowed: the caller's, or None for the current one */
    int count, written_count;
    struct isomem_py_array *arrays;
    PyObject **written;                  /* borrowed: the PyTorch tensors that it writes */
    char (*names)[ISOMEM_PY_NAME_BYTES]; /* null, unless those two have been moved out of these: */
    struct isomem_py_array few[ISOMEM_PY_MOST_ARRAYS];
    PyObject *few_written[ISOMEM_PY_MOST_ARRAYS + ISOMEM_PY_ROUTER_BUFFERS];
};

/* The team must be live. */
void isomem_py_arrays_begin(struct isomem_py_arrays *arrays, const char *call, shmem_team_t team, PyObject *stream);

/* For a call with a list, before its first array: makes room for `count`. False with an exception. */
bool isomem_py_arrays_reserve(struct isomem_py_arrays *arrays, size_t count);

/* After that, a name for the next array, such as "calls[2].x". */
const char *isomem_py_name_in_list(struct isomem_py_arrays *arrays, const char *list, size_t index, const char *member);

/* Null, with an exception, if the object will not do. The first of a call must not be optional. */
const struct isomem_py_array *isomem_py_array(struct isomem_py_arrays *arrays, const char *name, PyObject *object,
                                              unsigned access);
void isomem_py_arrays_end(struct isomem_py_arrays *arrays);

/* For an array that the call writes though the library is not given it. False, with an exception, if it may not. */
bool isomem_py_also_writes(struct isomem_py_arrays *arrays, const char *name, PyObject *object);

/* Whether this is PyTorch's Tensor or a subclass of it, or -1 with an exception. */
int isomem_py_is_tensor_type(PyObject *type);

/* False, with an exception, if the call would cut a tensor of such a type off from autograd. */
bool isomem_py_use_tensor(struct isomem_py_arrays *arrays, const char *name, PyObject *tensor, bool is_written);

/* Tells autograd which tensors are written, so that a backward pass that saved one of them fails. */
bool isomem_py_raise_versions(const struct isomem_py_arrays *arrays);

/* Releases the GIL for a call on these arrays. They count as written from here on, even if the call fails. */
static inline bool isomem_py_enter_with(struct isomem_py_call *call, const struct isomem_py_arrays *arrays,
                                        shmem_team_t team) {
    return isomem_py_raise_versions(arrays) &&
           isomem_py_enter(call, arrays->call, team, arrays->device == ISOMEM_PY_HOST);
}

/* Each of these returns false with an exception. An array that was not given passes. */
bool isomem_py_dtype_of(const struct isomem_py_arrays *arrays, const struct isomem_py_array *array,
                        shmemx_dtype_t *dtype);
bool isomem_py_need_dtype(const struct isomem_py_arrays *arrays, const struct isomem_py_array *array,
                          shmemx_dtype_t dtype);
bool isomem_py_need_same_type(const struct isomem_py_arrays *arrays, const struct isomem_py_array *array,
                              const struct isomem_py_array *model);
bool isomem_py_need_count(const struct isomem_py_arrays *arrays, const struct isomem_py_array *array, size_t count,
                          const char *reason);
bool isomem_py_need_matrix(const struct isomem_py_arrays *arrays, const struct isomem_py_array *array, size_t rows,
                           size_t columns);

/* The module isomem._interop, borrowed. Null, with an exception, if it cannot be imported. */
PyObject *isomem_py_interop(void);

/* Reads an integer, or an object that stands for a CUDA stream. */
bool isomem_py_read_stream(PyObject *object, cudaStream_t *stream);

/* Reads x and an out of the same type, which may be x. In a group, `place` points to the index of their call. */
bool isomem_py_read_pair(struct isomem_py_arrays *arrays, PyObject *const *objects, const size_t *place, array_t *x,
                         array_t *out);

/* Reads the number of a PE of the call's team. False with an exception. */
bool isomem_py_read_pe(const struct isomem_py_arrays *arrays, const char *name, PyObject *object, int *pe);

/* A method that takes the team, `own` more arguments for `run`, and the stream. Returns whether the arrays are on a
 * GPU. */
PyObject *isomem_py_collective(const char *name,
                               bool (*run)(struct isomem_py_arrays *, shmem_team_t, PyObject *const *),
                               PyObject *const *arguments, Py_ssize_t given, Py_ssize_t own, bool takes_stand_in);

/* Defines such a method, for run_NAME, and lists it. Only a collective may run on the world's stand-in. */
#define ISOMEM_PY_COLLECTIVE(name, own_arguments) ISOMEM_PY_WITH_ARRAYS(name, own_arguments, true)
#define ISOMEM_PY_ON_OWN_TEAM(name, own_arguments) ISOMEM_PY_WITH_ARRAYS(name, own_arguments, false)
#define ISOMEM_PY_WITH_ARRAYS(name, own_arguments, takes_stand_in)                                                     \
    static PyObject *name(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {                            \
        (void)module;                                                                                                  \
        return isomem_py_collective(#name, run_##name, arguments, given, own_arguments, takes_stand_in);               \
    }
#define ISOMEM_PY_LISTED(name, own_arguments) ISOMEM_PY_FAST(name),
