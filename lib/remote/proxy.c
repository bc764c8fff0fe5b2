/* The thread that empties the kernels' queue. A GPU cannot wake it, so it polls, and dozes while there is no work. */
#include "core/thread.h"
#include "net/net.h"
#include "net/requests.h"
#include "remote.h"
#include "team/rings.h"
#include <sched.h>

static const char call[] = "a device call";
static const double alert_seconds = 2e-3, doze_seconds = 1e-4;

static struct {
    pthread_t thread;
    atomic_bool running;
    const struct isomem_job *jobs[SHMEMX_MAX_TEAMS];
    int job_count;
    struct isomem_net *busy_net; /* that of the latest request, which the thread polls */
    struct isomem_pinned ring;
    _Atomic uint32_t started; /* the next ticket */
    uint32_t finished;        /* the oldest that may be unfinished */
    struct pending {
        bool open, answers;
        struct isomem_ticket ticket;
    } pending[ISOMEM_REMOTE_SLOTS];
} proxy;

static pthread_mutex_t jobs_lock = PTHREAD_MUTEX_INITIALIZER;

static struct isomem_remote_slot *slot_of(uint32_t ticket) {
    return (struct isomem_remote_slot *)proxy.ring.host + ticket % ISOMEM_REMOTE_SLOTS;
}

static uint64_t state_of(uint32_t ticket) { return __atomic_load_n(&slot_of(ticket)->state, __ATOMIC_ACQUIRE); }

static void release(uint32_t ticket, bool answers) {
    __atomic_store_n(&slot_of(ticket)->state,
                     answers ? isomem_remote_state(ticket, ISOMEM_REMOTE_ANSWERED)
                             : isomem_remote_state(ticket + ISOMEM_REMOTE_SLOTS, ISOMEM_REMOTE_FREE),
                     __ATOMIC_RELEASE);
}

/* A kernel knows only the heap's bounds. */
static bool is_allocated(const struct isomem_remote_request *request, struct isomem_blocks blocks) {
    const ptrdiff_t last = blocks.bytes ? (ptrdiff_t)(request->bytes / blocks.bytes - 1) * blocks.stride : 0;
    const size_t span = blocks.bytes ? (size_t)(last < 0 ? -last : last) + blocks.bytes : request->bytes;
    const int code =
        isomem_check_on_pe(call, "the address on the other PE",
                           isomem_job.gpu_heap->base + request->offset + (last < 0 ? last : 0), span, 1, request->pe);
    if (code)
        isomem_team_raise_last_error(isomem_team_world(), code);
    return !code;
}

/* Returns whether the slot is in use until the ticket is done. */
static bool start_remote(struct isomem_remote_slot *slot, struct isomem_ticket *ticket) {
    const struct isomem_remote_request request = slot->request;
    const struct isomem_remote_address remote = {request.pe, true, request.offset};
    const bool is_atomic = request.op == ISOMEM_REMOTE_FETCH || request.op == ISOMEM_REMOTE_UPDATE;
    const struct isomem_blocks blocks = {is_atomic ? 0 : request.size, request.stride};
    if (!is_allocated(&request, blocks))
        return false;
    if (request.op == ISOMEM_REMOTE_PUT)
        isomem_net_start_put(remote, blocks, (struct isomem_payload){slot->data, request.bytes, ISOMEM_BORROW}, ticket);
    else if (request.op == ISOMEM_REMOTE_GET)
        isomem_net_start_get(slot->data, remote, blocks, request.bytes, ticket);
    else
        isomem_net_start_atomic(remote,
                                (struct isomem_atomic){request.change, request.size, slot->data[0], slot->data[1]},
                                request.op == ISOMEM_REMOTE_FETCH ? slot->data : NULL, ticket);
    return request.op != ISOMEM_REMOTE_UPDATE;
}

