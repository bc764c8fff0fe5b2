/* The GPU and its symmetric heap. Include <shmemx.h>. */
#ifndef ISOMEM_SHMEM_GPU_H
#define ISOMEM_SHMEM_GPU_H

#include "extension_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* CUDA's own definitions, repeated so that its headers are not needed. */
typedef struct CUstream_st *cudaStream_t;
typedef struct CUmod_st *CUmodule;
typedef struct CUlib_st *CUlibrary;

/* Attaches the GPU: maps the heap, reserves scratch and loads the kernels. Every PE calls it, and every PE gets the
 * same code. A second call does nothing. */
ISOMEM_EXPORT int shmemx_gpu_init(void);

/* The CUDA ordinal that this PE uses, or would use if it attached now; -1 where there is no GPU. Not collective. */
ISOMEM_EXPORT int shmemx_gpu_device(void);

/* Symmetric GPU memory, aligned to at least 256 bytes. Every PE calls with the same arguments, and the first call
 * attaches the GPU. Zero bytes or a failure give null on every PE. Release it with shmem_free, which first waits for
 * this PE's GPU work. */
ISOMEM_EXPORT void *shmemx_gpu_malloc(size_t bytes);
ISOMEM_EXPORT void *shmemx_gpu_calloc(size_t count, size_t size);
ISOMEM_EXPORT void *shmemx_gpu_align(size_t alignment, size_t bytes);

/* Memory that is symmetric among a team alone. The team's PEs call this and shmem_free; destroying the team releases
 * what is left. The GPU must be attached. */
ISOMEM_EXPORT void *shmemx_team_gpu_malloc(shmem_team_t team, size_t bytes);

/* Attaches the GPU to a team that stands alone, unless it is attached. Its PEs call it, and all get the same code. */
ISOMEM_EXPORT int shmemx_team_gpu_init(shmem_team_t team);

/* Waits for this PE's GPU calls on the team, and gives the team's status. If any of them was captured, it waits for all
 * of this PE's GPU work. Not collective. Another thread may abort the team meanwhile. */
ISOMEM_EXPORT int shmemx_team_synchronize(shmem_team_t team);

/* Gives the memory of a team's scratch back to the GPU, and takes it again. The team's PEs call each; a second suspend
 * or resume does nothing. The first waits for this PE's calls on the team. In between, GPU calls on the team are
 * refused, and graphs that hold some must not be launched. They are good again afterwards. Not for the predefined
 * teams. */
ISOMEM_EXPORT int shmemx_team_suspend(shmem_team_t team);
ISOMEM_EXPORT int shmemx_team_resume(shmem_team_t team);

/* Ordinary memory of the current GPU, which shmemx_team_register accepts. Neither is collective, or needs init. No work
 * may be using memory that is freed. */
ISOMEM_EXPORT int shmemx_shareable_malloc(void **buffer, size_t bytes);
ISOMEM_EXPORT int shmemx_shareable_free(void *buffer);

/* Gives a second address for each PE's buffer, which is symmetric among the team. Its PEs call it, with buffers at the
 * same place in allocations of the same size, and all get the same code. SHMEMX_ERROR_UNSUPPORTED means that the
 * buffers can only be used as they are. One kernel must not write through one address and read through the other. */
ISOMEM_EXPORT int shmemx_team_register(shmem_team_t team, void *buffer, size_t bytes, void **symmetric);

/* Not collective. No call of this PE may be using that address. Destroying the team does it too. */
ISOMEM_EXPORT int shmemx_team_deregister(shmem_team_t team, void *symmetric);

/* Sets or adds to a signal word in either heap: SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD. Kernels can call it too. */
ISOMEM_EXPORT void shmemx_signal_op(uint64_t *sig_addr, uint64_t signal, int sig_op, int pe);

/* Lets a module built at run time, as by NVRTC, make device calls until shmem_finalize. The GPU must be attached. */
ISOMEM_EXPORT int shmemx_cumodule_init(CUmodule module);
ISOMEM_EXPORT int shmemx_culibrary_init(CUlibrary library);

#ifdef __cplusplus
}
#endif
#endif
