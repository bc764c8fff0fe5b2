// Reduces vectors that every PE holds at the same symmetric address.
#ifndef ISOMEM_DEVICE_PROTOCOL_PULL_CUH
#define ISOMEM_DEVICE_PROTOCOL_PULL_CUH

#include "ranks.cuh"
#include "tiles.cuh"

// emit(i, the reduction of from[i]) for each i below `vectors`.
template <int Width, class Emit>
ISOMEM_DEVICE void isomem_pull_and_reduce(const isomem_team_view &team, isomem_warps warps, isomem_reduction how,
                                          const isomem_vector *from, uint64_t vectors, Emit emit) {
    const isomem_ranks<Width> ranks = {team.size};
    // Tiles shrink until every warp has one.
    uint32_t tile = ISOMEM_WARP * (isomem_ranks<Width>::ANY ? 4 : isomem_ranks<Width>::DEPTH);
    while (tile > ISOMEM_WARP && (uint64_t)tile / 2 * warps.count >= vectors)
        tile /= 2;
    isomem_each_tile(team, warps, (uint32_t)((vectors + tile - 1) / tile), [&](uint32_t t) {
        const uint64_t first = (uint64_t)t * tile;
        ranks.template reduce_columns<isomem_ranks<Width>::DEPTH>(
            how, warps.lane, isomem_piece(vectors, first, tile), (uint32_t)ISOMEM_WARP,
            [&](int batch, uint32_t c, auto &terms) {
                ranks.batch(batch, [&](int rank, int k) {
                    terms[k] = isomem_load_weak(isomem_peer(team, from + first, rank) + c);
                });
            },
            [&](uint32_t c, isomem_vector result) { emit(first + c, result); });
    });
}

#endif
