// A program's own collective, beside the library's.
#include "failures.h"
#include "own_collective.h"

using namespace test;

namespace {

constexpr shmemx_algorithm_t scan_forms[] = {SHMEMX_ALGORITHM_LAMPORT, SHMEMX_ALGORITHM_BULK};

int try_prepare(shmem_team_t team, const shmemx_signature_t &signature, shmemx_algorithm_t form, Scan &scan) {
    shmemx_options_t options = SHMEMX_OPTIONS_INITIALIZER;
    options.algorithm = form;
    return shmemx_prepare(team, &signature, scan.bytes, &options, &scan.launch);
}

Scan prepared_scan(shmem_team_t team, void *data, size_t count, shmemx_algorithm_t form, const char *name = "scan",
                   float weight = 0.5F) {
    if (spans_machines(team))
        skip("it needs a team on one machine");
    Scan scan = {data, data, 4 * count, false, {}};
    SHMEMX_OK(try_prepare(
        team,
        {name,
         {shmemx_integer_argument("nelems", static_cast<int64_t>(count)), shmemx_float_argument("weight", weight)}},
        form, scan));
    return scan;
}

// Calls that each read what the last wrote, in place: a scan of each form, with an allreduce after it.
class ScanChain {
  public:
    ScanChain(shmem_team_t team, size_t count) : team(team), count(count), data(Place::ordinary, 4 * count + 4) {
        for (size_t rank = 0; rank < model.size(); rank++)
            for (size_t i = 0; i < count; i++)
                model[rank].push_back(static_cast<uint32_t>(scramble(rank, i)));
        CUDA_OK(cudaMemcpy(start(), own().data(), 4 * count, cudaMemcpyDefault));
        CUDA_OK(cudaDeviceSynchronize());
    }

    void enqueue(Launched how, cudaStream_t of_scans, cudaStream_t of_sums) const {
        for (const shmemx_algorithm_t form : scan_forms) {
            SHMEMX_OK(launch_scan(prepared_scan(team, start(), count, form), how, of_scans));
            SHMEMX_OK(shmemx_allreduce(team, start(), start(), count, SHMEMX_UINT32, SHMEMX_SUM, of_sums));
        }
        SHMEMX_OK(launch_scan(prepared_scan(team, start(), count, SHMEMX_ALGORITHM_AUTO), how, of_scans));
    }

    void check(int rounds, const char *what) {
        for (int call = 0; call < 5 * rounds; call++) {
            for (size_t rank = 1; rank < model.size(); rank++)
                std::transform(model[rank].begin(), model[rank].end(), model[rank - 1].begin(), model[rank].begin(),
                               std::plus<>());
            if (call % 5 % 2)
                std::fill(model.begin(), model.end() - 1, model.back());
        }
        CUDA_OK(cudaDeviceSynchronize());
        const std::vector<uint32_t> found = data.read<uint32_t>();
        EXPECT(std::equal(own().begin(), own().end(), found.begin() + 1), "wrong %s, with %zu elements", what, count);
    }

  private:
    char *start() const { return data.at(4); } // not aligned to a vector
    const std::vector<uint32_t> &own() const { return model[static_cast<size_t>(shmem_team_my_pe(team))]; }

    shmem_team_t team;
    size_t count;
    Buffer data;
    std::vector<std::vector<uint32_t>> model{static_cast<size_t>(shmem_team_n_pes(team))};
};

void expect_scan_report(const Team &team, int code, const std::vector<std::string> &words) {
    settle();
    expect_report(take_reports(), team.handle, code, words);
}

} // namespace

TEST_CASE(protocol, in_turn_with_the_librarys_calls) {
    const Stream other;
    for (const size_t count : {size_t{1}, sized<size_t>(8001, 1001)}) {
        ScanChain chain(SHMEM_TEAM_WORLD, count);
        chain.enqueue(Launched::plainly, stream, stream);
        chain.check(1, "after plain launches");
        chain.enqueue(Launched::by_the_library, other.handle, stream);
        chain.check(1, "in two streams");
    }
}

TEST_CASE(protocol, graphs) {
    for (const Launched how : {Launched::plainly, Launched::by_the_library}) {
        ScanChain chain(SHMEM_TEAM_WORLD, 333);
        const Graph graph(stream, [&] { chain.enqueue(how, stream, stream); });
        graph.replay(stream);
        chain.enqueue(how, stream, stream);
        graph.replay(stream);
        chain.check(3, "after replays");
    }
}

TEST_CASE(protocol, teams) {
    need_pes(2);
    if (spans_machines())
        skip("it needs a team on one machine");
    const Team part({npes - 1, 0}), alone(all_pes(), Alone{});
    for (const Team *team : {&part, &alone})
        if (team->has_me()) {
            ScanChain chain(team->handle, 100);
            chain.enqueue(Launched::by_the_library, stream, stream);
            chain.check(1, "on a team");
        }
}