static void relay_word(const struct isomem_team *team, const struct isomem_remote_slot *slot) {
    const struct isomem_remote_request *request = &slot->request;
    const struct isomem_ring_word word = {true, request->change, (uint32_t)request->offset, (uint64_t)request->stride};
    if (team && team->layout)
        isomem_rings_relay(team, (int)(request->offset >> 32), word, slot->data, request->bytes);
}

static void start(uint32_t ticket) {
    struct isomem_remote_slot *slot = slot_of(ticket);
    struct pending *pending = &proxy.pending[ticket % ISOMEM_REMOTE_SLOTS];
    const int op = slot->request.op;
    pending->answers = op >= ISOMEM_REMOTE_GET && op <= ISOMEM_REMOTE_QUIET;
    const struct isomem_team *team =
        isomem_team_in_slot(op >= ISOMEM_REMOTE_STEP ? slot->request.pe : SHMEM_TEAM_WORLD);
    /* The team's thread polls for a step, and a second poller would only hold the links' lock against it. */
    proxy.busy_net = team && op != ISOMEM_REMOTE_STEP ? team->job->net : NULL;
    if (op == ISOMEM_REMOTE_QUIET)
        isomem_net_quiet_started(call);
    else if (op == ISOMEM_REMOTE_STEP)
        isomem_worker_give(slot->request.pe, &slot->step);
    else if (op == ISOMEM_REMOTE_RING)
        relay_word(team, slot);
    else
        pending->open = start_remote(slot, &pending->ticket);
    /* Before the slot is free, so that nothing is ready more than a ring ahead of this. */
    atomic_store(&proxy.started, ticket + 1);
    if (!pending->open)
        release(ticket, pending->answers);
}

static bool finish(uint32_t ticket) {
    struct pending *pending = &proxy.pending[ticket % ISOMEM_REMOTE_SLOTS];
    if (!pending->open ||
        !(atomic_load(&pending->ticket.done) || isomem_link_is_lost(isomem_job.net, pending->ticket.pe)))
        return false;
    isomem_net_finish(call, pending->ticket.pe, &pending->ticket);
    pending->open = false;
    release(ticket, pending->answers);
    return true;
}

static bool work(void) {
    uint32_t started = atomic_load(&proxy.started);
    bool any = false;
    /* A slot is not started again while `finished` is still on its last use. */
    while (started - proxy.finished < ISOMEM_REMOTE_SLOTS &&
           state_of(started) == isomem_remote_state(started, ISOMEM_REMOTE_READY)) {
        start(started++);
        any = true;
    }
    for (uint32_t ticket = proxy.finished; ticket != started; ticket++) {
        any |= finish(ticket);
        if (ticket == proxy.finished && !proxy.pending[ticket % ISOMEM_REMOTE_SLOTS].open)
            proxy.finished++;
    }
    return any;
}

static void *serve(void *unused) {
    for (double busy_at = 0; atomic_load(&proxy.running);) {
        if (work()) {
            busy_at = isomem_now();
        } else if (isomem_now() - busy_at < alert_seconds) {
            if (!proxy.busy_net || !isomem_net_poll(proxy.busy_net))
                (void)sched_yield();
        } else {
            if (busy_at != 0 && proxy.busy_net)
                (void)isomem_net_retire(proxy.busy_net);
            busy_at = 0;
            isomem_sleep(doze_seconds);
        }
    }
    /* Nothing of a job that ends may be left for the next one, nor UCX with the ring's memory. */
    (void)work();
    for (uint32_t index = 0; index < ISOMEM_REMOTE_SLOTS; index++)
        if (proxy.pending[index].open)
            (void)isomem_ticket_await(isomem_job.net, &proxy.pending[index].ticket);
    for (uint32_t ticket = proxy.finished; ticket != atomic_load(&proxy.started); ticket++)
        (void)finish(ticket);
    proxy.busy_net = NULL;
    return unused;
}

