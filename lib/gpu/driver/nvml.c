#include "nvml.h"

#include <dlfcn.h>
#include <pthread.h>

enum { NVML_SUCCESS = 0, NVML_P2P_OK = 0, NVML_P2P_NVLINK = 2, NVML_P2P_ATOMICS = 3, NVML_TOPOLOGY_HOSTBRIDGE = 30 };

static struct {
    bool is_open;
    int (*find)(const char *bus_id, void **device);
    int (*p2p_status)(void *one, void *other, int capability, int *status);
    int (*common_ancestor)(void *one, void *other, int *level);
} nvml;

/* It stays open, since its start is slow and every team that stands alone asks. */
static void open_nvml(void) {
    int (*start)(void);
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return;
    *(void **)&start = dlsym(library, "nvmlInit_v2");
    *(void **)&nvml.find = dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2");
    *(void **)&nvml.p2p_status = dlsym(library, "nvmlDeviceGetP2PStatus");
    *(void **)&nvml.common_ancestor = dlsym(library, "nvmlDeviceGetTopologyCommonAncestor");
    nvml.is_open = start && nvml.find && nvml.p2p_status && nvml.common_ancestor && start() == NVML_SUCCESS;
}

static bool supports(void *one, void *other, int capability) {
    int status = -1;
    return nvml.p2p_status(one, other, capability, &status) == NVML_SUCCESS && status == NVML_P2P_OK;
}

bool isomem_nvml_describe_pair(const char *one, const char *other, struct isomem_gpu_pair *pair) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    void *first, *second;
    int level = 0;
    pthread_once(&once, open_nvml);
    if (!nvml.is_open || nvml.find(one, &first) != NVML_SUCCESS || nvml.find(other, &second) != NVML_SUCCESS)
        return false;
    pair->has_nvlink = supports(first, second, NVML_P2P_NVLINK);
    pair->has_atomics = supports(first, second, NVML_P2P_ATOMICS);
    pair->crosses_cpu =
        nvml.common_ancestor(first, second, &level) == NVML_SUCCESS && level >= NVML_TOPOLOGY_HOSTBRIDGE;
    return true;
}
