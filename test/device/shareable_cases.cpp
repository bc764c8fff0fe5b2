// Calls on shareable memory that has not been registered, which skip the scratch whenever the PEs' buffers allow it.
#include "failures.h"
#include "holdings.h"
#include "traffic.h"
#ifdef ISOMEM_TEST_ON_SHIM
#include "shim_control.h"
#endif

#include <atomic>
#include <csignal>
#include <optional>
#include <sstream>
#include <thread>
#include <unistd.h>
#include <utility>

namespace test::shareable {
namespace {

// No other GPU memory has the size of `room`. A call is long from 4 MiB on.
constexpr size_t whole_bytes = sized(24 << 20, (4 << 20) + 4096), room = sized(54 << 20, 10 << 20);
enum Kind { allreduce, allgather, reduce_scatter, broadcast, alltoall };

struct LongCall {
    Kind kind;
    const Buffer &memory;
    bool in_place = false;
    size_t offset = 0;

    static size_t part() { return whole_bytes / 16 / static_cast<size_t>(npes) * 4; }
    static size_t whole() { return part() * static_cast<size_t>(npes); }
    static size_t own() { return part() * static_cast<size_t>(me); }
    static int value(int pe, size_t index, int round) { return (pe + 1) * static_cast<int>(index % 1021) + round; }
    int *src() const { return memory.at<int>(offset) + (kind == allgather && in_place ? own() : 0); }
    int *dest() const { return memory.at<int>(offset) + (!in_place ? whole() : kind == reduce_scatter ? own() : 0); }

    void fill(int round) const {
        std::vector<int> values(kind == allgather ? part() : whole());
        for (size_t i = 0; i < values.size(); i++)
            values[i] = value(me, i, round);
        CUDA_OK(cudaMemcpyAsync(src(), values.data(), 4 * values.size(), cudaMemcpyDefault, stream));
        CUDA_OK(cudaStreamSynchronize(stream));
    }

    void enqueue(const Team &team, cudaStream_t into = stream) const {
        SHMEMX_OK(kind == allgather   ? shmemx_allgather(team.handle, dest(), src(), 4 * part(), into)
                  : kind == broadcast ? shmemx_broadcast(team.handle, dest(), src(), 4 * whole(), 1, into)
                  : kind == alltoall  ? shmemx_alltoall(team.handle, dest(), src(), 4 * part(), into)
                  : kind == allreduce
                      ? shmemx_allreduce(team.handle, dest(), src(), whole(), SHMEMX_INT32, SHMEMX_SUM, into)
                      : shmemx_reduce_scatter(team.handle, dest(), src(), part(), SHMEMX_INT32, SHMEMX_SUM, into));
    }

    void check(int round) const {
        std::vector<int> found(kind == reduce_scatter ? part() : whole()), wanted(found.size());
        CUDA_OK(cudaMemcpyAsync(found.data(), dest(), 4 * found.size(), cudaMemcpyDefault, stream));
        CUDA_OK(cudaStreamSynchronize(stream));
        for (size_t i = 0; i < wanted.size(); i++)
            if (kind == broadcast)
                wanted[i] = value(1, i, round);
            else if (kind == allgather || kind == alltoall)
                wanted[i] = value(static_cast<int>(i / part()), i % part() + (kind == alltoall ? own() : 0), round);
            else
                for (int pe = 0; pe < npes; pe++)
                    wanted[i] += value(pe, i + (kind == reduce_scatter ? own() : 0), round);
        EXPECT(found == wanted, "call %d, in place %d, is wrong in round %d", kind, in_place, round);
    }

