// Classic allocations, their IPC handles, pinned host memory and pointer queries.
#include "knobs.h"
#include "memory.h"
#include "tasks.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

using namespace shim;

namespace {

constexpr size_t guard_bytes = granularity; // and the alignment, as for a large allocation on a GPU
constexpr int read_write = PROT_READ | PROT_WRITE;

size_t in_pages(size_t bytes) { return round_up(bytes, static_cast<size_t>(sysconf(_SC_PAGESIZE))); }

// Maps the memory with a range that faults on each side.
int map_guarded(cu_address *address, Region::Kind kind, const std::shared_ptr<Memory> &memory) {
    const size_t bytes = in_pages(memory->header.bytes);
    const cu_address room = reserve(bytes + 2 * guard_bytes, guard_bytes);
    if (!room)
        return OUT_OF_MEMORY;
    if (!memory->map(room + guard_bytes, bytes, 0, read_write, current_gpu())) {
        unreserve(room, bytes + 2 * guard_bytes);
        return OUT_OF_MEMORY;
    }
    *address = room + guard_bytes;
    const std::lock_guard<std::mutex> lock(memory_mutex);
    add_region({kind, *address, memory->header.bytes, memory->imported ? nullptr : memory, memory->header.gpu,
                memory->imported});
    return CU_OK;
}

// Like the real calls, this first waits for the GPU, and holds up the context's other threads meanwhile.
int release(cu_address address, Region::Kind kind, int otherwise) {
    const auto held = hold_context();
    SHIM_TRY(wait_for_all_tasks());
    const std::lock_guard<std::mutex> lock(memory_mutex);
    const Region *region = region_at(address);
    if (!region || region->start != address || region->kind != kind)
        return otherwise;
    if (kind == Region::Kind::host_allocated)
        unreserve(address, region->bytes);
    else if (kind != Region::Kind::host_registered)
        unreserve(address - guard_bytes, in_pages(region->bytes) + 2 * guard_bytes);
    remove_region(address);
    return CU_OK;
}

int ordinal_of(const Region *region) {
    const std::vector<int> &visible = knobs().visible;
    const auto found = std::find(visible.begin(), visible.end(), region ? region->gpu : -1);
    return found == visible.end() ? -2 : static_cast<int>(found - visible.begin());
}

// The shim has no call that enables peer access to an ordinary allocation.
bool is_reachable(const Region *region) {
    return region && current_ordinal() >= 0 && region->accessible &&
           (region->kind != Region::Kind::allocated || region->gpu == current_gpu());
}

} // namespace

int cuMemAlloc_v2(cu_address *address, size_t bytes) {
    SHIM_ENTER(no_capture);
    if (bytes == 0)
        return INVALID_VALUE;
    const auto memory = Memory::create(Memory::Kind::device, bytes, current_gpu());
    return memory ? map_guarded(address, Region::Kind::allocated, memory) : OUT_OF_MEMORY;
}

int cuMemFree_v2(cu_address address) {
    SHIM_ENTER(no_capture);
    return release(address, Region::Kind::allocated, INVALID_VALUE);
}

int cuIpcGetMemHandle(cu_ipc_handle *handle, cu_address address) {
    SHIM_ENTER(context);
    const std::lock_guard<std::mutex> lock(memory_mutex);
    const Region *region = region_at(address);
    if (!region || region->kind != Region::Kind::allocated)
        return INVALID_VALUE;
    const FileName name{getpid(), region->memory->descriptor};
    *handle = {};
    std::memcpy(handle->bytes, &name, sizeof name);
    return CU_OK;
}

int cuIpcOpenMemHandle_v2(cu_address *address, cu_ipc_handle handle, unsigned flags) {
    SHIM_ENTER(no_capture);
    FileName name{};
    std::memcpy(&name, handle.bytes, sizeof name);
    if (flags != CU_IPC_LAZY_PEER_ACCESS)
        return INVALID_VALUE;
    if (name.process == getpid())
        return INVALID_CONTEXT;
    const auto memory = Memory::open(name);
    if (!memory)
        return INVALID_HANDLE;
    if (memory->is_shut_out())
        return INVALID_VALUE;
    if (!memory->reachable_from(current_gpu()))
        return PEER_ACCESS_UNSUPPORTED;
    return map_guarded(address, Region::Kind::opened, memory);
}

