// Broadcast of any buffers. Only the root's src is read.
#ifndef ISOMEM_DEVICE_COLLECTIVES_BROADCAST_CUH
#define ISOMEM_DEVICE_COLLECTIVES_BROADCAST_CUH

#include "copies.cuh"
#include <shmemx_protocol.cuh>

// One vector over packets: `value` on the root. A place serves once in a call, since nothing comes back to the root.
ISOMEM_DEVICE shmemx_b128_t isomem_broadcast_packet(shmemx_collective_t &call, shmemx_place_t place, int root,
                                                    shmemx_b128_t value) {
    const shmemx_wire_t wire = {call};
    if (call.team.rank == root)
        return shmemx_send_to_peers(wire, place, value), value;
    return wire.receive_from(root, place);
}

// For at most a row of the packet area.
template <class Begin>
ISOMEM_DEVICE void isomem_broadcast_packets(shmemx_collective_t &call, shmemx_worker_t worker, shmemx_buffer_t<> dest,
                                            shmemx_buffer_t<> src, int root, Begin begin) {
    const bool is_root = call.team.rank == root;
    ISOMEM_NO_UNROLL
    for (uint32_t column = worker.rank; column < dest.vectors(); column += worker.count) {
        shmemx_b128_t value = is_root ? src.request(column) : shmemx_b128_t{};
        begin();
        value = isomem_broadcast_packet(call, worker.place + (column - worker.rank), root,
                                        is_root ? src.complete(column, value) : value);
        if (call.fault)
            return;
        dest.store(column, value);
    }
}

// For buffers that have all been offered, and are aligned to 16. The other PEs each read a share of the root's src,
// and write it to every dest. A root that copied its own would be the slowest by far, unless it has but one peer.
template <class Group>
ISOMEM_DEVICE void isomem_broadcast_direct(shmemx_collective_t &call, shmemx_channel_t<Group> channel,
                                           const shmemx_offered_t &offered, char *dest, const char *src, uint64_t bytes,
                                           int root) {
    const shmemx_team_view_t &team = call.team;
    const shmemx_warps_t warps = shmemx_warps_of(channel);
    const bool is_root = team.rank == root, root_copies = team.size == 2;
    const bool root_needs_it = offered.src[root] != offered.dest[root];
    const uint32_t others = team.size - 1, share = is_root ? 0 : team.rank - (team.rank > root);
    const uint32_t piece = isomem_tile_for(warps, bytes / others);
    const uint32_t tiles = (uint32_t)(((bytes + piece - 1) / piece + others - 1 - share) / others);
    shmemx_each_tile(team, warps, !is_root || (root_copies && root_needs_it) ? tiles : 0, [&](uint32_t tile) {
        const uint64_t at = ((uint64_t)tile * others + share) * piece;
        shmemx_copy_tile<shmemx_to_peer_t>(warps.lane, dest + at, (is_root ? src : offered.src[root]) + at,
                                           shmemx_piece(bytes, at, piece), [&](auto to) {
                                               to(dest + at);
                                               ISOMEM_NO_UNROLL
                                               for (int i = 1, rank = team.rank; i < team.size && !root_copies; i++) {
                                                   rank = rank + 1 < team.size ? rank + 1 : 0;
                                                   if (rank != root || root_needs_it)
                                                       to(offered.dest[rank] + at);
                                               }
                                           });
    });
    channel.step(call);
    channel.close(team);
}

// After the PEs have met. In one step the root deals a channel's `chunk` bytes out to the other PEs' outboxes, tile by
// tile, and they gather it from each other. So each byte leaves the root once, and enters every other PE once.
template <class Group>
ISOMEM_DEVICE void isomem_broadcast_staged(shmemx_collective_t &call, shmemx_channel_t<Group> channel, char *dest,
                                           const char *src, uint64_t bytes, int root, uint32_t chunk) {
    const shmemx_team_view_t &team = call.team;
    const shmemx_warps_t warps = shmemx_warps_of(channel.group.rank(), channel.group.size());
    const uint32_t others = team.size - 1, tile = isomem_tile_for(warps, chunk);
    uint64_t first = (uint64_t)chunk * channel.index;
    for (uint32_t step = 0; first < bytes; step++, first += (uint64_t)chunk * channel.count) {
        const uint32_t length = shmemx_piece(bytes, first, chunk);
        // Calls function(the tile's place in its holder's outbox, its place in the message, its bytes).
        const auto each_tile = [&](auto function) {
            ISOMEM_NO_UNROLL
            for (uint32_t number = warps.index; number * tile < length; number += warps.count) {
                const int holder = others ? (int)((number + channel.index + step) % others) : -1;
                char *outbox = team.bulk + (2ull * channel.index + step % 2) * chunk + number * tile;
                function(others ? shmemx_peer(team, outbox, holder + (holder >= root)) : nullptr, first + number * tile,
                         shmemx_piece(length, number * tile, tile));
            }
        };
        if (team.rank == root)
            each_tile([&](char *outbox, uint64_t at, uint32_t size) {
                shmemx_copy_tile<shmemx_to_peer_t>(warps.lane, dest + at, src + at, size, [&](auto to) {
                    if (outbox)
                        to(outbox);
                    if (dest != src)
                        to(dest + at);
                });
            });
        // It also says that the peers have emptied the outboxes that the next step fills.
        if (!channel.step(call))
            break;
        if (team.rank != root)
            each_tile([&](const char *outbox, uint64_t at, uint32_t size) {
                shmemx_copy_tile<shmemx_from_peer_t, true>(warps.lane, dest + at, outbox, size);
            });
    }
    channel.close(team);
}

#endif
