/* Combine on the CPU, with the terms and roundings of device/moe/combine.cuh. In each round a PE shows its partial sums
 * for the same run of elements of every local peer's tokens. A remote peer gets its sums first, in a message. */
#include "host.h"

#include "coll/host/batch.h"
#include "coll/host/float_mode.h"
#include "team/layout.h"
#include <stdlib.h>
#include <string.h>

enum { SPAN = 1024 };

struct combine {
    struct isomem_team *team, *local; /* the second is the first's part on this machine */
    struct isomem_round_signature signature;
    const struct isomem_moe_view *view;
    const char *rows;
    shmemx_dtype_t expert_dtype, sum_dtype;
    size_t result_bytes, sum_bytes; /* of an element */
    const char **remote_sums; /* for each slot of this PE's tokens that is the first of its group, and on a remote PE */
};

/* Up to SPAN elements of one token. */
struct span {
    const struct isomem_moe_route *routes;
    size_t column, count;
};

static bool several(uint32_t mask) { return mask & (mask - 1); }

static bool is_local(const struct combine *c, uint32_t rank) {
    return isomem_same_machine(c->team, c->team->my_rank, (int)rank);
}

static int local_rank(const struct combine *c, int rank) {
    return c->team->layout ? c->team->layout->positions[rank].place : rank;
}

static bool leads_group(const struct isomem_moe_route *route, uint32_t slot) {
    return (route->group & -route->group) == 1U << slot;
}

/* The span at an element of a PE's tokens, laid end to end. */
static struct span span_at(const struct combine *c, int rank, size_t at, size_t end) {
    const struct isomem_moe_view *view = c->view;
    const size_t token = (size_t)rank * view->max_tokens + at / view->hidden, column = at % view->hidden;
    return (struct span){view->routes + token * view->top_k, column,
                         isomem_smaller(isomem_smaller(view->hidden - column, end - at), SPAN)};
}

/* The first term replaces the sum. */
static void add_term(float *sum, int terms, const char *values, shmemx_dtype_t dtype, float weight, size_t count) {
    float wide[SPAN];
    isomem_moe_widen(wide, values, count, dtype);
    ISOMEM_EACH(i, count) { wide[i] *= weight; }
    if (terms)
        isomem_arithmetics[SHMEMX_FLOAT32].combine[SHMEMX_SUM](sum, sum, wide, count);
    else
        memcpy(sum, wide, count * sizeof *sum);
}

static const char *result_of(const struct combine *c, const struct isomem_moe_route *route, struct span span) {
    return c->rows + c->result_bytes * ((size_t)route->row * c->view->hidden + span.column);
}

static void sum_for_peer(const struct combine *c, struct span span, char *partial) {
    float sum[SPAN];
    int terms = 0;
    for (const struct isomem_moe_route *route = span.routes; route < span.routes + c->view->top_k; route++)
        if (route->rank == (uint32_t)c->team->my_rank)
            add_term(sum, terms++, result_of(c, route, span), c->expert_dtype,
                     several(route->group) ? route->weight : 1.0F, span.count);
    if (terms)
        isomem_float_formats[c->sum_dtype].narrow(partial, sum, span.count);
}

/* The local peers' partial sums are `offset` bytes into a round of `round_bytes`. */
static const char *partial_of(const struct combine *c, struct span span, uint32_t slot, size_t round_bytes,
                              size_t offset) {
    const struct isomem_moe_route *route = &span.routes[slot];
    if (is_local(c, route->rank))
        return (const char *)isomem_round_data(c->local, local_rank(c, (int)route->rank), round_bytes) + offset;
    return c->remote_sums[route - span_at(c, c->team->my_rank, 0, 0).routes] + span.column * c->sum_bytes;
}

static void sum_at_home(const struct combine *c, struct span span, size_t round_bytes, size_t offset, char *dest) {
    float sum[SPAN];
    int terms = 0;
    for (uint32_t slot = 0; slot < c->view->top_k; slot++) {
        const struct isomem_moe_route *route = &span.routes[slot];
        if (route->rank == (uint32_t)c->team->my_rank)
            add_term(sum, terms++, result_of(c, route, span), c->expert_dtype, route->weight, span.count);
        else if (leads_group(route, slot))
            add_term(sum, terms++, partial_of(c, span, slot, round_bytes, offset), c->sum_dtype,
                     several(route->group) ? 1.0F : route->weight, span.count);
    }
    if (terms)
        isomem_float_formats[c->sum_dtype].narrow(dest, sum, span.count);
    else
        memset(dest, 0, span.count * c->sum_bytes);
}

/* The bytes of the sums that `expert_rank` makes for the tokens of `home`, one after another at `sums`. Unless that is
 * null, it writes them there if it is that rank, and else notes where each will be. */
static size_t lay_out_remote_sums(const struct combine *c, int home, int expert_rank, char *sums) {
    const struct isomem_moe_view *view = c->view;
    const struct isomem_moe_route *routes = span_at(c, home, 0, 0).routes;
    size_t bytes = 0;
    for (size_t i = 0; i < (size_t)view->tokens[home] * view->top_k; i++) {
        if (routes[i].rank != (uint32_t)expert_rank || !leads_group(&routes[i], (uint32_t)(i % view->top_k)))
            continue;
        if (sums && home == c->team->my_rank)
            c->remote_sums[i] = sums + bytes;
        const size_t first = i / view->top_k * view->hidden;
        for (size_t at = 0; sums && home != c->team->my_rank && at < view->hidden; at += SPAN)
            sum_for_peer(c, span_at(c, home, first + at, first + view->hidden), sums + bytes + at * c->sum_bytes);
        bytes += view->hidden * c->sum_bytes;
    }
    return bytes;
}

