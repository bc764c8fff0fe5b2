// The tile reduction for a kernel whose whole block does everything in turn. It sums each tile after sending the next,
// so a block waits only for a peer that is a whole tile behind.
#ifndef ISOMEM_DEVICE_GEMM_BLOCK_REDUCTION_CUH
#define ISOMEM_DEVICE_GEMM_BLOCK_REDUCTION_CUH

#include "tile_reduction.cuh"

// Every thread of a block of one dimension and whole warps, after isomem_meet_peers. The output has ISOMEM_BLOCK_SLOTS
// slots. reduction() gives the isomem_tile_reduction at each use, so that a caller short of registers can keep it in
// memory. After make(tile), chunk_at(tile, row, column) gives each of the tile's chunks that starts within c.
template <class Reduction, class Make, class Chunks>
ISOMEM_DEVICE void isomem_reduce_tiles(Reduction reduction, Make make, Chunks chunk_at) {
    const isomem_block_group block;
    const uint32_t thread = isomem_unforeseen(threadIdx.x); // so that it is not held beyond this function
    const isomem_row_worker worker = {thread / ISOMEM_WARP, blockDim.x / ISOMEM_WARP};
    const uint32_t lane = thread % ISOMEM_WARP, column = lane * ISOMEM_CHUNK;
    const uint32_t tiles = isomem_tile_count(reduction().order);
    uint32_t sent = ISOMEM_NO_TILE, summed = ISOMEM_NO_TILE;
    ISOMEM_NO_UNROLL
    for (uint32_t index = blockIdx.x; index < tiles || sent != ISOMEM_NO_TILE || summed != ISOMEM_NO_TILE;
         index += reduction().blocks) {
        if (index < tiles) {
            const isomem_tile tile = isomem_tile_at(reduction().order, index);
            const uint32_t rows = isomem_rows_of(reduction().out, tile), share = reduction().share_of(tile);
            make(tile);
            if (reduction().await_room(index) && tile.column + column < reduction().out.n)
                for (uint32_t row = worker.warp; row < rows; row += worker.warps)
                    isomem_store_weak(reduction().rows_for(index, (int)(row / share)) +
                                          (row % share * ISOMEM_ROW_VECTORS + isomem_swizzled(row, lane)),
                                      chunk_at(tile, row, column));
            if (shmemx_all_well(reduction().call, block) && worker.warp == 0)
                reduction().announce_sent(index);
        }
        reduction().template fetch<1>(summed, worker);
        if (sent != ISOMEM_NO_TILE)
            reduction().template sum<1>(sent, worker);
        // A close waits, and so needs all isomem_voters.
        if (shmemx_all_well(reduction().call, block) && (ISOMEM_AVOIDS_CALLS || worker.warp == 0)) {
            if (sent != ISOMEM_NO_TILE && worker.warp == 0)
                reduction().announce_summed(sent);
            reduction().close(summed);
        }
        summed = sent, sent = index < tiles ? index : ISOMEM_NO_TILE;
    }
}

#endif
