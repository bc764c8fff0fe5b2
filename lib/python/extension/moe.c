/* MoE routers. */
#include "arrays.h"

static const char capsule_name[] = "isomem.router";

struct router {
    shmemx_moe_t moe; /* null once destroyed */
    shmem_team_t team;
    shmemx_moe_config_t config;
    size_t max_rows;
};

/* Only local memory: destroying the router itself is a collective. */
static void free_router(PyObject *capsule) { PyMem_Free(PyCapsule_GetPointer(capsule, capsule_name)); }

static int read_router(PyObject *capsule, struct router **router) {
    if (!(*router = PyCapsule_GetPointer(capsule, capsule_name)) || !isomem_py_team_is_live((*router)->team))
        return false;
    if (!(*router)->moe)
        PyErr_SetString(PyExc_ValueError, "the router has been released");
    return (*router)->moe != NULL;
}

static PyObject *moe_create(PyObject *module, PyObject *arguments) {
    struct isomem_py_call call;
    struct router made = {.config = SHMEMX_MOE_CONFIG_INITIALIZER};
    shmemx_moe_config_t *config = &made.config;
    shmemx_moe_buffers_t buffers = SHMEMX_MOE_BUFFERS_INITIALIZER;
    int token, expert, sum, id;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "i(iiiiiiiii)(iiii)p", &made.team, &config->experts, &config->top_k,
                          &config->hidden, &config->max_tokens, &config->max_rows, &config->row_alignment,
                          &config->scales, &config->routed, &config->places, &token, &expert, &sum, &id,
                          &config->on_host))
        return NULL;
    config->token_dtype = (shmemx_dtype_t)token, config->expert_dtype = (shmemx_dtype_t)expert;
    config->sum_dtype = (shmemx_dtype_t)sum, config->id_dtype = (shmemx_dtype_t)id;
    if (!isomem_py_team_is_live(made.team) ||
        !isomem_py_enter(&call, config->routed ? "Dispatcher" : "Router", made.team, true) ||
        !isomem_py_leave(&call, shmemx_moe_create(made.team, config, &made.moe, &buffers)))
        return NULL;
    made.max_rows = buffers.max_rows;
    struct router *router = PyMem_Malloc(sizeof made);
    if (!router)
        return PyErr_NoMemory();
    *router = made;
    PyObject *capsule = PyCapsule_New(router, capsule_name, free_router);
    if (!capsule)
        PyMem_Free(router);
    return Py_BuildValue("N(NNNN)nii", capsule, PyLong_FromVoidPtr(buffers.rows), PyLong_FromVoidPtr(buffers.scales),
                         PyLong_FromVoidPtr(buffers.counts), PyLong_FromVoidPtr(buffers.offsets),
                         (Py_ssize_t)buffers.max_rows, buffers.first_expert, buffers.local_experts);
}

static PyObject *moe_destroy(PyObject *module, PyObject *arguments) {
    struct isomem_py_call call;
    struct router *router = NULL;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&", read_router, &router) ||
        !isomem_py_enter(&call, "collect", router->team, true))
        return NULL;
    const int code = shmemx_moe_destroy(router->moe);
    router->moe = NULL;
    return isomem_py_none_if(isomem_py_leave(&call, code));
}

static const struct isomem_py_array *read_matrix(struct isomem_py_arrays *arrays, const char *name, PyObject *object,
                                                 unsigned access, shmemx_dtype_t dtype, const size_t *rows,
                                                 int columns) {
    const struct isomem_py_array *array = isomem_py_array(arrays, name, object, access);
    return array && isomem_py_need_dtype(arrays, array, dtype) &&
                   isomem_py_need_matrix(arrays, array, rows ? *rows : array->outer, (size_t)columns)
               ? array
               : NULL;
}

static bool check_device(const struct isomem_py_arrays *arrays, const struct router *router) {
    if ((arrays->device == ISOMEM_PY_HOST) == router->config.on_host)
        return true;
    PyErr_Format(PyExc_ValueError, "isomem.%s: the router is on the %s, but %s is not", arrays->call,
                 router->config.on_host ? "CPU" : "GPU", arrays->arrays[0].name);
    return false;
}

static bool use_buffers(struct isomem_py_arrays *arrays, PyObject *const *buffers) {
    static const char *const names[ISOMEM_PY_ROUTER_BUFFERS] = {"router.rows", "router.scales", "router.counts",
                                                                "router.offsets"};
    for (int index = 0; index < ISOMEM_PY_ROUTER_BUFFERS; index++)
        if (!isomem_py_also_writes(arrays, names[index], buffers[index]))
            return false;
    return true;
}

