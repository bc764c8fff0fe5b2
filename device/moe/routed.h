/* Routings that the program keeps, and the calls that make and follow them. Valid C and C++. */
#ifndef ISOMEM_DEVICE_MOE_ROUTED_H
#define ISOMEM_DEVICE_MOE_ROUTED_H

#include "../protocol/scales.h"
#include "view.h"

#define ISOMEM_MOE_MAX_PLACES 4096

/* How a routing starts. Only its own PE reads it. */
struct isomem_moe_routing {
    uint32_t key;    /* its router's */
    uint32_t number; /* among that router's routings, the same on every PE */
    uint32_t rows;   /* that this PE receives, with the padding between experts */
};

/* Where one of a token's slots goes. */
struct isomem_moe_target {
    uint32_t row;
    int32_t rank; /* -1 for no expert */
};

/* What a router with config.routed has beside its view. Every pointer is symmetric. */
struct isomem_moe_staging {
    uint32_t key;    /* differs between the routers of a job, and between its PEs */
    uint32_t places; /* for experts on each PE */
    uint32_t pes;
    uint32_t *stamps; /* [block][rank]: what the PEs must agree on, though only their GPUs know it */
    float *scales;    /* [peer][max_tokens]: of the tokens that wait in the view's partials */
    float *dots;      /* [max_tokens][top_k]: the gradients of this PE's weights, as the experts' PEs send them */
};

/* What one of those calls is given. It has at most six of the arrays. */
struct isomem_moe_routed {
    struct isomem_moe_routing *routing;
    const void *ids;
    const int32_t *placement;
    int32_t *counts, *offsets, *loads;
    const char *tokens;  /* by token, to be sent */
    char *rows;          /* by row, where they arrive */
    const char *results; /* by row, from the experts */
    char *sums;          /* by token */
    const float *token_scales, *weights;
    float *row_scales, *weight_gradients;
    uint32_t token_count, row_count;
    uint8_t collective, dtype;
    bool casts, keeps_spare_rows;
};

/* A routing's arrays: tokens[pes], counts[places], offsets[places + 1], and targets[its PE's tokens][top_k]. */
ISOMEM_ANYWHERE uint32_t *isomem_moe_tokens_in(struct isomem_moe_routing *routing) { return (uint32_t *)(routing + 1); }

ISOMEM_ANYWHERE uint32_t *isomem_moe_counts_in(struct isomem_moe_routing *routing,
                                               const struct isomem_moe_staging *staging) {
    return isomem_moe_tokens_in(routing) + staging->pes;
}

ISOMEM_ANYWHERE uint32_t *isomem_moe_offsets_in(struct isomem_moe_routing *routing,
                                                const struct isomem_moe_staging *staging) {
    return isomem_moe_counts_in(routing, staging) + staging->places;
}

ISOMEM_ANYWHERE struct isomem_moe_target *isomem_moe_targets_in(struct isomem_moe_routing *routing,
                                                                const struct isomem_moe_staging *staging) {
    return (struct isomem_moe_target *)(isomem_moe_offsets_in(routing, staging) + staging->places + 1);
}

ISOMEM_ANYWHERE uint32_t isomem_moe_place_of(const struct isomem_moe_view *view,
                                             const struct isomem_moe_staging *staging, const int32_t *placement,
                                             uint32_t expert) {
    return placement ? (uint32_t)placement[expert]
                     : expert / view->experts_per_pe * staging->places + expert % view->experts_per_pe;
}

/* The sum of these over the experts is a placement's digest. Each step can be undone, so one change always shows. */
ISOMEM_ANYWHERE uint32_t isomem_moe_digest(uint32_t expert, uint32_t place) {
    uint32_t bits = (expert << 16 | place) * 0x9e3779b1U;
    bits = (bits ^ bits >> 15) * 0x85ebca77U;
    return bits ^ bits >> 13;
}

/* Gap i follows the rows at place i. The one after the last place's is the spare rows. */
struct isomem_moe_gap {
    uint32_t first, end;
};

ISOMEM_ANYWHERE struct isomem_moe_gap isomem_moe_gap_at(const struct isomem_moe_routed *routed,
                                                        const struct isomem_moe_staging *staging, uint32_t index) {
    const uint32_t *offsets = isomem_moe_offsets_in(routed->routing, staging);
    struct isomem_moe_gap gap = {offsets[index], routed->keeps_spare_rows ? offsets[index] : routed->row_count};
    if (index < staging->places)
        gap.first += isomem_moe_counts_in(routed->routing, staging)[index], gap.end = offsets[index + 1];
    return gap;
}

#endif
