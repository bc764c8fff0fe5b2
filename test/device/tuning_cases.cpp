// shmemx_tune, and what a team does with tuning files.
#include "exchanger.h"
#include "failures.h"
#ifdef ISOMEM_TEST_ON_SHIM
#include "shim_control.h"
#endif

#include <cmath>
#include <cstdio>
#include <cstring>
#include <unistd.h>

using namespace test;

namespace tuning {

namespace {

constexpr size_t SIZE = 2048;
constexpr auto LAMPORT = SHMEMX_ALGORITHM_LAMPORT, ONESHOT = SHMEMX_ALGORITHM_ONESHOT;
constexpr auto TWOSHOT = SHMEMX_ALGORITHM_TWOSHOT, TWOSHOT_PACKET = SHMEMX_ALGORITHM_TWOSHOT_PACKET;
constexpr Path symmetric = {}, ordinary = {SHMEMX_ALGORITHM_AUTO, Place::ordinary, Place::ordinary};

// A file of this PE's own.
class File : NoCopy {
  public:
    File() {
        const int descriptor = mkstemp(name.data());
        REQUIRE(descriptor >= 0 && close(descriptor) == 0, "mkstemp failed");
    }
    ~File() { (void)std::remove(name.c_str()); }

    void write(const std::string &text) const {
        FILE *out = std::fopen(name.c_str(), "w");
        REQUIRE(out && std::fputs(text.c_str(), out) >= 0 && std::fclose(out) == 0, "cannot write %s", name.c_str());
    }

    std::string read() const {
        std::string text(1 << 16, '\0');
        FILE *in = std::fopen(name.c_str(), "r");
        REQUIRE(in, "cannot read %s", name.c_str());
        text.resize(std::fread(text.data(), 1, text.size(), in));
        (void)std::fclose(in);
        return text;
    }

