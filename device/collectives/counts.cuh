// The numbers of an alltoallv. Each PE sends its whole row to all, so that every PE judges the same table and either
// all go on or all report.
#ifndef ISOMEM_DEVICE_COLLECTIVES_COUNTS_CUH
#define ISOMEM_DEVICE_COLLECTIVES_COUNTS_CUH

#include "exchange.h"
#include <shmemx_protocol.cuh>

// A row: the counts, the capacity, two words on the sender's own arguments, and the receive offsets. The first of
// the two is 0, or src's capacity << 16 | the receiver << 8 | the problem; the second is the number at fault.
ISOMEM_DEVICE int isomem_row_length(int npes) { return 2 * npes + 3; }

// What only the sender can see to be wrong with what it sends to one PE.
struct isomem_outgoing {
    int64_t count, offset;
    int problem;
};

template <int Width = SHMEMX_ANY_WIDTH>
ISOMEM_DEVICE isomem_outgoing isomem_outgoing_to(const isomem_exchange &exchange, int npes, int rank) {
    isomem_outgoing out = {exchange.send_counts[rank], 0, ISOMEM_EXCHANGE_FINE};
    bool known = true; // a packed offset is not, after a bad count; that count is reported instead
    if (exchange.send_offsets) {
        out.offset = exchange.send_offsets[rank];
    } else {
        uint64_t sum = 0;
        constexpr int batch = Width == SHMEMX_ANY_WIDTH ? 4 : Width - 1;
        ISOMEM_NO_UNROLL
        for (int first = 0; first < (Width == SHMEMX_ANY_WIDTH ? npes : 1); first += batch) {
            ISOMEM_UNROLL
            for (int k = 0; k < batch; k++) {
                const uint64_t count = exchange.send_counts[first + k < rank ? first + k : rank];
                sum += first + k < rank ? count : 0;
                known &= count <= (uint64_t)exchange.most;
            }
        }
        out.offset = known ? (int64_t)sum : 0;
    }
    if (!known || (uint64_t)out.count > (uint64_t)exchange.most)
        out.problem = ISOMEM_EXCHANGE_COUNT;
    else if (out.count && exchange.send_offsets && (uint64_t)out.offset > (uint64_t)exchange.most)
        out.problem = ISOMEM_EXCHANGE_SEND_OFFSET;
    else if (out.count && !exchange.src)
        out.problem = ISOMEM_EXCHANGE_NULL_SRC;
    else if (out.count && (uint64_t)(out.offset + out.count) > exchange.src_capacity)
        out.problem = ISOMEM_EXCHANGE_PAST_SRC;
    return out;
}

ISOMEM_DEVICE bool isomem_overlaps_dest(const isomem_exchange &exchange, uint64_t offset, uint64_t count) {
    const uint64_t start = (uintptr_t)exchange.src + offset * exchange.elem_bytes, dest = (uintptr_t)exchange.dest;
    return count && exchange.capacity &&
           (start - dest < exchange.capacity * exchange.elem_bytes || dest - start < count * exchange.elem_bytes);
}

// Whether a packed src of so many elements would be at fault.
ISOMEM_DEVICE bool isomem_is_too_long(const isomem_exchange &exchange, uint64_t count) {
    return count > exchange.src_capacity || isomem_overlaps_dest(exchange, 0, count);
}

// Larger teams read the table from the scratch.
constexpr int ISOMEM_CACHED_TABLE_PES = 16;

struct isomem_table_cache {
    int64_t at[ISOMEM_CACHED_TABLE_PES * (2 * ISOMEM_CACHED_TABLE_PES + 3)];
};

struct isomem_table : shmemx_table_t {
    const isomem_exchange &exchange;
    isomem_table_cache &cache;

    ISOMEM_DEVICE int npes() const { return call.team.size; }
    ISOMEM_DEVICE int index(int rank, int place) const { return rank * isomem_row_length(npes()) + place; }

    ISOMEM_DEVICE int64_t at(int rank, int place) const {
        const int i = index(rank, place);
        return npes() <= ISOMEM_CACHED_TABLE_PES ? cache.at[i] : unpack(shmemx_load_relaxed(entry(i)));
    }
    ISOMEM_DEVICE int64_t count(int from, int to) const { return at(from, to); }
    ISOMEM_DEVICE uint64_t bytes(int from, int to) const { return count(from, to) * exchange.elem_bytes; }

    // Where `from`'s data starts in `to`'s dest.
    ISOMEM_DEVICE int64_t offset(int from, int to) const {
        if (exchange.dest_offsets)
            return at(to, npes() + 3 + from);
        int64_t sum = 0;
        ISOMEM_NO_UNROLL
        for (int rank = 0; rank < from; rank++)
            sum += count(rank, to);
        return sum;
    }

