// A thread's accesses to global memory: checked as a GPU would, and each a chance for another thread to run.
#include "links.h"
#include "memory.h"
#include "store_buffer.h"

#include <cstring>

namespace shim {
namespace {

[[noreturn, gnu::noinline]] void refuse_address(const void *at, unsigned bytes) {
    if (address_of(at) % bytes != 0)
        fault(MISALIGNED_ADDRESS, "an access of " + std::to_string(bytes) + " bytes is misaligned by " +
                                      std::to_string(address_of(at) % bytes));
    if (!at)
        fault(ILLEGAL_ADDRESS, "an access through a null pointer");
    fault(INVALID_ADDRESS_SPACE, "an instruction for global memory was given local or shared memory");
}

inline bool is_in_global_space(const void *at) {
    const Thread &thread = *schedule.running;
    bool global = at && !thread.fiber->owns(at);
    for (const auto &[key, pieces] : thread.block->shared)
        global = global && address_of(at) - address_of(pieces.data()) >= pieces.size() * sizeof(SharedPiece);
    return global;
}

inline void check_address(const void *at, unsigned bytes) {
    if (!is_in_global_space(at) || (address_of(at) & (bytes - 1)) != 0)
        refuse_address(at, bytes);
}

void maybe_yield() {
    if (schedule.random.one_in(32))
        yield();
}

// Yields once in each pass of a loop that polls, however many words that reads.
void note_poll(const void *at) {
    Thread &thread = *schedule.running;
    const uint64_t bit = uint64_t{1} << (address_of(at) * 0x9e3779b97f4a7c15U >> 58);
    if (thread.polled & bit) {
        thread.polled = 0;
        yield();
    } else {
        maybe_yield();
    }
    thread.polled |= bit;
}

bool belongs_to_peer(const void *at) {
    static struct {
        uint64_t version;
        cu_address start;
        size_t bytes;
        bool imported;
    } last;
    if (last.version != regions_version || address_of(at) - last.start >= last.bytes) {
        const std::lock_guard<std::mutex> lock(memory_mutex);
        const Region *region = region_at(address_of(at));
        if (!region)
            return false;
        last = {regions_version, region->start, region->bytes, region->imported};
    }
    return last.imported;
}

uint64_t load(const void *at, unsigned bytes, Access access) {
    return counting() ? counted_load(at, bytes, access) : read(at, bytes);
}

void write(void *at, uint64_t value, unsigned bytes, Change change, Access access, bool in_vector) {
    static const bool weak = knobs().weak_memory;
    schedule.progressed = true;
    if (counting())
        counted_store(at, value, bytes, change, access, in_vector);
    else if (weak && (schedule.running->block->grid.kernel->delays_own_stores || belongs_to_peer(at)))
        write_late(at, value, bytes, change);
    else
        write_now(at, value, bytes, change);
}

template <class Word>
void check_atomic(const Word *at) {
    check_address(at, sizeof(Word));
    if (!knobs().native_atomics && belongs_to_peer(at))
        fault(ILLEGAL_ADDRESS, "an atomic on a peer's memory, over a link that has none");
}

template <class Word>
void begin_atomic(const Word *at) {
    commit_word(at);
    if (counting())
        count_atomic(at, sizeof(Word));
}

std::vector<cu_address> copies_of(const void *at) {
    check_address(at, 16);
    std::vector<cu_address> copies = multicast_copies(address_of(at));
    if (copies.empty())
        fault(ILLEGAL_ADDRESS, "a multimem access to an address that is not multicast memory bound on every GPU");
    return copies;
}

template <class Lane, class Widen, class Round>
Halves sum_lanes(const std::vector<Halves> &copies, Widen widen, Round round) {
    std::array<Lane, 16 / sizeof(Lane)> lanes{};
    std::array<float, 16 / sizeof(Lane)> sums{};
    sums.fill(-0.0F);
    for (const Halves &copy : copies) {
        std::memcpy(lanes.data(), &copy, sizeof copy);
        for (size_t i = 0; i < lanes.size(); i++)
            sums[i] += widen(lanes[i]);
    }
    for (size_t i = 0; i < lanes.size(); i++)
        lanes[i] = round(sums[i]);
    Halves result{};
    std::memcpy(&result, lanes.data(), sizeof result);
    return result;
}

float widen_bf16(uint16_t bits) {
    const uint32_t wide = uint32_t{bits} << 16;
    float value = 0;
    std::memcpy(&value, &wide, sizeof value);
    return value;
}

} // namespace

bool is_global(const void *at) { return is_in_global_space(at); }

uint64_t load_word(const void *from, unsigned bytes) {
    check_address(from, bytes);
    note_poll(from);
    return load(from, bytes, Access::strong);
}

Halves load_halves(const void *from, Access access) {
    check_address(from, 16);
    if (access == Access::strong)
        note_poll(from);
    else
        maybe_yield();
    return {load(from, 8, access), load(static_cast<const char *>(from) + 8, 8, access)};
}

void store_word(void *to, uint64_t value, unsigned bytes) {
    check_address(to, bytes);
    maybe_yield();
    write(to, value, bytes, Change::store, Access::strong, false);
}

void store_halves(void *to, Halves value, Access access) {
    check_address(to, 16);
    maybe_yield();
    write(to, value.low, 8, Change::store, access, true);
    write(static_cast<char *>(to) + 8, value.high, 8, Change::store, access, true);
}

void add(uint64_t *to, uint64_t value) {
    check_atomic(to);
    maybe_yield();
    write(to, value, 8, Change::add, Access::strong, false);
}

uint32_t count(uint32_t *at, uint32_t last) {
    check_atomic(at);
    maybe_yield();
    begin_atomic(at);
    if (counting())
        count_arrival_at_counter(at);
    uint32_t old = 0;
    while (
        !__atomic_compare_exchange_n(at, &old, old >= last ? 0 : old + 1, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
    }
    return old;
}

uint64_t exchange(uint64_t *at, uint64_t value) {
    check_atomic(at);
    note_poll(at);
    begin_atomic(at);
    return __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST);
}

uint64_t compare_swap(uint64_t *at, uint64_t expected, uint64_t value) {
    check_atomic(at);
    note_poll(at);
    begin_atomic(at);
    __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    return expected;
}

void fence(Scope scope) {
    release_stores(scope);
    if (counting())
        count_fence(scope);
    __atomic_thread_fence(__ATOMIC_ACQ_REL);
    maybe_yield();
}

Halves multicast_sum(const void *from, Summand summand) {
    std::vector<Halves> copies;
    for (const cu_address copy : copies_of(from))
        copies.push_back(load_halves(pointer(copy), Access::weak));
    if (counting())
        count_multicast_sum();
    // The switch chooses the order.
    std::swap(copies[0], copies[address_of(from) / 16 % copies.size()]);
    if (summand == Summand::f16)
        return sum_lanes<uint16_t>(copies, widen_f16, round_f16);
    if (summand == Summand::bf16)
        return sum_lanes<uint16_t>(copies, widen_bf16, round_bf16);
    const auto keep = [](float value) { return value; };
    return sum_lanes<float>(copies, keep, keep);
}

void multicast_store(void *to, Halves value) {
    for (const cu_address copy : copies_of(to))
        store_halves(pointer(copy), value, Access::weak);
    if (counting())
        count_multicast_store();
}

} // namespace shim
