/* The grids and arguments of this library's own kernels for products. */
#include "arguments.h"
#include "gemm/gemm.h"
#include "gpu/feature.h"

/* Two blocks of the thin kernel fit an SM, so the next call can start while this one waits for its peers. */
enum { THIN_SHARED_BYTES = 113 * ISOMEM_KIB };

ISOMEM_USE_KERNEL(gemm, gemm_fused);
ISOMEM_USE_KERNEL(gemm, gemm_gather);
ISOMEM_USE_KERNEL(gemm, gemm_thin);
ISOMEM_USE_KERNEL(gemm, gemm_strided);

static int prepare_kernels(const char *call) {
    int threads = 0, code = ISOMEM_CUDA(call, cuFuncGetAttribute, &threads, CU_FUNCTION_MAX_THREADS, kernel_gemm_fused);
    isomem_device.wgmma = threads > ISOMEM_ABSENT_KERNEL_THREADS;
    const cu_function kernels[] = {kernel_gemm_fused, kernel_gemm_gather, kernel_gemm_thin};
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels && isomem_device.wgmma && !code; i++)
        code = ISOMEM_CUDA(call, cuFuncSetAttribute, kernels[i], CU_FUNCTION_SHARED_LIMIT, ISOMEM_FUSED_SHARED_BYTES);
    return code;
}

const struct isomem_feature isomem_gemm_feature = {
    .open = prepare_kernels, .close = isomem_blas_close, .remove_team = isomem_blas_workspace_give_back};

/* Only in an allreduce do the peers touch c. `gathered` has 32 bits, in which places 8 GiB apart look alike. */
struct isomem_signature isomem_gemm_signature(const struct isomem_gemm *gemm, shmemx_gemm_path_t path) {
    const struct isomem_request *gather = &gemm->gather;
    struct isomem_signature signature = {.collective = (uint8_t)gemm->collective,
                                         .dtype = (uint8_t)gemm->request.dtype,
                                         .op = (uint8_t)path,
                                         .count = (uint64_t)gemm->part_rows << 32 | gemm->n,
                                         .src = (uint64_t)gemm->k << 32};
    if (gemm->collective == ISOMEM_COLLECTIVE_GEMM_ALLREDUCE) {
        signature.src |= gemm->options.ldc;
        signature.dest = gemm->c.offset;
    } else if (isomem_gemm_gathers(gemm)) {
        signature.src |= isomem_is_symmetric(gather->dest_kind) ? gather->dest_kind.offset / 2 % UINT32_MAX + 1 : 0;
        signature.dest = gemm->gathers_in_place ? ISOMEM_IN_PLACE : gather->src_kind.offset;
    }
    return signature;
}

static void describe(const struct isomem_gemm *gemm, struct isomem_gemm_arguments *arguments) {
    const shmemx_gemm_options_t *options = &gemm->options;
    const uintptr_t addresses = (uintptr_t)gemm->a | (uintptr_t)gemm->b | (uintptr_t)gemm->gather.src;
    const uint8_t kept = isomem_kept_rows(gemm);
    *arguments = (struct isomem_gemm_arguments){
        .in = {.a = {gemm->a, options->lda, gemm->m, ISOMEM_TILE_ROWS, 1},
               .b = {gemm->b, options->ldb, gemm->n, ISOMEM_TILE_COLUMNS, 1},
               .bias = options->bias,
               .k = gemm->k,
               .mapped = (addresses / 2 | options->lda | options->ldb) % ISOMEM_CHUNK == 0},
        .out = {.c = gemm->request.dest,
                .ldc = options->ldc,
                .m = kept ? gemm->part_rows : gemm->m,
                .n = gemm->n,
                .dtype = (uint8_t)gemm->request.dtype,
                .symmetric = isomem_is_symmetric(gemm->c),
                .slots = ISOMEM_TILE_SLOTS,
                .kept = kept,
                .parts = (uint8_t)(kept ? gemm->request.team->size : 0)}};
}

static int map_operand(const char *call, struct isomem_tensor_map *map, const struct isomem_gemm_operand *operand,
                       uint32_t k) {
    const uint64_t size[] = {k, operand->rows, operand->parts}, row_bytes = operand->ld * sizeof *operand->base;
    const uint64_t strides[] = {row_bytes, row_bytes * operand->rows};
    const uint32_t box[] = {ISOMEM_TILE_DEPTH, operand->box_rows, operand->parts}, steps[] = {1, 1, 1};
    cu_context previous = isomem_device_enter();
    const int code =
        ISOMEM_CUDA(call, cuTensorMapEncodeTiled, map, CU_MAP_UINT16, 3, (void *)operand->base, size, strides, box,
                    steps, CU_MAP_NO_INTERLEAVE, CU_MAP_SWIZZLE_128, CU_MAP_PROMOTE_256, CU_MAP_FILL_ZERO);
    isomem_device_leave(previous);
    return code;
}

static int map_inputs(const char *call, struct isomem_gemm_inputs *in) {
    if (!in->mapped)
        return SHMEMX_SUCCESS;
    const int code = map_operand(call, &in->a_map, &in->a, in->k);
    return code ? code : map_operand(call, &in->b_map, &in->b, in->k);
}

