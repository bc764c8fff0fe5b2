/* The only file that uses UCX. Every message is one of its active messages. */
#include "ucx_plugin.h"

#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

enum { MESSAGE_ID = 0, SEGMENT_DATA_BYTES = 256 * 1024 };

struct isomem_ucx {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    size_t most_eager_bytes; /* 0 leaves the choice to UCX */
};

static const struct isomem_ucx_events *_Atomic events; /* the same for every worker */
static atomic_int open_count;

static const char *problem_of(const char *function, ucs_status_t status) {
    static _Thread_local char text[160];
    if (status == UCS_OK)
        return NULL;
    (void)snprintf(text, sizeof text, "%s: %s", function, ucs_status_string(status));
    return text;
}

static const char *outcome_of(ucs_status_t status) { return status == UCS_OK ? NULL : ucs_status_string(status); }

static ucs_status_t on_message(void *owner, const void *header, size_t header_bytes, void *data, size_t bytes,
                               const ucp_am_recv_param_t *how) {
    const bool offered = how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    return events->arrived(owner, header, header_bytes, data, bytes, offered) && offered ? UCS_INPROGRESS : UCS_OK;
}

static void on_sent(void *request, ucs_status_t status, void *token) {
    events->sent(token, outcome_of(status));
    ucp_request_free(request);
}

static void on_fetched(void *request, ucs_status_t status, size_t bytes, void *token) {
    (void)bytes;
    events->fetched(token, outcome_of(status));
    ucp_request_free(request);
}

static void on_broken(void *token, ucp_ep_h endpoint, ucs_status_t status) {
    (void)endpoint;
    events->broken(token, ucs_status_string(status));
}

static bool is_older_than(unsigned minor_of_one) {
    unsigned major = 0, minor = 0, release = 0;
    ucp_get_version(&major, &minor, &release);
    return major == 1 && minor < minor_of_one;
}

/* A user's own setting wins. Before 1.17, UCX takes a transport's settings without their prefix. */
static void prefer(ucp_config_t *config, const char *variable, const char *value) {
    const bool bare = is_older_than(17) && strstr(variable, "UCX_TCP_");
    if (!getenv(variable))
        (void)ucp_config_modify(config, variable + strlen(bare ? "UCX_TCP_" : "UCX_"), value);
}

/* UCX warns of a setting for a transport that it does not open. Only RDMA devices have a port in their name. */
static bool may_use_tcp(const char *nics) {
    const char *transports = getenv("UCX_TLS"), *devices = *nics ? nics : getenv("UCX_NET_DEVICES");
    if (devices && strchr(devices, ':'))
        return false;
    return !transports || strcmp(transports, "all") == 0 || (*transports == '^') == !strstr(transports, "tcp");
}

static bool has_only_tcp(const char *nics) {
    const char *transports = getenv("UCX_TLS"), *chosen = getenv("UCX_NET_DEVICES");
    glob_t devices = {0};
    const bool no_rdma = glob("/sys/class/infiniband/*", 0, NULL, &devices) == GLOB_NOMATCH;
    globfree(&devices);
    return may_use_tcp(nics) && (no_rdma || (transports && strcmp(transports, "tcp") == 0) ||
                                 (chosen && strcmp(chosen, "all") != 0 && *chosen != '^'));
}

static const char *open_context(struct isomem_ucx *ucx, int pes, const char *nics) {
    ucp_config_t *config = NULL;
    const char *problem = problem_of("ucp_config_read", ucp_config_read(NULL, NULL, &config));
    if (problem)
        return problem;
    prefer(config, "UCX_TLS", "^sm"); /* PEs of one machine map each other's memory */
    /* From 1.18 UCX also stages through GPU memory. It allocates and frees some as it first picks a protocol, which
     * blocks while a kernel waits for that very transfer. */
    if (!is_older_than(18))
        prefer(config, "UCX_RNDV_FRAG_MEM_TYPES", "host");
    if (*nics)
        prefer(config, "UCX_NET_DEVICES", nics);
    if (may_use_tcp(nics)) {
        prefer(config, "UCX_TCP_CONN_NB", "y");        /* a cut link must not hold up the others */
        prefer(config, "UCX_TCP_RX_SEG_SIZE", "260K"); /* SEGMENT_DATA_BYTES and headers; each costs system calls */
        /* UCX 1.16 sends a longer message in pieces of this size, which the receiver's segments must hold. */
        if (!getenv("UCX_TCP_RX_SEG_SIZE"))
            prefer(config, "UCX_TCP_TX_SEG_SIZE", "64K");
    }
    /* Over TCP a rendezvous saves no copy of what fits one segment, and costs a round trip. */
    ucx->most_eager_bytes =
        has_only_tcp(nics) && !getenv("UCX_TCP_RX_SEG_SIZE") && !getenv("UCX_RNDV_THRESH") ? SEGMENT_DATA_BYTES : 0;
    const ucp_params_t wishes = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
                                 .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
                                 .estimated_num_eps = (size_t)pes};
    problem = problem_of("ucp_init", ucp_init(&wishes, config, &ucx->context));
    ucp_config_release(config);
    return problem;
}

