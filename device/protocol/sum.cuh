// The common reductions, those with a shortcut, of one vector from each of more than Width / 2 and at most Width PEs.
#ifndef ISOMEM_DEVICE_PROTOCOL_SUM_CUH
#define ISOMEM_DEVICE_PROTOCOL_SUM_CUH

#include "../base/formats.cuh"
#include "access.cuh"
#include "reduction.h"

ISOMEM_DEVICE shmemx_reduction_t isomem_plain_sum(uint8_t dtype) { return {dtype, SHMEMX_SUM, 0, dtype, 1.0f}; }

// Calls function(the format of a reduction's shortcut).
template <class Function>
ISOMEM_DEVICE auto isomem_with_shortcut(shmemx_reduction_t how, Function function) {
    return how.shortcut == SHMEMX_BFLOAT16  ? function(isomem_bf16())
           : how.shortcut == SHMEMX_FLOAT16 ? function(isomem_f16())
                                            : function(isomem_f32());
}

// Rounding one sum of two 16-bit values gives the same bits with or without a step through fp32.
template <class Format>
ISOMEM_DEVICE shmemx_b128_t isomem_add_vectors(shmemx_b128_t a, shmemx_b128_t b) {
    isomem_lanes<uint32_t> words = isomem_bit_cast<isomem_lanes<uint32_t>>(a);
    ISOMEM_UNROLL
    for (int i = 0; i < 4; i++)
        words.at[i] = Format::add_words(words.at[i], isomem_bit_cast<isomem_lanes<uint32_t>>(b).at[i]);
    return isomem_bit_cast<shmemx_b128_t>(words);
}

template <class Format, int Width>
ISOMEM_DEVICE shmemx_b128_t isomem_sum_pairs(const shmemx_b128_t (&terms)[Width], int npes, float scale) {
    float sum[8];
    ISOMEM_UNROLL
    for (int rank = 0; rank < Width; rank++) {
        if (rank > Width / 2 && rank >= npes)
            break;
        const isomem_lanes<uint32_t> pairs = isomem_bit_cast<isomem_lanes<uint32_t>>(terms[rank]);
        ISOMEM_UNROLL
        for (int i = 0; i < 4; i++) {
            const float low = Format::widen_low(pairs.at[i]), high = Format::widen_high(pairs.at[i]);
            sum[2 * i] = rank ? isomem_add(sum[2 * i], low) : low;
            sum[2 * i + 1] = rank ? isomem_add(sum[2 * i + 1], high) : high;
        }
    }
    isomem_lanes<uint32_t> result;
    ISOMEM_UNROLL
    for (int i = 0; i < 4; i++)
        result.at[i] = Format::round_pair(isomem_multiply(sum[2 * i], scale), isomem_multiply(sum[2 * i + 1], scale));
    return isomem_bit_cast<shmemx_b128_t>(result);
}

template <int Width>
ISOMEM_DEVICE shmemx_b128_t isomem_sum_floats(const shmemx_b128_t (&terms)[Width], int npes, float scale) {
    isomem_lanes<float> sum = isomem_bit_cast<isomem_lanes<float>>(terms[0]);
    ISOMEM_UNROLL
    for (int rank = 1; rank < Width; rank++) {
        if (rank > Width / 2 && rank >= npes)
            break;
        const isomem_lanes<float> term = isomem_bit_cast<isomem_lanes<float>>(terms[rank]);
        ISOMEM_UNROLL
        for (int i = 0; i < 4; i++)
            sum.at[i] = isomem_add(sum.at[i], term.at[i]);
    }
    isomem_lanes<int32_t> result;
    ISOMEM_UNROLL
    for (int i = 0; i < 4; i++)
        result.at[i] = isomem_f32::round(isomem_multiply(sum.at[i], scale));
    return isomem_bit_cast<shmemx_b128_t>(result);
}

template <int Width>
ISOMEM_DEVICE shmemx_b128_t isomem_sum(shmemx_reduction_t how, const shmemx_b128_t (&terms)[Width], int npes) {
    if (how.shortcut == SHMEMX_BFLOAT16)
        return isomem_sum_pairs<isomem_bf16>(terms, npes, how.scale);
    if (how.shortcut == SHMEMX_FLOAT16)
        return isomem_sum_pairs<isomem_f16>(terms, npes, how.scale);
    return isomem_sum_floats(terms, npes, how.scale);
}

