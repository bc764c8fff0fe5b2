// Loops over a team's ranks. Width 2, 4 or 8 is for a sum with a shortcut among more than Width / 2 and at most Width
// PEs: loops are unrolled, and a vector from every PE is in flight at once. SHMEMX_ANY_WIDTH takes any team and any
// reduction, a batch of ranks at a time.
#ifndef ISOMEM_DEVICE_PROTOCOL_RANKS_CUH
#define ISOMEM_DEVICE_PROTOCOL_RANKS_CUH

#include "layout.h"
#include "reduce.cuh"
#include "sum.cuh"

// Leaves a term as it is.
struct shmemx_unscaled_t {
    ISOMEM_DEVICE shmemx_b128_t operator()(shmemx_b128_t value) const { return value; }
};

template <class Scale>
inline constexpr bool shmemx_scales = true;
template <>
inline constexpr bool shmemx_scales<shmemx_unscaled_t> = false;

template <int Width>
struct shmemx_ranks_t {
    int count;

    static constexpr bool ANY = Width == SHMEMX_ANY_WIDTH;
    static constexpr int BATCH = ANY ? 4 : Width;
    // Columns that a thread takes at once to keep sixteen loads in flight.
    static constexpr int DEPTH = ANY ? 1 : 16 / Width;
    typedef shmemx_b128_t Batch[BATCH];

    // Calls function(its first rank) for each batch.
    template <class Function>
    ISOMEM_DEVICE void batches(Function function) const {
        if constexpr (ANY) {
            ISOMEM_NO_UNROLL
            for (int first = 0; first < count; first += BATCH)
                function(first);
        } else {
            function(0);
        }
    }

    // Calls function(rank, its place in the batch) for one batch.
    template <class Function>
    ISOMEM_DEVICE void batch(int first, Function function) const {
        ISOMEM_UNROLL
        for (int k = 0; k < BATCH; k++)
            if (k <= Width / 2 || first + k < count)
                function(first + k, k);
    }

    template <class Function>
    ISOMEM_DEVICE void each(Function function) const {
        batches([&](int first) { batch(first, [&](int rank, int) { function(rank); }); });
    }

    // fetch(first, terms) fills in one batch.
    template <class Fetch>
    ISOMEM_DEVICE shmemx_b128_t reduce(shmemx_reduction_t how, Fetch fetch) const {
        Batch terms = {};
        if constexpr (ANY) {
            isomem_accumulator accumulator;
            batches([&](int first) {
                fetch(first, terms);
                uint64_t words[2 * BATCH]; // indexed at run time, so it is in memory while `terms` is in registers
                memcpy(words, terms, sizeof words);
                isomem_fold(how, accumulator, words, count - first < BATCH ? count - first : BATCH, first == 0);
            });
            return isomem_finish(how, accumulator, count);
        } else {
            fetch(0, terms);
            return isomem_sum(how, terms, count);
        }
    }

    // For each column c below `end`, from `begin` in steps of `stride`: emit(c, the reduction of what
    // fetch(first, c, terms) gives for each batch). Each term goes through scale() once all loads are under way.
    template <int Depth, class Index, class Fetch, class Emit, class Scale = shmemx_unscaled_t>
    ISOMEM_DEVICE void reduce_columns(shmemx_reduction_t how, Index begin, Index end, Index stride, Fetch fetch,
                                      Emit emit, Scale scale = {}) const {
        const auto scale_all = [&](Batch &terms) {
            shmemx_unrolled<BATCH>([&](int k) { terms[k] = scale(terms[k]); });
        };
        ISOMEM_NO_UNROLL
        for (Index column = begin; column < end; column += Depth * stride) {
            if constexpr (ANY) {
                static_assert(Depth == 1, "a reduction of any kind is too long to repeat");
                emit(column,
                     reduce(how, [&](int first, Batch &terms) { fetch(first, column, terms), scale_all(terms); }));
            } else {
                Batch terms[Depth] = {};
                // With a branch between them, the compiler would scale one column before it loads the next.
                if (shmemx_scales<Scale> && column + (Depth - 1) * stride < end)
                    shmemx_unrolled<Depth>([&](int d) { fetch(0, column + d * stride, terms[d]); });
                else
                    deep<Depth>(column, end, stride, [&](Index c, int d) { fetch(0, c, terms[d]); });
                deep<Depth>(column, end, stride,
                            [&](Index c, int d) { scale_all(terms[d]), emit(c, isomem_sum(how, terms[d], count)); });
            }
        }
    }

    // Over the same columns: store(rank, c, load(rank, c)) for every rank but `skipped`.
    template <int Depth, class Index, class Load, class Store>
    ISOMEM_DEVICE void move_columns(int skipped, Index begin, Index end, Index stride, Load load, Store store) const {
        ISOMEM_NO_UNROLL
        for (Index column = begin; column < end; column += Depth * stride)
            batches([&](int first) {
                Batch held[Depth] = {};
                deep<Depth>(column, end, stride, [&](Index c, int d) {
                    batch(first, [&](int rank, int k) {
                        if (rank != skipped)
                            held[d][k] = load(rank, c);
                    });
                });
                deep<Depth>(column, end, stride, [&](Index c, int d) {
                    batch(first, [&](int rank, int k) {
                        if (rank != skipped)
                            store(rank, c, held[d][k]);
                    });
                });
            });
    }

    template <int Depth, class Index, class Function>
    static ISOMEM_DEVICE void deep(Index column, Index end, Index stride, Function function) {
        ISOMEM_UNROLL
        for (int d = 0; d < Depth; d++)
            if (d == 0 || column + d * stride < end)
                function(column + d * stride, d);
    }
};

#endif
