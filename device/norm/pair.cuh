// The fused norm between two PEs, in one kernel: there one hop moves no more than two would. A group takes the rows of
// a batch of any depth.
#ifndef ISOMEM_DEVICE_NORM_PAIR_CUH
#define ISOMEM_DEVICE_NORM_PAIR_CUH

#include "../protocol/channel.cuh"
#include "../protocol/slots.cuh"
#include "normalizer.cuh"

// In packets, for few rows. Every thread of the block, once the call has begun. Its last warp compares the calls, and
// is best spare. Nothing is written before it has.
template <bool Regular>
ISOMEM_DEVICE void isomem_norm_pair_in_packets(shmemx_collective_t &call, isomem_normalizer<Regular> normalizer,
                                               shmemx_batch_t rows, const isomem_norm &norm, const char *src) {
    const int other = 1 - call.team.rank, lane = (int)(threadIdx.x % ISOMEM_WARP);
    if (threadIdx.x + ISOMEM_WARP >= blockDim.x) {
        if (blockIdx.x == 0)
            isomem_post_signature(call, lane, [] {});
        isomem_check_signatures<false>(call, lane);
        isomem_report_fault(call); // at once, since the other warps' waits end only then
    }
    bool agreed = false;
    const auto agree = [&] {
        if (!agreed)
            shmemx_all_well(call, isomem_part_group{ISOMEM_NORM_MOST_GROUPS, (int)blockDim.x});
        agreed = true;
    };
    normalizer.run(call, rows, [&](auto format, uint32_t row, shmemx_batch_t mine, isomem_norm_tile &tile) {
        isomem_norm_tile theirs;
        isomem_rows<Regular>(src, norm, row).load(mine, tile);
        shmemx_send_packets(call, other, row * norm.row_vectors, mine, tile);
        shmemx_receive_packets(call, other, row * norm.row_vectors, mine, theirs);
        shmemx_unrolled<ISOMEM_NORM_DEPTH>(
            [&](int d) { tile[d] = isomem_add_vectors<decltype(format)>(tile[d], theirs[d]); });
        agree();
    });
    agree();
}

// For more rows, after isomem_meet_peers: each PE reads all of the other's source, which is symmetric and regular, and
// is no output.
template <bool Regular>
ISOMEM_DEVICE void isomem_norm_pair_pulling(shmemx_collective_t &call, shmemx_channel_t<isomem_part_group> channel,
                                            isomem_normalizer<Regular> normalizer, shmemx_batch_t rows,
                                            const isomem_norm &norm, const char *src) {
    normalizer.run(call, rows, [&](auto format, uint32_t row, shmemx_batch_t mine, isomem_norm_tile &tile) {
        isomem_norm_tile theirs;
        isomem_rows<true>(isomem_peer(call.team, src, 1 - call.team.rank), norm, row).load(mine, theirs);
        isomem_rows<true>(src, norm, row).load(mine, tile);
        shmemx_unrolled<ISOMEM_NORM_DEPTH>(
            [&](int d) { tile[d] = isomem_add_vectors<decltype(format)>(tile[d], theirs[d]); });
    });
    channel.step_after_reads(call);
    channel.close(call.team);
}

#endif
