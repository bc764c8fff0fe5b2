/* Teams, and the exchanges among their PEs that the rest of the library builds on. */
#pragma once
#include "core/arithmetic.h"
#include "core/error.h"
#include "core/job.h"
#include <shmem/runtime.h>

struct isomem_gpu_team;
struct isomem_layout;
struct isomem_member;

/* What other machines get of the round that this PE has begun. */
struct isomem_reach {
    size_t bytes;
    size_t block; /* if not 0, the data has so much for each rank, and a machine needs only its own ranks' */
    bool staged;
};

struct isomem_team {
    struct isomem_job *job;
    shmem_team_t handle;
    int slot; /* handle % SHMEMX_MAX_TEAMS */
    int size;
    int my_rank;
    int *pes; /* by rank: the PE's number in the job */
    /* Equal on all members. Sorted by it, any two teams are in the same order on every PE that is in both. */
    uint64_t order;
    _Atomic double timeout;       /* seconds that its calls wait for a PE; 0 for no limit */
    char name[96];                /* for messages, equal on all members: "world", "{1,2,3}" */
    atomic_int status;            /* the error that has stuck to the team */
    int is_aborted;               /* cancels the start of a team that is made from this one */
    struct isomem_gpu_team *gpu;  /* null until the GPU is attached */
    struct isomem_layout *layout; /* null if it is on one machine */
    struct isomem_team *owner;    /* of a hidden team of layout.h; else null */
    int lane;

    /* The rest is for lib/team and lib/coll alone. */
    const void **inputs;           /* room for a pointer for each rank */
    struct isomem_member *members; /* by rank */
    atomic_bool live;
    atomic_int raise_phase;
    struct isomem_error_handler handler; /* null for that of the process */
    bool stood_alone;                    /* outlives the team, for the message about a stale handle */
    uint64_t round;                      /* the latest that this PE has posted */
    uint64_t settled;                    /* the latest that every member is known to have posted */
    uint64_t calls;                      /* host collectives so far, for messages */
    bool staged;                         /* the control block's stages have been used */
    bool transient;                      /* an active set that lasts for one call */
    int num_contexts;
    struct isomem_reach reach;
    char *spare; /* for calls across machines, kept since fresh pages cost more than the sums in them */
    size_t spare_bytes;
};

/* What the layers above do in a team's life. Set before any team is made. */
extern const struct isomem_team_hooks {
    int (*create)(struct isomem_team *team, const char *call); /* collective, with the same code on every member */
    void (*destroy)(struct isomem_team *team);                 /* collective, and works after an error too */
    void (*leave)(const struct isomem_team *team);             /* as this PE leaves it, by a destroy or a finalize */
    /* These three may run on any thread, and call no CUDA. */
    void (*failed)(const struct isomem_team *team);         /* the handler has had the team's error */
    void (*look_for_error)(const struct isomem_team *team); /* raises one that this PE's kernels have reported */
    void (*changed)(const struct isomem_team *team);        /* it has a new timeout, or a member has departed */
    /* Makes a team that stands alone of these ranks of `parent`, which may have an error. Only they call it. */
    int (*create_alone)(struct isomem_team *parent, const char *call, const int *ranks, int count,
                        struct isomem_team **team);
    void (*destroy_alone)(struct isomem_team *team);
    void (*explain_absence)(struct isomem_text *text); /* adds what may keep a PE from its GPU call */
} * isomem_team_hooks;

void isomem_team_set_timeout(struct isomem_team *team, double seconds);

/* Its timeout and its error handler. */
void isomem_team_inherit(struct isomem_team *team, const struct isomem_team *parent);

/* Where it came from, for messages. */
const char *isomem_timeout_source(const struct isomem_team *team);

/* Whether a member of a team that stands alone has destroyed it, aborted it or exited cleanly. That is no error until
 * some call needs it. */
bool isomem_has_departed(const struct isomem_team *team, int rank);
#define ISOMEM_HAS_DEPARTED "it has destroyed or aborted the team, or has exited"

/* Refuses a team that stands alone, for a call on the world's symmetric memory. */
int isomem_require_world(const char *call, const struct isomem_team *team);

static inline int isomem_own_pe(const struct isomem_team *team) { return team->pes[team->my_rank]; }

/* Fails, with a message, before init and for an invalid or destroyed handle. */
int isomem_team_find(const char *call, shmem_team_t handle, struct isomem_team **team);

/* The live team in a slot, or null. */
struct isomem_team *isomem_team_in_slot(int slot);

/* In between, no team is closed. */
void isomem_teams_lock(void);
void isomem_teams_unlock(void);

/* Returns the team's sticky error, and puts its message in shmemx_last_error(). It waits for a handler that another
 * thread is running, so a call that an error cuts short asks here and does not read `status`. */
int isomem_team_check(const struct isomem_team *team);

/* Sticks an error to the team and calls the error handler, unless it has one already. Any thread may call it.
 * Returns, if the handler does, the team's error. */
int isomem_team_raise(struct isomem_team *team, int code, const char *call, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Raises that this PE has no memory for a collective that the others are in. */
int isomem_team_out_of_memory(struct isomem_team *team, const char *call);

/* The arrays by rank. After a failure some may be there, and must be freed too. */
bool isomem_team_allocate_ranks(struct isomem_team *team, int size);
void isomem_team_free_ranks(struct isomem_team *team);

/* Gathers `bytes` from every PE of the team, in rank order, for set-up work; it is a barrier too. PEs that name
 * different calls get a mismatch. A mismatch, a timeout or a dead peer is raised on the team and returned.
 * The deadline holds for calls named shmemx_, and for every call once this PE has had an error. */
int isomem_team_exchange(struct isomem_team *team, const char *call, const void *mine, void *all, size_t bytes);

/* Makes a local failure collective: returns on every PE the first rank's non-zero `code`, with that PE's
 * shmemx_last_error() as the message. Nothing sticks to the team. */
int isomem_team_agree(struct isomem_team *team, const char *call, int code);

/* The world team, between init and finalize. */
struct isomem_team *isomem_team_world(void);

/* For standard calls: the team, or null for SHMEM_TEAM_INVALID. Ends the job before init, and for a destroyed team. */
struct isomem_team *isomem_team_or_null(const char *call, shmem_team_t handle);

/* The team of an active set of the deprecated collectives; null after an error that a handler has taken. */
struct isomem_team *isomem_active_set(const char *call, int start, int log_stride, int size, const long *pSync);
void isomem_active_set_done(struct isomem_team *team);

/* isomem_team_raise with shmemx_last_error() as the message. */
int isomem_team_raise_last_error(struct isomem_team *team, int code);

/* The same for an error that this PE has only heard of, which the other members are not told. */
int isomem_team_raise_second_hand(struct isomem_team *team, int code);

/* Tells them of the team's error, if this PE has not. */
void isomem_team_publish_error(struct isomem_team *team);

/* An error that a member found itself, `likely_rank`'s if it has one. The message is null while there is none. */
struct isomem_cause {
    const char *message;
    int code;
} isomem_team_cause(const struct isomem_team *team, int likely_rank);
