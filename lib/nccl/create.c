/* Making communicators: from an id, or from another. */
#include "close.h"
#include "tasks.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

_Static_assert(sizeof(ncclUniqueId) == sizeof(shmemx_uniqueid_t), "one is the other");

/* NCCL waits for ever, so right programs let a rank be hours late, and bring watchdogs of their own. A rank that has
 * died or left, or that makes another call, is found at once whatever the limit. */
static const double default_timeout_seconds = 24 * 3600;

static const char one_gpu[] = "isomem cannot drive several GPUs from one process; start a process for each rank";

static ncclResult_t equip(const char *call, struct nccl_comm *comm) {
    const char *timeout = getenv("SHMEMX_TIMEOUT");
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    comm->rank = shmem_team_my_pe(comm->team);
    comm->size = shmem_team_n_pes(comm->team);
    comm->device = shmemx_gpu_device();
    comm->hash = ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) ^ (uint64_t)getpid() << 40;
    int code = shmemx_broadcast(comm->team, &comm->hash, &comm->hash, sizeof comm->hash, 0, SHMEMX_STREAM_HOST);
    if (!code && !(timeout && *timeout))
        code = shmemx_team_set_timeout(comm->team, default_timeout_seconds);
    ncclResult_t result = nccl_result(call, code);
    if (!result && !(comm->messages = calloc(2 * (size_t)comm->size, sizeof *comm->messages)))
        result = nccl_out_of_memory(call);
    for (int index = 0; index < 2 && !result; index++)
        result = NCCL_CUDA(call, cuStreamCreate, &comm->side_streams[index], NCCL_NON_BLOCKING_STREAM);
    if (!result)
        result = nccl_order_open(call, &comm->order);
    return result ? result : NCCL_CUDA(call, cuEventCreate, &comm->event, NCCL_UNTIMED_EVENT);
}

/* `code` is that of the call that gave the team. */
static ncclResult_t adopt(const struct nccl_task *task, int code, shmem_team_t team) {
    struct nccl_comm *comm = task->made;
    if (code && comm && comm->cancel == NCCL_RANKS_SHARE_PROCESS)
        return nccl_fail(ncclInvalidUsage, task->call, "two ranks with one unique id are in this process. %s", one_gpu);
    if (code || !comm)
        return nccl_result(task->call, code);
    comm->team = team;
    const ncclResult_t result = equip(task->call, comm);
    if (result)
        shmem_team_destroy(team);
    else if (nccl_is_verbose() && comm->rank == 0)
        (void)fprintf(stderr, "isomem %s in place of NCCL: %s has made a communicator of %d\n", ISOMEM_VERSION,
                      task->call, comm->size);
    return result;
}

static ncclResult_t meet(const struct nccl_task *task, const shmemx_uniqueid_t *id) {
    shmemx_init_attr_t attr = SHMEMX_INIT_ATTR_INITIALIZER;
    shmem_team_t team = SHMEM_TEAM_INVALID;
    attr.rank = task->rank;
    attr.nranks = task->nranks;
    attr.uniqueid = id;
    attr.cancel = &task->made->cancel;
    attr.error_handler = nccl_on_team_error;
    const int code = task->made->cancel == NCCL_RANKS_SHARE_PROCESS
                         ? SHMEMX_ERROR_UNSUPPORTED
                         : shmemx_team_create(SHMEMX_INIT_WITH_UNIQUEID, &attr, &team);
    return adopt(task, code, team);
}

static ncclResult_t join(struct nccl_task *task) {
    if (task->has_spare_id)
        (void)shmemx_release_uniqueid(&task->spare_id); /* if that fails, its thread is gone already */
    return meet(task, &task->id);
}

