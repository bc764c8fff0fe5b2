/* What the kernels of the fused norm and the code that launches them must agree on. Valid C and C++. */
#ifndef ISOMEM_DEVICE_NORM_LAYOUT_H
#define ISOMEM_DEVICE_NORM_LAYOUT_H

#include "../collectives/sizes.h"
#include "../protocol/scales.h"

enum {
    ISOMEM_NORM_MOST_THREADS = 1024, /* which holds a thread to 64 registers */
    ISOMEM_NORM_DEPTH = 2,           /* vectors of a row that a thread keeps in registers: a tile */
    ISOMEM_NORM_MOST_TILES = 8,      /* of a row */
    ISOMEM_NORM_MOST_GROUPS = 8,     /* of threads in a block; each works on one row at a time */
    ISOMEM_NORM_SEGMENT = 32,        /* vectors whose squares are summed first: one for each lane of a warp */
    ISOMEM_NORM_MOST_SEGMENTS = SHMEMX_NORM_MAX_HIDDEN * 4 / 16 / ISOMEM_NORM_SEGMENT,
};

/* What becomes of the rows once they are summed. Any pointer but the weight may be null. */
struct isomem_norm {
    char *dest, *residual_out;
    const char *residual, *weight;
    uint8_t *quantized;
    float *scales;
    uint32_t rows, hidden, row_bytes, row_vectors;
    float inverse_hidden, epsilon;
    float weight_bias; /* -0.0 for none, which changes no weight */
    uint8_t dtype, quantization;
};

/* For many_rows.cuh. */
struct isomem_norm_slices {
    uint32_t inverse;            /* of the team's size */
    uint32_t columns;            /* of a box, in whole warps */
    uint32_t columns_in_channel; /* likewise */
    uint32_t pulls;              /* PEs read each other's source */
};

#endif
