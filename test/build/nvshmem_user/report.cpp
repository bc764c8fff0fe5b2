// For the host's compiler.
#include <nvshmem.h>
#include <nvshmemx.h>

static_assert(NVSHMEM_VENDOR_VERSION >= 30200 && CUDA_SUCCESS == 0 && sizeof(nv_bfloat16) == 2);

int report(half value) {
    int major = 0, minor = 0, patch = 0;
    nvshmemx_vendor_get_version_info(&major, &minor, &patch);
    assert(major == NVSHMEM_VENDOR_MAJOR_VERSION);
    const int status = nvshmemx_buffer_register(nullptr, 1);
    if (status == NVSHMEMX_ERROR_INVALID_VALUE)
        NVSHMEMI_ERROR_PRINT("refused with %s", "no buffer");
    if (nvshmem_my_pe() == 0)
        printf("%d.%d.%d on %d PEs\n", major, minor, patch, nvshmem_n_pes());
    return __half2float(value) != 7;
}
