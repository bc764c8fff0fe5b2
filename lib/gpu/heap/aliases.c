/* The owner's side of aliases: where they go, and its requests to the peers. */
#include "aliases.h"

#include "bootstrap/mesh.h"
#include "bootstrap/vitals.h"
#include "core/thread.h"
#include "gpu/feature.h"
#include "gpu/status.h"
#include "gpu/team.h"
#include "heap/allocator.h"
#include <stdlib.h>
#include <unistd.h>

static struct isomem_aliases *all; /* under the lock of the shareable memory */

static struct isomem_alias_board *board_of(const struct isomem_team *team, int rank) {
    return &team->members[rank].control->aliases;
}

static bool is_serving(const struct isomem_team *team, int rank) {
    return rank != team->my_rank && !atomic_load(&board_of(team, rank)->is_closed) &&
           !isomem_peer_is_lost(team->job, rank, NULL, 0);
}

static bool all_have_served(const struct isomem_aliases *aliases) {
    const struct isomem_team *team = aliases->team;
    for (int rank = 0; rank < team->size; rank++)
        if (is_serving(team, rank) && atomic_load(&board_of(team, rank)->served[team->my_rank]) < aliases->requests)
            return false;
    return true;
}

static bool all_have_mapped(const struct isomem_team *team, uint64_t request) {
    for (int rank = 0; rank < team->size; rank++)
        if (rank != team->my_rank && atomic_load(&board_of(team, rank)->mapped[team->my_rank]) < request)
            return false;
    return true;
}

static void ask_peers(struct isomem_aliases *aliases, struct isomem_alias_request request, int descriptor) {
    const struct isomem_team *team = aliases->team;
    request.number = ++aliases->requests;
    for (int rank = 0; rank < team->size; rank++) {
        bool sent = false;
        if (!is_serving(team, rank))
            continue;
        (void)isomem_mesh_post(team->job, __func__, rank, ISOMEM_ALIAS_TAG, &request, sizeof request, descriptor,
                               &sent);
        aliases->is_stuck |= !sent;
        (void)sem_post(&board_of(team, rank)->requests);
    }
}

/* The wait is brief, since a peer's thread may be stuck behind its program's CUDA calls, and is not made again while
 * one is behind. */
static void ask_and_wait(struct isomem_aliases *aliases, struct isomem_alias_request request, int descriptor) {
    const double most_seconds = 1;
    const bool were_prompt = all_have_served(aliases);
    ask_peers(aliases, request, descriptor);
    for (struct isomem_backoff backoff = {.job = aliases->team->job};
         were_prompt && !all_have_served(aliases) && backoff.waited.seconds < most_seconds;)
        isomem_backoff_rest(&backoff, NULL);
}

static cu_address own_part(const struct isomem_team *team, const struct isomem_alias *alias) {
    return isomem_alias_address(team, team->my_rank, alias->offset);
}

/* Waiting lets the very next call use the alias. */
static bool map_and_share(struct isomem_aliases *aliases, struct isomem_alias *alias, cu_handle memory) {
    int descriptor = -1;
    if (isomem_cuda.cuMemExportToShareableHandle(&descriptor, memory, CU_HANDLE_POSIX_FD, 0) != CU_OK)
        return false;
    const bool mapped =
        !isomem_vmm_map(__func__, isomem_device.ordinal, own_part(aliases->team, alias), alias->bytes, memory);
    if (mapped)
        ask_and_wait(aliases, (struct isomem_alias_request){ISOMEM_MAP, 0, alias->offset, alias->bytes}, descriptor);
    close(descriptor);
    return mapped;
}

/* PEs that make the same allocations get the same offsets. */
static void add(struct isomem_aliases *aliases, const struct isomem_shareable *memory) {
    const struct isomem_team *team = aliases->team;
    const size_t granule = team->job->gpu_heap->granule;
    if (!memory->memory || memory->ordinal != isomem_device.ordinal || memory->bytes % granule ||
        memory->bytes < team->gpu->profile.long_call || aliases->is_stuck || atomic_load(&team->status))
        return;
    struct isomem_alias made = {aliases->own, memory->address, team->my_rank, aliases->requests + 1, 0, memory->bytes};
    if (!isomem_allocator_find(aliases->ranges, made.bytes, granule, 0, &made.offset) ||
        !isomem_allocator_claim(aliases->ranges, made.offset, made.bytes))
        return;
    struct isomem_alias *kept = malloc(sizeof *kept);
    if (!kept || !map_and_share(aliases, &made, memory->memory)) {
        isomem_allocator_release(aliases->ranges, made.offset);
        free(kept);
        return;
    }
    *kept = made;
    pthread_mutex_lock(&aliases->lock);
    aliases->own = kept;
    pthread_mutex_unlock(&aliases->lock);
}

/* After an error a peer's kernel may still be at the memory, so the peers then keep it until they destroy the team.
 * They serve requests in order, so the range is free at once. */
