// Broadcast, alltoall, reduce, sums with a factor, and groups of calls.
#include "failures.h"

#include <cstring>
#include <deque>

namespace test::rooted {
namespace {

constexpr size_t large_bytes = sized((40 << 20) + 8, (3 << 19) + 8), medium_bytes = sized(1 << 20, 70000);
constexpr int invalid = SHMEMX_ERROR_INVALID_ARGUMENT;

// One call with its data, and what it must leave in memory.
class Made : NoCopy {
  public:
    struct How {
        Place place = Place::ordinary;
        size_t shift = 0; // in elements
        bool in_place = false;
        enum { none, on_host, on_device } factor = none;
        shmemx_algorithm_t algorithm = SHMEMX_ALGORITHM_AUTO;
    };

    Made(shmemx_call_kind_t kind, size_t nelems, shmemx_dtype_t dtype, shmemx_op_t op, int root, How how)
        : call{kind, nullptr, nullptr, nelems, dtype, op, root, nullptr}, how(how),
          size(static_cast<size_t>(bytes_of(dtype))),
          span(nelems * size * (kind == SHMEMX_CALL_ALLGATHER ? static_cast<size_t>(npes) : src_parts())),
          src_at(256 + how.shift * size),
          dest_at(how.in_place ? src_at : (span + 1023) / 256 * 256 + 3 * how.shift * size),
          memory(how.place, 2 * span + 2048) {
        call.src = kind == SHMEMX_CALL_BROADCAST && me != root ? nullptr : memory.at(src_at);
        call.dest = kind == SHMEMX_CALL_REDUCE && me != root && nelems % 2 ? nullptr : memory.at(dest_at);
        options.algorithm = how.algorithm;
        options.factor = how.factor == How::on_device ? memory.at<void>() : how.factor ? &own_factor : nullptr;
        options.factor_on_device = how.factor == How::on_device;
        call.options = how.factor || how.algorithm ? &options : nullptr;
    }

    void fill(uint64_t new_seed) {
        seed = new_seed;
        image.assign(memory.bytes, 0xa5);
        own_factor = factor_of(me);
        store(0, own_factor);
        const std::vector<uint64_t> mine = inputs_of(me);
        for (size_t i = 0; i < call.nelems * src_parts(); i++)
            store(src_at + i * size, mine[i % period]);
        memory.write(image);
        expect_results();
    }

    int try_alone(shmem_team_t team = SHMEM_TEAM_WORLD) const {
        const shmemx_call_t &c = call;
        switch (c.kind) {
        case SHMEMX_CALL_BROADCAST:
            return c.options ? shmemx_broadcast_ex(team, c.dest, c.src, span, c.root, stream, c.options, nullptr)
                             : shmemx_broadcast(team, c.dest, c.src, span, c.root, stream);
        case SHMEMX_CALL_REDUCE:
            return c.options ? shmemx_reduce_ex(team, c.dest, c.src, c.nelems, c.dtype, c.op, c.root, stream, c.options,
                                                nullptr)
                             : shmemx_reduce(team, c.dest, c.src, c.nelems, c.dtype, c.op, c.root, stream);
        case SHMEMX_CALL_ALLTOALL:
            return c.options ? shmemx_alltoall_ex(team, c.dest, c.src, c.nelems * size, stream, c.options, nullptr)
                             : shmemx_alltoall(team, c.dest, c.src, c.nelems * size, stream);
        case SHMEMX_CALL_ALLREDUCE:
            return shmemx_allreduce_ex(team, c.dest, c.src, c.nelems, c.dtype, c.op, stream, c.options, nullptr);
        default:
            return shmemx_group(team, &c, 1, stream);
        }
    }

    void check() const {
        EXPECT_BYTES(memory.read(), image, "kind %d, %zu x %s, %s, root %d, %s, shift %zu%s, factor %d", call.kind,
                     call.nelems, shmemx_dtype_name(call.dtype), shmemx_op_name(call.op), call.root,
                     shmemx_algorithm_name(how.algorithm), how.shift, how.in_place ? ", in place" : "", how.factor);
    }

    void run() {
        fill(span);
        SHMEMX_OK(try_alone());
        check();
    }

    shmemx_call_t call;

  private:
    static constexpr size_t period = 61;

