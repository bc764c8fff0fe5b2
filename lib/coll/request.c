#include "request.h"

#include "core/error.h"
#include "core/tagged.h"
#include "device/base/types.h"

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT

static int read_options(struct isomem_request *request, const shmemx_options_t *given) {
    const char *call = request->call;
    shmemx_options_t *options = &request->options;
    int code = isomem_read_tagged(call, "options", given, options, sizeof *options);
    if (code)
        return code;
    options->size = sizeof *options;
    if (!shmemx_algorithm_name(options->algorithm))
        return isomem_fail(INVALID, call, "options.algorithm is %d, allowed 0..%d", (int)options->algorithm,
                           SHMEMX_ALGORITHM_HOST);
    if (options->accumulate != SHMEMX_ACCUMULATE_FP32 && options->accumulate != SHMEMX_ACCUMULATE_NATIVE)
        return isomem_fail(INVALID, call, "options.accumulate is %d, allowed SHMEMX_ACCUMULATE_FP32 or _NATIVE",
                           (int)options->accumulate);
    if (options->blocks < 0)
        return isomem_fail(INVALID, call, "options.blocks is %d, allowed 0 or more", options->blocks);
    if (options->threads < 0)
        return isomem_fail(INVALID, call, "options.threads is %d, allowed 0 or more", options->threads);
    bool on_host = request->stream == SHMEMX_STREAM_HOST;
    if (options->algorithm != SHMEMX_ALGORITHM_AUTO && on_host != (options->algorithm == SHMEMX_ALGORITHM_HOST))
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "options.algorithm is %s, which does not run on %s",
                           shmemx_algorithm_name(options->algorithm),
                           on_host ? "SHMEMX_STREAM_HOST; allowed auto or host" : "a CUDA stream");
    if (on_host && (options->blocks || options->threads))
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call,
                           "options.blocks is %d and options.threads is %d, allowed 0 on SHMEMX_STREAM_HOST",
                           options->blocks, options->threads);
    return SHMEMX_SUCCESS;
}

int isomem_request_start(struct isomem_request *request, const char *call, shmem_team_t team, cudaStream_t stream,
                         const shmemx_options_t *options) {
    *request = (struct isomem_request){.call = call, .stream = stream, .options = SHMEMX_OPTIONS_INITIALIZER};
    int code = isomem_team_find(call, team, &request->team);
    if (!code)
        code = isomem_team_check(request->team);
    return code || !options ? code : read_options(request, options);
}

static int set_count(struct isomem_request *request, const char *argument, size_t nelems, int parts, size_t size) {
    size_t total = 0;
    request->nelems = nelems;
    if (request->options.src_capacity)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, request->call,
                           "options.src_capacity is %zu, which applies only to an alltoallv",
                           request->options.src_capacity);
    if (__builtin_mul_overflow(nelems, size, &request->bytes) ||
        __builtin_mul_overflow(request->bytes, (size_t)parts, &total) || total > PTRDIFF_MAX)
        return isomem_fail(INVALID, request->call, "%s is %zu, which overflows; allowed at most %zu", argument, nelems,
                           PTRDIFF_MAX / size / (size_t)parts);
    return SHMEMX_SUCCESS;
}

static int take_factor(struct isomem_request *request, size_t size) {
    const shmemx_options_t *options = &request->options;
    request->factor.is_given = true;
    if (request->op != SHMEMX_SUM)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, request->call,
                           "options.factor is given with op %s, allowed only with sum", shmemx_op_name(request->op));
    if (options->factor_on_device && request->stream == SHMEMX_STREAM_HOST)
        return isomem_fail(INVALID, request->call, "options.factor_on_device is %d, allowed 0 on SHMEMX_STREAM_HOST",
                           options->factor_on_device);
    if (options->factor_on_device)
        return isomem_request_check_buffer(request, "options.factor", request->factor.address = options->factor, size,
                                           size, NULL);
    if (request->stream != SHMEMX_STREAM_HOST && isomem_is_device_memory(options->factor))
        return isomem_fail(INVALID, request->call,
                           "options.factor is %p, which is device memory, but options.factor_on_device is 0",
                           options->factor);
    memcpy(&request->factor.bits, options->factor, size);
    return SHMEMX_SUCCESS;
}

int isomem_request_set_reduction(struct isomem_request *request, const char *argument, size_t nelems, int parts,
                                 shmemx_dtype_t dtype, shmemx_op_t op) {
    size_t size = shmemx_dtype_size(dtype);
    request->dtype = dtype;
    request->op = op;
    if (size == 0)
        return isomem_fail(INVALID, request->call, "dtype is %d, allowed 0..%d", (int)dtype, ISOMEM_LAST_DTYPE);
    if ((unsigned)op > ISOMEM_LAST_OP)
        return isomem_fail(INVALID, request->call, "op is %d, allowed 0..%d", (int)op, ISOMEM_LAST_OP);
    const int code = request->options.factor ? take_factor(request, size) : SHMEMX_SUCCESS;
    return code ? code : set_count(request, argument, nelems, parts, size);
}

int isomem_request_set_move(struct isomem_request *request, const char *argument, size_t nelems, int parts,
                            size_t elem_bytes) {
    request->dtype = SHMEMX_UINT8;
    request->op = SHMEMX_SUM;
    if (request->options.accumulate != SHMEMX_ACCUMULATE_FP32)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, request->call,
                           "options.accumulate is SHMEMX_ACCUMULATE_NATIVE, which applies only to reductions");
    if (request->options.factor)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, request->call,
                           "options.factor is given, which applies only to sums");
    if (elem_bytes == 0 || elem_bytes > PTRDIFF_MAX)
        return isomem_fail(INVALID, request->call, "elem_bytes is %zu, allowed 1..%td", elem_bytes, PTRDIFF_MAX);
    return set_count(request, argument, nelems, parts, elem_bytes);
}

int isomem_request_set_buffers(struct isomem_request *request, void *dest, int dest_parts, const void *src,
                               int src_parts) {
    const size_t size = shmemx_dtype_size(request->dtype), place = request->bytes * (size_t)request->team->my_rank;
    const size_t dest_bytes = request->bytes * (size_t)dest_parts, src_bytes = request->bytes * (size_t)src_parts;
    request->dest = dest;
    request->src = src;
    int code = isomem_request_check_buffer(request, "dest", dest, dest_bytes, size, &request->dest_kind);
    if (code || (code = isomem_request_check_buffer(request, "src", src, src_bytes, size, &request->src_kind)))
        return code;
    if (dest_parts > 1 && src_parts > 1 && isomem_overlap(dest, dest_bytes, src, src_bytes))
        return isomem_fail(INVALID, request->call, "dest (%p) and src (%p) overlap; they must be %zu bytes apart", dest,
                           src, dest_bytes);
    const bool in_place =
        (uintptr_t)dest + (dest_parts > 1 ? place : 0) == (uintptr_t)src + (src_parts > 1 ? place : 0);
    if (in_place || !isomem_overlap(dest, dest_bytes, src, src_bytes))
        return SHMEMX_SUCCESS;
    if (dest_parts == src_parts)
        return isomem_fail(INVALID, request->call,
                           "dest (%p) and src (%p) overlap in part; they must be equal or %zu bytes apart", dest, src,
                           dest_bytes);
    return isomem_fail(
        INVALID, request->call,
        "the %zu bytes of dest (%p) and the %zu of src (%p) overlap; allowed only at this PE's place, %s + %zu bytes",
        dest_bytes, dest, src_bytes, src, dest_parts > 1 ? "dest" : "src", place);
}
