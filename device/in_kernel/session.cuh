// A run of collective calls on one team, made by all the threads of a user's kernel.
#ifndef ISOMEM_DEVICE_IN_KERNEL_SESSION_CUH
#define ISOMEM_DEVICE_IN_KERNEL_SESSION_CUH

#include "../base/check.cuh"
#include "../base/types.h"
#include "../protocol/call.cuh"
#include "registers.cuh"

// Each thread has its own. The fields are not for users.
struct shmemx_grid_t {
    const isomem_team_view *team; // null if it could not begin
    uint64_t count;               // of the next call, as in the team's counters
    uint32_t calls;
    int fault;    // during a call, as in shmemx_collective_t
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

// One thread of each block. Its fences are at system scope, since a signature may follow and vouch for what the blocks
// have written.
ISOMEM_DEVICE_COLD int isomem_meet_blocks(const isomem_team_view &team, const char *name) {
    int fault = ISOMEM_FAULT_NONE;
    isomem_team_counters *counters = team.counters;
    const uint32_t passed = isomem_load_relaxed_sys(&counters->passed);
    isomem_fence_sys();
    if (isomem_count_relaxed_gpu(&counters->settling, gridDim.x - 1) == gridDim.x - 1) {
        isomem_fence_gpu();
        isomem_store_relaxed_sys(&counters->passed, passed + 1);
    }
    for (isomem_deadline deadline = {}; !fault && isomem_load_relaxed_sys(&counters->passed) == passed;)
        fault = isomem_wait_fault<true>(team, deadline);
    if (fault && isomem_claim_report(team)) {
        team.page->report.wait = ISOMEM_WAIT_GRID;
        isomem_post_report_in_line(team, fault, name);
    }
    isomem_fence_sys();
    return fault;
}

// The calls that one function of the program's makes, each between open and close. If they are OnStack, the grid lies
// in memory from here on.
template <bool OnStack = true>
struct isomem_grid_calls {
    shmemx_grid_t &grid;
    const char *name;
    const isomem_signature &signature;

    ISOMEM_DEVICE isomem_grid_calls(shmemx_grid_t &of, const char *function, isomem_signature &what)
        : grid(of), name(function), signature(what) {
        if (OnStack)
            isomem_in_memory(grid);
        what.algorithm |= ISOMEM_SIGNATURE_IN_KERNEL;
        what.blocks = (uint16_t)isomem_grid_size(), what.threads = (uint16_t)isomem_block_size();
    }

    ISOMEM_DEVICE shmemx_collective_t call() const {
        return {*grid.team, OnStack ? isomem_afresh(signature) : signature, grid.count, grid.fault};
    }

    // Runs function(call), and keeps its fault.
    template <class Function>
    ISOMEM_DEVICE void run(Function function) {
        shmemx_collective_t now = call();
        function(now);
        grid.fault = now.fault;
    }

    // A barrier among this PE's blocks.
    ISOMEM_DEVICE bool settle() {
        isomem_sync_block();
        if (isomem_grid_block().rank() == 0 && !grid.fault)
            run([&](shmemx_collective_t &call) { call.fault = isomem_meet_blocks(call.team, name); });
        grid.settled = true;
        grid.fault = isomem_sync_block_any(grid.fault) ? ISOMEM_FAULT_NEIGHBOUR : 0;
        return !grid.fault;
    }

    // A kernel boundary is what separates two calls elsewhere; here it is the barrier.
    ISOMEM_DEVICE bool open() {
        if (grid.fault || (!grid.settled && !settle()))
            return false;
        // A team that has failed must send nothing more.
        grid.fault = (int)isomem_load_cached((const isomem_vector *)&grid.team->counters->calls).high;
        grid.settled = false;
        return true;
    }

    // For a packet algorithm. The grid's last warp moves its data afterwards, so that it cannot wait for data that a PE
    // in another call never sends.
    ISOMEM_DEVICE void sign() {
        if (isomem_block_index() != isomem_grid_size() - 1 ||
            isomem_thread_index() < isomem_block_size() - isomem_voters().size())
            return;
        run([](shmemx_collective_t &call) ISOMEM_IN_LINE {
            const int lane = (int)(isomem_thread_index() % isomem_voters().size());
            isomem_post_signature<isomem_voters>(call, lane, [] {});
            isomem_check_signatures<false, isomem_voters>(call, lane);
            isomem_report_fault<true>(call);
            shmemx_all_well(call, isomem_voters());
        });
    }

    // For any other. Once all_well has followed, the block may touch the peers' buffers and bulk scratch. A fault is
    // reported at once, since after a mismatch the other warps may wait for data that never comes.
    ISOMEM_DEVICE void meet() {
        if (isomem_grid_block().rank() >= isomem_voters().size())
            return;
        run([](shmemx_collective_t &call) ISOMEM_IN_LINE {
            const int lane = isomem_grid_block().rank();
            if (isomem_block_index() == 0)
                isomem_post_signature<isomem_voters>(call, lane, [] {});
            isomem_check_signatures<true, isomem_voters>(call, lane);
            isomem_report_fault<true>(call);
        });
    }

    // Synchronises the block, once any fault of its threads has been reported.
    ISOMEM_DEVICE bool all_well() {
        if (__builtin_expect(grid.fault, 0))
            run([](shmemx_collective_t &call) ISOMEM_IN_LINE { isomem_report_fault<true>(call); });
        grid.fault = isomem_sync_block_any(grid.fault) ? ISOMEM_FAULT_NEIGHBOUR : 0;
        return !grid.fault;
    }

    // After all_well.
    ISOMEM_DEVICE bool close() {
        grid.count += 1u << ISOMEM_CALL_SHIFT, grid.calls++;
        return !grid.fault;
    }
};

ISOMEM_DEVICE void isomem_grid_end(shmemx_grid_t &grid) {
    // Each call synchronises the block, and a second one follows a barrier; so no block has yet to begin.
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
