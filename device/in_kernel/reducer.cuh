// Any reduction of a vector from each of any number of PEs, a batch of ranks at a time.
#ifndef ISOMEM_DEVICE_IN_KERNEL_REDUCER_CUH
#define ISOMEM_DEVICE_IN_KERNEL_REDUCER_CUH

#include "../protocol/ranks.cuh"
#include "registers.cuh"

typedef shmemx_b128_t isomem_batch[ISOMEM_BATCH];

// A reduction's shortcut and scale depend on the team, and so are worked out where they are needed, and not held.
struct isomem_operation {
    shmemx_dtype_t dtype;
    shmemx_op_t op;

    ISOMEM_DEVICE shmemx_reduction_t among(int npes) const { return shmemx_reduction(dtype, op, npes); }
};

// fetch(first, terms) fills in the batch from that rank on. After a failure it returns false, and the result is of no
// use. If it Waits for packets, the sum so far is kept in memory meanwhile.
template <bool Waits = false, class Fetch>
ISOMEM_DEVICE shmemx_b128_t isomem_reduce_batches(isomem_operation operation, int npes, Fetch fetch) {
    const shmemx_reduction_t how = operation.among(npes);
    const auto each_batch = [&](auto add) ISOMEM_IN_LINE {
        ISOMEM_NO_UNROLL
        for (int first = 0;; first += ISOMEM_BATCH) {
            isomem_batch terms = {};
            const bool good = fetch(first, terms);
            const int left = isomem_opaque(npes - first);
            add(first == 0, left, terms);
            if (!good || left <= ISOMEM_BATCH)
                return;
        }
    };
    if (shmemx_has_shortcut(how)) {
        isomem_running_sum kept; // one for all formats, since each variable's address may be held
        return isomem_with_shortcut(how, [&](auto format) ISOMEM_IN_LINE {
            isomem_running_sum sum;
            each_batch([&](bool, int left, const isomem_batch &terms) {
                if (Waits)
                    sum = isomem_afresh(kept);
                shmemx_unrolled<ISOMEM_BATCH>([&](int k) {
                    if (k == 0 || k < left)
                        sum.add(format, terms[k]);
                });
                if (Waits)
                    kept = sum;
            });
            return sum.rounded(format, operation.among(isomem_opaque(npes)).scale);
        });
    }
    constexpr int most_lanes = 4;
    isomem_accumulator accumulator;
    each_batch([&](bool is_first, int left, const isomem_batch &terms) {
        uint64_t words[2 * ISOMEM_BATCH]; // indexed at run time, so it is in memory
        memcpy(words, terms, sizeof words);
        isomem_fold<most_lanes>(how, accumulator, words, left < ISOMEM_BATCH ? left : ISOMEM_BATCH, is_first);
    });
    return isomem_finish<most_lanes>(how, accumulator, npes);
}

#endif
