/* cuBLASLt, opened by the first call that needs it: that takes too long to do for every program that attaches a GPU. */
#include "arguments.h"
#include "core/error.h"
#include "core/settings.h"
#include "gemm/gemm.h"
#include <dlfcn.h>
#include <string.h>

ISOMEM_USE_KERNEL(gemm, gemm_bias);
ISOMEM_USE_KERNEL(gemm, gemm_workspace);

/* From cublasLt.h, so that the library builds the same without it. */
enum {
    LT_OK = 0,
    LT_NOT_SUPPORTED = 15,
    LT_FLOAT32 = 0,
    LT_FLOAT16 = 2,
    LT_BFLOAT16 = 14,
    LT_COMPUTE_FLOAT32 = 68,
    LT_TRANSPOSE = 1,
    LT_EPILOGUE_BIAS = 4,
    LT_OPERATION_TRANSPOSE_A = 3,
    LT_OPERATION_EPILOGUE = 7,
    LT_OPERATION_BIAS = 8,
    LT_PREFER_WORKSPACE = 1,
    LT_PREFER_REDUCTIONS = 3,
    LT_REDUCE_IN_COMPUTE_TYPE = 2,
    LT_PREFER_ALIGNMENT_A = 5, /* then B, C and D */
};

struct lt_choice {
    uint64_t algorithm[8];
    size_t workspace;
    int state;
    float waves;
    int reserved[4];
};

#define LT_CALLS(X)                                                                                                    \
    X(Create, (void **handle))                                                                                         \
    X(MatmulDescCreate, (void **operation, int compute_type, int scale_type))                                          \
    X(MatmulDescDestroy, (void *operation))                                                                            \
    X(MatmulDescSetAttribute, (void *operation, int attribute, const void *value, size_t bytes))                       \
    X(MatrixLayoutCreate, (void **layout, int type, uint64_t rows, uint64_t columns, int64_t stride))                  \
    X(MatrixLayoutDestroy, (void *layout))                                                                             \
    X(MatmulPreferenceCreate, (void **preference))                                                                     \
    X(MatmulPreferenceDestroy, (void *preference))                                                                     \
    X(MatmulPreferenceSetAttribute, (void *preference, int attribute, const void *value, size_t bytes))                \
    X(MatmulAlgoGetHeuristic, (void *handle, void *operation, void *a, void *b, void *c, void *d, void *preference,    \
                               int wanted, struct lt_choice *choices, int *found))                                     \
    X(Matmul, (void *handle, void *operation, const void *alpha, const void *a, void *a_layout, const void *b,         \
               void *b_layout, const void *beta, const void *c, void *c_layout, void *d, void *d_layout,               \
               const void *algorithm, void *workspace, size_t workspace_bytes, cudaStream_t stream))

static struct {
#define LT_FIELD(name, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    LT_CALLS(LT_FIELD)
    void *library, *handle;
    uint64_t context; /* the id of the one that the handle is for */
    bool tried;
    char obstacle[256]; /* why it cannot be used, or empty */
} lt;
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

/* A copy that the program has loaded comes first. Never closed: graphs may hold its kernels. */
static void *find_library(void) {
    static const char *const names[] = {"libcublasLt.so.13", "libcublasLt.so.12"};
    if (strcmp(isomem_settings.cublaslt, "auto") != 0)
        return dlopen(isomem_settings.cublaslt, RTLD_LAZY | RTLD_LOCAL);
    void *library = NULL;
    for (int i = 0; i < 4 && !library; i++)
        library = dlopen(names[i % 2], RTLD_LAZY | RTLD_LOCAL | (i < 2 ? RTLD_NOLOAD : 0));
    return library;
}

