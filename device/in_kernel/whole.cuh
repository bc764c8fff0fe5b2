// The collectives on whole buffers, for any type and any team. Each has a barrier of the grid on either side, so any
// thread may write the input just before and read the output just after.
#ifndef ISOMEM_DEVICE_IN_KERNEL_WHOLE_CUH
#define ISOMEM_DEVICE_IN_KERNEL_WHOLE_CUH

#include "../collectives/allgather.cuh"
#include "../collectives/allreduce_bulk.cuh"
#include "../collectives/alltoallv.cuh"
#include "../collectives/reduce_scatter.cuh"
#include "../plan/choice.h"
#include "../plan/exchange.h"
#include "session.cuh"

struct isomem_grid_buffers {
    char *dest;
    const char *src;
    uint64_t dest_bytes, src_bytes;
};

ISOMEM_DEVICE uint64_t isomem_heap_offset(const void *address, uint64_t bytes) {
    return isomem_in_heap(address, bytes) ? (uint64_t)((const char *)address - isomem_state.heap)
                                          : ISOMEM_NOT_SYMMETRIC;
}

// The smaller buffer may be at this PE's place in the larger one.
ISOMEM_DEVICE bool isomem_check_buffers(const char *name, isomem_grid_buffers b, uint32_t alignment, int rank) {
    const uintptr_t dest = (uintptr_t)b.dest, src = (uintptr_t)b.src;
    const bool in_place = b.dest_bytes == b.src_bytes  ? dest == src
                          : b.dest_bytes > b.src_bytes ? src == dest + rank * b.src_bytes
                                                       : dest == src + rank * b.dest_bytes;
    return !b.src_bytes ||
           (isomem_check_local(name, "dest", b.dest, alignment) && isomem_check_local(name, "src", b.src, alignment) &&
            isomem_check(in_place || (dest - src >= b.src_bytes && src - dest >= b.dest_bytes), ISOMEM_FAULT_OVERLAP,
                         name, "dest", dest, src, b.dest_bytes));
}

// An alltoallv reads its arrays again after it has begun to write.
ISOMEM_DEVICE bool isomem_check_outputs(const char *name, const isomem_exchange &exchange, uint64_t capacity,
                                        int npes) {
    const uint64_t array_bytes = npes * sizeof(int64_t);
    const auto apart = [&](const char *argument, const void *output, uint64_t bytes) {
        const auto from = [&](const void *input) {
            const uintptr_t to = (uintptr_t)output, in = (uintptr_t)input;
            return isomem_check(!to || !in || !bytes || (to - in >= array_bytes && in - to >= bytes),
                                ISOMEM_FAULT_OVERLAP, name, argument, to, in, bytes);
        };
        return from(exchange.send_counts) && from(exchange.send_offsets) && from(exchange.dest_offsets);
    };
    return apart("recv_counts", exchange.recv_counts, array_bytes) &&
           apart("recv_offsets", exchange.recv_offsets, array_bytes) &&
           apart("dest", exchange.dest, capacity * exchange.elem_bytes);
}

template <class Body>
ISOMEM_DEVICE bool isomem_grid_whole(shmemx_grid_t &grid, const char *name, isomem_signature signature, Body body) {
    return isomem_grid_settle(grid, name) && isomem_grid_call(grid, name, signature, body) &&
           isomem_grid_settle(grid, name);
}

// packets(call, worker) for a packet algorithm; else bulk(call, channel, the vectors of a chunk), where a channel may
// keep `copies` of a chunk in the scratch.
template <class Packets, class Bulk>
ISOMEM_DEVICE bool isomem_grid_run(shmemx_grid_t &grid, const char *name, isomem_signature signature,
                                   shmemx_algorithm_t algorithm, uint64_t copies, Packets packets, Bulk bulk) {
    const isomem_team_view &team = *grid.team;
    const uint64_t room = team.bulk_bytes / 16 / gridDim.x / copies, wanted = 4ull * blockDim.x;
    const bool in_bulk = (algorithm == SHMEMX_ALGORITHM_BULK || algorithm == SHMEMX_ALGORITHM_TWOSHOT) && room;
    signature.algorithm = (uint8_t)algorithm;
    return isomem_grid_whole(grid, name, signature, [&](shmemx_collective_t &call, auto begin) {
        if (!in_bulk) {
            isomem_grid_sign(call);
            packets(call, isomem_make_worker(team, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x));
        } else if (isomem_meet_peers(call, blockIdx.x == 0, begin)) {
            bulk(call, shmemx_channel_t<isomem_block_group>{{}, blockIdx.x, gridDim.x},
                 (uint32_t)(room < wanted ? room : wanted));
        }
    });
}

