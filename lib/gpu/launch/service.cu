// Small kernels that do what the host cannot do from outside.
#include "launch.cuh"

ISOMEM_KERNEL(isomem_kernel_empty_packets, SHMEMX_MAX_THREADS, isomem_team_view) {
    const isomem_team_view &team = arguments;
    const uint64_t thread = blockIdx.x * blockDim.x + threadIdx.x, threads = (uint64_t)gridDim.x * blockDim.x;
    for (uint64_t i = thread; i < 2ull * team.size * team.packet_row; i += threads)
        isomem_store_weak((isomem_vector *)team.packets + i, {ISOMEM_SENTINEL, ISOMEM_SENTINEL});
}

// Holds a stream until the team's earlier calls, which went to another stream, have ended.
ISOMEM_KERNEL(isomem_kernel_await_calls, ISOMEM_WARP, isomem_await_arguments) {
    const isomem_team_view &team = arguments.team;
    isomem_deadline deadline = {};
    while ((int64_t)(isomem_load_acquire_sys(&team.counters->eager_blocks) - arguments.eager_blocks) < 0) {
        const int fault = isomem_wait_fault(team, deadline);
        // A call that is running has its own deadline, and says more when it passes.
        const uint64_t ended =
            isomem_load_relaxed_sys(&team.counters->calls) >> ISOMEM_CALL_SHIFT & ISOMEM_MOST_STARTED;
        if (!fault || (fault != ISOMEM_FAULT_KNOWN && isomem_load_relaxed_sys(&team.counters->started) != ended))
            continue;
        if (isomem_claim_report(team)) {
            team.page->report.wait = ISOMEM_WAIT_STREAM;
            isomem_post_report(team, fault, "");
        }
        return;
    }
    isomem_fence_sys(); // the next call's signature vouches for what those calls wrote
}

// Holds back a grid that would crowd the GPU, until no peer has a kernel of its own to run first. It posts the
// signature that the call's kernel will post again, so a peer need not have such a kernel too.
ISOMEM_KERNEL(isomem_kernel_await_peers, ISOMEM_WARP, isomem_gate_arguments) {
    const isomem_launch &launch = arguments.launch;
    if (isomem_is_voted_down(launch))
        return;
    isomem_run_call(launch, [&](shmemx_collective_t &call, auto begin) {
        begin();
        const uint32_t queueing = 2 * (uint32_t)call.number() + 1;
        if (launch.admitted && !call.fault) {
            isomem_show_queueing(call.team, queueing);
            isomem_fence_sys(); // a peer that has the signature has this too
        }
        isomem_send_signature(call, (int)threadIdx.x, [] {});
        const uint64_t mark = call.number() + 1;
        if (threadIdx.x == 0 && !call.fault && isomem_exchange_relaxed_gpu(&call.team.counters->awaited, mark) == mark)
            isomem_give_up(call, ISOMEM_FAULT_CONCURRENT, -1);
        isomem_check_signatures<true>(call, (int)threadIdx.x);
        if (!launch.admitted)
            return;
        shmemx_all_well(call, isomem_warp_group());
        if (threadIdx.x == 0)
            isomem_take_room(call, arguments, queueing);
        if (shmemx_all_well(call, isomem_warp_group()))
            isomem_show_queueing(call.team, 0);
    });
    if (threadIdx.x == 0)
        isomem_count_eager_block(launch);
}

// Waits until that peer has voted as this PE has, or otherwise, or has begun the call with no vote.
ISOMEM_DEVICE bool isomem_peer_agrees(shmemx_collective_t &call, const isomem_vote_arguments &mine, int rank) {
    const auto &vote = call.team.header->votes[rank];
    for (isomem_deadline deadline = {}; !call.fault; shmemx_keep_waiting(call, deadline, rank)) {
        // In this order, since a peer that votes posts its signature afterwards.
        const isomem_vector part = isomem_load_acquire_sys(isomem_signature_slot(call.team, call.number(), rank, 0));
        if (isomem_load_acquire_sys(&vote.call) == call.number() + 1)
            return isomem_load_relaxed_sys(&vote.src) == mine.src && isomem_load_relaxed_sys(&vote.dest) == mine.dest;
        if (isomem_belongs_to(part, call.number()))
            break;
    }
    return false;
}

// Every PE that votes comes to the same verdict. One slot is enough: none ends the call before all have read its vote.
ISOMEM_KERNEL(isomem_kernel_vote, ISOMEM_WARP, isomem_vote_arguments) {
    const isomem_team_view &team = arguments.launch.team;
    isomem_await_previous_kernel();
    shmemx_collective_t call = {team, arguments.signature, 0, 0};
    isomem_begin_call(call);
    for (int rank = (int)threadIdx.x; rank < team.size && !call.fault; rank += ISOMEM_WARP) {
        auto *vote = isomem_peer(team, team.header->votes + team.rank, rank);
        isomem_store_relaxed_sys(&vote->src, arguments.src);
        isomem_store_relaxed_sys(&vote->dest, arguments.dest);
        isomem_fence_release_sys();
        isomem_store_relaxed_sys(&vote->call, call.number() + 1);
    }
    isomem_sync_warp(~0u);
    bool is_against = false;
    for (int rank = (int)threadIdx.x; rank < team.size; rank += ISOMEM_WARP)
        is_against |= !isomem_peer_agrees(call, arguments, rank);
    isomem_report_fault(call);
    is_against = isomem_sync_warp_any(~0u, is_against);
    if (threadIdx.x != 0)
        return;
    isomem_store_relaxed_sys(&team.counters->verdict, (uint64_t)(is_against ? ISOMEM_UNLESS_AGREED : ISOMEM_IF_AGREED));
    isomem_count_eager_block(arguments.launch);
}

ISOMEM_KERNEL(isomem_kernel_write_word, ISOMEM_WARP, isomem_word_arguments) {
    if (arguments.add)
        isomem_add_relaxed_sys(arguments.address, arguments.value);
    else
        isomem_store_relaxed_sys(arguments.address, arguments.value);
}
