// What the library's collectives are made of, for writing your own. docs/protocol.md describes it. It needs C++17.
//
//     struct Arguments { ...; shmemx_launch_t launch; };
//     __global__ void __launch_bounds__(SHMEMX_MAX_THREADS, 1) kernel(const __grid_constant__ Arguments a) {
//         shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) { ... });
//     }
//     shmemx_prepare(team, &signature, bytes, nullptr, &a.launch);
//     shmemx_enqueue(kernel, a, stream);   // or kernel<<<blocks, threads, 0, stream>>>(a)
//
// Caller: every PE of the team launches the kernel, in the same place among the team's other collectives. Every thread
//   calls one shmemx_run_ function, once, and touches global memory only inside it.
// Errors: a mismatch or a timeout sets call.fault and goes to the error handler. Nothing else is checked in a kernel.
#ifndef ISOMEM_SHMEMX_PROTOCOL_CUH
#define ISOMEM_SHMEMX_PROTOCOL_CUH

#include "shmem/protocol.h"

#include "device/protocol/access.cuh"
#include "device/protocol/buffer.cuh"
#include "device/protocol/channel.cuh"
#include "device/protocol/grid.cuh"
#include "device/protocol/offers.cuh"
#include "device/protocol/packet_buffers.cuh"
#include "device/protocol/pull.cuh"
#include "device/protocol/run.cuh"
#include "device/protocol/short_buffer.cuh"
#include "device/protocol/short_wire.cuh"
#include "device/protocol/slots.cuh"
#include "device/protocol/table.cuh"

#ifndef __CUDACC_RTC__
#ifndef ISOMEM_KERNEL_SYMBOL
#define ISOMEM_KERNEL_SYMBOL(kernel) ((const void *)(kernel))
#endif

// Launches a kernel as the library does its own: behind the team's earlier calls in any stream or branch of a graph,
// while the previous kernel ends, and leaving room for peers on a shared GPU. arguments.launch has been prepared.
template <class Arguments>
int shmemx_enqueue(void (*kernel)(Arguments), Arguments arguments, cudaStream_t stream) {
    cudaFunction_t function = nullptr;
    const cudaError_t error = cudaGetFuncBySymbol(&function, ISOMEM_KERNEL_SYMBOL(kernel));
    if (error != cudaSuccess)
        (void)cudaGetLastError(); // ours to report, and not for the program's next check to find
    return shmemx_internal_enqueue(function, error == cudaSuccess ? nullptr : cudaGetErrorName(error),
                                   &arguments.launch, &arguments, stream);
}
#endif

#endif
