// What allgather, reduce-scatter and alltoallv must all take: any size, alignment, buffer, grid, team and bit pattern.
#include "device/base/state.h"
#include "exchanger.h"

using namespace test;

namespace {

void odd_sizes(Kind kind) {
    Exchanger exchanger;
    for (const Path path : one_hop_paths()) {
        for (const size_t shift : {0U, 1U}) {
            std::vector<Exchange> calls;
            for (const size_t count : {size_t{0}, size_t{1}, size_t{7}, size_t{16}, size_t{1023}, size_t{1024},
                                       per_pe(sized(1055658, 10587)) | 1}) {
                Exchange &call = calls.emplace_back(kind, path, count);
                call.src_shift = call.dest_shift = shift;
                call.threads = sized(0, 64);
            }
            exchanger.burst(calls);
        }
    }
    exchanger.finish();
}

void kinds_of_buffer(Kind kind) {
    Exchanger exchanger;
    uint64_t turn = 0;
    for (const shmemx_algorithm_t algorithm :
         {SHMEMX_ALGORITHM_LAMPORT, SHMEMX_ALGORITHM_BULK, SHMEMX_ALGORITHM_AUTO}) {
        for (int kinds = 0; kinds < (kind == Kind::alltoallv ? 4 : 6); kinds++) {
            for (int repeat = 0; repeat < sized(8, 3); repeat++) {
                const uint64_t random = scramble(++turn), own = scramble(turn, 1U + static_cast<uint64_t>(me));
                const size_t count = 1 + random % sized(20000, 700);
                Exchange call(kind, {algorithm}, repeat % 3 == 1 ? count / 16 * 16 : count, one_of_each_size[turn % 4]);
                call.in_place = kinds >= 4;
                call.path.src = kinds & 1 ? Place::ordinary : Place::symmetric;
                call.path.dest = call.in_place ? call.path.src : kinds & 2 ? Place::ordinary : Place::symmetric;
                call.threads = sized(0, 96);
                call.elem_bytes = 1 + (random >> 40) % 7;
                // An ordinary buffer is each PE's own affair, and so is any src of an alltoallv.
                const bool own_src = call.path.src == Place::ordinary || kind == Kind::alltoallv;
                if (repeat > 1 || (repeat == 1 && own_src))
                    call.src_shift = (own_src ? own : random) >> 20 & 15;
                if (repeat > 1 || (repeat == 1 && call.path.dest == Place::ordinary))
                    call.dest_shift = (call.path.dest == Place::ordinary ? own : random) >> 30 & 15;
                exchanger.run(call);
            }
        }
    }
    exchanger.finish();
}

void blocks_and_threads(Kind kind) {
    const int most = most_blocks();
    Exchanger exchanger;
    uint64_t turn = 0;
    for (const Path path : one_hop_paths()) {
        const std::pair<int, int> grids[] = {
            {1, 64}, {most, 64}, {1, 512}, {most, sized(512, 128)}, {std::min(3, most), 160}, {0, 96}, {most, 0}};
        for (const auto &[blocks, threads] : grids) {
            const uint64_t random = scramble(++turn);
            const size_t count = 1 + random % (turn % 3 ? per_pe(sized(800000, 24000)) : 40);
            Exchange call(kind, path, turn % 2 ? count : count / 16 * 16, one_of_each_size[random >> 62]);
            call.blocks = blocks;
            call.threads = threads;
            exchanger.run(call);
        }
    }
    exchanger.finish();
}

// Both sides of every size at which the built-in rule could change its mind.
void automatic_choice(Kind kind) {
    const size_t largest = per_pe(sized(8 << 20, 128 << 10));
    Exchanger exchanger(3 * largest * static_cast<size_t>(npes));
    for (const Place place : {Place::symmetric, Place::ordinary})
        for (size_t bytes = sized(16, 1024); bytes <= largest; bytes *= 2)
            for (const size_t count : {bytes, bytes + 1})
                exchanger.run(Exchange(kind, {SHMEMX_ALGORITHM_AUTO, place, place}, count, SHMEMX_INT8));
    exchanger.finish();
}

void every_bit_pattern_is_data(Kind kind) {
    const std::function<uint64_t(uint64_t)> words[] = {
        [](uint64_t random) {
            constexpr uint64_t patterns[] = {0x80000000, 0x80000001, 0, 0x7fc00000, 0xffffffff};
            return patterns[random % 5] << 32 | patterns[random / 5 % 5];
        },
        [](uint64_t) { return uint64_t{0}; }, [](uint64_t) { return ~uint64_t{0}; },
        [](uint64_t) -> uint64_t { return ISOMEM_SENTINEL; },
        [](uint64_t random) -> uint64_t { return random % 3 ? random & 0x0f0f0f0f0f0f0f0f : ISOMEM_SENTINEL; }};
    constexpr shmemx_dtype_t dtypes[] = {SHMEMX_FLOAT32, SHMEMX_FLOAT16, SHMEMX_UINT64};
    Exchanger exchanger;
    for (const Path path : one_hop_paths()) {
        std::vector<Exchange> calls;
        for (const auto &word : words) {
            for (const size_t count : {sized(4096U, 256U), sized(3001U, 201U)}) {
                Exchange &call = calls.emplace_back(kind, path, count, dtypes[calls.size() % 3]);
                call.word = word;
                call.threads = sized(0, 64);
            }
        }
        calls.insert(calls.end(), 2, Exchange(kind, path, sized(5000, 500))); // nothing is left behind for these
        exchanger.burst(calls);
    }
    exchanger.finish();
}

void run_on_team(Kind kind, shmem_team_t team) {
    if (team == SHMEM_TEAM_INVALID)
        return;
    Exchanger exchanger(sized(4 << 20, 1 << 20), team, team);
    for (const Path path : one_hop_paths()) {
        Exchange small(kind, path, 3, SHMEMX_FLOAT16), large(kind, path, sized(20000, 1200));
        small.threads = large.threads = sized(0, 64);
        large.load = [](size_t from, size_t to) { return scramble(from, to) % sized(200000, 3000); };
        exchanger.burst({small, large});
    }
    exchanger.finish();
}

void run_and_destroy(Kind kind, shmem_team_t team) {
    run_on_team(kind, team);
    if (team != SHMEM_TEAM_INVALID)
        shmem_team_destroy(team);
}

// Each has its own allocations, and the rows, like the columns, run side by side.
void teams(Kind kind) {
    std::vector<int> backwards = all_pes();
    std::reverse(backwards.begin(), backwards.end());
    run_on_team(kind, Team(backwards).handle);
    shmem_team_t odd = SHMEM_TEAM_INVALID, row = SHMEM_TEAM_INVALID, column = SHMEM_TEAM_INVALID;
    if (npes > 1)
        SHMEMX_OK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 2, npes / 2, nullptr, 0, &odd));
    run_and_destroy(kind, odd);
    SHMEMX_OK(shmem_team_split_2d(SHMEM_TEAM_WORLD, std::min(npes, 3), nullptr, 0, &row, nullptr, 0, &column));
    run_and_destroy(kind, row);
    run_and_destroy(kind, column);
}

