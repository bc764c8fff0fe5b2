// Start-up, devices, contexts and injected failures.
#include "entry.h"
#include "knobs.h"
#include "shim_control.h"
#include "tasks.h"

#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

struct CUctx_st {
    int ordinal;
    std::atomic<int> users;
    std::mutex busy;
};

namespace shim {

std::atomic<long> object_count;
std::atomic<int> kernel_fault;
thread_local int captures_begun;

namespace {

struct Calls {
    long made = 0, failing = 0;
};

std::atomic<bool> started;
CUctx_st contexts[64];
thread_local CUctx_st *current_context, *context_below; // a stack of two is enough
std::mutex calls_mutex;

Calls &calls_of(const std::string &name) {
    static auto &calls = *new std::map<std::string, Calls>{{knobs().failing_call, {0, knobs().failing_call_number}}};
    return calls[name];
}

int gpu_of(int ordinal) { return knobs().visible[static_cast<size_t>(ordinal)]; }

} // namespace

int enter(const char *symbol, Needs needs) {
    {
        const std::lock_guard<std::mutex> lock(calls_mutex);
        Calls &calls = calls_of(std::string(symbol, std::strcspn(symbol, "_")));
        if (++calls.made == calls.failing)
            return UNKNOWN;
    }
    if (needs >= Needs::driver && !started)
        return NOT_INITIALIZED;
    if (needs >= Needs::context && current_ordinal() < 0)
        return INVALID_CONTEXT;
    if (needs >= Needs::no_capture && captures_begun > 0)
        return STREAM_CAPTURE_UNSUPPORTED;
    return needs >= Needs::context ? kernel_fault.load() : CU_OK;
}

bool valid_ordinal(int device) { return device >= 0 && static_cast<size_t>(device) < knobs().visible.size(); }
int current_ordinal() { return current_context && current_context->users > 0 ? current_context->ordinal : -1; }
int current_gpu() { return gpu_of(current_ordinal()); }

std::unique_lock<std::mutex> hold_context() { return std::unique_lock<std::mutex>(current_context->busy); }

void fail_call(const char *name, long k) {
    const std::lock_guard<std::mutex> lock(calls_mutex);
    Calls &calls = calls_of(name);
    calls.failing = calls.made + k;
}

long call_count(const char *name) {
    const std::lock_guard<std::mutex> lock(calls_mutex);
    return calls_of(name).made;
}

long live_objects() { return object_count; }

} // namespace shim

using namespace shim;

#define SHIM_ENTER_DEVICE(device)                                                                                      \
    SHIM_ENTER(driver);                                                                                                \
    SHIM_TRY(valid_ordinal(device) ? 0 : INVALID_DEVICE)

int cuInit(unsigned flags) {
    SHIM_ENTER(nothing);
    if (flags != 0)
        return INVALID_VALUE;
    if (knobs().visible.empty())
        return NO_DEVICE;
    started = true;
    return CU_OK;
}

int cuDriverGetVersion(int *version) {
    SHIM_ENTER(nothing);
    *version = 13000;
    return CU_OK;
}

int cuGetErrorName(int error, const char **name) {
    SHIM_ENTER(nothing);
    *name = error == CU_OK ? "CUDA_SUCCESS" : nullptr;
#define SHIM_ERROR_NAME(text, number)                                                                                  \
    if (error == (number))                                                                                             \
        *name = "CUDA_ERROR_" #text;
    SHIM_ERRORS(SHIM_ERROR_NAME)
    return *name ? 0 : INVALID_VALUE;
}

int cuDeviceGetCount(int *count) {
    SHIM_ENTER(driver);
    *count = static_cast<int>(knobs().visible.size());
    return CU_OK;
}

int cuDeviceGetName(char *name, int length, int device) {
    SHIM_ENTER_DEVICE(device);
    return std::snprintf(name, static_cast<size_t>(length), "Simulated GPU") < 0 ? INVALID_VALUE : 0;
}

int cuDeviceGetUuid_v2(cu_uuid *uuid, int device) {
    SHIM_ENTER_DEVICE(device);
    std::memset(uuid->bytes, 0x51, sizeof uuid->bytes);
    uuid->bytes[15] = static_cast<unsigned char>(gpu_of(device));
    return CU_OK;
}

