// The bandwidth allreduces. Each PE reduces one slice, so 2 (n - 1) / n of a buffer crosses its links: the minimum.
// All run after the PEs have met.
#ifndef ISOMEM_DEVICE_COLLECTIVES_ALLREDUCE_BULK_CUH
#define ISOMEM_DEVICE_COLLECTIVES_ALLREDUCE_BULK_CUH

#include "sizes.h"
#include <shmemx_protocol.cuh>

// The fewer than 16 bytes at either end of symmetric buffers. One thread of one PE does each.
template <int Width>
ISOMEM_DEVICE void isomem_allreduce_edge(const shmemx_team_view_t &team, shmemx_reduction_t how, char *dest,
                                         const char *src, uint32_t bytes) {
    const shmemx_ranks_t<Width> ranks = {team.size};
    const shmemx_b128_t result = ranks.reduce(how, [&](int first, auto &terms) {
        ranks.batch(first, [&](int rank, int k) { terms[k] = shmemx_load_bytes(shmemx_peer(team, src, rank), bytes); });
    });
    ISOMEM_NO_UNROLL
    for (int rank = 0; rank < team.size; rank++)
        shmemx_store_bytes(shmemx_peer(team, dest, rank), bytes, result);
}

// Zero-copy: pulls a slice from every PE's src and pushes the result into every dest. The buffers are symmetric, and a
// multiple of 16 bytes apart. `slice` is at least the vectors over the PEs.
template <int Width, class Group>
ISOMEM_DEVICE void isomem_allreduce_direct(shmemx_collective_t &call, shmemx_channel_t<Group> channel,
                                           shmemx_reduction_t how, char *dest, const char *src, uint64_t bytes,
                                           uint64_t slice) {
    const shmemx_team_view_t &team = call.team;
    const shmemx_ranks_t<Width> ranks = {team.size};
    const uint64_t to_aligned = (0 - (uintptr_t)src) % 16, head = to_aligned < bytes ? to_aligned : bytes;
    const uint64_t vectors = (bytes - head) / 16, tail = head + 16 * vectors;
    const uint32_t thread = channel.index * channel.group.size() + channel.group.rank();
    if (team.rank == 0 && thread < 2) {
        const uint64_t at = thread ? tail : 0, length = thread ? bytes - tail : head;
        if (length)
            isomem_allreduce_edge<Width>(team, how, dest + at, src + at, (uint32_t)length);
    }

    const shmemx_b128_t *from = (const shmemx_b128_t *)(src + head);
    shmemx_b128_t *to = (shmemx_b128_t *)(dest + head);
    const uint64_t begin = team.rank * slice, end = begin + slice < vectors ? begin + slice : vectors;
    shmemx_pull_and_reduce<Width>(
        team, shmemx_warps_of(thread, channel.count * channel.group.size()), how, from + begin,
        end > begin ? end - begin : 0, [&](uint64_t i, shmemx_b128_t result) {
            ranks.each([&](int rank) { shmemx_store(shmemx_peer(team, to + begin + i, rank), result); });
        });
    channel.step(call); // the peers have read this PE's src and filled its dest
    channel.close(team);
}

