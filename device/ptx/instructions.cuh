// Every line of PTX, and every CUDA intrinsic, that the device headers use. Names give the order and the scope.
// Besides these, the headers rely only on threadIdx, blockIdx, blockDim and gridDim.
#ifndef ISOMEM_DEVICE_PTX_INSTRUCTIONS_CUH
#define ISOMEM_DEVICE_PTX_INSTRUCTIONS_CUH

#include "vector.cuh"

#define ISOMEM_DEVICE __device__ __forceinline__
#ifdef __CUDACC_RDC__
// With -rdc a real call takes up to 140 registers, and a caller with a large block would fail to launch.
#define ISOMEM_DEVICE_COLD static __device__ __forceinline__ __attribute__((unused))
#else
#define ISOMEM_DEVICE_COLD static __device__ __noinline__ __attribute__((unused))
#endif
#define ISOMEM_SHARED(Type, name) __shared__ Type name
#define ISOMEM_UNROLL _Pragma("unroll")
#define ISOMEM_NO_UNROLL _Pragma("unroll 1")

// Words: T is uint8_t, uint16_t, uint32_t or uint64_t.

#define ISOMEM_PTX_WORD(T, Register, type, constraint)                                                                 \
    ISOMEM_DEVICE T isomem_load_relaxed_sys(const T *from) {                                                           \
        Register value;                                                                                                \
        asm volatile("ld.relaxed.sys.global." type " %0, [%1];" : "=" constraint(value) : "l"(from) : "memory");       \
        return (T)value;                                                                                               \
    }                                                                                                                  \
    ISOMEM_DEVICE T isomem_load_acquire_sys(const T *from) {                                                           \
        Register value;                                                                                                \
        asm volatile("ld.acquire.sys.global." type " %0, [%1];" : "=" constraint(value) : "l"(from) : "memory");       \
        return (T)value;                                                                                               \
    }                                                                                                                  \
    ISOMEM_DEVICE void isomem_store_relaxed_sys(T *to, T value) {                                                      \
        asm volatile("st.relaxed.sys.global." type " [%0], %1;" ::"l"(to), constraint((Register)value) : "memory");    \
    }
ISOMEM_PTX_WORD(uint8_t, uint16_t, "u8", "h")
ISOMEM_PTX_WORD(uint16_t, uint16_t, "u16", "h")
ISOMEM_PTX_WORD(uint32_t, uint32_t, "u32", "r")
ISOMEM_PTX_WORD(uint64_t, uint64_t, "u64", "l")
#undef ISOMEM_PTX_WORD

// Vectors in global memory. Each 8-byte half is a single access; the two halves may arrive apart.

ISOMEM_DEVICE isomem_vector isomem_load_relaxed_sys(const isomem_vector *from) {
    isomem_vector value;
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(value.low), "=l"(value.high)
                 : "l"(from)
                 : "memory");
    return value;
}

ISOMEM_DEVICE isomem_vector isomem_load_acquire_sys(const isomem_vector *from) {
    isomem_vector value;
    asm volatile("ld.acquire.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(value.low), "=l"(value.high)
                 : "l"(from)
                 : "memory");
    return value;
}

ISOMEM_DEVICE void isomem_store_relaxed_sys(isomem_vector *to, isomem_vector value) {
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(value.low), "l"(value.high) : "memory");
}

// A weak load of data that this SM reads once.
ISOMEM_DEVICE isomem_vector isomem_load_weak(const isomem_vector *from) {
    isomem_vector value;
    asm volatile("ld.global.L1::no_allocate.v2.u64 {%0, %1}, [%2];"
                 : "=l"(value.low), "=l"(value.high)
                 : "l"(from)
                 : "memory");
    return value;
}

// A weak load of data that many warps of this SM read.
ISOMEM_DEVICE isomem_vector isomem_load_cached(const isomem_vector *from) {
    isomem_vector value;
    asm volatile("ld.global.ca.v2.u64 {%0, %1}, [%2];" : "=l"(value.low), "=l"(value.high) : "l"(from) : "memory");
    return value;
}

