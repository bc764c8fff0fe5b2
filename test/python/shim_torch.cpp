// Gives a PyTorch without CUDA the device "cuda", on the shim: its streams, events, graphs and memory. That is enough
// to run the backend's GPU path. Plain copies are in stream order. Other operators wait for their stream, and then run
// on the CPU.
#include "cuda_runtime.h"
#include <ATen/EmptyTensor.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include <mutex>

namespace {

using at::Tensor;
using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

DeviceIndex gpu;
thread_local cudaStream_t current;
bool is_capturing;

void check(cudaError_t code) { TORCH_CHECK(!code, "the shim says ", cudaGetErrorName(code)); }
cudaStream_t handle_of(Stream stream) { return reinterpret_cast<cudaStream_t>(stream.id()); }
Stream stream_of(cudaStream_t handle) { return Stream(Stream::UNSAFE, {c10::kCUDA, gpu}, c10::StreamId(handle)); }

cudaStream_t new_stream() {
    cudaStream_t made = nullptr;
    check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
    return made;
}

// PyTorch's allocator reuses a block at once in the stream that made it, unless it was told of another. This one
// fills the block with junk there, so that a use after that shows.
struct Block {
    char *data;
    size_t bytes;
    cudaStream_t stream = current;
    bool has_other_streams = false;

    static void release(void *context) {
        const std::unique_ptr<Block> block(static_cast<Block *>(context));
        if (!block->has_other_streams && !is_capturing && block->bytes)
            cudaMemsetAsync(block->data, 0xEE, block->bytes, block->stream);
    }
};

struct Allocator : c10::Allocator {
    static constexpr size_t arena_bytes = 256 << 20;
    char *arena = nullptr;
    std::atomic<size_t> used = 0;

    c10::DataPtr allocate(size_t bytes) override {
        const size_t start = used.fetch_add((bytes + 255) / 256 * 256);
        TORCH_CHECK(start + bytes <= arena_bytes, "the shim's arena is full");
        char *const data = bytes ? arena + start : nullptr;
        return {data, new Block{data, bytes}, Block::release, {c10::kCUDA, gpu}};
    }

    void copy_data(void *to, const void *from, size_t bytes) const override { default_copy_data(to, from, bytes); }
} allocator;

struct Guard : c10::impl::DeviceGuardImplInterface {
    c10::DeviceType type() const override { return c10::kCUDA; }
    Device exchangeDevice(Device) const override { return getDevice(); }
    Device getDevice() const override { return {c10::kCUDA, gpu}; }
    void setDevice(Device) const override {}
    void uncheckedSetDevice(Device) const noexcept override {}
    DeviceIndex deviceCount() const noexcept override { return 16; }
    Stream getStream(Device) const override { return stream_of(current); }
    Stream getStreamFromGlobalPool(Device, bool) const override { return stream_of(new_stream()); }
    Stream exchangeStream(Stream stream) const override { return stream_of(std::exchange(current, handle_of(stream))); }
    void *getStreamNativeHandle(Stream stream) const override { return handle_of(stream); }
    void synchronizeStream(const Stream &stream) const override { check(cudaStreamSynchronize(handle_of(stream))); }
    void synchronizeDevice(DeviceIndex) const override { check(cudaDeviceSynchronize()); }
    void destroyEvent(void *event, DeviceIndex) const noexcept override { cudaEventDestroy(cudaEvent_t(event)); }

    void record(void **event, const Stream &stream, DeviceIndex, c10::EventFlag) const override {
        if (!*event)
            check(cudaEventCreate(reinterpret_cast<cudaEvent_t *>(event)));
        check(cudaEventRecord(cudaEvent_t(*event), handle_of(stream)));
    }

    void block(void *event, const Stream &stream) const override {
        check(cudaStreamWaitEvent(handle_of(stream), cudaEvent_t(event)));
    }

    bool queryEvent(void *event) const override {
        const cudaError_t code = cudaEventQuery(cudaEvent_t(event));
        check(code == cudaErrorNotReady ? cudaSuccess : code);
        return !code;
    }

