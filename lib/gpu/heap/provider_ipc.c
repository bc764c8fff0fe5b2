/* Classic IPC handles: one allocation of SHMEMX_GPU_HEAP_SIZE on each PE. */
#include "core/error.h"
#include "gpu/driver/visibility.h"
#include "heap.h"

static int allocate(struct isomem_gpu_heap *heap, const char *call, struct cu_ipc_handle *handle) {
    cu_address mine = 0;
    const int code = ISOMEM_CUDA(call, cuMemAlloc, &mine, heap->bytes);
    if (code == SHMEMX_ERROR_OUT_OF_MEMORY)
        return isomem_fail(code, call, "the GPU has no room for a heap of %zu bytes; lower SHMEMX_GPU_HEAP_SIZE",
                           heap->bytes);
    heap->base = isomem_pointer(mine);
    return code ? code : ISOMEM_CUDA(call, cuIpcGetMemHandle, handle, mine);
}

static int open_heap(struct isomem_gpu_heap *heap, const char *call) {
    const struct isomem_job *job = heap->job;
    struct cu_ipc_handle mine = {{0}}, all[ISOMEM_MAX_ATTACHED_PES];
    int code = isomem_team_agree(job->team, call, allocate(heap, call, &mine));
    if (code || (code = isomem_team_exchange(job->team, call, &mine, all, sizeof mine)))
        return code;
    for (int pe = 0; pe < job->n_pes && !code; pe++) {
        cu_address theirs = 0;
        if (pe == job->my_pe || !isomem_is_local(job, pe))
            continue;
        code = ISOMEM_CUDA(call, cuIpcOpenMemHandle, &theirs, all[pe], CU_IPC_LAZY_PEER_ACCESS);
        code = isomem_explain_hidden_gpu(job, call, pe, code);
        heap->parts[pe].address = isomem_pointer(theirs);
        heap->parts[pe].distance = (int64_t)(theirs - (uintptr_t)heap->base);
    }
    return isomem_team_agree(job->team, call, code);
}

static void close_heap(struct isomem_gpu_heap *heap) {
    struct isomem_team *world = heap->job->team;
    for (int pe = 0; pe < world->size; pe++)
        if (heap->parts[pe].address)
            isomem_cuda.cuIpcCloseMemHandle((uintptr_t)heap->parts[pe].address);
    /* CUDA forbids freeing memory that another process still has open. After an error we cannot know, and keep it. */
    const bool all_closed = !atomic_load(&world->status) && !isomem_team_agree(world, "shmem_finalize", 0);
    if (heap->base && all_closed)
        isomem_cuda.cuMemFree((uintptr_t)heap->base);
}

const struct isomem_provider isomem_ipc_provider = {"ipc", open_heap, close_heap, NULL, NULL};
