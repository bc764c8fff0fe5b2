// How the work on tokens is shared out. A row is cut into pieces, of which a warp handles one at a time. Block b takes
// the b-th part of each sender's pieces, on the sender and on every receiver, so it waits only for the peers' block b.
#ifndef ISOMEM_DEVICE_MOE_JOBS_CUH
#define ISOMEM_DEVICE_MOE_JOBS_CUH

#include "../protocol/buffer.cuh"
#include "../protocol/channel.cuh"
#include "view.h"

typedef shmemx_channel_t<isomem_block_group> isomem_moe_channel;

// A row's vectors, in equal pieces of at most Depth for each lane. Without Aligned, rows may have any length and
// address.
template <int Depth, bool Aligned>
struct isomem_moe_cut {
    uint32_t bytes, vectors, pieces, piece_vectors;

    ISOMEM_DEVICE explicit isomem_moe_cut(uint32_t row_bytes)
        : bytes(row_bytes), vectors((row_bytes + 15) / 16), pieces((vectors - 1) / (Depth * ISOMEM_WARP) + 1),
          piece_vectors(((vectors - 1) / (pieces * ISOMEM_WARP) + 1) * ISOMEM_WARP) {}

    // One lane's part of a piece.
    struct Lane {
        uint32_t bytes, first, end;

        // Past the end it repeats the last vector, so that no load is conditional.
        ISOMEM_DEVICE uint32_t index(int i) const {
            return first + i * ISOMEM_WARP < end ? first + i * ISOMEM_WARP : end - 1;
        }
        ISOMEM_DEVICE bool has(int i) const { return first + i * ISOMEM_WARP < end; }

        ISOMEM_DEVICE void load(const char *row, isomem_vector (&values)[Depth]) const {
            ISOMEM_UNROLL
            for (int i = 0; i < Depth; i++)
                values[i] = Aligned ? isomem_load_weak((const isomem_vector *)row + index(i))
                                    : shmemx_load_bytes(row + 16ull * index(i), bytes - 16ull * index(i));
        }

        ISOMEM_DEVICE void store(char *row, const isomem_vector (&values)[Depth]) const {
            ISOMEM_UNROLL
            for (int i = 0; i < Depth; i++)
                if (has(i))
                    store_vector(row, bytes, first + i * ISOMEM_WARP, values[i]);
        }

        static ISOMEM_DEVICE void store_vector(char *row, uint64_t row_bytes, uint64_t vector, isomem_vector value) {
            if (Aligned)
                isomem_store_weak((isomem_vector *)row + vector, value);
            else if (16 * vector < row_bytes)
                shmemx_store_bytes(row + 16 * vector, row_bytes - 16 * vector, value);
        }
    };

    ISOMEM_DEVICE Lane lane(uint32_t piece) const {
        const uint32_t begin = piece * piece_vectors, end = begin + piece_vectors;
        return {bytes, begin + threadIdx.x % ISOMEM_WARP, end < vectors ? end : vectors};
    }
};

// A block's share of one sender: pieces, counted through all of its tokens, and the tokens that they touch.
struct isomem_moe_share {
    uint32_t first_piece, end_piece, first_token, end_token;
};

ISOMEM_DEVICE isomem_moe_share isomem_moe_share_of(const isomem_moe_channel &channel, uint32_t tokens,
                                                   uint32_t pieces) {
    const uint32_t each = tokens * pieces / channel.count, spare = tokens * pieces % channel.count;
    const uint32_t first = channel.index * each + channel.index * spare / channel.count;
    const uint32_t end = (channel.index + 1) * each + (channel.index + 1) * spare / channel.count;
    return {first, end, first / pieces, first == end ? first / pieces : (end - 1) / pieces + 1};
}

struct isomem_moe_job {
    uint32_t sender, token, mask;
    uint32_t routes; // where the token's are in the queue's
};

// In shared memory. The caller sets `shares` and zeroes `added`.
struct isomem_moe_queue {
    static constexpr uint32_t JOBS = 256, ROUTES = 1024;
    alignas(16) isomem_moe_route routes[ROUTES];
    isomem_moe_job jobs[JOBS];
    isomem_moe_share shares[ISOMEM_MAX_GPU_PES];
    uint32_t added;
};

enum class isomem_moe_senders { me, peers };

ISOMEM_DEVICE int isomem_moe_take_slot(uint32_t &mask) {
    const int slot = isomem_lowest_bit(mask);
    mask &= mask - 1;
    return slot;
}

ISOMEM_DEVICE bool isomem_moe_several(uint32_t mask) { return mask & (mask - 1); }

// The place of a token among the partials of the PE `to`, which has none for itself.
ISOMEM_DEVICE uint32_t isomem_moe_peer_token(const isomem_moe_view &moe, uint32_t from, uint32_t to, uint32_t token) {
    return (from - (from > to)) * moe.max_tokens + token;
}

// Every thread of the block. Warps call work(job, its routes, piece) for the tokens whose mask is wanted. Most of a
// peer's tokens need nothing, so those that do are first packed into a list, which the warps share evenly.
template <class Wanted, class Work>
ISOMEM_DEVICE void isomem_moe_for_each_piece(const isomem_team_view &team, const isomem_moe_view &moe,
                                             isomem_moe_queue &queue, isomem_moe_senders whose, uint32_t pieces,
                                             Wanted wanted, Work work) {
    const uint32_t senders = whose == isomem_moe_senders::me ? 1 : team.size - 1;
    const auto sender_of = [&](uint32_t i) {
        const uint32_t rank = team.rank + (whose == isomem_moe_senders::me ? 0 : 1 + i);
        return rank < (uint32_t)team.size ? rank : rank - team.size;
    };
    uint32_t longest = 0;
    for (uint32_t i = 0; i < senders; i++) {
        const isomem_moe_share &share = queue.shares[sender_of(i)];
        longest = share.end_token - share.first_token > longest ? share.end_token - share.first_token : longest;
    }
    const uint32_t fit = queue.ROUTES / moe.top_k, tile = fit < queue.JOBS ? fit : queue.JOBS;

    for (uint32_t first = 0; first < longest * senders; first += tile) {
        const uint32_t taken = queue.added;
        isomem_sync_block(); // the last tile's jobs are done, and every thread has read the count
        for (uint32_t i = threadIdx.x; i < tile * moe.top_k; i += blockDim.x) {
            const uint32_t candidate = first + i / moe.top_k, slot = i % moe.top_k;
            const uint32_t sender = sender_of(candidate % senders);
            const uint32_t token = queue.shares[sender].first_token + candidate / senders;
            if (token >= queue.shares[sender].end_token)
                continue;
            const uint32_t at = sender * moe.max_tokens + token, mask = isomem_load_relaxed_sys(moe.masks + at);
            isomem_write_as(&queue.routes[i],
                            isomem_load_relaxed_sys((const isomem_vector *)moe.routes + (at * moe.top_k + slot)));
            if (slot == 0 && wanted(mask))
                queue.jobs[isomem_add_shared(&queue.added, 1) - taken] = {sender, token, mask, i};
        }
        isomem_sync_block();
        const uint32_t items = (queue.added - taken) * pieces;
        for (uint32_t i = threadIdx.x / ISOMEM_WARP; i < items; i += blockDim.x / ISOMEM_WARP) {
            const isomem_moe_job job = queue.jobs[i / pieces];
            const uint32_t piece = i % pieces, place = job.token * pieces + piece;
            if (place >= queue.shares[job.sender].first_piece && place < queue.shares[job.sender].end_piece)
                work(job, queue.routes + job.routes, piece);
        }
    }
}

#endif
