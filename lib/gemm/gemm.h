/* A sharded product whose arguments have passed the checks. */
#pragma once
#include "coll/gpu/plan.h"
#include "device/gemm/layout.h"
#include <shmem/gemm.h>

struct isomem_gemm {
    enum isomem_collective collective;
    struct isomem_request request; /* of an allreduce of all of the product in c */
    shmemx_gemm_options_t options; /* with the leading dimensions filled in, and no bias on a PE that adds none */
    const void *a, *b;             /* what is multiplied: after an allgather, `a` is its result */
    uint32_t m, n, k;
    uint32_t part_rows; /* m, or its part for each PE in an allgather or a reduce-scatter */
    struct isomem_buffer_kind c;
    struct isomem_request gather; /* the allgather, if there is one */
    bool gathers_in_place;
    bool forgoes_workspace; /* cuBLASLt is not to use the team's */
    int blocks;             /* the most that are resident on every PE */
    const struct isomem_sharing *sharing;
    const struct isomem_product_limits *limits;
    bool hopper; /* every PE has the kernels for one */
};

static inline bool isomem_gemm_gathers(const struct isomem_gemm *gemm) {
    return gemm->collective == ISOMEM_COLLECTIVE_ALLGATHER_GEMM;
}
static inline bool isomem_gemm_scatters(const struct isomem_gemm *gemm) {
    return gemm->collective == ISOMEM_COLLECTIVE_GEMM_REDUCE_SCATTER;
}

/* The rows of each part of `a` in a tile of a reduce-scatter; else 0. */
uint8_t isomem_kept_rows(const struct isomem_gemm *gemm);

/* Those of the product, and the unused ones of a reduce-scatter's tiles. */
uint32_t isomem_tiled_rows(const struct isomem_gemm *gemm);

/* Why a path does not apply, or null. These and the choice depend only on what all PEs agree on. */
const char *isomem_gemm_obstacle(const struct isomem_gemm *gemm, shmemx_gemm_path_t path);
shmemx_gemm_path_t isomem_gemm_choose(const struct isomem_gemm *gemm);

/* The blocks that the fused kernel would like, and those of them that have scratch. */
enum { ISOMEM_TILE_SLOTS = 2 };
uint32_t isomem_fused_share(const struct isomem_gemm *gemm);
uint32_t isomem_fused_blocks(const struct isomem_gemm *gemm, uint8_t slots);

/* How the thin path cuts c up. */
struct isomem_thin_split {
    uint32_t columns, tiles, turns, hops, places;
};
struct isomem_thin_split isomem_thin_split(const struct isomem_gemm *gemm);

struct isomem_signature isomem_gemm_signature(const struct isomem_gemm *gemm, shmemx_gemm_path_t path);

/* The paths of this library's own kernels. No dimension is 0. */
int isomem_gemm_run_fused(const struct isomem_gemm *gemm);
int isomem_gemm_run_gathering(const struct isomem_gemm *gemm);
int isomem_gemm_run_thin(const struct isomem_gemm *gemm);

/* In place of cuBLASLt: this PE's product, into c, by the fused kernel. It is no call of the team. */
int isomem_gemm_multiply_alone(const struct isomem_gemm *gemm);

/* An allreduce of products that are in c already, with gaps between its rows; or of the bias, if k is 0. */
int isomem_gemm_sum_strided(const struct isomem_gemm *gemm, shmemx_gemm_path_t path);

/* The general path, which also serves any path if a dimension is 0. */
int isomem_gemm_run_general(const struct isomem_gemm *gemm, shmemx_gemm_path_t path);

/* The next product looks for cuBLASLt again, as the settings then say. */
void isomem_blas_close(void);

struct isomem_blas_workspace {
    char *address;
    size_t bytes;
};

/* What cuBLASLt may use in the team's products. The process's large one is opened and closed with cuBLASLt. */
struct isomem_blas_workspace isomem_blas_workspace_of(const struct isomem_gpu_team *gpu);
void isomem_blas_workspace_open(void);
void isomem_blas_workspace_close(void);
void isomem_blas_workspace_give_back(struct isomem_team *team);

/* This PE's product, into c. SHMEMX_ERROR_UNSUPPORTED where cuBLASLt is absent or cannot do it. It may take the team's
 * workspace, unless the call *has_workspace already, and then sets that. A later kernel of the call must free it. */
int isomem_blas_multiply(const struct isomem_gemm *gemm, bool *has_workspace);
int isomem_take_workspace(const struct isomem_gemm *gemm);
int isomem_free_workspace(const struct isomem_gemm *gemm);

/* For a kernel that was to free the workspace, and so did not if it failed to launch. */
static inline int isomem_free_on_failure(const struct isomem_gemm *gemm, bool has_workspace, int code) {
    if (code && has_workspace)
        (void)isomem_free_workspace(gemm);
    return code;
}

/* Every row of c becomes the bias, or zeros. */
int isomem_fill_with_bias(const struct isomem_gemm *gemm);
