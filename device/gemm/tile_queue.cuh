// Tells a block's warps which tiles the block computes. The loading warp draws them, and every warp reads each.
//
// Tiles are drawn from a counter where the reduction allows. A block that gets its SM late then finds none left; with
// a fixed share it would double the kernel's time, and under MPS that happened in most launches.
#ifndef ISOMEM_DEVICE_GEMM_TILE_QUEUE_CUH
#define ISOMEM_DEVICE_GEMM_TILE_QUEUE_CUH

#include "../ptx/hopper.cuh"
#include "tile_reduction.cuh"

struct isomem_tile_queue {
    static constexpr uint32_t LENGTH = 4;
    uint64_t filled[LENGTH], read[LENGTH]; // the pair's first block counts the readers of both
    uint32_t tiles[LENGTH];

    // One thread.
    ISOMEM_DEVICE void init(uint32_t reading_warps) {
        for (uint32_t i = 0; i < LENGTH; i++) {
            isomem_mbarrier_init(filled + i, 1);
            isomem_mbarrier_init(read + i, reading_warps * isomem_pair_size());
        }
    }

    // One thread of the pair's first block. Without `tickets` each block has a fixed share. Every pair draws one
    // ticket too many, and the last of those puts the counter back at 0.
    ISOMEM_DEVICE void draw(uint32_t turn, uint32_t count, uint32_t *tickets) {
        const uint32_t i = turn % LENGTH, size = isomem_pair_size();
        isomem_mbarrier_wait(read + i, (turn / LENGTH + 1) % 2);
        const uint32_t index = tickets
                                   ? size * isomem_count_relaxed_gpu(tickets, ((count + gridDim.x) >> (size - 1)) - 1)
                                   : turn * gridDim.x + blockIdx.x;
        if (size > 1)
            isomem_deliver_word(tiles + i, index < count ? index + 1 : ISOMEM_NO_TILE, filled + i, 1);
        tiles[i] = index < count ? index : ISOMEM_NO_TILE;
        isomem_mbarrier_arrive(filled + i);
    }

    // A whole warp. ISOMEM_NO_TILE ends the block's work.
    ISOMEM_DEVICE uint32_t take(uint32_t turn) {
        const uint32_t i = turn % LENGTH;
        isomem_mbarrier_wait(filled + i, turn / LENGTH % 2);
        const uint32_t index = isomem_from_lane(tiles[i], 0); // which the compiler then knows is uniform
        if (threadIdx.x % ISOMEM_WARP == 0)
            isomem_mbarrier_arrive_at(read + i, 0);
        return index;
    }
};

#endif
