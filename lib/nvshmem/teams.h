#pragma once

/* Collective over the world, the first time in a job. */
void isomem_nvshmem_prepare_team_ids(void);

/* With NVSHMEM's settings for the address. */
int isomem_nvshmem_make_id(const char *call, void *id);
