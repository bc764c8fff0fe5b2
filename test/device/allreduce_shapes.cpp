// Any size, alignment, kind of buffer, grid and team.
#include "runner.h"

using namespace test;

namespace {

void run_some_of_each(Runner &runner) {
    for (const Path path : all_paths())
        runner.burst({Call(path, 3, SHMEMX_FLOAT16), Call(path, sized(70001, 2001))});
    runner.finish();
}

bool takes_one_hop(Path path) {
    return path.algorithm == SHMEMX_ALGORITHM_LAMPORT || path.algorithm == SHMEMX_ALGORITHM_ONESHOT;
}

} // namespace

TEST_CASE(allreduce, odd_counts) {
    const size_t largest = sized(10556587, 10587);
    Runner runner(8 * largest + 4096);
    for (const Path path : all_paths()) {
        for (const size_t count : {size_t{0}, size_t{1}, size_t{7}, size_t{1023}, largest}) {
            for (const size_t shift : {0U, 1U}) {
                Call call(path, count);
                call.src_shift = call.dest_shift = shift;
                call.data = counting_from(SHMEMX_FLOAT32, 1);
                runner.run(call);
            }
        }
    }
    runner.finish();
}

TEST_CASE(allreduce, kinds_of_buffer) {
    Runner runner;
    uint64_t turn = 0;
    for (const Path path : all_paths()) {
        if (path.src == Place::ordinary)
            continue;
        for (int kinds = 0; kinds < 6; kinds++) {
            for (int repeat = 0; repeat < sized(12, 3); repeat++) {
                const uint64_t random = scramble(++turn), own = scramble(turn, 1U + static_cast<uint64_t>(me));
                Call call(path, 1 + random % sized(50000, 1500), one_of_each_size[turn % 4]);
                call.path.src = kinds & 1 ? Place::ordinary : Place::symmetric;
                call.path.dest = kinds & 2 ? Place::ordinary : Place::symmetric;
                call.in_place = kinds >= 4;
                call.threads = sized(0, 96);
                if (repeat > 0) { // an ordinary buffer is each PE's own affair
                    call.src_shift = (call.path.src == Place::ordinary ? own : random) >> 20 & 15;
                    call.dest_shift = (call.path.dest == Place::ordinary ? own : random) >> 30 & 15;
                }
                if (repeat == 1 && !(kinds & 3))
                    call.dest_shift = call.src_shift;
                runner.run(call);
            }
        }
    }
    runner.finish();
}

TEST_CASE(allreduce, blocks_and_threads) {
    const int most = most_blocks();
    Runner runner;
    uint64_t turn = 0;
    for (const Path path : all_paths()) {
        constexpr int widest = 512;
        const std::pair<int, int> grids[] = {{1, 64}, {most, 64}, {1, widest}, {most, widest}, {std::min(3, most), 160},
                                             {0, 96}, {most, 0}};
        for (const auto &[blocks, threads] : grids) {
            const uint64_t random = scramble(++turn);
            Call call(path, 1 + random % (turn % 3 ? sized(300000, 12000) : 40), one_of_each_size[random >> 62]);
            call.blocks = blocks;
            call.threads = threads;
            runner.run(call);
        }
    }
    runner.finish();
}

// Both sides of every size at which the built-in rule could change its mind.
TEST_CASE(allreduce, automatic_choice) {
    const size_t largest = sized(16 << 20, 64 << 10);
    Runner runner(2 * largest + 4096);
    for (const Place place : {Place::symmetric, Place::ordinary})
        for (size_t bytes = 2; bytes <= largest; bytes *= 2)
            for (const size_t count : {bytes / 2, bytes / 2 + 1})
                runner.run(Call({SHMEMX_ALGORITHM_AUTO, place, place}, count, SHMEMX_BFLOAT16));
    runner.finish();
}

// Sums with a thread for each packet or for two: whole or ragged, aligned on some PEs
// only.
TEST_CASE(allreduce, short_and_middle_sums) {
    Runner runner;
    const auto parts = static_cast<size_t>(npes);
    const std::pair<shmemx_algorithm_t, size_t> sizes[] = {{SHMEMX_ALGORITHM_LAMPORT, 4096 / parts},
                                                           {SHMEMX_ALGORITHM_LAMPORT, 7168 / parts},
                                                           {SHMEMX_ALGORITHM_TWOSHOT_LAMPORT, 3072},
                                                           {SHMEMX_ALGORITHM_TWOSHOT_LAMPORT, 6144},
                                                           {SHMEMX_ALGORITHM_LAMPORT, 70000}};
    uint64_t turn = 0;
    for (const auto &[algorithm, count] : sizes)
        for (const Place place : {Place::symmetric, Place::ordinary})
            for (const size_t odd : {0U, 8U, 3U}) {
                Call call({algorithm, place, Place::ordinary}, count + odd,
                          turn % 2 ? SHMEMX_FLOAT16 : SHMEMX_BFLOAT16);
                call.blocks = count < 70000 ? 1 : 0, call.in_place = turn++ % 4 == 1;
                call.src_shift = place == Place::ordinary && odd == 8 && me == 1;
                call.dest_shift = odd == 8 && me == 0;
                runner.run(call);
            }
    runner.finish();
}

