/* Which GPUs this process sees, and what to tell a user whose launcher or program has got that wrong. */
#pragma once
#include "device.h"

/* This process's ordinal for a PE's GPU; -1 if it is hidden. */
int isomem_ordinal_of(const struct isomem_job *job, int pe);

/* After this PE has failed to map that one's memory, with this code. If the GPU is hidden, the message then says how to
 * show it. Returns the code. */
int isomem_explain_hidden_gpu(const struct isomem_job *job, const char *call, int pe, int code);

/* Once a process's first job has met its peers: PE 0 warns of placements that work, but slowly. */
void isomem_warn_of_placement(const struct isomem_job *job, const char *call);
