// Bulk work in tiles, each for one warp.
#ifndef ISOMEM_DEVICE_PROTOCOL_TILES_CUH
#define ISOMEM_DEVICE_PROTOCOL_TILES_CUH

#include "access.cuh"
#include "layout.h"

// The warps that share some tiles, all of them whole.
struct shmemx_warps_t {
    uint32_t index, count, lane;
};

ISOMEM_DEVICE shmemx_warps_t shmemx_warps_of(uint32_t thread, uint32_t threads) {
    return {thread / SHMEMX_WARP, threads / SHMEMX_WARP, thread % SHMEMX_WARP};
}

template <class Channel>
ISOMEM_DEVICE shmemx_warps_t shmemx_warps_of(const Channel &channel) {
    return shmemx_warps_of(channel.index * channel.group.size() + channel.group.rank(),
                           channel.count * channel.group.size());
}

// Calls function(tile) for each tile below `tiles`, once in a call. Warps draw the next one as they become free: SMs
// differ in speed, and equal shares took an eighth longer at 64 MiB. A draw is under way while a tile is worked on.
template <class Function>
ISOMEM_DEVICE void shmemx_each_tile(const shmemx_team_view_t &team, shmemx_warps_t warps, uint32_t tiles,
                                    Function function) {
    const bool draws = tiles > 2 * warps.count;
    ISOMEM_NO_UNROLL
    for (uint32_t tile = warps.index; tile < tiles;) {
        uint32_t drawn = tile;
        if (draws && warps.lane == 0)
            drawn = isomem_count_relaxed_gpu(&team.counters->tickets, tiles - 1); // a draw for each tile: it ends at 0
        function(tile);
        tile = warps.count + (draws ? isomem_from_lane(drawn, 0) : drawn);
    }
}

// At most SHMEMX_TILE_BYTES, to every address that each_target(function) names, which are aligned like `to`. With
// Streams the L2 cache drops them first.
template <class Way, bool Streams = false, class Targets>
ISOMEM_DEVICE void shmemx_copy_tile(uint32_t lane, char *to, const char *from, uint32_t bytes, Targets each_target) {
    constexpr int depth = SHMEMX_TILE_BYTES / 16 / SHMEMX_WARP;
    const uint32_t vectors = ((uintptr_t)to | (uintptr_t)from) % 16 ? 0 : bytes / 16;
    if (vectors) {
        shmemx_b128_t held[depth];
        ISOMEM_UNROLL
        for (uint32_t d = 0; d < depth; d++) {
            const uint32_t i = d * SHMEMX_WARP + lane;
            held[d] = i < vectors ? shmemx_load((const shmemx_b128_t *)from + i) : shmemx_b128_t{};
        }
        each_target([&](char *target) {
            ISOMEM_UNROLL
            for (uint32_t d = 0; d < depth; d++) {
                shmemx_b128_t *place = (shmemx_b128_t *)target + (d * SHMEMX_WARP + lane);
                if (d * SHMEMX_WARP + lane < vectors)
                    Streams ? isomem_store_streaming(place, held[d]) : shmemx_store(place, held[d]);
            }
        });
    }
    const uint32_t done = 16 * vectors;
    if (done < bytes)
        each_target(
            [&](char *target) { shmemx_copy<Way>(isomem_warp_group(), target + done, from + done, bytes - done); });
}

template <class Way, bool Streams = false>
ISOMEM_DEVICE void shmemx_copy_tile(uint32_t lane, char *to, const char *from, uint32_t bytes) {
    shmemx_copy_tile<Way, Streams>(lane, to, from, bytes, [&](auto function) { function(to); });
}

// The bytes of a piece of at most `most` that starts at `at`, out of `total`.
ISOMEM_DEVICE uint32_t shmemx_piece(uint64_t total, uint64_t at, uint32_t most) {
    return at >= total ? 0 : total - at < most ? (uint32_t)(total - at) : most;
}

#endif
