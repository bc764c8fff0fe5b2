// The phases of which every packet collective in a program's kernel is made. A thread sends all its columns before it
// waits for any, so a phase costs one trip, not one for each column. After a failure, a phase does nothing.
#ifndef ISOMEM_DEVICE_IN_KERNEL_PHASES_CUH
#define ISOMEM_DEVICE_IN_KERNEL_PHASES_CUH

#include "reducer.cuh"
#include "sink.cuh"
#include "slow_packets.cuh"

// Any Width but SHMEMX_ANY_WIDTH is for a sum.
template <int Width, class Source, bool Light = true>
struct isomem_phases : isomem_packet_worker<Width, Source, Light> {
    typedef isomem_packet_worker<Width, Source, Light> Worker;
    typedef typename Worker::Wire Wire;
    using Worker::ANY, Worker::BATCH, Worker::fault, Worker::range, Worker::src;
    using Worker::send, Worker::send_to_peers, Worker::each_column_of_each_batch;
    using Worker::wire, Worker::recall, Worker::is_ragged, Worker::load_whole, Worker::own_term, Worker::holds_sentinel;
    // The columns in flight where a thread has many: four or eight vectors, its own among them.
    static constexpr int DEPTH = ANY ? 1 : (Light ? 4 : 8) / Width;

    // Sends this PE's part to every peer, and to the sink.
    template <class Sink = isomem_no_sink>
    ISOMEM_DEVICE void share(Sink sink = {}) {
        constexpr int depth = ANY ? 2 : Light ? ISOMEM_BATCH : 4;
        this->template each_turn<depth>([&](uint32_t column) {
            shmemx_b128_t own[depth] = {};
            shmemx_unrolled<depth>([&](int c) { own[c] = load_whole(range.rank, column + c * range.workers); });
            const auto distances = wire().distances(); // while the loads are under way
            bool is_plain = !holds_sentinel(own);
            const uint32_t last = wire().template last<depth>(column);
            is_plain &= !is_ragged(last) & sink().takes_whole(last);
            if (__builtin_expect(is_plain, 1)) {
                ANY ? send_to_peers(column, false, own) : send(wire(), distances, column, own);
                const auto store = sink();
                wire().template each_column<depth>(column,
                                                   [&](int c, uint32_t at) { store.whole(range.rank, at, own[c]); });
            } else {
                isomem_share_slowly(*this, column, depth, sink);
            }
            recall();
        });
    }

    // Sends each peer its part.
    ISOMEM_DEVICE void scatter() {
        each_column_of_each_batch([&](int first, uint32_t column) {
            if (__builtin_expect(is_ragged(column), 0) || !scatter_plainly(first, column))
                isomem_scatter_slowly(*this, first, column);
            recall();
        });
    }

    // Reduces this PE's part with what the peers have sent. With Shares the results go to the peers too.
    template <bool Shares, class Sink>
    ISOMEM_DEVICE void reduce(isomem_operation how, Sink sink) {
        constexpr int depth = Shares ? 1 : DEPTH;
        this->template each_turn<depth>([&](uint32_t column) {
            const auto emit = [&](uint32_t at, shmemx_b128_t result) {
                if (Shares && __builtin_expect(isomem_has_sentinel(result), 0))
                    isomem_send_slowly(*this, at, true, result);
                else if (Shares)
                    send_to_peers(at, true, {result});
                sink().any(range.rank, at, result);
            };
            if constexpr (ANY)
                reduce_batches(how, column, emit);
            else
                reduce_at_once<depth>(how, column, emit);
            if (!fault)
                this->template reset<depth>(column);
        });
    }

    // Stores what the peers have shared. Only with a Width of 2 may Depth be more than 1.
    template <int Depth = 1, class Sink>
    ISOMEM_DEVICE void gather(bool second_hop, Sink sink) {
        const auto take = [&](int first, uint32_t column) {
            shmemx_b128_t values[Depth][BATCH] = {};
            this->receive(first, column, second_hop, values);
            recall();
            if (fault)
                return;
            const Wire from = wire(first, second_hop);
            const auto store = sink();
            if (__builtin_expect(store.takes_whole(from.template last<Depth>(column)), 1))
                from.template each_column<Depth>(column, [&](int c, uint32_t at) {
                    from.each_peer([&](int k) { store.whole(from.rank_of(k), at, values[c][k]); });
                });
            else
                isomem_store_slowly<Depth>(*this, first, column, second_hop, sink);
            recall();
            const Wire again = wire(first, second_hop);
            again.template each_column<Depth>(column, [&](int, uint32_t at) { again.reset(at); });
        };
        if constexpr (ANY)
            each_column_of_each_batch(take);
        else
            this->template each_turn<Depth>([&](uint32_t column) { take(0, column); });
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
                this->template receive<true>(first, column, false, values);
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
        shmemx_b128_t own[Count] = {};
        shmemx_unrolled<Count>([&](int c) { own[c] = load_whole(range.rank, column + c * range.workers); });
        this->receive(0, column, false, values);
        recall();
        if (fault)
            return;
        const Wire from = wire();
        from.template each_column<Count>(column, [&](int c, uint32_t at) {
            const shmemx_reduction_t sum = isomem_plain_sum((uint8_t)how.dtype);
            const shmemx_b128_t result =
                Width == 2
                    ? isomem_with_shortcut(
                          sum, [&](auto format) { return isomem_add_vectors<decltype(format)>(own[c], values[c][0]); })
                    : isomem_sum_with_peers<Width>(sum, range.rank, range.size, own[c], values[c]);
            if (Width != 2)
                recall();
            emit(at, result);
        });
    }
};

#endif
