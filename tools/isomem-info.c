/* isomem-info: the version, the settings, this machine, and what stands in the way of a fast path. */
#include "core/settings.h"
#include "gpu/driver/driver.h"
#include "gpu/driver/nvml.h"
#include "info/beside.h"
#include "info/job.h"
#include <dlfcn.h>
#include <errno.h>
#include <hwloc.h>
#include <shmemx.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static const char program[] = "isomem-info";

/* Collected while the sections print, and shown last. */
static FILE *obstacles;

static __attribute__((format(printf, 1, 2))) void obstacle(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("  - ", obstacles);
    vfprintf(obstacles, format, arguments);
    fputc('\n', obstacles);
    va_end(arguments);
}

static bool is_on_path(const char *command) {
    char path[4096];
    for (const char *at = getenv("PATH"); at && *at; at += *at == ':') {
        const int length = (int)strcspn(at, ":");
        snprintf(path, sizeof path, "%.*s/%s", length, at, command);
        if (access(path, X_OK) == 0)
            return true;
        at += length;
    }
    return false;
}

static void note_unknown_setting(const char *name, int length) {
    obstacle("%.*s is set, and is no setting of isomem.", length, name);
}

static bool print_settings(void) {
    char message[1024];
    const bool valid = isomem_settings_load(message, sizeof message);
    puts("\nSettings");
    isomem_settings_print(stdout);
    if (!valid)
        obstacle("No job will start: %s", message);
    isomem_settings_find_unknown(note_unknown_setting);
    if (isomem_settings.gpu_heap == ISOMEM_GPU_HEAP_HOST)
        obstacle("SHMEMX_GPU_HEAP=host keeps the GPU heap in host memory, across PCIe.");
    if (isomem_settings.algorithm != SHMEMX_ALGORITHM_AUTO)
        obstacle("SHMEMX_ALGORITHM forces one algorithm, also at sizes where another is faster.");
    if (!isomem_settings.overlap_launches)
        obstacle("SHMEMX_OVERLAP_LAUNCHES=off makes each collective wait for the kernel before it to end.");
    return valid;
}

static void print_machine(hwloc_topology_t topology) {
    printf("\nMachine\n  Usable here: %d packages, %d cores, %d hardware threads\n",
           hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PACKAGE), hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE),
           hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU));
    for (hwloc_obj_t node = NULL; (node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node));) {
        char cpus[256];
        hwloc_bitmap_list_snprintf(cpus, sizeof cpus, node->cpuset);
        printf("  NUMA node %u: %.1f GiB, CPUs %s\n", node->os_index,
               (double)node->attr->numanode.local_memory / 0x1p30, cpus);
    }
}

/* A machine that works alone needs no plug-in, so its absence is no obstacle. */
static void print_network(void) {
    void *plugin = dlopen("isomem-ucx.so", RTLD_NOW);
    const char *(*version)(void) = NULL;
    if (plugin)
        *(void **)&version = dlsym(plugin, "ucp_get_version_string");
    puts("\nOther machines");
    if (version)
        printf("  The UCX plug-in is there, with UCX %s. `ucx_info -d` lists its devices.\n", version());
    else
        printf("  No UCX plug-in, so jobs stay on one machine. Install libucx-dev and build isomem again.\n  (%s)\n",
               dlerror());
    if (isomem_settings.test_machines[strspn(isomem_settings.test_machines, "0")])
        obstacle("SHMEMX_TEST_MACHINES sends traffic between this machine's PEs through the network.");
}

static void check_environment(void) {
    struct rlimit limit;
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    if (!is_on_path("mpirun"))
        obstacle("mpirun is not on PATH, so isomem-run cannot start a job. Install Open MPI.");
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        obstacle("Address space is limited to %.1f GiB (ulimit -v), and every PE maps every heap.",
                 (double)limit.rlim_cur / 0x1p30);
    if (blocking && strcmp(blocking, "1") == 0)
        obstacle("CUDA_LAUNCH_BLOCKING=1 makes every launch wait, and kernels that wait for a later one time out.");
}

/* Notes a failed driver call, whose outputs then keep their zeros. */
#define ASK(name, ...) note_failure(ISOMEM_CUDA(program, name, __VA_ARGS__))
static void note_failure(int code) {
    if (code != SHMEMX_SUCCESS)
        obstacle("%s", shmemx_last_error());
}

static int attribute(int which, int gpu) {
    int value = 0;
    ASK(cuDeviceGetAttribute, &value, which, gpu);
    return value;
}