/* tokens, expert_ids, weights, scales, and the router's buffers */
static bool dispatch(struct isomem_py_arrays *arrays, const struct router *router, PyObject *const *given) {
    const shmemx_moe_config_t *config = &router->config;
    const struct isomem_py_array *tokens, *ids, *weights, *scales;
    struct isomem_py_call call;
    if (!(tokens = read_matrix(arrays, "tokens", given[0], ISOMEM_PY_READ, config->token_dtype, NULL, config->hidden)))
        return false;
    const size_t *count = &tokens->outer;
    return check_device(arrays, router) &&
           (ids =
                read_matrix(arrays, "expert_ids", given[1], ISOMEM_PY_READ, config->id_dtype, count, config->top_k)) &&
           (weights =
                read_matrix(arrays, "weights", given[2], ISOMEM_PY_OPTIONAL, SHMEMX_FLOAT32, count, config->top_k)) &&
           (scales =
                read_matrix(arrays, "scales", given[3], ISOMEM_PY_OPTIONAL, SHMEMX_FLOAT32, count, config->scales)) &&
           use_buffers(arrays, given + 4) && isomem_py_enter_with(&call, arrays, router->team) &&
           isomem_py_leave(&call, shmemx_moe_dispatch(router->moe, tokens->data, scales->data, ids->data, weights->data,
                                                      *count, arrays->stream));
}

/* expert_rows, out */
static bool combine(struct isomem_py_arrays *arrays, const struct router *router, PyObject *const *given) {
    const shmemx_moe_config_t *config = &router->config;
    const struct isomem_py_array *rows, *out;
    struct isomem_py_call call;
    return (rows = read_matrix(arrays, "expert_rows", given[0], ISOMEM_PY_READ, config->expert_dtype, &router->max_rows,
                               config->hidden)) &&
           check_device(arrays, router) &&
           (out = read_matrix(arrays, "out", given[1], ISOMEM_PY_WRITE, config->sum_dtype, NULL, config->hidden)) &&
           isomem_py_enter_with(&call, arrays, router->team) &&
           isomem_py_leave(&call, shmemx_moe_combine(router->moe, out->data, rows->data, out->outer, arrays->stream));
}

static PyObject *route(const char *name,
                       bool (*run)(struct isomem_py_arrays *, const struct router *, PyObject *const *),
                       const struct router *router, PyObject *const *given, PyObject *stream) {
    struct isomem_py_arrays arrays;
    isomem_py_arrays_begin(&arrays, name, router->team, stream);
    const bool succeeded = run(&arrays, router, given);
    isomem_py_arrays_end(&arrays);
    return isomem_py_none_if(succeeded);
}

static PyObject *moe_dispatch(PyObject *module, PyObject *arguments) {
    struct router *router = NULL;
    PyObject *given[4 + ISOMEM_PY_ROUTER_BUFFERS], *stream;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&OOOO(OOOO)O", read_router, &router, given, given + 1, given + 2, given + 3,
                          given + 4, given + 5, given + 6, given + 7, &stream))
        return NULL;
    return route("Router.dispatch", dispatch, router, given, stream);
}

static PyObject *moe_combine(PyObject *module, PyObject *arguments) {
    struct router *router = NULL;
    PyObject *given[2], *stream;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O&OOO", read_router, &router, given, given + 1, &stream))
        return NULL;
    return route("Router.combine", combine, router, given, stream);
}

static PyObject *moe_routing_bytes(PyObject *module, PyObject *arguments) {
    struct router *router = NULL;
    Py_ssize_t tokens = 0;
    (void)module;
    return PyArg_ParseTuple(arguments, "O&n", read_router, &router, &tokens)
               ? PyLong_FromSize_t(shmemx_moe_routing_bytes(router->moe, (size_t)tokens))
               : NULL;
}

static array_t read_integers(struct isomem_py_arrays *arrays, const char *name, PyObject *object, unsigned access,
                             size_t count, const char *reason) {
    array_t array = isomem_py_array(arrays, name, object, access);
    return array && isomem_py_need_dtype(arrays, array, SHMEMX_INT32) &&
                   isomem_py_need_count(arrays, array, count, reason)
               ? array
               : NULL;
}

static array_t read_routing(struct isomem_py_arrays *arrays, const struct router *router, PyObject *object,
                            unsigned access, size_t tokens) {
    return read_integers(arrays, "the routing", object, access,
                         shmemx_moe_routing_bytes(router->moe, tokens) / sizeof(int32_t), "it is of other tokens");
}

