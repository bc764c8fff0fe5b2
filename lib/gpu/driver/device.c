#include "device.h"

#include "bootstrap/placement.h"
#include "core/error.h"
#include "core/job.h"
#include <dlfcn.h>
#include <string.h>

enum { MAX_VISIBLE_GPUS = 64, OLDEST_MAJOR = 8 };

struct isomem_gpu_device isomem_device;

int isomem_require_gpu(const struct isomem_job *job, const char *call) {
    if (atomic_load(&job->attached))
        return SHMEMX_SUCCESS;
    return isomem_fail(SHMEMX_ERROR_NOT_INITIALIZED, call, "the GPU is not attached; call %s on every PE first",
                       job->alone ? "shmemx_team_gpu_init" : "shmemx_gpu_init or shmemx_gpu_malloc");
}

bool isomem_has_chosen_gpu(const char *call) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    cu_context current = NULL;
    if (!driver)
        return false;
    /* Before cuInit this fails, and starts nothing. */
    int (*get_current)(cu_context *) = NULL;
    *(void **)&get_current = dlsym(driver, "cuCtxGetCurrent");
    const bool chosen = get_current && get_current(&current) == CU_OK && current && !isomem_driver_open(call);
    (void)dlclose(driver);
    return chosen;
}

int isomem_gpu_attribute(int which, int ordinal) {
    int value = 0;
    return isomem_cuda.cuDeviceGetAttribute(&value, which, ordinal) == CU_OK ? value : 0;
}

/* Sets *current to the program's context, if it has one. */
static int choose(const char *call, int *ordinal, cu_context *current) {
    int code = isomem_driver_open(call), count = 0;
    if (code || (code = ISOMEM_CUDA(call, cuCtxGetCurrent, current)))
        return code;
    if (*current)
        return ISOMEM_CUDA(call, cuCtxGetDevice, ordinal);
    code = ISOMEM_CUDA(call, cuDeviceGetCount, &count);
    count = count < MAX_VISIBLE_GPUS ? count : MAX_VISIBLE_GPUS;
    char ids[MAX_VISIBLE_GPUS][32];
    const char *bus_ids[MAX_VISIBLE_GPUS];
    for (int i = 0; i < count && !code; i++) {
        code = ISOMEM_CUDA(call, cuDeviceGetPCIBusId, ids[i], sizeof ids[i], i);
        bus_ids[i] = ids[i];
    }
    if (!code)
        *ordinal = isomem_job.initialized ? isomem_placement_choose_gpu(bus_ids, count) : 0;
    return code;
}

bool isomem_name_chosen_gpu(const char *call, char *bus_id, int bytes) {
    int ordinal = isomem_device.ordinal;
    return (isomem_device.context || (isomem_has_chosen_gpu(call) && isomem_cuda.cuCtxGetDevice(&ordinal) == CU_OK)) &&
           isomem_cuda.cuDeviceGetPCIBusId(bus_id, bytes, ordinal) == CU_OK;
}

int shmemx_gpu_device(void) {
    int ordinal = isomem_device.ordinal;
    cu_context current = NULL;
    return isomem_device.context || !choose(__func__, &ordinal, &current) ? ordinal : -1;
}

int isomem_device_open(const char *call) {
    struct isomem_gpu_device *device = &isomem_device;
    cu_context current = NULL, primary = NULL;
    int major = 0, code = choose(call, &device->ordinal, &current);
    if (code || (code = ISOMEM_CUDA(call, cuDeviceGetAttribute, &major, CU_ATTRIBUTE_MAJOR, device->ordinal)))
        return code;
    if (major < OLDEST_MAJOR)
        return isomem_fail(SHMEMX_ERROR_UNSUPPORTED, call, "GPU %d has compute capability %d.x; 8.0 or later is needed",
                           device->ordinal, major);
    if (!current) {
        if ((code = ISOMEM_CUDA(call, cuDevicePrimaryCtxRetain, &primary, device->ordinal)))
            return code;
        /* The reference is never dropped: CUDA's runtime adopts this context, and the program's memory lives in it. */
        if ((code = ISOMEM_CUDA(call, cuCtxSetCurrent, primary)))
            return code;
    }
    device->sync_domains = isomem_gpu_attribute(CU_ATTRIBUTE_SYNC_DOMAINS, device->ordinal) > 1;
    device->context = current ? current : primary;
    if ((code = ISOMEM_CUDA(call, cuCtxGetId, device->context, &device->context_id)))
        return code;
    return ISOMEM_CUDA(call, cuStreamCreate, &device->stream, CU_STREAM_FLAG_NON_BLOCKING);
}

int isomem_device_check_choice(const char *call) {
    cu_context current = NULL;
    int ordinal = 0, code = ISOMEM_CUDA(call, cuCtxGetCurrent, &current);
    if (code || !current)
        return code ? code : ISOMEM_CUDA(call, cuCtxSetCurrent, isomem_device.context);
    if ((code = ISOMEM_CUDA(call, cuCtxGetDevice, &ordinal)) || ordinal == isomem_device.ordinal)
        return code;
    return isomem_fail(
        SHMEMX_ERROR_UNSUPPORTED, call,
        "GPU %d is current, but this process has teams on GPU %d, and can use only one; start a process for each GPU",
        ordinal, isomem_device.ordinal);
}

void isomem_device_close(void) {
    if (isomem_device.stream)
        isomem_cuda.cuStreamDestroy(isomem_device.stream);
    memset(&isomem_device, 0, sizeof isomem_device);
}

/* A failure here shows again, with a message, in the driver call that follows. */
cu_context isomem_device_enter(void) {
    cu_context previous = NULL;
    isomem_cuda.cuCtxGetCurrent(&previous);
    if (previous != isomem_device.context)
        isomem_cuda.cuCtxSetCurrent(isomem_device.context);
    return previous;
}

void isomem_device_leave(cu_context previous) {
    if (previous != isomem_device.context)
        isomem_cuda.cuCtxSetCurrent(previous);
}

int isomem_device_copy(const char *call, void *to, const void *from, size_t bytes) {
    const int code = ISOMEM_CUDA(call, cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, bytes, isomem_device.stream);
    return code ? code : ISOMEM_CUDA(call, cuStreamSynchronize, isomem_device.stream);
}

int isomem_device_zero(const char *call, void *to, size_t bytes) {
    const int code = ISOMEM_CUDA(call, cuMemsetD8Async, (uintptr_t)to, 0, bytes, isomem_device.stream);
    return code ? code : ISOMEM_CUDA(call, cuStreamSynchronize, isomem_device.stream);
}

int isomem_pinned_allocate(const char *call, size_t bytes, struct isomem_pinned *pinned) {
    void *memory = NULL;
    cu_address address = 0;
    int code = ISOMEM_CUDA(call, cuMemHostAlloc, &memory, bytes, CU_HOST_PORTABLE | CU_HOST_DEVICE_MAP);
    if (!code)
        code = ISOMEM_CUDA(call, cuMemHostGetDevicePointer, &address, memory, 0);
    *pinned = (struct isomem_pinned){memory, isomem_pointer(address)};
    return code;
}

void isomem_pinned_free(struct isomem_pinned *pinned) {
    if (pinned->host)
        isomem_cuda.cuMemFreeHost(pinned->host);
    *pinned = (struct isomem_pinned){0};
}