/* Only one of the old ranks need have the id, and the others do not know which. */
static ncclResult_t grow(struct nccl_task *task) {
    const struct nccl_comm *parent = task->comm;
    shmemx_uniqueid_t id = task->id;
    int32_t holder = task->has_id ? parent->rank : -1;
    int code = shmemx_allreduce(parent->team, &holder, &holder, 1, SHMEMX_INT32, SHMEMX_MAX, SHMEMX_STREAM_HOST);
    if (!code && holder < 0)
        return nccl_fail(ncclInvalidArgument, task->call, "uniqueId is null on every rank of comm");
    if (code || (code = shmemx_broadcast(parent->team, &id, &id, sizeof id, holder, SHMEMX_STREAM_HOST)))
        return nccl_result(task->call, code);
    return meet(task, &id);
}

/* A revoked communicator's team is aborted, and can only be shrunk: here to all of its ranks. */
static ncclResult_t split(struct nccl_task *task) {
    const bool revoked = atomic_load(&task->comm->state) == NCCL_REVOKED;
    shmem_team_t parent = task->comm->team, team = SHMEM_TEAM_INVALID;
    int code = revoked ? shmemx_team_shrink(task->comm->team, NULL, 0, &parent) : SHMEMX_SUCCESS;
    if (code)
        return nccl_result(task->call, code);
    code = shmemx_team_split(parent, task->color, task->key, &team);
    const ncclResult_t result = adopt(task, code, team);
    if (revoked)
        shmem_team_destroy(parent);
    return result;
}

static ncclResult_t shrink(struct nccl_task *task) {
    shmem_team_t team = SHMEM_TEAM_INVALID;
    const int code = shmemx_team_shrink(task->comm->team, task->excluded, task->nexcluded, &team);
    return adopt(task, code, team);
}

/* The rest of a configuration tunes NCCL's own kernels and transports. */
static ncclResult_t read_config(struct nccl_task *task, const ncclConfig_t *config) {
    const char *forced = getenv("NCCL_COMM_BLOCKING");
    task->blocking = config || !task->comm || task->comm->blocking;
    if (config) {
        const ncclResult_t result = nccl_check_tag(task->call, "config", config->size, config->magic,
                                                   offsetof(ncclConfig_t, blocking) + sizeof config->blocking);
        if (result)
            return result;
        if (config->blocking != NCCL_CONFIG_UNDEF_INT && config->blocking != 0 && config->blocking != 1)
            return nccl_fail(ncclInvalidArgument, task->call, "config->blocking is %d, allowed 0 or 1",
                             config->blocking);
        task->blocking = config->blocking != 0;
    }
    if (forced && *forced && strcmp(forced, "0") != 0 && strcmp(forced, "1") != 0)
        return nccl_fail(ncclInvalidArgument, task->call, "NCCL_COMM_BLOCKING is \"%.20s\", allowed 0 or 1", forced);
    if (forced && *forced)
        task->blocking = *forced == '1';
    return ncclSuccess;
}

/* The handle is given out first, so that another thread can abort it. */
static ncclResult_t make(struct nccl_task *task, int device, const ncclConfig_t *config, ncclComm_t *newcomm) {
    nccl_context context = task->comm ? task->comm->context : NULL;
    ncclResult_t result = read_config(task, config);
    if (!result && !context)
        result = nccl_find_context(task->call, device, &context);
    if (result || (result = nccl_comm_reserve(task->call, &task->made))) {
        free(task->excluded);
        return result;
    }
    task->made->context = context;
    task->made->blocking = task->blocking;
    ncclComm_t handle = *newcomm = nccl_handle_of(task->made);
    result = nccl_task_submit(task);
    if (result && result != ncclInProgress) {
        *newcomm = NULL;
        nccl_close(handle);
    }
    return result;
}

static ncclResult_t clear(const char *call, ncclComm_t *newcomm) {
    if (!newcomm)
        return nccl_null(call, "the place for the new communicator");
    *newcomm = NULL;
    return ncclSuccess;
}

