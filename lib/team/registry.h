/* The table of this PE's teams. */
#pragma once
#include "control_block.h"
#include "team.h"
#include <shmem.h>

/* The team of all of a job's PEs, and the world's shared team. Not collective. */
int isomem_teams_create(struct isomem_job *job, const char *call);

/* As the job ends: tells the other members of each of its teams that this PE takes no more part. */
void isomem_teams_leave(const struct isomem_job *job);
void isomem_teams_release(struct isomem_job *job);

/* For the watcher: raises the errors of other members, and the loss of each PE that is marked. */
void isomem_teams_review(const struct isomem_job *job, const bool *lost_pes);

/* Takes a free slot for a team of `size` PEs, with its control block ready. The caller adds each member, sets
 * my_rank and order, and then opens it, or else closes it. Null, with a message, on failure. */
struct isomem_team *isomem_team_reserve(struct isomem_job *job, const char *call, int size, bool active_set);
void isomem_team_add_member(struct isomem_team *team, int rank, int pe, int slot, uint64_t generation);
void isomem_team_open(struct isomem_team *team);

/* Not collective: the slot is used again only when every member has closed the team. */
void isomem_team_close(struct isomem_team *team);

/* Raises an error that another member has published. Returns the team's error, if it has one now. */
int isomem_team_adopt_error(struct isomem_team *team, const char *call);

/* Tells the other members of a team that stands alone that this PE makes no more calls on it. */
void isomem_team_depart(struct isomem_team *team);

/* Makes a team of those PEs of the world that hold a unique id, with no help from the others. */
int isomem_team_join(const char *call, const shmemx_init_attr_t *attr, int num_contexts, shmem_team_t *handle);

int isomem_read_team_config(const char *call, const shmem_team_config_t *config, long mask, int *num_contexts);

/* "1,2,3", cut short with "..." if it does not fit. */
void isomem_format_pes(char *text, size_t bytes, const int *pes, int count);

void isomem_active_sets_forget(void);