    // One warp of the call. An entry shows its own arrival, so relaxed accesses are enough.
    template <int Width>
    ISOMEM_DEVICE void post(int lane) const {
        const shmemx_team_view_t &team = call.team;
        const int n = npes();
        bool suspect = exchange.send_offsets || !exchange.src;
        ISOMEM_NO_UNROLL
        for (int place = lane; place - lane < isomem_row_length(n); place += SHMEMX_WARP) {
            const bool in_row = place < isomem_row_length(n), is_offset = in_row && place >= n + 3;
            const int64_t *from = place < n                            ? exchange.send_counts + place
                                  : is_offset && exchange.dest_offsets ? exchange.dest_offsets + (place - n - 3)
                                                                       : nullptr;
            uint64_t value = from ? *from : place == n ? exchange.capacity : 0;
            // Every PE waits for this. A packed src is sound if n times its longest part is, or else the whole of it.
            const bool is_long = place < n && isomem_is_too_long(exchange, value * n);
            if (__builtin_expect(shmemx_warp_t().perhaps_any(is_long), 0)) {
                const isomem_outgoing last = isomem_outgoing_to<Width>(exchange, n, n - 1);
                suspect |= isomem_is_too_long(exchange, (uint64_t)last.offset + (uint64_t)last.count);
            }
            if ((place == n + 1 || place == n + 2) && suspect) {
                ISOMEM_NO_UNROLL
                for (int rank = n - 1; rank >= 0; rank--) {
                    isomem_outgoing out = isomem_outgoing_to(exchange, n, rank);
                    if (!out.problem && isomem_overlaps_dest(exchange, out.offset, out.count))
                        out.problem = ISOMEM_EXCHANGE_SRC_IN_DEST;
                    const bool past = out.problem == ISOMEM_EXCHANGE_PAST_SRC;
                    const int64_t culprit = past                                         ? out.offset + out.count
                                            : out.problem == ISOMEM_EXCHANGE_SEND_OFFSET ? out.offset
                                                                                         : out.count;
                    if (out.problem > ISOMEM_EXCHANGE_COUNT)
                        value = place == n + 1 ? exchange.src_capacity << 16 | rank << 8 | out.problem : culprit;
                }
            }
            const shmemx_b128_t halves = pack(value);
            shmemx_b128_t *mine = entry(index(team.rank, place));
            if (in_row && !call.fault)
                shmemx_ranks_t<Width>{n}.each(
                    [&](int rank) { shmemx_store_relaxed(shmemx_peer(team, mine, rank), halves); });
        }
    }

    // Some threads of each block, which then synchronises.
    ISOMEM_DEVICE void collect(int thread, int threads) const {
        for (int i = thread; i < index(npes(), 0) && !call.fault; i += threads) {
            shmemx_deadline_t deadline = {};
            shmemx_b128_t halves;
            do
                halves = shmemx_load_relaxed(entry(i));
            while (!has_come(halves) && shmemx_keep_waiting(call, deadline, i / isomem_row_length(npes())));
            if (npes() <= ISOMEM_CACHED_TABLE_PES)
                cache.at[i] = unpack(halves);
        }
    }
};

struct isomem_verdict {
    int problem, rank, other;
    int64_t first, second;
};

// Whether one pair's transfer is sound. Only the last sender's judges the whole of a packed dest.
ISOMEM_DEVICE isomem_verdict isomem_judge(const isomem_table &table, int from, int to) {
    const int n = table.npes();
    const int64_t count = table.count(from, to), capacity = table.at(to, n), own = table.at(from, n + 1);
    const uint64_t most = table.exchange.most;
    if ((uint64_t)count > most)
        return {ISOMEM_EXCHANGE_COUNT, from, to, count, 0};
    if (own)
        return {(int)(own & 0xff), from, (int)(own >> 8 & 0xff), table.at(from, n + 2), own >> 16};
    if (!table.exchange.dest_offsets) {
        uint64_t needed = 0;
        for (int rank = 0; from == n - 1 && rank < n; rank++)
            needed += (uint64_t)table.count(rank, to) <= most ? table.count(rank, to) : 0;
        if (needed > (uint64_t)capacity)
            return {ISOMEM_EXCHANGE_CAPACITY, to, -1, (int64_t)needed, capacity};
        return {};
    }
    const int64_t offset = table.offset(from, to);
    if (count && (uint64_t)offset > most)
        return {ISOMEM_EXCHANGE_DEST_OFFSET, to, from, offset, 0};
    if (count && offset + count > capacity)
        return {ISOMEM_EXCHANGE_CAPACITY, to, -1, offset + count, capacity};
    for (int rank = 0; count && rank < n; rank++)
        if (rank != from && table.count(rank, to) > 0 && (uint64_t)table.offset(rank, to) - offset < (uint64_t)count)
            return {ISOMEM_EXCHANGE_OVERLAP, to, from, rank, offset};
    return {};
}

ISOMEM_DEVICE_COLD void isomem_report_verdict(const shmemx_team_view_t &team, isomem_verdict verdict) {
    shmemx_reject_input(team, "shmemx_alltoallv", verdict.rank,
                        {verdict.problem, verdict.other, verdict.first, verdict.second}, true);
}

#endif
