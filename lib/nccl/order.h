/* Runs a communicator's graph replays and eager calls in the order in which the host started them, as NCCL does. */
#pragma once
#include "driver.h"

enum { NCCL_MOST_CAPTURES = 8 }; /* that use one communicator at the same time */

struct nccl_order {
    nccl_event last;   /* follows every call that has been started; null if the program keeps the order itself */
    unsigned captures; /* so far. After the first, `last` may come from a replay */
    struct nccl_capture {
        uint64_t id;
        cudaStream_t stream; /* of its latest call */
        nccl_node record;    /* of `last`; null until its first call is in */
        nccl_node *ends;     /* what `record` follows */
        size_t nends;
        bool keeps_edges;
    } latest[NCCL_MOST_CAPTURES];
};

struct nccl_comm;

ncclResult_t nccl_order_open(const char *call, struct nccl_order *order);
void nccl_order_close(struct nccl_order *order);

/* Around all that a call or a group puts on `stream` for one communicator. */
ncclResult_t nccl_before_launch(const char *call, struct nccl_comm *comm, cudaStream_t stream);
ncclResult_t nccl_after_launch(const char *call, struct nccl_comm *comm, cudaStream_t stream);
