/* Whether UCX itself moves other machines' large puts and gets to and from the GPU heap. */
#include "core/settings.h"
#include "net/net.h"
#include "remote.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PROBE_BYTES = 256 * ISOMEM_KIB, REASON_BYTES = 256 };

static atomic_bool is_direct;

static void enter_context(void) { isomem_cuda.cuCtxSetCurrent(isomem_device.context); }

bool isomem_gpu_is_reached_by_ucx(void) {
    cu_context current = NULL;
    if (is_direct && isomem_cuda.cuCtxGetCurrent(&current) == CU_OK && !current)
        enter_context(); /* UCX's copies need one */
    return is_direct;
}

/* Without GPUDirect RDMA, UCX copies with CUDA's calls. Those wait for the program's own, such as a cudaFree, which may
 * in turn wait for a kernel that needs the data. No probe at start-up can show that. */
static const char *find_obstacle(const struct isomem_team *world) {
    const struct isomem_job *job = world->job;
    if (isomem_settings.ucx_gpu == ISOMEM_UCX_GPU_OFF)
        return "SHMEMX_UCX_GPU is off";
    if (job->gpu_heap->provider == &isomem_host_provider || world->gpu->scratch->is_on_host)
        return "the GPU heap or its scratch is in host memory";
    if (!isomem_net_reaches_gpu_memory(job->net))
        return "UCX has no CUDA support";
    if (job->gpu_heap->provider->unmap && isomem_net_may_use_rdma(job->net) && !isomem_net_sees_unmaps(job->net))
        return "RDMA into the vmm heap needs UCX 1.18";
    if (isomem_settings.ucx_gpu == ISOMEM_UCX_GPU_ON)
        return NULL;
    if (!isomem_net_may_use_rdma(job->net))
        return "UCX has only TCP";
    if (access("/sys/module/nvidia_peermem", F_OK) != 0)
        return "the kernel module nvidia_peermem is not loaded";
    if (!isomem_gpu_attribute(CU_ATTRIBUTE_RDMA_ORDERING, isomem_device.ordinal))
        return "the GPU's kernels could miss what a NIC has written";
    return NULL;
}

/* The source is in the heap, whose kind of memory UCX must know. The target is not, since UCX may be left with it. */
static void probe(const struct isomem_team *world, const char *call, char *reason) {
    static const double longest_seconds = 10;
    const double half = world->timeout / 2; /* the other PEs are waiting */
    struct isomem_net_probe probe = {.from = world->gpu->view.bulk,
                                     .bytes = PROBE_BYTES,
                                     .enter = enter_context,
                                     .seconds = half > 0 && half < longest_seconds ? half : longest_seconds};
    unsigned char *sent = malloc(2 * (size_t)PROBE_BYTES);
    cu_address target = 0;
    for (size_t i = 0; sent && i < PROBE_BYTES; i++)
        sent[i] = (unsigned char)(1 + i % 251);
    int code = sent ? ISOMEM_CUDA(call, cuMemAlloc, &target, PROBE_BYTES) : isomem_out_of_memory(call);
    probe.to = isomem_pointer(target);
    if (sent && !code && !(code = isomem_device_zero(call, probe.to, PROBE_BYTES)) &&
        !(code = isomem_device_copy(call, world->gpu->view.bulk, sent, PROBE_BYTES))) {
        isomem_net_probe(world->job->net, call, &probe);
        if (!probe.problem[0] && !(code = isomem_device_copy(call, sent + PROBE_BYTES, probe.to, PROBE_BYTES)) &&
            memcmp(sent, sent + PROBE_BYTES, PROBE_BYTES) != 0)
            (void)snprintf(probe.problem, sizeof probe.problem, "the data did not arrive");
    }
    if (code || probe.problem[0])
        (void)snprintf(reason, REASON_BYTES, "the probe failed: %.200s", code ? shmemx_last_error() : probe.problem);
    if (target && !probe.is_abandoned)
        isomem_cuda.cuMemFree(target);
    free(sent);
}

/* Sets *rank to the first with a reason, or to -1. */
static int find_objector(struct isomem_team *world, const char *call, const char *reason, int *rank) {
    char objects[ISOMEM_MAX_ATTACHED_PES];
    const int code = isomem_team_exchange(world, call, &(char){reason[0] != '\0'}, objects, 1);
    const char *first = code ? NULL : memchr(objects, 1, (size_t)world->size);
    *rank = first ? (int)(first - objects) : -1;
    return code;
}

int isomem_direct_decide(struct isomem_team *world, const char *call) {
    char reason[REASON_BYTES];
    const char *obstacle = find_obstacle(world);
    (void)snprintf(reason, sizeof reason, "%s", obstacle ? obstacle : "");
    int objector = 0, code = find_objector(world, call, reason, &objector);
    const bool probes = !code && objector < 0;
    if (probes) {
        probe(world, call, reason);
        code = find_objector(world, call, reason, &objector);
    }
    is_direct = !code && objector < 0;
    if (objector == world->my_rank && (probes || isomem_settings.ucx_gpu == ISOMEM_UCX_GPU_ON))
        isomem_warn(call, "other machines will reach the GPU heaps through host memory, since %s", reason);
    else if (!code)
        isomem_debug(call, "other machines reach the GPU heap %s%s%s", is_direct ? "directly" : "through host memory",
                     reason[0] ? ", since " : "", reason);
    return code;
}
