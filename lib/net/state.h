/* What the files of lib/net keep for one job. Each job has its own UCX worker, lock and thread: UCX pairs up the
 * endpoints between two workers, so closing one job's could break another's. */
#pragma once
#include "bootstrap/nics.h"
#include "core/job.h"
#include "link.h"
#include "spares.h"
#include <poll.h>
#include <pthread.h>

struct isomem_net {
    const struct isomem_job *job;
    const struct isomem_net_hooks *hooks;
    const struct isomem_ucx_plugin *ucx;
    struct isomem_ucx *worker; /* null once it is closed */
    struct isomem_ucx_facts facts;
    char nics[ISOMEM_NIC_LIST_BYTES]; /* those near its GPU; empty for any */
    bool addresses_swapped;

    /* link.c */
    pthread_mutex_t lock;
    char *addresses;
    size_t stride;
    struct isomem_net_link *links;   /* by PE */
    struct isomem_net_link *busy;    /* those with work that UCX's callbacks may not do */
    struct isomem_net_link *put_off; /* those whose next message is not ready to be handled */
    struct isomem_outgoing *queue, **queue_end;
    struct isomem_spares spares;
    bool eventful; /* something has ended that a thread may be waiting for */
    bool open;     /* as the process ends, other threads may outlive UCX */

    /* deferred.c */
    struct isomem_deferred_call *_Atomic deferred_calls;

    /* progress.c */
    pthread_t thread;
    atomic_bool running, polled, napping;
    struct pollfd events[2]; /* ours, then UCX's */

    /* requests.c */
    struct isomem_account *accounts; /* by PE */
    atomic_int unsettled;            /* accounts with something to confirm */

    /* send_receive.c. Oldest first. A kept message's data follows it. */
    struct isomem_receive *expected, *kept;

    /* liveness.c */
    unsigned *silent_beats; /* by PE. Counting beats, not seconds, forgives a stop of this process. */
    bool *machine_told;
    double next_beat;
};
