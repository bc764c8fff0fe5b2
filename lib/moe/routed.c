/* The public calls that make and follow a routing, and the checks that the CPU and the GPU share. */
#include "moe.h"

#include "core/tagged.h"
#include <stddef.h>

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT

static bool is_fp8(shmemx_dtype_t dtype) { return dtype == SHMEMX_FLOAT8_E4M3 || dtype == SHMEMX_FLOAT8_E5M2; }

static shmemx_dtype_t dtype_of_rows(const struct isomem_moe_routed *routed) {
    return routed->casts ? SHMEMX_FLOAT8_E4M3 : routed->dtype;
}

struct isomem_moe_view isomem_moe_view_for(const struct shmemx_moe *moe, const struct isomem_moe_routed *routed) {
    struct isomem_moe_view view = moe->view;
    view.token_bytes = (uint32_t)(view.hidden * shmemx_dtype_size(dtype_of_rows(routed)));
    view.scale_count = routed->casts ? isomem_scale_groups(view.hidden) : is_fp8(routed->dtype) ? view.scale_count : 0;
    view.bfloat16 = routed->dtype == SHMEMX_BFLOAT16;
    return view;
}

/* One of a call's arrays, whose pointer is at `member` of its struct. */
struct array {
    const char *name;
    size_t member, rows, columns;
    shmemx_dtype_t dtype;
    bool is_written, is_optional;
};

/* The routing comes first. The list does not depend on the pointers, and ends with one that has no name. */
enum { MOST_ARRAYS = 6 };
struct arrays {
    struct array at[MOST_ARRAYS + 1];
};

static size_t bytes_of(const struct array *array) {
    return array->rows * array->columns * shmemx_dtype_size(array->dtype);
}

static void *address_of(const struct isomem_moe_routed *routed, const struct array *array) {
    void *address = NULL;
    memcpy(&address, (const char *)routed + array->member, sizeof address);
    return address;
}

static struct arrays arrays_of(const struct shmemx_moe *moe, const struct isomem_moe_routed *routed) {
    const struct isomem_moe_view view = isomem_moe_view_for(moe, routed);
    const size_t tokens = routed->token_count, rows = routed->row_count, places = moe->staging.places;
    const size_t words = isomem_moe_size_of_routing(moe, tokens) / sizeof(uint32_t);
    const shmemx_dtype_t dtype = routed->dtype;
#define ARRAY(text, field, count, ...)                                                                                 \
    { .name = text, .member = offsetof(struct isomem_moe_routed, field), .rows = count, __VA_ARGS__ }
#define ROUTING(written) ARRAY("routing", routing, 1, words, SHMEMX_UINT32, .is_written = written)
#define RESULTS ARRAY("expert_rows", results, rows, view.hidden, dtype)
#define WEIGHTS ARRAY("weights", weights, tokens, view.top_k, SHMEMX_FLOAT32, .is_optional = true)
#define ROWS(text, field, ...) ARRAY(text, field, rows, __VA_ARGS__, .is_written = true)
    switch (routed->collective) {
    case ISOMEM_COLLECTIVE_MOE_ROUTE:
        return (struct arrays){{
            ROUTING(true),
            ARRAY("counts", counts, 1, places, SHMEMX_INT32, .is_written = true),
            ARRAY("offsets", offsets, 1, places + 1, SHMEMX_INT32, .is_written = true),
            ARRAY("expert_ids", ids, tokens, view.top_k, moe->config.id_dtype),
            ARRAY("options.placement", placement, 1, view.experts, SHMEMX_INT32, .is_optional = true),
            ARRAY("options.loads", loads, 1, view.experts, SHMEMX_INT32, .is_written = true, .is_optional = true),
        }};
    case ISOMEM_COLLECTIVE_MOE_DISPATCH_ROUTED:
        return (struct arrays){{
            ROUTING(false),
            ROWS("rows", rows, view.hidden, dtype_of_rows(routed)),
            ARRAY("tokens", tokens, tokens, view.hidden, dtype),
            ARRAY("options.token_scales", token_scales, tokens, routed->casts ? 0 : view.scale_count, SHMEMX_FLOAT32),
            ROWS("options.row_scales", row_scales, view.scale_count, SHMEMX_FLOAT32),
        }};
    case ISOMEM_COLLECTIVE_MOE_COMBINE_ROUTED:
        return (struct arrays){
            {ROUTING(false), ARRAY("dest", sums, tokens, view.hidden, dtype, .is_written = true), RESULTS, WEIGHTS}};
    default:
        return (struct arrays){{
            ROUTING(false),
            ROWS("row_gradients", rows, view.hidden, dtype),
            ARRAY("weight_gradients", weight_gradients, tokens, view.top_k, SHMEMX_FLOAT32, .is_written = true),
            ARRAY("dest_gradients", tokens, tokens, view.hidden, dtype),
            RESULTS,
            WEIGHTS,
        }};
    }
}

