// A channel's chunks of an alltoallv or an alltoall across machines. A chunk has a piece of every leg. Those for other
// machines go through the slots, and those within this one through the receivers' scratch.
#pragma once
#include "arguments.h"
#include "channel.cuh"

struct isomem_pairs_channel {
    const isomem_pairs_arguments &a;
    isomem_net_channel &channel;

    ISOMEM_DEVICE uint32_t members() const { return (uint32_t)channel.call.team.size; }

    // The block's own copy, after the inboxes: warps that read one line of host memory are served one at a time.
    ISOMEM_DEVICE isomem_pairs_table *table() const { return (isomem_pairs_table *)channel.scratch(2 * members()); }
    ISOMEM_DEVICE isomem_pair *pair(uint32_t rank) const { return (isomem_pair *)(table() + 1) + rank; }

    static ISOMEM_DEVICE isomem_pair_leg load(const isomem_pair_leg *leg) {
        return {isomem_load_relaxed_sys(&leg->start), isomem_load_relaxed_sys(&leg->bytes),
                isomem_load_relaxed_sys(&leg->is_early)};
    }

    ISOMEM_DEVICE uint64_t count_for(uint32_t rank) const {
        return a.arrays[ISOMEM_SEND_COUNTS] ? (uint64_t)a.arrays[ISOMEM_SEND_COUNTS][rank] : a.count;
    }

    // Whether this PE sends early, as the host will find too. If so, fills in the table's legs out. One that the host
    // is going to refuse is left empty.
    ISOMEM_DEVICE bool list_early_sends() const {
        bool has_more = false;
        for (uint32_t rank = threadIdx.x; rank < a.view.size; rank += blockDim.x)
            has_more |= count_for(rank) > a.most_early;
        if (isomem_sync_block_any(has_more))
            return false;
        for (uint32_t rank = threadIdx.x; rank < a.view.size; rank += blockDim.x) {
            const int64_t *offsets = a.arrays[ISOMEM_SEND_OFFSETS];
            uint64_t offset = offsets ? (uint64_t)offsets[rank] : 0;
            for (uint32_t before = 0; before < rank && !offsets; before++)
                offset += count_for(before);
            const uint64_t count = count_for(rank);
            const bool is_sound =
                a.src && offset <= (~0ull >> 1) / a.elem_bytes - count && offset + count <= a.src_capacity;
            isomem_store_relaxed_sys(&pair(rank)->out.start, offset * a.elem_bytes);
            isomem_store_relaxed_sys(&pair(rank)->out.bytes, is_sound ? count * a.elem_bytes : 0);
            isomem_store_relaxed_sys(&pair(rank)->out.is_early, (uint64_t)1);
        }
        isomem_sync_block();
        return true;
    }

    ISOMEM_DEVICE void fetch_table() const {
        const uint32_t bytes = isomem_pairs_table_bytes(a.view.size);
        const isomem_vector *from = (const isomem_vector *)(a.tables + channel.local.index * bytes);
        for (uint32_t i = threadIdx.x; i < bytes / 16; i += blockDim.x)
            isomem_store_relaxed_sys((isomem_vector *)table() + i, isomem_load_relaxed_sys(from + i));
        isomem_sync_block();
    }

    ISOMEM_DEVICE void send(uint64_t chunk, uint64_t piece) const {
        isomem_each_item(a.view.size, piece, [&](uint32_t item, int thread, int threads) {
            const uint32_t rank = (a.view.rank + item) % a.view.size; // the members start on different links
            const isomem_rank_map map = a.view.ranks[rank];
            const isomem_pair_leg leg = isomem_leg_in(load(&pair(rank)->out), chunk, piece);
            if (leg.bytes && rank != a.view.rank)
                isomem_copy_bytes<isomem_to_peer>(
                    thread, threads,
                    map.slot == ISOMEM_NO_SLOT ? channel.outbox(map.place, (uint32_t)channel.call.team.rank, members())
                                               : channel.out_slot(map.slot),
                    a.src + leg.start, leg.bytes);
        });
    }

    // The members meet while the host is at work.
    ISOMEM_DEVICE bool cross() const {
        channel.ask();
        return channel.local.step(channel.call) && channel.await_answer();
    }

    ISOMEM_DEVICE void receive(uint64_t chunk, uint64_t piece) const {
        isomem_each_item(a.view.size, piece, [&](uint32_t rank, int thread, int threads) {
            const isomem_rank_map map = a.view.ranks[rank];
            const isomem_pair_leg leg = isomem_leg_in(load(&pair(rank)->in), chunk, piece);
            if (leg.bytes && rank == a.view.rank)
                isomem_copy_bytes<isomem_to_peer>(thread, threads, a.dest + leg.start,
                                                  a.src + isomem_leg_in(load(&pair(rank)->out), chunk, piece).start,
                                                  leg.bytes);
            else if (leg.bytes)
                isomem_copy_bytes<isomem_from_peer>(thread, threads, a.dest + leg.start,
                                                    map.slot == ISOMEM_NO_SLOT ? channel.inbox(map.place, members())
                                                                               : channel.in_slot(map.slot),
                                                    leg.bytes);
        });
    }

    ISOMEM_DEVICE void write_numbers() const {
        const int64_t *given = a.arrays[ISOMEM_DEST_OFFSETS];
        for (uint32_t rank = threadIdx.x; rank < a.view.size; rank += blockDim.x) {
            const isomem_pair_leg leg = load(&pair(rank)->in);
            if (a.recv_offsets)
                a.recv_offsets[rank] = given ? given[rank] : (int64_t)(leg.start / a.elem_bytes);
            if (a.recv_counts)
                a.recv_counts[rank] = (int64_t)(leg.bytes / a.elem_bytes);
        }
    }

    // The answer to the first exchange says that every PE is content with the numbers, so that dest may be written.
    ISOMEM_DEVICE void run() const {
        const bool is_first = channel.local.index == 0;
        if (is_first && list_early_sends())
            send(ISOMEM_EARLY_CHUNK, 0);
        if (!(is_first ? cross() : channel.exchange()))
            return;
        fetch_table();
        if (is_first) {
            receive(ISOMEM_EARLY_CHUNK, 0);
            write_numbers();
        }
        const uint64_t chunks = isomem_load_relaxed_sys(&table()->chunks),
                       piece = isomem_load_relaxed_sys(&table()->piece);
        for (uint64_t chunk = channel.local.index; chunk < chunks; chunk += channel.local.count) {
            send(chunk, piece);
            if (!cross())
                return;
            receive(chunk, piece);
        }
        channel.local.close(channel.call.team);
    }
};
