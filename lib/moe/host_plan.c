/* Gives each slot of each token its row on the CPU, as device/moe/plan.cuh and route.cuh do. It takes one round. */
#include "host.h"

/* What a PE shows in that round. */
struct post {
    uint32_t tokens, digest, counts[];
};

struct plan {
    const struct isomem_moe_host_call *call;
    const struct isomem_moe_staging *staging;
    const struct isomem_moe_routed *route;
    size_t post_bytes;
    uint32_t total[ISOMEM_MOE_MAX_EXPERTS];  /* the team's rows for each expert */
    uint32_t next[ISOMEM_MOE_MAX_EXPERTS];   /* the row for this PE's next token */
    uint16_t holders[ISOMEM_MOE_MAX_PLACES]; /* by place: its expert + 1, or 0 */
};

static int refuse(const struct plan *plan, const char *argument, uint64_t first, uint64_t second, uint64_t third) {
    return isomem_moe_raise(plan->call->signature.call, plan->call->team, argument, first, second, third);
}

static int64_t id_at(const struct plan *plan, size_t i) {
    return plan->call->view->long_ids ? ((const int64_t *)plan->route->ids)[i] : ((const int32_t *)plan->route->ids)[i];
}

static uint32_t place_of(const struct plan *plan, uint32_t expert) {
    return isomem_moe_place_of(plan->call->view, plan->staging, plan->route->placement, expert);
}

static int read_placement(struct plan *plan, struct post *post) {
    const uint32_t places = plan->staging->pes * plan->staging->places;
    for (uint32_t expert = 0; expert < plan->call->view->experts; expert++) {
        const uint32_t place = place_of(plan, expert);
        if (place >= places)
            return refuse(plan, "placement", expert, place, places);
        if (plan->holders[place])
            return refuse(plan, "shared place", expert, plan->holders[place] - 1U, place);
        plan->holders[place] = (uint16_t)(expert + 1);
        post->digest += isomem_moe_digest(expert, place);
    }
    return SHMEMX_SUCCESS;
}

static int count(const struct plan *plan, struct post *post) {
    const struct isomem_moe_view *view = plan->call->view;
    post->tokens = plan->route->token_count;
    for (size_t i = 0; i < (size_t)post->tokens * view->top_k; i++) {
        const int64_t id = id_at(plan, i);
        if (id < -1 || id >= view->experts)
            return refuse(plan, "expert_ids", (uint64_t)id, i / view->top_k << 32 | i % view->top_k, view->experts);
        if (id >= 0)
            post->counts[id]++;
    }
    return SHMEMX_SUCCESS;
}

static int gather_counts(struct plan *plan) {
    const struct isomem_team *team = plan->call->team;
    const struct isomem_moe_view *view = plan->call->view;
    const struct post *mine = isomem_round_data(team, team->my_rank, plan->post_bytes);
    for (int rank = 0; rank < team->size; rank++) {
        const struct post *post = isomem_round_data(team, rank, plan->post_bytes);
        if (post->digest != mine->digest)
            return refuse(plan, "digest", mine->digest, post->digest, (uint64_t)rank);
        if (rank == team->my_rank)
            memcpy(plan->next, plan->total, sizeof plan->total);
        for (uint32_t expert = 0; expert < view->experts; expert++)
            plan->total[expert] += post->counts[expert];
        view->tokens[rank] = post->tokens;
    }
    return SHMEMX_SUCCESS;
}

/* A PE beyond the table's end has no experts. */
static uint32_t holder_of(const struct plan *plan, uint32_t rank, uint32_t index) {
    const size_t place = (size_t)rank * plan->staging->places + index;
    return place < ISOMEM_MOE_MAX_PLACES ? plan->holders[place] : 0;
}

static int fill_places(struct plan *plan) {
    const struct isomem_moe_view *view = plan->call->view;
    for (uint32_t rank = 0; rank < plan->staging->pes; rank++) {
        uint32_t end = 0;
        for (uint32_t index = 0; index < plan->staging->places; index++) {
            const uint32_t holder = holder_of(plan, rank, index);
            if (holder)
                plan->next[holder - 1] += end, end += isomem_moe_padded(view, plan->total[holder - 1]);
        }
        if (end > view->max_rows)
            return refuse(plan, "max_rows", rank, end, view->max_rows);
    }
    return SHMEMX_SUCCESS;
}

static void publish(const struct plan *plan) {
    const struct isomem_moe_view *view = plan->call->view;
    const struct isomem_moe_routed *route = plan->route;
    route->offsets[0] = 0;
    for (uint32_t index = 0; index < plan->staging->places; index++) {
        const uint32_t holder = holder_of(plan, (uint32_t)plan->call->team->my_rank, index);
        const uint32_t rows = holder ? plan->total[holder - 1] : 0;
        route->counts[index] = (int32_t)rows;
        route->offsets[index + 1] = route->offsets[index] + (int32_t)isomem_moe_padded(view, rows);
    }
    if (route->loads)
        memcpy(route->loads, plan->total, view->experts * sizeof *route->loads);
}

int isomem_moe_plan(const struct isomem_moe_host_call *call, const struct isomem_moe_staging *staging,
                    const struct isomem_moe_routed *route, struct isomem_moe_target *targets) {
    const struct isomem_moe_view *view = call->view;
    struct plan plan = {call, staging, route, sizeof(struct post) + view->experts * sizeof(uint32_t), {0}, {0}, {0}};
    void *post = NULL;
    int code = isomem_round_begin(call->team, &call->signature, plan.post_bytes, &post);
    if (code)
        return code;
    memset(post, 0, plan.post_bytes);
    if ((code = read_placement(&plan, post)) || (code = count(&plan, post)) ||
        (code = isomem_round_finish(call->team, &call->signature)) || (code = gather_counts(&plan)) ||
        (code = fill_places(&plan)))
        return code;
    publish(&plan);
    for (size_t i = 0; i < (size_t)route->token_count * view->top_k; i++) {
        const int64_t id = id_at(&plan, i);
        targets[i] = (struct isomem_moe_target){0, -1};
        if (id >= 0)
            targets[i] =
                (struct isomem_moe_target){plan.next[id]++, (int32_t)(place_of(&plan, (uint32_t)id) / staging->places)};
    }
    return SHMEMX_SUCCESS;
}
