/* Every environment variable, in one table. settings.c needs nothing else of the library, so tools can link it. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum { ISOMEM_GPU_HEAP_AUTO, ISOMEM_GPU_HEAP_VMM, ISOMEM_GPU_HEAP_IPC, ISOMEM_GPU_HEAP_HOST };
enum { ISOMEM_BIND_AUTO, ISOMEM_BIND_NONE };
enum { ISOMEM_UCX_GPU_AUTO, ISOMEM_UCX_GPU_ON, ISOMEM_UCX_GPU_OFF };

/* X(kind, field, variable, default, least, most, choices, help). A choice's value is its place in the list. */
#define ISOMEM_SETTINGS(X)                                                                                             \
    X(size, symmetric_size, "SHMEM_SYMMETRIC_SIZE", "4G", 0, 1ULL << 44, NULL,                                         \
      "Bytes of host heap on each PE. Only pages in use take memory.")                                                 \
    X(presence, version, "SHMEM_VERSION", "", 0, 0, NULL, "If set, PE 0 prints the version at start-up.")              \
    X(presence, info, "SHMEM_INFO", "", 0, 0, NULL, "If set, PE 0 prints these settings at start-up.")                 \
    X(presence, debug, "SHMEM_DEBUG", "", 0, 0, NULL, "If set, every PE prints what it sets up.")                      \
    X(seconds, timeout, "SHMEMX_TIMEOUT", "600", 0, 1000000000, NULL,                                                  \
      "Seconds that a kernel, a shmemx_ collective or start-up waits for a PE; 0 for no limit.")                       \
    X(choice, bind, "SHMEMX_BIND", "auto", 0, 0, "auto|none",                                                          \
      "auto moves a PE that the launcher left unbound to the CPUs and memory near its GPU.")                           \
    X(choice, gpu_heap, "SHMEMX_GPU_HEAP", "auto", 0, 0, "auto|vmm|ipc|host",                                          \
      "How PEs share GPU memory: virtual memory calls, IPC handles, or pinned host memory.")                           \
    X(size, gpu_heap_size, "SHMEMX_GPU_HEAP_SIZE", "1G", 1, 1ULL << 44, NULL,                                          \
      "Bytes of an ipc or host GPU heap on each PE, scratch included.")                                                \
    X(choice, link, "SHMEMX_LINK", "auto", 0, 0, "auto|local|nvlink|pcie|bridge",                                      \
      "Treats every link between two PEs of a machine as one of this kind.")                                           \
    X(size, nvshmem_size, "NVSHMEM_SYMMETRIC_SIZE", "1G", 0, 1ULL << 44, NULL,                                         \
      "After nvshmem_init, and unless the above is set: the program's bytes of such a heap.")                          \
    X(integer, max_sms, "SHMEMX_MAX_SMS", "32", 1, 256, NULL, "The most SMs that a collective occupies.")              \
    X(choice, algorithm, "SHMEMX_ALGORITHM", "auto", 0, 0,                                                             \
      "auto|lamport|oneshot|twoshot-packet|twoshot|nvls|twoshot-lamport|bulk",                                         \
      "Forces a GPU algorithm wherever it applies.")                                                                   \
    X(text, tuning_file, "SHMEMX_TUNING_FILE", "auto", 0, 0, NULL,                                                     \
      "The file of isomem-tune: a path, none, or auto for isomem/tuning.txt in the user's cache folder.")              \
    X(size, scratch_size, "SHMEMX_SCRATCH_SIZE", "128M", 4 << 20, 1ULL << 40, NULL,                                    \
      "Bytes of GPU scratch for the world team.")                                                                      \
    X(size, team_scratch_size, "SHMEMX_TEAM_SCRATCH_SIZE", "32M", 4 << 20, 1ULL << 40, NULL,                           \
      "Bytes of GPU scratch for each other team.")                                                                     \
    X(flag, nvls, "SHMEMX_NVLS", "off", 0, 0, NULL,                                                                    \
      "Lets the NVSwitch reduce, which gives up the fixed order of a sum.")                                            \
    X(flag, fabric, "SHMEMX_FABRIC", "off", 0, 0, NULL,                                                                \
      "Lets GPUs of several machines in one NVLink domain map each other, and sum as if on one machine.")              \
    X(flag, overlap_launches, "SHMEMX_OVERLAP_LAUNCHES", "on", 0, 0, NULL,                                             \
      "Starts a collective while the kernel before it ends (programmatic dependent launch).")                          \
    X(text, cublaslt, "SHMEMX_CUBLASLT", "auto", 0, 0, NULL,                                                           \
      "The cuBLASLt library for the general path of the GEMM: auto, none, or its path.")                               \
    X(choice, ucx_gpu, "SHMEMX_UCX_GPU", "auto", 0, 0, "auto|on|off",                                                  \
      "Whether UCX moves large puts and gets straight to and from the GPU heap, once a probe has worked. auto needs "  \
      "GPUDirect RDMA.")                                                                                               \
    X(text, socket_ifname, "SHMEMX_SOCKET_IFNAME", "auto", 0, 0, NULL,                                                 \
      "The network interfaces that a unique id may name: prefixes, with ^ before them to exclude and = for whole "     \
      "names.")                                                                                                        \
    X(text, test_machines, "SHMEMX_TEST_MACHINES", "0", 0, 0, NULL,                                                    \
      "For tests: a digit for each PE, repeated as needed. PEs with different digits act as if on different "          \
      "machines.")                                                                                                     \
    X(count, first_count, "SHMEMX_TEST_FIRST_COUNT", "0", 0, UINT64_MAX, NULL,                                         \
      "For tests: where all call and barrier counters start.")

typedef size_t isomem_setting_size;   /* a number, perhaps with a fraction, then k, m, g or t */
typedef bool isomem_setting_presence; /* true if set to anything, as the standard says of its variables */
typedef bool isomem_setting_flag;     /* on|off, 1|0, true|false, yes|no */
typedef double isomem_setting_seconds;
typedef int isomem_setting_choice;
typedef int isomem_setting_integer;
typedef uint64_t isomem_setting_count;
typedef const char *isomem_setting_text; /* points into the environment, or at the default */

struct isomem_settings {
#define ISOMEM_SETTING_FIELD(kind, field, ...) isomem_setting_##kind field;
    ISOMEM_SETTINGS(ISOMEM_SETTING_FIELD)
#undef ISOMEM_SETTING_FIELD
};

extern struct isomem_settings isomem_settings;

/* Fills isomem_settings from the environment. A bad value leaves its default in place; the result is then false, and
 * `message` describes the first one. */
bool isomem_settings_load(char *message, size_t message_bytes);

/* Calls `report` with the name, not null-terminated, of each SHMEMX_ variable that is set and is not in the table. */
void isomem_settings_find_unknown(void (*report)(const char *name, int length));

/* Prints the name, value, default and help of each setting. */
void isomem_settings_print(FILE *out);
