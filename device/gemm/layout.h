/* What the GEMM kernels and the code that launches them must agree on. Valid C and C++. */
#ifndef ISOMEM_DEVICE_GEMM_LAYOUT_H
#define ISOMEM_DEVICE_GEMM_LAYOUT_H

#include "../base/register_budget.h"
#include "../base/team.h"

enum {
    ISOMEM_TILE_ROWS = 128,
    ISOMEM_TILE_COLUMNS = 256,
    ISOMEM_TILE_DEPTH = 64,           /* elements of k in a stage: one swizzled line for each row */
    ISOMEM_LINE_BYTES = 128,          /* such a line */
    ISOMEM_SWIZZLE_BYTES = 1024,      /* eight lines, after which the swizzle repeats */
    ISOMEM_CHUNK = 8,                 /* elements in a vector */
    ISOMEM_SLAB_ROWS = 64,            /* what one warpgroup multiplies */
    ISOMEM_GEMM_LARGEST = 0x7ffffc00, /* coordinates are signed 32-bit numbers, and a tile may reach past an edge */
    ISOMEM_BLOCK_SLOTS = 2,
    ISOMEM_MAX_STAGES = 16,
    ISOMEM_BARRIER_BYTES = 512,

    ISOMEM_FUSED_THREADS = 512,
    ISOMEM_FUSED_STAGES = 4,
    ISOMEM_FUSED_SHARED_BYTES = ISOMEM_SWIZZLE_BYTES + ISOMEM_BARRIER_BYTES +
                                ISOMEM_FUSED_STAGES * (ISOMEM_TILE_ROWS + ISOMEM_TILE_COLUMNS) * ISOMEM_LINE_BYTES +
                                ISOMEM_SLAB_ROWS * ISOMEM_TILE_COLUMNS * 2,

    ISOMEM_THIN_THREADS = 256,
    ISOMEM_THIN_COLUMNS = 128,
    ISOMEM_THIN_MAX_PES = 8,
};

/* A CUtensorMap of an operand, with the 128-byte swizzle. Its box is ISOMEM_TILE_DEPTH elements of `box_rows` rows of
 * each part. */
struct __attribute__((aligned(64))) isomem_tensor_map {
    uint64_t opaque[16];
};

struct isomem_gemm_operand {
    const uint16_t *base;
    uint64_t ld;
    uint32_t rows; /* of a part */
    uint32_t box_rows;
    uint32_t parts; /* one below the other. Only a reduce-scatter's `a` has several: one for each PE */
};

struct isomem_gemm_inputs {
    struct isomem_tensor_map a_map, b_map;
    struct isomem_gemm_operand a, b;
    const uint16_t *bias; /* null on all PEs but the first */
    uint32_t k;
    uint8_t mapped; /* else the copy engine cannot read the operands, for their alignment, and threads do */
};

struct isomem_gemm_output {
    uint16_t *c;
    uint64_t ldc;
    uint32_t m, n;
    uint8_t dtype;
    uint8_t symmetric; /* the peers write into c */
    uint8_t slots;     /* for each block: tiles that may be sent and not yet summed */
    /* In a reduce-scatter, c is this PE's part alone, and every tile has `kept` rows of each of `parts`. Else both are
     * 0. */
    uint8_t kept, parts;
};

/* Where each PE leaves its sums for the others to fetch. */
ISOMEM_ANYWHERE int isomem_has_outboxes(const struct isomem_gemm_output *out) { return !out->symmetric && !out->kept; }

/* An allgather whose rows are multiplied as they come. */
struct isomem_gemm_gather {
    struct isomem_tensor_map own_map; /* of this PE's part where it is, so that the first tiles need not wait */
    const char *parts;                /* symmetric; the part of PE r is at r * stride on that PE */
    uint64_t stride;
    uint64_t part_bytes;
    uint32_t part_rows;
    uint32_t panels; /* the rows of a tile are a panel */
    uint32_t pieces; /* in a panel */
};

/* What a warp copies before it tells the block. Each panel has a count of those in the header's steps, after channel
 * 0's. */
enum { ISOMEM_GATHER_PIECE_BYTES = 32768, ISOMEM_MOST_PANELS = (ISOMEM_MAX_CHANNELS - 1) * ISOMEM_MAX_GPU_PES };

struct isomem_tile_order {
    uint32_t stacks;  /* down c; a stack is `height` tiles, one above the other, which neighbouring blocks take */
    uint32_t height;  /* 1 or 2 */
    uint32_t columns; /* tiles across c */
    uint32_t strip;   /* tiles across a strip */
    uint32_t first;   /* the stack at which the walk down a strip starts; it wraps round */
};

struct isomem_thin_plan {
    uint32_t tiles;
    uint32_t stages;
    uint32_t places; /* of the packet area, for each tile and hop */
    uint32_t hops;
    uint32_t staging_offset;
};

ISOMEM_ANYWHERE uint32_t isomem_pieces(uint32_t whole, uint32_t piece) { return (whole + piece - 1) / piece; }

/* Vectors of bulk scratch for each block. A part is the rows of a tile that one PE sums: there is one from every PE in
 * each slot, and two more hold sums for the peers to fetch. */
ISOMEM_ANYWHERE uint32_t isomem_part_vectors(int npes) {
    return isomem_pieces(ISOMEM_TILE_ROWS, (uint32_t)npes) * (ISOMEM_TILE_COLUMNS / ISOMEM_CHUNK);
}
ISOMEM_ANYWHERE uint32_t isomem_tile_scratch_vectors(int npes, int slots, int outboxes) {
    return isomem_part_vectors(npes) * (uint32_t)(slots * npes + (outboxes ? 2 : 0));
}

/* A slot also needs two rows of the header's steps. The least scratch has room for one block. */
ISOMEM_ANYWHERE uint32_t isomem_blocks_with_scratch(const struct isomem_team_view *team,
                                                    const struct isomem_gemm_output *out, uint32_t wanted) {
    const uint64_t room = shmemx_quotient(
        team->bulk_bytes / 16, isomem_tile_scratch_vectors(team->size, out->slots, isomem_has_outboxes(out)));
    const uint32_t counted = ISOMEM_MAX_CHANNELS / 2 / out->slots, most = wanted < counted ? wanted : counted;
    return room < most ? (uint32_t)room : most;
}

/* The patch of tiles that the blocks take in one turn reads least when it is about square. */
ISOMEM_ANYWHERE struct isomem_tile_order isomem_order_tiles(uint32_t m, uint32_t n, uint32_t height, uint32_t blocks) {
    struct isomem_tile_order order = {isomem_pieces(m, height * ISOMEM_TILE_ROWS), height,
                                      isomem_pieces(n, ISOMEM_TILE_COLUMNS), 1, 0};
    while (2 * order.strip * order.strip < blocks)
        order.strip++;
    return order;
}

#endif
