/* A router on the GPU: its memory, and the launches of kernels.cu. */
#include "moe.h"

#include "arguments.h"
#include "core/error.h"
#include "gpu/buffer.h"
#include "gpu/launch/enqueue.h"
#include <shmem/runtime.h>
#include <stdio.h>

ISOMEM_USE_KERNEL(moe, moe_dispatch);
ISOMEM_USE_KERNEL(moe, moe_dispatch_ragged);
ISOMEM_USE_KERNEL(moe, moe_combine);
ISOMEM_USE_KERNEL(moe, moe_combine_ragged);
ISOMEM_USE_KERNEL(moe, moe_combine_wide);
ISOMEM_USE_KERNEL(moe, moe_combine_wide_ragged);
ISOMEM_USE_KERNEL(moe, moe_route);

/* For calls that follow a routing: kernel_NAME[whether it is the ragged one]. */
#define USE_KERNELS(name)                                                                                              \
    static cu_function kernel_##name[2];                                                                               \
    ISOMEM_ADD_KERNEL(moe, moe_##name, &kernel_##name[0], 1);                                                          \
    ISOMEM_ADD_KERNEL(moe, moe_##name##_ragged, &kernel_##name[1], 1)
USE_KERNELS(copy);
USE_KERNELS(cast);
USE_KERNELS(sum_halves);
USE_KERNELS(sum_floats);
USE_KERNELS(backward_bf16);
USE_KERNELS(backward_f16);
USE_KERNELS(backward_f32);

static int choose_grid(const char *call, struct shmemx_moe *moe) {
    enum { WARP = 32 };
    shmemx_moe_config_t *config = &moe->config;
    const int code = isomem_require_scratch(moe->team, call);
    if (code)
        return code;
    const int budget = moe->team->gpu->sharing.max_blocks;
    if (config->blocks > budget)
        return isomem_fail(
            SHMEMX_ERROR_INVALID_ARGUMENT, call,
            "config.blocks is %d, allowed 0..%d: SHMEMX_MAX_SMS, or less on a GPU that PEs of the team share",
            config->blocks, budget);
    if (config->threads == WARP || config->threads % WARP)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call,
                           "config.threads is %d, allowed 0 or a multiple of %d from %d to %d", config->threads, WARP,
                           2 * WARP, SHMEMX_MAX_THREADS);
    config->blocks = config->blocks ? config->blocks : budget;
    /* On a shared GPU, blocks of half an SM were a fifth faster at 128 tokens. */
    config->threads = config->threads ? config->threads : moe->team->gpu->sharing.resident_threads;
    return SHMEMX_SUCCESS;
}

int isomem_moe_gpu_allocate(const char *call, struct shmemx_moe *moe) {
    size_t zeroed = 0;
    int code = choose_grid(call, moe);
    if (code)
        return code;
    moe->bytes = isomem_moe_lay_out(moe, &zeroed);
    moe->memory = isomem_gpu_allocate(call, moe->team, moe->bytes, ISOMEM_GPU_ALIGNMENT, false);
    if (!moe->memory) {
        char cause[ISOMEM_MESSAGE_BYTES];
        snprintf(cause, sizeof cause, "%s", shmemx_last_error());
        code = isomem_team_check(moe->team);
        return code ? code
                    : isomem_fail(SHMEMX_ERROR_OUT_OF_MEMORY, call,
                                  "no room for %zu bytes; lower config.max_tokens or set config.max_rows (%s)",
                                  moe->bytes, cause);
    }
    isomem_moe_lay_out(moe, &zeroed);
    cu_context previous = isomem_device_enter();
    code = isomem_device_zero(call, moe->memory, zeroed);
    if (!code && isomem_moe_spans(moe))
        code = isomem_moe_locate_ranks(call, moe);
    code = isomem_team_agree(moe->team, call, code);
    isomem_device_leave(previous);
    if (code)
        isomem_gpu_free(moe->team->job->gpu_heap, call, moe->memory);
    return code;
}

/* The PEs compared their configurations when they made the router, so its number stands for all of that. */
static struct isomem_launch launch_of(const struct shmemx_moe *moe, struct isomem_signature signature) {
    signature.blocks = (uint16_t)moe->config.blocks, signature.threads = (uint16_t)moe->config.threads;
    signature.count = moe->number;
    return (struct isomem_launch){.parts = 1, .signature = signature};
}

int isomem_moe_gpu_dispatch(const char *call, struct shmemx_moe *moe, struct isomem_moe_batch batch,
                            cudaStream_t stream) {
    const struct isomem_signature signature = {.collective = ISOMEM_COLLECTIVE_MOE_DISPATCH};
    if (isomem_moe_spans(moe)) {
        const struct isomem_moe_view *view = &moe->view;
        const struct isomem_moe_routed routed = {.routing = moe->network.routing,
                                                 .ids = batch.ids,
                                                 .counts = view->counts,
                                                 .offsets = view->offsets,
                                                 .tokens = batch.tokens,
                                                 .rows = view->rows,
                                                 .token_scales = batch.scales,
                                                 .weights = batch.weights,
                                                 .row_scales = view->scales,
                                                 .token_count = batch.count,
                                                 .row_count = view->max_rows};
        return isomem_moe_remote(call, moe, &routed, signature, stream);
    }
    struct isomem_dispatch_arguments arguments = {batch, moe->view, launch_of(moe, signature)};
    const bool ragged = ((uintptr_t)batch.tokens | moe->view.token_bytes) % 16;
    return isomem_enqueue(call, moe->team, stream, ragged ? kernel_moe_dispatch_ragged : kernel_moe_dispatch,
                          &arguments.launch, &arguments);
}

int isomem_moe_gpu_combine(const char *call, struct shmemx_moe *moe, struct isomem_moe_results results,
                           cudaStream_t stream) {
    struct isomem_buffer_kind rows;
    const int code = isomem_check_buffer(call, moe->team, stream,
                                         (struct isomem_buffer){"expert_rows", results.rows, 1, 1, NULL}, &rows);
    if (code)
        return code;
    results.symmetric = rows.offset != ISOMEM_NOT_SYMMETRIC;
    const struct isomem_signature signature = {.collective = ISOMEM_COLLECTIVE_MOE_COMBINE, .src = rows.offset};
    if (isomem_moe_spans(moe)) {
        const struct isomem_moe_routed routed = {.routing = moe->network.routing,
                                                 .results = results.rows,
                                                 .sums = results.dest,
                                                 .token_count = results.count,
                                                 .dtype = (uint8_t)moe->config.expert_dtype};
        return isomem_moe_remote(call, moe, &routed, signature, stream);
    }
    struct isomem_combine_arguments arguments = {results, moe->view, launch_of(moe, signature)};
    const bool ragged = ((uintptr_t)results.dest | (uintptr_t)results.rows | 2UL * moe->view.hidden) % 16;
    cu_function kernel = ragged ? kernel_moe_combine_ragged : kernel_moe_combine;
    if (moe->config.sum_dtype == SHMEMX_FLOAT32)
        kernel = ragged ? kernel_moe_combine_wide_ragged : kernel_moe_combine_wide;
    return isomem_enqueue(call, moe->team, stream, kernel, &arguments.launch, &arguments);
}

static const cu_function *kernels_that_follow(const struct isomem_moe_routed *routed) {
    if (routed->collective == ISOMEM_COLLECTIVE_MOE_DISPATCH_ROUTED)
        return routed->casts ? kernel_cast : kernel_copy;
    if (routed->collective == ISOMEM_COLLECTIVE_MOE_COMBINE_ROUTED)
        return routed->dtype == SHMEMX_FLOAT32 ? kernel_sum_floats : kernel_sum_halves;
    return routed->dtype == SHMEMX_FLOAT32    ? kernel_backward_f32
           : routed->dtype == SHMEMX_BFLOAT16 ? kernel_backward_bf16
                                              : kernel_backward_f16;
}

int isomem_moe_gpu_routed(const char *call, struct shmemx_moe *moe, const struct isomem_moe_routed *routed,
                          cudaStream_t stream) {
    if (isomem_moe_spans(moe))
        return isomem_moe_remote(call, moe, routed, isomem_moe_signature_of(moe, routed), stream);
    struct isomem_routed_arguments arguments = {*routed, moe->staging, isomem_moe_view_for(moe, routed),
                                                launch_of(moe, isomem_moe_signature_of(moe, routed))};
    const bool ragged = isomem_moe_is_ragged(routed, arguments.moe.token_bytes);
    cu_function kernel =
        routed->collective == ISOMEM_COLLECTIVE_MOE_ROUTE ? kernel_moe_route : kernels_that_follow(routed)[ragged];
    return isomem_enqueue(call, moe->team, stream, kernel, &arguments.launch, &arguments);
}
