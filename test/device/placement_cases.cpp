// Shim only: PEs that a launcher or a program has put on the wrong GPUs, and what PEs get from GPUs of their own.
#include "failures.h"
#include "printed.h"
#include "shim_control.h"

#include <dlfcn.h>
#include <thread>

using namespace test;

namespace placement {
namespace {

void attach() { SHMEMX_OK(shmemx_gpu_init()); }
bool share_a_gpu() { return setting("ISOMEM_SHIM_GPUS") == "1"; }

void expect_sums() {
    Runner runner(1 << 16);
    runner.burst({Call({}, 100), Call({SHMEMX_ALGORITHM_TWOSHOT}, 1000)});
    runner.finish();
}

// The workspace that a product of the team gives to mock_cublaslt.c.
std::pair<void *, size_t> workspace_of(shmem_team_t team) {
    const Buffer inputs(Place::ordinary, 4096), c(Place::ordinary, 4096);
    shmemx_gemm_options_t options = SHMEMX_GEMM_OPTIONS_INITIALIZER;
    options.path = SHMEMX_GEMM_GENERAL;
    SHMEMX_OK(shmemx_gemm_allreduce_ex(team, c.at(), inputs.at(), inputs.at(), 8, 8, 8, SHMEMX_BFLOAT16, stream,
                                       &options, nullptr));
    settle();
    void *mock = dlopen(setting("SHMEMX_CUBLASLT").c_str(), RTLD_LAZY | RTLD_NOLOAD);
    REQUIRE(mock, "the product did not open cuBLASLt");
    const std::pair given{*static_cast<void **>(dlsym(mock, "given_workspace")),
                          *static_cast<size_t *>(dlsym(mock, "given_bytes"))};
    EXPECT(given.second == *static_cast<size_t *>(dlsym(mock, "promised_bytes")), "the heuristic was told otherwise");
    CUDA_OK(cudaMemsetAsync(given.first, 0, given.second, stream));
    settle();
    return given;
}

} // namespace

// As under srun --gpus-per-task=1, where a cgroup leaves each task one GPU.
RESTARTING_CASE(placement, hidden_gpus) {
    if (setting("ISOMEM_SHIM_PEER_ACCESS") != "visible-only")
        skip("no GPU is shut out");
    for (const char *provider : {"vmm", "ipc"}) {
        restart({{"SHMEMX_GPU_HEAP", provider}}, Attach::no);
        expect_refusal(shmemx_gpu_init(), SHMEMX_ERROR_CUDA, "PE 1's GPU 00F0:81:00.0 is hidden from PE 0");
        EXPECT(mentions(shmemx_last_error(), "CUDA_ERROR_INVALID_") && mentions(shmemx_last_error(), "container") &&
                   !mentions(shmemx_last_error(), "Slurm"),
               "%s", shmemx_last_error());
    }
    restart({{"SLURM_JOB_ID", "7"}, {"SHMEMX_GPU_HEAP_SIZE", "16M"}}, Attach::no);
    const std::string warnings = printed_by(attach);
    EXPECT(me == 0 ? mentions(warnings, "trying the host GPU heap") && mentions(warnings, "--gpus-per-node in place of")
                   : warnings.empty(),
           "it printed: %s", warnings.c_str());
    expect_sums();
}

RESTARTING_CASE(placement, gpu_0_by_accident) {
    restart({}, Attach::no);
    const std::string usual = printed_by(attach);
    EXPECT(!mentions(usual, "use GPU 0") && mentions(usual, "without MPS") == (share_a_gpu() && me == 0),
           "it printed: %s", usual.c_str());
    if (share_a_gpu())
        return;
    restart({}, Attach::no);
    // A new thread has chosen no GPU.
    const std::string warning = printed_by([] {
        std::thread([] {
            void *early = nullptr;
            EXPECT(!cudaMalloc(&early, 8) && !shmemx_gpu_init() && !cudaFree(early), "%s", shmemx_last_error());
        }).join();
    });
    EXPECT(shmemx_gpu_device() == 0, "the PE left the GPU that has the program's memory");
    EXPECT(me == 0 ? mentions(warning, format("all %d PEs of this machine use GPU 0, and none the other 15", npes)) &&
                         mentions(warning, "cudaSetDevice(shmemx_gpu_device())") && !mentions(warning, "MPS")
                   : warning.empty(),
           "it printed: %s", warning.c_str());
    restart({}, Attach::no);
}

// The small kernels that wait at a change of stream count too: they must share the domain of those that they wait for.
TEST_CASE(placement, synchronisation_domain) {
    const Buffer in(Place::ordinary, 256), out(Place::ordinary, 256);
    const Stream second;
    const long before = shim::call_count("cuLaunchKernelEx"), remote_before = shim::launches_in_remote_domain();
    const auto sum = [&](cudaStream_t into) {
        SHMEMX_OK(shmemx_allreduce(SHMEM_TEAM_WORLD, out.at(), in.at(), 64, SHMEMX_INT32, SHMEMX_SUM, into));
    };
    for (cudaStream_t into : {stream, second.handle}) {
        const shmemx_message_t send = {in.at(), 256, next_pe()}, receive = {out.at(), 256, previous_pe()};
        sum(into);
        SHMEMX_OK(shmemx_exchange(SHMEM_TEAM_WORLD, &send, 1, &receive, 1, into));
    }
    CUDA_OK(cudaDeviceSynchronize());
    const Graph graph(stream, [&] { sum(stream); });
    const long all = shim::call_count("cuLaunchKernelEx") - before;
    const long remote = shim::launches_in_remote_domain() - remote_before;
    EXPECT(all >= 7 && remote == (share_a_gpu() ? 0 : all), "%ld of %ld launches were in the remote domain", remote,
           all);
}

RESTARTING_CASE(placement, workspace_of_cublaslt) {
    if (setting("MOCK_CUBLASLT").empty())
        skip("needs MOCK_CUBLASLT");
    constexpr size_t advised = 32 << 20, sixteenth = 256 << 10;
    restart({}, Attach::no);
    const long objects = shim::live_objects();
    restart({{"SHMEMX_CUBLASLT", setting("MOCK_CUBLASLT")}});
    size_t before = 0, after = 0, total = 0;
    CUDA_OK(cudaMemGetInfo(&before, &total));
    EXPECT(total - before < advised, "%zu bytes are taken before any product", total - before);
    const size_t expected = share_a_gpu() ? sixteenth : advised;
    {
        const Team first;
        const auto large = workspace_of(first.handle), small = workspace_of(SHMEM_TEAM_WORLD);
        EXPECT(large.second == expected && workspace_of(first.handle) == large, "it got %zu bytes", large.second);
        EXPECT(small.second == sixteenth && small.first != large.first, "a second team got %zu bytes", small.second);
    }
    EXPECT(workspace_of(SHMEM_TEAM_WORLD).second == expected, "a team that was destroyed has kept the workspace");
    CUDA_OK(cudaMemGetInfo(&after, &total));
    EXPECT(before - after == (share_a_gpu() ? 0 : advised), "the products took %zu bytes", before - after);
    restart({}, Attach::no);
    EXPECT(shim::live_objects() == objects, "%ld objects leaked", shim::live_objects() - objects);
}

} // namespace placement
