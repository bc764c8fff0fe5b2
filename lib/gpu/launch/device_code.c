/* Each source file with device calls has its own copy of the device state. This keeps them filled in. */
#include "device_code.h"
#include "core/error.h"
#include "gpu/driver/device.h"
#include <pthread.h>
#include <stdlib.h>

/* The runtime's errors for a file with no code for this GPU. Such a file can launch nothing, so it needs no state. */
enum {
    RUNTIME_INVALID_SYMBOL = 13,
    RUNTIME_INVALID_FUNCTION = 98,
    RUNTIME_NO_IMAGE = 209,
    RUNTIME_SYMBOL_NOT_FOUND = 500
};

struct file {
    shmemx_internal_upload_t upload;
    int abi_version;
    struct file *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct file *files;
static struct isomem_device_state current;

static int check_version(const char *call, int abi_version) {
    if (abi_version == ISOMEM_ABI_VERSION)
        return SHMEMX_SUCCESS;
    return isomem_fail(SHMEMX_ERROR_VERSION, call,
                       "device code was built with isomem headers of ABI version %d, and the library has version %d; "
                       "rebuild it with this library's headers",
                       abi_version, ISOMEM_ABI_VERSION);
}

static int upload(const char *call, const struct file *file) {
    const int error = file->upload(&current);
    if (!error || error == RUNTIME_INVALID_SYMBOL || error == RUNTIME_INVALID_FUNCTION || error == RUNTIME_NO_IMAGE ||
        error == RUNTIME_SYMBOL_NOT_FOUND)
        return SHMEMX_SUCCESS;
    return isomem_fail(SHMEMX_ERROR_CUDA, call, "cudaMemcpyToSymbol failed with error %d on the program's device code",
                       error);
}

/* A copy from pageable memory may still be under way when it returns, and the program's streams need not wait for it.
 */
static int finish_uploads(const char *call) { return ISOMEM_CUDA(call, cuStreamSynchronize, NULL); }

void shmemx_internal_register(int abi_version, shmemx_internal_upload_t function) {
    const char *call = "loading device code";
    struct file *file = malloc(sizeof *file);
    if (!file)
        isomem_fatal(call, "out of memory");
    pthread_mutex_lock(&lock);
    *file = (struct file){function, abi_version, files};
    files = file;
    int code = SHMEMX_SUCCESS;
    if (current.world.size && !(code = check_version(call, abi_version))) {
        cu_context previous = isomem_device_enter();
        if (!(code = upload(call, file)))
            code = finish_uploads(call);
        isomem_device_leave(previous);
    }
    pthread_mutex_unlock(&lock);
    if (code)
        isomem_fatal_last_error();
}

void shmemx_internal_unregister(shmemx_internal_upload_t function) {
    pthread_mutex_lock(&lock);
    struct file **link = &files;
    while (*link && (*link)->upload != function)
        link = &(*link)->next;
    struct file *file = *link;
    if (file)
        *link = file->next;
    pthread_mutex_unlock(&lock);
    free(file);
}

int isomem_device_code_check(const char *call) {
    int code = SHMEMX_SUCCESS;
    pthread_mutex_lock(&lock);
    for (const struct file *file = files; file && !code; file = file->next)
        code = check_version(call, file->abi_version);
    pthread_mutex_unlock(&lock);
    return code;
}

int isomem_device_code_publish(const char *call, const struct isomem_device_state *state) {
    int code = SHMEMX_SUCCESS;
    pthread_mutex_lock(&lock);
    current = *state;
    for (const struct file *file = files; file && !code; file = file->next)
        if (!(code = check_version(call, file->abi_version)))
            code = upload(call, file);
    pthread_mutex_unlock(&lock);
    return code ? code : finish_uploads(call);
}

void isomem_device_code_withdraw(void) {
    pthread_mutex_lock(&lock);
    if (current.world.size) {
        current = (struct isomem_device_state){0};
        for (const struct file *file = files; file; file = file->next)
            if (file->abi_version == ISOMEM_ABI_VERSION)
                file->upload(&current);
        isomem_cuda.cuStreamSynchronize(NULL);
    }
    pthread_mutex_unlock(&lock);
}

static int fill_module(const char *call, CUmodule module) {
    cu_address state = 0, version = 0;
    size_t bytes = 0;
    int abi_version = 0;
    if (isomem_cuda.cuModuleGetGlobal(&version, &bytes, module, "isomem_abi_version") == CU_NOT_FOUND)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, call,
                           "module has no isomem state; it must be built by NVRTC from source that includes <shmem.h>");
    int code = ISOMEM_CUDA(call, cuModuleGetGlobal, &version, &bytes, module, "isomem_abi_version");
    if (code || (code = isomem_device_copy(call, &abi_version, isomem_pointer(version), sizeof abi_version)) ||
        (code = check_version(call, abi_version)) ||
        (code = ISOMEM_CUDA(call, cuModuleGetGlobal, &state, &bytes, module, "isomem_state")))
        return code;
    return isomem_device_copy(call, isomem_pointer(state), &current, sizeof current);
}

int shmemx_cumodule_init(CUmodule module) {
    int code = isomem_require_gpu(&isomem_job, __func__);
    if (code)
        return code;
    if (!module)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, __func__, "module is null");
    cu_context previous = isomem_device_enter();
    code = fill_module(__func__, module);
    isomem_device_leave(previous);
    return code;
}

int shmemx_culibrary_init(CUlibrary library) {
    CUmodule module = NULL;
    int code = isomem_require_gpu(&isomem_job, __func__);
    if (code)
        return code;
    if (!library)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, __func__, "library is null");
    cu_context previous = isomem_device_enter();
    if (!(code = ISOMEM_CUDA(__func__, cuLibraryGetModule, &module, library)))
        code = fill_module(__func__, module);
    isomem_device_leave(previous);
    return code;
}
