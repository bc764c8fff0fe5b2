/* The scales of a cast to e4m3, on the CPU and on the GPU. Valid C and C++. */
#ifndef ISOMEM_DEVICE_PROTOCOL_SCALES_H
#define ISOMEM_DEVICE_PROTOCOL_SCALES_H

#include "../base/abi.h"
#include <shmem/norm_types.h>

/* A scale is the greater of a magnitude and the first, over the second, which is e4m3's largest value. */
#define ISOMEM_LEAST_MAGNITUDE 1e-10f
#define ISOMEM_E4M3_LARGEST 448.0f

ISOMEM_ANYWHERE uint32_t isomem_scale_groups(uint32_t hidden) {
    return (hidden + SHMEMX_SCALE_GROUP - 1) / SHMEMX_SCALE_GROUP;
}

#endif
