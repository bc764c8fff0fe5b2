/* nvrtc_kernel compile|run OPTION...: builds exchange.cuh at run time, with those options and no other include folders.
 */
#include "exchange.h"
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvrtc.h>
#include <string.h>

enum { MAX_OPTIONS = 8 };

/* Linked directly, the driver would keep this program from compiling on a machine without one. */
#define FIND_IN_DRIVER(name)                                                                                           \
    __typeof__(name) *name##_found;                                                                                    \
    find_in_driver(#name, &name##_found)

static CUfunction kernel;

static void find_in_driver(const char *name, void *function) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    REQUIRE(driver);
    void *address = dlsym(driver, name);
    REQUIRE(address);
    memcpy(function, &address, sizeof address);
}

static char *compile(int arch, int option_count, char **given) {
    char arch_option[64];
    const char *options[MAX_OPTIONS] = {arch_option};
    REQUIRE(option_count < MAX_OPTIONS);
    snprintf(arch_option, sizeof arch_option, "--gpu-architecture=sm_%d", arch);
    for (int i = 0; i < option_count; i++)
        options[i + 1] = given[i];

    nvrtcProgram program;
    size_t bytes = 0;
    REQUIRE(nvrtcCreateProgram(&program, "#include \"exchange.cuh\"\n", "kernel.cu", 0, NULL, NULL) == NVRTC_SUCCESS);
    const nvrtcResult compiled = nvrtcCompileProgram(program, option_count + 1, options);
    REQUIRE(nvrtcGetProgramLogSize(program, &bytes) == NVRTC_SUCCESS);
    char *log = malloc(bytes);
    REQUIRE(log && nvrtcGetProgramLog(program, log) == NVRTC_SUCCESS);
    fputs(log, stderr);
    REQUIRE(compiled == NVRTC_SUCCESS && !strstr(log, "warning"));
    free(log);

    REQUIRE(nvrtcGetCUBINSize(program, &bytes) == NVRTC_SUCCESS);
    char *cubin = malloc(bytes);
    REQUIRE(cubin && nvrtcGetCUBIN(program, cubin) == NVRTC_SUCCESS);
    REQUIRE(memmem(cubin, bytes, "exchange_kernel", strlen("exchange_kernel")));
    REQUIRE(nvrtcDestroyProgram(&program) == NVRTC_SUCCESS);
    return cubin;
}

static void launch(struct exchange *box) {
    FIND_IN_DRIVER(cuLaunchKernel);
    REQUIRE(cuLaunchKernel_found(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&box}, NULL) == CUDA_SUCCESS);
    REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
}

static void run(int option_count, char **given) {
    int major = 0, minor = 0;
    shmem_init();
    REQUIRE(shmemx_gpu_init() == SHMEMX_SUCCESS);
    const int gpu = shmemx_gpu_device();
    REQUIRE(cudaSetDevice(gpu) == cudaSuccess);
    REQUIRE(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu) == cudaSuccess);
    REQUIRE(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu) == cudaSuccess);
    char *cubin = compile(10 * major + minor, option_count, given);

    CUmodule module;
    FIND_IN_DRIVER(cuModuleLoadData);
    FIND_IN_DRIVER(cuModuleGetFunction);
    REQUIRE(cuModuleLoadData_found(&module, cubin) == CUDA_SUCCESS);
    REQUIRE(cuModuleGetFunction_found(&kernel, module, "exchange_kernel") == CUDA_SUCCESS);
    REQUIRE(shmemx_cumodule_init(module) == SHMEMX_SUCCESS);
    check_exchange(launch);

    CUlibrary library;
    FIND_IN_DRIVER(cuLibraryLoadData);
    FIND_IN_DRIVER(cuLibraryGetModule);
    REQUIRE(cuLibraryLoadData_found(&library, cubin, NULL, NULL, 0, NULL, NULL, 0) == CUDA_SUCCESS);
    REQUIRE(shmemx_culibrary_init(library) == SHMEMX_SUCCESS);
    REQUIRE(cuLibraryGetModule_found(&module, library) == CUDA_SUCCESS);
    REQUIRE(cuModuleGetFunction_found(&kernel, module, "exchange_kernel") == CUDA_SUCCESS);
    check_exchange(launch);
    free(cubin);
    shmem_finalize();
}

int main(int argc, char **argv) {
    REQUIRE(argc > 2);
    if (strcmp(argv[1], "run") == 0)
        run(argc - 2, argv + 2);
    else
        free(compile(80, argc - 2, argv + 2));
    return 0;
}
