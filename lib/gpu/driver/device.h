/* This PE's GPU, and what it knows of the other PEs' GPUs. */
#pragma once
#include "device/base/state.h"
#include "driver.h"
#include "team/team.h"

/* From one PE's GPU to those of its machine. */
struct isomem_links {
    uint8_t kinds[ISOMEM_MAX_GPU_PES]; /* each an isomem_link, by PE modulo their number */
    int16_t unreachable;               /* a PE whose GPU this one has no access to, or -1 */
    bool have_atomics;
};

/* What each PE tells the others when the GPU is attached. */
struct isomem_gpu_facts {
    struct cu_uuid uuid;
    char bus_id[32];
    uint64_t memory;
    int32_t sms;       /* that this PE may use */
    int32_t whole_sms; /* that the GPU has */
    int32_t max_sms;
    int32_t sharers; /* the most processes on this GPU that any job of this one has shown */
    int32_t major;   /* of the compute capability */
    bool vmm, multicast, mps;
    bool wgmma; /* as in isomem_gpu_device */
    struct isomem_links links;
    /* Settings that must be the same on every PE. */
    uint64_t heap, heap_size, link, scratch_size, team_scratch_size, nvls, first_count;
};

struct isomem_gpu_device {
    int ordinal;
    cu_context context;
    uint64_t context_id;                /* which no later context has */
    bool clusters;                      /* blocks can be launched in clusters */
    bool sync_domains;                  /* it has more than one memory synchronisation domain */
    bool wgmma;                         /* the kernels that were loaded use Hopper's own instructions */
    cudaStream_t stream;                /* for our own copies and set-up; never waits for the program's streams */
    struct isomem_remote_queue queue;   /* zero while no job spans machines */
    const struct isomem_gpu_facts *own; /* null until a job has met its peers */
};

/* A process has one, which all of its jobs use. */
extern struct isomem_gpu_device isomem_device;

/* Those of a job. */
struct isomem_gpus {
    bool all_on_one_gpu;
    bool native_atomics; /* every link between them carries atomics */
    char no_access[256]; /* a pair without peer access, in words; empty if there is none */
    struct isomem_gpu_facts pes[];
};

/* An error, with a message, unless the job can make GPU calls. */
int isomem_require_gpu(const struct isomem_job *job, const char *call);

/* Whether the program has made a GPU current. One that has not loaded the driver is left without it. */
bool isomem_has_chosen_gpu(const char *call);

/* An attribute that an older driver does not know counts as 0. */
int isomem_gpu_attribute(int which, int ordinal);

/* The bus id of the GPU that is attached, or else of that one. False if there is neither. */
bool isomem_name_chosen_gpu(const char *call, char *bus_id, int bytes);

/* Chooses the GPU and makes its context current. */
int isomem_device_open(const char *call);
void isomem_device_close(void);

/* For a further job: refuses a thread that has chosen another GPU. */
int isomem_device_check_choice(const char *call);

/* Collective: gives the job its `gpus`, which must be freed after a failure too. */
int isomem_device_meet_peers(struct isomem_job *job, const char *call);

bool isomem_same_gpu(const struct isomem_job *job, int pe, int other);

/* Make our context current for a call from any thread, and put the thread's own back. */
cu_context isomem_device_enter(void);
void isomem_device_leave(cu_context previous);

/* On our own stream, and complete on return. */
int isomem_device_copy(const char *call, void *to, const void *from, size_t bytes);
int isomem_device_zero(const char *call, void *to, size_t bytes);

struct isomem_pinned {
    char *host, *device; /* the same memory */
};

int isomem_pinned_allocate(const char *call, size_t bytes, struct isomem_pinned *pinned);
void isomem_pinned_free(struct isomem_pinned *pinned);

static inline char *isomem_pointer(cu_address address) {
    return (char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): the driver's type for pointers */
}
