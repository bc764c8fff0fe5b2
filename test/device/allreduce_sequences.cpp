// Any sequence of calls: graphs, streams, counters that wrap, and stale scratch.
#include "primitives.h"
#include "runner.h"

#include <memory>

using namespace test;

namespace {

void replay_graph(Runner &runner, Path path, size_t calls) {
    runner.reuse_buffers();
    std::vector<Trial> captured;
    for (size_t i = 0; i < calls; i++)
        captured.push_back(runner.place(Call(path, 250 + 777 * i)));
    Trial eager = runner.place(Call(path, 5003));
    const Graph graph(stream, [&] {
        for (const Trial &trial : captured)
            runner.reduce(trial, stream);
    });
    for (int replay = 0; replay < sized(1000, 11); replay++) {
        for (Trial &trial : captured) {
            trial.call.data = counting_from(SHMEMX_FLOAT32, replay + 2000 * static_cast<int>(&trial - captured.data()));
            runner.fill(trial);
        }
        if (me == npes - 1)
            delay_stream(sized(3000, 300000), stream);
        graph.replay(stream);
        if (replay % 10 == 5) {
            eager.call.data = counting_from(SHMEMX_FLOAT32, -replay);
            runner.fill(eager);
            runner.reduce(eager, stream);
            runner.check(eager);
        }
        for (const Trial &trial : captured)
            runner.check(trial);
    }
    runner.finish();
}

Call random_call(uint64_t turn, int most_blocks, size_t count) {
    const uint64_t random = scramble(turn, 17);
    Call call(all_paths()[random % all_paths().size()], count, all_dtypes[scramble(random) % std::size(all_dtypes)]);
    call.blocks = static_cast<int>((random >> 20) % static_cast<uint64_t>(most_blocks + 1));
    call.threads = 64 << (random >> 30) % sized(4, 2);
    call.in_place = (random >> 40) % 4 == 0;
    if (scramble(random, static_cast<uint64_t>(me)) % 16 == 0)
        call.delay_ns = sized(20000, 1000000);
    return call;
}

} // namespace

TEST_CASE(allreduce, graph_replays) {
    Runner runner;
    for (const Path path : all_paths())
        for (const size_t calls : {1U, 3U})
            replay_graph(runner, path, calls);
}

TEST_CASE(allreduce, large_small_large) {
    const int most = most_blocks();
    Runner runner(sized(64 << 20, 4 << 20));
    uint64_t turn = 0;
    for (int round = 0; round < sized(24, 8); round++) {
        std::vector<Call> calls;
        for (int i = 0; i < 12; i++) {
            turn++;
            calls.push_back(random_call(turn, most, scramble(turn) % (i % 3 == 0 ? sized(100000, 6000) : 50)));
        }
        runner.burst(calls);
    }
    runner.finish();
}

// Each call reads what the one before wrote, with nothing between them.
TEST_CASE(allreduce, chained_in_place) {
    Runner runner;
    Call call({}, sized(30001, 1001), SHMEMX_UINT32);
    call.in_place = true;
    for (const Place place : {Place::symmetric, Place::ordinary}) {
        call.path.src = place;
        call.data = {251, [](int rank, size_t i) { return scramble(i, static_cast<uint64_t>(rank)) >> 32; }};
        Trial trial = runner.place(call);
        runner.fill(trial);
        for (const Path path : all_paths()) {
            trial.call.path.algorithm = path.algorithm;
            runner.reduce(trial, stream);
        }
        // The checks come from a trial whose single call gives the same: its input is scaled by the later calls.
        uint32_t factor = 1;
        for (size_t i = 1; i < all_paths().size(); i++)
            factor *= static_cast<uint32_t>(npes);
        Call scaled = call;
        scaled.data.bits = [&](int rank, size_t i) { return static_cast<uint32_t>(call.data.bits(rank, i) * factor); };
        Trial model = runner.place(scaled);
        runner.fill(model);
        model.src = model.dest = trial.dest;
        runner.check(model);
    }
    runner.finish();
}

