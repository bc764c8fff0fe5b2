/* The entry points of the sharded products, and their checks. */
#include "gemm/gemm.h"

#include "core/error.h"
#include "core/tagged.h"

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT

enum { ELEMENT_BYTES = 2, LARGEST = ISOMEM_GEMM_LARGEST };

const char *shmemx_gemm_path_name(shmemx_gemm_path_t path) {
    static const char *const names[] = {"auto", "fused", "thin", "general"};
    return (size_t)path < sizeof names / sizeof *names ? names[path] : NULL;
}

static int take_dimension(const char *call, const char *name, size_t value, int most, uint32_t *dimension) {
    *dimension = (uint32_t)value;
    return value > (size_t)most ? isomem_fail(INVALID, call, "%s is %zu, allowed 0..%d", name, value, most) : 0;
}

static int take_shape(struct isomem_gemm *gemm, size_t m, size_t n, size_t k) {
    const char *call = gemm->request.call;
    const bool is_whole = gemm->collective == ISOMEM_COLLECTIVE_GEMM_ALLREDUCE;
    const int parts = is_whole ? 1 : gemm->request.team->size;
    int code = take_dimension(call, is_whole ? "m" : "m_per_pe", m, LARGEST / parts, &gemm->part_rows);
    if (code || (code = take_dimension(call, "n", n, LARGEST, &gemm->n)))
        return code;
    gemm->m = gemm->part_rows * (uint32_t)parts;
    return take_dimension(call, "k", k, LARGEST, &gemm->k);
}

static int take_stride(const char *call, const char *name, size_t *stride, uint32_t columns) {
    if (!*stride)
        *stride = columns;
    if (*stride < columns || *stride > LARGEST)
        return isomem_fail(INVALID, call, "options.%s is %zu, allowed 0 or %u..%d", name, *stride, columns, LARGEST);
    return SHMEMX_SUCCESS;
}

static int take_options(struct isomem_gemm *gemm, const shmemx_gemm_options_t *given) {
    const char *call = gemm->request.call;
    shmemx_gemm_options_t *options = &gemm->options;
    int code = given ? isomem_read_tagged(call, "options", given, options, sizeof *options) : SHMEMX_SUCCESS;
    if (code || (code = take_stride(call, "lda", &options->lda, gemm->k)) ||
        (code = take_stride(call, "ldb", &options->ldb, gemm->k)) ||
        (code = take_stride(call, "ldc", &options->ldc, gemm->n)))
        return code;
    if (!shmemx_gemm_path_name(options->path))
        return isomem_fail(INVALID, call, "options.path is %d, allowed 0..%d", (int)options->path, SHMEMX_GEMM_GENERAL);
    if (isomem_gemm_gathers(gemm) && options->lda != gemm->k)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call,
                           "options.lda is %zu, allowed 0 or k (%u): rows with gaps are not gathered", options->lda,
                           gemm->k);
    if (gemm->request.team->my_rank != 0 && !isomem_gemm_gathers(gemm))
        options->bias = NULL;
    return SHMEMX_SUCCESS;
}

static int take_gpus(struct isomem_gemm *gemm) {
    const struct isomem_team *team = gemm->request.team;
    const int wanted = gemm->options.blocks;
    gemm->sharing = &team->gpu->sharing;
    gemm->limits = &team->gpu->profile.products;
    const int most = (int)isomem_clamp((uint64_t)gemm->sharing->sms, 1, ISOMEM_MAX_CHANNELS / 2);
    gemm->hopper = true;
    team->gpu->has_unseen_users = true; /* cuBLASLt's kernels */
    for (int rank = 0; rank < team->size; rank++)
        gemm->hopper &= team->job->gpus->pes[team->pes[rank]].wgmma;
    if (wanted < 0 || wanted > most)
        return isomem_fail(INVALID, gemm->request.call,
                           "options.blocks is %d, allowed 0..%d: the least share of a GPU in the team", wanted, most);
    gemm->blocks = wanted ? wanted : most;
    return SHMEMX_SUCCESS;
}

struct matrix {
    const char *name;
    const void *address;
    size_t rows, columns, stride;
};

static size_t bytes_of(struct matrix matrix) {
    return matrix.rows && matrix.columns ? ((matrix.rows - 1) * matrix.stride + matrix.columns) * ELEMENT_BYTES : 0;
}

