/* Carries out other machines' puts, gets and atomics on this PE's memory. Each range is checked again here. */
#include "net/one_sided.h"
#include "net/requests.h"
#include "remote.h"
#include "rma/transfer.h"
#include <stdlib.h>

struct access {
    int from;
    bool on_gpu;
    size_t bytes;
    struct isomem_blocks blocks;
    char *address; /* of the first block; null if any is out of bounds */
};

static char *find(bool on_gpu, size_t location, size_t bytes) {
    return on_gpu ? isomem_gpu_at(location, bytes) : isomem_symmetric_at(location, bytes);
}

static struct access access_of(const struct isomem_header *header) {
    struct access access = {
        (int)header->from, header->details[0], header->values[1], {header->values[2], (ptrdiff_t)header->values[3]}, 0};
    if (access.on_gpu && access.bytes > ISOMEM_GPU_MESSAGE_BYTES)
        return access;
    if (!access.blocks.bytes) {
        access.address = find(access.on_gpu, header->values[0], access.bytes);
        return access;
    }
    ptrdiff_t last = 0;
    size_t span = 0;
    if (!access.bytes || access.bytes % access.blocks.bytes ||
        __builtin_mul_overflow(access.bytes / access.blocks.bytes - 1, access.blocks.stride, &last) ||
        __builtin_add_overflow(last < 0 ? 0 - (size_t)last : (size_t)last, access.blocks.bytes, &span))
        return access;
    const size_t below = last < 0 ? 0 - (size_t)last : 0;
    char *lowest = find(access.on_gpu, header->values[0] - below, span);
    access.address = lowest ? lowest + below : NULL;
    return access;
}

static struct isomem_inbound_op copy_op(const struct access *access, bool inward) {
    return (struct isomem_inbound_op){.kind = inward ? ISOMEM_INBOUND_PUT : ISOMEM_INBOUND_GET,
                                      .address = (uintptr_t)access->address,
                                      .bytes = access->bytes,
                                      .block = access->blocks.bytes,
                                      .stride = access->blocks.stride};
}

/* Between the blocks and their packed form. */
static bool move(const struct access *access, char *packed, bool inward) {
    if (access->on_gpu) {
        const struct isomem_inbound_op op = copy_op(access, inward);
        return isomem_inbound_take(access->from, &op, !inward, packed);
    }
    const size_t block = access->blocks.bytes ? access->blocks.bytes : access->bytes;
    atomic_thread_fence(memory_order_acq_rel);
    for (size_t index = 0; index * block < access->bytes; index++) {
        char *place = access->address + (ptrdiff_t)index * access->blocks.stride;
        isomem_copy(inward ? place : packed + index * block, inward ? packed + index * block : place, block);
    }
    return true;
}

static bool is_direct(const struct access *access) {
    return access->bytes > ISOMEM_COPIED_BYTES && !access->blocks.bytes &&
           (!access->on_gpu || isomem_gpu_is_reached_by_ucx());
}

/* What does not go through the GPU's ring must not overtake what has. */
static bool is_ready_to_copy(struct isomem_net *net, const struct isomem_header *header) {
    (void)net;
    const struct access access = header->details[0] ? access_of(header) : (struct access){0};
    if (!access.address)
        return isomem_inbound_is_settled((int)header->from);
    const bool inward = header->kind == ISOMEM_MESSAGE_PUT;
    const struct isomem_inbound_op op = copy_op(&access, inward);
    if (!is_direct(&access))
        return isomem_inbound_is_ready(access.from, &op, !inward);
    /* A put that UCX has sent with no rendezvous needs the ring after all. */
    return isomem_inbound_is_settled(access.from) && (!inward || isomem_inbound_is_ready(access.from, &op, false));
}

static struct isomem_landing place_put(struct isomem_net *net, const struct isomem_header *header, size_t bytes) {
    (void)net;
    const struct access access = access_of(header);
    atomic_thread_fence(memory_order_release);
    return access.bytes == bytes && is_direct(&access) ? (struct isomem_landing){access.address, access.on_gpu}
                                                       : (struct isomem_landing){0};
}

/* One that goes straight to its place must not show before the operations that came first. */
static bool place_put_ahead(struct isomem_net *net, const struct isomem_header *header, size_t bytes, bool all_placed,
                            struct isomem_landing *landing) {
    (void)net, (void)bytes, (void)all_placed, (void)landing;
    const struct access access = access_of(header);
    return !is_direct(&access);
}

static bool take_put(struct isomem_net *net, const struct isomem_header *header, const void *data, size_t bytes) {
    (void)net;
    const struct access access = access_of(header);
    return access.address && access.bytes == bytes && (data == access.address || move(&access, (char *)data, true));
}

static bool take_get(struct isomem_net *net, const struct isomem_header *header, const void *data, size_t bytes) {
    (void)data, (void)bytes;
    const struct access access = access_of(header);
    if (!access.address)
        return false;
    if (is_direct(&access)) {
        const enum isomem_keep keep = access.on_gpu ? ISOMEM_BORROW_FROM_GPU : ISOMEM_BORROW;
        isomem_net_reply(net, header, (struct isomem_payload){access.address, access.bytes, keep});
        return true;
    }
    char *packed = malloc(access.bytes + 1);
    if (!packed || !move(&access, packed, false)) {
        free(packed);
        return false;
    }
    isomem_net_reply(net, header, (struct isomem_payload){packed, access.bytes, ISOMEM_ADOPT});
    return true;
}

