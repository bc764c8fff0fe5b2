/* The size of a tile, and the widths for which code is unrolled. Valid C and C++. */
#ifndef ISOMEM_DEVICE_PROTOCOL_LAYOUT_H
#define ISOMEM_DEVICE_PROTOCOL_LAYOUT_H

#include "../base/team.h"

#define SHMEMX_TILE_SHIFT 13
#define SHMEMX_TILE_BYTES (1u << SHMEMX_TILE_SHIFT) /* what a warp copies at once: sixteen vectors a lane */

#define SHMEMX_ANY_WIDTH 0

/* The Width of ranks.cuh for a team, where the work has a form for each. */
ISOMEM_ANYWHERE int shmemx_team_width(int npes) {
    return npes < 2 || npes > 8 ? SHMEMX_ANY_WIDTH : npes == 2 ? 2 : npes <= 4 ? 4 : 8;
}

#endif