static ncclResult_t init(const char *call, ncclComm_t *comm, int nranks, int rank, int nids, const ncclUniqueId *ids,
                         int device, const ncclConfig_t *config) {
    const ncclResult_t result = clear(call, comm);
    if (result || !ids)
        return result ? result : nccl_null(call, "the unique id");
    if (nranks < 1)
        return nccl_fail(ncclInvalidArgument, call, "nranks is %d, allowed 1 or more", nranks);
    if (rank < 0 || rank >= nranks)
        return nccl_fail(ncclInvalidArgument, call, "rank is %d, allowed 0..%d", rank, nranks - 1);
    if (nids < 1 || nids > nranks)
        return nccl_fail(ncclInvalidArgument, call, "nId is %d, allowed 1..%d", nids, nranks);
    struct nccl_task task = {.call = call, .run = join, .has_id = true, .nranks = nranks, .rank = rank};
    memcpy(&task.id, ids, sizeof task.id);
    /* All meet at the first id. Each of the others has a thread waiting, which one rank ends. */
    if ((task.has_spare_id = rank < nids && memcmp(&ids[rank], ids, sizeof *ids) != 0))
        memcpy(&task.spare_id, &ids[rank], sizeof task.spare_id);
    return make(&task, device, config, comm);
}

static ncclResult_t make_id(const char *call, ncclUniqueId *id) {
    return nccl_result(call, shmemx_get_uniqueid((shmemx_uniqueid_t *)id));
}

NCCL_ROUTINE(ncclResult_t, ncclGetUniqueId)(ncclUniqueId *id) { return make_id(__func__, id); }

NCCL_ROUTINE(ncclResult_t, ncclCommGetUniqueId)(ncclComm_t comm, ncclUniqueId *id) {
    struct nccl_comm *found = NULL;
    const ncclResult_t result = nccl_enter(__func__, comm, NCCL_IF_READY, &found);
    return result ? result : nccl_leave(found, make_id(__func__, id));
}

NCCL_ROUTINE(ncclResult_t, ncclCommInitRank)(ncclComm_t *comm, int nranks, ncclUniqueId id, int rank) {
    return init(__func__, comm, nranks, rank, 1, &id, NCCL_CURRENT_GPU, NULL);
}

NCCL_ROUTINE(ncclResult_t, ncclCommInitRankConfig)
(ncclComm_t *comm, int nranks, ncclUniqueId id, int rank, ncclConfig_t *config) {
    return init(__func__, comm, nranks, rank, 1, &id, NCCL_CURRENT_GPU, config);
}

NCCL_ROUTINE(ncclResult_t, ncclCommInitRankScalable)
(ncclComm_t *comm, int nranks, int rank, int nids, ncclUniqueId *ids, ncclConfig_t *config) {
    return init(__func__, comm, nranks, rank, nids, ids, NCCL_CURRENT_GPU, config);
}

NCCL_ROUTINE(ncclResult_t, ncclCommInitAll)(ncclComm_t *comm, int ndev, const int *devices) {
    ncclUniqueId id;
    if (ndev < 1)
        return nccl_fail(ncclInvalidArgument, __func__, "ndev is %d, allowed 1", ndev);
    if (ndev > 1)
        return nccl_fail(ncclInvalidUsage, __func__, "ndev is %d. %s", ndev, one_gpu);
    if (devices && *devices < 0)
        return nccl_fail(ncclInvalidArgument, __func__, "devlist[0] is %d, allowed 0 or more", *devices);
    ncclResult_t result = make_id(__func__, &id);
    if (result)
        return result;
    result = init(__func__, comm, 1, 0, 1, &id, devices ? *devices : 0, NULL);
    if (result && result != ncclInProgress)
        (void)shmemx_release_uniqueid((const shmemx_uniqueid_t *)&id);
    return result;
}

