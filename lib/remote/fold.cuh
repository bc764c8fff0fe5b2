// One level of a reduction across machines: of a machine's members, or of the machines. Between the two, the smaller
// floating-point types are floats, as on the CPU.
#pragma once
#include "device/base/formats.cuh"
#include "device/protocol/reduction.h"

// Evenly spaced, but for the one at `own`, which takes no place among the others.
struct isomem_terms {
    const char *first, *own_term;
    uint32_t stride, count, own;

    ISOMEM_DEVICE const char *operator[](uint32_t k) const {
        return k == own ? own_term : first + (uint64_t)(k - (k > own)) * stride;
    }
};

template <int Bytes>
struct isomem_access : isomem_word<Bytes> {};
template <>
struct isomem_access<16> {
    typedef isomem_vector type;
};

// The elements that a thread loads or stores at once.
template <class Format, int Lanes>
struct isomem_run_of {
    typedef typename isomem_access<Lanes * sizeof(typename Format::Stored)>::type Access;
    typename Format::Stored at[Lanes];
};

template <class Format>
ISOMEM_DEVICE typename Format::Wide isomem_combine(int op, typename Format::Wide total, typename Format::Wide term) {
    return op == SHMEMX_PROD                      ? Format::multiply(total, term)
           : op == SHMEMX_MIN || op == SHMEMX_MAX ? Format::extreme(total, term, op == SHMEMX_MIN)
                                                  : Format::add(total, term);
}

// Every thread of the block. It rounds `length` up to a whole vector. The result is divided unless `divisor` is 0.
template <class In, class Out>
ISOMEM_DEVICE_COLD void isomem_fold_terms(int op, int divisor, const isomem_terms terms, char *to, uint32_t length) {
    constexpr int in_size = sizeof(typename In::Stored), out_size = sizeof(typename Out::Stored);
    constexpr int lanes = 16 / (in_size > out_size ? in_size : out_size), depth = lanes > 4 ? 1 : 4;
    constexpr bool is_native = in_size == out_size && in_size < (int)sizeof(typename In::Wide);
    typedef isomem_run_of<In, lanes> Term;
    typedef isomem_run_of<Out, lanes> Result;
    typedef typename In::Wide Wide;
    const uint32_t runs = (length + lanes - 1) / lanes;
    ISOMEM_NO_UNROLL
    for (uint32_t first = threadIdx.x; first < runs; first += depth * blockDim.x) {
        Wide totals[depth][lanes] = {};
        Term loaded[depth] = {};
        const auto each = [](auto function) {
            ISOMEM_UNROLL
            for (int i = 0; i < depth * lanes; i++)
                function(i / lanes, i % lanes);
        };
        ISOMEM_NO_UNROLL
        for (uint32_t k = 0; k < terms.count; k++) {
            const typename Term::Access *from = (const typename Term::Access *)terms[k];
            ISOMEM_UNROLL
            for (int d = 0; d < depth; d++)
                if (first + d * blockDim.x < runs)
                    loaded[d] = isomem_bit_cast<Term>(isomem_load_relaxed_sys(from + first + d * blockDim.x));
            const auto take = [&](int known_op) {
                each([&](int d, int i) {
                    const Wide total = isomem_combine<In>(known_op, totals[d][i], In::widen(loaded[d].at[i]));
                    totals[d][i] = is_native ? In::widen(In::round(total)) : total;
                });
            };
            if (k == 0)
                each([&](int d, int i) { totals[d][i] = In::widen(loaded[d].at[i]); });
            else if (op == SHMEMX_SUM || op == SHMEMX_AVG)
                take(SHMEMX_SUM);
            else
                take(op);
        }
        if (divisor)
            each([&](int d, int i) { totals[d][i] = In::divide(totals[d][i], divisor); });
        Result results[depth];
        each([&](int d, int i) { results[d].at[i] = Out::round(totals[d][i]); });
        ISOMEM_UNROLL
        for (int d = 0; d < depth; d++)
            if (first + d * blockDim.x < runs)
                isomem_store_relaxed_sys((typename Result::Access *)to + first + d * blockDim.x,
                                         isomem_bit_cast<typename Result::Access>(results[d]));
    }
}

// `pes` is 0 for the level within a machine, and else the size of the whole team.
ISOMEM_DEVICE_COLD void isomem_fold_level(isomem_reduction how, int pes, const isomem_terms terms, char *to,
                                          uint32_t length) {
    const int divisor = how.op == SHMEMX_AVG ? pes : 0;
    isomem_with_format(how.dtype, [&](auto format) {
        typedef decltype(format) Format;
        if constexpr (sizeof(typename Format::Stored) < sizeof(typename Format::Wide))
            if (!how.native)
                return pes ? isomem_fold_terms<isomem_f32, Format>(how.op, divisor, terms, to, length)
                           : isomem_fold_terms<Format, isomem_f32>(how.op, 0, terms, to, length);
        return isomem_fold_terms<Format, Format>(how.op, divisor, terms, to, length);
    });
}
