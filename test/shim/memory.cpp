#include "memory.h"
#include "knobs.h"

#include <algorithm>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace shim {

std::mutex memory_mutex;
std::atomic<uint64_t> regions_version;

namespace {

std::atomic<size_t> bytes_in_use;

std::map<cu_address, Region> &regions() {
    static auto &all = *new std::map<cu_address, Region>;
    return all;
}

// Fresh GPU memory holds anything. Filling all of a large heap would commit it, so its middle stays zero.
bool fill_with_junk(int descriptor, size_t bytes) {
    constexpr size_t whole = 4 << 20, head = 1 << 20, tail = 256 << 10;
    std::vector<uint32_t> junk(16384);
    Random random(knobs().seed + bytes);
    for (uint32_t &word : junk)
        word = random.one_in(4) ? random.below(8) : random.below(UINT32_MAX); // small numbers pass for early flags
    const size_t piece = junk.size() * sizeof junk[0];
    for (size_t offset = 0; offset < bytes; offset += piece) {
        if (offset == head && bytes > whole)
            offset = bytes - tail;
        const size_t length = std::min(piece, bytes - offset);
        if (pwrite(descriptor, junk.data(), length, static_cast<off_t>(Memory::header_bytes + offset)) < 0)
            return false;
    }
    return true;
}

std::shared_ptr<Memory> adopt(int descriptor) {
    if (descriptor < 0)
        return nullptr;
    Memory::Header header{};
    if (pread(descriptor, &header, sizeof header, 0) == sizeof header &&
        (header.kind == Memory::Kind::device || header.kind == Memory::Kind::multicast))
        return std::make_shared<Memory>(descriptor, header, true);
    close(descriptor);
    return nullptr;
}

} // namespace

std::shared_ptr<Memory> Memory::create(Kind kind, size_t bytes, int gpu) {
    const size_t stored = kind == Kind::device ? bytes : 0;
    if (stored > knobs().memory_bytes - bytes_in_use)
        return nullptr;
    const int descriptor = memfd_create((file_prefix + std::to_string(getpid())).c_str(), MFD_CLOEXEC);
    if (descriptor < 0)
        return nullptr;
    bytes_in_use += stored;
    auto memory = std::make_shared<Memory>(descriptor, Header{kind, bytes, gpu}, false);
    if (ftruncate(descriptor, static_cast<off_t>(header_bytes + stored)) != 0 ||
        pwrite(descriptor, &memory->header, sizeof(Header), 0) != sizeof(Header) || !fill_with_junk(descriptor, stored))
        return nullptr;
    return memory;
}

std::shared_ptr<Memory> Memory::import(int descriptor) { return adopt(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)); }

std::shared_ptr<Memory> Memory::open(FileName name) {
    const std::string path = "/proc/" + std::to_string(name.process) + "/fd/" + std::to_string(name.descriptor);
    return adopt(::open(path.c_str(), O_RDWR | O_CLOEXEC));
}

Memory::~Memory() {
    close(descriptor);
    if (!imported && header.kind == Kind::device)
        bytes_in_use -= header.bytes;
}

bool Memory::map(cu_address address, size_t bytes, size_t offset, int protection, int user) const {
    const bool drops_writes =
        knobs().peer_access == PeerAccess::drops_writes && user != header.gpu && header.gpu != host;
    const int flags = MAP_FIXED | MAP_NORESERVE | (drops_writes ? MAP_PRIVATE : MAP_SHARED);
    return mmap(pointer(address), bytes, protection, flags, descriptor, static_cast<off_t>(header_bytes + offset)) !=
           MAP_FAILED;
}

bool Memory::reachable_from(int user) const { return user == header.gpu || knobs().peer_access != PeerAccess::denied; }

bool Memory::is_shut_out() const {
    const std::vector<int> &visible = knobs().visible;
    return knobs().peer_access == PeerAccess::visible_only && header.kind == Kind::device &&
           std::find(visible.begin(), visible.end(), header.gpu) == visible.end();
}

Region *region_at(cu_address address) {
    auto after = regions().upper_bound(address);
    if (after == regions().begin())
        return nullptr;
    Region &region = (--after)->second;
    return region.contains(address) ? &region : nullptr;
}

bool overlaps_region(cu_address start, size_t bytes) {
    const auto next = regions().lower_bound(start);
    return region_at(start) || (next != regions().end() && next->first - start < bytes);
}

void add_region(const Region &region) {
    regions().emplace(region.start, region);
    object_count++;
    regions_version++;
}

void remove_region(cu_address start) {
    regions().erase(start);
    object_count--;
    regions_version++;
}

cu_address reserve(size_t bytes, size_t alignment) {
    if (bytes > SIZE_MAX - alignment)
        return 0;
    void *room = mmap(nullptr, bytes + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return 0;
    const cu_address start = round_up(address_of(room), alignment);
    const size_t before = start - address_of(room);
    unreserve(address_of(room), before);
    unreserve(start + bytes, alignment - before);
    return start;
}

void unreserve(cu_address address, size_t bytes) {
    if (bytes != 0 && munmap(pointer(address), bytes) != 0)
        die("munmap failed");
}

} // namespace shim

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    SHIM_ENTER(context);
    *total = shim::knobs().memory_bytes;
    *available = *total - shim::bytes_in_use;
    return CU_OK;
}
