/* Puts, gets, signals and waits on a stream. */
#include "core/error.h"
#include "core/job.h"
#include "gpu_heap.h"
#include "stream.h"
#include <shmem/stream.h>
#include <stdio.h>
#include <string.h>

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT

ISOMEM_USE_KERNEL(rma, stream_transfer);
ISOMEM_USE_KERNEL(rma, stream_wait);
ISOMEM_USE_KERNEL(rma, remote_transfer);

/* The start of a call that names a PE. */
static int start(const char *call, int pe, cudaStream_t stream, struct isomem_team **world) {
    const int code = isomem_stream_start(call, SHMEM_TEAM_WORLD, stream, world);
    if (!code && (pe < 0 || pe >= isomem_job.n_pes))
        return isomem_fail(INVALID, call, "pe is %d, allowed 0..%d", pe, isomem_job.n_pes - 1);
    return code;
}

static int check_local(const char *call, cudaStream_t stream, const char *argument, const void *address, size_t bytes,
                       size_t size) {
    return isomem_check_buffer(call, isomem_team_world(), stream,
                               (struct isomem_buffer){argument, address, bytes, isomem_alignment(size), NULL}, NULL);
}

/* One side of a transfer: on `pe` if it is remote. */
static int check_side(const char *call, const struct isomem_transfer_arguments *a, bool dest, int pe,
                      cudaStream_t stream) {
    const char *argument = dest ? "dest" : "source", *first = dest ? a->to : a->from;
    const ptrdiff_t stride = dest ? a->to_stride : a->from_stride;
    const size_t bytes = isomem_strided_bytes(stride, a->count, a->size);
    if (!bytes)
        return isomem_fail(INVALID, call, "%s has %zu elements at a stride of %td, which overflows", argument,
                           (size_t)a->count, stride);
    const char *lowest = first ? isomem_strided_start(first, stride, bytes, a->size) : NULL;
    return dest == a->puts ? isomem_check_target(call, stream, argument, lowest, bytes, isomem_alignment(a->size), pe)
                           : check_local(call, stream, argument, lowest, bytes, a->size);
}

static bool is_contiguous(const struct isomem_transfer_arguments *a) {
    return a->to_stride == 1 && a->from_stride == 1;
}

/* Checks the buffers, and turns the remote one into its address on `pe`, if that is local. */
static int resolve_data(const char *call, struct isomem_transfer_arguments *a, int pe, cudaStream_t stream) {
    int code = isomem_stream_check_count(call, a->count, a->size);
    if (code || !a->count || (code = check_side(call, a, true, pe, stream)) ||
        (code = check_side(call, a, false, pe, stream)))
        return code;
    if (!isomem_gpu_maps(&isomem_job, pe))
        return SHMEMX_SUCCESS;
    if (a->puts)
        a->to = isomem_gpu_peer(a->to, pe);
    else
        a->from = isomem_gpu_peer(a->from, pe);
    const size_t bytes = a->count * a->size;
    if (is_contiguous(a) && a->to != a->from && isomem_overlap(a->to, bytes, a->from, bytes))
        return isomem_fail(INVALID, call, "the %zu bytes at dest %p and source %p overlap", bytes, (void *)a->to,
                           (const void *)a->from);
    return SHMEMX_SUCCESS;
}

static int resolve_signal(const char *call, struct isomem_transfer_arguments *a, int pe) {
    const int code = isomem_check_on_pe(call, "sig_addr", a->signal, sizeof *a->signal, sizeof *a->signal, pe);
    if (code)
        return code;
    if (a->signal_op != SHMEM_SIGNAL_SET && a->signal_op != SHMEM_SIGNAL_ADD)
        return isomem_fail(INVALID, call, "sig_op is %d, allowed SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD", a->signal_op);
    if (!isomem_gpu_maps(&isomem_job, pe))
        return SHMEMX_SUCCESS;
    if (a->signal_op == SHMEM_SIGNAL_ADD && !isomem_job.gpus->native_atomics && pe != isomem_job.my_pe)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call,
                           "the links between this job's GPUs carry no atomics; use SHMEM_SIGNAL_SET");
    a->signal = (uint64_t *)isomem_gpu_peer(a->signal, pe);
    return SHMEMX_SUCCESS;
}

