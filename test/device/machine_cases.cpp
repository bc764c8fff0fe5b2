// What only a job on several machines shows. SHMEMX_TEST_MACHINES makes pretend ones.
#include "failures.h"
#include "in_kernel.h"
#include "primitives.h"
#include "routed_batch.h"
#ifdef ISOMEM_TEST_ON_SHIM
#include "shim_links.h"
#endif

#include <atomic>
#include <chrono>
#include <dlfcn.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <optional>
#include <set>
#include <sys/socket.h>
#include <thread>

using namespace test;

namespace {

void need_machines() {
    if (!spans_machines())
        skip("needs several machines");
}

// By all PEs, once nothing is under way.
template <class Field>
uint64_t counted_by_tcp(Field tcp_info::*field) {
    constexpr int most_descriptors = 1024;
    settle();
    uint64_t count = 0;
    for (int descriptor = 0; descriptor < most_descriptors; descriptor++) {
        tcp_info facts{};
        socklen_t length = sizeof facts;
        if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &facts, &length) == 0)
            count += facts.*field;
    }
    const std::vector<uint64_t> all = gather(count);
    return std::accumulate(all.begin(), all.end(), uint64_t{0});
}

int first_pe_remote_from_0() {
    const std::vector<int> machines = machines_of(SHMEM_TEAM_WORLD);
    return static_cast<int>(
        std::find_if(machines.begin(), machines.end(), [&](int machine) { return machine != machines[0]; }) -
        machines.begin());
}

void expect_traffic(const char *what, size_t least, const std::function<void()> &enqueue) {
    const uint64_t before = counted_by_tcp(&tcp_info::tcpi_bytes_received);
    enqueue();
    const uint64_t bytes = counted_by_tcp(&tcp_info::tcpi_bytes_received) - before;
    EXPECT(bytes >= least && bytes < least + least / 8, "%s sent %lu bytes, and needs %zu", what, bytes, least);
}

size_t count_remote_pairs() {
    const std::vector<int> machines = machines_of(SHMEM_TEAM_WORLD);
    size_t pairs = 0;
    for (const int machine : machines)
        pairs += machines.size() - static_cast<size_t>(std::count(machines.begin(), machines.end(), machine));
    return pairs;
}

// A short message is one segment. The margin is for pings, and is less than a further `hop` for each call.
void expect_messages(const char *what, size_t needed, size_t hop, const std::function<void()> &enqueue) {
    constexpr size_t calls = 32;
    const Graph graph(stream, enqueue);
    EXPECT(graph.nodes == 2, "%s is %zu kernels", what, graph.nodes);
    graph.replay(stream); // which makes the connections
    const auto count = [] { return static_cast<int64_t>(counted_by_tcp(&tcp_info::tcpi_data_segs_in)); };
    const int64_t start = count(), before = count();
    for (size_t call = 0; call < calls; call++)
        graph.replay(stream);
    const int64_t segments = count() - before - (before - start); // counting sends some too
    EXPECT(segments > static_cast<int64_t>(calls) &&
               segments < static_cast<int64_t>(calls * (4 * needed + 3 * hop) / 4),
           "%zu of %s took %ld messages, and one needs %zu", calls, what, segments, needed);
}