TEST_CASE(allreduce, teams) {
    std::vector<int> backwards = all_pes(), halves[2];
    std::reverse(backwards.begin(), backwards.end());
    for (const int pe : all_pes())
        halves[pe % 3 == 1].push_back(pe);
    {
        const Team team(backwards);
        Runner in_world_memory(2 << 20, team.handle), in_team_memory(2 << 20, team.handle, team.handle);
        run_some_of_each(in_world_memory);
        run_some_of_each(in_team_memory);
    }
    if (npes < 2)
        return;
    const Team first(halves[0]), second(halves[1]); // these run side by side
    const shmem_team_t mine = first.has_me() ? first.handle : second.handle;
    Runner in_world_memory(2 << 20, mine), in_team_memory(2 << 20, mine, mine);
    run_some_of_each(in_world_memory);
    run_some_of_each(in_team_memory);
}

TEST_CASE(allreduce, shared_team) {
    Runner runner(2 << 20, SHMEM_TEAM_SHARED);
    run_some_of_each(runner);
}

RESTARTING_CASE(scratch, larger_messages) {
    restart({{"SHMEMX_SCRATCH_SIZE", "4M"}});
    const size_t largest = sized(13 << 20, 5 << 20);
    Runner runner(2 * largest + 4096);
    for (const Path path : all_paths()) {
        if (on_shim && path.src == Place::symmetric &&
            (path.algorithm == SHMEMX_ALGORITHM_TWOSHOT || path.algorithm == SHMEMX_ALGORITHM_AUTO))
            continue; // zero-copy, and the automatic choice of it, use no scratch
        // In one hop, every PE's whole message lands in the scratch.
        const size_t bytes = largest / (on_shim && takes_one_hop(path) ? static_cast<size_t>(npes) : 1);
        Call call(path, bytes / 4 - 3, SHMEMX_INT32);
        call.threads = sized(0, 128);
        runner.run(call);
        call.in_place = true;
        call.src_shift = 1;
        if (!on_shim || path.src == Place::ordinary)
            runner.run(call);
    }
    runner.finish();
}

RESTARTING_CASE(settings, forced_algorithm) {
    for (const char *name : {"oneshot", "twoshot"}) {
        restart({{"SHMEMX_ALGORITHM", name}, {"SHMEMX_MAX_SMS", "2"}, {"SHMEMX_OVERLAP_LAUNCHES", "off"}});
        Runner runner;
        runner.burst({Call({}, 1), Call({}, 20001)});
        runner.finish();
        const Buffer buffer(Place::symmetric, 4096);
        shmemx_options_t options = SHMEMX_OPTIONS_INITIALIZER;
        shmemx_algorithm_t ran = SHMEMX_ALGORITHM_AUTO;
        const auto call = [&] {
            return shmemx_allreduce_ex(SHMEM_TEAM_WORLD, buffer.at(), buffer.at(), 1024, SHMEMX_INT32, SHMEMX_SUM,
                                       stream, &options, &ran);
        };
        SHMEMX_OK(call());
        EXPECT(shmemx_algorithm_name(ran) == std::string(name), "%s ran, not %s", shmemx_algorithm_name(ran), name);
        options.blocks = 3;
        EXPECT(call() != SHMEMX_SUCCESS, "3 blocks were accepted with SHMEMX_MAX_SMS=2");
    }
}

TEST_CASE(allreduce, nvls_is_opt_in) {
    Runner runner;
    const Trial trial = runner.place(Call({SHMEMX_ALGORITHM_NVLS}, 1024));
    const int code = runner.try_reduce(trial, stream);
    EXPECT(code == SHMEMX_ERROR_UNSUPPORTED && mentions(shmemx_last_error(), "nvls"), "code %d: %s", code,
           shmemx_last_error());
    runner.run(Call({}, 1024));
    runner.finish();
}