static int enqueue_remote(const char *call, struct isomem_transfer_arguments transfer, int pe, struct isomem_grid grid,
                          cudaStream_t stream) {
    struct isomem_remote_transfer_arguments arguments = {.transfer = transfer,
                                                         .heap = isomem_job.gpu_heap->base,
                                                         .pe = pe,
                                                         .queue = isomem_device.queue,
                                                         .world = isomem_team_world()->gpu->whole};
    snprintf(arguments.call, sizeof arguments.call, "%s", call);
    return isomem_stream_launch(call, kernel_remote_transfer, grid, stream, &arguments);
}

int isomem_stream_quiet(const char *call, cudaStream_t stream) {
    return isomem_gpus_are_spread(&isomem_job)
               ? enqueue_remote(call, (struct isomem_transfer_arguments){0}, 0, ISOMEM_ONE_THREAD, stream)
               : SHMEMX_SUCCESS;
}

static int enqueue(const char *call, struct isomem_transfer_arguments a, int pe, cudaStream_t stream) {
    const size_t accesses = is_contiguous(&a) ? a.count * a.size / 16 : a.count;
    const struct isomem_grid grid = isomem_stream_grid(isomem_team_world(), accesses);
    if (!a.count && !a.signal)
        return SHMEMX_SUCCESS;
    if (grid.blocks == 1 || !a.signal)
        return isomem_gpu_maps(&isomem_job, pe) ? isomem_stream_launch(call, kernel_stream_transfer, grid, stream, &a)
                                                : enqueue_remote(call, a, pe, grid, stream);
    /* The end of a kernel tells that all of its blocks' data has arrived. */
    struct isomem_transfer_arguments data = a;
    data.signal = NULL, a.count = 0;
    const int code = enqueue(call, data, pe, stream);
    return code ? code : enqueue(call, a, pe, stream);
}

static int transfer(const char *call, struct isomem_transfer_arguments a, bool signals, int pe, cudaStream_t stream) {
    struct isomem_team *world = NULL;
    int code = start(call, pe, stream, &world);
    if (!code && !(code = resolve_data(call, &a, pe, stream)) && !(signals && (code = resolve_signal(call, &a, pe))))
        code = enqueue(call, a, pe, stream);
    return isomem_stream_outcome(code);
}

static __attribute__((noinline)) int copy(const char *call, bool puts, void *dest, const void *source, ptrdiff_t dst,
                                          ptrdiff_t sst, size_t nelems, uint8_t size, int pe, cudaStream_t stream) {
    return transfer(call, (struct isomem_transfer_arguments){dest, source, dst, sst, nelems, NULL, 0, 0, size, puts},
                    false, pe, stream);
}

static __attribute__((noinline)) int put_signal(const char *call, void *dest, const void *source, size_t nelems,
                                                uint8_t size, uint64_t *signal, uint64_t value, int signal_op, int pe,
                                                cudaStream_t stream) {
    return transfer(
        call, (struct isomem_transfer_arguments){dest, source, 1, 1, nelems, signal, value, signal_op, size, true},
        true, pe, stream);
}

static __attribute__((noinline)) int put_value(const char *call, void *dest, const void *value, uint8_t size, int pe,
                                               cudaStream_t stream) {
    struct isomem_team *world = NULL;
    int code = start(call, pe, stream, &world);
    if (!code && !(code = isomem_check_target(call, stream, "dest", dest, size, isomem_alignment(size), pe))) {
        struct isomem_transfer_arguments a = {.to = isomem_gpu_maps(&isomem_job, pe) ? isomem_gpu_peer(dest, pe) : dest,
                                              .count = 1,
                                              .size = size,
                                              .puts = true};
        memcpy(&a.value, value, size);
        code = enqueue(call, a, pe, stream);
    }
    return isomem_stream_outcome(code);
}