// Calls use(name, the bytes of rows that all PEs must send to other machines, enqueue) for each kind of MoE call. A
// token has an expert on each PE of its own machine, and with `leaves` on all others too.
void each_moe_call(size_t count, bool leaves,
                   const std::function<void(const char *, size_t, const std::function<void()> &)> &use) {
    constexpr int hidden = 8192;
    const size_t bytes = count * hidden * 2;
    constexpr shmemx_dtype_t dtype = SHMEMX_BFLOAT16;
    const std::vector<int> machines = machines_of(SHMEM_TEAM_WORLD);
    const size_t pes = machines.size(), nrows = pes * count;
    const size_t out = leaves ? pes * (std::set<int>(machines.begin(), machines.end()).size() - 1) * bytes : 0;
    const size_t back = leaves ? count_remote_pairs() * bytes : 0;
    const MoeSetup setup(npes, npes, hidden, static_cast<int>(count));
    const MoeLayer plain(setup);
    const RoutedRouter router(setup);
    shmemx_moe_t moe = router.handle;
    const Buffer ids(Place::ordinary, 4 * nrows), routing(Place::ordinary, shmemx_moe_routing_bytes(moe, count)),
        numbers(Place::ordinary, 12), tokens(Place::ordinary, bytes), rows(Place::ordinary, pes * bytes),
        results(Place::ordinary, pes * bytes), floats(Place::ordinary, nrows * hidden / 32);
    std::vector<int32_t> chosen(nrows);
    for (size_t i = 0; i < nrows; i++)
        chosen[i] = leaves || is_local(static_cast<int>(i % pes)) ? static_cast<int32_t>(i % pes) : -1;
    ids.write(chosen), tokens.fill(0), results.fill(0);
    shmemx_moe_dispatch_options_t cast = SHMEMX_MOE_DISPATCH_OPTIONS_INITIALIZER;
    cast.quantization = SHMEMX_QUANTIZE_GROUPS, cast.row_scales = floats.at<float>();
    SHMEMX_OK(
        shmemx_moe_route(moe, routing.at(), numbers.at<int32_t>(), numbers.at<int32_t>(4), ids.at(), count, stream));

    use("a dispatch", out,
        [&] { SHMEMX_OK(shmemx_moe_dispatch(plain.router, tokens.at(), nullptr, ids.at(), nullptr, count, stream)); });
    use("a combine", back,
        [&] { SHMEMX_OK(shmemx_moe_combine(plain.router, tokens.at(), plain.buffers.rows, count, stream)); });
    use("a routed dispatch", out, [&] {
        SHMEMX_OK(shmemx_moe_dispatch_routed(moe, routing.at(), rows.at(), nrows, tokens.at(), count, dtype, stream));
    });
    use("a cast", out / 2, [&] {
        SHMEMX_OK(shmemx_moe_dispatch_routed_ex(moe, routing.at(), rows.at(), nrows, tokens.at(), count, dtype, stream,
                                                &cast));
    });
    use("a routed combine", back, [&] {
        SHMEMX_OK(shmemx_moe_combine_routed(moe, routing.at(), tokens.at(), count, results.at(), nrows, nullptr, dtype,
                                            stream));
    });
    use("a backward pass", out, [&] {
        SHMEMX_OK(shmemx_moe_combine_backward(moe, routing.at(), rows.at(), floats.at<float>(), tokens.at(), count,
                                              results.at(), nrows, nullptr, dtype, stream));
    });
}

} // namespace

TEST_CASE(machines, a_byte_crosses_as_seldom_as_it_can) {
    need_machines();
    const std::vector<int> machines = machines_of(SHMEM_TEAM_WORLD);
    const size_t pes = machines.size(), others = std::set<int>(machines.begin(), machines.end()).size() - 1;
    const size_t part = 50000, count = part * pes;
    const shmem_team_t world = SHMEM_TEAM_WORLD;
    const Buffer src(Place::ordinary, 4 * count), dest(Place::symmetric, 4 * count), counts(Place::ordinary, 8 * pes);
    src.fill(0);
    counts.write(std::vector<int64_t>(pes, part));
    expect_traffic("an allreduce of floats", others * count * (4 + 4), [&] {
        SHMEMX_OK(shmemx_allreduce(world, dest.at(), src.at(), count, SHMEMX_FLOAT32, SHMEMX_SUM, stream));
    });
    expect_traffic("an allreduce of halves", others * count * (4 + 2), [&] {
        SHMEMX_OK(shmemx_allreduce(world, dest.at(), src.at(), count, SHMEMX_BFLOAT16, SHMEMX_SUM, stream));
    });
    expect_traffic("a reduce-scatter", others * count * 4, [&] {
        SHMEMX_OK(shmemx_reduce_scatter(world, dest.at(), src.at(), part, SHMEMX_INT32, SHMEMX_MAX, stream));
    });
    expect_traffic("an allgather", others * count * 4,
                   [&] { SHMEMX_OK(shmemx_allgather(world, dest.at(), src.at(), 4 * part, stream)); });
    expect_traffic("a broadcast", others * count * 4,
                   [&] { SHMEMX_OK(shmemx_broadcast(world, dest.at(), src.at(), 4 * count, 1, stream)); });
    expect_traffic("an alltoallv", count_remote_pairs() * part * 4, [&] {
        SHMEMX_OK(shmemx_alltoallv(world, dest.at(), count, nullptr, nullptr, src.at(), counts.at<int64_t>(), nullptr,
                                   4, stream));
    });
}

TEST_CASE(machines, a_token_crosses_once_to_each_machine) {
    need_machines();
    each_moe_call(4, true, expect_traffic);
}

