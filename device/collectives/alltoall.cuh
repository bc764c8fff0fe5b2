// Alltoall of `bytes` from each PE to each, between buffers that lie apart. Every form sends each byte once.
#ifndef ISOMEM_DEVICE_COLLECTIVES_ALLTOALL_CUH
#define ISOMEM_DEVICE_COLLECTIVES_ALLTOALL_CUH

#include "copies.cuh"
#include "reduce_scatter.cuh"
#include <shmemx_protocol.cuh>

template <class Begin>
ISOMEM_DEVICE void isomem_alltoall_packets(shmemx_collective_t &call, shmemx_worker_t worker, char *dest,
                                           const char *src, uint64_t bytes, Begin begin) {
    const shmemx_wire_t wire = {call};
    const auto part = [&](const char *buffer, int rank) { return shmemx_buffer_t<>(buffer + rank * bytes, bytes); };
    shmemx_each_column(
        call, worker, (bytes + 15) / 16, call.team.packet_row, [&](uint64_t column, shmemx_place_t place) {
            const shmemx_b128_t own = part(src, call.team.rank).request(column);
            isomem_scatter_column(call, column, place, src, bytes, bytes, begin);
            const shmemx_b128_t kept = part(src, call.team.rank).complete(column, own);
            wire.ranks().batches([&](int first) {
                shmemx_wire_t::Batch parts = {kept, kept, kept, kept};
                wire.receive(first, place, parts);
                if (!call.fault)
                    wire.ranks().batch(first, [&](int rank, int k) { part(dest, rank).store(column, parts[k]); });
            });
        });
}

// The rest run after the PEs have met.

// For dests that have all been offered.
template <class Group>
ISOMEM_DEVICE void isomem_alltoall_direct(shmemx_collective_t &call, shmemx_channel_t<Group> channel,
                                          const shmemx_offered_t &offered, char *dest, const char *src,
                                          uint64_t bytes) {
    const shmemx_team_view_t &team = call.team;
    const shmemx_warps_t warps = shmemx_warps_of(channel);
    const uint32_t piece = isomem_tile_for(warps, bytes * team.size);
    shmemx_each_tile(team, warps, (uint32_t)((bytes + piece - 1) / piece) * team.size, [&](uint32_t tile) {
        const int rank = (int)((tile + team.rank) % team.size);
        const uint64_t at = (uint64_t)(tile / team.size) * piece;
        char *to = (rank == team.rank ? dest : offered.dest[rank]) + team.rank * bytes + at;
        shmemx_copy_tile<shmemx_to_peer_t, true>(warps.lane, to, src + rank * bytes + at,
                                                 shmemx_piece(bytes, at, piece));
    });
    channel.step(call);
    channel.close(team);
}

// For any buffers. In one step a channel sends `chunk` bytes of every part to its owner's inbox, and empties its own.
template <class Group>
ISOMEM_DEVICE void isomem_alltoall_staged(shmemx_collective_t &call, shmemx_channel_t<Group> channel, char *dest,
                                          const char *src, uint64_t bytes, uint32_t chunk) {
    const shmemx_team_view_t &team = call.team;
    const uint64_t stride = (uint64_t)chunk * channel.count;
    uint64_t at = (uint64_t)chunk * channel.index;
    for (uint32_t step = 0; at < bytes; step++, at += stride) {
        const uint32_t length = shmemx_piece(bytes, at, chunk);
        const auto inbox = [&](int sender) {
            return team.bulk + ((2ull * channel.index + step % 2) * team.size + sender) * chunk;
        };
        isomem_copy_parts<shmemx_to_peer_t>(channel.group, team.size, length, [&](int rank) {
            return isomem_route{rank == team.rank ? dest + rank * bytes + at
                                                  : shmemx_peer(team, inbox(team.rank), rank),
                                src + rank * bytes + at};
        });
        // It also says that the peers have emptied the inboxes that the next step fills.
        if (!channel.step(call))
            break;
        if (team.size > 1)
            isomem_copy_parts<shmemx_from_peer_t, true>(channel.group, team.size - 1, length, [&](int peer) {
                const int rank = peer + (peer >= team.rank);
                return isomem_route{dest + rank * bytes + at, inbox(rank)};
            });
    }
    channel.close(team);
}

#endif
