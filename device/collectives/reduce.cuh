// A long reduce among three PEs or more, for any buffers. The root has its input to send and the whole result to store,
// so the others do all the summing. Each byte then leaves the root once and enters it once.
#ifndef ISOMEM_DEVICE_COLLECTIVES_REDUCE_CUH
#define ISOMEM_DEVICE_COLLECTIVES_REDUCE_CUH

#include <shmemx_protocol.cuh>

// After the PEs have met. Channels take turns at chunks of `columns` vectors for each PE but the root. In one step a
// channel scatters a chunk to those owners, sends the root its sum of the one before, and the root stores the one
// before that.
template <int Width, class Group, class Buffer>
ISOMEM_DEVICE void isomem_reduce_staged(shmemx_collective_t &call, shmemx_channel_t<Group> channel,
                                        shmemx_reduction_t how, Buffer dest, Buffer src, int root, uint32_t columns) {
    constexpr int depth = shmemx_ranks_t<Width>::DEPTH;
    const shmemx_team_view_t &team = call.team;
    const shmemx_ranks_t<Width> ranks = {team.size};
    const int me = team.rank;
    const uint32_t thread = channel.group.rank(), threads = channel.group.size();
    const uint64_t chunk = (team.size - 1ull) * columns, stride = chunk * channel.count, vectors = src.vectors();
    shmemx_b128_t *scratch = (shmemx_b128_t *)team.bulk + 2ull * channel.index * team.size * columns;
    const auto box = [&](uint32_t step, int row) { return scratch + (step % 2 * team.size + row) * columns; };
    const auto part_of = [&](int owner) { return (owner - (owner > root)) * columns; };

    uint64_t first = channel.index * chunk; // of the chunk to scatter
    for (uint32_t step = 0; channel.index * chunk < vectors; step++, first += stride) {
        if (first < vectors)
            src.below(first + chunk, [&](auto from) {
                ranks.template move_columns<decltype(from)::CHECKED ? 1 : depth>(
                    me, thread, columns, threads,
                    [&](int rank, uint32_t c) {
                        return rank == root ? shmemx_b128_t{} : from.load(first + (part_of(rank) + c));
                    },
                    [&](int rank, uint32_t c, shmemx_b128_t value) {
                        if (rank != root)
                            shmemx_store(shmemx_peer(team, box(step, me) + c, rank), value);
                    });
            });
        if (me != root && step >= 1 && first - stride < vectors) {
            const uint64_t own = first - stride + part_of(me);
            shmemx_b128_t *sums = shmemx_peer(team, box(step, me), root);
            src.below(own + columns, [&](auto from) {
                ranks.template reduce_columns<decltype(from)::CHECKED ? 1 : depth>(
                    how, thread, columns, threads,
                    [&](int batch, uint32_t c, auto &terms) {
                        ranks.batch(batch, [&](int rank, int k) {
                            terms[k] = rank == me ? from.load(own + c) : shmemx_load(box(step - 1, rank) + c);
                        });
                    },
                    [&](uint32_t c, shmemx_b128_t sum) { shmemx_store(sums + c, sum); });
            });
        }
        if (me == root && step >= 2) {
            const uint64_t done = first - 2 * stride;
            dest.below(done + chunk, [&](auto to) {
                ranks.template move_columns<decltype(to)::CHECKED ? 1 : depth>(
                    me, thread, columns, threads,
                    [&](int rank, uint32_t c) { return shmemx_load(box(step - 1, rank) + c); },
                    [&](int rank, uint32_t c, shmemx_b128_t value) { to.store(done + (part_of(rank) + c), value); });
            });
        }
        // No step follows the last: a peer writes this PE's scratch again only after its next signature.
        if ((step >= 2 && first - stride >= vectors) || !channel.step(call))
            break;
    }
    channel.close(team);
}

#endif