#define DEFINE_APPLY(name, Word)                                                                                       \
    static uint64_t name(void *address, struct isomem_atomic atomic) {                                                 \
        Word *word = address, value = (Word)atomic.value, expected = (Word)atomic.expected;                            \
        switch (atomic.op) {                                                                                           \
        case ISOMEM_ATOMIC_FETCH:                                                                                      \
            return __atomic_load_n(word, __ATOMIC_ACQUIRE);                                                            \
        case ISOMEM_ATOMIC_ADD:                                                                                        \
            return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);                                                  \
        case ISOMEM_ATOMIC_AND:                                                                                        \
            return __atomic_fetch_and(word, value, __ATOMIC_ACQ_REL);                                                  \
        case ISOMEM_ATOMIC_OR:                                                                                         \
            return __atomic_fetch_or(word, value, __ATOMIC_ACQ_REL);                                                   \
        case ISOMEM_ATOMIC_XOR:                                                                                        \
            return __atomic_fetch_xor(word, value, __ATOMIC_ACQ_REL);                                                  \
        case ISOMEM_ATOMIC_COMPARE_SWAP:                                                                               \
            __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);            \
            return expected;                                                                                           \
        default:                                                                                                       \
            return __atomic_exchange_n(word, value, __ATOMIC_ACQ_REL);                                                 \
        }                                                                                                              \
    }
DEFINE_APPLY(apply_32, uint32_t)
DEFINE_APPLY(apply_64, uint64_t)

struct update {
    bool on_gpu, fetches;
    struct isomem_atomic atomic;
    void *address; /* null if the message makes no sense */
};

static struct update update_of(const struct isomem_header *header) {
    struct update update = {header->details[0],
                            header->details[2],
                            {header->details[1], header->values[1], header->values[2], header->values[3]},
                            NULL};
    const size_t size = update.atomic.size;
    void *address = find(update.on_gpu, header->values[0], size);
    if ((size == 4 || size == 8) && (uintptr_t)address % size == 0 &&
        update.atomic.op <= (update.on_gpu ? ISOMEM_ATOMIC_ADD_FLOAT : ISOMEM_ATOMIC_COMPARE_SWAP))
        update.address = address;
    return update;
}

/* Only the GPU's own atomics are atomic with its kernels'. */
static struct isomem_inbound_op atomic_op(const struct update *update) {
    const struct isomem_atomic *atomic = &update->atomic;
    const bool stores = atomic->op == ISOMEM_ATOMIC_SET, loads = atomic->op == ISOMEM_ATOMIC_FETCH;
    return (struct isomem_inbound_op){.kind = loads ? ISOMEM_INBOUND_GET : ISOMEM_INBOUND_ATOMIC,
                                      .atomic = stores ? ISOMEM_ATOMIC_SWAP : atomic->op,
                                      .address = (uintptr_t)update->address,
                                      .bytes = atomic->size,
                                      .value = atomic->value,
                                      .expected = atomic->expected};
}

static bool is_ready_to_update(struct isomem_net *net, const struct isomem_header *header) {
    (void)net;
    const struct update update = update_of(header);
    if (!update.on_gpu || !update.address)
        return isomem_inbound_is_settled((int)header->from);
    const struct isomem_inbound_op op = atomic_op(&update);
    return isomem_inbound_is_ready((int)header->from, &op, update.fetches);
}

static bool take_atomic(struct isomem_net *net, const struct isomem_header *header, const void *data, size_t bytes) {
    (void)data, (void)bytes;
    const struct update update = update_of(header);
    const struct isomem_inbound_op op = atomic_op(&update);
    uint64_t old = 0;
    if (!update.address)
        return false;
    if (!update.on_gpu)
        old = (update.atomic.size == 4 ? apply_32 : apply_64)(update.address, update.atomic);
    else if (!isomem_inbound_take((int)header->from, &op, update.fetches, &old))
        return false;
    if (update.fetches)
        isomem_net_reply(net, header, (struct isomem_payload){&old, sizeof old, ISOMEM_COPY});
    return true;
}

static bool is_settled(struct isomem_net *net, const struct isomem_header *header) {
    return net != isomem_job.net || isomem_inbound_is_settled((int)header->from);
}

static bool take_flush(struct isomem_net *net, const struct isomem_header *header, const void *data, size_t bytes) {
    (void)data, (void)bytes;
    isomem_net_reply(net, header, (struct isomem_payload){0});
    return true;
}

const struct isomem_handler isomem_net_on_flush = {is_settled, NULL, take_flush, NULL},
                            isomem_net_on_put = {is_ready_to_copy, place_put, take_put, place_put_ahead},
                            isomem_net_on_get = {is_ready_to_copy, NULL, take_get, NULL},
                            isomem_net_on_atomic = {is_ready_to_update, NULL, take_atomic, NULL};
