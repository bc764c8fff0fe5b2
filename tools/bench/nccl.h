/* The part of NCCL that --compare needs, found at run time. */
#pragma once
#include "bench.h"

struct bench_nccl_id {
    char bytes[128];
};

/* X(name, required, parameters). Each returns 0 or an error. */
#define BENCH_NCCL_CALLS(X)                                                                                            \
    X(ncclGetVersion, true, (int *version))                                                                            \
    X(ncclGetUniqueId, true, (struct bench_nccl_id * id))                                                              \
    X(ncclCommInitRank, true, (void **communicator, int ranks, struct bench_nccl_id id, int rank))                     \
    X(ncclCommDestroy, true, (void *communicator))                                                                     \
    X(ncclMemAlloc, false, (void **buffer, size_t bytes))                                                              \
    X(ncclMemFree, false, (void *buffer))                                                                              \
    X(ncclCommWindowRegister, false, (void *communicator, void *buffer, size_t bytes, void **window, int flags))       \
    X(ncclCommWindowDeregister, false, (void *communicator, void *window))                                             \
    X(ncclGroupStart, true, (void))                                                                                    \
    X(ncclGroupEnd, true, (void))                                                                                      \
    X(ncclSend, true, (const void *src, size_t count, int dtype, int to, void *communicator, cudaStream_t stream))     \
    X(ncclRecv, true, (void *dest, size_t count, int dtype, int from, void *communicator, cudaStream_t stream))        \
    X(ncclAllGather, true,                                                                                             \
      (const void *src, void *dest, size_t count, int dtype, void *communicator, cudaStream_t stream))                 \
    X(ncclAlltoAll, false,                                                                                             \
      (const void *src, void *dest, size_t count, int dtype, void *communicator, cudaStream_t stream))                 \
    X(ncclBroadcast, true,                                                                                             \
      (const void *src, void *dest, size_t count, int dtype, int root, void *communicator, cudaStream_t stream))       \
    X(ncclReduce, true,                                                                                                \
      (const void *src, void *dest, size_t count, int dtype, int op, int root, void *communicator,                     \
       cudaStream_t stream))                                                                                           \
    X(ncclReduceScatter, true,                                                                                         \
      (const void *src, void *dest, size_t count, int dtype, int op, void *communicator, cudaStream_t stream))         \
    X(ncclAllReduce, true,                                                                                             \
      (const void *src, void *dest, size_t count, int dtype, int op, void *communicator, cudaStream_t stream))

struct bench_nccl {
#define BENCH_NCCL_FIELD(name, required, parameters) int(*name) parameters;
    BENCH_NCCL_CALLS(BENCH_NCCL_FIELD)
#undef BENCH_NCCL_FIELD
    const char *(*ncclGetErrorString)(int error);
    void *communicator;
    char name[64];  /* such as "NCCL 2.32.3" */
    bool is_isomem; /* the library is our own libnccl.so.2 */
};

extern struct bench_nccl bench_nccl;

/* Returns null, or why NCCL cannot be used. */
const char *bench_nccl_load(const struct bench_device *device, enum bench_peer peer);

/* Collective. Makes the communicator. */
void bench_nccl_connect(void);

/* Collective. A new id, which PE 0 makes. */
struct bench_nccl_id bench_nccl_share_id(void);

/* Collective. Memory of the kind on which NCCL is fastest, which lasts until bench_nccl_close. */
void *bench_nccl_allocate(size_t bytes);
void bench_nccl_close(void);

int bench_nccl_dtype(shmemx_dtype_t dtype);
int bench_nccl_op(shmemx_op_t op);
void bench_nccl_check(const char *call, int result);
#define BENCH_NCCL_CALL(name, ...) bench_nccl_check(#name, bench_nccl.name(__VA_ARGS__))
