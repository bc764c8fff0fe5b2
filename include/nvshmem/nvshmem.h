/* NVSHMEM's documented C interface, on isomem. docs/nvshmem.md lists what differs. */
#ifndef ISOMEM_NVSHMEM_H
#define ISOMEM_NVSHMEM_H

/* NVSHMEM programs count on these being included. */
#if defined __has_include && !defined __CUDACC_RTC__
#include <assert.h>
#include <stdio.h>
#if __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
#endif
#if __has_include(<cuda.h>) && defined CUDART_VERSION
#include <cuda.h>
#ifdef __cplusplus
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif
#endif
#ifdef __CUDACC__
#include <cooperative_groups.h>
#endif
#endif

#include "../shmemx.h"
#include "nvshmem_names.h"

typedef shmem_team_t nvshmem_team_t;
#define NVSHMEM_TEAM_INVALID SHMEM_TEAM_INVALID
#define NVSHMEM_TEAM_WORLD SHMEM_TEAM_WORLD
#define NVSHMEM_TEAM_SHARED SHMEM_TEAM_SHARED
#define NVSHMEMX_TEAM_NODE SHMEM_TEAM_SHARED

#define NVSHMEM_CMP_EQ SHMEM_CMP_EQ
#define NVSHMEM_CMP_NE SHMEM_CMP_NE
#define NVSHMEM_CMP_GT SHMEM_CMP_GT
#define NVSHMEM_CMP_LE SHMEM_CMP_LE
#define NVSHMEM_CMP_LT SHMEM_CMP_LT
#define NVSHMEM_CMP_GE SHMEM_CMP_GE
#define NVSHMEM_SIGNAL_SET SHMEM_SIGNAL_SET
#define NVSHMEM_SIGNAL_ADD SHMEM_SIGNAL_ADD

/* The release of NVSHMEM whose interface this is. Programs test it for the calls that they may use. */
#define NVSHMEM_VENDOR_MAJOR_VERSION 3
#define NVSHMEM_VENDOR_MINOR_VERSION 4
#define NVSHMEM_VENDOR_PATCH_VERSION 5
#define NVSHMEM_VENDOR_VERSION                                                                                         \
    (NVSHMEM_VENDOR_MAJOR_VERSION * 10000 + NVSHMEM_VENDOR_MINOR_VERSION * 100 + NVSHMEM_VENDOR_PATCH_VERSION)

#ifndef __CUDACC_RTC__
#include "nvshmem_library.h"
#include <stdlib.h>

#define NVSHMEM_MAJOR_VERSION SHMEM_MAJOR_VERSION
#define NVSHMEM_MINOR_VERSION SHMEM_MINOR_VERSION
#define NVSHMEM_MAX_NAME_LEN SHMEM_MAX_NAME_LEN
#define NVSHMEM_VENDOR_STRING SHMEM_VENDOR_STRING

#define NVSHMEM_THREAD_SINGLE SHMEM_THREAD_SINGLE
#define NVSHMEM_THREAD_FUNNELED SHMEM_THREAD_FUNNELED
#define NVSHMEM_THREAD_SERIALIZED SHMEM_THREAD_SERIALIZED
#define NVSHMEM_THREAD_MULTIPLE SHMEM_THREAD_MULTIPLE

typedef uint64_t nvshmemx_team_uniqueid_t;

/* It begins as a shmem_team_config_t does. */
typedef struct {
    int num_contexts;
    nvshmemx_team_uniqueid_t uniqueid;
} nvshmem_team_config_t;

/* clang-format off */
#define NVSHMEM_TEAM_CONFIG_INITIALIZER {0, 0}
/* clang-format on */
#define NVSHMEM_TEAM_NUM_CONTEXTS SHMEM_TEAM_NUM_CONTEXTS
#define NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS SHMEM_TEAM_NUM_CONTEXTS
#define NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID 2L

/* A split needs no id. */
static inline int nvshmem_team_split_strided(nvshmem_team_t parent_team, int start, int stride, int size,
                                             const nvshmem_team_config_t *config, long config_mask,
                                             nvshmem_team_t *new_team) {
    return shmem_team_split_strided(parent_team, start, stride, size, (const shmem_team_config_t *)config,
                                    config_mask & ~NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID, new_team);
}

