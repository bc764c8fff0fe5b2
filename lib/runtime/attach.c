#include "attach.h"

#include "alone.h"
#include "core/settings.h"
#include "exit.h"
#include "feature_list.h"
#include "gpu/driver/fabric.h"
#include "gpu/launch/device_code.h"
#include "gpu/launch/enqueue.h"
#include "gpu/launch/kernels.h"
#include "gpu/status.h"
#include "gpu/team.h"
#include "watcher.h"
#include <shmem/runtime.h>
#include <stdlib.h>

extern const struct isomem_feature isomem_aliases_feature, isomem_coll_feature, isomem_remote_feature,
    isomem_messages_feature, isomem_gemm_feature, isomem_moe_feature, isomem_tune_feature;
const struct isomem_feature *const isomem_features[] = {
    &isomem_aliases_feature, &isomem_coll_feature, &isomem_remote_feature, &isomem_messages_feature,
    &isomem_gemm_feature,    &isomem_moe_feature,  &isomem_tune_feature,   NULL};

/* Held while the process's GPU is opened or closed, which waits for no other PE. */
static pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;
static int device_users;

static void unequip(struct isomem_team *team) {
    if (!team || !team->gpu)
        return;
    ISOMEM_FOR_FEATURES_WITH(remove_team) { (*feature)->remove_team(team); }
    isomem_gpu_team_destroy(team);
}

/* Collective. On failure nothing is left. */
static int equip(struct isomem_team *team, const char *call) {
    int code = isomem_gpu_team_create(team, call);
    ISOMEM_FOR_FEATURES_WITH(add_team) { code = code ? code : (*feature)->add_team(team, call); }
    if (code)
        unequip(team);
    return code;
}

static int check_limits(const struct isomem_job *job, const char *call) {
    if (job->n_pes > ISOMEM_MAX_ATTACHED_PES)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "the job has %d PEs, and at most %d can attach GPUs",
                           job->n_pes, ISOMEM_MAX_ATTACHED_PES);
    if (job->n_local > ISOMEM_MAX_GPU_PES)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "this machine has %d PEs, and at most %d can attach GPUs",
                           job->n_local, ISOMEM_MAX_GPU_PES);
    if (job->my_pe - job->first_local >= ISOMEM_MAX_GPU_PES)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call,
                           "PEs %d and %d are on one machine, and for GPUs their numbers must differ by less than %d; "
                           "number the PEs machine by machine (mpirun --map-by slot)",
                           job->first_local, job->my_pe, ISOMEM_MAX_GPU_PES);
    return SHMEMX_SUCCESS;
}

static int open_device(const char *call) {
    int code = isomem_device_open(call);
    if (code || (code = isomem_kernels_load(call, isomem_device.context_id)) ||
        (code = isomem_team_tables_open(call)) || (code = isomem_status_pages_open(call, isomem_exit_on_request)))
        return code;
    isomem_watcher_set_poll(isomem_status_pages_read);
    ISOMEM_FOR_FEATURES_WITH(open) { code = code ? code : (*feature)->open(call); }
    return code;
}

static void close_device(void) {
    ISOMEM_FOR_FEATURES_WITH(close) { (*feature)->close(); }
    isomem_watcher_set_poll(NULL);
    isomem_status_pages_close();
    isomem_team_tables_close();
    isomem_device_close();
}

static int acquire_device(const struct isomem_job *job, const char *call) {
    int code = check_limits(job, call);
    if (code || (!job->alone && (code = isomem_device_code_check(call))))
        return code;
    pthread_mutex_lock(&device_lock);
    code = device_users ? isomem_device_check_choice(call) : open_device(call);
    if (code && !device_users)
        close_device();
    device_users += !code;
    pthread_mutex_unlock(&device_lock);
    return code;
}

static void release_device(void) {
    pthread_mutex_lock(&device_lock);
    if (--device_users == 0)
        close_device();
    pthread_mutex_unlock(&device_lock);
}

