/* The arguments of the kernels in kernels.cu and remote_kernels.cu. Valid C and C++. */
#pragma once
#include "device/moe/remote.h"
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

struct isomem_remote_moe_arguments {
    struct isomem_moe_remote_call call;
    struct isomem_signature signature;
    struct isomem_team_view whole; /* the team on all its machines; the launch has its part on this one */
    struct isomem_launch launch;
};
