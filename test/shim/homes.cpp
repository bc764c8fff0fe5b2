// Whose memory an address is. Only the kernel's list of mappings knows which file lies behind registered host memory.
#include "knobs.h"
#include "memory.h"

#include <cstring>
#include <fstream>
#include <sstream>
#include <unistd.h>

namespace shim {
namespace {

// Keeps the place within a line, and leaves files room to be large.
uint64_t name_in(uint64_t file, uint64_t offset) { return (file * 0x9e3779b97f4a7c15U & ~uint64_t{4095}) + offset; }

Home private_home(cu_address address, bool on_host) {
    static const uint64_t no_file = ~static_cast<uint64_t>(getpid());
    return {0, on_host, false, name_in(no_file, address)};
}

Home home_of_start(const Region &region) {
    std::ifstream mappings("/proc/self/maps");
    for (std::string line; std::getline(mappings, line);) {
        char *rest = nullptr;
        const uint64_t start = std::strtoull(line.c_str(), &rest, 16), end = std::strtoull(rest + 1, &rest, 16);
        if (region.start < start || region.start >= end)
            continue;
        std::string access, device;
        uint64_t offset = 0, file = 0;
        std::istringstream(rest) >> access >> std::hex >> offset >> device >> std::dec >> file;
        if (access.back() != 's')
            break;
        const char *name = std::strstr(rest, Memory::file_prefix);
        const long owner = name ? std::strtol(name + std::strlen(Memory::file_prefix), nullptr, 10) : 0;
        const bool on_host = region.on_host() || (region.kind == Region::Kind::mapped && region.gpu == Memory::host);
        return {on_host ? 0 : static_cast<pid_t>(owner), on_host, true, name_in(file, offset + region.start - start)};
    }
    return private_home(region.start, region.on_host());
}

} // namespace

Home home_of(cu_address address) {
    struct Known {
        cu_address start;
        Home home;
    };
    static auto &by_end = *new std::map<cu_address, Known>;
    static uint64_t version;
    if (version != regions_version) {
        version = regions_version;
        by_end.clear();
    }
    auto known = by_end.upper_bound(address);
    if (known == by_end.end() || address < known->second.start) {
        const std::lock_guard<std::mutex> lock(memory_mutex);
        const Region *region = region_at(address);
        if (!region)
            return private_home(address, false);
        known = by_end.emplace(region->start + region->bytes, Known{region->start, home_of_start(*region)}).first;
    }
    Home home = known->second.home;
    home.name += address - known->second.start;
    return home;
}

} // namespace shim
