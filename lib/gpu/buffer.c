#include "buffer.h"

#include "core/error.h"
#include <errno.h>
#include <shmem/gpu.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT

struct range {
    size_t before; /* from the range's start to the address */
    size_t bytes;  /* from the address to the range's end; 0 if it is no memory of CUDA's */
    int other_gpu; /* the ordinal of the GPU that has it, if that is not ours; else -1 */
};

/* CUDA knows nothing of a graph's own allocations until the graph is launched. But it has reserved their addresses, so
 * unlike host memory they are mapped and unreadable. Taken for a path, such an address gives EFAULT. */
static bool may_belong_to_graph(cudaStream_t stream, uintptr_t address) {
    int status = CU_CAPTURE_NONE;
    cu_context previous = isomem_device_enter();
    isomem_cuda.cuStreamGetCaptureInfo(stream, &status, NULL, NULL, NULL, NULL);
    isomem_device_leave(previous);
    const uintptr_t page = address & -(uintptr_t)sysconf(_SC_PAGESIZE);
    return status == CU_CAPTURE_ACTIVE && msync(isomem_pointer(page), 1, MS_ASYNC) == 0 &&
           syscall(SYS_faccessat, -1, address, F_OK) < 0 && errno == EFAULT;
}

static int find_range(const char *call, cudaStream_t stream, uintptr_t address, struct range *range) {
    unsigned type = 0;
    int ordinal = 0;
    cu_address start = 0;
    size_t size = 0;
    int attributes[] = {CU_POINTER_MEMORY_TYPE, CU_POINTER_ORDINAL, CU_POINTER_RANGE_START, CU_POINTER_RANGE_SIZE};
    void *values[] = {&type, &ordinal, &start, &size};
    const int code = ISOMEM_CUDA(call, cuPointerGetAttributes, 4, attributes, values, address);
    if (type)
        range->bytes = address - start < size ? size - (address - start) : 1;
    else
        range->bytes = !code && may_belong_to_graph(stream, address);
    range->before = type && address - start < size ? address - start : 0;
    range->other_gpu = type == CU_MEMORY_DEVICE && ordinal != isomem_device.ordinal ? ordinal : -1;
    return code;
}

/* A peer's heap, managed memory, and any memory once the program has enabled peer access, are within reach. */
static int check_access(const char *call, const char *argument, const void *address, int gpu) {
    cu_address on_our_gpu = 0;
    unsigned access = 0;
    int attributes[] = {CU_POINTER_DEVICE_ADDRESS, CU_POINTER_ACCESS};
    void *values[] = {&on_our_gpu, &access};
    cu_context previous = isomem_device_enter();
    const int code = ISOMEM_CUDA(call, cuPointerGetAttributes, 2, attributes, values, (uintptr_t)address);
    isomem_device_leave(previous);
    if (code || (on_our_gpu && access))
        return code;
    return isomem_fail(INVALID, call,
                       "%s is %p, which is memory of GPU %d, but this PE uses GPU %d and cannot reach it", argument,
                       address, gpu, isomem_device.ordinal);
}

static int check_ordinary(const char *call, cudaStream_t stream, const char *argument, const void *address,
                          size_t bytes, struct isomem_known_range *known) {
    const uintptr_t at = (uintptr_t)address;
    if (at >= known->start && at < known->end && bytes <= known->end - at)
        return SHMEMX_SUCCESS;
    struct range first, last = {.bytes = 1};
    int code = find_range(call, stream, (uintptr_t)address, &first);
    if (!code && !first.bytes)
        return isomem_fail(INVALID, call,
                           "%s is %p, which is not device memory; host memory needs the stream SHMEMX_STREAM_HOST",
                           argument, address);
    if (!code && first.other_gpu >= 0)
        code = check_access(call, argument, address, first.other_gpu);
    /* An allocator may have joined several ranges into one buffer. */
    if (!code && bytes > first.bytes)
        code = find_range(call, stream, (uintptr_t)address + bytes - 1, &last);
    if (!code && !last.bytes)
        return isomem_fail(INVALID, call, "%s is %p and needs %zu bytes, but its allocation has %zu from there",
                           argument, address, bytes, first.bytes);
    if (!code && first.other_gpu < 0)
        *known = (struct isomem_known_range){at - first.before, at + first.bytes};
    return code;
}

bool isomem_is_device_memory(const void *address) {
    unsigned type = 0, is_managed = 0;
    int attributes[] = {CU_POINTER_MEMORY_TYPE, CU_POINTER_IS_MANAGED};
    return isomem_device.context &&
           isomem_cuda.cuPointerGetAttributes(2, attributes, (void *[]){&type, &is_managed}, (uintptr_t)address) ==
               CU_OK &&
           type == CU_MEMORY_DEVICE && !is_managed;
}

