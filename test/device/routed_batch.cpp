#include "routed_batch.h"
#include "reference.h"

#include <cmath>

namespace test {
namespace {

std::vector<float> floats_of(shmemx_dtype_t dtype, const Bytes &values) {
    std::vector<float> floats;
    for (size_t at = 0; at < values.size(); at += bytes_of(dtype)) {
        uint64_t bits = 0;
        memcpy(&bits, &values[at], bytes_of(dtype));
        floats.push_back(static_cast<float>(decode(dtype, bits)));
    }
    return floats;
}

void append_value(Bytes &to, shmemx_dtype_t dtype, double value) { append(to, encode(dtype, value), bytes_of(dtype)); }

// The order of docs/moe.md.
float dot_product(const std::vector<float> &one, const std::vector<float> &other, size_t in_vector) {
    std::vector<float> sums(32);
    for (size_t first = 0; first < one.size(); first += in_vector) {
        float part = 0;
        for (size_t i = first; i < std::min(first + in_vector, one.size()); i++)
            part += unfused_product(one[i], other[i]);
        sums[first / in_vector % 32] += part;
    }
    for (size_t half = 16; half; half /= 2)
        for (size_t i = 0; i < half; i++)
            sums[i] += sums[i + half];
    return sums[0];
}

void append_cast(Bytes &codes, Bytes &scales, const std::vector<float> &values) {
    for (size_t first = 0; first < values.size(); first += SHMEMX_SCALE_GROUP) {
        const size_t end = std::min(first + SHMEMX_SCALE_GROUP, values.size());
        float most = 1e-10F;
        for (size_t i = first; i < end; i++)
            most = std::isnan(most) || std::isnan(values[i]) ? NAN : std::max(most, std::fabs(values[i]));
        const float scale = most / 448;
        append_value(scales, SHMEMX_FLOAT32, scale);
        for (size_t i = first; i < end; i++)
            append_value(codes, SHMEMX_FLOAT8_E4M3, values[i] * (1 / scale));
    }
}

uint64_t batches_so_far;

} // namespace

RoutedRouter::RoutedRouter(MoeSetup given)
    : setup(given), rank(shmem_team_my_pe(given.team)), size(shmem_team_n_pes(given.team)),
      places(config.places ? config.places : (config.experts + size - 1) / size),
      where(config.on_host ? SHMEMX_STREAM_HOST : stream) {
    setup.config.routed = 1;
    setup.config.threads = config.on_host ? 0 : config.threads;
    SHMEMX_OK(shmemx_moe_create(setup.team, &config, &handle, &buffers));
    batches_so_far = 0; // so that PEs which were left out of a team do not fall behind
}

RoutedRouter::~RoutedRouter() {
    if (in_step())
        EXPECT(shmemx_moe_destroy(handle) == SHMEMX_SUCCESS, "%s", shmemx_last_error());
}

RoutedBatch::RoutedBatch(const RoutedRouter &router, BatchKind kind)
    : router(router), config(router.config), kind(kind), element(bytes_of(kind.dtype)),
      groups((config.hidden + SHMEMX_SCALE_GROUP - 1) / SHMEMX_SCALE_GROUP), seed(++batches_so_far << 32) {
    const auto make = [&](std::initializer_list<Role> roles, size_t count, size_t bytes) {
        for (const Role role : roles)
            arrays[role] = std::make_unique<MoeArray>(config.on_host, count * bytes, router.setup.shift * bytes);
    };
    const size_t most = config.max_tokens;
    const size_t most_rows = std::max(router.buffers.max_rows, router.size * most * config.top_k) + kind.spare_rows;
    make({ids}, most * config.top_k, bytes_of(config.id_dtype));
    make({placement, loads}, config.experts, 4), make({counts, offsets}, router.places + 1, 4);
    make({routing}, shmemx_moe_routing_bytes(router.handle, most) / 4, 4);
    make({weights, weight_gradients}, most * config.top_k, 4);
    make({tokens, gradients, sums}, most * config.hidden, element);
    make({results, rows, row_gradients}, most_rows * config.hidden, element);
    make({codes}, most * config.hidden, 1), make({cast_rows, code_rows}, most_rows * config.hidden, 1);
    make({scales}, most * config.scales, 4), make({code_scales}, most_rows * config.scales, 4);
    make({cast_scales}, most_rows * groups, 4);
}

int RoutedBatch::expert_of(Slot s) const {
    const int per_pe = (config.experts + router.size - 1) / router.size;
    return choose_expert(how, config.experts, per_pe, seed, scramble(scramble(seed, s.pe), s.token * 64 + s.slot));
}

float RoutedBatch::weight_of(Slot s) const {
    const uint64_t random = scramble(scramble(~seed, s.pe), s.token * 64 + s.slot);
    return router.setup.weighted ? static_cast<float>(random % 2001) / 1000 - 1 : 1;
}

// A row of an input. Only the results depend on the slot.
Bytes RoutedBatch::values_of(Role role, Slot s) const {
    const uint64_t row = scramble(scramble(seed + role, s.pe), s.token * 64 + (role == results ? s.slot : 63));
    if (role == codes || role == scales)
        return noise(role == codes ? config.hidden : 4 * config.scales, row);
    Bytes values;
    for (int column = 0; column < config.hidden; column++) {
        const uint64_t random = scramble(row, column), group = scramble(~row, column / SHMEMX_SCALE_GROUP);
        const double ordinary = std::ldexp(static_cast<double>(random % 4001) - 2000, static_cast<int>(group % 8) - 14);
        append(values, router.setup.any_bits ? draw(kind.dtype, group, random) : encode(kind.dtype, ordinary), element);
    }
    return values;
}

void RoutedBatch::choose_placement() {
    const int per_pe = (config.experts + router.size - 1) / router.size;
    place_of.resize(static_cast<size_t>(router.size) * router.places);
    std::iota(place_of.begin(), place_of.end(), 0);
    for (size_t i = place_of.size(); i > 1; i--)
        std::swap(place_of[i - 1], place_of[scramble(seed, i) % i]);
    place_of.resize(config.experts);
    for (int expert = 0; expert < config.experts; expert++) {
        if (kind.placed)
            append(contents[placement], place_of[expert], 4);
        else
            place_of[expert] = expert / per_pe * router.places + expert % per_pe;
    }
}

void RoutedBatch::add_token(int token) {
    const Slot first = {router.rank, token, 0};
    for (const Role role : {tokens, codes, scales, gradients})
        append(contents[role], values_of(role, first));
    const std::vector<float> gradient = floats_of(kind.dtype, values_of(gradients, first));
    std::vector<std::vector<WeightedResult>> products(config.hidden);
    for (Slot s = first; s.slot < config.top_k; s.slot++) {
        const int expert = expert_of(s);
        const std::vector<float> result = floats_of(kind.dtype, values_of(results, s));
        append(contents[ids], static_cast<uint64_t>(expert), bytes_of(config.id_dtype));
        if (router.setup.weighted)
            append_value(contents[weights], SHMEMX_FLOAT32, weight_of(s));
        append_value(contents[weight_gradients], SHMEMX_FLOAT32,
                     expert < 0 ? 0 : dot_product(gradient, result, 16 / element));
        for (int column = 0; expert >= 0 && column < config.hidden; column++)
            products[column].push_back(
                {place_of[expert] / router.places, unfused_product(result[column], weight_of(s))});
    }
    for (const std::vector<WeightedResult> &terms : products)
        append_value(contents[sums], kind.dtype, sum_products(terms, router.rank, kind.dtype));
}

void RoutedBatch::add_row(Slot s) {
    append(contents[rows], values_of(tokens, s)), append(contents[results], values_of(results, s));
    append(contents[code_rows], values_of(codes, s)), append(contents[code_scales], values_of(scales, s));
    append_cast(contents[cast_rows], contents[cast_scales], floats_of(kind.dtype, values_of(tokens, s)));
    for (const float value : floats_of(kind.dtype, values_of(gradients, s)))
        append_value(contents[row_gradients], kind.dtype, unfused_product(value, weight_of(s)));
}

// The results in such rows are NaNs, which must reach no sum.
void RoutedBatch::add_empty_rows(size_t end, bool dispatch_writes) {
    const unsigned char filler = dispatch_writes ? 0 : MOE_POISON;
    contents[results].resize(end * config.hidden * element, 0xff);
    contents[row_gradients].resize(end * config.hidden * element);
    contents[rows].resize(end * config.hidden * element, filler);
    contents[cast_rows].resize(end * config.hidden, filler), contents[cast_scales].resize(end * groups * 4, filler);
    contents[code_rows].resize(end * config.hidden, filler),
        contents[code_scales].resize(end * config.scales * 4, filler);
}

void RoutedBatch::prepare(const std::vector<int> &counts_by_pe, Routing routing_kind) {
    const auto tokens_of = [&](int pe) { return counts_by_pe[static_cast<size_t>(pe) % counts_by_pe.size()]; };
    how = routing_kind, seed += roles, contents = {}, ntokens = tokens_of(router.rank), needed_rows = 0;
    choose_placement();
    for (int token = 0; token < tokens_of(router.rank); token++)
        add_token(token);
    std::map<int, std::vector<Slot>> by_place;
    for (int pe = 0; pe < router.size; pe++)
        for (int i = 0; i < tokens_of(pe) * config.top_k; i++)
            if (const Slot s = {pe, i / config.top_k, i % config.top_k}; expert_of(s) >= 0)
                by_place[place_of[expert_of(s)]].push_back(s);
    for (const int place : place_of)
        append(contents[loads], by_place[place].size(), 4);
    for (int index = 0; index < router.places; index++) {
        const std::vector<Slot> &list = by_place[router.rank * router.places + index];
        append(contents[counts], list.size(), 4), append(contents[offsets], needed_rows, 4);
        for (const Slot s : list)
            add_row(s);
        needed_rows += (list.size() + config.row_alignment - 1) / config.row_alignment * config.row_alignment;
        add_empty_rows(needed_rows, true);
    }
    append(contents[offsets], needed_rows, 4);
    nrows = kind.fixed_rows ? router.buffers.max_rows : needed_rows + kind.spare_rows;
    add_empty_rows(nrows, !kind.keeps_spare_rows);
    contents[routing].resize(shmemx_moe_routing_bytes(router.handle, ntokens));
    for (int role = 0; role < roles; role++)
        arrays[role]->write(role < routing ? contents[role] : Bytes());
}

void RoutedBatch::set(Role role, size_t index, int32_t value) {
    memcpy(&contents[role][index * sizeof value], &value, sizeof value);
    arrays[role]->write(contents[role]);
}

int RoutedBatch::route() const {
    shmemx_moe_route_options_t options = SHMEMX_MOE_ROUTE_OPTIONS_INITIALIZER;
    options.placement = at<int32_t>(placement), options.loads = at<int32_t>(loads);
    return shmemx_moe_route_ex(router.handle, at(routing), at<int32_t>(counts), at<int32_t>(offsets), at(ids), ntokens,
                               router.where, &options);
}

int RoutedBatch::send(Role to, Role from, shmemx_dtype_t dtype, shmemx_moe_dispatch_options_t options) const {
    options.keep_spare_rows = kind.keeps_spare_rows;
    return shmemx_moe_dispatch_routed_ex(router.handle, at(routing), at(to), nrows, at(from), ntokens, dtype,
                                         router.where, &options);
}

int RoutedBatch::dispatch() const { return send(rows, tokens, kind.dtype, SHMEMX_MOE_DISPATCH_OPTIONS_INITIALIZER); }

int RoutedBatch::cast() const {
    shmemx_moe_dispatch_options_t options = SHMEMX_MOE_DISPATCH_OPTIONS_INITIALIZER;
    options.quantization = SHMEMX_QUANTIZE_GROUPS, options.row_scales = at<float>(cast_scales);
    return send(cast_rows, tokens, kind.dtype, options);
}

int RoutedBatch::dispatch_codes() const {
    shmemx_moe_dispatch_options_t options = SHMEMX_MOE_DISPATCH_OPTIONS_INITIALIZER;
    options.token_scales = at<float>(scales), options.row_scales = at<float>(code_scales);
    return send(code_rows, codes, SHMEMX_FLOAT8_E5M2, options);
}

int RoutedBatch::combine() const {
    return shmemx_moe_combine_routed(router.handle, at(routing), at(sums), ntokens, at(results), nrows,
                                     at<float>(weights), kind.dtype, router.where);
}

int RoutedBatch::backward() const {
    return shmemx_moe_combine_backward(router.handle, at(routing), at(row_gradients), at<float>(weight_gradients),
                                       at(gradients), ntokens, at(results), nrows, at<float>(weights), kind.dtype,
                                       router.where);
}

void RoutedBatch::follow() const {
    for (const auto call : {&RoutedBatch::dispatch, &RoutedBatch::cast, &RoutedBatch::combine, &RoutedBatch::backward,
                            &RoutedBatch::dispatch_codes})
        SHMEMX_OK((this->*call)());
}

void RoutedBatch::check() const {
    for (int role = 0; role < roles; role++)
        if (role != routing)
            arrays[role]->expect(contents[role],
                                 format("array %d of routing %d, hidden %d, %s%s", role, static_cast<int>(how),
                                        config.hidden, shmemx_dtype_name(kind.dtype),
                                        config.on_host ? ", on the host" : ""));
    arrays[routing]->expect_only(contents[routing].size(), "the routing");
}

void RoutedBatch::run(const std::vector<int> &counts_by_pe, Routing routing_kind) {
    prepare(counts_by_pe, routing_kind);
    SHMEMX_OK(route());
    follow(), check();
}

} // namespace test
