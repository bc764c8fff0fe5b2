/* Which paths apply to a GEMM, and which is the fastest. */
#include "gemm/gemm.h"

uint8_t isomem_kept_rows(const struct isomem_gemm *gemm) {
    const size_t npes = (size_t)gemm->request.team->size;
    return isomem_gemm_scatters(gemm) && npes > 1 ? (uint8_t)isomem_clamp(gemm->part_rows, 1, ISOMEM_TILE_ROWS / npes)
                                                  : 0;
}

uint32_t isomem_tiled_rows(const struct isomem_gemm *gemm) {
    const uint8_t kept = isomem_kept_rows(gemm);
    return kept ? isomem_pieces(gemm->part_rows, kept) * ISOMEM_TILE_ROWS : gemm->m;
}

struct isomem_thin_split isomem_thin_split(const struct isomem_gemm *gemm) {
    const uint64_t npes = (uint64_t)gemm->request.team->size, blocks = (uint64_t)gemm->blocks;
    const uint64_t n = gemm->n ? gemm->n : 1, turns = isomem_divide_up(n, blocks * ISOMEM_THIN_COLUMNS);
    const uint64_t width = isomem_divide_up(n, blocks * turns * ISOMEM_CHUNK), vectors = gemm->m * width;
    const uint64_t tiles = isomem_divide_up(n, width * ISOMEM_CHUNK);
    const bool one_hop = npes <= 2 || (gemm->request.bytes * (npes - 1) <= gemm->limits->one_hop &&
                                       tiles * vectors <= gemm->request.team->gpu->view.packet_row);
    return (struct isomem_thin_split){
        .columns = (uint32_t)(width * ISOMEM_CHUNK),
        .tiles = (uint32_t)tiles,
        .turns = (uint32_t)turns,
        .hops = one_hop || isomem_gemm_scatters(gemm) ? 1 : 2,
        .places = (uint32_t)(one_hop && !isomem_gemm_scatters(gemm) ? vectors : isomem_divide_up(vectors, npes))};
}

static const char *thin_obstacle(const struct isomem_gemm *gemm) {
    const struct isomem_team_view *team = &gemm->request.team->gpu->view;
    if (gemm->m > ISOMEM_SLAB_ROWS)
        return "it takes at most 64 rows in all";
    if (team->size > ISOMEM_THIN_MAX_PES)
        return "it takes at most 8 PEs";
    const struct isomem_thin_split split = isomem_thin_split(gemm);
    if (team->size > 1 && (uint64_t)split.tiles * split.places * split.hops > team->packet_row)
        return "c is too large for the team's scratch; raise SHMEMX_SCRATCH_SIZE or SHMEMX_TEAM_SCRATCH_SIZE";
    return NULL;
}

static const char *gathering_obstacle(const struct isomem_gemm *gemm, shmemx_gemm_path_t path) {
    if (path == SHMEMX_GEMM_THIN)
        return "an allgather-GEMM has the paths fused and general";
    if (gemm->gather.bytes && !isomem_is_symmetric(gemm->gather.src_kind))
        return "it needs a symmetric a, which the peers can read";
    return isomem_pieces(gemm->m, ISOMEM_TILE_ROWS) > ISOMEM_MOST_PANELS ? "it takes at most 8,380,416 rows in all"
                                                                         : NULL;
}

const char *isomem_gemm_obstacle(const struct isomem_gemm *gemm, shmemx_gemm_path_t path) {
    if (path == SHMEMX_GEMM_GENERAL)
        return NULL;
    if (isomem_gpu_spans(gemm->request.team))
        return "the team spans machines";
    if (!gemm->hopper)
        return "it needs a GPU of compute capability 9.0, and an isomem built for it, on every PE";
    if (isomem_gemm_gathers(gemm))
        return gathering_obstacle(gemm, path);
    return path == SHMEMX_GEMM_THIN ? thin_obstacle(gemm) : NULL;
}

/* A block exchanges its tiles one after another. Over several turns, only a long k hides that. */
static bool thin_waits_for_exchanges(const struct isomem_gemm *gemm, uint64_t turns) {
    return turns >= gemm->limits->thin_turns &&
           turns * (gemm->limits->thin_k_for_tile + gemm->m * gemm->limits->thin_k_for_row) > gemm->k;
}

static bool thin_is_faster(const struct isomem_gemm *gemm) {
    if (thin_obstacle(gemm))
        return false;
    if (!gemm->sharing->blas_works)
        return true; /* the general path would compute whole tiles of 128 rows */
    const struct isomem_thin_split split = isomem_thin_split(gemm);
    if (thin_waits_for_exchanges(gemm, split.turns))
        return false;
    /* A stage takes 0.27 us however narrow it is, and the memory delivers about 50 columns in that time. With fewer,
     * the saved launch makes up for a short k only. */
    const bool is_wide = split.columns >= gemm->limits->thin_columns;
    if (!gemm->sharing->contended)
        return is_wide || gemm->k <= gemm->limits->thin_short_k;
    /* Here no launch is saved, since a kernel first waits for the peers, and cuBLAS would have every SM. */
    return is_wide && gemm->m > gemm->limits->thin_rows &&
           (uint32_t)gemm->sharing->sharers <= gemm->limits->thin_sharers;
}

