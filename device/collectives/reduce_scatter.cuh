// Reduce-scatter of `bytes` to each PE. Every form moves each byte of a peer's part once.
#ifndef ISOMEM_DEVICE_COLLECTIVES_REDUCE_SCATTER_CUH
#define ISOMEM_DEVICE_COLLECTIVES_REDUCE_SCATTER_CUH

#include "../protocol/buffer.cuh"
#include "../protocol/channel.cuh"
#include "../protocol/factor.cuh"
#include "../protocol/pull.cuh"
#include "../protocol/short_wire.cuh"
#include "allreduce_packets.cuh"

// Sends each peer one column of its part. The parts of `bytes` are `stride` bytes apart.
template <class Begin>
ISOMEM_DEVICE void isomem_scatter_column(isomem_call &call, uint64_t column, isomem_place place, const char *src,
                                         uint64_t bytes, uint64_t stride, Begin begin) {
    const isomem_sentinel_wire wire = {call};
    const auto part = [&](int rank) { return isomem_buffer<>(src + rank * stride, bytes); };
    wire.ranks().batches([&](int first) {
        isomem_sentinel_wire::Batch parts = {};
        wire.ranks().batch(first, [&](int rank, int k) { parts[k] = part(rank).request(column); });
        begin();
        wire.ranks().batch(first, [&](int rank, int k) { parts[k] = part(rank).complete(column, parts[k]); });
        wire.send(first, place, [&](int k) { return parts[k]; });
    });
}

template <class Begin>
ISOMEM_DEVICE isomem_vector isomem_reduce_scatter_column(isomem_call &call, isomem_reduction how, uint64_t column,
                                                         isomem_place place, const char *src, uint64_t bytes,
                                                         uint64_t stride, Begin begin) {
    isomem_scatter_column(call, column, place, src, bytes, stride, begin);
    return isomem_receive_and_reduce(isomem_sentinel_wire{call}, how, place,
                                     isomem_buffer<>(src + call.team.rank * stride, bytes).load(column));
}

// Over packets, for any buffers and any reduction.
template <class Begin>
ISOMEM_DEVICE void isomem_reduce_scatter_packets(isomem_call &call, isomem_worker worker, isomem_reduction how,
                                                 char *dest, const char *src, uint64_t bytes, Begin begin) {
    const isomem_buffer<> to(dest, bytes);
    isomem_each_column(call, worker, to.vectors(), call.team.packet_row, [&](uint64_t column, isomem_place place) {
        const isomem_vector result = isomem_reduce_scatter_column(call, how, column, place, src, bytes, bytes, begin);
        if (!call.fault)
            to.store(column, result);
    });
}

// The same for a sum with a shortcut, of parts of whole aligned vectors that fit the packet area in one round.
template <int Width, class Begin>
ISOMEM_DEVICE void isomem_reduce_scatter_short(isomem_call &call, isomem_worker worker, isomem_reduction how,
                                               isomem_vector *dest, const isomem_vector *src, uint32_t vectors,
                                               Begin begin) {
    const isomem_short_wire<Width> wire = {call};
    ISOMEM_NO_UNROLL
    for (uint32_t column = worker.rank; column < vectors; column += worker.count) {
        isomem_vector values[Width - 1];
        wire.each([&](int peer) { values[peer] = isomem_load_weak(src + (wire.rank_of(peer) * vectors + column)); });
        const isomem_vector own = isomem_load_weak(src + (call.team.rank * vectors + column));
        begin();
        wire.send(column, [&](int peer) { return values[peer]; });
        wire.receive(column, values);
        if (call.fault)
            return;
        wire.reset(column);
        isomem_store_weak(dest + column, wire.sum(how, own, values));
    }
}

// The rest run after isomem_meet_peers.

// Zero-copy, from a symmetric src whose parts are whole aligned vectors.
template <int Width, class Group>
ISOMEM_DEVICE void isomem_reduce_scatter_direct(isomem_call &call, isomem_channel<Group> channel, isomem_reduction how,
                                                char *dest, const char *src, uint64_t bytes) {
    const isomem_buffer<> to(dest, bytes);
    isomem_pull_and_reduce<Width>(call.team, isomem_warps_of(channel), how,
                                  (const isomem_vector *)(src + call.team.rank * bytes), bytes / 16,
                                  [&](uint64_t i, isomem_vector result) { to.store(i, result); });
    channel.step_after_reads(call);
    channel.close(call.team);
}

// For any buffers. In one step a channel sends `chunk` bytes of every part to its owner's inbox, and reduces its own.
template <int Width, class Group, class Scale = isomem_unscaled>
ISOMEM_DEVICE void isomem_reduce_scatter_staged(isomem_call &call, isomem_channel<Group> channel, isomem_reduction how,
                                                char *dest, const char *src, uint64_t bytes, uint32_t chunk,
                                                Scale scale = {}) {
    const isomem_team_view &team = call.team;
    const isomem_ranks<Width> ranks = {team.size};
    const isomem_buffer<> to(dest, bytes);
    const uint64_t stride = (uint64_t)chunk * channel.count;
    uint64_t at = (uint64_t)chunk * channel.index;
    for (uint32_t step = 0; at < bytes; step++, at += stride) {
        const uint32_t length = isomem_piece(bytes, at, chunk);
        char *inboxes = team.bulk + (2ull * channel.index + step % 2) * team.size * chunk;
        const auto route = [&](int rank) {
            return isomem_route{isomem_peer(team, inboxes + (uint64_t)team.rank * chunk, rank),
                                src + rank * bytes + at};
        };
        if constexpr (Scale::SCALES)
            ranks.template move_columns<(isomem_ranks<Width>::DEPTH + 1) / 2>(
                -1, (uint32_t)channel.group.rank(), (length + 15) / 16, (uint32_t)channel.group.size(),
                [&](int rank, uint32_t c) { return isomem_buffer<>(route(rank).from, length).load(c); },
                [&](int rank, uint32_t c, isomem_vector value) {
                    isomem_store_weak((isomem_vector *)route(rank).to + c, scale(value));
                });
        else
            isomem_copy_parts<isomem_to_peer>(channel.group, team.size, length, route);
        // It also says that the peers have emptied the inboxes that the next step fills.
        if (!channel.step(call))
            break;
        ranks.template reduce_columns<(isomem_ranks<Width>::DEPTH + 1) / 2>(
            how, (uint32_t)channel.group.rank(), (length + 15) / 16, (uint32_t)channel.group.size(),
            [&](int batch, uint32_t c, auto &terms) {
                ranks.batch(batch, [&](int rank, int k) {
                    terms[k] = isomem_load_weak((const isomem_vector *)(inboxes + (uint64_t)rank * chunk) + c);
                });
            },
            [&](uint32_t c, isomem_vector result) { to.store(at / 16 + c, result); });
    }
    channel.close(team);
}

#endif