TEST_CASE(protocol, mismatches) {
    need_pes(2);
    const Buffer data(Place::ordinary, 4096);
    // PE 0 makes the first call, and the others the second.
    const auto expect = [&](const auto &second, const std::vector<std::string> &words) {
        for (const shmemx_algorithm_t form : scan_forms) {
            const Team team;
            const Scan first = prepared_scan(team.handle, data.at(), 100, form);
            const std::function<int()> other = second(team.handle, form);
            gather(0); // a team that has failed prepares nothing
            const int code = me ? other() : launch_scan(first, Launched::plainly, stream);
            EXPECT(code == SHMEMX_SUCCESS || code == SHMEMX_ERROR_MISMATCH, "%s", shmemx_last_error());
            expect_scan_report(team, SHMEMX_ERROR_MISMATCH, words);
        }
    };
    const auto scan_with = [&](size_t count, const char *name, float weight) {
        return [=, &data](shmem_team_t team, shmemx_algorithm_t form) {
            const Scan scan = prepared_scan(team, data.at(), count, form, name, weight);
            return [=] { return launch_scan(scan, Launched::by_the_library, stream); };
        };
    };
    expect(scan_with(101, "scan", 0.5F), {", in nelems", "has scan(nelems 100, weight 0.5, ", "has scan(nelems 101, "});
    expect(scan_with(100, "scan", 2), {", in weight:", "weight 2, "});
    expect(scan_with(100, "prefix", 0.5F), {"has scan(nelems 100", "has prefix(nelems 100"});
    expect(
        [&](shmem_team_t team, shmemx_algorithm_t) {
            return [=, &data] {
                return shmemx_allreduce(team, data.at(), data.at(), 100, SHMEMX_UINT32, SHMEMX_SUM, stream);
            };
        },
        {"has scan(nelems 100", "has shmemx_allreduce(nelems 100"});
}

TEST_CASE(protocol, a_pe_stays_away) {
    need_pes(2);
    const Buffer data(Place::ordinary, 4096);
    for (const shmemx_algorithm_t form : scan_forms) {
        {
            const Team team;
            const Scan scan = prepared_scan(team.handle, data.at(), 100, form);
            SHMEMX_OK(shmemx_team_set_timeout(team.handle, 0.2));
            gather(0);
            if (me == 0) {
                SHMEMX_OK(launch_scan(scan, Launched::plainly, stream));
                CUDA_OK(cudaStreamSynchronize(stream));
                expect_report(take_reports(), team.handle, SHMEMX_ERROR_TIMEOUT,
                              {": scan: timeout", "scan(nelems 100, ", "missing PE 1"});
                expect_refusal(launch_scan(scan, Launched::by_the_library, stream), SHMEMX_ERROR_TIMEOUT, "scan");
            }
            gather(0);
        }
        take_reports(); // the others may have heard of it
    }
}

TEST_CASE(protocol, rejected_input) {
    const Buffer data(Place::ordinary, 4096);
    const Team team;
    Scan scan = prepared_scan(team.handle, data.at(), 100, SHMEMX_ALGORITHM_LAMPORT);
    scan.rejects = me == 0;
    gather(0); // a team that has failed prepares nothing
    SHMEMX_OK(launch_scan(scan, Launched::plainly, stream));
    expect_scan_report(team, SHMEMX_ERROR_INVALID_ARGUMENT,
                       {"scan: its kernel rejects the input of PE 0", ": 1, -2, 3, 4"});
}

TEST_CASE(protocol, bad_arguments) {
    const Buffer data(Place::ordinary, 4096), symmetric(Place::symmetric, 4096);
    Scan scan = prepared_scan(SHMEM_TEAM_WORLD, data.at(), 100, SHMEMX_ALGORITHM_AUTO);
    expect_refusal(launch_scan(scan, Launched::by_the_library, SHMEMX_STREAM_HOST), SHMEMX_ERROR_UNSUPPORTED,
                   "a CUDA stream");
    const auto refused = [&](const shmemx_signature_t &signature, const char *words,
                             int code = SHMEMX_ERROR_INVALID_ARGUMENT,
                             shmemx_algorithm_t form = SHMEMX_ALGORITHM_AUTO) {
        expect_refusal(try_prepare(SHMEM_TEAM_WORLD, signature, form, scan), code, words);
    };
    refused({nullptr, {}}, "signature->name");
    refused({std::string(56, 'x').c_str(), {}}, "allowed 1..55 characters");
    refused({"scan", {shmemx_integer_argument(nullptr, 1)}}, "label");
    refused({"scan", {shmemx_symmetric_argument("src", data.at(), 16)}}, "not symmetric");
    refused({"scan", {shmemx_symmetric_argument("src", symmetric.at(4), 16)}}, "aligned");
    refused({"scan", {}}, "auto, lamport or bulk", SHMEMX_ERROR_UNSUPPORTED, SHMEMX_ALGORITHM_TWOSHOT);
    scan.bytes = size_t{1} << 40;
    refused({"scan", {}}, "in packets", SHMEMX_ERROR_UNSUPPORTED, SHMEMX_ALGORITHM_LAMPORT);
    expect_refusal(launch_scan(scan, Launched::by_the_library, stream), SHMEMX_ERROR_INVALID_ARGUMENT,
                   "shmemx_prepare");
}

TEST_CASE(protocol, across_machines) {
    if (!spans_machines())
        skip("it needs several machines");
    Scan scan = {};
    expect_refusal(try_prepare(SHMEM_TEAM_WORLD, {"scan", {}}, SHMEMX_ALGORITHM_AUTO, scan), SHMEMX_ERROR_UNSUPPORTED,
                   "spans machines");
    ScanChain chain(SHMEM_TEAM_SHARED, 100);
    chain.enqueue(Launched::by_the_library, stream, stream);
    chain.check(1, "on this machine's team");
}