    void recordDataPtrOnStream(const c10::DataPtr &data, const Stream &) const override {
        if (Block *block = data.cast_context<Block>(Block::release))
            block->has_other_streams = true;
    }
} guard;

constexpr c10::DispatchKeySet on_cuda(c10::DispatchKey::CUDA);

Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type, std::optional<at::Layout>,
             std::optional<Device>, std::optional<bool>, std::optional<at::MemoryFormat> format) {
    return at::detail::empty_generic(sizes, &allocator, on_cuda, c10::dtype_or_default(type), format);
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, std::optional<at::ScalarType> type,
                     std::optional<at::Layout>, std::optional<Device>, std::optional<bool>) {
    return at::detail::empty_strided_generic(sizes, strides, &allocator, on_cuda, c10::dtype_or_default(type));
}

Tensor on_host(const Tensor &x) {
    return x.is_cpu() ? x : at::from_blob(x.data_ptr(), x.sizes(), x.strides(), x.options().device(at::kCPU));
}

Tensor &copy(Tensor &to, const Tensor &from, bool) {
    const bool is_plain = to.is_cuda() && from.is_cuda() && to.is_contiguous() && from.is_contiguous() &&
                          to.dtype() == from.dtype() && to.sizes() == from.sizes();
    if (to.numel() && is_plain) {
        check(cudaMemcpyAsync(to.data_ptr(), from.data_ptr(), to.nbytes(), cudaMemcpyDeviceToDevice, current));
    } else if (to.numel()) {
        check(cudaStreamSynchronize(current));
        on_host(to).copy_(on_host(from));
    }
    return to;
}

Tensor copy_result(const Tensor &from, const Tensor &to) {
    if (to.sizes() != from.sizes())
        to.set_data(empty(from.sizes(), to.scalar_type(), {}, {}, {}, {}));
    return to.copy_(from);
}

void run_on_cpu(const c10::OperatorHandle &op, torch::jit::Stack *stack) { at::native::cpu_fallback(op, stack); }

TORCH_LIBRARY_IMPL(aten, CUDA, operators) {
    operators.impl("empty.memory_format", empty);
    operators.impl("empty_strided", empty_strided);
    operators.impl("copy_", copy);
    operators.impl("_copy_from_and_resize", copy_result);
    operators.impl("as_strided", at::native::as_strided_tensorimpl);
    operators.impl("view", at::native::view);
    operators.impl("view_as_real", at::native::view_as_real);
    operators.impl("_reshape_alias", at::native::_reshape_alias);
}

TORCH_LIBRARY_IMPL(_, CUDA, rest) { rest.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_cpu>()); }

} // namespace

#pragma GCC visibility push(default)
extern "C" {

void shim_torch_start(int ordinal) {
    check(cudaSetDevice(gpu = static_cast<DeviceIndex>(ordinal)));
    check(cudaMalloc(&allocator.arena, Allocator::arena_bytes));
    c10::impl::registerDeviceGuard(c10::kCUDA, &guard);
}

cudaStream_t shim_torch_new_stream() { return new_stream(); }
cudaStream_t shim_torch_exchange_stream(cudaStream_t stream) { return std::exchange(current, stream); }
void shim_torch_await_stream() { check(cudaStreamSynchronize(current)); }
void shim_torch_await_device() { check(cudaDeviceSynchronize()); }
void shim_torch_replay(cudaGraphExec_t graph) { check(cudaGraphLaunch(graph, current)); }

void shim_torch_begin_capture() {
    check(cudaStreamBeginCapture(current, cudaStreamCaptureModeGlobal));
    is_capturing = true;
}

cudaGraphExec_t shim_torch_end_capture() {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    is_capturing = false;
    check(cudaStreamEndCapture(current, &graph));
    check(cudaGraphInstantiate(&executable, graph));
    return executable;
}
}
#pragma GCC visibility pop
