/* Each PE prepares alone, all swap one record through the bootstrap, and the rest goes over sockets, where a PE that
 * dies is noticed. */
#include "job.h"

#include "attach.h"
#include "bootstrap/vitals.h"
#include "core/settings.h"
#include "exit.h"
#include "gpu/sharing.h"
#include "heap/globals.h"
#include "heap/symmetric.h"
#include "malloc.h"
#include "net/net.h"
#include "remote/remote.h"
#include "team/control_area.h"
#include "team/journal.h"
#include "team/registry.h"
#include "team/relay.h"
#include "team/rings.h"
#include "watcher.h"
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

/* What the process's jobs share. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int job_count;
static unsigned starts;
static char pretended; /* its digit of SHMEMX_TEST_MACHINES, by its number in the first of them; 0 until then */

/* A team that stands alone takes the settings of the jobs that are running. */
static int load_settings(const struct isomem_job *job, const char *call) {
    static char problem[ISOMEM_MESSAGE_BYTES];
    static bool good;
    if (!job_count || !job->alone || !good)
        good = isomem_settings_load(problem, sizeof problem);
    if (!good)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "%s", problem);
    const char *machines = isomem_settings.test_machines;
    if (machines[strspn(machines, "0123456789")])
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call,
                           "SHMEMX_TEST_MACHINES is \"%.80s\", allowed only digits, such as 0011", machines);
    return SHMEMX_SUCCESS;
}

static int prepare(struct isomem_job *job, const char *call, struct isomem_pe_info *mine) {
    pthread_mutex_lock(&lock);
    int code = load_settings(job, call);
    job_count++;
    job->start = ++starts;
    job->timeout = isomem_settings.timeout;
    isomem_team_hooks = &isomem_feature_hooks;
    /* Before MPI or the watcher starts a thread. */
    if (!code && !job->alone)
        code = isomem_globals_share(call, &mine->globals_layout);
    if (!code)
        code = isomem_exit_prepare(call);
    pthread_mutex_unlock(&lock);
    if (!code && getrandom(&mine->secret, sizeof mine->secret, 0) != sizeof mine->secret)
        code = isomem_fail_errno(call, "getrandom");
    mine->heap_bytes = job->alone ? 0 : isomem_settings.symmetric_size;
    mine->first_count = isomem_settings.first_count;
    isomem_placement_describe(&mine->place);
    return code ? code : isomem_mesh_listen(job, call, &mine->address);
}

void isomem_job_prepare(struct isomem_job *job, const char *call, struct isomem_pe_info *mine) {
    *mine = (struct isomem_pe_info){.version = ISOMEM_VERSION};
    if ((mine->code = prepare(job, call, mine)))
        (void)snprintf(mine->message, sizeof mine->message, "%.299s",
                       strstr(shmemx_last_error(), call) + strlen(call) + strlen(": "));
}

static bool list_machines(struct isomem_job *job, const struct isomem_pe_info *infos) {
    struct isomem_peer *peers = job->peers = calloc((unsigned)job->n_pes, sizeof *peers);
    if (!peers)
        return false;
    for (int pe = 0; pe < job->n_pes; pe++) {
        const struct isomem_mesh_address *address = &infos[pe].address;
        while (!isomem_mesh_same_machine(address, &infos[peers[pe].machine].address))
            peers[pe].machine++;
        peers[pe].pe = pe;
        peers[pe].local = isomem_mesh_same_machine(address, &infos[job->my_pe].address) ? job->n_local++ : -1;
        if (peers[pe].machine && !job->partitioned_from && isomem_mesh_same_computer(address, &infos->address) &&
            address->pretended == infos->address.pretended)
            job->partitioned_from = pe;
        memcpy(peers[pe].host, address->host, sizeof address->host - 1);
    }
    job->my_local = job->peers[job->my_pe].local;
    job->first_local = job->peers[job->my_pe].machine;
    return true;
}

/* Fills in the rest of the job, and connects to the other PEs of this machine. */
static int meet(struct isomem_job *job, const char *call, const struct isomem_pe_info *infos) {
    size_t count = (unsigned)job->n_pes;
    struct isomem_place *places = calloc(count, sizeof *places);
    struct isomem_mesh_address *addresses = calloc(count, sizeof *addresses);
    bool have_memory = places && addresses && list_machines(job, infos);
    int sharers = 0, my_place = 0;
    for (int pe = 0; have_memory && pe < job->n_pes; pe++) {
        addresses[pe] = infos[pe].address;
        my_place = pe == job->my_pe ? sharers : my_place;
        if (isomem_mesh_same_computer(&addresses[pe], &infos[job->my_pe].address))
            places[sharers++] = infos[pe].place;
    }
    job->crowded = have_memory && isomem_placement_is_crowded(places, sharers);
    if (have_memory && !job->alone)
        have_memory = isomem_placement_remember(places, sharers, my_place);
    int code = have_memory ? isomem_mesh_connect(job, call, addresses)
                           : isomem_fail(SHMEMX_ERROR_OUT_OF_MEMORY, call, "no memory to list %zu PEs", count);
    free(addresses);
    free(places);
    return code;
}

