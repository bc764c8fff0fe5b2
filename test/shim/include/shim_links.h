// Counts what a call's kernels move over links, which needs no clock and so says the same on every machine.
// Only accesses through device/ptx are seen: not plain C++, the copy engines, or the loads of TMA.
#pragma once
#include <shmem/base.h>

#include <map>
#include <sys/types.h>

namespace shim {

// What this process's kernels did to one place. A poll is a relaxed or acquiring load; any other load is a read.
struct LinkUse {
    uint64_t read, written; // bytes, in vectors of 16
    uint64_t reread;        // of those read: what the block had asked for already, with no wait in between
    uint64_t signalled;     // bytes, in narrower stores and atomics, as flags are
    uint64_t polled_lines;  // of 128 bytes
    uint64_t most_waiting;  // the most warps that took news from one of those lines
};

struct LinkCounts {
    std::map<pid_t, LinkUse> peers; // GPU memory, by the process that owns it
    LinkUse host_heap;              // host memory that other processes map too
    LinkUse pinned;                 // other host memory, such as a status page
    LinkUse multicast;              // once for each access, whatever the switch makes of it
    // The longest chain of link crossings that ends in this process. A store is one crossing, and a read two. A fence
    // waits one more, for the stores before it to be acknowledged. A poll waits for the store that it sees, and across
    // a link one crossing more. Reads overlap each other, unless a barrier, a fence or a poll lies between them.
    unsigned crossings;
};

// Every process of the job calls both, while no kernel runs in any. `table` is the same memory in all of them, and is
// zero before its first use. It needs some 64 bytes for each flag and each half of a packet. Meanwhile no store is
// late.
ISOMEM_EXPORT void start_counting(void *table, size_t bytes);
ISOMEM_EXPORT LinkCounts stop_counting();

} // namespace shim
