// Many short collectives as one call, each in one hop of packets.
#ifndef ISOMEM_DEVICE_COLLECTIVES_GROUP_CUH
#define ISOMEM_DEVICE_COLLECTIVES_GROUP_CUH

#include "allgather.cuh"
#include "broadcast.cuh"
#include "group.h"
#include "reduce_scatter.cuh"
#include <shmemx_protocol.cuh>

ISOMEM_DEVICE void isomem_grouped_column(shmemx_collective_t &call, const isomem_grouped_call &one, uint32_t column,
                                         shmemx_place_t place) {
    const shmemx_buffer_t<> src(one.src, one.bytes), dest(one.dest, one.dest ? one.bytes : 0);
    if (one.kind == SHMEMX_CALL_ALLGATHER)
        return isomem_allgather_column(call, column, place, one.dest, src, [] {});
    shmemx_b128_t result = {};
    if (one.kind == SHMEMX_CALL_BROADCAST) {
        result = isomem_broadcast_packet(call, place, one.root, call.team.rank == one.root ? src.load(column) : result);
    } else { // an allreduce is a reduce-scatter whose parts are all the same
        const uint32_t stride = one.kind == SHMEMX_CALL_REDUCE_SCATTER ? one.bytes : 0;
        result = isomem_reduce_scatter_column(call, one.how, column, place, one.src, one.bytes, stride, [] {});
    }
    if (!call.fault)
        dest.store(column, result);
}

template <class Begin>
ISOMEM_DEVICE void isomem_group_packets(shmemx_collective_t &call, shmemx_worker_t worker,
                                        const isomem_grouped_call *calls, uint32_t count, Begin begin) {
    begin();
    uint32_t index = 0, start = 0;
    ISOMEM_NO_UNROLL
    for (uint32_t column = worker.rank; column < calls[count - 1].end_column && !call.fault; column += worker.count) {
        ISOMEM_NO_UNROLL
        while (column >= calls[index].end_column)
            start = calls[index++].end_column;
        isomem_grouped_column(call, calls[index], column - start, worker.place + (column - worker.rank));
    }
}

#endif
