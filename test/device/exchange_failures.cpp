// Bad arguments, bad counts and PEs that disagree, in allgather, reduce-scatter and alltoallv.
#include "exchanger.h"
#include "failures.h"

#include <list>

using namespace test;

namespace {

struct Arguments {
    shmem_team_t team;
    char *dest;
    const char *src;
    size_t count, elem_bytes;
    int64_t *recv_counts, *recv_offsets, *send_counts, *send_offsets, *dest_offsets;
    shmemx_options_t options;
};

struct Mistake {
    const char *word;
    std::function<void(Arguments &)> make;
};

int call_with(Kind kind, const Arguments &a) {
    if (kind == Kind::allgather)
        return shmemx_allgather_ex(a.team, a.dest, a.src, a.count, stream, &a.options, nullptr);
    if (kind == Kind::reduce_scatter)
        return shmemx_reduce_scatter_ex(a.team, a.dest, a.src, a.count, SHMEMX_INT32, SHMEMX_SUM, stream, &a.options,
                                        nullptr);
    return shmemx_alltoallv_ex(a.team, a.dest, a.count, a.recv_counts, a.recv_offsets, a.src, a.send_counts,
                               a.send_offsets, a.elem_bytes, stream, a.dest_offsets, &a.options, nullptr);
}

void expect_world_works(Exchanger &exchanger, Kind kind) {
    exchanger.team = SHMEM_TEAM_WORLD;
    exchanger.run(Exchange(kind, {}, 100));
    exchanger.finish();
}

void expect_refusals(Kind kind, std::vector<Mistake> mistakes) {
    const Buffer dest(Place::symmetric, 8192), src(Place::ordinary, 8192), arrays(Place::ordinary, 5 * 512);
    std::vector<char> pageable(8192);
    mistakes.insert(mistakes.end(), {{"team", [](Arguments &a) { a.team = SHMEM_TEAM_INVALID; }},
                                     {"dest is null", [](Arguments &a) { a.dest = nullptr; }},
                                     {"overlap", [](Arguments &a) { a.src = a.dest + 4; }},
                                     {"src", [&](Arguments &a) { a.src = pageable.data(); }},
                                     {"dest", [&](Arguments &a) { a.dest = pageable.data(); }},
                                     {"overflows", [](Arguments &a) { a.count = SIZE_MAX / 2 + 2; }},
                                     {"dest", [&](Arguments &a) { a.dest = dest.at(8188); }},
                                     {"size", [](Arguments &a) { a.options.size = 0; }},
                                     {"host", [](Arguments &a) { a.options.algorithm = SHMEMX_ALGORITHM_HOST; }},
                                     {"oneshot", [](Arguments &a) { a.options.algorithm = SHMEMX_ALGORITHM_ONESHOT; }},
                                     {"twoshot", [](Arguments &a) { a.options.algorithm = SHMEMX_ALGORITHM_TWOSHOT; }},
                                     {"nvls", [](Arguments &a) { a.options.algorithm = SHMEMX_ALGORITHM_NVLS; }},
                                     {"blocks", [](Arguments &a) { a.options.blocks = 33; }},
                                     {"threads", [](Arguments &a) { a.options.threads = 100; }}});
    dest.fill(1);
    src.fill(2);
    arrays.fill(0);
    for (const Mistake &mistake : mistakes) {
        const auto array = [&](size_t index) { return arrays.at<int64_t>(512 * index); };
        Arguments a{
            SHMEM_TEAM_WORLD,          dest.at(), src.at(), 16, 4, array(0), array(1), array(2), array(3), array(4),
            SHMEMX_OPTIONS_INITIALIZER};
        mistake.make(a);
        const int code = call_with(kind, a);
        const std::string message = shmemx_last_error();
        EXPECT((code == SHMEMX_ERROR_INVALID_ARGUMENT || code == SHMEMX_ERROR_UNSUPPORTED) &&
                   mentions(message, mistake.word) && mentions(message, pe_name(me) + ": " + name_of(kind) + "_ex"),
               "mistake %td, of %s: %s: %s", &mistake - mistakes.data(), mistake.word, shmemx_error_name(code),
               message.c_str());
    }
    settle();
    EXPECT_BYTES(dest.read(), Bytes(dest.bytes, 1), "dest");
    EXPECT_BYTES(src.read(), Bytes(src.bytes, 2), "src");
    EXPECT_BYTES(arrays.read(), Bytes(arrays.bytes, 0), "the arrays");
    Exchanger exchanger;
    expect_world_works(exchanger, kind);
}

void be_native(Arguments &a) { a.options.accumulate = SHMEMX_ACCUMULATE_NATIVE; }

// The last PE makes the odd call.
void expect_mismatch(Exchanger &exchanger, const Exchange &usual, const Exchange &odd, std::vector<std::string> words) {
    {
        const Team team;
        exchanger.team = team.handle;
        exchanger.run(Exchange(usual.kind, usual.path, 10));
        exchanger.finish();
        gather(0); // no PE is still checking the good call when the team fails
        exchanger.reuse_buffers();
        Staged staged = exchanger.place(me == npes - 1 ? odd : usual);
        exchanger.fill(staged);
        const int code = exchanger.try_call(staged, stream);
        EXPECT(code == SHMEMX_SUCCESS || code == SHMEMX_ERROR_MISMATCH, "%s", shmemx_last_error());
        CUDA_OK(cudaStreamSynchronize(stream));
        words.insert(words.begin(), {name_of(usual.kind), name_of(odd.kind), pe_name(npes - 1)});
        expect_report(take_reports(), team.handle, SHMEMX_ERROR_MISMATCH, words);
        EXPECT(exchanger.try_call(staged, stream) == SHMEMX_ERROR_MISMATCH, "the error did not stick to the team");
    }
    expect_world_works(exchanger, usual.kind);
}

// The team is in reverse order, so that a message must name the PE and not its rank. PE 0 is at fault.
void expect_bad_numbers(Exchanger &exchanger, Exchange call, const std::function<void(Numbers &)> &tamper,
                        std::vector<std::string> words) {
    std::vector<int> backwards = all_pes();
    std::reverse(backwards.begin(), backwards.end());
    {
        const Team team(backwards);
        exchanger.team = team.handle;
        exchanger.reuse_buffers();
        if (me == 0)
            call.tamper = tamper;
        Staged staged = exchanger.place(call);
        exchanger.fill(staged);
        exchanger.call(staged, stream);
        settle();
        words.insert(words.begin(), {"shmemx_alltoallv", " PE 0"});
        expect_report(take_reports(), team.handle, SHMEMX_ERROR_INVALID_ARGUMENT, words);
        exchanger.check_untouched(staged);
        staged.exchange.in_kernel = false;
        EXPECT(exchanger.try_call(staged, stream) == SHMEMX_ERROR_INVALID_ARGUMENT,
               "the error did not stick to the team");
    }
    expect_world_works(exchanger, Kind::alltoallv);
}

} // namespace

