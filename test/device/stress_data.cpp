#include "stress_data.h"

#include <cstring>

namespace test::stress {
namespace {

constexpr uint32_t period = sized(509, 61);
constexpr size_t table_bytes = period * sizeof(Vector), most_tables = 2048, message_tables = 8;

// Noise, with runs of the bytes that protocols like to use as marks.
std::vector<uint64_t> message_bytes(uint64_t seed) {
    std::vector<uint64_t> bytes(period);
    for (size_t i = 0; i < period; i++) {
        const uint64_t marks[] = {0xff, 0, i % 4 ? 0U : 0x80U}, run = scramble(seed, period + i / 12) % 12;
        bytes[i] = run < std::size(marks) ? marks[run] : scramble(seed, i) & 0xff;
    }
    return bytes;
}

size_t array_room() { return (array_count * static_cast<size_t>(npes) + 1) / 2 * 2; }

} // namespace

Contents::Contents(uint64_t seed)
    : seed(seed), tables(Place::ordinary, most_tables * table_bytes), wrong(Place::ordinary, sizeof(WrongByte)) {
    CUDA_OK(cudaMallocHost(&numbers, 2 * most_calls * array_room() * sizeof *numbers));
    wrong.fill(0);
    for (size_t i = 0; i < message_tables; i++)
        messages.push_back(upload(message_bytes(scramble(seed, i)), 1));
    background = upload(std::vector<uint64_t>(period, 0xa5), 1);
}

Contents::~Contents() { EXPECT(cudaFreeHost(numbers) == cudaSuccess, "cudaFreeHost failed"); }

// The values repeat until they fill `period` vectors. As that is odd, each comes at every place within a vector.
Contents::Table Contents::upload(const std::vector<uint64_t> &values, size_t elem_bytes) {
    REQUIRE(tables_used < most_tables, "more than %zu tables", most_tables);
    Bytes bytes(table_bytes);
    for (size_t i = 0; i < table_bytes / elem_bytes; i++)
        std::memcpy(&bytes[i * elem_bytes], &values[i % period], elem_bytes);
    auto *vectors = tables.at<Vector>(tables_used++ * table_bytes);
    CUDA_OK(cudaMemcpyAsync(vectors, bytes.data(), table_bytes, cudaMemcpyHostToDevice, stream));
    return {vectors, elem_bytes};
}

std::pair<Contents::Table, Contents::Table> Contents::input_and_result(const Plan &plan) {
    auto &pair = reductions[{plan.team, plan.dtype, plan.op, plan.options.accumulate}];
    if (pair.first.vectors)
        return pair;
    std::vector<uint64_t> input(period), result(period), column(plan.team->size);
    for (size_t i = 0; i < period; i++) {
        const uint64_t kind = scramble(scramble(seed, plan.dtype * std::size(all_ops) + plan.op), i);
        for (size_t rank = 0; rank < column.size(); rank++)
            column[rank] = draw(plan.dtype, kind, scramble(kind, rank));
        input[i] = column[static_cast<size_t>(plan.team->rank)];
        result[i] = reduce(plan.dtype, plan.op, plan.options.accumulate, column, plan.team->machines);
    }
    return pair = {upload(input, plan.elem_bytes), upload(result, plan.elem_bytes)};
}

Contents::Piece Contents::message(size_t offset, size_t bytes, uint64_t message_seed) const {
    return {offset, bytes, messages[message_seed % message_tables], message_seed >> 8};
}

void Contents::flush() {
    if (pending.count)
        walk_stripes(pending, now == When::after ? wrong.at<WrongByte>() : nullptr, stream);
    pending.count = 0;
}

void Contents::push(const Stripe &stripe) {
    if (pending.count == Stripes::most)
        flush();
    if (stripe.bytes)
        pending.each[pending.count++] = stripe;
}

// The pieces are in order. What lies between them, and a guard on each side, is background.
void Contents::lay(char *start, size_t bytes, const std::vector<Piece> &pieces) {
    char *covered = start - guard_bytes;
    const auto cover_to = [&](char *end) {
        push({covered, static_cast<uint64_t>(end - covered), background.vectors, period, 0, current_tag});
    };
    for (const Piece &piece : pieces) {
        if (!piece.bytes)
            continue;
        char *const first = start + piece.offset;
        size_t place = piece.phase % period * piece.table.elem_bytes;
        while (place % 16 != reinterpret_cast<uintptr_t>(first) % 16)
            place += period * piece.table.elem_bytes;
        cover_to(first);
        push({first, piece.bytes, piece.table.vectors, period, static_cast<uint32_t>(place / 16), current_tag});
        covered = first + piece.bytes;
    }
    cover_to(start + bytes + guard_bytes);
}

void Contents::add_reduction(const Placed &call, uint64_t data_seed) {
    const Plan &plan = call.plan;
    const auto [input, result] = input_and_result(plan);
    const uint64_t phase = data_seed % period;
    const size_t skipped = plan.has_parts() ? static_cast<size_t>(plan.team->rank) * plan.count : 0;
    const bool has_result =
        now == When::after && (plan.collective != Collective::reduce || plan.team->rank == plan.root);
    const size_t start = skipped * plan.elem_bytes, end = start + plan.part_bytes(), all = plan.src_bytes();
    if (plan.in_place && has_result)
        lay(call.src, all,
            {{0, start, input, phase},
             {start, end - start, result, phase + skipped},
             {end, all - end, input, phase + skipped + plan.count}});
    else
        lay(call.src, all, {{0, all, input, phase}});
    if (!plan.in_place)
        lay(call.dest, end - start, {{0, has_result ? end - start : 0, result, phase + skipped}});
}

void Contents::add_allgather(const Placed &call, uint64_t data_seed) {
    const Plan &plan = call.plan;
    const auto rank = static_cast<size_t>(plan.team->rank);
    std::vector<Piece> parts;
    for (size_t from = 0; from < plan.team->size; from++)
        if (now == When::after || (plan.in_place && from == rank))
            parts.push_back(message(from * plan.count, plan.count, scramble(data_seed, from)));
    lay(call.dest, plan.dest_bytes(), parts);
    if (!plan.in_place)
        lay(call.src, plan.count, {message(0, plan.count, scramble(data_seed, rank))});
}

void Contents::add_broadcast(const Placed &call, uint64_t data_seed) {
    const Plan &plan = call.plan;
    const Piece own = message(0, plan.count, scramble(data_seed, static_cast<uint64_t>(plan.team->rank)));
    const Piece roots = message(0, plan.count, scramble(data_seed, static_cast<uint64_t>(plan.root)));
    if (!plan.in_place)
        lay(call.src, plan.count, {own});
    lay(call.dest, plan.count,
        now == When::after ? std::vector{roots}
        : plan.in_place    ? std::vector{own}
                           : std::vector<Piece>{});
}

// An alltoall is laid out like messages of equal sizes.
void Contents::add_messages(const Placed &call, uint64_t data_seed) {
    const Plan &plan = call.plan;
    const size_t rank = static_cast<size_t>(plan.team->rank), size = plan.team->size;
    const auto between = [&](size_t from, size_t to, size_t slot) {
        const uint64_t contents = scramble(data_seed, from * size + to);
        return plan.has_slots() ? message(slot * plan.slot(), load_of(plan, plan.pattern, from, to), contents)
                                : message(slot * plan.count, plan.count, contents);
    };
    std::vector<Piece> sent, received;
    for (size_t peer = 0; peer < size; peer++) {
        sent.push_back(between(rank, peer, peer));
        if (now == When::after)
            received.push_back(between(peer, rank, peer));
    }
    lay(call.src, plan.src_bytes(), sent);
    lay(call.dest, plan.dest_bytes(), received);
}

void Contents::add_alltoallv(const Placed &call, uint64_t data_seed) {
    const Plan &plan = call.plan;
    const size_t rank = static_cast<size_t>(plan.team->rank), size = plan.team->size, unit = plan.elem_bytes;
    int64_t *const arrays = numbers + array_room() * numbers_used++;
    std::vector<Piece> sent, received;
    size_t sent_end = 0, received_end = 0;
    for (size_t peer = 0; peer < size; peer++) {
        const size_t out = load_of(plan, data_seed, rank, peer), in = load_of(plan, data_seed, peer, rank);
        const size_t reversed = (size - 1 - peer) * plan.slot();
        const size_t from = plan.send_offsets ? reversed : sent_end, to = plan.dest_offsets ? reversed : received_end;
        sent_end += out;
        received_end += in;
        const size_t unset = 0x5a5a5a5a;
        const size_t row[array_count] = {out, from, to, now == When::after ? in : unset,
                                         now == When::after ? to : unset};
        for (size_t i = 0; i < array_count; i++)
            arrays[i * size + peer] = static_cast<int64_t>(row[i]);
        sent.push_back(message(from * unit, out * unit, scramble(data_seed, rank * size + peer)));
        if (now == When::after)
            received.push_back(message(to * unit, in * unit, scramble(data_seed, peer * size + rank)));
    }
    if (plan.send_offsets)
        std::reverse(sent.begin(), sent.end());
    if (plan.dest_offsets)
        std::reverse(received.begin(), received.end());
    lay(call.src, plan.src_bytes(), sent);
    lay(call.dest, plan.dest_bytes(), received);
    push({reinterpret_cast<char *>(call.arrays), array_count * size * sizeof *arrays,
          reinterpret_cast<const Vector *>(arrays), static_cast<uint32_t>(array_room() / 2), 0, current_tag});
}

void Contents::add(const Placed &call, uint64_t data_seed, uint32_t tag, When when) {
    if (when != now)
        flush();
    now = when;
    current_tag = tag;
    if (call.plan.reduces())
        add_reduction(call, data_seed);
    else if (call.plan.collective == Collective::allgather)
        add_allgather(call, data_seed);
    else if (call.plan.collective == Collective::broadcast)
        add_broadcast(call, data_seed);
    else if (call.plan.collective == Collective::messages || call.plan.collective == Collective::alltoall)
        add_messages(call, data_seed);
    else
        add_alltoallv(call, data_seed);
}

WrongByte Contents::finish() {
    flush();
    CUDA_OK(cudaGetLastError());
    const WrongByte found = wrong.read<WrongByte>()[0];
    numbers_used = 0;
    return found;
}

} // namespace test::stress
