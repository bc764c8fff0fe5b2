// Adds the residual to summed rows, normalises them and quantises them. A group of whole warps takes one row at a time.
//
// The squares of a row are summed in an order that depends only on its length, so that any grid and the CPU give the
// same bits: those of a vector one by one, fused; those of a segment of 32 vectors in a butterfly, from distance 16
// down; segments l, l + 32 and so on one by one, for each l below 32; and those 32 sums in a butterfly again.
#ifndef ISOMEM_DEVICE_NORM_NORMALIZER_CUH
#define ISOMEM_DEVICE_NORM_NORMALIZER_CUH

#include "../collectives/slices.cuh"
#include "../protocol/call.cuh"
#include "rows.cuh"

// In shared memory. A group uses the two in turn, so one barrier is enough for each reduction. A block has several
// groups only if a row is one tile.
struct isomem_norm_partials {
    float at[2][ISOMEM_NORM_MOST_SEGMENTS];
};

// With Regular, so are all the rows, and each is one tile. The way through a row then has no loop and no call, which is
// what its time comes down to.
//
// With Early the kernel has not yet waited for the one before, so the SM's cache may be stale, and is passed by.
template <bool Regular, bool Early = false>
class isomem_normalizer {
    static constexpr int DEPTH = ISOMEM_NORM_DEPTH;
    typedef isomem_norm_tile Tile;
    typedef isomem_rows<Regular> Rows;

    const isomem_norm &norm;
    isomem_part_group group;
    isomem_norm_partials &partials;
    uint32_t turn = 0;

  public:
    ISOMEM_DEVICE isomem_normalizer(const isomem_norm &what, isomem_part_group threads, isomem_norm_partials &shared)
        : norm(what), group(threads), partials(shared) {}

    // Takes the rows of a batch of any depth, until a fault. fetch(format, row, this thread's columns, tile) gives
    // their sums. The loads of the residual and the weights are under way by then.
    template <class Fetch>
    ISOMEM_DEVICE void run(shmemx_collective_t &call, shmemx_batch_t rows, Fetch fetch) {
        isomem_with_shortcut(isomem_plain_sum(norm.dtype), [&](auto format) {
            ISOMEM_NO_UNROLL
            for (uint32_t row = rows.first; row < rows.end; row += rows.step)
                if (!normalize(format, call, row, fetch))
                    return;
        });
    }

  private:
    ISOMEM_DEVICE uint32_t lane() const { return threadIdx.x % ISOMEM_WARP; }
    ISOMEM_DEVICE uint32_t tile_vectors() const { return DEPTH * group.size(); }

    // This thread's vectors of the tile that starts at vector `start`.
    ISOMEM_DEVICE shmemx_batch_t columns(uint32_t start) const {
        return {start + group.rank(), (uint32_t)group.size(), norm.row_vectors};
    }

    ISOMEM_DEVICE void store(char *rows, uint32_t row, shmemx_batch_t mine, const Tile &tile) const {
        shmemx_unrolled<DEPTH>([&](int d) {
            if (mine.has(d) & (rows != nullptr))
                Rows(rows, norm, row).store(mine.first + d * mine.step, tile[d]);
        });
    }

    ISOMEM_DEVICE float *of_segments() const {
        return partials.at[turn] + group.index * (tile_vectors() / ISOMEM_NORM_SEGMENT);
    }

    // value_of(d) is that of a vector.
    template <class Combine, class Value>
    ISOMEM_DEVICE void note_segments(shmemx_batch_t mine, Combine combine, Value value_of) const {
        float values[DEPTH];
        shmemx_unrolled<DEPTH>([&](int d) {
            const float value = value_of(d);
            values[d] = isomem_across_lanes<ISOMEM_WARP>(mine.has(d) ? value : 0, combine);
        });
        shmemx_unrolled<DEPTH>([&](int d) {
            if (mine.has(d) & (lane() == 0))
                of_segments()[(mine.first + d * mine.step) / ISOMEM_NORM_SEGMENT] = values[d];
        });
    }

    // Once the group has synchronised.
    template <class Combine>
    ISOMEM_DEVICE float combine_segments(Combine combine) {
        constexpr uint32_t most =
            Regular ? DEPTH * ISOMEM_NORM_MOST_THREADS / ISOMEM_NORM_SEGMENT : ISOMEM_NORM_MOST_SEGMENTS;
        float value = 0;
        shmemx_unrolled<most / ISOMEM_WARP>([&](int i) {
            const uint32_t segment = i * ISOMEM_WARP + lane();
            value = combine(value, segment * ISOMEM_NORM_SEGMENT < norm.row_vectors ? of_segments()[segment] : 0);
        });
        turn ^= 1;
        return isomem_across_lanes<ISOMEM_WARP>(value, combine);
    }

