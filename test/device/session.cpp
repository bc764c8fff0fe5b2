#include "session.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace test {

int me, npes;
cudaStream_t stream;
Settings job_settings;

namespace {

// In the host heap, one for each sender. A PE is at most one round ahead of another, so two values are enough.
struct Board {
    uint64_t round;
    uint64_t values[2];
};

Board *boards;
bool attached, spoilt;
Settings applied;
std::map<std::string, std::optional<std::string>> inherited;
std::mutex reports_mutex;
std::vector<Report> reports;

// Slow, so that a call or a kernel that goes on before the handler has returned is caught every time.
void record(int code, shmem_team_t team, const char *message, void *) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const std::lock_guard<std::mutex> lock(reports_mutex);
    reports.push_back({code, team, message});
}

void apply(const Settings &settings) {
    for (const auto &[name, value] : inherited)
        REQUIRE((value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str())) == 0, "setenv failed");
    for (const auto &[name, value] : settings) {
        const char *before = std::getenv(name.c_str());
        inherited.emplace(name, before ? std::optional<std::string>(before) : std::nullopt);
        REQUIRE(setenv(name.c_str(), value.c_str(), 1) == 0, "setenv failed");
    }
    applied = settings;
}

void start(Settings settings) {
    settings.insert(job_settings.begin(), job_settings.end());
    apply(settings);
    SHMEMX_OK(shmemx_set_error_handler(record, nullptr));
    shmem_init();
    me = shmem_my_pe();
    npes = shmem_n_pes();
    boards = static_cast<Board *>(shmem_calloc(static_cast<size_t>(npes), sizeof(Board)));
    REQUIRE(boards, "%s", shmemx_last_error());
    attached = spoilt = false;
    if (stream || shmemx_gpu_device() < 0)
        return;
    CUDA_OK(cudaSetDevice(shmemx_gpu_device()));
    CUDA_OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
}

void attach_gpu() {
    SHMEMX_OK(shmemx_gpu_init());
    attached = true;
}

} // namespace

void start_first_session() { start({}); }
void spoil_session() { spoilt = true; }

void end_session() {
    gather(0); // nobody writes to this PE's boards after this
    shmem_finalize();
}

void restart(const Settings &settings, Attach attach) {
    end_session();
    start(settings);
    spoilt = attach == Attach::no;
    if (attach == Attach::yes)
        attach_gpu();
    gather(0); // every PE has started before a case makes the world fail
}

void while_finalized(void (*between)()) {
    end_session();
    between();
    start({});
}

void ensure_shared_session() {
    if (spoilt || applied != job_settings)
        restart();
    else if (!attached)
        attach_gpu();
}

std::string setting(const char *name) {
    const char *value = std::getenv(name);
    return value ? value : "";
}

std::vector<int> machines_of(shmem_team_t team) {
    const std::string digits = setting("SHMEMX_FABRIC") == "1" ? "" : setting("SHMEMX_TEST_MACHINES");
    std::vector<int> machines(static_cast<size_t>(shmem_team_n_pes(team)));
    for (size_t rank = 0; rank < machines.size() && !digits.empty(); rank++) {
        const int pe = shmem_team_translate_pe(team, static_cast<int>(rank), SHMEM_TEAM_WORLD);
        machines[rank] = digits[static_cast<size_t>(pe) % digits.size()] - '0';
    }
    return machines;
}

bool spans_machines(shmem_team_t team) {
    const std::vector<int> machines = machines_of(team);
    return std::any_of(machines.begin(), machines.end(), [&](int machine) { return machine != machines[0]; });
}

bool is_local(int pe) {
    const std::vector<int> machines = machines_of(SHMEM_TEAM_WORLD);
    return machines[static_cast<size_t>(pe)] == machines[static_cast<size_t>(me)];
}

std::vector<uint64_t> gather(uint64_t mine) {
    const uint64_t round = boards[me].round + 1;
    for (int pe = 0; pe < npes; pe++)
        shmem_uint64_put_signal(&boards[me].values[round % 2], &mine, 1, &boards[me].round, round, SHMEM_SIGNAL_SET,
                                pe);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(sized(30, 120));
    std::vector<uint64_t> all;
    for (int pe = 0; pe < npes; pe++) {
        const Board *theirs = &boards[pe];
        while (shmem_signal_fetch(&theirs->round) < round) {
            if (std::chrono::steady_clock::now() > deadline) {
                std::printf("PE %d: PE %d is stuck in this case, so the job ends here\n", me, pe);
                std::_Exit(1);
            }
            std::this_thread::sleep_for(std::chrono::microseconds(sized(5, 200)));
        }
        all.push_back(theirs->values[round % 2]);
    }
    return all;
}

void settle() {
    CUDA_OK(cudaGetLastError());
    CUDA_OK(cudaStreamSynchronize(stream));
    shmem_quiet();
    gather(0);
}

std::vector<Report> take_reports() {
    const std::lock_guard<std::mutex> lock(reports_mutex);
    return std::exchange(reports, {});
}

} // namespace test
