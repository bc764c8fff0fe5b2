// Reduces vectors that every PE holds at the same symmetric address.
#ifndef ISOMEM_DEVICE_PROTOCOL_PULL_CUH
#define ISOMEM_DEVICE_PROTOCOL_PULL_CUH

#include "ranks.cuh"
#include "tiles.cuh"

// emit(i, the reduction of each PE's scale(from[i])) for each i below `vectors`.
template <int Width, class Emit, class Scale = shmemx_unscaled_t>
ISOMEM_DEVICE void shmemx_pull_and_reduce(const shmemx_team_view_t &team, shmemx_warps_t warps, shmemx_reduction_t how,
                                          const shmemx_b128_t *from, uint64_t vectors, Emit emit, Scale scale = {}) {
    const shmemx_ranks_t<Width> ranks = {team.size};
    // Tiles shrink until every warp has one.
    uint32_t tile = SHMEMX_WARP * (shmemx_ranks_t<Width>::ANY ? 4 : shmemx_ranks_t<Width>::DEPTH);
    while (tile > SHMEMX_WARP && (uint64_t)tile / 2 * warps.count >= vectors)
        tile /= 2;
    shmemx_each_tile(team, warps, (uint32_t)((vectors + tile - 1) / tile), [&](uint32_t t) {
        const uint64_t first = (uint64_t)t * tile;
        ranks.template reduce_columns<shmemx_ranks_t<Width>::DEPTH>(
            how, warps.lane, shmemx_piece(vectors, first, tile), (uint32_t)SHMEMX_WARP,
            [&](int batch, uint32_t c, auto &terms) {
                ranks.batch(
                    batch, [&](int rank, int k) { terms[k] = shmemx_load(shmemx_peer(team, from + first, rank) + c); });
            },
            [&](uint32_t c, shmemx_b128_t result) { emit(first + c, result); }, scale);
    });
}

#endif
