// Multicast objects. The object's file lists, for every process, which memory each GPU has bound.
#include "knobs.h"
#include "memory.h"

#include <algorithm>
#include <sys/mman.h>
#include <unistd.h>

namespace shim {
namespace {

struct Binding {
    std::atomic<bool> taken;
    std::atomic<size_t> bytes; // written last; 0 once unbound
    size_t offset;
    int gpu;
    FileName file;
    size_t file_offset;
    cu_address address; // in the process that bound it
};

struct Group {
    Memory::Header header;
    unsigned size;
    std::atomic<uint64_t> members; // a bit for each GPU
    Binding bindings[1024];

    bool complete() const { return static_cast<unsigned>(__builtin_popcountll(members)) == size; }

    Binding &take_binding() {
        for (Binding &binding : bindings)
            if (!binding.taken.exchange(true))
                return binding;
        die("too many bindings in one multicast object");
    }
};
static_assert(sizeof(Group) <= Memory::header_bytes);

struct Unmap {
    void operator()(Group *group) const { unreserve(address_of(group), sizeof(Group)); }
};
using GroupView = std::unique_ptr<Group, Unmap>;

GroupView view(const std::shared_ptr<Memory> &memory) {
    if (!memory || memory->header.kind != Memory::Kind::multicast)
        return nullptr;
    void *group = mmap(nullptr, sizeof(Group), PROT_READ | PROT_WRITE, MAP_SHARED, memory->descriptor, 0);
    return GroupView(group == MAP_FAILED ? nullptr : static_cast<Group *>(group));
}

GroupView view(cu_handle handle) {
    const std::lock_guard<std::mutex> lock(memory_mutex);
    return view(memory_of(handle));
}

// One unit of a multicast range, as each GPU holds it.
class Window {
  public:
    Window(const Group &group, size_t offset) {
        std::map<int, cu_address> by_gpu;
        for (const Binding &binding : group.bindings) {
            const size_t bytes = binding.bytes;
            if (offset - binding.offset < bytes)
                by_gpu[binding.gpu] = reach(binding, offset - binding.offset);
        }
        if (by_gpu.size() == group.size)
            for (const auto &copy : by_gpu)
                copies.push_back(copy.second);
    }
    Window(const Window &) = delete;
    Window &operator=(const Window &) = delete;
    ~Window() {
        for (const cu_address address : mapped)
            unreserve(address, granularity);
    }

    std::vector<cu_address> copies;

  private:
    cu_address reach(const Binding &binding, size_t offset) {
        if (binding.file.process == getpid())
            return binding.address + offset;
        const auto memory = Memory::open(binding.file);
        const cu_address address = reserve(granularity, granularity);
        if (!memory || !address ||
            !memory->map(address, granularity, binding.file_offset + offset, PROT_READ | PROT_WRITE, binding.gpu))
            die("cannot map a peer's part of a multicast object");
        mapped.push_back(address);
        return address;
    }

    std::vector<cu_address> mapped;
};

std::map<cu_address, Window> &windows() {
    static auto &all = *new std::map<cu_address, Window>;
    return all;
}

} // namespace

std::vector<cu_address> multicast_copies(cu_address address) {
    const std::lock_guard<std::mutex> lock(memory_mutex);
    const Region *region = region_at(address);
    if (!region || region->kind != Region::Kind::multicast || !region->accessible)
        return {};
    const size_t within = address % granularity;
    auto window = windows().find(address - within);
    if (window == windows().end()) {
        const GroupView group = view(region->memory);
        if (!group)
            return {};
        window = windows().try_emplace(address - within, *group, address - within - region->start).first;
    }
    std::vector<cu_address> copies = window->second.copies;
    for (cu_address &copy : copies)
        copy += within;
    return copies;
}

void forget_multicast_range(cu_address start, size_t bytes) {
    windows().erase(windows().lower_bound(start), windows().lower_bound(start + bytes));
}

} // namespace shim

using namespace shim;

#define SHIM_ENTER_MULTICAST()                                                                                         \
    SHIM_ENTER(driver);                                                                                                \
    SHIM_TRY(knobs().multicast ? 0 : NOT_SUPPORTED)

int cuMulticastGetGranularity(size_t *bytes, const cu_multicast *, int) {
    SHIM_ENTER_MULTICAST();
    *bytes = granularity;
    return CU_OK;
}

int cuMulticastCreate(cu_handle *multicast, const cu_multicast *kind) {
    SHIM_ENTER_MULTICAST();
    if (kind->devices < 2 || kind->bytes == 0 || kind->bytes % granularity != 0 || kind->flags != 0)
        return INVALID_VALUE;
    const auto memory = Memory::create(Memory::Kind::multicast, kind->bytes, -1);
    const GroupView group = view(memory);
    if (!group)
        return OUT_OF_MEMORY;
    group->size = kind->devices;
    const std::lock_guard<std::mutex> lock(memory_mutex);
    *multicast = add_handle(memory);
    return CU_OK;
}

int cuMulticastAddDevice(cu_handle multicast, int device) {
    SHIM_ENTER_MULTICAST();
    const GroupView group = view(multicast);
    if (!group || !valid_ordinal(device) || group->complete())
        return INVALID_VALUE;
    const uint64_t member = uint64_t{1} << knobs().visible[static_cast<size_t>(device)];
    return group->members.fetch_or(member) & member ? INVALID_VALUE : 0;
}

int cuMulticastBindAddr(cu_handle multicast, size_t offset, cu_address address, size_t bytes, uint64_t flags) {
    SHIM_ENTER_MULTICAST();
    const GroupView group = view(multicast);
    if (!group || (offset | address | bytes) % granularity != 0 || offset + bytes > group->header.bytes || flags != 0)
        return INVALID_VALUE;
    while (!group->complete()) // the real call blocks likewise
        usleep(200);
    const std::lock_guard<std::mutex> lock(memory_mutex);
    for (size_t done = 0; done < bytes;) {
        const Region *region = region_at(address + done);
        if (!region || region->kind != Region::Kind::mapped || region->imported || !(group->members >> region->gpu & 1))
            return INVALID_VALUE;
        Binding &binding = group->take_binding();
        binding.offset = offset + done;
        binding.gpu = region->gpu;
        binding.file = {getpid(), region->memory->descriptor};
        binding.address = address + done;
        binding.file_offset = binding.address - region->start;
        binding.bytes = std::min(bytes - done, region->bytes - binding.file_offset);
        done += binding.bytes;
    }
    return CU_OK;
}

int cuMulticastUnbind(cu_handle multicast, int device, size_t offset, size_t bytes) {
    SHIM_ENTER_MULTICAST();
    const GroupView group = view(multicast);
    if (!group || !valid_ordinal(device))
        return INVALID_VALUE;
    size_t unbound = 0;
    const std::lock_guard<std::mutex> lock(memory_mutex);
    for (Binding &binding : group->bindings) {
        if (!binding.bytes || binding.gpu != knobs().visible[static_cast<size_t>(device)] ||
            binding.offset - offset >= bytes)
            continue;
        unbound += binding.bytes.exchange(0);
        binding.taken = false;
    }
    windows().clear();
    return unbound == bytes ? 0 : INVALID_VALUE;
}
