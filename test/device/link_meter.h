// Shim only: what one call of a team moves over its links, put together from every PE's counts.
#pragma once
#include "resources.h"
#include "shim_links.h"

namespace test {

// By rank, and in bytes of data unless the name says otherwise.
struct Metered {
    std::vector<std::vector<uint64_t>> moved; // from one GPU to another, whichever of them made the access
    std::vector<shim::LinkUse> host_heap, multicast;
    uint64_t reread;         // from peers, by all PEs together; `moved` leaves it out
    uint64_t most_signalled; // by one PE to another
    uint64_t lines_polled_at_peers;
    uint64_t most_pinned; // read and written by one PE
    unsigned crossings;
    std::string kernels; // the names of those that this PE launched
    unsigned blocks;     // of the largest grid
};

// Every PE of the world makes one and calls it. The team is the world's first PEs.
class LinkMeter : NoCopy {
  public:
    LinkMeter();
    ~LinkMeter();
    Metered measure(const Team &team, int size, const std::function<void()> &call) const;

  private:
    void *table;
    std::vector<uint64_t> processes;
};

} // namespace test
