/* Mixture of experts: routes tokens to their experts and back. Include <shmemx.h>.
 *
 * Caller: every PE of the team, in the same order as the team's other collectives, one thread at a time. Token counts
 *   may differ between PEs and between calls.
 * Ordering: a call with a stream only enqueues work, and can be captured in a graph. The next operation in the stream
 *   may overwrite its inputs. A router made with on_host takes SHMEMX_STREAM_HOST, and its calls block.
 * Errors: a bad argument is returned, and nothing is written. A bad expert id, too many rows, a mismatch between PEs or
 *   a timeout goes to the error handler and sticks to the team. */
#ifndef ISOMEM_SHMEM_MOE_H
#define ISOMEM_SHMEM_MOE_H

#include "collectives.h"
#include "norm_types.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SHMEMX_MOE_MAX_EXPERTS 2048
#define SHMEMX_MOE_MAX_TOP_K 32
#define SHMEMX_MOE_MAX_PLACES 4096 /* in the team */

/* A router. It holds one routing at a time, that of its latest dispatch, and the rows that came. With config.routed it
 * holds neither: the program keeps any number of both, and makes the calls from shmemx_moe_route on. */
typedef struct shmemx_moe *shmemx_moe_t;

/* The same on every PE. The first four after `size` must be set. */
typedef struct {
    size_t size;                 /* sizeof this struct; the initializer sets it */
    int experts;                 /* in the team. Expert e lives on PE e / ceil(experts / PEs). */
    int top_k;                   /* ids for each token */
    int hidden;                  /* elements of a token */
    int max_tokens;              /* that one PE passes to one dispatch */
    int max_rows;                /* that one PE receives; 0 leaves room for any routing */
    int row_alignment;           /* a power of two: each expert's rows start at a multiple of it */
    int scales;                  /* floats that travel with each token, as fp8 needs */
    shmemx_dtype_t token_dtype;  /* bfloat16, float16, float8_e4m3 or float8_e5m2 */
    shmemx_dtype_t expert_dtype; /* of the experts' results: bfloat16 or float16 */
    shmemx_dtype_t sum_dtype;    /* of combine's dest, and of partial sums between PEs: expert_dtype or float32 */
    shmemx_dtype_t id_dtype;     /* int32 or int64 */
    int on_host;                 /* 1: every buffer is host memory, and no GPU is needed */
    int blocks, threads;         /* as in shmemx_options_t */
    int routed;                  /* 1: each call names its type, and sum_dtype is only the widest that one may */
    int places;                  /* with routed: for experts on each PE; 0 is ceil(experts / PEs), which is the least */
} shmemx_moe_config_t;
#define SHMEMX_MOE_CONFIG_INITIALIZER                                                                                  \
    {                                                                                                                  \
        sizeof(shmemx_moe_config_t), 0, 0, 0, 0, 0, 1, 0, SHMEMX_BFLOAT16, SHMEMX_BFLOAT16, SHMEMX_BFLOAT16,           \
            SHMEMX_INT32, 0, 0, 0, 0, 0                                                                                \
    }

/* Where dispatch delivers. The router owns this memory, and it never moves. With config.routed the four arrays are
 * null. */
typedef struct {
    size_t size;      /* sizeof this struct; the initializer sets it */
    void *rows;       /* [max_rows][hidden]; on the GPU it is symmetric */
    float *scales;    /* [max_rows][scales]; null if there are none */
    int32_t *counts;  /* [local_experts]: rows of each */
    int32_t *offsets; /* [local_experts + 1]: the first row of each, then the end of the last, aligned too */
    size_t max_rows;
    size_t bytes; /* all that the router allocated on this PE */
    int first_expert, local_experts;
} shmemx_moe_buffers_t;
#define SHMEMX_MOE_BUFFERS_INITIALIZER                                                                                 \
    { sizeof(shmemx_moe_buffers_t), NULL, NULL, NULL, NULL, 0, 0, 0, 0 }

/* Allocates a router and fills in *buffers. It blocks, and every PE gets the same code. Unless config->on_host is set,
 * the GPU must be attached. */
ISOMEM_EXPORT int shmemx_moe_create(shmem_team_t team, const shmemx_moe_config_t *config, shmemx_moe_t *moe,
                                    shmemx_moe_buffers_t *buffers);

/* Delivers a copy of tokens[t] and scales[t] to each expert in expert_ids[t][0..top_k - 1], where -1 stands for none.
 * An expert's rows are in the order of sending PE, then token. weights[ntokens][top_k] are kept for combine; null means
 * all ones. With no tokens, every pointer may be null. */
ISOMEM_EXPORT int shmemx_moe_dispatch(shmemx_moe_t moe, const void *tokens, const float *scales, const void *expert_ids,
                                      const float *weights, size_t ntokens, cudaStream_t stream);

/* dest[t] = the sum over token t's experts of weight times result, computed in fp32 and in a fixed order; zeros for a
 * token with none. ntokens is that of the latest dispatch. expert_rows is [max_rows][hidden], with each result in its
 * token's row. It may be the router's own rows; if it is symmetric, every PE passes the same. */