/* A process may have dozens of teams that stand alone, so the heap of each has room only for what was asked for. */
static size_t fixed_heap_bytes(const struct isomem_job *job, const struct isomem_provider *provider) {
    const char *chosen = getenv("SHMEMX_GPU_HEAP_SIZE");
    return !job->alone || (chosen && *chosen) ? isomem_settings.gpu_heap_size
                                              : isomem_scratch_bytes(job->team->handle, provider);
}

static int equip_and_probe(struct isomem_team *team, const char *call) {
    int code = equip(team, call);
    if (!code && (code = isomem_probe_links(team, call)))
        unequip(team);
    return code;
}

/* Only after the links have passed their probe, since the program's own kernels still use them. Drivers before 12.2,
 * and containers that hide the NUMA nodes, have no such memory. */
static int move_scratch_to_host(struct isomem_job *job, const char *call) {
    unequip(job->team);
    job->gpu_heap->has_host_scratch = true;
    const int code = equip_and_probe(job->team, call);
    if (!code || atomic_load(&job->team->status))
        return code;
    if (job->my_pe == 0)
        isomem_warn(call, "collectives will cross the PCIe host bridge, which is slow, since host memory failed: %s",
                    shmemx_last_error());
    job->gpu_heap->has_host_scratch = false;
    return equip(job->team, call);
}

static int try_provider(struct isomem_job *job, const struct isomem_provider *provider, const char *call) {
    if (provider != &isomem_host_provider && job->gpus->no_access[0])
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "%s; SHMEMX_GPU_HEAP=host needs none", job->gpus->no_access);
    int code = isomem_gpu_heap_open(job, provider, call, fixed_heap_bytes(job, provider));
    if (!code && !(code = equip_and_probe(job->team, call)) && provider == &isomem_vmm_provider &&
        isomem_worst_link(job->team) == ISOMEM_LINK_BRIDGE)
        code = move_scratch_to_host(job, call);
    if (code)
        isomem_gpu_heap_close(job);
    return code;
}

/* Sets job->fabric if it has opened the heap. Its probe reaches every PE, and so shows that the fabric works. */
static int try_fabric(struct isomem_job *job, const char *call) {
    bool offered = false;
    int code = job->spread ? isomem_fabric_is_offered(job, call, &offered) : SHMEMX_SUCCESS;
    if (code || !offered)
        return code;
    job->fabric = true;
    code = try_provider(job, &isomem_vmm_provider, call);
    job->fabric = !code;
    if (!code || atomic_load(&job->team->status))
        return code;
    if (job->my_pe == 0)
        isomem_warn(call,
                    "the GPUs of different machines will talk through the network, since fabric handles failed; "
                    "they need IMEX, and a channel of it on every PE: %s",
                    shmemx_last_error());
    return SHMEMX_SUCCESS;
}

/* Every PE sees the same codes, and so takes the same provider. A team that stands alone never takes ipc, whose memory
 * can be freed only once every PE has closed it. */
static int open_heap(struct isomem_job *job, const char *call) {
    static const struct isomem_provider *const providers[] = {[ISOMEM_GPU_HEAP_VMM] = &isomem_vmm_provider,
                                                              [ISOMEM_GPU_HEAP_IPC] = &isomem_ipc_provider,
                                                              [ISOMEM_GPU_HEAP_HOST] = &isomem_host_provider};
    const int chosen = isomem_settings.gpu_heap, failure = try_fabric(job, call);
    if (failure || job->fabric)
        return failure;
    if (chosen != ISOMEM_GPU_HEAP_AUTO && !(job->alone && chosen == ISOMEM_GPU_HEAP_IPC))
        return try_provider(job, providers[chosen], call);
    for (int kind = ISOMEM_GPU_HEAP_VMM, next;; kind = next) {
        const int code = try_provider(job, providers[kind], call);
        /* A full GPU is for the user to mend: falling back would only hide it behind a slow heap. */
        if (!code || kind == ISOMEM_GPU_HEAP_HOST || code == SHMEMX_ERROR_OUT_OF_MEMORY ||
            atomic_load(&job->team->status))
            return code;
        next = job->alone ? ISOMEM_GPU_HEAP_HOST : kind + 1;
        if (job->my_pe == 0)
            isomem_warn(call, "trying the %s GPU heap, since %s failed: %s", providers[next]->name,
                        providers[kind]->name, shmemx_last_error());
    }
}

