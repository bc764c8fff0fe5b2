// A put or get of an array that a PE of another machine has: through the slots of queue.h, one after another.
#ifndef ISOMEM_DEVICE_REMOTE_TRANSFER_CUH
#define ISOMEM_DEVICE_REMOTE_TRANSFER_CUH

#include "../base/copy.cuh"
#include "../base/group.cuh"
#include "queue.cuh"

// `count` elements of `size` bytes, with strides in elements.
struct isomem_remote_array {
    char *local;
    uint64_t offset;
    ptrdiff_t local_stride, remote_stride;
    size_t count;
    uint32_t size;
    int pe;
};

// One thread's part, among `threads`: one, or whole warps but for the last. The warps take a slot's worth each in turn.
// It is meant to lie in memory, and the loops are simple, so that few registers do: the network is slower still.
template <class Way>
struct isomem_remote_transfer {
    isomem_remote_transaction transaction;
    isomem_remote_array array;
    uint32_t thread, threads;
    size_t first = 0;             // of the elements in the warp's slot
    uint32_t count = 0, next = 0; // how many they are, and which the thread copies next

    ISOMEM_DEVICE uint32_t lane() const { return thread % ISOMEM_WARP; }
    ISOMEM_DEVICE uint32_t lanes() const {
        const uint32_t left = threads - (thread - lane());
        return left < ISOMEM_WARP ? left : ISOMEM_WARP;
    }
    ISOMEM_DEVICE uint32_t mask() const { return 0xffffffffu >> (ISOMEM_WARP - lanes()); }
    ISOMEM_DEVICE uint32_t most() const { return ISOMEM_REMOTE_BYTES >> isomem_lowest_bit(array.size); }
    ISOMEM_DEVICE bool agree(bool failed) const { return lanes() > 1 ? isomem_sync_warp_any(mask(), failed) : failed; }

    // Calls copy(to, from) for the slot's elements from `index` on.
    template <class Copy>
    ISOMEM_DEVICE void at(uint32_t index, Copy copy) const {
        char *packed = (char *)transaction.slot()->data + (size_t)index * array.size,
             *local = array.local + (ptrdiff_t)(first + index) * array.local_stride * array.size;
        copy(Way::PUTS ? packed : local, Way::PUTS ? local : packed);
    }

    ISOMEM_DEVICE void copy_slot() {
        if (array.local_stride == 1)
            return at(0, [&](char *to, const char *from) {
                const uint32_t bytes = count * array.size;
                if (((uintptr_t)to | (uintptr_t)from | bytes) % 16 == 0)
                    isomem_copy_as<Way, isomem_vector>((int)lane(), (int)lanes(), to, from, bytes);
                else
                    isomem_copy_short<Way>((int)lane(), (int)lanes(), to, from, bytes);
            });
        ISOMEM_NO_UNROLL
        for (next = lane(); next < count; next += lanes())
            at(next, [&](char *to, const char *from) { isomem_copy_short<Way>(0, 1, to, from, array.size); });
    }

    ISOMEM_DEVICE isomem_remote_request request() const {
        return {(uint8_t)(Way::PUTS ? ISOMEM_REMOTE_PUT : ISOMEM_REMOTE_GET),
                0,
                (uint8_t)(array.remote_stride == 1 ? 0 : array.size),
                array.pe,
                array.offset + first * array.remote_stride * array.size,
                (uint64_t)count * array.size,
                array.remote_stride * array.size};
    }

    ISOMEM_DEVICE void run() {
        ISOMEM_NO_UNROLL
        for (first = (size_t)(thread / ISOMEM_WARP) * most(); first < array.count;
             first += (size_t)((threads + ISOMEM_WARP - 1) / ISOMEM_WARP) * most()) {
            count = (uint32_t)(array.count - first < most() ? array.count - first : most());
            if (agree(lane() == 0 && !transaction.claim()))
                return;
            if (lanes() > 1)
                transaction.ticket = isomem_from_first_lane(mask(), transaction.ticket);
            if (Way::PUTS)
                copy_slot();
            agree(false);
            if (agree(lane() == 0 && !transaction.submit(request())))
                return;
            if (Way::PUTS)
                continue;
            copy_slot();
            agree(false);
            if (lane() == 0)
                transaction.release();
        }
    }
};

#endif
