// A barrier among one group of threads on each PE of a team. One group of a PE is in a team's barrier at a time.
//
// A PE is never more than one barrier ahead of another, so two sets of flags, used in turn, are enough. A flag holds
// the low bits of the barrier's number, and above them a hash of the collective that the barrier opens. So PEs that
// disagree find out at no cost.
#ifndef ISOMEM_DEVICE_PROTOCOL_BARRIER_CUH
#define ISOMEM_DEVICE_PROTOCOL_BARRIER_CUH

#include "../base/group.cuh"
#include "../rma/deadline.cuh"

constexpr uint64_t ISOMEM_BARRIER_TAG = 0xff;

// Never 0, which is what fresh flags hold.
ISOMEM_DEVICE uint64_t isomem_barrier_tag(uint64_t number) { return (number | 0x80) & ISOMEM_BARRIER_TAG; }

// Never 0, which stands for a plain barrier.
ISOMEM_DEVICE uint64_t isomem_barrier_hash(const isomem_signature &signature) {
    uint64_t hash = 0;
    ISOMEM_UNROLL
    for (int i = 0; i < (int)(sizeof signature / sizeof hash); i++) {
        hash = (hash ^ isomem_read_as<uint64_t>((const uint64_t *)&signature + i)) * 0x9e3779b97f4a7c15u;
        hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93u;
        hash ^= hash >> 29;
    }
    return (hash << 1 | 1) * (ISOMEM_BARRIER_TAG + 1);
}

// A lane's wait for every `step`-th rank. It lies in memory.
struct isomem_barrier_wait {
    const isomem_team_view &team;
    const char *call;
    uint64_t number, mine;
    int rank, step;
    isomem_deadline deadline;

    ISOMEM_DEVICE const uint64_t *flag() const { return &team.header->barriers[number % 2][rank]; }

    ISOMEM_DEVICE void read_meeting(int of, bool is_plain, isomem_signature &signature) const {
        ISOMEM_NO_UNROLL
        for (int i = 0; i < (int)(sizeof signature / sizeof(uint64_t)); i++) {
            const uint64_t *words = (const uint64_t *)isomem_peer(team, &team.header->meetings[number % 2], of);
            isomem_write_as((uint64_t *)&signature + i, is_plain ? 0 : isomem_load_relaxed_sys(words + i));
        }
        if (is_plain)
            signature.collective = ISOMEM_COLLECTIVE_STANDARD_BARRIER;
    }

    // Whatever ended the wait, the flags tell the most: who disagrees, or else who has not come.
    ISOMEM_DEVICE void report(int fault) {
        if (!isomem_claim_report(team))
            return;
        uint64_t missing = 0;
        ISOMEM_NO_UNROLL
        for (rank = 0; rank < team.size; rank++) {
            const uint64_t theirs = rank == team.rank ? mine : isomem_load_acquire_sys(flag());
            if ((theirs ^ mine) & ISOMEM_BARRIER_TAG) {
                missing |= 1ull << rank;
            } else if (theirs != mine) {
                read_meeting(rank, theirs <= ISOMEM_BARRIER_TAG, team.page->report.theirs);
                read_meeting(team.rank, mine <= ISOMEM_BARRIER_TAG, team.page->report.mine);
                fault = ISOMEM_FAULT_MISMATCH, team.page->report.rank = rank;
                break;
            }
        }
        isomem_report &report = team.page->report;
        report.wait = ISOMEM_WAIT_BARRIER, report.number = number, report.missing = missing;
        isomem_post_report_in_line(team, fault, call);
    }
};

// From `rank` on, unless there is a fault already. Each lane reports for itself, so that the report need not wait for
// one whose peer never comes.
ISOMEM_DEVICE_COLD bool isomem_await_flags(const isomem_team_view &team, const char *call, uint64_t number,
                                           uint64_t mine, int rank, int step, int fault) {
    isomem_barrier_wait storage = {team, call, number, mine, rank, step, {}}, &wait = isomem_in_memory(storage);
    ISOMEM_NO_UNROLL
    while (!fault && wait.rank < wait.team.size) {
        const uint64_t wanted = wait.mine;
        uint64_t seen = 0;
        if (wait.rank == wait.team.rank ||
            isomem_comes_soon(wait.flag(), [&](uint64_t flag) { return (seen = flag) == wanted; }))
            wait.rank += wait.step;
        else if ((seen ^ wanted) & ISOMEM_BARRIER_TAG)
            fault = isomem_check_deadline<true>(wait.team, wait.deadline);
        else
            fault = ISOMEM_FAULT_MISMATCH;
    }
    if (fault)
        wait.report(fault);
    return !fault;
}

