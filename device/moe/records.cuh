// How the kernels of remote.h share out records among their warps.
#ifndef ISOMEM_DEVICE_MOE_RECORDS_CUH
#define ISOMEM_DEVICE_MOE_RECORDS_CUH

#include "plan.cuh"
#include "remote.h"

static_assert(sizeof(isomem_moe_slot) == sizeof(isomem_vector), "a lane moves a slot in one access");

// Neighbours are in different blocks, so that a few tokens already use every SM.
ISOMEM_DEVICE uint32_t isomem_moe_warp() { return threadIdx.x / ISOMEM_WARP * gridDim.x + blockIdx.x; }
ISOMEM_DEVICE uint32_t isomem_moe_warps() { return blockDim.x / ISOMEM_WARP * gridDim.x; }

// In shared memory: a value for each slot of the token that a warp is at.
template <class T>
struct isomem_moe_by_slot {
    alignas(16) T at[ISOMEM_MOE_MAX_THREADS];

    // A whole warp. Every lane can read the others' values until the next call.
    ISOMEM_DEVICE const T *share(T mine) {
        isomem_sync_warp(~0u);
        at[threadIdx.x] = mine;
        isomem_sync_warp(~0u);
        return at + (threadIdx.x - threadIdx.x % ISOMEM_WARP);
    }
};

// For a whole warp. The lanes past top_k repeat the first slot.
ISOMEM_DEVICE isomem_moe_slot isomem_moe_load_slot(const void *slots, uint32_t top_k) {
    const uint32_t lane = threadIdx.x % ISOMEM_WARP;
    return isomem_bit_cast<isomem_moe_slot>(isomem_load_weak((const isomem_vector *)slots + (lane < top_k ? lane : 0)));
}

template <class Wanted>
ISOMEM_DEVICE uint32_t isomem_moe_slots_that(uint32_t top_k, Wanted wanted) {
    uint32_t mask = 0;
    for (uint32_t slot = 0; slot < top_k; slot++)
        mask |= (uint32_t)wanted(slot) << slot;
    return mask;
}

ISOMEM_DEVICE char *isomem_moe_token_in(const isomem_moe_view &moe, char *record) {
    return record + moe.top_k * sizeof(isomem_moe_slot);
}

ISOMEM_DEVICE float *isomem_moe_scales_in(const isomem_moe_view &moe, char *record) {
    return (float *)(isomem_moe_token_in(moe, record) + ((moe.token_bytes + 15) & ~15u));
}

// One that has slots on this PE.
struct isomem_moe_record {
    char *start;
    const isomem_moe_slot *slots;
    uint32_t sender, mask;
};

// In shared memory: the segments that the trip out has brought to this machine.
struct isomem_moe_arrivals {
    isomem_moe_by_slot<isomem_moe_slot> slots;
    char *firsts[ISOMEM_MAX_ATTACHED_PES]; // by sender: its first record, and how many there are
    uint32_t counts[ISOMEM_MAX_ATTACHED_PES];

    // Every thread of the grid. False if a sender follows another routing, whose rows may not exist here.
    ISOMEM_DEVICE bool find(shmemx_collective_t &call, const isomem_team_view &machine,
                            const isomem_moe_remote_call &a) {
        const isomem_moe_network &network = a.network;
        const uint32_t number = a.routed.routing->number;
        for (uint32_t rank = threadIdx.x; rank < a.staging.pes && !call.fault; rank += blockDim.x) {
            const int place = network.locations[rank].forwarder_place;
            const auto bytes_of = [&](const int64_t *vectors) {
                return 16 * isomem_load_relaxed_sys((const uint64_t *)isomem_peer(machine, vectors + rank, place));
            };
            const uint64_t bytes = bytes_of(network.out.recv_counts); // 0 before a plain router's first dispatch
            char *head = isomem_peer(machine, network.out.inbox, place) + bytes_of(network.out.recv_offsets);
            firsts[rank] = head + ISOMEM_MOE_HEAD_BYTES;
            counts[rank] = bytes ? (uint32_t)((bytes - ISOMEM_MOE_HEAD_BYTES) / a.record_bytes) : 0;
            if (blockIdx.x == 0)
                network.out.send_counts[rank] = 0, network.records[rank] = network.replies[rank] = 0;
            if (const uint32_t theirs = bytes ? isomem_load_relaxed_sys((const uint32_t *)head) : number;
                theirs != number)
                isomem_moe_refuse(call, "number", number, theirs, rank);
        }
        return shmemx_all_well(call, isomem_block_group());
    }

    // Afterwards: warps call work(record). The PEs of a machine start at different forwarders.
    template <class Work>
    ISOMEM_DEVICE void each(int me, const isomem_moe_remote_call &a, Work work) {
        uint32_t index = isomem_moe_warp();
        for (uint32_t step = 0; step < a.staging.pes; step++) {
            const uint32_t sender = (me + step) % a.staging.pes;
            for (; index < counts[sender]; index += isomem_moe_warps()) {
                char *start = firsts[sender] + (uint64_t)index * a.record_bytes;
                const isomem_moe_slot *its = slots.share(isomem_moe_load_slot(start, a.moe.top_k));
                if (const uint32_t mask =
                        isomem_moe_slots_that(a.moe.top_k, [&](uint32_t i) { return its[i].rank == me; }))
                    work(isomem_moe_record{start, its, sender, mask});
            }
            index -= counts[sender];
        }
    }
};

#endif
