/* The table of collectives, and the signature by which PEs check that they make the same call. */
#ifndef ISOMEM_DEVICE_BASE_CALLS_H
#define ISOMEM_DEVICE_BASE_CALLS_H

#include "abi.h"

/* What all PEs of a call must agree on, on the CPU and on the GPU. The table below says what each collective puts in.
 */
struct isomem_signature {
    uint8_t collective;
    uint8_t algorithm; /* SHMEMX_ALGORITHM_HOST on the CPU */
    uint8_t dtype;
    uint8_t op;
    uint16_t blocks;
    uint16_t threads;
    uint64_t count;
    uint64_t src;
    uint64_t dest;
};

#define ISOMEM_SIGNATURE_NATIVE 0x80    /* added to the op */
#define ISOMEM_SIGNATURE_FACTOR 0x40    /* likewise */
#define ISOMEM_SIGNATURE_IN_KERNEL 0x80 /* added to the algorithm */

/* A buffer is signed as its offset in the GPU heap, or as one of these. */
#define ISOMEM_NOT_SYMMETRIC (~0ull)
#define ISOMEM_IN_PLACE (~1ull) /* at this PE's place in the other buffer, which is symmetric */

/* X(NAME, its name in messages, its fields...). lib/team/signature.c defines the kinds of field, and prints them.
 * Those from BUFFER on count only on the GPU. A call on the CPU goes by the name that the program used. */