// The threads of a group take the peers in turn. False in a lane that gave up.
template <class Lanes>
ISOMEM_DEVICE bool isomem_exchange_flags(Lanes lanes, const char *call, const isomem_team_view &team,
                                         const isomem_signature *signature) {
    const int lane = isomem_opaque(lanes.rank()), width = lanes.size();
    const uint64_t number = isomem_load_relaxed_sys(&team.counters->barriers) + 1;
    const uint64_t failure = isomem_load_relaxed_sys(&team.counters->failure);
    // A peer that has given up may have moved on, and its flag must not pass for a promise.
    const uint64_t poison = isomem_load_relaxed_sys(&team.header->poison);
    const uint64_t mine = isomem_barrier_tag(number) | (signature ? isomem_barrier_hash(*signature) : 0);
    uint64_t *meeting = (uint64_t *)&team.header->meetings[number % 2], *flags = team.header->barriers[number % 2];
    for (int i = lane; signature && !failure && i < (int)(sizeof *signature / sizeof *meeting); i += width)
        isomem_store_relaxed_sys(meeting + i, isomem_read_as<uint64_t>((const uint64_t *)signature + i));
    const bool has_peer = lane < team.size && lane != team.rank;
    uint64_t *first = isomem_peer(team, flags + team.rank, has_peer ? lane : 0);
    lanes.sync(); // every lane has read the count
    const int fault = failure ? ISOMEM_FAULT_KNOWN : poison ? ISOMEM_FAULT_POISONED : ISOMEM_FAULT_NONE;
    if (__builtin_expect(!fault, 1)) {
        isomem_fence_release_sys();
        if (has_peer)
            isomem_store_relaxed_sys(first, mine);
        if (lane == 0)
            isomem_store_relaxed_sys(&team.counters->barriers, number);
        // With a lane for each peer the loops are seldom needed, and they cost 0.1 us.
        if (team.size <= width &&
            (!has_peer || isomem_comes_soon(flags + lane, [&](uint64_t flag) { return flag == mine; })))
            return true;
        ISOMEM_NO_UNROLL
        for (int rank = lane + width; rank < team.size; rank += width)
            isomem_store_relaxed_sys(isomem_peer(team, flags + team.rank, rank), mine);
    }
    return isomem_await_flags(team, call, number, mine, lane, width, fault);
}

// The first warp makes the exchange. Where a warp's sync is a call, a whole block does, or a warp's first lane.
template <class Group>
ISOMEM_DEVICE bool isomem_fails_to_exchange(Group group, const char *call, const isomem_team_view &team,
                                            const isomem_signature *signature) {
    if constexpr (!ISOMEM_AVOIDS_CALLS)
        return group.rank() < ISOMEM_WARP && !isomem_exchange_flags(isomem_warp_group(), call, team, signature);
    else if constexpr (isomem_is_block<Group>)
        return !isomem_exchange_flags(group, call, team, signature);
    else
        return group.rank() == 0 && !isomem_exchange_flags(isomem_thread_group(), call, team, signature);
}

// Whatever each group wrote before it is visible to every group after it. False if it gave up, or if the PEs'
// signatures, which may be null, differ.
template <class Group>
ISOMEM_DEVICE bool isomem_barrier(Group group, const char *call, const isomem_team_view &team,
                                  const isomem_signature *signature = nullptr) {
    group.sync();
    return !group.any(isomem_fails_to_exchange(group, call, team, signature));
}

ISOMEM_DEVICE bool isomem_barrier(isomem_thread_group group, const char *call, const isomem_team_view &team,
                                  const isomem_signature *signature = nullptr) {
    return isomem_exchange_flags(group, call, team, signature);
}

#endif
