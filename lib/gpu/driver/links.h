/* The links between a job's GPUs. */
#pragma once
#include "team/team.h"

/* X(name, its name for users), from the best to the worst. */
#define ISOMEM_LINKS(X)                                                                                                \
    X(LOCAL, "local")   /* within one GPU */                                                                           \
    X(NVLINK, "nvlink") /* direct, or through an NVSwitch */                                                           \
    X(PCIE, "pcie")     /* through PCIe switches alone */                                                              \
    X(BRIDGE, "bridge") /* PCIe through a CPU's host bridge */                                                         \
    X(HOST, "host")     /* through host memory */

#define ISOMEM_LINK_CONSTANT(name, text) ISOMEM_LINK_##name,
enum isomem_link { ISOMEM_LINKS(ISOMEM_LINK_CONSTANT) };

const char *isomem_link_name(enum isomem_link link);

/* Collective: completes the job's `gpus`. */
int isomem_survey_links(struct isomem_job *job, const char *call);

/* Between the GPUs of two PEs of one machine, or of a job on a fabric. */
enum isomem_link isomem_link_between(const struct isomem_job *job, int pe, int other);

/* The worst between any two members that share a machine. A host bridge counts as such only among more than two PEs:
 * it carries one pair's traffic well enough. The same on every member. */
enum isomem_link isomem_worst_link(const struct isomem_team *team);
