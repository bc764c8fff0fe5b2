// With 1,024 threads a kernel has 64 registers for each, and it takes as many as its most demanding path. Compilers
// hold there whatever they can work out ahead of a loop, which for a collective is several addresses for each peer. So
// the collectives of a program's kernel keep their state in memory, and leave the registers to the data in flight.
#ifndef ISOMEM_DEVICE_IN_KERNEL_REGISTERS_CUH
#define ISOMEM_DEVICE_IN_KERNEL_REGISTERS_CUH

#include "../base/group.cuh"

// The vectors that a thread has in flight: from so many ranks at once, and in a copy.
constexpr int ISOMEM_BATCH = ISOMEM_SHORT_OF_REGISTERS ? 2 : 4, ISOMEM_LIGHT_DEPTH = ISOMEM_SHORT_OF_REGISTERS ? 4 : 6;

// For a long lambda, which the compiler would else leave as a function.
#define ISOMEM_IN_LINE __attribute__((always_inline))

// The values stay the same, but nothing that the compiler has derived from them is kept.
template <class... Values>
ISOMEM_DEVICE void isomem_forget(Values &...values) {
    const uint32_t zero = isomem_unforeseen(0u);
    ((values = (Values)((uint64_t)values + zero)), ...); // NOLINT(performance-no-int-to-ptr)
}

// Every lane of a warp runs work(), which leaves these values as they are. The lanes have the same ones, so if they are
// Packed they take a single register meanwhile, a word in each lane; or none, where a shuffle is a call.
template <bool Packed, class Work, class... Values>
ISOMEM_DEVICE void isomem_set_aside(Work work, Values &...values) {
    static_assert((sizeof(Values) + ...) <= ISOMEM_WARP * sizeof(uint32_t), "a word for each lane");
    if constexpr (!Packed)
        return work();
    const auto each_word = [&](auto replace) ISOMEM_IN_LINE {
        int lane = 0;
        const auto of = [&](auto &value) {
            uint32_t words[sizeof value / sizeof(uint32_t)];
            memcpy(words, &value, sizeof words);
            for (uint32_t &word : words)
                word = replace(word, lane++);
            memcpy(&value, words, sizeof words);
        };
        (of(values), ...);
    };
    if constexpr (ISOMEM_AVOIDS_CALLS) {
        uint32_t stack[(sizeof(Values) + ...) / sizeof(uint32_t)], *kept = isomem_afresh(stack);
        each_word([&](uint32_t word, int place) { return kept[place] = word; });
        work();
        kept = isomem_afresh(stack);
        return each_word([&](uint32_t, int place) { return kept[place]; });
    }
    const int own_lane = (int)(isomem_unforeseen(threadIdx.x) % ISOMEM_WARP);
    uint32_t packed = 0;
    each_word([&](uint32_t word, int lane) { return packed = lane == own_lane ? word : packed, word; });
    work();
    each_word([&](uint32_t, int lane) { return isomem_from_lane(packed, lane); });
}

// A thread's place in a grid of one dimension. What is derived from the built-in variables themselves would be worked
// out once, and held through the whole kernel.
ISOMEM_DEVICE uint32_t isomem_grid_fact(uint32_t value) { return isomem_opaque(value | isomem_unforeseen(0u)); }
ISOMEM_DEVICE uint32_t isomem_thread_index() { return isomem_grid_fact(threadIdx.x); }
ISOMEM_DEVICE uint32_t isomem_block_size() { return isomem_grid_fact(blockDim.x); }
ISOMEM_DEVICE uint32_t isomem_block_index() { return isomem_grid_fact(blockIdx.x); }
ISOMEM_DEVICE uint32_t isomem_grid_size() { return isomem_grid_fact(gridDim.x); }

struct isomem_grid_block : isomem_block_group {
    ISOMEM_DEVICE int rank() const { return (int)isomem_thread_index(); }
    ISOMEM_DEVICE int size() const { return (int)isomem_block_size(); }
};

#endif
