#include "streams.h"
#include "memory.h"
#include "shim_control.h"

#include <algorithm>
#include <cstring>

namespace shim {

std::mutex streams_mutex;

namespace {

// The first is the default stream.
std::vector<CUstream_st *> &streams() {
    static auto &all = *new std::vector<CUstream_st *>{new CUstream_st{1, true, {}, nullptr, {}}};
    return all;
}

std::atomic<KernelTime> kernel_time{nullptr};

enum class Place { pageable, known, invalid };

Place place_of(cu_address address, size_t bytes) {
    const std::lock_guard<std::mutex> lock(memory_mutex);
    const Region *region = region_at(address);
    if (!region)
        return address == 0 || is_reserved(address, 1) ? Place::invalid : Place::pageable;
    // One copy may span neighbouring mappings, but not two allocations.
    while (region && region->accessible && region->kind != Region::Kind::multicast) {
        if (region->contains(address + bytes - 1))
            return Place::known;
        region = region->kind == Region::Kind::mapped ? region_at(region->start + region->bytes) : nullptr;
    }
    return Place::invalid;
}

bool is_captured(cudaStream_t handle) {
    const std::lock_guard<std::mutex> lock(streams_mutex);
    const CUstream_st *stream = stream_of(handle);
    return stream && stream->capture;
}

int synchronize(cudaStream_t handle) {
    std::unique_lock<std::mutex> lock(streams_mutex);
    const CUstream_st *stream = stream_of(handle);
    if (!stream)
        return INVALID_HANDLE;
    if (stream->capture)
        return STREAM_CAPTURE_UNSUPPORTED;
    const Tasks tasks = tasks_before_next(*stream);
    lock.unlock();
    return wait_for(tasks);
}

} // namespace

void set_kernel_time(KernelTime time) { kernel_time = time; }

const std::vector<CUstream_st *> &all_streams() { return streams(); }

CUstream_st *stream_of(cudaStream_t handle) {
    if (address_of(handle) <= 2) // null, and CUDA's names for the legacy and the per-thread stream
        return streams()[0];
    return std::find(streams().begin(), streams().end(), handle) == streams().end() ? nullptr : handle;
}

Tasks tasks_before_next(const CUstream_st &stream) {
    Tasks before = stream.last;
    for (const CUstream_st *other : streams())
        if (other != &stream && other->blocking && stream.blocking && (other->id == 1 || stream.id == 1))
            before.insert(before.end(), other->last.begin(), other->last.end());
    return before;
}

cu_graph_node capture_node(CUstream_st &stream, std::shared_ptr<const Work> work) {
    CUgraphNode_st node{stream.capture->nodes.size(), std::move(work), {}};
    for (const CUgraphNode_st *earlier : stream.last_nodes)
        node.after.push_back(earlier->index);
    stream.last_nodes = {&stream.capture->nodes.emplace_back(node)};
    return stream.last_nodes[0];
}

int enqueue(cudaStream_t handle, Work work) {
    const auto held = hold_context();
    const std::lock_guard<std::mutex> lock(streams_mutex);
    CUstream_st *stream = stream_of(handle);
    if (!stream)
        return INVALID_HANDLE;
    auto shared = std::make_shared<const Work>(std::move(work));
    if (!stream->capture) {
        stream->milliseconds += shared->milliseconds;
        stream->last = {submit(shared, tasks_before_next(*stream))};
        return CU_OK;
    }
    capture_node(*stream, shared);
    return CU_OK;
}

int enqueue_kernel(cudaStream_t handle, Kernel kernel) {
    const dim3 grid = kernel.grid, block = kernel.block;
    const uint64_t threads = uint64_t{block.x} * block.y * block.z;
    if (threads == 0 || threads > 1024 || block.z > 64 || grid.x == 0 || grid.x > INT32_MAX || grid.y == 0 ||
        grid.y > 65535 || grid.z == 0 || grid.z > 65535 || kernel.shared_bytes > (227 << 10))
        return INVALID_VALUE;
    const KernelTime time = kernel_time;
    const double milliseconds = time ? time(kernel.name, grid.x, block.x) : 1 + 0.1 * grid.x;
    return enqueue(handle, {std::move(kernel), nullptr, milliseconds});
}

} // namespace shim

using namespace shim;

