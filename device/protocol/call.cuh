// One collective call on a team: its number, and the signatures by which the PEs check that they make the same one.
//
// No PE finishes call n before it has every peer's signature for it, and a PE posts that only after its call n - 1 has
// ended. So a PE is never more than one call ahead of another, and two copies of a buffer, used in turn, are enough.
//
// A block waits only for first blocks, which post the signatures, and for the peers' blocks of its own index. So a call
// ends even if a PE has room for one block at a time, as happens when MPS gives several PEs the same SMs.
//
// A function that takes `begin` calls it to fill in the call's number, once its own first loads are under way.
#ifndef ISOMEM_DEVICE_PROTOCOL_CALL_CUH
#define ISOMEM_DEVICE_PROTOCOL_CALL_CUH

#include "../rma/deadline.cuh"
#include "access.cuh"

typedef isomem_deadline shmemx_deadline_t; // start it as {}

// Each thread has its own. Programs may read `team`, and test `fault`.
struct shmemx_collective_t {
    const shmemx_team_view_t &team;
    const isomem_signature &signature;
    uint64_t count; // as in the team's counters
    // 0, or an isomem_fault with the awaited rank + 1 above its low byte. The thread then sends nothing more, and
    // leaves the report to isomem_report_fault, where it needs no registers of the algorithm's.
    int fault;

    ISOMEM_DEVICE uint64_t number() const { return count >> ISOMEM_CALL_SHIFT; }

    // Sixteen bytes that may always be read, so that a load which is not wanted needs no branch.
    ISOMEM_DEVICE const void *spare() const { return team.counters; }

    // Ends this thread's part, after shmemx_reject_input.
    ISOMEM_DEVICE void stop() { fault = ISOMEM_FAULT_NEIGHBOUR; }
};

// Takes the call's number, in a kernel that began after the team's previous call had ended. The load can be served by
// the SM's cache: the number does not change while the call runs.
ISOMEM_DEVICE void isomem_begin_call(shmemx_collective_t &call) {
    static_assert((int)ISOMEM_REPORTING == ISOMEM_FAULT_KNOWN && (ISOMEM_FAILED & 0xff) == ISOMEM_FAULT_KNOWN, "");
    const shmemx_b128_t state = isomem_load_cached((const shmemx_b128_t *)&call.team.counters->calls);
    call.count = state.low, call.fault = (int)state.high;
}

// The shares of a call's blocks carry into the count only when all have been added.
ISOMEM_DEVICE uint64_t isomem_share_of_call(uint32_t block, uint32_t blocks) {
    return block ? 1 : (1u << ISOMEM_CALL_SHIFT) - (blocks - 1);
}

// One thread of each of the call's blocks, once the whole block has begun the call.
ISOMEM_DEVICE void isomem_count_block(const shmemx_team_view_t &team, uint32_t block, uint32_t blocks) {
    isomem_add_relaxed_gpu(&team.counters->calls, isomem_share_of_call(block, blocks));
}

// A signature travels as four vectors of two words, each word under the call's number.
constexpr int ISOMEM_SIGNATURE_PARTS = ISOMEM_SIGNATURE_WORDS / 2;

ISOMEM_DEVICE shmemx_b128_t *isomem_signature_slot(const shmemx_team_view_t &team, uint64_t number, int sender,
                                                   int part) {
    return (shmemx_b128_t *)team.header->signatures[number % 2][sender] + part;
}

ISOMEM_DEVICE shmemx_b128_t isomem_signature_part(const isomem_signature &signature, uint64_t number, int part) {
    const uint64_t words = isomem_read_as<uint64_t>((const uint64_t *)&signature + part);
    return {number << 32 | (uint32_t)words, number << 32 | words >> 32};
}

ISOMEM_DEVICE bool isomem_belongs_to(shmemx_b128_t part, uint64_t number) {
    return part.low >> 32 == (uint32_t)number && part.high >> 32 == (uint32_t)number;
}

// Reads a peer's signature into `theirs`; false if it has posted none. Parts that are under way get time to land.
ISOMEM_DEVICE bool isomem_read_signature(const shmemx_team_view_t &team, uint64_t number, int rank, uint64_t *theirs) {
    constexpr int attempts = 10000; // a second
    ISOMEM_NO_UNROLL
    for (int attempt = 0; attempt < attempts; attempt++) {
        int arrived = 0;
        ISOMEM_NO_UNROLL
        for (int i = 0; i < ISOMEM_SIGNATURE_PARTS; i++) {
            const shmemx_b128_t part = shmemx_load_relaxed(isomem_signature_slot(team, number, rank, i));
            arrived += isomem_belongs_to(part, number);
            theirs[i] = part.high << 32 | (uint32_t)part.low;
        }
        if (arrived == 0 || arrived == ISOMEM_SIGNATURE_PARTS)
            return arrived;
        isomem_sleep_ns(ISOMEM_HOLD_NS);
    }
    return false;
}