    size_t src_parts() const {
        return call.kind == SHMEMX_CALL_REDUCE_SCATTER || call.kind == SHMEMX_CALL_ALLTOALL ? static_cast<size_t>(npes)
                                                                                            : 1;
    }
    void store(size_t at, uint64_t bits) { std::memcpy(&image[at], &bits, size); }
    uint64_t factor_of(int pe) const {
        return encode(call.dtype,
                      (is_float(call.dtype) ? 0.3 : 1) * static_cast<double>(1 + (seed + static_cast<size_t>(pe)) % 5));
    }

    std::vector<uint64_t> inputs_of(int pe) const {
        std::vector<uint64_t> values(period);
        for (size_t i = 0; i < period; i++)
            values[i] = draw(call.dtype, scramble(seed, i), scramble(scramble(seed, i), static_cast<uint64_t>(pe)));
        return values;
    }

    std::vector<uint64_t> reduced() const {
        std::vector<std::vector<uint64_t>> columns(period);
        for (int pe = 0; pe < npes; pe++) {
            const std::vector<uint64_t> values = inputs_of(pe);
            for (size_t i = 0; i < period; i++)
                columns[i].push_back(
                    how.factor ? reduce(call.dtype, SHMEMX_PROD, SHMEMX_ACCUMULATE_FP32, {values[i], factor_of(pe)})
                               : values[i]);
        }
        std::vector<uint64_t> results(period);
        for (size_t i = 0; i < period; i++)
            results[i] = reduce(call.dtype, call.op, SHMEMX_ACCUMULATE_FP32, columns[i], machines_of(SHMEM_TEAM_WORLD));
        return results;
    }

    void expect_results() {
        const auto expect = [&](size_t part, const std::vector<uint64_t> &values, size_t skipped) {
            for (size_t i = 0; i < call.nelems; i++)
                store(dest_at + (part * call.nelems + i) * size, values[(skipped + i) % period]);
        };
        if (call.kind == SHMEMX_CALL_BROADCAST)
            expect(0, inputs_of(call.root), 0);
        else if (call.kind == SHMEMX_CALL_ALLGATHER || call.kind == SHMEMX_CALL_ALLTOALL)
            for (int pe = 0; pe < npes; pe++)
                expect(static_cast<size_t>(pe), inputs_of(pe),
                       call.kind == SHMEMX_CALL_ALLTOALL ? static_cast<size_t>(me) * call.nelems : 0);
        else if (call.kind != SHMEMX_CALL_REDUCE || me == call.root)
            expect(0, reduced(), call.kind == SHMEMX_CALL_REDUCE_SCATTER ? static_cast<size_t>(me) * call.nelems : 0);
    }

