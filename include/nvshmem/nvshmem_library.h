/* For the use of nvshmem.h and nvshmemx.h alone. */
#ifndef ISOMEM_NVSHMEM_LIBRARY_H
#define ISOMEM_NVSHMEM_LIBRARY_H

#include "../shmem/gpu.h"
#include "../shmem/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ISOMEM_UNIQUE_ID_BYTES 128

/* shmemx_init_attr, with a unique id in place of the attributes if `id` is not null. The GPU is attached at once if
 * every PE has chosen its own, and otherwise by a later call. */
ISOMEM_EXPORT int shmemx_internal_nvshmem_init(const char *call, void *mpi_comm, const void *id, int rank, int nranks);
ISOMEM_EXPORT int shmemx_internal_nvshmem_make_id(void *id);
ISOMEM_EXPORT int shmemx_internal_nvshmem_make_team_id(uint64_t *id);
ISOMEM_EXPORT int shmemx_internal_nvshmem_team_init(shmem_team_t *team, uint64_t id, int num_contexts, int npes,
                                                    int rank);

/* 0 before start-up, 1 after it, and 2 once the GPU is attached. */
ISOMEM_EXPORT int shmemx_internal_nvshmem_stage(void);

/* Collective over the world. Attaches the GPU if every PE has chosen its own by now. A failure ends the job. */
ISOMEM_EXPORT void shmemx_internal_nvshmem_attach_if_chosen(const char *call);

/* NVSHMEM programs never ask shmemx_last_error(), so this prints it if `code` is an error. Returns `code`. */
ISOMEM_EXPORT int shmemx_internal_nvshmem_report(int code);
ISOMEM_EXPORT int shmemx_internal_nvshmem_refuse(const char *call, const char *problem);

/* The stream for a blocking call on the host, and its end once the call has given `code`. */
ISOMEM_EXPORT cudaStream_t shmemx_internal_nvshmem_stream(int waits_for_pes);
ISOMEM_EXPORT int shmemx_internal_nvshmem_complete(const char *call, int code, shmem_team_t team, int waits_for_pes);

ISOMEM_EXPORT int shmemx_internal_nvshmem_register(void *address, size_t bytes);
ISOMEM_EXPORT int shmemx_internal_nvshmem_unregister(void *address, int all);
ISOMEM_EXPORT void *shmemx_internal_nvshmem_register_symmetric(void *address, size_t bytes);
ISOMEM_EXPORT void *shmemx_internal_nvshmem_multicast(shmem_team_t team, const void *address);

#ifdef __cplusplus
}
#endif
#endif
