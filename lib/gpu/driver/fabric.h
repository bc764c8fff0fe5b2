/* An NVLink domain that spans machines, as the trays of an NVL72 do. With CUDA's fabric handles its GPUs map each
 * other's memory, and a job's GPU calls then run as on one machine. The host's calls still cross the network. */
#pragma once
#include "team/team.h"

/* Collective, for a job that spans machines: whether it is to try fabric handles. The same on every PE. Only mapping
 * memory shows that they work, since the driver claims them on GPUs that have no IMEX channel too. */
int isomem_fabric_is_offered(const struct isomem_job *job, const char *call, bool *offered);
