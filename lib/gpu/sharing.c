#include "sharing.h"

#include "core/job.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char queue_variable[] = "CUDA_DEVICE_MAX_CONNECTIONS";
enum { USUAL_QUEUES = 8, MPS_QUEUES = 2, MPS_QUEUES_IN_ALL = 96 };

static int least(int one, int other) { return one < other ? one : other; }
static int at_least_one(int count) { return count > 1 ? count : 1; }

/* Under MPS, CUDA reports only the SMs of this process's percentage. A driver that cannot say counts as having MPS. */
void isomem_detect_mps(struct isomem_gpu_facts *gpu) {
    const char *text = getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
    const double percentage = text ? strtod(text, NULL) : 0;
    int mps = 1;
    isomem_cuda.cuDeviceGetAttribute(&mps, CU_ATTRIBUTE_MPS, isomem_device.ordinal);
    gpu->mps = mps;
    gpu->whole_sms = mps && percentage >= 0.1 && percentage < 100 ? (int)(gpu->sms * 100 / percentage + 0.5) : gpu->sms;
}

int isomem_sm_share(const struct isomem_gpu_facts *gpu) {
    return at_least_one(least(gpu->whole_sms / gpu->sharers, gpu->sms));
}

static bool is_contended(const struct isomem_gpu_facts *gpu) {
    return gpu->sharers > 1 && gpu->mps && gpu->sms * gpu->sharers > gpu->whole_sms;
}

/* The SMs that a PE may hold while it waits for one that has not made the call yet. The last to come may first have to
 * run a cluster of eight whole SMs, as cuBLAS does. If the others leave 7/16 of the SMs free, one of the GPU's eight
 * groups has that many. */
static int sms_for_waiting(const struct isomem_gpu_facts *gpu) {
    const int share = isomem_sm_share(gpu);
    return gpu->sharers == 1 || !gpu->mps ? share
                                          : least(share, at_least_one(gpu->whole_sms * 9 / 16 / (gpu->sharers - 1)));
}

/* With a third of an H100 under MPS, cuBLAS 13.0 leaves the last tiles of some products unwritten and reports success.
 * It is right with the whole GPU, a half, a quarter and an eighth. */
bool isomem_blas_works(const struct isomem_gpu_facts *gpu) {
    enum { HOPPER = 9 };
    for (int parts = 1; parts <= 8; parts *= 2)
        if (gpu->sms * parts == gpu->whole_sms)
            return true;
    return gpu->major != HOPPER;
}

struct isomem_sharing isomem_sharing_of(const struct isomem_team *team) {
    struct isomem_sharing all = {1, INT32_MAX, ISOMEM_MAX_CHANNELS, SHMEMX_MAX_THREADS, false, false, true};
    for (int rank = 0; rank < team->size; rank++) {
        const struct isomem_gpu_facts *gpu = &team->job->gpus->pes[team->pes[rank]];
        const int budget = least(is_contended(gpu) ? sms_for_waiting(gpu) : isomem_sm_share(gpu), gpu->max_sms);
        all.sharers = gpu->sharers > all.sharers ? gpu->sharers : all.sharers;
        all.sms = least(all.sms, isomem_sm_share(gpu));
        all.max_blocks = least(all.max_blocks, budget);
        if (gpu->sharers > 2 || (gpu->sharers == 2 && 2 * budget > gpu->sms))
            all.resident_threads = SHMEMX_MAX_THREADS / 2;
        all.confined |= isomem_is_confined(gpu);
        all.contended |= is_contended(gpu);
        all.blas_works &= isomem_blas_works(gpu);
    }
    return all;
}

/* MPS may give PEs the same SMs, so those that share a GPU each leave half of theirs free. A job that spans machines
 * needs room for the kernel that serves the others. */
int isomem_resident_blocks(int blocks_per_sm) {
    const int all = isomem_sm_share(isomem_device.own) * blocks_per_sm;
    const int most = isomem_device.own->sharers > 1 ? (all + 1) / 2 : all;
    return most - (isomem_job.spread && most > 1);
}

/* Under an MPS percentage, pairs of blocks of two PEs get in each other's way: a PE can lose half of its SMs, and its
 * peers then wait for it. Large clusters lose at most one of theirs, which is worth it from five on. */
bool isomem_confined_grid_clusters(uint32_t blocks) {
    return blocks >= 5 * ISOMEM_CONFINED_CLUSTER && blocks % ISOMEM_CONFINED_CLUSTER == 0;
}

/* Smaller shares are cut to the grids that every PE got whole on an H100. */
uint32_t isomem_confined_grid(uint32_t blocks) {
    const uint32_t clustered = blocks - blocks % ISOMEM_CONFINED_CLUSTER;
    return isomem_confined_grid_clusters(clustered) ? clustered : blocks >= 28 ? 28 : blocks >= 16 ? clustered : blocks;
}