static uint32_t safe_grid(const struct isomem_gemm *gemm, uint32_t blocks) {
    return gemm->sharing->confined ? isomem_confined_grid(blocks) : blocks;
}

uint32_t isomem_fused_share(const struct isomem_gemm *gemm) { return safe_grid(gemm, (uint32_t)gemm->blocks); }

uint32_t isomem_fused_blocks(const struct isomem_gemm *gemm, uint8_t slots) {
    const struct isomem_gemm_output out = {
        .symmetric = isomem_is_symmetric(gemm->c), .slots = slots, .kept = isomem_kept_rows(gemm)};
    return safe_grid(gemm, isomem_blocks_with_scratch(&gemm->request.team->gpu->view, &out, (uint32_t)gemm->blocks));
}

static uint64_t tiles_of(const struct isomem_gemm *gemm) {
    return isomem_divide_up(isomem_tiled_rows(gemm), ISOMEM_TILE_ROWS) * isomem_divide_up(gemm->n, ISOMEM_TILE_COLUMNS);
}

/* The elements that the PE's SMs could compute in the time that `blocks` of them take for the tiles. */
static double room_for_tiles(const struct isomem_gemm *gemm, uint64_t blocks) {
    return (double)isomem_divide_up(tiles_of(gemm), blocks) * isomem_fused_share(gemm) * ISOMEM_TILE_ROWS *
           ISOMEM_TILE_COLUMNS;
}

/* An allgather on its own takes as long as a product with so many more columns would. */
static bool gathering_is_faster(const struct isomem_gemm *gemm) {
    const uint64_t start = gemm->gather.src_kind.offset;
    return !gemm->options.blocks && !gathering_obstacle(gemm, SHMEMX_GEMM_FUSED) && start % 16 == 0 &&
           gemm->n <= gemm->limits->gathering_most_n &&
           room_for_tiles(gemm, isomem_fused_share(gemm)) <=
               (double)gemm->m * (gemm->n + gemm->limits->gather_as_columns);
}

/* Overlap hides the sum, and slows the product by a tenth or more, so it pays up to a certain k. That is less where
 * several PEs use one L2 cache. It needs turns enough to fill its pipeline, and tiles that keep the SMs busy.
 * With an ordinary c an allreduce's summing warps have twice the work, and cannot keep up. */
static bool fused_is_faster(const struct isomem_gemm *gemm) {
    const uint64_t blocks = isomem_fused_blocks(gemm, ISOMEM_TILE_SLOTS);
    const bool suits_c = isomem_gemm_scatters(gemm) ||
                         (isomem_is_symmetric(gemm->c) && (gemm->c.offset / 2 | gemm->options.ldc) % ISOMEM_CHUNK == 0);
    if (gemm->options.blocks || !blocks || !suits_c || gemm->n % ISOMEM_CHUNK)
        return false;
    /* Each PE writes to every c. With contended SMs, a large c lost up to a quarter. */
    const uint64_t sharers = (uint64_t)gemm->sharing->sharers;
    if (gemm->sharing->contended && !isomem_gemm_scatters(gemm) &&
        gemm->request.bytes > gemm->limits->fused_mapped / sharers / sharers)
        return false;
    const bool k_is_short =
        gemm->k <= (isomem_gemm_scatters(gemm) ? gemm->limits->scatter_most_k : gemm->limits->fused_most_k / sharers) ||
        (gemm->sharing->confined && gemm->k <= gemm->limits->fused_most_k_confined);
    return gemm->k >= gemm->limits->fused_least_k && k_is_short && tiles_of(gemm) >= gemm->limits->fused_tiles &&
           (double)gemm->m * gemm->n >= gemm->limits->fused_percent_used / 100.0 * room_for_tiles(gemm, blocks);
}

shmemx_gemm_path_t isomem_gemm_choose(const struct isomem_gemm *gemm) {
    if (!gemm->hopper || gemm->request.team->size == 1 || isomem_gpu_spans(gemm->request.team) ||
        gemm->k % ISOMEM_CHUNK)
        return SHMEMX_GEMM_GENERAL;
    if (isomem_gemm_gathers(gemm))
        return gathering_is_faster(gemm) ? SHMEMX_GEMM_FUSED : SHMEMX_GEMM_GENERAL;
    return thin_is_faster(gemm) ? SHMEMX_GEMM_THIN : fused_is_faster(gemm) ? SHMEMX_GEMM_FUSED : SHMEMX_GEMM_GENERAL;
}