static void open_library(void) {
    lt.tried = true;
    lt.obstacle[0] = '\0';
    if (!strcmp(isomem_settings.cublaslt, "none")) {
        snprintf(lt.obstacle, sizeof lt.obstacle, "it is turned off");
        return;
    }
    void *library = find_library(), *function = library;
#define LT_FIND(name, parameters)                                                                                      \
    function = function ? dlsym(library, "cublasLt" #name) : NULL;                                                     \
    memcpy(&lt.name, &function, sizeof function);
    LT_CALLS(LT_FIND)
    const bool has_handle = lt.handle && lt.library == library && lt.context == isomem_device.context_id;
    const int status = function && !has_handle ? lt.Create(&lt.handle) : LT_OK;
    if (function)
        lt.library = library, lt.context = isomem_device.context_id;
    if (!function)
        snprintf(lt.obstacle, sizeof lt.obstacle, "%s", dlerror());
    if (status != LT_OK) {
        snprintf(lt.obstacle, sizeof lt.obstacle, "cublasLtCreate failed with status %d", status);
        lt.handle = NULL;
    }
    if (!lt.obstacle[0])
        isomem_blas_workspace_open();
}

/* The handle is never destroyed: a job may be finalized at exit, after cuBLASLt's own destructors have run. */
void isomem_blas_close(void) {
    lt.tried = false;
    isomem_blas_workspace_close();
}

/* cuBLASLt is column-major: its A is our b, transposed, and its B is our a. */
struct product {
    void *operation, *preference, *layouts[3];
};

static uint32_t alignment_of(const void *address, const void *other) {
    const uintptr_t bits = (uintptr_t)address | (uintptr_t)other | 256;
    return (uint32_t)(bits & (0 - bits));
}

/* For other layouts cuBLASLt may round the product before it adds the bias. There c starts as the bias instead. */
static bool has_bias_epilogue(const struct isomem_gemm *gemm) {
    const shmemx_gemm_options_t *options = &gemm->options;
    const uintptr_t addresses =
        (uintptr_t)gemm->a | (uintptr_t)gemm->b | (uintptr_t)gemm->request.dest | (uintptr_t)options->bias;
    return options->bias &&
           (addresses / 2 | options->lda | options->ldb | options->ldc | gemm->n | gemm->k) % ISOMEM_CHUNK == 0;
}

int isomem_fill_with_bias(const struct isomem_gemm *gemm) {
    const struct isomem_bias_arguments arguments = {gemm->request.dest,
                                                    gemm->options.bias,
                                                    &gemm->request.team->gpu->view.counters->failure,
                                                    gemm->options.ldc,
                                                    gemm->m,
                                                    gemm->n};
    const struct isomem_grid grid = {.blocks = gemm->blocks, .threads = ISOMEM_STRIDED_THREADS};
    cu_context previous = isomem_device_enter();
    const int code = isomem_kernel_launch(gemm->request.call, kernel_gemm_bias, grid, gemm->request.stream, &arguments);
    isomem_device_leave(previous);
    return code;
}

static int describe(const struct isomem_gemm *gemm, uint64_t workspace, struct product *product) {
    const shmemx_gemm_options_t *options = &gemm->options;
    const int type = gemm->request.dtype == SHMEMX_FLOAT16 ? LT_FLOAT16 : LT_BFLOAT16;
    const uint32_t transpose = LT_TRANSPOSE, epilogue = LT_EPILOGUE_BIAS, reductions = LT_REDUCE_IN_COMPUTE_TYPE;
    const uint32_t of_c = alignment_of(gemm->request.dest, options->bias);
    const uint32_t alignments[] = {alignment_of(gemm->b, NULL), alignment_of(gemm->a, NULL), of_c, of_c};
    int status = lt.MatmulDescCreate(&product->operation, LT_COMPUTE_FLOAT32, LT_FLOAT32);
    if (status || (status = lt.MatmulPreferenceCreate(&product->preference)) ||
        (status = lt.MatrixLayoutCreate(&product->layouts[0], type, gemm->k, gemm->n, (int64_t)options->ldb)) ||
        (status = lt.MatrixLayoutCreate(&product->layouts[1], type, gemm->k, gemm->m, (int64_t)options->lda)) ||
        (status = lt.MatrixLayoutCreate(&product->layouts[2], type, gemm->n, gemm->m, (int64_t)options->ldc)) ||
        (status =
             lt.MatmulDescSetAttribute(product->operation, LT_OPERATION_TRANSPOSE_A, &transpose, sizeof transpose)))
        return status;
    /* The other ways to split k round partial sums to the output's type. */
    status = lt.MatmulPreferenceSetAttribute(product->preference, LT_PREFER_REDUCTIONS, &reductions, sizeof reductions);
    if (!status)
        status =
            lt.MatmulPreferenceSetAttribute(product->preference, LT_PREFER_WORKSPACE, &workspace, sizeof workspace);
    for (int i = 0; i < 4 && !status; i++)
        status = lt.MatmulPreferenceSetAttribute(product->preference, LT_PREFER_ALIGNMENT_A + i, &alignments[i],
                                                 sizeof *alignments);
    if (status || !has_bias_epilogue(gemm) ||
        (status = lt.MatmulDescSetAttribute(product->operation, LT_OPERATION_EPILOGUE, &epilogue, sizeof epilogue)))
        return status;
    return lt.MatmulDescSetAttribute(product->operation, LT_OPERATION_BIAS, &options->bias, sizeof options->bias);
}

static int guard_workspace(const struct isomem_gemm *gemm, bool frees) {
    const struct isomem_request *request = &gemm->request;
    struct isomem_launch launch = {.frees_workspace = frees, .signature = {.blocks = 1, .threads = 1}};
    return isomem_enqueue(request->call, request->team, request->stream, kernel_gemm_workspace, &launch, &launch);
}

int isomem_take_workspace(const struct isomem_gemm *gemm) { return guard_workspace(gemm, false); }
int isomem_free_workspace(const struct isomem_gemm *gemm) { return guard_workspace(gemm, true); }

static int multiply(const struct isomem_gemm *gemm, bool *has_workspace) {
    const struct isomem_blas_workspace workspace =
        gemm->forgoes_workspace ? (struct isomem_blas_workspace){0} : isomem_blas_workspace_of(gemm->request.team->gpu);
    const bool adds_to_c = gemm->options.bias && !has_bias_epilogue(gemm);
    const float one = 1, of_c = adds_to_c ? 1 : 0;
    struct product product = {0};
    struct lt_choice choice;
    void **layouts = product.layouts, *c = gemm->request.dest;
    int found = 0, code = SHMEMX_SUCCESS, status = describe(gemm, workspace.bytes, &product);
    if (!status)
        status = lt.MatmulAlgoGetHeuristic(lt.handle, product.operation, layouts[0], layouts[1], layouts[2], layouts[2],
                                           product.preference, 1, &choice, &found);
    if (!status && !found)
        status = LT_NOT_SUPPORTED;
    if (!status && adds_to_c)
        code = isomem_fill_with_bias(gemm);
    if (!status && !code && choice.workspace && !*has_workspace)
        *has_workspace = !(code = isomem_take_workspace(gemm));
    if (!status && !code)
        status = lt.Matmul(lt.handle, product.operation, &one, gemm->b, layouts[0], gemm->a, layouts[1], &of_c, c,
                           layouts[2], c, layouts[2], choice.algorithm, choice.workspace ? workspace.address : NULL,
                           choice.workspace ? workspace.bytes : 0, gemm->request.stream);
    for (int i = 0; i < 3 && layouts[i]; i++)
        lt.MatrixLayoutDestroy(layouts[i]);
    if (product.preference)
        lt.MatmulPreferenceDestroy(product.preference);
    if (product.operation)
        lt.MatmulDescDestroy(product.operation);
    if (status == LT_OK)
        return code;
    return isomem_fail(status == LT_NOT_SUPPORTED ? SHMEMX_ERROR_UNSUPPORTED : SHMEMX_ERROR_CUDA, gemm->request.call,
                       "cuBLASLt failed with status %d at m %u, n %u, k %u", status, gemm->m, gemm->n, gemm->k);
}

static int open_and_multiply(const struct isomem_gemm *gemm, bool *has_workspace) {
    pthread_mutex_lock(&opening);
    if (!lt.tried)
        open_library();
    pthread_mutex_unlock(&opening);
    if (!lt.obstacle[0])
        return multiply(gemm, has_workspace);
    return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, gemm->request.call,
                       "this GPU needs cuBLASLt 12 or 13 (%s); SHMEMX_CUBLASLT can give its path", lt.obstacle);
}

int isomem_blas_multiply(const struct isomem_gemm *gemm, bool *has_workspace) {
    if (!isomem_blas_works(isomem_device.own))
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, gemm->request.call,
                           "cuBLASLt is not reliable under this MPS percentage; unset it, or build isomem for sm_90");
    /* Its first calls allocate, which a graph capture allows only to a thread in the relaxed mode. */
    int mode = CU_CAPTURE_MODE_RELAXED;
    cu_context previous = isomem_device_enter();
    int code = ISOMEM_CUDA(gemm->request.call, cuThreadExchangeStreamCaptureMode, &mode);
    if (!code) {
        code = open_and_multiply(gemm, has_workspace);
        isomem_cuda.cuThreadExchangeStreamCaptureMode(&mode);
    }
    isomem_device_leave(previous);
    return code;
}
