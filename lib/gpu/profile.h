/* Every threshold that depends on the link between a team's GPUs. */
#pragma once
#include "device/base/team.h"
#include "gpu/driver/links.h"
#include <stdbool.h>

/* Sizes are in bytes. An array of two is by whether bulk would work on the buffers themselves, with no staging. */
struct isomem_profile {
    enum isomem_link link;
    bool in_host_memory;         /* the scratch */
    bool stages_all;             /* a collective treats symmetric buffers as ordinary, and so reaches only scratch */
    uint32_t one_hop;            /* that a PE sends in an allreduce of one hop */
    uint32_t allreduce[2];       /* the largest in packets */
    bool light_in_one_hop;       /* whether one hop takes the light kernels, as two always do */
    uint32_t light_one_hop;      /* the largest in one hop, where there are light kernels */
    uint32_t reduce;             /* the largest in packets */
    uint32_t norm[2];            /* the largest fused norm in packets */
    uint32_t gathered[2];        /* that a PE receives in packets, in an allgather or a reduce-scatter */
    uint32_t exchanged[2];       /* that a PE sends in packets, in an alltoallv of equal parts */
    uint32_t alltoall;           /* the same in an alltoall, whose PEs need not agree on what is symmetric */
    uint32_t broadcast;          /* that the root sends in packets */
    uint32_t offered;            /* the least broadcast or alltoall that tries to skip its staging */
    uint32_t grouped[2];         /* the largest call that joins others in a launch, and the most in one */
    uint32_t least_piece;        /* of a message, for one warp */
    uint32_t in_kernel;          /* the largest buffer in packets, for calls in the program's kernels */
    uint32_t inbox;              /* the most that an alltoallv stages for one sender */
    uint32_t pulled;             /* the largest allgather that pulls where it could push */
    uint32_t one_step_in_switch; /* the largest staged NVLS allreduce in which every PE sums all of it */
    uint32_t long_call;          /* from which a small kernel more costs little */
    uint32_t staged_vectors[2];  /* that a thread moves in a step, over all PEs: in an allreduce, and in the others */
    int bulk_blocks;             /* that fill the link */
    int bulk_threads;            /* that a call has work for, for each block that it takes */
    int polling_blocks;          /* that may poll one line of the scratch */
    int packet_threads;          /* in a block, before another is taken */
    int packet_blocks;           /* at least */
    struct isomem_product_limits {
        uint32_t one_hop; /* less than an allreduce's, since fewer threads exchange a tile */
        uint32_t thin_columns, thin_short_k, thin_turns, thin_k_for_tile, thin_k_for_row, thin_rows, thin_sharers;
        uint32_t fused_least_k, fused_most_k, fused_most_k_confined, fused_tiles, fused_percent_used, fused_mapped;
        uint32_t scatter_most_k, gathering_most_n, gather_as_columns, gathering_least_strip;
    } products; /* see their use in gemm/choice.c */
};

extern const struct isomem_network_profile {
    uint32_t staging; /* the most pinned memory for a team's channels */
    uint32_t slot[2]; /* of a channel: more channels are not worth less than the first, and the second is the most */
    uint32_t least_piece; /* of a collective's message, where it has a choice */
    uint32_t one_hop[2];  /* that a PE sends in an allreduce of one hop: to other machines, and within its own */
    uint32_t early;       /* that a PE of an alltoallv sends before the counts have been compared */
    uint32_t rings;       /* that a message to another machine uses at most */
} isomem_network_profile;

/* What a profile depends on, besides the link. */
struct isomem_team_shape {
    int npes;
    int sharers;        /* PEs on a GPU, which share its link */
    int blocks;         /* that a collective may have */
    uint64_t row_bytes; /* of packets that the scratch holds from one sender */
};

/* `has_host_scratch` tells whether a team across a host bridge got its scratch in host memory. */
struct isomem_profile isomem_profile_for(enum isomem_link link, bool has_host_scratch, struct isomem_team_shape shape);

struct isomem_limits isomem_limits_for(const struct isomem_profile *profile, int npes, bool in_kernel);
