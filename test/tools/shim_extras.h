// What the examples and isomem-bench use of CUDA, beyond what the shim has.
#pragma once
#include <cuda_runtime.h>
#include <pshmem.h>
#include <shim_control.h>

#define SHIM_LAUNCHER(kernel, ...)                                                                                     \
    shim_launcher(                                                                                                     \
        #kernel, [=](auto... arguments) { kernel(arguments...); }, __VA_ARGS__)

template <class Kernel>
auto shim_launcher(const char *name, Kernel kernel, dim3 grid, dim3 block, size_t shared_bytes = 0,
                   cudaStream_t stream = nullptr) {
    return [=](auto... arguments) {
        shim::launch_body(name, grid, block, shared_bytes, stream, [=] { kernel(arguments...); });
    };
}

#define __syncthreads() shim::sync_block(false)

// Only one of the shim's threads runs at a time.
template <class T>
void atomicAdd(T *to, T value) {
    *to += value;
}

#ifdef SHIM_TIMES_KERNELS
extern "C" int cuEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end);

// Every kernel of the library lasts a millisecond, whatever its grid.
inline cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    return static_cast<cudaError_t>(cuEventElapsedTime(ms, start, end));
}
[[maybe_unused]] static const bool kernel_time_is_set =
    (shim::set_kernel_time([](const char *, unsigned, unsigned) { return 1.0; }), true);
#else
// Every interval lasts a millisecond, so that a test can tell what was done with it.
inline cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t, cudaEvent_t) {
    *ms = 1;
    return cudaSuccess;
}
#endif

struct cudaUUID_t {
    char bytes[16];
};

struct cudaDeviceProp {
    char name[256];
    cudaUUID_t uuid;
    int multiProcessorCount;
};

inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    *properties = {"A \"simulated\" <GPU>", {{static_cast<char>(device)}}, 0};
    return cudaDeviceGetAttribute(&properties->multiProcessorCount, cudaDevAttrMultiProcessorCount, device);
}
