// The allreduces of allreduce_packets.cuh for a message so short that there is a thread for each of its packets, or for
// each Depth of them. They take a sum with a shortcut, and any buffers.
#ifndef ISOMEM_DEVICE_COLLECTIVES_ALLREDUCE_SPREAD_CUH
#define ISOMEM_DEVICE_COLLECTIVES_ALLREDUCE_SPREAD_CUH

#include "spread_sum.cuh"
#include <shmemx_protocol.cuh>

// This thread's vectors of src go through sum(values), and to dest if it `stores`.
template <int Depth, class Begin, class Sum>
ISOMEM_DEVICE void isomem_sum_batch(shmemx_collective_t &call, shmemx_buffer_t<> dest, shmemx_buffer_t<> src,
                                    shmemx_batch_t batch, bool stores, Begin begin, Sum sum) {
    const uint32_t whole = (uint32_t)src.whole;
    const auto index = [&](int d) { return batch.first + d * batch.step; };
    shmemx_b128_t values[Depth];
    shmemx_unrolled<Depth>([&](int d) {
        values[d] =
            shmemx_load(index(d) < whole ? src.unchecked().base + index(d) : (const shmemx_b128_t *)call.spare());
    });
    begin();
    if (__builtin_expect(whole < batch.end, 0))
        shmemx_unrolled<Depth>([&](int d) { values[d] = src.complete(index(d), values[d]); });
    sum(values);
    if (stores && !call.fault)
        shmemx_unrolled<Depth>([&](int d) {
            if (batch.has(d))
                dest.store(index(d), values[d]);
        });
}

// Between two PEs, in one hop, and not for an average.
template <int Depth, class Begin>
ISOMEM_DEVICE void isomem_allreduce_pair(shmemx_collective_t &call, shmemx_part_t group, shmemx_reduction_t how,
                                         shmemx_buffer_t<> dest, shmemx_buffer_t<> src, Begin begin) {
    const shmemx_batch_t batch = {blockIdx.x * Depth * group.size() + group.rank(), (uint32_t)group.size(),
                                  (uint32_t)src.vectors()};
    isomem_sum_batch<Depth>(call, dest, src, batch, true, begin, [&](auto &values) {
        shmemx_b128_t theirs[Depth];
        shmemx_send_packets(call, 1 - call.team.rank, 0, batch, values);
        shmemx_receive_packets(call, 1 - call.team.rank, 0, batch, theirs);
        shmemx_sum_two(how, values, theirs);
    });
}

// Among more.
template <int Hops, int Depth, class Memory, class Begin>
ISOMEM_DEVICE void isomem_allreduce_spread(shmemx_collective_t &call, isomem_spread_sum<Depth> spread,
                                           shmemx_reduction_t how, Memory &memory, shmemx_buffer_t<> dest,
                                           shmemx_buffer_t<> src, Begin begin) {
    const uint32_t thread = spread.group.rank(), vectors = (uint32_t)src.vectors();
    const uint32_t column = blockIdx.x * Depth * spread.turns * SHMEMX_WARP + spread.slicing.column_of(thread);
    const uint32_t step = Hops == 1 ? spread.turns * SHMEMX_WARP : spread.group.size();
    const shmemx_batch_t batch = {Hops == 1 ? column : blockIdx.x * Depth * step + thread, step, vectors};
    isomem_sum_batch<Depth>(
        call, dest, src, batch, Hops == 2 || spread.peer() == call.team.rank, begin,
        [&](auto &values) { spread.template run<Hops>(call, how, memory, column, vectors, values); });
}

#endif
