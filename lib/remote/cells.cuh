// A channel's chunks of an allreduce, a reduce-scatter, an allgather or a broadcast across machines.
//
// To reduce, the members of a machine send each cell to the forwarder of its rank, which combines them and sends that
// rank the partial result. To gather, a rank sends its cell to its forwarders, which pass it on within their machines.
#pragma once
#include "arguments.h"
#include "channel.cuh"
#include "device/protocol/factor.cuh"
#include "fold.cuh"

struct isomem_chunk {
    const isomem_cells_arguments &a;
    isomem_net_channel &channel;
    uint64_t number;

    // An inbox for each cell that each member forwards. After them the scratch has this PE's own cell twice.
    ISOMEM_DEVICE uint32_t inboxes() const { return (uint32_t)channel.call.team.size * a.view.most_forwarded; }
    ISOMEM_DEVICE uint32_t inbox_at(int place, uint32_t cell) const {
        return (uint32_t)place * a.view.most_forwarded + cell;
    }
    ISOMEM_DEVICE char *own_partial() const { return channel.scratch(2 * inboxes()); }
    ISOMEM_DEVICE char *own_result() const { return channel.scratch(2 * inboxes() + 1); }

    ISOMEM_DEVICE uint32_t length(int rank) const { return isomem_cells_length(&a.cells, rank, number); }
    ISOMEM_DEVICE uint32_t longest_bytes() const { return length(a.cells.root < 0 ? 0 : a.cells.root) * a.cells.size; }
    ISOMEM_DEVICE uint64_t start(int rank) const { return (uint64_t)rank * a.cells.stride + number * a.cells.cell; }
};

// Only a GEMM's buffers have gaps or are null, and their elements have 16 bits.
ISOMEM_DEVICE uint64_t isomem_past_gaps(uint64_t element, uint64_t columns, uint64_t pitch) {
    return element / columns * pitch + element % columns;
}

ISOMEM_DEVICE_COLD void isomem_read_src(const isomem_cells_arguments &a, int thread, int threads, char *to,
                                        uint64_t first, uint32_t length) {
    const uint64_t at = first * a.cells.size, bytes = (uint64_t)length * a.cells.size;
    if (!a.src || a.columns != a.src_pitch) {
        for (uint32_t i = thread; i < length; i += threads)
            isomem_store_relaxed_sys(
                (uint16_t *)to + i,
                a.src ? isomem_read_as<uint16_t>(a.src + 2 * isomem_past_gaps(first + i, a.columns, a.src_pitch))
                      : (uint16_t)0);
    } else if (a.factor.is_given) {
        const isomem_scaled scale(a.factor, a.how.dtype);
        const shmemx_buffer_t<> from(a.src + at, bytes);
        for (uint64_t i = thread; i < from.vectors(); i += threads)
            isomem_store_relaxed_sys((isomem_vector *)to + i, scale(from.load(i)));
    } else {
        isomem_copy_bytes<isomem_to_peer>(thread, threads, to, a.src + at, bytes);
    }
}

ISOMEM_DEVICE_COLD void isomem_write_dest(const isomem_cells_arguments &a, int thread, int threads, const char *from,
                                          uint64_t first, uint32_t length) {
    if (a.columns == a.dest_pitch)
        return isomem_copy_bytes<isomem_from_peer>(thread, threads, a.dest + first * a.cells.size, from,
                                                   (size_t)length * a.cells.size);
    for (uint32_t i = thread; i < length; i += threads)
        isomem_write_as(a.dest + 2 * isomem_past_gaps(first + i, a.columns, a.dest_pitch),
                        isomem_load_relaxed_sys((const uint16_t *)from + i));
}

// Reads whole vectors once, and gives each to store(its index, it).
template <class Store>
ISOMEM_DEVICE void isomem_pass_on(uint32_t thread, uint32_t threads, const char *from, uint32_t bytes, Store store) {
    const auto load = [&](uint32_t i) { return isomem_load_relaxed_sys((const isomem_vector *)from + i); };
    shmemx_move_vectors<8>(thread, (bytes + 15) / 16, threads, load, store);
}

