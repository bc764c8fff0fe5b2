#include "arguments.h"
#include "device/collectives/allreduce_bulk.cuh"
#include "device/collectives/allreduce_nvls.cuh"
#include "device/collectives/allreduce_packets.cuh"
#include "device/collectives/allreduce_short.cuh"
#include "device/collectives/allreduce_spread.cuh"
#include "device/collectives/flag_wire.cuh"
#include "gpu/launch/launch.cuh"

typedef isomem_allreduce_arguments Arguments;

template <class Wire>
ISOMEM_DEVICE void one_hop(const Arguments &a) {
    const shmemx_buffer_t<> src(a.src, a.bytes), dest(a.dest, a.bytes);
    shmemx_run_packets(a.launch, [&](shmemx_collective_t &call, shmemx_worker_t worker, auto begin) {
        isomem_allreduce_oneshot(Wire{call}, worker, a.how, src.vectors(), src, dest, begin);
    });
}

template <class Wire>
ISOMEM_DEVICE void two_hops(const Arguments &a) {
    const shmemx_buffer_t<> src(a.src, a.bytes), dest(a.dest, a.bytes);
    shmemx_run_packets(a.launch, [&](shmemx_collective_t &call, shmemx_worker_t worker, auto begin) {
        isomem_allreduce_twoshot_packets(Wire{call}, worker, a.how, a.slice, src, dest, begin);
    });
}

template <int Width>
ISOMEM_DEVICE void lamport(const Arguments &a) {
    if constexpr (Width == SHMEMX_ANY_WIDTH)
        one_hop<shmemx_wire_t>(a);
    else
        shmemx_run_packets(a.launch, [&](shmemx_collective_t &call, shmemx_worker_t worker, auto begin) {
            isomem_allreduce_short_oneshot<Width>({call}, worker, a.how, shmemx_short_buffer_t(a.dest, a.bytes),
                                                  {a.src, a.bytes}, begin);
        });
}

template <int Width>
ISOMEM_DEVICE void twoshot_lamport(const Arguments &a) {
    if constexpr (Width == SHMEMX_ANY_WIDTH)
        two_hops<shmemx_wire_t>(a);
    else
        shmemx_run_packets(a.launch, [&](shmemx_collective_t &call, shmemx_worker_t worker, auto begin) {
            isomem_allreduce_short_twoshot<Width>({call}, worker, a.how, shmemx_short_buffer_t(a.dest, a.bytes),
                                                  {a.src, a.bytes}, (uint32_t)a.slice, a.tail_column, begin);
        });
}

template <int Width>
ISOMEM_DEVICE void direct(const Arguments &a) {
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_allreduce_direct<Width>(call, channel, a.how, a.dest, a.src, a.bytes, a.slice);
    });
}

template <int Width>
ISOMEM_DEVICE void staged(const Arguments &a) {
    const shmemx_buffer_t<true> src(a.src, a.bytes), dest(a.dest, a.bytes);
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        isomem_allreduce_staged<Width>(call, channel, a.how, dest, src, (uint32_t)a.slice);
    });
}

ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_allreduce_lamport, Arguments, lamport)
ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_allreduce_twoshot_lamport, Arguments, twoshot_lamport)
ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_allreduce_direct, Arguments, direct)
ISOMEM_KERNEL_BY_WIDTH(isomem_kernel_allreduce_staged, Arguments, staged)

// Flags lose to the sentinel at every size, so they get no kernels of fixed width.
typedef isomem_flag_wire Flags;
ISOMEM_KERNEL(isomem_kernel_allreduce_oneshot, SHMEMX_MAX_THREADS, Arguments) { one_hop<Flags>(arguments); }
ISOMEM_KERNEL(isomem_kernel_allreduce_twoshot_packet, SHMEMX_MAX_THREADS, Arguments) { two_hops<Flags>(arguments); }

template <int Depth>
ISOMEM_DEVICE void pair(const Arguments &a) {
    shmemx_run_light(a.launch, [&](shmemx_collective_t &call, isomem_part_group group, auto begin) {
        isomem_allreduce_pair<Depth>(call, group, a.how, {a.dest, a.bytes}, {a.src, a.bytes}, begin);
    });
}

template <int Hops, int Depth>
ISOMEM_DEVICE void spread(const Arguments &a) {
    typedef isomem_spread_memory<SHMEMX_MAX_THREADS, Depth> Memory;
    ISOMEM_SHARED(Memory, memory);
    shmemx_run_light(a.launch, [&](shmemx_collective_t &call, isomem_part_group group, auto begin) {
        const isomem_spread_sum<Depth> sum = {group, {(uint32_t)call.team.size, a.inverse}, a.turns};
        isomem_allreduce_spread<Hops>(call, sum, a.how, memory, {a.dest, a.bytes}, {a.src, a.bytes}, begin);
    });
}

// The last number is the depth.
ISOMEM_LIGHT_KERNEL(isomem_kernel_allreduce_pair_1, Arguments) { pair<1>(arguments); }
ISOMEM_LIGHT_KERNEL(isomem_kernel_allreduce_pair_2, Arguments) { pair<2>(arguments); }
ISOMEM_LIGHT_KERNEL(isomem_kernel_allreduce_pair_4, Arguments) { pair<4>(arguments); }
ISOMEM_LIGHT_KERNEL(isomem_kernel_allreduce_spread_1, Arguments) { spread<1, 1>(arguments); }
ISOMEM_LIGHT_KERNEL(isomem_kernel_allreduce_spread_2, Arguments) { spread<1, 2>(arguments); }
ISOMEM_LIGHT_KERNEL(isomem_kernel_allreduce_twoshot_spread_1, Arguments) { spread<2, 1>(arguments); }
ISOMEM_LIGHT_KERNEL(isomem_kernel_allreduce_twoshot_spread_2, Arguments) { spread<2, 2>(arguments); }

ISOMEM_KERNEL(isomem_kernel_allreduce_nvls, SHMEMX_MAX_THREADS, isomem_nvls_arguments) {
    const Arguments &a = arguments.allreduce;
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        if (arguments.window)
            isomem_allreduce_nvls_staged(call, channel, a.how.dtype, shmemx_buffer_t<>(a.dest, a.bytes),
                                         shmemx_buffer_t<>(a.src, a.bytes), (uint32_t)a.slice, arguments.window,
                                         arguments.one_step);
        else
            isomem_allreduce_nvls_direct(call, channel, a.how.dtype, (isomem_vector *)a.dest,
                                         (const isomem_vector *)a.src, a.bytes / 16, a.slice);
    });
}
