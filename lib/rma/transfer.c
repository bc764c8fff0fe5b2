#include "transfer.h"

#include "core/error.h"
#include "gpu/buffer.h"
#include "gpu_heap.h"
#include "net/one_sided.h"
#include <stdlib.h>

/* A transfer with the host heap on one side and the GPU heap on the other: the local buffer is this PE's GPU memory. */
static bool is_gpu_buffer(const void *local) { return ISOMEM_UNLIKELY(isomem_gpu_owns(local)); }

static struct isomem_remote_address remote_range(const char *call, const char *argument, const void *address,
                                                 size_t bytes, int pe) {
    return (struct isomem_remote_address){pe, false, isomem_remote_location(call, argument, address, bytes, 1, pe)};
}

static bool is_on_gpu(const void *target, int pe) {
    return isomem_gpu_owns(target) || (pe == isomem_job.my_pe && isomem_is_device_memory(target));
}

/* These two take whatever a copy to or from mapped host memory cannot do. */
static __attribute__((noinline)) void put_unmapped(const char *call, void *dest, const void *source, size_t bytes,
                                                   int pe, bool blocking) {
    isomem_need_pe(call, pe);
    if (bytes == 0)
        return;
    isomem_require_pointer(call, "source", source);
    if (is_on_gpu(dest, pe))
        isomem_or_fatal(isomem_gpu_put(call, dest, source, bytes, pe));
    else if (is_gpu_buffer(source))
        isomem_or_fatal(isomem_gpu_put_remote(call, remote_range(call, "dest", dest, bytes, pe), source, bytes));
    else
        isomem_net_put(call, remote_range(call, "dest", dest, bytes, pe), source, bytes, blocking);
}

static __attribute__((noinline)) void get_unmapped(const char *call, void *dest, const void *source, size_t bytes,
                                                   int pe, bool blocking) {
    isomem_need_pe(call, pe);
    if (bytes == 0)
        return;
    isomem_require_pointer(call, "dest", dest);
    const void *constant = isomem_peer_source(source, bytes, pe);
    if (constant)
        memcpy(dest, constant, bytes);
    else if (is_on_gpu(source, pe))
        isomem_or_fatal(isomem_gpu_get(call, dest, source, bytes, pe));
    else if (is_gpu_buffer(dest))
        isomem_or_fatal(isomem_gpu_get_remote(call, dest, remote_range(call, "source", source, bytes, pe), bytes));
    else
        isomem_net_get(call, dest, remote_range(call, "source", source, bytes, pe), bytes, blocking);
}

ISOMEM_INLINE void put(void *dest, const void *source, size_t nelems, int pe, size_t size, const char *call,
                       bool blocking) {
    size_t bytes = isomem_bytes_of(call, nelems, size);
    void *on_peer = isomem_peer_address(dest, bytes, pe);
    if (ISOMEM_UNLIKELY(!on_peer || !source))
        put_unmapped(call, dest, source, bytes, pe, blocking);
    else if (is_gpu_buffer(source) && bytes)
        isomem_or_fatal(isomem_gpu_get(call, on_peer, source, bytes, isomem_job.my_pe));
    else
        isomem_copy(on_peer, source, bytes);
}

ISOMEM_INLINE void get(void *dest, const void *source, size_t nelems, int pe, size_t size, const char *call,
                       bool blocking) {
    size_t bytes = isomem_bytes_of(call, nelems, size);
    const void *on_peer = isomem_peer_address(source, bytes, pe);
    if (ISOMEM_UNLIKELY(!on_peer || !dest))
        get_unmapped(call, dest, source, bytes, pe, blocking);
    else if (is_gpu_buffer(dest) && bytes)
        isomem_or_fatal(isomem_gpu_put(call, dest, on_peer, bytes, isomem_job.my_pe));
    else
        isomem_copy(dest, on_peer, bytes);
    atomic_thread_fence(memory_order_acquire);
}

void isomem_put(void *dest, const void *source, size_t nelems, int pe, size_t size, const char *call) {
    put(dest, source, nelems, pe, size, call, true);
}