ISOMEM_DEVICE bool isomem_grid_allreduce(shmemx_grid_t &grid, const char *name, char *dest, const char *src,
                                         uint64_t bytes, isomem_signature signature) {
    const int npes = grid.team->size;
    const isomem_reduction how =
        isomem_describe_reduction((shmemx_dtype_t)signature.dtype, (shmemx_op_t)signature.op, false, npes);
    const shmemx_buffer_t<> to(dest, bytes), from(src, bytes);
    const uint64_t slice = (from.vectors() + npes - 1) / npes;
    signature.src = isomem_heap_offset(src, bytes), signature.dest = isomem_heap_offset(dest, bytes);
    const bool zero_copy = signature.src != ISOMEM_NOT_SYMMETRIC && signature.dest != ISOMEM_NOT_SYMMETRIC &&
                           (signature.src - signature.dest) % 16 == 0;
    return isomem_grid_run(
        grid, name, signature, isomem_choose_allreduce(&grid.team->limits, bytes, zero_copy),
        isomem_staging_vectors(npes, 1),
        [&](shmemx_collective_t &call, shmemx_worker_t worker) {
            const shmemx_wire_t wire = {call};
            if (isomem_choose_hops(&call.team.limits, bytes) == SHMEMX_ALGORITHM_LAMPORT)
                isomem_allreduce_oneshot(wire, worker, how, from.vectors(), from, to, [] {});
            else
                isomem_allreduce_twoshot_packets(wire, worker, how, slice, from, to, [] {});
        },
        [&](shmemx_collective_t &call, auto channel, uint32_t chunk) {
            if (zero_copy)
                isomem_allreduce_direct<SHMEMX_ANY_WIDTH>(call, channel, how, dest, src, bytes, slice);
            else
                isomem_allreduce_staged<SHMEMX_ANY_WIDTH>(call, channel, how, to, from, chunk);
        });
}

ISOMEM_DEVICE bool isomem_grid_reduce_scatter(shmemx_grid_t &grid, const char *name, char *dest, const char *src,
                                              uint64_t bytes, isomem_signature signature) {
    const int npes = grid.team->size;
    const isomem_reduction how =
        isomem_describe_reduction((shmemx_dtype_t)signature.dtype, (shmemx_op_t)signature.op, false, npes);
    signature.src = isomem_heap_offset(src, bytes * npes);
    const bool direct = signature.src != ISOMEM_NOT_SYMMETRIC && (signature.src | bytes) % 16 == 0;
    return isomem_grid_run(
        grid, name, signature, isomem_choose_for_parts(&grid.team->limits, bytes, direct), 2ull * npes,
        [&](shmemx_collective_t &call, shmemx_worker_t worker) {
            isomem_reduce_scatter_packets(call, worker, how, dest, src, bytes, [] {});
        },
        [&](shmemx_collective_t &call, auto channel, uint32_t chunk) {
            if (direct)
                isomem_reduce_scatter_direct<SHMEMX_ANY_WIDTH>(call, channel, how, dest, src, bytes);
            else
                isomem_reduce_scatter_staged<SHMEMX_ANY_WIDTH>(call, channel, how, dest, src, bytes, 16 * chunk);
        });
}

ISOMEM_DEVICE bool isomem_grid_allgather(shmemx_grid_t &grid, const char *name, char *dest, const char *src,
                                         uint64_t bytes, isomem_signature signature) {
    signature.dest = isomem_heap_offset(dest, bytes * grid.team->size);
    const bool direct = signature.dest != ISOMEM_NOT_SYMMETRIC;
    return isomem_grid_run(
        grid, name, signature, isomem_choose_for_parts(&grid.team->limits, bytes, direct), 2,
        [&](shmemx_collective_t &call, shmemx_worker_t worker) {
            isomem_allgather_packets(call, worker, dest, src, bytes, [] {});
        },
        [&](shmemx_collective_t &call, auto channel, uint32_t chunk) {
            if (direct)
                isomem_allgather_push(call, channel, dest, src, bytes, SHMEMX_TILE_BYTES);
            else
                isomem_allgather_staged(call, channel, dest, src, bytes, 16 * chunk);
        });
}

ISOMEM_DEVICE bool isomem_grid_alltoallv(shmemx_grid_t &grid, const char *name, isomem_exchange exchange,
                                         uint64_t capacity, isomem_signature signature) {
    signature.dest = isomem_heap_offset(exchange.dest, 0);
    isomem_size_exchange(&exchange, grid.team, capacity, signature.dest == ISOMEM_NOT_SYMMETRIC, SHMEMX_ALGORITHM_AUTO);
    signature.src = isomem_exchange_signature(&exchange);
    signature.algorithm = SHMEMX_ALGORITHM_LAMPORT;
    return isomem_grid_whole(grid, name, signature, [&](shmemx_collective_t &call, auto begin) {
        // A kernel may make several, so the count must not come from the SM's cache.
        const uint64_t opened = isomem_load_relaxed_sys(&call.team.counters->exchanges);
        isomem_alltoallv<SHMEMX_ANY_WIDTH>(call, exchange, opened, begin,
                                           [&] { isomem_meet_in_warp(call, begin, [] {}); });
    });
}

#endif