// Whatever ended the wait, the signatures tell the most: who disagrees, or else who has not come.
ISOMEM_DEVICE void isomem_report_call_in_line(const shmemx_team_view_t &team, const isomem_signature &signature,
                                              uint64_t number, int fault, int awaited) {
    if (!isomem_claim_report(team))
        return;
    isomem_report &report = team.page->report;
    uint64_t missing = 0, theirs[ISOMEM_SIGNATURE_PARTS] = {};
    const auto differs = [&](int i) { return theirs[i] != isomem_read_as<uint64_t>((const uint64_t *)&signature + i); };
    ISOMEM_NO_UNROLL
    for (int rank = 0; rank < team.size && fault != ISOMEM_FAULT_CONCURRENT; rank++) {
        if (rank == team.rank)
            continue;
        if (!isomem_read_signature(team, number, rank, theirs)) {
            missing |= (uint64_t)(shmemx_load_relaxed(&team.header->votes[rank].call) != number + 1) << rank;
        } else if (differs(0) || differs(1) || differs(2) || differs(3)) {
            for (int i = 0; i < ISOMEM_SIGNATURE_PARTS; i++)
                isomem_write_as((uint64_t *)&report.theirs + i, theirs[i]);
            fault = ISOMEM_FAULT_MISMATCH, awaited = rank;
            break;
        }
    }
    report.wait = ISOMEM_WAIT_COLLECTIVE, report.number = number, report.missing = missing, report.rank = awaited;
    report.mine = signature;
    isomem_post_report(team, fault, "");
}

ISOMEM_DEVICE_COLD void isomem_report_call(const shmemx_team_view_t &team, const isomem_signature &signature,
                                           uint64_t number, int fault, int awaited) {
    isomem_report_call_in_line(team, signature, number, fault, awaited);
}

ISOMEM_DEVICE int isomem_fault_awaiting(int fault, int awaited) { return fault | (awaited + 1) << 8; }

ISOMEM_DEVICE void isomem_give_up(shmemx_collective_t &call, int fault, int awaited) {
    if (fault)
        call.fault = isomem_fault_awaiting(fault, awaited);
}

// Every thread of the call, before it waits for its block. InLine is for a kernel that is short of registers.
template <bool InLine = false>
ISOMEM_DEVICE void isomem_report_fault(shmemx_collective_t &call) {
    if (__builtin_expect(call.fault && call.fault != ISOMEM_FAULT_NEIGHBOUR, 0)) {
        const int fault = call.fault & 0xff, awaited = (call.fault >> 8) - 1;
        InLine ? isomem_report_call_in_line(call.team, call.signature, call.number(), fault, awaited)
               : isomem_report_call(call.team, call.signature, call.number(), fault, awaited);
        call.fault = ISOMEM_FAULT_NEIGHBOUR;
    }
}

// Fails the team for input that only a kernel could find wrong. The message has the collective's name, the PE of the
// rank at fault, and the numbers. Unless every PE finds the same, the peers' waits are ended.
ISOMEM_DEVICE void shmemx_reject_input(const shmemx_team_view_t &team, const char *name, int rank,
                                       const int64_t (&numbers)[4], bool found_by_all = false) {
    if (!isomem_claim_report(team))
        return;
    isomem_report &report = team.page->report;
    report.rank = rank;
    report.values[0] = numbers[0], report.values[1] = numbers[1];
    report.values[2] = numbers[2], report.values[3] = numbers[3];
    isomem_post_report(team, ISOMEM_FAULT_INPUT, name, found_by_all);
}

// Synchronises a group, and stops all of its threads if one has failed.
template <class Group>
ISOMEM_DEVICE bool shmemx_all_well(shmemx_collective_t &call, Group group) {
    if (group.any(call.fault) && !call.fault)
        call.fault = ISOMEM_FAULT_NEIGHBOUR;
    return !call.fault;
}

template <bool InLine>
ISOMEM_DEVICE bool isomem_keep_waiting(shmemx_collective_t &call, shmemx_deadline_t &deadline, int awaited) {
    isomem_give_up(call, isomem_wait_fault<InLine>(call.team, deadline), awaited);
    return !call.fault;
}

// Call after each poll for something from `awaited` that failed.
ISOMEM_DEVICE bool shmemx_keep_waiting(shmemx_collective_t &call, shmemx_deadline_t &deadline, int awaited) {
    return isomem_keep_waiting<false>(call, deadline, awaited);
}

