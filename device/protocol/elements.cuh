// Arithmetic on one vector of a row, and across a warp.
#ifndef ISOMEM_DEVICE_PROTOCOL_ELEMENTS_CUH
#define ISOMEM_DEVICE_PROTOCOL_ELEMENTS_CUH

#include "../base/group.cuh"
#include "scales.h"
#include "sum.cuh"

// Every lane gets combine() of the values of its run of Lanes lanes, always paired in the same way.
template <int Lanes, class Combine>
ISOMEM_DEVICE float isomem_across_lanes(float value, Combine combine) {
    ISOMEM_UNROLL
    for (int distance = Lanes / 2; distance; distance /= 2)
        value = combine(value, isomem_bit_cast<float>(isomem_from_partner(isomem_bit_cast<uint32_t>(value), distance)));
    return value;
}

struct isomem_plus {
    ISOMEM_DEVICE float operator()(float a, float b) const { return isomem_add(a, b); }
};

// The greater magnitude; a NaN's is the greatest.
struct isomem_greater_magnitude {
    ISOMEM_DEVICE float operator()(float a, float b) const {
        const uint32_t one = isomem_bit_cast<uint32_t>(a) & 0x7fffffffu,
                       other = isomem_bit_cast<uint32_t>(b) & 0x7fffffffu;
        return isomem_bit_cast<float>(one > other ? one : other);
    }
};

ISOMEM_DEVICE float isomem_scale_for(float magnitude) {
    return isomem_divide(isomem_greater_magnitude()(magnitude, ISOMEM_LEAST_MAGNITUDE), ISOMEM_E4M3_LARGEST);
}

template <class Format>
struct isomem_elements {
    static constexpr int COUNT = 16 / sizeof(typename Format::Stored);
    typedef typename isomem_word<COUNT>::type Quantized;
    float at[COUNT];

    static ISOMEM_DEVICE isomem_vector minus_zeros() {
        const uint64_t half = isomem_minus_zeros<Format>() * 0x100000001ull;
        return {half, half};
    }

    template <class Function>
    static ISOMEM_DEVICE void each(Function function) {
        ISOMEM_UNROLL
        for (int i = 0; i < COUNT; i++)
            function(i);
    }

    explicit ISOMEM_DEVICE isomem_elements(isomem_vector vector) {
        const isomem_lanes<uint32_t> words = isomem_bit_cast<isomem_lanes<uint32_t>>(vector);
        each([&](int i) {
            if constexpr (COUNT == 8)
                at[i] = i % 2 ? Format::widen_high(words.at[i / 2]) : Format::widen_low(words.at[i / 2]);
            else
                at[i] = isomem_bit_cast<float>(words.at[i]);
        });
    }

    // The vector of round(function(at[i], i)). The GPU's arithmetic makes only the one NaN.
    template <class Function>
    ISOMEM_DEVICE isomem_vector map(Function function) const {
        isomem_lanes<uint32_t> words;
        ISOMEM_UNROLL
        for (int i = 0; i < 4; i++) {
            if constexpr (COUNT == 8)
                words.at[i] = Format::round_pair(function(at[2 * i], 2 * i), function(at[2 * i + 1], 2 * i + 1));
            else
                words.at[i] = isomem_bit_cast<uint32_t>(function(at[i], i));
        }
        return isomem_bit_cast<isomem_vector>(words);
    }

    ISOMEM_DEVICE float squares() const {
        float total = 0;
        each([&](int i) { total = isomem_multiply_add(at[i], at[i], total); });
        return total;
    }

    // Of the first `count`.
    ISOMEM_DEVICE float magnitude(int count) const {
        float most = 0;
        each([&](int i) { most = isomem_greater_magnitude()(most, i < count ? at[i] : 0); });
        return most;
    }

    ISOMEM_DEVICE Quantized quantized(float scale) const {
        const float inverse = isomem_reciprocal(scale);
        Quantized codes = 0;
        each([&](int i) { codes |= (Quantized)isomem_e4m3::round(isomem_multiply(at[i], inverse)) << 8 * i; });
        return codes;
    }
};

#endif