static int check_dtype(const char *call, const struct shmemx_moe *moe, const struct isomem_moe_routed *routed,
                       shmemx_dtype_t dtype) {
    const bool only_moves = routed->collective == ISOMEM_COLLECTIVE_MOE_DISPATCH_ROUTED && !routed->casts;
    if (dtype == SHMEMX_BFLOAT16 || dtype == SHMEMX_FLOAT16 || (only_moves && is_fp8(dtype)))
        return SHMEMX_SUCCESS;
    if (dtype != SHMEMX_FLOAT32)
        return isomem_fail(INVALID, call, "dtype is %s, allowed %sbfloat16, float16 or float32",
                           shmemx_dtype_size(dtype) ? shmemx_dtype_name(dtype) : "no type",
                           only_moves ? "float8_e4m3, float8_e5m2, " : "");
    return moe->config.sum_dtype == dtype
               ? SHMEMX_SUCCESS
               : isomem_fail(INVALID, call, "dtype is float32, and the router was made for %s; set config.sum_dtype",
                             shmemx_dtype_name(moe->config.sum_dtype));
}

static int check_arrays(const struct isomem_request *request, const struct shmemx_moe *moe,
                        const struct isomem_moe_routed *routed) {
    const struct arrays arrays = arrays_of(moe, routed);
    for (const struct array *array = arrays.at; array->name; array++) {
        const void *address = address_of(routed, array);
        if (address && !array->columns)
            return isomem_fail(INVALID, request->call, "%s is %p, allowed only null: this call has no such scales",
                               array->name, address);
        const size_t count = address || !array->is_optional ? array->rows * array->columns : 0;
        const int code = isomem_moe_check_array(request, moe, array->name, address, count, array->dtype, false);
        if (code)
            return code;
        for (const struct array *other = arrays.at; address && other < array; other++) {
            const void *there = address_of(routed, other);
            if (there && (array->is_written || other->is_written) &&
                isomem_overlap(address, bytes_of(array), there, bytes_of(other)))
                return isomem_fail(INVALID, request->call, "%s (%p) and %s (%p) overlap", other->name, there,
                                   array->name, address);
        }
    }
    return SHMEMX_SUCCESS;
}

struct sizes {
    size_t tokens, rows;
    shmemx_dtype_t dtype;
};

static int run(const char *call, struct shmemx_moe *moe, struct isomem_moe_routed routed, struct sizes sizes,
               cudaStream_t stream) {
    struct isomem_request request;
    int code = isomem_moe_start(&request, call, moe, true, sizes.tokens, stream);
    if (code || (code = check_dtype(call, moe, &routed, sizes.dtype)))
        return code;
    if (sizes.rows > INT32_MAX)
        return isomem_fail(INVALID, call, "nrows is %zu, allowed 0..%d", sizes.rows, INT32_MAX);
    routed.token_count = (uint32_t)sizes.tokens, routed.row_count = (uint32_t)sizes.rows;
    routed.dtype = (uint8_t)sizes.dtype;
    if ((code = check_arrays(&request, moe, &routed)))
        return code;
    return moe->config.on_host ? isomem_moe_host_routed(call, moe, &routed)
                               : isomem_moe_gpu_routed(call, moe, &routed, stream);
}

size_t shmemx_moe_routing_bytes(shmemx_moe_t moe, size_t ntokens) {
    return isomem_moe_check_live(__func__, moe) || !moe->config.routed ? 0 : isomem_moe_size_of_routing(moe, ntokens);
}

