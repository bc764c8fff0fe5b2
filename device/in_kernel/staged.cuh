// The bulk collectives for any buffers, in a program's kernel. Blocks take turns at chunks of every part.
//
// In one step a block scatters a chunk to the owners' inboxes, reduces the one before into its outbox, and gathers the
// one before that from the peers' outboxes. A reduce-scatter has no outbox, and an allgather copies src into it. There
// are two of each box, so a step also says that the peers have emptied those that the next one fills.
#ifndef ISOMEM_DEVICE_IN_KERNEL_STAGED_CUH
#define ISOMEM_DEVICE_IN_KERNEL_STAGED_CUH

#include "../collectives/copies.cuh"
#include "bulk_job.cuh"
#include "copy.cuh"
#include "reducer.cuh"

template <bool Reduces, bool Gathers>
ISOMEM_DEVICE uint32_t isomem_staged_boxes(int npes) {
    return 2 * (Reduces * npes + Gathers);
}

// A block's `number`-th chunk, which is empty if that is negative.
template <bool Reduces, bool Gathers>
struct isomem_staged_chunk {
    const isomem_bulk_job &job;
    int number;

    ISOMEM_DEVICE uint64_t start() const {
        return ((uint64_t)(number < 0 ? 0 : number) * isomem_grid_size() + isomem_block_index()) * job.chunk;
    }
    ISOMEM_DEVICE bool exists() const { return number >= 0 && start() < job.src.bytes; }

    ISOMEM_DEVICE shmemx_buffer_t<> in(const isomem_parts &parts, int rank) const {
        const shmemx_buffer_t<> part = parts.of(rank);
        return {part.base + start(), number < 0 ? 0 : shmemx_piece(part.bytes, start(), job.chunk)};
    }

    ISOMEM_DEVICE char *box(uint32_t index) const {
        const uint32_t boxes = isomem_staged_boxes<Reduces, Gathers>(job.call.team.size);
        return job.call.team.bulk + (uint64_t)(isomem_block_index() * boxes + 2 * index + (number & 1)) * job.chunk;
    }
    ISOMEM_DEVICE char *inbox(int sender) const { return box(Gathers + sender); }
    ISOMEM_DEVICE char *outbox() const { return box(0); }
};

// The copies of a step. Those of the two directions alternate, so that a link to host memory works both ways at once.
template <bool Reduces, bool Gathers>
ISOMEM_DEVICE uint32_t isomem_staged_copies(int npes) {
    return Reduces ? (1 + Gathers) * (npes - 1) : npes + 1;
}

template <bool Reduces, bool Gathers>
ISOMEM_DEVICE isomem_leg isomem_staged_copy_at(const isomem_bulk_job &job, int step, int index) {
    const shmemx_team_view_t &team = job.call.team;
    const isomem_staged_chunk<Reduces, Gathers> sent = {job, step}, gathered = {job, step - 1 - Reduces};
    const int peer = Reduces && Gathers ? index / 2 : index, rank = peer + (peer >= team.rank);
    if (!Reduces && rank >= team.size) {
        const shmemx_buffer_t<> own = sent.in(job.src, team.rank);
        char *to = rank == team.size ? sent.outbox() : sent.in(job.dest, team.rank).base;
        return {to, own.base, to == own.base ? 0 : own.bytes};
    }
    if (Reduces && (!Gathers || index % 2 == 0)) {
        const shmemx_buffer_t<> part = sent.in(job.src, rank);
        return {shmemx_peer(team, sent.inbox(team.rank), rank), part.base, part.bytes};
    }
    const shmemx_buffer_t<> part = gathered.in(job.dest, rank);
    return {part.base, shmemx_peer(team, gathered.outbox(), rank), part.bytes};
}

