// The pairs of an alltoallv in a program's kernel that have too much for packets.
#ifndef ISOMEM_DEVICE_IN_KERNEL_ALLTOALLV_BULK_CUH
#define ISOMEM_DEVICE_IN_KERNEL_ALLTOALLV_BULK_CUH

#include "../collectives/alltoallv_bulk.cuh"
#include "bulk_job.cuh"
#include "copy.cuh"

struct isomem_exchange_job : isomem_bulk_call {
    uint64_t opened;
    const isomem_exchange &exchange;
};

// leg_of(job, rank) gives what there is to copy for each rank. The tiles are numbered right through the legs, so uneven
// loads spread over all warps, and from the next rank on, so that the PEs send to different peers at any time.
template <class Legs>
ISOMEM_DEVICE void isomem_copy_light_legs(const isomem_exchange_job &stored, uint32_t warp, uint32_t warps,
                                          Legs leg_of) {
    ISOMEM_NO_UNROLL
    for (uint32_t tile = warp, turn = 1;;) {
        const isomem_exchange_job &job = isomem_afresh(stored);
        const uint32_t npes = job.call.team.size, rank = job.call.team.rank + turn;
        if (turn > npes)
            return;
        const isomem_leg leg = leg_of(job, (int)(rank < npes ? rank : rank - npes));
        if (const uint64_t at = (uint64_t)tile * ISOMEM_LIGHT_TILE; at < leg.bytes) {
            tile += warps;
            isomem_copy_light_tile(leg.to + at, leg.from + at, shmemx_piece(leg.bytes, at, ISOMEM_LIGHT_TILE));
        } else {
            tile -= (uint32_t)((leg.bytes + ISOMEM_LIGHT_TILE - 1) / ISOMEM_LIGHT_TILE), turn++;
        }
    }
}

// In each step a block fills one of its two inboxes on every peer with `chunk` bytes, and empties those of the step
// before. Half of the warps begin with each, so that a link to host memory works both ways at once.
ISOMEM_DEVICE void isomem_step_through_inboxes(const isomem_exchange_job &stored,
                                               const isomem_exchange_memory &memory) {
    ISOMEM_NO_UNROLL
    for (uint32_t turn = 0; turn < 2; turn++) {
        const uint32_t warp = isomem_thread_index() / SHMEMX_WARP;
        const bool sends = (turn + warp) % 2;
        isomem_copy_light_legs(
            stored, warp, isomem_block_size() / SHMEMX_WARP, [&](const isomem_exchange_job &job, int rank) {
                const shmemx_team_view_t &team = job.call.team;
                const isomem_leg leg = (sends ? memory.out : memory.in).at[rank];
                const uint32_t round = job.channel.steps - !sends; // it wraps before the first, and no leg is that long
                const uint64_t done = (uint64_t)round * job.chunk;
                const uint32_t box = (2 * job.channel.index + round % 2) * team.size + (sends ? team.rank : rank);
                char *inbox = team.bulk + (uint64_t)box * job.chunk;
                return isomem_leg{sends && rank != team.rank ? shmemx_peer(team, inbox, rank) : leg.to + done,
                                  sends ? leg.from + done : inbox, shmemx_piece(leg.bytes, done, job.chunk)};
            });
    }
}

// Every thread of the call.
ISOMEM_DEVICE void isomem_run_exchange_in_bulk(isomem_exchange_job &stored, isomem_exchange_memory &memory) {
    isomem_exchange_job &job = isomem_afresh(stored);
    const isomem_inbox_slices slices = isomem_slice_inboxes(job.exchange);
    if (slices.mine >= slices.count)
        return;
    job.chunk = slices.bytes();
    isomem_lay_out_legs({{job.call, job.opened}, job.exchange, memory.table}, memory, slices);
    if (!isomem_afresh(stored).chunk) {
        isomem_copy_light_legs(stored, isomem_thread_index() / SHMEMX_WARP * isomem_grid_size() + isomem_block_index(),
                               isomem_block_size() / SHMEMX_WARP * isomem_grid_size(),
                               [&](const isomem_exchange_job &, int rank) { return memory.out.at[rank]; });
        shmemx_finish_grid<isomem_grid_block>(isomem_afresh(stored).call);
        return;
    }
    for (;;) {
        isomem_step_through_inboxes(stored, memory);
        // A step also says that the peers have emptied the inboxes that the next one fills.
        isomem_exchange_job &now = isomem_afresh(stored);
        if ((uint64_t)now.channel.steps * now.chunk >= isomem_longest_leg(memory, now.call.team.size))
            return now.channel.close(now.call.team);
        if (!now.channel.step(now.call))
            return;
    }
}

#endif