    std::string name = (setting("TMPDIR").empty() ? "/tmp" : setting("TMPDIR")) + "/isomem-tuning-XXXXXX";
};

shmemx_tune_options_t one_size(const char *file = "none") {
    shmemx_tune_options_t options = SHMEMX_TUNE_OPTIONS_INITIALIZER;
    options.collectives = SHMEMX_TUNE_ALLREDUCE;
    options.dtypes = 1U << SHMEMX_FLOAT32;
    options.buffers = SHMEMX_TUNE_SYMMETRIC;
    options.min_bytes = options.max_bytes = SIZE;
    options.seconds = INFINITY;
    options.file = file;
    return options;
}

// The lines of a file for this job, up to its first row. The tuner knows the key, and its first PE saves it.
std::string heading() {
    static std::string lines;
    if (!lines.empty())
        return lines;
    restart();
    const File file;
    shmemx_tune_options_t options = one_size(file.name.c_str());
    options.collectives = SHMEMX_TUNE_ALLGATHER;
    SHMEMX_OK(shmemx_tune(SHMEM_TEAM_WORLD, &options));
    char *shared = static_cast<char *>(shmem_calloc(1024, 1));
    REQUIRE(shared, "%s", shmemx_last_error());
    const std::string text = file.read();
    text.copy(shared, std::min<size_t>(text.find('#'), 1023));
    shmem_barrier_all();
    lines = static_cast<const char *>(shmem_ptr(shared, 0));
    shmem_free(shared);
    return lines;
}

// Returns what this PE printed while it attached.
std::string restart_with(const File &file, Settings settings = {}) {
    settings["SHMEMX_TUNING_FILE"] = file.name;
    restart(settings, Attach::no);
    const File errors;
    FILE *out = std::fopen(errors.name.c_str(), "w");
    const int kept = dup(STDERR_FILENO);
    REQUIRE(out && kept >= 0 && dup2(fileno(out), STDERR_FILENO) >= 0, "cannot redirect");
    const int code = shmemx_gpu_init();
    REQUIRE(dup2(kept, STDERR_FILENO) >= 0 && close(kept) == 0 && std::fclose(out) == 0, "cannot restore");
    SHMEMX_OK(code);
    return errors.read();
}

// What runs for an allreduce of so many bytes, whose result is checked.
shmemx_algorithm_t choice(Runner &runner, size_t bytes, Path path = symmetric, shmemx_dtype_t dtype = SHMEMX_FLOAT32,
                          shmemx_op_t op = SHMEMX_SUM, int blocks = 0) {
    runner.reuse_buffers();
    Trial trial = runner.place(Call(path, bytes / shmemx_dtype_size(dtype), dtype, op));
    runner.fill(trial);
    shmemx_options_t options = SHMEMX_OPTIONS_INITIALIZER;
    options.blocks = blocks;
    shmemx_algorithm_t ran = SHMEMX_ALGORITHM_AUTO;
    SHMEMX_OK(
        shmemx_allreduce_ex(runner.team, trial.dest, trial.src, trial.call.count, dtype, op, stream, &options, &ran));
    runner.check(trial);
    runner.finish();
    return ran;
}

std::string row(const char *sizes_and_choice) {
    return format("allreduce sum float32 symmetric %s\n", sizes_and_choice);
}

} // namespace

RESTARTING_CASE(tuning, a_row_applies_to_its_calls_alone) {
    const File file;
    file.write(heading() + row("1K 2K twoshot-packet 1 96") + row("2K 3K oneshot auto auto") + "end\n");
    EXPECT(!mentions(restart_with(file), "tuning"), "a good file got a warning");
    {
        Runner runner(1 << 16);
        for (const auto &[bytes, expected] : std::map<size_t, shmemx_algorithm_t>{
                 {1024, LAMPORT}, {1028, TWOSHOT_PACKET}, {2048, TWOSHOT_PACKET}, {2052, ONESHOT}, {3076, LAMPORT}})
            EXPECT(choice(runner, bytes) == expected, "%zu bytes did not take algorithm %d", bytes, expected);
        EXPECT(choice(runner, SIZE, ordinary) == LAMPORT, "the row applied to other buffers");
        EXPECT(choice(runner, SIZE, symmetric, SHMEMX_INT32) == LAMPORT, "the row applied to another type");
        EXPECT(choice(runner, SIZE, symmetric, SHMEMX_FLOAT32, SHMEMX_MAX) == LAMPORT, "the row applied to a maximum");
        EXPECT(choice(runner, SIZE, symmetric, SHMEMX_FLOAT32, SHMEMX_SUM, 1) == LAMPORT, "the options did not win");
        const Team later, alone({0});
        Runner on_later(1 << 16, later.handle);
        EXPECT(choice(on_later, SIZE) == TWOSHOT_PACKET, "a later team of the same shape is not tuned");
        Runner on_alone(1 << 16, alone.has_me() ? alone.handle : SHMEM_TEAM_WORLD);
        EXPECT(npes == 1 || !alone.has_me() || choice(on_alone, SIZE) == LAMPORT, "a smaller team took the table");
    }
    restart_with(file, {{"SHMEMX_ALGORITHM", "twoshot"}});
    Runner runner(1 << 16);
    EXPECT(choice(runner, SIZE) == TWOSHOT, "SHMEMX_ALGORITHM did not win");
    EXPECT(shmemx_tune(SHMEM_TEAM_WORLD, nullptr) == SHMEMX_ERROR_UNSUPPORTED, "tuned under SHMEMX_ALGORITHM");
}

// A grid that did not fit would hang.
RESTARTING_CASE(tuning, an_edited_grid_is_cut_to_what_is_resident) {
    const File file;
    std::string text = heading();
    for (const char *buffers : {"symmetric", "ordinary"})
        for (const char *calls : {"allreduce sum float32", "reduce-scatter sum float32", "allgather - -"})
            text += format("%s %s 0 8K %s 256 512\n%s %s 8K 1T lamport 256 512\n", calls, buffers,
                           mentions(calls, "allreduce") ? "twoshot" : "bulk", calls, buffers);
    file.write(text + "end\n");
    restart_with(file);
    Exchanger exchanger;
    for (const Kind kind : {Kind::allreduce, Kind::reduce_scatter, Kind::allgather})
        for (const Path path : {symmetric, ordinary})
            exchanger.burst({Exchange(kind, path, 60), Exchange(kind, path, 9001)});
    exchanger.finish();
    const Buffer whole(Place::symmetric, 64 * static_cast<size_t>(npes)), part(Place::symmetric, 64);
    shmemx_algorithm_t gathered = LAMPORT, scattered = LAMPORT;
    SHMEMX_OK(shmemx_allgather_ex(SHMEM_TEAM_WORLD, whole.at(), part.at(), 64, stream, nullptr, &gathered));
    SHMEMX_OK(shmemx_reduce_scatter_ex(SHMEM_TEAM_WORLD, part.at(), whole.at(), 16, SHMEMX_FLOAT32, SHMEMX_SUM, stream,
                                       nullptr, &scattered));
    EXPECT(gathered == SHMEMX_ALGORITHM_BULK && scattered == SHMEMX_ALGORITHM_BULK, "the rows were not used");
}

RESTARTING_CASE(tuning, pes_with_different_files) {
    need_pes(4);
    const File file;
    const std::string start = heading();
    std::string many; // more than one batch of the broadcast
    for (int i = 0; i < 20; i++)
        many += row(format("%d %d twoshot auto auto", 16 * i, 16 * i + 16).c_str());
    const std::string valid = start + many + row("1K 4K oneshot 2 64") + "end\n";
    const std::string conflicting = start + row("1K 4K twoshot-packet 1 128") + "end\n";
    for (const int turn : {0, 2}) {
        const int role = (me + turn) % 4, first_valid = turn;
        file.write(role == 0 ? valid : role == 1 ? conflicting : valid.substr(0, valid.size() - 4));
        REQUIRE(role != 3 || std::remove(file.name.c_str()) == 0, "cannot remove the file");
        const std::string warning = restart_with(file);
        const char *causes[] = {"", "differs from that of PE", "line 26: the file is cut short", "No such file"};
        EXPECT(role && me < 4 ? mentions(warning, causes[role]) && mentions(warning, pe_name(first_valid))
                              : !mentions(warning, "tuning"),
               "role %d was told: %s", role, warning.c_str());
        Runner runner(1 << 16);
        EXPECT(choice(runner, SIZE) == ONESHOT && choice(runner, 320) == TWOSHOT, "not the first valid table");
        if (turn == 0)
            continue;
        const shmemx_tune_options_t options = one_size(nullptr);
        SHMEMX_OK(shmemx_tune(SHMEM_TEAM_WORLD, &options));
        EXPECT(same_everywhere(choice(runner, SIZE)), "the PEs differ after tuning");
        EXPECT(choice(runner, 1536) == ONESHOT && choice(runner, 2052) == ONESHOT, "sizes beside it have changed");
        EXPECT(me != 0 || std::remove((file.name + ".damaged-1").c_str()) == 0, "the damaged file was not kept");
    }
}

RESTARTING_CASE(tuning, a_file_for_other_hardware) {
    const File file;
    std::string text = heading() + row("0 1T oneshot auto auto") + "end\n";
    file.write(text.insert(text.find("gpu ") + 4, "Another"));
    const std::string warning = restart_with(file);
    EXPECT(me != 0 || (mentions(warning, "line 3: gpu is \"Another") && mentions(warning, "built-in rule applies") &&
                       warning.find("tuning file") == warning.rfind("tuning file")),
           "the warning is: %s", warning.c_str());
    Runner runner(1 << 16);
    EXPECT(choice(runner, SIZE) == LAMPORT, "the table was used");
}

RESTARTING_CASE(tuning, results_and_graphs_outlast_it) {
    restart({}, Attach::no);
    shmemx_tune_options_t options = one_size();
    std::vector<size_t> steps;
    options.collectives = sized(0U, SHMEMX_TUNE_REDUCE_SCATTER);
    options.buffers = sized(0U, SHMEMX_TUNE_ORDINARY);
    options.max_bytes = sized<size_t>(1 << 20, 2500);
    options.context = &steps;
    options.progress = [](size_t done, size_t total, void *context) {
        static_cast<std::vector<size_t> *>(context)->push_back(total - done);
    };
    SHMEMX_OK(shmemx_tune(SHMEM_TEAM_WORLD, &options));
    EXPECT(steps.size() == sized(19 * 8 + 1U, 3U) && steps[0] == steps.size() - 1 && steps.back() == 0, "no progress");
    Exchanger exchanger;
    Staged staged = exchanger.place(Exchange(Kind::allreduce, symmetric, SIZE / 4));
    const Graph earlier(stream, [&] { exchanger.call(staged, stream); });
    options = one_size();
    SHMEMX_OK(shmemx_tune(SHMEM_TEAM_WORLD, &options));
    exchanger.fill(staged);
    earlier.replay(stream);
    exchanger.check(staged);
    for (const Kind kind : {Kind::allreduce, Kind::reduce_scatter, Kind::allgather})
        for (size_t count = 128; count < sized<size_t>(1 << 17, 600); count += count / 2 + 1)
            exchanger.burst({Exchange(kind, symmetric, count), Exchange(kind, ordinary, count)});
    exchanger.finish();
}

RESTARTING_CASE(tuning, bad_options) {
    need_pes(2);
    restart();
    const auto expect_refusal = [](int code, const char *message, void (*spoil)(shmemx_tune_options_t &)) {
        shmemx_tune_options_t options = one_size();
        if (me == npes - 1 || code == SHMEMX_ERROR_OUT_OF_MEMORY)
            spoil(options);
        const int found = shmemx_tune(SHMEM_TEAM_WORLD, &options);
        EXPECT(found == code && mentions(shmemx_last_error(), message), "%s: %s", message, shmemx_last_error());
    };
    const int invalid = SHMEMX_ERROR_INVALID_ARGUMENT;
    expect_refusal(invalid, "options.size is 0", [](auto &options) { options.size = 0; });
    expect_refusal(invalid, "options.dtypes is 0x1000", [](auto &options) { options.dtypes = 1 << 12; });
    expect_refusal(invalid, "options.min_bytes is 4096", [](auto &options) { options.min_bytes = 4096; });
    expect_refusal(invalid, "options.seconds is -1", [](auto &options) { options.seconds = -1; });
    expect_refusal(SHMEMX_ERROR_OUT_OF_MEMORY, "lower the largest size",
                   [](auto &options) { options.max_bytes = size_t{1} << 40; });
    EXPECT(shmemx_tune(SHMEM_TEAM_INVALID, nullptr) == invalid, "no team was tuned");
    expect_refusal(SHMEMX_ERROR_MISMATCH, "max_bytes amounts to 2048 on PE 0 and 4096 on PE",
                   [](auto &options) { options.max_bytes = 4096; });
    leave_failed_world();
}

RESTARTING_CASE(tuning_across_machines, only_within_each) {
    restart();
    if (shmem_team_n_pes(SHMEM_TEAM_SHARED) == npes)
        skip("needs several machines");
    shmemx_tune_options_t options = one_size();
    options.collectives = SHMEMX_TUNE_ALLGATHER;
    EXPECT(shmemx_tune(SHMEM_TEAM_WORLD, &options) == SHMEMX_ERROR_UNSUPPORTED &&
               mentions(shmemx_last_error(), "spans machines"),
           "the world was not refused: %s", shmemx_last_error());
    SHMEMX_OK(shmemx_tune(SHMEM_TEAM_SHARED, &options));
}

#ifdef ISOMEM_TEST_ON_SHIM
namespace {

unsigned last_blocks, last_threads;

// Oneshot is the fastest on all PEs but the last, where it is the slowest. Twoshot-packet is second on all.
double uneven_time(const char *name, unsigned blocks, unsigned threads) {
    last_blocks = blocks, last_threads = threads;
    const double grid = (blocks == 2 ? 0 : 0.1) + (threads == 128 ? 0 : 0.1);
    return grid + (mentions(name, "oneshot") ? (me == npes - 1 ? 9 : 1) : mentions(name, "twoshot_packet") ? 2 : 5);
}

} // namespace

RESTARTING_CASE(tuning, the_slowest_pe_decides) {
    need_pes(2);
    const File file;
    restart();
    shim::set_kernel_time(uneven_time);
    const shmemx_tune_options_t options = one_size(file.name.c_str());
    SHMEMX_OK(shmemx_tune(SHMEM_TEAM_WORLD, &options));
    for (const char *when : {"after tuning", "in the next job"}) {
        {
            const Buffer buffer(Place::symmetric, SIZE);
            shmemx_algorithm_t ran = LAMPORT;
            SHMEMX_OK(shmemx_allreduce_ex(SHMEM_TEAM_WORLD, buffer.at(), buffer.at(), SIZE / 4, SHMEMX_FLOAT32,
                                          SHMEMX_SUM, stream, nullptr, &ran));
            EXPECT(ran == TWOSHOT_PACKET && last_blocks == 2 && last_threads == 128, "%s: algorithm %d on %u by %u",
                   when, ran, last_blocks, last_threads);
        }
        restart_with(file);
    }
    shim::set_kernel_time(nullptr);
}

RESTARTING_CASE(tuning, the_driver_fails) {
    restart();
    const long objects = shim::live_objects();
    shmemx_tune_options_t options = one_size();
    options.buffers = SHMEMX_TUNE_ORDINARY;
    for (const char *name :
         {"cuStreamCreate", "cuEventCreate", "cuMemAlloc", "cuStreamBeginCapture", "cuLaunchKernelEx",
          "cuStreamEndCapture", "cuGraphInstantiateWithFlags", "cuEventElapsedTime"}) {
        shim::fail_call(name, me == npes - 1);
        EXPECT(shmemx_tune(SHMEM_TEAM_WORLD, &options) && mentions(shmemx_last_error(), name), "after a failed %s: %s",
               name, shmemx_last_error());
        EXPECT(shim::live_objects() == objects, "a failed %s leaks", name);
    }
    {
        Runner runner(1 << 16);
        Trial trial = runner.place(Call({}, 100));
        runner.fill(trial);
        Graph(stream, [&] { runner.reduce(trial, stream); }).replay(stream);
        runner.check(trial);
        runner.finish();
    }
    shim::fail_call("cuGraphLaunch", me == npes - 1);
    EXPECT(shmemx_tune(SHMEM_TEAM_WORLD, &options), "a failed replay went unnoticed");
    leave_failed_world();
}

RESTARTING_CASE(tuning, nvls_stays) {
    if (setting("ISOMEM_SHIM_MULTICAST") != "1")
        skip("needs multicast");
    need_pes(5);
    const File file;
    const size_t large = 800 << 10;
    file.write(heading() + row("0 1T twoshot auto auto") + "end\n");
    restart_with(file, {{"SHMEMX_NVLS", "1"}});
    shmemx_tune_options_t options = one_size();
    options.min_bytes = options.max_bytes = 4 * large;
    const long replays = shim::call_count("cuGraphLaunch");
    SHMEMX_OK(shmemx_tune(SHMEM_TEAM_WORLD, &options));
    EXPECT(shim::call_count("cuGraphLaunch") == replays, "a size of NVLS was timed");
    const Buffer buffer(Place::symmetric, large);
    shmemx_algorithm_t ran = LAMPORT;
    const Graph unused(stream, [&] {
        SHMEMX_OK(shmemx_allreduce_ex(SHMEM_TEAM_WORLD, buffer.at(), buffer.at(), large / 4, SHMEMX_FLOAT32, SHMEMX_SUM,
                                      stream, nullptr, &ran));
    });
    EXPECT(ran == SHMEMX_ALGORITHM_NVLS, "a row took the place of NVLS");
}
#endif

} // namespace tuning