    // Calls function(this thread's columns, its tile) for each tile of a row. Several are kept in local memory.
    template <class Function>
    ISOMEM_DEVICE void each_tile(Tile *tiles, Function function) const {
        if constexpr (Regular) {
            function(columns(0), *tiles);
        } else {
            ISOMEM_NO_UNROLL
            for (uint32_t start = 0; start < norm.row_vectors; start += tile_vectors())
                function(columns(start), *tiles++);
        }
    }

    template <class Format, class Fetch>
    ISOMEM_DEVICE bool normalize(Format format, shmemx_collective_t &call, uint32_t row, Fetch fetch) {
        typedef isomem_elements<Format> Elements;
        Tile tiles[Regular ? 1 : ISOMEM_NORM_MOST_TILES], weights;
        each_tile(tiles, [&](shmemx_batch_t mine, Tile &tile) {
            Tile residuals; // with none, the weights are loaded for nothing: a branch would cost more
            const Rows residual(norm.residual ? norm.residual : norm.weight, norm, norm.residual ? row : 0);
            if constexpr (Regular && Early) {
                residual.load_afresh(mine, residuals);
                Rows(norm.weight, norm, 0).load_afresh(mine, weights);
            } else {
                residual.load(mine, residuals);
                if constexpr (Regular)
                    Rows(norm.weight, norm, 0).load_cached(mine, weights);
            }
            fetch(format, row, mine, tile);
            shmemx_unrolled<DEPTH>([&](int d) {
                tile[d] = isomem_add_vectors<Format>(
                    tile[d], isomem_select(norm.residual, residuals[d], Elements::minus_zeros()));
            });
            store(call.fault ? nullptr : norm.residual_out, row, mine, tile);
            note_segments(mine, isomem_plus(), [&](int d) { return Elements(tile[d]).squares(); });
        });
        if (!shmemx_all_well(call, group))
            return false;
        const float mean = isomem_multiply(combine_segments(isomem_plus()), norm.inverse_hidden);
        const float factor = isomem_reciprocal(isomem_square_root(isomem_add(mean, norm.epsilon)));
        each_tile(tiles, [&](shmemx_batch_t mine, Tile &tile) {
            if (!Regular)
                Rows(norm.weight, norm, 0).load(mine, weights);
            shmemx_unrolled<DEPTH>([&](int d) {
                const Elements weight(weights[d]);
                tile[d] = Elements(tile[d]).map([&](float x, int i) {
                    return isomem_multiply(isomem_multiply(x, factor), isomem_add(weight.at[i], norm.weight_bias));
                });
            });
            store(norm.dest, row, mine, tile);
        });
        if (__builtin_expect(norm.quantization, 0))
            quantize<Elements>(row, tiles);
        return true;
    }

    template <class Elements>
    ISOMEM_DEVICE void quantize(uint32_t row, Tile *tiles) {
        const auto left = [&](uint32_t column) { return (int)norm.hidden - (int)column * Elements::COUNT; };
        float scale = norm.quantization == SHMEMX_QUANTIZE_STATIC ? *norm.scales : 0;
        if (norm.quantization == SHMEMX_QUANTIZE_ROWS) {
            each_tile(tiles, [&](shmemx_batch_t mine, Tile &tile) {
                note_segments(mine, isomem_greater_magnitude(),
                              [&](int d) { return Elements(tile[d]).magnitude(left(mine.at(d))); });
            });
            group.sync();
            scale = isomem_scale_for(combine_segments(isomem_greater_magnitude()));
            if (group.rank() == 0)
                norm.scales[row] = scale;
        }
        each_tile(tiles, [&](shmemx_batch_t mine, Tile &tile) {
            static_assert(DEPTH == 2, "the loop is too long to unroll, so it selects its vector");
            ISOMEM_NO_UNROLL
            for (int d = 0; d < DEPTH; d++) {
                constexpr int lanes = SHMEMX_SCALE_GROUP / Elements::COUNT;
                const Elements values(isomem_select(d, tile[1], tile[0]));
                const uint32_t column = mine.first + d * mine.step;
                const int count = left(column);
                if (norm.quantization == SHMEMX_QUANTIZE_GROUPS) {
                    scale = isomem_scale_for(
                        isomem_across_lanes<lanes>(values.magnitude(count), isomem_greater_magnitude()));
                    if (column % lanes == 0 && count > 0)
                        norm.scales[(uint64_t)row * isomem_scale_groups(norm.hidden) + column / lanes] = scale;
                }
                uint8_t *to = norm.quantized + ((uint64_t)row * norm.hidden + column * Elements::COUNT);
                if (Regular && count > 0)
                    isomem_write_as(to, values.quantized(scale));
                else if (count > 0)
                    shmemx_store_bytes((char *)to, count < Elements::COUNT ? count : Elements::COUNT,
                                       {values.quantized(scale), 0});
            }
        });
    }
};

#endif
