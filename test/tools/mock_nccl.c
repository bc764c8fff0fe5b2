/* Stands in for libnccl.so.2, over isomem. It holds isomem-bench to NCCL's documented codes and start-up order. */
#include <shmemx.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_ARGUMENT = 4, MAX_MESSAGES = 16 };
/* What each communicator holds, for the benchmark to find. */
enum { GPU_BYTES = 2 << 20, HOST_BYTES = 16 << 20 };

struct unique_id {
    char bytes[128];
};

static const struct unique_id the_id = {"made on rank 0"};
static int live_windows;
static const shmemx_dtype_t dtypes[] = {
    SHMEMX_INT8,    SHMEMX_UINT8,   SHMEMX_INT32,   SHMEMX_UINT32,   SHMEMX_INT64,       SHMEMX_UINT64,
    SHMEMX_FLOAT16, SHMEMX_FLOAT32, SHMEMX_FLOAT64, SHMEMX_BFLOAT16, SHMEMX_FLOAT8_E4M3, SHMEMX_FLOAT8_E5M2,
};
static const shmemx_op_t ops[] = {SHMEMX_SUM, SHMEMX_PROD, SHMEMX_MAX, SHMEMX_MIN, SHMEMX_AVG};

/* The benchmark's own communicator, and the one whose making it times. */
static struct communicator { void *gpu_memory, *host_memory; } communicators[2];

static struct {
    shmemx_message_t sends[MAX_MESSAGES], receives[MAX_MESSAGES];
    size_t send_count, receive_count;
    cudaStream_t stream;
    int is_open;
} group;

static int is_live(const struct communicator *communicator) {
    return (communicator == communicators || communicator == communicators + 1) && communicator->host_memory;
}

static size_t bytes_of(size_t count, int dtype) { return count * shmemx_dtype_size(dtypes[dtype]); }

#define FORWARD(communicator, call) (!is_live(communicator) || (call) ? INVALID_ARGUMENT : 0)

ISOMEM_EXPORT int ncclGetVersion(int *version) {
    *version = 23203;
    return 0;
}

ISOMEM_EXPORT const char *ncclGetErrorString(int error) { return error ? "invalid argument" : "no error"; }

ISOMEM_EXPORT int ncclGetUniqueId(struct unique_id *id) {
    *id = the_id;
    return shmem_my_pe() == 0 ? 0 : INVALID_ARGUMENT;
}

ISOMEM_EXPORT int ncclCommInitRank(void **communicator, int ranks, struct unique_id id, int rank) {
    const char *shared = getenv("NCCL_MULTI_RANK_GPU_ENABLE");
    fprintf(stderr, "mock NCCL: shared GPU %s\n", shared ? shared : "unset");
    const char *fault = getenv("NCCL_FAULT"); /* on the last rank */
    while (fault && strcmp(fault, "hang") == 0 && rank == ranks - 1)
        pause();
    if (fault && strcmp(fault, "error") == 0 && rank == ranks - 1)
        return INVALID_ARGUMENT;
    struct communicator *made = &communicators[is_live(communicators)];
    if (is_live(made) || shmemx_shareable_malloc(&made->gpu_memory, GPU_BYTES) ||
        !(made->host_memory = malloc(HOST_BYTES)))
        return INVALID_ARGUMENT;
    memset(made->host_memory, 1, HOST_BYTES);
    *communicator = made;
    return ranks == shmem_n_pes() && rank == shmem_my_pe() && !memcmp(&id, &the_id, sizeof id) ? 0 : INVALID_ARGUMENT;
}

ISOMEM_EXPORT int ncclCommDestroy(struct communicator *communicator) {
    if (!is_live(communicator) || live_windows || shmemx_shareable_free(communicator->gpu_memory))
        return INVALID_ARGUMENT;
    free(communicator->host_memory);
    communicator->host_memory = NULL;
    return 0;
}

ISOMEM_EXPORT int ncclCommWindowRegister(void *communicator, void *buffer, size_t bytes, void **window, int flags) {
    *window = buffer;
    live_windows++;
    return is_live(communicator) && bytes % 4096 == 0 && flags == 1 ? 0 : INVALID_ARGUMENT;
}