TEST_CASE(arguments, of_an_allgather) {
    expect_refusals(Kind::allgather,
                    {{"src is null", [](Arguments &a) { a.src = nullptr; }},
                     {"overlap", [](Arguments &a) { a.src = a.dest + (npes > 1 ? 16 * next_pe() : 1); }},
                     {"src_capacity", [](Arguments &a) { a.options.src_capacity = 16; }},
                     {"accumulate", be_native}});
    SHMEMX_OK(shmemx_allgather(SHMEM_TEAM_WORLD, nullptr, nullptr, 0, stream));
}

TEST_CASE(arguments, of_a_reduce_scatter) {
    expect_refusals(Kind::reduce_scatter,
                    {{"src is null", [](Arguments &a) { a.src = nullptr; }},
                     {"aligned", [](Arguments &a) { a.src += 2; }},
                     {"aligned", [](Arguments &a) { a.dest += 1; }},
                     {"overlap", [](Arguments &a) { a.src = a.dest, a.dest += npes > 1 ? 64 * next_pe() : 4; }}});
    SHMEMX_OK(shmemx_reduce_scatter(SHMEM_TEAM_WORLD, nullptr, nullptr, 0, SHMEMX_INT32, SHMEMX_SUM, stream));
}

TEST_CASE(arguments, of_an_alltoallv) {
    std::vector<int64_t> pageable(64);
    const auto shifted = [](int64_t *array) {
        return reinterpret_cast<int64_t *>(reinterpret_cast<char *>(array) + 4);
    };
    expect_refusals(Kind::alltoallv, {{"send_counts is null", [](Arguments &a) { a.send_counts = nullptr; }},
                                      {"elem_bytes", [](Arguments &a) { a.elem_bytes = 0; }},
                                      {"send_offsets", [&](Arguments &a) { a.send_offsets = shifted(a.send_offsets); }},
                                      {"recv_counts", [&](Arguments &a) { a.recv_counts = shifted(a.recv_counts); }},
                                      {"send_counts", [&](Arguments &a) { a.send_counts = pageable.data(); }},
                                      {"dest_offsets", [&](Arguments &a) { a.dest_offsets = pageable.data(); }},
                                      {"recv_offsets", [&](Arguments &a) { a.recv_offsets = pageable.data(); }},
                                      {"overlap", [](Arguments &a) { a.recv_counts = a.send_counts; }},
                                      {"overlap", [](Arguments &a) { a.recv_counts = a.recv_offsets; }},
                                      {"overlap", [](Arguments &a) { a.src = a.dest; }},
                                      {"accumulate", be_native}});
}