// Too much to travel beside the counts.
TEST_CASE(machines, tokens_cross_in_several_chunks) {
    need_machines();
    const int tokens = sized(200, 24);
    const MoeSetup setup(2 * npes, 3, 4096, tokens);
    MoeLayer(setup).run({tokens, 1, 0}, Routing::skewed);
    const RoutedRouter router(setup);
    RoutedBatch(router).run({1, 0, tokens}, Routing::even);
}

#ifdef ISOMEM_TEST_ON_SHIM
// The host calls no CUDA to copy, so it can see only what kernels write to pinned memory. That is just what it must
// send.
TEST_CASE(machines, the_host_gets_only_the_tokens_that_it_sends) {
    need_machines();
    constexpr size_t most_for_numbers = 4096; // from each PE: a quarter of a token
    for (const bool leaves : {false, true})
        each_moe_call(1, leaves, [](const char *what, size_t crossing, const std::function<void()> &enqueue) {
            Bytes table(4 << 20);
            settle();
            shim::start_counting(table.data(), table.size());
            enqueue();
            settle();
            const std::vector<uint64_t> all = gather(shim::stop_counting().pinned.written);
            const uint64_t bytes = std::accumulate(all.begin(), all.end(), uint64_t{0});
            EXPECT(bytes >= crossing && bytes <= crossing + crossing / 16 + all.size() * most_for_numbers,
                   "%s gave the hosts %lu bytes, of which %zu must cross", what, bytes, crossing);
        });
}
#endif

// Each PE sends every other machine its signature, and then data only once.
TEST_CASE(machines, a_short_call_takes_one_hop) {
    need_machines();
    const std::vector<int> machines = machines_of(SHMEM_TEAM_WORLD);
    const size_t pes = machines.size(), hop = pes * (std::set<int>(machines.begin(), machines.end()).size() - 1);
    const size_t part = 64, count = part * pes;
    const shmem_team_t world = SHMEM_TEAM_WORLD;
    const Buffer src(Place::ordinary, 4 * count), dest(Place::ordinary, 4 * count), counts(Place::ordinary, 8 * pes);
    src.fill(0);
    counts.write(std::vector<int64_t>(pes, part));
    expect_messages("an allreduce", 2 * hop, hop, [&] {
        SHMEMX_OK(shmemx_allreduce(world, dest.at(), src.at(), count, SHMEMX_BFLOAT16, SHMEMX_SUM, stream));
    });
    expect_messages("an allgather", 2 * hop, hop,
                    [&] { SHMEMX_OK(shmemx_allgather(world, dest.at(), src.at(), 4 * part, stream)); });
    expect_messages("an alltoallv", hop + count_remote_pairs(), hop, [&] {
        SHMEMX_OK(shmemx_alltoallv(world, dest.at(), count, nullptr, nullptr, src.at(), counts.at<int64_t>(), nullptr,
                                   4, stream));
    });
}

TEST_CASE(machines, a_long_call_takes_no_more_kernels) {
    need_machines();
    constexpr size_t bytes = 16 << 20;
    const Buffer data(Place::ordinary, bytes);
    const Graph graph(stream, [&] {
        SHMEMX_OK(
            shmemx_allreduce(SHMEM_TEAM_WORLD, data.at(), data.at(), bytes / 2, SHMEMX_BFLOAT16, SHMEMX_SUM, stream));
    });
    EXPECT(graph.nodes == 2, "an allreduce is %zu kernels", graph.nodes);
}

// Were they to take turns at a GPU's room, each machine would give it to another team. On the shim they have fewer
// blocks than channels.
TEST_CASE(machines, long_calls_of_two_teams_in_opposite_orders) {
    need_machines();
    const size_t count = sized<size_t>(4 << 20, 70000) * static_cast<size_t>(npes);
    const Team first, second;
    const Stream other;
    Runner one(8 * count + 4096, first.handle), two(8 * count + 4096, second.handle);
    two.queue = other.handle;
    Call call({}, count);
    call.threads = sized(0, 64);
    for (const bool opposite : {false, true}) { // the first round loads the kernels that fill and check
        const bool turned = opposite && is_local(0);
        (turned ? two : one).run(call);
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        (turned ? one : two).run(call);
        one.finish(), two.finish();
    }
}

TEST_CASE(machines, a_gpu_full_of_waiting_blocks_takes_atomics) {
    need_machines();
    const Buffer signal(Place::symmetric, 8);
    signal.fill(0);
    settle();
    const int sender = first_pe_remote_from_0();
    if (me == 0)
        crowd_for_signal(signal.at<uint64_t>(), 50, sized(8192, 80), sized(256, 2), stream); // more than are resident
    gather(0);
    for (int count = 0; me == sender && count < 50; count++)
        shmem_signal_add(signal.at<uint64_t>(), 1, 0);
    settle();
    EXPECT(signal.read<uint64_t>()[0] == (me == 0 ? 50U : 0U), "the signal is wrong");
}

