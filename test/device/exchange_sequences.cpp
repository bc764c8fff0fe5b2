// Any sequence of any of the collectives: graphs, streams, counters that wrap, and stale scratch.
#include "exchanger.h"

using namespace test;

namespace {

Load random_load(uint64_t seed, size_t most) {
    return [=](size_t from, size_t to) {
        const uint64_t random = scramble(scramble(seed, from), to);
        return seed % 7 == 0 ? (to == 0 ? most : 0) : random % (most + 1) >> (random >> 40) % 4 * 4;
    };
}

void replay_graph(Exchanger &exchanger, Kind kind, Path path, size_t calls) {
    const size_t most = kind == Kind::alltoallv ? sized(3000, 200) : 0;
    exchanger.reuse_buffers();
    std::vector<Staged> captured;
    for (size_t i = 0; i < calls; i++) {
        Exchange call(kind, path, most ? 0 : 256 + 777 * i);
        call.fixed_room = (most + 3) * static_cast<size_t>(npes);
        call.elem_bytes = 6;
        call.send_offsets = call.dest_offsets = i == 1;
        call.threads = sized(0, 64);
        exchanger.fill(captured.emplace_back(exchanger.place(call)));
    }
    Staged eager = exchanger.place(Exchange(kind, path, 1003));
    const Graph graph(stream, [&] {
        for (const Staged &staged : captured)
            exchanger.call(staged, stream);
    });
    uint64_t turn = 0;
    for (int replay = 0; replay < sized(100, 6); replay++) {
        for (Staged &staged : captured) {
            staged.exchange.load = random_load(++turn, most);
            exchanger.fill(staged);
        }
        if (me == npes - 1)
            delay_stream(sized(3000, 300000), stream);
        graph.replay(stream);
        if (replay % 10 == 3) {
            exchanger.fill(eager);
            exchanger.call(eager, stream);
            exchanger.check(eager);
        }
        for (const Staged &staged : captured)
            exchanger.check(staged);
    }
    exchanger.finish();
}

void graph_replays(Kind kind) {
    Exchanger exchanger;
    size_t turn = 0;
    for (const Path path : one_hop_paths())
        replay_graph(exchanger, kind, path, turn++ % 2 ? 1 : 3);
}

// Half of the PEs start the two in the other order, so both must run at once.
void two_teams_at_once(Kind kind) {
    const Team other;
    const Stream second;
    Exchanger of_world, of_other(sized(16 << 20, 2 << 20), other.handle, other.handle);
    Exchanger *const exchangers[] = {&of_world, &of_other};
    const cudaStream_t streams[] = {stream, second.handle};
    for (const Path path : one_hop_paths()) {
        std::vector<Staged> both;
        for (Exchanger *exchanger : exchangers) {
            Exchange call(kind, path, sized(20000, 600) + both.size());
            call.blocks = 2;
            call.threads = sized(0, 64);
            exchanger->reuse_buffers();
            exchanger->fill(both.emplace_back(exchanger->place(call)));
        }
        CUDA_OK(cudaStreamSynchronize(stream));
        for (const int i : {me % 2, 1 - me % 2})
            exchangers[i]->call(both[static_cast<size_t>(i)], streams[i]);
        CUDA_OK(cudaStreamSynchronize(second.handle));
        of_world.check(both[0]);
        of_other.check(both[1]);
    }
    of_world.finish();
    of_other.finish();
}

Exchange random_exchange(uint64_t turn, int most_blocks, size_t count) {
    const uint64_t random = scramble(turn, 17);
    const auto kind = static_cast<Kind>(random >> 62);
    const std::vector<Path> &paths = kind == Kind::allreduce ? all_paths() : one_hop_paths();
    Exchange call(kind, paths[random % paths.size()], random >> 50 & 1 ? count : count / 16 * 16,
                  all_dtypes[scramble(random) % std::size(all_dtypes)]);
    call.blocks = static_cast<int>((random >> 20) % static_cast<uint64_t>(most_blocks + 1));
    call.threads = 64 << (random >> 30) % sized(4, 2);
    call.in_place = kind != Kind::alltoallv && (random >> 40) % 4 == 0;
    call.load = random_load(turn, count);
    call.elem_bytes = 1 + (random >> 44) % 8;
    call.send_offsets = random >> 48 & 1;
    call.dest_offsets = kind == Kind::alltoallv && random >> 49 & 1;
    if (scramble(random, static_cast<uint64_t>(me)) % 16 == 0)
        call.delay_ns = sized(20000, 1000000);
    return call;
}

} // namespace

TEST_CASE(allgather, graph_replays) { graph_replays(Kind::allgather); }
TEST_CASE(reduce_scatter, graph_replays) { graph_replays(Kind::reduce_scatter); }
TEST_CASE(alltoallv, graph_replays) { graph_replays(Kind::alltoallv); }
TEST_CASE(allgather, two_teams_at_once) { two_teams_at_once(Kind::allgather); }
TEST_CASE(reduce_scatter, two_teams_at_once) { two_teams_at_once(Kind::reduce_scatter); }
TEST_CASE(alltoallv, two_teams_at_once) { two_teams_at_once(Kind::alltoallv); }

