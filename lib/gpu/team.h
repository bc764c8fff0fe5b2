/* A team's GPU side: its scratch, its counters and its status page. */
#pragma once
#include "gpu/heap/heap.h"
#include "profile.h"
#include "sharing.h"
#include "tuned.h"
#include <pthread.h>

/* Where the team's last collective went, so that one in another stream can be put behind it. */
struct isomem_stream_order {
    uint64_t stream;       /* the id of the last eager call's stream */
    uint64_t eager_blocks; /* what the device's counter reads once every eager call has ended */
    bool used;
    cu_event changed_stream; /* follows the kernel that waited at the last change of stream */
    uint64_t capture;        /* the id of the last capture */
    cudaStream_t capture_stream;
    cu_graph_node node;
    cudaStream_t branch; /* for captures under an MPS percentage; else null */
    cu_event branched;
};

struct isomem_gpu_team {
    struct isomem_team_view view;      /* of its members on this machine */
    struct isomem_team_view whole;     /* of all members, for device calls */
    struct isomem_remote_team *remote; /* null unless it has others */
    struct isomem_segment *scratch;
    struct isomem_pe_set pes;
    uint64_t lower_pes;            /* the view's ranks whose numbers in the job are below this PE's */
    int gpus;                      /* that the view's members use */
    struct isomem_profile profile; /* of the link between those */
    struct isomem_limits limits;   /* for the host's launches */
    struct isomem_sharing sharing;
    bool starts_early; /* a collective's kernel may start before the previous one has ended */
    char *workspace;   /* for the kernels of other libraries that a call launches */
    size_t workspace_bytes;
    size_t scratch_bytes; /* without the next */
    char *inboxes;        /* for messages */
    size_t inboxes_bytes;
    struct isomem_gpu_messages *messages;
    struct isomem_aliases *aliases;  /* null where there can be none */
    bool suspended;                  /* the scratch has no memory behind it */
    atomic_bool has_unseen_users;    /* a graph, or a kernel that counts no blocks, may use its memory */
    struct isomem_tuned_table tuned; /* the same on every member */
    pthread_mutex_t launching;
    struct isomem_stream_order order;
};

/* Whether the team's GPU calls cross the network. Its calls on the host do whenever it has a `layout`. */
static inline bool isomem_gpu_spans(const struct isomem_team *team) { return team->layout && !team->job->fabric; }

/* The tables that all teams share. */
int isomem_team_tables_open(const char *call);
void isomem_team_tables_close(void);
const struct isomem_team_view *isomem_team_views(void);

/* Where the team's is in GPU memory, and how it gets there; see descriptor.h. */
struct isomem_descriptor *isomem_descriptor_of(const struct isomem_team *team);
int isomem_descriptor_upload(const struct isomem_team *team, const char *call);

/* Collective. Destroy it after a failure too. */
int isomem_gpu_team_create(struct isomem_team *team, const char *call);

/* An error, with a message, unless the team can make GPU calls. */
int isomem_require_scratch(const struct isomem_team *team, const char *call);

/* Gives the scratch and the counters the state that they have before the first call. */
int isomem_gpu_team_reset(struct isomem_team *team, const char *call);

/* Until the next reset, device calls find no such team. */
void isomem_gpu_team_withdraw(const struct isomem_team *team);

/* Waits until this PE's calls on the team have ended, and if it can, for no other work. */
void isomem_gpu_team_await_calls(const struct isomem_team *team);

/* Waits until a counter in GPU memory has reached a value, or the context has failed. */
void isomem_await_counter(const uint64_t *counter, uint64_t value);

/* What a team's scratch takes of a heap of that provider. */
size_t isomem_scratch_bytes(shmem_team_t handle, const struct isomem_provider *provider);

/* Releases the team's scratch and allocations, once no PE uses them or the team has an error. */
void isomem_gpu_team_destroy(struct isomem_team *team);

/* Collective: checks that each PE's kernels really reach every other's scratch. */
int isomem_probe_links(struct isomem_team *team, const char *call);
