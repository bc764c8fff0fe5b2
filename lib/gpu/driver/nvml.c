#include "nvml.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

enum { NVML_SUCCESS = 0, NVML_P2P_OK = 0, NVML_P2P_NVLINK = 2, NVML_P2P_ATOMICS = 3, NVML_TOPOLOGY_HOSTBRIDGE = 30 };

enum { NVML_FABRIC_COMPLETED = 3 };

/* nvmlGpuFabricInfo_v2_t */
struct fabric_info {
    unsigned version;
    unsigned char cluster[16];
    int status;
    unsigned clique;
    unsigned char state;
    unsigned health;
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct {
    bool is_open;
    int (*find)(const char *bus_id, void **device);
    int (*p2p_status)(void *one, void *other, int capability, int *status);
    int (*common_ancestor)(void *one, void *other, int *level);
    int (*fabric_info)(void *device, struct fabric_info *info); /* null before driver 550 */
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
    *(void **)&nvml.fabric_info = dlsym(library, "nvmlDeviceGetGpuFabricInfoV");
    nvml.is_open = start && nvml.find && nvml.p2p_status && nvml.common_ancestor && start() == NVML_SUCCESS;
}

static bool supports(void *one, void *other, int capability) {
    int status = -1;
    return nvml.p2p_status(one, other, capability, &status) == NVML_SUCCESS && status == NVML_P2P_OK;
}

bool isomem_nvml_describe_pair(const char *one, const char *other, struct isomem_gpu_pair *pair) {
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

/* The NVSwitches of a single machine count as a fabric too, whose cluster is all zeros on every such machine. */
bool isomem_nvml_find_domain(const char *bus_id, struct isomem_nvlink_domain *domain) {
    static const unsigned char no_cluster[sizeof domain->cluster];
    struct fabric_info info = {.version = sizeof info | 2 << 24};
    void *device;
    pthread_once(&once, open_nvml);
    if (!nvml.is_open || !nvml.fabric_info || nvml.find(bus_id, &device) != NVML_SUCCESS ||
        nvml.fabric_info(device, &info) != NVML_SUCCESS || info.state != NVML_FABRIC_COMPLETED ||
        info.status != NVML_SUCCESS)
        return false;
    memcpy(domain->cluster, info.cluster, sizeof info.cluster);
    domain->clique = info.clique;
    return memcmp(info.cluster, no_cluster, sizeof no_cluster) != 0;
}