/* clang-format off */
#define ISOMEM_COLLECTIVES(X) \
    X(ALLREDUCE, "shmemx_allreduce", NUMBER("nelems", count), REDUCTION, BUFFERS, LAUNCH) \
    X(REDUCE_SCATTER, "shmemx_reduce_scatter", NUMBER("nelems_per_pe", count), REDUCTION, BUFFERS, LAUNCH) \
    X(ALLGATHER, "shmemx_allgather", NUMBER("bytes_per_pe", count), BUFFERS, LAUNCH) \
    X(ALLTOALLV, "shmemx_alltoallv", NUMBER("elem_bytes", count), CHOICE("dest_offsets", src, 0, 1, "null|given"), \
      BUFFER("dest", dest), SETTING("packets up to", src, 1, 63), LAUNCH) \
    X(ALLTOALL, "shmemx_alltoall", NUMBER("bytes_per_pe", count), LAUNCH) \
    X(BROADCAST, "shmemx_broadcast", NUMBER("bytes", count), NUMBER("root", src), LAUNCH) \
    X(REDUCE, "shmemx_reduce", NUMBER("nelems", count), REDUCTION, NUMBER("root", src), LAUNCH) \
    X(GROUP, "shmemx_group", NUMBER("calls in this launch", count), NUMBER("their bytes", dest), \
      BITS("a digest of their kinds, sizes, types, operations and roots", src, 0, 63), LAUNCH) \
    X(ALLREDUCE_ROWS, "shmemx_grid_allreduce_rows", NUMBER("rows", src), NUMBER("row_elems", count), REDUCTION, LAUNCH) \
    X(MOE_DISPATCH, "shmemx_moe_dispatch", NUMBER("router", count), LAUNCH) \
    X(MOE_COMBINE, "shmemx_moe_combine", NUMBER("router", count), BUFFER("expert_rows", src), LAUNCH) \
    X(MOE_DESTROY, "shmemx_moe_destroy", NUMBER("router", count)) \
    X(GEMM_ALLREDUCE, "shmemx_gemm_allreduce", PRODUCT("m"), SETTING("ldc", src, 0, 32), BUFFER("c", dest), LAUNCH) \
    X(ALLGATHER_GEMM, "shmemx_allgather_gemm", PRODUCT("m_per_pe"), BUFFER("a", dest), \
      SETTING("symmetric gathered's place", src, 0, 32), LAUNCH) \
    X(GEMM_REDUCE_SCATTER, "shmemx_gemm_reduce_scatter", PRODUCT("m_per_pe"), LAUNCH) \
    X(ALLREDUCE_RMSNORM, "shmemx_allreduce_rmsnorm", BITS("rows", count, 32, 32), BITS("hidden", count, 0, 32), \
      FLOAT("epsilon", dest, 0), DTYPE, FLOAT("weight_bias", dest, 32), CHOICE("residual", op, 2, 1, "given|null"), \
      CHOICE("dest", op, 3, 1, "given|null"), CHOICE("quantization", op, 0, 2, "none|static|rows|groups"), \
      BUFFER("src", src), CHOICE("src is", op, 4, 1, "|overwritten"), LAUNCH) \
    /* The standard's, from kernels and on streams. `count` is one PE's part. */ \
    X(STANDARD_BARRIER, "barrier", LAUNCH) \
    X(STANDARD_BROADCAST, "broadcast", NUMBER("bytes", count), BITS("root", dtype, 0, 16), BUFFER("source", src), LAUNCH) \
    X(STANDARD_FCOLLECT, "fcollect", NUMBER("bytes", count), BUFFER("dest", dest), LAUNCH) \
    X(STANDARD_ALLTOALL, "alltoall", NUMBER("bytes", count), BUFFER("dest", dest), LAUNCH) \
    X(STANDARD_REDUCE, "reduce", NUMBER("nelems", count), REDUCTION, BUFFER("source", src), BUFFER("dest", dest), LAUNCH) \
    X(STANDARD_REDUCESCATTER, "reducescatter", NUMBER("nelems", count), REDUCTION, BUFFER("source", src), LAUNCH) \
    /* The standard's on the CPU. */ \
    X(HOST_BROADCAST, "broadcast", NUMBER("nelems", count), NUMBER("element size", dtype), NUMBER("PE_root", src)) \
    X(HOST_COLLECT, "collect", NUMBER("element size", dtype)) \
    X(HOST_FCOLLECT, "fcollect", NUMBER("nelems", count), NUMBER("element size", dtype)) \
    X(HOST_ALLTOALL, "alltoall", NUMBER("nelems", count), NUMBER("element size", dtype), NUMBER("dst", dest), \
      NUMBER("sst", src)) \
    X(HOST_REDUCE, "reduce", NUMBER("nelems", count), REDUCTION, CHOICE("scan", src, 0, 8, "|inclusive|exclusive")) \
    X(ALLOCATE, "malloc", NUMBER("size", count), NUMBER("alignment", src)) \
    X(REALLOCATE, "realloc", NUMBER("size", count), NUMBER("heap offset", src)) \
    X(FREE, "free", NUMBER("heap offset", src)) \
    X(GPU_ALLOCATE, "malloc", NUMBER("bytes", count), NUMBER("alignment", src)) \
    X(GPU_FREE, "free", NUMBER("GPU heap offset", src)) \
    X(SPLIT_STRIDED, "split", NUMBER("start", src), NUMBER("stride", dest), NUMBER("size", count)) \
    X(SPLIT_2D, "split", NUMBER("xrange", count)) \
    X(FROM_PES, "split", NUMBER("npes", count)) \
    X(SPLIT_BY_COLOR, "split", NO_FIELDS) \
    X(ACTIVE_SET, "active set", NO_FIELDS) \
    X(FINALIZE, "finalize", NO_FIELDS) \
    X(SET_UP, "set-up", NO_FIELDS) /* a step within some call: `src` is a hash of its name, and `count` the bytes */ \
    X(MOE_ROUTE, "shmemx_moe_route", NUMBER("router", count), LAUNCH) \
    X(MOE_DISPATCH_ROUTED, "shmemx_moe_dispatch_routed", NUMBER("router", count), DTYPE, \
      CHOICE("quantization", op, 0, 1, "none|groups"), LAUNCH) \
    X(MOE_COMBINE_ROUTED, "shmemx_moe_combine_routed", NUMBER("router", count), DTYPE, LAUNCH) \
    X(MOE_COMBINE_BACKWARD, "shmemx_moe_combine_backward", NUMBER("router", count), DTYPE, LAUNCH) \
    /* From shmemx_prepare. A process that has prepared one of that digest prints its name and labels instead. */ \
    X(OF_PROGRAM, "another collective of the program", BITS("name's digest", dtype, 0, 16), NUMBER("first", count), \
      NUMBER("second", src), NUMBER("third", dest), LAUNCH)

enum isomem_collective {
    ISOMEM_NO_COLLECTIVE,
#define ISOMEM_ENUMERATOR(NAME, ...) ISOMEM_COLLECTIVE_##NAME,
    ISOMEM_COLLECTIVES(ISOMEM_ENUMERATOR)
#undef ISOMEM_ENUMERATOR
    ISOMEM_COLLECTIVE_COUNT
};
/* clang-format on */

#endif
