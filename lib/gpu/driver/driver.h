/* The part of the CUDA driver API that we use, found at run time. It is declared here so that the library builds the
 * same without the CUDA Toolkit; test/build/driver_header.cpp compares it with cuda.h. */
#pragma once
#include <shmem/gpu.h>

typedef uint64_t cu_address;
typedef uint64_t cu_handle;
typedef struct CUctx_st *cu_context;
typedef struct CUfunc_st *cu_function;
typedef struct CUgraph_st *cu_graph;
typedef struct CUevent_st *cu_event;
typedef struct CUgraphExec_st *cu_graph_exec;
typedef struct CUgraphNode_st *cu_graph_node;

/* X(our name, that of cuda.h, value) */
#define ISOMEM_DRIVER_CONSTANTS(X)                                                                                     \
    X(CU_OK, CUDA_SUCCESS, 0)                                                                                          \
    X(CU_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                   \
    X(CU_NO_BINARY_FOR_GPU, CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                                                         \
    X(CU_NOT_FOUND, CUDA_ERROR_NOT_FOUND, 500)                                                                         \
    X(CU_ATTRIBUTE_SM_COUNT, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                             \
    X(CU_ATTRIBUTE_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                            \
    X(CU_ATTRIBUTE_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                            \
    X(CU_ATTRIBUTE_VMM, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102)                                  \
    X(CU_ATTRIBUTE_POSIX_HANDLES, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103)                \
    X(CU_ATTRIBUTE_RDMA_WITH_VMM, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 110)                    \
    X(CU_ATTRIBUTE_RDMA, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 116)                                           \
    X(CU_ATTRIBUTE_RDMA_ORDERING, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118)                            \
    X(CU_ATTRIBUTE_CLUSTERS, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 120)                                                  \
    X(CU_ATTRIBUTE_SYNC_DOMAINS, CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT, 126)                                       \
    X(CU_ATTRIBUTE_FABRIC_HANDLES, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, 128)                              \
    X(CU_ATTRIBUTE_MULTICAST, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, 132)                                            \
    X(CU_ATTRIBUTE_MPS, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, 133)                                                          \
    X(CU_ATTRIBUTE_HOST_NUMA_ID, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, 134)                                                \
    X(CU_LIMIT_STACK, CU_LIMIT_STACK_SIZE, 0)                                                                          \
    X(CU_P2P_NATIVE_ATOMICS, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, 3)                                       \
    X(CU_POINTER_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                     \
    X(CU_POINTER_DEVICE_ADDRESS, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 3)                                               \
    X(CU_POINTER_IS_MANAGED, CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                                       \
    X(CU_POINTER_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                      \
    X(CU_POINTER_RANGE_START, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                                               \
    X(CU_POINTER_RANGE_SIZE, CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                                                      \
    X(CU_POINTER_IS_RDMA_CAPABLE, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, 15)                                 \
    X(CU_POINTER_ACCESS, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, 16)                                                        \
    X(CU_MEMORY_DEVICE, CU_MEMORYTYPE_DEVICE, 2)                                                                       \
    X(CU_ALLOCATION_PINNED, CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                                          \
    X(CU_HANDLE_POSIX_FD, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                                                 \
    X(CU_HANDLE_FABRIC, CU_MEM_HANDLE_TYPE_FABRIC, 8)                                                                  \
    X(CU_LOCATION_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE, 1)                                                              \
    X(CU_LOCATION_HOST_NUMA, CU_MEM_LOCATION_TYPE_HOST_NUMA, 3)                                                        \
    X(CU_ACCESS_READ_WRITE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                                                     \
    X(CU_GRANULARITY_MINIMUM, CU_MEM_ALLOC_GRANULARITY_MINIMUM, 0)                                                     \
    X(CU_HOST_PORTABLE, CU_MEMHOSTALLOC_PORTABLE, 1)                                                                   \
    X(CU_HOST_DEVICE_MAP, CU_MEMHOSTALLOC_DEVICEMAP, 2)                                                                \
    X(CU_IPC_LAZY_PEER_ACCESS, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)                                                  \
    X(CU_STREAM_FLAG_NON_BLOCKING, CU_STREAM_NON_BLOCKING, 1)                                                          \
    X(CU_EVENT_UNTIMED, CU_EVENT_DISABLE_TIMING, 2)                                                                    \
    X(CU_CAPTURE_NONE, CU_STREAM_CAPTURE_STATUS_NONE, 0)                                                               \
    X(CU_CAPTURE_ACTIVE, CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                                                           \
    X(CU_CAPTURE_ADD_DEPENDENCIES, CU_STREAM_ADD_CAPTURE_DEPENDENCIES, 0)                                              \
    X(CU_CAPTURE_MODE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                      \
    X(CU_FUNCTION_MAX_THREADS, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)                                             \
    X(CU_FUNCTION_PTX_VERSION, CU_FUNC_ATTRIBUTE_PTX_VERSION, 5)                                                       \
    X(CU_FUNCTION_SHARED_LIMIT, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                    \
    X(CU_LAUNCH_CLUSTER, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4)                                                     \
    X(CU_LAUNCH_OVERLAP_PREVIOUS, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)                            \
    X(CU_LAUNCH_SYNC_DOMAIN, CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, 10)                                                  \
    X(CU_SYNC_DOMAIN_REMOTE, CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE, 1)                                                      \
    X(CU_MAP_UINT16, CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                                                                \
    X(CU_MAP_NO_INTERLEAVE, CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                                                          \
    X(CU_MAP_SWIZZLE_128, CU_TENSOR_MAP_SWIZZLE_128B, 3)                                                               \
    X(CU_MAP_PROMOTE_256, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, 3)                                                       \
    X(CU_MAP_FILL_ZERO, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

#define ISOMEM_DRIVER_CONSTANT(ours, theirs, value) ours = (value),
enum { ISOMEM_DRIVER_CONSTANTS(ISOMEM_DRIVER_CONSTANT) };
#undef ISOMEM_DRIVER_CONSTANT

struct cu_uuid {
    unsigned char bytes[16];
};

struct cu_ipc_handle {
    char bytes[64];
};

struct cu_fabric_handle {
    unsigned char bytes[64];
};

struct cu_location {
    int type;
    int id;
};

struct cu_allocation {
    int type;
    int handle_types;
    struct cu_location location;
    void *windows_only;
    unsigned char compression, rdma_capable, unused[6];
};

struct cu_access {
    struct cu_location location;
    int flags;
};

struct cu_multicast {
    unsigned devices;
    size_t bytes;
    uint64_t handle_types;
    uint64_t flags;
};

struct cu_launch_attribute {
    int id;
    union {
        char room[64];
        void *alignment;
        int flag;
        unsigned size[3];
    } value;
};

struct cu_launch {
    unsigned grid[3];
    unsigned block[3];
    unsigned shared_bytes;
    cudaStream_t stream;
    struct cu_launch_attribute *attributes;
    unsigned attribute_count;
};

/* X(name, suffix of the exported symbol, parameters). Each returns CU_OK or an error. */
#define ISOMEM_DRIVER_CALLS(X)                                                                                         \
    X(cuInit, , (unsigned flags))                                                                                      \
    X(cuDriverGetVersion, , (int *version))                                                                            \
    X(cuGetErrorName, , (int error, const char **name))                                                                \
    X(cuDeviceGetCount, , (int *count))                                                                                \
    X(cuDeviceGetName, , (char *name, int length, int device))                                                         \
    X(cuDeviceGetUuid, _v2, (struct cu_uuid * uuid, int device))                                                       \
    X(cuDeviceGetPCIBusId, , (char *id, int length, int device))                                                       \
    X(cuDeviceGetAttribute, , (int *value, int attribute, int device))                                                 \
    X(cuDeviceGetP2PAttribute, , (int *value, int attribute, int from, int to))                                        \
    X(cuDeviceCanAccessPeer, , (int *can, int device, int peer))                                                       \
    X(cuDeviceTotalMem, _v2, (size_t * bytes, int device))                                                             \
    X(cuDevicePrimaryCtxRetain, , (cu_context * context, int device))                                                  \
    X(cuDevicePrimaryCtxRelease, _v2, (int device))                                                                    \
    X(cuCtxCreate, _v2, (cu_context * context, unsigned flags, int device))                                            \
    X(cuCtxDestroy, _v2, (cu_context context))                                                                         \
    X(cuCtxPopCurrent, _v2, (cu_context * context))                                                                    \
    X(cuCtxSetLimit, , (int limit, size_t value))                                                                      \
    X(cuCtxGetCurrent, , (cu_context * context))                                                                       \
    X(cuCtxSetCurrent, , (cu_context context))                                                                         \
    X(cuCtxGetDevice, , (int *device))                                                                                 \
    X(cuCtxGetId, , (cu_context context, uint64_t * id))                                                               \
    X(cuCtxSynchronize, , (void))                                                                                      \
    X(cuMemGetInfo, _v2, (size_t * available, size_t * total))                                                         \
    X(cuMemAlloc, _v2, (cu_address * address, size_t bytes))                                                           \
    X(cuMemFree, _v2, (cu_address address))                                                                            \
    X(cuMemHostAlloc, , (void **address, size_t bytes, unsigned flags))                                                \
    X(cuMemFreeHost, , (void *address))                                                                                \
    X(cuMemHostRegister, _v2, (void *address, size_t bytes, unsigned flags))                                           \
    X(cuMemHostUnregister, , (void *address))                                                                          \
    X(cuMemHostGetDevicePointer, _v2, (cu_address * on_device, void *address, unsigned flags))                         \
    X(cuPointerGetAttributes, , (unsigned count, int *attributes, void **values, cu_address address))                  \
    X(cuMemcpyAsync, , (cu_address to, cu_address from, size_t bytes, cudaStream_t stream))                            \
    X(cuMemsetD8Async, , (cu_address to, unsigned char value, size_t bytes, cudaStream_t stream))                      \
    X(cuIpcGetMemHandle, , (struct cu_ipc_handle * handle, cu_address address))                                        \
    X(cuIpcOpenMemHandle, _v2, (cu_address * address, struct cu_ipc_handle handle, unsigned flags))                    \
    X(cuIpcCloseMemHandle, , (cu_address address))                                                                     \
    X(cuMemGetAllocationGranularity, , (size_t * bytes, const struct cu_allocation *kind, int option))                 \
    X(cuMemAddressReserve, , (cu_address * address, size_t bytes, size_t alignment, cu_address hint, uint64_t flags))  \
    X(cuMemAddressFree, , (cu_address address, size_t bytes))                                                          \
    X(cuMemCreate, , (cu_handle * handle, size_t bytes, const struct cu_allocation *kind, uint64_t flags))             \
    X(cuMemRetainAllocationHandle, , (cu_handle * handle, void *address))                                              \
    X(cuMemGetAddressRange, _v2, (cu_address * start, size_t * bytes, cu_address address))                             \
    X(cuMemRelease, , (cu_handle handle))                                                                              \
    X(cuMemExportToShareableHandle, , (void *descriptor, cu_handle handle, int type, uint64_t flags))                  \
    X(cuMemImportFromShareableHandle, , (cu_handle * handle, void *descriptor, int type))                              \
    X(cuMemMap, , (cu_address address, size_t bytes, size_t offset, cu_handle handle, uint64_t flags))                 \
    X(cuMemUnmap, , (cu_address address, size_t bytes))                                                                \
    X(cuMemSetAccess, , (cu_address address, size_t bytes, const struct cu_access *access, size_t count))              \
    X(cuStreamCreate, , (cudaStream_t * stream, unsigned flags))                                                       \
    X(cuStreamCreateWithPriority, , (cudaStream_t * stream, unsigned flags, int priority))                             \
    X(cuStreamDestroy, _v2, (cudaStream_t stream))                                                                     \
    X(cuStreamSynchronize, , (cudaStream_t stream))                                                                    \
    X(cuStreamWaitEvent, , (cudaStream_t stream, cu_event event, unsigned flags))                                      \
    X(cuStreamGetId, , (cudaStream_t stream, uint64_t * id))                                                           \
    X(cuStreamGetCaptureInfo, _v2,                                                                                     \
      (cudaStream_t stream, int *status, uint64_t *id, cu_graph *graph, const cu_graph_node **last, size_t *count))    \
    X(cuStreamUpdateCaptureDependencies, , (cudaStream_t stream, cu_graph_node * nodes, size_t count, unsigned how))   \
    X(cuStreamBeginCapture, _v2, (cudaStream_t stream, int mode))                                                      \
    X(cuStreamEndCapture, , (cudaStream_t stream, cu_graph * graph))                                                   \
    X(cuGraphInstantiateWithFlags, , (cu_graph_exec * replay, cu_graph graph, uint64_t flags))                         \
    X(cuGraphLaunch, , (cu_graph_exec replay, cudaStream_t stream))                                                    \
    X(cuGraphExecDestroy, , (cu_graph_exec replay))                                                                    \
    X(cuGraphDestroy, , (cu_graph graph))                                                                              \
    X(cuEventCreate, , (cu_event * event, unsigned flags))                                                             \
    X(cuEventRecord, , (cu_event event, cudaStream_t stream))                                                          \
    X(cuEventElapsedTime, , (float *milliseconds, cu_event start, cu_event end))                                       \
    X(cuEventDestroy, _v2, (cu_event event))                                                                           \
    X(cuModuleLoadData, , (CUmodule * module, const void *image))                                                      \
    X(cuModuleGetFunction, , (cu_function * function, CUmodule module, const char *name))                              \
    X(cuLibraryGetModule, , (CUmodule * module, CUlibrary library))                                                    \
    X(cuModuleGetGlobal, _v2, (cu_address * address, size_t * bytes, CUmodule module, const char *name))               \
    X(cuFuncGetAttribute, , (int *value, int attribute, cu_function function))                                         \
    X(cuFuncSetAttribute, , (cu_function function, int attribute, int value))                                          \
    X(cuThreadExchangeStreamCaptureMode, , (int *mode))                                                                \
    X(cuTensorMapEncodeTiled, ,                                                                                        \
      (void *map, int type, uint32_t rank, void *base, const uint64_t *size, const uint64_t *strides,                  \
       const uint32_t *box, const uint32_t *steps, int interleave, int swizzle, int promotion, int fill))              \
    X(cuLaunchKernelEx, , (const struct cu_launch *launch, cu_function function, void **arguments, void **extra))

/* Null in a driver older than 12.1. */
#define ISOMEM_DRIVER_MULTICAST_CALLS(X)                                                                               \
    X(cuMulticastGetGranularity, , (size_t * bytes, const struct cu_multicast *kind, int option))                      \
    X(cuMulticastCreate, , (cu_handle * multicast, const struct cu_multicast *kind))                                   \
    X(cuMulticastAddDevice, , (cu_handle multicast, int device))                                                       \
    X(cuMulticastBindAddr, , (cu_handle multicast, size_t offset, cu_address address, size_t bytes, uint64_t flags))   \
    X(cuMulticastUnbind, , (cu_handle multicast, int device, size_t offset, size_t bytes))

struct isomem_driver {
#define ISOMEM_DRIVER_FIELD(name, suffix, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
    ISOMEM_DRIVER_CALLS(ISOMEM_DRIVER_FIELD)
    ISOMEM_DRIVER_MULTICAST_CALLS(ISOMEM_DRIVER_FIELD)
#undef ISOMEM_DRIVER_FIELD
};

extern struct isomem_driver isomem_cuda;

/* Opens libcuda.so.1 and starts it, once. SHMEMX_ERROR_NO_GPU where there is no driver or no GPU. */
int isomem_driver_open(const char *call);

/* Turns a driver's result into one of our codes, with a message that names the driver's call. */
int isomem_driver_result(const char *call, const char *driver_call, int result);

#define ISOMEM_CUDA(call, name, ...) isomem_driver_result(call, #name, isomem_cuda.name(__VA_ARGS__))