// The same bits as isomem_sum, for any number of terms that come one after another. -0 changes no sum.
struct alignas(16) isomem_running_sum {
    float at[8] = {-0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f};

    template <class Format>
    ISOMEM_DEVICE void add(Format, shmemx_b128_t term) {
        shmemx_unrolled<4>([&](int i) {
            const uint32_t word = isomem_bit_cast<isomem_lanes<uint32_t>>(term).at[i];
            if constexpr (sizeof(typename Format::Stored) == 2) {
                at[i] = isomem_add(at[i], Format::widen_low(word));
                at[4 + i] = isomem_add(at[4 + i], Format::widen_high(word));
            } else {
                at[i] = isomem_add(at[i], isomem_bit_cast<float>(word));
            }
        });
    }

    template <class Format>
    ISOMEM_DEVICE shmemx_b128_t rounded(Format, float scale) const {
        isomem_lanes<uint32_t> words;
        shmemx_unrolled<4>([&](int i) {
            if constexpr (sizeof(typename Format::Stored) == 2)
                words.at[i] = Format::round_pair(isomem_multiply(at[i], scale), isomem_multiply(at[4 + i], scale));
            else
                words.at[i] = (uint32_t)Format::round(isomem_multiply(at[i], scale));
        });
        return isomem_bit_cast<shmemx_b128_t>(words);
    }
};

// The peers' terms are in rank order.
template <int Width>
ISOMEM_DEVICE shmemx_b128_t isomem_sum_with_peers(shmemx_reduction_t how, int own_rank, int npes, shmemx_b128_t own,
                                                  const shmemx_b128_t (&peers)[Width - 1]) {
    const int me = Width == 2 ? 0 : own_rank; // a + b is b + a
    shmemx_b128_t terms[Width];
    ISOMEM_UNROLL
    for (int rank = 0; rank < Width; rank++) {
        const shmemx_b128_t before = peers[rank < Width - 1 ? rank : rank - 1], after = peers[rank ? rank - 1 : 0];
        terms[rank] = shmemx_select(rank == me, own, shmemx_select(rank < me, before, after));
    }
    return isomem_sum(how, terms, npes);
}

// Each value becomes its sum with the other of two PEs' terms. Not for an average.
template <int Depth>
ISOMEM_DEVICE void shmemx_sum_two(shmemx_reduction_t how, shmemx_b128_t (&values)[Depth],
                                  const shmemx_b128_t (&theirs)[Depth]) {
    isomem_with_shortcut(how, [&](auto format) {
        typedef decltype(format) Format;
        shmemx_unrolled<Depth>([&](int d) { values[d] = isomem_add_vectors<Format>(values[d], theirs[d]); });
    });
}

template <class Format, uint32_t Apart>
ISOMEM_DEVICE uint32_t isomem_sum_words(const uint32_t *terms, uint32_t npes, float scale) {
    constexpr uint32_t batch = 4;
    constexpr bool has_pairs = sizeof(typename Format::Stored) == 2;
    float low = -0.0f, high = -0.0f;
    ISOMEM_NO_UNROLL
    for (uint32_t first = 0; first < npes; first += batch)
        shmemx_unrolled<batch>([&](int k) {
            const uint32_t word =
                first + k < npes ? isomem_read_as<uint32_t>(terms + (first + k) * Apart) : isomem_minus_zeros<Format>();
            if constexpr (has_pairs)
                low = isomem_add(low, Format::widen_low(word)), high = isomem_add(high, Format::widen_high(word));
            else
                low = isomem_add(low, isomem_bit_cast<float>(word));
        });
    if constexpr (has_pairs)
        return Format::round_pair(isomem_multiply(low, scale), isomem_multiply(high, scale));
    else
        return isomem_bit_cast<uint32_t>(isomem_multiply(low, scale)); // the GPU's arithmetic makes only the one NaN
}

// Four bytes of a sum of any number of terms, which lie in rank order and Apart words apart, as in shared memory.
template <uint32_t Apart>
ISOMEM_DEVICE void shmemx_sum_word(shmemx_reduction_t how, uint32_t *sum, const uint32_t *terms, uint32_t npes) {
    isomem_write_as(sum, isomem_with_shortcut(how, [&](auto format) {
                        return isomem_sum_words<decltype(format), Apart>(terms, npes, how.scale);
                    }));
}

#endif
