// Runs allgathers, reduce-scatters and alltoallvs, with allreduces among them. The host works out what every buffer
// must hold afterwards, guard bytes and inputs included, and compares that with a copy made in the stream.
#pragma once
#include "runner.h"

namespace test {

enum class Kind { allgather, reduce_scatter, alltoallv, allreduce };
constexpr Kind one_hop_kinds[] = {Kind::allgather, Kind::reduce_scatter, Kind::alltoallv};
std::string name_of(Kind kind);

inline size_t per_pe(size_t total) { return total / static_cast<size_t>(npes); }

// Elements from one rank to another.
using Load = std::function<size_t(size_t from, size_t to)>;

// One PE's arguments to an alltoallv.
struct Numbers {
    std::vector<int64_t> send_counts, send_offsets, dest_offsets;
    size_t capacity = 0, src_capacity = 0;
    bool null_src = false;
    size_t src_below_dest = 0; // bytes; 0 for the usual src
};

// `count` is that of one PE's part: bytes in an allgather, and elements of each pair in an alltoallv without a load.
struct Exchange : Call {
    Exchange(Kind kind, Path path, size_t count, shmemx_dtype_t type = SHMEMX_FLOAT32)
        : Call(path, count, kind == Kind::reduce_scatter || kind == Kind::allreduce ? type : SHMEMX_UINT8), kind(kind) {
    }

    Kind kind;
    std::function<uint64_t(uint64_t random)> word; // makes the inputs, 8 bytes at a time; empty for any values

    // By a kernel of the program's, of `blocks` and `threads`. An allreduce may then be that of one row.
    bool in_kernel = false, as_row = false;

    Load load;
    size_t elem_bytes = 1;
    bool send_offsets = false, dest_offsets = false; // either is in reverse order, with gaps
    bool recv_counts = true, recv_offsets = true;
    size_t fixed_room =
        0; // elements in each buffer, whatever the load; else just enough, and null where none are needed
    std::function<void(Numbers &)> tamper;
};

// Memory between two guards.
struct Region {
    char *start = nullptr;
    size_t bytes = 0;
    Bytes before{}, after{}; // with the guards
};

// An exchange and its memory. In place, one of src and dest has no region of its own.
struct Staged {
    Exchange exchange;
    Region src{}, dest{}, arrays{};
    Numbers numbers{};
};

// Each algorithm, with every mix of buffers that leads to a code path of its own.
const std::vector<Path> &one_hop_paths();

class Exchanger {
  public:
    // `room` bounds the bytes of all buffers of one kind in use at once. `owner` allocates the symmetric ones.
    explicit Exchanger(size_t room = sized(16 << 20, 2 << 20), shmem_team_t team = SHMEM_TEAM_WORLD,
                       shmem_team_t owner = SHMEM_TEAM_WORLD);

    // One call, in the buffers of the call before.
    void run(const Exchange &exchange) { burst({exchange}); }

    // Calls with nothing between them in the stream.
    void burst(const std::vector<Exchange> &exchanges);

    // The steps of those two. Each fill makes new data.
    Staged place(const Exchange &exchange);
    void fill(Staged &staged);
    int try_call(const Staged &staged, cudaStream_t into) const;
    void call(const Staged &staged, cudaStream_t into) const;
    void check(const Staged &staged);
    void check_untouched(Staged staged);
    void reuse_buffers() { used[0] = used[1] = 0; }

    // Waits for the stream and reports what the checks found.
    void finish();

    shmem_team_t team;

  private:
    struct Copy {
        std::string what;
        size_t offset;
        Bytes expected;
    };

    Region take(Place place, size_t bytes, size_t shift);
    void compare_copies();

    Buffer symmetric, ordinary, copies;
    size_t used[2] = {}, copied = 0;
    uint64_t seed = 0;
    std::vector<Copy> pending;
};

} // namespace test
