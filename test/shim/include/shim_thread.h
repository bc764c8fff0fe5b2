// What a kernel's thread can ask of the simulated GPU.
#pragma once
#include "shim_launch.h"

#pragma GCC visibility push(default)
namespace shim {

struct Indices {
    dim3 thread, block, block_size, grid_size;
};

// Those of the thread that is running. One system thread runs them all.
extern const Indices *indices;

enum class Access { weak, strong };
// The copy engine reads memory itself. Its fence publishes nothing, and commits what this GPU can see already.
enum class Scope { copy_engine, gpu, system };
enum class Summand { f16, bf16, f32 };

struct Halves {
    uint64_t low, high;
};

bool is_global(const void *at);
uint64_t load_word(const void *from, unsigned bytes);
Halves load_halves(const void *from, Access access);
void store_word(void *to, uint64_t value, unsigned bytes);
void store_halves(void *to, Halves value, Access access);
void add(uint64_t *to, uint64_t value);
uint32_t count(uint32_t *at, uint32_t last); // adds 1, or goes from `last` to 0; returns the old value
uint64_t exchange(uint64_t *at, uint64_t value);
uint64_t compare_swap(uint64_t *at, uint64_t expected, uint64_t value);
void fence(Scope scope);
Halves multicast_sum(const void *from, Summand summand);
void multicast_store(void *to, Halves value);

// Each returns whether any thread that took part passed true.
bool sync_warp(uint32_t lanes, bool mine);
bool sync_block(bool mine);
bool sync_named(int barrier, int threads, bool mine);

uint32_t from_lane(uint32_t lanes, uint32_t value, int lane);

void await_previous_kernel();
void let_next_kernel_start();
void sleep_ns(uint32_t duration);
uint64_t clock_ns();
[[noreturn]] void abort_kernel(const char *message);

// This block's copy of the shared variable that `key` stands for; a null key is the launch's dynamic shared memory.
void *shared_memory(const void *key, size_t bytes);

float widen_f16(uint16_t bits);
uint16_t round_f16(float value);
uint16_t round_bf16(float value);

} // namespace shim
#pragma GCC visibility pop
