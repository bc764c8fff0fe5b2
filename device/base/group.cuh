// The threads that make one call together. sync() and any() order memory among them.
#ifndef ISOMEM_DEVICE_BASE_GROUP_CUH
#define ISOMEM_DEVICE_BASE_GROUP_CUH

#include "late.cuh"

constexpr int ISOMEM_WARP = 32;

struct isomem_thread_group {
    ISOMEM_DEVICE int rank() const { return 0; }
    ISOMEM_DEVICE int size() const { return 1; }
    ISOMEM_DEVICE void sync() const {}
    ISOMEM_DEVICE bool any(bool mine) const { return mine; }
};

struct isomem_block_group {
    ISOMEM_DEVICE int rank() const {
        return (int)(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * isomem_late(threadIdx.z)));
    }
    ISOMEM_DEVICE int size() const { return (int)(blockDim.x * blockDim.y * isomem_late(blockDim.z)); }
    ISOMEM_DEVICE void sync() const { isomem_sync_block(); }
    ISOMEM_DEVICE bool any(bool mine) const { return isomem_sync_block_any(mine); }
};

template <class Group>
inline constexpr bool isomem_is_block = false;
template <>
inline constexpr bool isomem_is_block<isomem_block_group> = true;

// A block's last warp may be short.
struct isomem_warp_group {
    ISOMEM_DEVICE int rank() const { return (int)((uint32_t)isomem_block_group().rank() % ISOMEM_WARP); }
    ISOMEM_DEVICE int size() const {
        const int left = isomem_block_group().size() - (isomem_block_group().rank() - rank());
        return left < ISOMEM_WARP ? left : ISOMEM_WARP;
    }
    ISOMEM_DEVICE uint32_t lanes() const { return 0xffffffffu >> (ISOMEM_WARP - size()); }
    ISOMEM_DEVICE void sync() const { isomem_sync_warp(lanes()); }
    ISOMEM_DEVICE bool any(bool mine) const { return isomem_sync_warp_any(lanes(), mine); }
};

// One of up to 15 equal runs of whole warps in a block.
struct isomem_part_group {
    int index, threads;
    ISOMEM_DEVICE int rank() const { return isomem_block_group().rank() - index * threads; }
    ISOMEM_DEVICE int size() const { return threads; }
    ISOMEM_DEVICE void sync() const { any(false); }
    ISOMEM_DEVICE bool any(bool mine) const { return isomem_sync_named_any(1 + index, threads, mine); }
};

#endif
