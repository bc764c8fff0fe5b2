/* Preloaded, this makes any UCX pass for one with CUDA, on the shim, whose GPU memory the CPU can reach.
 * TEST_UCX_CUDA may be "fails", "hangs" or "loses-data". */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define REAL(name, real)                                                                                               \
    __typeof__(name) *real = NULL;                                                                                     \
    *(void **)&(real) = dlsym(RTLD_NEXT, #name)

EXPORT atomic_int test_ucx_gpu_transfers;
/* While the first is set, a copy to the GPU waits as one does behind a cudaFree, and sets the second. */
EXPORT atomic_bool test_ucx_must_wait, test_ucx_waits;

static bool is_told(const char *fault) {
    const char *told = getenv("TEST_UCX_CUDA");
    return told && strcmp(told, fault) == 0;
}

static bool take_as_host(ucp_request_param_t *how) {
    const bool on_gpu = how->memory_type == UCS_MEMORY_TYPE_CUDA;
    how->memory_type = UCS_MEMORY_TYPE_HOST;
    test_ucx_gpu_transfers += on_gpu;
    return on_gpu;
}

EXPORT ucs_status_t ucp_context_query(ucp_context_h context_p, ucp_context_attr_t *attr) {
    REAL(ucp_context_query, real);
    const ucs_status_t status = real(context_p, attr);
    attr->memory_types |= UCS_BIT(UCS_MEMORY_TYPE_CUDA);
    return status;
}

EXPORT ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                        const void *buffer, size_t count, const ucp_request_param_t *param) {
    REAL(ucp_am_send_nbx, real);
    ucp_request_param_t how = *param;
    const bool on_gpu = take_as_host(&how);
    if (on_gpu && is_told("fails"))
        return UCS_STATUS_PTR(UCS_ERR_IO_ERROR); /* NOLINT(performance-no-int-to-ptr) */
    if (on_gpu && is_told("hangs"))
        for (;;)
            pause();
    return real(ep, id, header, header_length, buffer, count, &how);
}

EXPORT ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer, size_t count,
                                             const ucp_request_param_t *param) {
    static char elsewhere[1 << 20];
    REAL(ucp_am_recv_data_nbx, real);
    ucp_request_param_t how = *param;
    const bool on_gpu = take_as_host(&how);
    for (; on_gpu && test_ucx_must_wait; usleep(1000))
        test_ucx_waits = true;
    const bool loses = on_gpu && is_told("loses-data") && count <= sizeof elsewhere;
    return real(worker, data_desc, loses ? elsewhere : buffer, count, &how);
}
