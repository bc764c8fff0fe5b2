// Collectives called from a program's own kernel.
#include "device/base/state.h"
#include "in_kernel.h"
#include "reference.h"
#include "resources.h"

using namespace test;

namespace {

InKernel usual_grid(shmem_team_t team = SHMEM_TEAM_WORLD) { return {team, sized(8U, 2U), sized(256U, 64U), stream}; }

uint16_t row_input(int pe, size_t i, uint64_t seed) {
    if (pe % 2 == 0 && i % 1028 < 4 + 4 * static_cast<size_t>(pe)) // data that looks like an empty slot
        return static_cast<uint16_t>(ISOMEM_SENTINEL >> i % 4 * 16);
    return static_cast<uint16_t>(draw(SHMEMX_BFLOAT16, 0, scramble(seed * 64 + static_cast<uint64_t>(pe), i % 4099)));
}

void check_rows(size_t rows, size_t row_elems, int repeats, InKernel grid = usual_grid()) {
    const size_t count = rows * row_elems;
    const Buffer src(Place::ordinary, 2 * count + 16), dest(Place::ordinary, 2 * count + 16);
    const Buffer finished(Place::ordinary, 8 * rows + 8);
    std::vector<uint16_t> input(count), expected(count + 8, 0xffff);
    for (size_t i = 0; i < std::min<size_t>(count, 4099); i++) {
        std::vector<uint64_t> terms;
        terms.reserve(static_cast<size_t>(npes));
        for (int pe = 0; pe < npes; pe++)
            terms.push_back(row_input(pe, i, rows));
        const uint64_t sum = reduce(SHMEMX_BFLOAT16, SHMEMX_SUM, SHMEMX_ACCUMULATE_FP32, terms);
        for (size_t again = i; again < count; again += 4099)
            input[again] = static_cast<uint16_t>(terms[static_cast<size_t>(me)]),
            expected[again] = static_cast<uint16_t>(sum);
    }
    if (count)
        src.write(input);
    dest.fill(0xff), finished.fill(0);
    launch_rows(grid, dest.at<uint16_t>(), src.at<uint16_t>(), rows, row_elems, repeats, finished.at<uint64_t>());
    EXPECT(dest.read<uint16_t>() == expected, "%zu rows of %zu have wrong sums", rows, row_elems);
    std::vector<uint64_t> done(rows, uint64_t{grid.threads} * static_cast<uint64_t>(repeats));
    done.push_back(0);
    EXPECT(finished.read<uint64_t>() == done, "row_done did not see each of %zu rows of %zu whole", rows, row_elems);
}

uint32_t chain_input(int pe, size_t i) { return static_cast<uint32_t>(scramble(static_cast<uint64_t>(pe), i)); }

// PE p sends all but (p + r) % 3 of a part to PE r.
size_t chain_count(size_t each, int from, int to) {
    return each - std::min<size_t>(each, static_cast<size_t>(from + to) % 3);
}

void check_chain(Place place, size_t each, InKernel grid = usual_grid()) {
    const size_t pes = static_cast<size_t>(npes), total = each * pes;
    const Buffer input(place, 4 * total), sums(place, 4 * total), part(place, 4 * each), gathered(place, 4 * total);
    const Buffer mixed(place, 4 * total), counts(Place::ordinary, 16 * pes);
    std::vector<uint32_t> mine(total), all(total), expected;
    std::vector<int64_t> numbers(2 * pes);
    for (size_t i = 0; i < total; i++) {
        uint32_t sum = 0;
        for (int pe = 0; pe < npes; pe++)
            sum += chain_input(pe, i);
        for (int pe = 0; pe < npes; pe++)
            all[i] += sum ^ static_cast<uint32_t>(pe);
        mine[i] = chain_input(me, i);
    }
    for (int pe = 0; pe < npes; pe++) {
        size_t offset = 0;
        for (int before = 0; before < me; before++)
            offset += chain_count(each, pe, before);
        expected.insert(expected.end(), all.data() + offset, all.data() + offset + chain_count(each, pe, me));
        numbers[static_cast<size_t>(pe)] = static_cast<int64_t>(chain_count(each, me, pe));
    }
    expected.resize(total);
    input.write(mine), counts.write(numbers), mixed.fill(0);
    launch_chain(grid, {input.at<uint32_t>(), sums.at<uint32_t>(), part.at<uint32_t>(), gathered.at<uint32_t>(),
                        mixed.at<uint32_t>(), each, counts.at<int64_t>(), counts.at<int64_t>() + pes});
    EXPECT(gathered.read<uint32_t>() == all, "wrong after the allgather, with %zu for each PE", each);
    EXPECT(mixed.read<uint32_t>() == expected, "wrong after the alltoallv, with %zu for each PE", each);
    std::copy_n(numbers.begin(), pes, numbers.begin() + npes);
    EXPECT(counts.read<int64_t>() == numbers, "wrong recv_counts, with %zu for each PE", each);
}

void expect_report(int code, const std::string &text) {
    settle();
    const std::vector<Report> reports = take_reports();
    REQUIRE(reports.size() == 1, "%zu reports, expected one", reports.size());
    EXPECT(reports[0].code == code && mentions(reports[0].message, text), "%s", reports[0].message.c_str());
}

} // namespace