// cudaFree holds up every other use of its context until the kernel that waits for the signal has ended.
TEST_CASE(machines, a_pe_is_served_during_its_own_cuda_call) {
    need_machines();
    if (setting("SHMEMX_UCX_GPU") == "on")
        skip("UCX's own copies wait for it, and time out");
    constexpr size_t start = 3, bytes = 100001;
    const Bytes sent = noise(bytes, 1);
    Bytes whole(start + bytes + 8);
    if (me == 0)
        std::copy(sent.begin(), sent.end(), whole.begin() + start);
    const Buffer signal(Place::symmetric, 8), box(Place::symmetric, whole.size());
    for (const bool fills_gpu : {false, true}) {
        signal.fill(0), box.fill(0);
        std::optional<Buffer> spare(std::in_place, Place::ordinary, 4 << 20);
        settle();
        if (me == 0)
            crowd_for_signal(signal.at<uint64_t>(), 2, fills_gpu ? sized(8192, 80) : 1, sized(256, 2), stream);
        gather(0);
        if (me == first_pe_remote_from_0()) {
            std::this_thread::sleep_for(std::chrono::milliseconds(100));
            Bytes back(bytes);
            shmem_putmem_signal(box.at(start), sent.data(), bytes, signal.at<uint64_t>(), 1, SHMEM_SIGNAL_SET, 0);
            shmem_getmem(back.data(), box.at(start), bytes, 0);
            EXPECT_BYTES(back, sent, "what the get brought back");
            shmem_signal_add(signal.at<uint64_t>(), 1, 0);
        }
        if (me == 0)
            spare.reset();
        settle();
        EXPECT_BYTES(box.read(), whole, "the box");
    }
}

// The waiting streams soon take every hardware queue.
TEST_CASE(machines, one_team_in_many_short_lived_streams) {
    need_machines();
    constexpr size_t rounds = sized(100, 6), bytes = 4096;
    const Buffer boxes(Place::symmetric, rounds * bytes), sent(Place::ordinary, bytes);
    boxes.fill(0), sent.fill(me + 1);
    settle();
    for (size_t round = 0; round < rounds; round++) {
        const Stream brief;
        SHMEMX_OK(shmemx_putmem_on_stream(boxes.at(round * bytes), sent.at(), bytes, next_pe(), brief.handle));
        SHMEMX_OK(shmemx_barrier_all_on_stream(brief.handle));
    }
    CUDA_OK(cudaDeviceSynchronize());
    EXPECT_BYTES(boxes.read(), Bytes(rounds * bytes, previous_pe() + 1), "the boxes");
}

RESTARTING_CASE(machines, collectives_in_a_kernel_need_one) {
    restart();
    need_machines();
    const Buffer data(Place::ordinary, 4096), finished(Place::ordinary, 64);
    data.fill(0), finished.fill(0);
    const auto launch = [&](shmem_team_t team) {
        launch_rows({team, 1, 64, stream}, data.at<uint16_t>(2048), data.at<uint16_t>(), 1, 64, 1,
                    finished.at<uint64_t>());
    };
    launch(SHMEM_TEAM_SHARED);
    EXPECT(finished.read<uint64_t>()[0] == 64, "the machine's own team did not finish its row");
    settle();
    if (me == 0)
        launch(SHMEM_TEAM_WORLD);
    settle();
    if (me == 0)
        expect_report(take_reports(), SHMEM_TEAM_WORLD, SHMEMX_ERROR_UNSUPPORTED, {"spans machines"});
    leave_failed_world();
}

RESTARTING_CASE(machines, a_put_outside_every_allocation) {
    restart();
    need_machines();
    auto *word = reinterpret_cast<uint64_t *>(memory_until_restart(8));
    int remote = 0;
    while (is_local(remote))
        remote++;
    if (me == 0)
        set_signal(word + 4096, 1, remote, stream);
    settle();
    if (me == 0)
        expect_report(take_reports(), SHMEM_TEAM_WORLD, SHMEMX_ERROR_INVALID_ARGUMENT, {"no live allocation"});
    leave_failed_world();
}