static inline int nvshmem_team_split_2d(nvshmem_team_t parent_team, int xrange,
                                        const nvshmem_team_config_t *xaxis_config, long xaxis_mask,
                                        nvshmem_team_t *xaxis_team, const nvshmem_team_config_t *yaxis_config,
                                        long yaxis_mask, nvshmem_team_t *yaxis_team) {
    return shmem_team_split_2d(parent_team, xrange, (const shmem_team_config_t *)xaxis_config,
                               xaxis_mask & ~NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID, xaxis_team,
                               (const shmem_team_config_t *)yaxis_config,
                               yaxis_mask & ~NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID, yaxis_team);
}

static inline int isomem_nvshmem_masked_config(nvshmem_team_t team, long config_mask, nvshmem_team_config_t *config) {
    return shmem_team_get_config(team, config_mask & ~NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID, (shmem_team_config_t *)config);
}

/* NVSHMEM's manual has a mask before the config, and its header has none. */
#define isomem_nvshmem_whole_config(team, config) isomem_nvshmem_masked_config(team, NVSHMEM_TEAM_NUM_CONTEXTS, config)
#define ISOMEM_NVSHMEM_FOURTH(first, second, third, fourth, ...) fourth
#define nvshmem_team_get_config(...)                                                                                   \
    ISOMEM_NVSHMEM_FOURTH(__VA_ARGS__, isomem_nvshmem_masked_config, isomem_nvshmem_whole_config, )(__VA_ARGS__)

/* A failure ends the process, with its message. */
static inline void nvshmem_init(void) {
    if (shmemx_internal_nvshmem_init(__func__, NULL, NULL, 0, 0))
        exit(EXIT_FAILURE);
}

static inline int nvshmem_init_thread(int requested, int *provided) {
    (void)requested; /* the highest level is always given */
    if (provided)
        *provided = NVSHMEM_THREAD_MULTIPLE;
    return shmemx_internal_nvshmem_init(__func__, NULL, NULL, 0, 0);
}

static inline void *isomem_nvshmem_allocated(void *address, int wanted) {
    if (!address && wanted)
        (void)shmemx_internal_nvshmem_report(SHMEMX_ERROR_OUT_OF_MEMORY);
    return address;
}

/* On the GPU heap. The first attaches the GPU, if nothing has. */
static inline void *nvshmem_malloc(size_t size) { return isomem_nvshmem_allocated(shmemx_gpu_malloc(size), size != 0); }

static inline void *nvshmem_calloc(size_t count, size_t size) {
    return isomem_nvshmem_allocated(shmemx_gpu_calloc(count, size), count && size);
}

static inline void *nvshmem_align(size_t alignment, size_t size) {
    return isomem_nvshmem_allocated(shmemx_gpu_align(alignment, size), size != 0);
}
#endif

/* The rest are calls that kernels have as they are, and that on the host must do more than isomem's of the same name,
 * which are for host memory. There each runs its on-stream form, and waits for it. */
#if defined __CUDACC_RTC__
#define ISOMEM_NVSHMEM_DUAL static __device__ __forceinline__
#elif defined __CUDACC__
#define ISOMEM_NVSHMEM_DUAL static __host__ __device__ __forceinline__
#else
#define ISOMEM_NVSHMEM_DUAL static inline
#endif

#ifdef ISOMEM_DEVICE_PASS
#define ISOMEM_NVSHMEM_EITHER(in_kernel, on_host) in_kernel
#else
#define ISOMEM_NVSHMEM_EITHER(in_kernel, on_host) on_host
#endif

#define ISOMEM_NVSHMEM_BLOCKING(name, team, waits_for_pes, ...)                                                        \
    shmemx_internal_nvshmem_complete(                                                                                  \
        __func__, shmemx_##name##_on_stream(__VA_ARGS__, shmemx_internal_nvshmem_stream(waits_for_pes)), team,         \
        waits_for_pes)

/* clang-format off */
#define ISOMEM_NVSHMEM_STRIDED(name, T) \
    ISOMEM_NVSHMEM_DUAL void nvshmem_##name(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, \
                                            int pe) { \
        ISOMEM_NVSHMEM_EITHER(shmem_##name(dest, source, dst, sst, nelems, pe), \
            (void)ISOMEM_NVSHMEM_BLOCKING(name, SHMEM_TEAM_WORLD, 0, dest, source, dst, sst, nelems, pe)); \
    }

