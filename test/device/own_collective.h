// A collective that a program has written with <shmemx_protocol.cuh>: an inclusive scan of uint32_t.
#pragma once
#include <cuda_runtime.h>
#include <shmem/protocol.h>

namespace test {

struct Scan {
    void *dest;
    const void *src;
    size_t bytes;
    bool rejects; // its input, on this PE
    shmemx_launch_t launch;
};

enum class Launched { plainly, by_the_library };
int launch_scan(const Scan &scan, Launched how, cudaStream_t stream);

} // namespace test
