// Waits and tests on a value in this PE's GPU heap.
// Ordering: once one succeeds, the caller sees what the writer had put before its signal, fence or quiet.
#ifndef ISOMEM_DEVICE_API_WAIT_CUH
#define ISOMEM_DEVICE_API_WAIT_CUH

#include "../rma/wait.cuh"
#include "linkage.cuh"

// clang-format off
#define ISOMEM_WATCH(quantity, wait, T, vector, operands, operand, indices) \
    (isomem_require_gpu(), \
     isomem_watch_set(__func__, isomem_quantity::quantity, wait, vector, \
                      {ivars, nelems, status, operands, (uint64_t)(operand), cmp, sizeof(T), ISOMEM_IS_SIGNED(T)}, \
                      indices))

#define ISOMEM_DEFINE_SELECTING(prefix, suffix, wait, T, parameter, vector, operands, operand) \
    ISOMEM_DUAL size_t prefix##_any##suffix(T *ivars, size_t nelems, const int *status, int cmp, parameter) \
        ISOMEM_BODY(return ISOMEM_WATCH(any, wait, T, vector, operands, operand, nullptr)) \
    ISOMEM_DUAL size_t prefix##_some##suffix(T *ivars, size_t nelems, size_t *indices, const int *status, int cmp, \
                                             parameter) \
        ISOMEM_BODY(return ISOMEM_WATCH(some, wait, T, vector, operands, operand, indices))

#define ISOMEM_DEFINE_SET_WAITS(name, suffix, T, parameter, vector, operands, operand) \
    ISOMEM_DUAL void shmem_##name##_wait_until_all##suffix(T *ivars, size_t nelems, const int *status, int cmp, \
                                                           parameter) \
        ISOMEM_BODY(ISOMEM_WATCH(all, true, T, vector, operands, operand, nullptr)) \
    ISOMEM_DUAL int shmem_##name##_test_all##suffix(T *ivars, size_t nelems, const int *status, int cmp, parameter) \
        ISOMEM_BODY(return (int)ISOMEM_WATCH(all, false, T, vector, operands, operand, nullptr)) \
    ISOMEM_DEFINE_SELECTING(shmem_##name##_wait_until, suffix, true, T, parameter, vector, operands, operand) \
    ISOMEM_DEFINE_SELECTING(shmem_##name##_test, suffix, false, T, parameter, vector, operands, operand)

#define ISOMEM_DEFINE_WAITS(name, T) \
    ISOMEM_DUAL void shmem_##name##_wait_until(T *ivar, int cmp, T cmp_value) \
        ISOMEM_BODY(isomem_wait_until(__func__, "ivar", ivar, cmp, cmp_value)) \
    ISOMEM_DUAL int shmem_##name##_test(T *ivar, int cmp, T cmp_value) \
        ISOMEM_BODY(return isomem_test(__func__, ivar, cmp, cmp_value)) \
    ISOMEM_DEFINE_SET_WAITS(name, , T, T cmp_value, false, nullptr, cmp_value) \
    ISOMEM_DEFINE_SET_WAITS(name, _vector, T, const T *cmp_values, true, cmp_values, 0)

extern "C" {
ISOMEM_WAIT_TYPES(ISOMEM_DEFINE_WAITS)

ISOMEM_DUAL uint64_t shmem_signal_wait_until(uint64_t *sig_addr, int cmp, uint64_t cmp_value)
    ISOMEM_BODY(return isomem_wait_until(__func__, "sig_addr", sig_addr, cmp, cmp_value))
ISOMEM_DUAL uint64_t shmem_signal_fetch(const uint64_t *sig_addr)
    ISOMEM_BODY(return isomem_signal_fetch(__func__, sig_addr))
}
// clang-format on

#endif
