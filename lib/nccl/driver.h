/* The few calls of CUDA's driver that this layer makes itself. It is opened on first use, since this library is
 * preloaded into launchers and shells too. */
#pragma once
#include "errors.h"

typedef struct CUctx_st *nccl_context;
typedef struct CUevent_st *nccl_event;
typedef struct CUgraph_st *nccl_graph;
typedef struct CUgraphNode_st *nccl_node;

/* X(name, the suffix of its symbol, parameters) */
#define NCCL_DRIVER_CALLS(X)                                                                                           \
    X(cuInit, "", (unsigned flags))                                                                                    \
    X(cuGetErrorName, "", (int error, const char **name))                                                              \
    X(cuDevicePrimaryCtxRetain, "", (nccl_context * context, int device))                                              \
    X(cuCtxGetCurrent, "", (nccl_context * context))                                                                   \
    X(cuCtxSetCurrent, "", (nccl_context context))                                                                     \
    X(cuCtxGetDevice, "", (int *device))                                                                               \
    X(cuCtxSynchronize, "", (void))                                                                                    \
    X(cuStreamCreate, "", (cudaStream_t * stream, unsigned flags))                                                     \
    X(cuStreamDestroy, "_v2", (cudaStream_t stream))                                                                   \
    X(cuStreamWaitEvent, "", (cudaStream_t stream, nccl_event event, unsigned flags))                                  \
    X(cuStreamGetCaptureInfo, "_v2",                                                                                   \
      (cudaStream_t stream, int *status, uint64_t *id, nccl_graph *graph, const nccl_node **last, size_t *count))      \
    X(cuStreamUpdateCaptureDependencies, "", (cudaStream_t stream, nccl_node * nodes, size_t count, unsigned how))     \
    X(cuGraphAddEventRecordNode, "",                                                                                   \
      (nccl_node * node, nccl_graph graph, const nccl_node *after, size_t count, nccl_event event))                    \
    X(cuGraphAddDependencies, "", (nccl_graph graph, const nccl_node *from, const nccl_node *to, size_t count))        \
    X(cuGraphRemoveDependencies, "", (nccl_graph graph, const nccl_node *from, const nccl_node *to, size_t count))     \
    X(cuEventCreate, "", (nccl_event * event, unsigned flags))                                                         \
    X(cuEventRecord, "", (nccl_event event, cudaStream_t stream))                                                      \
    X(cuEventDestroy, "_v2", (nccl_event event))

extern struct nccl_driver {
#define NCCL_DRIVER_MEMBER(name, suffix, parameters) int(*name) parameters;
    NCCL_DRIVER_CALLS(NCCL_DRIVER_MEMBER)
} nccl_driver;

enum { NCCL_NON_BLOCKING_STREAM = 1, NCCL_UNTIMED_EVENT = 2, NCCL_CURRENT_GPU = -1 };
enum { NCCL_ADD_DEPENDENCIES = 0, NCCL_EVENT_OUTSIDE_GRAPH = 1 };

ncclResult_t nccl_driver_result(const char *call, const char *function, int error);
#define NCCL_CUDA(call, function, ...) nccl_driver_result(call, #function, nccl_driver.function(__VA_ARGS__))

/* Opens the driver, and finds the context of a GPU. For NCCL_CURRENT_GPU, a thread that has none gets the GPU of this
 * process's communicators, or else the first. */
ncclResult_t nccl_find_context(const char *call, int device, nccl_context *context);

/* Makes a context current, and gives the one that was. */
nccl_context nccl_swap_context(nccl_context context);
