/* The general path: a product by cuBLASLt, before or after a collective. */
#include "arguments.h"
#include "gemm/gemm.h"

ISOMEM_USE_KERNELS_BY_WIDTH(gemm, gemm_scatter);

enum { ELEMENT_BYTES = 2 };

/* This PE's product, into c. */
static int multiply(const struct isomem_gemm *given, bool *has_workspace) {
    struct isomem_gemm gemm = *given;
    gemm.collective = ISOMEM_NO_COLLECTIVE;
    if (!gemm.m || !gemm.n)
        return SHMEMX_SUCCESS;
    if (!gemm.k)
        return isomem_fill_with_bias(&gemm);
    const int code = isomem_blas_multiply(&gemm, has_workspace);
    return code == SHMEMX_ERROR_UNSUPPORTED && isomem_device.wgmma ? isomem_gemm_multiply_alone(&gemm) : code;
}

static int free_workspace(const struct isomem_gemm *gemm, bool has_workspace, int code) {
    const int freed = has_workspace ? isomem_free_workspace(gemm) : SHMEMX_SUCCESS;
    return code ? code : freed;
}

static int only_multiply(const struct isomem_gemm *gemm) {
    bool has_workspace = false;
    const int code = multiply(gemm, &has_workspace);
    return free_workspace(gemm, has_workspace, code);
}

static int sum_products(const struct isomem_gemm *gemm, shmemx_gemm_path_t path, bool frees_workspace) {
    const struct isomem_signature signature = isomem_gemm_signature(gemm, path);
    struct isomem_request request = gemm->request;
    request.part_of = &signature;
    request.frees_workspace = frees_workspace;
    if (gemm->options.ldc != gemm->n || !gemm->k) {
        request.rows.columns = gemm->n;
        request.rows.dest_pitch = gemm->options.ldc;
        request.rows.src_pitch = gemm->k ? gemm->options.ldc : 0;
    }
    if (!gemm->k)
        request.src = gemm->options.bias;
    return isomem_gpu_allreduce(&request, NULL);
}

static int multiply_and_allreduce(const struct isomem_gemm *gemm, shmemx_gemm_path_t path) {
    const struct isomem_team *team = gemm->request.team;
    const bool empty = !gemm->m || !gemm->n || !gemm->k;
    if (isomem_gpu_spans(team) || empty || (gemm->m > 1 && gemm->options.ldc != gemm->n)) {
        const int code = empty ? SHMEMX_SUCCESS : only_multiply(gemm);
        return code                     ? code
               : isomem_gpu_spans(team) ? sum_products(gemm, path, false)
                                        : isomem_gemm_sum_strided(gemm, path);
    }
    bool has_workspace = false; /* the allreduce frees it, which saves a launch */
    const int code = multiply(gemm, &has_workspace);
    return isomem_free_on_failure(gemm, has_workspace, code ? code : sum_products(gemm, path, has_workspace));
}

static int gather_and_multiply(const struct isomem_gemm *gemm, shmemx_gemm_path_t path) {
    const struct isomem_signature signature = isomem_gemm_signature(gemm, path);
    struct isomem_request gather = gemm->gather;
    gather.part_of = &signature;
    gather.options.algorithm = SHMEMX_ALGORITHM_BULK; /* packets would be written before the signatures are compared */
    const int code = isomem_gpu_allgather(&gather, NULL);
    return code ? code : only_multiply(gemm);
}

/* A reduce-scatter has no buffer for the whole product, which passes through the team's scratch a patch at a time. */
struct patch {
    uint32_t row, column; /* in each PE's part */
    uint32_t rows, columns;
    uint32_t pitch; /* in the scratch */
    char *terms;
};

/* Whole columns, which one product gives for all PEs, unless they would be too few to be worth a product. */
static struct patch largest_patch(const struct isomem_gemm *gemm) {
    const struct isomem_team *team = gemm->request.team;
    /* Between machines the bulk area is in use. Kernels count a patch's vectors in 32 bits. */
    const uint64_t bytes =
        isomem_smaller(isomem_gpu_spans(team) ? team->gpu->workspace_bytes : team->gpu->view.bulk_bytes, UINT32_MAX);
    const uint64_t room = bytes / ELEMENT_BYTES / (uint64_t)team->size, n = isomem_round_up(gemm->n, ISOMEM_CHUNK);
    const uint64_t unit =
        isomem_clamp(isomem_smaller(n, room / ISOMEM_CHUNK * ISOMEM_CHUNK), ISOMEM_CHUNK, ISOMEM_TILE_COLUMNS);
    const uint64_t rows = isomem_clamp(gemm->part_rows, 1, room / unit);
    const uint64_t turns = isomem_divide_up(n, room / rows / unit * unit);
    return (struct patch){.rows = (uint32_t)rows,
                          .columns = (uint32_t)isomem_round_up(isomem_divide_up(n, turns), unit),
                          .terms = isomem_gpu_spans(team) ? team->gpu->workspace : team->gpu->view.bulk};
}