/* Two blocks of columns of one wider matrix do not overlap, though their spans do. */
static bool overlap(struct matrix one, struct matrix other) {
    if (!isomem_overlap(one.address, bytes_of(one), other.address, bytes_of(other)))
        return false;
    if (one.stride != other.stride)
        return true;
    const ptrdiff_t apart = ((const char *)other.address - (const char *)one.address) / ELEMENT_BYTES;
    const size_t shift = (size_t)(apart % (ptrdiff_t)one.stride + (ptrdiff_t)one.stride) % one.stride;
    return shift < one.columns || shift + other.columns > one.stride;
}

static int check_matrix(const struct isomem_request *request, struct matrix matrix, struct isomem_buffer_kind *kind) {
    return isomem_request_check_buffer(request, matrix.name, matrix.address, bytes_of(matrix), ELEMENT_BYTES, kind);
}

static int check_apart(const struct isomem_gemm *gemm, struct matrix output, struct matrix other) {
    if (!overlap(output, other))
        return SHMEMX_SUCCESS;
    return isomem_fail(INVALID, gemm->request.call, "%s (%p, %zu bytes) and %s (%p, %zu bytes) overlap", output.name,
                       output.address, bytes_of(output), other.name, other.address, bytes_of(other));
}

/* `own` is the part that this PE gives. */
static int check_gather(struct isomem_gemm *gemm, struct matrix gathered, struct matrix own) {
    struct isomem_request *gather = &gemm->gather;
    *gather = gemm->request;
    gather->dest = (void *)gathered.address, gather->src = own.address;
    int code = isomem_request_set_move(gather, "m_per_pe times k", bytes_of(own), gather->team->size, 1);
    if (code || (code = check_matrix(gather, gathered, &gather->dest_kind)) ||
        (code = check_matrix(gather, own, &gather->src_kind)))
        return code;
    const bool in_place = gather->bytes && (uintptr_t)own.address - (uintptr_t)gathered.address ==
                                               gather->bytes * (size_t)gather->team->my_rank;
    gemm->gathers_in_place = in_place && isomem_is_symmetric(gather->dest_kind);
    return in_place ? SHMEMX_SUCCESS : check_apart(gemm, gathered, own);
}

static int check_matrices(struct isomem_gemm *gemm, const void *own_part) {
    const shmemx_gemm_options_t *options = &gemm->options;
    const bool gathers = isomem_gemm_gathers(gemm);
    const struct matrix c = {"c", gemm->request.dest, isomem_gemm_scatters(gemm) ? gemm->part_rows : gemm->m, gemm->n,
                             options->ldc};
    const struct matrix a = {gathers ? "gathered" : "a", gemm->a, gemm->m, gemm->k, options->lda};
    const struct matrix own = {"a", own_part, gathers ? gemm->part_rows : 0, gemm->k, gemm->k};
    const struct matrix inputs[] = {a,
                                    own,
                                    {"b", gemm->b, gemm->n, gemm->k, options->ldb},
                                    {"options.bias", options->bias, options->bias != NULL, gemm->n, gemm->n}};
    int code = check_matrix(&gemm->request, c, &gemm->c);
    if (gemm->collective != ISOMEM_COLLECTIVE_GEMM_ALLREDUCE)
        gemm->c = ISOMEM_ORDINARY; /* no peer touches it */
    gemm->request.dest_kind = gemm->request.src_kind = gemm->c;
    if (!code && gathers)
        code = check_gather(gemm, a, own);
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs && !code && bytes_of(c); i++)
        if (!(code = check_matrix(&gemm->request, inputs[i], NULL)) && !(code = check_apart(gemm, c, inputs[i])) &&
            gathers && i > 1)
            code = check_apart(gemm, a, inputs[i]);
    return code;
}

static int take_path(const struct isomem_gemm *gemm, shmemx_gemm_path_t *path) {
    *path = gemm->options.path == SHMEMX_GEMM_AUTO ? isomem_gemm_choose(gemm) : gemm->options.path;
    const char *obstacle = isomem_gemm_obstacle(gemm, *path);
    if (obstacle)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, gemm->request.call, "the path %s does not apply: %s",
                           shmemx_gemm_path_name(*path), obstacle);
    return SHMEMX_SUCCESS;
}

static int run(const struct isomem_gemm *gemm, shmemx_gemm_path_t path) {
    if (path == SHMEMX_GEMM_GENERAL || !gemm->m || !gemm->n || !gemm->k)
        return isomem_gemm_run_general(gemm, path);
    if (path == SHMEMX_GEMM_THIN)
        return isomem_gemm_run_thin(gemm);
    return isomem_gemm_gathers(gemm) ? isomem_gemm_run_gathering(gemm) : isomem_gemm_run_fused(gemm);
}

/* As the program gave them. */
struct operands {
    void *c, *gathered;
    const void *a, *b;
    size_t m, n, k;
    shmemx_dtype_t dtype;
};

