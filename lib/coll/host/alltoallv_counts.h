/* How the PEs of an alltoallv agree on its numbers, for the CPU's path and for the GPU's across machines. In one round
 * they exchange their counts, and in the next their verdicts on them. No dest may be touched before that. */
#pragma once
#include "coll/request.h"
#include "team/round.h"

enum { ISOMEM_ALLTOALLV_FAULT_BYTES = 256 };

/* This PE's traffic with one rank, in bytes. */
struct isomem_alltoallv_pair {
    size_t src_start, sent;
    size_t dest_start, received;
    size_t stream_start; /* of what is received, among all that the rank sends within its machine */
    size_t longest;      /* that the rank sends to any one PE */
};

/* The caller sets the members up to `pairs`, and zeroes the rest. */
struct isomem_alltoallv_transfer {
    const struct isomem_request *request;
    const struct isomem_alltoallv *exchange;     /* its arrays are host memory */
    const struct isomem_foreign_memory *foreign; /* null for host memory */
    struct isomem_team *team;
    struct isomem_round_signature signature;
    struct isomem_alltoallv_pair *pairs; /* by rank */
    size_t dest_location, longest_stream;
    bool symmetric;
    bool is_plainly_sound; /* the counts alone show every PE that no verdict would have a fault */
    char fault[ISOMEM_ALLTOALLV_FAULT_BYTES];
};

/* The first round, in two steps. The first fills in what the pairs send, and the second the rest. */
int isomem_alltoallv_post_counts(struct isomem_alltoallv_transfer *transfer, size_t dest_location);
int isomem_alltoallv_await_counts(struct isomem_alltoallv_transfer *transfer);

/* The second round, which raises any PE's fault on all of them. */
int isomem_alltoallv_exchange_verdicts(struct isomem_alltoallv_transfer *transfer);

/* After that and before any other round: where this PE's data starts in a rank's dest. */
size_t isomem_alltoallv_start_at(const struct isomem_alltoallv_transfer *transfer, int rank);
