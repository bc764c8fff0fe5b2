/* A GPU router on a team that spans machines. The team's thread copies the inputs to a twin of the router in host
 * memory, runs the CPU's path on it, which gives the same bits, and copies the results back. */
#include "moe.h"

#include "core/error.h"
#include "remote/remote.h"
#include <stdlib.h>

enum { ROUTER, COUNT, TOKENS, SCALES, IDS, WEIGHTS, DEST = TOKENS, EXPERT_ROWS };

int isomem_moe_make_twin(const char *call, struct shmemx_moe *moe) {
    size_t zeroed = 0;
    struct shmemx_moe *twin = moe->twin = malloc(sizeof *twin);
    if (!twin)
        return isomem_fail_errno(call, "malloc");
    *twin = (struct shmemx_moe){.team = isomem_lane_of(moe->team, ISOMEM_LANE_GPU),
                                .config = moe->config,
                                .view = moe->view,
                                .staging = moe->staging};
    twin->config.on_host = true;
    twin->bytes = isomem_moe_lay_out(twin, &zeroed);
    twin->memory = calloc(1, twin->bytes);
    isomem_moe_lay_out(twin, &zeroed);
    return twin->memory ? SHMEMX_SUCCESS : isomem_fail_errno(call, "calloc");
}

void isomem_moe_free_twin(struct shmemx_moe *moe) {
    if (moe->twin)
        free(moe->twin->memory);
    free(moe->twin);
    moe->twin = NULL;
}

/* The rows of the latest dispatch, less the padding between experts. */
static int copy_rows(const struct shmemx_moe *twin, enum isomem_way way, char *to, const char *from, size_t each) {
    const struct isomem_moe_view *routing = &twin->view;
    int code = SHMEMX_SUCCESS;
    for (uint32_t first = 0, last = 0; first < routing->local_experts && each && !code; first = ++last) {
        while (last + 1 < routing->local_experts &&
               routing->offsets[last] + routing->counts[last] == routing->offsets[last + 1])
            last++;
        const size_t start = (size_t)routing->offsets[first] * each;
        const size_t end = (size_t)(routing->offsets[last] + routing->counts[last]) * each;
        code = isomem_remote_copy(twin->team, way, to + start, from + start, end - start);
    }
    return code;
}

static int dispatch(struct isomem_team *lane, const char *call, const struct isomem_remote_step *step) {
    const uint64_t *arguments = step->arguments;
    const struct shmemx_moe *moe = (const struct shmemx_moe *)isomem_pointer(arguments[ROUTER]);
    const struct isomem_moe_view *device = &moe->view, *host = &moe->twin->view;
    const size_t count = arguments[COUNT], slots = count * host->top_k, scale_bytes = host->scale_count * sizeof(float);
    const size_t bytes[] = {[TOKENS] = count * host->token_bytes,
                            [SCALES] = count * scale_bytes,
                            [IDS] = slots * shmemx_dtype_size(moe->config.id_dtype),
                            [WEIGHTS] = arguments[WEIGHTS] ? slots * sizeof(float) : 0};
    void *inputs[WEIGHTS + 1] = {0};
    int code = SHMEMX_SUCCESS;
    for (int index = TOKENS; index <= WEIGHTS && !code; index++)
        if (bytes[index])
            code = (inputs[index] = malloc(bytes[index]))
                       ? isomem_remote_copy(lane, ISOMEM_FROM_FOREIGN, inputs[index], isomem_pointer(arguments[index]),
                                            bytes[index])
                       : isomem_fail_errno(call, "malloc");
    const struct isomem_moe_batch batch = {inputs[TOKENS], inputs[SCALES], inputs[IDS], inputs[WEIGHTS],
                                           (uint32_t)count};
    if (!code)
        code = isomem_moe_host_dispatch(call, moe->twin, batch);
    for (int index = TOKENS; index <= WEIGHTS; index++)
        free(inputs[index]);
    if (code || (code = copy_rows(moe->twin, ISOMEM_TO_FOREIGN, device->rows, host->rows, host->token_bytes)) ||
        (code = copy_rows(moe->twin, ISOMEM_TO_FOREIGN, (char *)device->scales, (char *)host->scales, scale_bytes)) ||
        (code = isomem_remote_copy(lane, ISOMEM_TO_FOREIGN, device->counts, host->counts,
                                   host->local_experts * sizeof *host->counts)))
        return code;
    return isomem_remote_copy(lane, ISOMEM_TO_FOREIGN, device->offsets, host->offsets,
                              (host->local_experts + 1) * sizeof *host->offsets);
}

static int combine(struct isomem_team *lane, const char *call, const struct isomem_remote_step *step) {
    const uint64_t *arguments = step->arguments;
    const struct shmemx_moe *moe = (const struct shmemx_moe *)isomem_pointer(arguments[ROUTER]);
    const struct isomem_moe_view *host = &moe->twin->view;
    const size_t row_bytes = host->hidden * shmemx_dtype_size(moe->config.expert_dtype);
    const size_t dest_bytes = arguments[COUNT] * host->hidden * shmemx_dtype_size(moe->config.sum_dtype);
    char *dest = malloc(dest_bytes + (size_t)host->offsets[host->local_experts] * row_bytes + 1);
    if (!dest)
        return isomem_fail_errno(call, "malloc");
    const struct isomem_moe_results results = {dest, dest + dest_bytes, (uint32_t)arguments[COUNT], false};
    int code =
        copy_rows(moe->twin, ISOMEM_FROM_FOREIGN, dest + dest_bytes, isomem_pointer(arguments[EXPERT_ROWS]), row_bytes);
    if (!code && !(code = isomem_moe_host_combine(call, moe->twin, results)))
        code = isomem_remote_copy(lane, ISOMEM_TO_FOREIGN, isomem_pointer(arguments[DEST]), dest, dest_bytes);
    free(dest);
    return code;
}