void larger_than_the_scratch(Kind kind) {
    restart({{"SHMEMX_SCRATCH_SIZE", "4M"}});
    const size_t total = sized(13 << 20, 5 << 20);
    Exchanger exchanger(3 * total);
    for (const Path path : one_hop_paths()) {
        if (on_shim && path.algorithm != SHMEMX_ALGORITHM_LAMPORT &&
            (path.algorithm != SHMEMX_ALGORITHM_BULK || path.src != path.dest || path.src == Place::symmetric))
            continue; // the others use no scratch, or use it as these two do
        const size_t part = per_pe(total) / (kind == Kind::reduce_scatter ? 4 : 1);
        Exchange call(kind, path, part / 16 * 16, SHMEMX_INT32);
        call.threads = sized(0, 128);
        if (!on_shim)
            exchanger.run(call);
        call.count -= 3;
        call.in_place = kind != Kind::alltoallv && path.src == path.dest;
        exchanger.run(call);
    }
    exchanger.finish();
}

} // namespace

#define CASES_OF(kind)                                                                                                 \
    TEST_CASE(kind, odd_sizes) { odd_sizes(Kind::kind); }                                                              \
    TEST_CASE(kind, kinds_of_buffer) { kinds_of_buffer(Kind::kind); }                                                  \
    TEST_CASE(kind, blocks_and_threads) { blocks_and_threads(Kind::kind); }                                            \
    TEST_CASE(kind, automatic_choice) { automatic_choice(Kind::kind); }                                                \
    TEST_CASE(kind, every_bit_pattern_is_data) { every_bit_pattern_is_data(Kind::kind); }                              \
    TEST_CASE(kind, teams) { teams(Kind::kind); }                                                                      \
    RESTARTING_CASE(scratch, kind) { larger_than_the_scratch(Kind::kind); }

