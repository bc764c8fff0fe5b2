// The shim's side of shim_links.h. All but `counting` act for the running thread, and only while that is true.
#pragma once
#include "store_buffer.h"

#include <atomic>

namespace shim {

extern std::atomic<bool> is_counting;
inline bool counting() { return __builtin_expect(is_counting.load(std::memory_order_relaxed), 0); }

// These make the access too, to one word. `in_vector` tells that it is half of a vector.
uint64_t counted_load(const void *from, unsigned bytes, Access access);
void counted_store(void *to, uint64_t value, unsigned bytes, Change change, Access access, bool in_vector);

void count_atomic(const void *at, unsigned bytes); // that returns a value
void count_arrival_at_counter(const void *at);     // whose last comer acts for all
void count_multicast_sum();
void count_multicast_store();
void count_fence(Scope scope);
void count_end_of_kernel(const Grid &grid);

} // namespace shim