    const How how;
    const size_t size, span, src_at, dest_at;
    const Buffer memory;
    shmemx_options_t options = SHMEMX_OPTIONS_INITIALIZER;
    uint64_t seed = 0, own_factor = 0;
    Bytes image;
};

int root_for(size_t number) { return static_cast<int>(scramble(number) % static_cast<size_t>(npes)); }

void run_sizes(shmemx_call_kind_t kind, shmemx_dtype_t dtype) {
    const auto size = static_cast<size_t>(bytes_of(dtype));
    for (const size_t count : std::vector<size_t>{large_bytes / size, 0, 1, 7, 1023, medium_bytes / size + 1, 16}) {
        Made(kind, count, dtype, SHMEMX_SUM, root_for(count), {}).run();
        Made(kind, count, dtype, SHMEMX_SUM, root_for(count + 1), {Place::symmetric, 1, count % 2 == 0}).run();
    }
}

// Some are too long to share a launch, and some have a factor.
std::deque<Made> random_calls(size_t count, bool only_short) {
    std::deque<Made> made;
    for (size_t i = 0; i < count; i++) {
        const uint64_t random = scramble(i, count);
        const auto kind = static_cast<shmemx_call_kind_t>(random % (only_short ? 5 : 6));
        const bool is_long = !only_short && i % 9 == 4,
                   scaled = !only_short && i % 9 == 7 && kind == SHMEMX_CALL_ALLREDUCE;
        const bool in_place =
            (kind == SHMEMX_CALL_ALLREDUCE || kind == SHMEMX_CALL_BROADCAST || kind == SHMEMX_CALL_REDUCE) &&
            (random >> 8) % 3 == 0;
        made.emplace_back(
            kind, is_long ? medium_bytes : (random >> 16) % 300 >> (random >> 61),
            all_dtypes[(random >> 32) % std::size(all_dtypes)],
            scaled ? SHMEMX_SUM : all_ops[(random >> 40) % std::size(all_ops)], root_for(i),
            Made::How{Place::ordinary, (random >> 48) % 2, in_place, scaled ? Made::How::on_host : Made::How::none});
    }
    return made;
}

std::vector<shmemx_call_t> calls_of(const std::deque<Made> &made) {
    std::vector<shmemx_call_t> calls;
    calls.reserve(made.size());
    for (const Made &one : made)
        calls.push_back(one.call);
    return calls;
}

void expect_mismatch(const std::function<int(shmem_team_t)> &call, const std::vector<std::string> &words) {
    const Team team;
    const int code = call(team.handle);
    EXPECT(code == SHMEMX_SUCCESS || code == SHMEMX_ERROR_MISMATCH, "%s", shmemx_last_error());
    settle();
    expect_report(take_reports(), team.handle, SHMEMX_ERROR_MISMATCH, words);
}

} // namespace

TEST_CASE(rooted, broadcast_sizes) { run_sizes(SHMEMX_CALL_BROADCAST, SHMEMX_UINT8); }

TEST_CASE(rooted, reduce_sizes) {
    run_sizes(SHMEMX_CALL_REDUCE, SHMEMX_BFLOAT16);
    for (const int root : {0, npes / 2, npes - 1})
        Made(SHMEMX_CALL_REDUCE, large_bytes / 4, SHMEMX_FLOAT32, root ? SHMEMX_MAX : SHMEMX_AVG, root, {}).run();
}

TEST_CASE(rooted, alltoall_sizes) {
    for (const size_t count : std::vector<size_t>{large_bytes / 4, 0, 1, 7, 1023, medium_bytes / 4 + 1, 16})
        for (const Made::How how :
             {Made::How{},
              {Place::symmetric, 1},
              {Place::ordinary, 0, false, {}, count < 2000 ? SHMEMX_ALGORITHM_BULK : SHMEMX_ALGORITHM_LAMPORT}})
            if (count < large_bytes / 4 || !how.algorithm)
                Made(SHMEMX_CALL_ALLTOALL, count, SHMEMX_UINT8, SHMEMX_SUM, 0, how).run();
}

// With every buffer in the heap and aligned, these skip the scratch. The last PE's shift may spoil that, or only move
// it.
TEST_CASE(rooted, buffers_that_peers_reach) {
    constexpr size_t bytes = sized((9 << 20) + 24, (600 << 10) + 24);
    for (const size_t shift : {0, 16, 1}) {
        const size_t own = me == npes - 1 ? shift : 0;
        for (const bool in_place : {false, true})
            Made(SHMEMX_CALL_BROADCAST, bytes, SHMEMX_UINT8, SHMEMX_SUM, root_for(shift + in_place),
                 {Place::symmetric, own, in_place})
                .run();
        Made(SHMEMX_CALL_ALLTOALL, bytes / static_cast<size_t>(npes) + shift, SHMEMX_UINT8, SHMEMX_SUM, 0,
             {Place::symmetric, own})
            .run();
    }
}

TEST_CASE(rooted, algorithms) {
    for (const shmemx_algorithm_t algorithm : {SHMEMX_ALGORITHM_LAMPORT, SHMEMX_ALGORITHM_BULK})
        for (const size_t count : {1, 1001})
            Made(SHMEMX_CALL_BROADCAST, count, SHMEMX_FLOAT32, SHMEMX_SUM, root_for(count),
                 {Place::ordinary, 0, false, {}, algorithm})
                .run();
    for (const shmemx_algorithm_t algorithm :
         {SHMEMX_ALGORITHM_LAMPORT, SHMEMX_ALGORITHM_ONESHOT, SHMEMX_ALGORITHM_TWOSHOT, SHMEMX_ALGORITHM_TWOSHOT_PACKET,
          SHMEMX_ALGORITHM_TWOSHOT_LAMPORT})
        for (const size_t count : {1, 4002})
            Made(SHMEMX_CALL_REDUCE, count, SHMEMX_FLOAT32, SHMEMX_SUM, root_for(count),
                 {Place::symmetric, 0, false, {}, algorithm})
                .run();
}

TEST_CASE(rooted, types_and_operations) {
    for (const shmemx_dtype_t dtype : all_dtypes)
        for (const shmemx_op_t op : all_ops)
            Made(SHMEMX_CALL_REDUCE, 130, dtype, op, root_for(op), {}).run();
}

// The root of a broadcast needs nobody's data, and must not run so far ahead that it overwrites its own.
TEST_CASE(rooted, late_receivers) {
    std::deque<Made> made;
    for (size_t i = 0; i < 12; i++)
        made.emplace_back(i < 8 ? SHMEMX_CALL_BROADCAST : SHMEMX_CALL_REDUCE, i % 4 == 3 ? medium_bytes : 100,
                          SHMEMX_INT8, SHMEMX_SUM, i < 8 ? 0 : npes - 1, Made::How{});
    const Graph graph(stream, [&] {
        for (const Made &one : made) {
            if (me == npes - 1)
                delay_stream(sized(50000, 1000000), stream);
            SHMEMX_OK(one.try_alone());
        }
    });
    for (size_t replay = 0; replay < sized(20, 2); replay++) {
        for (size_t i = 0; i < made.size(); i++)
            made[i].fill(scramble(replay, i));
        graph.replay(stream);
        for (const Made &one : made)
            one.check();
    }
}

TEST_CASE(rooted, factors) {
    for (const shmemx_call_kind_t kind : {SHMEMX_CALL_ALLREDUCE, SHMEMX_CALL_REDUCE_SCATTER, SHMEMX_CALL_REDUCE}) {
        for (const shmemx_dtype_t dtype : all_dtypes)
            Made(kind, 131, dtype, SHMEMX_SUM, 0,
                 {Place::ordinary, 1, false, (dtype + kind) % 2 ? Made::How::on_host : Made::How::on_device})
                .run();
        Made(kind, medium_bytes, SHMEMX_FLOAT16, SHMEMX_SUM, npes - 1,
             {Place::symmetric, 0, kind == SHMEMX_CALL_ALLREDUCE, Made::How::on_host})
            .run();
    }
}

TEST_CASE(rooted, a_factor_on_the_device_is_read_in_each_replay) {
    Made made(SHMEMX_CALL_ALLREDUCE, 1000, SHMEMX_FLOAT32, SHMEMX_SUM, 0,
              {Place::ordinary, 0, false, Made::How::on_device});
    const Graph graph(stream, [&] { SHMEMX_OK(made.try_alone()); });
    for (uint64_t replay = 0; replay < 3; replay++) {
        made.fill(replay);
        graph.replay(stream);
        made.check();
    }
}

TEST_CASE(rooted, groups) {
    for (const size_t count : {2, 7, 40, 150}) {
        std::deque<Made> made = random_calls(count, count == 150);
        const std::vector<shmemx_call_t> calls = calls_of(made);
        for (size_t i = 0; i < count; i++)
            made[i].fill(i);
        SHMEMX_OK(shmemx_group(SHMEM_TEAM_WORLD, calls.data(), count, stream));
        for (const Made &one : made)
            one.check();
    }
}

TEST_CASE(rooted, a_group_of_short_calls_is_one_launch) {
    if (spans_machines())
        skip("across machines each call has its own");
    std::deque<Made> made = random_calls(9, true);
    const std::vector<shmemx_call_t> calls = calls_of(made);
    const Graph graph(stream, [&] { SHMEMX_OK(shmemx_group(SHMEM_TEAM_WORLD, calls.data(), calls.size(), stream)); });
    // On a crowded GPU each launch has a gate before it.
    const Graph single(stream, [&] { SHMEMX_OK(made[0].try_alone()); });
    EXPECT(graph.nodes == single.nodes, "the graph has %zu nodes, and one call's %zu", graph.nodes, single.nodes);
    for (size_t replay = 0; replay < 4; replay++) {
        for (size_t i = 0; i < made.size(); i++)
            made[i].fill(scramble(replay, i));
        graph.replay(stream);
        for (const Made &one : made)
            one.check();
    }
}

TEST_CASE(rooted, mismatches) {
    need_pes(2);
    const Buffer memory(Place::ordinary, 2 * medium_bytes);
    char *const at = memory.at();
    const int odd = me == npes - 1;
    for (const size_t bytes : {size_t{64}, medium_bytes}) {
        expect_mismatch([&](shmem_team_t team) { return shmemx_broadcast(team, at, at, bytes, odd, stream); },
                        {"shmemx_broadcast", "root 0", "root 1"});
        expect_mismatch([&](shmem_team_t team) { return shmemx_broadcast(team, at, at, bytes + odd, 0, stream); },
                        {format("bytes %zu", bytes), format("bytes %zu", bytes + 1)});
        const size_t part = bytes / static_cast<size_t>(npes) - 1;
        expect_mismatch([&](shmem_team_t team) { return shmemx_alltoall(team, at, at + bytes, part + odd, stream); },
                        {format("bytes_per_pe %zu", part), format("bytes_per_pe %zu", part + 1)});
        expect_mismatch(
            [&](shmem_team_t team) { return shmemx_reduce(team, at, at, bytes, SHMEMX_INT8, SHMEMX_SUM, odd, stream); },
            {"shmemx_reduce", "root 0", "root 1"});
    }
    expect_mismatch(
        [&](shmem_team_t team) {
            const shmemx_call_t calls[] = {
                {SHMEMX_CALL_ALLREDUCE, at, at, 4, SHMEMX_INT32, SHMEMX_SUM, 0, nullptr},
                {SHMEMX_CALL_ALLREDUCE, at + 64, at + 64, 4, SHMEMX_INT32, odd ? SHMEMX_MAX : SHMEMX_SUM, 0, nullptr}};
            return shmemx_group(team, calls, 2, stream);
        },
        {"shmemx_group", pe_name(npes - 1)});
}

TEST_CASE(arguments, of_rooted_calls_and_groups) {
    const Buffer memory(Place::ordinary, 8192);
    const shmem_team_t world = SHMEM_TEAM_WORLD;
    char *const at = memory.at();
    memory.fill(1);
    expect_refusal(shmemx_broadcast(world, at, at, 8, npes, stream), invalid, "root is");
    expect_refusal(shmemx_broadcast(world, nullptr, at, 8, 0, stream), invalid, "dest is null");
    expect_refusal(shmemx_broadcast(world, at, nullptr, 8, me, stream), invalid, "src is null");
    expect_refusal(shmemx_broadcast(world, at + 1, at, 8, me, stream), invalid, "overlap");
    expect_refusal(shmemx_alltoall(world, at, at + 1, 8, stream), invalid, "overlap");
    if (npes > 1)
        expect_refusal(shmemx_alltoall(world, at, at, 8, stream), invalid, "overlap");
    expect_refusal(shmemx_reduce(world, at, at, 8, SHMEMX_INT32, SHMEMX_SUM, -1, stream), invalid, "root is -1");
    expect_refusal(shmemx_reduce(world, at, nullptr, 8, SHMEMX_INT32, SHMEMX_SUM, 0, stream), invalid, "src is null");
    shmemx_options_t options = SHMEMX_OPTIONS_INITIALIZER;
    const float factor = 2;
    const auto allreduce = [&](shmemx_op_t op) {
        return shmemx_allreduce_ex(world, at, at, 8, SHMEMX_FLOAT32, op, stream, &options, nullptr);
    };
    options.factor = &factor;
    expect_refusal(allreduce(SHMEMX_MAX), SHMEMX_ERROR_UNSUPPORTED, "only with sum");
    expect_refusal(shmemx_broadcast_ex(world, at, at, 8, 0, stream, &options, nullptr), SHMEMX_ERROR_UNSUPPORTED,
                   "only to sums");
    options.factor = at + 64;
    expect_refusal(allreduce(SHMEMX_SUM), invalid, "factor_on_device is 0");
    options.factor = &factor, options.factor_on_device = 1;
    expect_refusal(allreduce(SHMEMX_SUM), invalid, "options.factor");
    shmemx_call_t calls[] = {{SHMEMX_CALL_ALLREDUCE, at, at, 4, SHMEMX_INT32, SHMEMX_SUM, 0, nullptr},
                             {SHMEMX_CALL_BROADCAST, at + 64, at + 64, 4, SHMEMX_INT32, SHMEMX_SUM, npes, nullptr}};
    expect_refusal(shmemx_group(world, calls, 2, stream), invalid, "in calls[1]: root is");
    calls[1].kind = static_cast<shmemx_call_kind_t>(9);
    expect_refusal(shmemx_group(world, calls, 2, stream), invalid, "in calls[1]: kind is 9");
    expect_refusal(shmemx_group(world, nullptr, 2, stream), invalid, "calls is");
    SHMEMX_OK(shmemx_group(world, nullptr, 0, stream));
    settle();
    EXPECT_BYTES(memory.read(), Bytes(memory.bytes, 1), "the buffers");
}

} // namespace test::rooted
