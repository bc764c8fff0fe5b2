// GPU memory and teams come and go, and leave nothing behind.
#include "failures.h"
#include "holdings.h"
#include "lib/gpu/driver/driver.h"

#include <atomic>
#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <list>
#include <sys/mman.h>
#include <unistd.h>

using namespace test;

namespace {

// Each PE writes to the first and the last bytes of the next one's copy.
void expect_symmetric(char *memory, size_t bytes) {
    const auto mark = [&](int pe) { return scramble(bytes, static_cast<uint64_t>(pe)); };
    for (char *end : {memory, memory + bytes - 8}) {
        uint64_t word = mark(me);
        shmem_putmem(end, &word, 8, next_pe());
        shmem_barrier_all();
        std::memcpy(&word, read_device(end, 8).data(), 8);
        EXPECT(word == mark(previous_pe()), "a put into %zu bytes did not arrive", bytes);
    }
}

void expect_sum(shmem_team_t team, void *memory) {
    const int64_t mine = shmem_team_my_pe(team) + 1, size = shmem_team_n_pes(team);
    int64_t sum = 0;
    CUDA_OK(cudaMemcpyAsync(memory, &mine, 8, cudaMemcpyHostToDevice, stream));
    SHMEMX_OK(shmemx_allreduce(team, memory, memory, 1, SHMEMX_INT64, SHMEMX_SUM, stream));
    CUDA_OK(cudaMemcpyAsync(&sum, memory, 8, cudaMemcpyDeviceToHost, stream));
    CUDA_OK(cudaStreamSynchronize(stream));
    EXPECT(sum == size * (size + 1) / 2, "the sum over %ld PEs is %ld", size, sum);
}

// An allgather that needs no library, over memory that the PEs mapped beforehand.
struct Meeting {
    std::atomic<int> arrivals;
    char slots[64][65536];
};
Meeting *meeting;

int allgather(const void *mine, void *all, size_t bytes, void *context) {
    const auto &attr = *static_cast<const shmemx_init_attr_t *>(context);
    const auto meet = [&] {
        const int target = (meeting->arrivals++ / attr.nranks + 1) * attr.nranks;
        while (meeting->arrivals < target)
            usleep(100);
    };
    if (bytes > sizeof meeting->slots[0])
        return 1;
    std::memcpy(meeting->slots[attr.rank], mine, bytes);
    meet();
    for (int rank = 0; rank < attr.nranks; rank++)
        std::memcpy(static_cast<char *>(all) + static_cast<size_t>(rank) * bytes, meeting->slots[rank], bytes);
    meet();
    return 0;
}

// All but PE 0, backwards.
void run_smaller_job() {
    if (me == 0)
        return;
    shmemx_init_attr_t attr = SHMEMX_INIT_ATTR_INITIALIZER;
    attr.rank = npes - 1 - me;
    attr.nranks = npes - 1;
    attr.allgather = allgather;
    attr.context = &attr;
    SHMEMX_OK(shmemx_init_attr(SHMEMX_INIT_WITH_ALLGATHER, &attr));
    EXPECT(shmem_my_pe() == attr.rank && shmem_n_pes() == attr.nranks, "PE %d of %d", shmem_my_pe(), shmem_n_pes());
    auto *word = static_cast<char *>(shmemx_gpu_calloc(1, 8)); // the harness's gather() does not work in this job
    REQUIRE(word, "%s", shmemx_last_error());
    expect_sum(SHMEM_TEAM_WORLD, word);
    shmem_finalize();
}

} // namespace

TEST_CASE(heap, allocations) {
    EXPECT(!shmemx_gpu_malloc(0), "zero bytes gave an address");
    EXPECT(!shmemx_gpu_calloc(SIZE_MAX / 2 + 2, 2), "a size that overflows gave an address");
    EXPECT(!shmemx_gpu_align(48, 100), "an alignment of 48 was accepted");
    const Buffer kept(Place::symmetric, 1000);
    kept.write(noise(1000, 7));
    std::vector<void *> live;
    for (uint64_t turn = 0; turn < sized(40U, 20U); turn++) {
        const uint64_t random = scramble(turn);
        const size_t bytes = 16 + random % (size_t{1} << (8 + turn % 17)), alignment = size_t{256} << turn % 13;
        void *memory = turn % 2 ? shmemx_gpu_align(alignment, bytes) : shmemx_gpu_calloc(bytes, 1);
        REQUIRE(memory, "%s", shmemx_last_error());
        EXPECT(reinterpret_cast<uintptr_t>(memory) % (turn % 2 ? alignment : 256) == 0, "%p is misaligned", memory);
        if (turn % 2 == 0)
            EXPECT_BYTES(read_device(memory, bytes), Bytes(bytes), "calloc");
        CUDA_OK(cudaMemsetAsync(memory, 0xee, bytes, stream));
        settle();
        expect_symmetric(static_cast<char *>(memory), bytes);
        live.push_back(memory);
        if (random >> 63) {
            std::swap(live[(random >> 32) % live.size()], live.back());
            shmem_free(live.back());
            live.pop_back();
        }
    }
    for (void *memory : live)
        shmem_free(memory);
    EXPECT_BYTES(kept.read(), noise(1000, 7), "the first allocation");
}