static int read_in_stream(const char *call, void *to, const void *from, size_t bytes, int pe, cudaStream_t stream) {
    int status = CU_CAPTURE_NONE;
    int code = ISOMEM_CUDA(call, cuStreamGetCaptureInfo, stream, &status, NULL, NULL, NULL, NULL);
    if (!code && status != CU_CAPTURE_NONE)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call,
                           "stream is being captured, and a call that returns a value cannot be; use a get");
    if (!code && !isomem_gpu_maps(&isomem_job, pe) && !(code = ISOMEM_CUDA(call, cuStreamSynchronize, stream))) {
        isomem_net_start_queued();
        return isomem_gpu_get(call, to, from, bytes, pe);
    }
    if (code ||
        (code = ISOMEM_CUDA(call, cuMemcpyAsync, (uintptr_t)to, (uintptr_t)isomem_gpu_peer(from, pe), bytes, stream)))
        return code;
    return ISOMEM_CUDA(call, cuStreamSynchronize, stream);
}

static __attribute__((noinline)) void get_value(const char *call, void *value, const void *source, size_t size, int pe,
                                                cudaStream_t stream) {
    struct isomem_team *world = NULL;
    int code = start(call, pe, stream, &world);
    if (!code && !(code = isomem_check_target(call, stream, "source", source, size, isomem_alignment(size), pe))) {
        cu_context previous = isomem_device_enter();
        code = read_in_stream(call, value, source, size, pe, stream);
        isomem_device_leave(previous);
    }
    isomem_stream_outcome(code);
}

static __attribute__((noinline)) int enqueue_wait(const char *call, const char *argument,
                                                  const struct isomem_condition *set, bool vector,
                                                  cudaStream_t stream) {
    struct isomem_team *world = NULL;
    int code = isomem_stream_start(call, SHMEM_TEAM_WORLD, stream, &world);
    if (!code && (set->comparison < SHMEM_CMP_EQ || set->comparison > SHMEM_CMP_GE))
        return isomem_fail(INVALID, call, "cmp is %d, allowed SHMEM_CMP_EQ, _NE, _GT, _GE, _LT or _LE",
                           set->comparison);
    if (code || (code = isomem_stream_check_count(call, set->nelems, set->size)) || !set->nelems)
        return code;
    const size_t bytes = set->nelems * set->size;
    code = isomem_check_on_pe(call, argument, set->ivars, bytes, set->size, isomem_job.my_pe);
    if (!code && set->status)
        code = check_local(call, stream, "status", set->status, set->nelems * sizeof(int), sizeof(int));
    if (!code && vector)
        code = check_local(call, stream, "cmp_values", set->operands, bytes, set->size);
    if (code)
        return code;
    struct isomem_wait_arguments arguments = {.condition = *set, .world = world->gpu->whole};
    snprintf(arguments.call, sizeof arguments.call, "%s", call);
    const struct isomem_grid grid = {.blocks = 1, .threads = set->nelems < 32 ? (int)set->nelems : 32};
    return isomem_stream_launch(call, kernel_stream_wait, grid, stream, &arguments);
}

/* clang-format off */
#define DEFINE_TRANSFERS(put, get, nbi, T, size) \
    ISOMEM_STREAM_CALL(put##nbi, T *dest, const T *source, size_t nelems, int pe) { \
        return copy(__func__, true, dest, source, 1, 1, nelems, size, pe, stream); \
    } \
    ISOMEM_STREAM_CALL(get##nbi, T *dest, const T *source, size_t nelems, int pe) { \
        return copy(__func__, false, dest, source, 1, 1, nelems, size, pe, stream); \
    } \
    ISOMEM_STREAM_CALL(put##_signal##nbi, T *dest, const T *source, size_t nelems, uint64_t *sig_addr, \
                       uint64_t signal, int sig_op, int pe) { \
        return put_signal(__func__, dest, source, nelems, size, sig_addr, signal, sig_op, pe, stream); \
    }

