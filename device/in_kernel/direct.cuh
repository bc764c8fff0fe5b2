// The bulk collectives on symmetric buffers, in a program's kernel. They run after the PEs have met.
#ifndef ISOMEM_DEVICE_IN_KERNEL_DIRECT_CUH
#define ISOMEM_DEVICE_IN_KERNEL_DIRECT_CUH

#include "bulk_job.cuh"
#include "copy.cuh"
#include "reducer.cuh"

// Pulls this PE's part, which is aligned, from every src. With Gathers it pushes the result into every dest.
// A last vector that is short is read whole, which stays within the heap.
template <bool Gathers>
ISOMEM_DEVICE void isomem_reduce_direct(const isomem_bulk_job &stored, isomem_operation how) {
    const isomem_bulk_job &job = isomem_afresh(stored);
    const shmemx_team_view_t *team = &job.call.team;
    const shmemx_buffer_t<> src = job.src.of(team->rank);
    int npes = team->size;
    const char *const end = src.base + src.bytes;
    ISOMEM_NO_UNROLL
    for (const char *mine = src.base + 16 * (isomem_block_index() * isomem_block_size() + isomem_thread_index());
         mine < end; mine += 16 * isomem_grid_size() * isomem_block_size(), isomem_forget(npes)) {
        const shmemx_b128_t result =
            isomem_reduce_batches(how, npes, [&](int first, isomem_batch &terms) ISOMEM_IN_LINE {
                const char *theirs[ISOMEM_BATCH];
                shmemx_unrolled<ISOMEM_BATCH>([&](int k) { theirs[k] = shmemx_peer(*team, mine, first + k); });
                const int left = isomem_opaque(npes - first);
                shmemx_unrolled<ISOMEM_BATCH>([&](int k) {
                    if (k == 0 || k < left)
                        terms[k] = shmemx_load((const shmemx_b128_t *)theirs[k]);
                });
                return true;
            });
        const isomem_bulk_job &now = isomem_afresh(stored);
        char *to = now.dest.base + (mine - now.src.base) - (Gathers ? 0 : team->rank * now.src.stride);
        const bool is_whole = end - mine >= 16 && (uintptr_t)to % 16 == 0;
        ISOMEM_NO_UNROLL
        for (int rank = 0; rank < (Gathers ? npes : 1); rank++) {
            char *target = Gathers ? shmemx_peer(*team, to, rank) : to;
            if (__builtin_expect(is_whole, 1))
                shmemx_store((shmemx_b128_t *)target, result);
            else
                isomem_store_bytes_in_line(target, end - mine, result);
        }
    }
}

// It reads each byte of src once.
ISOMEM_DEVICE void isomem_gather_direct(const isomem_bulk_job &stored) {
    ISOMEM_NO_UNROLL
    for (uint32_t tile = isomem_thread_index() / SHMEMX_WARP * isomem_grid_size() + isomem_block_index();;
         tile += isomem_block_size() / SHMEMX_WARP * isomem_grid_size()) {
        const isomem_bulk_job &job = isomem_afresh(stored);
        const shmemx_team_view_t &team = job.call.team;
        const uint64_t at = (uint64_t)tile * ISOMEM_LIGHT_TILE;
        if (at >= job.src.bytes)
            return;
        char *to = job.dest.of(team.rank).base + at;
        const char *from = job.src.base + at;
        isomem_copy_light_tile(to, from, shmemx_piece(job.src.bytes, at, ISOMEM_LIGHT_TILE), [&](auto copy_to) {
            // Each PE starts with another peer, so that no link is idle.
            const int npes = team.size;
            ISOMEM_NO_UNROLL
            for (int left = npes - (to == from), rank = team.rank; left; left--) {
                rank = rank + 1 < npes ? rank + 1 : 0;
                copy_to(shmemx_peer(team, to, rank));
            }
        });
    }
}

template <bool Reduces, bool Gathers>
ISOMEM_DEVICE void isomem_run_direct(isomem_bulk_job &stored, isomem_operation how) {
    if constexpr (Reduces)
        isomem_reduce_direct<Gathers>(stored, how);
    else
        isomem_gather_direct(stored);
    // The peers have read this PE's src and filled its dest.
    isomem_bulk_job &job = isomem_afresh(stored);
    Gathers ? job.channel.step(job.call) : job.channel.step_after_reads(job.call);
    job.channel.close(job.call.team);
}

#endif