int shmemx_moe_route_ex(shmemx_moe_t moe, void *routing, int32_t *counts, int32_t *offsets, const void *expert_ids,
                        size_t ntokens, cudaStream_t stream, const shmemx_moe_route_options_t *options) {
    const char *call = "shmemx_moe_route";
    shmemx_moe_route_options_t given = SHMEMX_MOE_ROUTE_OPTIONS_INITIALIZER;
    const int code = options ? isomem_read_tagged(call, "options", options, &given, sizeof given) : SHMEMX_SUCCESS;
    const struct isomem_moe_routed routed = {.collective = ISOMEM_COLLECTIVE_MOE_ROUTE,
                                             .routing = routing,
                                             .ids = expert_ids,
                                             .placement = given.placement,
                                             .counts = counts,
                                             .offsets = offsets,
                                             .loads = given.loads};
    return code ? code : run(call, moe, routed, (struct sizes){ntokens, 0, SHMEMX_BFLOAT16}, stream);
}

int shmemx_moe_route(shmemx_moe_t moe, void *routing, int32_t *counts, int32_t *offsets, const void *expert_ids,
                     size_t ntokens, cudaStream_t stream) {
    return shmemx_moe_route_ex(moe, routing, counts, offsets, expert_ids, ntokens, stream, NULL);
}

int shmemx_moe_dispatch_routed_ex(shmemx_moe_t moe, const void *routing, void *rows, size_t nrows, const void *tokens,
                                  size_t ntokens, shmemx_dtype_t dtype, cudaStream_t stream,
                                  const shmemx_moe_dispatch_options_t *options) {
    const char *call = "shmemx_moe_dispatch_routed";
    shmemx_moe_dispatch_options_t given = SHMEMX_MOE_DISPATCH_OPTIONS_INITIALIZER;
    const int code = options ? isomem_read_tagged(call, "options", options, &given, sizeof given) : SHMEMX_SUCCESS;
    if (code)
        return code;
    if (given.quantization != SHMEMX_QUANTIZE_NONE && given.quantization != SHMEMX_QUANTIZE_GROUPS)
        return isomem_fail(INVALID, call, "options.quantization is %d, allowed SHMEMX_QUANTIZE_NONE or _GROUPS",
                           (int)given.quantization);
    const struct isomem_moe_routed routed = {.collective = ISOMEM_COLLECTIVE_MOE_DISPATCH_ROUTED,
                                             .routing = (void *)routing,
                                             .tokens = tokens,
                                             .rows = rows,
                                             .token_scales = given.token_scales,
                                             .row_scales = given.row_scales,
                                             .casts = given.quantization == SHMEMX_QUANTIZE_GROUPS,
                                             .keeps_spare_rows = given.keep_spare_rows};
    return run(call, moe, routed, (struct sizes){ntokens, nrows, dtype}, stream);
}

int shmemx_moe_dispatch_routed(shmemx_moe_t moe, const void *routing, void *rows, size_t nrows, const void *tokens,
                               size_t ntokens, shmemx_dtype_t dtype, cudaStream_t stream) {
    return shmemx_moe_dispatch_routed_ex(moe, routing, rows, nrows, tokens, ntokens, dtype, stream, NULL);
}

int shmemx_moe_combine_routed(shmemx_moe_t moe, const void *routing, void *dest, size_t ntokens,
                              const void *expert_rows, size_t nrows, const float *weights, shmemx_dtype_t dtype,
                              cudaStream_t stream) {
    const struct isomem_moe_routed routed = {.collective = ISOMEM_COLLECTIVE_MOE_COMBINE_ROUTED,
                                             .routing = (void *)routing,
                                             .results = expert_rows,
                                             .sums = dest,
                                             .weights = weights};
    return run(__func__, moe, routed, (struct sizes){ntokens, nrows, dtype}, stream);
}

int shmemx_moe_combine_backward(shmemx_moe_t moe, const void *routing, void *row_gradients, float *weight_gradients,
                                const void *dest_gradients, size_t ntokens, const void *expert_rows, size_t nrows,
                                const float *weights, shmemx_dtype_t dtype, cudaStream_t stream) {
    const struct isomem_moe_routed routed = {.collective = ISOMEM_COLLECTIVE_MOE_COMBINE_BACKWARD,
                                             .routing = (void *)routing,
                                             .tokens = dest_gradients,
                                             .rows = row_gradients,
                                             .results = expert_rows,
                                             .weights = weights,
                                             .weight_gradients = weight_gradients};
    return run(__func__, moe, routed, (struct sizes){ntokens, nrows, dtype}, stream);
}
