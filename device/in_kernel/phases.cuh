// The phases of which every packet collective in a program's kernel is made. A thread sends all its columns before it
// waits for any, so a phase costs one trip, not one for each column. After a failure, a phase does nothing.
//
// The source has address(rank, column) for a vector of that rank's part, and addresses(rank, column)(k) for that of the
// k-th rank after it. If it MAY_BE_RAGGED, only its load(rank, column) serves from the range's whole_columns on.
// Results go to sink()(the part's rank, column, value, whether it may be ragged).
#ifndef ISOMEM_DEVICE_IN_KERNEL_PHASES_CUH
#define ISOMEM_DEVICE_IN_KERNEL_PHASES_CUH

#include "reducer.cuh"
#include "wire.cuh"

struct isomem_no_sink {
    ISOMEM_DEVICE auto operator()() const {
        return [](int, uint32_t, shmemx_b128_t, bool) {};
    }
};

// It has no padding, which the compiler would copy in a register for each byte.
template <class Source>
struct alignas(16) isomem_packet_job {
    isomem_packet_range range;
    Source src;
};

// Width is as in ranks.cuh, and any but SHMEMX_ANY_WIDTH is for a sum. With 2 there is one peer, which may be any rank
// of a larger team. Unless they are Light, the phases hold their state in registers, which is a microsecond quicker.
template <int Width, class Source, bool Light = true>
struct isomem_phases {
    typedef isomem_light_wire<Width> Wire;
    static constexpr bool ANY = Width == SHMEMX_ANY_WIDTH;
    static constexpr int BATCH = Wire::BATCH;
    // The columns in flight where a thread has many: eight vectors, its own among them.
    static constexpr int DEPTH = ANY ? 1 : 8 / Width;

    const isomem_packet_job<Source> &kept;
    int fault;
    // Copies of that. They are recalled after each stretch that needs many registers, and so are not held during it.
    isomem_packet_range range = kept.range;
    Source src = kept.src;

    // Sends this PE's part to every peer, and to the sink.
    template <class Sink = isomem_no_sink>
    ISOMEM_DEVICE void share(Sink sink = {}) {
        constexpr int depth = ANY ? 2 : 4;
        each_turn<depth>([&](uint32_t column) {
            shmemx_b128_t own[depth] = {};
            shmemx_unrolled<depth>([&](int c) { own[c] = load_whole(range.rank, column + c * range.workers); });
            const auto distances = wire().distances(); // while the loads are under way
            bool is_plain = !holds_sentinel(own);
            wire().template each_column<depth>(column, [&](int, uint32_t at) { is_plain &= !is_ragged(at); });
            if (__builtin_expect(is_plain, 1)) {
                ANY ? send_to_peers(column, false, own) : send(wire(), distances, column, own);
                const auto store = sink();
                wire().template each_column<depth>(column,
                                                   [&](int c, uint32_t at) { store(range.rank, at, own[c], false); });
            } else {
                share_slowly(column, depth, sink);
            }
            recall();
        });
    }

    // Sends each peer its part.
    ISOMEM_DEVICE void scatter() {
        each_column_of_each_batch([&](int first, uint32_t column) {
            if (__builtin_expect(is_ragged(column), 0) || !scatter_plainly(first, column))
                scatter_slowly(first, column);
            recall();
        });
    }

    // Reduces this PE's part with what the peers have sent. With Shares the results go to the peers too.
    template <bool Shares, class Sink>
    ISOMEM_DEVICE void reduce(isomem_operation how, Sink sink) {
        constexpr int depth = Shares ? 1 : DEPTH;
        each_turn<depth>([&](uint32_t column) {
            const auto emit = [&](uint32_t at, shmemx_b128_t result) {
                if (Shares && __builtin_expect(isomem_has_sentinel(result), 0))
                    send_to_peers_slowly(at, true, result);
                else if (Shares)
                    send_to_peers(at, true, {result});
                sink()(range.rank, at, result, is_ragged(at));
            };
            if constexpr (ANY)
                reduce_batches(how, column, emit);
            else
                reduce_at_once<depth>(how, column, emit);
            if (!fault)
                reset<depth>(column);
        });
    }

    // Stores what the peers have shared. Only with a Width of 2 may Depth be more than 1.
    template <int Depth = 1, class Sink>
    ISOMEM_DEVICE void gather(bool second_hop, Sink sink) {
        const auto take = [&](int first, uint32_t column) {
            shmemx_b128_t values[Depth][BATCH] = {};
            receive(first, column, second_hop, values);
            recall();
            if (fault)
                return;
            const Wire from = wire(first, second_hop);
            if (ANY && __builtin_expect(is_ragged(column), 0)) {
                store_slowly(first, column, values[0], sink);
            } else {
                const auto store = sink();
                from.template each_column<Depth>(column, [&](int c, uint32_t at) {
                    from.each_peer([&](int k) { store(from.rank_of(k), at, values[c][k], !ANY && is_ragged(at)); });
                });
            }
            recall();
            const Wire again = wire(first, second_hop);
            again.template each_column<Depth>(column, [&](int, uint32_t at) { again.reset(at); });
        };
        if constexpr (ANY)
            each_column_of_each_batch(take);
        else
            each_turn<Depth>([&](uint32_t column) { take(0, column); });
    }

    template <class Sink>
    ISOMEM_DEVICE int allreduce(isomem_operation how, bool two_hops, Sink sink) {
        if (two_hops)
            scatter(), reduce<true>(how, sink), gather(true, sink);
        else
            share(), reduce<false>(how, sink);
        return fault;
    }

