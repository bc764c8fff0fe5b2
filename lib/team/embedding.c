#include "embedding.h"

#include "core/backoff.h"
#include "team.h"

bool shmemx_internal_team_exists(shmem_team_t team) {
    struct isomem_team *found = NULL;
    return !isomem_team_find(__func__, team, &found);
}

shmemx_internal_poll_t shmemx_internal_set_wait_poll(shmemx_internal_poll_t poll) {
    return __atomic_exchange_n(&isomem_wait_poll, poll, __ATOMIC_RELAXED);
}

void shmemx_internal_team_abandon(shmem_team_t team, const char *call) {
    struct isomem_team *found = NULL;
    if (!isomem_team_find(call, team, &found))
        isomem_team_raise(found, SHMEMX_ERROR_PEER, call, "a signal interrupted the wait on team %s", found->name);
}
