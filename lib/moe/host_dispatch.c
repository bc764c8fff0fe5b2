/* Dispatch on the CPU. Each PE shows its routes and tokens in the team's rounds, and the others take theirs. */
#include "host.h"

#include "forwarding.h"
#include "team/layout.h"
#include <stdlib.h>
#include <string.h>

/* Part of what a sender has for one token. `token` counts through all senders, as in the view's masks. */
struct part {
    size_t token, offset, bytes;
    const char *data;
};

/* What the members of a team show each other: `each` bytes for each of their own tokens, or for each that they forward.
 */
struct stream {
    struct isomem_team *team;
    const struct isomem_moe_forwarding *forwarding; /* may be null */
    const char *mine;
    size_t each;
};

static size_t bytes_of(const struct isomem_moe_host_call *d, struct stream stream, int rank) {
    const struct isomem_moe_forwarding *forwarded = stream.forwarding;
    return stream.each * (forwarded ? forwarded->starts[rank + 1] - forwarded->starts[rank] : d->view->tokens[rank]);
}

static size_t token_at(const struct isomem_moe_host_call *d, struct stream stream, int rank, size_t index) {
    const struct isomem_moe_forwarding *forwarded = stream.forwarding;
    return forwarded ? forwarded->tokens[forwarded->starts[rank] + index] : (size_t)rank * d->view->max_tokens + index;
}

/* Copies each token's bytes to where `take` wants them. */
static int show(const struct isomem_moe_host_call *d, struct stream stream, char *table,
                void (*take)(const struct isomem_moe_host_call *, char *table, size_t each, struct part)) {
    struct isomem_team *team = stream.team;
    const size_t each = stream.each, have = bytes_of(d, stream, team->my_rank);
    size_t longest = 0;
    for (int rank = 0; rank < team->size; rank++)
        longest = bytes_of(d, stream, rank) > longest ? bytes_of(d, stream, rank) : longest;
    for (size_t done = 0; done < longest; done += ISOMEM_STAGE_BYTES) {
        const size_t bytes = isomem_smaller(longest - done, ISOMEM_STAGE_BYTES);
        void *stage = NULL;
        int code = isomem_round_begin(team, &d->signature, bytes, &stage);
        if (!code && have > done)
            memcpy(stage, stream.mine + done, isomem_smaller(have - done, bytes));
        isomem_round_limit(team, have > done ? isomem_smaller(have - done, bytes) : 0);
        if (code || (code = isomem_round_finish(team, &d->signature)))
            return code;
        for (int rank = 0; rank < team->size; rank++) {
            const char *data = isomem_round_data(team, rank, bytes);
            for (size_t at = done, end = isomem_smaller(bytes_of(d, stream, rank), done + bytes); at < end;) {
                const struct part part = {token_at(d, stream, rank, at / each), at % each,
                                          isomem_smaller(each - at % each, end - at), data + (at - done)};
                take(d, table, each, part);
                at += part.bytes;
            }
        }
    }
    return SHMEMX_SUCCESS;
}

static void take_by_token(const struct isomem_moe_host_call *d, char *table, size_t each, struct part part) {
    (void)d;
    memcpy(table + part.token * each + part.offset, part.data, part.bytes);
}

static void take_by_row(const struct isomem_moe_host_call *d, char *table, size_t each, struct part part) {
    const struct isomem_moe_route *routes = d->view->routes + part.token * d->view->top_k;
    for (uint32_t slot = 0; slot < d->view->top_k; slot++)
        if (routes[slot].rank == (uint32_t)d->team->my_rank)
            memcpy(table + routes[slot].row * each + part.offset, part.data, part.bytes);
}

static int deliver(const struct isomem_moe_host_call *d, const struct isomem_moe_forwarding *forwarding,
                   const void *mine, size_t each, char *table) {
    if (!d->team->layout || !each)
        return show(d, (struct stream){d->team, NULL, mine, each}, table, take_by_row);
    struct stream stream = {isomem_machine_part(d->team), forwarding, NULL, each};
    char *forwarded = malloc(bytes_of(d, stream, stream.team->my_rank) + 1);
    if (!forwarded)
        return isomem_team_out_of_memory(d->team, d->signature.call);
    stream.mine = forwarded;
    stream.team->calls = d->team->calls;
    int code = isomem_moe_fetch_forwarded(d->team, &d->signature, d->view, mine, each, forwarded);
    if (!code)
        code = show(d, stream, table, take_by_row);
    free(forwarded);
    return code;
}

int isomem_moe_show_routes(const struct isomem_moe_host_call *d, const struct isomem_moe_target *targets,
                           const float *weights) {
    const struct isomem_moe_view *view = d->view;
    struct isomem_moe_route *routes = view->routes + (size_t)d->team->my_rank * view->max_tokens * view->top_k;
    for (size_t i = 0; i < (size_t)view->tokens[d->team->my_rank] * view->top_k; i++) {
        const size_t slot = i % view->top_k;
        routes[i] =
            (struct isomem_moe_route){targets[i].row, weights ? weights[i] : 1.0F, (uint32_t)targets[i].rank, 0};
        for (size_t other = i - slot; targets[i].rank >= 0 && other <= i; other++) {
            if (routes[other].rank == routes[i].rank) {
                routes[other].group |= 1U << slot;
                routes[i].group |= 1U << (other % view->top_k);
            }
        }
    }
    return show(d, (struct stream){d->team, NULL, (const char *)routes, view->top_k * sizeof *routes},
                (char *)view->routes, take_by_token);
}

int isomem_moe_deliver(const struct isomem_moe_host_call *d, const void *tokens, const float *scales, char *rows,
                       float *row_scales) {
    const struct isomem_moe_view *view = d->view;
    struct isomem_moe_forwarding forwarding = {0};
    int code = d->team->layout ? isomem_moe_list_forwarding(d->team, d->signature.call, view, &forwarding) : 0;
    if (!code && !(code = deliver(d, &forwarding, tokens, view->token_bytes, rows)))
        code = deliver(d, &forwarding, scales, view->scale_count * sizeof(float), (char *)row_scales);
    isomem_moe_free_forwarding(&forwarding);
    return code;
}

int isomem_moe_host_dispatch(const char *call, struct shmemx_moe *moe, struct isomem_moe_batch batch) {
    const struct isomem_moe_view *view = &moe->view;
    const struct isomem_moe_host_call d = {moe->team, view,
                                           ISOMEM_HOST_SIGNATURE(call, MOE_DISPATCH, .count = moe->number)};
    const struct isomem_moe_routed route = {
        .ids = batch.ids, .token_count = batch.count, .counts = view->counts, .offsets = view->offsets};
    int code = isomem_round_enter(d.team);
    if (code)
        return code;
    struct isomem_moe_target *targets = calloc((size_t)batch.count * view->top_k + 1, sizeof *targets);
    if (!targets)
        return isomem_team_out_of_memory(d.team, call);
    if (!(code = isomem_moe_plan(&d, &moe->staging, &route, targets)))
        code = isomem_moe_show_routes(&d, targets, batch.weights);
    free(targets);
    return code ? code : isomem_moe_deliver(&d, batch.tokens, batch.scales, view->rows, view->scales);
}
