#include "api_script.h"
#include "reference.h"

#include <cstring>

namespace test {
namespace {

constexpr size_t spacing = 128; // the first of the script's holds its refusals

shmemx_dtype_t float_type(const ArrayCaller &caller) {
    return caller.number == Number::f16    ? SHMEMX_FLOAT16
           : caller.number == Number::bf16 ? SHMEMX_BFLOAT16
           : caller.size == 4              ? SHMEMX_FLOAT32
                                           : SHMEMX_FLOAT64;
}

size_t spaced_bytes(size_t elements, size_t size) { return (elements * size / spacing + 2) * spacing; }

} // namespace

std::vector<Step> steps_for(const ArrayCaller &caller, size_t nelems) {
    std::vector<Step> steps;
    const auto add = [&](Verb first, Verb last) {
        for (int verb = static_cast<int>(first); verb <= static_cast<int>(last); verb++) {
            steps.push_back({static_cast<Verb>(verb), nelems});
            if (first >= Verb::sum)
                steps.push_back({static_cast<Verb>(verb), nelems, true});
        }
    };
    if (caller.family == Family::bitwise)
        return add(Verb::bit_and, Verb::bit_xor), steps;
    add(Verb::put, Verb::get_nbi);
    if (caller.family != Family::mem) {
        steps.push_back({Verb::iput, nelems, false, false, 0, 0, 3, -2});
        steps.push_back({Verb::iget, nelems, false, false, 0, 0, -1, 2});
    }
    if (caller.family != Family::sized)
        add(Verb::broadcast, Verb::alltoall);
    if (caller.family == Family::typed) {
        add(Verb::sum, Verb::max);
        steps.push_back({Verb::p_of_g, 1});
    }
    return steps;
}

const ArrayCaller &caller_named(const char *name) {
    for (const auto *callers : {&kernel_callers(), &stream_callers()})
        for (const ArrayCaller &caller : *callers)
            if (!std::strcmp(caller.name, name))
                return caller;
    abandon(__FILE__, __LINE__, format("there is no caller named %s", name));
}

Script::Script(const ArrayCaller &caller, std::vector<Step> given, const Buffer &memory, shmem_team_t team)
    : caller(caller), steps(std::move(given)), memory(memory), team(team), rank(shmem_team_my_pe(team)),
      size(shmem_team_n_pes(team)) {
    size_t at = spacing;
    for (const Step &step : steps) {
        const bool gathers = step.verb == Verb::fcollect, exchanges = step.verb == Verb::alltoall;
        const size_t to = step.nelems * std::abs(step.dst) * (gathers || exchanges ? size : 1);
        const size_t from = step.nelems * std::abs(step.sst) * (step.scatter || exchanges ? size : 1);
        const size_t second = at + spacing + spaced_bytes(step.dest_shift + to, caller.size);
        Place place = {at, at + spacing + (step.dest_shift + (step.dst < 0 ? to : 0)) * caller.size,
                       second + (step.source_shift + (step.sst < 0 ? from : 0)) * caller.size,
                       second + spaced_bytes(step.source_shift + from, caller.size)};
        if (step.in_place)
            gathers ? place.source = place.dest : place.dest = place.source;
        places.push_back(place);
        at = place.end;
    }
    REQUIRE(at <= memory.bytes, "the script needs %zu bytes", at);
}

Bytes Script::initial(int of_rank) const {
    Bytes bytes = noise(places.back().end, scramble(seed, of_rank));
    std::fill_n(bytes.begin(), spacing, 0);
    for (size_t i = 0; i < steps.size() && caller.number >= Number::f16; i++)
        for (size_t at = places[i].source; steps[i].verb >= Verb::sum && at < places[i].end; at += caller.size) {
            const uint64_t value = draw(float_type(caller), scramble(seed, at), scramble(seed + of_rank, ~at));
            std::memcpy(&bytes[at], &value, caller.size);
        }
    return bytes;
}

uint64_t Script::reduced(Verb verb, const std::vector<Bytes> &before, size_t at) const {
    std::vector<uint64_t> values(before.size());
    for (size_t i = 0; i < values.size(); i++)
        std::memcpy(&values[i], &before[i][at], caller.size);
    const auto op = static_cast<shmemx_op_t>(static_cast<int>(verb) - static_cast<int>(Verb::sum));
    if (caller.number >= Number::f16)
        return reduce(float_type(caller), op, SHMEMX_ACCUMULATE_FP32, values, machines);
    const auto less = [&](uint64_t a, uint64_t b) {
        const size_t up = 64 - 8 * caller.size;
        return caller.number == Number::is_signed ? static_cast<int64_t>(a << up) < static_cast<int64_t>(b << up)
                                                  : a < b;
    };
    return std::accumulate(values.begin() + 1, values.end(), values[0], [&](uint64_t a, uint64_t b) {
        const uint64_t results[] = {a + b, a * b, std::min(a, b, less), std::max(a, b, less), a & b, a | b, a ^ b};
        return results[op];
    });
}

void Script::model(size_t index, const std::vector<Bytes> &before, Bytes &mine) const {
    const Step &step = steps[index];
    const Place &place = places[index];
    const size_t part = step.nelems * caller.size;
    const auto element = static_cast<ptrdiff_t>(caller.size);
    const bool gets = step.verb == Verb::get || step.verb == Verb::get_nbi || step.verb == Verb::iget;
    const int origin = step.verb == Verb::broadcast ? static_cast<int>(index % size)
                       : step.verb == Verb::p_of_g  ? rank
                                                    : (rank + (gets ? 1 : size - 1)) % size;
    if (step.verb <= Verb::broadcast) {
        for (ptrdiff_t i = 0; i < static_cast<ptrdiff_t>(step.nelems); i++)
            std::memcpy(&mine[place.dest] + i * step.dst * element,
                        &before[origin][place.source] + i * step.sst * element, caller.size);
    } else if (step.verb <= Verb::alltoall) {
        for (int from = 0; from < size; from++) {
            const size_t skipped = part * (step.verb == Verb::alltoall ? rank : step.in_place ? from : 0);
            std::memcpy(&mine[place.dest + from * part], &before[from][place.source + skipped], part);
        }
    } else {
        const size_t skipped = step.scatter ? part * rank : 0;
        for (size_t at = 0; at < part; at += caller.size) {
            const uint64_t result = reduced(step.verb, before, place.source + skipped + at);
            std::memcpy(&mine[place.dest + (step.in_place ? skipped : 0) + at], &result, caller.size);
        }
    }
    const uint64_t signal = 7;
    if (step.verb == Verb::put_signal || step.verb == Verb::put_signal_nbi)
        std::memcpy(&mine[place.signal], &signal, sizeof signal);
}

void Script::load(uint64_t new_seed) {
    seed = new_seed;
    memory.write(initial(rank));
    CUDA_OK(cudaStreamSynchronize(stream));
}

void Script::enqueue(cudaStream_t into, dim3 block) const {
    const int next = shmem_team_translate_pe(team, (rank + 1) % size, SHMEM_TEAM_WORLD);
    for (size_t i = 0; i < steps.size(); i++) {
        const Step &step = steps[i];
        const size_t own_part = step.in_place ? step.nelems * caller.size * rank : 0;
        const ArrayCall call = {step.verb,
                                step.scatter,
                                team,
                                memory.at(places[i].dest + (step.scatter ? own_part : 0)),
                                memory.at(places[i].source + (step.verb == Verb::fcollect ? own_part : 0)),
                                step.nelems,
                                step.dst,
                                step.sst,
                                memory.at<uint64_t>(places[i].signal),
                                step.verb == Verb::broadcast ? static_cast<int>(i % size) : next,
                                memory.at<int>()};
        SHMEMX_OK(caller.run(call, block, into));
    }
    CUDA_OK(cudaGetLastError());
}

void Script::check() const {
    std::vector<Bytes> before(size);
    for (int other = 0; other < size; other++)
        before[other] = initial(other);
    Bytes expected = before[rank], found(expected.size());
    CUDA_OK(cudaMemcpy(found.data(), memory.at(), found.size(), cudaMemcpyDeviceToHost));
    EXPECT(found[0] == 0, "%s: a collective returned non-zero", caller.name);
    for (size_t i = 0; i < steps.size(); i++) {
        model(i, before, expected);
        const auto slice = [&](const Bytes &all) { return Bytes(&all[places[i].signal], all.data() + places[i].end); };
        EXPECT_BYTES(slice(found), slice(expected), "%s, step %zu: verb %d of %zu elements%s%s", caller.name, i,
                     static_cast<int>(steps[i].verb), steps[i].nelems, steps[i].scatter ? ", scattered" : "",
                     steps[i].in_place ? ", in place" : "");
    }
}

void Script::run(dim3 block) {
    load(steps.size() + caller.size);
    settle();
    enqueue(stream, block);
    settle();
    check();
}

} // namespace test
