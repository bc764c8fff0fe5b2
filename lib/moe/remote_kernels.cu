// The kernels of a router whose team spans machines. Only `meet` waits for other PEs, and it is one warp. So the others
// need no room at any given time, whatever else runs on the GPU, and they take no number among the team's calls.
#include "arguments.h"
#include "device/moe/remote_combine.cuh"
#include "device/moe/remote_dispatch.cuh"
#include "device/moe/remote_route.cuh"
#include "gpu/launch/launch.cuh"

typedef isomem_remote_moe_arguments Arguments;

// Does nothing once the team has failed: an alltoallv that gave up has left its inbox in doubt.
template <class Work>
ISOMEM_DEVICE void run_alone(const Arguments &a, Work work) {
    isomem_await_previous_kernel();
    shmemx_collective_t call = {a.whole, a.signature, 0, 0};
    isomem_begin_call(call);
    if (shmemx_all_well(call, isomem_block_group()))
        work(call);
    isomem_sync_block();
    if (threadIdx.x == 0)
        isomem_count_eager_block(a.launch);
}

template <class Work>
ISOMEM_DEVICE void run_on_arrivals(const Arguments &a, Work work) {
    ISOMEM_SHARED(isomem_moe_arrivals, arrivals);
    run_alone(a, [&](shmemx_collective_t &call) {
        const isomem_moe_routed &routed = a.call.routed;
        const uint32_t tokens = isomem_moe_tokens_in(routed.routing)[a.whole.rank];
        if (threadIdx.x == 0 && tokens != routed.token_count) // only a plain combine has not checked that yet
            isomem_moe_refuse(call, "ntokens", routed.token_count, tokens, 0);
        if (arrivals.find(call, a.launch.team, a.call))
            work(arrivals);
    });
}

ISOMEM_DEVICE isomem_moe_channel this_block() { return {{}, blockIdx.x, gridDim.x}; }

ISOMEM_DEVICE void zero_gaps(const isomem_moe_remote_call &a) {
    if (!a.is_plain)
        isomem_moe_zero_gaps(this_block(), a.moe, a.staging, a.routed);
}

template <bool Casts>
ISOMEM_DEVICE void pack(const Arguments &a) {
    ISOMEM_SHARED(isomem_moe_pack_shared, shared);
    run_alone(a, [&](shmemx_collective_t &call) { isomem_moe_pack<Casts>(call, a.call, shared); });
}

template <bool Wide, bool Single>
ISOMEM_DEVICE void reply_with_sums(const Arguments &a) {
    run_on_arrivals(a, [&](isomem_moe_arrivals &arrivals) {
        if (a.call.is_ragged)
            isomem_moe_reply_with_sums<isomem_moe_sum<Wide, false, Single>>(a.whole.rank, a.call, arrivals);
        else
            isomem_moe_reply_with_sums<isomem_moe_sum<Wide, true, Single>>(a.whole.rank, a.call, arrivals);
    });
}

template <bool Wide, bool Single>
ISOMEM_DEVICE void add_sums(const Arguments &a) {
    ISOMEM_SHARED(isomem_moe_by_slot<isomem_moe_slot>, slots);
    run_alone(a, [&](shmemx_collective_t &) {
        isomem_moe_end_trip_back(a.call);
        if (a.call.is_ragged)
            isomem_moe_add_sums<isomem_moe_sum<Wide, false, Single>>(a.whole.rank, a.call, slots);
        else
            isomem_moe_add_sums<isomem_moe_sum<Wide, true, Single>>(a.whole.rank, a.call, slots);
    });
}

template <class Format>
ISOMEM_DEVICE void reply_with_gradients(const Arguments &a) {
    run_on_arrivals(a, [&](isomem_moe_arrivals &arrivals) {
        if (a.call.is_ragged)
            isomem_moe_reply_with_gradients<Format, false>(a.whole.rank, a.call, arrivals);
        else
            isomem_moe_reply_with_gradients<Format, true>(a.whole.rank, a.call, arrivals);
        zero_gaps(a.call);
    });
}

#define KERNEL(name) ISOMEM_KERNEL(isomem_kernel_moe_remote_##name, SHMEMX_MAX_THREADS, Arguments)

KERNEL(count) {
    ISOMEM_SHARED(isomem_moe_route_shared, shared);
    run_alone(arguments, [&](shmemx_collective_t &call) { isomem_moe_write_post(call, arguments.call, shared); });
}

KERNEL(route) {
    ISOMEM_SHARED(isomem_moe_route_shared, shared);
    run_alone(arguments, [&](shmemx_collective_t &call) {
        isomem_moe_route_by_posts(call, this_block(), arguments.call, shared);
    });
}

KERNEL(pack) { pack<false>(arguments); }
KERNEL(cast) { pack<true>(arguments); }

// A call of the members on this machine. Once it has ended, so have their alltoallvs, and their inboxes may be read.
// It does not let the next kernel start early, whose blocks could take the SMs that a peer's alltoallv needs.
KERNEL(meet) {
    isomem_await_previous_kernel();
    shmemx_collective_t call = {arguments.launch.team, arguments.launch.signature, 0, 0};
    isomem_meet_peers(call, true, [&] { isomem_begin_call(call); });
    isomem_report_fault(call);
    isomem_end_kernel(arguments.launch);
}

KERNEL(unpack) {
    const Arguments &a = arguments;
    run_on_arrivals(a, [&](isomem_moe_arrivals &arrivals) {
        if (a.call.is_ragged)
            isomem_moe_unpack<false>(a.whole.rank, a.call, arrivals);
        else
            isomem_moe_unpack<true>(a.whole.rank, a.call, arrivals);
        zero_gaps(a.call);
    });
}

KERNEL(reply_halves) { reply_with_sums<false, false>(arguments); }
KERNEL(reply_wide) { reply_with_sums<true, false>(arguments); }
KERNEL(reply_floats) { reply_with_sums<false, true>(arguments); }
KERNEL(add_halves) { add_sums<false, false>(arguments); }
KERNEL(add_wide) { add_sums<true, false>(arguments); }
KERNEL(add_floats) { add_sums<false, true>(arguments); }

KERNEL(backward_bf16) { reply_with_gradients<isomem_bf16>(arguments); }
KERNEL(backward_f16) { reply_with_gradients<isomem_f16>(arguments); }
KERNEL(backward_f32) { reply_with_gradients<isomem_f32>(arguments); }

KERNEL(take_gradients) {
    run_alone(arguments, [&](shmemx_collective_t &) {
        isomem_moe_end_trip_back(arguments.call);
        isomem_moe_take_gradients(arguments.call);
    });
}