static int product(const char *call, enum isomem_collective collective, shmem_team_t team, struct operands given,
                   cudaStream_t stream, const shmemx_gemm_options_t *options, shmemx_gemm_path_t *ran) {
    struct isomem_gemm gemm = {.collective = collective, .options = SHMEMX_GEMM_OPTIONS_INITIALIZER, .b = given.b};
    shmemx_gemm_path_t path = SHMEMX_GEMM_AUTO;
    int code = isomem_request_start(&gemm.request, call, team, stream, NULL);
    if (code || (code = take_shape(&gemm, given.m, given.n, given.k)) ||
        (code = isomem_request_set_reduction(&gemm.request, "m times n", (size_t)gemm.m * gemm.n, 1, given.dtype,
                                             SHMEMX_SUM)))
        return code;
    if (given.dtype != SHMEMX_FLOAT16 && given.dtype != SHMEMX_BFLOAT16)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "dtype is %s, allowed float16 or bfloat16",
                           shmemx_dtype_name(given.dtype));
    if (stream == SHMEMX_STREAM_HOST)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "stream is SHMEMX_STREAM_HOST, allowed a CUDA stream");
    gemm.request.src = gemm.request.dest = given.c;
    gemm.a = isomem_gemm_gathers(&gemm) ? given.gathered : given.a;
    if ((code = take_options(&gemm, options)) || (code = isomem_require_scratch(gemm.request.team, call)) ||
        (code = take_gpus(&gemm)) || (code = check_matrices(&gemm, given.a)) || (code = take_path(&gemm, &path)) ||
        (code = run(&gemm, path)))
        return code;
    if (ran)
        *ran = path;
    return SHMEMX_SUCCESS;
}

int shmemx_gemm_allreduce(shmem_team_t team, void *c, const void *a, const void *b, size_t m, size_t n, size_t k,
                          shmemx_dtype_t dtype, cudaStream_t stream) {
    return product(__func__, ISOMEM_COLLECTIVE_GEMM_ALLREDUCE, team, (struct operands){c, NULL, a, b, m, n, k, dtype},
                   stream, NULL, NULL);
}

int shmemx_gemm_allreduce_ex(shmem_team_t team, void *c, const void *a, const void *b, size_t m, size_t n, size_t k,
                             shmemx_dtype_t dtype, cudaStream_t stream, const shmemx_gemm_options_t *options,
                             shmemx_gemm_path_t *ran) {
    return product(__func__, ISOMEM_COLLECTIVE_GEMM_ALLREDUCE, team, (struct operands){c, NULL, a, b, m, n, k, dtype},
                   stream, options, ran);
}

int shmemx_allgather_gemm(shmem_team_t team, void *c, void *gathered, const void *a, const void *b, size_t m_per_pe,
                          size_t n, size_t k, shmemx_dtype_t dtype, cudaStream_t stream) {
    return product(__func__, ISOMEM_COLLECTIVE_ALLGATHER_GEMM, team,
                   (struct operands){c, gathered, a, b, m_per_pe, n, k, dtype}, stream, NULL, NULL);
}

int shmemx_allgather_gemm_ex(shmem_team_t team, void *c, void *gathered, const void *a, const void *b, size_t m_per_pe,
                             size_t n, size_t k, shmemx_dtype_t dtype, cudaStream_t stream,
                             const shmemx_gemm_options_t *options, shmemx_gemm_path_t *ran) {
    return product(__func__, ISOMEM_COLLECTIVE_ALLGATHER_GEMM, team,
                   (struct operands){c, gathered, a, b, m_per_pe, n, k, dtype}, stream, options, ran);
}

int shmemx_gemm_reduce_scatter(shmem_team_t team, void *c, const void *a, const void *b, size_t m_per_pe, size_t n,
                               size_t k, shmemx_dtype_t dtype, cudaStream_t stream) {
    return product(__func__, ISOMEM_COLLECTIVE_GEMM_REDUCE_SCATTER, team,
                   (struct operands){c, NULL, a, b, m_per_pe, n, k, dtype}, stream, NULL, NULL);
}

int shmemx_gemm_reduce_scatter_ex(shmem_team_t team, void *c, const void *a, const void *b, size_t m_per_pe, size_t n,
                                  size_t k, shmemx_dtype_t dtype, cudaStream_t stream,
                                  const shmemx_gemm_options_t *options, shmemx_gemm_path_t *ran) {
    return product(__func__, ISOMEM_COLLECTIVE_GEMM_REDUCE_SCATTER, team,
                   (struct operands){c, NULL, a, b, m_per_pe, n, k, dtype}, stream, options, ran);
}
