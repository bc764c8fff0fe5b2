// One thread's share of a packet collective in a program's kernel: its columns, and how it sends and awaits them.
//
// The source has address(rank, column) for a vector of that rank's part, and addresses(rank, column)(k) for that of the
// k-th rank after it. If it MAY_BE_RAGGED, only its load(rank, column) serves from the range's whole_columns on.
// WAITS_AS_LEAF is as in isomem_await_slot_in_line; it pays only where the caller's loops are deep.
#ifndef ISOMEM_DEVICE_IN_KERNEL_PACKET_WORKER_CUH
#define ISOMEM_DEVICE_IN_KERNEL_PACKET_WORKER_CUH

#include "wire.cuh"

// It has no padding, which the compiler would copy in a register for each byte.
template <class Source>
struct alignas(16) isomem_packet_job {
    isomem_packet_range range;
    Source src;
};

// Width is as in ranks.cuh. With 2 there is one peer, which may be any rank of a larger team. Unless it is Light, the
// worker holds its job in registers, which is quicker.
template <int Width, class Source, bool Light>
struct isomem_packet_worker {
    typedef isomem_light_wire<Width> Wire;
    static constexpr bool ANY = Width == SHMEMX_ANY_WIDTH;
    static constexpr int BATCH = Wire::BATCH;

    const isomem_packet_job<Source> &kept;
    int fault;
    // Copies of that. They are recalled after each stretch that needs many registers, and so are not held during it.
    isomem_packet_range range = kept.range;
    Source src = kept.src;

    ISOMEM_DEVICE Wire wire(int first = 0, bool second_hop = false) const { return {range, first, second_hop}; }
    ISOMEM_DEVICE void recall() {
        if (Light) {
            const isomem_packet_job<Source> &job = isomem_afresh(kept);
            range = job.range, src = job.src;
        }
    }

    ISOMEM_DEVICE bool is_ragged(uint32_t column) const {
        return Source::MAY_BE_RAGGED && column >= range.whole_columns;
    }

    // Calls function(its first column) for each Count of this thread's columns.
    template <int Count, class Function>
    ISOMEM_DEVICE void each_turn(Function function) {
        ISOMEM_NO_UNROLL
        for (uint32_t column = range.worker; !fault && column < range.columns; column += Count * range.workers)
            function(column);
    }

    // Calls function(first, column). Threads that are left over take further batches.
    template <class Function>
    ISOMEM_DEVICE void each_column_of_each_batch(Function function) {
        if constexpr (!ANY)
            return each_turn<1>([&](uint32_t column) { function(0, column); });
        int first = 0;
        ISOMEM_NO_UNROLL
        for (uint32_t column = range.worker; !fault; column += range.workers) {
            ISOMEM_NO_UNROLL
            while (column >= range.columns && first < range.size)
                column -= range.columns, first += BATCH;
            if (first >= range.size)
                return;
            function(first, column);
        }
    }

    template <class Function>
    ISOMEM_DEVICE void each_batch(Function function) {
        int first = 0;
        ISOMEM_NO_UNROLL
        do {
            function(first);
            if (ANY)
                recall();
        } while (ANY && (first += BATCH) < range.size);
    }

    template <int Count>
    static ISOMEM_DEVICE bool holds_sentinel(const shmemx_b128_t (&values)[Count]) {
        bool found = false;
        shmemx_unrolled<Count>([&](int i) { found |= isomem_has_sentinel(values[i]); });
        return found;
    }

    // Anything at all if the column is ragged. It goes through the L1 cache, since a reduction reads it again.
    ISOMEM_DEVICE shmemx_b128_t load_whole(int rank, uint32_t column) const {
        return isomem_load_cached(is_ragged(column) ? range.spare() : src.address(rank, column));
    }

    template <int Count>
    ISOMEM_DEVICE void send_to_peers(uint32_t column, bool second_hop, const shmemx_b128_t (&values)[Count]) {
        each_batch([&](int first) {
            const Wire to = wire(first, second_hop);
            send(to, to.distances(), column, values);
        });
    }

    template <int Count>
    static ISOMEM_DEVICE void send(Wire to, typename Wire::Distances distances, uint32_t column,
                                   const shmemx_b128_t (&values)[Count]) {
        to.template each_column<Count>(
            column, [&](int c, uint32_t at) { to.send(distances, at, [&](int) { return values[c]; }); });
    }

    template <int Count>
    ISOMEM_DEVICE void reset(uint32_t column) {
        recall();
        each_batch([&](int first) {
            const Wire from = wire(first);
            from.template each_column<Count>(column, [&](int, uint32_t at) { from.reset(at); });
        });
    }

    // Where this PE's own term of a reduction is a whole vector. A ragged one is put into its own unused slot.
    ISOMEM_DEVICE shmemx_b128_t *own_term(uint32_t column) const {
        return is_ragged(column) ? wire().slot(range.rank, column) : (shmemx_b128_t *)src.address(range.rank, column);
    }

    // Waits for a batch of each column. The loop has one exit, or the values would be copied at each, and none is held
    // during a long wait. `settled` has the entries that have come though they hold the sentinel.
    template <bool WithOwn = false, int Count>
    ISOMEM_DEVICE void receive(int first, uint32_t column, bool second_hop, shmemx_b128_t (&values)[Count][BATCH]) {
        constexpr uint32_t all = ~0u;
        ISOMEM_NO_UNROLL
        for (uint32_t polls = 1, settled = 0;; polls++) {
            const bool came = wire(first, second_hop).poll(column, values, WithOwn ? own_term(column) : range.spare());
            if (__builtin_expect(came | (settled == all), 1))
                return;
            uint32_t late = 0;
            if (polls >= ISOMEM_POLLS_PER_CHECK)
                late = isomem_opaque(Wire::empty(values) & ~settled);
            recall();
            if (isomem_opaque(polls) < ISOMEM_POLLS_PER_CHECK)
                continue;
            const Wire from = wire(first, second_hop);
            late &= from.template packets<Count>(column);
            settled = isomem_opaque(late ? settled | 1u << isomem_lowest_bit(late) : all);
            fault =
                late ? from.template await<Source::WAITS_AS_LEAF>(column, isomem_lowest_bit(late)) : ISOMEM_FAULT_NONE;
            recall();
            polls = ISOMEM_POLLS_PER_CHECK; // so that it is not held meanwhile
            settled = isomem_opaque(fault ? all : settled);
        }
    }
};

#endif
