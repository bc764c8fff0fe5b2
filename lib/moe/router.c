/* The life of a router, and the checks that its calls share between the CPU and the GPU. */
#include "moe.h"

#include "core/tagged.h"
#include "gpu/feature.h"
#include "team/round.h"
#include <pthread.h>
#include <stdlib.h>

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT

enum { HOST_ALIGNMENT = 256 };

static struct shmemx_moe *routers; /* the newest first */
static pthread_mutex_t routers_lock = PTHREAD_MUTEX_INITIALIZER;

static void enlist(struct shmemx_moe *moe) {
    pthread_mutex_lock(&routers_lock);
    const struct shmemx_moe *newest = routers;
    while (newest && newest->team != moe->team)
        newest = newest->next;
    moe->number = newest ? newest->number + 1 : 1;
    moe->next = routers;
    routers = moe;
    pthread_mutex_unlock(&routers_lock);
}

/* Releases the host's part of one router of a team, or with null of all of them. */
static void release(const struct isomem_team *team, const struct shmemx_moe *only) {
    pthread_mutex_lock(&routers_lock);
    for (struct shmemx_moe **link = &routers; *link;) {
        struct shmemx_moe *moe = *link;
        if (moe->team != team || (only && moe != only)) {
            link = &moe->next;
            continue;
        }
        *link = moe->next;
        if (moe->config.on_host)
            free(moe->memory);
        free(moe);
    }
    pthread_mutex_unlock(&routers_lock);
}

/* Their GPU memory goes with the team's. */
static void release_all(const struct isomem_team *team) { release(team, NULL); }

const struct isomem_feature isomem_moe_feature = {.open = isomem_moe_open_faults, .leave_team = release_all};

int isomem_moe_check_live(const char *call, const struct shmemx_moe *moe) {
    pthread_mutex_lock(&routers_lock);
    const struct shmemx_moe *live = routers;
    while (live && live != moe)
        live = live->next;
    pthread_mutex_unlock(&routers_lock);
    return live ? SHMEMX_SUCCESS
                : isomem_fail(INVALID, call,
                              "moe is %p, which is no router, or one that has been destroyed, or whose team has",
                              (const void *)moe);
}

static int allocate_on_host(const char *call, struct shmemx_moe *moe) {
    size_t zeroed = 0;
    int code = SHMEMX_SUCCESS;
    moe->bytes = isomem_moe_lay_out(moe, &zeroed);
    moe->memory = aligned_alloc(HOST_ALIGNMENT, moe->bytes);
    if (moe->memory)
        memset(moe->memory, 0, zeroed);
    else
        code = isomem_fail(SHMEMX_ERROR_OUT_OF_MEMORY, call,
                           "no room for %zu bytes of host memory; lower config.max_tokens or set config.max_rows",
                           moe->bytes);
    isomem_moe_lay_out(moe, &zeroed);
    if ((code = isomem_team_agree(moe->team, call, code)))
        free(moe->memory);
    return code;
}

static void describe_buffers(const struct shmemx_moe *moe, shmemx_moe_buffers_t *buffers) {
    const struct isomem_moe_view *view = &moe->view;
    const shmemx_moe_buffers_t ours = {
        .size = buffers->size,
        .rows = view->rows,
        .scales = view->scales,
        .counts = view->counts,
        .offsets = view->offsets,
        .max_rows = view->max_rows,
        .bytes = moe->bytes,
        .first_expert = (int)view->first_expert,
        .local_experts = (int)view->local_experts,
    };
    memcpy(buffers, &ours, ours.size < sizeof ours ? ours.size : sizeof ours);
}

static int check_creation(const char *call, struct shmemx_moe *moe, const shmemx_moe_config_t *config,
                          const shmemx_moe_t *result, const shmemx_moe_buffers_t *buffers) {
    shmemx_moe_buffers_t checked;
    if (!config || !result || !buffers)
        return isomem_fail(INVALID, call, "%s is null", !config ? "config" : !result ? "moe" : "buffers");
    const int code = isomem_read_tagged(call, "buffers", buffers, &checked, sizeof checked);
    return code ? code : isomem_moe_configure(call, moe, config);
}

int shmemx_moe_create(shmem_team_t team, const shmemx_moe_config_t *config, shmemx_moe_t *result,
                      shmemx_moe_buffers_t *buffers) {
    const char *call = __func__;
    struct isomem_team *members = NULL;
    if (result)
        *result = NULL;
    int code = isomem_team_find(call, team, &members);
    if (code || (code = isomem_team_check(members)))
        return code;
    struct shmemx_moe *moe = calloc(1, sizeof *moe);
    if (!moe)
        return isomem_team_agree(members, call, isomem_fail_errno(call, "calloc"));
    moe->team = members;
    if ((code = isomem_team_agree(members, call, check_creation(call, moe, config, result, buffers))) ||
        (code = isomem_moe_compare_configs(call, moe)) ||
        (code = moe->config.on_host ? allocate_on_host(call, moe) : isomem_moe_gpu_allocate(call, moe)) || !result ||
        !buffers) {
        free(moe);
        return code;
    }
    enlist(moe);
    describe_buffers(moe, buffers);
    *result = moe;
    return SHMEMX_SUCCESS;
}

