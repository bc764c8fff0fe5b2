// Bad arguments, unequal sizes and missing partners, in messages.
#include "failures.h"
#include "patterns.h"
#include "traffic.h"

#include <chrono>
#include <thread>

namespace test::bad_messages {
namespace {

constexpr size_t long_bytes = sized(40 << 20, 3 << 19), room = 3 * long_bytes;
constexpr int invalid = SHMEMX_ERROR_INVALID_ARGUMENT;

// PEs that only heard of the failure may have a report too, or none yet.
void expect_report_on(bool is_here, const Team &team, int code, const std::vector<std::string> &words) {
    settle();
    const std::vector<Report> reports = take_reports();
    if (is_here)
        expect_report(reports, team.handle, code, words);
}

} // namespace

TEST_CASE(arguments, of_messages) {
    const Buffer memory(Place::ordinary, 8192);
    std::vector<char> pageable(64);
    const shmem_team_t world = SHMEM_TEAM_WORLD;
    char *const at = memory.at();
    memory.fill(1);
    expect_refusal(shmemx_send(SHMEM_TEAM_INVALID, at, 8, 0, stream), invalid, "team");
    expect_refusal(shmemx_send(world, nullptr, 8, 0, stream), invalid, "src is null");
    expect_refusal(shmemx_recv(world, pageable.data(), 8, 0, stream), invalid, "dest");
    expect_refusal(shmemx_recv(world, at, 8, npes, stream), invalid, format("pe is %d, allowed", npes).c_str());
    expect_refusal(shmemx_send(world, at, 8, -1, stream), invalid, "pe is -1");
    expect_refusal(shmemx_send(world, at, SIZE_MAX, 0, stream), invalid, "bytes is");
    const shmemx_message_t good = {at, 16, next_pe()}, pair[] = {{at + 64, 16, 0}, {at + 72, 16, 0}},
                           bad[] = {{at + 64, 8, 0}, {nullptr, 8, 0}};
    expect_refusal(shmemx_exchange(world, &good, 1, nullptr, 1, stream), invalid, "recvs is null");
    expect_refusal(shmemx_exchange(world, &good, SIZE_MAX, pair, 1, stream), invalid, "nsends is");
    expect_refusal(shmemx_exchange(world, &good, 1, bad, 2, stream), invalid, "recvs[1].buffer is null");
    expect_refusal(shmemx_exchange(world, &good, 1, pair, 2, stream), invalid, "overlap");
    expect_refusal(shmemx_exchange(world, pair, 1, pair + 1, 1, stream), invalid, "sends[0].buffer");
    const shmemx_message_options_t untagged = {0, 0, 0};
    expect_refusal(shmemx_exchange_ex(world, &good, 1, pair, 1, stream, &untagged), invalid, "size");
    SHMEMX_OK(shmemx_exchange(world, nullptr, 0, nullptr, 0, stream));
    settle();
    EXPECT_BYTES(memory.read(), Bytes(memory.bytes, 1), "the buffers");
    Traffic traffic(memory, ring_of(16));
    traffic.fill(1);
    traffic.exchange();
    traffic.check("after the refusals");
}

TEST_CASE(message_failures, unequal_sizes) {
    need_pes(2);
    const Buffer memory(Place::symmetric, room);
    const std::pair<size_t, size_t> sizes[] = {
        {8, 9}, {8, 0}, {0, 8}, {100, long_bytes}, {long_bytes, 100}, {long_bytes, long_bytes - 1}, {70000, 70016}};
    for (const auto &[sent, expected] : sizes) {
        const Team team;
        Traffic traffic(memory, {{npes - 1, 0, me ? sent : expected}}, team.handle);
        traffic.fill(1);
        traffic.one_by_one();
        expect_report_on(me == 0 || me == npes - 1, team, SHMEMX_ERROR_MISMATCH,
                         {format("PE %d sends %zu bytes to PE 0, which expects %zu", npes - 1, sent, expected)});
        traffic.check_untouched();
        if (me == 0)
            EXPECT(shmemx_recv(team.handle, memory.at(), 1, 1, stream) == SHMEMX_ERROR_MISMATCH,
                   "the error did not stick");
    }
    gather(0);
    take_reports();
}

TEST_CASE(message_failures, a_missing_partner) {
    need_pes(2);
    const Buffer memory(Place::symmetric, room);
    for (const size_t bytes : {size_t{8}, long_bytes}) {
        for (const bool sends : {false, true}) {
            const Team team;
            SHMEMX_OK(shmemx_team_set_timeout(team.handle, 0.3));
            Traffic traffic(memory, {{sends ? 0 : npes - 1, sends ? npes - 1 : 0, bytes}}, team.handle);
            traffic.fill(1);
            if (me == 0)
                traffic.one_by_one();
            expect_report_on(me == 0, team, SHMEMX_ERROR_TIMEOUT,
                             {sends ? "shmemx_send" : "shmemx_recv", "0.3 s", format("%zu bytes", bytes),
                              format("missing PE %d, which is to %s", npes - 1, sends ? "receive" : "send")});
            traffic.check_untouched();
        }
    }
    gather(0);
    take_reports();
}

// A send to oneself waits for no receive if it fits the inbox, whatever went through that before.
TEST_CASE(message_failures, only_a_full_inbox_holds_a_send_to_oneself) {
    need_pes(2); // or the inbox would hold the longest message
    const Buffer memory(Place::ordinary, room);
    const auto passes = [&](const Team &team, size_t bytes) {
        (void)shmemx_send(team.handle, memory.at(), bytes, 0, stream);
        (void)shmemx_recv(team.handle, memory.at(long_bytes), bytes, 0, stream);
        CUDA_OK(cudaStreamSynchronize(stream));
        return shmemx_team_status(team.handle) == SHMEMX_SUCCESS;
    };
    const Team first, second;
    if (me == 0) {
        size_t fitting = 1 << 16;
        SHMEMX_OK(shmemx_team_set_timeout(first.handle, 0.3));
        while (fitting + fitting / 2 <= long_bytes && passes(first, fitting + fitting / 2))
            fitting += fitting / 2;
        expect_report(take_reports(), first.handle, SHMEMX_ERROR_TIMEOUT, {"missing PE 0, which is to receive"});
        EXPECT(passes(second, 8) && passes(second, fitting), "%zu bytes no longer fit", fitting);
    }
    gather(0);
    for (int polls = 0; me && take_reports().empty() && polls < 1000; polls++) // until the watcher has heard of it
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

// The receive ends on an error that only the hosts know of, and the sender's kernel comes after that.
TEST_CASE(message_failures, a_late_sender_writes_nothing) {
    need_pes(2);
    const Buffer memory(Place::symmetric, room);
    const Team team;
    Traffic traffic(memory, {{npes - 1, 0, long_bytes}}, team.handle);
    traffic.fill(1);
    settle();
    if (me == npes - 1)
        delay_stream(1000000000, stream);
    traffic.one_by_one();
    if (me == 0) {
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        char bytes[3] = {};
        const shmemx_message_t send = {bytes, 1, 0}, recv = {bytes + 1, 2, 0};
        EXPECT(shmemx_exchange(team.handle, &send, 1, &recv, 1, SHMEMX_STREAM_HOST) == SHMEMX_ERROR_MISMATCH,
               "no error");
    }
    expect_report_on(me == 0 || me == npes - 1, team, SHMEMX_ERROR_MISMATCH, {"which expects 2"});
    traffic.check_untouched();
    gather(0);
    take_reports();
}

} // namespace test::bad_messages
