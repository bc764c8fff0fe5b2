// Machines whose GPUs share an NVLink domain. The other groups run that way too, with SHMEMX_FABRIC=1.
#include "failures.h"
#include "printed.h"
#ifdef ISOMEM_TEST_ON_SHIM
#include "shim_control.h"
#endif

using namespace test;

namespace fabric {
namespace {

void need_machines() {
    restart({{"SHMEMX_FABRIC", "0"}}, Attach::no);
    if (shmem_team_n_pes(SHMEM_TEAM_SHARED) == npes)
        skip("needs several machines");
}

// Whether the GPU heaps of all PEs are mapped. Either way a sum must be right.
bool maps_all() {
    const Buffer word(Place::symmetric, 4);
    word.write(std::vector<int>{me + 1});
    SHMEMX_OK(shmemx_allreduce(SHMEM_TEAM_WORLD, word.at(), word.at(), 1, SHMEMX_INT32, SHMEMX_SUM, stream));
    EXPECT(word.read<int>()[0] == npes * (npes + 1) / 2, "the sum is wrong");
    const std::vector<int> pes = all_pes();
    return std::all_of(pes.begin(), pes.end(), [&](int pe) { return shmem_ptr(word.at(), pe); });
}

void restart_on_fabric() {
    need_machines();
    if (on_shim && setting("ISOMEM_SHIM_CLIQUE") != "1")
        skip("needs one clique");
    restart({{"SHMEMX_FABRIC", "1"}});
    if (maps_all())
        return;
    REQUIRE(!on_shim, "the GPUs did not map each other");
    skip("needs one NVLink domain");
}

} // namespace

// The data goes over the network to the host heap, and the signal over NVLink, where it could overtake.
RESTARTING_CASE(fabric, host_data_before_a_gpu_signal) {
    restart_on_fabric();
    constexpr size_t bytes = 1 << 20;
    auto *inbox = static_cast<unsigned char *>(shmem_calloc(bytes, 1));
    auto *signal = reinterpret_cast<uint64_t *>(memory_until_restart(8));
    for (uint64_t round = 1; round <= 10; round++) {
        const Bytes sent(bytes, round);
        shmem_putmem_signal(inbox, sent.data(), bytes, signal, round, SHMEM_SIGNAL_SET, next_pe());
        for (uint64_t seen = 0; seen != round;)
            shmem_getmem(&seen, signal, sizeof seen, me);
        EXPECT(inbox[bytes - 1] == round, "the signal of round %lu came before its data", round);
        shmem_barrier_all();
    }
    shmem_free(inbox);
}

RESTARTING_CASE(fabric, registered_memory) {
    need_machines();
    const Buffer early(Place::shareable, 2 << 20);
    restart_on_fabric();
    const Buffer memory(Place::shareable, 2 << 20);
    void *symmetric = nullptr;
    expect_refusal(shmemx_team_register(SHMEM_TEAM_WORLD, early.at(), 8, &symmetric), SHMEMX_ERROR_UNSUPPORTED,
                   "no fabric handle");
    SHMEMX_OK(shmemx_team_register(SHMEM_TEAM_WORLD, memory.at(), 8, &symmetric));
    shmem_int_p(static_cast<int *>(symmetric), me, next_pe());
    settle();
    EXPECT(memory.read<int>()[0] == previous_pe(), "the put did not arrive");
    SHMEMX_OK(shmemx_team_deregister(SHMEM_TEAM_WORLD, symmetric));
}

#ifdef ISOMEM_TEST_ON_SHIM
namespace {

void expect_fall_back(const char *words) {
    const std::string warning = printed_by([] { SHMEMX_OK(shmemx_gpu_init()); });
    EXPECT(me == 0 ? mentions(warning, words) && !mentions(warning, "GPU heap") : warning.empty(), "it printed: %s",
           warning.c_str());
    EXPECT(!maps_all(), "the GPUs map each other in spite of: %s", words);
}

} // namespace

// The job says in EXPECTED_WARNING what is wrong with its simulated GPUs.
RESTARTING_CASE(fabric, not_offered) {
    if (setting("EXPECTED_WARNING").empty())
        skip("needs EXPECTED_WARNING");
    restart({{"SHMEMX_FABRIC", "1"}}, Attach::no);
    expect_fall_back(setting("EXPECTED_WARNING").c_str());
}

RESTARTING_CASE(fabric, falls_back) {
    if (setting("ISOMEM_SHIM_CLIQUE") != "1")
        skip("needs one clique");
    need_machines();
    const long objects = shim::live_objects();
    expect_fall_back("which only SHMEMX_FABRIC=1 uses");
    for (const char *name : {"cuMemExportToShareableHandle", "cuMemImportFromShareableHandle", "cuMemSetAccess"}) {
        restart({{"SHMEMX_FABRIC", "1"}}, Attach::no);
        shim::fail_call(name, me == npes - 1);
        expect_fall_back(name);
    }
    restart({{"SHMEMX_FABRIC", me ? "1" : "0"}}, Attach::no);
    expect_refusal(shmemx_gpu_init(), SHMEMX_ERROR_MISMATCH, "SHMEMX_FABRIC must be the same");
    restart({}, Attach::no);
    EXPECT(shim::live_objects() == objects, "%ld objects leaked", shim::live_objects() - objects);
}
#endif

} // namespace fabric
