// The end of a call in which any block may write to any part of a peer. It uses channel 0's flags.
#ifndef ISOMEM_DEVICE_PROTOCOL_GRID_CUH
#define ISOMEM_DEVICE_PROTOCOL_GRID_CUH

#include "channel.cuh"

// One group of every block, once it has met the peers. The last to come stays until every PE has done its work, and
// gets true. The others leave, so they need not be resident together.
template <class Group = shmemx_block_t>
ISOMEM_DEVICE bool shmemx_finish_grid(shmemx_collective_t &call, Group group = {}) {
    bool last = false;
    group.sync();
    if (group.rank() == 0) {
        isomem_fence_gpu(); // hands this block's accesses to the last one, whose fence then covers them
        last = isomem_count_relaxed_gpu(&call.team.counters->finished, gridDim.x - 1) == gridDim.x - 1;
        if (last)
            isomem_fence_gpu(); // the acquire must be in the thread that read the count
    }
    if (!group.any(last))
        return false;
    shmemx_channel_t<Group> channel = {group, 0, 1};
    channel.step(call);
    channel.close(call.team);
    return true;
}

#endif