void isomem_put_nbi(void *dest, const void *source, size_t nelems, int pe, size_t size, const char *call) {
    put(dest, source, nelems, pe, size, call, false);
}

void isomem_get(void *dest, const void *source, size_t nelems, int pe, size_t size, const char *call) {
    get(dest, source, nelems, pe, size, call, true);
}

void isomem_get_nbi(void *dest, const void *source, size_t nelems, int pe, size_t size, const char *call) {
    get(dest, source, nelems, pe, size, call, false);
}

struct isomem_span isomem_span_of(const char *call, const struct isomem_strides *strides, ptrdiff_t stride) {
    ptrdiff_t last = 0;
    ptrdiff_t block = 0;
    ptrdiff_t bytes = 0;
    if (__builtin_mul_overflow(strides->count - 1, stride, &last) ||
        __builtin_mul_overflow(last, strides->size, &last) ||
        __builtin_mul_overflow(strides->block, strides->size, &block) ||
        (last < 0 ? __builtin_sub_overflow(block, last, &bytes) : __builtin_add_overflow(block, last, &bytes)))
        isomem_fatal(call, "%zu blocks of %zu elements at a stride of %td overflow size_t", strides->count,
                     strides->block, stride);
    return (struct isomem_span){last < 0 ? last : 0, (size_t)bytes};
}

ISOMEM_INLINE void copy_blocks(char *dest, const char *source, struct isomem_strides strides, size_t bytes) {
    for (ptrdiff_t index = 0; index < (ptrdiff_t)strides.count; index++)
        memmove(dest + index * strides.dest * (ptrdiff_t)strides.size,
                source + index * strides.source * (ptrdiff_t)strides.size, bytes);
}

void isomem_copy_strided(void *dest, const void *source, const struct isomem_strides *strides) {
    size_t bytes = strides->block * strides->size;
    if (strides->dest == strides->source && (size_t)strides->dest == strides->block)
        isomem_copy(dest, source, bytes * strides->count);
    else if (bytes == 8)
        copy_blocks(dest, source, *strides, 8);
    else if (bytes == 4)
        copy_blocks(dest, source, *strides, 4);
    else
        copy_blocks(dest, source, *strides, bytes);
}

/* False if there is nothing to copy. */
static bool check_strided(const char *call, const char *argument, const void *local, ptrdiff_t local_stride,
                          const struct isomem_strides *strides, int pe) {
    isomem_need_pe(call, pe);
    if (strides->count == 0 || strides->block == 0)
        return false;
    if (!local || isomem_gpu_owns(local))
        isomem_refuse_address(call, argument, local, 1, pe);
    (void)isomem_span_of(call, strides, local_stride);
    return true;
}

/* The blocks travel packed. `on_peer` is the first one. */
static void transfer_remote_blocks(const char *call, bool puts, char *local, const char *on_peer,
                                   const struct isomem_strides *strides, int pe) {
    const ptrdiff_t stride = puts ? strides->dest : strides->source, block = (ptrdiff_t)strides->block;
    const struct isomem_span span = isomem_span_of(call, strides, stride);
    struct isomem_remote_address first =
        remote_range(call, puts ? "dest" : "source", on_peer + span.low, span.bytes, pe);
    first.location -= (size_t)span.low;
    const struct isomem_blocks blocks = {stride == block ? 0 : strides->block * strides->size,
                                         strides->count > 1 ? stride * (ptrdiff_t)strides->size : 0};
    const size_t bytes = isomem_bytes_of(call, strides->count, strides->block * strides->size);
    struct isomem_strides packing = *strides;
    *(puts ? &packing.dest : &packing.source) = block;
    char *packed = malloc(bytes);
    if (!packed)
        isomem_fatal(call, "no memory to pack %zu bytes for another machine", bytes);
    struct isomem_ticket ticket;
    if (puts) {
        isomem_copy_strided(packed, local, &packing);
        isomem_net_start_put(first, blocks, (struct isomem_payload){packed, bytes, ISOMEM_ADOPT}, &ticket);
    } else {
        isomem_net_start_get(packed, first, blocks, bytes, &ticket);
    }
    isomem_net_finish(call, pe, &ticket);
    if (!puts && atomic_load(&ticket.done))
        isomem_copy_strided(local, packed, &packing);
    if (!puts)
        free(packed);
}

