/* The steps of which the calls on the CPU are made. Each is collective, and comes after isomem_round_enter. */
#pragma once
#include "coll/host/loops.h"
#include "moe.h"
#include "team/round.h"

struct isomem_moe_host_call {
    struct isomem_team *team;
    const struct isomem_moe_view *view;
    struct isomem_round_signature signature;
};

/* From the route's ids and placement: its counts, offsets and any loads, the targets, and the view's tokens. */
int isomem_moe_plan(const struct isomem_moe_host_call *call, const struct isomem_moe_staging *staging,
                    const struct isomem_moe_routed *route, struct isomem_moe_target *targets);

/* Gives the view every PE's routes, once it has their numbers of tokens. A slot with no expert has an empty group. */
int isomem_moe_show_routes(const struct isomem_moe_host_call *call, const struct isomem_moe_target *targets,
                           const float *weights);

/* These two follow the view's routes. */
int isomem_moe_deliver(const struct isomem_moe_host_call *call, const void *tokens, const float *scales, char *rows,
                       float *row_scales);
int isomem_moe_sum(const struct isomem_moe_host_call *call, struct isomem_moe_results results,
                   shmemx_dtype_t expert_dtype, shmemx_dtype_t sum_dtype);

/* Local. */
static inline void isomem_moe_widen(float *wide, const void *values, size_t count, shmemx_dtype_t dtype) {
    if (isomem_float_formats[dtype].widen)
        isomem_float_formats[dtype].widen(wide, values, count);
    else
        memcpy(wide, values, count * sizeof *wide);
}