ISOMEM_EXPORT int shmemx_moe_combine(shmemx_moe_t moe, void *dest, const void *expert_rows, size_t ntokens,
                                     cudaStream_t stream);

/* The calls of a router with config.routed. A routing is shmemx_moe_routing_bytes of the program's memory, aligned to 4
 * bytes and on the side of the other arrays. It may be copied, and needs no release. Every PE passes the routing that
 * it got from one and the same shmemx_moe_route of this router, with the same ntokens as then.
 *
 * Arrays by token have ntokens rows, and arrays by row have nrows, which must be at least the routing's last offset.
 * Both may differ between PEs, and an array with no rows may be null. None need be symmetric, and none that is written
 * may overlap another. The type is bfloat16, float16 or, if config.sum_dtype is, float32. */

/* Local. 0 if moe is no such router. */
ISOMEM_EXPORT size_t shmemx_moe_routing_bytes(shmemx_moe_t moe, size_t ntokens);

typedef struct {
    size_t size; /* sizeof this struct; the initializer sets it */
    /* [experts], the same on every PE, and read as the call runs: expert e is at place placement[e] % config.places of
     * PE placement[e] / config.places. No two share a place. Null puts ceil(experts / PEs) on each PE, in order. */
    const int32_t *placement;
    int32_t *loads; /* [experts], or null: takes the rows that the whole team has for each */
} shmemx_moe_route_options_t;
#define SHMEMX_MOE_ROUTE_OPTIONS_INITIALIZER                                                                           \
    { sizeof(shmemx_moe_route_options_t), NULL, NULL }

/* Gives a row to each of expert_ids[ntokens][top_k] but those of -1, in the order of shmemx_moe_dispatch. It writes the
 * routing, and counts[places] and offsets[places + 1] as in shmemx_moe_buffers_t. Options may be null. */
ISOMEM_EXPORT int shmemx_moe_route(shmemx_moe_t moe, void *routing, int32_t *counts, int32_t *offsets,
                                   const void *expert_ids, size_t ntokens, cudaStream_t stream);
ISOMEM_EXPORT int shmemx_moe_route_ex(shmemx_moe_t moe, void *routing, int32_t *counts, int32_t *offsets,
                                      const void *expert_ids, size_t ntokens, cudaStream_t stream,
                                      const shmemx_moe_route_options_t *options);

typedef struct {
    size_t size;               /* sizeof this struct; the initializer sets it */
    const float *token_scales; /* [ntokens][config.scales], for tokens that are fp8 already */
    float *row_scales;         /* takes those by row, or the (hidden + 127) / 128 that quantization gives a row */
    shmemx_quantization_t quantization; /* SHMEMX_QUANTIZE_GROUPS makes the rows e4m3 before they are sent */
    int keep_spare_rows;                /* 1: the rows from the last offset on are not written */
} shmemx_moe_dispatch_options_t;
#define SHMEMX_MOE_DISPATCH_OPTIONS_INITIALIZER                                                                        \
    { sizeof(shmemx_moe_dispatch_options_t), NULL, NULL, SHMEMX_QUANTIZE_NONE, 0 }

/* Copies each token to its rows. A row with no token gets zeros, and so do its scales. The type may be fp8 too.
 * The gradient of the tokens is shmemx_moe_combine_routed of that of the rows, with null weights. */
ISOMEM_EXPORT int shmemx_moe_dispatch_routed(shmemx_moe_t moe, const void *routing, void *rows, size_t nrows,
                                             const void *tokens, size_t ntokens, shmemx_dtype_t dtype,
                                             cudaStream_t stream);
ISOMEM_EXPORT int shmemx_moe_dispatch_routed_ex(shmemx_moe_t moe, const void *routing, void *rows, size_t nrows,
                                                const void *tokens, size_t ntokens, shmemx_dtype_t dtype,
                                                cudaStream_t stream, const shmemx_moe_dispatch_options_t *options);

/* As shmemx_moe_combine, with dtype for results, partial sums and dest. weights is [ntokens][top_k], or null for ones.
 */
ISOMEM_EXPORT int shmemx_moe_combine_routed(shmemx_moe_t moe, const void *routing, void *dest, size_t ntokens,
                                            const void *expert_rows, size_t nrows, const float *weights,
                                            shmemx_dtype_t dtype, cudaStream_t stream);

/* The gradients of that call's expert_rows and weights, from the gradient of its dest. A row with no token and a slot
 * with no expert get zeros. With null weights only the first is needed, and shmemx_moe_dispatch_routed gives that. */
ISOMEM_EXPORT int shmemx_moe_combine_backward(shmemx_moe_t moe, const void *routing, void *row_gradients,
                                              float *weight_gradients, const void *dest_gradients, size_t ntokens,
                                              const void *expert_rows, size_t nrows, const float *weights,
                                              shmemx_dtype_t dtype, cudaStream_t stream);

/* Waits for this PE's GPU work, and releases the router; null does nothing. It works on a team with an error too.
 * Destroying the team releases the routers that are left. */
ISOMEM_EXPORT int shmemx_moe_destroy(shmemx_moe_t moe);

#ifdef __cplusplus
}
#endif
#endif