/* A kernel that has started early and waits may hold every SM, so it must not while another team's call may need some.
 * On a shared GPU it could also take those of a peer's current kernel, which must therefore fit in half its share. */
static enum isomem_overlap overlap_of(const struct isomem_launch *launch, bool beside_others) {
    /* In those of a kernel that is not light, which take twice the registers. */
    const int threads = launch->is_light ? (launch->signature.threads - 32) / 2 : launch->signature.threads;
    const bool alone = isomem_device.own->sharers == 1;
    if (launch->admitted || threads > (alone ? SHMEMX_MAX_THREADS : SHMEMX_MAX_THREADS / 2))
        return ISOMEM_OVERLAP_NEVER;
    /* Packet blocks pair up, so a peer needs room for one at a time. Under an MPS percentage a small one finds it. */
    const bool leaves_room = launch->in_packets && threads <= 128 && !is_contended(isomem_device.own);
    return !beside_others && (alone || leaves_room) ? ISOMEM_OVERLAP_AT_ONCE : ISOMEM_OVERLAP_WHEN_MET;
}

enum isomem_gate isomem_make_room(struct isomem_launch *launch, bool starts_early, int others) {
    const int blocks = launch->signature.blocks, room = sms_for_waiting(isomem_device.own);
    /* It must queue for room with other teams' calls. The gate holds an SM itself, so the smallest grids gain nothing.
     */
    launch->admitted = others && launch->signature.collective && blocks > 2 && blocks + others > room;
    launch->overlap = starts_early ? overlap_of(launch, others) : ISOMEM_OVERLAP_NEVER;
    if (!launch->signature.collective) /* it waits for no peer */
        return ISOMEM_NO_GATE;
    if (launch->condition && !launch->admitted) /* the vote has waited for the peers */
        return ISOMEM_NO_GATE;
    if (launch->admitted || (blocks > room && is_contended(isomem_device.own)))
        return ISOMEM_GATE;
    if (blocks <= room)
        return ISOMEM_NO_GATE;
    /* An MPS percentage mostly keeps room for a late PE's earlier kernels, and in a graph the PEs keep in step, so
     * there short calls take the risk. Outside one, a lazy load or a busy host can hold a PE up until all its peers
     * wait. */
    return launch->eager ? ISOMEM_GATE : launch->is_long ? ISOMEM_GATE_AFTER_OTHER_WORK : ISOMEM_NO_GATE;
}

int isomem_ungated_blocks(int sms) { return sms > 4 ? sms / 2 : 2; }

/* Even a small block keeps a kernel that needs whole SMs off its SM, and the partner may be waiting for that kernel. */
bool isomem_messages_need_gate(int blocks, bool is_long, int streams) {
    const struct isomem_gpu_facts *gpu = isomem_device.own;
    return blocks > 2 &&
           (is_long || is_contended(gpu) || blocks * streams > isomem_ungated_blocks(isomem_sm_share(gpu)));
}

int isomem_let_go_of_sms(const char *call, const struct isomem_team_view *team, cudaStream_t stream) {
    return ISOMEM_CUDA(call, cuMemsetD8Async, (uintptr_t)team->counters->unused, 0, sizeof(uint32_t), stream);
}

static int number_in(const char *variable) {
    const char *text = getenv(variable);
    const long number = text ? strtol(text, NULL, 10) : 0;
    return number > 0 && number < 1 << 20 ? (int)number : 0;
}

static bool mps_is_running(void) {
    const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/control", folder ? folder : "/tmp/nvidia-mps");
    return access(path, F_OK) == 0;
}

static bool cuda_has_started(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return false;
    int (*count_devices)(int *) = NULL, count = 0;
    *(void **)&count_devices = dlsym(library, "cuDeviceGetCount");
    const bool started = count_devices && count_devices(&count) == 0;
    dlclose(library);
    return started;
}

/* An MPS server has one pool of queues for all of its clients' contexts, and a PE may have two of those. */
void isomem_request_hardware_queues(int pes) {
    const int affordable = pes > 1 ? MPS_QUEUES_IN_ALL / 2 / pes : 0;
    if (affordable <= MPS_QUEUES || getenv(queue_variable) || !mps_is_running() || cuda_has_started())
        return;
    char text[16];
    (void)snprintf(text, sizeof text, "%d", least(affordable, USUAL_QUEUES));
    (void)setenv(queue_variable, text, 0);
}

/* Programs often start CUDA before they start the library. */
__attribute__((constructor)) static void request_queues_at_load(void) {
    const int under_mpirun = number_in("OMPI_COMM_WORLD_LOCAL_SIZE");
    isomem_request_hardware_queues(under_mpirun ? under_mpirun : number_in("LOCAL_WORLD_SIZE"));
}

int isomem_hardware_queues(void) {
    const int chosen = number_in(queue_variable);
    return chosen ? chosen : isomem_device.own->mps ? MPS_QUEUES : USUAL_QUEUES;
}
