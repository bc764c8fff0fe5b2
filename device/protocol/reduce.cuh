// Any reduction of one vector from each of any number of PEs, in rank order. The type and the operation are run-time
// values, so one kernel serves them all. It works on a word at a time, which keeps it small: 8 bytes, or fewer if they
// would hold more than MostLanes elements.
#ifndef ISOMEM_DEVICE_PROTOCOL_REDUCE_CUH
#define ISOMEM_DEVICE_PROTOCOL_REDUCE_CUH

#include "../base/formats.cuh"
#include "access.cuh"
#include "reduction.h"

// Room for a vector of fp8 lanes as floats.
struct isomem_accumulator {
    isomem_vector at[4];
};

template <class Format, int MostLanes>
struct isomem_wide_word {
    static constexpr int SIZE = sizeof(typename Format::Stored), LANES = 8 / SIZE < MostLanes ? 8 / SIZE : MostLanes;
    static constexpr int WORDS = 16 / (LANES * SIZE); // in a vector
    typedef typename isomem_word<LANES * SIZE>::type Word;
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

// `terms` is this word of the first vector.
template <int MostLanes, class Format>
ISOMEM_DEVICE void isomem_fold_word(Format, isomem_reduction how, isomem_vector *accumulator, const char *terms,
                                    int count, bool fresh) {
    typedef typename Format::Wide Wide;
    typedef isomem_wide_word<Format, MostLanes> Lanes;
    Lanes total = {}, term = {};
    if (!fresh)
        total = isomem_read_as<Lanes>(accumulator);
    ISOMEM_NO_UNROLL
    for (int k = 0; k < count; k++, terms += 16) {
        const typename Lanes::Stored stored =
            isomem_bit_cast<typename Lanes::Stored>(isomem_read_as<typename Lanes::Word>(terms));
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

template <int MostLanes, class Format>
ISOMEM_DEVICE uint64_t isomem_finish_word(Format, isomem_reduction how, isomem_vector *accumulator, int npes) {
    typedef isomem_wide_word<Format, MostLanes> Lanes;
    Lanes total;
    if (how.op == SHMEMX_AVG) {
        // Division is long, so it is not unrolled, and works in memory.
        ISOMEM_NO_UNROLL
        for (size_t at = 0; at < sizeof total; at += sizeof total.at[0]) {
            char *lane = (char *)accumulator + at;
            isomem_write_as(lane, Format::divide(isomem_read_as<typename Format::Wide>(lane), npes));
        }
    }
    total = isomem_read_as<Lanes>(accumulator);
    typename Lanes::Stored stored;
    ISOMEM_UNROLL
    for (int i = 0; i < Lanes::LANES; i++)
        stored.at[i] = Format::round(total.at[i]);
    return isomem_bit_cast<typename Lanes::Word>(stored);
}

// Adds `count` terms, each two words. A fresh accumulator starts from the first of them.
template <int MostLanes = 8>
ISOMEM_DEVICE void isomem_fold(isomem_reduction how, isomem_accumulator &accumulator, const uint64_t *terms, int count,
                               bool fresh) {
    isomem_with_format(how.dtype, [&](auto format) {
        constexpr int words = isomem_wide_word<decltype(format), MostLanes>::WORDS;
        ISOMEM_NO_UNROLL
        for (int word = 0; word < words; word++)
            isomem_fold_word<MostLanes>(format, how, accumulator.at + 4 / words * word,
                                        (const char *)terms + 16 / words * word, count, fresh);
    });
}

template <int MostLanes = 8>
ISOMEM_DEVICE isomem_vector isomem_finish(isomem_reduction how, isomem_accumulator &accumulator, int npes) {
    return isomem_with_format(how.dtype, [&](auto format) {
        constexpr int words = isomem_wide_word<decltype(format), MostLanes>::WORDS;
        isomem_vector result = {};
        ISOMEM_NO_UNROLL
        for (int word = 0; word < words; word++) {
            const uint64_t next = isomem_finish_word<MostLanes>(format, how, accumulator.at + 4 / words * word, npes);
            result = words == 2 ? isomem_vector{result.high, next}
                                : isomem_vector{result.low >> 32 | result.high << 32, result.high >> 32 | next << 32};
        }
        return result;
    });
}

#endif
