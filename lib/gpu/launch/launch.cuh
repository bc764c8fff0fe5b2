// How the library defines the kernels that it embeds.
#pragma once
#include "device/protocol/run.cuh"
#include "sharing.cuh"

#ifndef ISOMEM_KERNEL
#define ISOMEM_KERNEL(name, max_threads, Arguments)                                                                    \
    extern "C" __global__ void __launch_bounds__(max_threads, 1) name(const __grid_constant__ Arguments arguments)
#define ISOMEM_LIGHT_KERNEL(name, Arguments)                                                                           \
    extern "C" __global__ void __launch_bounds__(ISOMEM_LIGHT_THREADS, 2)                                              \
        name(const __grid_constant__ Arguments arguments)
#else
#define ISOMEM_LIGHT_KERNEL(name, Arguments) ISOMEM_KERNEL(name, ISOMEM_LIGHT_THREADS, Arguments)
#endif

// Defines name_0 to name_8 as function<Width>(arguments).
#define ISOMEM_KERNEL_BY_WIDTH(name, Arguments, function)                                                              \
    ISOMEM_KERNEL(name##_0, SHMEMX_MAX_THREADS, Arguments) { function<0>(arguments); }                                 \
    ISOMEM_KERNEL(name##_2, SHMEMX_MAX_THREADS, Arguments) { function<2>(arguments); }                                 \
    ISOMEM_KERNEL(name##_4, SHMEMX_MAX_THREADS, Arguments) { function<4>(arguments); }                                 \
    ISOMEM_KERNEL(name##_8, SHMEMX_MAX_THREADS, Arguments) { function<8>(arguments); }

ISOMEM_DEVICE int isomem_grid_rank() { return (int)(blockIdx.x * blockDim.x + threadIdx.x); }
ISOMEM_DEVICE int isomem_grid_size() { return (int)(gridDim.x * blockDim.x); }
