// The simulated machine, read once from the ISOMEM_SHIM_ variables. docs/testing.md lists them.
#pragma once
#include <cstdint>
#include <string>
#include <vector>

namespace shim {

enum class PeerAccess { works, denied, drops_writes, visible_only };

struct Knobs {
    std::vector<int> visible; // the GPU behind each of this process's ordinals
    int sms, free_sms;
    int ptx;         // the architecture that the kernels count as built for
    int program_ptx; // the same for the program's own
    uint64_t memory_bytes;
    PeerAccess peer_access;
    bool native_atomics, vmm, multicast, rdma, mps, weak_memory;
    bool nvml, host_numa;
    int gpus_on_nvlink, gpus_on_switch; // so many in a row reach each other by NVLink, or share a PCIe switch
    int clique;                         // of an NVLink fabric; 0 for the NVSwitches of one machine, and -1 for none
    bool imex;
    int64_t slow_store_ms;
    uint64_t seed;
    std::string failing_call;
    long failing_call_number;
};

const Knobs &knobs();

// For a fault of the shim itself or of its settings, which no driver code describes.
[[noreturn]] void die(const std::string &message);

// A seeded generator that is cheap enough for every memory access.
class Random {
  public:
    explicit Random(uint64_t seed) : state(seed) {}
    uint32_t below(uint32_t limit) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        return static_cast<uint32_t>((state >> 32) * limit >> 32);
    }
    bool one_in(uint32_t odds) { return below(odds) == 0; }

  private:
    uint64_t state;
};

} // namespace shim