// Leaves this PE's cell in own_result().
ISOMEM_DEVICE bool isomem_reduce_chunk(const isomem_chunk &chunk) {
    const isomem_channel_view &view = chunk.a.view;
    isomem_net_channel &channel = chunk.channel;
    const isomem_team_view &team = channel.call.team;
    isomem_each_item(view.size, chunk.longest_bytes(), [&](uint32_t item, int thread, int threads) {
        const int rank = (int)((view.rank + item) % view.size); // the members start on different links
        const isomem_rank_map map = view.ranks[rank];
        if (chunk.length(rank))
            isomem_read_src(chunk.a, thread, threads,
                            channel.outbox(map.place, chunk.inbox_at(team.rank, map.cell), chunk.inboxes()),
                            chunk.start(rank), chunk.length(rank));
    });
    if (!channel.local.step(channel.call))
        return false;
    const auto fold_members = [&](int rank, uint32_t cell, char *to) {
        const uint32_t members = (uint32_t)team.size;
        isomem_fold_level(
            chunk.a.how, 0,
            {channel.inbox(cell, chunk.inboxes()), nullptr, view.most_forwarded * view.slot_bytes, members, members},
            to, chunk.length(rank));
    };
    ISOMEM_NO_UNROLL
    for (uint32_t cell = 0; cell < view.forwarded_count; cell++)
        if (const int rank = view.forwarded[cell]; rank != view.rank)
            fold_members(rank, cell, channel.out_slot(view.ranks[rank].slot));
    channel.ask();
    fold_members(view.rank, view.ranks[view.rank].cell, chunk.own_partial());
    if (!channel.await_answer())
        return false;
    isomem_fold_level(chunk.a.how, view.size,
                      {channel.in_slot(0), chunk.own_partial(), view.slot_bytes, view.machines, view.my_machine},
                      chunk.own_result(), chunk.length(view.rank));
    return true;
}

ISOMEM_DEVICE bool isomem_gather_chunk(const isomem_chunk &chunk) {
    const isomem_channel_view &view = chunk.a.view;
    isomem_net_channel &channel = chunk.channel;
    const isomem_team_view &team = channel.call.team;
    const uint32_t size = chunk.a.cells.size;
    isomem_vector *out = (isomem_vector *)channel.out_slot(0);
    isomem_pass_on(threadIdx.x, blockDim.x, chunk.own_result(), chunk.length(view.rank) * size,
                   [&](uint32_t i, isomem_vector value) { isomem_store_relaxed_sys(out + i, value); });
    if (!channel.exchange())
        return false;
    isomem_each_item(view.forwarded_count, chunk.longest_bytes(), [&](uint32_t cell, int thread, int threads) {
        const int rank = view.forwarded[cell];
        isomem_vector *box =
            (isomem_vector *)channel.outbox(team.rank, chunk.inbox_at(team.rank, cell), chunk.inboxes());
        isomem_pass_on(thread, threads, rank == view.rank ? chunk.own_result() : channel.in_slot(view.ranks[rank].slot),
                       chunk.length(rank) * size, [&](uint32_t i, isomem_vector value) {
                           ISOMEM_NO_UNROLL
                           for (int place = 0; place < team.size; place++)
                               isomem_store_relaxed_sys(isomem_peer(team, box + i, place), value);
                       });
    });
    if (!channel.local.step(channel.call))
        return false;
    isomem_each_item(view.size, chunk.longest_bytes(), [&](uint32_t rank, int thread, int threads) {
        const isomem_rank_map map = view.ranks[rank];
        if (chunk.a.dest && chunk.length((int)rank))
            isomem_write_dest(chunk.a, thread, threads,
                              channel.inbox(chunk.inbox_at(map.place, map.cell), chunk.inboxes()),
                              chunk.start((int)rank), chunk.length((int)rank));
    });
    return true;
}

ISOMEM_DEVICE void isomem_run_cells(const isomem_cells_arguments &a, isomem_net_channel &channel) {
    const int thread = (int)threadIdx.x, threads = (int)blockDim.x;
    for (isomem_chunk chunk = {a, channel, channel.local.index}; chunk.number < a.cells.chunks;
         chunk.number += channel.local.count) {
        const uint32_t length = chunk.length(a.view.rank);
        if (a.cells.reduces && !isomem_reduce_chunk(chunk))
            return;
        if (!a.cells.reduces && length)
            isomem_read_src(a, thread, threads, chunk.own_result(), chunk.start(0), length);
        isomem_sync_block();
        if (a.cells.gathers && !isomem_gather_chunk(chunk))
            return;
        if (!a.cells.gathers && a.dest && length)
            isomem_write_dest(a, thread, threads, chunk.own_result(), chunk.start(0), length);
    }
    channel.local.close(channel.call.team);
}
