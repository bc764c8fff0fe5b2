// Barriers among a warp's lanes and a block's threads. As on a GPU, a thread that has ended counts as arrived.
#include "entry.h"
#include "grid.h"
#include "links.h"
#include "store_buffer.h"

#include <algorithm>

namespace shim {
namespace {

void release(Block &block, std::vector<Thread *> &arrived) {
    const bool any = std::any_of(arrived.begin(), arrived.end(), [](const Thread *thread) { return thread->vote; });
    Chain longest;
    if (counting())
        for (const Thread *thread : arrived)
            longest.join(thread->chain);
    for (Thread *thread : arrived) {
        thread->vote = any;
        thread->chain = longest;
        thread->sees_block_before = next_stamp();
        block.wake(*thread);
    }
    arrived.clear();
    maybe_hold_a_warp(block);
}

bool arrive(int barrier, size_t expected, bool mine) {
    Thread &self = *schedule.running;
    std::vector<Thread *> &arrived = self.block->at_barrier[static_cast<size_t>(barrier)];
    self.vote = mine;
    arrived.push_back(&self);
    if (arrived.size() < expected) {
        park();
    } else {
        release(*self.block, arrived);
        yield(); // or the last to arrive would always be the first to leave
    }
    return self.vote;
}

template <class Visit>
void for_each_lane(Thread &member, uint32_t lanes, Visit visit) {
    Thread *first = &member - member.number % 32;
    for (; lanes != 0; lanes &= lanes - 1)
        visit(first[__builtin_ctz(lanes)]);
}

// Releases the lanes that `waiter` names, if all of them are there for the same barrier.
bool release_lanes(Thread &waiter) {
    Warp &warp = *waiter.warp;
    const uint32_t named = waiter.awaited_lanes, lanes = named & warp.live;
    if ((warp.waiting & lanes) != lanes)
        return false;
    bool agreed = true, any = false;
    for_each_lane(waiter, lanes, [&](const Thread &lane) {
        agreed = agreed && lane.awaited_lanes == named;
        any = any || lane.vote;
    });
    if (!agreed)
        return false;
    warp.waiting &= ~lanes;
    Chain longest;
    if (counting())
        for_each_lane(waiter, lanes, [&](const Thread &lane) { longest.join(lane.chain); });
    for_each_lane(waiter, lanes, [&](Thread &lane) {
        lane.vote = any;
        lane.chain = longest;
        lane.sees_warp_before = next_stamp();
        lane.block->wake(lane);
    });
    return true;
}

} // namespace

bool sync_block(bool mine) { return arrive(0, schedule.running->block->live, mine); }

bool sync_named(int barrier, int threads, bool mine) {
    if (barrier < 1 || barrier > 15 || threads < 32 || threads % 32 != 0)
        fault(ILLEGAL_INSTRUCTION, "barrier " + std::to_string(barrier) + " among " + std::to_string(threads) +
                                       " threads; allowed are barriers 1..15 and whole warps");
    return arrive(barrier, static_cast<size_t>(threads), mine);
}

bool sync_warp(uint32_t lanes, bool mine) {
    Thread &self = *schedule.running;
    const uint32_t lane = 1U << self.number % 32;
    if (!(lanes & lane))
        fault(ILLEGAL_INSTRUCTION, "the mask of a warp barrier leaves out the calling lane");
    self.vote = mine;
    self.awaited_lanes = lanes;
    self.warp->waiting |= lane;
    if (release_lanes(self))
        yield();
    else
        park();
    return self.vote;
}

// Unlike a barrier, a shuffle orders no memory.
uint32_t from_lane(uint32_t lanes, uint32_t value, int lane) {
    Thread &self = *schedule.running;
    const Stamp saw_before = self.sees_warp_before;
    if (lane < 0 || lane > 31 || !((lanes & self.warp->live) >> lane & 1))
        fault(ILLEGAL_INSTRUCTION, "a shuffle reads lane " + std::to_string(lane) + ", which does not take part");
    self.offered = value;
    sync_warp(lanes, false);
    const uint32_t taken = (&self - self.number % 32)[lane].offered;
    sync_warp(lanes, false);
    self.sees_warp_before = saw_before;
    return taken;
}

void leave_barriers(Thread &ended) {
    Warp &warp = *ended.warp;
    warp.live &= ~(1U << ended.number % 32);
    for_each_lane(ended, warp.waiting, [&](Thread &lane) {
        if (warp.waiting >> lane.number % 32 & 1)
            release_lanes(lane);
    });
    Block &block = *ended.block;
    if (block.live > 0 && block.at_barrier[0].size() == block.live)
        release(block, block.at_barrier[0]);
}

} // namespace shim
