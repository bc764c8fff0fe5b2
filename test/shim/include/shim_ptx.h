// Stands in for device/ptx/instructions.cuh and for CUDA's keywords. Force-included before any kernel source built for
// the CPU.
#ifndef ISOMEM_DEVICE_PTX_INSTRUCTIONS_CUH
#define ISOMEM_DEVICE_PTX_INSTRUCTIONS_CUH

#include "cuda_runtime.h"
#include "shim_thread.h"

#include <cstring>

#define __host__
#define __device__
#define __global__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

#define threadIdx (shim::indices->thread)
#define blockIdx (shim::indices->block)
#define blockDim (shim::indices->block_size)
#define gridDim (shim::indices->grid_size)

#define ISOMEM_DEVICE_PASS 1
#define ISOMEM_DUAL static inline
#define ISOMEM_DEVICE inline
#define ISOMEM_DEVICE_COLD static __attribute__((noinline, unused))
#define ISOMEM_UNROLL
#define ISOMEM_NO_UNROLL

// `__shared__ Type name;`. The keyword itself has no stand-in, since every block needs a copy of its own.
#define ISOMEM_SHARED(Type, name)                                                                                      \
    static char name##_key;                                                                                            \
    Type &name = *static_cast<Type *>(shim::shared_memory(&name##_key, sizeof(Type)))

#define ISOMEM_KERNEL(name, max_threads, Arguments)                                                                    \
    static void name(const Arguments &arguments);                                                                      \
    static void name##_run(const void *argument) { name(*static_cast<const Arguments *>(argument)); }                  \
    [[maybe_unused]] static const bool name##_registered =                                                             \
        shim::register_kernel({#name, max_threads, sizeof(Arguments), name##_run});                                    \
    static void name(const Arguments &arguments)

#include "../../../device/ptx/vector.cuh"
#include "shim_atomics.h"

#define ISOMEM_SHIM_WORD(T)                                                                                            \
    inline T isomem_load_relaxed_sys(const T *from) { return static_cast<T>(shim::load_word(from, sizeof(T))); }       \
    inline T isomem_load_acquire_sys(const T *from) { return static_cast<T>(shim::load_word(from, sizeof(T))); }       \
    inline void isomem_store_relaxed_sys(T *to, T value) { shim::store_word(to, value, sizeof(T)); }
ISOMEM_SHIM_WORD(uint8_t)
ISOMEM_SHIM_WORD(uint16_t)
ISOMEM_SHIM_WORD(uint32_t)
ISOMEM_SHIM_WORD(uint64_t)
#undef ISOMEM_SHIM_WORD

namespace shim {
inline isomem_vector vector_of(Halves halves) { return {halves.low, halves.high}; }

// A GPU gives one NaN for every fp32 operation.
inline float canonical(float value) { return __builtin_isnan(value) ? isomem_bit_cast<float>(0x7fffffffU) : value; }
} // namespace shim

inline isomem_vector isomem_load_relaxed_sys(const isomem_vector *from) {
    return shim::vector_of(shim::load_halves(from, shim::Access::strong));
}
inline isomem_vector isomem_load_acquire_sys(const isomem_vector *from) { return isomem_load_relaxed_sys(from); }
inline isomem_vector isomem_load_cached(const isomem_vector *from) { return isomem_load_relaxed_sys(from); }
inline isomem_vector isomem_load_weak(const isomem_vector *from) {
    return shim::vector_of(shim::load_halves(from, shim::Access::weak));
}
inline isomem_vector isomem_load_streaming(const isomem_vector *from) { return isomem_load_weak(from); }
inline void isomem_store_weak(isomem_vector *to, isomem_vector value) {
    shim::store_halves(to, {value.low, value.high}, shim::Access::weak);
}
inline void isomem_store_relaxed_sys(isomem_vector *to, isomem_vector value) {
    shim::store_halves(to, {value.low, value.high}, shim::Access::strong);
}
inline void isomem_store_streaming(isomem_vector *to, isomem_vector value) { isomem_store_weak(to, value); }

template <class T>
T isomem_opaque(T value) {
    return value;
}
template <class T>
T isomem_unforeseen(T value) {
    return value;
}
template <class T>
T &isomem_in_memory(T &variable) {
    return variable;
}
template <class T>
T &isomem_afresh(T &variable) {
    return variable;
}
inline bool isomem_is_global(const void *address) { return shim::is_global(address); }

inline void isomem_discard_line(const isomem_vector *line) {
    isomem_store_weak(const_cast<isomem_vector *>(line), {~0ULL, ~0ULL});
}

inline void isomem_add_relaxed_sys(uint64_t *to, uint64_t value) { shim::add(to, value); }
inline void isomem_add_relaxed_gpu(uint64_t *to, uint64_t value) { shim::add(to, value); }
inline uint32_t isomem_count_relaxed_gpu(uint32_t *at, uint32_t last) { return shim::count(at, last); }
inline uint64_t isomem_exchange_relaxed_gpu(uint64_t *at, uint64_t value) { return shim::exchange(at, value); }
inline uint64_t isomem_compare_swap_relaxed_gpu(uint64_t *at, uint64_t expected, uint64_t value) {
    return shim::compare_swap(at, expected, value);
}

inline uint32_t isomem_add_shared(uint32_t *at, uint32_t value) { return (*at += value) - value; }
inline int isomem_lowest_bit(uint32_t bits) { return __builtin_ctz(bits); }

inline void isomem_fence_sys() { shim::fence(shim::Scope::system); }
inline void isomem_fence_release_sys() { isomem_fence_sys(); }
template <class Word>
Word isomem_poll(const Word *from) {
    return isomem_load_relaxed_sys(from);
}
inline void isomem_acquire_polled() {}
inline void isomem_fence_gpu() { shim::fence(shim::Scope::gpu); }
inline void isomem_fence_alias() {}

inline void isomem_sync_warp(uint32_t lanes) { shim::sync_warp(lanes, false); }
inline void isomem_sync_block() { shim::sync_block(false); }
inline bool isomem_sync_warp_any(uint32_t lanes, bool mine) { return shim::sync_warp(lanes, mine); }
inline uint32_t isomem_from_lane(uint32_t value, int lane) { return shim::from_lane(~0U, value, lane); }
inline uint32_t isomem_from_first_lane(uint32_t lanes, uint32_t value) { return shim::from_lane(lanes, value, 0); }
inline uint32_t isomem_from_partner(uint32_t value, int bits) {
    return shim::from_lane(~0U, value, static_cast<int>(threadIdx.x % 32) ^ bits);
}
inline bool isomem_sync_block_any(bool mine) { return shim::sync_block(mine); }
inline bool isomem_sync_named_any(int barrier, int threads, bool mine) {
    return shim::sync_named(barrier, threads, mine);
}

inline void isomem_await_previous_kernel() { shim::await_previous_kernel(); }
inline void isomem_let_next_kernel_start() { shim::let_next_kernel_start(); }

inline uint64_t isomem_clock_ns() { return shim::clock_ns(); }
inline void isomem_sleep_ns(uint32_t duration) { shim::sleep_ns(duration); }
[[noreturn]] inline void isomem_abort_kernel(const char *message) { shim::abort_kernel(message); }

inline float isomem_add(float a, float b) { return shim::canonical(a + b); }
inline float isomem_multiply(float a, float b) { return shim::canonical(a * b); }
inline float isomem_divide(float a, float b) { return shim::canonical(a / b); }
inline float isomem_multiply_add(float a, float b, float c) { return shim::canonical(__builtin_fmaf(a, b, c)); }
inline float isomem_reciprocal(float x) { return isomem_divide(1, x); }
inline float isomem_square_root(float x) { return shim::canonical(__builtin_sqrtf(x)); }
inline double isomem_add(double a, double b) { return a + b; }
inline double isomem_multiply(double a, double b) { return a * b; }
inline double isomem_divide(double a, double b) { return a / b; }

inline float isomem_widen_f16(uint16_t bits) { return shim::canonical(shim::widen_f16(bits)); }
inline uint32_t isomem_round_f16x2(float low, float high) {
    return shim::round_f16(low) | uint32_t{shim::round_f16(high)} << 16;
}
inline uint32_t isomem_round_bf16x2(float low, float high) {
    return shim::round_bf16(low) | uint32_t{shim::round_bf16(high)} << 16;
}
inline uint32_t isomem_add_f16x2(uint32_t a, uint32_t b) {
    const auto sum = [&](int shift) {
        return shim::widen_f16(static_cast<uint16_t>(a >> shift)) + shim::widen_f16(static_cast<uint16_t>(b >> shift));
    };
    return isomem_round_f16x2(sum(0), sum(16));
}
inline uint32_t isomem_add_bf16x2(uint32_t a, uint32_t b) {
    const auto sum = [&](int shift) {
        return isomem_bit_cast<float>(a >> shift << 16) + isomem_bit_cast<float>(b >> shift << 16);
    };
    return isomem_round_bf16x2(sum(0), sum(16));
}
inline uint32_t isomem_shift_bytes(uint32_t low, uint32_t high, uint32_t bytes) {
    return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> (8 * bytes));
}

inline isomem_vector isomem_multicast_sum_f16(const isomem_vector *from) {
    return shim::vector_of(shim::multicast_sum(from, shim::Summand::f16));
}
inline isomem_vector isomem_multicast_sum_bf16(const isomem_vector *from) {
    return shim::vector_of(shim::multicast_sum(from, shim::Summand::bf16));
}
inline isomem_vector isomem_multicast_sum_f32(const isomem_vector *from) {
    return shim::vector_of(shim::multicast_sum(from, shim::Summand::f32));
}
inline void isomem_multicast_store(isomem_vector *to, isomem_vector value) {
    shim::multicast_store(to, {value.low, value.high});
}

#include "shim_hopper.h"

#endif
