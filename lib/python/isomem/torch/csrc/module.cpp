// The C++ side of the torch.distributed backend. PyTorch's C++ interface changes with each version, so _build.py
// compiles this against the running one. It is one unit, since PyTorch's headers take most of that time.
#include "backend.h"
#include <c10/core/DeviceGuard.h>
#include <pybind11/chrono.h>

using namespace isomem_torch;

// The two functions of the memory pool's allocator, which PyTorch calls for whole segments.
extern "C" __attribute__((visibility("default"))) void *isomem_pool_allocate(size_t bytes, int gpu, cudaStream_t) {
    const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(gpu));
    const c10::DeviceGuard on_device(device);
    c10::Event(c10::kCUDA).record(cuda().getStream(device)); // a thread has no context before its first call of CUDA
    void *buffer = nullptr;
    const int code = shmemx_shareable_malloc(&buffer, bytes);
    TORCH_CHECK(!code || code == SHMEMX_ERROR_OUT_OF_MEMORY, "isomem: ", shmemx_last_error());
    return buffer;
}

// The caching allocator counts on a wait for the GPU, as cudaFree has.
extern "C" __attribute__((visibility("default"))) void isomem_pool_free(void *buffer, size_t, int gpu, cudaStream_t) {
    const c10::DeviceGuard on_device(c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(gpu)));
    cuda().synchronizeDevice(static_cast<c10::DeviceIndex>(gpu));
    TORCH_CHECK(!shmemx_shareable_free(buffer), "isomem: ", shmemx_last_error());
}

static void translate(std::exception_ptr exception) {
    try {
        if (exception)
            std::rethrow_exception(exception);
    } catch (const Failure &failure) {
        const auto made = call_package<py::object>("exception_for", failure.code, py::bytes(failure.msg()));
        PyErr_SetObject(py::type::handle_of(made).ptr(), made.ptr());
    }
}

PYBIND11_MODULE(_isomem_c10d, module) {
    using NoGil = py::call_guard<py::gil_scoped_release>;
    const py::object base = py::module_::import("torch._C._distributed_c10d").attr("Backend");
    Teams::install_hooks();
    py::register_exception_translator(translate);
    py::class_<Backend, c10::intrusive_ptr<Backend>>(module, "Backend", base)
        .def_static("join", &Backend::join, NoGil())
        .def("_options", &Backend::getBackendOptions)
        .def("get_error", &Backend::getError)
        .def_property_readonly("team_handle", &Backend::team);
    module.def("await_threads", &Activity::await_none, NoGil());
}
