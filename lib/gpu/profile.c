#include "profile.h"

#include "cost_model.h"

#define K(count) ((count)*1024)

/* Estimates for TCP, where 32 to 64 KiB take about as long as a hop, and 256 KiB fit one of UCX's segments. */
const struct isomem_network_profile isomem_network_profile = {.staging = K(16384),
                                                              .slot = {K(32), K(256)},
                                                              .least_piece = K(64),
                                                              .one_hop = {K(32), K(256)},
                                                              .early = K(256),
                                                              .rings = 16};

/* Where the times cross for PEs that share an H100. A short message waits for an SM's queues, and a launch for every
 * further SM; the two costs meet at about 512 packets to a block. Eight PEs took a third longer with one block each
 * than with 12. Other links start from these, and keep those that depend on the GPU alone. */
static struct isomem_profile measured_on_one_gpu(int npes) {
#define BY_SIZE(two, up_to_four, more) (npes <= 2 ? (two) : npes <= 4 ? (up_to_four) : (more))
    return (struct isomem_profile){
        .one_hop = K(512),
        .allreduce = {BY_SIZE(K(2048), K(1536), K(576)), BY_SIZE(K(1024), K(768), K(256))},
        .reduce = BY_SIZE(K(2048), K(1536), K(576)),
        .light_in_one_hop = npes <= 2 || npes > 4,
        .light_one_hop = BY_SIZE(~0U, K(112), K(24)),
        .norm = {BY_SIZE(K(4096), K(1280), K(512)), BY_SIZE(K(1024), K(768), K(320))},
        .gathered = {npes <= 4 ? K(1792) : K(704), BY_SIZE(K(768), K(640), K(288))},
        .exchanged = {K(4096), npes <= 4 ? K(2048) : K(1280)},
        .alltoall = npes <= 4 ? K(1280) : K(768),
        .broadcast = BY_SIZE(K(4096), K(7168), K(3584)),
        .offered = K(2048),
        .grouped = {K(64), K(512)},
        .least_piece = K(8),
        .in_kernel = K(512),
        .inbox = K(4096),
        .pulled = K(2048),
        .one_step_in_switch = K(64),
        .long_call = K(4096),
        .staged_vectors = {16, 32},
        .bulk_blocks = ISOMEM_MAX_CHANNELS,
        .bulk_threads = 64,
        .polling_blocks = ISOMEM_MAX_CHANNELS,
        .packet_threads = BY_SIZE(256, 128, 64),
        .packet_blocks = npes <= 4 ? 1 : 12,
        /* clang-format off */
        .products = {.one_hop = K(384), .thin_columns = 56, .thin_short_k = 256, .thin_turns = 3, .thin_k_for_tile = 80,
                     .thin_k_for_row = 10, .thin_rows = 16, .thin_sharers = 4, .fused_least_k = 512,
                     .fused_most_k = 4096, .fused_most_k_confined = 1024, .fused_tiles = 256, .fused_percent_used = 85,
                     .fused_mapped = 1 << 30, .scatter_most_k = 8192, .gathering_most_n = 4096,
                     .gather_as_columns = 400, .gathering_least_strip = 5},
        /* clang-format on */
    };
}

/* docs/links.md gives the source of each figure. */
static const struct isomem_link_costs
    nvlink = {.latency = 1.25, .read = 2.5, .fence = 3.1, .bandwidth = 370e3, .packet_crossings = 1},
    pcie = {.latency = 1.3, .read = 2.6, .fence = 3.2, .bandwidth = 40e3, .packet_crossings = 1},
    host = {.latency = 2.15,
            .read = 1.3,
            .fence = 0.7,
            .bandwidth = 40e3,
            .packet_crossings = 2,
            .one_way = 50e3,
            .poll = 1.1};

/* A host bridge is slow at passing on what many GPUs send each other, and slowest with reads. */
static void spare_the_bridge(struct isomem_profile *profile, bool has_host_scratch) {
    profile->stages_all = true;
    profile->products.fused_most_k = profile->products.fused_most_k_confined = profile->products.gathering_most_n = 0;
    if (has_host_scratch)
        return;
    /* Packets only ever write to a peer. */
    profile->allreduce[0] = profile->norm[0] = profile->gathered[0] = profile->broadcast = profile->in_kernel = ~0U;
    profile->allreduce[1] = profile->gathered[1] = profile->reduce = ~0U;
}

struct isomem_profile isomem_profile_for(enum isomem_link link, bool has_host_scratch, struct isomem_team_shape shape) {
    struct isomem_profile profile = measured_on_one_gpu(shape.npes);
    profile.link = link;
    switch (link) {
    case ISOMEM_LINK_LOCAL:
        break;
    case ISOMEM_LINK_NVLINK:
        isomem_apply_costs(&profile, nvlink, shape);
        break;
    case ISOMEM_LINK_PCIE:
    case ISOMEM_LINK_BRIDGE:
    case ISOMEM_LINK_HOST:
        isomem_apply_costs(&profile, link == ISOMEM_LINK_HOST || has_host_scratch ? host : pcie, shape);
        profile.pulled = 0; /* to save a fence is worth less here than to write */
        break;
    }
    if (link == ISOMEM_LINK_BRIDGE)
        spare_the_bridge(&profile, has_host_scratch);
    return profile;
}

struct isomem_limits isomem_limits_for(const struct isomem_profile *profile, int npes, bool in_kernel) {
    const uint32_t pes = (uint32_t)npes, peers = pes > 1 ? pes - 1 : 1;
    struct isomem_limits limits = {.one_hop = npes <= 2 ? ~0U : profile->one_hop / peers, .inbox = profile->inbox};
    for (int direct = 0; direct < 2; direct++) {
        limits.allreduce[direct] = in_kernel ? profile->in_kernel : profile->allreduce[direct];
        limits.part[direct] = in_kernel ? profile->in_kernel / pes : profile->gathered[direct] / peers;
        limits.pair[direct] = profile->exchanged[direct] / pes;
    }
    return limits;
}
