// Reduce-scatter of `bytes` to each PE. Every form moves each byte of a peer's part once.
#ifndef ISOMEM_DEVICE_COLLECTIVES_REDUCE_SCATTER_CUH
#define ISOMEM_DEVICE_COLLECTIVES_REDUCE_SCATTER_CUH

#include "allreduce_packets.cuh"
#include "copies.cuh"
#include <shmemx_protocol.cuh>

// Sends each peer one column of its part. The parts of `bytes` are `stride` bytes apart.
template <class Begin>
ISOMEM_DEVICE void isomem_scatter_column(shmemx_collective_t &call, uint64_t column, shmemx_place_t place,
                                         const char *src, uint64_t bytes, uint64_t stride, Begin begin) {
    const shmemx_wire_t wire = {call};
    const auto part = [&](int rank) { return shmemx_buffer_t<>(src + rank * stride, bytes); };
    wire.ranks().batches([&](int first) {
        shmemx_wire_t::Batch parts = {};
        wire.ranks().batch(first, [&](int rank, int k) { parts[k] = part(rank).request(column); });
        begin();
        wire.ranks().batch(first, [&](int rank, int k) { parts[k] = part(rank).complete(column, parts[k]); });
        wire.send(first, place, [&](int k) { return parts[k]; });
    });
}

template <class Begin>
ISOMEM_DEVICE shmemx_b128_t isomem_reduce_scatter_column(shmemx_collective_t &call, shmemx_reduction_t how,
                                                         uint64_t column, shmemx_place_t place, const char *src,
                                                         uint64_t bytes, uint64_t stride, Begin begin) {
    isomem_scatter_column(call, column, place, src, bytes, stride, begin);
    return isomem_receive_and_reduce(shmemx_wire_t{call}, how, place,
                                     shmemx_buffer_t<>(src + call.team.rank * stride, bytes).load(column));
}

// Over packets, for any buffers and any reduction.
template <class Begin>
ISOMEM_DEVICE void isomem_reduce_scatter_packets(shmemx_collective_t &call, shmemx_worker_t worker,
                                                 shmemx_reduction_t how, char *dest, const char *src, uint64_t bytes,
                                                 Begin begin) {
    const shmemx_buffer_t<> to(dest, bytes);
    shmemx_each_column(call, worker, to.vectors(), call.team.packet_row, [&](uint64_t column, shmemx_place_t place) {
        const shmemx_b128_t result = isomem_reduce_scatter_column(call, how, column, place, src, bytes, bytes, begin);
        if (!call.fault)
            to.store(column, result);
    });
}

// The same for a sum with a shortcut, of parts of whole aligned vectors that fit the packet area in one round.
template <int Width, class Begin>
ISOMEM_DEVICE void isomem_reduce_scatter_short(shmemx_collective_t &call, shmemx_worker_t worker,
                                               shmemx_reduction_t how, shmemx_b128_t *dest, const shmemx_b128_t *src,
                                               uint32_t vectors, Begin begin) {
    const shmemx_short_wire_t<Width> wire = {call};
    ISOMEM_NO_UNROLL
    for (uint32_t column = worker.rank; column < vectors; column += worker.count) {
        shmemx_b128_t values[Width - 1];
        wire.each([&](int peer) { values[peer] = shmemx_load(src + (wire.rank_of(peer) * vectors + column)); });
        const shmemx_b128_t own = shmemx_load(src + (call.team.rank * vectors + column));
        begin();
        wire.send(column, [&](int peer) { return values[peer]; });
        wire.receive(column, values);
        if (call.fault)
            return;
        wire.reset(column);
        shmemx_store(dest + column, wire.sum(how, own, values));
    }
}

// The rest run after the PEs have met.

// Zero-copy, from a symmetric src whose parts are whole aligned vectors.
template <int Width, class Group>
ISOMEM_DEVICE void isomem_reduce_scatter_direct(shmemx_collective_t &call, shmemx_channel_t<Group> channel,
                                                shmemx_reduction_t how, char *dest, const char *src, uint64_t bytes) {
    const shmemx_buffer_t<> to(dest, bytes);
    shmemx_pull_and_reduce<Width>(call.team, shmemx_warps_of(channel), how,
                                  (const shmemx_b128_t *)(src + call.team.rank * bytes), bytes / 16,
                                  [&](uint64_t i, shmemx_b128_t result) { to.store(i, result); });
    channel.step_after_reads(call);
    channel.close(call.team);
}

// For any buffers. In one step a channel sends `chunk` bytes of every part to its owner's inbox, and reduces its own.
template <int Width, class Group, class Scale = shmemx_unscaled_t>
ISOMEM_DEVICE void isomem_reduce_scatter_staged(shmemx_collective_t &call, shmemx_channel_t<Group> channel,
                                                shmemx_reduction_t how, char *dest, const char *src, uint64_t bytes,
                                                uint32_t chunk, Scale scale = {}) {
    const shmemx_team_view_t &team = call.team;
    const shmemx_ranks_t<Width> ranks = {team.size};
    const shmemx_buffer_t<> to(dest, bytes);
    const uint64_t stride = (uint64_t)chunk * channel.count;
    uint64_t at = (uint64_t)chunk * channel.index;
    for (uint32_t step = 0; at < bytes; step++, at += stride) {
        const uint32_t length = shmemx_piece(bytes, at, chunk);
        char *inboxes = team.bulk + (2ull * channel.index + step % 2) * team.size * chunk;
        const auto route = [&](int rank) {
            return isomem_route{shmemx_peer(team, inboxes + (uint64_t)team.rank * chunk, rank),
                                src + rank * bytes + at};
        };
        // This PE's own part need not go anywhere if it can be read as whole vectors.
        const char *own = src + team.rank * bytes + at;
        const bool keeps_own = !shmemx_scales<Scale> && ((uintptr_t)own | length) % 16 == 0;
        if constexpr (shmemx_scales<Scale>)
            ranks.template move_columns<(shmemx_ranks_t<Width>::DEPTH + 1) / 2>(
                -1, (uint32_t)channel.group.rank(), (length + 15) / 16, (uint32_t)channel.group.size(),
                [&](int rank, uint32_t c) { return shmemx_buffer_t<>(route(rank).from, length).load(c); },
                [&](int rank, uint32_t c, shmemx_b128_t value) {
                    shmemx_store((shmemx_b128_t *)route(rank).to + c, scale(value));
                });
        else if (team.size > keeps_own)
            isomem_copy_parts<shmemx_to_peer_t>(channel.group, team.size - keeps_own, length, [&](int part) {
                return route(part + (keeps_own && part >= team.rank));
            });
        // It also says that the peers have emptied the inboxes that the next step fills.
        if (!channel.step(call))
            break;
        ranks.template reduce_columns<(shmemx_ranks_t<Width>::DEPTH + 1) / 2>(
            how, (uint32_t)channel.group.rank(), (length + 15) / 16, (uint32_t)channel.group.size(),
            [&](int batch, uint32_t c, auto &terms) {
                ranks.batch(batch, [&](int rank, int k) {
                    const char *from = keeps_own && rank == team.rank ? own : inboxes + (uint64_t)rank * chunk;
                    terms[k] = shmemx_load((const shmemx_b128_t *)from + c);
                });
            },
            [&](uint32_t c, shmemx_b128_t result) { to.store(at / 16 + c, result); });
    }
    channel.close(team);
}

#endif
