#include "status.h"

#include "core/clock.h"
#include "driver/device.h"
#include "team/embedding.h"
#include <pthread.h>
#include <string.h>

/* `reading` is held while a report is raised, so that its team stays; `releasing` is taken inside that. */
static pthread_mutex_t reading = PTHREAD_MUTEX_INITIALIZER, releasing = PTHREAD_MUTEX_INITIALIZER;
static struct isomem_pinned memory;
static struct isomem_status_page *pages;
static void (*exit_job)(int status);
static struct isomem_team *owners[SHMEMX_MAX_TEAMS];
static bool raised[SHMEMX_MAX_TEAMS];
static double first_seen[SHMEMX_MAX_TEAMS]; /* when the slot's report was, or 0 */
static struct isomem_stopwatch running_time;

/* A peer that gives up says why within milliseconds, unless its process is stopped. */
static const double cause_grace_seconds = 3;

/* Reports number the members of one machine, so a team that spans several is there as its part on this one. */
static bool is_owner(const struct isomem_team *team) {
    const struct isomem_team *owner = owners[team->slot];
    return owner == team || (owner && owner->owner == team);
}

static void read_report(int slot) {
    if (!owners[slot] || raised[slot] || !__atomic_load_n(&pages[slot].posted, __ATOMIC_ACQUIRE))
        return;
    const struct isomem_report *report = &pages[slot].report;
    if (report->fault == ISOMEM_FAULT_EXIT)
        exit_job((int)report->values[0]);
    const double now = 1 + running_time.seconds; /* never 0 */
    if (first_seen[slot] == 0)
        first_seen[slot] = now;
    raised[slot] = isomem_raise_report(owners[slot], report, now - first_seen[slot] < cause_grace_seconds);
}

static void set_clock(int slot) {
    const uint64_t ticks = (uint64_t)(running_time.seconds * 1e9) >> ISOMEM_TICK_SHIFT;
    __atomic_store_n(&pages[slot].clock, (uint32_t)ticks | 1, __ATOMIC_RELAXED);
}

void isomem_status_pages_read(void) {
    pthread_mutex_lock(&reading);
    (void)isomem_stopwatch_read(&running_time);
    for (int slot = 0; slot < SHMEMX_MAX_TEAMS; slot++) {
        if (owners[slot])
            set_clock(slot);
        read_report(slot);
    }
    pthread_mutex_unlock(&reading);
}

void isomem_status_page_read(const struct isomem_team *team) {
    pthread_mutex_lock(&reading);
    if (is_owner(team))
        read_report(team->slot);
    pthread_mutex_unlock(&reading);
}

int isomem_status_pages_open(const char *call, void (*exit)(int status)) {
    const int code = isomem_pinned_allocate(call, SHMEMX_MAX_TEAMS * sizeof *pages, &memory);
    pages = (struct isomem_status_page *)memory.host;
    if (!code)
        memset(pages, 0, SHMEMX_MAX_TEAMS * sizeof *pages);
    exit_job = exit;
    return code;
}

void isomem_status_pages_close(void) { isomem_pinned_free(&memory); }

static uint32_t timeout_ticks(double seconds) {
    enum { CLOCK_LAG_TICKS = 8 }; /* a kernel may start its stopwatch from a reading that is this old */
    const double ticks = seconds * 1e9 / (1 << ISOMEM_TICK_SHIFT) + CLOCK_LAG_TICKS;
    /* The clock has 32 bits, so a limit of more than 26 days counts as none. */
    return seconds == 0 || ticks >= INT32_MAX ? 0 : (uint32_t)ticks;
}

void isomem_status_page_update(const struct isomem_team *team) {
    team = team->owner ? team->owner : team;
    pthread_mutex_lock(&releasing);
    if (is_owner(team)) {
        struct isomem_status_page *page = &pages[team->slot];
        __atomic_store_n(&page->timeout, timeout_ticks(team->timeout), __ATOMIC_RELAXED);
        for (int rank = 0; rank < team->size; rank++) {
            if (rank == team->my_rank || !isomem_has_departed(team, rank))
                continue;
            __atomic_fetch_or(&page->departed[rank / 32], 1U << rank % 32, __ATOMIC_RELAXED);
            __atomic_store_n(&page->departures, 1, __ATOMIC_RELAXED);
        }
    }
    pthread_mutex_unlock(&releasing);
}

static void set_owner(int slot, struct isomem_team *team) {
    pthread_mutex_lock(&reading);
    pthread_mutex_lock(&releasing);
    memset(&pages[slot], 0, sizeof *pages);
    set_clock(slot);
    owners[slot] = team;
    raised[slot] = false;
    first_seen[slot] = 0;
    pthread_mutex_unlock(&releasing);
    pthread_mutex_unlock(&reading);
}

struct isomem_status_page *isomem_status_page_assign(struct isomem_team *team) {
    set_owner(team->slot, team);
    isomem_status_page_update(team);
    return (struct isomem_status_page *)memory.device + team->slot;
}

void isomem_status_page_resign(const struct isomem_team *team) { set_owner(team->slot, NULL); }

struct isomem_status_page *isomem_status_page_of(const struct isomem_team *team) {
    return &pages[team->slot];
}

bool shmemx_internal_team_has_failed_kernel(shmem_team_t team) {
    struct isomem_team *found = NULL;
    if (isomem_team_find(__func__, team, &found))
        return false;
    pthread_mutex_lock(&releasing);
    const bool has_failed = is_owner(found) && __atomic_load_n(&pages[found->slot].posted, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&releasing);
    return has_failed;
}

void isomem_status_page_release(const struct isomem_team *team) {
    pthread_mutex_lock(&releasing);
    if (is_owner(team))
        __atomic_store_n(&pages[team->slot].released,
                         atomic_load(&team->status) == SHMEMX_ERROR_ABORTED ? ISOMEM_FAULT_ABORTED : ISOMEM_FAULT_KNOWN,
                         __ATOMIC_RELEASE);
    pthread_mutex_unlock(&releasing);
}