TEST_CASE(mixed, large_small_large) {
    const int most = most_blocks();
    const size_t largest = sized(200000, 12000) / static_cast<size_t>(npes);
    Exchanger exchanger(sized(32 << 20, 4 << 20));
    uint64_t turn = 0;
    for (int round = 0; round < sized(24, 8); round++) {
        std::vector<Exchange> calls;
        for (int i = 0; i < 16; i++) {
            turn++;
            calls.push_back(random_exchange(turn, most, scramble(turn) % (i % 3 == 0 ? largest : 50)));
        }
        exchanger.burst(calls);
    }
    exchanger.finish();
}

// Each call reads what the one before wrote, and overwrites what the one before that read, with nothing between them.
// A reduce-scatter and an allgather multiply by the number of PEs; two alltoallvs then go there and back.
TEST_CASE(mixed, chained) {
    const auto ranks = static_cast<size_t>(npes);
    const Buffer counts(Place::ordinary, ranks * sizeof(int64_t));
    for (const Place place : {Place::symmetric, Place::ordinary}) {
        for (const size_t part : {sized(40000U, 400U), 33U}) {
            const size_t count = part * ranks;
            const Buffer data(place, 4 * count), spare(place, 4 * count);
            std::vector<uint32_t> values(count);
            std::iota(values.begin(), values.end(), 1);
            data.write(values);
            counts.write(std::vector<int64_t>(ranks, static_cast<int64_t>(part)));
            char *mine = data.at(4 * part * static_cast<size_t>(me));
            uint32_t factor = 1;
            for (uint64_t turn = 0; turn < sized(30U, 4U); turn++) {
                shmemx_options_t options = SHMEMX_OPTIONS_INITIALIZER;
                options.threads = sized(0, 64);
                uint64_t random = scramble(turn, part);
                const auto next = [&] {
                    options.algorithm = (random >>= 1) & 1 ? SHMEMX_ALGORITHM_LAMPORT : SHMEMX_ALGORITHM_BULK;
                    return &options;
                };
                char *reduced = turn % 2 ? mine : spare.at();
                SHMEMX_OK(shmemx_reduce_scatter_ex(SHMEM_TEAM_WORLD, reduced, data.at(), part, SHMEMX_UINT32,
                                                   SHMEMX_SUM, stream, next(), nullptr));
                SHMEMX_OK(shmemx_allgather_ex(SHMEM_TEAM_WORLD, data.at(), reduced, 4 * part, stream, next(), nullptr));
                for (const auto &[to, from] : {std::pair(&spare, &data), std::pair(&data, &spare)})
                    SHMEMX_OK(shmemx_alltoallv_ex(SHMEM_TEAM_WORLD, to->at(), count, nullptr, nullptr, from->at(),
                                                  counts.at<int64_t>(), nullptr, 4, stream, nullptr, next(), nullptr));
                factor *= static_cast<uint32_t>(npes);
                // An even number of PEs would soon leave only zeros.
                if (turn % 5 == 4 || turn + 1 == sized(30U, 4U)) {
                    const std::vector<uint32_t> found = data.read<uint32_t>();
                    size_t wrong = 0;
                    for (size_t i = 0; i < count; i++)
                        wrong += found[i] != values[i] * factor;
                    EXPECT(wrong == 0, "%zu of %zu elements are wrong after turn %lu", wrong, count, turn);
                    data.write(values);
                    factor = 1;
                }
            }
            settle();
        }
    }
}

// A new team's counters start at the setting too, so each collective and algorithm gets to cross each edge.
RESTARTING_CASE(counters, wrap_in_one_hop) {
    for (const int bits : {31, 32, 48, 64}) {
        const uint64_t first = (~uint64_t{0} >> (64 - bits)) - 4;
        restart({{"SHMEMX_TEST_FIRST_COUNT", std::to_string(first)},
                 {"SHMEMX_GPU_HEAP_SIZE", "48M"},
                 {"SHMEMX_SCRATCH_SIZE", "4M"},
                 {"SHMEMX_TEAM_SCRATCH_SIZE", "4M"}});
        Exchanger exchanger;
        for (const Kind kind : one_hop_kinds) {
            for (const Path path : {one_hop_paths()[0], one_hop_paths()[1], one_hop_paths()[2], one_hop_paths()[4]}) {
                const Team team;
                exchanger.team = team.handle;
                std::vector<Exchange> calls;
                for (int i = 0; i < sized(20, 8); i++) {
                    Exchange &call = calls.emplace_back(kind, path, i % 2 ? 4 : sized(3000, 300));
                    call.threads = sized(0, 64);
                    call.delay_ns = i % npes == me ? sized(10000, 200000) : 0;
                }
                exchanger.burst(calls);
                exchanger.finish();
            }
        }
    }
}

// The setting holds wherever it applies, and the others choose for themselves.
RESTARTING_CASE(settings, forced_bulk) {
    restart({{"SHMEMX_ALGORITHM", "bulk"}});
    Exchanger exchanger;
    exchanger.burst({Exchange(Kind::allgather, {}, 5), Exchange(Kind::allreduce, {}, 5),
                     Exchange(Kind::reduce_scatter, {}, 5), Exchange(Kind::alltoallv, {}, 5)});
    exchanger.finish();
    const Buffer dest(Place::symmetric, 4096), src(Place::symmetric, 16);
    shmemx_algorithm_t ran = SHMEMX_ALGORITHM_AUTO;
    SHMEMX_OK(shmemx_allgather_ex(SHMEM_TEAM_WORLD, dest.at(), src.at(), 16, stream, nullptr, &ran));
    EXPECT(ran == SHMEMX_ALGORITHM_BULK, "%s ran", shmemx_algorithm_name(ran));
    settle();
}
