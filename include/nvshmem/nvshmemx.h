/* NVSHMEM's documented extensions, on isomem. The _warp, _block and _on_stream calls are in nvshmem_names.h. */
#ifndef ISOMEM_NVSHMEMX_H
#define ISOMEM_NVSHMEMX_H

#include "nvshmem.h"

#ifdef ISOMEM_DEVICE_PASS
ISOMEM_DEVICE void *isomem_nvshmem_multicast(nvshmem_team_t team, const void *ptr) {
    const int pes = shmem_team_n_pes(team);
    if (pes <= 0 || pes != isomem_state.world.size || !isomem_in_heap(ptr, 0))
        return nullptr;
    const int64_t window = isomem_state.world.counters->multicast;
    return window ? (void *)isomem_displace(ptr, window) : nullptr;
}
#endif

/* Null unless the team has all PEs, and the memory has a multicast address. NVSHMEM too gives null where it has none.
 */
ISOMEM_NVSHMEM_DUAL void *nvshmemx_mc_ptr(nvshmem_team_t team, const void *ptr) {
    return ISOMEM_NVSHMEM_EITHER(isomem_nvshmem_multicast(team, ptr), shmemx_internal_nvshmem_multicast(team, ptr));
}

ISOMEM_NVSHMEM_DUAL void nvshmemx_vendor_get_version_info(int *major, int *minor, int *patch) {
    *major = NVSHMEM_VENDOR_MAJOR_VERSION;
    *minor = NVSHMEM_VENDOR_MINOR_VERSION;
    *patch = NVSHMEM_VENDOR_PATCH_VERSION;
}

/* A call may also return one of isomem's other codes. */
#define NVSHMEMX_SUCCESS SHMEMX_SUCCESS
#define NVSHMEMX_ERROR_INVALID_VALUE SHMEMX_ERROR_INVALID_ARGUMENT
#define NVSHMEMX_ERROR_OUT_OF_MEMORY SHMEMX_ERROR_OUT_OF_MEMORY
#define NVSHMEMX_ERROR_NOT_SUPPORTED SHMEMX_ERROR_UNSUPPORTED
#define NVSHMEMX_ERROR_SYMMETRY SHMEMX_ERROR_MISMATCH
#define NVSHMEMX_ERROR_GPU_NOT_SELECTED SHMEMX_ERROR_NO_GPU
#define NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED SHMEMX_ERROR_CUDA
#define NVSHMEMX_ERROR_INTERNAL SHMEMX_ERROR_SYSTEM

#ifndef __CUDACC_RTC__

/* Takes printf's arguments. */
#define NVSHMEMI_ERROR_PRINT(...)                                                                                      \
    ((void)fprintf(stderr, "%s:%d: error: ", __FILE__, __LINE__), (void)fprintf(stderr, __VA_ARGS__),                  \
     (void)fputc('\n', stderr))

#define NVSHMEMX_INIT_WITH_MPI_COMM 2u
#define NVSHMEMX_INIT_WITH_SHMEM 4u /* isomem is the OpenSHMEM library too */
#define NVSHMEMX_INIT_WITH_UNIQUEID 8u

enum {
    NVSHMEM_STATUS_NOT_INITIALIZED,
    NVSHMEM_STATUS_IS_BOOTSTRAPPED,
    NVSHMEM_STATUS_IS_INITIALIZED,
    NVSHMEM_STATUS_LIMITED_MPG, /* these three are never returned */
    NVSHMEM_STATUS_FULL_MPG,
    NVSHMEM_STATUS_INVALID
};

/* It holds the secret that admits a process to the job. */
typedef struct {
    char bytes[ISOMEM_UNIQUE_ID_BYTES];
} nvshmemx_uniqueid_t;

/* Only what the flags ask for is read, since older programs use no initializer. The library never sees this struct. */
typedef struct {
    void *mpi_comm; /* points to an MPI_Comm */
    const nvshmemx_uniqueid_t *id;
    int rank, nranks;
} nvshmemx_init_attr_t;

/* clang-format off */
#define NVSHMEMX_UNIQUEID_INITIALIZER {{0}}
#define NVSHMEMX_INIT_ATTR_INITIALIZER {NULL, NULL, 0, 0}
/* clang-format on */

/* One of the job's PEs calls it, and gives the id to the others by any means. An id starts one job. */
static inline int nvshmemx_get_uniqueid(nvshmemx_uniqueid_t *id) { return shmemx_internal_nvshmem_make_id(id); }

/* The id is read by nvshmemx_init_attr, and must last until then. */
static inline int nvshmemx_set_attr_uniqueid_args(const int myrank, const int nranks, const nvshmemx_uniqueid_t *id,
                                                  nvshmemx_init_attr_t *attr) {
    if (!id || !attr)
        return shmemx_internal_nvshmem_refuse(__func__, id ? "attr is null" : "the unique id is null");
    attr->id = id;
    attr->rank = myrank;
    attr->nranks = nranks;
    return NVSHMEMX_SUCCESS;
}

static inline int nvshmemx_set_attr_mpi_comm_args(void *mpi_comm, nvshmemx_init_attr_t *attr) {
    if (!attr)
        return shmemx_internal_nvshmem_refuse(__func__, "attr is null");
    attr->mpi_comm = mpi_comm;
    return NVSHMEMX_SUCCESS;
}