ISOMEM_EXPORT int ncclCommWindowDeregister(void *communicator, void *window) {
    live_windows--;
    return is_live(communicator) && window ? 0 : INVALID_ARGUMENT;
}

ISOMEM_EXPORT int ncclAllReduce(const void *src, void *dest, size_t count, int dtype, int op, void *communicator,
                                cudaStream_t stream) {
    return FORWARD(communicator, shmemx_allreduce(SHMEM_TEAM_WORLD, dest, src, count, dtypes[dtype], ops[op], stream));
}

ISOMEM_EXPORT int ncclAllGather(const void *src, void *dest, size_t count, int dtype, void *communicator,
                                cudaStream_t stream) {
    return FORWARD(communicator, shmemx_allgather(SHMEM_TEAM_WORLD, dest, src, bytes_of(count, dtype), stream));
}

ISOMEM_EXPORT int ncclReduceScatter(const void *src, void *dest, size_t count, int dtype, int op, void *communicator,
                                    cudaStream_t stream) {
    return FORWARD(communicator,
                   shmemx_reduce_scatter(SHMEM_TEAM_WORLD, dest, src, count, dtypes[dtype], ops[op], stream));
}

ISOMEM_EXPORT int ncclBroadcast(const void *src, void *dest, size_t count, int dtype, int root, void *communicator,
                                cudaStream_t stream) {
    return FORWARD(communicator, shmemx_broadcast(SHMEM_TEAM_WORLD, dest, src, bytes_of(count, dtype), root, stream));
}

ISOMEM_EXPORT int ncclReduce(const void *src, void *dest, size_t count, int dtype, int op, int root, void *communicator,
                             cudaStream_t stream) {
    return FORWARD(communicator,
                   shmemx_reduce(SHMEM_TEAM_WORLD, dest, src, count, dtypes[dtype], ops[op], root, stream));
}

ISOMEM_EXPORT int ncclGroupStart(void) {
    group.send_count = group.receive_count = 0;
    return group.is_open++ ? INVALID_ARGUMENT : 0;
}

/* Outside a group, PEs that all send first would hang in NCCL. */
static int add_message(shmemx_message_t *messages, size_t *count, shmemx_message_t message, cudaStream_t stream) {
    if (!group.is_open || *count == MAX_MESSAGES)
        return INVALID_ARGUMENT;
    messages[(*count)++] = message;
    group.stream = stream;
    return 0;
}

ISOMEM_EXPORT int ncclSend(const void *src, size_t count, int dtype, int peer, void *communicator,
                           cudaStream_t stream) {
    const shmemx_message_t message = {(void *)src, bytes_of(count, dtype), peer};
    return FORWARD(communicator, add_message(group.sends, &group.send_count, message, stream));
}

ISOMEM_EXPORT int ncclRecv(void *dest, size_t count, int dtype, int peer, void *communicator, cudaStream_t stream) {
    const shmemx_message_t message = {dest, bytes_of(count, dtype), peer};
    return FORWARD(communicator, add_message(group.receives, &group.receive_count, message, stream));
}

ISOMEM_EXPORT int ncclGroupEnd(void) {
    if (!group.is_open--)
        return INVALID_ARGUMENT;
    if (!group.send_count && !group.receive_count)
        return 0;
    return FORWARD(communicators, shmemx_exchange(SHMEM_TEAM_WORLD, group.sends, group.send_count, group.receives,
                                                  group.receive_count, group.stream));
}

ISOMEM_EXPORT int ncclAlltoAll(const void *src, void *dest, size_t count, int dtype, void *communicator,
                               cudaStream_t stream) {
    const size_t bytes = bytes_of(count, dtype);
    int result = ncclGroupStart();
    for (int peer = 0; peer < shmem_n_pes() && !result; peer++)
        result = ncclSend((const char *)src + (size_t)peer * bytes, count, dtype, peer, communicator, stream) |
                 ncclRecv((char *)dest + (size_t)peer * bytes, count, dtype, peer, communicator, stream);
    return result ? result : ncclGroupEnd();
}
