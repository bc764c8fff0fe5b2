// A stand-in for libnvidia-ml.so.1, with the links of the simulated machine.
#include "knobs.h"

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

enum { SUCCESS = 0, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9, VERSION_MISMATCH = 25 };
enum { FABRIC_NOT_SUPPORTED = 0, FABRIC_COMPLETED = 3 };
enum { P2P_OK = 0, P2P_NOT_SUPPORTED = 5, P2P_NVLINK = 2, P2P_ATOMICS = 3, ONE_SWITCH = 10, ACROSS_CPUS = 50 };

struct FabricInfo {
    unsigned version;
    unsigned char cluster[16];
    int status;
    unsigned clique;
    unsigned char state;
    unsigned health;
};

// A handle is the GPU's number.
bool are_grouped(intptr_t one, intptr_t other, int group) { return one / group == other / group; }

} // namespace

#pragma GCC visibility push(default)
extern "C" {

int nvmlInit_v2() { return shim::knobs().nvml ? SUCCESS : DRIVER_NOT_LOADED; }

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, intptr_t *device) {
    if (std::strncmp(bus_id, "00F0:", 5) != 0)
        return NOT_FOUND;
    *device = std::strtol(bus_id + 5, nullptr, 16) - 0x80;
    return SUCCESS;
}

int nvmlDeviceGetP2PStatus(intptr_t one, intptr_t other, int capability, int *status) {
    const bool has_it = capability == P2P_NVLINK ? are_grouped(one, other, shim::knobs().gpus_on_nvlink)
                                                 : capability == P2P_ATOMICS && shim::knobs().native_atomics;
    *status = has_it ? P2P_OK : P2P_NOT_SUPPORTED;
    return SUCCESS;
}

int nvmlDeviceGetGpuFabricInfoV(intptr_t, FabricInfo *info) {
    const int clique = shim::knobs().clique;
    if (info->version != 0x02000024)
        return VERSION_MISMATCH;
    std::memset(info->cluster, clique ? 0x72 : 0, sizeof info->cluster);
    info->status = SUCCESS;
    info->clique = static_cast<unsigned>(clique);
    info->state = clique < 0 ? FABRIC_NOT_SUPPORTED : FABRIC_COMPLETED;
    return SUCCESS;
}

int nvmlDeviceGetTopologyCommonAncestor(intptr_t one, intptr_t other, int *level) {
    *level = are_grouped(one, other, shim::knobs().gpus_on_switch) ? ONE_SWITCH : ACROSS_CPUS;
    return SUCCESS;
}
}
#pragma GCC visibility pop
