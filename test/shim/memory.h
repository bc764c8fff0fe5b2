// GPU memory is a memfd that processes map. Every range that the driver knows is a Region.
#pragma once
#include "entry.h"

#include <map>
#include <memory>
#include <mutex>
#include <sys/types.h>
#include <vector>

namespace shim {

constexpr size_t granularity = 2 << 20;

// How another process of this user finds a memfd.
struct FileName {
    pid_t process;
    int descriptor;
};

class Memory {
  public:
    enum class Kind : uint64_t { device = 0x6d656d6f7279, multicast };
    struct Header {
        Kind kind;
        size_t bytes;
        int gpu;
    };
    static constexpr int host = -1;                         // in place of a GPU
    static constexpr size_t header_bytes = 65536;           // the file's contents follow
    static constexpr char file_prefix[] = "simulated-gpu-"; // and then the process that made it

    // Each gives null on failure.
    static std::shared_ptr<Memory> create(Kind kind, size_t bytes, int gpu);
    static std::shared_ptr<Memory> import(int descriptor);
    static std::shared_ptr<Memory> open(FileName name);

    Memory(int descriptor, Header header, bool imported) : descriptor(descriptor), header(header), imported(imported) {}
    Memory(const Memory &) = delete;
    Memory &operator=(const Memory &) = delete;
    ~Memory();

    // Maps over the range at `address`, as the GPU `user` sees this memory.
    bool map(cu_address address, size_t bytes, size_t offset, int protection, int user) const;
    bool reachable_from(int user) const;
    bool is_shut_out() const; // as by a cgroup that denies this process the GPU's device file

    const int descriptor;
    const Header header;
    const bool imported;
    bool rdma_capable = false;
    int handle_types = CU_HANDLE_POSIX_FD; // by which it can be exported
};

struct Region {
    enum class Kind { allocated, opened, mapped, multicast, host_allocated, host_registered };
    Kind kind;
    cu_address start;
    size_t bytes;
    std::shared_ptr<Memory> memory; // not kept for imported device memory, which would cost a descriptor each
    int gpu = -1;
    bool imported = false, accessible = true;

    bool contains(cu_address address) const { return address - start < bytes; }
    bool on_host() const { return kind == Kind::host_allocated || kind == Kind::host_registered; }
};

// All of these need memory_mutex.
extern std::mutex memory_mutex;
Region *region_at(cu_address address);
bool overlaps_region(cu_address start, size_t bytes);
void add_region(const Region &region);
void remove_region(cu_address start);
bool is_reserved(cu_address address, size_t bytes);
std::shared_ptr<Memory> memory_of(cu_handle handle);
cu_handle add_handle(const std::shared_ptr<Memory> &memory);

// Changes whenever a region comes or goes, so that what a kernel looked up can be kept until then.
extern std::atomic<uint64_t> regions_version;

struct Home {
    pid_t owner; // of GPU memory; else 0
    bool on_host, is_shared;
    uint64_t name; // of the byte, and the same in every process that maps it
};
Home home_of(cu_address address); // for the device thread

// Address space that faults until it is mapped; 0 on failure.
cu_address reserve(size_t bytes, size_t alignment);
void unreserve(cu_address address, size_t bytes);

// Where a multicast address is, in this process, on each GPU of the group. Empty where it is not bound on all.
std::vector<cu_address> multicast_copies(cu_address address);
void forget_multicast_range(cu_address start, size_t bytes); // needs memory_mutex

inline void *pointer(cu_address address) { return reinterpret_cast<void *>(address); }
inline cu_address address_of(const void *at) { return reinterpret_cast<cu_address>(at); }
inline size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

} // namespace shim