TEST_CASE(arguments, allreduce_has_no_bulk) {
    Exchanger exchanger;
    const int code = exchanger.try_call(exchanger.place(Exchange(Kind::allreduce, {SHMEMX_ALGORITHM_BULK}, 8)), stream);
    EXPECT(code == SHMEMX_ERROR_UNSUPPORTED && mentions(shmemx_last_error(), "bulk"), "code %d: %s", code,
           shmemx_last_error());
}

TEST_CASE(alltoallv, bad_numbers) {
    Exchanger exchanger;
    const size_t last = static_cast<size_t>(npes) - 1, needed = 50 * (last + 1);
    const std::string index = "[" + std::to_string(last) + "]";
    for (const Path path : {Path{}, one_hop_paths()[4]}) {
        Exchange packed(Kind::alltoallv, path, 50);
        packed.elem_bytes = 4;
        packed.threads = sized(0, 64);
        Exchange scattered = packed;
        scattered.send_offsets = scattered.dest_offsets = true;
        expect_bad_numbers(exchanger, packed, [](Numbers &n) { n.capacity--; },
                           {"dest_capacity", std::to_string(needed), std::to_string(needed - 1)});
        expect_bad_numbers(exchanger, packed, [](Numbers &n) { n.send_counts[0] = -77; }, {"send_counts[0]", "-77"});
        expect_bad_numbers(exchanger, scattered, [](Numbers &n) { n.dest_offsets[0] += 1000; }, {"dest_capacity"});
        expect_bad_numbers(exchanger, packed, [&](Numbers &n) { n.src_capacity = needed - 1; },
                           {format("rank %zu ends at element %zu of src, which has %zu", last, needed, needed - 1)});
        expect_bad_numbers(exchanger, scattered, [](Numbers &n) { n.src_capacity = 49; }, {"of src, which has 49"});
        Exchange exact = packed;
        exact.tamper = [&](Numbers &n) { n.src_capacity = needed; };
        exchanger.run(exact);
        Exchange few = packed;
        few.count = 5;
        expect_bad_numbers(exchanger, few, [](Numbers &n) { n.src_below_dest = 4 * (5 * n.send_counts.size() - 1); },
                           {"send_counts" + index, "overlap dest"});
        if (path.algorithm == SHMEMX_ALGORITHM_BULK)
            break;
        const auto one_long_part = [](Numbers &n) {
            std::fill(n.send_counts.begin(), n.send_counts.end() - 1, 0);
            n.src_below_dest = 4 * 5 - 4;
        };
        expect_bad_numbers(exchanger, few, one_long_part, {"send_counts" + index, "overlap dest"});
        expect_bad_numbers(exchanger, scattered, [](Numbers &n) { n.src_below_dest = 4; }, {"overlap dest"});
        expect_bad_numbers(exchanger, packed, [](Numbers &n) { n.capacity = 0; }, {"dest_capacity is 0"});
        expect_bad_numbers(exchanger, packed, [](Numbers &n) { n.send_counts.back() = INT64_MAX; },
                           {"send_counts" + index, std::to_string(INT64_MAX)});
        expect_bad_numbers(exchanger, packed, [](Numbers &n) { n.null_src = true; }, {"src is null", "50"});
        expect_bad_numbers(exchanger, scattered, [](Numbers &n) { n.send_offsets.back() = -5; },
                           {"send_offsets" + index, "-5"});
        expect_bad_numbers(exchanger, scattered, [](Numbers &n) { n.dest_offsets.back() = -9; },
                           {"dest_offsets" + index, "-9"});
        if (npes > 1)
            expect_bad_numbers(exchanger, scattered, [](Numbers &n) { n.dest_offsets[0] = n.dest_offsets[1] + 49; },
                               {"dest_offsets[0]", "dest_offsets[1]", "overlap"});
    }
}

