/* What the Python package needs beyond the public calls. Exported, but for the library's own version only. */
#pragma once
#include <shmem/runtime.h>
#include <stdbool.h>

/* Whether the handle names a live team, with or without an error. */
ISOMEM_EXPORT bool shmemx_internal_team_exists(shmem_team_t team);

/* A thread that has waited on the host for a while calls `poll` now and then. Gives the one that it replaces. */
typedef void (*shmemx_internal_poll_t)(void);
ISOMEM_EXPORT shmemx_internal_poll_t shmemx_internal_set_wait_poll(shmemx_internal_poll_t poll);

/* For such a poll: gives the team an error, which ends the waits on it here and on its other PEs. */
ISOMEM_EXPORT void shmemx_internal_team_abandon(shmem_team_t team, const char *call);

/* Whether a kernel of this PE has given up a call on the team, and so has left a bad result. */
ISOMEM_EXPORT bool shmemx_internal_team_has_failed_kernel(shmem_team_t team);
