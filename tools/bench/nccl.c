#include "nccl.h"
#include <dlfcn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW_SYMMETRIC = 1, WINDOW_ALIGNMENT = 4096, SEVERAL_RANKS_PER_GPU_SINCE = 23000, MAX_BUFFERS = 8 };

struct bench_nccl bench_nccl;

static const struct bench_device *gpu;
static bool with_windows;
static struct { void *memory, *window; } buffers[MAX_BUFFERS];
static size_t buffer_count;

void bench_nccl_check(const char *call, int result) {
    if (result)
        bench_fail("%s: %s; NCCL_DEBUG=WARN tells more", call, bench_nccl.ncclGetErrorString(result));
}

static bool find(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address;
}

static __attribute__((format(printf, 1, 2))) const char *describe(const char *format, ...) {
    static char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return text;
}

static void set_default(const char *name, const char *value) {
    if (setenv(name, value, 0))
        bench_fail("cannot set %s", name);
}

/* NCCL's defaults assume a GPU per rank. These make it run, and run fastest, on a shared one. */
static void prepare_for_shared_gpu(void) {
    set_default("NCCL_MULTI_RANK_GPU_ENABLE", "1");
    set_default("NCCL_NVLS_ENABLE", "0");
    if (gpu->sharers == shmem_n_pes())
        set_default("NCCL_SOCKET_IFNAME", "lo");
    if (with_windows)
        return;
    char blocks[16];
    const int share = gpu->sharers < 128 ? 128 / gpu->sharers : 1;
    snprintf(blocks, sizeof blocks, "%d", share < gpu->sm_count ? share : gpu->sm_count);
    set_default("NCCL_MAX_CTAS", blocks);
    /* Waiting block clusters can hang once a rank's share is small. */
    set_default("NCCL_CGA_CLUSTER_SIZE", gpu->sharers > 4 ? "0" : "4");
}

struct bench_nccl_id bench_nccl_share_id(void) {
    struct bench_nccl_id id = {{0}};
    if (shmem_my_pe() == 0)
        BENCH_NCCL_CALL(ncclGetUniqueId, &id);
    bench_combine(&id, sizeof id, SHMEMX_UINT8, SHMEMX_MAX);
    return id;
}

const char *bench_nccl_load(const struct bench_device *device, enum bench_peer peer) {
    gpu = device;
    with_windows = peer == BENCH_NCCL_WINDOWS;
    if (gpu->sharers > 1)
        prepare_for_shared_gpu();

    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return describe("%s; put NCCL's folder on LD_LIBRARY_PATH", dlerror());
    bench_nccl.is_isomem = dlsym(library, "shmemx_team_create"); /* which looks in the libraries that it needs too */
#define FIND(name, required, parameters)                                                                               \
    if (!find(library, #name, &bench_nccl.name) && (required))                                                         \
        return "libnccl.so.2 has no " #name;
    BENCH_NCCL_CALLS(FIND)
    FIND(ncclGetErrorString, true, )

    int version = 0;
    BENCH_NCCL_CALL(ncclGetVersion, &version);
    snprintf(bench_nccl.name, sizeof bench_nccl.name, "NCCL %d.%d.%d%s", version / 10000, version / 100 % 100,
             version % 100, with_windows ? " with windows" : "");
    if (gpu->sharers > 1 && version < SEVERAL_RANKS_PER_GPU_SINCE)
        return describe("%d PEs share a GPU, which needs NCCL 2.30 or later; found %s", gpu->sharers, bench_nccl.name);
    return with_windows && !bench_nccl.ncclCommWindowRegister ? "nccl-windows needs NCCL 2.27 or later" : NULL;
}

void bench_nccl_connect(void) {
    BENCH_NCCL_CALL(ncclCommInitRank, &bench_nccl.communicator, shmem_n_pes(), bench_nccl_share_id(), shmem_my_pe());
}

void *bench_nccl_allocate(size_t bytes) {
    if (buffer_count == MAX_BUFFERS)
        bench_fail("an operation may have %d NCCL buffers at most", MAX_BUFFERS);
    void *memory = NULL;
    bytes += -bytes % WINDOW_ALIGNMENT;
    if (bench_nccl.ncclMemAlloc)
        BENCH_NCCL_CALL(ncclMemAlloc, &memory, bytes);
    else
        memory = gpu->allocate(bytes, BENCH_ORDINARY);
    if (with_windows)
        BENCH_NCCL_CALL(ncclCommWindowRegister, bench_nccl.communicator, memory, bytes, &buffers[buffer_count].window,
                        WINDOW_SYMMETRIC);
    buffers[buffer_count++].memory = memory;
    return memory;
}

void bench_nccl_close(void) {
    gpu->wait();
    shmem_barrier_all();
    for (size_t i = 0; i < buffer_count; i++)
        if (buffers[i].window)
            BENCH_NCCL_CALL(ncclCommWindowDeregister, bench_nccl.communicator, buffers[i].window);
    BENCH_NCCL_CALL(ncclCommDestroy, bench_nccl.communicator);
    for (size_t i = 0; i < buffer_count; i++) {
        if (bench_nccl.ncclMemAlloc)
            BENCH_NCCL_CALL(ncclMemFree, buffers[i].memory);
        else
            gpu->release(buffers[i].memory, BENCH_ORDINARY);
    }
    buffer_count = 0;
}

int bench_nccl_dtype(shmemx_dtype_t dtype) {
    static const int codes[] = {
        [SHMEMX_INT8] = 0,    [SHMEMX_UINT8] = 1,    [SHMEMX_INT32] = 2,        [SHMEMX_UINT32] = 3,
        [SHMEMX_INT64] = 4,   [SHMEMX_UINT64] = 5,   [SHMEMX_FLOAT16] = 6,      [SHMEMX_FLOAT32] = 7,
        [SHMEMX_FLOAT64] = 8, [SHMEMX_BFLOAT16] = 9, [SHMEMX_FLOAT8_E4M3] = 10, [SHMEMX_FLOAT8_E5M2] = 11,
    };
    return (size_t)dtype < sizeof codes / sizeof *codes ? codes[dtype] : -1; /* which NCCL refuses */
}

int bench_nccl_op(shmemx_op_t op) {
    static const int codes[] = {
        [SHMEMX_SUM] = 0, [SHMEMX_PROD] = 1, [SHMEMX_MAX] = 2, [SHMEMX_MIN] = 3, [SHMEMX_AVG] = 4};
    return codes[op];
}