/* The first array of a call that follows a routing, which gives its type. */
static array_t read_first(struct isomem_py_arrays *arrays, const struct router *router, const char *name,
                          PyObject *object, shmemx_dtype_t *dtype) {
    array_t array = isomem_py_array(arrays, name, object, ISOMEM_PY_READ);
    if (!array || !check_device(arrays, router) || !isomem_py_dtype_of(arrays, array, dtype) ||
        !isomem_py_need_matrix(arrays, array, array->outer, (size_t)router->config.hidden))
        return NULL;
    if (*dtype != SHMEMX_FLOAT32 || router->config.sum_dtype == SHMEMX_FLOAT32)
        return array;
    PyErr_Format(PyExc_TypeError, "isomem.%s: %s is float32, which needs a Dispatcher of that dtype", arrays->call,
                 name);
    return NULL;
}

/* expert_ids, placement, the routing, counts, offsets, loads */
static bool make_routing(struct isomem_py_arrays *arrays, const struct router *router, PyObject *const *given) {
    const shmemx_moe_config_t *config = &router->config;
    const size_t experts = (size_t)config->experts, places = (size_t)config->places;
    const char *for_each = "one for each expert";
    array_t ids, placement, routing, counts, offsets, loads;
    struct isomem_py_call call;
    if (!(ids = read_matrix(arrays, "expert_ids", given[0], ISOMEM_PY_READ, config->id_dtype, NULL, config->top_k)) ||
        !check_device(arrays, router) ||
        !(placement = read_integers(arrays, "placement", given[1], ISOMEM_PY_OPTIONAL, experts, for_each)) ||
        !(routing = read_routing(arrays, router, given[2], ISOMEM_PY_WRITE, ids->outer)) ||
        !(counts = read_integers(arrays, "counts", given[3], ISOMEM_PY_WRITE, places, "one for each place")) ||
        !(offsets = read_integers(arrays, "offsets", given[4], ISOMEM_PY_WRITE, places + 1, "one more than counts")) ||
        !(loads = read_integers(arrays, "loads", given[5], ISOMEM_PY_WRITE, experts, for_each)))
        return false;
    const shmemx_moe_route_options_t options = {sizeof options, placement->data, loads->data};
    return isomem_py_enter_with(&call, arrays, router->team) &&
           isomem_py_leave(&call, shmemx_moe_route_ex(router->moe, routing->data, counts->data, offsets->data,
                                                      ids->data, ids->outer, arrays->stream, &options));
}

/* tokens, their scales, the routing, rows, their scales, whether spare rows are kept. Tokens are cast if only the rows
 * have scales. */
static bool dispatch_routed(struct isomem_py_arrays *arrays, const struct router *router, PyObject *const *given) {
    const shmemx_moe_config_t *config = &router->config;
    const bool has_scales = given[1] != Py_None, casts = !has_scales && given[4] != Py_None;
    const int scale_count = casts ? (config->hidden - 1) / SHMEMX_SCALE_GROUP + 1 : config->scales;
    array_t tokens, scales, routing, rows, row_scales;
    shmemx_dtype_t dtype, row_dtype;
    struct isomem_py_call call;
    if (!(tokens = read_first(arrays, router, "tokens", given[0], &dtype)) ||
        !(scales = read_matrix(arrays, "scales", given[1], ISOMEM_PY_OPTIONAL, SHMEMX_FLOAT32, &tokens->outer,
                               scale_count)) ||
        !(routing = read_routing(arrays, router, given[2], ISOMEM_PY_READ, tokens->outer)) ||
        !(rows = isomem_py_array(arrays, "rows", given[3], ISOMEM_PY_WRITE)) ||
        !isomem_py_dtype_of(arrays, rows, &row_dtype) ||
        !((casts && row_dtype == SHMEMX_UINT8) ||
          isomem_py_need_dtype(arrays, rows, casts ? SHMEMX_FLOAT8_E4M3 : dtype)) ||
        !isomem_py_need_matrix(arrays, rows, rows->outer, (size_t)config->hidden) ||
        !(row_scales = read_matrix(arrays, "row_scales", given[4], ISOMEM_PY_WRITE | ISOMEM_PY_OPTIONAL, SHMEMX_FLOAT32,
                                   &rows->outer, scale_count)))
        return false;
    if (has_scales && tokens->element_bytes != 1)
        return isomem_py_need_dtype(arrays, tokens, SHMEMX_FLOAT8_E4M3);
    const shmemx_moe_dispatch_options_t options = {sizeof options, scales->data, row_scales->data,
                                                   casts ? SHMEMX_QUANTIZE_GROUPS : SHMEMX_QUANTIZE_NONE,
                                                   given[5] == Py_True};
    dtype = has_scales && dtype == SHMEMX_UINT8 ? SHMEMX_FLOAT8_E4M3 : dtype; /* from a framework without float8 */
    return isomem_py_enter_with(&call, arrays, router->team) &&
           isomem_py_leave(&call,
                           shmemx_moe_dispatch_routed_ex(router->moe, routing->data, rows->data, rows->outer,
                                                         tokens->data, tokens->outer, dtype, arrays->stream, &options));
}

