// A run of collective calls on one team, made by all the threads of a user's kernel.
#ifndef ISOMEM_DEVICE_IN_KERNEL_SESSION_CUH
#define ISOMEM_DEVICE_IN_KERNEL_SESSION_CUH

#include "../base/check.cuh"
#include "../base/types.h"
#include "../protocol/call.cuh"

// Each thread has its own. The fields are not for users.
struct shmemx_grid_t {
    const isomem_team_view *team; // null if it could not begin
    uint64_t count;               // of the next call, as in the team's counters
    uint32_t calls;
    int fault;
    bool settled; // every block has been through a barrier since the last call
};

constexpr uint32_t ISOMEM_MAX_GRID_BLOCKS = ISOMEM_MAX_CHANNELS;

ISOMEM_DEVICE shmemx_grid_t isomem_grid_begin(const char *name, shmem_team_t handle) {
    const isomem_team_view *team = isomem_find_team(name, handle);
    const bool fits = blockDim.y * blockDim.z * gridDim.y * gridDim.z == 1 && blockDim.x % ISOMEM_WARP == 0 &&
                      blockDim.x >= 2 * ISOMEM_WARP && gridDim.x <= ISOMEM_MAX_GRID_BLOCKS;
    if (!team || !isomem_check(!team->spans, ISOMEM_FAULT_SPANS, name, "team", (uint64_t)handle) ||
        !isomem_check(fits, ISOMEM_FAULT_GRID, name, "the grid", (uint64_t)gridDim.x * gridDim.y * gridDim.z,
                      (uint64_t)isomem_block_group().size()))
        return {nullptr, 0, 0, ISOMEM_FAULT_NEIGHBOUR, false};
    // Whatever of the team can be fetched before the wait costs nothing after it.
    const isomem_vector *counters = (const isomem_vector *)&team->counters->calls;
    const bool overlap = team->overlaps;
    isomem_await_previous_kernel();
    if (overlap)
        isomem_let_next_kernel_start();
    const isomem_vector state = isomem_load_cached(counters);
    return {team, state.low >> ISOMEM_CALL_SHIFT << ISOMEM_CALL_SHIFT, 0, 0, true};
}

ISOMEM_DEVICE_COLD void isomem_report_grid_wait(const isomem_team_view &team, int fault, const char *name) {
    if (!isomem_claim_report(team))
        return;
    team.page->report.wait = ISOMEM_WAIT_GRID;
    isomem_post_report(team, fault, name);
}

// A barrier among this PE's blocks. Its fences are at system scope, since a signature may follow and vouch for what
// the blocks have written.
ISOMEM_DEVICE bool isomem_grid_settle(shmemx_grid_t &grid, const char *name) {
    isomem_sync_block();
    int fault = grid.fault;
    if (threadIdx.x == 0 && !fault) {
        const isomem_team_view &team = *grid.team;
        const uint32_t passed = isomem_load_relaxed_sys(&team.counters->passed);
        isomem_fence_sys();
        if (isomem_count_relaxed_gpu(&team.counters->settling, gridDim.x - 1) == gridDim.x - 1) {
            isomem_fence_gpu();
            isomem_store_relaxed_sys(&team.counters->passed, passed + 1);
        }
        for (isomem_deadline deadline = {}; !fault && isomem_load_relaxed_sys(&team.counters->passed) == passed;)
            fault = isomem_wait_fault(team, deadline);
        if (fault)
            isomem_report_grid_wait(team, fault, name);
        isomem_fence_sys();
    }
    grid.settled = true;
    grid.fault = isomem_sync_block_any(fault) ? ISOMEM_FAULT_NEIGHBOUR : 0;
    return !grid.fault;
}

// Runs body(call, begin) as the team's next call. A kernel boundary is what separates two calls elsewhere; here it is
// the barrier.
template <class Body>
ISOMEM_DEVICE bool isomem_grid_call(shmemx_grid_t &grid, const char *name, isomem_signature signature, Body body) {
    if (grid.fault || (!grid.settled && !isomem_grid_settle(grid, name)))
        return false;
    signature.algorithm |= ISOMEM_SIGNATURE_IN_KERNEL;
    signature.blocks = (uint16_t)gridDim.x, signature.threads = (uint16_t)blockDim.x;
    shmemx_collective_t call = {*grid.team, signature, grid.count, 0};
    // A team that has failed must send nothing more.
    const uint64_t failure = isomem_load_cached((const isomem_vector *)&call.team.counters->calls).high;
    call.fault = (int)failure;
    body(call, [] {});
    isomem_report_fault(call);
    shmemx_all_well(call, isomem_block_group());
    grid.count += 1u << ISOMEM_CALL_SHIFT, grid.calls++;
    grid.fault = call.fault, grid.settled = false;
    return !grid.fault;
}

// For a packet algorithm. The grid's last warp moves its data afterwards, so that it cannot wait for data that a PE
// in another call never sends.
ISOMEM_DEVICE void isomem_grid_sign(shmemx_collective_t &call) {
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x >= blockDim.x - ISOMEM_WARP) {
        isomem_post_signature(call, (int)(threadIdx.x % ISOMEM_WARP), [] {});
        isomem_check_signatures<false>(call, (int)(threadIdx.x % ISOMEM_WARP));
        isomem_report_fault(call);
        shmemx_all_well(call, isomem_warp_group());
    }
}

ISOMEM_DEVICE void isomem_grid_end(shmemx_grid_t &grid) {
    // Each call ends by synchronising the block, and a second one follows a barrier; so no block has yet to begin.
    if (grid.calls && threadIdx.x == 0)
        isomem_add_relaxed_gpu(&grid.team->counters->calls,
                               isomem_share_of_call(blockIdx.x, gridDim.x) +
                                   (blockIdx.x ? 0 : (uint64_t)(grid.calls - 1) << ISOMEM_CALL_SHIFT));
    grid = {nullptr, 0, 0, ISOMEM_FAULT_NEIGHBOUR, false};
}

ISOMEM_DEVICE bool isomem_check_reduction(const char *name, shmemx_dtype_t dtype, shmemx_op_t op) {
    return isomem_check((uint32_t)dtype <= ISOMEM_LAST_DTYPE, ISOMEM_FAULT_RANGE, name, "dtype", (uint64_t)dtype,
                        ISOMEM_LAST_DTYPE) &&
           isomem_check((uint32_t)op <= ISOMEM_LAST_OP, ISOMEM_FAULT_RANGE, name, "op", (uint64_t)op, ISOMEM_LAST_OP);
}

#endif
