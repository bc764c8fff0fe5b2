#include "kernels.h"
#include "test/device/launch.cuh"

#include <nvshmemx.h>

namespace {

__global__ void move_within(int *values, uint64_t *signal) {
    const int me = nvshmem_my_pe();
    if (threadIdx.x == 0) {
        nvshmem_int_p(values, 70, me);
        values[1] = nvshmem_int_g(values + 9, me);
    }
    nvshmemx_int_put_block(values + 2, values + 10, 2, me);
    nvshmemx_int_get_block(values + 4, values + 12, 1, me);
    nvshmemx_int_iput_block(values + 5, values + 13, 2, 2, 2, me);
    nvshmemx_int_put_signal_block(values + 6, values + 14, 1, signal, 5, NVSHMEM_SIGNAL_SET, me);
}

__global__ void store_to_all(int *dest, uint64_t pair, void **address) {
    if ((*address = nvshmemx_mc_ptr(NVSHMEMX_TEAM_NODE, dest)))
        isomem_multicast_store(static_cast<isomem_vector *>(*address), {pair, pair});
}

} // namespace

void move_within_own_pe(int *values, uint64_t *signal) { LAUNCH(move_within, 1, 40, nullptr, values, signal); }

void store_by_multicast(int *dest, int value, void **address) {
    LAUNCH(store_to_all, 1, 1, nullptr, dest, static_cast<uint64_t>(value) * 0x100000001U, address);
}