/* What a combine and its backward pass both have. */
struct combined {
    array_t rows, sums, weights, routing;
    shmemx_dtype_t dtype;
};

/* expert_rows, the sums or their gradient, weights, the routing */
static bool read_combined(struct isomem_py_arrays *arrays, const struct router *router, PyObject *const *given,
                          bool is_backward, struct combined *c) {
    return (c->rows = read_first(arrays, router, "expert_rows", given[0], &c->dtype)) &&
           (c->sums =
                read_matrix(arrays, is_backward ? "gradient" : "out", given[1],
                            is_backward ? ISOMEM_PY_READ : ISOMEM_PY_WRITE, c->dtype, NULL, router->config.hidden)) &&
           (c->weights = read_matrix(arrays, "weights", given[2], ISOMEM_PY_OPTIONAL, SHMEMX_FLOAT32, &c->sums->outer,
                                     router->config.top_k)) &&
           (c->routing = read_routing(arrays, router, given[3], ISOMEM_PY_READ, c->sums->outer));
}

static bool combine_routed(struct isomem_py_arrays *arrays, const struct router *router, PyObject *const *given) {
    struct combined c;
    struct isomem_py_call call;
    return read_combined(arrays, router, given, false, &c) && isomem_py_enter_with(&call, arrays, router->team) &&
           isomem_py_leave(&call, shmemx_moe_combine_routed(router->moe, c.routing->data, c.sums->data, c.sums->outer,
                                                            c.rows->data, c.rows->outer, c.weights->data, c.dtype,
                                                            arrays->stream));
}

/* Then the gradients of expert_rows and of weights. */
static bool combine_backward(struct isomem_py_arrays *arrays, const struct router *router, PyObject *const *given) {
    struct combined c;
    array_t of_rows, of_weights;
    struct isomem_py_call call;
    return read_combined(arrays, router, given, true, &c) &&
           (of_rows = read_matrix(arrays, "row_gradients", given[4], ISOMEM_PY_WRITE, c.dtype, &c.rows->outer,
                                  router->config.hidden)) &&
           (of_weights = read_matrix(arrays, "weight_gradients", given[5], ISOMEM_PY_WRITE, SHMEMX_FLOAT32,
                                     &c.sums->outer, router->config.top_k)) &&
           isomem_py_enter_with(&call, arrays, router->team) &&
           isomem_py_leave(&call,
                           shmemx_moe_combine_backward(router->moe, c.routing->data, of_rows->data, of_weights->data,
                                                       c.sums->data, c.sums->outer, c.rows->data, c.rows->outer,
                                                       c.weights->data, c.dtype, arrays->stream));
}

/* Defines a method that takes the router and `count` more arguments for `run`, and uses the current stream. */
#define ROUTED_METHOD(method, name, run, count)                                                                        \
    static PyObject *method(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {                          \
        struct router *router = NULL;                                                                                  \
        (void)module;                                                                                                  \
        if (given != 1 + (count))                                                                                      \
            return PyErr_Format(PyExc_TypeError, #method " takes %d arguments", 1 + (count));                          \
        return read_router(arguments[0], &router) ? route(name, run, router, arguments + 1, Py_None) : NULL;           \
    }
ROUTED_METHOD(moe_route, "Dispatcher.route", make_routing, 6)
ROUTED_METHOD(moe_dispatch_routed, "Routing.dispatch", dispatch_routed, 6)
ROUTED_METHOD(moe_dispatch_fp8, "Routing.dispatch_fp8", dispatch_routed, 6)
ROUTED_METHOD(moe_combine_routed, "Routing.combine", combine_routed, 4)
ROUTED_METHOD(moe_combine_backward, "Routing.combine_backward", combine_backward, 6)

PyMethodDef isomem_py_moe_methods[] = {ISOMEM_PY_PLAIN(moe_create),
                                       ISOMEM_PY_PLAIN(moe_destroy),
                                       ISOMEM_PY_PLAIN(moe_dispatch),
                                       ISOMEM_PY_PLAIN(moe_combine),
                                       ISOMEM_PY_PLAIN(moe_routing_bytes),
                                       ISOMEM_PY_FAST(moe_route),
                                       ISOMEM_PY_FAST(moe_dispatch_routed),
                                       ISOMEM_PY_FAST(moe_dispatch_fp8),
                                       ISOMEM_PY_FAST(moe_combine_routed),
                                       ISOMEM_PY_FAST(moe_combine_backward),
                                       {0}};