/* *buffer is for the caller to free. */
static int exchange_remote_sums(const struct combine *c, char **buffer) {
    struct isomem_team *team = c->team;
    const int me = team->my_rank;
    size_t total = 1;
    for (int rank = 0; rank < team->size; rank++)
        if (!is_local(c, (uint32_t)rank))
            total += lay_out_remote_sums(c, me, rank, NULL) + lay_out_remote_sums(c, rank, me, NULL);
    char *next = *buffer = malloc(total);
    if (!next || !c->remote_sums)
        return isomem_team_out_of_memory(team, c->signature.call);
    struct isomem_batch exchange = {0};
    int code = isomem_round(team, &c->signature, NULL, 0);
    if (!code)
        code = isomem_batch_open(&exchange, team, &c->signature, 2 * team->size);
    for (int step = 0; step < 2 * team->size && !code; step++) {
        const int rank = (me + step) % team->size;
        const bool sends = step >= team->size;
        if (is_local(c, (uint32_t)rank))
            continue;
        const size_t bytes = lay_out_remote_sums(c, sends ? rank : me, sends ? me : rank, next);
        if (sends)
            isomem_batch_send(&exchange, rank, 0, next, bytes);
        else
            isomem_batch_receive(&exchange, rank, 0, next, bytes);
        next += bytes;
    }
    if (!code)
        code = isomem_batch_await(&exchange);
    isomem_batch_close(&exchange);
    return code;
}

static int sum_in_rounds(const struct combine *c, struct isomem_moe_results results) {
    const struct isomem_moe_view *view = c->view;
    const size_t element = c->sum_bytes, pes = (size_t)c->local->size;
    const size_t longest = isomem_moe_most_tokens(view, c->team->size) * view->hidden;
    const size_t run = isomem_smaller(longest, ISOMEM_STAGE_BYTES / pes / element), round_bytes = pes * run * element;
    const int me = c->team->my_rank;
    int code = SHMEMX_SUCCESS;
    /* An empty call has a round too, for its signature. */
    for (size_t first = 0; !code && (first == 0 || first < longest); first += run ? run : 1) {
        void *stage = NULL;
        if ((code = isomem_round_begin(c->local, &c->signature, round_bytes, &stage)))
            break;
        for (int rank = 0; rank < c->team->size; rank++) {
            if (rank == me || !is_local(c, (uint32_t)rank))
                continue;
            for (size_t at = first, end = isomem_smaller((size_t)view->tokens[rank] * view->hidden, first + run);
                 at < end;) {
                const struct span span = span_at(c, rank, at, end);
                sum_for_peer(c, span, (char *)stage + ((size_t)local_rank(c, rank) * run + at - first) * element);
                at += span.count;
            }
        }
        code = isomem_round_finish(c->local, &c->signature);
        for (size_t at = first, end = isomem_smaller((size_t)results.count * view->hidden, first + run);
             !code && at < end;) {
            const struct span span = span_at(c, me, at, end);
            sum_at_home(c, span, round_bytes, ((size_t)c->local->my_rank * run + at - first) * element,
                        results.dest + at * element);
            at += span.count;
        }
    }
    return code;
}

int isomem_moe_sum(const struct isomem_moe_host_call *call, struct isomem_moe_results results,
                   shmemx_dtype_t expert_dtype, shmemx_dtype_t sum_dtype) {
    struct isomem_team *team = call->team;
    struct combine c = {.team = team,
                        .local = team->layout ? isomem_machine_part(team) : team,
                        .signature = call->signature,
                        .view = call->view,
                        .rows = results.rows,
                        .expert_dtype = expert_dtype,
                        .sum_dtype = sum_dtype,
                        .result_bytes = shmemx_dtype_size(expert_dtype),
                        .sum_bytes = shmemx_dtype_size(sum_dtype)};
    const isomem_float_mode saved = isomem_enter_default_float_mode();
    char *remote_buffer = NULL;
    int code = SHMEMX_SUCCESS;
    if (team->layout) {
        c.local->calls = team->calls;
        c.remote_sums = calloc((size_t)results.count * c.view->top_k + 1, sizeof *c.remote_sums);
        code = exchange_remote_sums(&c, &remote_buffer);
    }
    if (!code)
        code = sum_in_rounds(&c, results);
    free(remote_buffer);
    free(c.remote_sums);
    isomem_restore_float_mode(saved);
    return code;
}

int isomem_moe_host_combine(const char *call, struct shmemx_moe *moe, struct isomem_moe_results results) {
    const struct isomem_moe_host_call c = {moe->team, &moe->view,
                                           ISOMEM_HOST_SIGNATURE(call, MOE_COMBINE, .count = moe->number)};
    const uint32_t dispatched = moe->view.tokens[c.team->my_rank];
    if (results.count != dispatched)
        return isomem_moe_raise(call, c.team, "ntokens", results.count, dispatched, 0);
    const int code = isomem_round_enter(c.team);
    return code ? code : isomem_moe_sum(&c, results, moe->config.expert_dtype, moe->config.sum_dtype);
}