TEST_CASE(machines, freeing_completes_puts) {
    need_machines();
    for (uint64_t round = 0; round < 10; round++) {
        {
            const Buffer old(Place::symmetric, 8);
            for (int pe = 0; pe < npes; pe++)
                set_signal(old.at<uint64_t>(), 7, pe, stream);
        }
        const Buffer fresh(Place::symmetric, 8);
        fresh.fill(0);
        settle();
        EXPECT(fresh.read<uint64_t>()[0] == 0, "a put arrived after its memory was freed");
    }
}

RESTARTING_CASE(machines, ucx_reaches_the_gpu_only_once_every_probe_has_worked) {
    const auto *transfers = static_cast<const std::atomic<int> *>(dlsym(RTLD_DEFAULT, "test_ucx_gpu_transfers"));
    if (!transfers || !spans_machines())
        skip("needs several machines, and test/net/ucx_with_cuda.c");
    const auto expect_path = [&](const char *wish, const char *fault, bool direct) {
        const bool hangs = std::string(fault) == "hangs";
        restart({{"SHMEMX_UCX_GPU", wish},
                 {"TEST_UCX_CUDA", me == 1 ? fault : ""},
                 {"SHMEMX_TIMEOUT", hangs ? "8" : "60"}});
        const int before = *transfers;
        for (const size_t bytes : {20001, 700001}) { // the first needs no rendezvous
            const Buffer box(Place::symmetric, bytes);
            const Bytes sent = noise(bytes, static_cast<uint64_t>(me));
            Bytes back(bytes);
            shmem_putmem(box.at(), sent.data(), bytes, next_pe());
            shmem_getmem(back.data(), box.at(), bytes, next_pe());
            settle();
            EXPECT_BYTES(back, sent, "what the get brought back");
            EXPECT_BYTES(box.read(), noise(bytes, static_cast<uint64_t>(previous_pe())), "the box");
        }
        EXPECT((*transfers > before) == (direct && !is_local(previous_pe())),
               "with '%s' and the fault '%s', UCX made %d transfers on the GPU", wish, fault, *transfers - before);
    };
    expect_path("on", "", true);
    expect_path("off", "", false);
    expect_path("auto", "", false); // over TCP
    for (const char *fault : {"fails", "loses-data", "hangs"})
        expect_path("on", fault, false);
}

// The thread that is in UCX holds the links, and waits for a cudaFree, which waits for the kernel.
RESTARTING_CASE(machines, a_kernel_times_out_while_ucx_is_held_up) {
    auto *must_wait = static_cast<std::atomic<bool> *>(dlsym(RTLD_DEFAULT, "test_ucx_must_wait"));
    const auto *waits = static_cast<const std::atomic<bool> *>(dlsym(RTLD_DEFAULT, "test_ucx_waits"));
    if (!must_wait && setting("SHMEMX_UCX_GPU") != "on")
        skip("needs SHMEMX_UCX_GPU=on, or test/net/ucx_with_cuda.c");
    restart({{"SHMEMX_UCX_GPU", "on"}});
    need_machines();
    const Bytes sent = noise(700001, 1); // long enough for UCX to fetch it
    auto *go = static_cast<uint64_t *>(shmem_calloc(1, sizeof(uint64_t)));
    std::optional<Buffer> spare(std::in_place, Place::ordinary, 4 << 20);
    char *box = memory_until_restart(sent.size());
    auto *never = reinterpret_cast<uint64_t *>(memory_until_restart(8));
    const int sender = first_pe_remote_from_0();
    if (me == sender) {
        shmem_signal_wait_until(go, SHMEM_CMP_EQ, 1);
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        shmem_putmem(box, sent.data(), sent.size(), 0);
    }
    if (me == 0) {
        SHMEMX_OK(shmemx_team_set_timeout(SHMEM_TEAM_WORLD, 1));
        if (must_wait)
            *must_wait = true;
        shmem_signal_set(go, 1, sender);
        while (waits && !*waits)
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        crowd_for_signal(never, 1, 1, 1, stream);
        spare.reset();
        CUDA_OK(cudaStreamSynchronize(stream));
        if (must_wait)
            *must_wait = false;
        expect_report(take_reports(), SHMEM_TEAM_WORLD, SHMEMX_ERROR_TIMEOUT, {"after 1 s"});
    }
    settle();
    if (me == sender) {
        while (!shmemx_team_status(SHMEM_TEAM_WORLD))
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        EXPECT(mentions(shmemx_last_error(), "after 1 s"), "%s", shmemx_last_error());
    }
    gather(0);
    leave_failed_world();
}