static void remove_own(struct isomem_aliases *aliases, struct isomem_alias **link,
                       void (*ask)(struct isomem_aliases *, struct isomem_alias_request, int)) {
    struct isomem_alias *alias = *link;
    pthread_mutex_lock(&aliases->lock);
    *link = alias->next;
    pthread_mutex_unlock(&aliases->lock);
    isomem_cuda.cuMemUnmap(own_part(aliases->team, alias), alias->bytes);
    if (!atomic_load(&aliases->team->status))
        ask(aliases, (struct isomem_alias_request){ISOMEM_UNMAP, 0, alias->offset, alias->bytes}, -1);
    isomem_allocator_release(aliases->ranges, alias->offset);
    free(alias);
}

void isomem_aliases_add(const struct isomem_shareable *memory) {
    for (struct isomem_aliases *aliases = all; aliases; aliases = aliases->next)
        add(aliases, memory);
}

void isomem_aliases_remove(const struct isomem_shareable *memory) {
    for (struct isomem_aliases *aliases = all; aliases; aliases = aliases->next) {
        struct isomem_alias **link = &aliases->own;
        while (*link && (*link)->address != memory->address)
            link = &(*link)->next;
        if (*link) /* waiting lets the very next allocation have the memory */
            remove_own(aliases, link, ask_and_wait);
    }
}

char *isomem_alias_of(const struct isomem_team *team, const void *address, size_t bytes) {
    struct isomem_aliases *aliases = team->gpu->aliases;
    if (!aliases)
        return NULL;
    pthread_mutex_lock(&aliases->lock);
    const struct isomem_alias *alias = aliases->own;
    while (alias && (uintptr_t)address - alias->address >= alias->bytes)
        alias = alias->next;
    const size_t before = alias ? (uintptr_t)address - alias->address : 0;
    const bool is_usable = alias && bytes <= alias->bytes - before && all_have_mapped(team, alias->request);
    char *second = is_usable ? isomem_pointer(own_part(team, alias) + before) : NULL;
    pthread_mutex_unlock(&aliases->lock);
    return second;
}

char *isomem_address_for_peers(const struct isomem_team *team, const void *address, size_t bytes, bool is_mapped) {
    const uintptr_t reach = (uintptr_t)1 << 46;
    char *found = is_mapped ? (char *)address : isomem_alias_of(team, address, bytes);
    return (uintptr_t)found - (uintptr_t)team->gpu->view.header + reach < 2 * reach ? found : NULL;
}

static void discard(struct isomem_aliases *aliases) {
    if (aliases->ranges)
        isomem_allocator_destroy(aliases->ranges);
    free(aliases);
}

static int start_server(struct isomem_team *team, const char *call) {
    struct isomem_aliases *aliases = malloc(sizeof *aliases);
    if (!aliases)
        return isomem_out_of_memory(call);
    *aliases = (struct isomem_aliases){.team = team,
                                       .lock = PTHREAD_MUTEX_INITIALIZER,
                                       .ranges = isomem_allocator_create(team->job->gpu_heap->alias_bytes)};
    struct isomem_alias_board *board = board_of(team, team->my_rank);
    atomic_store(&board->is_closed, false);
    (void)sem_init(&board->requests, 1, 0);
    const int code = aliases->ranges
                         ? isomem_thread_start(call, "isomem-aliases", isomem_aliases_serve, aliases, &aliases->server)
                         : isomem_out_of_memory(call);
    if (code)
        discard(aliases);
    else
        team->gpu->aliases = aliases;
    return code;
}

static int start(struct isomem_job *job, const char *call) {
    (void)call;
    struct isomem_aliases *aliases = job->team->gpu->aliases;
    if (!aliases)
        return SHMEMX_SUCCESS;
    for (const struct isomem_shareable *memory = isomem_shareables_lock(); memory; memory = memory->next)
        add(aliases, memory);
    aliases->next = all, all = aliases;
    isomem_shareables_unlock();
    return SHMEMX_SUCCESS;
}

static int add_team(struct isomem_team *team, const char *call) {
    return team->job->gpu_heap->alias_bytes ? isomem_team_agree(team, call, start_server(team, call)) : SHMEMX_SUCCESS;
}

static void remove_team(struct isomem_team *team) {
    struct isomem_aliases *aliases = team->gpu->aliases, **link = &all;
    if (!aliases)
        return;
    const bool has_shareables = isomem_shareables_lock() != NULL;
    while (*link && *link != aliases)
        link = &(*link)->next;
    if (*link)
        *link = aliases->next;
    while (aliases->own)
        remove_own(aliases, &aliases->own, ask_peers);
    isomem_shareables_unlock();
    /* A kernel has given up, and a peer's may still be writing to memory that outlives the team. */
    if (has_shareables && __atomic_load_n(&isomem_status_page_of(team)->posted, __ATOMIC_RELAXED))
        ask_and_wait(aliases, (struct isomem_alias_request){.kind = ISOMEM_END_CALL}, -1);
    atomic_store(&aliases->is_stopping, true);
    (void)sem_post(&board_of(team, team->my_rank)->requests);
    pthread_join(aliases->server, NULL);
    atomic_store(&board_of(team, team->my_rank)->is_closed, true);
    discard(aliases);
    team->gpu->aliases = NULL;
}

const struct isomem_feature isomem_aliases_feature = {.start = start, .add_team = add_team, .remove_team = remove_team};
