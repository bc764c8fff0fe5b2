// Allgather of `bytes` from each PE. Every form sends each byte once to each peer.
#ifndef ISOMEM_DEVICE_COLLECTIVES_ALLGATHER_CUH
#define ISOMEM_DEVICE_COLLECTIVES_ALLGATHER_CUH

#include "copies.cuh"
#include <shmemx_protocol.cuh>

template <class Begin>
ISOMEM_DEVICE void isomem_allgather_column(shmemx_collective_t &call, uint64_t column, shmemx_place_t place, char *dest,
                                           shmemx_buffer_t<> from, Begin begin) {
    const shmemx_wire_t wire = {call};
    shmemx_b128_t own = from.request(column);
    begin();
    own = from.complete(column, own);
    shmemx_send_to_peers(wire, place, own);
    wire.ranks().batches([&](int first) {
        shmemx_wire_t::Batch parts = {own, own, own, own};
        wire.receive(first, place, parts);
        if (!call.fault)
            wire.ranks().batch(first, [&](int rank, int k) {
                shmemx_buffer_t<>(dest + rank * from.bytes, from.bytes).store(column, parts[k]);
            });
    });
}

// Over packets, for any buffers.
template <class Begin>
ISOMEM_DEVICE void isomem_allgather_packets(shmemx_collective_t &call, shmemx_worker_t worker, char *dest,
                                            const char *src, uint64_t bytes, Begin begin) {
    const shmemx_buffer_t<> from(src, bytes);
    shmemx_each_column(call, worker, from.vectors(), call.team.packet_row, [&](uint64_t column, shmemx_place_t place) {
        isomem_allgather_column(call, column, place, dest, from, begin);
    });
}

// The same for parts of whole aligned vectors that fit the packet area in one round.
template <int Width, class Begin>
ISOMEM_DEVICE void isomem_allgather_short(shmemx_collective_t &call, shmemx_worker_t worker, shmemx_b128_t *dest,
                                          const shmemx_b128_t *src, uint32_t vectors, Begin begin) {
    const shmemx_short_wire_t<Width> wire = {call};
    ISOMEM_NO_UNROLL
    for (uint32_t column = worker.rank; column < vectors; column += worker.count) {
        const shmemx_b128_t own = shmemx_load(src + column);
        begin();
        shmemx_b128_t values[Width - 1];
        wire.send(column, [&](int) { return own; });
        shmemx_store(dest + (call.team.rank * vectors + column), own);
        wire.receive(column, values);
        if (call.fault)
            return;
        wire.each([&](int peer) {
            if (wire.is_peer(peer))
                shmemx_store(dest + (wire.rank_of(peer) * vectors + column), values[peer]);
        });
        wire.reset(column);
    }
}

// The rest run after the PEs have met, and a warp takes `piece` bytes at once.

// For a symmetric dest. It reads each byte once, and pays for a fence.
template <class Group>
ISOMEM_DEVICE void isomem_allgather_push(shmemx_collective_t &call, shmemx_channel_t<Group> channel, char *dest,
                                         const char *src, uint64_t bytes, uint32_t piece) {
    const shmemx_team_view_t &team = call.team;
    const shmemx_warps_t warps = shmemx_warps_of(channel);
    char *place = dest + team.rank * bytes;
    const int targets = team.size - (place == src);
    shmemx_each_tile(team, warps, (uint32_t)((bytes + piece - 1) / piece), [&](uint32_t tile) {
        const uint64_t at = (uint64_t)tile * piece;
        shmemx_copy_tile<shmemx_to_peer_t>(warps.lane, place + at, src + at, shmemx_piece(bytes, at, piece),
                                           [&](auto to) {
                                               // Each PE starts with another peer, so that no link is idle.
                                               ISOMEM_NO_UNROLL
                                               for (int i = 0, rank = team.rank; i < targets; i++) {
                                                   rank = rank + 1 < team.size ? rank + 1 : 0;
                                                   to(shmemx_peer(team, place + at, rank));
                                               }
                                           });
    });
    channel.step(call);
    channel.close(team);
}

// For a symmetric src, or one at this PE's place in a symmetric dest, where `stride` is `bytes` and not 0.
template <class Group>
ISOMEM_DEVICE void isomem_allgather_pull(shmemx_collective_t &call, shmemx_channel_t<Group> channel, char *dest,
                                         const char *src, uint64_t stride, uint64_t bytes, uint32_t piece) {
    const shmemx_team_view_t &team = call.team;
    const shmemx_warps_t warps = shmemx_warps_of(channel);
    shmemx_each_tile(team, warps, (uint32_t)((bytes + piece - 1) / piece) * team.size, [&](uint32_t tile) {
        const int rank = (int)(tile % team.size);
        const uint64_t at = (uint64_t)(tile / team.size) * piece;
        char *to = dest + rank * bytes + at;
        const char *from = shmemx_peer(team, src + (rank - team.rank) * (int64_t)stride + at, rank);
        if (to != from)
            shmemx_copy_tile<shmemx_from_peer_t>(warps.lane, to, from, shmemx_piece(bytes, at, piece));
    });
    channel.step_after_reads(call);
    channel.close(team);
}

// For any buffers. In one step a channel puts `chunk` bytes in one of its two outboxes, and gathers the peers' chunks
// of the step before. Its warps share all of that, so a link to host memory works both ways at once.
template <class Group>
ISOMEM_DEVICE void isomem_allgather_staged(shmemx_collective_t &call, shmemx_channel_t<Group> channel, char *dest,
                                           const char *src, uint64_t bytes, uint32_t chunk) {
    const shmemx_team_view_t &team = call.team;
    const uint64_t stride = (uint64_t)chunk * channel.count;
    const auto outbox = [&](uint32_t step) { return team.bulk + (2ull * channel.index + step % 2) * chunk; };
    char *own = dest + team.rank * bytes;
    const shmemx_warps_t warps = shmemx_warps_of(channel.group.rank(), channel.group.size());
    uint64_t at = (uint64_t)chunk * channel.index;
    ISOMEM_NO_UNROLL
    for (uint32_t step = 0, before = 0;; step++, at += stride) {
        const uint32_t length = shmemx_piece(bytes, at, chunk), longest = step ? before : length;
        const uint32_t gathers = step ? team.size - 1 : 0, parts = gathers + (!length ? 0 : own == src ? 1 : 2);
        const uint32_t piece = isomem_tile_for(warps, (uint64_t)longest * parts);
        ISOMEM_NO_UNROLL
        for (uint32_t tile = warps.index; parts && tile / parts * piece < longest; tile += warps.count) {
            const uint32_t start = tile / parts * piece, part = (tile + tile / parts) % parts;
            const int rank = (int)part + ((int)part >= team.rank);
            const isomem_route way = part < gathers ? isomem_route{dest + rank * bytes + (at - stride),
                                                                   shmemx_peer(team, outbox(step - 1), rank)}
                                                    : isomem_route{part == gathers ? outbox(step) : own + at, src + at};
            shmemx_copy_tile<shmemx_to_peer_t>(warps.lane, way.to + start, way.from + start,
                                               shmemx_piece(part < gathers ? before : length, start, piece));
        }
        // It also says that the peers have emptied the outbox that the next step fills.
        if (!length || !channel.step(call))
            break;
        before = length;
    }
    channel.close(team);
}

#endif