int cuDeviceGetPCIBusId(char *id, int length, int device) {
    SHIM_ENTER_DEVICE(device);
    const unsigned bus = 0x80U + static_cast<unsigned>(gpu_of(device));
    return std::snprintf(id, static_cast<size_t>(length), "00F0:%02X:00.0", bus) < length ? 0 : INVALID_VALUE;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    SHIM_ENTER_DEVICE(device);
    const std::map<int, int> values = {{CU_ATTRIBUTE_SM_COUNT, knobs().sms},
                                       {CU_ATTRIBUTE_MAJOR, 9},
                                       {CU_ATTRIBUTE_MINOR, 0},
                                       {CU_ATTRIBUTE_VMM, knobs().vmm},
                                       {CU_ATTRIBUTE_POSIX_HANDLES, knobs().vmm},
                                       {CU_ATTRIBUTE_RDMA, knobs().rdma},
                                       {CU_ATTRIBUTE_RDMA_WITH_VMM, knobs().rdma && knobs().vmm},
                                       {CU_ATTRIBUTE_SYNC_DOMAINS, 4},
                                       {CU_ATTRIBUTE_FABRIC_HANDLES, knobs().vmm}, // as an H200 says, fabric or not
                                       {CU_ATTRIBUTE_MULTICAST, knobs().multicast},
                                       {CU_ATTRIBUTE_MPS, knobs().mps}};
    const auto found = values.find(attribute);
    if (found == values.end())
        return INVALID_VALUE;
    *value = found->second;
    return CU_OK;
}

int cuDeviceGetP2PAttribute(int *value, int attribute, int from, int to) {
    SHIM_ENTER_DEVICE(from);
    if (!valid_ordinal(to) || from == to)
        return INVALID_DEVICE;
    if (attribute != CU_P2P_NATIVE_ATOMICS)
        return INVALID_VALUE;
    *value = knobs().native_atomics && knobs().peer_access != PeerAccess::denied;
    return CU_OK;
}

int cuDeviceCanAccessPeer(int *can, int device, int peer) {
    SHIM_ENTER_DEVICE(device);
    if (!valid_ordinal(peer))
        return INVALID_DEVICE;
    *can = device != peer && knobs().peer_access != PeerAccess::denied;
    return CU_OK;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
    SHIM_ENTER_DEVICE(device);
    *bytes = knobs().memory_bytes;
    return CU_OK;
}

int cuDevicePrimaryCtxRetain(cu_context *context, int device) {
    SHIM_ENTER_DEVICE(device);
    *context = &contexts[device];
    contexts[device].ordinal = device;
    contexts[device].users++;
    return CU_OK;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    SHIM_ENTER_DEVICE(device);
    if (contexts[device].users == 0)
        return INVALID_CONTEXT;
    contexts[device].users--;
    return CU_OK;
}

int cuCtxCreate_v2(cu_context *context, unsigned, int device) {
    SHIM_ENTER_DEVICE(device);
    context_below = current_context;
    *context = current_context = new CUctx_st{device, {1}, {}};
    object_count++;
    return CU_OK;
}

int cuCtxDestroy_v2(cu_context context) {
    SHIM_ENTER(driver);
    if (context == current_context)
        current_context = nullptr;
    delete context;
    object_count--;
    return CU_OK;
}

int cuCtxPopCurrent_v2(cu_context *context) {
    SHIM_ENTER(context);
    if (context)
        *context = current_context;
    current_context = std::exchange(context_below, nullptr);
    return CU_OK;
}

int cuCtxSetLimit(int limit, size_t) {
    SHIM_ENTER(context);
    return limit == CU_LIMIT_STACK ? 0 : INVALID_VALUE;
}

int cuCtxGetCurrent(cu_context *context) {
    SHIM_ENTER(driver);
    *context = current_context;
    return CU_OK;
}

int cuCtxSetCurrent(cu_context context) {
    SHIM_ENTER(driver);
    current_context = context;
    return CU_OK;
}

int cuCtxGetDevice(int *device) {
    SHIM_ENTER(driver);
    if (current_ordinal() < 0)
        return INVALID_CONTEXT;
    *device = current_ordinal();
    return CU_OK;
}

int cuCtxGetId(cu_context context, uint64_t *id) {
    SHIM_ENTER(driver);
    if (!context)
        return INVALID_CONTEXT;
    *id = static_cast<uint64_t>(context->ordinal) + 1;
    return CU_OK;
}

int cuCtxSynchronize() {
    SHIM_ENTER(no_capture);
    return wait_for_all_tasks();
}
