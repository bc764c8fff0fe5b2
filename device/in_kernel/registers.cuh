// With 1,024 threads a kernel has 64 registers for each, and it takes as many as its most demanding path. Compilers
// hold there whatever they can work out ahead of a loop, which for a collective is several addresses for each peer. So
// the collectives of a program's kernel keep their state in memory, and leave the registers to the data in flight.
#ifndef ISOMEM_DEVICE_IN_KERNEL_REGISTERS_CUH
#define ISOMEM_DEVICE_IN_KERNEL_REGISTERS_CUH

#include "../base/group.cuh"

// For a long lambda, which the compiler would else leave as a function.
#define ISOMEM_IN_LINE __attribute__((always_inline))

// The values stay the same, but nothing that the compiler has derived from them is kept.
template <class... Values>
ISOMEM_DEVICE void isomem_forget(Values &...values) {
    const uint32_t zero = isomem_unforeseen_zero();
    ((values = (Values)((uint64_t)values + zero)), ...); // NOLINT(performance-no-int-to-ptr)
}

// A block of one dimension.
struct isomem_grid_block : isomem_block_group {
    ISOMEM_DEVICE int rank() const { return (int)isomem_unforeseen(threadIdx.x); }
    ISOMEM_DEVICE int size() const { return (int)blockDim.x; }
};

#endif
