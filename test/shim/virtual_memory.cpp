// Reserving, creating, sharing and mapping memory. A range faults until it is mapped and access is granted.
#include "knobs.h"
#include "memory.h"

#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace shim {
namespace {

struct Tables {
    std::map<cu_address, size_t> reservations;
    std::map<cu_handle, std::shared_ptr<Memory>> handles;
    cu_handle last_handle = 0;
};

Tables &tables() {
    static Tables &all = *new Tables;
    return all;
}

// The mappings that make up the range exactly; empty where they do not.
std::vector<Region *> mappings_in(cu_address address, size_t bytes) {
    std::vector<Region *> found;
    cu_address at = address;
    while (at - address < bytes) {
        Region *region = region_at(at);
        if (!region || region->start != at ||
            (region->kind != Region::Kind::mapped && region->kind != Region::Kind::multicast))
            return {};
        found.push_back(region);
        at += region->bytes;
    }
    return at - address == bytes ? found : std::vector<Region *>();
}

struct FabricHandle {
    FileName file;
    int clique;
};

bool whole_units(size_t bytes) { return bytes != 0 && bytes % granularity == 0; }

bool valid_kind(const cu_allocation *kind) {
    return kind->type == CU_ALLOCATION_PINNED &&
           (kind->location.type == CU_LOCATION_HOST_NUMA
                ? knobs().host_numa && kind->location.id == 0
                : kind->location.type == CU_LOCATION_DEVICE && valid_ordinal(kind->location.id));
}

int gpu_at(cu_location location) {
    return location.type == CU_LOCATION_HOST_NUMA ? Memory::host : knobs().visible[static_cast<size_t>(location.id)];
}

} // namespace

bool is_reserved(cu_address address, size_t bytes) {
    auto after = tables().reservations.upper_bound(address);
    if (after == tables().reservations.begin())
        return false;
    --after;
    return bytes <= after->second && address - after->first <= after->second - bytes;
}

std::shared_ptr<Memory> memory_of(cu_handle handle) {
    const auto found = tables().handles.find(handle);
    return found == tables().handles.end() ? nullptr : found->second;
}

cu_handle add_handle(const std::shared_ptr<Memory> &memory) {
    tables().handles[++tables().last_handle] = memory;
    object_count++;
    return tables().last_handle;
}

} // namespace shim

using namespace shim;

#define SHIM_ENTER_VMM()                                                                                               \
    SHIM_ENTER(driver);                                                                                                \
    SHIM_TRY(knobs().vmm ? 0 : NOT_SUPPORTED);                                                                         \
    const std::lock_guard<std::mutex> lock(memory_mutex)

int cuMemGetAllocationGranularity(size_t *bytes, const cu_allocation *kind, int) {
    SHIM_ENTER_VMM();
    *bytes = granularity;
    return valid_kind(kind) ? 0 : INVALID_VALUE;
}

int cuMemAddressReserve(cu_address *address, size_t bytes, size_t alignment, cu_address, uint64_t flags) {
    SHIM_ENTER_VMM();
    if (!whole_units(bytes) || (alignment & (alignment - 1)) != 0 || flags != 0)
        return INVALID_VALUE;
    *address = reserve(bytes, std::max(alignment, granularity));
    if (!*address)
        return OUT_OF_MEMORY;
    tables().reservations[*address] = bytes;
    object_count++;
    return CU_OK;
}

int cuMemAddressFree(cu_address address, size_t bytes) {
    SHIM_ENTER_VMM();
    const auto found = tables().reservations.find(address);
    if (found == tables().reservations.end() || found->second != bytes || overlaps_region(address, bytes))
        return INVALID_VALUE;
    unreserve(address, bytes);
    tables().reservations.erase(found);
    object_count--;
    return CU_OK;
}

int cuMemCreate(cu_handle *handle, size_t bytes, const cu_allocation *kind, uint64_t flags) {
    SHIM_ENTER_VMM();
    if (!whole_units(bytes) || !valid_kind(kind) || flags != 0)
        return INVALID_VALUE;
    if (kind->rdma_capable && !knobs().rdma)
        return INVALID_DEVICE;
    if (kind->handle_types & CU_HANDLE_FABRIC && !knobs().imex)
        return NOT_PERMITTED;
    const auto memory = Memory::create(Memory::Kind::device, bytes, gpu_at(kind->location));
    if (!memory)
        return OUT_OF_MEMORY;
    memory->handle_types = kind->handle_types;
    memory->rdma_capable = kind->rdma_capable;
    *handle = add_handle(memory);
    return CU_OK;
}