    void run(const Team &team) const { fill(1), enqueue(team), check(1); }
};

// The shim's memory is the host's, so the kernel of the operating system knows through which addresses it was used.
// All PEs call this: one that went on to free its memory would take a mapping from those that are still counting.
void expect_staging([[maybe_unused]] bool wanted, [[maybe_unused]] bool shows_here = true) {
#ifdef ISOMEM_TEST_ON_SHIM
    std::ifstream maps("/proc/self/smaps");
    size_t size = 0, resident = 0, used = 0;
    bool is_gpu = false; // a sanitizer's own mappings come in every size
    for (std::string line, before; std::getline(maps, line); before = line) {
        std::istringstream fields(line.substr(line.find(':') + 1));
        if (line.rfind("Size:", 0) == 0 && fields >> size)
            is_gpu = mentions(before, "simulated-gpu");
        else if (line.rfind("Rss:", 0) == 0 && fields >> resident)
            used += is_gpu && size == room >> 10 && resident;
    }
    EXPECT(!shows_here || (wanted ? used == 1 : used > 1), "%zu mappings of shareable memory were used", used);
    gather(0);
#endif
}

void need_aliases() {
    need_pes(2);
    const std::string provider = setting("SHMEMX_GPU_HEAP");
    if (provider == "host" || spans_machines(SHMEM_TEAM_WORLD))
        skip("needs the vmm heap on one machine");
}

} // namespace

TEST_CASE(shareable, needs_no_staging) {
    need_aliases();
    const Team team(all_pes(), Alone());
    for (const Kind kind : {allreduce, allgather, reduce_scatter, broadcast, alltoall}) {
        for (const bool in_place : {false, true}) {
            if (kind == alltoall && in_place)
                continue;
            const Buffer memory(Place::shareable, room);
            LongCall{kind, memory, in_place}.run(team);
            expect_staging(false, kind != broadcast || me != 1); // the root uses no memory but its own
        }
    }
    const Buffer memory(Place::shareable, room);
    const Team younger(all_pes(), Alone());
    Traffic traffic(memory, ring_of(whole_bytes), younger.handle);
    traffic.fill(1);
    traffic.exchange();
    traffic.check("the messages");
    expect_staging(false);
}

TEST_CASE(shareable, pes_with_other_buffers) {
    need_aliases();
    const Team team(all_pes(), Alone());
    const Buffer memory(Place::shareable, room), ordinary(Place::ordinary, room + (2 << 20));
    const bool is_last = me == npes - 1;
    LongCall{allreduce, is_last ? ordinary : memory}.run(team);
    LongCall{allgather, memory, true, is_last ? 64U : 0U}.run(team);
    LongCall{reduce_scatter, me == 0 ? ordinary : memory, true}.run(team);
    LongCall{alltoall, is_last ? ordinary : memory}.run(team);
    LongCall{broadcast, me == 0 ? ordinary : memory}.run(team);
    expect_staging(true, me && !is_last);
    LongCall{allgather, memory, is_last}.run(team);
}

// The last PE replays one of two graphs, so that the others' one graph gets each verdict.
TEST_CASE(shareable, graphs_and_streams) {
    need_aliases();
    const Team team(all_pes(), Alone());
    const Buffer memory(Place::shareable, room), ordinary(Place::ordinary, room), word(Place::ordinary, 4);
    const LongCall calls[] = {{allreduce, memory, true}, {allreduce, me == npes - 1 ? ordinary : memory, true}};
    const Graph graphs[] = {{stream, [&] { calls[0].enqueue(team); }}, {stream, [&] { calls[1].enqueue(team); }}};
    const Stream other;
    for (int round = 0; round < sized(100, 4); round++) {
        const LongCall &call = calls[round % 2];
        word.write(std::vector<int>{1});
        call.fill(round);
        if (round % 4 < 2)
            graphs[round % 2].replay(stream);
        else
            call.enqueue(team, other.handle);
        SHMEMX_OK(shmemx_allreduce(team.handle, word.at(), word.at(), 1, SHMEMX_INT32, SHMEMX_SUM, stream));
        call.check(round);
        EXPECT(word.read<int>()[0] == npes, "the next call is wrong");
        CUDA_OK(cudaStreamSynchronize(other.handle));
    }
}

TEST_CASE(shareable, faults_are_named) {
    need_aliases();
    const Buffer memory(Place::shareable, room);
    for (const bool stays_away : {true, false}) {
        const Team team(all_pes(), Alone());
        if (stays_away)
            SHMEMX_OK(shmemx_team_set_timeout(team.handle, sized(0.5, 2.0)));
        if (me != npes - 1 || !stays_away)
            LongCall{me == npes - 1 ? allgather : reduce_scatter, memory}.enqueue(team);
        settle();
        const std::vector<Report> reports = take_reports();
        if (me == 0 && stays_away)
            expect_report(reports, team.handle, SHMEMX_ERROR_TIMEOUT, {format("missing PE %d", npes - 1)});
        else if (me == 0)
            expect_report(reports, team.handle, SHMEMX_ERROR_MISMATCH, {"shmemx_allgather", "shmemx_reduce_scatter"});
    }
    gather(0);
    take_reports();
}

TEST_CASE(shareable, memory_comes_back_at_once) {
    need_aliases();
    const Team team(all_pes(), Alone());
    const auto use = [&] { LongCall{reduce_scatter, Buffer(Place::shareable, room)}.run(team); };
    const std::string before = (use(), holdings());
    use();
    const std::string after = holdings();
    EXPECT(before == after, "at first %s; at last %s", before.c_str(), after.c_str());
}

#ifdef ISOMEM_TEST_ON_SHIM
TEST_CASE(shareable, peers_let_go_of_one_that_has_left) {
    need_aliases();
    Team team(all_pes(), Alone());
    const long alone = shim::live_objects();
    gather(0);
    std::optional<Buffer> memory;
    if (me == 0)
        memory.emplace(Place::shareable, room);
    gather(0);
    EXPECT(shim::live_objects() > alone, "nothing was mapped");
    gather(0);
    if (me == 0)
        shmem_team_destroy(std::exchange(team.handle, SHMEM_TEAM_INVALID));
    for (int naps = 0; me != 0 && shim::live_objects() != alone; naps++, usleep(1000))
        REQUIRE(naps < 10000, "the memory is still mapped");
}

TEST_CASE(shareable, a_peer_cannot_map_it) {
    need_aliases();
    const Team team(all_pes(), Alone());
    shim::fail_call("cuMemImportFromShareableHandle", me == 0);
    gather(0);
    const Buffer memory(Place::shareable, room);
    LongCall{allreduce, memory, true}.run(team);
    expect_staging(true);
}

// A process of the shim stops with its kernels, which might be copying.
TEST_CASE(shareable, destruction_after_a_fault_waits_for_the_peers) {
    need_aliases();
    const Buffer memory(Place::shareable, room);
    Team team(all_pes(), Alone());
    const auto peer = static_cast<pid_t>(gather(static_cast<uint64_t>(getpid()))[1]);
    if (me == 0) {
        std::atomic<bool> has_gone_on = false;
        kill(peer, SIGSTOP);
        LongCall{allgather, memory, true}.enqueue(team);
        SHMEMX_OK(shmemx_team_abort(team.handle));
        CUDA_OK(cudaStreamSynchronize(stream));
        std::thread waker([&] { usleep(200000), has_gone_on = true, kill(peer, SIGCONT); });
        shmem_team_destroy(std::exchange(team.handle, SHMEM_TEAM_INVALID));
        EXPECT(has_gone_on, "it did not wait");
        waker.join();
    }
    gather(0);
    shmem_team_destroy(std::exchange(team.handle, SHMEM_TEAM_INVALID));
    take_reports();
}
#endif

} // namespace test::shareable
