// It includes only NVSHMEM's headers, and counts on what those bring in. With no GPU it just starts and ends.
#include <nvshmem.h>
#include <nvshmemx.h>

int report(half value);

__global__ void pass_on(half *value) {
    assert(cooperative_groups::this_thread_block().size() == 1);
    nvshmem_half_p(value, __float2half(7), (nvshmem_my_pe() + 1) % nvshmem_n_pes());
}

int main() {
    int gpus = 0;
    half seen = __float2half(7);
    nvshmem_init();
    if (cudaGetDeviceCount(&gpus) == cudaSuccess && gpus) {
        cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus);
        half *value = static_cast<half *>(nvshmem_calloc(1, sizeof *value));
        pass_on<<<1, 1>>>(value);
        nvshmemx_barrier_all_on_stream(nullptr);
        cudaMemcpy(&seen, value, sizeof seen, cudaMemcpyDeviceToHost);
    }
    const int status = report(seen);
    nvshmem_finalize();
    return status;
}
