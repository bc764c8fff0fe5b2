/* The memory in which cuBLASLt works. Its manual advises 32 MiB from Hopper on, which is too much to add to the scratch
 * of every team: most never multiply. So a process has one such workspace, from when it opens cuBLASLt, and the first
 * team to multiply keeps it. The others, and PEs that share a GPU, use the one in their team's scratch. */
#include "gemm/gemm.h"

enum { HOPPER = 9, ADVISED_BYTES = 32 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cu_address memory;
static const struct isomem_gpu_team *holder;

void isomem_blas_workspace_open(void) {
    pthread_mutex_lock(&lock);
    if (isomem_device.own->major >= HOPPER && isomem_device.own->sharers == 1 &&
        isomem_cuda.cuMemAlloc(&memory, ADVISED_BYTES) != CU_OK)
        memory = 0;
    pthread_mutex_unlock(&lock);
}

void isomem_blas_workspace_close(void) {
    if (memory)
        isomem_cuda.cuMemFree(memory);
    memory = 0;
}

struct isomem_blas_workspace isomem_blas_workspace_of(const struct isomem_gpu_team *gpu) {
    pthread_mutex_lock(&lock);
    if (memory && !holder && gpu->workspace_bytes < ADVISED_BYTES)
        holder = gpu;
    const bool holds = holder == gpu;
    pthread_mutex_unlock(&lock);
    if (holds)
        return (struct isomem_blas_workspace){isomem_pointer(memory), ADVISED_BYTES};
    /* Partial sums in host memory would cost more than splitting k gains. */
    return (struct isomem_blas_workspace){gpu->workspace, gpu->scratch->is_on_host ? 0 : gpu->workspace_bytes};
}

void isomem_blas_workspace_give_back(struct isomem_team *team) {
    pthread_mutex_lock(&lock);
    if (holder == team->gpu)
        holder = NULL;
    pthread_mutex_unlock(&lock);
}