CASES_OF(allgather)
CASES_OF(reduce_scatter)
CASES_OF(alltoallv)

// Through the packets, straight from symmetric sources, and through the scratch.
TEST_CASE(reduce_scatter, types_and_operations) {
    Exchanger exchanger;
    size_t turn = 0;
    for (const shmemx_dtype_t dtype : all_dtypes) {
        for (const shmemx_op_t op : all_ops) {
            for (const shmemx_accumulate_t accumulate : {SHMEMX_ACCUMULATE_FP32, SHMEMX_ACCUMULATE_NATIVE}) {
                if (accumulate == SHMEMX_ACCUMULATE_NATIVE && !(is_float(dtype) && bytes_of(dtype) < 4))
                    continue;
                std::vector<Exchange> calls;
                for (const Path path : {Path{SHMEMX_ALGORITHM_LAMPORT}, Path{SHMEMX_ALGORITHM_BULK},
                                        Path{SHMEMX_ALGORITHM_BULK, Place::ordinary, Place::ordinary}}) {
                    const bool whole_vectors =
                        path.src == Place::symmetric && (path.algorithm == SHMEMX_ALGORITHM_BULK || ++turn % 2);
                    Exchange &call =
                        calls.emplace_back(Kind::reduce_scatter, path, sized(512, 96) + (whole_vectors ? 0 : 3), dtype);
                    call.op = op;
                    call.accumulate = accumulate;
                    call.threads = sized(0, 64);
                }
                exchanger.burst(calls);
            }
        }
    }
    exchanger.finish();
}

TEST_CASE(alltoallv, loads) {
    const size_t most = per_pe(sized(1 << 20, 12000)), last = static_cast<size_t>(npes) - 1;
    const Load loads[] = {
        [](size_t, size_t) { return size_t{0}; },
        [](size_t from, size_t to) { return from + to; },
        [=](size_t from, size_t to) { return scramble(from, to) % most >> scramble(to, from) % 12; },
        [=](size_t, size_t to) { return to == last ? most : 0; },
        [=](size_t from, size_t) { return from == 0 ? most : 0; },
        [=](size_t from, size_t to) { return from == to ? most : 0; },
        [=](size_t from, size_t to) { return from == last && to == 0 ? most * (last + 1) : 1; },
        [](size_t from, size_t) { return from == 0 ? size_t{5} : from % 4 / 3; },
    };
    constexpr size_t sizes[] = {1, 2, 3, 4, 5};
    Exchanger exchanger;
    uint64_t turn = 0;
    for (const Path path : {Path{}, one_hop_paths()[0], one_hop_paths()[2], one_hop_paths()[4], one_hop_paths()[5]}) {
        for (const Load &load : loads) {
            for (int repeat = 0; repeat < sized(2, 1); repeat++) {
                const uint64_t random = scramble(++turn), own = scramble(turn, 1U + static_cast<uint64_t>(me));
                Exchange call(Kind::alltoallv, path, static_cast<size_t>(&load - loads));
                call.load = load;
                call.elem_bytes = sizes[random % std::size(sizes)];
                call.dest_offsets = random >> 20 & 1;
                call.send_offsets = random >> 21 & 1;
                call.recv_counts = own % 4 != 0;
                call.recv_offsets = own / 4 % 4 != 0;
                call.threads = sized(0, 96);
                exchanger.run(call);
            }
        }
    }
    exchanger.finish();
}