TEST_CASE(in_kernel, rows) {
    for (const bool is_bounded : {false, true}) {
        InKernel grid = usual_grid();
        grid.is_bounded = is_bounded;
        check_rows(0, 64, 1, grid);
        check_rows(1, 8, 1, grid);
        check_rows(5, 1000, 3, grid);
        check_rows(2, sized(6000, 1504), 2, grid);  // one hop, with several columns for each thread
        check_rows(2, sized(20000, 5000), 2, grid); // more columns than a thread has in flight
        check_rows(sized(16, 9), 8200, 2, grid);    // two hops, from three PEs on
        check_rows(sized(1500, 40), 8192, 1, grid); // more than the packet area holds
    }
}

TEST_CASE(in_kernel, chain_of_collectives) {
    for (const Place place : {Place::ordinary, Place::symmetric})
        for (const size_t total : {size_t{1}, size_t{1000}, sized<size_t>(600000, 140000)}) {
            check_chain(place, total / static_cast<size_t>(npes) / 4 * 4 + 4);
            if (place == Place::symmetric || total == 1000)
                check_chain(place, total / static_cast<size_t>(npes) | 1);
        }
}

TEST_CASE(in_kernel, blocks_of_1024_threads) {
    const InKernel grid = {SHMEM_TEAM_WORLD, sized(2U, 1U), 1024, stream};
    check_rows(3, 1000, 1, grid);
    check_rows(sized(16, 3), 24000, 1, grid);
    for (const Place place : {Place::ordinary, Place::symmetric})
        for (const size_t total : {size_t{1000}, sized<size_t>(600000, 140000)})
            check_chain(place, total / static_cast<size_t>(npes) / 4 * 4, grid);
}

TEST_CASE(in_kernel, between_the_librarys_calls) {
    const Buffer value(Place::ordinary, sizeof(int));
    for (int round = 0; round < 3; round++) {
        check_rows(3, 64, round + 1);
        value.write(std::vector<int>{me + round});
        SHMEMX_OK(shmemx_allreduce(SHMEM_TEAM_WORLD, value.at(), value.at(), 1, SHMEMX_INT32, SHMEMX_SUM, stream));
        EXPECT(value.read<int>()[0] == npes * (npes - 1) / 2 + npes * round, "wrong sum in round %d", round);
    }
}

TEST_CASE(in_kernel, mismatch) {
    need_pes(2);
    const Team team;
    const Buffer data(Place::ordinary, 4096), finished(Place::ordinary, 64);
    data.fill(0);
    launch_rows(usual_grid(team.handle), data.at<uint16_t>(2048), data.at<uint16_t>(), me ? 2 : 3, 64, 1,
                finished.at<uint64_t>());
    expect_report(SHMEMX_ERROR_MISMATCH, "(rows 3,");
}

// Bad arguments stick to the world, so each gets a job of its own.
RESTARTING_CASE(in_kernel, bad_arguments) {
    const auto launch = [](unsigned threads, size_t row_elems, const char *text) {
        restart();
        const Buffer data(Place::ordinary, 4096), finished(Place::ordinary, 64);
        data.fill(7);
        settle();
        if (me == 0)
            launch_rows({SHMEM_TEAM_WORLD, 1, threads, stream}, data.at<uint16_t>(2048), data.at<uint16_t>(), 1,
                        row_elems, 1, finished.at<uint64_t>());
        EXPECT(data.read() == Bytes(4096, 7), "a refused call wrote something");
        if (me == 0)
            expect_report(SHMEMX_ERROR_INVALID_ARGUMENT, text);
        else
            settle();
        while_finalized([] { take_reports(); }); // the others hear of it too
    };
    launch(48, 64, "whole warps");
    launch(64, 12, "row bytes");
}
