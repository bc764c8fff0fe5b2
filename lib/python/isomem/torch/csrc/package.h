// Calls of isomem/torch/_backend.py. It makes and ends the teams, so that the package's own calls can use them too.
#pragma once
#include <shmemx.h>
#include <torch/csrc/utils/pybind.h>

#include <chrono>
#include <thread>
#include <unistd.h>

namespace isomem_torch {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

// The library takes no longer timeout.
inline double seconds_of(milliseconds timeout) { return std::min(static_cast<double>(timeout.count()) / 1e3, 1e9); }

template <class Result = void, class... Arguments>
Result call_package(const char *function, const Arguments &...arguments) {
    const py::gil_scoped_acquire gil;
    return py::module_::import("isomem.torch._backend").attr(function)(arguments...).template cast<Result>();
}

// For a loop that waits: runs Python's signal handlers now and then, and throws what one raises.
inline void run_signal_handlers() {
    static Clock::time_point next;
    static thread_local const bool is_main_thread = gettid() == getpid();
    if (!is_main_thread || Clock::now() < next)
        return;
    next = Clock::now() + milliseconds(50);
    const py::gil_scoped_acquire gil;
    if (PyErr_CheckSignals())
        throw py::error_already_set();
}

// Between two polls: gives the CPU away, for longer as the wait grows.
inline void rest_since(Clock::time_point start) {
    const Clock::duration waited = Clock::now() - start;
    if (waited < milliseconds(1))
        std::this_thread::yield();
    else
        std::this_thread::sleep_for(std::min<Clock::duration>(waited / 32, milliseconds(1)));
}

} // namespace isomem_torch
