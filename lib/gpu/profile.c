#include "profile.h"

#define K(count) ((count)*1024)

/* Where the times cross for PEs that share an H100. A short message waits for an SM's queues, and a launch for every
 * further SM; the two costs meet at about 512 packets to a block. Eight PEs took a third longer with one block each
 * than with 12. */
/* clang-format off */
#define FITTED_ON_ONE_GPU \
    .one_hop = K(512), .allreduce = {{K(2048), K(1536), K(576)}, {K(1024), K(768), K(256)}}, \
    .gathered = {K(640), K(400)}, .exchanged = {{K(3072), K(3072), K(1920)}, {K(2048), K(2048), K(1280)}}, \
    .broadcast = K(4096), .offered = K(2048), .grouped = {K(64), K(512)}, .least_piece = K(8), .remote_rings = 16, \
    .in_kernel = K(512), .inbox = K(4096), .pulled = K(2048), .one_step_in_switch = K(64), .long_call = K(4096), \
    .staged_vectors = {16, 32}, .network_chunk = K(4096), .packet_threads = {256, 128, 64}, .packet_blocks = {1, 1, 12}, \
    .light_in_one_hop = {true, false, true}, .light_one_hop = {~0U, K(128), K(24)}, \
    .norm = {{K(4096), K(1280), K(512)}, {K(1024), K(768), K(320)}}, \
    .products = {.one_hop = K(384), .thin_columns = 56, .thin_short_k = 256, .thin_turns = 3, .thin_k_for_tile = 80, \
                 .thin_k_for_row = 10, .thin_rows = 16, .thin_sharers = 4, .fused_least_k = 512, .fused_most_k = 4096, \
                 .fused_most_k_confined = 1024, .fused_tiles = 256, .fused_percent_used = 85, .fused_mapped = 1 << 30, \
                 .scatter_most_k = 8192, .gathering_most_n = 4096, .gather_as_columns = 400, .gathering_least_strip = 5}
/* clang-format on */

const struct isomem_profile isomem_profiles[] = {
    [ISOMEM_LINK_LOCAL] = {"local", FITTED_ON_ONE_GPU},     [ISOMEM_LINK_NVLINK] = {"nvlink", FITTED_ON_ONE_GPU},
    [ISOMEM_LINK_PCIE] = {"pcie", FITTED_ON_ONE_GPU},       [ISOMEM_LINK_HOST] = {"host", FITTED_ON_ONE_GPU},
    [ISOMEM_LINK_NETWORK] = {"network", FITTED_ON_ONE_GPU},
};

struct isomem_limits isomem_limits_for(const struct isomem_profile *profile, int npes, bool in_kernel) {
    const uint32_t pes = (uint32_t)npes, peers = pes > 1 ? pes - 1 : 1;
    const int size = isomem_size_class(npes);
    struct isomem_limits limits = {.one_hop = npes <= 2 ? ~0U : profile->one_hop / peers, .inbox = profile->inbox};
    for (int direct = 0; direct < 2; direct++) {
        limits.allreduce[direct] = in_kernel ? profile->in_kernel : profile->allreduce[direct][size];
        limits.part[direct] = in_kernel ? profile->in_kernel / pes : profile->gathered[direct] / peers;
        limits.pair[direct] = profile->exchanged[direct][size] / pes;
    }
    return limits;
}