int isomem_moe_remote_dispatch(const char *call, struct shmemx_moe *moe, struct isomem_moe_batch batch,
                               cudaStream_t stream) {
    const struct isomem_remote_step step = {
        .signature = {.collective = ISOMEM_COLLECTIVE_MOE_DISPATCH, .count = moe->number},
        .run = dispatch,
        .arguments = {[ROUTER] = (uintptr_t)moe,
                      [COUNT] = batch.count,
                      [TOKENS] = (uintptr_t)batch.tokens,
                      [SCALES] = (uintptr_t)batch.scales,
                      [IDS] = (uintptr_t)batch.ids,
                      [WEIGHTS] = (uintptr_t)batch.weights}};
    return isomem_remote_enqueue_whole(call, moe->team, stream, &step);
}

int isomem_moe_remote_combine(const char *call, struct shmemx_moe *moe, struct isomem_moe_results results,
                              cudaStream_t stream) {
    const struct isomem_remote_step step = {
        .signature = {.collective = ISOMEM_COLLECTIVE_MOE_COMBINE, .count = moe->number, .src = ISOMEM_NOT_SYMMETRIC},
        .run = combine,
        .arguments = {[ROUTER] = (uintptr_t)moe,
                      [COUNT] = results.count,
                      [DEST] = (uintptr_t)results.dest,
                      [EXPERT_ROWS] = (uintptr_t)results.rows}};
    return isomem_remote_enqueue_whole(call, moe->team, stream, &step);
}

/* A call that makes or follows a routing. Its arrays come last, in the order of their list. */
enum { ROW_COUNT = COUNT + 1, ARRAYS };
enum { KEEPS_SPARE_ROWS = 32 }; /* a bit beside the count of rows */
_Static_assert(ARRAYS + ISOMEM_MOE_MOST_ARRAYS <= sizeof((struct isomem_remote_step *)0)->arguments / sizeof(uint64_t),
               "a step has room for them");

/* Spare rows are not read, and are written only to clear them. The routing is on the host by now. */
static size_t bytes_to_copy(const struct isomem_moe_routed *routed, struct isomem_moe_array array) {
    if (array.is_by_row && (!array.is_written || routed->keeps_spare_rows))
        array.rows = isomem_smaller(array.rows, routed->routing->rows);
    return isomem_moe_bytes_of(&array);
}

static int run_routed(struct isomem_team *lane, const char *call, const struct isomem_remote_step *step) {
    const uint64_t *arguments = step->arguments;
    struct shmemx_moe *twin = ((struct shmemx_moe *)isomem_pointer(arguments[ROUTER]))->twin;
    struct isomem_moe_routed routed = {.token_count = (uint32_t)arguments[COUNT],
                                       .row_count = (uint32_t)arguments[ROW_COUNT],
                                       .collective = step->signature.collective,
                                       .dtype = step->signature.dtype,
                                       .casts = step->signature.op,
                                       .keeps_spare_rows = arguments[ROW_COUNT] >> KEEPS_SPARE_ROWS};
    const struct isomem_moe_arrays arrays = isomem_moe_arrays_of(twin, &routed);
    void *copies[ISOMEM_MOE_MOST_ARRAYS] = {0};
    int code = SHMEMX_SUCCESS;
    for (int i = 0; arrays.at[i].name && !code; i++) {
        if (!arguments[ARRAYS + i])
            continue;
        if (!(copies[i] = malloc(isomem_moe_bytes_of(&arrays.at[i]) + 1)))
            code = isomem_team_out_of_memory(lane, call);
        memcpy((char *)&routed + arrays.at[i].member, &copies[i], sizeof *copies);
        if (!code && !arrays.at[i].is_written)
            code = isomem_remote_copy(lane, ISOMEM_FROM_FOREIGN, copies[i], isomem_pointer(arguments[ARRAYS + i]),
                                      bytes_to_copy(&routed, arrays.at[i]));
    }
    if (!code)
        code = isomem_moe_host_routed(call, twin, &routed);
    for (int i = 0; arrays.at[i].name && !code; i++)
        if (copies[i] && arrays.at[i].is_written)
            code = isomem_remote_copy(lane, ISOMEM_TO_FOREIGN, isomem_pointer(arguments[ARRAYS + i]), copies[i],
                                      bytes_to_copy(&routed, arrays.at[i]));
    for (int i = 0; i < ISOMEM_MOE_MOST_ARRAYS; i++)
        free(copies[i]);
    return code;
}

int isomem_moe_remote_routed(const char *call, struct shmemx_moe *moe, const struct isomem_moe_routed *routed,
                             cudaStream_t stream) {
    struct isomem_remote_step step = {
        .signature = isomem_moe_signature_of(moe, routed),
        .run = run_routed,
        .arguments = {[ROUTER] = (uintptr_t)moe,
                      [COUNT] = routed->token_count,
                      [ROW_COUNT] = routed->row_count | (uint64_t)routed->keeps_spare_rows << KEEPS_SPARE_ROWS}};
    const struct isomem_moe_arrays arrays = isomem_moe_arrays_of(moe, routed);
    for (int i = 0; arrays.at[i].name; i++)
        step.arguments[ARRAYS + i] = (uintptr_t)isomem_moe_address_of(routed, &arrays.at[i]);
    return isomem_remote_enqueue_whole(call, moe->team, stream, &step);
}
