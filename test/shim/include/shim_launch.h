// What code compiled for the shim needs to describe and launch a kernel.
#pragma once
#include <shmem/base.h>

#include <functional>

using cudaStream_t = struct CUstream_st *;

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

namespace shim {

// Enqueues `body`, which every thread of the grid runs. A failure is kept for cudaGetLastError.
ISOMEM_EXPORT void launch_body(const char *name, dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream,
                               std::function<void()> body);

template <class... Parameters, class... Arguments>
void launch(const char *name, void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
            cudaStream_t stream, Arguments... arguments) {
    launch_body(name, grid, block, shared_bytes, stream, [=] { kernel(arguments...); });
}

// A kernel that cuModuleGetFunction finds by name. It has one parameter.
struct NamedKernel {
    const char *name;
    unsigned max_threads;
    size_t argument_bytes;
    void (*run)(const void *argument);
};

ISOMEM_EXPORT bool register_kernel(const NamedKernel &kernel) noexcept;

// What the symbol of a program's kernel stands for here, since the address alone does not tell its one parameter.
struct Symbol {
    void *address;
    size_t argument_bytes;
    void (*run)(void *address, const void *argument);
};

template <class Arguments>
Symbol symbol_of(void (*kernel)(Arguments)) {
    return {reinterpret_cast<void *>(kernel), sizeof(Arguments), [](void *address, const void *argument) {
                reinterpret_cast<void (*)(Arguments)>(address)(*static_cast<const Arguments *>(argument));
            }};
}
#define ISOMEM_KERNEL_SYMBOL(kernel) shim::symbol_of(kernel)

} // namespace shim