// For any buffers. Channels take turns at chunks of `columns` vectors for each PE. In one step a channel scatters a
// chunk to the owners' inboxes, reduces the one before into its outbox, and gathers the one before that.
template <int Width, class Group, class Dest, class Buffer, class Scale = shmemx_unscaled_t>
ISOMEM_DEVICE void isomem_allreduce_staged(shmemx_collective_t &call, shmemx_channel_t<Group> channel,
                                           shmemx_reduction_t how, Dest dest, Buffer src, uint32_t columns,
                                           Scale scale = {}) {
    const shmemx_team_view_t &team = call.team;
    const shmemx_ranks_t<Width> ranks = {team.size};
    const int me = team.rank;
    const uint32_t thread = channel.group.rank(), threads = channel.group.size();
    const uint64_t chunk = (uint64_t)team.size * columns, stride = chunk * channel.count, vectors = src.vectors();
    shmemx_b128_t *scratch = (shmemx_b128_t *)team.bulk + channel.index * isomem_staging_vectors(team.size, columns);
    const auto box = [&](uint32_t step, int row) { return scratch + (step % 2 * (team.size + 1) + row) * columns; };
    const int outbox = team.size;

    uint64_t first = channel.index * chunk; // of the chunk to scatter
    for (uint32_t step = 0; channel.index * chunk < vectors; step++, first += stride) {
        const auto scatter = [&] {
            src.below(first + chunk, [&](auto from) {
                ranks.template move_columns<decltype(from)::CHECKED ? 1 : shmemx_ranks_t<Width>::DEPTH>(
                    me, thread, columns, threads,
                    [&](int rank, uint32_t c) { return from.load(first + (rank * columns + c)); },
                    [&](int rank, uint32_t c, shmemx_b128_t value) {
                        shmemx_store(shmemx_peer(team, box(step, me) + c, rank), scale(value));
                    });
            });
        };
        const auto reduce = [&] {
            const uint64_t own = first - stride + (uint64_t)me * columns;
            const auto emit = [&](auto to) {
                return [=](uint32_t c, shmemx_b128_t result) {
                    shmemx_store(box(step, outbox) + c, result);
                    to.store(own + c, result);
                };
            };
            if (!shmemx_ranks_t<Width>::ANY && own + columns <= src.whole && own + columns <= dest.whole)
                ranks.template reduce_columns<shmemx_ranks_t<Width>::DEPTH>(
                    how, thread, columns, threads,
                    [&](int batch, uint32_t c, auto &terms) {
                        ranks.batch(batch, [&](int rank, int k) {
                            terms[k] = shmemx_load((rank == me ? src.unchecked().base + own : box(step - 1, rank)) + c);
                        });
                        if constexpr (shmemx_scales<Scale>)
                            ranks.batch(batch,
                                        [&](int rank, int k) { terms[k] = rank == me ? scale(terms[k]) : terms[k]; });
                    },
                    emit(dest.unchecked()));
            else
                ranks.template reduce_columns<1>(
                    how, thread, columns, threads,
                    [&](int batch, uint32_t c, auto &terms) {
                        ranks.batch(batch, [&](int rank, int k) { terms[k] = shmemx_load(box(step - 1, rank) + c); });
                        const shmemx_b128_t mine = scale(src.load(own + c));
                        ranks.batch(batch,
                                    [&](int rank, int k) { terms[k] = shmemx_select(rank == me, mine, terms[k]); });
                    },
                    emit(dest));
        };
        const auto gather = [&] {
            const uint64_t done = first - 2 * stride;
            dest.below(done + chunk, [&](auto to) {
                ranks.template move_columns<decltype(to)::CHECKED ? 1 : shmemx_ranks_t<Width>::DEPTH>(
                    me, thread, columns, threads,
                    [&](int rank, uint32_t c) {
                        return shmemx_load(shmemx_peer(team, box(step - 1, outbox) + c, rank));
                    },
                    [&](int rank, uint32_t c, shmemx_b128_t value) { to.store(done + (rank * columns + c), value); });
            });
        };
        // In host memory half of the warps scatter last, so that the link works both ways at once.
        const bool is_late = __builtin_expect(team.in_host_memory && thread / SHMEMX_WARP % 2, 0);
        if (first < vectors && !is_late)
            scatter();
        if (step >= 1 && first - stride < vectors)
            reduce();
        if (step >= 2 && dest.is_kept())
            gather();
        if (first < vectors && is_late)
            scatter();
        // No step follows the last: a peer writes this PE's scratch again only after its next signature.
        if ((step >= 2 && first - stride >= vectors) || !channel.step(call))
            break;
    }
    channel.close(team);
}

#endif
