#include "links.h"

#include "arrivals.h"
#include "memory.h"
#include "shim_links.h"

#include <algorithm>
#include <set>
#include <unistd.h>
#include <unordered_set>

namespace shim {

std::atomic<bool> is_counting;

namespace {

constexpr size_t line_bytes = 128;

struct Line {
    LinkUse *link;
    std::set<uint64_t> waiting; // warps
};

struct Tally {
    LinkCounts counts{};
    uint16_t start = 0; // the crossings behind the kernels that have ended
    std::map<uint64_t, Line> lines;
    std::map<uint64_t, Chain> counters; // by word: what lies behind those who have counted there
    std::map<std::pair<uint64_t, uint64_t>, uint32_t> stores_seen; // by thread and word
    std::unordered_set<uint64_t> reads; // hashes of a block, the crossings behind its thread, and a word
};

Tally &tally() {
    static Tally &only = *new Tally;
    return only;
}

struct Target {
    LinkUse *link; // null for this process's own GPU memory
    uint64_t word;

    uint16_t distance() const { return link != nullptr; }
};

Target target_of(const void *at) {
    static const pid_t self = getpid();
    LinkCounts &counts = tally().counts;
    const Home home = home_of(address_of(at));
    if (home.on_host)
        return {home.is_shared ? &counts.host_heap : &counts.pinned, home.name};
    return {home.owner && home.owner != self ? &counts.peers[home.owner] : nullptr, home.name};
}

uint64_t running_thread() { return schedule.running->block->serial << 10 | schedule.running->number; }

void raise_to(uint16_t &crossings, int least) {
    crossings = std::max(crossings, static_cast<uint16_t>(least));
    uint16_t &of_grid = schedule.running->block->grid.crossings;
    of_grid = std::max(of_grid, crossings);
}

Chain &running_chain() {
    Chain &chain = schedule.running->chain;
    chain.ordered = std::max(chain.ordered, tally().start);
    return chain;
}

void count_round_trip() {
    Chain &chain = running_chain();
    raise_to(chain.loaded, chain.ordered + 2);
}

// Returns when the store arrives.
uint16_t count_one_way(uint16_t distance) {
    Chain &chain = running_chain();
    uint16_t arrival = 0;
    raise_to(arrival, std::max(chain.ordered, chain.loaded) + distance);
    chain.acknowledged = std::max(chain.acknowledged, static_cast<uint16_t>(arrival + distance));
    return arrival;
}

// A peer may be a step ahead, and have overwritten the flag that this thread waits for. The thread then depends only on
// the earlier store, or the count would change with the schedule.
void count_poll(Target target, const Arrivals *arrivals) {
    Line *line = target.link ? &tally().lines.try_emplace(target.word / line_bytes, Line{target.link, {}}).first->second
                             : nullptr;
    if (!arrivals)
        return;
    uint32_t &seen = tally().stores_seen[{running_thread(), target.word}];
    if (seen == arrivals->stores)
        return;
    seen = std::max(seen + 1, arrivals->stores - 1);
    raise_to(running_chain().ordered,
             (seen == arrivals->stores ? arrivals->latest : arrivals->previous) + target.distance());
    if (line)
        line->waiting.insert(running_thread() / 32);
}

} // namespace

uint64_t counted_load(const void *from, unsigned bytes, Access access) {
    const Target target = target_of(from);
    if (access == Access::strong) {
        const LockedWord locked(target.word);
        count_poll(target, locked.find());
        return read(from, bytes);
    }
    if (target.link) {
        target.link->read += bytes;
        count_round_trip();
        const uint64_t when = schedule.running->block->serial << 16 | running_chain().ordered;
        if (!tally().reads.insert(when * 0xd6e8feb86659fd93U + target.word).second)
            target.link->reread += bytes;
    }
    return read(from, bytes);
}

// Weak stores need no arrivals: their readers have waited for a flag that followed them. Nor do a GPU's additions to
// its own counters, which blocks make in any order.
void counted_store(void *to, uint64_t value, unsigned bytes, Change change, Access access, bool in_vector) {
    const Target target = target_of(to);
    const uint16_t arrival = count_one_way(target.distance());
    if (target.link)
        (in_vector ? target.link->written : target.link->signalled) += bytes;
    if (access == Access::weak || (change == Change::add && !target.link))
        return write_now(to, value, bytes, change);
    LockedWord locked(target.word);
    tally().stores_seen[{running_thread(), target.word}] = locked.add(arrival).stores;
    write_now(to, value, bytes, change);
}

void count_atomic(const void *at, unsigned bytes) {
    if (LinkUse *link = target_of(at).link) {
        link->signalled += bytes;
        count_round_trip();
    }
}

void count_arrival_at_counter(const void *at) {
    Chain &chain = running_chain();
    Chain &behind = tally().counters[target_of(at).word];
    behind.join({chain.ordered, 0, chain.acknowledged});
    chain.join(behind);
}

void count_multicast_sum() {
    tally().counts.multicast.read += 16;
    count_round_trip();
}

void count_multicast_store() {
    tally().counts.multicast.written += 16;
    count_one_way(1);
}

void count_fence(Scope scope) {
    Chain &chain = running_chain();
    raise_to(chain.ordered, std::max(chain.loaded, scope == Scope::system ? chain.acknowledged : chain.ordered));
}

void count_end_of_kernel(const Grid &grid) { tally().start = std::max(tally().start, grid.crossings); }

void start_counting(void *table, size_t bytes) {
    use_arrivals_table(table, bytes);
    tally() = {};
    is_counting = true;
}

LinkCounts stop_counting() {
    is_counting = false;
    for (const auto &[name, line] : tally().lines) {
        line.link->polled_lines++;
        line.link->most_waiting = std::max<uint64_t>(line.link->most_waiting, line.waiting.size());
    }
    tally().counts.crossings = tally().start;
    return tally().counts;
}

} // namespace shim