static int check_address(const char *call, struct isomem_buffer buffer) {
    if (!buffer.address)
        return isomem_fail(INVALID, call, "%s is null, allowed only with a count of 0", buffer.name);
    if ((uintptr_t)buffer.address & (buffer.alignment - 1))
        return isomem_fail(INVALID, call, "%s is %p, which is not aligned to %zu bytes", buffer.name, buffer.address,
                           buffer.alignment);
    if (buffer.bytes > UINTPTR_MAX - (uintptr_t)buffer.address)
        return isomem_fail(INVALID, call, "%s (%p) and its %zu bytes overflow the address space", buffer.name,
                           buffer.address, buffer.bytes);
    return SHMEMX_SUCCESS;
}

static int check_in_heap(const char *call, const struct isomem_team *team, struct isomem_buffer buffer,
                         struct isomem_buffer_kind *kind) {
    struct isomem_allocation allocation;
    const int code =
        isomem_gpu_locate(team->job->gpu_heap, call, buffer.name, buffer.address, buffer.bytes, &allocation);
    if (code)
        return code;
    const struct isomem_segment *segment = allocation.segment;
    const int outside =
        isomem_first_outside(team->job->n_pes, buffer.pes ? buffer.pes : &team->gpu->pes, &segment->pes);
    if (outside >= 0 && buffer.pes)
        return isomem_fail(INVALID, call, "%s is symmetric only among team %s, which PE %d is not in", buffer.name,
                           segment->team->name, outside);
    if (outside < 0 && kind)
        *kind = (struct isomem_buffer_kind){allocation.offset,
                                            segment->team->size == team->size ? isomem_multicast_window(segment) : 0,
                                            segment->lent != 0};
    return SHMEMX_SUCCESS;
}

int isomem_check_buffer(const char *call, const struct isomem_team *team, cudaStream_t stream,
                        struct isomem_buffer buffer, struct isomem_buffer_kind *kind) {
    return isomem_check_next_buffer(call, team, stream, buffer, kind, &(struct isomem_known_range){0, 0});
}

int isomem_check_next_buffer(const char *call, const struct isomem_team *team, cudaStream_t stream,
                             struct isomem_buffer buffer, struct isomem_buffer_kind *kind,
                             struct isomem_known_range *known) {
    if (kind)
        *kind = ISOMEM_ORDINARY;
    int code = buffer.bytes ? check_address(call, buffer) : SHMEMX_SUCCESS;
    if (code || !buffer.bytes)
        return code;
    const bool in_heap = isomem_heap_holds(team->job->gpu_heap, buffer.address);
    if (stream == SHMEMX_STREAM_HOST)
        return !in_heap && !isomem_gpu_owns(buffer.address)
                   ? SHMEMX_SUCCESS
                   : isomem_fail(INVALID, call, "%s (%p) is in the GPU heap, and SHMEMX_STREAM_HOST needs host memory",
                                 buffer.name, buffer.address);
    if ((code = isomem_require_gpu(team->job, call)))
        return code;
    if (!in_heap && buffer.pes)
        return isomem_fail(INVALID, call, "%s is %p, which is not symmetric; allowed memory from shmemx_gpu_malloc",
                           buffer.name, buffer.address);
    return in_heap ? check_in_heap(call, team, buffer, kind)
                   : check_ordinary(call, stream, buffer.name, buffer.address, buffer.bytes, known);
}

int isomem_check_on_pe(const char *call, const char *name, const void *address, size_t bytes, size_t alignment,
                       int pe) {
    if (pe < 0 || pe >= isomem_job.n_pes)
        return isomem_fail(INVALID, call, "pe is %d, allowed 0..%d", pe, isomem_job.n_pes - 1);
    const struct isomem_pe_set alone = isomem_set_of(&pe, 1);
    return isomem_check_buffer(call, isomem_team_world(), NULL,
                               (struct isomem_buffer){name, address, bytes, alignment, &alone}, NULL);
}

int isomem_check_target(const char *call, cudaStream_t stream, const char *name, const void *address, size_t bytes,
                        size_t alignment, int pe) {
    if (pe != isomem_job.my_pe)
        return isomem_check_on_pe(call, name, address, bytes, alignment, pe);
    return isomem_check_buffer(call, isomem_team_world(), stream,
                               (struct isomem_buffer){name, address, bytes, alignment, NULL}, NULL);
}