static const char *describe(struct isomem_ucx *ucx, struct isomem_ucx_facts *facts) {
    ucp_context_attr_t features = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    ucp_worker_attr_t place = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
                               .address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY};
    const char *problem = problem_of("ucp_context_query", ucp_context_query(ucx->context, &features));
    if (problem || (problem = problem_of("ucp_worker_query", ucp_worker_query(ucx->worker, &place))))
        return problem;
    facts->address = ucx->address = place.address;
    facts->address_bytes = place.address_length;
    facts->sees_unmaps = !is_older_than(18);
    facts->reaches_gpu_memory = features.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA);
    return problem_of("ucp_worker_get_efd", ucp_worker_get_efd(ucx->worker, &facts->descriptor));
}

static const char *open_worker(struct isomem_ucx *ucx, int pes, const char *nics, ucp_am_recv_callback_t receive,
                               void *owner, struct isomem_ucx_facts *facts) {
    const ucp_worker_params_t threading = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                           .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    const ucp_am_handler_param_t handler = {.field_mask =
                                                UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                                                UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                            .id = MESSAGE_ID,
                                            .flags = UCP_AM_FLAG_WHOLE_MSG,
                                            .cb = receive,
                                            .arg = owner};
    facts->took_nics = *nics;
    facts->may_use_rdma = !has_only_tcp(nics);
    const char *problem = open_context(ucx, pes, nics);
    if (problem ||
        (problem = problem_of("ucp_worker_create", ucp_worker_create(ucx->context, &threading, &ucx->worker))) ||
        (problem = problem_of("ucp_worker_set_am_recv_handler", ucp_worker_set_am_recv_handler(ucx->worker, &handler))))
        return problem;
    return describe(ucx, facts);
}

static void close_worker(struct isomem_ucx *ucx, bool orderly) {
    if (ucx->address)
        ucp_worker_release_address(ucx->worker, ucx->address);
    if (ucx->worker && orderly)
        ucp_worker_destroy(ucx->worker);
    if (ucx->context && orderly)
        ucp_cleanup(ucx->context);
    *ucx = (struct isomem_ucx){0};
}

/* A container may list NICs that it cannot open, and a UCX may have been built without them. UCX then starts with no
 * network at all, which only its description of itself shows: that names each resource as TRANSPORT/DEVICE. */
static bool has_first_of(const struct isomem_ucx *ucx, const char *nics) {
    char *text = NULL, name[128];
    size_t bytes = 0;
    FILE *stream = open_memstream(&text, &bytes);
    if (!stream)
        return false;
    ucp_context_print_info(ucx->context, stream);
    (void)snprintf(name, sizeof name, "/%.*s", (int)strcspn(nics, ","), nics);
    const bool found = fclose(stream) == 0 && strstr(text, name);
    free(text);
    return found;
}

static const char *open_ucx(const struct isomem_ucx_events *handlers, void *owner, int pes, const char *nics,
                            struct isomem_ucx **result, struct isomem_ucx_facts *facts) {
    struct isomem_ucx *ucx = *result = calloc(1, sizeof *ucx);
    if (!ucx)
        return "no memory";
    atomic_fetch_add(&open_count, 1);
    events = handlers;
    const char *transports = getenv("UCX_TLS");
    const bool wants_tcp = transports && *transports != '^' && strstr(transports, "tcp");
    if (*nics && !getenv("UCX_NET_DEVICES") && !wants_tcp && !open_worker(ucx, pes, nics, on_message, owner, facts) &&
        has_first_of(ucx, nics))
        return NULL;
    close_worker(ucx, true);
    return open_worker(ucx, pes, "", on_message, owner, facts);
}

static void close_ucx(struct isomem_ucx *ucx, bool orderly) {
    close_worker(ucx, orderly);
    free(ucx);
    atomic_fetch_sub(&open_count, 1);
}

__attribute__((destructor)) static void unload(void) {
    if (atomic_load(&open_count))
        events->unloading();
}

static const char *make_endpoint(struct isomem_ucx *ucx, const void *address, ucp_err_handler_t on_error,
                                 void **endpoint) {
    const ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLER |
                                                UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
                                  .address = address,
                                  .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                  .err_handler = on_error};
    ucp_ep_h made = NULL;
    const char *problem = outcome_of(ucp_ep_create(ucx->worker, &peer, &made));
    *endpoint = problem ? NULL : made;
    return problem;
}

static const char *connect_to(struct isomem_ucx *ucx, const void *address, void *token, void **endpoint) {
    return make_endpoint(ucx, address, (ucp_err_handler_t){on_broken, token}, endpoint);
}

static void disconnect(void *endpoint) {
    const ucp_request_param_t how = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
    ucs_status_ptr_t request = ucp_ep_close_nbx(endpoint, &how);
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
}

/* Naming the kind of memory spares UCX a look-up. */
static ucp_request_param_t request_for(void *token, bool on_gpu) {
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                                                 UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                 .user_data = token,
                                 .memory_type = on_gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST};
}

