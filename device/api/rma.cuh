// Puts and gets. The remote address is in the GPU heap, or any global memory if the PE is the caller's own. The local
// one may be global, shared or local memory. Ordering: on return a put's source may be reused and a get's data is
// there. A put is delivered after shmem_quiet, a
//   barrier or, within a machine, the end of the kernel; the data of a put with a signal is delivered before its
//   signal.
#ifndef ISOMEM_DEVICE_API_RMA_CUH
#define ISOMEM_DEVICE_API_RMA_CUH

#include "../rma/put_get.cuh"
#include "linkage.cuh"

#define ISOMEM_DEFINE_TRANSFERS(AT, put, get, nbi, T, size)                                                            \
    AT(void, put##nbi, (T * dest, const T *source, size_t nelems, int pe),                                             \
       isomem_transfer<isomem_to_peer>(group, __func__, dest, source, nelems, size, pe))                               \
    AT(void, get##nbi, (T * dest, const T *source, size_t nelems, int pe),                                             \
       isomem_transfer<isomem_from_peer>(group, __func__, dest, source, nelems, size, pe))                             \
    AT(void, put##_signal##nbi,                                                                                        \
       (T * dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe),            \
       isomem_transfer<isomem_to_peer, true>(group, __func__, dest, source, nelems, size, pe,                          \
                                             {sig_addr, signal, sig_op}))

#define ISOMEM_DEFINE_CONTIGUOUS(AT, put, get, T, size)                                                                \
    ISOMEM_DEFINE_TRANSFERS(AT, put, get, , T, size) ISOMEM_DEFINE_TRANSFERS(AT, put, get, _nbi, T, size)

#define ISOMEM_DEFINE_STRIDED(AT, name, Way, T, size)                                                                  \
    AT(void, name, (T * dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe),                   \
       isomem_require_gpu();                                                                                           \
       isomem_transfer_strided<Way>(group, __func__, dest, source, dst, sst, nelems, size, pe))

#define ISOMEM_DEFINE_RMA(AT, prefix, suffix, T, size)                                                                 \
    ISOMEM_DEFINE_CONTIGUOUS(AT, prefix##put##suffix, prefix##get##suffix, T, size)                                    \
    ISOMEM_DEFINE_STRIDED(AT, prefix##iput##suffix, isomem_to_peer, T, size)                                           \
    ISOMEM_DEFINE_STRIDED(AT, prefix##iget##suffix, isomem_from_peer, T, size)

// clang-format off
#define ISOMEM_DEFINE_TYPED_RMA(name, T)                                                                               \
    ISOMEM_DEFINE_RMA(ISOMEM_AT_EVERY_SCOPE, name##_, , T, sizeof(T))                                                  \
    extern "C" {                                                                                                       \
    ISOMEM_DUAL void shmem_##name##_p(T *dest, T value, int pe) ISOMEM_BODY(isomem_p(__func__, dest, value, pe))       \
    ISOMEM_DUAL T shmem_##name##_g(const T *source, int pe) ISOMEM_BODY(return isomem_g(__func__, source, pe))         \
    }
// clang-format on

#define ISOMEM_DEFINE_HALF_RMA(name, T, dtype)                                                                         \
    ISOMEM_DEFINE_RMA(ISOMEM_AT_DEVICE_SCOPES, name##_, , T, 2)                                                        \
    ISOMEM_DEVICE_ONLY void shmem_##name##_p(T *dest, ISOMEM_ONCE_USED(T) value, int pe) {                             \
        isomem_p(__func__, dest, value, pe);                                                                           \
    }                                                                                                                  \
    ISOMEM_DEVICE_ONLY ISOMEM_ONCE_USED(T) shmem_##name##_g(const T *source, int pe) {                                 \
        return isomem_g<ISOMEM_ONCE_USED(T)>(__func__, source, pe);                                                    \
    }

#define ISOMEM_DEFINE_SIZED_RMA(bits) ISOMEM_DEFINE_RMA(ISOMEM_AT_EVERY_SCOPE, , bits, void, bits / 8)

ISOMEM_DEFINE_CONTIGUOUS(ISOMEM_AT_EVERY_SCOPE, putmem, getmem, void, 1)
ISOMEM_RMA_TYPES(ISOMEM_DEFINE_TYPED_RMA)
ISOMEM_HALF_TYPES(ISOMEM_DEFINE_HALF_RMA)
ISOMEM_RMA_SIZES(ISOMEM_DEFINE_SIZED_RMA)

// Each sets or adds to a signal word. It is not ordered after earlier puts without shmem_fence.
// clang-format off
extern "C" {
ISOMEM_DUAL void shmemx_signal_op(uint64_t *sig_addr, uint64_t signal, int sig_op, int pe)
    ISOMEM_BODY(isomem_signal(__func__, sig_addr, signal, sig_op, pe))
ISOMEM_DUAL void shmem_signal_set(uint64_t *sig_addr, uint64_t signal, int pe)
    ISOMEM_BODY(isomem_signal(__func__, sig_addr, signal, SHMEM_SIGNAL_SET, pe))
ISOMEM_DUAL void shmem_signal_add(uint64_t *sig_addr, uint64_t signal, int pe)
    ISOMEM_BODY(isomem_signal(__func__, sig_addr, signal, SHMEM_SIGNAL_ADD, pe))
}
// clang-format on

#endif
