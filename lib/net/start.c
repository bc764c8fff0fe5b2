/* Loads the plug-in, and swaps UCX's addresses through the bootstrap. */
#include "bootstrap/bootstrap.h"
#include "bootstrap/plugin.h"
#include "net.h"
#include "requests.h"
#include "state.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { LONGEST_ADDRESS = 1 << 16 };

struct readiness {
    int code;
    uint32_t address_bytes;
    char message[600];
};

bool isomem_net_sees_unmaps(struct isomem_net *net) { return net->facts.sees_unmaps; }

bool isomem_net_reaches_gpu_memory(struct isomem_net *net) { return net->facts.reaches_gpu_memory; }

bool isomem_net_may_use_rdma(struct isomem_net *net) { return net->facts.may_use_rdma; }

/* UCX would go by the CPUs that the PE may run on. Until it attaches those are all, so every PE would take the same
 * NIC. */
static void choose_nics(struct isomem_net *net, const char *call) {
    char bus_id[32];
    const bool is_named = net->hooks->name_gpu(call, bus_id, sizeof bus_id);
    isomem_nics_near_gpu("/sys/class/infiniband", is_named ? bus_id : NULL, net->nics);
}

static int open_plugin(struct isomem_net *net, const char *call) {
    const struct isomem_ucx_plugin *plugin =
        isomem_plugin_find(call, "isomem-ucx.so", "isomem_ucx_plugin",
                           "UCX; the job spans machines, so install libucx-dev on each and build isomem again");
    if (!plugin)
        return SHMEMX_ERROR_UNSUPPORTED;
    if (strcmp(plugin->version, ISOMEM_VERSION) != 0)
        return isomem_fail(SHMEMX_ERROR_VERSION, call, "the library is version %s and its UCX plug-in is %s",
                           ISOMEM_VERSION, plugin->version);
    net->ucx = plugin;
    choose_nics(net, call);
    const char *problem = plugin->open(&isomem_link_events, net, net->job->n_pes - net->job->n_local, net->nics,
                                       &net->worker, &net->facts);
    if (problem)
        return isomem_fail(SHMEMX_ERROR_SYSTEM, call, "UCX cannot start on %s (%s); check UCX_TLS and UCX_NET_DEVICES",
                           isomem_host_of(net->job, net->job->my_pe), problem);
    if (!net->facts.took_nics)
        net->nics[0] = '\0';
    isomem_debug(call, "network devices: %s", net->nics[0] ? net->nics : "as UCX chooses");
    if (!isomem_net_requests_open(net) || !isomem_net_liveness_open(net))
        return isomem_fail_errno(call, "calloc");
    return SHMEMX_SUCCESS;
}

static int agree(struct isomem_net *net, const char *call, struct isomem_bootstrap *bootstrap, int code,
                 size_t *longest) {
    struct readiness mine = {code, (uint32_t)net->facts.address_bytes, ""};
    if (code)
        (void)snprintf(mine.message, sizeof mine.message, "%.599s", shmemx_last_error());
    struct readiness *all = calloc((size_t)net->job->n_pes, sizeof *all);
    if (!all)
        return isomem_out_of_memory(call), SHMEMX_ERROR_OUT_OF_MEMORY;
    int failure = isomem_bootstrap_allgather(call, bootstrap, &mine, all, sizeof mine);
    if (code)
        failure = isomem_fail_with(code, mine.message);
    for (int pe = 0; pe < net->job->n_pes && !failure; pe++) {
        if (all[pe].code)
            failure = isomem_fail(all[pe].code, call, "PE %d on %s could not start [%.599s]", pe,
                                  isomem_host_of(net->job, pe), all[pe].message);
        else if (all[pe].address_bytes == 0 || all[pe].address_bytes > LONGEST_ADDRESS)
            failure = isomem_fail(SHMEMX_ERROR_SYSTEM, call, "PE %d has a UCX address of %u bytes, allowed 1..%d", pe,
                                  all[pe].address_bytes, LONGEST_ADDRESS);
        else if (all[pe].address_bytes > *longest)
            *longest = all[pe].address_bytes;
    }
    free(all);
    return failure;
}

