// What an NVSHMEM program does, mostly on the host, after start-up through MPI. It runs on the shim and on a GPU.
#define OMPI_SKIP_MPICXX
#include "gpu/driver/driver.h"
#include "kernels.h"
#include <dlfcn.h>
#include <mpi.h>
#include <nvshmem.h>
#include <nvshmemx.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

#define REQUIRE(condition)                                                                                             \
    ((condition) ? (void)0 : (std::printf("PE %d, line %d: %s\n", me, __LINE__, #condition), std::exit(1)))

static int me, pes;

static std::vector<int> read(const int *from, int count) {
    std::vector<int> values(count);
    REQUIRE(cudaMemcpy(values.data(), from, count * sizeof(int), cudaMemcpyDefault) == cudaSuccess);
    return values;
}

static void choose_gpu() {
    int gpus = 0;
    REQUIRE(cudaGetDeviceCount(&gpus) == cudaSuccess);
    REQUIRE(cudaSetDevice(gpus - 1 - me % gpus) == cudaSuccess); // not the one that the library would take
}

static void start_in_two_stages() {
    MPI_Comm reversed = MPI_COMM_NULL;
    int rank = 0, device = -1;
    REQUIRE(!MPI_Comm_rank(MPI_COMM_WORLD, &rank) && !MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed));
    nvshmemx_init_attr_t attr; // as older programs leave it
    attr.mpi_comm = &reversed;
    REQUIRE(nvshmemx_init_status() == NVSHMEM_STATUS_NOT_INITIALIZED);
    REQUIRE(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_MPI_COMM, &attr) == NVSHMEMX_SUCCESS);
    me = nvshmem_my_pe(), pes = nvshmem_n_pes();
    REQUIRE(me == pes - 1 - rank && nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) == me);
    if (me == 0)
        choose_gpu();
    nvshmem_barrier_all();
    REQUIRE(nvshmemx_init_status() == NVSHMEM_STATUS_IS_BOOTSTRAPPED);
    choose_gpu();
    nvshmem_barrier_all();
    REQUIRE(nvshmemx_init_status() == NVSHMEM_STATUS_IS_INITIALIZED);
    REQUIRE(cudaGetDevice(&device) == cudaSuccess && device == shmemx_gpu_device());
    REQUIRE(!nvshmemx_init_attr(NVSHMEMX_INIT_WITH_MPI_COMM, &attr) && !MPI_Comm_free(&reversed));
    nvshmem_finalize();
    REQUIRE(nvshmemx_init_status() == NVSHMEM_STATUS_IS_INITIALIZED);
}

static void use_gpu_memory() {
    int *source = static_cast<int *>(nvshmem_calloc(pes + 4, sizeof(int)));
    int *dest = static_cast<int *>(nvshmem_align(1024, (pes + 4) * sizeof(int)));
    uint64_t *signal = static_cast<uint64_t *>(nvshmem_calloc(1, sizeof *signal));
    REQUIRE(source && dest && signal);
    const int next = (me + 1) % pes, previous = (me + pes - 1) % pes;
    std::vector<int> mine(pes), expected(pes);
    for (int pe = 0; pe < pes; pe++)
        mine[pe] = 10 * me + pe, expected[pe] = 10 * pe + me;
    nvshmem_int_put(source, mine.data(), pes, me);
    REQUIRE(!nvshmem_int_alltoall(NVSHMEM_TEAM_WORLD, dest, source, 1) && read(dest, pes) == expected);
    REQUIRE(!nvshmem_int_sum_reduce(NVSHMEM_TEAM_WORLD, dest, source, 1) && read(dest, 1)[0] == 5 * pes * (pes - 1));
    REQUIRE(!nvshmem_int_max_reducescatter(NVSHMEM_TEAM_WORLD, dest, source, 1) && read(dest, 1)[0] == expected.back());
    REQUIRE(!nvshmem_broadcastmem(NVSHMEMX_TEAM_NODE, dest, source, sizeof(int), 1) && read(dest, 1)[0] == 10);
    REQUIRE(!nvshmem_int_fcollect(NVSHMEM_TEAM_WORLD, dest, source + 1, 1) && read(dest, 2)[1] == 11);
    REQUIRE(nvshmem_int_sum_reduce(NVSHMEM_TEAM_WORLD, dest, mine.data(), 1) != NVSHMEMX_SUCCESS);

    REQUIRE(!nvshmem_barrier(NVSHMEM_TEAM_WORLD));
    nvshmem_int_iput(dest, source, 3, 1, 2, next);
    nvshmemx_signal_op(signal, 7 + me, NVSHMEM_SIGNAL_SET, next);
    nvshmem_barrier_all();
    REQUIRE(nvshmem_int_g(dest + 3, me) == 10 * previous + 1 && nvshmem_signal_fetch(signal) == 7U + previous);

    REQUIRE(!nvshmemx_buffer_register(mine.data(), pes * sizeof(int)) && !nvshmemx_buffer_register(source, 4));
    nvshmem_int_iget(mine.data(), source + 1, 1, 1, 1, next);
    REQUIRE(mine[0] == 10 * next + 1);
    REQUIRE(!nvshmemx_buffer_unregister(mine.data()) && nvshmemx_buffer_unregister(mine.data()));
    nvshmemx_buffer_unregister_all();
    REQUIRE(nvshmemx_buffer_unregister(source));
    nvshmem_free(signal);
    nvshmem_free(dest);
    nvshmem_free(source);
}