ISOMEM_DEVICE void isomem_store_weak(isomem_vector *to, isomem_vector value) {
    asm volatile("st.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(value.low), "l"(value.high) : "memory");
}

// As against shared or local memory.
ISOMEM_DEVICE bool isomem_is_global(const void *address) { return __isGlobal(address); }

// The same value. The compiler cannot see that, and so holds none that it has derived from it in advance.
template <class T>
ISOMEM_DEVICE T isomem_opaque(T value) {
    if constexpr (sizeof value == 8)
        asm volatile("" : "+l"(value));
    else
        asm volatile("" : "+r"(value));
    return value;
}

// The same for the assembler too, which sees through the above: it adds a zero that is only known as the code runs.
// With a comparison it would hold both outcomes.
template <class T>
ISOMEM_DEVICE T isomem_unforeseen(T value) {
    uint32_t zero;
    asm volatile("{ activemask.b32 %0; min.u32 %0, %0, 1; sub.u32 %0, %0, 1; }" : "=r"(zero));
    return value + zero;
}

// A variable of the thread's, such that the compiler keeps none of it in registers. A kernel is given as many of those
// as its most demanding path needs, however rarely that runs.
template <class T>
ISOMEM_DEVICE T &isomem_in_memory(T &variable) {
#if __CUDA_ARCH__ >= 1000 // or the compiler converts the address ahead of all loops, and holds it once for each use
    uint32_t address = (uint32_t)__cvta_generic_to_local(isomem_opaque(&variable));
#else
    uint32_t address = (uint32_t)__cvta_generic_to_local(&variable);
#endif
    asm volatile("" : "+r"(address)::"memory");
    return *(T *)__builtin_assume_aligned(__cvta_local_to_generic(address), alignof(T));
}

// A variable of the thread's, which then lies in memory. Nothing that comes of it is worked out ahead of this point.
// Each use waits for a load from the stack.
template <class T>
ISOMEM_DEVICE T &isomem_afresh(T &variable) {
    const uint32_t address = isomem_opaque(isomem_unforeseen((uint32_t)__cvta_generic_to_local(&variable)));
    return *(T *)__builtin_assume_aligned(__cvta_local_to_generic(address), alignof(T));
}

// Weak accesses that the L2 cache drops first, which leaves it to the scratch.
ISOMEM_DEVICE isomem_vector isomem_load_streaming(const isomem_vector *from) {
    isomem_vector value;
    asm volatile("ld.global.cs.v2.u64 {%0, %1}, [%2];" : "=l"(value.low), "=l"(value.high) : "l"(from) : "memory");
    return value;
}

ISOMEM_DEVICE void isomem_store_streaming(isomem_vector *to, isomem_vector value) {
    asm volatile("st.global.cs.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(value.low), "l"(value.high) : "memory");
}

// Like a weak store of arbitrary bytes to an aligned line of 128, which the L2 cache may then drop unwritten.
ISOMEM_DEVICE void isomem_discard_line(const isomem_vector *line) {
    asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
}

// Read-modify-write, relaxed. The _gpu forms are for memory that only this PE's kernels touch.

ISOMEM_DEVICE void isomem_add_relaxed_sys(uint64_t *to, uint64_t value) {
    asm volatile("red.relaxed.sys.global.add.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

ISOMEM_DEVICE void isomem_add_relaxed_gpu(uint64_t *to, uint64_t value) {
    asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

// Returns the old value, and adds 1 to it; `last` is followed by 0.
ISOMEM_DEVICE uint32_t isomem_count_relaxed_gpu(uint32_t *at, uint32_t last) {
    uint32_t old;
    asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(old) : "l"(at), "r"(last) : "memory");
    return old;
}

ISOMEM_DEVICE uint64_t isomem_exchange_relaxed_gpu(uint64_t *at, uint64_t value) {
    uint64_t old;
    asm volatile("atom.relaxed.gpu.global.exch.b64 %0, [%1], %2;" : "=l"(old) : "l"(at), "l"(value) : "memory");
    return old;
}

ISOMEM_DEVICE uint64_t isomem_compare_swap_relaxed_gpu(uint64_t *at, uint64_t expected, uint64_t value) {
    uint64_t old;
    asm volatile("atom.relaxed.gpu.global.cas.b64 %0, [%1], %2, %3;"
                 : "=l"(old)
                 : "l"(at), "l"(expected), "l"(value)
                 : "memory");
    return old;
}

// In shared memory; returns the old value.
ISOMEM_DEVICE uint32_t isomem_add_shared(uint32_t *at, uint32_t value) { return atomicAdd(at, value); }

// Fences, acquire and release both.

ISOMEM_DEVICE void isomem_fence_sys() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }
ISOMEM_DEVICE void isomem_fence_gpu() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// Release alone leaves the SM's cache as it is. So does a poll: isomem_acquire_polled, after the last, makes it
// acquire.
#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 8)
ISOMEM_DEVICE void isomem_fence_release_sys() { asm volatile("fence.release.sys;" ::: "memory"); }
template <class Word>
ISOMEM_DEVICE Word isomem_poll(const Word *from) {
    return isomem_load_relaxed_sys(from);
}
ISOMEM_DEVICE void isomem_acquire_polled() { asm volatile("fence.acquire.sys;" ::: "memory"); }
#else
ISOMEM_DEVICE void isomem_fence_release_sys() { isomem_fence_sys(); }
template <class Word>
ISOMEM_DEVICE Word isomem_poll(const Word *from) {
    return isomem_load_acquire_sys(from);
}
ISOMEM_DEVICE void isomem_acquire_polled() {}
#endif

// Barriers. Each orders memory among the threads that take part.

ISOMEM_DEVICE void isomem_sync_warp(uint32_t lanes) { __syncwarp(lanes); }
ISOMEM_DEVICE void isomem_sync_block() { __syncthreads(); }
ISOMEM_DEVICE bool isomem_sync_warp_any(uint32_t lanes, bool mine) {
    __syncwarp(lanes);
    return __any_sync(lanes, mine);
}
ISOMEM_DEVICE bool isomem_sync_block_any(bool mine) { return __syncthreads_or(mine); }

// One lane's value, for a whole warp.
ISOMEM_DEVICE uint32_t isomem_from_lane(uint32_t value, int lane) { return __shfl_sync(~0u, value, lane); }
ISOMEM_DEVICE uint32_t isomem_from_first_lane(uint32_t lanes, uint32_t value) { return __shfl_sync(lanes, value, 0); }

// For a whole warp: the value of the lane whose number differs from this one's in these bits.
ISOMEM_DEVICE uint32_t isomem_from_partner(uint32_t value, int bits) { return __shfl_xor_sync(~0u, value, bits); }

// Among `threads` threads, whole warps, that name the same barrier (1..15).
ISOMEM_DEVICE bool isomem_sync_named_any(int barrier, int threads, bool mine) {
    uint32_t any;
    asm volatile("{ .reg .pred mine, any; setp.ne.u32 mine, %3, 0; barrier.red.or.pred any, %1, %2, mine;"
                 "  selp.u32 %0, 1, 0, any; }"
                 : "=r"(any)
                 : "r"(barrier), "r"(threads), "r"((uint32_t)mine)
                 : "memory");
    return any;
}

// Programmatic dependent launch. Before sm_90, kernels of a stream never overlap.

ISOMEM_DEVICE void isomem_await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

ISOMEM_DEVICE void isomem_let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Time, and the last resort where there is no host to report to.

ISOMEM_DEVICE uint64_t isomem_clock_ns() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

ISOMEM_DEVICE void isomem_sleep_ns(uint32_t duration) { asm volatile("nanosleep.u32 %0;" ::"r"(duration)); }

// Prints the message and stops the kernel, whether or not NDEBUG is set.
__attribute__((noreturn)) ISOMEM_DEVICE void isomem_abort_kernel(const char *message) {
#if defined __CUDACC_RTC__
    __assertfail(message, "isomem", 0, "", 1);
#elif defined __CUDA_ARCH__
    __assert_fail(message, "isomem", 0, "");
#else
    (void)message;
#endif
    __builtin_unreachable();
}

// IEEE arithmetic, to nearest even and with subnormals, which --use_fast_math cannot fuse or flush.

#define ISOMEM_PTX_ARITHMETIC(name, instruction)                                                                       \
    ISOMEM_DEVICE float name(float a, float b) {                                                                       \
        float result;                                                                                                  \
        asm(instruction ".rn.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));                                        \
        return result;                                                                                                 \
    }                                                                                                                  \
    ISOMEM_DEVICE double name(double a, double b) {                                                                    \
        double result;                                                                                                 \
        asm(instruction ".rn.f64 %0, %1, %2;" : "=d"(result) : "d"(a), "d"(b));                                        \
        return result;                                                                                                 \
    }
ISOMEM_PTX_ARITHMETIC(isomem_add, "add")
ISOMEM_PTX_ARITHMETIC(isomem_multiply, "mul")
ISOMEM_PTX_ARITHMETIC(isomem_divide, "div")
#undef ISOMEM_PTX_ARITHMETIC

ISOMEM_DEVICE float isomem_multiply_add(float a, float b, float c) {
    float result;
    asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c));
    return result;
}

ISOMEM_DEVICE float isomem_reciprocal(float x) {
    float result;
    asm("rcp.rn.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

ISOMEM_DEVICE uint32_t isomem_add_f16x2(uint32_t a, uint32_t b) {
    uint32_t pair;
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}

// sm_80 has no addition for this type, so a is multiplied by one.
ISOMEM_DEVICE uint32_t isomem_add_bf16x2(uint32_t a, uint32_t b) {
    uint32_t pair;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(0x3f803f80u), "r"(b));
    return pair;
}

ISOMEM_DEVICE float isomem_square_root(float x) {
    float root;
    asm("sqrt.rn.f32 %0, %1;" : "=f"(root) : "f"(x));
    return root;
}

ISOMEM_DEVICE float isomem_widen_f16(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

// Round to nearest even; any NaN becomes 0x7fff.
ISOMEM_DEVICE uint32_t isomem_round_f16x2(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

ISOMEM_DEVICE uint32_t isomem_round_bf16x2(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// The number of the lowest bit that is set.
ISOMEM_DEVICE int isomem_lowest_bit(uint32_t bits) { return __ffs((int)bits) - 1; }

// Bits 8*bytes..8*bytes+31 of high:low, for bytes 0..4.
ISOMEM_DEVICE uint32_t isomem_shift_bytes(uint32_t low, uint32_t high, uint32_t bytes) {
    return __funnelshift_rc(low, high, 8 * bytes);
}

// Multicast memory, from sm_90 on. A load returns the sum over every GPU's copy, and a store writes them all.
// The 16-bit sums accumulate in fp32, in an order that the switch chooses.

#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 2)
#define ISOMEM_PTX_MULTIMEM_SUM(name, type, constraint, Word)                                                          \
    ISOMEM_DEVICE isomem_vector name(const isomem_vector *from) {                                                      \
        struct {                                                                                                       \
            Word a, b, c, d;                                                                                           \
        } sum;                                                                                                         \
        asm volatile("multimem.ld_reduce.relaxed.sys.global.add" type " {%0, %1, %2, %3}, [%4];"                       \
                     : constraint(sum.a), constraint(sum.b), constraint(sum.c), constraint(sum.d)                      \
                     : "l"(from)                                                                                       \
                     : "memory");                                                                                      \
        return isomem_bit_cast<isomem_vector>(sum);                                                                    \
    }
ISOMEM_DEVICE void isomem_multicast_store(isomem_vector *to, isomem_vector value) {
    const isomem_lanes<float> part = isomem_bit_cast<isomem_lanes<float>>(value);
    asm volatile("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(part.at[0]),
                 "f"(part.at[1]), "f"(part.at[2]), "f"(part.at[3])
                 : "memory");
}
#else
#define ISOMEM_PTX_MULTIMEM_SUM(name, type, constraint, Word)                                                          \
    ISOMEM_DEVICE isomem_vector name(const isomem_vector *) {                                                          \
        isomem_abort_kernel("nvls needs device code built for sm_90 or later, by CUDA 12.2 or later");                 \
    }
ISOMEM_DEVICE void isomem_multicast_store(isomem_vector *, isomem_vector) {}
#endif
ISOMEM_PTX_MULTIMEM_SUM(isomem_multicast_sum_f16, ".acc::f32.v4.f16x2", "=r", uint32_t)
ISOMEM_PTX_MULTIMEM_SUM(isomem_multicast_sum_bf16, ".acc::f32.v4.bf16x2", "=r", uint32_t)
ISOMEM_PTX_MULTIMEM_SUM(isomem_multicast_sum_f32, ".v4.f32", "=f", float)
#undef ISOMEM_PTX_MULTIMEM_SUM

// Orders accesses to one location made through its multicast address and through its ordinary one.
ISOMEM_DEVICE void isomem_fence_alias() { asm volatile("fence.proxy.alias;" ::: "memory"); }

#endif
