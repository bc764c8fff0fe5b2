/* The calls that make and follow a routing, on the CPU, with the GPU's bits. */
#include "host.h"

#include "coll/host/float_mode.h"
#include <math.h>
#include <stdlib.h>

enum { LANES = 32, VECTOR_BYTES = 16, MOST_IN_RUN = LANES * VECTOR_BYTES / 2 };

struct follower {
    struct isomem_moe_host_call call;
    const struct isomem_moe_staging *staging;
    const struct isomem_moe_routed *routed;
    size_t element; /* the bytes of one of the call's type */
};

static int make_routing(const struct follower *f) {
    const struct isomem_moe_routed *routed = f->routed;
    const struct isomem_moe_staging *staging = f->staging;
    const struct isomem_moe_view *view = f->call.view;
    struct isomem_moe_routing *routing = routed->routing;
    const int code = isomem_moe_plan(&f->call, staging, routed, isomem_moe_targets_in(routing, staging));
    if (code)
        return code;
    *routing = (struct isomem_moe_routing){staging->key, ++view->epochs[0], (uint32_t)routed->offsets[staging->places]};
    memcpy(isomem_moe_tokens_in(routing), view->tokens, staging->pes * sizeof(uint32_t));
    memcpy(isomem_moe_counts_in(routing, staging), routed->counts, staging->places * sizeof(uint32_t));
    memcpy(isomem_moe_offsets_in(routing, staging), routed->offsets, (staging->places + 1) * sizeof(uint32_t));
    return SHMEMX_SUCCESS;
}

static int take_routing(const struct follower *f) {
    struct isomem_team *team = f->call.team;
    const char *call = f->call.signature.call;
    const struct isomem_moe_routed *routed = f->routed;
    struct isomem_moe_routing *routing = routed->routing;
    const uint32_t *tokens = isomem_moe_tokens_in(routing);
    if (routing->key != f->staging->key)
        return isomem_moe_raise(call, team, "routing", 0, 0, 0);
    if (tokens[team->my_rank] != routed->token_count)
        return isomem_moe_raise(call, team, "routed tokens", routed->token_count, tokens[team->my_rank], 0);
    if (routing->rows > routed->row_count)
        return isomem_moe_raise(call, team, "nrows", routed->row_count, routing->rows, 0);
    int code = isomem_round(team, &f->call.signature, &routing->number, sizeof routing->number);
    for (int rank = 0; rank < team->size && !code; rank++) {
        const uint32_t *theirs = isomem_round_data(team, rank, sizeof *theirs);
        if (*theirs != routing->number)
            code = isomem_moe_raise(call, team, "number", routing->number, *theirs, (uint64_t)rank);
    }
    if (code)
        return code;
    memcpy(f->call.view->tokens, tokens, f->staging->pes * sizeof *tokens);
    return isomem_moe_show_routes(&f->call, isomem_moe_targets_in(routing, f->staging), routed->weights);
}

static int deliver(const struct follower *f, const void *tokens, const float *scales) {
    const struct isomem_moe_routed *routed = f->routed;
    const size_t row_bytes = f->call.view->token_bytes, scale_count = f->call.view->scale_count;
    for (uint32_t i = 0; i <= f->staging->places; i++) {
        const struct isomem_moe_gap gap = isomem_moe_gap_at(routed, f->staging, i);
        if (gap.end > gap.first)
            memset(routed->rows + gap.first * row_bytes, 0, (gap.end - gap.first) * row_bytes);
        if (gap.end > gap.first && scale_count)
            memset(routed->row_scales + gap.first * scale_count, 0,
                   (gap.end - gap.first) * scale_count * sizeof(float));
    }
    return isomem_moe_deliver(&f->call, tokens, scales, routed->rows, routed->row_scales);
}

static void cast_group(char *codes, float *scale, const char *values, size_t count, shmemx_dtype_t dtype) {
    float wide[SHMEMX_SCALE_GROUP], most = ISOMEM_LEAST_MAGNITUDE;
    isomem_moe_widen(wide, values, count, dtype);
    for (size_t i = 0; i < count && !isnan(most); i++)
        most = fabsf(wide[i]) <= most ? most : fabsf(wide[i]);
    most /= ISOMEM_E4M3_LARGEST;
    isomem_float_formats[SHMEMX_FLOAT32].narrow(scale, &most, 1);
    const float inverse = 1 / *scale;
    ISOMEM_EACH(i, count) { wide[i] *= inverse; }
    isomem_float_formats[SHMEMX_FLOAT8_E4M3].narrow(codes, wide, count);
}

