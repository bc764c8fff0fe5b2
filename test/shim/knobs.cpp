#include "knobs.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace shim {
namespace {

std::vector<std::string> split(const std::string &text, char separator) {
    std::vector<std::string> parts(1);
    for (const char letter : text) {
        if (letter == separator)
            parts.emplace_back();
        else
            parts.back() += letter;
    }
    return parts;
}

long parse(const std::string &name, const std::string &text, long least, long most) {
    char *end = nullptr;
    errno = 0;
    const long value = std::strtol(text.c_str(), &end, 10);
    if (text.empty() || *end != 0 || errno != 0 || value < least || value > most)
        die(name + " has '" + text + "', allowed " + std::to_string(least) + ".." + std::to_string(most));
    return value;
}

long rank() {
    const char *text = std::getenv("OMPI_COMM_WORLD_RANK");
    return text ? parse("OMPI_COMM_WORLD_RANK", text, 0, 1 << 20) : 0;
}

// "a/b/c" gives rank 0 the value a, rank 1 the value b, and so on round. Empty means the default.
std::string text_of(const char *name) {
    const char *text = std::getenv(name);
    const std::vector<std::string> values = split(text ? text : "", '/');
    return values[static_cast<size_t>(rank()) % values.size()];
}

long number_of(const char *name, long otherwise, long least, long most) {
    const std::string text = text_of(name);
    return text.empty() ? otherwise : parse(name, text, least, most);
}

bool flag_of(const char *name, bool otherwise) { return number_of(name, otherwise, 0, 1) != 0; }

std::vector<int> visible_gpus() {
    const long gpus = number_of("ISOMEM_SHIM_GPUS", 16, 0, 64);
    const std::string list = text_of("ISOMEM_SHIM_VISIBLE");
    std::vector<int> visible;
    if (list.empty()) {
        for (int gpu = 0; gpu < gpus; gpu++)
            visible.push_back(gpu);
    } else if (list != "none") {
        for (const std::string &item : split(list, ','))
            visible.push_back(static_cast<int>(parse("ISOMEM_SHIM_VISIBLE", item, 0, gpus - 1)));
    }
    return visible;
}

PeerAccess peer_access() {
    const std::string text = text_of("ISOMEM_SHIM_PEER_ACCESS");
    if (text.empty() || text == "works")
        return PeerAccess::works;
    if (text == "denied")
        return PeerAccess::denied;
    if (text == "drops-writes")
        return PeerAccess::drops_writes;
    if (text == "visible-only")
        return PeerAccess::visible_only;
    die("ISOMEM_SHIM_PEER_ACCESS is '" + text + "', allowed works, denied, drops-writes or visible-only");
}

Knobs read_knobs() {
    Knobs read{};
    read.visible = visible_gpus();
    read.sms = static_cast<int>(number_of("ISOMEM_SHIM_SMS", 4, 1, 256));
    read.free_sms = static_cast<int>(number_of("ISOMEM_SHIM_FREE_SMS", read.sms, 1, read.sms));
    read.ptx = static_cast<int>(number_of("ISOMEM_SHIM_PTX", 90, 80, 90));
    read.program_ptx = static_cast<int>(number_of("ISOMEM_SHIM_PROGRAM_PTX", 90, 80, 90));
    read.memory_bytes = static_cast<uint64_t>(number_of("ISOMEM_SHIM_MEMORY_MIB", 16384, 1, 1 << 20)) << 20;
    read.peer_access = peer_access();
    read.native_atomics = flag_of("ISOMEM_SHIM_ATOMICS", true);
    read.nvml = flag_of("ISOMEM_SHIM_NVML", true);
    read.gpus_on_nvlink = static_cast<int>(number_of("ISOMEM_SHIM_NVLINK", read.native_atomics ? 64 : 1, 1, 64));
    read.gpus_on_switch = static_cast<int>(number_of("ISOMEM_SHIM_SWITCH", 64, 1, 64));
    read.host_numa = flag_of("ISOMEM_SHIM_HOST_NUMA", true);
    read.vmm = flag_of("ISOMEM_SHIM_VMM", true);
    read.multicast = flag_of("ISOMEM_SHIM_MULTICAST", false);
    read.rdma = flag_of("ISOMEM_SHIM_RDMA", true);
    read.clique = static_cast<int>(number_of("ISOMEM_SHIM_CLIQUE", -1, -1, 255));
    read.imex = flag_of("ISOMEM_SHIM_IMEX", read.clique > 0);
    read.mps = flag_of("ISOMEM_SHIM_MPS", true);
    read.weak_memory = flag_of("ISOMEM_SHIM_WEAK", true);
    read.slow_store_ms = number_of("ISOMEM_SHIM_SLOW_STORE_MS", 0, 0, 1000);
    read.seed = static_cast<uint64_t>(number_of("ISOMEM_SHIM_SEED", 1, 0, INT32_MAX) << 20 | rank());
    const std::vector<std::string> failure = split(text_of("ISOMEM_SHIM_FAIL"), ':');
    read.failing_call = failure[0];
    read.failing_call_number = failure.size() > 1 ? parse("ISOMEM_SHIM_FAIL", failure[1], 1, INT32_MAX) : 1;
    return read;
}

} // namespace

const Knobs &knobs() {
    // Like all of the shim's state it is never destroyed: the device thread outlives main.
    static const Knobs &read = *new Knobs(read_knobs());
    return read;
}

void die(const std::string &message) {
    (void)std::fprintf(stderr, "shim: %s\n", message.c_str());
    std::_Exit(70);
}

} // namespace shim
