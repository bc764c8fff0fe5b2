// A block's side of channel_layout.h.
#pragma once
#include "channel_layout.h"
#include "device/protocol/channel.cuh"
#include "device/remote/queue.cuh"

// For one thread. It gives up only after the host has, which knows more. Returns a fault.
ISOMEM_DEVICE_COLD int isomem_await_answer(const isomem_team_view &team, const uint64_t *asks) {
    constexpr uint32_t polls_per_check = 64; // the status page is one line for all blocks
    isomem_remote_wait wait;
    for (uint32_t polls = 1; isomem_load_acquire_sys(asks); polls++) {
        if (polls % polls_per_check == 0 && (isomem_load_relaxed_sys(&team.page->released) ||
                                             isomem_load_relaxed_sys(&team.counters->failure) != ISOMEM_HEALTHY))
            return ISOMEM_FAULT_KNOWN;
        if (wait.is_overdue(team))
            return ISOMEM_FAULT_TIMEOUT;
    }
    return ISOMEM_FAULT_NONE;
}

// Every thread of the block makes every call. Those that return false have failed.
struct isomem_net_channel {
    shmemx_collective_t &call;
    const isomem_channel_view &view;
    shmemx_channel_t<isomem_block_group> local; // with the same channel of the machine's other members
    uint32_t exchanges = 0;

    ISOMEM_DEVICE char *out_slot(uint32_t slot) const {
        return view.slots + isomem_slot_offset(&view, local.index, ISOMEM_OUT_SLOTS, slot);
    }

    // Of the last exchange.
    ISOMEM_DEVICE const char *in_slot(uint32_t slot) const {
        return view.slots + isomem_slot_offset(&view, local.index, (exchanges - 1) % 2, slot);
    }

    // The channel's part of the bulk scratch, in pieces of a slot's size.
    ISOMEM_DEVICE char *scratch(uint32_t piece) const {
        return call.team.bulk + local.index * view.bulk_bytes + (uint64_t)piece * view.slot_bytes;
    }

    // Its first pieces are two sets of `count` inboxes, which take turns: a step shows that the peers have read the set
    // before. These give one that the next step will deliver, on the member at a place, and one that the last step has.
    ISOMEM_DEVICE char *outbox(int place, uint32_t index, uint32_t count) const {
        return isomem_peer(call.team, scratch(local.steps % 2 * count + index), place);
    }
    ISOMEM_DEVICE const char *inbox(uint32_t index, uint32_t count) const {
        return scratch((local.steps - 1) % 2 * count + index);
    }

    ISOMEM_DEVICE void ask() const {
        isomem_sync_block();
        if (threadIdx.x == 0) {
            isomem_fence_release_sys(); // cumulative: the out slots are written, and the in slots read
            isomem_store_relaxed_sys(&view.words[local.index].asks, (uint64_t)1);
        }
    }

    ISOMEM_DEVICE bool await_answer() {
        const int fault = threadIdx.x == 0 ? isomem_await_answer(call.team, &view.words[local.index].asks) : 0;
        if (fault) {
            isomem_report_remote(call.team, fault, "");
            call.fault = ISOMEM_FAULT_NEIGHBOUR;
        }
        exchanges++;
        return shmemx_all_well(call, isomem_block_group());
    }

    ISOMEM_DEVICE bool exchange() { return ask(), await_answer(); }
};

// Calls function(item, thread, threads) for items of up to `bytes`. Short ones are shared out among the warps, since
// each costs a round trip or two.
template <class Function>
ISOMEM_DEVICE void isomem_each_item(uint32_t count, uint64_t bytes, Function function) {
    constexpr uint64_t longest_shared = 32 << 10;
    const uint32_t warps = blockDim.x / ISOMEM_WARP;
    const uint32_t groups = bytes > longest_shared ? 1 : count < warps ? count : warps;
    const uint32_t threads = warps / groups * ISOMEM_WARP, group = threadIdx.x / threads;
    ISOMEM_NO_UNROLL
    for (uint32_t item = group; item < count && group < groups; item += groups)
        function(item, (int)(threadIdx.x % threads), (int)threads);
}
