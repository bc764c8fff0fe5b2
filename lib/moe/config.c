/* What a router may be, and how much memory it then takes. */
#include "moe.h"

#include "core/tagged.h"
#include "device/base/types.h"
#include "team/layout.h"
#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>

#define INVALID SHMEMX_ERROR_INVALID_ARGUMENT

enum { MAX_HIDDEN = 1 << 20, MAX_ROW_ALIGNMENT = 4096, LEAST_PIECE = 1024, BUFFER_ALIGNMENT = 256 };

_Static_assert(SHMEMX_MOE_MAX_EXPERTS == ISOMEM_MOE_MAX_EXPERTS, "the kernels count experts in shared memory");
_Static_assert(SHMEMX_MOE_MAX_PLACES == ISOMEM_MOE_MAX_PLACES, "and list the places there");

struct field {
    const char *name;
    size_t offset;
    int least, most;
};

#define FIELD(name, least, most)                                                                                       \
    { #name, offsetof(shmemx_moe_config_t, name), least, most }
static const struct field fields[] = {
    FIELD(experts, 1, SHMEMX_MOE_MAX_EXPERTS),
    FIELD(top_k, 1, SHMEMX_MOE_MAX_TOP_K),
    FIELD(hidden, 1, MAX_HIDDEN),
    FIELD(max_tokens, 1, INT32_MAX),
    FIELD(max_rows, 0, INT32_MAX),
    FIELD(row_alignment, 1, MAX_ROW_ALIGNMENT),
    FIELD(scales, 0, MAX_HIDDEN),
    FIELD(token_dtype, 0, ISOMEM_LAST_DTYPE),
    FIELD(expert_dtype, 0, ISOMEM_LAST_DTYPE),
    FIELD(sum_dtype, 0, ISOMEM_LAST_DTYPE),
    FIELD(id_dtype, 0, ISOMEM_LAST_DTYPE),
    FIELD(on_host, 0, 1),
    FIELD(blocks, 0, UINT16_MAX),
    FIELD(threads, 0, ISOMEM_MOE_MAX_THREADS),
    FIELD(routed, 0, 1),
    FIELD(places, 0, SHMEMX_MOE_MAX_PLACES),
};
static const struct field *const fields_end = fields + sizeof fields / sizeof *fields;

static int value_of(const shmemx_moe_config_t *config, const struct field *field) {
    int value = 0;
    memcpy(&value, (const char *)config + field->offset, sizeof value);
    return value;
}

static int refuse_dtype(const char *call, const char *name, shmemx_dtype_t dtype, const char *allowed) {
    return isomem_fail(INVALID, call, "config.%s is %s, allowed %s", name, shmemx_dtype_name(dtype), allowed);
}

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static bool is_16_bit(shmemx_dtype_t dtype) { return dtype == SHMEMX_BFLOAT16 || dtype == SHMEMX_FLOAT16; }

static int check_fields(const char *call, const shmemx_moe_config_t *config) {
    for (const struct field *field = fields; field < fields_end; field++)
        if (value_of(config, field) < field->least || value_of(config, field) > field->most)
            return isomem_fail(INVALID, call, "config.%s is %d, allowed %d..%d", field->name, value_of(config, field),
                               field->least, field->most);
    if (config->row_alignment & (config->row_alignment - 1))
        return isomem_fail(INVALID, call, "config.row_alignment is %d, allowed a power of two", config->row_alignment);
    if (!is_16_bit(config->token_dtype) && config->token_dtype != SHMEMX_FLOAT8_E4M3 &&
        config->token_dtype != SHMEMX_FLOAT8_E5M2)
        return refuse_dtype(call, "token_dtype", config->token_dtype, "bfloat16, float16, float8_e4m3 or float8_e5m2");
    if (!is_16_bit(config->expert_dtype))
        return refuse_dtype(call, "expert_dtype", config->expert_dtype, "bfloat16 or float16");
    if (config->sum_dtype != config->expert_dtype && config->sum_dtype != SHMEMX_FLOAT32)
        return refuse_dtype(call, "sum_dtype", config->sum_dtype, "that of config.expert_dtype, or float32");
    if (config->id_dtype != SHMEMX_INT32 && config->id_dtype != SHMEMX_INT64)
        return refuse_dtype(call, "id_dtype", config->id_dtype, "int32 or int64");
    if (config->on_host && (config->blocks || config->threads))
        return isomem_fail(INVALID, call, "config.blocks is %d and config.threads is %d, allowed 0 with config.on_host",
                           config->blocks, config->threads);
    return SHMEMX_SUCCESS;
}

static int choose_places(const char *call, shmemx_moe_config_t *config, int pes, int experts_per_pe) {
    if (!config->routed)
        return config->places
                   ? isomem_fail(INVALID, call, "config.places is %d, allowed 0 without config.routed", config->places)
                   : SHMEMX_SUCCESS;
    config->places = config->places ? config->places : experts_per_pe;
    if (config->places < experts_per_pe || config->places > SHMEMX_MOE_MAX_PLACES / pes)
        return isomem_fail(INVALID, call, "config.places is %d, allowed %d..%d with these experts and PEs",
                           config->places, experts_per_pe, SHMEMX_MOE_MAX_PLACES / pes);
    return SHMEMX_SUCCESS;
}

/* Seldom a value that other memory starts with, and never 0. */
static uint32_t new_key(int pe) {
    static _Atomic uint32_t routers;
    return isomem_moe_digest(++routers, (uint32_t)pe) | 1U << 31;
}

int isomem_moe_configure(const char *call, struct shmemx_moe *moe, const shmemx_moe_config_t *given) {
    shmemx_moe_config_t *config = &moe->config;
    *config = (shmemx_moe_config_t)SHMEMX_MOE_CONFIG_INITIALIZER;
    int code = isomem_read_tagged(call, "config", given, config, sizeof *config);
    if (code || (code = check_fields(call, config)))
        return code;

    /* Rows and pieces of rows are counted in 31 bits. */
    const int64_t pes = moe->team->size, experts_per_pe = (config->experts + pes - 1) / pes;
    if ((code = choose_places(call, config, (int)pes, (int)experts_per_pe)))
        return code;
    const int64_t places = config->routed ? config->places : experts_per_pe;
    const int64_t padding = places * (config->row_alignment - 1);
    const int64_t pieces = config->hidden / LEAST_PIECE + 1;
    const int64_t most_tokens = (INT32_MAX - padding) / (pes * config->top_k > pieces ? pes * config->top_k : pieces);
    if (config->max_tokens > most_tokens)
        return isomem_fail(INVALID, call, "config.max_tokens is %d, allowed 1..%d with these PEs, top_k and hidden",
                           config->max_tokens, (int)most_tokens);
    const int64_t first = smaller(moe->team->my_rank * experts_per_pe, config->experts);
    moe->view = (struct isomem_moe_view){
        .experts = (uint32_t)config->experts,
        .experts_per_pe = (uint32_t)experts_per_pe,
        .top_k = (uint32_t)config->top_k,
        .hidden = (uint32_t)config->hidden,
        .max_tokens = (uint32_t)config->max_tokens,
        .max_rows =
            (uint32_t)(config->max_rows ? config->max_rows : pes * config->max_tokens * config->top_k + padding),
        .row_alignment = (uint32_t)config->row_alignment,
        .first_expert = (uint32_t)first,
        .local_experts = (uint32_t)smaller(experts_per_pe, config->experts - first),
        .token_bytes = (uint32_t)((size_t)config->hidden * shmemx_dtype_size(config->token_dtype)),
        .scale_count = (uint32_t)config->scales,
        .long_ids = config->id_dtype == SHMEMX_INT64,
        .bfloat16 = config->expert_dtype == SHMEMX_BFLOAT16,
    };
    moe->staging = (struct isomem_moe_staging){
        .key = new_key(moe->team->my_rank), .places = (uint32_t)places, .pes = (uint32_t)pes};
    return SHMEMX_SUCCESS;
}

int isomem_moe_compare_configs(const char *call, const struct shmemx_moe *moe) {
    struct isomem_team *team = moe->team;
    shmemx_moe_config_t *all = calloc((size_t)team->size, sizeof *all);
    int code = isomem_team_agree(team, call, all ? SHMEMX_SUCCESS : isomem_fail_errno(call, "calloc"));
    if (!code)
        code = isomem_team_exchange(team, call, &moe->config, all, sizeof *all);
    for (int rank = 1; all && rank < team->size && !code; rank++)
        for (const struct field *field = fields; field < fields_end && !code; field++)
            if (value_of(&all[rank], field) != value_of(all, field))
                code = isomem_team_raise(team, SHMEMX_ERROR_MISMATCH, call,
                                         "mismatch on team %s: config.%s is %d on PE %d, and %d on PE %d", team->name,
                                         field->name, value_of(all, field), team->pes[0], value_of(&all[rank], field),
                                         team->pes[rank]);
    free(all);
    return code;
}

static void *take(const struct shmemx_moe *moe, size_t *used, size_t bytes) {
    void *start = moe->memory && bytes ? moe->memory + *used : NULL;
    *used += (bytes + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
    return start;
}

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

/* For a token, in any call. */
static size_t most_scales(const struct shmemx_moe *moe) {
    return larger(moe->config.routed ? isomem_scale_groups(moe->view.hidden) : 0, moe->view.scale_count);
}

static size_t partial_bytes(const struct shmemx_moe *moe) {
    return isomem_round_up(moe->view.hidden, 8) * shmemx_dtype_size(moe->config.sum_dtype);
}

static void lay_out_staging(struct shmemx_moe *moe, size_t *used) {
    struct isomem_moe_staging *staging = &moe->staging;
    const struct isomem_moe_view *view = &moe->view;
    const size_t pes = staging->pes;
    staging->stamps = take(moe, used, (size_t)moe->config.blocks * pes * sizeof *staging->stamps);
    staging->scales = take(moe, used, (pes - 1) * view->max_tokens * most_scales(moe) * sizeof *staging->scales);
    staging->dots = take(moe, used, (size_t)view->max_tokens * view->top_k * sizeof *staging->dots);
}

/* For a router that the GPUs of one machine share, or one on the host. */
static void lay_out_tables(struct shmemx_moe *moe, size_t *used, size_t *zeroed) {
    struct isomem_moe_view *view = &moe->view;
    const shmemx_moe_config_t *config = &moe->config;
    const size_t pes = moe->staging.pes, tokens = pes * view->max_tokens;
    view->epochs = take(moe, used, (config->on_host ? 1 : (size_t)config->blocks) * sizeof *view->epochs);
    view->tokens = take(moe, used, pes * sizeof *view->tokens);
    view->inbox = take(moe, used, pes * (view->experts + 1) * sizeof *view->inbox);
    *zeroed = *used;
    view->masks = take(moe, used, tokens * sizeof *view->masks);
    view->routes = take(moe, used, tokens * view->top_k * sizeof *view->routes);
    view->partials = take(moe, used, config->on_host ? 0 : (tokens - view->max_tokens) * partial_bytes(moe));
    if (config->routed && !config->on_host)
        lay_out_staging(moe, used);
}

static void lay_out_counts(struct shmemx_moe *moe, size_t *used, struct isomem_moe_trip *trip) {
    const size_t pes = moe->staging.pes;
    int64_t *numbers = take(moe, used, 4 * pes * sizeof *numbers);
    if (numbers)
        *trip = (struct isomem_moe_trip){numbers, numbers + pes, numbers + 2 * pes, numbers + 3 * pes, NULL, 0};
}

/* The sizes are the same on every PE, so each has room for as many segments as any forwards. */
static void lay_out_network(struct shmemx_moe *moe, size_t *used, size_t *zeroed) {
    struct isomem_moe_network *network = &moe->network;
    const struct isomem_moe_view *view = &moe->view;
    const struct isomem_layout *layout = moe->team->layout;
    const size_t pes = moe->staging.pes, tokens = view->max_tokens, machines = (size_t)layout->machines;
    const size_t token_bytes = moe->config.routed ? partial_bytes(moe) : view->token_bytes;
    const size_t replies_bytes = tokens * larger(partial_bytes(moe), view->top_k * sizeof(float));
    network->segment_bytes =
        ISOMEM_MOE_HEAD_BYTES + tokens * isomem_moe_record_bytes(view->top_k, token_bytes, most_scales(moe));
    network->routings = take(moe, used, sizeof *network->routings);
    network->records = take(moe, used, pes * sizeof *network->records);
    network->replies = take(moe, used, pes * sizeof *network->replies);
    lay_out_counts(moe, used, &network->out);
    lay_out_counts(moe, used, &network->back);
    network->routing = take(moe, used, moe->config.routed ? 0 : isomem_moe_size_of_routing(moe, tokens));
    *zeroed = *used;
    network->locations = take(moe, used, pes * sizeof *network->locations);
    network->posts = take(moe, used, pes * isomem_moe_post_words(view) * sizeof *network->posts);
    network->slots = take(moe, used, tokens * view->top_k * sizeof *network->slots);
    network->outbox = take(moe, used, larger(machines * network->segment_bytes, pes * replies_bytes));
    network->out.room = (size_t)layout->widest_share * network->segment_bytes;
    network->out.inbox = take(moe, used, network->out.room);
    network->back.room = isomem_smaller(pes, view->top_k) * replies_bytes;
    network->back.inbox = take(moe, used, network->back.room);
}

size_t isomem_moe_lay_out(struct shmemx_moe *moe, size_t *zeroed) {
    struct isomem_moe_view *view = &moe->view;
    const size_t own = !moe->config.routed, rows = own * view->max_rows;
    size_t used = 0;
    view->counts = take(moe, &used, own * view->experts_per_pe * sizeof *view->counts);
    view->offsets = take(moe, &used, own * (view->experts_per_pe + 1) * sizeof *view->offsets);
    (isomem_moe_spans(moe) ? lay_out_network : lay_out_tables)(moe, &used, zeroed);
    view->scales = take(moe, &used, rows * view->scale_count * sizeof *view->scales);
    view->rows = take(moe, &used, rows * view->token_bytes);
    return used;
}
