/* Derives a profile's thresholds from what a link costs. docs/links.md states the model. */
#pragma once
#include "profile.h"

/* In microseconds, and bytes in one. */
struct isomem_link_costs {
    double latency;       /* from a store until a peer that polls has seen it */
    double read;          /* of a peer's memory */
    double fence;         /* of system scope, after stores to a peer */
    double bandwidth;     /* of one GPU, each way at once */
    int packet_crossings; /* 2 if the reset of a packet's slot crosses the link too */
    /* Set only where the scratch is in host memory, so that every byte crosses to it and back, and so does each poll.
     */
    double one_way; /* the bandwidth while the other direction is idle */
    double poll;    /* for which a poll keeps others from its line */
};

void isomem_apply_costs(struct isomem_profile *profile, struct isomem_link_costs costs, struct isomem_team_shape shape);
