/* Jobs that span machines: what the rest of the library calls. A job on one machine has no `net`. */
#pragma once
#include "bootstrap/vitals.h"
#include "core/backoff.h"
#include <stddef.h>

struct isomem_bootstrap;
struct isomem_net_hooks;

/* Collective, once this machine's PEs have set up. `code` is this PE's own failure; every PE returns the first. */
int isomem_net_start(struct isomem_job *job, const char *call, struct isomem_bootstrap *bootstrap,
                     const struct isomem_net_hooks *hooks, int code);

/* `orderly` if every PE is known to be stopping too. These three do nothing for a job with no net. */
void isomem_net_stop(struct isomem_job *job, bool orderly);

/* As the process ends: closes the links, and frees nothing that another thread may still use. */
void isomem_net_halt(const struct isomem_job *job);

/* In a forked child: closes the connections, and does not call UCX. */
void isomem_net_forget(struct isomem_job *job);

/* Whether UCX says that it can read and write GPU memory itself; and whether it has more than TCP. */
bool isomem_net_reaches_gpu_memory(struct isomem_net *net);
bool isomem_net_may_use_rdma(struct isomem_net *net);

/* Whether UCX notices that GPU memory is unmapped. If not, a NIC may reach the old pages after an address is reused. */
bool isomem_net_sees_unmaps(struct isomem_net *net);

/* A copy from GPU memory to GPU memory through this PE's NIC. It has a thread and UCX workers of its own, so the job's
 * links come to no harm if it fails or hangs. */
struct isomem_net_probe {
    void *to;
    const void *from;
    size_t bytes;
    void (*enter)(void); /* runs first on that thread */
    double seconds;      /* that it may take */
    char problem[200];   /* empty once it has worked */
    bool is_abandoned;   /* UCX may still write to `to`, at any time */
};
void isomem_net_probe(struct isomem_net *net, const char *call, struct isomem_net_probe *probe);

/* A thread that waits moves messages itself, which saves waking the progress thread. Returns whether any moved. */
bool isomem_net_poll(struct isomem_net *net);

/* Before such a thread sleeps: hands the work back, and gives the bell that arrivals on this machine ring. */
isomem_bell *isomem_net_retire(struct isomem_net *net);

/* Tells the other machines how this PE ends, once they have all that it sent. Unless all is well, gives up after a
 * short while. */
void isomem_net_announce(struct isomem_net *net, enum isomem_life life, int exit_status, const char *last_words);

/* Tells the other machines that a PE of this one has died. */
void isomem_net_report_death(struct isomem_net *net, int pe);

/* Within lib/net. */
void isomem_net_for_sockets_under(int descriptor, int (*end)(int file));
int isomem_net_thread_start(struct isomem_net *net, const char *call);
void isomem_net_thread_stop(struct isomem_net *net);
void isomem_net_thread_wake(struct isomem_net *net);
bool isomem_net_liveness_open(struct isomem_net *net);
void isomem_net_liveness_close(struct isomem_net *net);
void isomem_net_heartbeat(struct isomem_net *net, double now);
int isomem_net_watched_pe(struct isomem_net *net);
bool isomem_net_requests_open(struct isomem_net *net);
void isomem_net_requests_close(struct isomem_net *net);
void isomem_net_receives_close(struct isomem_net *net);