static inline int nvshmemx_init_attr(unsigned int flags, nvshmemx_init_attr_t *attr) {
    if (flags == 0 || flags == NVSHMEMX_INIT_WITH_SHMEM)
        return shmemx_internal_nvshmem_init(__func__, NULL, NULL, 0, 0);
    if (flags == NVSHMEMX_INIT_WITH_MPI_COMM)
        return attr && attr->mpi_comm ? shmemx_internal_nvshmem_init(__func__, attr->mpi_comm, NULL, 0, 0)
                                      : shmemx_internal_nvshmem_refuse(__func__, "attr or attr->mpi_comm is null");
    if (flags == NVSHMEMX_INIT_WITH_UNIQUEID)
        return attr && attr->id
                   ? shmemx_internal_nvshmem_init(__func__, NULL, attr->id, attr->rank, attr->nranks)
                   : shmemx_internal_nvshmem_refuse(__func__, "attr has no id; call nvshmemx_set_attr_uniqueid_args");
    return shmemx_internal_nvshmem_refuse(__func__, "flags must be 0 or one of the NVSHMEMX_INIT_WITH_ constants");
}

#define nvshmemx_hostlib_init_attr nvshmemx_init_attr
#define nvshmemx_hostlib_finalize shmem_finalize

/* Any PE calls it, and gives the id to the team's members by any means. An id makes one team. */
static inline int nvshmemx_team_get_uniqueid(nvshmemx_team_uniqueid_t *uniqueid) {
    return shmemx_internal_nvshmem_make_team_id(uniqueid);
}

/* Only the members call it. */
static inline int nvshmemx_team_init(nvshmem_team_t *team, nvshmem_team_config_t *config, long config_mask, int npes,
                                     int pe_idx_in_team) {
    if (team)
        *team = NVSHMEM_TEAM_INVALID;
    if (!team || !config || !(config_mask & NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID))
        return shmemx_internal_nvshmem_refuse(__func__, team && config
                                                            ? "config_mask lacks NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID"
                                                            : "team or config is null");
    return shmemx_internal_nvshmem_team_init(team, config->uniqueid,
                                             config_mask & NVSHMEM_TEAM_NUM_CONTEXTS ? config->num_contexts : 0, npes,
                                             pe_idx_in_team);
}

static inline int nvshmemx_init_status(void) { return shmemx_internal_nvshmem_stage(); }

static inline int isomem_nvshmem_attach(void) { return shmemx_internal_nvshmem_report(shmemx_gpu_init()); }

static inline int nvshmemx_barrier_all_on_stream(cudaStream_t stream) {
    const int code = isomem_nvshmem_attach();
    return code ? code : shmemx_barrier_all_on_stream(stream);
}

static inline int nvshmemx_sync_all_on_stream(cudaStream_t stream) {
    const int code = isomem_nvshmem_attach();
    return code ? code : shmemx_sync_all_on_stream(stream);
}

static inline int nvshmemx_cumodule_init(CUmodule module) {
    return shmemx_internal_nvshmem_report(shmemx_cumodule_init(module));
}

/* The library keeps nothing of a module. */
static inline int nvshmemx_cumodule_finalize(CUmodule module) {
    (void)module;
    return NVSHMEMX_SUCCESS;
}

static inline int nvshmemx_culibrary_init(CUlibrary library) {
    return shmemx_internal_nvshmem_report(shmemx_culibrary_init(library));
}

static inline int nvshmemx_culibrary_finalize(CUlibrary library) {
    (void)library;
    return NVSHMEMX_SUCCESS;
}

/* Pins host memory, so that the GPU can reach it. Device memory needs nothing. */
static inline int nvshmemx_buffer_register(void *addr, size_t length) {
    return shmemx_internal_nvshmem_register(addr, length);
}
static inline int nvshmemx_buffer_unregister(void *addr) { return shmemx_internal_nvshmem_unregister(addr, 0); }
static inline void nvshmemx_buffer_unregister_all(void) { (void)shmemx_internal_nvshmem_unregister(NULL, 1); }

/* Every PE calls it, each with a whole mapping of the same size, of memory that cuMemCreate has made with a POSIX file
 * descriptor as its handle type. Gives a symmetric address of that memory, or null. */
static inline void *nvshmemx_buffer_register_symmetric(void *user_buffer, size_t size, int flags) {
    (void)flags; /* NVSHMEM defines none */
    return shmemx_internal_nvshmem_register_symmetric(user_buffer, size);
}

static inline int nvshmemx_buffer_unregister_symmetric(void *mmap_ptr, size_t size) {
    (void)size;
    return shmemx_internal_nvshmem_report(shmemx_team_deregister(NVSHMEM_TEAM_WORLD, mmap_ptr));
}

#ifdef ISOMEM_SHMEM_LAUNCH_H /* CUDA's runtime header is there */
static inline int nvshmemx_collective_launch(const void *func, dim3 gridDims, dim3 blockDims, void **args,
                                             size_t sharedMem, cudaStream_t stream) {
    const int code = isomem_nvshmem_attach();
    return code ? code
                : shmemx_internal_nvshmem_report(
                      shmemx_collective_launch(func, gridDims, blockDims, args, sharedMem, stream));
}

static inline int nvshmemx_collective_launch_query_gridsize(const void *func, dim3 blockDims, void **args,
                                                            size_t sharedMem, int *gridsize) {
    return shmemx_internal_nvshmem_report(
        shmemx_collective_launch_query_gridsize(func, blockDims, args, sharedMem, gridsize));
}
#endif

#endif
#endif
