// Rows that lie back to back, as vectors. Each row starts a new vector, and zeros fill its last.
#ifndef ISOMEM_DEVICE_NORM_ROWS_CUH
#define ISOMEM_DEVICE_NORM_ROWS_CUH

#include "../collectives/slices.cuh"
#include "../protocol/buffer.cuh"
#include "../protocol/elements.cuh"
#include "layout.h"

typedef isomem_vector isomem_norm_tile[ISOMEM_NORM_DEPTH];

// With Regular the rows are aligned and made of whole vectors, so that an access has no branch.
template <bool Regular>
struct isomem_rows {
    char *base;
    uint32_t row_bytes, row_vectors;

    ISOMEM_DEVICE isomem_rows(const char *rows, const isomem_norm &norm, uint32_t first_row)
        : base((char *)rows + (uint64_t)first_row * norm.row_bytes), row_bytes(norm.row_bytes),
          row_vectors(norm.row_vectors) {}

    ISOMEM_DEVICE isomem_vector load(uint32_t i) const {
        if constexpr (Regular)
            return isomem_load_weak((const isomem_vector *)base + i);
        else
            return row_with(i).load(i % row_vectors);
    }

    ISOMEM_DEVICE void load(shmemx_batch_t batch, isomem_norm_tile &tile) const {
        shmemx_unrolled<ISOMEM_NORM_DEPTH>([&](int d) { tile[d] = load(batch.at(d)); });
    }

    // These two are for Regular.
    ISOMEM_DEVICE void load_cached(shmemx_batch_t batch, isomem_norm_tile &tile) const {
        shmemx_unrolled<ISOMEM_NORM_DEPTH>(
            [&](int d) { tile[d] = isomem_load_cached((const isomem_vector *)base + batch.at(d)); });
    }

    ISOMEM_DEVICE void load_afresh(shmemx_batch_t batch, isomem_norm_tile &tile) const {
        shmemx_unrolled<ISOMEM_NORM_DEPTH>(
            [&](int d) { tile[d] = isomem_load_relaxed_sys((const isomem_vector *)base + batch.at(d)); });
    }

    ISOMEM_DEVICE void store(uint32_t i, isomem_vector value) const {
        if constexpr (Regular)
            isomem_store_weak((isomem_vector *)base + i, value);
        else
            row_with(i).store(i % row_vectors, value);
    }

    ISOMEM_DEVICE shmemx_buffer_t<> row_with(uint32_t i) const {
        return {base + (uint64_t)(i / row_vectors) * row_bytes, row_bytes};
    }
};

#endif
