/* The host's side of device/remote/inbound.h. Data passes through pinned memory, unless UCX reaches the GPU itself.
 * Nothing here calls CUDA or waits, so the links and their heartbeats go on whatever the GPU does. Their lock guards
 * all of it.
 */
#include "net/net.h"
#include "remote.h"
#include <string.h>

enum { STAGING_ALIGNMENT = 128, STAGING_BYTES = ISOMEM_GPU_MESSAGE_BYTES + STAGING_ALIGNMENT, NOBODY = -1 };

static struct {
    bool open;
    struct isomem_pinned pinned, staging;
    struct isomem_inbound_ring *ring;
    size_t staged;                            /* bytes that are in use */
    uint64_t latest[ISOMEM_MAX_ATTACHED_PES]; /* by PE: how many operations end with its last */
    int reader;                               /* the PE whose reply is under way */
    size_t reply_at;
} inbound;

static void set_open(bool open) {
    isomem_links_lock(isomem_job.net);
    inbound.open = open;
    isomem_links_unlock(isomem_job.net);
}

int isomem_inbound_open(const char *call) {
    int code = isomem_pinned_allocate(call, sizeof *inbound.ring, &inbound.pinned);
    if (code || (code = isomem_pinned_allocate(call, STAGING_BYTES, &inbound.staging)))
        return code;
    inbound.ring = memset(inbound.pinned.host, 0, sizeof *inbound.ring);
    inbound.ring->lock = (uintptr_t)&isomem_team_world()->gpu->view.header->inbound_lock;
    inbound.staged = 0;
    inbound.reader = NOBODY;
    memset(inbound.latest, 0, sizeof inbound.latest);
    code = isomem_inbound_kernels_start(call, inbound.pinned);
    set_open(!code);
    return code;
}

void isomem_inbound_close(void) {
    set_open(false);
    isomem_inbound_kernels_stop();
    isomem_pinned_free(&inbound.staging);
    isomem_pinned_free(&inbound.pinned);
}

char *isomem_gpu_at(size_t offset, size_t bytes) {
    char *address = isomem_pointer((uintptr_t)isomem_job.gpu_heap->base + offset);
    const size_t rest = inbound.open ? isomem_gpu_bytes_from(isomem_job.gpu_heap, address) : 0;
    return rest && bytes <= rest ? address : NULL;
}

static uint64_t done(void) { return __atomic_load_n(&inbound.ring->done, __ATOMIC_ACQUIRE); }

static bool is_over(uint64_t count) { return done() >= count || isomem_inbound_kernels_have_failed(); }

void isomem_inbound_drain(void) {
    if (!isomem_job.spread)
        return;
    isomem_links_lock(isomem_job.net);
    const uint64_t posted = inbound.open ? inbound.ring->posted : 0;
    isomem_links_unlock(isomem_job.net);
    for (struct isomem_backoff backoff = {0}; posted && !is_over(posted);)
        isomem_backoff_rest(&backoff, NULL);
}

bool isomem_inbound_is_settled(int from) { return !inbound.open || is_over(inbound.latest[from]); }

/* Contiguous data is staged as far from an aligned address as it is in the heap, so that kernels can copy whole words.
 */
static size_t skew_of(const struct isomem_inbound_op *op) { return op->block ? 0 : op->address % 16; }

static bool has_room(const struct isomem_inbound_op *op) {
    const uint64_t pending = inbound.ring->posted - done();
    if (inbound.reader != NOBODY && isomem_link_is_lost(isomem_job.net, inbound.reader))
        inbound.reader = NOBODY;
    if (!pending && inbound.reader == NOBODY)
        inbound.staged = 0;
    return pending < ISOMEM_INBOUND_SLOTS && skew_of(op) + op->bytes <= STAGING_BYTES - inbound.staged;
}

static void post(int from, struct isomem_inbound_op op) {
    struct isomem_inbound_ring *ring = inbound.ring;
    op.staging = (uintptr_t)inbound.staging.device + inbound.staged + skew_of(&op);
    inbound.staged += isomem_round_up(skew_of(&op) + op.bytes, STAGING_ALIGNMENT);
    ring->ops[ring->posted % ISOMEM_INBOUND_SLOTS] = op;
    inbound.latest[from] = ring->posted + 1;
    __atomic_store_n(&ring->posted, inbound.latest[from], __ATOMIC_RELEASE);
    isomem_inbound_kernels_wake();
}

bool isomem_inbound_is_ready(int from, const struct isomem_inbound_op *op, bool replies) {
    if (isomem_inbound_kernels_have_failed())
        return true;
    if (!replies)
        return has_room(op);
    if (has_room(op) && inbound.reader == NOBODY) {
        inbound.reader = from;
        inbound.reply_at = inbound.staged + skew_of(op);
        post(from, *op);
    }
    return inbound.reader == from && is_over(inbound.latest[from]);
}

bool isomem_inbound_take(int from, const struct isomem_inbound_op *op, bool replies, void *packed) {
    /* An operation on memory that was allocated a moment ago has not been through isomem_inbound_is_ready. */
    if (isomem_inbound_kernels_have_failed() || !isomem_inbound_is_ready(from, op, replies))
        return false;
    if (replies) {
        memcpy(packed, inbound.staging.host + inbound.reply_at, op->bytes);
        inbound.reader = NOBODY;
        return true;
    }
    if (op->kind == ISOMEM_INBOUND_PUT)
        memcpy(inbound.staging.host + inbound.staged + skew_of(op), packed, op->bytes);
    post(from, *op);
    return true;
}
