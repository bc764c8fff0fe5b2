/* A router, and its paths on the GPU and the CPU. Each function that returns int gives a code, with a message. */
#pragma once
#include "coll/request.h"
#include "core/arithmetic.h"
#include "device/moe/remote.h"
#include "gpu/team.h"
#include "team/team.h"
#include <shmem/moe.h>
#include <string.h>

struct shmemx_moe {
    struct shmemx_moe *next; /* in the list of live routers */
    struct isomem_team *team;
    uint64_t number; /* among the team's routers, the same on every PE */
    shmemx_moe_config_t config;
    char *memory; /* holds all of the view's buffers */
    size_t bytes;
    struct isomem_moe_view view;
    struct isomem_moe_staging staging; /* its buffers only with config.routed */
    struct isomem_moe_network network; /* if it spans machines */
};

/* Checks a configuration, and sets the view's numbers. */
int isomem_moe_configure(const char *call, struct shmemx_moe *moe, const shmemx_moe_config_t *config);

/* Collective: a mismatch unless every PE has the same configuration. */
int isomem_moe_compare_configs(const char *call, const struct shmemx_moe *moe);

/* Sets the view's pointers from moe->memory, and returns the bytes that they take. *zeroed of them must start as 0. */
size_t isomem_moe_lay_out(struct shmemx_moe *moe, size_t *zeroed);

/* The checks that every call with a stream starts with. `routed` is what it needs of config.routed. */
int isomem_moe_start(struct isomem_request *request, const char *call, const struct shmemx_moe *moe, bool routed,
                     size_t ntokens, cudaStream_t stream);
int isomem_moe_check_live(const char *call, const struct shmemx_moe *moe);

/* One of a call's arrays. Only the experts' results may be in the router's own memory. */
int isomem_moe_check_array(const struct isomem_request *request, const struct shmemx_moe *moe, const char *name,
                           const void *address, size_t count, shmemx_dtype_t dtype, bool may_be_ours);

/* Collective, with the same code on every PE. */
int isomem_moe_gpu_allocate(const char *call, struct shmemx_moe *moe);

int isomem_moe_gpu_dispatch(const char *call, struct shmemx_moe *moe, struct isomem_moe_batch batch,
                            cudaStream_t stream);
int isomem_moe_gpu_combine(const char *call, struct shmemx_moe *moe, struct isomem_moe_results results,
                           cudaStream_t stream);
int isomem_moe_host_dispatch(const char *call, struct shmemx_moe *moe, struct isomem_moe_batch batch);
int isomem_moe_host_combine(const char *call, struct shmemx_moe *moe, struct isomem_moe_results results);

/* A call that makes or follows a routing, once its arguments are checked. */
int isomem_moe_gpu_routed(const char *call, struct shmemx_moe *moe, const struct isomem_moe_routed *routed,
                          cudaStream_t stream);
int isomem_moe_host_routed(const char *call, struct shmemx_moe *moe, const struct isomem_moe_routed *routed);

/* Of a routing for so many tokens. */
static inline size_t isomem_moe_size_of_routing(const struct shmemx_moe *moe, size_t tokens) {
    return sizeof(struct isomem_moe_routing) + (moe->staging.pes + 2UL * moe->staging.places + 1) * sizeof(uint32_t) +
           tokens * moe->view.top_k * sizeof(struct isomem_moe_target);
}

/* The router's view, with the bytes and the scales of that call's rows. */
struct isomem_moe_view isomem_moe_view_for(const struct shmemx_moe *moe, const struct isomem_moe_routed *routed);

/* With no grid and no algorithm. */
static inline struct isomem_signature isomem_moe_signature_of(const struct shmemx_moe *moe,
                                                              const struct isomem_moe_routed *routed) {
    return (struct isomem_signature){
        .collective = routed->collective, .dtype = routed->dtype, .op = routed->casts, .count = moe->number};
}

static inline bool isomem_moe_is_ragged(const struct isomem_moe_routed *routed, size_t row_bytes) {
    return ((uintptr_t)routed->tokens | (uintptr_t)routed->rows | (uintptr_t)routed->results | (uintptr_t)routed->sums |
            row_bytes) %
           16;
}

static inline bool isomem_moe_spans(const struct shmemx_moe *moe) {
    return !moe->config.on_host && isomem_gpu_spans(moe->team);
}

/* For such a router, in the library's context: tells its kernels where each rank is. */
int isomem_moe_locate_ranks(const char *call, const struct shmemx_moe *moe);

/* Any of its calls. `signature` is what the PEs must agree on. */
int isomem_moe_remote(const char *call, const struct shmemx_moe *moe, const struct isomem_moe_routed *routed,
                      struct isomem_signature signature, cudaStream_t stream);

/* The bytes of a record with so much of a token. */
static inline size_t isomem_moe_record_bytes(size_t top_k, size_t token_bytes, size_t scales) {
    return top_k * sizeof(struct isomem_moe_slot) + isomem_round_up(token_bytes, 16) +
           isomem_round_up(scales * sizeof(float), 16);
}

/* Raises what only the data shows, on either path. faults.c lists the arguments, and the values of each. */
int isomem_moe_raise(const char *call, struct isomem_team *team, const char *argument, uint64_t first, uint64_t second,
                     uint64_t third);

/* Lets the GPU's reports reach it. */
int isomem_moe_open_faults(const char *call);

/* On the host: the most that a PE passed to the latest dispatch. */
static inline size_t isomem_moe_most_tokens(const struct isomem_moe_view *view, int pes) {
    size_t most = 0;
    for (int rank = 0; rank < pes; rank++)
        most = view->tokens[rank] > most ? view->tokens[rank] : most;
    return most;
}