/* Machine code runs on later GPUs of its major version, but sm_90a on sm_90 alone. The newest also comes as PTX. */
static bool has_kernels_for(int arch) {
    for (const char *at = ISOMEM_GPU_ARCHS; (at = strchr(at, '_'));) {
        char *end = NULL;
        const int built = (int)strtol(at + 1, &end, 10);
        const bool newest = !strchr(end, '_');
        if (*end == 'a' ? arch == built : arch >= built && (newest || arch / 10 == built / 10))
            return true;
        at = end;
    }
    return false;
}

static void print_gpu(hwloc_topology_t topology, int gpu) {
    char name[256] = "", bus_id[32] = "", cpus[256] = "unknown";
    size_t bytes = 0;
    ASK(cuDeviceGetName, name, sizeof name, gpu);
    ASK(cuDeviceGetPCIBusId, bus_id, sizeof bus_id, gpu);
    ASK(cuDeviceTotalMem, &bytes, gpu);
    hwloc_obj_t card = hwloc_get_pcidev_by_busidstring(topology, bus_id);
    if (card)
        hwloc_bitmap_list_snprintf(cpus, sizeof cpus, hwloc_get_non_io_ancestor_obj(topology, card)->cpuset);
    const int arch = 10 * attribute(CU_ATTRIBUTE_MAJOR, gpu) + attribute(CU_ATTRIBUTE_MINOR, gpu);
    const bool vmm = attribute(CU_ATTRIBUTE_VMM, gpu) && attribute(CU_ATTRIBUTE_POSIX_HANDLES, gpu);
    const bool multicast = isomem_cuda.cuMulticastCreate && attribute(CU_ATTRIBUTE_MULTICAST, gpu);
    printf("  GPU %d: %s, sm_%d, %d SMs, %.1f GiB\n", gpu, name, arch, attribute(CU_ATTRIBUTE_SM_COUNT, gpu),
           (double)bytes / 0x1p30);
    printf("         bus %s, nearest CPUs %s, virtual memory calls %s, multicast (NVLS) %s\n", bus_id, cpus,
           vmm ? "yes" : "no", multicast ? "yes" : "no");

    if (arch < 80)
        obstacle("GPU %d is sm_%d; isomem needs sm_80 or later.", gpu, arch);
    else if (*ISOMEM_GPU_ARCHS && !has_kernels_for(arch))
        obstacle("This build has no kernels for GPU %d. Rebuild with -Dgpu_archs=%d.", gpu, arch);
    if (!vmm)
        obstacle("GPU %d cannot share memory through the virtual memory calls, so its heap has a fixed size, "
                 "SHMEMX_GPU_HEAP_SIZE.",
                 gpu);
}

static void print_peer_access(int count) {
    puts("  Peer access, from row to column (A: with atomics, P: without, -: none)");
    for (int from = 0; from < count; from++) {
        int unreachable = -1, without_atomics = -1;
        printf("  %5d ", from);
        for (int to = 0; to < count; to++) {
            int reaches = from == to, atomics = from == to;
            if (from != to)
                ASK(cuDeviceCanAccessPeer, &reaches, from, to);
            if (from != to && reaches)
                ASK(cuDeviceGetP2PAttribute, &atomics, CU_P2P_NATIVE_ATOMICS, from, to);
            printf(" %c", from == to ? '.' : atomics ? 'A' : reaches ? 'P' : '-');
            unreachable = reaches ? unreachable : to;
            without_atomics = reaches && !atomics ? to : without_atomics;
        }
        putchar('\n');
        if (unreachable >= 0)
            obstacle("GPU %d has no peer access to GPU %d, so a job on both keeps its GPU heap in host memory.", from,
                     unreachable);
        if (without_atomics >= 0)
            obstacle("The link from GPU %d to GPU %d has no atomics. Collectives work; device atomics are refused.",
                     from, without_atomics);
    }
}

static void print_links(int count) {
    puts("  Links (N: NVLink, S: PCIe switches, B: PCIe through a host bridge, ?: NVML does not say)");
    for (int from = 0; from < count; from++) {
        printf("  %5d ", from);
        for (int to = 0; to < count; to++) {
            char one[32] = "", other[32] = "";
            struct isomem_gpu_pair pair;
            ASK(cuDeviceGetPCIBusId, one, sizeof one, from);
            ASK(cuDeviceGetPCIBusId, other, sizeof other, to);
            const bool is_known = from != to && isomem_nvml_describe_pair(one, other, &pair);
            printf(" %c", from == to ? '.' : !is_known ? '?' : pair.has_nvlink ? 'N' : pair.crosses_cpu ? 'B' : 'S');
        }
        putchar('\n');
    }
}

