// The shim itself: what it must expose it exposes, and what a GPU guarantees holds. It needs no isomem.
#include "shim_ptx.h"

#include "entry.h"
#include "shim_links.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <unistd.h>

namespace {

int failures;

#define EXPECT(condition)                                                                                              \
    ((condition) ? (void)0 : (void)(failures++, std::printf("line %d: %s\n", __LINE__, #condition)))

constexpr int threads = 64, attempts = 200;

struct Shared {
    isomem_vector data[threads];
    uint64_t flag, stale, torn, backwards, arrived[8], gave_up;
};

enum class Order { nothing, barrier, own_fence, gpu_fence, system_fence, warp_barrier };
enum class Reader { this_gpu, peer };

struct Litmus {
    Shared *shared;
    Order order;
    Reader reader;
};

void write_then_flag(Shared &shared, Order order) {
    isomem_store_weak(&shared.data[threadIdx.x], {1, 1});
    if (order == Order::own_fence) { // waits for the others without a barrier, so its fence cannot cover them
        for (int i = 0; i < 3; i++)
            isomem_sleep_ns(1);
    } else if (order == Order::warp_barrier) {
        isomem_sync_warp(~0U);
    } else if (order != Order::nothing) {
        isomem_sync_block();
    }
    if (threadIdx.x != 0)
        return;
    if (order == Order::gpu_fence)
        isomem_fence_gpu();
    else if (order != Order::nothing && order != Order::barrier)
        isomem_fence_sys();
    isomem_store_relaxed_sys(&shared.flag, uint64_t{1});
}

// A plain load sees only what has reached memory, as a peer does.
void read_after_flag(Shared &shared, Reader reader, unsigned count) {
    while (!isomem_load_acquire_sys(&shared.flag)) {
    }
    for (unsigned i = 0; i < count; i++) {
        const isomem_vector found = reader == Reader::peer ? shared.data[i] : isomem_load_weak(&shared.data[i]);
        shared.stale += !found.low || !found.high;
        shared.torn += found.low != found.high;
    }
}

ISOMEM_KERNEL(message_passing, threads, Litmus) {
    if (blockIdx.x == 0)
        write_then_flag(*arguments.shared, arguments.order);
    else if (threadIdx.x == 0)
        read_after_flag(*arguments.shared, arguments.reader, arguments.order == Order::warp_barrier ? 32 : threads);
}

ISOMEM_KERNEL(count_up, 1, Litmus) {
    Shared &shared = *arguments.shared;
    for (uint64_t last = 0; last < 100;) {
        if (blockIdx.x == 0)
            isomem_store_relaxed_sys(&shared.flag, ++last);
        const uint64_t found = isomem_load_relaxed_sys(&shared.flag);
        shared.backwards += found < last;
        last = found;
    }
}

ISOMEM_KERNEL(meet, 1, Litmus) {
    Shared &shared = *arguments.shared;
    isomem_store_relaxed_sys(&shared.arrived[blockIdx.x], uint64_t{1});
    int polls = 0;
    for (unsigned block = 0; block < gridDim.x; block++)
        while (!isomem_load_relaxed_sys(&shared.arrived[block]) && ++polls < 300) {
        }
    shared.gave_up += polls >= 300;
}

ISOMEM_KERNEL(misaligned, 1, Litmus) {
    isomem_load_weak(reinterpret_cast<const isomem_vector *>(&arguments.shared->stale));
}

// Block 0 reads, writes and raises a flag, for which two warps of block 1 wait.
ISOMEM_KERNEL(hand_over, threads, Litmus) {
    Shared &shared = *arguments.shared;
    if (blockIdx.x == 0) {
        isomem_load_weak(&shared.data[0]);
        isomem_load_weak(&shared.data[threadIdx.x]);
        write_then_flag(shared, arguments.order);
    } else {
        while (!isomem_load_acquire_sys(&shared.flag)) {
        }
    }
}

CUmodule module;
Shared *memory;

int launch(const char *name, unsigned blocks, unsigned block, Litmus litmus) {
    cu_function function = nullptr;
    const cu_launch how{{blocks, 1, 1}, {block, 1, 1}, 0, nullptr, nullptr, 0};
    void *arguments[] = {&litmus};
    EXPECT(cudaMemset(memory, 0, sizeof *memory) == cudaSuccess);
    EXPECT(cuModuleGetFunction(&function, module, name) == CU_OK);
    EXPECT(cuLaunchKernelEx(&how, function, arguments, nullptr) == CU_OK);
    return cuCtxSynchronize();
}

uint64_t total(uint64_t Shared::*count, Order order, Reader reader) {
    uint64_t sum = 0;
    for (int attempt = 0; attempt < attempts; attempt++) {
        EXPECT(launch("message_passing", 2, threads, {memory, order, reader}) == CU_OK);
        sum += memory->*count;
    }
    return sum;
}

void test_weak_memory() {
    EXPECT(total(&Shared::stale, Order::nothing, Reader::this_gpu) > 0);
    EXPECT(total(&Shared::torn, Order::barrier, Reader::peer) > 0);
    EXPECT(total(&Shared::stale, Order::barrier, Reader::this_gpu) > 0);
    EXPECT(total(&Shared::stale, Order::own_fence, Reader::this_gpu) > 0);
    EXPECT(total(&Shared::stale, Order::gpu_fence, Reader::this_gpu) == 0);
    EXPECT(total(&Shared::stale, Order::gpu_fence, Reader::peer) > 0);
    EXPECT(total(&Shared::stale, Order::system_fence, Reader::peer) == 0);
    EXPECT(total(&Shared::stale, Order::warp_barrier, Reader::peer) == 0);
    EXPECT(std::all_of(memory->data, memory->data + threads, [](isomem_vector v) { return v.low && v.high; }));
    EXPECT(launch("count_up", 2, 1, {memory, {}, {}}) == CU_OK && memory->backwards == 0);
}

void test_residency() {
    EXPECT(launch("meet", 4, 1, {memory, {}, {}}) == CU_OK && memory->gave_up == 0);
    EXPECT(launch("meet", 5, 1, {memory, {}, {}}) == CU_OK && memory->gave_up > 0);
}

// The reads overlap and take two crossings, the flag one, and its poll one. A fence waits for the data to go and
// return.
void test_counting() {
    static uint64_t table[4096];
    Shared *on_host = nullptr;
    EXPECT(cudaMallocHost(&on_host, sizeof *on_host) == cudaSuccess);
    for (const Order order : {Order::barrier, Order::system_fence}) {
        *on_host = {};
        shim::start_counting(table, sizeof table);
        EXPECT(launch("hand_over", 2, threads, {on_host, order, {}}) == CU_OK);
        const shim::LinkCounts counts = shim::stop_counting();
        const shim::LinkUse &use = counts.pinned;
        EXPECT(use.read == 32 * threads && use.reread == 16 * threads && use.written == 16 * threads);
        EXPECT(use.signalled == 8 && use.polled_lines == 1 && use.most_waiting == 2);
        EXPECT(counts.crossings == (order == Order::barrier ? 4 : 6));
    }
    shim::start_counting(table, sizeof table);
    EXPECT(launch("hand_over", 2, threads, {memory, Order::system_fence, {}}) == CU_OK);
    const shim::LinkCounts own = shim::stop_counting();
    EXPECT(own.crossings == 0 && own.peers.empty() && own.pinned.read == 0);
    EXPECT(cudaFreeHost(on_host) == cudaSuccess);
}

// The kernel refuses to copy from an address that would fault.
bool readable(cu_address address) {
    int ends[2];
    EXPECT(pipe2(ends, O_CLOEXEC) == 0);
    const bool could = write(ends[1], reinterpret_cast<const void *>(address), 1) == 1;
    EXPECT(close(ends[0]) == 0 && close(ends[1]) == 0);
    return could;
}

void test_virtual_memory() {
    constexpr size_t bytes = 2 << 20;
    const cu_allocation kind{CU_ALLOCATION_PINNED, CU_HANDLE_POSIX_FD, {CU_LOCATION_DEVICE, 0}, nullptr, 0, 0, {}};
    const cu_access access{kind.location, CU_ACCESS_READ_WRITE};
    cu_address address = 0;
    cu_handle handle = 0;
    EXPECT(cuMemAddressReserve(&address, 2 * bytes, 0, 0, 0) == CU_OK && !readable(address));
    EXPECT(cuMemCreate(&handle, bytes, &kind, 0) == CU_OK);
    EXPECT(cuMemMap(address, bytes, 0, handle, 0) == CU_OK && !readable(address));
    EXPECT(cuMemSetAccess(address, bytes, &access, 1) == CU_OK && readable(address) && !readable(address + bytes));
    uint64_t words[4] = {};
    EXPECT(cuMemcpyAsync(reinterpret_cast<cu_address>(words), address, sizeof words, nullptr) == CU_OK);
    EXPECT(words[0] | words[1] | words[2] | words[3]); // junk
    EXPECT(cuMemAddressFree(address, 2 * bytes) != CU_OK);
    EXPECT(cuMemUnmap(address, bytes) == CU_OK && !readable(address));
    EXPECT(cuMemRelease(handle) == CU_OK && cuMemAddressFree(address, 2 * bytes) == CU_OK);
}

} // namespace

int main() {
    if (cudaMalloc(&memory, sizeof *memory) != cudaSuccess || cuModuleLoadData(&module, "") != CU_OK)
        return EXIT_FAILURE;
    test_weak_memory();
    test_residency();
    test_counting();
    test_virtual_memory();
    EXPECT(launch("misaligned", 1, 1, {memory, {}, {}}) == shim::MISALIGNED_ADDRESS); // last: it sticks
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
