// Quiets, barriers and the standard's collectives of a user's kernel, in a job that spans machines.
#ifndef ISOMEM_DEVICE_REMOTE_CALLS_CUH
#define ISOMEM_DEVICE_REMOTE_CALLS_CUH

#include "../base/state.cuh"
#include "step.cuh"

// Completes the operations on remote PEs that the group has made, or has synchronised with.
template <class Group>
ISOMEM_DEVICE void isomem_complete_remote(Group group, const char *call) {
    if (__builtin_expect(!isomem_state.queue.slots, 1))
        return;
    group.sync();
    if (group.rank() == 0)
        isomem_remote_quiet(isomem_state.queue, isomem_state.world, call);
    group.sync();
}

// The host carries out the collective, which without Copies is a barrier, while the group waits. False if it gave up.
template <bool Copies = false, class Group>
ISOMEM_DEVICE_COLD bool isomem_remote_collective(Group group, const char *call, const isomem_team_view &team,
                                                 const isomem_signature *signature = nullptr, void *dest = nullptr,
                                                 const void *source = nullptr) {
    isomem_remote_transaction storage = {isomem_state.queue, team, call}, &transaction = isomem_in_memory(storage);
    group.sync();
    const bool posted =
        group.rank() == 0 && isomem_post_step(transaction, [&](isomem_remote_step &step) {
            step.signature =
                Copies ? *signature : isomem_signature{ISOMEM_COLLECTIVE_STANDARD_BARRIER, 0, 0, 0, 0, 0, 0, 0, 0};
            step.part = ISOMEM_REMOTE_WHOLE, step.run = nullptr;
            step.arguments[0] = (uintptr_t)dest, step.arguments[1] = (uintptr_t)source;
            step.call[isomem_copy_name(step.call, ISOMEM_CALL_NAME_BYTES, transaction.call)] = 0;
        });
    return isomem_await_steps<Copies>(group, transaction, posted);
}

#endif
