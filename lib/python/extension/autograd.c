/* What PyTorch's autograd must know of a call, which reads and writes tensors behind its back. */
#include "arrays.h"

/* Set with the first tensor. The functions are PyTorch's compiled ones, since every eager call pays for them. */
static PyObject *is_grad_enabled, *increment_version, *requires_grad, *forward_ad, *current_level;

int isomem_py_is_tensor_type(PyObject *type) {
    PyObject *hooks =
        isomem_py_interop() ? PyObject_CallMethod(isomem_py_interop(), "autograd_hooks", "(O)", type) : NULL;
    if (!hooks)
        return -1;
    const bool is_tensor = hooks != Py_None;
    if (is_tensor && !requires_grad) {
        is_grad_enabled = Py_XNewRef(PyTuple_GetItem(hooks, 0));
        increment_version = Py_XNewRef(PyTuple_GetItem(hooks, 1));
        forward_ad = Py_XNewRef(PyTuple_GetItem(hooks, 2));
        current_level = PyUnicode_InternFromString("_current_level");
        requires_grad = current_level ? PyUnicode_InternFromString("requires_grad") : NULL;
    }
    Py_DECREF(hooks);
    return PyErr_Occurred() ? -1 : is_tensor;
}

/* Releases the result of a call. -1 if that has raised an exception. */
static int truth_of(PyObject *result) {
    const int truth = result ? PyObject_IsTrue(result) : -1;
    Py_XDECREF(result);
    return truth;
}

/* A tensor with a tangent requires no gradient, so forward mode needs a check of its own. */
static bool loses_tangent(const char *call, const char *name, PyObject *tensor) {
    PyObject *level = PyDict_GetItem(forward_ad, current_level);
    return level && PyLong_AsLong(level) >= 0 &&
           truth_of(PyObject_CallMethod(isomem_py_interop(), "refuse_tangent", "ssO", call, name, tensor));
}

bool isomem_py_use_tensor(struct isomem_py_arrays *arrays, const char *name, PyObject *tensor, bool is_written) {
    int loses_gradient = truth_of(PyObject_GetAttr(tensor, requires_grad));
    if (loses_gradient > 0)
        loses_gradient = truth_of(PyObject_CallNoArgs(is_grad_enabled));
    if (loses_gradient > 0)
        Py_XDECREF(PyObject_CallMethod(isomem_py_interop(), "refuse_gradient", "ss", arrays->call, name));
    if (loses_gradient || loses_tangent(arrays->call, name, tensor))
        return false;
    if (is_written)
        arrays->written[arrays->written_count++] = tensor;
    return true;
}

bool isomem_py_raise_versions(const struct isomem_py_arrays *arrays) {
    if (!arrays->written_count)
        return true;
    PyObject *tensors = PyTuple_New(arrays->written_count);
    if (!tensors)
        return false;
    for (int index = 0; index < arrays->written_count; index++)
        PyTuple_SetItem(tensors, index, Py_NewRef(arrays->written[index]));
    const bool succeeded = truth_of(PyObject_CallFunctionObjArgs(increment_version, tensors, NULL)) >= 0;
    Py_DECREF(tensors);
    return succeeded;
}
