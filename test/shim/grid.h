// Kernels as they run. Only the device thread touches these.
#pragma once
#include "fiber.h"
#include "knobs.h"
#include "shim_thread.h"
#include "tasks.h"

#include <algorithm>
#include <array>
#include <map>

namespace shim {

struct Block;

// Counts buffered stores, from 1. A "before" stamp covers the stores with a smaller one.
using Stamp = uint64_t;

struct Grid {
    std::shared_ptr<Task> task;
    const Kernel *kernel;
    uint64_t blocks;
    uint64_t started = 0, triggered = 0, ended = 0;
    long buffered_stores = 0;
    uint16_t crossings = 0; // the longest chain of any of its threads

    bool previous_done() const { return !task->overlapped || task->overlapped->done; }
};

struct Warp {
    uint32_t live = 0, waiting = 0;
    uint64_t held_until = 0; // a round of the scheduler
    Stamp last_store = 0, fenced_before = 0;
};

// The link crossings that lie behind a thread, while they are counted.
struct Chain {
    uint16_t ordered = 0;      // before any access that it makes now
    uint16_t loaded = 0;       // before the values that it holds, and so before its stores
    uint16_t acknowledged = 0; // before a fence of system scope would end

    // At a barrier.
    void join(const Chain &other) {
        ordered = std::max({ordered, other.ordered, other.loaded});
        acknowledged = std::max(acknowledged, other.acknowledged);
    }
};

struct Thread {
    enum class State { runnable, parked, ended };
    Indices indices;
    Block *block = nullptr;
    Warp *warp = nullptr;
    Fiber *fiber = nullptr;
    unsigned number = 0;
    State state = State::runnable;
    uint32_t awaited_lanes = 0, offered = 0;
    bool vote = false;
    uint64_t polled = 0; // a hashed set of the addresses polled since it last found itself in a loop
    Stamp last_store = 0;
    Stamp sees_block_before = 0, sees_warp_before = 0; // what barriers have ordered before this thread
    Chain chain;
};

struct alignas(128) SharedPiece {
    unsigned char bytes[128];
};

struct Block {
    Block(Grid &grid, uint64_t number);

    // Runs each runnable thread once, in random order, until it yields, waits or ends.
    void run_round();
    void wake(Thread &thread);
    void trigger();

    Grid &grid;
    const uint64_t serial; // never reused, unlike the block's address
    std::vector<Thread> threads;
    std::array<Warp, 32> warps;
    std::vector<Thread *> runnable, awaiting_previous;
    std::array<std::vector<Thread *>, 16> at_barrier;
    std::map<const void *, std::vector<SharedPiece>> shared;
    size_t live;
    bool triggered = false;
    Stamp fenced_before;
};

struct Schedule {
    Thread *running = nullptr;
    Random random{0};
    uint64_t round = 0;
    bool progressed = false; // in this round, something happened besides polling
};
extern Schedule schedule;

// Suspends the running thread until the next round.
void yield();

// Suspends the running thread until Block::wake.
void park();

// Lets the barriers go that waited only for a thread that has now ended.
void leave_barriers(Thread &ended);

// Sometimes keeps a warp of the block back for a few rounds.
void maybe_hold_a_warp(Block &block);

// Prints where the running thread went wrong, and stops every kernel of the process.
[[noreturn]] void fault(int error, std::string message);

} // namespace shim