static int by_order(const void *a, const void *b) {
    const uint64_t first = (*(struct isomem_team *const *)a)->order, second = (*(struct isomem_team *const *)b)->order;
    return (first > second) - (first < second);
}

/* Those that do not yet have a GPU side, or that do. */
static size_t list_teams(const struct isomem_job *job, bool equipped, struct isomem_team **teams) {
    size_t count = 0;
    isomem_teams_lock();
    for (int slot = 0; slot < SHMEMX_MAX_TEAMS; slot++)
        if ((teams[count] = isomem_team_in_slot(slot)) && teams[count]->job == job &&
            (teams[count]->gpu != NULL) == equipped)
            count++;
    isomem_teams_unlock();
    return count;
}

/* Teams made before now. A PE goes on after a failure, since the members of its other teams are waiting. */
static int equip_teams(const struct isomem_job *job, const char *call) {
    struct isomem_gpus *gpus = job->gpus;
    /* A GPU's atomics on host memory are atomic only among its own threads. */
    gpus->native_atomics =
        gpus->all_on_one_gpu || (gpus->native_atomics && job->gpu_heap->provider != &isomem_host_provider);
    struct isomem_team *teams[SHMEMX_MAX_TEAMS];
    const size_t count = list_teams(job, false, teams);
    qsort(teams, count, sizeof(struct isomem_team *), by_order);
    int code = SHMEMX_SUCCESS;
    for (size_t i = 0; i < count; i++) {
        const int result = atomic_load(&teams[i]->status) ? SHMEMX_SUCCESS : equip(teams[i], call);
        if (result && !atomic_load(&teams[i]->status))
            code = result;
    }
    return code;
}

static int publish(struct isomem_job *job, const char *call) {
    const struct isomem_gpu_heap *heap = job->gpu_heap;
    int code = SHMEMX_SUCCESS;
    ISOMEM_FOR_FEATURES_WITH(start) { code = code ? code : (*feature)->start(job, call); }
    if (code || job->alone)
        return code;
    const struct isomem_device_state state = {heap->base,
                                              heap->bytes,
                                              isomem_team_views(),
                                              job->gpus->native_atomics,
                                              (uint32_t)isomem_window_start(job),
                                              (uint32_t)isomem_local_window(job),
                                              isomem_gpus_are_spread(job) ? isomem_device.queue
                                                                          : (struct isomem_remote_queue){0},
                                              job->team->gpu->whole};
    return isomem_device_code_publish(call, &state);
}

static void detach(struct isomem_job *job) {
    struct isomem_team *teams[SHMEMX_MAX_TEAMS];
    isomem_teams_lock(); /* which a search of all heaps holds */
    atomic_store(&job->attached, false);
    isomem_teams_unlock();
    if (!job->alone)
        isomem_device_code_withdraw();
    ISOMEM_FOR_FEATURES_WITH(stop) { (*feature)->stop(job); }
    const size_t count = list_teams(job, true, teams);
    for (size_t i = 0; i < count; i++)
        unequip(teams[i]);
    isomem_gpu_heap_close(job);
    free(job->gpus);
    job->gpus = NULL;
    job->fabric = false;
    release_device();
}

