// The kernels' side of inbound.h.
#ifndef ISOMEM_DEVICE_REMOTE_INBOUND_CUH
#define ISOMEM_DEVICE_REMOTE_INBOUND_CUH

#include "../base/change.cuh"
#include "../base/copy.cuh"
#include "../base/group.cuh"
#include "../base/team.h"
#include "inbound.h"

// Other kernels write the heap, and the host the staging memory, while this one runs.
struct isomem_uncached {
    template <class T>
    static ISOMEM_DEVICE T load(const T *from) {
        return isomem_load_relaxed_sys(from);
    }
    template <class T>
    static ISOMEM_DEVICE void store(T *to, T value) {
        isomem_store_relaxed_sys(to, value);
    }
};

template <class T = char>
ISOMEM_DEVICE T *isomem_load_address(const uint64_t *field) {
    return (T *)isomem_load_relaxed_sys(field); // NOLINT(performance-no-int-to-ptr)
}

template <class Word, class Float>
ISOMEM_DEVICE void isomem_run_inbound_atomic(const isomem_inbound_op *op) {
    Word *at = isomem_load_address<Word>(&op->address);
    const Word value = (Word)isomem_load_relaxed_sys(&op->value);
    const isomem_atomic_op change = (isomem_atomic_op)isomem_load_relaxed_sys(&op->atomic);
    const Word old =
        change == ISOMEM_ATOMIC_ADD_FLOAT
            ? isomem_bit_cast<Word>(isomem_fetch_add_relaxed_sys((Float *)at, isomem_bit_cast<Float>(value)))
            : isomem_change_word(change, at, (Word)isomem_load_relaxed_sys(&op->expected), value);
    isomem_store_relaxed_sys(isomem_load_address<Word>(&op->staging), old);
}

// How far a thread has come. One of the program's keeps this in memory, so that its kernel needs no registers for it.
struct isomem_inbound_cursor {
    isomem_inbound_ring *ring;
    uint64_t next;
    char *heap, *staging;
    int64_t stride;
    uint32_t turn, kind, bytes, block, index, piece;
};

// What one thread alone takes of contiguous data next. It waits for each load to cross to the host, so an odd start or
// end must not make it copy all the rest a byte at a time.
ISOMEM_DEVICE uint32_t isomem_next_piece(const char *heap, uint32_t left) {
    const uint32_t word = sizeof(uint64_t), head = (uint32_t)(0 - (uintptr_t)heap) % word;
    return left < word ? left : head ? head : left - left % word;
}

// Without Wide it is for one thread, and contiguous data takes the simple loop too.
template <bool Wide>
ISOMEM_DEVICE void isomem_run_inbound_copy(int thread, int threads, const isomem_inbound_op *op,
                                           isomem_inbound_cursor &at) {
    at.heap = isomem_load_address(&op->address), at.staging = isomem_load_address(&op->staging);
    at.bytes = (uint32_t)isomem_load_relaxed_sys(&op->bytes), at.block = (uint32_t)isomem_load_relaxed_sys(&op->block);
    const auto puts = [&] { return at.kind == ISOMEM_INBOUND_PUT; };
    if (Wide && !at.block)
        return isomem_copy_in_line<isomem_uncached, 8>(thread, threads, puts() ? at.heap : at.staging,
                                                       puts() ? at.staging : at.heap, at.bytes);
    at.stride = (int64_t)isomem_load_relaxed_sys((const uint64_t *)&op->stride);
    at.heap += thread * at.stride;
    ISOMEM_NO_UNROLL
    for (at.index = thread * at.block; at.index < at.bytes;) {
        at.piece = at.block ? at.block : isomem_next_piece(at.heap, at.bytes - at.index);
        char *packed = at.staging + at.index;
        isomem_copy_short<isomem_uncached>(0, 1, puts() ? at.heap : packed, puts() ? packed : at.heap, at.piece);
        at.heap += at.block ? threads * at.stride : at.piece;
        at.index += threads * at.piece;
    }
}

// Returns at once if another kernel is at it. It stops after one round of the ring, so that a steady flow of operations
// cannot hold up a synchronisation of the device. Of the cursor, only the ring is set.
template <bool Wide, class Group>
ISOMEM_DEVICE void isomem_serve_inbound(Group group, isomem_inbound_cursor &at) {
    const bool leads = group.rank() == 0;
    const auto lock = [&] { return isomem_load_address<uint64_t>(&at.ring->lock); };
    if (!group.any(leads && isomem_compare_swap_relaxed_gpu(lock(), 0, 1) == 0))
        return;
    if (leads)
        isomem_fence_sys();
    group.sync();
    at.next = isomem_load_relaxed_sys(&at.ring->done);
    ISOMEM_NO_UNROLL
    for (at.turn = 0;
         at.turn < ISOMEM_INBOUND_SLOTS && group.any(leads && isomem_load_acquire_sys(&at.ring->posted) != at.next);
         at.turn++) {
        const isomem_inbound_op *op = &at.ring->ops[at.next++ % ISOMEM_INBOUND_SLOTS];
        at.kind = isomem_load_relaxed_sys(&op->kind);
        if (at.kind != ISOMEM_INBOUND_ATOMIC)
            isomem_run_inbound_copy<Wide>(group.rank(), group.size(), op, at);
        else if (leads)
            isomem_load_relaxed_sys(&op->bytes) == sizeof(uint32_t) ? isomem_run_inbound_atomic<uint32_t, float>(op)
                                                                    : isomem_run_inbound_atomic<uint64_t, double>(op);
        group.sync();
        if (leads) {
            isomem_fence_sys(); // for the host, and for a signal that follows and vouches for this data
            isomem_store_relaxed_sys(&at.ring->done, at.next);
        }
    }
    if (leads) {
        isomem_fence_sys();
        isomem_store_relaxed_sys(lock(), (uint64_t)0);
    }
}

#ifdef ISOMEM_LEAVES_ROOM
// The library's collectives never fill the GPU, and are spared the registers.
ISOMEM_DEVICE void isomem_help_inbound(const isomem_team_view &) {}
#else
// For any thread that waits. The host's kernels get no SM while the program's fill a GPU under MPS, so it asks for
// help.
ISOMEM_DEVICE void isomem_help_inbound(const isomem_team_view &team) {
    const isomem_status_page *of_world = team.page - (uint32_t)team.handle % SHMEMX_MAX_TEAMS; // the first of all
    isomem_inbound_cursor storage;
    isomem_inbound_cursor &cursor = isomem_in_memory(storage);
    cursor.ring = isomem_load_address<isomem_inbound_ring>(&of_world->stalled_ring);
    if (cursor.ring)
        isomem_serve_inbound<false>(isomem_thread_group(), cursor);
}
#endif

#endif
