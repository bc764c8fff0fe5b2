// The random choices of the stress test. They follow from the seed alone, and are the same on every PE.
#pragma once
#include "runner.h"

namespace test::stress {

class Dice {
  public:
    explicit Dice(uint64_t seed) : seed(seed) {}
    uint64_t next() { return scramble(seed, rolls++); }
    size_t below(size_t limit) { return next() % limit; }
    bool one_in(size_t chances) { return below(chances) == 0; }
    size_t log_uniform(size_t largest);

    template <class T, size_t count>
    T among(const T (&values)[count]) {
        return values[below(count)];
    }

  private:
    uint64_t seed, rolls = 0;
};

struct Members {
    shmem_team_t handle;
    size_t size;
    int rank; // -1 outside the team
    std::vector<int> machines;
};

enum class Collective { allreduce, reduce_scatter, allgather, broadcast, reduce, alltoall, alltoallv, messages };

struct Plan {
    Collective collective;
    const Members *team;
    size_t count; // elements in one PE's part; in an alltoallv or messages, the most that one PE sends to another
    size_t elem_bytes;
    shmemx_dtype_t dtype;
    shmemx_op_t op;
    shmemx_options_t options;
    Place src, dest;
    bool in_place, send_offsets, dest_offsets;
    size_t src_shift, dest_shift; // bytes past an aligned address
    int root;
    bool grouped;     // with its neighbours on the same team that are too
    uint64_t pattern; // of messages: the seed of their sizes
    bool one_by_one, buffered;

    bool reduces() const {
        return collective == Collective::allreduce || collective == Collective::reduce_scatter ||
               collective == Collective::reduce;
    }
    bool has_slots() const { return collective >= Collective::alltoallv; }
    bool has_parts() const {
        return collective >= Collective::alltoall || collective == Collective::reduce_scatter ||
               collective == Collective::allgather;
    }
    size_t part_bytes() const { return count * elem_bytes; }
    size_t slot() const { return count + 1; } // elements from one explicit offset to the next
    size_t src_bytes() const;
    size_t dest_bytes() const;
    std::string describe() const;
};

constexpr size_t largest_element = 256;

// The larger buffer has up to `largest` bytes, and in an alltoallv one more element for each PE.
Plan draw_plan(Dice &dice, const Members &team, size_t largest, int most_blocks, bool grouped);

// The elements from one rank to another, in the alltoallv whose data comes from `seed`, or the messages with that
// pattern. Where there are none, there is no message.
size_t load_of(const Plan &plan, uint64_t seed, size_t from, size_t to);

} // namespace test::stress
