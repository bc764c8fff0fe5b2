#include "link_meter.h"

#include "shim_control.h"

#include <unistd.h>

namespace test {
namespace {

constexpr size_t METER_TABLE_BYTES = 4 << 20, METERED_PES = 16;

struct CountsOfPe {
    shim::LinkUse peers[METERED_PES], host_heap, pinned, multicast;
    unsigned crossings, blocks;
};

unsigned largest_grid;
std::string metered_kernels;

double note_grid(const char *kernel, unsigned blocks, unsigned) {
    metered_kernels += kernel;
    largest_grid = std::max(largest_grid, blocks);
    return 1;
}

Metered put_together(const std::vector<CountsOfPe> &all, size_t size) {
    Metered found{};
    found.kernels = metered_kernels;
    found.moved.assign(size, std::vector<uint64_t>(size));
    for (size_t from = 0; from < size; from++) {
        const CountsOfPe &counts = all[from];
        for (size_t to = 0; to < size; to++) {
            found.moved[from][to] = counts.peers[to].written + all[to].peers[from].read - all[to].peers[from].reread;
            found.reread += counts.peers[to].reread;
            found.most_signalled = std::max(found.most_signalled, counts.peers[to].signalled);
            found.lines_polled_at_peers += counts.peers[to].polled_lines;
        }
        found.host_heap.push_back(counts.host_heap);
        found.multicast.push_back(counts.multicast);
        found.most_pinned = std::max(found.most_pinned, counts.pinned.read + counts.pinned.written);
        found.crossings = std::max(found.crossings, counts.crossings);
        found.blocks = std::max(found.blocks, counts.blocks);
    }
    return found;
}

} // namespace

LinkMeter::LinkMeter() : processes(gather(static_cast<uint64_t>(getpid()))) {
    if (processes.size() > METERED_PES || spans_machines())
        skip("needs at most 16 PEs, on one machine");
    table = shmem_malloc(METER_TABLE_BYTES);
    REQUIRE(table, "%s", shmemx_last_error());
    if (me == 0)
        std::memset(table, 0, METER_TABLE_BYTES);
    shim::set_kernel_time(note_grid);
}

LinkMeter::~LinkMeter() {
    shim::set_kernel_time(nullptr);
    if (in_step())
        shmem_free(table);
}

Metered LinkMeter::measure(const Team &team, int size, const std::function<void()> &call) const {
    CUDA_OK(cudaStreamSynchronize(stream));
    shmem_barrier_all();
    largest_grid = 0;
    metered_kernels.clear();
    shim::start_counting(shmem_ptr(table, 0), METER_TABLE_BYTES);
    if (team.has_me())
        call();
    CUDA_OK(cudaDeviceSynchronize());
    shim::LinkCounts counts = shim::stop_counting();

    CountsOfPe mine{{}, counts.host_heap, counts.pinned, counts.multicast, counts.crossings, largest_grid};
    for (size_t pe = 0; pe < static_cast<size_t>(size); pe++)
        if (auto peer = counts.peers.extract(static_cast<pid_t>(processes[pe])))
            mine.peers[pe] = peer.mapped();
    EXPECT(counts.peers.empty(), "a kernel touched the memory of a PE outside its team");
    std::vector<CountsOfPe> all(processes.size());
    SHMEMX_OK(shmemx_allgather(SHMEM_TEAM_WORLD, all.data(), &mine, sizeof mine, SHMEMX_STREAM_HOST));
    return put_together(all, static_cast<size_t>(size));
}

} // namespace test