// The driver gives the handle that was mapped, and counts the reference. Here each reference is a handle.
int cuMemRetainAllocationHandle(cu_handle *handle, void *address) {
    SHIM_ENTER_VMM();
    const Region *region = region_at(address_of(address));
    if (!region || region->kind != Region::Kind::mapped || !region->memory)
        return INVALID_VALUE;
    *handle = add_handle(region->memory);
    return CU_OK;
}

int cuMemRelease(cu_handle handle) {
    SHIM_ENTER_VMM();
    if (tables().handles.erase(handle) == 0)
        return INVALID_VALUE;
    object_count--;
    return CU_OK;
}

int cuMemExportToShareableHandle(void *descriptor, cu_handle handle, int type, uint64_t flags) {
    SHIM_ENTER_VMM();
    const auto memory = memory_of(handle);
    if (!memory || (type != CU_HANDLE_POSIX_FD && type != CU_HANDLE_FABRIC) || !(memory->handle_types & type) ||
        flags != 0)
        return INVALID_VALUE;
    if (type == CU_HANDLE_FABRIC) {
        const FabricHandle name{{getpid(), memory->descriptor}, knobs().clique};
        std::memcpy(descriptor, &name, sizeof name);
        return CU_OK;
    }
    const int copy = fcntl(memory->descriptor, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return OPERATING_SYSTEM;
    *static_cast<int *>(descriptor) = copy;
    return CU_OK;
}

// Unlike the export, this takes a file descriptor itself in place of the pointer.
int cuMemImportFromShareableHandle(cu_handle *handle, void *descriptor, int type) {
    SHIM_ENTER_VMM();
    FabricHandle name{};
    if (type == CU_HANDLE_FABRIC) {
        std::memcpy(&name, descriptor, sizeof name);
        if (!knobs().imex || knobs().clique <= 0 || name.clique != knobs().clique)
            return NOT_PERMITTED;
    } else if (type != CU_HANDLE_POSIX_FD || address_of(descriptor) > INT32_MAX) {
        return INVALID_VALUE;
    }
    const auto memory =
        type == CU_HANDLE_FABRIC ? Memory::open(name.file) : Memory::import(static_cast<int>(address_of(descriptor)));
    if (!memory)
        return OPERATING_SYSTEM;
    if (memory->is_shut_out())
        return INVALID_DEVICE;
    *handle = add_handle(memory);
    return CU_OK;
}

int cuMemMap(cu_address address, size_t bytes, size_t offset, cu_handle handle, uint64_t flags) {
    SHIM_ENTER_VMM();
    const auto memory = memory_of(handle);
    if (!memory || flags != 0 || address % granularity != 0 || !is_reserved(address, bytes) ||
        overlaps_region(address, bytes))
        return INVALID_VALUE;
    if (offset != 0 || bytes != memory->header.bytes)
        return NOT_SUPPORTED;
    if (memory->header.kind == Memory::Kind::multicast) {
        add_region({Region::Kind::multicast, address, bytes, memory, -1, true, false});
        return CU_OK;
    }
    if (!memory->map(address, bytes, 0, PROT_NONE, current_ordinal() < 0 ? memory->header.gpu : current_gpu()))
        return OUT_OF_MEMORY;
    add_region({Region::Kind::mapped, address, bytes, memory->imported ? nullptr : memory, memory->header.gpu,
                memory->imported, false});
    return CU_OK;
}

int cuMemUnmap(cu_address address, size_t bytes) {
    SHIM_ENTER_VMM();
    const std::vector<Region *> mappings = mappings_in(address, bytes);
    if (mappings.empty())
        return INVALID_VALUE;
    if (mmap(pointer(address), bytes, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) ==
        MAP_FAILED)
        return OPERATING_SYSTEM;
    forget_multicast_range(address, bytes);
    for (const Region *mapping : mappings)
        remove_region(mapping->start);
    return CU_OK;
}

int cuMemSetAccess(cu_address address, size_t bytes, const cu_access *access, size_t count) {
    SHIM_ENTER_VMM();
    const std::vector<Region *> mappings = mappings_in(address, bytes);
    if (mappings.empty() || count != 1 || access->flags != CU_ACCESS_READ_WRITE ||
        access->location.type != CU_LOCATION_DEVICE || !valid_ordinal(access->location.id))
        return INVALID_VALUE;
    for (Region *mapping : mappings) {
        if (mapping->gpu != gpu_at(access->location) && knobs().peer_access == PeerAccess::denied)
            return INVALID_DEVICE;
        // A multicast range stays out of reach of ordinary accesses.
        if (mapping->kind == Region::Kind::mapped &&
            mprotect(pointer(mapping->start), mapping->bytes, PROT_READ | PROT_WRITE) != 0)
            return OPERATING_SYSTEM;
        mapping->accessible = true;
    }
    return CU_OK;
}