/* `launch` is part of `arguments`. */
static int enqueue(const struct isomem_gemm *gemm, shmemx_gemm_path_t path, cu_function kernel, uint32_t blocks,
                   int threads, struct isomem_launch *launch, const void *arguments) {
    struct isomem_signature *signature = &launch->signature;
    *signature = isomem_gemm_signature(gemm, path);
    signature->blocks = (uint16_t)blocks;
    signature->threads = (uint16_t)threads;
    launch->is_long = gemm->request.bytes + gemm->gather.bytes >= gemm->request.team->gpu->profile.long_call;
    return isomem_enqueue(gemm->request.call, gemm->request.team, gemm->request.stream, kernel, launch, arguments);
}

static uint32_t blocks_with_scratch(const struct isomem_gemm *gemm, const struct isomem_gemm_output *out) {
    return isomem_blocks_with_scratch(&gemm->request.team->gpu->view, out, (uint32_t)gemm->blocks);
}

static uint64_t stacks_of(struct isomem_tile_order order) { return (uint64_t)order.stacks * order.columns; }

/* Returns the blocks that get a tile. They go in pairs only if that takes no more turns. */
static uint32_t order_tiles(const struct isomem_gemm *gemm, uint32_t blocks, bool in_pairs,
                            struct isomem_tile_order *order) {
    const uint32_t rows = isomem_tiled_rows(gemm);
    const struct isomem_tile_order pairs = isomem_order_tiles(rows, gemm->n, 2, blocks);
    *order = isomem_order_tiles(rows, gemm->n, 1, blocks);
    if (in_pairs && blocks >= 2 && rows > ISOMEM_TILE_ROWS &&
        isomem_divide_up(stacks_of(pairs), blocks / 2) == isomem_divide_up(stacks_of(*order), blocks))
        *order = pairs;
    const uint64_t tiles = stacks_of(*order) * order->height;
    return (uint32_t)isomem_clamp(tiles, 1, order->height == 2 ? blocks / 2 * 2 : blocks);
}

static int plan_tiles(const struct isomem_gemm *gemm, struct isomem_gemm_arguments *arguments, uint32_t *blocks) {
    *blocks = order_tiles(gemm, *blocks, true, &arguments->order);
    const bool clusters = arguments->order.height == 2 && arguments->in.mapped && isomem_device.clusters;
    const bool large = gemm->sharing->confined && isomem_confined_grid_clusters(*blocks);
    arguments->launch.cluster = !clusters ? 0 : large ? ISOMEM_CONFINED_CLUSTER : 2;
    arguments->launch.shared_bytes = ISOMEM_FUSED_SHARED_BYTES;
    arguments->launch.needs_fresh_sms = gemm->sharing->confined;
    arguments->in.b.box_rows /= clusters ? 2 : 1;
    if (arguments->out.kept)
        arguments->in.a = (struct isomem_gemm_operand){gemm->a, gemm->options.lda, gemm->part_rows, arguments->out.kept,
                                                       arguments->out.parts};
    return map_inputs(gemm->request.call, &arguments->in);
}

int isomem_gemm_run_fused(const struct isomem_gemm *gemm) {
    struct isomem_gemm_arguments arguments;
    describe(gemm, &arguments);
    /* A shallower pipeline costs less than idle SMs. */
    while (arguments.out.slots > 1 && isomem_fused_blocks(gemm, arguments.out.slots) < isomem_fused_share(gemm))
        arguments.out.slots--;
    uint32_t blocks = isomem_fused_blocks(gemm, arguments.out.slots);
    int code = plan_tiles(gemm, &arguments, &blocks);
    /* Loading without the copy engine is slow. The strided kernel keeps the same protocol, so the peers need not know;
     * but its blocks have fixed tiles and must then all be resident, which a shared GPU does not promise. */
    bool took_workspace = false;
    const bool multiplied = !code && !arguments.in.mapped && !arguments.out.kept &&
                            gemm->options.path == SHMEMX_GEMM_AUTO && arguments.out.slots >= ISOMEM_BLOCK_SLOTS &&
                            isomem_device.own->sharers == 1 &&
                            isomem_blas_multiply(gemm, &took_workspace) == SHMEMX_SUCCESS;
    arguments.launch.frees_workspace = took_workspace;
    if (multiplied)
        arguments.launch.shared_bytes = 0;
    cu_function kernel = multiplied ? kernel_gemm_strided : kernel_gemm_fused;
    if (!code)
        code = enqueue(gemm, SHMEMX_GEMM_FUSED, kernel, blocks, ISOMEM_FUSED_THREADS, &arguments.launch, &arguments);
    return isomem_free_on_failure(gemm, took_workspace, code);
}

