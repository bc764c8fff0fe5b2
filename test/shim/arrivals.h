// After how many link crossings each flag or packet reached memory, in a table that the processes of a job share.
#pragma once
#include <cstddef>
#include <cstdint>

namespace shim {

struct Arrivals {
    uint64_t word; // a name that is the same in every process
    uint32_t stores;
    uint16_t latest, previous;
};

// Forgets all arrivals, provided that every process calls it equally often.
void use_arrivals_table(void *table, size_t bytes);

// Holds off other processes, so that a word and its arrivals change together.
class LockedWord {
  public:
    explicit LockedWord(uint64_t word);
    LockedWord(const LockedWord &) = delete;
    LockedWord &operator=(const LockedWord &) = delete;
    ~LockedWord();

    const Arrivals *find() const; // null if nothing has been stored
    const Arrivals &add(uint16_t crossings);

  private:
    struct Bucket;
    const uint64_t word;
    Bucket *bucket;
};

} // namespace shim