// All of src is one part, so that no estimate from the longest part may refuse it.
TEST_CASE(in_kernel, bad_numbers) {
    Exchanger exchanger;
    Exchange call(Kind::alltoallv, {}, 50);
    call.in_kernel = true, call.blocks = 2, call.threads = 64;
    expect_bad_numbers(exchanger, call, [](Numbers &n) { n.capacity--; }, {"dest_capacity"});
    expect_bad_numbers(exchanger, call, [](Numbers &n) { n.send_counts[0] = -77; }, {"send_counts[0]", "-77"});
}

TEST_CASE(alltoallv, src_ends_where_dest_begins) {
    constexpr size_t bytes = 48;
    const Buffer both(Place::symmetric, 2 * bytes), counts(Place::ordinary, sizeof(int64_t) * npes);
    std::vector<int64_t> to_next(npes);
    to_next[next_pe()] = bytes;
    both.fill(me + 1);
    counts.write(to_next);
    const int code = shmemx_alltoallv(SHMEM_TEAM_WORLD, both.at(bytes), bytes, nullptr, nullptr, both.at(),
                                      counts.at<int64_t>(), nullptr, 1, stream);
    REQUIRE(code == SHMEMX_SUCCESS, "%s", shmemx_last_error());
    settle();
    EXPECT(read_device(both.at(bytes), bytes) == Bytes(bytes, previous_pe() + 1), "dest is wrong");
}

TEST_CASE(alltoallv, counts_run_past_a_symmetric_src) {
    const Buffer src(Place::symmetric, 256), dest(Place::ordinary, 512), counts(Place::ordinary, 8 * npes);
    std::vector<int64_t> to_next(npes);
    to_next[next_pe()] = me == 0 ? 257 : 256;
    counts.write(to_next);
    dest.fill(7);
    const Team team;
    SHMEMX_OK(shmemx_alltoallv(team.handle, dest.at(), 512, nullptr, nullptr, src.at(), counts.at<int64_t>(), nullptr,
                               1, stream));
    settle();
    expect_report(take_reports(), team.handle, SHMEMX_ERROR_INVALID_ARGUMENT,
                  {"PE 0", "element 257 of src, which has 256"});
    EXPECT_BYTES(dest.read(), Bytes(512, 7), "dest");
}

