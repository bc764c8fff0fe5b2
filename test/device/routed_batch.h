// A batch on a router with config.routed, which knows what every call must give, forward and backward.
#pragma once
#include "moe_layer.h"

#include <array>
#include <map>

namespace test {

class RoutedRouter : NoCopy {
  public:
    explicit RoutedRouter(MoeSetup given);
    ~RoutedRouter();

    MoeSetup setup;
    const shmemx_moe_config_t &config = setup.config;
    const int rank, size;
    int places;
    cudaStream_t where;
    shmemx_moe_t handle = nullptr;
    shmemx_moe_buffers_t buffers = SHMEMX_MOE_BUFFERS_INITIALIZER;
};

struct BatchKind {
    shmemx_dtype_t dtype = SHMEMX_BFLOAT16;
    bool placed = false;     // the experts get new places with each routing
    bool fixed_rows = false; // nrows is the router's max_rows, as a graph needs
    size_t spare_rows = 0;   // or so many more than the routing has
    bool keeps_spare_rows = false;
};

class RoutedBatch : NoCopy {
  public:
    RoutedBatch(const RoutedRouter &router, BatchKind kind = {});

    // New input, with tokens[rank % its size] tokens on each PE.
    void prepare(const std::vector<int> &tokens, Routing how);

    int route() const;
    int dispatch() const;
    int cast() const;
    int dispatch_codes() const; // tokens that are fp8 already
    int combine() const;
    int backward() const;
    void follow() const; // all but the first
    void run(const std::vector<int> &tokens, Routing how);
    void check() const;

    // Inputs, and then outputs.
    enum Role {
        ids,
        placement,
        tokens,
        codes,
        scales,
        weights,
        results,
        gradients,
        routing,
        counts,
        offsets,
        loads,
        rows,
        cast_rows,
        cast_scales,
        code_rows,
        code_scales,
        sums,
        row_gradients,
        weight_gradients,
        roles
    };
    template <class T = char>
    T *at(Role role) const { // null if it is empty
        return contents[role].empty() ? nullptr : reinterpret_cast<T *>(arrays[role]->data());
    }
    void set(Role role, size_t index, int32_t value);
    void expect_untouched(Role role) const { arrays[role]->expect({}, "the output of a call that failed"); }

    size_t ntokens = 0, nrows = 0, needed_rows = 0;

  private:
    struct Slot {
        int pe, token, slot;
    };
    int expert_of(Slot slot) const;
    float weight_of(Slot slot) const;
    Bytes values_of(Role role, Slot slot) const;
    int send(Role to, Role from, shmemx_dtype_t dtype, shmemx_moe_dispatch_options_t options) const;
    void choose_placement();
    void add_token(int token);
    void add_row(Slot slot);
    void add_empty_rows(size_t end, bool dispatch_writes);

    const RoutedRouter &router;
    const shmemx_moe_config_t &config;
    const BatchKind kind;
    const size_t element, groups;
    std::array<std::unique_ptr<MoeArray>, roles> arrays;
    std::array<Bytes, roles> contents; // what the inputs hold, and the outputs must
    std::vector<int> place_of;
    Routing how = Routing::even;
    uint64_t seed;
};

} // namespace test
