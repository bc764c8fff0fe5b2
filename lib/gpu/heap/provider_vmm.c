/* CUDA's virtual memory calls: address space for every PE at once, and memory only for the segments in use. */
#include "core/error.h"
#include "core/job.h"
#include "gpu/driver/visibility.h"
#include "heap.h"
#include "team/descriptors.h"
#include <unistd.h>

#define HEAP_ALIGNMENT ((size_t)1 << 30)

/* Whether or not the job spans machines: the program may hand its buffers to MPI or NCCL. */
struct cu_allocation isomem_vmm_memory_kind(int ordinal) {
    return (struct cu_allocation){.type = CU_ALLOCATION_PINNED,
                                  .handle_types = CU_HANDLE_POSIX_FD,
                                  .location = {CU_LOCATION_DEVICE, ordinal},
                                  .rdma_capable = isomem_gpu_attribute(CU_ATTRIBUTE_RDMA, ordinal) &&
                                                  isomem_gpu_attribute(CU_ATTRIBUTE_RDMA_WITH_VMM, ordinal)};
}

/* Host memory that is near this GPU. A machine with no NUMA nodes reports -1. */
static struct cu_allocation host_memory_kind(void) {
    int node = 0;
    isomem_cuda.cuDeviceGetAttribute(&node, CU_ATTRIBUTE_HOST_NUMA_ID, isomem_device.ordinal);
    return (struct cu_allocation){.type = CU_ALLOCATION_PINNED,
                                  .handle_types = CU_HANDLE_POSIX_FD,
                                  .location = {CU_LOCATION_HOST_NUMA, node > 0 ? node : 0}};
}

static size_t stride_of(const struct isomem_gpu_heap *heap) { return heap->bytes + heap->alias_bytes; }

/* The heaps that are mapped here lie side by side. */
static int place_of(const struct isomem_job *job, int pe) { return job->fabric ? pe : job->peers[pe].local; }

/* With room to align the heaps by hand: drivers have ignored large alignments. */
static size_t reserved_bytes(const struct isomem_gpu_heap *heap) {
    return stride_of(heap) * (size_t)(heap->job->fabric ? heap->job->n_pes : heap->job->n_local) + HEAP_ALIGNMENT;
}

static int reserve(struct isomem_gpu_heap *heap, const char *call) {
    const struct isomem_job *job = heap->job;
    const struct isomem_gpu_facts *gpus = job->gpus->pes;
    size_t memory = 0;
    for (int pe = 0; pe < job->n_pes; pe++) {
        if (!gpus[pe].vmm)
            return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "PE %d's GPU %s cannot share virtual memory", pe,
                               gpus[pe].bus_id);
        memory = gpus[pe].memory > memory ? gpus[pe].memory : memory;
    }
    /* Twice the memory, so that gaps between segments do not run out of addresses first. A process has too few
     * addresses to do that for dozens of teams that stand alone. */
    heap->bytes = isomem_round_up(job->alone ? memory : 2 * memory, HEAP_ALIGNMENT);
    heap->multicast_bytes = isomem_round_up(memory, HEAP_ALIGNMENT);
    if (job->alone && !job->spread && job->n_pes > 1)
        heap->alias_bytes = isomem_round_up(memory / 2, HEAP_ALIGNMENT);
    const struct cu_allocation kind = isomem_vmm_memory_kind(isomem_device.ordinal);
    int code = ISOMEM_CUDA(call, cuMemGetAllocationGranularity, &heap->granule, &kind, CU_GRANULARITY_MINIMUM);
    if (code || (code = isomem_multicast_granule(&gpus[job->my_pe], call, &heap->granule)) ||
        (code = ISOMEM_CUDA(call, cuMemAddressReserve, &heap->reservation, reserved_bytes(heap), 0, 0, 0)))
        return code;
    const int own = place_of(job, job->my_pe);
    heap->base = isomem_pointer(isomem_round_up(heap->reservation, HEAP_ALIGNMENT) + stride_of(heap) * (size_t)own);
    for (int pe = 0; pe < job->n_pes; pe++)
        heap->parts[pe].distance = (int64_t)stride_of(heap) * (place_of(job, pe) - own);
    return SHMEMX_SUCCESS;
}

static int open_heap(struct isomem_gpu_heap *heap, const char *call) {
    struct isomem_team *everyone = heap->job->team;
    size_t granules[ISOMEM_MAX_ATTACHED_PES];
    int code = isomem_team_agree(everyone, call, reserve(heap, call));
    if (code || (code = isomem_team_exchange(everyone, call, &heap->granule, granules, sizeof *granules)))
        return code;
    for (int pe = 0; pe < everyone->size; pe++)
        if (granules[pe] > heap->granule)
            heap->granule = granules[pe];
    return SHMEMX_SUCCESS;
}

static void close_heap(struct isomem_gpu_heap *heap) {
    if (heap->reservation)
        isomem_cuda.cuMemAddressFree(heap->reservation, reserved_bytes(heap));
}

int isomem_vmm_map(const char *call, int ordinal, cu_address address, size_t bytes, cu_handle handle) {
    const struct cu_access access = {{CU_LOCATION_DEVICE, ordinal}, CU_ACCESS_READ_WRITE};
    int code = ISOMEM_CUDA(call, cuMemMap, address, bytes, 0, handle, 0);
    if (!code && (code = ISOMEM_CUDA(call, cuMemSetAccess, address, bytes, &access, 1)))
        isomem_cuda.cuMemUnmap(address, bytes);
    return code;
}