static void reach_own_ordinary_memory() {
    std::vector<int> numbers(16);
    std::iota(numbers.begin(), numbers.end(), 0);
    int *values = nullptr;
    uint64_t *signal = static_cast<uint64_t *>(nvshmem_calloc(1, sizeof *signal));
    REQUIRE(cudaMalloc(&values, 16 * sizeof(int)) == cudaSuccess);
    nvshmem_int_put(values, numbers.data(), 16, me);
    move_within_own_pe(values, signal);
    REQUIRE(read(values, 8) == std::vector<int>({70, 9, 10, 11, 12, 13, 14, 15}) && nvshmem_signal_fetch(signal) == 5);
    REQUIRE(!nvshmemx_int_put_on_stream(values, values + 8, 2, me, nullptr) && read(values, 1)[0] == 8);
    REQUIRE(nvshmem_int_g(values + 2, me) == 10);
    REQUIRE(cudaFree(values) == cudaSuccess);
    nvshmem_free(signal);
}

static void use_multicast() {
    int *values = static_cast<int *>(nvshmem_calloc(8, sizeof(int)));
    void **found = static_cast<void **>(nvshmem_calloc(1, sizeof(void *))), *in_kernel = nullptr;
    void *const address = nvshmemx_mc_ptr(NVSHMEM_TEAM_WORLD, values + 4);
    REQUIRE((address || !std::getenv("ISOMEM_SHIM_MULTICAST")) && !nvshmemx_mc_ptr(NVSHMEM_TEAM_WORLD, &me));
    store_by_multicast(values + 4, 9, found);
    REQUIRE(cudaMemcpy(&in_kernel, found, sizeof in_kernel, cudaMemcpyDefault) == cudaSuccess && in_kernel == address);
    nvshmem_barrier_all();
    REQUIRE(read(values, 8)[3] == 0 && read(values, 8)[7] == (address ? 9 : 0));
    nvshmem_free(found);
    nvshmem_free(values);
}

#define DRIVER(name) reinterpret_cast<decltype(isomem_driver::name)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

static void register_own_memory() {
    constexpr size_t bytes = 4 << 20;
    const cu_allocation kind = {
        CU_ALLOCATION_PINNED, CU_HANDLE_POSIX_FD, {CU_LOCATION_DEVICE, shmemx_gpu_device()}, nullptr, 0, 0, {}};
    const cu_access access = {kind.location, CU_ACCESS_READ_WRITE};
    cu_handle memory = 0;
    cu_address address = 0;
    REQUIRE(!DRIVER(cuMemCreate)(&memory, bytes, &kind, 0) && !DRIVER(cuMemAddressReserve)(&address, bytes, 0, 0, 0));
    REQUIRE(!DRIVER(cuMemMap)(address, bytes, 0, memory, 0) && !DRIVER(cuMemSetAccess)(address, bytes, &access, 1));
    int *own = reinterpret_cast<int *>(address); // NOLINT(performance-no-int-to-ptr): the driver's type for pointers
    REQUIRE(!nvshmemx_buffer_register_symmetric(me ? own : &me, bytes, 0));
    REQUIRE(!nvshmemx_buffer_register_symmetric(own, bytes / 2, 0));
    int *symmetric = static_cast<int *>(nvshmemx_buffer_register_symmetric(own, bytes, 0));
    REQUIRE(symmetric);
    nvshmem_int_p(symmetric + 5, 100 + me, (me + 1) % pes);
    nvshmem_barrier_all();
    REQUIRE(nvshmemx_buffer_unregister_symmetric(symmetric, bytes) == NVSHMEMX_SUCCESS);
    REQUIRE(nvshmemx_buffer_unregister_symmetric(symmetric, bytes) == NVSHMEMX_ERROR_INVALID_VALUE);
    REQUIRE(read(own, 6)[5] == 100 + (me + pes - 1) % pes);
    REQUIRE(!DRIVER(cuMemUnmap)(address, bytes) && !DRIVER(cuMemRelease)(memory) &&
            !DRIVER(cuMemAddressFree)(address, bytes));
}

