/* All that the host does for PEs that share a GPU, as they do under MPS; launch/sharing.cuh has the kernels' side.
 * Blocks that wait for a peer hold SMs which that peer may need before it can even make the call. */
#pragma once
#include "driver/device.h"
#include "launch/arguments.h"

/* How a team's PEs share their GPUs. The same on every member. */
struct isomem_sharing {
    int sharers;    /* the most PEs on one of those GPUs */
    int sms;        /* the least share that a member can count on */
    int max_blocks; /* of a collective, so that it is sure to be resident */
    /* The largest block for a grid that must be resident whole. MPS may give two PEs some of the same SMs, so on a
     * crowded GPU a block takes only half of one. */
    int resident_threads;
    bool confined;   /* an MPS percentage holds some member to a part of its GPU */
    bool contended;  /* some member runs under MPS with no percentage that keeps the PEs to their shares */
    bool blas_works; /* on every member */
};

/* Sets `mps` and `whole_sms`, given `sms`. */
void isomem_detect_mps(struct isomem_gpu_facts *gpu);

struct isomem_sharing isomem_sharing_of(const struct isomem_team *team);

static inline bool isomem_is_confined(const struct isomem_gpu_facts *gpu) { return gpu->sms < gpu->whole_sms; }

/* The SMs that a PE can count on. */
int isomem_sm_share(const struct isomem_gpu_facts *gpu);

/* The most blocks of a program's own kernel that are sure to be resident. */
int isomem_resident_blocks(int blocks_per_sm);

/* Whether cuBLAS gives right results on this PE's part of its GPU. */
bool isomem_blas_works(const struct isomem_gpu_facts *gpu);

/* The most of `blocks` that a confined PE gets whole SMs for, and whether they are to form clusters of this size. */
enum { ISOMEM_CONFINED_CLUSTER = 8 };
uint32_t isomem_confined_grid(uint32_t blocks);
bool isomem_confined_grid_clusters(uint32_t blocks);

/* Whether a small kernel is to wait for the peers before the call's own starts. */
enum isomem_gate {
    ISOMEM_NO_GATE,
    ISOMEM_GATE,
    ISOMEM_GATE_AFTER_OTHER_WORK, /* in a graph: unless the call opens it, or directly follows one of the team's */
};

/* Sets a launch's `admitted` and `overlap`. `others` is the most blocks of other teams that may run beside it. */
enum isomem_gate isomem_make_room(struct isomem_launch *launch, bool starts_early, int others);

/* The same question for a grid of messages, which may wait for as long as a stage of a pipeline computes. The PE has
 * messages in so many streams. */
bool isomem_messages_need_gate(int blocks, bool is_long, int streams);

/* The blocks that one stream's short messages can have with no gate, in a share of so many SMs. */
int isomem_ungated_blocks(int sms);

/* From one kernel to the next, a PE under an MPS percentage keeps its SMs, even if another PE has them too. After this
 * memset it gets them afresh. Call it in the library's context. */
int isomem_let_go_of_sms(const char *call, const struct isomem_team_view *team, cudaStream_t stream);

/* Under MPS CUDA gives a process two hardware queues, and two waiting streams then block all others. This asks for more
 * if CUDA has not started yet, the user has not chosen, and the machine's `pes` leave enough for each. */
void isomem_request_hardware_queues(int pes);

/* How many this process has. */
int isomem_hardware_queues(void);