int cuIpcCloseMemHandle(cu_address address) {
    SHIM_ENTER(no_capture);
    return release(address, Region::Kind::opened, INVALID_VALUE);
}

int cuMemHostAlloc(void **address, size_t bytes, unsigned) {
    SHIM_ENTER(no_capture);
    void *memory = mmap(nullptr, bytes, read_write, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return OUT_OF_MEMORY;
    *address = std::memset(memory, 0xd5, bytes);
    const std::lock_guard<std::mutex> lock(memory_mutex);
    add_region({Region::Kind::host_allocated, address_of(memory), bytes, nullptr});
    return CU_OK;
}

int cuMemFreeHost(void *address) {
    SHIM_ENTER(no_capture);
    return release(address_of(address), Region::Kind::host_allocated, INVALID_VALUE);
}

int cuMemHostRegister_v2(void *address, size_t bytes, unsigned) {
    SHIM_ENTER(no_capture);
    if (!address || bytes == 0)
        return INVALID_VALUE;
    const std::lock_guard<std::mutex> lock(memory_mutex);
    if (overlaps_region(address_of(address), bytes))
        return HOST_MEMORY_ALREADY_REGISTERED;
    add_region({Region::Kind::host_registered, address_of(address), bytes, nullptr});
    return CU_OK;
}

int cuMemHostUnregister(void *address) {
    SHIM_ENTER(no_capture);
    return release(address_of(address), Region::Kind::host_registered, HOST_MEMORY_NOT_REGISTERED);
}

int cuMemHostGetDevicePointer_v2(cu_address *on_device, void *address, unsigned flags) {
    SHIM_ENTER(context);
    const std::lock_guard<std::mutex> lock(memory_mutex);
    const Region *region = region_at(address_of(address));
    if (!region || !region->on_host() || flags != 0)
        return INVALID_VALUE;
    *on_device = address_of(address);
    return CU_OK;
}

int cuMemGetAddressRange_v2(cu_address *start, size_t *bytes, cu_address address) {
    SHIM_ENTER(context);
    const std::lock_guard<std::mutex> lock(memory_mutex);
    const Region *region = region_at(address);
    if (!region)
        return NOT_FOUND;
    *start = region->start, *bytes = region->bytes;
    return CU_OK;
}

int cuPointerGetAttributes(unsigned count, int *attributes, void **values, cu_address address) {
    SHIM_ENTER(driver);
    const std::lock_guard<std::mutex> lock(memory_mutex);
    const Region *region = region_at(address);
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == CU_POINTER_MEMORY_TYPE)
            *static_cast<unsigned *>(values[i]) = !region ? 0 : region->on_host() ? 1 : 2;
        else if (attributes[i] == CU_POINTER_RANGE_START)
            *static_cast<cu_address *>(values[i]) = region ? region->start : 0;
        else if (attributes[i] == CU_POINTER_RANGE_SIZE)
            *static_cast<size_t *>(values[i]) = region ? region->bytes : 0;
        else if (attributes[i] == CU_POINTER_ORDINAL)
            *static_cast<int *>(values[i]) = ordinal_of(region);
        else if (attributes[i] == CU_POINTER_DEVICE_ADDRESS)
            *static_cast<cu_address *>(values[i]) = is_reachable(region) ? address : 0;
        else if (attributes[i] == CU_POINTER_ACCESS)
            *static_cast<unsigned *>(values[i]) = is_reachable(region) ? CU_ACCESS_READ_WRITE : 0;
        else if (attributes[i] == CU_POINTER_IS_RDMA_CAPABLE)
            *static_cast<unsigned *>(values[i]) = region && region->memory && region->memory->rdma_capable;
        else if (attributes[i] == CU_POINTER_IS_MANAGED)
            *static_cast<unsigned *>(values[i]) = 0;
        else
            return INVALID_VALUE;
    }
    return CU_OK;
}