static int set_up_machine(struct isomem_job *job, const char *call, const struct isomem_pe_info *infos) {
    bool same_program = true;
    for (int pe = 0; pe < job->n_pes; pe++)
        same_program &= infos[pe].globals_layout == infos->globals_layout;
    int code = meet(job, call, infos);
    if (code || (!job->alone && (code = isomem_symmetric_map(call, same_program))) ||
        (code = isomem_control_area_open(job, call)))
        return code;
    if (!job->alone && !(code = isomem_heap_create(call)))
        code = isomem_journal_create(call, &infos->address.pid, sizeof *infos);
    return isomem_mesh_agree(job, call, code ? code : isomem_teams_create(job, call));
}

static void raise_on_world(int code) { isomem_team_raise_last_error(isomem_team_world(), code); }

#define HANDLERS_OF_TEAMS                                                                                              \
    [ISOMEM_MESSAGE_REPLY] = &isomem_net_on_reply, [ISOMEM_MESSAGE_SEND] = &isomem_net_on_send,                        \
    [ISOMEM_MESSAGE_PE_NEWS] = &isomem_net_on_pe_news, [ISOMEM_MESSAGE_FLUSH] = &isomem_net_on_flush,                  \
    [ISOMEM_MESSAGE_POST] = &isomem_net_on_post, [ISOMEM_MESSAGE_TEAM_NEWS] = &isomem_net_on_team_news,                \
    [ISOMEM_MESSAGE_RING] = &isomem_net_on_ring

static const struct isomem_net_hooks hooks_when_alone = {
    .handlers = {HANDLERS_OF_TEAMS}, .leave = isomem_exit_leave, .name_gpu = isomem_name_chosen_gpu};
static const struct isomem_net_hooks hooks_of_world = {
    {HANDLERS_OF_TEAMS, [ISOMEM_MESSAGE_PUT] = &isomem_net_on_put, [ISOMEM_MESSAGE_GET] = &isomem_net_on_get,
     [ISOMEM_MESSAGE_ATOMIC] = &isomem_net_on_atomic},
    isomem_exit_leave,
    isomem_proxy_drain,
    raise_on_world,
    isomem_name_chosen_gpu};

static int set_up(struct isomem_job *job, const char *call, struct isomem_bootstrap *bootstrap,
                  const struct isomem_pe_info *infos) {
    int code = isomem_pe_infos_check(job, call, infos);
    if (code)
        return code;
    job->secret = infos->secret;
    for (int pe = 0; pe < job->n_pes; pe++)
        job->spread |= !isomem_mesh_same_machine(&infos[pe].address, &infos->address);
    code = set_up_machine(job, call, infos);
    return job->spread ? isomem_net_start(job, call, bootstrap, job->alone ? &hooks_when_alone : &hooks_of_world, code)
                       : code;
}

int isomem_job_start(struct isomem_job *job, const char *call, struct isomem_bootstrap *bootstrap,
                     struct isomem_pe_info *mine) {
    const char *machines = isomem_settings.test_machines;
    pthread_mutex_lock(&lock);
    if (!pretended)
        pretended = machines[(size_t)bootstrap->rank % strlen(machines)];
    mine->address.pretended = pretended;
    pthread_mutex_unlock(&lock);
    job->my_pe = bootstrap->rank;
    job->n_pes = bootstrap->size;
    job->cancel = bootstrap->attr.cancel;
    struct isomem_pe_info *infos = calloc((size_t)bootstrap->size, sizeof *infos);
    if (!infos)
        return isomem_fail(SHMEMX_ERROR_OUT_OF_MEMORY, call, "no memory to list %d PEs", bootstrap->size);
    int code = isomem_bootstrap_allgather(call, bootstrap, mine, infos, sizeof *mine);
    if (!code)
        code = set_up(job, call, bootstrap, infos);
    free(infos);
    if (code)
        return code;
    job->initialized = true;
    isomem_request_hardware_queues(job->n_local);
    return isomem_watcher_add(job, call);
}

void isomem_job_stop(struct isomem_job *job, bool orderly) {
    if (job->initialized) {
        isomem_teams_leave(job);
        isomem_announce_end(job, ISOMEM_FINALIZED, 0, "");
    }
    isomem_exit_hold();
    isomem_watcher_remove(job);
    isomem_exit_allow();
    isomem_net_stop(job, orderly);
    job->initialized = false;
    isomem_teams_release(job);
    if (!job->alone) {
        isomem_journal_destroy();
        isomem_heap_destroy();
        isomem_symmetric_unmap();
        (void)isomem_placement_remember(NULL, 0, 0);
    }
    isomem_control_area_close(job);
    isomem_mesh_close(job);
    free(job->peers);
    *job = (struct isomem_job){.my_pe = -1};
    pthread_mutex_lock(&lock);
    if (--job_count == 0)
        pretended = 0;
    pthread_mutex_unlock(&lock);
}
