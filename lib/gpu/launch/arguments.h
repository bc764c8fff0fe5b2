/* The limits of the library's kernels, and the arguments of those in service.cu. Valid C and C++. */
#pragma once
#include "device/protocol/launch.h"

/* The launch bound of a light kernel, whose threads have few registers, so that two such blocks fit an SM. */
#define ISOMEM_LIGHT_THREADS (SHMEMX_MAX_THREADS + 32)

/* The launch bound of a stand-in for a kernel that cannot be compiled for some architecture. The host reads it. */
#define ISOMEM_ABSENT_KERNEL_THREADS 32

struct isomem_await_arguments {
    uint64_t eager_blocks;
    struct isomem_team_view team;
};

struct isomem_gate_arguments {
    uint64_t lower_pes; /* a mask of ranks */
    uint64_t room;      /* for admitted blocks of all teams */
    struct isomem_launch launch;
};

struct isomem_vote_arguments {
    uint64_t src, dest;
    struct isomem_signature signature; /* of the call, for a report */
    struct isomem_launch launch;
};

struct isomem_word_arguments {
    uint64_t *address;
    uint64_t value;
    uint64_t add;
};