static void send_message(struct isomem_ucx *ucx, void *endpoint, const void *header, size_t header_bytes,
                         const void *data, size_t bytes, bool on_gpu, void *token) {
    ucp_request_param_t how = request_for(token, on_gpu);
    how.cb.send = on_sent;
    /* An eager send would pack GPU memory with a copy of CUDA's, which the program's own calls can hold up. */
    if (bytes && (on_gpu || bytes <= ucx->most_eager_bytes)) {
        how.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        how.flags = on_gpu ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER;
    }
    ucs_status_ptr_t request = ucp_am_send_nbx(endpoint, MESSAGE_ID, header, header_bytes, data, bytes, &how);
    if (!UCS_PTR_IS_PTR(request))
        events->sent(token, outcome_of(UCS_PTR_STATUS(request)));
}

static void fetch(struct isomem_ucx *ucx, void *offer, void *buffer, size_t bytes, bool on_gpu, void *token) {
    ucp_request_param_t how = request_for(token, on_gpu);
    how.cb.recv_am = on_fetched;
    ucs_status_ptr_t request = ucp_am_recv_data_nbx(ucx->worker, offer, buffer, bytes, &how);
    if (!UCS_PTR_IS_PTR(request))
        events->fetched(token, outcome_of(UCS_PTR_STATUS(request)));
}

static void decline(struct isomem_ucx *ucx, void *offer) { ucp_am_data_release(ucx->worker, offer); }

static bool progress(struct isomem_ucx *ucx) { return ucp_worker_progress(ucx->worker) != 0; }

static bool may_sleep(struct isomem_ucx *ucx) { return ucp_worker_arm(ucx->worker) != UCS_ERR_BUSY; }

static ucs_status_t keep_offer(void *offer, const void *header, size_t header_bytes, void *data, size_t bytes,
                               const ucp_am_recv_param_t *how) {
    (void)header, (void)header_bytes, (void)bytes;
    if (!(how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV))
        return UCS_OK;
    *(void **)offer = data;
    return UCS_INPROGRESS;
}

/* The requests fail too. */
static void ignore_break(void *token, ucp_ep_h endpoint, ucs_status_t status) {
    (void)token, (void)endpoint, (void)status;
}

static ucs_status_t status_of(ucs_status_ptr_t request) {
    return UCS_PTR_IS_PTR(request) ? ucp_request_check_status(request) : UCS_PTR_STATUS(request);
}

static const char *pass_between(struct isomem_ucx *ends, void *endpoint, void *const *offer, void *to, const void *from,
                                size_t bytes, const atomic_bool *stop) {
    const ucp_request_param_t fetching = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                          .memory_type = UCS_MEMORY_TYPE_CUDA};
    ucp_request_param_t sending = fetching;
    sending.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    sending.flags = UCP_AM_SEND_FLAG_RNDV;
    ucs_status_ptr_t requests[2] = {ucp_am_send_nbx(endpoint, MESSAGE_ID, NULL, 0, from, bytes, &sending)};
    ucs_status_t status = UCS_INPROGRESS;
    for (bool fetches = false; status == UCS_INPROGRESS && !atomic_load(stop);) {
        if (!(ucp_worker_progress(ends[0].worker) + ucp_worker_progress(ends[1].worker)))
            (void)sched_yield();
        if (*offer && !fetches) {
            requests[1] = ucp_am_recv_data_nbx(ends[1].worker, *offer, to, bytes, &fetching);
            fetches = true;
        }
        const ucs_status_t sent = status_of(requests[0]), fetched = fetches ? status_of(requests[1]) : UCS_INPROGRESS;
        status = sent == UCS_OK || UCS_STATUS_IS_ERR(fetched) ? fetched : sent;
    }
    for (int index = 0; index < 2; index++)
        if (UCS_PTR_IS_PTR(requests[index]))
            ucp_request_free(requests[index]);
    return outcome_of(status);
}

/* After a failure the workers are left as they are, as in close_ucx. */
static const char *probe(const char *nics, void *to, const void *from, size_t bytes, const atomic_bool *stop) {
    struct isomem_ucx ends[2] = {0};
    struct isomem_ucx_facts facts;
    void *offer = NULL, *endpoint = NULL;
    const char *problem = open_worker(&ends[0], 1, nics, keep_offer, &offer, &facts);
    if (!problem && !(problem = open_worker(&ends[1], 1, nics, keep_offer, &offer, &facts)) &&
        !(problem = make_endpoint(&ends[0], facts.address, (ucp_err_handler_t){ignore_break, NULL}, &endpoint)) &&
        !(problem = pass_between(ends, endpoint, &offer, to, from, bytes, stop))) {
        disconnect(endpoint);
        while (ucp_worker_progress(ends[0].worker)) {
        }
    }
    close_worker(&ends[1], !problem || !endpoint);
    close_worker(&ends[0], !problem || !endpoint);
    return problem;
}

__attribute__((visibility("default"))) const struct isomem_ucx_plugin isomem_ucx_plugin = {
    ISOMEM_VERSION, open_ucx, close_ucx, connect_to, disconnect, send_message,
    fetch,          decline,  progress,  may_sleep,  probe,
};
