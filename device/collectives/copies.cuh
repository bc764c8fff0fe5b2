// Copies that the warps of a group share out in tiles.
#ifndef ISOMEM_DEVICE_COLLECTIVES_COPIES_CUH
#define ISOMEM_DEVICE_COLLECTIVES_COPIES_CUH

#include <shmemx_protocol.cuh>

// Tiles shrink until every warp has one.
ISOMEM_DEVICE uint32_t isomem_tile_for(shmemx_warps_t warps, uint64_t bytes) {
    uint32_t tile = SHMEMX_TILE_BYTES;
    while (tile > 16 * SHMEMX_WARP && tile / 2 * warps.count >= bytes)
        tile /= 2;
    return tile;
}

struct isomem_route {
    char *to;
    const char *from;
};

struct isomem_leg {
    char *to;
    const char *from;
    uint64_t bytes;
};

// A group copies `bytes` along each route(part).
template <class Way, bool Streams = false, class Group, class Route>
ISOMEM_DEVICE void isomem_copy_parts(Group group, int parts, uint32_t bytes, Route route) {
    const shmemx_warps_t warps = shmemx_warps_of(group.rank(), group.size());
    const uint32_t piece = isomem_tile_for(warps, (uint64_t)bytes * parts);
    ISOMEM_NO_UNROLL
    for (uint32_t tile = warps.index; tile / parts * piece < bytes; tile += warps.count) {
        const uint32_t at = tile / parts * piece;
        const isomem_route way = route((int)(tile % parts));
        shmemx_copy_tile<Way, Streams>(warps.lane, way.to + at, way.from + at, shmemx_piece(bytes, at, piece));
    }
}

#endif