int shmemx_moe_destroy(shmemx_moe_t moe) {
    if (!moe)
        return SHMEMX_SUCCESS;
    int code = isomem_moe_check_live(__func__, moe);
    if (code)
        return code;
    if (!moe->config.on_host)
        code = isomem_gpu_free(moe->team->job->gpu_heap, __func__, moe->memory);
    else if (!isomem_team_check(moe->team))
        code = isomem_round_meet(moe->team, &ISOMEM_HOST_SIGNATURE(__func__, MOE_DESTROY, .count = moe->number));
    release(moe->team, moe);
    return code;
}

int isomem_moe_start(struct isomem_request *request, const char *call, const struct shmemx_moe *moe, bool routed,
                     size_t ntokens, cudaStream_t stream) {
    int code = isomem_moe_check_live(call, moe);
    if (code || (code = isomem_request_start(request, call, moe->team->handle, stream, NULL)))
        return code;
    if (routed != moe->config.routed)
        return isomem_fail(INVALID, call, "the router was made with config.routed = %d, and this call needs %d",
                           moe->config.routed, routed);
    if ((stream == SHMEMX_STREAM_HOST) != moe->config.on_host)
        return isomem_fail(INVALID, call, "the router was made with config.on_host = %d, so stream must %sbe %s",
                           moe->config.on_host, moe->config.on_host ? "" : "not ", "SHMEMX_STREAM_HOST");
    if (!moe->config.on_host && (code = isomem_require_scratch(moe->team, call)))
        return code;
    if (ntokens > moe->view.max_tokens)
        return isomem_fail(INVALID, call, "ntokens is %zu, allowed 0..%d (config.max_tokens)", ntokens,
                           moe->config.max_tokens);
    return SHMEMX_SUCCESS;
}

int isomem_moe_check_array(const struct isomem_request *request, const struct shmemx_moe *moe, const char *name,
                           const void *address, size_t count, shmemx_dtype_t dtype, bool may_be_ours) {
    const size_t element = shmemx_dtype_size(dtype), bytes = count * element;
    const int code = isomem_request_check_buffer(request, name, address, bytes, element, NULL);
    if (code)
        return code;
    const bool in_rows = address == moe->view.rows && bytes <= (size_t)moe->view.max_rows * moe->view.token_bytes;
    if (isomem_overlap(address, bytes, moe->memory, moe->bytes) && !(may_be_ours && in_rows))
        return isomem_fail(INVALID, request->call, "%s (%p, %zu bytes) overlaps the router's buffers%s", name, address,
                           bytes, may_be_ours ? "; allowed the start of its rows, if tokens have 16 bits" : "");
    return SHMEMX_SUCCESS;
}

int shmemx_moe_dispatch(shmemx_moe_t moe, const void *tokens, const float *scales, const void *expert_ids,
                        const float *weights, size_t ntokens, cudaStream_t stream) {
    struct isomem_request request;
    int code = isomem_moe_start(&request, __func__, moe, false, ntokens, stream);
    if (code)
        return code;
    const struct isomem_moe_view *view = &moe->view;
    const size_t slots = ntokens * view->top_k;
    if (scales && !view->scale_count)
        return isomem_fail(INVALID, __func__, "scales is %p, allowed only null while config.scales is 0",
                           (const void *)scales);
    if ((code = isomem_moe_check_array(&request, moe, "tokens", tokens, ntokens * view->hidden, moe->config.token_dtype,
                                       false)) ||
        (code = isomem_moe_check_array(&request, moe, "scales", scales, ntokens * view->scale_count, SHMEMX_FLOAT32,
                                       false)) ||
        (code = isomem_moe_check_array(&request, moe, "expert_ids", expert_ids, slots, moe->config.id_dtype, false)) ||
        (code = isomem_moe_check_array(&request, moe, "weights", weights, weights ? slots : 0, SHMEMX_FLOAT32, false)))
        return code;
    const struct isomem_moe_batch batch = {tokens, scales, expert_ids, weights, (uint32_t)ntokens};
    return moe->config.on_host ? isomem_moe_host_dispatch(__func__, moe, batch)
                               : isomem_moe_gpu_dispatch(__func__, moe, batch, stream);
}

int shmemx_moe_combine(shmemx_moe_t moe, void *dest, const void *expert_rows, size_t ntokens, cudaStream_t stream) {
    struct isomem_request request;
    int code = isomem_moe_start(&request, __func__, moe, false, ntokens, stream);
    if (code)
        return code;
    const shmemx_moe_config_t *config = &moe->config;
    const size_t sums = ntokens * moe->view.hidden, terms = (size_t)moe->view.max_rows * moe->view.hidden;
    if ((code = isomem_moe_check_array(&request, moe, "dest", dest, sums, config->sum_dtype, false)) ||
        (code = isomem_moe_check_array(&request, moe, "expert_rows", expert_rows, terms, config->expert_dtype, true)))
        return code;
    if (isomem_overlap(dest, sums * shmemx_dtype_size(config->sum_dtype), expert_rows,
                       terms * shmemx_dtype_size(config->expert_dtype)))
        return isomem_fail(INVALID, __func__, "dest (%p) and expert_rows (%p) overlap", dest, expert_rows);
    const struct isomem_moe_results results = {dest, expert_rows, (uint32_t)ntokens, false};
    return config->on_host ? isomem_moe_host_combine(__func__, moe, results)
                           : isomem_moe_gpu_combine(__func__, moe, results, stream);
}
