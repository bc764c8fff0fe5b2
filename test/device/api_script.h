// Runs array calls back to back, each on memory of its own, and compares all of that memory with a model.
#pragma once
#include "api_arrays.h"
#include "resources.h"

namespace test {

struct Step {
    Verb verb;
    size_t nelems;
    bool scatter = false, in_place = false;
    size_t dest_shift = 0, source_shift = 0; // in elements
    ptrdiff_t dst = 1, sst = 1;
};

// Every step of the caller's family.
std::vector<Step> steps_for(const ArrayCaller &caller, size_t nelems);

// The first caller of that name.
const ArrayCaller &caller_named(const char *name);

class Script : NoCopy {
  public:
    // Every PE of the team makes one, in the team's own memory. A put or get goes to the team's next PE.
    Script(const ArrayCaller &caller, std::vector<Step> steps, const Buffer &memory,
           shmem_team_t team = SHMEM_TEAM_WORLD);

    void load(uint64_t seed); // the PEs must then meet before a put or get
    void enqueue(cudaStream_t into, dim3 block = dim3(11, 7)) const;
    void check() const; // after the PEs have met again

    // All of that, in the world.
    void run(dim3 block = dim3(11, 7));

  private:
    struct Place {
        size_t signal, dest, source, end;
    };
    Bytes initial(int rank) const;
    void model(size_t index, const std::vector<Bytes> &before, Bytes &mine) const;
    uint64_t reduced(Verb verb, const std::vector<Bytes> &before, size_t at) const;

    const ArrayCaller &caller;
    const std::vector<Step> steps;
    const Buffer &memory;
    const shmem_team_t team;
    const std::vector<int> machines = machines_of(team);
    const int rank, size;
    std::vector<Place> places;
    uint64_t seed = 0;
};

} // namespace test