TEST_CASE(heap, too_large) {
    size_t available = 0, total = 0;
    CUDA_OK(cudaMemGetInfo(&available, &total));
    const std::vector<uint64_t> totals = gather(total);
    for (const size_t bytes : {SIZE_MAX, size_t{1} << 50, *std::min_element(totals.begin(), totals.end()) - 4096}) {
        EXPECT(!shmemx_gpu_malloc(bytes), "%zu bytes were allocated", bytes);
        const std::string message = shmemx_last_error();
        EXPECT(mentions(message, "bytes") && (mentions(message, "SHMEMX_GPU_HEAP_SIZE") || mentions(message, "free")),
               "it does not say what to change: %s", message.c_str());
        const Buffer after(Place::symmetric, 3 << 20);
        expect_symmetric(after.at(), after.bytes);
    }
}

// Teams that overlap allocate different amounts, and the world's next allocation is still symmetric.
TEST_CASE(heap, team_allocations) {
    need_pes(3);
    const Team left({0, 1}), right({2, 1});
    for (const Team *team : {&left, &right}) {
        if (!team->has_me())
            continue;
        void *memory = shmemx_team_gpu_malloc(team->handle, team == &left ? 5 << 20 : 1000);
        REQUIRE(memory, "%s", shmemx_last_error());
        expect_sum(team->handle, memory); // destroying the team releases it
    }
    const Buffer world(Place::symmetric, 3 << 20);
    expect_symmetric(world.at(), world.bytes);
}

// MPI and NCCL can give a network card only memory that was created for that.
RESTARTING_CASE(heap, rdma_capable) {
    restart({{"SHMEMX_GPU_HEAP", "vmm"}});
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    REQUIRE(driver, "the driver is not loaded");
    const auto of_gpu =
        reinterpret_cast<decltype(isomem_cuda.cuDeviceGetAttribute)>(dlsym(driver, "cuDeviceGetAttribute"));
    const auto of_pointer =
        reinterpret_cast<decltype(isomem_cuda.cuPointerGetAttributes)>(dlsym(driver, "cuPointerGetAttributes"));
    int rdma = 0, with_vmm = 0, attribute = CU_POINTER_IS_RDMA_CAPABLE;
    REQUIRE(!of_gpu(&rdma, CU_ATTRIBUTE_RDMA, shmemx_gpu_device()) &&
                !of_gpu(&with_vmm, CU_ATTRIBUTE_RDMA_WITH_VMM, shmemx_gpu_device()),
            "the driver does not know of RDMA");
    for (const Place place : {Place::symmetric, Place::shareable}) {
        const Buffer buffer(place, 1000);
        unsigned capable = 0;
        void *value = &capable;
        EXPECT(!of_pointer(1, &attribute, &value, reinterpret_cast<cu_address>(buffer.at())) &&
                   (capable != 0) == (rdma && with_vmm),
               "the GPU says %d and %d, and the buffer %u", rdma, with_vmm, capable);
    }
}

RESTARTING_CASE(heap, sixty_four_teams) {
    restart({{"SHMEMX_GPU_HEAP_SIZE", sized("2500M", "400M")}});
    const Buffer word(Place::symmetric, 8);
    const std::list<Team> teams(64);
    for (const Team &team : teams)
        expect_sum(team.handle, word.at());
}

RESTARTING_CASE(heap, rounds_leak_nothing) {
    const size_t bytes = sized(1 << 30, 4 << 20);
    restart({{"SHMEMX_GPU_HEAP_SIZE", sized("1300M", "64M")}});
    std::string first;
    for (int round = 1; round <= sized(200, 20); round++) {
        {
            const Team team;
            const Buffer buffer(Place::symmetric, bytes, round % 2 ? team.handle : SHMEM_TEAM_WORLD);
            expect_sum(team.handle, buffer.at(bytes - 8));
        }
        if (round == 2) // each kind of allocation has been made once
            first = holdings();
    }
    const std::string last = holdings();
    EXPECT(first == last, "at first %s; at last %s", first.c_str(), last.c_str());
}

RESTARTING_CASE(heap, finalize_and_init_again) {
    std::string first;
    for (int round = 0; round < 4; round++) {
        restart();
        expect_sum(SHMEM_TEAM_WORLD, memory_until_restart(5 << 20));
        const std::string now = holdings();
        EXPECT(round < 2 || now == first, "at first %s; now %s", first.c_str(), now.c_str());
        if (round == 1)
            first = now;
    }
    restart({}, Attach::no);
}

RESTARTING_CASE(heap, init_again_with_other_pes) {
    need_pes(2);
    restart();
    const int own = memfd_create("meeting", MFD_CLOEXEC);
    REQUIRE(own >= 0 && ftruncate(own, sizeof(Meeting)) == 0, "cannot make a memfd");
    const uint64_t process = gather(static_cast<uint64_t>(getpid()))[0], number = gather(static_cast<uint64_t>(own))[0];
    const int shared = open(format("/proc/%lu/fd/%lu", process, number).c_str(), O_RDWR | O_CLOEXEC);
    meeting = static_cast<Meeting *>(mmap(nullptr, sizeof(Meeting), PROT_READ | PROT_WRITE, MAP_SHARED, shared, 0));
    REQUIRE(meeting != MAP_FAILED, "cannot map PE 0's memfd");
    while_finalized(run_smaller_job);
    EXPECT(munmap(meeting, sizeof(Meeting)) == 0 && close(shared) == 0 && close(own) == 0, "cannot release the memfd");
    const Buffer word(Place::symmetric, 8);
    expect_sum(SHMEM_TEAM_WORLD, word.at());
}
