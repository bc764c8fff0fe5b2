// Kernels whose registers test_registers.py counts. Each calls in a loop, since that is where compilers hold most.
#include <shmemx.h>

#define KERNEL(name, ...)                                                                                              \
    extern "C" __global__ void name(double *data, uint64_t *signal, size_t count, int rounds, int pe,                  \
                                    shmem_team_t team) {                                                               \
        for (int round = 0; round < rounds; round++) {                                                                 \
            __VA_ARGS__;                                                                                               \
        }                                                                                                              \
    }

// NOLINTBEGIN(misc-unused-parameters)
#define AT_EVERY_SCOPE(kind, name, ...)                                                                                \
    KERNEL(kind##_##name, shmem_##name(__VA_ARGS__))                                                                   \
    KERNEL(kind##_##name##_warp, shmemx_##name##_warp(__VA_ARGS__))                                                    \
    KERNEL(kind##_##name##_block, shmemx_##name##_block(__VA_ARGS__))

AT_EVERY_SCOPE(light, double_put_nbi, data + count, data, count, pe)
AT_EVERY_SCOPE(light, getmem, data + count, data, count, pe)
AT_EVERY_SCOPE(light, double_put_signal, data + count, data, count, signal, round, SHMEM_SIGNAL_ADD, pe)
AT_EVERY_SCOPE(light, double_iput, data + count, data, 2, round, count, pe)
AT_EVERY_SCOPE(light, barrier, team)
AT_EVERY_SCOPE(light, barrier_all, )
KERNEL(light_p, shmem_double_p(data + threadIdx.x, round, pe))
KERNEL(light_g, data[1] += shmem_double_g(data, pe))
KERNEL(light_atomic, shmem_uint64_atomic_compare_swap_nbi(signal + 1, signal, count, round, pe))
KERNEL(light_signal, shmemx_signal_op(signal, round, SHMEM_SIGNAL_ADD, pe))
KERNEL(light_wait, shmem_signal_wait_until(signal, SHMEM_CMP_GE, round))
KERNEL(light_wait_all, shmem_uint64_wait_until_all(signal, count, nullptr, SHMEM_CMP_GE, round))
KERNEL(light_wait_any, signal[0] = shmem_uint64_wait_until_any(signal, count, nullptr, SHMEM_CMP_GE, round))

KERNEL(light_ring, {
    const int next = (shmem_my_pe() + 1) % shmem_n_pes();
    shmemx_double_put_signal_block(data + count * blockIdx.x, data, count, signal + blockIdx.x, round, SHMEM_SIGNAL_SET,
                                   next);
    if (threadIdx.x == 0)
        shmem_signal_wait_until(signal + blockIdx.x, SHMEM_CMP_GE, round);
    shmemx_barrier_all_block();
})

KERNEL(light_halo, {
    shmem_double_p(data + threadIdx.x, round, pe);
    shmemx_double_get_warp(data + threadIdx.x / 32, data + count, count, pe);
    shmem_fence();
    shmemx_signal_op(signal, 1, SHMEM_SIGNAL_ADD, pe);
    shmem_quiet();
})

KERNEL(any_sum, shmemx_double_sum_reduce_block(team, data + count, data, count))
KERNEL(any_sum_warp, shmemx_double_sum_reduce_warp(team, data + count, data, count))
KERNEL(any_alltoall, shmemx_double_alltoall_block(team, data + count, data, count))
// NOLINTEND(misc-unused-parameters)