// One warp of the call, or its isomem_voters. The stores can be relaxed: what they announce was written by kernels that
// have ended.
template <class Lanes = shmemx_warp_t, class Begin>
ISOMEM_DEVICE void isomem_send_signature(shmemx_collective_t &call, int lane, Begin begin) {
    const shmemx_team_view_t &team = call.team;
    // A peer that has given up may have moved on, and its old signature must not pass for a promise.
    const uint64_t poisoned = shmemx_load_relaxed(&team.header->poison);
    begin();
    const int part = lane % ISOMEM_SIGNATURE_PARTS;
    const shmemx_b128_t mine = isomem_signature_part(call.signature, call.number(), part);
    if (Lanes().any(call.fault || poisoned)) // a signature is posted whole or not at all
        return isomem_give_up(call, ISOMEM_FAULT_POISONED, -1);
    ISOMEM_NO_UNROLL
    for (int rank = lane / ISOMEM_SIGNATURE_PARTS; rank < team.size; rank += Lanes().size() / ISOMEM_SIGNATURE_PARTS)
        if (rank != team.rank)
            shmemx_store_relaxed(shmemx_peer(team, isomem_signature_slot(team, call.number(), team.rank, part), rank),
                                 mine);
}

// The same, once in a call. The host orders a team's eager calls, but cannot see two graphs launched into different
// streams: then more calls have started than their numbers say. The count is under way while the signature is sent.
template <class Lanes = shmemx_warp_t, class Begin>
ISOMEM_DEVICE void isomem_post_signature(shmemx_collective_t &call, int lane, Begin begin) {
    const uint32_t started =
        lane == 0 ? isomem_count_relaxed_gpu(&call.team.counters->started, ISOMEM_MOST_STARTED) : 0;
    isomem_send_signature<Lanes>(call, lane, begin);
    if (lane == 0 && !call.fault && started != (call.number() & ISOMEM_MOST_STARTED))
        isomem_give_up(call, ISOMEM_FAULT_CONCURRENT, -1);
}

// Any whole warps of the call. With Acquire, what the peers' earlier kernels wrote may be read afterwards.
template <bool Acquire, class Lanes = shmemx_warp_t>
ISOMEM_DEVICE void isomem_check_signatures(shmemx_collective_t &call, int lane) {
    const shmemx_team_view_t &team = call.team;
    const int part = lane % ISOMEM_SIGNATURE_PARTS;
    const shmemx_b128_t mine = isomem_signature_part(call.signature, call.number(), part);
    const int stride = Lanes().size() / ISOMEM_SIGNATURE_PARTS;
    // The lanes vote after each poll, so that one with a fault does not wait for one whose peer never comes.
    shmemx_deadline_t deadline = {};
    for (int rank = lane / ISOMEM_SIGNATURE_PARTS;;) {
        rank += rank == team.rank ? stride : 0;
        if (rank < team.size && !call.fault) {
            const shmemx_b128_t *slot = isomem_signature_slot(team, call.number(), rank, part);
            // Every block that may write to a peer asks for itself whether that peer has given up and moved on.
            const uint64_t poisoned = Acquire ? shmemx_load_relaxed(&team.header->poison) : 0;
            const shmemx_b128_t theirs = Acquire ? shmemx_load_acquire(slot) : shmemx_load_relaxed(slot);
            if (poisoned)
                isomem_give_up(call, ISOMEM_FAULT_POISONED, -1);
            else if (theirs.low == mine.low && theirs.high == mine.high)
                rank += stride;
            else if (isomem_belongs_to(theirs, call.number()))
                isomem_give_up(call, ISOMEM_FAULT_MISMATCH, rank);
            else
                shmemx_keep_waiting(call, deadline, rank);
        }
        if (!Lanes().any(call.fault || rank < team.size))
            return;
        if (Lanes().any(call.fault))
            return;
    }
}

// Every thread of the call. Unless it fails, each peer is then in the same call: its input is ready, and its output and
// its bulk scratch may be written.
template <class Begin>
ISOMEM_DEVICE bool isomem_meet_peers(shmemx_collective_t &call, bool posts, Begin begin) {
    const shmemx_block_t block;
    if (block.rank() < SHMEMX_WARP) {
        if (posts)
            isomem_post_signature(call, block.rank(), begin);
        else
            begin();
        isomem_check_signatures<true>(call, block.rank());
    } else {
        begin();
    }
    return shmemx_all_well(call, block);
}

// The first warp of each block, while the others go ahead. It calls meanwhile() once the call has begun.
template <class Begin, class Meanwhile>
ISOMEM_DEVICE void isomem_meet_in_warp(shmemx_collective_t &call, Begin begin, Meanwhile meanwhile) {
    const int lane = (int)(threadIdx.x % SHMEMX_WARP);
    blockIdx.x == 0 ? isomem_post_signature(call, lane, begin) : begin();
    meanwhile();
    isomem_check_signatures<true>(call, lane);
    isomem_report_fault(call); // at once: after a mismatch the other warps wait for data that never comes
}

#endif