  private:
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

    template <class Sink>
    ISOMEM_DEVICE void share_slowly(uint32_t column, int count, Sink sink) {
        ISOMEM_NO_UNROLL
        for (recall(); count && column < range.columns; count--, column += range.workers) {
            const shmemx_b128_t own = src.load(range.rank, column);
            recall();
            send_to_peers_slowly(column, false, own);
            sink()(range.rank, column, own, true);
            recall();
        }
    }

    // False, with nothing sent, if a value holds the sentinel.
    ISOMEM_DEVICE bool scatter_plainly(int first, uint32_t column) const {
        const Wire to = wire(first);
        const auto address = src.addresses(first, column);
        shmemx_b128_t values[BATCH] = {};
        shmemx_unrolled<BATCH>(
            [&](int k) { values[k] = shmemx_load(to.is_peer(k) ? address(ANY ? k : to.rank_of(k)) : range.spare()); });
        const auto distances = to.distances();
        if (__builtin_expect(holds_sentinel(values), 0))
            return false;
        to.send(distances, column, [&](int k) { return values[k]; });
        return true;
    }

    ISOMEM_DEVICE void scatter_slowly(int first, uint32_t column) {
        ISOMEM_NO_UNROLL
        for (int k = 0; k < BATCH; k++) {
            recall();
            if (!wire(first).is_peer(k))
                continue;
            const shmemx_b128_t value = src.load(wire(first).rank_of(k), column);
            recall();
            wire(first).send_slowly(k, column, value);
        }
    }

    // From memory and one at a time, since a ragged store needs the registers.
    template <class Sink>
    ISOMEM_DEVICE void store_slowly(int first, uint32_t column, const shmemx_b128_t (&values)[BATCH], Sink sink) {
        shmemx_b128_t held[BATCH];
        memcpy(held, values, sizeof held);
        ISOMEM_NO_UNROLL
        for (int k = 0; k < BATCH; k++, recall())
            if (wire(first).is_peer(k))
                sink()(wire(first).rank_of(k), column, held[k], true);
    }

    ISOMEM_DEVICE void send_to_peers_slowly(uint32_t column, bool second_hop, shmemx_b128_t value) {
        each_batch([&](int first) {
            const Wire to = wire(first, second_hop);
            ISOMEM_NO_UNROLL
            for (int k = 0; k < BATCH; k++)
                if (to.is_peer(k))
                    to.send_slowly(k, column, value);
        });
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
            fault = late ? from.await(column, isomem_lowest_bit(late)) : ISOMEM_FAULT_NONE;
            recall();
            polls = ISOMEM_POLLS_PER_CHECK; // so that it is not held meanwhile
            settled = isomem_opaque(fault ? all : settled);
        }
    }

    template <class Emit>
    ISOMEM_DEVICE void reduce_batches(isomem_operation how, uint32_t column, Emit emit) {
        if (__builtin_expect(is_ragged(column), 0)) {
            const shmemx_b128_t own = src.load(range.rank, column);
            recall();
            shmemx_store_relaxed(own_term(column), own);
        }
        const shmemx_b128_t result =
            isomem_reduce_batches<Light>(how, range.size, [&](int first, isomem_batch &terms) ISOMEM_IN_LINE {
                shmemx_b128_t values[1][BATCH] = {};
                recall();
                receive<true>(first, column, false, values);
                shmemx_unrolled<BATCH>([&](int k) { terms[k] = values[0][k]; });
                return !fault;
            });
        recall();
        if (__builtin_expect(is_ragged(column), 0))
            shmemx_store_relaxed(own_term(column), {ISOMEM_SENTINEL, ISOMEM_SENTINEL});
        if (!fault)
            emit(column, result);
    }

    template <int Count, class Emit>
    ISOMEM_DEVICE void reduce_at_once(isomem_operation how, uint32_t column, Emit emit) {
        shmemx_b128_t values[Count][BATCH] = {};
        // Where there are no registers for this PE's terms of several columns, sharing has left those in the cache.
        constexpr bool loads_late = Light && Count > 1;
        shmemx_b128_t early[Count] = {};
        if (!loads_late)
            shmemx_unrolled<Count>([&](int c) { early[c] = load_whole(range.rank, column + c * range.workers); });
        receive(0, column, false, values);
        recall();
        if (fault)
            return;
        // A sum of more than two needs the registers of the next column, too.
        constexpr bool is_crowded = Light && Width > 2 && Count > 1;
        struct Terms {
            alignas(16) shmemx_b128_t at[BATCH];
        } last;
        if constexpr (is_crowded)
            memcpy(last.at, values[Count - 1], sizeof last);
        const Wire from = wire();
        from.template each_column<Count>(column, [&](int c, uint32_t at) {
            if (is_crowded && c == Count - 1)
                shmemx_unrolled<BATCH>([&, terms = isomem_afresh(last)](int k) { values[c][k] = terms.at[k]; });
            const shmemx_b128_t own = loads_late ? load_whole(range.rank, at) : early[c];
            const shmemx_reduction_t sum = isomem_plain_sum((uint8_t)how.dtype);
            const shmemx_b128_t result =
                Width == 2
                    ? isomem_with_shortcut(
                          sum, [&](auto format) { return isomem_add_vectors<decltype(format)>(own, values[c][0]); })
                    : isomem_sum_with_peers<Width>(sum, range.rank, range.size, own, values[c]);
            if (Width != 2)
                recall();
            emit(at, result);
        });
    }
};

#endif
