// Sums in the NVSwitch: their results, when they are chosen, and the multicast objects that they need.
#include "failures.h"
#include "printed.h"
#ifdef ISOMEM_TEST_ON_SHIM
#include "shim_control.h"
#endif

#include <list>

using namespace test;

namespace nvls {
namespace {

constexpr auto NVLS = SHMEMX_ALGORITHM_NVLS;
constexpr Path zero_copy{NVLS}, staged{NVLS, Place::ordinary, Place::ordinary};

Settings with_nvls() { return {{"SHMEMX_NVLS", "1"}, {"SHMEMX_SCRATCH_SIZE", "4M"}}; }

// The call is only captured.
int plan(shmem_team_t team, char *buffer, size_t bytes, shmemx_algorithm_t algorithm, shmemx_algorithm_t *ran) {
    shmemx_options_t options = SHMEMX_OPTIONS_INITIALIZER;
    options.algorithm = algorithm;
    int code = SHMEMX_SUCCESS;
    const Graph unused(stream, [&] {
        code = shmemx_allreduce_ex(team, buffer, buffer, bytes / 4, SHMEMX_FLOAT32, SHMEMX_SUM, stream, &options, ran);
    });
    return code;
}

void restart_with_multicast() {
    restart(with_nvls());
    if (plan(SHMEM_TEAM_WORLD, Buffer(Place::ordinary, 16).at(), 16, NVLS, nullptr) == SHMEMX_SUCCESS)
        return;
    REQUIRE(setting("ISOMEM_SHIM_MULTICAST") != "1", "refused in spite of multicast: %s", shmemx_last_error());
    skip("needs multicast");
}

} // namespace

// It runs where there is multicast; anywhere else it must refuse, and say why.
RESTARTING_CASE(nvls, sums) {
    restart(with_nvls());
    Runner runner(12 << 20);
    const int code = runner.try_reduce(runner.place(Call(zero_copy, 1024)), stream);
    if (code != SHMEMX_SUCCESS) {
        EXPECT(code == SHMEMX_ERROR_UNSUPPORTED && mentions(shmemx_last_error(), "nvls"), "code %d: %s", code,
               shmemx_last_error());
        EXPECT(setting("ISOMEM_SHIM_MULTICAST") != "1", "refused in spite of multicast: %s", shmemx_last_error());
        runner.run(Call({}, 1024));
        return runner.finish();
    }
    for (const Path path : {zero_copy, staged, Path{NVLS, Place::symmetric, Place::ordinary}}) {
        for (const shmemx_dtype_t dtype : {SHMEMX_FLOAT16, SHMEMX_BFLOAT16, SHMEMX_FLOAT32}) {
            Call shifted(path, 4096, dtype), in_place(path, 40000, dtype);
            shifted.src_shift = 1;
            in_place.in_place = true;
            runner.burst({Call(path, 1, dtype), Call(path, 1024, dtype), shifted, in_place, Call({}, 77, dtype),
                          Call(path, 40001, dtype)});
        }
    }
    runner.run(Call(staged, 5 << 18));
    runner.finish();
    for (const Call &call : {Call(zero_copy, 64, SHMEMX_INT32), Call(zero_copy, 64, SHMEMX_FLOAT32, SHMEMX_MAX)})
        EXPECT(runner.try_reduce(runner.place(call), stream) == SHMEMX_ERROR_UNSUPPORTED, "nvls took %s of %s",
               shmemx_op_name(call.op), shmemx_dtype_name(call.dtype));
}

// Two channels go through several chunks each, and the last chunk ends anywhere.
RESTARTING_CASE(nvls, many_steps) {
    restart_with_multicast();
    Runner runner;
    const size_t chunk = 4 * 32 * 4 * static_cast<size_t>(npes);
    for (const size_t count : {5 * chunk, 6 * chunk + 1, 7 * chunk - 5, 16384 + 9 * chunk / 2}) {
        for (const bool is_odd : {false, true}) {
            Call call(staged, count);
            call.blocks = 1, call.threads = 64;
            call.in_place = is_odd, call.src_shift = is_odd;
            call.delay_ns = me == is_odd ? 100000 : 0;
            runner.run(call);
        }
    }
    runner.finish();
}

RESTARTING_CASE(nvls, chosen_where_it_wins) {
    restart_with_multicast();
    constexpr size_t large = 16 << 20;
    const Buffer symmetric(Place::symmetric, large + 16), ordinary(Place::ordinary, large);
    for (std::vector<int> pes = all_pes(); pes.size() >= 2; pes.pop_back()) {
        const Team team(pes);
        if (!team.has_me())
            continue;
        const Buffer own(Place::symmetric, large + 16, team.handle);
        const auto takes_nvls = [&](char *buffer, size_t bytes) {
            shmemx_algorithm_t ran = SHMEMX_ALGORITHM_AUTO;
            SHMEMX_OK(plan(team.handle, buffer, bytes, SHMEMX_ALGORITHM_AUTO, &ran));
            return ran == NVLS;
        };
        const bool wins = pes.size() >= 5;
        EXPECT(takes_nvls(own.at(), large) == wins && takes_nvls(ordinary.at(), large) == wins,
               "a long sum on %zu PEs takes the other algorithm", pes.size());
        EXPECT(!takes_nvls(own.at(), 1024), "a short sum on %zu PEs takes NVLS", pes.size());
        // NVLS would have to stage these, and twoshot does not.
        EXPECT(!takes_nvls(own.at(4), large), "a misaligned buffer on %zu PEs takes NVLS", pes.size());
        EXPECT(takes_nvls(symmetric.at(), large) == (wins && pes.size() == all_pes().size()),
               "the world's buffer on %zu PEs takes the other algorithm", pes.size());
    }
}

// More segments than a machine has multicast objects, and new memory at offsets that were bound before.
RESTARTING_CASE(nvls, many_allocations) {
    restart_with_multicast();
#ifdef ISOMEM_TEST_ON_SHIM
    const long objects = shim::call_count("cuMulticastCreate");
#endif
    std::list<Buffer> buffers;
    const std::string warnings = printed_by([&] {
        for (int count = 0; count < sized(140, 6); count++)
            buffers.emplace_back(Place::symmetric, 18 << 20);
    });
    EXPECT(warnings.empty(), "it printed: %s", warnings.c_str());
    for (int round = 0; round < 3; round++) {
        Runner runner(18 << 20);
        runner.run(Call(zero_copy, 4096));
        runner.finish();
        buffers.pop_back();
    }
#ifdef ISOMEM_TEST_ON_SHIM
    EXPECT(shim::call_count("cuMulticastCreate") == objects, "allocations took multicast objects");
#endif
}

#ifdef ISOMEM_TEST_ON_SHIM
RESTARTING_CASE(nvls, no_object_is_left) {
    restart_with_multicast();
    restart({}, Attach::no);
    const long objects = shim::live_objects();
    for (const char *name : {"cuMulticastCreate", "cuMulticastAddDevice", "cuMulticastBindAddr"}) {
        restart(with_nvls(), Attach::no);
        shim::fail_call(name, me == (mentions(name, "Create") ? 0 : npes - 1));
        const std::string warning = printed_by([] { SHMEMX_OK(shmemx_gpu_init()); });
        EXPECT(me == 0
                   ? mentions(warning, "does without NVLS") && mentions(warning, name) && !mentions(warning, "GPU heap")
                   : warning.empty(),
               "it printed: %s", warning.c_str());
        {
            Runner runner(1 << 16);
            expect_refusal(runner.try_reduce(runner.place(Call(zero_copy, 64)), stream), SHMEMX_ERROR_UNSUPPORTED,
                           "no multicast object");
            runner.run(Call({SHMEMX_ALGORITHM_TWOSHOT}, 1000));
            runner.finish();
            const Team later;
            runner.team = later.handle;
            runner.run(Call(staged, 1000));
            runner.finish();
        }
        restart({}, Attach::no);
        EXPECT(shim::live_objects() == objects, "%ld objects leaked after %s", shim::live_objects() - objects, name);
    }
}

RESTARTING_CASE(nvls, a_bind_fails) {
    restart_with_multicast();
    shim::fail_call("cuMulticastBindAddr", me == npes - 1);
    const std::string warning = printed_by([] {
        for (int round = 0; round < 2; round++) { // the second binds the same offset
            Runner runner(18 << 20);
            runner.run(Call(zero_copy, 4096));
            runner.finish();
        }
    });
    EXPECT(me == 0 ? mentions(warning, "have no multicast address") && warning.find('\n') == warning.size() - 1
                   : warning.empty(),
           "it printed: %s", warning.c_str());
}
#endif

} // namespace nvls
