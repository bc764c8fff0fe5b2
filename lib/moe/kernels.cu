#include "arguments.h"
#include "device/moe/combine.cuh"
#include "device/moe/combine_backward.cuh"
#include "device/moe/dispatch_routed.cuh"
#include "device/moe/route.cuh"
#include "gpu/launch/launch.cuh"

static_assert(SHMEMX_MAX_THREADS <= ISOMEM_MOE_MAX_THREADS, "a tile has a slot for each thread");

template <class Algorithm>
ISOMEM_DEVICE void run_moe(const isomem_launch &launch, Algorithm algorithm) {
    isomem_run_call(launch, [&](shmemx_collective_t &call, auto begin) {
        begin();
        algorithm(call, isomem_moe_channel{{}, blockIdx.x, gridDim.x});
    });
    isomem_end_kernel(launch);
}

template <bool Aligned>
ISOMEM_DEVICE void dispatch(const isomem_dispatch_arguments &a) {
    ISOMEM_SHARED(isomem_moe_dispatch_shared, shared);
    run_moe(a.launch, [&](shmemx_collective_t &call, isomem_moe_channel channel) {
        isomem_moe_dispatch<Aligned>(call, channel, a.moe, a.batch, shared);
    });
}

template <bool Wide, bool Aligned>
ISOMEM_DEVICE void combine(const isomem_combine_arguments &a) {
    ISOMEM_SHARED(isomem_moe_queue, queue);
    run_moe(a.launch, [&](shmemx_collective_t &call, isomem_moe_channel channel) {
        isomem_moe_combine<Wide, Aligned>(call, channel, a.moe, a.results, queue);
    });
}

template <class Algorithm>
ISOMEM_DEVICE void follow(const isomem_routed_arguments &a, Algorithm algorithm) {
    ISOMEM_SHARED(isomem_moe_follow_shared, shared);
    run_moe(a.launch, [&](shmemx_collective_t &call, isomem_moe_channel channel) {
        algorithm(isomem_moe_follower{call, channel, a.moe, a.staging, a.routed, shared});
    });
}

// A ragged kernel shares out the work as its aligned twin does, so each PE chooses for itself.
typedef isomem_dispatch_arguments Dispatch;
typedef isomem_combine_arguments Combine;
ISOMEM_KERNEL(isomem_kernel_moe_dispatch, SHMEMX_MAX_THREADS, Dispatch) { dispatch<true>(arguments); }
ISOMEM_KERNEL(isomem_kernel_moe_dispatch_ragged, SHMEMX_MAX_THREADS, Dispatch) { dispatch<false>(arguments); }
ISOMEM_KERNEL(isomem_kernel_moe_combine, SHMEMX_MAX_THREADS, Combine) { combine<false, true>(arguments); }
ISOMEM_KERNEL(isomem_kernel_moe_combine_ragged, SHMEMX_MAX_THREADS, Combine) { combine<false, false>(arguments); }
ISOMEM_KERNEL(isomem_kernel_moe_combine_wide, SHMEMX_MAX_THREADS, Combine) { combine<true, true>(arguments); }
ISOMEM_KERNEL(isomem_kernel_moe_combine_wide_ragged, SHMEMX_MAX_THREADS, Combine) { combine<true, false>(arguments); }

ISOMEM_KERNEL(isomem_kernel_moe_route, SHMEMX_MAX_THREADS, isomem_routed_arguments) {
    ISOMEM_SHARED(isomem_moe_route_shared, shared);
    run_moe(arguments.launch, [&](shmemx_collective_t &call, isomem_moe_channel channel) {
        isomem_moe_make_routing(call, channel, arguments.moe, arguments.staging, arguments.routed, shared);
    });
}

#define FOLLOWING_KERNEL(name, ...)                                                                                    \
    ISOMEM_KERNEL(name, SHMEMX_MAX_THREADS, isomem_routed_arguments) {                                                 \
        follow(arguments, [](isomem_moe_follower follower) { __VA_ARGS__(follower); });                                \
    }
#define FOLLOWING_KERNELS(name, algorithm, variant)                                                                    \
    FOLLOWING_KERNEL(isomem_kernel_moe_##name, algorithm<variant, true>)                                               \
    FOLLOWING_KERNEL(isomem_kernel_moe_##name##_ragged, algorithm<variant, false>)
FOLLOWING_KERNELS(copy, isomem_moe_dispatch_routed, false)
FOLLOWING_KERNELS(cast, isomem_moe_dispatch_routed, true)
FOLLOWING_KERNELS(sum_halves, isomem_moe_combine_routed, false)
FOLLOWING_KERNELS(sum_floats, isomem_moe_combine_routed, true)
FOLLOWING_KERNELS(backward_bf16, isomem_moe_combine_backward, isomem_bf16)
FOLLOWING_KERNELS(backward_f16, isomem_moe_combine_backward, isomem_f16)
FOLLOWING_KERNELS(backward_f32, isomem_moe_combine_backward, isomem_f32)