int isomem_gpu_attach(struct isomem_job *job, const char *call) {
    struct isomem_team *team = job->team;
    int code = job->alone ? SHMEMX_SUCCESS : isomem_require_init(call);
    if (code || atomic_load(&job->attached) || (code = isomem_team_check(team)))
        return code;
    const int own_code = acquire_device(job, call);
    if ((code = isomem_team_agree(team, call, own_code)) || (code = isomem_device_meet_peers(job, call)) ||
        (code = open_heap(job, call)) || (code = isomem_team_agree(team, call, equip_teams(job, call))) ||
        (code = isomem_team_agree(team, call, publish(job, call)))) {
        if (!own_code)
            detach(job);
        return code;
    }
    atomic_store(&job->attached, true);
    isomem_debug(call, "GPU %d (%s), %s heap of %zu bytes at %p, up to %d blocks in a collective",
                 isomem_device.ordinal, isomem_device.own->bus_id, job->gpu_heap->provider->name, job->gpu_heap->bytes,
                 (void *)job->gpu_heap->base, team->gpu->sharing.max_blocks);
    return SHMEMX_SUCCESS;
}

int shmemx_gpu_init(void) { return isomem_gpu_attach(&isomem_job, __func__); }

int shmemx_team_gpu_init(shmem_team_t team) {
    struct isomem_team *found = NULL;
    const int code = isomem_team_find(__func__, team, &found);
    return code                        ? code
           : found == found->job->team ? isomem_gpu_attach(found->job, __func__)
                                       : isomem_require_gpu(found->job, __func__);
}

void isomem_await_team(const struct isomem_team *team) {
    isomem_gpu_team_await_calls(team);
    ISOMEM_FOR_FEATURES_WITH(await_team) { (*feature)->await_team(team); }
    if (team->job->alone && !team->gpu->suspended)
        isomem_await_stores(team->gpu);
    isomem_status_page_read(team);
}

int shmemx_team_synchronize(shmem_team_t team) {
    struct isomem_team *found = NULL;
    int code = isomem_team_find(__func__, team, &found);
    if (code || (code = isomem_require_gpu(found->job, __func__)))
        return code;
    cu_context previous = isomem_device_enter();
    if (found->gpu)
        isomem_await_team(found);
    isomem_device_leave(previous);
    return isomem_team_check(found);
}

void isomem_gpu_finalize(struct isomem_job *job) {
    if (!atomic_load(&job->attached))
        return;
    cu_context previous = isomem_device_enter(), ours = isomem_device.context;
    isomem_await_team(job->team);
    if (!job->alone && !isomem_team_check(job->team))
        isomem_team_agree(job->team, "shmem_finalize", SHMEMX_SUCCESS); /* the peers' kernels have ended too */
    detach(job);
    if (previous != ours)
        isomem_cuda.cuCtxSetCurrent(previous);
}

static int create_team(struct isomem_team *team, const char *call) {
    if (!atomic_load(&team->job->attached))
        return SHMEMX_SUCCESS;
    cu_context previous = isomem_device_enter();
    const int code = equip(team, call);
    isomem_device_leave(previous);
    return code;
}

static void destroy_team(struct isomem_team *team) {
    if (!team->gpu)
        return;
    cu_context previous = isomem_device_enter();
    isomem_await_team(team);
    if (!isomem_team_check(team))
        isomem_team_agree(team, "shmem_team_destroy", SHMEMX_SUCCESS); /* the peers' kernels have ended too */
    unequip(team);
    isomem_device_leave(previous);
}

static void leave_team(const struct isomem_team *team) {
    ISOMEM_FOR_FEATURES_WITH(leave_team) { (*feature)->leave_team(team); }
}

const struct isomem_team_hooks isomem_feature_hooks = {create_team,
                                                       destroy_team,
                                                       leave_team,
                                                       isomem_status_page_release,
                                                       isomem_status_page_read,
                                                       isomem_status_page_update,
                                                       isomem_alone_create_from,
                                                       isomem_alone_destroy,
                                                       isomem_add_shortage_of_queues};
