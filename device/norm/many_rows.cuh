// The fused norm for many rows, in two kernels. In the first each PE sums its slice of the rows into an outbox in its
// bulk scratch. The second normalises them straight from every PE's outbox, so the sums are never written out in full,
// and 2 (n - 1) / n of the rows cross a PE's links: the minimum. That kernel waits for no peer, so it can fill the GPU.
//
// A PE writes its outbox again only after every peer's next signature, which follows that peer's second kernel.
#ifndef ISOMEM_DEVICE_NORM_MANY_ROWS_CUH
#define ISOMEM_DEVICE_NORM_MANY_ROWS_CUH

#include "../protocol/channel.cuh"
#include "../protocol/ranks.cuh"
#include "../protocol/tiles.cuh"
#include "rows.cuh"

// Each slice of these vectors goes to its PE's copy of the inbox, this PE's too.
template <bool Regular>
ISOMEM_DEVICE void isomem_scatter_slices(const isomem_team_view &team, isomem_slicing slicing, isomem_vector *inbox,
                                         isomem_rows<Regular> rows, shmemx_batch_t vectors) {
    constexpr int depth = Regular ? 16 : 1;
    ISOMEM_NO_UNROLL
    for (shmemx_batch_t batch = vectors; batch.has(0); batch.first += depth * batch.step) {
        isomem_vector terms[depth];
        shmemx_unrolled<depth>([&](int d) { terms[d] = rows.load(batch.at(d)); });
        shmemx_unrolled<depth>([&](int d) {
            isomem_vector *to =
                isomem_peer(team, inbox + slicing.column_of(batch.at(d)), (int)slicing.slice_of(batch.at(d)));
            if (batch.has(d))
                isomem_store_weak(to, terms[d]);
        });
    }
}

// sums[c] = the sum over the ranks of *term_at(rank, c), with sixteen loads in flight for each thread.
template <int Width, class Term>
ISOMEM_DEVICE void isomem_sum_slice(int npes, isomem_reduction how, isomem_vector *sums, shmemx_batch_t columns,
                                    Term term_at) {
    const shmemx_ranks_t<Width> ranks = {npes};
    constexpr int depth = shmemx_ranks_t<Width>::DEPTH;
    ISOMEM_NO_UNROLL
    for (shmemx_batch_t batch = columns; batch.has(0); batch.first += depth * batch.step) {
        if constexpr (Width == SHMEMX_ANY_WIDTH) {
            isomem_store_weak(sums + batch.first, ranks.reduce(how, [&](int first, auto &terms) {
                ranks.batch(first, [&](int rank, int k) { terms[k] = isomem_load_weak(term_at(rank, batch.first)); });
            }));
        } else {
            isomem_vector terms[depth][Width];
            shmemx_unrolled<depth * Width>([&](int i) {
                const int rank = i % Width;
                terms[i / Width][rank] =
                    isomem_load_weak(term_at(rank <= Width / 2 || rank < npes ? rank : 0, batch.at(i / Width)));
            });
            shmemx_unrolled<depth>([&](int d) {
                const isomem_vector sum = isomem_sum(how, terms[d], npes);
                if (batch.has(d))
                    isomem_store_weak(sums + batch.at(d), sum);
            });
        }
    }
}

// The first, after isomem_meet_peers. Each channel takes a run of the columns. A source that the peers cannot read is
// scattered to inboxes first, which follow the outbox.
template <int Width>
ISOMEM_DEVICE void isomem_sum_rows(shmemx_collective_t &call, shmemx_channel_t<isomem_part_group> channel,
                                   isomem_reduction how, const isomem_norm &norm, const char *src,
                                   const isomem_norm_slices &slices) {
    const isomem_team_view &team = call.team;
    const isomem_slicing slicing = {(uint32_t)team.size, slices.inverse};
    const uint32_t thread = channel.group.rank(), threads = channel.group.size(),
                   vectors = norm.rows * norm.row_vectors;
    const uint32_t first = channel.index * slices.columns_in_channel;
    const uint32_t end = first + shmemx_piece(slicing.columns(team.rank, vectors), first, slices.columns_in_channel);
    isomem_vector *outbox = (isomem_vector *)team.bulk, *inboxes = outbox + slices.columns;
    if (slices.pulls) {
        isomem_sum_slice<Width>(team.size, how, outbox, {first + thread, threads, end}, [&](int rank, uint32_t column) {
            return isomem_peer(team, (const isomem_vector *)src + slicing.vector_at(team.rank, column), rank);
        });
    } else {
        const uint32_t start = first * team.size;
        const shmemx_batch_t mine = {start + thread, threads,
                                     start + shmemx_piece(vectors, start, slices.columns_in_channel * team.size)};
        isomem_vector *inbox = inboxes + team.rank * slices.columns;
        if (((uintptr_t)src | norm.row_bytes) % 16 == 0)
            isomem_scatter_slices<true>(team, slicing, inbox, {src, norm, 0}, mine);
        else
            isomem_scatter_slices<false>(team, slicing, inbox, {src, norm, 0}, mine);
        if (!channel.step(call))
            return;
        isomem_sum_slice<Width>(team.size, how, outbox, {first + thread, threads, end},
                                [&](int rank, uint32_t column) { return inboxes + (rank * slices.columns + column); });
    }
    channel.step(call);
    channel.close(team);
}

// For the second.
ISOMEM_DEVICE void isomem_fetch_sums(const isomem_team_view &team, const isomem_norm &norm,
                                     const isomem_norm_slices &slices, uint32_t row, shmemx_batch_t mine,
                                     isomem_norm_tile &tile) {
    const isomem_slicing slicing = {(uint32_t)team.size, slices.inverse};
    shmemx_unrolled<ISOMEM_NORM_DEPTH>([&](int d) {
        const uint32_t at = row * norm.row_vectors + mine.at(d);
        tile[d] = isomem_load_weak(
            isomem_peer(team, (const isomem_vector *)team.bulk + slicing.column_of(at), (int)slicing.slice_of(at)));
    });
}

#endif
