/* Runs the plug-in's probe on a thread that can be left behind. */
#include "core/thread.h"
#include "net.h"
#include "state.h"
#include <shmemx.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Whichever of the two threads sets `is_over` second frees it. */
struct attempt {
    const struct isomem_ucx_plugin *ucx;
    char nics[ISOMEM_NIC_LIST_BYTES];
    struct isomem_net_probe probe;
    atomic_bool is_over;
};

static void *run(void *argument) {
    struct attempt *attempt = argument;
    struct isomem_net_probe *probe = &attempt->probe;
    probe->enter();
    const char *problem = attempt->ucx->probe(attempt->nics, probe->to, probe->from, probe->bytes, &attempt->is_over);
    (void)snprintf(probe->problem, sizeof probe->problem, "%s", problem ? problem : "");
    probe->is_abandoned = problem;
    if (atomic_exchange(&attempt->is_over, true))
        free(attempt);
    return NULL;
}

void isomem_net_probe(struct isomem_net *net, const char *call, struct isomem_net_probe *probe) {
    struct attempt *attempt = malloc(sizeof *attempt);
    pthread_t thread;
    if (attempt) {
        *attempt = (struct attempt){.ucx = net->ucx, .probe = *probe};
        memcpy(attempt->nics, net->nics, sizeof attempt->nics);
    }
    if (!attempt || isomem_thread_start(call, "isomem-probe", run, attempt, &thread)) {
        (void)snprintf(probe->problem, sizeof probe->problem, "no thread could be started");
        free(attempt);
        return;
    }
    for (struct isomem_stopwatch waited = {0};
         !atomic_load(&attempt->is_over) && isomem_stopwatch_read(&waited) < probe->seconds;)
        isomem_sleep(1e-3);
    if (atomic_exchange(&attempt->is_over, true)) {
        pthread_join(thread, NULL);
        *probe = attempt->probe;
        free(attempt);
    } else {
        pthread_detach(thread);
        (void)snprintf(probe->problem, sizeof probe->problem, "it had not ended after %g s", probe->seconds);
        probe->is_abandoned = true;
    }
}
