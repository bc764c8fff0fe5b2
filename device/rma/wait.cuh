// Waiting for a value in this PE's heap. A wait or test that succeeds acquires what the writer had released.
#ifndef ISOMEM_DEVICE_RMA_WAIT_CUH
#define ISOMEM_DEVICE_RMA_WAIT_CUH

#include "condition.cuh"
#include "element.cuh"

template <class T>
ISOMEM_DEVICE T isomem_acquire(const T *address) {
    typedef typename isomem_word<sizeof(T)>::type Word;
    return isomem_bit_cast<T>(isomem_load_acquire_sys((const Word *)address));
}

template <class To>
ISOMEM_DEVICE bool isomem_check_comparison(To to, int comparison) {
    return isomem_check(comparison >= SHMEM_CMP_EQ && comparison <= SHMEM_CMP_GE, ISOMEM_FAULT_COMPARISON, to, "cmp",
                        (uint64_t)comparison);
}

template <class To>
ISOMEM_DEVICE bool isomem_check_wait(To to, const char *argument, const void *address, size_t size, int comparison) {
    return isomem_check_symmetric(to, argument, address, size, size) && isomem_check_comparison(to, comparison);
}

ISOMEM_DEVICE_COLD void isomem_explain_wait(const char *call, const char *argument, const void *address, uint32_t size,
                                            int comparison) {
    isomem_complaint complaint = {};
    isomem_check_wait(&complaint, argument, address, size, comparison);
    complaint.report(isomem_state.world, call);
}

ISOMEM_DEVICE bool isomem_accept_wait(const char *call, const char *argument, const void *address, uint32_t size,
                                      int comparison) {
    if (__builtin_expect(isomem_check_wait(isomem_quick(), argument, address, size, comparison), 1))
        return true;
    isomem_require_gpu();
    isomem_explain_wait(call, argument, address, size, comparison);
    return false;
}

ISOMEM_DEVICE_COLD void isomem_give_up_wait(int fault, const char *call, const void *address, int comparison,
                                            uint64_t operand, uint64_t seen) {
    isomem_report_wait(isomem_state.world, fault, call, address, comparison, operand, seen);
}

// Returns the last value seen.
template <class T>
ISOMEM_DEVICE T isomem_wait_until(const char *call, const char *argument, const T *address, int comparison, T operand) {
    if (!isomem_accept_wait(call, argument, address, sizeof(T), comparison))
        return 0;
    typedef typename isomem_word<sizeof(T)>::type Word;
    T seen = 0;
    const auto holds = [&](Word word) { return isomem_compare(seen = isomem_bit_cast<T>(word), comparison, operand); };
    for (isomem_deadline deadline = {};;) {
        if (__builtin_expect(isomem_comes_soon((const Word *)address, holds), 1))
            return seen;
        if (const int fault = isomem_check_deadline(isomem_state.world, deadline)) {
            isomem_give_up_wait(fault, call, address, comparison, (uint64_t)operand, (uint64_t)seen);
            return seen;
        }
    }
}

template <class T>
ISOMEM_DEVICE int isomem_test(const char *call, const T *address, int comparison, T operand) {
    return isomem_accept_wait(call, "ivar", address, sizeof(T), comparison) &&
           isomem_compare(isomem_acquire(address), comparison, operand);
}

ISOMEM_DEVICE uint64_t isomem_signal_fetch(const char *call, const uint64_t *signal) {
    return isomem_accept_wait(call, "sig_addr", signal, sizeof *signal, SHMEM_CMP_EQ) ? isomem_acquire(signal) : 0;
}

enum class isomem_quantity { all, any, some };

// What the call of that quantity returns. `vector` says that the caller was to give an operand for each element.
ISOMEM_DEVICE_COLD size_t isomem_watch_set(const char *call, isomem_quantity quantity, bool wait, bool vector,
                                           isomem_condition given, size_t *indices) {
    const isomem_condition &set = isomem_in_memory(given);
    const size_t none = quantity == isomem_quantity::any ? ~(size_t)0 : 0;
    const bool some = quantity == isomem_quantity::some;
    isomem_complaint complaint = {}, *to = &complaint;
    if (!isomem_check_comparison(to, set.comparison) || !isomem_check_count(to, set.nelems, set.size) ||
        (set.nelems && !(isomem_check_symmetric(to, "ivars", set.ivars, set.nelems * set.size, set.size) &&
                         isomem_check_aligned(to, "status", set.status, sizeof(int)) &&
                         (!vector || isomem_check_local(to, "cmp_values", set.operands, set.size)) &&
                         (!some || isomem_check_local(to, "indices", indices, sizeof(size_t))))))
        return complaint.report(isomem_state.world, call), none;
    if (quantity == isomem_quantity::all)
        return isomem_all_hold(isomem_state.world, call, set, wait);
    // A kernel has nowhere to keep a cursor. Starting at random passes no element over for ever.
    const uint64_t random = isomem_clock_ns() * 0x9e3779b97f4a7c15u >> 40;
    const size_t start = some ? 0 : random * (set.nelems < 1u << 24 ? set.nelems : 1u << 24) >> 24;
    size_t index = none;
    const size_t found = isomem_find_satisfied(isomem_state.world, call, set, wait, start, some ? indices : &index,
                                               some ? set.nelems : 1);
    return some ? found : index;
}

#endif
