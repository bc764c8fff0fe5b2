// Every module holds every kernel that was compiled for the CPU and registered; its image is ignored.
#include "cuda_runtime.h"
#include "knobs.h"
#include "memory.h"
#include "shim_control.h"
#include "streams.h"

#include <cstring>
#include <set>
#include <string>

struct CUmod_st {};
struct CUfunc_st : shim::NamedKernel {
    unsigned shared_limit = 48 << 10;
    shim::Symbol symbol = {}; // of a program's kernel, which has no `run`
};

using namespace shim;

namespace {

struct Catalogue {
    std::mutex mutex;
    std::map<std::string, CUfunc_st> kernels;
    std::map<void *, CUfunc_st> of_program;
    std::set<CUmodule> modules;
};

Catalogue &catalogue() {
    static Catalogue &only = *new Catalogue;
    return only;
}

std::atomic<long> remote_launches;

struct alignas(64) ArgumentPiece {
    char bytes[64];
};

int ptx_of(cu_function function) { return function->run ? knobs().ptx : knobs().program_ptx; }

// Code for sm_80 has only stand-ins for the kernels that use wgmma.
unsigned most_threads(cu_function function) {
    const std::string name = function->name;
    const bool is_absent =
        knobs().ptx < 90 && (name == "isomem_kernel_gemm_fused" || name == "isomem_kernel_gemm_thin");
    return is_absent ? 32 : function->max_threads;
}

} // namespace

long shim::launches_in_remote_domain() { return remote_launches; }

bool shim::register_kernel(const NamedKernel &kernel) noexcept {
    const std::lock_guard<std::mutex> lock(catalogue().mutex);
    return catalogue().kernels.emplace(kernel.name, CUfunc_st{kernel}).second;
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *function, Symbol symbol) {
    if (!symbol.address)
        return cudaErrorInvalidValue;
    const std::lock_guard<std::mutex> lock(catalogue().mutex);
    CUfunc_st fresh{{"a kernel of the program", 1024, symbol.argument_bytes, nullptr}};
    fresh.symbol = symbol;
    *function = &catalogue().of_program.emplace(symbol.address, fresh).first->second;
    return cudaSuccess;
}

int cuModuleLoadData(CUmodule *module, const void *) {
    SHIM_ENTER(no_capture);
    const std::lock_guard<std::mutex> lock(catalogue().mutex);
    *module = new CUmod_st;
    catalogue().modules.insert(*module);
    return CU_OK;
}

int cuModuleGetFunction(cu_function *function, CUmodule module, const char *name) {
    SHIM_ENTER(context);
    SHIM_TRY(wait_for_all_tasks()); // a lazy load blocks behind running kernels
    const std::lock_guard<std::mutex> lock(catalogue().mutex);
    if (catalogue().modules.count(module) == 0)
        return INVALID_HANDLE;
    const auto found = catalogue().kernels.find(name);
    if (found == catalogue().kernels.end())
        return NOT_FOUND;
    *function = &found->second;
    return CU_OK;
}

// The shim loads no libraries.
int cuLibraryGetModule(CUmodule *, CUlibrary) {
    SHIM_ENTER(context);
    return INVALID_HANDLE;
}

int cuModuleGetGlobal_v2(cu_address *, size_t *, CUmodule module, const char *) {
    SHIM_ENTER(context);
    const std::lock_guard<std::mutex> lock(catalogue().mutex);
    return catalogue().modules.count(module) == 0 ? INVALID_HANDLE : NOT_FOUND;
}

int cuFuncGetAttribute(int *value, int attribute, cu_function function) {
    SHIM_ENTER(context);
    if (!function || (attribute != CU_FUNCTION_PTX_VERSION && attribute != CU_FUNCTION_MAX_THREADS))
        return INVALID_VALUE;
    *value = attribute == CU_FUNCTION_PTX_VERSION ? ptx_of(function) : static_cast<int>(most_threads(function));
    return CU_OK;
}

int cuFuncSetAttribute(cu_function function, int attribute, int value) {
    SHIM_ENTER(context);
    if (!function || attribute != CU_FUNCTION_SHARED_LIMIT || value < 0)
        return INVALID_VALUE;
    function->shared_limit = static_cast<unsigned>(value);
    return CU_OK;
}

// Every capture is as strict as the thread-local mode.
int cuThreadExchangeStreamCaptureMode(int *mode) {
    SHIM_ENTER(driver);
    static thread_local int current;
    std::swap(*mode, current);
    return CU_OK;
}

int cuLaunchKernelEx(const cu_launch *launch, cu_function function, void **arguments, void **extra) {
    SHIM_ENTER(context);
    if (!function)
        return INVALID_HANDLE;
    const dim3 grid(launch->grid[0], launch->grid[1], launch->grid[2]);
    const dim3 block(launch->block[0], launch->block[1], launch->block[2]);
    if (!arguments || extra || uint64_t{block.x} * block.y * block.z > most_threads(function) ||
        launch->shared_bytes > function->shared_limit)
        return INVALID_VALUE;
    bool overlaps = false;
    for (unsigned i = 0; i < launch->attribute_count; i++) {
        const cu_launch_attribute &attribute = launch->attributes[i];
        if (attribute.id == CU_LAUNCH_OVERLAP_PREVIOUS)
            overlaps = attribute.value.flag != 0;
        else if (attribute.id == CU_LAUNCH_SYNC_DOMAIN)
            remote_launches += attribute.value.flag == CU_SYNC_DOMAIN_REMOTE;
        else
            return INVALID_VALUE;
    }
    if (overlaps && ptx_of(function) < 90)
        die(std::string(function->name) +
            " may start early, but code for sm_80 does not wait for the kernel before it");
    std::vector<ArgumentPiece> argument(function->argument_bytes / sizeof(ArgumentPiece) + 1);
    std::memcpy(argument.data(), arguments[0], function->argument_bytes);
    auto body = [run = function->run, symbol = function->symbol, argument = std::move(argument)] {
        run ? run(argument.data()) : symbol.run(symbol.address, argument.data());
    };
    return enqueue_kernel(launch->stream,
                          {function->name, grid, block, launch->shared_bytes, std::move(body), overlaps, true});
}