NCCL_ROUTINE(ncclResult_t, ncclCommSplit)
(ncclComm_t comm, int color, int key, ncclComm_t *newcomm, ncclConfig_t *config) {
    struct nccl_task task = {.call = __func__, .run = split, .color = color, .key = key};
    ncclResult_t result = clear(__func__, newcomm);
    if (result || (result = nccl_enter(__func__, comm, NCCL_IF_PARENT, &task.comm)))
        return result;
    if (color >= 0)
        result = make(&task, NCCL_CURRENT_GPU, config, newcomm);
    else if (color != NCCL_SPLIT_NOCOLOR)
        result =
            nccl_fail(ncclInvalidArgument, __func__, "color is %d, allowed 0 or more, or NCCL_SPLIT_NOCOLOR", color);
    else if (!(result = read_config(&task, config)))
        result = nccl_task_submit(&task);
    return nccl_leave(task.comm, result);
}

/* Here as well as in the team, so that a call with a bad list aborts nothing. */
static ncclResult_t check_excluded(const char *call, const struct nccl_comm *comm, const int *excluded, int count) {
    if (count < 0 || count >= comm->size)
        return nccl_fail(ncclInvalidArgument, call, "excludeRanksCount is %d, allowed 0..%d", count, comm->size - 1);
    if (count && !excluded)
        return nccl_null(call, "excludeRanksList");
    for (int index = 0; index < count; index++)
        if (excluded[index] < 0 || excluded[index] >= comm->size || excluded[index] == comm->rank)
            return nccl_fail(ncclInvalidArgument, call,
                             "excludeRanksList[%d] is %d, allowed 0..%d but for the caller's %d", index,
                             excluded[index], comm->size - 1, comm->rank);
    return ncclSuccess;
}

NCCL_ROUTINE(ncclResult_t, ncclCommShrink)
(ncclComm_t comm, int *excluded, int count, ncclComm_t *newcomm, ncclConfig_t *config, int flags) {
    struct nccl_task task = {.call = __func__, .run = shrink, .nexcluded = count};
    ncclResult_t result = clear(__func__, newcomm);
    if (!result && flags & ~NCCL_SHRINK_ABORT)
        result = nccl_fail(ncclInvalidArgument, __func__, "shrinkFlags is %d, allowed 0 or NCCL_SHRINK_ABORT", flags);
    if (result || (result = nccl_enter(__func__, comm, NCCL_IF_PARENT, &task.comm)))
        return result;
    if ((result = check_excluded(__func__, task.comm, excluded, count)) || (result = read_config(&task, config)))
        return nccl_leave(task.comm, result);
    if (count && !(task.excluded = malloc((size_t)count * sizeof *excluded)))
        return nccl_leave(task.comm, nccl_out_of_memory(__func__));
    if (count)
        memcpy(task.excluded, excluded, (size_t)count * sizeof *excluded);
    if (flags)
        nccl_revoke(task.comm);
    result = make(&task, NCCL_CURRENT_GPU, config, newcomm);
    return nccl_leave(task.comm, result);
}

NCCL_ROUTINE(ncclResult_t, ncclCommGrow)
(ncclComm_t comm, int nranks, const ncclUniqueId *id, int rank, ncclComm_t *newcomm, ncclConfig_t *config) {
    if (!comm)
        return init(__func__, newcomm, nranks, rank, 1, id, NCCL_CURRENT_GPU, config);
    struct nccl_task task = {.call = __func__, .run = grow, .has_id = id, .nranks = nranks};
    ncclResult_t result = clear(__func__, newcomm);
    if (result || (result = nccl_enter(__func__, comm, NCCL_IF_READY, &task.comm)))
        return result;
    task.rank = task.comm->rank;
    if (id)
        memcpy(&task.id, id, sizeof task.id);
    if (nranks <= task.comm->size)
        result =
            nccl_fail(ncclInvalidArgument, __func__, "nRanks is %d, allowed more than %d", nranks, task.comm->size);
    else if (rank != -1)
        result = nccl_fail(ncclInvalidArgument, __func__, "rank is %d, allowed -1 on a rank of comm", rank);
    else
        result = make(&task, NCCL_CURRENT_GPU, config, newcomm);
    return nccl_leave(task.comm, result);
}
