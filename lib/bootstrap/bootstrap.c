#include "bootstrap.h"

#include "core/error.h"
#include "core/settings.h"
#include "core/tagged.h"
#include "plugin.h"
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static const struct isomem_mpi_plugin *mpi;
static pid_t mpi_process;

/* How many processes the launcher says it started: 1 with no launcher, 0 if it does not say. */
static long launched_processes(void) {
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (size_t index = 0; index < sizeof sizes / sizeof sizes[0]; index++) {
        const char *text = getenv(sizes[index]);
        if (text)
            return strtol(text, NULL, 10);
    }
    return getenv("PMIX_RANK") ? 0 : 1;
}

static int open_mpi(const char *call, bool threads, struct isomem_bootstrap *bootstrap) {
    const struct isomem_mpi_plugin *plugin =
        mpi ? mpi : isomem_plugin_find(call, "isomem-mpi.so", "isomem_mpi_plugin", "Open MPI (libopenmpi-dev)");
    if (!plugin)
        return SHMEMX_ERROR_UNSUPPORTED;
    if (strcmp(plugin->version, ISOMEM_VERSION) != 0)
        return isomem_fail(SHMEMX_ERROR_VERSION, call, "the library is version %s and its MPI plug-in is %s",
                           ISOMEM_VERSION, plugin->version);
    mpi = plugin;
    mpi_process = getpid();
    bootstrap->uses_mpi = true;
    const char *problem = mpi->open(bootstrap->attr.mpi_comm, threads, &bootstrap->rank, &bootstrap->size);
    return problem ? isomem_fail(SHMEMX_ERROR_SYSTEM, call, "%s", problem) : SHMEMX_SUCCESS;
}

/* Not mpirun, whose daemons srun may have started. */
static bool is_task_of_srun(void) { return getenv("SLURM_STEP_NUM_TASKS") && !getenv("OMPI_COMM_WORLD_SIZE"); }

/* Open MPI 4 may end the process inside MPI_Init, so this cannot wait for the failure. Nor is it an error yet: an MPI
 * that was built with Slurm's own PMI library needs no option. */
static void warn_of_bare_srun(const char *call) {
    const char *task = getenv("SLURM_PROCID");
    if (is_task_of_srun() && !getenv("PMIX_RANK") && !getenv("PMI_RANK") && !mpi && task && !strcmp(task, "0"))
        isomem_warn(call, "srun has started no PMI server; if MPI fails to start, use srun --mpi=pmix");
}

static int open_launcher(const char *call, bool threads, struct isomem_bootstrap *bootstrap) {
    long launched = launched_processes();
    if (launched == 1)
        return SHMEMX_SUCCESS;
    warn_of_bare_srun(call);
    int code = open_mpi(call, threads, bootstrap);
    if (!code && launched > 1 && bootstrap->size == 1)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "the launcher started %ld processes, but MPI sees one; %s",
                           launched,
                           is_task_of_srun() ? "use srun --mpi=pmix, or isomem-run in place of srun"
                                             : "use isomem-run, or the mpirun of the MPI that isomem was built with");
    return code;
}

static int open_ranked(const char *call, struct isomem_bootstrap *bootstrap) {
    const shmemx_init_attr_t *attr = &bootstrap->attr;
    if (attr->nranks < 1 || attr->nranks > ISOMEM_MOST_RANKS)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "attr.nranks is %d, allowed 1..%d", attr->nranks,
                           ISOMEM_MOST_RANKS);
    if (attr->rank < 0 || attr->rank >= attr->nranks)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "attr.rank is %d, allowed 0..%d", attr->rank,
                           attr->nranks - 1);
    if (!attr->allgather && !bootstrap->uses_id)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "attr.allgather is null");
    bootstrap->rank = attr->rank;
    bootstrap->size = attr->nranks;
    return bootstrap->uses_id ? isomem_rendezvous_open(&bootstrap->rendezvous, call, attr, isomem_settings.timeout)
                              : SHMEMX_SUCCESS;
}

int isomem_bootstrap_open(const char *call, uint64_t flags, const shmemx_init_attr_t *attr, bool threads,
                          struct isomem_bootstrap *bootstrap) {
    *bootstrap = (struct isomem_bootstrap){.size = 1};
    if (flags == 0)
        return open_launcher(call, threads, bootstrap);
    if (flags != SHMEMX_INIT_WITH_MPI_COMM && flags != SHMEMX_INIT_WITH_ALLGATHER && flags != SHMEMX_INIT_WITH_UNIQUEID)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call,
                           "flags is %" PRIu64 ", allowed 0, SHMEMX_INIT_WITH_MPI_COMM, _ALLGATHER or _UNIQUEID",
                           flags);
    if (!attr)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "attr is null");
    int code = isomem_read_tagged(call, "attr", attr, &bootstrap->attr, sizeof bootstrap->attr);
    if (code)
        return code;
    bootstrap->uses_id = flags == SHMEMX_INIT_WITH_UNIQUEID;
    if (flags != SHMEMX_INIT_WITH_MPI_COMM)
        return open_ranked(call, bootstrap);
    if (!bootstrap->attr.mpi_comm)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call, "attr.mpi_comm is null; it must point to an MPI_Comm");
    return open_mpi(call, threads, bootstrap);
}

void isomem_bootstrap_close(struct isomem_bootstrap *bootstrap) {
    if (bootstrap->uses_id)
        isomem_rendezvous_close(&bootstrap->rendezvous);
}

int isomem_bootstrap_allgather(const char *call, struct isomem_bootstrap *bootstrap, const void *mine, void *all,
                               size_t bytes) {
    const shmemx_init_attr_t *attr = &bootstrap->attr;
    if (bootstrap->uses_mpi) {
        const char *problem = mpi->allgather(attr->mpi_comm, mine, all, bytes, isomem_settings.timeout);
        return problem ? isomem_fail(SHMEMX_ERROR_SYSTEM, call, "%s", problem) : SHMEMX_SUCCESS;
    }
    if (bootstrap->uses_id)
        return isomem_rendezvous_allgather(&bootstrap->rendezvous, call, mine, all, bytes);
    if (!attr->allgather) {
        memcpy(all, mine, bytes);
        return SHMEMX_SUCCESS;
    }
    int result = attr->allgather(mine, all, bytes, attr->context);
    return result && !bootstrap->explains ? isomem_fail(SHMEMX_ERROR_SYSTEM, call, "attr.allgather returned %d", result)
                                          : result;
}

void isomem_bootstrap_leave(enum isomem_leave how) {
    if (mpi && mpi_process == getpid())
        mpi->leave(how);
}