static bool is_stopped(struct isomem_team *team) {
    if (__atomic_load_n(&slot_of(0)->stopped, __ATOMIC_RELAXED))
        isomem_team_raise(team, SHMEMX_ERROR_TIMEOUT, call, "a kernel gave up on the queue to other machines");
    return isomem_team_check(team);
}

void isomem_proxy_drain(const struct isomem_job *job) {
    if (!atomic_load(&job->attached) || !isomem_gpus_are_spread(job))
        return;
    const uint32_t first = atomic_load(&proxy.started);
    uint32_t count = ISOMEM_REMOTE_SLOTS;
    while (count && (int32_t)((uint32_t)(state_of(first + count - 1) >> 2) - (first + count - 1)) <= 0 &&
           state_of(first + count - 1) != isomem_remote_state(first + count - 1, ISOMEM_REMOTE_READY))
        count--;
    for (struct isomem_backoff backoff = {.job = job};
         atomic_load(&proxy.started) - first < count && !is_stopped(job->team);)
        if (!isomem_backoff_spin(&backoff))
            isomem_backoff_rest(&backoff, NULL);
}

static int open_queue(const char *opener) {
    /* The tickets start where tests want counters to wrap. */
    const uint32_t first = (uint32_t)isomem_device.own->first_count;
    cu_address tickets = 0;
    int code = isomem_pinned_allocate(opener, ISOMEM_REMOTE_SLOTS * sizeof(struct isomem_remote_slot), &proxy.ring);
    if (!code)
        code = ISOMEM_CUDA(opener, cuMemAlloc, &tickets, sizeof first);
    isomem_device.queue = (struct isomem_remote_queue){(struct isomem_remote_slot *)proxy.ring.device,
                                                       (uint32_t *)isomem_pointer(tickets)};
    if (code || (code = isomem_device_copy(opener, isomem_device.queue.tickets, &first, sizeof first)))
        return code;
    for (uint32_t ticket = first; ticket != first + ISOMEM_REMOTE_SLOTS; ticket++) {
        slot_of(ticket)->state = isomem_remote_state(ticket, ISOMEM_REMOTE_FREE);
        slot_of(ticket)->stopped = false;
        proxy.pending[ticket % ISOMEM_REMOTE_SLOTS].open = false;
    }
    atomic_store(&proxy.started, proxy.finished = first);
    return SHMEMX_SUCCESS;
}

static int start_thread(const char *opener) {
    atomic_store(&proxy.running, true);
    const int code = isomem_thread_start(opener, "isomem-proxy", serve, NULL, &proxy.thread);
    atomic_store(&proxy.running, !code);
    return code;
}

int isomem_proxy_add_job(const struct isomem_job *job, const char *opener) {
    pthread_mutex_lock(&jobs_lock);
    int code = isomem_device.queue.slots ? SHMEMX_SUCCESS : open_queue(opener);
    if (code)
        isomem_proxy_close();
    else if (atomic_load(&proxy.running) || !(code = start_thread(opener)))
        proxy.jobs[proxy.job_count++] = job;
    pthread_mutex_unlock(&jobs_lock);
    return code;
}

/* A thread that is started afresh has no hold on the job's network. */
void isomem_proxy_remove_job(const struct isomem_job *job) {
    pthread_mutex_lock(&jobs_lock);
    for (int index = 0; index < proxy.job_count; index++) {
        if (proxy.jobs[index] != job)
            continue;
        proxy.jobs[index] = proxy.jobs[--proxy.job_count];
        if (atomic_exchange(&proxy.running, false))
            pthread_join(proxy.thread, NULL);
        if (proxy.job_count)
            isomem_or_fatal(start_thread(call));
    }
    pthread_mutex_unlock(&jobs_lock);
}

void isomem_proxy_close(void) {
    if (isomem_device.queue.tickets)
        isomem_cuda.cuMemFree((uintptr_t)isomem_device.queue.tickets);
    isomem_device.queue = (struct isomem_remote_queue){0};
    isomem_pinned_free(&proxy.ring);
}
