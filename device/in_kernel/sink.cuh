// Where the results of a packet collective in a program's kernel go. Each use of a sink calls it first, to fetch it.
//
// Results go to sink().any(the part's rank, column, value), or to its whole(the same), which needs fewer registers, if
// it takes_whole(column) and so every column before.
#ifndef ISOMEM_DEVICE_IN_KERNEL_SINK_CUH
#define ISOMEM_DEVICE_IN_KERNEL_SINK_CUH

#include "parts.cuh"

template <class Store>
struct isomem_plain_sink {
    Store whole;

    ISOMEM_DEVICE constexpr bool takes_whole(uint32_t) const { return true; }
    ISOMEM_DEVICE void any(int rank, uint32_t column, shmemx_b128_t value) const { whole(rank, column, value); }
};

template <class Store>
ISOMEM_DEVICE isomem_plain_sink<Store> isomem_plain_sink_of(Store store) {
    return {store};
}

struct isomem_no_sink {
    ISOMEM_DEVICE auto operator()() const {
        return isomem_plain_sink_of([](int, uint32_t, shmemx_b128_t) {});
    }
};

struct isomem_parts_sink {
    isomem_parts parts;
    uint32_t whole_columns;

    ISOMEM_DEVICE bool takes_whole(uint32_t column) const { return column < whole_columns; }
    ISOMEM_DEVICE void whole(int rank, uint32_t column, shmemx_b128_t value) const {
        shmemx_store(parts.address(rank, column), value);
    }
    ISOMEM_DEVICE void any(int rank, uint32_t column, shmemx_b128_t value) const { parts.store(rank, column, value); }
};

#endif
