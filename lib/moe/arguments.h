/* The arguments of the kernels in kernels.cu. Valid C and C++. */
#pragma once
#include "device/moe/routed.h"
#include "gpu/launch/arguments.h"

struct isomem_dispatch_arguments {
    struct isomem_moe_batch batch;
    struct isomem_moe_view moe;
    struct isomem_launch launch;
};

struct isomem_routed_arguments {
    struct isomem_moe_routed routed;
    struct isomem_moe_staging staging;
    struct isomem_moe_view moe;
    struct isomem_launch launch;
};

struct isomem_combine_arguments {
    struct isomem_moe_results results;
    struct isomem_moe_view moe;
    struct isomem_launch launch;
};
