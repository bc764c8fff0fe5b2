#include "arguments.h"
#include "device/messages/exchange.cuh"
#include "gpu/launch/launch.cuh"

static_assert(sizeof(isomem_many_messages) <= 4096 && sizeof(isomem_earlier_messages) <= 4096, "see arguments.h");

template <class Arguments>
ISOMEM_DEVICE isomem_messages messages_of(const Arguments &a) {
    const char *call = a.head.call == ISOMEM_CALL_SEND   ? "shmemx_send"
                       : a.head.call == ISOMEM_CALL_RECV ? "shmemx_recv"
                                                         : "shmemx_exchange";
    return {a.head.team, a.head.inboxes, a.entries, a.head.grid, call};
}

// It never lets the next kernel start early: that one could take the SMs of a message in another stream.
template <bool OnlyPackets, class Arguments>
ISOMEM_DEVICE void exchange(const Arguments &a) {
    shmemx_warps_t warps = shmemx_warps_of(threadIdx.x, blockDim.x);
    warps.index = isomem_from_lane(warps.index, 0); // which the compiler then knows is uniform
    isomem_await_previous_kernel();
    isomem_exchange_messages<OnlyPackets>(messages_of(a), warps);
    if (a.head.eager)
        isomem_count_ended_tasks(messages_of(a), warps);
}

ISOMEM_KERNEL(isomem_kernel_few_messages, SHMEMX_MAX_THREADS, isomem_few_messages) { exchange<false>(arguments); }
ISOMEM_KERNEL(isomem_kernel_many_messages, SHMEMX_MAX_THREADS, isomem_many_messages) { exchange<false>(arguments); }
ISOMEM_KERNEL(isomem_kernel_few_packets, SHMEMX_MAX_THREADS, isomem_few_messages) { exchange<true>(arguments); }
ISOMEM_KERNEL(isomem_kernel_many_packets, SHMEMX_MAX_THREADS, isomem_many_messages) { exchange<true>(arguments); }

ISOMEM_KERNEL(isomem_kernel_await_partner, ISOMEM_WARP, isomem_many_messages) {
    isomem_await_previous_kernel();
    isomem_await_partner(messages_of(arguments), threadIdx.x);
}

// Holds a stream until earlier messages, which went to other streams, have ended.
ISOMEM_KERNEL(isomem_kernel_await_messages, ISOMEM_WARP, isomem_earlier_messages) {
    const isomem_team_view &team = arguments.team;
    for (uint32_t i = 0; i < arguments.count; i++) {
        const auto &flow = arguments.flows[i];
        for (isomem_deadline deadline = {}; isomem_load_acquire_sys(flow.ended) < flow.tasks;) {
            const int fault = isomem_wait_fault(team, deadline, ISOMEM_NO_RANK);
            // A message that is running has its own deadline, and says more when it passes.
            if (fault == ISOMEM_FAULT_TIMEOUT && isomem_load_relaxed_sys(flow.state) & ISOMEM_TASK_BUSY)
                deadline = {};
            else if (fault) {
                if (isomem_claim_report(team)) {
                    team.page->report.wait = ISOMEM_WAIT_STREAM;
                    isomem_post_report(team, fault, "a message");
                }
                return;
            }
        }
    }
    isomem_fence_sys(); // the next announcement vouches for what those messages wrote
}

ISOMEM_KERNEL(isomem_kernel_empty_rings, SHMEMX_MAX_THREADS, isomem_empty_rings_arguments) {
    const isomem_rings &rings = arguments.rings;
    for (uint32_t index = blockIdx.x; index < arguments.peers * rings.count; index += gridDim.x) {
        isomem_ring *ring = isomem_ring_at(&rings, 0, index);
        for (uint32_t i = threadIdx.x; i < sizeof *ring / 16; i += blockDim.x)
            isomem_store_weak((isomem_vector *)ring + i, {0, 0});
        for (uint32_t i = threadIdx.x; i < ISOMEM_RING_PACKET_SLOTS * rings.packet_bytes / 16; i += blockDim.x)
            isomem_store_weak((isomem_vector *)isomem_ring_packets(&rings, ring, 0) + i,
                              {ISOMEM_SENTINEL, ISOMEM_SENTINEL});
    }
}