#define DEFINE_STRIDED(name, puts, T, size) \
    ISOMEM_STREAM_CALL(name, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe) { \
        return copy(__func__, puts, dest, source, dst, sst, nelems, size, pe, stream); \
    }

#define DEFINE_RMA(put, get, iput, iget, T, size) \
    DEFINE_TRANSFERS(put, get, , T, size) DEFINE_TRANSFERS(put, get, _nbi, T, size) \
    DEFINE_STRIDED(iput, true, T, size) DEFINE_STRIDED(iget, false, T, size)

#define DEFINE_TYPED(name, T) \
    DEFINE_RMA(name##_put, name##_get, name##_iput, name##_iget, T, sizeof(T)) \
    ISOMEM_STREAM_CALL(name##_p, T *dest, T value, int pe) { \
        return put_value(__func__, dest, &value, sizeof value, pe, stream); \
    } \
    T shmemx_##name##_g_on_stream(const T *source, int pe, cudaStream_t stream) { \
        T value = 0; \
        get_value(__func__, &value, source, sizeof value, pe, stream); \
        return value; \
    }
#define DEFINE_HALF(name, T, dtype) DEFINE_RMA(name##_put, name##_get, name##_iput, name##_iget, T, 2)
#define DEFINE_SIZED(bits) DEFINE_RMA(put##bits, get##bits, iput##bits, iget##bits, void, bits / 8)

#define WAIT(T, ivars, nelems, status, vector, operands, operand) \
    isomem_stream_outcome(enqueue_wait(__func__, #ivars, &(struct isomem_condition){ \
        ivars, nelems, status, operands, (uint64_t)(operand), cmp, sizeof(T), ISOMEM_IS_SIGNED(T)}, vector, stream))

#define DEFINE_WAITS(name, T) \
    ISOMEM_STREAM_CALL(name##_wait_until, T *ivar, int cmp, T cmp_value) { \
        return WAIT(T, ivar, 1, NULL, false, NULL, cmp_value); \
    } \
    ISOMEM_STREAM_CALL(name##_wait_until_all, T *ivars, size_t nelems, const int *status, int cmp, T cmp_value) { \
        return WAIT(T, ivars, nelems, status, false, NULL, cmp_value); \
    } \
    ISOMEM_STREAM_CALL(name##_wait_until_all_vector, T *ivars, size_t nelems, const int *status, int cmp, \
                       const T *cmp_values) { \
        return WAIT(T, ivars, nelems, status, true, cmp_values, 0); \
    }

ISOMEM_RMA_TYPES(DEFINE_TYPED)
ISOMEM_HALF_TYPES(DEFINE_HALF)
ISOMEM_RMA_SIZES(DEFINE_SIZED)
DEFINE_TRANSFERS(putmem, getmem, , void, 1)
DEFINE_TRANSFERS(putmem, getmem, _nbi, void, 1)
ISOMEM_WAIT_TYPES(DEFINE_WAITS)

ISOMEM_STREAM_CALL(signal_op, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe) {
    return put_signal(__func__, NULL, NULL, 0, 1, sig_addr, signal, sig_op, pe, stream);
}

ISOMEM_STREAM_CALL(signal_wait_until, uint64_t *sig_addr, int cmp, uint64_t cmp_value) {
    return WAIT(uint64_t, sig_addr, 1, NULL, false, NULL, cmp_value);
}
/* clang-format on */

int shmemx_quiet_on_stream(cudaStream_t stream) {
    struct isomem_team *world = NULL;
    const int code = isomem_stream_start(__func__, SHMEM_TEAM_WORLD, stream, &world);
    return isomem_stream_outcome(code ? code : isomem_stream_quiet(__func__, stream));
}
