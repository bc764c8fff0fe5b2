/* A job is a set of processes that have started up together. The OpenSHMEM world is one, and so is each team that
 * stands alone. A process may be in many; their PEs are numbered separately. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* A process of a job. A local PE is on this machine, and a remote one on another. */
struct isomem_peer {
    int pe;
    int local;                    /* its place among the PEs of this machine; -1 for a remote PE */
    int machine;                  /* the lowest PE of its machine */
    struct isomem_vitals *vitals; /* in memory that this machine's PEs share */
    char host[65];
};

struct isomem_job {
    bool initialized;
    bool forked;    /* this process is a child of a PE, and can be none itself */
    bool alone;     /* it has one team, and no symmetric host memory */
    unsigned start; /* tells one job of this process from another */
    int my_pe;
    int n_pes;
    int my_local;              /* this PE's place among the PEs of its machine */
    int n_local;               /* PEs on this machine */
    int first_local;           /* the lowest PE of this machine */
    struct isomem_peer *peers; /* by PE */
    bool spread;               /* over several machines */
    bool fabric;               /* and yet its GPUs all map each other; see gpu/driver/fabric.h */
    int partitioned_from;      /* if not 0, a remote PE that only namespaces keep from being local to PE 0 */
    bool crowded;    /* the machine's PEs outnumber their CPUs, so spinning only delays the PE that is waited for */
    uint64_t secret; /* the same on every PE */
    _Atomic double timeout;     /* seconds that it waits for a PE outside a team's calls; 0 for no limit */
    const volatile int *cancel; /* during start-up: null, or the program's word that ends it */
    atomic_bool is_starting;    /* and stands alone, so that the program has no handle of its team yet */
    atomic_bool troubled;       /* one of its teams has had an error */
    atomic_bool attached;       /* to the GPU */

    /* What each layer keeps for it. */
    struct isomem_mesh *mesh;
    struct isomem_net *net;   /* null unless it is spread */
    char **control_areas;     /* by PE; null for a remote one */
    struct isomem_team *team; /* of all its PEs */
    struct isomem_gpus *gpus;
    struct isomem_gpu_heap *gpu_heap;
    struct isomem_watch *watch;
};

/* The world's. */
extern struct isomem_job isomem_job;

/* Set once some PE has called shmem_global_exit. */
extern atomic_bool isomem_job_is_ending;

static inline bool isomem_is_local(const struct isomem_job *job, int pe) { return job->peers[pe].local >= 0; }
/* Whether that PE's GPU heap is mapped here, and whether any PE's is not. */
static inline bool isomem_gpu_maps(const struct isomem_job *job, int pe) {
    return job->fabric || isomem_is_local(job, pe);
}
static inline bool isomem_gpus_are_spread(const struct isomem_job *job) { return job->spread && !job->fabric; }

static inline const char *isomem_host_of(const struct isomem_job *job, int pe) { return job->peers[pe].host; }
static inline struct isomem_vitals *isomem_vitals_of(const struct isomem_job *job, int pe) {
    return job->peers[pe].vitals;
}

/* SHMEMX_ERROR_NOT_INITIALIZED, with a message, outside init..finalize. */
int isomem_require_init(const char *call);

/* Ends the job instead, for standard calls. */
void isomem_need_init(const char *call);

/* SHMEMX_ERROR_ABORTED, with a message, once the program has set such a word. */
int isomem_check_cancel(const char *call, const volatile int *cancel);

/* For a wait outside a team's calls that has lasted `seconds`: the same, or a timeout that names the PE. */
int isomem_job_check_wait(const struct isomem_job *job, const char *call, double seconds, int pe, const char *deed);
