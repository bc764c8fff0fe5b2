/* Teams from a unique id. NVSHMEM's ids have 64 bits, so one only says where in its maker's heap the whole id is. */
#include "teams.h"

#include "bootstrap/unique_id.h"
#include "core/error.h"
#include "team/registry.h"
#include <nvshmem/nvshmem_library.h>

enum { KEPT_IDS = 256 };

static struct kept_id {
    uint64_t short_id; /* its maker << 32 | its number, from 1 */
    shmemx_uniqueid_t id;
} * kept;                /* symmetric */
static unsigned kept_in; /* the job's start */
static atomic_uint made;

void isomem_nvshmem_prepare_team_ids(void) {
    if (kept && kept_in == isomem_job.start)
        return;
    kept = shmem_calloc(KEPT_IDS, sizeof *kept);
    kept_in = isomem_job.start;
}

static int require_room(const char *call) {
    const int code = isomem_require_init(call);
    if (code || (kept && kept_in == isomem_job.start))
        return code;
    return isomem_fail(SHMEMX_ERROR_NOT_INITIALIZED, call,
                       "it needs nvshmem_init or nvshmemx_init_attr, and a SHMEM_SYMMETRIC_SIZE of 64K or more");
}

int shmemx_internal_nvshmem_make_team_id(uint64_t *id) {
    static const char call[] = "nvshmemx_team_get_uniqueid";
    int code = id ? require_room(call) : isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "uniqueid is null");
    if (code || !id)
        return shmemx_internal_nvshmem_report(code);
    const unsigned number = atomic_fetch_add(&made, 1) + 1;
    struct kept_id *place = &kept[number % KEPT_IDS];
    if (!(code = isomem_nvshmem_make_id(call, &place->id)))
        *id = place->short_id = (uint64_t)isomem_job.my_pe << 32 | number;
    return shmemx_internal_nvshmem_report(code);
}

static int look_up(const char *call, uint64_t id, struct kept_id *found) {
    found->short_id = 0;
    if (id >> 32 < (uint64_t)isomem_job.n_pes)
        shmem_getmem(found, &kept[id % KEPT_IDS], sizeof *found, (int)(id >> 32));
    return id && found->short_id == id
               ? SHMEMX_SUCCESS
               : isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call,
                             "config->uniqueid is not one of the last %d that a PE of this job has made", KEPT_IDS);
}

int shmemx_internal_nvshmem_team_init(shmem_team_t *team, uint64_t id, int num_contexts, int npes, int rank) {
    static const char call[] = "nvshmemx_team_init";
    struct kept_id found;
    int code = require_room(call);
    if (!code && !(code = look_up(call, id, &found)))
        code = isomem_team_join(call, &(shmemx_init_attr_t){.uniqueid = &found.id, .rank = rank, .nranks = npes},
                                num_contexts, team);
    return shmemx_internal_nvshmem_report(code);
}
