// Each launches a kernel in the default stream.
#pragma once
#include <cstdint>

// Every kind of put and get, on the caller's own PE. From values[i] = i it makes the first eight 70 9 10 11 12 13
// 14 15.
void move_within_own_pe(int *values, uint64_t *signal);

// Writes four times `value` to every PE's `dest` with one store, if it has a multicast address, and tells that address.
void store_by_multicast(int *dest, int value, void **address);
