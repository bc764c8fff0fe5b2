/* A router, and its paths on the GPU and the CPU. Each function that returns int gives a code, with a message. */
#pragma once
#include "coll/request.h"
#include "device/moe/routed.h"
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
    struct isomem_moe_staging staging; /* with config.routed */
    struct shmemx_moe *twin;           /* see remote.c; null on one machine, and for a router on the host */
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

/* The router's view, with the bytes and the scales of that call's rows. */
struct isomem_moe_view isomem_moe_view_for(const struct shmemx_moe *moe, const struct isomem_moe_routed *routed);

/* With no grid and no algorithm. */
static inline struct isomem_signature isomem_moe_signature_of(const struct shmemx_moe *moe,
                                                              const struct isomem_moe_routed *routed) {
    return (struct isomem_signature){
        .collective = routed->collective, .dtype = routed->dtype, .op = routed->casts, .count = moe->number};
}

/* One of that call's arrays, whose pointer is at `member` of its struct. */
struct isomem_moe_array {
    const char *name;
    size_t member, rows, columns;
    shmemx_dtype_t dtype;
    bool is_written, is_optional, is_by_row;
};

/* The routing comes first. The list does not depend on the pointers, and ends with one that has no name. */
enum { ISOMEM_MOE_MOST_ARRAYS = 6 };
struct isomem_moe_arrays {
    struct isomem_moe_array at[ISOMEM_MOE_MOST_ARRAYS + 1];
};
struct isomem_moe_arrays isomem_moe_arrays_of(const struct shmemx_moe *moe, const struct isomem_moe_routed *routed);

static inline size_t isomem_moe_bytes_of(const struct isomem_moe_array *array) {
    return array->rows * array->columns * shmemx_dtype_size(array->dtype);
}

static inline void *isomem_moe_address_of(const struct isomem_moe_routed *routed,
                                          const struct isomem_moe_array *array) {
    void *address = NULL;
    memcpy(&address, (const char *)routed + array->member, sizeof address);
    return address;
}

/* For a GPU router on a team that spans machines. */
int isomem_moe_make_twin(const char *call, struct shmemx_moe *moe);
void isomem_moe_free_twin(struct shmemx_moe *moe);
int isomem_moe_remote_dispatch(const char *call, struct shmemx_moe *moe, struct isomem_moe_batch batch,
                               cudaStream_t stream);
int isomem_moe_remote_combine(const char *call, struct shmemx_moe *moe, struct isomem_moe_results results,
                              cudaStream_t stream);
int isomem_moe_remote_routed(const char *call, struct shmemx_moe *moe, const struct isomem_moe_routed *routed,
                             cudaStream_t stream);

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
