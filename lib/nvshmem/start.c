/* Start-up in two stages, as NVSHMEM programs expect, and their blocking calls on GPU memory. */
#include "bootstrap/unique_id.h"
#include "core/error.h"
#include "core/job.h"
#include "core/settings.h"
#include "gpu/driver/device.h"
#include "runtime/attach.h"
#include "runtime/init.h"
#include "teams.h"
#include <nvshmem/nvshmem_library.h>
#include <stdlib.h>

int shmemx_internal_nvshmem_report(int code) {
    if (code)
        (void)fprintf(stderr, "isomem: error: %s\n", shmemx_last_error());
    return code;
}

int shmemx_internal_nvshmem_refuse(const char *call, const char *problem) {
    return shmemx_internal_nvshmem_report(isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "%s", problem));
}

int shmemx_internal_nvshmem_stage(void) { return isomem_job.initialized + atomic_load(&isomem_job.attached); }

static int attach_if_chosen(const char *call) {
    struct isomem_team *world = NULL;
    if (atomic_load(&isomem_job.attached))
        return SHMEMX_SUCCESS;
    const int code = isomem_team_find(call, SHMEM_TEAM_WORLD, &world);
    if (code)
        return code;
    const int lacking =
        isomem_has_chosen_gpu(call) ? SHMEMX_SUCCESS : isomem_fail(SHMEMX_ERROR_NO_GPU, call, "no GPU is chosen");
    return isomem_team_agree(world, call, lacking) ? isomem_team_check(world) : isomem_gpu_attach(&isomem_job, call);
}

void shmemx_internal_nvshmem_attach_if_chosen(const char *call) {
    /* An error on the world has been to the handler. */
    if (attach_if_chosen(call) && !(isomem_job.initialized && atomic_load(&isomem_team_world()->status)))
        isomem_fatal_last_error();
}

/* NVSHMEM's size is all the program's, while a heap of ours holds the scratch too, and is handed out in pools. */
static void size_heap(void) {
    enum { TEAMS = 8, POOLS_BYTES = 32 << 20 };
    struct isomem_settings *settings = &isomem_settings;
    const char *own_size = getenv("SHMEMX_GPU_HEAP_SIZE");
    if (!(own_size && *own_size) && !atomic_load(&isomem_job.attached))
        settings->gpu_heap_size =
            settings->nvshmem_size + settings->scratch_size + TEAMS * settings->team_scratch_size + POOLS_BYTES;
}

int shmemx_internal_nvshmem_init(const char *call, void *mpi_comm, const void *id, int rank, int nranks) {
    shmemx_init_attr_t attr = {
        .size = sizeof attr, .mpi_comm = mpi_comm, .rank = rank, .nranks = nranks, .uniqueid = id};
    const unsigned flags = id ? SHMEMX_INIT_WITH_UNIQUEID : mpi_comm ? SHMEMX_INIT_WITH_MPI_COMM : 0;
    /* A later call only counts, whatever it was given, as in NVSHMEM. */
    int code = isomem_init(call, isomem_job.initialized ? 0 : flags, &attr, false);
    if (!code) {
        size_heap();
        isomem_nvshmem_prepare_team_ids();
        code = attach_if_chosen(call);
    }
    return shmemx_internal_nvshmem_report(code);
}

int isomem_nvshmem_make_id(const char *call, void *id) {
    return isomem_unique_id_make(call, "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "NVSHMEM_BOOTSTRAP_UID_SOCK_FAMILY", id);
}

int shmemx_internal_nvshmem_make_id(void *id) {
    return shmemx_internal_nvshmem_report(isomem_nvshmem_make_id("nvshmemx_get_uniqueid", id));
}

/* A collective must not hold up the stream of the host's puts, which another thread may need to let it finish. */
cudaStream_t shmemx_internal_nvshmem_stream(int waits_for_pes) {
    enum { PER_THREAD_STREAM = 2 };
    return waits_for_pes ? (cudaStream_t)isomem_pointer(PER_THREAD_STREAM) : isomem_device.stream;
}

int shmemx_internal_nvshmem_complete(const char *call, int code, shmem_team_t team, int waits_for_pes) {
    if (code)
        return shmemx_internal_nvshmem_report(code);
    cu_context previous = isomem_device_enter();
    code = ISOMEM_CUDA(call, cuStreamSynchronize, shmemx_internal_nvshmem_stream(waits_for_pes));
    isomem_device_leave(previous);
    return code ? shmemx_internal_nvshmem_report(code) : shmemx_team_status(team);
}