void isomem_put_strided(const char *call, void *dest, const void *source, const struct isomem_strides *strides,
                        int pe) {
    if (!check_strided(call, "source", source, strides->source, strides, pe))
        return;
    isomem_require_pointer(call, "dest", dest);
    struct isomem_span span = isomem_span_of(call, strides, strides->dest);
    char *on_peer = isomem_peer_address((char *)dest + span.low, span.bytes, pe);
    if (on_peer)
        isomem_copy_strided(on_peer - span.low, source, strides);
    else
        transfer_remote_blocks(call, true, (char *)source, dest, strides, pe);
}

void isomem_get_strided(const char *call, void *dest, const void *source, const struct isomem_strides *strides,
                        int pe) {
    if (!check_strided(call, "dest", dest, strides->dest, strides, pe))
        return;
    isomem_require_pointer(call, "source", source);
    struct isomem_span span = isomem_span_of(call, strides, strides->source);
    const char *on_peer = isomem_peer_source((const char *)source + span.low, span.bytes, pe);
    if (on_peer)
        isomem_copy_strided(dest, on_peer - span.low, strides);
    else
        transfer_remote_blocks(call, false, dest, source, strides, pe);
    atomic_thread_fence(memory_order_acquire);
}

/* For a signal that is not in mapped host memory. A link keeps the signal behind the data. */
static __attribute__((noinline)) void put_signal_unmapped(const char *call, void *dest, const void *source,
                                                          size_t nelems, size_t size, uint64_t *sig_addr,
                                                          struct isomem_atomic update, int pe) {
    const bool on_gpu = isomem_gpu_owns(sig_addr);
    struct isomem_remote_address remote = {.pe = pe};
    if (!on_gpu)
        remote.location = isomem_remote_location(call, "sig_addr", sig_addr, update.size, update.size, pe);
    else if ((uintptr_t)sig_addr % update.size)
        isomem_fatal(call, "sig_addr (%p) is not aligned to 8 bytes", (void *)sig_addr);
    isomem_put(dest, source, nelems, pe, size, call);
    if (on_gpu)
        isomem_or_fatal(isomem_gpu_signal(call, sig_addr, update.value,
                                          update.op == ISOMEM_ATOMIC_SET ? SHMEM_SIGNAL_SET : SHMEM_SIGNAL_ADD, pe));
    else
        (void)isomem_net_atomic(call, remote, update, false);
}

void isomem_put_signal(const char *call, void *dest, const void *source, size_t nelems, size_t size, uint64_t *sig_addr,
                       uint64_t signal, int sig_op, int pe) {
    if (ISOMEM_UNLIKELY(sig_op != SHMEM_SIGNAL_SET && sig_op != SHMEM_SIGNAL_ADD))
        isomem_fatal(call, "sig_op is %d, allowed SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD", sig_op);
    uint64_t *on_peer = isomem_mapped_object(sig_addr, sizeof *sig_addr, pe);
    if (ISOMEM_UNLIKELY(!on_peer)) {
        const enum isomem_atomic_op op = sig_op == SHMEM_SIGNAL_SET ? ISOMEM_ATOMIC_SET : ISOMEM_ATOMIC_ADD;
        put_signal_unmapped(call, dest, source, nelems, size, sig_addr,
                            (struct isomem_atomic){op, sizeof signal, signal, 0}, pe);
        return;
    }
    if (nelems)
        isomem_put(dest, source, nelems, pe, size, call);
    if (sig_op == SHMEM_SIGNAL_SET)
        __atomic_store_n(on_peer, signal, __ATOMIC_RELEASE);
    else
        __atomic_fetch_add(on_peer, signal, __ATOMIC_RELEASE);
}

uint64_t isomem_remote_atomic(const char *call, const char *argument, const void *target, struct isomem_atomic atomic,
                              bool fetches, int pe) {
    const size_t location = isomem_remote_location(call, argument, target, atomic.size, atomic.size, pe);
    return isomem_net_atomic(call, (struct isomem_remote_address){pe, false, location}, atomic, fetches);
}