static void print_gpus(hwloc_topology_t topology) {
    int count = 0, version = 0;
    puts("\nGPUs");
    if (!*ISOMEM_GPU_ARCHS)
        obstacle("This build has no GPU kernels. Put nvcc on PATH and rebuild.");
    if (isomem_driver_open(program) != SHMEMX_SUCCESS) {
        const char *reason = strstr(shmemx_last_error(), program);
        puts("  None");
        obstacle("Collectives run on the CPU only: %s", reason ? reason + strlen(program) + 2 : shmemx_last_error());
        return;
    }
    ASK(cuDriverGetVersion, &version);
    ASK(cuDeviceGetCount, &count);
    printf("  Driver for CUDA %d.%d\n", version / 1000, version % 1000 / 10);
    if (version / 1000 < strtol(ISOMEM_CUDA_RELEASE, NULL, 10))
        obstacle("The driver is too old for kernels built with CUDA %s.", ISOMEM_CUDA_RELEASE);
    for (int gpu = 0; gpu < count; gpu++)
        print_gpu(topology, gpu);
    if (count > 1) {
        print_peer_access(count);
        print_links(count);
    }
    if (!is_on_path("nvidia-cuda-mps-control"))
        obstacle("nvidia-cuda-mps-control is not on PATH, so PEs that share a GPU will take turns on it.");
}

static _Noreturn void fail(const char *what) {
    fprintf(stderr, "%s: %s: %s\n", program, what, strerror(errno));
    exit(EXIT_FAILURE);
}

static int print_all(void) {
    char *text = NULL;
    size_t length = 0;
    hwloc_topology_t topology = NULL;
    if (!(obstacles = open_memstream(&text, &length)))
        fail("open_memstream");
    if (hwloc_topology_init(&topology) ||
        hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) || hwloc_topology_load(topology))
        fail("hwloc cannot read the topology");

    printf("isomem %s, OpenSHMEM %d.%d\n", ISOMEM_VERSION, SHMEM_MAJOR_VERSION, SHMEM_MINOR_VERSION);
    if (*ISOMEM_GPU_ARCHS)
        printf("GPU kernels for %s, built with CUDA %s\n", ISOMEM_GPU_ARCHS, ISOMEM_CUDA_RELEASE);
    const bool valid = print_settings();
    print_machine(topology);
    print_gpus(topology);
    print_network();
    check_environment();

    if (fclose(obstacles))
        fail("open_memstream");
    printf("\nIn the way of a fast path\n%s", length ? text : "  Nothing\n");
    free(text);
    hwloc_topology_destroy(topology);
    if (fflush(stdout) || ferror(stdout))
        fail("cannot write the output");
    return valid ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* argv[0] is "--check". */
static _Noreturn void run_check(char **argv) {
    char path[PATH_MAX] = "isomem-info-check";
    argv[0] = "isomem-info";
    if (!(errno = path_beside_self("isomem-info-check", path)))
        execv(path, argv);
    fail(path);
}

int main(int argc, char **argv) {
    if (argc == 1)
        return print_all();
    if (strcmp(argv[1], "--check") == 0)
        run_check(argv + 1);
    if (argc <= 3 && strcmp(argv[1], "--job") == 0)
        return print_job(argc == 3 ? argv[2] : "");
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return puts("isomem " ISOMEM_VERSION) < 0;
    const bool help = argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0);
    if (!help)
        fprintf(stderr, "%s: '%s' is no option\n", program, argv[argc - 1]);
    fputs("Usage: isomem-info [--version | --job PID | --check [OPTIONS]]\n\n"
          "Prints the version, the settings, this machine's CPUs and GPUs, and what stands in the way of a fast path.\n"
          "Exits with 1 if a setting has a bad value.\n\n"
          "--job prints the recent collectives of a running job of yours, and which PEs are behind. PID is that of\n"
          "any PE, or of the launcher.\n\n"
          "--check, under isomem-run -np N, checks results and speed on this machine, and writes a report.\n"
          "--check --help lists its options.\n",
          help ? stdout : stderr);
    return help ? EXIT_SUCCESS : 2;
}