static int cast_and_deliver(const struct follower *f) {
    const size_t tokens = f->routed->token_count, hidden = f->call.view->hidden, groups = f->call.view->scale_count;
    float *scales = malloc(tokens * (groups * sizeof *scales + hidden) + 1);
    if (!scales)
        return isomem_team_out_of_memory(f->call.team, f->call.signature.call);
    char *codes = (char *)(scales + tokens * groups);
    for (size_t i = 0; i < tokens * groups; i++) {
        const size_t column = i % groups * SHMEMX_SCALE_GROUP, at = i / groups * hidden + column;
        cast_group(codes + at, scales + i, f->routed->tokens + at * f->element,
                   isomem_smaller(hidden - column, SHMEMX_SCALE_GROUP), f->routed->dtype);
    }
    const int code = deliver(f, codes, scales);
    free(scales);
    return code;
}

/* Multiplies a token's gradient by a weight, in place, and returns the weight's own. The order is that of a warp; see
 * device/moe/combine_backward.cuh. */
static float weigh_gradient(const struct follower *f, char *gradient, const char *result, float weight) {
    const size_t hidden = f->call.view->hidden, in_vector = VECTOR_BYTES / f->element, run = LANES * in_vector;
    const shmemx_dtype_t dtype = f->routed->dtype;
    float lanes[LANES] = {0}, factors[MOST_IN_RUN], values[MOST_IN_RUN];
    for (size_t first = 0; first < hidden; first += run) {
        const size_t count = isomem_smaller(hidden - first, run);
        isomem_moe_widen(factors, gradient + first * f->element, count, dtype);
        isomem_moe_widen(values, result + first * f->element, count, dtype);
        ISOMEM_EACH(i, count) { values[i] *= factors[i], factors[i] *= weight; }
        isomem_float_formats[dtype].narrow(gradient + first * f->element, factors, count);
        for (size_t lane = 0, i = 0; i < count; lane++) {
            float part = 0;
            for (const size_t end = isomem_smaller(i + in_vector, count); i < end; i++)
                part += values[i];
            lanes[lane] += part;
        }
    }
    for (int distance = LANES / 2; distance; distance /= 2)
        for (int lane = 0; lane < distance; lane++)
            lanes[lane] += lanes[lane + distance];
    return lanes[0];
}

/* The weights' gradients go home in a combine of their own, whose rows have top_k floats: all zero but the slot's. */
static int combine_backward(const struct follower *f) {
    const struct isomem_moe_routed *routed = f->routed;
    struct isomem_moe_view view = *f->call.view;
    int code = deliver(f, routed->tokens, NULL);
    if (code)
        return code;
    float *dots = calloc((size_t)routed->routing->rows * view.top_k + 1, sizeof *dots);
    if (!dots)
        return isomem_team_out_of_memory(f->call.team, f->call.signature.call);
    for (size_t rank = 0; rank < f->staging->pes; rank++) {
        struct isomem_moe_route *routes = view.routes + rank * view.max_tokens * view.top_k;
        for (size_t i = 0; i < (size_t)view.tokens[rank] * view.top_k; i++) {
            const size_t row = routes[i].row, at = row * view.token_bytes;
            if (routes[i].rank == (uint32_t)f->call.team->my_rank)
                dots[row * view.top_k + i % view.top_k] =
                    weigh_gradient(f, routed->rows + at, routed->results + at, routes[i].weight);
            routes[i].weight = 1;
        }
    }
    view.hidden = view.top_k;
    const struct isomem_moe_results results = {(char *)routed->weight_gradients, (char *)dots, routed->token_count,
                                               false};
    code = isomem_moe_sum(&(struct isomem_moe_host_call){f->call.team, &view, f->call.signature}, results,
                          SHMEMX_FLOAT32, SHMEMX_FLOAT32);
    free(dots);
    return code;
}

static int follow(const struct follower *f) {
    const struct isomem_moe_routed *routed = f->routed;
    if (routed->collective == ISOMEM_COLLECTIVE_MOE_DISPATCH_ROUTED)
        return routed->casts ? cast_and_deliver(f) : deliver(f, routed->tokens, routed->token_scales);
    if (routed->collective == ISOMEM_COLLECTIVE_MOE_COMBINE_BACKWARD)
        return combine_backward(f);
    const struct isomem_moe_results results = {routed->sums, routed->results, routed->token_count, false};
    return isomem_moe_sum(&f->call, results, routed->dtype, routed->dtype);
}

int isomem_moe_host_routed(const char *call, struct shmemx_moe *moe, const struct isomem_moe_routed *routed) {
    const struct isomem_moe_view view = isomem_moe_view_for(moe, routed);
    struct follower f = {{moe->team, &view, {call, isomem_moe_signature_of(moe, routed)}},
                         &moe->staging,
                         routed,
                         shmemx_dtype_size(routed->dtype)};
    f.call.signature.fields.algorithm = SHMEMX_ALGORITHM_HOST;
    int code = isomem_round_enter(moe->team);
    if (code)
        return code;
    if (routed->collective == ISOMEM_COLLECTIVE_MOE_ROUTE)
        return make_routing(&f);
    const isomem_float_mode saved = isomem_enter_default_float_mode();
    if (!(code = take_routing(&f)))
        code = follow(&f);
    isomem_restore_float_mode(saved);
    return code;
}
