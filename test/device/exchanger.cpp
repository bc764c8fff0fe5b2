#include "exchanger.h"
#include "in_kernel.h"

#include <cstring>

namespace test {
namespace {

constexpr size_t period_words = 251, guard = guard_bytes, gap = 3;
enum Array : size_t { SEND_COUNTS, SEND_OFFSETS, DEST_OFFSETS, RECV_COUNTS, RECV_OFFSETS, ARRAYS };

struct Ranks {
    explicit Ranks(shmem_team_t team)
        : mine(static_cast<size_t>(shmem_team_my_pe(team))), count(static_cast<size_t>(shmem_team_n_pes(team))),
          machines(machines_of(team)) {}
    size_t mine, count;
    std::vector<int> machines;
};

bool reduces(const Exchange &x) { return x.kind == Kind::reduce_scatter || x.kind == Kind::allreduce; }
size_t size_of(const Exchange &x) { return static_cast<size_t>(bytes_of(x.dtype)); }
size_t count_of(const Exchange &x, size_t from, size_t to) { return x.load ? x.load(from, to) : x.count; }

std::string describe(const Exchange &x) {
    const auto name = [](Place place) { return place == Place::symmetric ? "symmetric" : "ordinary"; };
    const std::string what =
        x.kind == Kind::alltoallv
            ? format("%s%zu x %zu bytes%s%s", x.load ? "a load of about " : "", x.count, x.elem_bytes,
                     x.send_offsets ? ", send_offsets" : "", x.dest_offsets ? ", dest_offsets" : "")
            : format("%zu x %s %s", x.count, shmemx_dtype_name(x.dtype), reduces(x) ? shmemx_op_name(x.op) : "");
    return format("%s %s, %s, %s+%zu to %s+%zu%s, %d blocks of %d", name_of(x.kind).c_str(),
                  shmemx_algorithm_name(x.path.algorithm), what.c_str(), name(x.path.src), x.src_shift,
                  name(x.path.dest), x.dest_shift, x.in_place ? " in place" : "", x.blocks, x.threads);
}

// Where one rank's parts lie in its src, or in its dest.
struct Layout {
    std::vector<int64_t> counts, offsets;
    size_t end = 0;
};

Layout lay_out(const Exchange &x, size_t ranks, size_t rank, bool sending) {
    const bool scattered = sending ? x.send_offsets : x.dest_offsets;
    Layout layout{std::vector<int64_t>(ranks), std::vector<int64_t>(ranks)};
    for (size_t step = 0; step < ranks; step++) {
        const size_t peer = scattered ? ranks - 1 - step : step;
        const size_t count = sending ? count_of(x, rank, peer) : count_of(x, peer, rank);
        layout.end += scattered && count ? gap : 0;
        layout.counts[peer] = static_cast<int64_t>(count);
        layout.offsets[peer] = static_cast<int64_t>(layout.end);
        layout.end += count;
    }
    return layout;
}

// One period of what `from` gives to `to`.
Bytes period_of(const Exchange &x, uint64_t seed, size_t from, size_t to, size_t bytes) {
    const size_t size = x.word || !reduces(x) ? 8 : size_of(x);
    Bytes period((std::min(bytes, 8 * period_words) + 7) / 8 * 8);
    for (size_t at = 0; at < period.size(); at += size) {
        const uint64_t kind = scramble(scramble(seed, to), at), random = scramble(kind, from);
        const uint64_t value = x.word ? x.word(random) : reduces(x) ? draw(x.dtype, kind, random) : random;
        std::memcpy(&period[at], &value, size);
    }
    return period;
}

Bytes reduced_period(const Exchange &x, uint64_t seed, const std::vector<int> &machines, size_t to, size_t bytes) {
    const size_t ranks = machines.size();
    std::vector<Bytes> inputs;
    for (size_t from = 0; from < ranks; from++)
        inputs.push_back(period_of(x, seed, from, to, bytes));
    Bytes period(inputs[0].size());
    std::vector<uint64_t> column(ranks);
    for (size_t at = 0; at < period.size(); at += size_of(x)) {
        for (size_t from = 0; from < ranks; from++)
            std::memcpy(&column[from], &inputs[from][at], size_of(x));
        const uint64_t value = reduce(x.dtype, x.op, x.accumulate, column, machines);
        std::memcpy(&period[at], &value, size_of(x));
    }
    return period;
}

void repeat(Bytes &image, size_t start, size_t bytes, const Bytes &period) {
    REQUIRE(2 * guard + start + bytes <= image.size(), "the load outgrows its room");
    for (size_t done = 0; done < bytes; done += period.size())
        std::memcpy(&image[guard + start + done], period.data(), std::min(period.size(), bytes - done));
}

void put_input(Region &region, size_t start, size_t bytes, const Bytes &period) {
    repeat(region.before, start, bytes, period);
    repeat(region.after, start, bytes, period);
}

void model_allgather(Staged &staged, uint64_t seed, const Ranks &ranks) {
    const Exchange &x = staged.exchange;
    put_input(x.in_place ? staged.dest : staged.src, x.in_place ? ranks.mine * x.count : 0, x.count,
              period_of(x, seed, ranks.mine, 0, x.count));
    for (size_t from = 0; from < ranks.count; from++)
        repeat(staged.dest.after, from * x.count, x.count, period_of(x, seed, from, 0, x.count));
}

void model_reduction(Staged &staged, uint64_t seed, const Ranks &ranks) {
    const Exchange &x = staged.exchange;
    const bool scatters = x.kind == Kind::reduce_scatter;
    const size_t bytes = x.count * size_of(x), part = scatters ? ranks.mine : 0;
    for (size_t to = 0; to < (scatters ? ranks.count : 1); to++)
        put_input(staged.src, to * bytes, bytes, period_of(x, seed, ranks.mine, to, bytes));
    repeat(x.in_place ? staged.src.after : staged.dest.after, x.in_place ? part * bytes : 0, bytes,
           reduced_period(x, seed, ranks.machines, part, bytes));
}

void model_alltoallv(Staged &staged, uint64_t seed, const Ranks &ranks) {
    const Exchange &x = staged.exchange;
    const Layout out = lay_out(x, ranks.count, ranks.mine, true), in = lay_out(x, ranks.count, ranks.mine, false);
    const auto bytes = [&](int64_t elements) { return static_cast<size_t>(elements) * x.elem_bytes; };
    for (size_t peer = 0; peer < ranks.count; peer++) {
        const size_t sent = bytes(out.counts[peer]), received = bytes(in.counts[peer]);
        put_input(staged.src, bytes(out.offsets[peer]), sent, period_of(x, seed, ranks.mine, peer, sent));
        repeat(staged.dest.after, bytes(in.offsets[peer]), received, period_of(x, seed, peer, ranks.mine, received));
    }
    Numbers &numbers = staged.numbers;
    numbers = {out.counts, out.offsets, in.offsets, x.fixed_room ? x.fixed_room : in.end, !x.fixed_room && !out.end};
    if (x.tamper)
        x.tamper(numbers);
    const size_t row = ranks.count * sizeof(int64_t);
    const auto put = [&](Bytes &image, Array array, const std::vector<int64_t> &values) {
        std::memcpy(&image[guard + array * row], values.data(), row);
    };
    put(staged.arrays.before, SEND_COUNTS, numbers.send_counts);
    put(staged.arrays.before, SEND_OFFSETS, numbers.send_offsets);
    put(staged.arrays.before, DEST_OFFSETS, numbers.dest_offsets);
    staged.arrays.after = staged.arrays.before;
    if (x.recv_counts)
        put(staged.arrays.after, RECV_COUNTS, in.counts);
    if (x.recv_offsets)
        put(staged.arrays.after, RECV_OFFSETS, in.offsets);
}

Whole arguments_of(const Staged &staged, shmem_team_t team) {
    const Exchange &x = staged.exchange;
    Whole call = {x.as_row ? Whole::rows : static_cast<Whole::Kind>(x.kind),
                  staged.dest.start,
                  staged.src.start,
                  x.count,
                  x.dtype,
                  x.op};
    const size_t place = x.kind == Kind::allreduce ? 0 : Ranks(team).mine * x.count * size_of(x);
    if (x.in_place && x.kind == Kind::allgather)
        call.src = staged.dest.start + place;
    else if (x.in_place)
        call.dest = staged.src.start + place;
    if (x.kind != Kind::alltoallv)
        return call;

    const auto array = [&](Array which, bool wanted) {
        return wanted ? reinterpret_cast<int64_t *>(staged.arrays.start) + which * Ranks(team).count : nullptr;
    };
    call.count = staged.numbers.capacity;
    call.dest = call.count || x.path.dest == Place::symmetric ? staged.dest.start : nullptr;
    call.src = staged.numbers.null_src ? nullptr : staged.src.start;
    if (staged.numbers.src_below_dest)
        call.src = call.dest - staged.numbers.src_below_dest;
    call.recv_counts = array(RECV_COUNTS, x.recv_counts), call.recv_offsets = array(RECV_OFFSETS, x.recv_offsets);
    call.send_counts = array(SEND_COUNTS, true), call.send_offsets = array(SEND_OFFSETS, x.send_offsets);
    call.dest_offsets = array(DEST_OFFSETS, x.dest_offsets);
    call.elem_bytes = x.elem_bytes, call.src_capacity = staged.numbers.src_capacity;
    return call;
}

// Without options, the plain form is called.
int call_library(const Staged &staged, shmem_team_t team, cudaStream_t into, const shmemx_options_t *options,
                 shmemx_algorithm_t *ran) {
    const Whole a = arguments_of(staged, team);
    switch (staged.exchange.kind) {
    case Kind::allgather:
        return options ? shmemx_allgather_ex(team, a.dest, a.src, a.count, into, options, ran)
                       : shmemx_allgather(team, a.dest, a.src, a.count, into);
    case Kind::reduce_scatter:
        return options ? shmemx_reduce_scatter_ex(team, a.dest, a.src, a.count, a.dtype, a.op, into, options, ran)
                       : shmemx_reduce_scatter(team, a.dest, a.src, a.count, a.dtype, a.op, into);
    case Kind::allreduce:
        return shmemx_allreduce_ex(team, a.dest, a.src, a.count, a.dtype, a.op, into, options, ran);
    default:
        return options ? shmemx_alltoallv_ex(team, a.dest, a.count, a.recv_counts, a.recv_offsets, a.src, a.send_counts,
                                             a.send_offsets, a.elem_bytes, into, a.dest_offsets, options, ran)
                       : shmemx_alltoallv(team, a.dest, a.count, a.recv_counts, a.recv_offsets, a.src, a.send_counts,
                                          a.send_offsets, a.elem_bytes, into);
    }
}

} // namespace

std::string name_of(Kind kind) {
    constexpr const char *names[] = {"shmemx_allgather", "shmemx_reduce_scatter", "shmemx_alltoallv",
                                     "shmemx_allreduce"};
    return names[static_cast<int>(kind)];
}

const std::vector<Path> &one_hop_paths() {
    static const std::vector<Path> paths = {{SHMEMX_ALGORITHM_LAMPORT},
                                            {SHMEMX_ALGORITHM_BULK},
                                            {SHMEMX_ALGORITHM_BULK, Place::ordinary, Place::symmetric},
                                            {SHMEMX_ALGORITHM_BULK, Place::symmetric, Place::ordinary},
                                            {SHMEMX_ALGORITHM_BULK, Place::ordinary, Place::ordinary},
                                            {SHMEMX_ALGORITHM_AUTO, Place::ordinary, Place::ordinary}};
    return paths;
}

Exchanger::Exchanger(size_t room, shmem_team_t team, shmem_team_t owner)
    : team(team), symmetric(Place::symmetric, room, owner), ordinary(Place::ordinary, room),
      copies(Place::ordinary, room) {}

Region Exchanger::take(Place place, size_t bytes, size_t shift) {
    const Buffer &buffer = place == Place::symmetric ? symmetric : ordinary;
    size_t &end = used[place == Place::symmetric];
    // Whatever the shift, which may be a PE's own, the next region starts at the same place.
    const size_t start = (end + guard + 255) / 256 * 256;
    end = start + 256 + bytes + guard;
    REQUIRE(end <= buffer.bytes && shift < 256, "the case needs more than its %zu bytes of room", buffer.bytes);
    return {buffer.at(start + shift), bytes};
}

Staged Exchanger::place(const Exchange &x) {
    const size_t ranks = Ranks(team).count, part = x.count * size_of(x);
    size_t src_bytes = x.kind == Kind::reduce_scatter ? ranks * part : part;
    size_t dest_bytes = x.kind == Kind::allgather ? ranks * part : part;
    Staged staged{x};
    if (x.kind == Kind::alltoallv) {
        src_bytes = dest_bytes = x.fixed_room * x.elem_bytes;
        for (size_t rank = 0; rank < ranks; rank++) {
            src_bytes = std::max(src_bytes, lay_out(x, ranks, rank, true).end * x.elem_bytes);
            dest_bytes = std::max(dest_bytes, lay_out(x, ranks, rank, false).end * x.elem_bytes);
        }
        staged.arrays = take(x.path.src, ARRAYS * ranks * sizeof(int64_t), 8);
    }
    if (!x.in_place || x.kind != Kind::allgather)
        staged.src = take(x.path.src, src_bytes, x.src_shift * size_of(x));
    if (!x.in_place || !reduces(x))
        staged.dest = take(x.path.dest, dest_bytes, x.dest_shift * size_of(x));
    return staged;
}

void Exchanger::fill(Staged &staged) {
    const Exchange &x = staged.exchange;
    Region *const regions[] = {&staged.src, &staged.dest, &staged.arrays};
    for (Region *region : regions)
        region->before = region->after = Bytes(region->bytes + 2 * guard, 0xa5);
    const auto model = reduces(x) ? model_reduction : x.kind == Kind::allgather ? model_allgather : model_alltoallv;
    model(staged, scramble(++seed, x.count), Ranks(team));
    for (const Region *region : regions)
        if (region->start)
            CUDA_OK(cudaMemcpyAsync(region->start - guard, region->before.data(), region->before.size(),
                                    cudaMemcpyHostToDevice, stream));
}

int Exchanger::try_call(const Staged &staged, cudaStream_t into) const {
    const Exchange &x = staged.exchange;
    if (x.delay_ns)
        delay_stream(x.delay_ns, into);
    if (x.in_kernel) {
        launch_whole({team, static_cast<unsigned>(x.blocks), static_cast<unsigned>(x.threads), into},
                     arguments_of(staged, team));
        return SHMEMX_SUCCESS;
    }
    const shmemx_options_t options{
        sizeof options, x.path.algorithm, x.blocks, x.threads, x.accumulate, staged.numbers.src_capacity, nullptr, 0};
    const bool automatic = options.algorithm == SHMEMX_ALGORITHM_AUTO;
    if (automatic && !x.blocks && !x.threads && x.accumulate == SHMEMX_ACCUMULATE_FP32 && !x.dest_offsets &&
        !options.src_capacity)
        return call_library(staged, team, into, nullptr, nullptr);
    shmemx_algorithm_t ran = SHMEMX_ALGORITHM_AUTO;
    const int code = call_library(staged, team, into, &options, &ran);
    const bool could_run = x.kind == Kind::allreduce || ran == SHMEMX_ALGORITHM_LAMPORT || ran == SHMEMX_ALGORITHM_BULK;
    EXPECT(code != SHMEMX_SUCCESS || (automatic ? could_run : ran == options.algorithm),
           "%s: it says that algorithm %d ran", describe(x).c_str(), ran);
    return code;
}

void Exchanger::call(const Staged &staged, cudaStream_t into) const {
    REQUIRE(try_call(staged, into) == SHMEMX_SUCCESS, "%s: %s", describe(staged.exchange).c_str(), shmemx_last_error());
}

void Exchanger::check(const Staged &staged) {
    const std::pair<const char *, const Region *> regions[] = {
        {"dest", &staged.dest}, {"src", &staged.src}, {"the arrays", &staged.arrays}};
    for (const auto &[name, region] : regions) {
        if (!region->start)
            continue;
        const size_t bytes = region->after.size();
        if (copied + bytes > copies.bytes)
            compare_copies();
        CUDA_OK(cudaMemcpyAsync(copies.at(copied), region->start - guard, bytes, cudaMemcpyDeviceToDevice, stream));
        pending.push_back({describe(staged.exchange) + ": " + name, copied, region->after});
        copied += bytes;
    }
}

void Exchanger::check_untouched(Staged staged) {
    for (Region *region : {&staged.src, &staged.dest, &staged.arrays})
        region->after = region->before;
    check(staged);
    compare_copies();
}

void Exchanger::burst(const std::vector<Exchange> &exchanges) {
    reuse_buffers();
    std::vector<Staged> all;
    for (const Exchange &exchange : exchanges)
        fill(all.emplace_back(place(exchange)));
    for (const Staged &staged : all)
        call(staged, stream);
    for (const Staged &staged : all)
        check(staged);
}

void Exchanger::compare_copies() {
    Bytes found(copied + 1);
    CUDA_OK(cudaMemcpyAsync(found.data(), copies.at(), copied, cudaMemcpyDeviceToHost, stream));
    CUDA_OK(cudaStreamSynchronize(stream));
    for (const Copy &copy : pending) {
        const unsigned char *start = &found[copy.offset];
        if (std::memcmp(start, copy.expected.data(), copy.expected.size()) == 0)
            continue;
        const auto [should, is] = std::mismatch(copy.expected.begin(), copy.expected.end(), start);
        EXPECT(false, "%s: byte %td of %zu is 0x%02x, expected 0x%02x", copy.what.c_str(), is - start - guard_bytes,
               copy.expected.size() - 2 * guard, *is, *should);
    }
    pending.clear();
    copied = 0;
}

void Exchanger::finish() {
    CUDA_OK(cudaGetLastError());
    compare_copies();
    SHMEMX_OK(shmemx_team_status(team));
}

} // namespace test
