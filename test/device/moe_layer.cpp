#include "moe_layer.h"
#include "reference.h"

#include <array>
#include <cmath>
#include <cstring>
#include <map>

namespace test {
namespace {

constexpr size_t GUARD = 64;
enum Purpose { TOKEN, SCALES, EXPERT, WEIGHT, RESULT };

void copy(bool on_host, void *to, const void *from, size_t bytes) {
    if (bytes && on_host)
        memcpy(to, from, bytes);
    else if (bytes)
        CUDA_OK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

void poison(bool on_host, void *to, size_t bytes) {
    if (bytes && on_host)
        memset(to, MOE_POISON, bytes);
    else if (bytes)
        CUDA_OK(cudaMemsetAsync(to, MOE_POISON, bytes, stream));
}

Bytes read(bool on_host, const void *from, size_t bytes) {
    Bytes found(bytes);
    copy(on_host, found.data(), from, bytes);
    CUDA_OK(cudaStreamSynchronize(stream));
    return found;
}

float as_float(shmemx_dtype_t dtype, uint64_t bits) {
    const int fraction_bits = dtype == SHMEMX_BFLOAT16 ? 7 : 10, top = 0x7fff >> fraction_bits;
    const int exponent = static_cast<int>(bits & 0x7fff) >> fraction_bits;
    const int fraction = static_cast<int>(bits) & ((1 << fraction_bits) - 1);
    const auto digits = static_cast<float>(fraction + (exponent ? 1 << fraction_bits : 0));
    float magnitude = std::ldexp(digits, std::max(exponent, 1) - top / 2 - fraction_bits);
    if (exponent == top)
        magnitude = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -magnitude : magnitude;
}

} // namespace

size_t bytes_across_machines(size_t max_tokens, size_t top_k, size_t row_bytes, size_t scales) {
    std::map<int, size_t> members;
    for (const int machine : machines_of(SHMEM_TEAM_WORLD))
        members[machine]++;
    const size_t pes = npes, record = 16 * top_k + row_bytes + 4 * scales;
    size_t fewest = pes, forwarded = 0;
    for (const auto &[machine, count] : members)
        fewest = std::min(fewest, count);
    for (const auto &[machine, count] : members)
        forwarded += (count + fewest - 1) / fewest;
    return max_tokens * (std::max(members.size() * record, pes * row_bytes) + forwarded * record +
                         std::min(pes, top_k) * row_bytes + 16 * top_k);
}

MoeArray::MoeArray(bool on_host, size_t bytes, size_t shift, Place place, shmem_team_t team)
    : front(GUARD + shift), total(front + bytes + GUARD), host(on_host ? total : 0),
      device(on_host ? nullptr : std::make_unique<Buffer>(place, total, team)),
      base(on_host ? reinterpret_cast<char *>(host.data()) : device->at()) {}

void MoeArray::write(const Bytes &values) const {
    poison(!device, base, total);
    copy(!device, data(), values.data(), values.size());
}

void MoeArray::expect(const Bytes &values, const std::string &what) const {
    Bytes expected(total, MOE_POISON);
    std::copy(values.begin(), values.end(), expected.begin() + static_cast<ptrdiff_t>(front));
    EXPECT_BYTES(read(!device, base, total), expected, "%s, after %zu guard bytes", what.c_str(), front);
}

void MoeArray::expect_only(size_t bytes, const std::string &what) const { expect(read(!device, data(), bytes), what); }

MoeSetup::MoeSetup(int experts, int top_k, int hidden, int max_tokens) {
    config.experts = experts, config.top_k = top_k, config.hidden = hidden, config.max_tokens = max_tokens;
    config.threads = sized(0, 64);
}

MoeLayer::MoeLayer(const MoeSetup &given)
    : setup(given), rank(shmem_team_my_pe(given.team)), size(shmem_team_n_pes(given.team)),
      experts_per_pe((config.experts + size - 1) / size), top_k(config.top_k),
      token_bytes(config.hidden * shmemx_dtype_size(config.token_dtype)), scale_bytes(config.scales * sizeof(float)),
      where(config.on_host ? SHMEMX_STREAM_HOST : stream) {
    shmemx_moe_config_t wanted = config;
    wanted.threads = config.on_host ? 0 : config.threads;
    SHMEMX_OK(shmemx_moe_create(setup.team, &wanted, &router, &buffers));
    const auto array = [&](size_t count, shmemx_dtype_t dtype, Place place = Place::ordinary) {
        const size_t element = shmemx_dtype_size(dtype), shift = place == Place::ordinary ? setup.shift : 0;
        return std::make_unique<MoeArray>(config.on_host, count * element, shift * element, place, setup.team);
    };
    const size_t most = config.max_tokens, elements = buffers.max_rows * config.hidden;
    tokens = array(most * config.hidden, config.token_dtype), scales = array(most * config.scales, SHMEMX_FLOAT32);
    ids = array(most * top_k, config.id_dtype), weights = array(most * top_k, SHMEMX_FLOAT32);
    sums = array(most * config.hidden, config.sum_dtype);
    delivered = array(elements, config.token_dtype), computed = array(elements, config.expert_dtype);
    if (setup.results != Results::in_router)
        results = array(elements, config.expert_dtype,
                        setup.results == Results::symmetric ? Place::symmetric : Place::ordinary);
    const int first = std::min(rank * experts_per_pe, config.experts);
    EXPECT(buffers.first_expert == first && buffers.local_experts == std::min(experts_per_pe, config.experts - first),
           "%d experts from %d", buffers.local_experts, buffers.first_expert);
}

MoeLayer::~MoeLayer() {
    if (in_step())
        EXPECT(shmemx_moe_destroy(router) == SHMEMX_SUCCESS, "%s", shmemx_last_error());
}

uint64_t MoeLayer::random(int pe, int token, int slot, int purpose) const {
    return scramble(scramble(seed, pe), (static_cast<uint64_t>(token) * 64 + slot) * 8 + purpose);
}

int choose_expert(Routing routing, int experts, int experts_per_pe, uint64_t of_call, uint64_t of_slot) {
    const int any = static_cast<int>(of_slot % experts), last = experts - 1;
    switch (routing) {
    case Routing::even:
        return any;
    case Routing::skewed:
        return any >> (of_slot >> 32) % 8;
    case Routing::to_last_pe:
        return last - any % (last % experts_per_pe + 1);
    case Routing::one_expert:
        return static_cast<int>(of_call % experts);
    case Routing::sparse:
        return (of_slot >> 32) % 3 ? -1 : any;
    default:
        return -1;
    }
}

int MoeLayer::expert_of(int pe, int token, int slot) const {
    return choose_expert(routing, config.experts, experts_per_pe, seed, random(pe, token, slot, EXPERT));
}

float MoeLayer::weight_of(int token, int slot) const {
    return setup.weighted ? static_cast<float>(random(rank, token, slot, WEIGHT) % 2001) / 1000 - 1 : 1;
}

// Unrelated to the token, so that combine is checked by itself.
uint16_t MoeLayer::result_of(int pe, int token, int slot, int column) const {
    const uint64_t bits = scramble(random(pe, token, slot, RESULT), column);
    if (setup.any_bits)
        return static_cast<uint16_t>(column % 4 ? bits : column % 8 ? bits & 0x8003 : 0x8000);
    return static_cast<uint16_t>((bits & 0x87ff) | 0x3800);
}

float sum_products(const std::vector<WeightedResult> &by_slot, int home, shmemx_dtype_t sum_dtype) {
    std::vector<std::pair<int, std::vector<float>>> terms; // a PE, and its products
    for (const WeightedResult product : by_slot) {
        auto term =
            std::find_if(terms.begin(), terms.end(), [&](auto &t) { return t.first == product.pe && t.first != home; });
        if (term == terms.end())
            term = terms.insert(term, {product.pe, {}});
        term->second.push_back(product.value);
    }
    float sum = terms.empty() ? 0.0F : -0.0F;
    for (const auto &[pe, products] : terms) {
        const float partial = std::accumulate(products.begin(), products.end(), -0.0F);
        const bool rounded = products.size() > 1 && sum_dtype != SHMEMX_FLOAT32;
        sum += rounded ? as_float(sum_dtype, encode(sum_dtype, partial)) : partial;
    }
    return sum;
}

float MoeLayer::sum_of(int token, int column) const {
    std::vector<WeightedResult> products;
    for (int slot = 0; slot < config.top_k; slot++) {
        const float result = as_float(config.expert_dtype, result_of(rank, token, slot, column));
        if (const int expert = expert_of(rank, token, slot); expert >= 0)
            products.push_back({expert / experts_per_pe, unfused_product(result, weight_of(token, slot))});
    }
    return sum_products(products, rank, config.sum_dtype);
}

void MoeLayer::expect_delivery() {
    std::vector<std::vector<std::array<int, 3>>> lists(buffers.local_experts);
    for (int pe = 0; pe < size; pe++)
        for (int token = 0; token < tokens_of(pe); token++)
            for (int slot = 0; slot < config.top_k; slot++)
                if (const int expert = expert_of(pe, token, slot); expert >= 0 && expert / experts_per_pe == rank)
                    lists[expert % experts_per_pe].push_back({pe, token, slot});
    Bytes outputs;
    size_t row = 0;
    expected_rows = expected_scales = expected_counts = expected_offsets = {};
    for (const auto &list : lists) {
        append(expected_counts, list.size(), 4), append(expected_offsets, row, 4);
        for (const auto [pe, token, slot] : list) {
            append(expected_rows, noise(token_bytes, random(pe, token, 0, TOKEN)));
            append(expected_scales, noise(scale_bytes, random(pe, token, 0, SCALES)));
            for (int column = 0; column < config.hidden; column++)
                append(outputs, result_of(pe, token, slot, column), 2);
        }
        row += (list.size() + config.row_alignment - 1) / config.row_alignment * config.row_alignment;
        expected_rows.resize(row * token_bytes, MOE_POISON), expected_scales.resize(row * scale_bytes, MOE_POISON);
        outputs.resize(row * config.hidden * 2, MOE_POISON);
    }
    append(expected_offsets, row, 4);
    expected_scales.resize(buffers.max_rows * scale_bytes, MOE_POISON);
    computed->write(row <= buffers.max_rows ? outputs : Bytes());
}

void MoeLayer::prepare(const std::vector<int> &token_counts, Routing how) {
    counts = token_counts, routing = how, seed++;
    Bytes my_tokens, my_scales, my_ids, my_weights;
    expected_sums.clear();
    for (int token = 0; token < tokens_of(rank); token++) {
        append(my_tokens, noise(token_bytes, random(rank, token, 0, TOKEN)));
        append(my_scales, noise(scale_bytes, random(rank, token, 0, SCALES)));
        for (int slot = 0; slot < config.top_k; slot++) {
            append(my_ids, static_cast<uint64_t>(expert_of(rank, token, slot)), shmemx_dtype_size(config.id_dtype));
            append(my_weights, encode(SHMEMX_FLOAT32, weight_of(token, slot)), sizeof(float));
        }
        for (int column = 0; column < config.hidden; column++)
            append(expected_sums, encode(config.sum_dtype, sum_of(token, column)), shmemx_dtype_size(config.sum_dtype));
    }
    tokens->write(my_tokens), scales->write(my_scales), ids->write(my_ids), weights->write(my_weights);
    sums->write({}), delivered->write({});
    poison(config.on_host, buffers.rows, buffers.max_rows * token_bytes);
    poison(config.on_host, buffers.scales, buffers.max_rows * scale_bytes);
    expect_delivery();
}

void MoeLayer::set_id(size_t slot, int64_t id) {
    const size_t bytes = shmemx_dtype_size(config.id_dtype);
    copy(config.on_host, ids->data() + slot * bytes, &id, bytes);
}

// A PE with no tokens passes null for everything.
int MoeLayer::dispatch() const {
    const auto given = [&](const MoeArray &array, bool wanted) {
        return static_cast<const float *>(wanted && tokens_of(rank) ? static_cast<void *>(array.data()) : nullptr);
    };
    return shmemx_moe_dispatch(router, tokens_of(rank) ? tokens->data() : nullptr, given(*scales, config.scales),
                               given(*ids, true), given(*weights, setup.weighted), tokens_of(rank), where);
}

int MoeLayer::combine() const {
    return shmemx_moe_combine(router, tokens_of(rank) ? sums->data() : nullptr, expert_rows(), tokens_of(rank), where);
}

void MoeLayer::enqueue() const {
    const size_t result_bytes = buffers.max_rows * config.hidden * 2;
    SHMEMX_OK(dispatch());
    copy(config.on_host, delivered->data(), buffers.rows, buffers.max_rows * token_bytes);
    copy(config.on_host, expert_rows(), computed->data(), result_bytes);
    SHMEMX_OK(combine());
    poison(config.on_host, expert_rows(), result_bytes);
}

void MoeLayer::check() const {
    const std::string call = format("call %d, routing %d, hidden %d%s", static_cast<int>(seed),
                                    static_cast<int>(routing), config.hidden, config.on_host ? ", on the host" : "");
    const auto expect = [&](const void *found, const Bytes &expected, const char *what) {
        EXPECT_BYTES(read(config.on_host, found, expected.size()), expected, "%s of %s", what, call.c_str());
    };
    expect(buffers.counts, expected_counts, "counts");
    expect(buffers.offsets, expected_offsets, "offsets");
    expect(buffers.scales, expected_scales, "scales");
    delivered->expect(expected_rows, "rows of " + call);
    sums->expect(expected_sums, "sums of " + call);
}

void MoeLayer::expect_no_rows() const {
    const size_t bytes = buffers.max_rows * token_bytes;
    EXPECT_BYTES(read(config.on_host, buffers.rows, bytes), Bytes(bytes, MOE_POISON),
                 "the rows of a dispatch that failed");
}

} // namespace test
