// What the phases do with a column that is ragged or holds the sentinel: a vector at a time, in few registers.
#ifndef ISOMEM_DEVICE_IN_KERNEL_SLOW_PACKETS_CUH
#define ISOMEM_DEVICE_IN_KERNEL_SLOW_PACKETS_CUH

#include "packet_worker.cuh"

template <class Worker>
ISOMEM_DEVICE void isomem_send_slowly(Worker &worker, uint32_t column, bool second_hop, shmemx_b128_t value) {
    worker.each_batch([&](int first) {
        const auto to = worker.wire(first, second_hop);
        ISOMEM_NO_UNROLL
        for (int k = 0; k < Worker::BATCH; k++)
            if (to.is_peer(k))
                to.send_slowly(k, column, value);
    });
}

template <class Worker, class Sink>
ISOMEM_DEVICE void isomem_share_slowly(Worker &worker, uint32_t column, int count, Sink sink) {
    ISOMEM_NO_UNROLL
    for (worker.recall(); count && column < worker.range.columns; count--, column += worker.range.workers) {
        const shmemx_b128_t own = worker.src.load(worker.range.rank, column);
        worker.recall();
        isomem_send_slowly(worker, column, false, own);
        sink().any(worker.range.rank, column, own);
        worker.recall();
    }
}

template <class Worker>
ISOMEM_DEVICE void isomem_scatter_slowly(Worker &worker, int first, uint32_t column) {
    ISOMEM_NO_UNROLL
    for (int k = 0; k < Worker::BATCH; k++) {
        worker.recall();
        if (!worker.wire(first).is_peer(k))
            continue;
        const shmemx_b128_t value = worker.src.load(worker.wire(first).rank_of(k), column);
        worker.recall();
        worker.wire(first).send_slowly(k, column, value);
    }
}

// One at a time and from the slots again, since a ragged store needs the registers of the others.
template <int Count, class Worker, class Sink>
ISOMEM_DEVICE void isomem_store_slowly(Worker &worker, int first, uint32_t column, bool second_hop, Sink sink) {
    ISOMEM_NO_UNROLL
    for (int i = 0; i < Count * Worker::BATCH; i++) {
        worker.recall();
        const auto from = worker.wire(first, second_hop);
        const int c = i / Worker::BATCH, k = i % Worker::BATCH;
        const uint32_t at = column + c * worker.range.workers;
        if (from.is_peer(k) && from.has(column, c))
            sink().any(from.rank_of(k), at, shmemx_load_relaxed(from.entry(k, at)));
    }
}

#endif
