// A group of threads that keeps in step with the same group on every peer, once the PEs have met.
#ifndef ISOMEM_DEVICE_PROTOCOL_CHANNEL_CUH
#define ISOMEM_DEVICE_PROTOCOL_CHANNEL_CUH

#include "call.cuh"

template <class Group>
struct shmemx_channel_t {
    Group group;
    uint32_t index, count; // among the call's channels
    uint32_t steps = 0;

    // What the channel's threads did before, on any PE, is ordered before what they do after. False on a failure.
    ISOMEM_DEVICE bool step(shmemx_collective_t &call) { return advance<true>(call); }

    // A step that says only that the channel's reads of the peers are over. It needs no fence if every value read has
    // been stored since: a store cannot issue before its value has come, and so no later write can change that value.
    ISOMEM_DEVICE bool step_after_reads(shmemx_collective_t &call) { return advance<false>(call); }

    template <bool Publishes>
    ISOMEM_DEVICE bool advance(shmemx_collective_t &call) {
        const shmemx_team_view_t &team = call.team;
        uint32_t *flags = team.header->steps[index];
        steps++;
        group.sync();
        if (group.rank() < team.size) {
            if (Publishes)
                shmemx_fence_release(); // cumulative: it covers the accesses that the sync put before it
            each_peer(team, [&](int rank) { shmemx_store_relaxed(shmemx_peer(team, flags + team.rank, rank), steps); });
            each_peer(team, [&](int rank) {
                shmemx_deadline_t deadline = {};
                while (!call.fault && shmemx_load_acquire(flags + rank) < steps)
                    shmemx_keep_waiting(call, deadline, rank);
            });
        }
        return shmemx_all_well(call, group);
    }

    // After the last step. The reset races with nothing: every peer's last flag is in, and the next comes only after
    // this PE's next signature. Unlike a running count, it cannot wrap in a channel that lies idle for days.
    ISOMEM_DEVICE void close(const shmemx_team_view_t &team) const {
        each_peer(team, [&](int rank) { shmemx_store_relaxed(&team.header->steps[index][rank], 0u); });
    }

    template <class Function>
    ISOMEM_DEVICE void each_peer(const shmemx_team_view_t &team, Function function) const {
        ISOMEM_NO_UNROLL
        for (int rank = group.rank(); rank < team.size; rank += group.size())
            if (rank != team.rank)
                function(rank);
    }
};

#endif
