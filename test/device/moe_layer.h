// An MoE layer that knows what its dispatch and combine must give. Every PE can work out every PE's input.
#pragma once
#include "resources.h"

#include <memory>

namespace test {

constexpr unsigned char MOE_POISON = 0xa5;

inline void append(Bytes &to, uint64_t word, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        to.push_back(static_cast<unsigned char>(word >> 8 * i));
}

inline void append(Bytes &to, const Bytes &more) { to.insert(to.end(), more.begin(), more.end()); }

// Through memory, so that the compiler cannot fuse it with a sum.
inline float unfused_product(float a, float b) {
    const volatile float result = a * b;
    return result;
}

// A weight times an element of a result that lies on that PE.
struct WeightedResult {
    int pe;
    float value;
};

// For a token of the PE `home`, with the order and the roundings of docs/moe.md.
float sum_products(const std::vector<WeightedResult> &by_slot, int home, shmemx_dtype_t sum_dtype);

// By docs/moe.md: what a router of the world takes for records and replies, if tokens and sums have `row_bytes`.
size_t bytes_across_machines(size_t max_tokens, size_t top_k, size_t row_bytes, size_t scales);

// Memory on the router's side, GPU or host, with guard bytes around it.
class MoeArray : NoCopy {
  public:
    MoeArray(bool on_host, size_t bytes, size_t shift, Place place = Place::ordinary,
             shmem_team_t team = SHMEM_TEAM_WORLD);
    char *data() const { return base + front; }
    void write(const Bytes &values) const; // and poison after them
    void expect(const Bytes &values, const std::string &what) const;
    void expect_only(size_t bytes, const std::string &what) const; // may have been written

  private:
    size_t front, total;
    Bytes host;
    std::unique_ptr<Buffer> device;
    char *base;
};

enum class Routing { even, skewed, to_last_pe, one_expert, sparse, nowhere };
int choose_expert(Routing routing, int experts, int experts_per_pe, uint64_t of_call, uint64_t of_slot);

enum class Results { in_router, symmetric, ordinary };

struct MoeSetup {
    shmemx_moe_config_t config = SHMEMX_MOE_CONFIG_INITIALIZER;
    Results results = Results::in_router;
    shmem_team_t team = SHMEM_TEAM_WORLD;
    size_t shift = 0; // of this PE's ordinary arrays, in elements
    bool weighted = true;
    bool any_bits = false; // in the experts' results: NaNs, infinities and subnormals too

    MoeSetup(int experts, int top_k, int hidden, int max_tokens);
};

class MoeLayer : NoCopy {
  public:
    explicit MoeLayer(const MoeSetup &setup);
    ~MoeLayer();

    // New input, with tokens[rank % its size] tokens on each PE.
    void prepare(const std::vector<int> &tokens, Routing routing);
    void set_id(size_t slot, int64_t id);
    int dispatch() const;
    int combine() const;
    void enqueue() const; // dispatch, the experts, combine, and then overwrites the experts' results
    void check() const;
    void run(const std::vector<int> &tokens, Routing routing) { prepare(tokens, routing), enqueue(), check(); }
    void expect_no_rows() const;

    const MoeSetup setup;
    shmemx_moe_t router = nullptr;
    shmemx_moe_buffers_t buffers = SHMEMX_MOE_BUFFERS_INITIALIZER;
    std::unique_ptr<MoeArray> tokens, scales, ids, weights, sums, results;

  private:
    int tokens_of(int pe) const { return counts[static_cast<size_t>(pe) % counts.size()]; }
    uint64_t random(int pe, int token, int slot, int purpose) const;
    int expert_of(int pe, int token, int slot) const;
    float weight_of(int token, int slot) const;
    uint16_t result_of(int pe, int token, int slot, int column) const;
    float sum_of(int token, int column) const;
    void expect_delivery();
    void *expert_rows() const { return results ? results->data() : buffers.rows; }

    const shmemx_moe_config_t &config = setup.config;
    const int rank, size, experts_per_pe;
    const size_t top_k, token_bytes, scale_bytes;
    cudaStream_t where;
    std::unique_ptr<MoeArray> delivered, computed;
    std::vector<int> counts;
    Routing routing = Routing::even;
    uint64_t seed = 0;
    Bytes expected_rows, expected_scales, expected_counts, expected_offsets, expected_sums;
};

} // namespace test