template <bool Reduces, bool Gathers>
ISOMEM_DEVICE void isomem_copy_staged(const isomem_bulk_job &stored) {
    ISOMEM_NO_UNROLL
    for (uint32_t tile = isomem_thread_index() / SHMEMX_WARP;; tile += isomem_block_size() / SHMEMX_WARP) {
        const isomem_bulk_job &job = isomem_afresh(stored);
        const uint32_t copies = isomem_staged_copies<Reduces, Gathers>(job.call.team.size);
        const uint32_t longest = shmemx_piece(job.src.bytes, 0, job.chunk);
        if (!copies || tile / copies * ISOMEM_LIGHT_TILE >= longest)
            return;
        // A warp's tiles would often all be of one copy, which may be empty.
        const uint32_t at = tile / copies * ISOMEM_LIGHT_TILE, index = (tile + tile / copies) % copies;
        const isomem_leg copy = isomem_staged_copy_at<Reduces, Gathers>(job, (int)job.channel.steps, (int)index);
        isomem_copy_light_tile(copy.to + at, copy.from + at, shmemx_piece(copy.bytes, at, ISOMEM_LIGHT_TILE));
    }
}

template <bool Gathers>
ISOMEM_DEVICE void isomem_reduce_staged(const isomem_bulk_job &stored, isomem_operation how) {
    const auto chunk = [&] {
        const isomem_bulk_job &job = isomem_afresh(stored);
        return isomem_staged_chunk<true, Gathers>{job, (int)job.channel.steps - 1};
    };
    ISOMEM_NO_UNROLL
    for (uint32_t column = isomem_thread_index();; column += isomem_block_size()) {
        const auto now = chunk();
        const int me = now.job.call.team.rank;
        const shmemx_buffer_t<> src = now.in(now.job.src, me);
        if (column >= src.vectors())
            return;
        // This PE's own term need not go anywhere if it is a whole vector.
        const shmemx_b128_t *own = (const shmemx_b128_t *)(column < src.whole ? src.base : now.inbox(me)) + column;
        if (__builtin_expect(column >= src.whole, 0))
            shmemx_store((shmemx_b128_t *)own, src.load(column));
        const int npes = now.job.call.team.size;
        const shmemx_b128_t result =
            isomem_reduce_batches(how, npes, [&](int first, isomem_batch &terms) ISOMEM_IN_LINE {
                const auto again = chunk();
                const int to_own = isomem_opaque(again.job.call.team.rank - first),
                          left = isomem_opaque(again.job.call.team.size - first);
                const char *inbox = again.inbox(first) + 16 * column;
                const uint32_t apart = 2 * again.job.chunk;
                shmemx_unrolled<ISOMEM_BATCH>([&](int k) {
                    terms[k] =
                        shmemx_load((k != to_own) & (k < left) ? (const shmemx_b128_t *)(inbox + k * apart) : own);
                });
                return true;
            });
        const auto done = chunk();
        if (Gathers)
            shmemx_store((shmemx_b128_t *)done.outbox() + column, result);
        const shmemx_buffer_t<> dest = done.in(done.job.dest, done.job.call.team.rank);
        isomem_parts{dest.base, 0, dest.bytes, dest.bytes}.store(0, column, result);
    }
}

// After the PEs have met.
template <bool Reduces, bool Gathers>
ISOMEM_DEVICE void isomem_run_staged(isomem_bulk_job &stored, isomem_operation how) {
    for (;;) {
        isomem_copy_staged<Reduces, Gathers>(stored);
        if constexpr (Reduces)
            isomem_reduce_staged<Gathers>(stored, how);
        // No step follows the last: the scratch is written again only after the PEs' next signatures.
        isomem_bulk_job &job = isomem_afresh(stored);
        const int step = (int)job.channel.steps;
        const isomem_staged_chunk<Reduces, Gathers> sent = {job, step}, reduced = {job, step - 1};
        if (!(sent.exists() || (Reduces && Gathers && reduced.exists())) || !job.channel.step(job.call))
            return job.channel.close(job.call.team);
    }
}

#endif