static int swap_addresses(struct isomem_net *net, const char *call, struct isomem_bootstrap *bootstrap, size_t stride) {
    char *all = calloc((size_t)net->job->n_pes + 1, stride);
    if (!all)
        return isomem_fail_errno(call, "calloc");
    char *mine = memcpy(all + (size_t)net->job->n_pes * stride, net->facts.address, net->facts.address_bytes);
    const int code = isomem_bootstrap_allgather(call, bootstrap, mine, all, stride);
    net->addresses_swapped = !code;
    return isomem_links_open(net, all, stride) || code ? code : isomem_fail_errno(call, "calloc");
}

/* A network that does not work is found now, and not in the middle of the program. */
static int try_one_link(struct isomem_net *net, const char *call) {
    const int pe = isomem_net_watched_pe(net);
    struct isomem_ticket ticket;
    isomem_links_lock(net);
    isomem_net_request(net, pe, (struct isomem_header){.kind = ISOMEM_MESSAGE_FLUSH},
                       (struct isomem_reply){.ticket = &ticket});
    isomem_links_unlock(net);
    char how[ISOMEM_MESSAGE_BYTES];
    if (isomem_ticket_await(net, &ticket))
        return SHMEMX_SUCCESS;
    isomem_peers_await_record(net->job, pe);
    if (!isomem_peer_is_lost(net->job, pe, how, sizeof how))
        return SHMEMX_SUCCESS;
    isomem_fail(SHMEMX_ERROR_PEER, call, "%s; if it is alive, check UCX_NET_DEVICES, UCX_TLS and the firewall%s%s", how,
                net->nics[0] ? ". UCX_NET_DEVICES=all lets this PE use more than " : "", net->nics);
    isomem_net_announce(net, ISOMEM_ABORTED, EXIT_FAILURE, shmemx_last_error());
    return SHMEMX_ERROR_PEER;
}

int isomem_net_start(struct isomem_job *job, const char *call, struct isomem_bootstrap *bootstrap,
                     const struct isomem_net_hooks *hooks, int code) {
    size_t stride = 1;
    struct isomem_net *net = malloc(sizeof *net);
    if (!net)
        return isomem_out_of_memory(call);
    *net = (struct isomem_net){.job = job, .hooks = hooks, .lock = PTHREAD_MUTEX_INITIALIZER};
    job->net = net;
    code = agree(net, call, bootstrap, code ? code : open_plugin(net, call), &stride);
    if (!code)
        code = swap_addresses(net, call, bootstrap, stride);
    if (!code)
        code = isomem_net_thread_start(net, call);
    return code ? code : try_one_link(net, call);
}

__attribute__((constructor)) static void let_waits_make_progress(void) {
    isomem_progress = (struct isomem_progress){isomem_net_poll, isomem_net_retire};
}

void isomem_net_forget(struct isomem_job *job) {
    if (job->net && job->net->worker)
        isomem_net_for_sockets_under(job->net->facts.descriptor, close);
    job->net = NULL;
}

static int shut_down(int file) { return shutdown(file, SHUT_RDWR); }

/* A job that stands alone ends PE by PE, again and again in one process, so its worker is destroyed whenever UCX can.
 */
static void close_plugin(struct isomem_net *net, bool orderly, bool process_goes_on) {
    if (!net->worker)
        return;
    isomem_net_thread_stop(net);
    orderly |= !net->addresses_swapped;
    const bool reclaims = net->job->alone && process_goes_on;
    if (!orderly && !reclaims)
        isomem_net_for_sockets_under(net->facts.descriptor, shut_down);
    const bool all_closed = isomem_links_disconnect(net, orderly || reclaims);
    if (!orderly && reclaims && !all_closed)
        isomem_net_for_sockets_under(net->facts.descriptor, shut_down);
    net->ucx->close(net->worker, orderly || (reclaims && all_closed));
    net->worker = NULL;
}

void isomem_net_halt(const struct isomem_job *job) {
    if (job->net)
        close_plugin(job->net, false, false);
}

void isomem_net_stop(struct isomem_job *job, bool orderly) {
    struct isomem_net *net = job->net;
    if (!net)
        return;
    close_plugin(net, orderly, true);
    isomem_links_close(net);
    isomem_net_receives_close(net);
    isomem_net_requests_close(net);
    isomem_net_liveness_close(net);
    job->net = NULL;
    free(net);
}
