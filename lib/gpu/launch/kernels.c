#include "kernels.h"

#include "core/error.h"
#include <stdio.h>

enum { FIRST_PTX_WITH_EARLY_START = 90, MOST_IMAGES = 32 };

bool isomem_kernels_await_previous;
static struct isomem_kernel *kernels;

static struct {
    const char *image;
    CUmodule module;
} modules[MOST_IMAGES];
static int loaded;
static uint64_t loaded_in; /* a context's id */

void isomem_kernel_add(struct isomem_kernel *kernel) {
    kernel->next = kernels;
    kernels = kernel;
}

static int load_module(const char *call, const char *image, CUmodule *module) {
    for (int index = 0; index < loaded; index++)
        if (modules[index].image == image)
            return *module = modules[index].module, SHMEMX_SUCCESS;
    if (loaded == MOST_IMAGES)
        isomem_fatal(call, "the library has more than %d images of kernels", MOST_IMAGES);
    const int result = isomem_cuda.cuModuleLoadData(module, image);
    if (result != CU_OK && !ISOMEM_GPU_ARCHS[0])
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call,
                           "this isomem was built without nvcc, so it has no GPU kernels; rebuild it with CUDA");
    if (result == CU_NO_BINARY_FOR_GPU)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call,
                           "this isomem has kernels for " ISOMEM_GPU_ARCHS
                           " only; rebuild it with this GPU among the gpu_archs");
    if (result == CU_OK)
        modules[loaded].image = image, modules[loaded++].module = *module;
    return isomem_driver_result(call, "cuModuleLoadData", result);
}

int isomem_kernel_awaits_previous(const char *call, cu_function kernel, bool *awaits) {
    int ptx = 0;
    const int code = ISOMEM_CUDA(call, cuFuncGetAttribute, &ptx, CU_FUNCTION_PTX_VERSION, kernel);
    *awaits = ptx >= FIRST_PTX_WITH_EARLY_START;
    return code;
}

static int find(const char *call, const struct isomem_kernel *kernel, int index) {
    char symbol[96];
    (void)snprintf(symbol, sizeof symbol, kernel->count == 1 ? "%s" : "%s_%d", kernel->symbol, index ? 1 << index : 0);
    CUmodule module = NULL;
    bool awaits = false;
    int code = load_module(call, kernel->image, &module);
    if (!code && !(code = ISOMEM_CUDA(call, cuModuleGetFunction, &kernel->functions[index], module, symbol)))
        code = isomem_kernel_awaits_previous(call, kernel->functions[index], &awaits);
    isomem_kernels_await_previous &= awaits;
    return code;
}

int isomem_kernels_load(const char *call, uint64_t context_id) {
    loaded = context_id == loaded_in ? loaded : 0;
    loaded_in = context_id;
    isomem_kernels_await_previous = true;
    int code = SHMEMX_SUCCESS;
    for (const struct isomem_kernel *kernel = kernels; kernel; kernel = kernel->next)
        for (int index = 0; index < kernel->count && !code; index++)
            code = find(call, kernel, index);
    return code;
}

int isomem_kernel_launch(const char *call, cu_function kernel, struct isomem_grid grid, cudaStream_t stream,
                         const void *arguments) {
    struct cu_launch_attribute attributes[3];
    unsigned count = 0;
    if (grid.early)
        attributes[count++] = (struct cu_launch_attribute){.id = CU_LAUNCH_OVERLAP_PREVIOUS, .value.flag = 1};
    if (grid.cluster)
        attributes[count++] = (struct cu_launch_attribute){.id = CU_LAUNCH_CLUSTER, .value.size = {grid.cluster, 1, 1}};
    if (grid.remote_domain)
        attributes[count++] =
            (struct cu_launch_attribute){.id = CU_LAUNCH_SYNC_DOMAIN, .value.flag = CU_SYNC_DOMAIN_REMOTE};
    const struct cu_launch launch = {
        {(unsigned)grid.blocks, 1, 1}, {(unsigned)grid.threads, 1, 1}, grid.shared_bytes, stream, attributes, count};
    void *list[] = {(void *)arguments};
    return ISOMEM_CUDA(call, cuLaunchKernelEx, &launch, kernel, list, NULL);
}