int isomem_gemm_run_gathering(const struct isomem_gemm *gemm) {
    const struct isomem_request *gather = &gemm->gather;
    struct isomem_gather_arguments arguments = {
        .gather = {.parts = gemm->gathers_in_place ? gather->dest : gather->src,
                   .stride = gemm->gathers_in_place ? gather->bytes : 0,
                   .part_bytes = gather->bytes,
                   .part_rows = gemm->part_rows,
                   .panels = isomem_pieces(gemm->m, ISOMEM_TILE_ROWS),
                   .pieces = (uint32_t)isomem_divide_up(2ULL * ISOMEM_TILE_ROWS * gemm->k, ISOMEM_GATHER_PIECE_BYTES)}};
    struct isomem_gemm_arguments *product = &arguments.product;
    const struct isomem_gemm_operand own = {gather->src, gemm->k, gemm->part_rows, ISOMEM_TILE_ROWS, 1};
    uint32_t blocks = isomem_fused_share(gemm);
    describe(gemm, product);
    int code = plan_tiles(gemm, product, &blocks);
    if (code || (product->in.mapped && (code = map_operand(gather->call, &arguments.gather.own_map, &own, gemm->k))))
        return code;
    /* The first strip needs every row, and a narrow one takes them faster than they come. */
    product->order.strip =
        (uint32_t)isomem_clamp(product->order.strip, gemm->limits->gathering_least_strip, UINT32_MAX);
    product->order.first =
        isomem_pieces((uint32_t)gather->team->my_rank * gemm->part_rows, product->order.height * ISOMEM_TILE_ROWS) %
        product->order.stacks;
    return enqueue(gemm, SHMEMX_GEMM_FUSED, kernel_gemm_gather, blocks, ISOMEM_FUSED_THREADS, &product->launch,
                   &arguments);
}

int isomem_gemm_run_thin(const struct isomem_gemm *gemm) {
    const struct isomem_thin_split split = isomem_thin_split(gemm);
    const uint32_t a_rows = (uint32_t)isomem_round_up(gemm->m, 8), stage = (a_rows + split.columns) * ISOMEM_LINE_BYTES;
    /* The tensor cores read a whole tile's worth from the last stage too, which may reach into the staging buffer. */
    const uint32_t staging = (uint32_t)isomem_round_up(gemm->m, 16) * ISOMEM_THIN_COLUMNS * 2;
    const uint32_t overrun = (ISOMEM_THIN_COLUMNS - split.columns) * ISOMEM_LINE_BYTES;
    const uint32_t fixed = 2 * ISOMEM_SWIZZLE_BYTES + (staging > overrun ? staging : overrun);
    const uint32_t stages = (uint32_t)isomem_clamp((THIN_SHARED_BYTES - fixed) / stage, 2, ISOMEM_MAX_STAGES);
    struct isomem_gemm_arguments arguments;
    describe(gemm, &arguments);
    arguments.thin =
        (struct isomem_thin_plan){split.tiles, stages, split.places, split.hops, ISOMEM_SWIZZLE_BYTES + stages * stage};
    arguments.launch.shared_bytes = fixed + stages * stage;
    const uint32_t blocks = (uint32_t)isomem_clamp(split.tiles, 1, (uint64_t)gemm->blocks);
    arguments.in.a.box_rows = a_rows;
    arguments.in.b.box_rows = split.columns;
    const int code = map_inputs(gemm->request.call, &arguments.in);
    return code ? code
                : enqueue(gemm, SHMEMX_GEMM_THIN, kernel_gemm_thin, blocks, ISOMEM_THIN_THREADS, &arguments.launch,
                          &arguments);
}

int isomem_gemm_sum_strided(const struct isomem_gemm *gemm, shmemx_gemm_path_t path) {
    struct isomem_gemm_arguments arguments;
    describe(gemm, &arguments);
    arguments.out.slots = ISOMEM_BLOCK_SLOTS;
    const uint32_t most = blocks_with_scratch(gemm, &arguments.out);
    const uint32_t blocks = order_tiles(gemm, most, false, &arguments.order);
    return enqueue(gemm, path, kernel_gemm_strided, blocks, ISOMEM_STRIDED_THREADS, &arguments.launch, &arguments);
}

/* As for a team of one, and with no signature. */
int isomem_gemm_multiply_alone(const struct isomem_gemm *gemm) {
    const struct isomem_request *request = &gemm->request;
    struct isomem_gemm_arguments arguments;
    uint32_t blocks = isomem_fused_share(gemm);
    describe(gemm, &arguments);
    arguments.launch.team = request->team->gpu->view;
    arguments.launch.team.size = 1;
    int code = plan_tiles(gemm, &arguments, &blocks);
    if (code)
        return code;
    const struct isomem_grid grid = {.blocks = (int)blocks,
                                     .threads = ISOMEM_FUSED_THREADS,
                                     .cluster = arguments.launch.cluster,
                                     .shared_bytes = arguments.launch.shared_bytes};
    cu_context previous = isomem_device_enter();
    if (gemm->sharing->confined)
        code = isomem_let_go_of_sms(request->call, &request->team->gpu->view, request->stream);
    if (!code)
        code = isomem_kernel_launch(request->call, kernel_gemm_fused, grid, request->stream, &arguments);
    isomem_device_leave(previous);
    return code;
}
