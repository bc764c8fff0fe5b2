// Ending the job from a kernel.
#ifndef ISOMEM_DEVICE_API_EXIT_CUH
#define ISOMEM_DEVICE_API_EXIT_CUH

#include "../base/check.cuh"
#include "linkage.cuh"

// The report holds the thread while the host ends the process. A world that has failed has used up its status page.
__attribute__((noreturn)) ISOMEM_DEVICE void isomem_global_exit(const char *call, int status) {
    isomem_require_gpu();
    isomem_report_argument(isomem_state.world, ISOMEM_FAULT_EXIT, call, "status", (uint64_t)status);
    isomem_abort_kernel("isomem: shmem_global_exit was called in a kernel after an error on the world team");
}

extern "C" {
// Any thread: the host flushes its output and ends every PE with `status`.
__attribute__((noreturn)) ISOMEM_DUAL void shmem_global_exit(int status)
    ISOMEM_BODY(isomem_global_exit(__func__, status))
}

#endif