#define SHIM_ENTER_STREAM(handle)                                                                                      \
    SHIM_ENTER(context);                                                                                               \
    const std::lock_guard<std::mutex> lock(streams_mutex);                                                             \
    CUstream_st *const found = stream_of(handle);                                                                      \
    SHIM_TRY(found ? 0 : INVALID_HANDLE)

int cuStreamCreate(cudaStream_t *stream, unsigned flags) {
    SHIM_ENTER(context);
    const std::lock_guard<std::mutex> lock(streams_mutex);
    static uint64_t last_id = 1;
    *stream = new CUstream_st{++last_id, flags != CU_STREAM_FLAG_NON_BLOCKING, {}, nullptr, {}};
    streams().push_back(*stream);
    object_count++;
    return CU_OK;
}

int cuStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int) { return cuStreamCreate(stream, flags); }

int cuStreamDestroy_v2(cudaStream_t stream) {
    SHIM_ENTER_STREAM(stream);
    if (found != stream)
        return INVALID_HANDLE;
    streams().erase(std::find(streams().begin(), streams().end(), found));
    delete found;
    object_count--;
    return CU_OK;
}

int cuStreamSynchronize(cudaStream_t stream) {
    SHIM_ENTER(context);
    return synchronize(stream);
}

int cuStreamGetId(cudaStream_t stream, uint64_t *id) {
    SHIM_ENTER_STREAM(stream);
    if (found->capture) // not every driver answers for a stream that is being captured
        return STREAM_CAPTURE_UNSUPPORTED;
    *id = found->id;
    return CU_OK;
}

int cuStreamGetCaptureInfo_v2(cudaStream_t stream, int *status, uint64_t *id, cu_graph *graph,
                              const cu_graph_node **last, size_t *count) {
    SHIM_ENTER_STREAM(stream);
    *status = found->capture ? CU_CAPTURE_ACTIVE : CU_CAPTURE_NONE;
    if (!found->capture)
        return CU_OK;
    if (id)
        *id = found->capture->capture_id;
    if (graph)
        *graph = found->capture;
    if (last)
        *last = found->last_nodes.data();
    if (count)
        *count = found->last_nodes.size();
    return CU_OK;
}

int cuStreamUpdateCaptureDependencies(cudaStream_t stream, cu_graph_node *nodes, size_t count, unsigned how) {
    SHIM_ENTER_STREAM(stream);
    if (!found->capture)
        return ILLEGAL_STATE;
    std::vector<cu_graph_node> last(nodes, nodes + count);
    for (const CUgraphNode_st *node : last)
        if (std::none_of(found->capture->nodes.begin(), found->capture->nodes.end(),
                         [&](const CUgraphNode_st &known) { return &known == node; }))
            return INVALID_VALUE;
    if (how == CU_CAPTURE_ADD_DEPENDENCIES)
        last.insert(last.end(), found->last_nodes.begin(), found->last_nodes.end());
    std::sort(last.begin(), last.end());
    last.erase(std::unique(last.begin(), last.end()), last.end());
    found->last_nodes = last;
    return CU_OK;
}

// Pageable memory is read before the call returns, and written before it returns.
int cuMemcpyAsync(cu_address to, cu_address from, size_t bytes, cudaStream_t stream) {
    SHIM_ENTER(context);
    if (bytes == 0)
        return CU_OK;
    const Place target = place_of(to, bytes), source = place_of(from, bytes);
    if (target == Place::invalid || source == Place::invalid)
        return INVALID_VALUE;
    const bool eager = !is_captured(stream);
    Work work;
    if (source == Place::pageable && eager) {
        const auto *first = static_cast<const char *>(pointer(from));
        work.action = [to, staged = std::vector<char>(first, first + bytes)] {
            std::memcpy(pointer(to), staged.data(), staged.size());
        };
    } else {
        work.action = [=] { std::memmove(pointer(to), pointer(from), bytes); };
    }
    SHIM_TRY(enqueue(stream, std::move(work)));
    return target == Place::pageable && eager ? synchronize(stream) : CU_OK;
}

int cuMemsetD8Async(cu_address to, unsigned char value, size_t bytes, cudaStream_t stream) {
    SHIM_ENTER(context);
    if (bytes == 0)
        return CU_OK;
    if (place_of(to, bytes) != Place::known)
        return INVALID_VALUE;
    return enqueue(stream, {std::nullopt, [=] { std::memset(pointer(to), value, bytes); }});
}