// The id's maker stays out, and the others join in reverse.
static void join_a_team_by_its_id() {
    nvshmem_team_config_t config = NVSHMEM_TEAM_CONFIG_INITIALIZER;
    nvshmem_team_t team = NVSHMEM_TEAM_INVALID, part = NVSHMEM_TEAM_INVALID;
    int *values = static_cast<int *>(nvshmem_calloc(2, sizeof(int)));
    const long mask = NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID;
    REQUIRE(nvshmemx_team_init(&team, &config, mask, 1, 0) == NVSHMEMX_ERROR_INVALID_VALUE);
    REQUIRE(me != 0 || !nvshmemx_team_get_uniqueid(&config.uniqueid));
    REQUIRE(!MPI_Allreduce(MPI_IN_PLACE, &config.uniqueid, 1, MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD));
    if (me != 0) {
        REQUIRE(nvshmemx_team_init(&team, &config, mask, pes + 1, 0) == NVSHMEMX_ERROR_INVALID_VALUE);
        REQUIRE(!nvshmemx_team_init(&team, &config, mask, pes - 1, pes - 1 - me));
        REQUIRE(nvshmem_team_translate_pe(team, 0, NVSHMEM_TEAM_WORLD) == pes - 1);
        nvshmem_int_p(values, me, me);
        REQUIRE(!nvshmem_int_sum_reduce(team, values + 1, values, 1) && read(values, 2)[1] == pes * (pes - 1) / 2);
        REQUIRE(!nvshmem_team_split_strided(team, 0, 1, pes - 1, &config, mask, &part));
        config.num_contexts = 7;
        REQUIRE(!nvshmem_team_get_config(part, 0, &config) && config.num_contexts == 7);
        REQUIRE(!nvshmem_team_get_config(part, &config) && config.num_contexts == 0);
        nvshmem_team_destroy(part);
        nvshmem_team_destroy(team);
    }
    nvshmem_free(values);
}

// The GPU has been chosen by now, and is attached at once.
static void start_from_an_id(const char *size) {
    nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
    nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
    int rank = 0;
    REQUIRE(!setenv("SHMEMX_GPU_HEAP", "ipc", 1) && !setenv("NVSHMEM_SYMMETRIC_SIZE", size, 1));
    REQUIRE(!MPI_Comm_rank(MPI_COMM_WORLD, &rank) && (rank != 0 || !nvshmemx_get_uniqueid(&id)));
    REQUIRE(!MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD));
    REQUIRE(!nvshmemx_set_attr_uniqueid_args(me, pes, &id, &attr));
    REQUIRE(!nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attr));
    REQUIRE(nvshmem_my_pe() == me && nvshmemx_init_status() == NVSHMEM_STATUS_IS_INITIALIZED);
}

int main() {
    REQUIRE(!MPI_Init(nullptr, nullptr));
    start_in_two_stages();
    use_gpu_memory();
    reach_own_ordinary_memory();
    use_multicast();
    register_own_memory();
    join_a_team_by_its_id();
    nvshmem_finalize();
    start_from_an_id("1.5g");
    join_a_team_by_its_id();
    REQUIRE(nvshmem_malloc(size_t{1536} << 20) && nvshmem_malloc(1) && !nvshmem_malloc(size_t{512} << 20));
    nvshmem_finalize();
    return MPI_Finalize();
}
