// The driver's exported calls, and the checks that each starts with.
#pragma once
#include "../../lib/gpu/driver/driver.h"

#include <atomic>
#include <mutex>

extern "C" {
#define SHIM_DECLARE(name, suffix, parameters) ISOMEM_EXPORT int name##suffix parameters;
ISOMEM_DRIVER_CALLS(SHIM_DECLARE)
ISOMEM_DRIVER_MULTICAST_CALLS(SHIM_DECLARE)
#undef SHIM_DECLARE
}

// X(name after CUDA_ERROR_, number)
#define SHIM_ERRORS(X)                                                                                                 \
    X(INVALID_VALUE, 1)                                                                                                \
    X(OUT_OF_MEMORY, 2)                                                                                                \
    X(NOT_INITIALIZED, 3)                                                                                              \
    X(NO_DEVICE, 100)                                                                                                  \
    X(INVALID_DEVICE, 101)                                                                                             \
    X(INVALID_CONTEXT, 201)                                                                                            \
    X(PEER_ACCESS_UNSUPPORTED, 217)                                                                                    \
    X(OPERATING_SYSTEM, 304)                                                                                           \
    X(INVALID_HANDLE, 400)                                                                                             \
    X(ILLEGAL_STATE, 401)                                                                                              \
    X(NOT_FOUND, 500)                                                                                                  \
    X(NOT_READY, 600)                                                                                                  \
    X(ILLEGAL_ADDRESS, 700)                                                                                            \
    X(ASSERT, 710)                                                                                                     \
    X(HOST_MEMORY_ALREADY_REGISTERED, 712)                                                                             \
    X(HOST_MEMORY_NOT_REGISTERED, 713)                                                                                 \
    X(ILLEGAL_INSTRUCTION, 715)                                                                                        \
    X(MISALIGNED_ADDRESS, 716)                                                                                         \
    X(INVALID_ADDRESS_SPACE, 717)                                                                                      \
    X(LAUNCH_FAILED, 719)                                                                                              \
    X(NOT_PERMITTED, 800)                                                                                              \
    X(NOT_SUPPORTED, 801)                                                                                              \
    X(STREAM_CAPTURE_UNSUPPORTED, 900)                                                                                 \
    X(STREAM_CAPTURE_UNJOINED, 904)                                                                                    \
    X(STREAM_CAPTURE_ISOLATION, 905)                                                                                   \
    X(UNKNOWN, 999)

namespace shim {

enum Error {
#define SHIM_ERROR_NUMBER(name, number) name = (number),
    SHIM_ERRORS(SHIM_ERROR_NUMBER)
#undef SHIM_ERROR_NUMBER
};

// Each includes those before it.
enum class Needs { nothing, driver, context, no_capture };

// Counts the call, and returns CU_OK or why it fails: by injection, or for lack of what it needs.
int enter(const char *symbol, Needs needs);

bool valid_ordinal(int device);
int current_ordinal(); // -1 without a current context
int current_gpu();

// While a thread holds the current context, no other can give it work.
std::unique_lock<std::mutex> hold_context();

extern std::atomic<long> object_count;
extern std::atomic<int> kernel_fault; // sticks to the process, as on a GPU
extern thread_local int captures_begun;

} // namespace shim

#define SHIM_TRY(call)                                                                                                 \
    do {                                                                                                               \
        if (const int shim_result = (call))                                                                            \
            return shim_result;                                                                                        \
    } while (false)

#define SHIM_ENTER(needs) SHIM_TRY(shim::enter(__func__, shim::Needs::needs))