static cu_address part_of(const struct isomem_segment *segment, int pe) {
    const struct isomem_gpu_heap *heap = segment->team->job->gpu_heap;
    return (uintptr_t)isomem_heap_peer(heap, heap->base + segment->offset, pe);
}

static int map_part(struct isomem_segment *segment, const char *call, int pe, cu_handle handle) {
    const int code = isomem_vmm_map(call, isomem_device.ordinal, part_of(segment, pe), segment->bytes, handle);
    if (!code)
        isomem_set_add(&segment->mapped, pe);
    return code;
}

/* Sets *handle, even if it then fails, and exports it as that type into `shared`. */
static int create_own_part(struct isomem_segment *segment, const char *call, int type, cu_handle *handle,
                           void *shared) {
    struct cu_allocation kind =
        segment->is_on_host ? host_memory_kind() : isomem_vmm_memory_kind(isomem_device.ordinal);
    kind.handle_types = type;
    size_t available = 0, total = 0;
    int code = *handle ? SHMEMX_SUCCESS : ISOMEM_CUDA(call, cuMemCreate, handle, segment->bytes, &kind, 0);
    if (code == SHMEMX_ERROR_OUT_OF_MEMORY && isomem_cuda.cuMemGetInfo(&available, &total) == CU_OK)
        return isomem_fail(code, call, "%zu bytes are needed, and GPU %s has %zu of %zu free; %s", segment->bytes,
                           isomem_device.own->bus_id, available, total,
                           segment->allocator ? "free some, or ask for less"
                                              : "free some, or lower SHMEMX_SCRATCH_SIZE or SHMEMX_TEAM_SCRATCH_SIZE");
    if (code || (code = ISOMEM_CUDA(call, cuMemExportToShareableHandle, shared, *handle, type, 0)))
        return code;
    return map_part(segment, call, isomem_own_pe(segment->team), *handle);
}

/* The mapping keeps the memory alive, so the handle goes at once. */
static int import_part(struct isomem_segment *segment, const char *call, int pe, int type, void *shared) {
    const struct isomem_job *job = segment->team->job;
    cu_handle handle = 0;
    int code = ISOMEM_CUDA(call, cuMemImportFromShareableHandle, &handle, shared, type);
    if (!code) {
        code = map_part(segment, call, pe, handle);
        isomem_cuda.cuMemRelease(handle);
    }
    return isomem_is_local(job, pe) ? isomem_explain_hidden_gpu(job, call, pe, code) : code;
}

/* With the members on this machine. */
static int share_by_descriptors(struct isomem_segment *segment, const char *call, cu_handle *own) {
    struct isomem_team *team = segment->team;
    int mine = -1, all[ISOMEM_MAX_ATTACHED_PES];
    int code = isomem_team_agree(team, call, create_own_part(segment, call, CU_HANDLE_POSIX_FD, own, &mine));
    if (!code)
        code = isomem_exchange_descriptors(team, call, mine, all);
    if (mine >= 0)
        close(mine);
    if (code)
        return code;
    for (int rank = 0; rank < team->size; rank++) {
        if (all[rank] < 0)
            continue;
        if (!code)
            code =
                import_part(segment, call, team->pes[rank], CU_HANDLE_POSIX_FD, isomem_pointer((cu_address)all[rank]));
        close(all[rank]);
    }
    return isomem_team_agree(team, call, code);
}

/* With every member. */
static int share_by_fabric(struct isomem_segment *segment, const char *call, cu_handle *own) {
    struct isomem_team *team = segment->team;
    struct cu_fabric_handle mine = {{0}}, all[ISOMEM_MAX_GPU_PES];
    int code = isomem_team_agree(team, call, create_own_part(segment, call, CU_HANDLE_FABRIC, own, &mine));
    if (code || (code = isomem_team_exchange(team, call, &mine, all, sizeof mine)))
        return code;
    for (int rank = 0; rank < team->size && !code; rank++)
        if (rank != team->my_rank)
            code = import_part(segment, call, team->pes[rank], CU_HANDLE_FABRIC, &all[rank]);
    return isomem_team_agree(team, call, code);
}

/* Unlike a descriptor, a fabric handle holds no reference, so this PE keeps its own until the peers have theirs. */
static int map_segment(struct isomem_segment *segment, const char *call) {
    cu_handle own = segment->lent;
    const int code = isomem_uses_fabric(segment->team) ? share_by_fabric(segment, call, &own)
                                                       : share_by_descriptors(segment, call, &own);
    if (own != segment->lent)
        isomem_cuda.cuMemRelease(own);
    return code ? code : isomem_multicast_bind(segment, call);
}

static void unmap_segment(struct isomem_segment *segment) {
    isomem_multicast_unbind(segment);
    for (int pe = 0; pe < segment->team->job->n_pes; pe++)
        if (isomem_set_has(&segment->mapped, pe))
            isomem_cuda.cuMemUnmap(part_of(segment, pe), segment->bytes);
    segment->mapped = (struct isomem_pe_set){{0}};
}

const struct isomem_provider isomem_vmm_provider = {"vmm", open_heap, close_heap, map_segment, unmap_segment};
