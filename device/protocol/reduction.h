/* A reduction's type and operation, in the form that kernels read. Valid C and C++. */
#ifndef ISOMEM_DEVICE_PROTOCOL_REDUCTION_H
#define ISOMEM_DEVICE_PROTOCOL_REDUCTION_H

#include "../base/types.h"

#define ISOMEM_NO_SHORTCUT 0xff

struct isomem_reduction {
    uint8_t dtype;
    uint8_t op;
    uint8_t native;
    uint8_t shortcut; /* the dtype where the result is an fp32 sum times `scale`, which has code of its own */
    float scale;
};
typedef struct isomem_reduction shmemx_reduction_t;

/* What a PE multiplies its own elements by. */
struct isomem_factor {
    const void *address; /* null if it is in `bits` */
    uint64_t bits;
    uint8_t is_given;
};

ISOMEM_ANYWHERE struct isomem_reduction isomem_describe_reduction(shmemx_dtype_t dtype, shmemx_op_t op, int native,
                                                                  int npes) {
    struct isomem_reduction how = {(uint8_t)dtype, (uint8_t)op, (uint8_t)native, ISOMEM_NO_SHORTCUT, 1.0f};
    const int widened = !native && (dtype == SHMEMX_FLOAT16 || dtype == SHMEMX_BFLOAT16);
    /* Dividing by a power of two and multiplying by its inverse give the same bits. */
    const int scaled = op == SHMEMX_AVG && !(npes & (npes - 1));
    if ((widened || dtype == SHMEMX_FLOAT32) && (op == SHMEMX_SUM || scaled))
        how.shortcut = (uint8_t)dtype;
    for (int halves = npes; scaled && halves > 1; halves /= 2)
        how.scale *= 0.5f;
    return how;
}

/* The library's reduction among so many PEs. dtype and op must be valid. */
ISOMEM_ANYWHERE shmemx_reduction_t shmemx_reduction(shmemx_dtype_t dtype, shmemx_op_t op, int npes) {
    return isomem_describe_reduction(dtype, op, 0, npes);
}

/* Whether it may be used with a width of 2, 4 or 8. */
ISOMEM_ANYWHERE int shmemx_has_shortcut(shmemx_reduction_t how) { return how.shortcut != ISOMEM_NO_SHORTCUT; }

#endif