TEST_CASE(allreduce, default_stream) {
    Runner runner;
    runner.queue = nullptr;
    for (const Path path : all_paths())
        runner.run(Call(path, 1001));
    runner.finish();
}

// Nothing orders the two streams, and on some PEs the first is late.
TEST_CASE(allreduce, one_team_in_two_streams) {
    const Stream second;
    Runner runner;
    for (const Path path : all_paths()) {
        runner.reuse_buffers();
        std::vector<Trial> trials;
        for (int i = 0; i < 4; i++) {
            Call call(path, sized(20000, 600));
            call.blocks = 1;
            call.delay_ns = i == 0 && me % 2 ? sized(50000, 2000000) : 0;
            runner.fill(trials.emplace_back(runner.place(call)));
        }
        CUDA_OK(cudaStreamSynchronize(stream));
        std::vector<int> codes;
        for (const Trial &trial : trials)
            codes.push_back(runner.try_reduce(trial, codes.size() % 2 ? second.handle : stream));
        CUDA_OK(cudaStreamSynchronize(second.handle));
        EXPECT(codes[0] == SHMEMX_SUCCESS, "the first call failed: %s", shmemx_last_error());
        for (size_t i = 0; i < trials.size(); i++)
            if (codes[i] == SHMEMX_SUCCESS)
                runner.check(trials[i]);
    }
    runner.finish();
}

// Half of the PEs start the two in the other order, so both must run at once.
TEST_CASE(allreduce, a_team_for_each_stream) {
    const Team other;
    const Stream second;
    Runner first_runner, second_runner(2 << 20, other.handle);
    Runner *const runners[] = {&first_runner, &second_runner};
    const cudaStream_t streams[] = {stream, second.handle};
    for (const Path path : all_paths()) {
        std::vector<Trial> trials;
        for (Runner *runner : runners) {
            Call call(path, sized(20000, 600) + trials.size());
            call.blocks = 2;
            runner->reuse_buffers();
            runner->fill(trials.emplace_back(runner->place(call)));
        }
        CUDA_OK(cudaStreamSynchronize(stream));
        for (const int i : {me % 2, 1 - me % 2})
            runners[i]->reduce(trials[static_cast<size_t>(i)], streams[i]);
        CUDA_OK(cudaStreamSynchronize(second.handle));
        first_runner.check(trials[0]);
        second_runner.check(trials[1]);
    }
    first_runner.finish();
    second_runner.finish();
}

// A new team's counters start at the setting too, so each algorithm and the barrier get to cross each edge.
RESTARTING_CASE(counters, wrap) {
    for (const int bits : {31, 32, 48, 64}) {
        const uint64_t first = (~uint64_t{0} >> (64 - bits)) - 4;
        restart({{"SHMEMX_TEST_FIRST_COUNT", std::to_string(first)},
                 {"SHMEMX_GPU_HEAP_SIZE", "48M"},
                 {"SHMEMX_SCRATCH_SIZE", "4M"},
                 {"SHMEMX_TEAM_SCRATCH_SIZE", "4M"}});
        Runner runner;
        for (const Path path : all_paths()) {
            const auto team = path.algorithm == SHMEMX_ALGORITHM_AUTO ? nullptr : std::make_unique<Team>();
            runner.team = team ? team->handle : SHMEM_TEAM_WORLD;
            std::vector<Call> calls;
            for (int i = 0; i < sized(20, 10); i++) {
                Call &call = calls.emplace_back(path, i % 2 ? 5 : sized(3000, 300));
                call.threads = sized(0, 64);
                call.delay_ns = i % npes == me ? sized(10000, 200000) : 0;
            }
            runner.burst(calls);
            runner.finish();
            if (path.algorithm == SHMEMX_ALGORITHM_LAMPORT || !team)
                check_barriers(runner.team, team ? BarrierCall::team_barrier : BarrierCall::barrier_all, Scope::warp,
                               dim3(32), 20);
        }
    }
}
