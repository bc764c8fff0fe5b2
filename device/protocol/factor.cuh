// What an algorithm does to this PE's elements before they are summed.
#ifndef ISOMEM_DEVICE_PROTOCOL_FACTOR_CUH
#define ISOMEM_DEVICE_PROTOCOL_FACTOR_CUH

#include "../base/formats.cuh"
#include "buffer.cuh"
#include "ranks.cuh"

// Out of line, since it has code for every type.
ISOMEM_DEVICE_COLD shmemx_b128_t isomem_scale_vector(int dtype, uint64_t factor, shmemx_b128_t value) {
    return isomem_with_format(dtype, [&](auto format) {
        typedef typename decltype(format)::Stored Stored;
        const auto by = format.widen(isomem_bit_cast<isomem_lanes<Stored>>(shmemx_b128_t{factor, 0}).at[0]);
        isomem_lanes<Stored> lanes = isomem_bit_cast<isomem_lanes<Stored>>(value);
        ISOMEM_UNROLL
        for (size_t i = 0; i < 16 / sizeof(Stored); i++)
            lanes.at[i] = format.round(format.multiply(format.widen(lanes.at[i]), by));
        return isomem_bit_cast<shmemx_b128_t>(lanes);
    });
}

// Make it once the stream's previous kernel has ended, which may have written the factor.
struct isomem_scaled {
    bool is_given;
    int dtype;
    uint64_t bits;

    ISOMEM_DEVICE isomem_scaled(isomem_factor factor, int type)
        : is_given(factor.is_given), dtype(type),
          bits(factor.address ? shmemx_load_bytes((const char *)factor.address, isomem_element_bytes(type)).low
                              : factor.bits) {}

    ISOMEM_DEVICE shmemx_b128_t operator()(shmemx_b128_t value) const {
        return is_given ? isomem_scale_vector(dtype, bits, value) : value;
    }
};

#endif