// Rows of a matrix, as in routing tokens; and sizes on both sides of a vector.
TEST_CASE(alltoallv, element_sizes) {
    Exchanger exchanger;
    uint64_t turn = 0;
    for (const Path path : one_hop_paths()) {
        for (const size_t elem_bytes : {15U, 16U, 17U, 1000U, sized(14336U, 2048U)}) {
            Exchange call(Kind::alltoallv, path, ++turn);
            call.load = [=](size_t from, size_t to) { return scramble(scramble(turn, from), to) % sized(24, 5); };
            call.elem_bytes = elem_bytes;
            call.send_offsets = turn & 1;
            call.dest_offsets = turn & 2;
            call.threads = sized(0, 64);
            exchanger.run(call);
        }
    }
    exchanger.finish();
}

// Some pairs take packets and others several rounds in bulk, in one call.
RESTARTING_CASE(scratch, skewed_alltoallv) {
    restart({{"SHMEMX_SCRATCH_SIZE", "4M"}});
    const size_t longest = per_pe(sized(24 << 20, 4 << 20)), last = static_cast<size_t>(npes) - 1;
    Exchanger exchanger(4 * longest + (4 << 20));
    for (const Place place : {Place::ordinary, Place::symmetric}) {
        Exchange call(Kind::alltoallv, {SHMEMX_ALGORITHM_AUTO, place, place}, longest);
        call.load = [=](size_t from, size_t to) {
            return from == 0 && to == last   ? longest / 3
                   : from == last && to == 0 ? longest / 7
                                             : scramble(from, to) % 900;
        };
        call.elem_bytes = 3;
        call.dest_offsets = place == Place::symmetric;
        call.threads = sized(0, 128);
        exchanger.run(call);
    }
    exchanger.finish();
}

// Parts of more than 2^31 bytes. Both PEs hold the same pattern, whose period divides a part, so all of dest repeats
// it.
RESTARTING_CASE(huge, exchanges) {
    if (on_shim || npes != 2)
        skip("needs a GPU and 2 PEs");
    restart({{"SHMEMX_GPU_HEAP_SIZE", "4400M"}});
    constexpr uint32_t period = 251;
    constexpr size_t part = (size_t{1} << 28) / period * period + 2 * size_t{period}, whole = 2 * part;
    const Buffer values(Place::ordinary, period * sizeof(uint64_t)), findings(Place::ordinary, 2 * sizeof(Finding));
    const Buffer counts(Place::ordinary, 2 * sizeof(int64_t));
    values.write(noise(values.bytes, 1));
    counts.write(std::vector<int64_t>(2, part));
    const Place symmetric = Place::symmetric, ordinary = Place::ordinary;
    for (const auto &[from, to] : {std::pair(symmetric, ordinary), {ordinary, symmetric}, {ordinary, ordinary}}) {
        const Buffer dest_room(to, 8 * whole + 512), src_room(from, 8 * whole + 512);
        char *dest = dest_room.at(256), *src = src_room.at(256);
        const Pattern right{values.at<uint64_t>(), period, 0, 0}, wrong{right.values, period, 0, ~uint64_t{0}};
        fill_spans({{{src, right}, {}}, whole, 8}, stream);
        for (const Kind kind : one_hop_kinds) {
            const size_t count = kind == Kind::reduce_scatter ? part : whole;
            findings.fill(0);
            fill_spans({{{dest, wrong}, {}}, count, 8}, stream);
            if (kind == Kind::allgather)
                SHMEMX_OK(shmemx_allgather(SHMEM_TEAM_WORLD, dest, src, 8 * part, stream));
            else if (kind == Kind::reduce_scatter)
                SHMEMX_OK(shmemx_reduce_scatter(SHMEM_TEAM_WORLD, dest, src, part, SHMEMX_UINT64, SHMEMX_MAX, stream));
            else
                SHMEMX_OK(shmemx_alltoallv(SHMEM_TEAM_WORLD, dest, whole, nullptr, nullptr, src, counts.at<int64_t>(),
                                           nullptr, 8, stream));
            check_spans({{{dest, right}, {}}, count, 8}, findings.at<Finding>(), stream);
            const Finding finding = findings.read<Finding>()[0];
            EXPECT(finding.place == 0, "%s: word %lu is 0x%lx", name_of(kind).c_str(), finding.place, finding.value);
        }
        settle();
    }
}
