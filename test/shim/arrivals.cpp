#include "arrivals.h"
#include "knobs.h"

#include <algorithm>
#include <atomic>
#include <sched.h>

namespace shim {
namespace {

void *arrivals_table;
size_t arrivals_bytes;
uint32_t arrivals_epoch;

} // namespace

struct LockedWord::Bucket {
    std::atomic<bool> locked;
    uint32_t epoch; // an older one means empty
    uint32_t used;
    Arrivals entries[31];
};

void use_arrivals_table(void *table, size_t bytes) {
    arrivals_table = table;
    arrivals_bytes = bytes;
    arrivals_epoch++;
}

LockedWord::LockedWord(uint64_t word) : word(word) {
    const uint64_t hash = word * 0x9e3779b97f4a7c15U >> 32;
    bucket = static_cast<Bucket *>(arrivals_table) + (hash * (arrivals_bytes / sizeof(Bucket)) >> 32);
    while (bucket->locked.exchange(true, std::memory_order_acquire))
        sched_yield();
    if (bucket->epoch != arrivals_epoch)
        bucket->epoch = arrivals_epoch, bucket->used = 0;
}

LockedWord::~LockedWord() { bucket->locked.store(false, std::memory_order_release); }

const Arrivals *LockedWord::find() const {
    const Arrivals *begin = bucket->entries, *end = begin + bucket->used;
    const Arrivals *found = std::find_if(begin, end, [&](const Arrivals &entry) { return entry.word == word; });
    return found == end ? nullptr : found;
}

const Arrivals &LockedWord::add(uint16_t crossings) {
    const Arrivals *found = find();
    if (!found && bucket->used == std::size(bucket->entries))
        die("the table given to start_counting is too small for this call");
    Arrivals &entry = bucket->entries[found ? static_cast<size_t>(found - bucket->entries) : bucket->used++];
    entry = found ? Arrivals{word, entry.stores + 1, crossings, entry.latest} : Arrivals{word, 1, crossings, 0};
    return entry;
}

} // namespace shim