#define ISOMEM_NVSHMEM_COLLECTIVE(name, T) \
    ISOMEM_NVSHMEM_DUAL int nvshmem_##name(nvshmem_team_t team, T *dest, const T *source, size_t nelems) { \
        return ISOMEM_NVSHMEM_EITHER(shmem_##name(team, dest, source, nelems), \
                                     ISOMEM_NVSHMEM_BLOCKING(name, team, 1, team, dest, source, nelems)); \
    }

#define ISOMEM_NVSHMEM_MOVES(fcollect, alltoall, broadcast, T) \
    ISOMEM_NVSHMEM_COLLECTIVE(fcollect, T) ISOMEM_NVSHMEM_COLLECTIVE(alltoall, T) \
    ISOMEM_NVSHMEM_DUAL int nvshmem_##broadcast(nvshmem_team_t team, T *dest, const T *source, size_t nelems, \
                                                int PE_root) { \
        return ISOMEM_NVSHMEM_EITHER(shmem_##broadcast(team, dest, source, nelems, PE_root), \
                                     ISOMEM_NVSHMEM_BLOCKING(broadcast, team, 1, team, dest, source, nelems, PE_root)); \
    }

#define ISOMEM_NVSHMEM_REDUCTION(name, T) \
    ISOMEM_NVSHMEM_COLLECTIVE(name##_reduce, T) ISOMEM_NVSHMEM_COLLECTIVE(name##_reducescatter, T)

#define ISOMEM_NVSHMEM_TYPED(name, T) \
    ISOMEM_NVSHMEM_STRIDED(name##_iput, T) ISOMEM_NVSHMEM_STRIDED(name##_iget, T) \
    ISOMEM_NVSHMEM_MOVES(name##_fcollect, name##_alltoall, name##_broadcast, T) \
    ISOMEM_NVSHMEM_REDUCTION(name##_sum, T) ISOMEM_NVSHMEM_REDUCTION(name##_prod, T) \
    ISOMEM_NVSHMEM_REDUCTION(name##_min, T) ISOMEM_NVSHMEM_REDUCTION(name##_max, T)
#define ISOMEM_NVSHMEM_SIZED(bits) ISOMEM_NVSHMEM_STRIDED(iput##bits, void) ISOMEM_NVSHMEM_STRIDED(iget##bits, void)
#define ISOMEM_NVSHMEM_BITWISE(name, T) \
    ISOMEM_NVSHMEM_REDUCTION(name##_and, T) ISOMEM_NVSHMEM_REDUCTION(name##_or, T) \
    ISOMEM_NVSHMEM_REDUCTION(name##_xor, T)

ISOMEM_RMA_TYPES(ISOMEM_NVSHMEM_TYPED)
ISOMEM_NVSHMEM_TYPED(half, struct __half)
ISOMEM_NVSHMEM_TYPED(bfloat16, struct __nv_bfloat16)
ISOMEM_RMA_SIZES(ISOMEM_NVSHMEM_SIZED)
ISOMEM_BITWISE_REDUCE_TYPES(ISOMEM_NVSHMEM_BITWISE)
ISOMEM_NVSHMEM_MOVES(fcollectmem, alltoallmem, broadcastmem, void)
/* clang-format on */

ISOMEM_NVSHMEM_DUAL uint64_t nvshmem_signal_fetch(const uint64_t *sig_addr) {
    return ISOMEM_NVSHMEM_EITHER(shmem_signal_fetch(sig_addr), shmem_uint64_g(sig_addr, shmem_my_pe()));
}

ISOMEM_NVSHMEM_DUAL void nvshmem_barrier_all(void) {
    ISOMEM_NVSHMEM_EITHER((void)0, shmemx_internal_nvshmem_attach_if_chosen(__func__));
    shmem_barrier_all();
}

ISOMEM_NVSHMEM_DUAL void nvshmem_sync_all(void) {
    ISOMEM_NVSHMEM_EITHER((void)0, shmemx_internal_nvshmem_attach_if_chosen(__func__));
    shmem_sync_all();
}

ISOMEM_NVSHMEM_DUAL int nvshmem_sync(nvshmem_team_t team) { return shmem_team_sync(team); }

ISOMEM_NVSHMEM_DUAL int nvshmem_barrier(nvshmem_team_t team) {
    ISOMEM_NVSHMEM_EITHER((void)0, shmem_quiet());
    return shmem_team_sync(team);
}

#include "nvshmemx.h"

#endif