TEST_CASE(failures, mismatched_parts) {
    need_pes(2);
    const size_t count = sized(40958, 498), huge = sized(1000000, 100000);
    Exchanger exchanger(8 * huge * static_cast<size_t>(npes));
    for (const Kind kind : {Kind::allgather, Kind::reduce_scatter}) {
        for (const Path path : {one_hop_paths()[0], one_hop_paths()[1], one_hop_paths()[4]})
            expect_mismatch(exchanger, Exchange(kind, path, count), Exchange(kind, path, count + 2),
                            {std::to_string(count), std::to_string(count + 2)});
        // These get different kernels.
        expect_mismatch(exchanger, Exchange(kind, {}, 77), Exchange(kind, {}, huge), {"77", std::to_string(huge)});
        expect_mismatch(exchanger, Exchange(kind, {}, 1234), Exchange(kind, {}, 0), {"1234"});
        expect_mismatch(exchanger, Exchange(kind, one_hop_paths()[1], 512), Exchange(kind, one_hop_paths()[4], 512),
                        {"symmetric", "ordinary"});
    }
    expect_mismatch(exchanger, Exchange(Kind::reduce_scatter, {}, 99),
                    Exchange(Kind::reduce_scatter, {}, 99, SHMEMX_INT32), {"float32", "int32"});
}

TEST_CASE(failures, mismatched_alltoallvs) {
    need_pes(2);
    Exchanger exchanger;
    Exchange usual(Kind::alltoallv, {SHMEMX_ALGORITHM_BULK, Place::ordinary, Place::symmetric}, 100);
    usual.elem_bytes = 12;
    Exchange wider = usual, scattered = usual, ordinary = usual, packets = usual;
    wider.elem_bytes = 14;
    scattered.dest_offsets = true;
    ordinary.path.dest = Place::ordinary;
    packets.path.algorithm = SHMEMX_ALGORITHM_LAMPORT;
    expect_mismatch(exchanger, usual, wider, {"elem_bytes 12", "elem_bytes 14"});
    expect_mismatch(exchanger, usual, scattered, {"dest_offsets"});
    expect_mismatch(exchanger, usual, ordinary, {"symmetric", "ordinary"});
    expect_mismatch(exchanger, usual, packets, {"bulk", "lamport"});
}

TEST_CASE(failures, different_collectives) {
    need_pes(2);
    Exchanger exchanger;
    constexpr Kind kinds[] = {Kind::allgather, Kind::reduce_scatter, Kind::alltoallv, Kind::allreduce};
    for (const Kind usual : kinds)
        for (const Kind odd : kinds)
            if (usual != odd)
                expect_mismatch(exchanger, Exchange(usual, {}, 64, SHMEMX_UINT8), Exchange(odd, {}, 64, SHMEMX_UINT8),
                                {});
}

// A team for each collective and algorithm, so that they all time out together.
RESTARTING_CASE(failures, a_pe_skips_an_exchange) {
    need_pes(2);
    restart({{"SHMEMX_TIMEOUT", sized("1", "2")}, {"SHMEMX_SCRATCH_SIZE", "4M"}, {"SHMEMX_TEAM_SCRATCH_SIZE", "4M"}});
    const int absent = npes - 1;
    Exchanger exchanger;
    {
        const std::list<Team> teams(2 * std::size(one_hop_kinds));
        const std::list<Stream> streams(teams.size());
        std::vector<Staged> all;
        while (all.size() < teams.size()) {
            Exchange call(one_hop_kinds[all.size() / 2], one_hop_paths()[all.size() % 2], 1000);
            call.blocks = 1;
            call.threads = 64;
            exchanger.fill(all.emplace_back(exchanger.place(call)));
        }
        settle();
        if (me != absent) {
            auto into = streams.begin();
            auto staged = all.begin();
            for (const Team &team : teams) {
                exchanger.team = team.handle;
                exchanger.call(*staged++, into++->handle);
            }
            CUDA_OK(cudaDeviceSynchronize());
            const std::vector<Report> reports = take_reports();
            staged = all.begin();
            for (const Team &team : teams)
                expect_report(reports, team.handle, SHMEMX_ERROR_TIMEOUT,
                              {name_of(staged++->exchange.kind), "missing " + pe_name(absent)});
        }
        gather(0);
    }
    take_reports();
    expect_world_works(exchanger, Kind::alltoallv);
}