static int multiply_patch(const struct isomem_gemm *gemm, struct patch patch) {
    const uint32_t npes = (uint32_t)gemm->request.team->size, products = patch.rows == gemm->part_rows ? 1 : npes;
    struct isomem_gemm part = *gemm;
    bool has_workspace = true;
    part.m = patch.rows * npes / products, part.n = patch.columns;
    part.b = gemm->k ? (const uint16_t *)gemm->b + patch.column * gemm->options.ldb : NULL;
    part.options.bias = gemm->options.bias ? (const uint16_t *)gemm->options.bias + patch.column : NULL;
    part.options.ldc = patch.pitch;
    part.forgoes_workspace = isomem_gpu_spans(gemm->request.team);
    int code = SHMEMX_SUCCESS;
    for (size_t rank = 0; rank < products && !code; rank++) {
        part.a = gemm->k ? (const uint16_t *)gemm->a + (rank * gemm->part_rows + patch.row) * gemm->options.lda : NULL;
        part.request.dest = patch.terms + rank * patch.rows * patch.pitch * ELEMENT_BYTES;
        code = multiply(&part, &has_workspace);
    }
    return code;
}

/* An empty patch opens the call and takes the workspace. Once it has ended, no peer still reads this PE's scratch. */
static int sum_patch(const struct isomem_gemm *gemm, shmemx_gemm_path_t path, struct patch patch,
                     bool frees_workspace) {
    const struct isomem_signature signature = isomem_gemm_signature(gemm, path);
    struct isomem_request request = gemm->request;
    request.part_of = &signature;
    request.dest = patch.rows ? (uint16_t *)request.dest + patch.row * gemm->options.ldc + patch.column : NULL;
    request.src = patch.terms;
    request.nelems = (size_t)patch.rows * patch.pitch;
    request.bytes = request.nelems * ELEMENT_BYTES;
    if (isomem_gpu_spans(request.team)) {
        request.rows.columns = request.rows.src_pitch = patch.columns;
        request.rows.dest_pitch = gemm->options.ldc;
        const int code = isomem_gpu_reduce_scatter(&request, NULL);
        return code ? code : !patch.rows ? isomem_take_workspace(gemm) : free_workspace(gemm, frees_workspace, code);
    }
    struct isomem_plan plan;
    request.frees_workspace = frees_workspace;
    const int code = isomem_plan_start(&plan, &request);
    if (code)
        return code;
    struct isomem_scatter_arguments arguments = {
        .out = {.c = request.dest, .ldc = gemm->options.ldc, .m = patch.rows, .n = patch.columns},
        .terms = patch.terms + request.bytes * (size_t)request.team->my_rank,
        .how = plan.how,
        .takes_workspace = !patch.rows};
    plan.kernel = isomem_kernel_of_width(kernel_gemm_scatter, plan.width);
    isomem_plan_bulk_grid(&plan, request.bytes / 16, plan.width ? ISOMEM_BULK_THREADS : SHMEMX_MAX_THREADS);
    return isomem_plan_launch(&plan, gemm->collective, 0, &arguments.launch, &arguments, NULL);
}

static int multiply_and_scatter(const struct isomem_gemm *gemm, shmemx_gemm_path_t path) {
    const struct patch most = largest_patch(gemm);
    int code = sum_patch(gemm, path, (struct patch){.terms = most.terms}, false);
    if (code || !gemm->m || !gemm->n)
        return free_workspace(gemm, !code, code);
    struct patch patch = most;
    for (patch.column = 0; patch.column < gemm->n && !code; patch.column += patch.columns)
        for (patch.row = 0; patch.row < gemm->part_rows && !code; patch.row += patch.rows) {
            patch.rows = (uint32_t)isomem_smaller(most.rows, gemm->part_rows - patch.row);
            patch.columns = (uint32_t)isomem_smaller(most.columns, gemm->n - patch.column);
            patch.pitch =
                (uint32_t)isomem_round_up(patch.columns, isomem_gpu_spans(gemm->request.team) ? 1 : ISOMEM_CHUNK);
            const bool is_last = patch.row + patch.rows == gemm->part_rows && patch.column + patch.columns == gemm->n;
            if (!(code = multiply_patch(gemm, patch)))
                code = sum_patch(gemm, path, patch, is_last);
        }
    return isomem_free_on_failure(gemm, true, code);
}

int isomem_gemm_run_general(const struct isomem_gemm *gemm, shmemx_gemm_path_t path) {
    if (isomem_gemm_gathers(gemm))
        return gather_and_multiply(gemm, path);
    if (gemm->request.team->size == 1)
        return only_multiply(gemm);
    return isomem_gemm_scatters(gemm) ? multiply_and_scatter(gemm, path) : multiply_and_allreduce(gemm, path);
}
