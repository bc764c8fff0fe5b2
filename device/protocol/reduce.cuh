// Any reduction of one vector from each of any number of PEs, in rank order. The type and the operation are run-time
// values, so one kernel serves them all. It works on 8 bytes at a time, which keeps it small.
#ifndef ISOMEM_DEVICE_PROTOCOL_REDUCE_CUH
#define ISOMEM_DEVICE_PROTOCOL_REDUCE_CUH

#include "../base/formats.cuh"
#include "access.cuh"
#include "reduction.h"

// For each half of a vector, room for eight fp8 lanes as floats.
struct isomem_accumulator {
    isomem_vector half[2][2];
};

template <class Format>
struct isomem_half_vector {
    static constexpr int LANES = 8 / sizeof(typename Format::Stored);
    struct Stored {
        typename Format::Stored at[LANES];
    };
    typename Format::Wide at[LANES];

    template <class Function>
    ISOMEM_DEVICE void update(Function function) {
        ISOMEM_UNROLL
        for (int i = 0; i < LANES; i++)
            at[i] = function(at[i], i);
    }
};

// `terms` holds this half of every vector at even places.
template <class Format>
ISOMEM_DEVICE void isomem_fold_half(Format, isomem_reduction how, isomem_vector *accumulator, const uint64_t *terms,
                                    int count, bool fresh) {
    typedef typename Format::Wide Wide;
    typedef isomem_half_vector<Format> Half;
    Half total = {}, term = {};
    if (!fresh)
        total = isomem_read_as<Half>(accumulator);
    ISOMEM_NO_UNROLL
    for (int k = 0; k < count; k++, terms += 2) {
        const typename Half::Stored stored = isomem_bit_cast<typename Half::Stored>(*terms);
        term.update([&](Wide, int i) { return Format::widen(stored.at[i]); });
        if (fresh && k == 0) {
            total = term;
            continue;
        }
        if (how.op == SHMEMX_PROD)
            total.update([&](Wide x, int i) { return Format::multiply(x, term.at[i]); });
        else if (how.op == SHMEMX_MIN || how.op == SHMEMX_MAX)
            total.update([&](Wide x, int i) { return Format::extreme(x, term.at[i], how.op == SHMEMX_MIN); });
        else
            total.update([&](Wide x, int i) { return Format::add(x, term.at[i]); });
        if (sizeof(Wide) > sizeof(typename Format::Stored) && how.native)
            total.update([&](Wide x, int) { return Format::widen(Format::round(x)); });
    }
    isomem_write_as(accumulator, total);
}

template <class Format>
ISOMEM_DEVICE uint64_t isomem_finish_half(Format, isomem_reduction how, isomem_vector *accumulator, int npes) {
    typedef isomem_half_vector<Format> Half;
    Half total;
    if (how.op == SHMEMX_AVG) {
        // Division is long, so it is not unrolled, and works in memory.
        ISOMEM_NO_UNROLL
        for (size_t at = 0; at < sizeof total; at += sizeof total.at[0]) {
            char *lane = (char *)accumulator + at;
            isomem_write_as(lane, Format::divide(isomem_read_as<typename Format::Wide>(lane), npes));
        }
    }
    total = isomem_read_as<Half>(accumulator);
    typename Half::Stored stored;
    ISOMEM_UNROLL
    for (int i = 0; i < Half::LANES; i++)
        stored.at[i] = Format::round(total.at[i]);
    return isomem_bit_cast<uint64_t>(stored);
}

// Adds `count` terms, each two words. A fresh accumulator starts from the first of them.
ISOMEM_DEVICE void isomem_fold(isomem_reduction how, isomem_accumulator &accumulator, const uint64_t *terms, int count,
                               bool fresh) {
    isomem_with_format(how.dtype, [&](auto format) {
        ISOMEM_NO_UNROLL
        for (int half = 0; half < 2; half++)
            isomem_fold_half(format, how, accumulator.half[half], terms + half, count, fresh);
    });
}

ISOMEM_DEVICE isomem_vector isomem_finish(isomem_reduction how, isomem_accumulator &accumulator, int npes) {
    return isomem_with_format(how.dtype, [&](auto format) {
        isomem_vector result = {};
        ISOMEM_NO_UNROLL
        for (int half = 0; half < 2; half++)
            result = {result.high, isomem_finish_half(format, how, accumulator.half[half], npes)};
        return result;
    });
}

#endif
