/* The step between machines of an allreduce, a reduce-scatter or an allgather on the CPU.
 *
 * The array has a part for each rank, and chunk k is the k-th cell of every part. A share is the cells of one chunk
 * that this PE forwards, laid out by the positions' `cell`. Forwarders send their machine's partial result of a cell to
 * its rank, which combines them in machine order; the rank then sends the final cell to its forwarders. Two chunks can
 * be under way in each of those steps. */
#pragma once
#include "batch.h"
#include "reducer.h"
#include "team/layout.h"

struct isomem_partition {
    size_t total, part, cell; /* elements */
};

static inline size_t isomem_chunks_of(struct isomem_partition partition) {
    return (partition.part + partition.cell - 1) / partition.cell;
}

static inline size_t isomem_cell_start(struct isomem_partition partition, int rank, size_t chunk) {
    return (size_t)rank * partition.part + chunk * partition.cell;
}

size_t isomem_cell_length(struct isomem_partition partition, int rank, size_t chunk);

/* Cells of at most `most_cell` elements. With `parts`, `count` is one part's; else it is cut into parts. */
struct isomem_partition isomem_partition_of(const struct isomem_team *team, size_t count, bool parts, size_t most_cell);

struct isomem_crossing {
    struct isomem_team *team;
    struct isomem_partition partition;
    size_t size, partial_size;     /* of an element */
    struct isomem_reducer between; /* if it reduces */
    char *inbox;                   /* [2][machines] partial cells */
    char *whole;                   /* if set, final cells lie at their places in this array, and not in shares */
    size_t finals_expected;        /* chunks */
    struct isomem_batch partials[2], finals[2];
};

/* The reducer is null for an allgather, of bytes. Close it whatever the result. */
int isomem_crossing_open(struct isomem_crossing *crossing, struct isomem_team *team,
                         const struct isomem_round_signature *signature, struct isomem_partition partition,
                         const struct isomem_reducer *reducer);
void isomem_crossing_close(struct isomem_crossing *crossing);

/* Room for a share of partial results, for a caller that has none of its own. */
char *isomem_crossing_partials(const struct isomem_crossing *crossing, size_t chunk);

/* Chunks go in order. The share is in use until the second call, which writes this PE's own final cell to `out`. */
void isomem_crossing_send_partials(struct isomem_crossing *crossing, size_t chunk, const char *share);
int isomem_crossing_combine(struct isomem_crossing *crossing, size_t chunk, const char *share, void *out);

char *isomem_crossing_final(const struct isomem_crossing *crossing, int rank, size_t chunk, char *share);

/* Optional, once chunk - 2 has been awaited. A cell that comes before it is expected costs two more copies. */
void isomem_crossing_expect_finals(struct isomem_crossing *crossing, size_t chunk, char *share);

/* The share has this PE's own cell, and has the others after the second call. */
void isomem_crossing_send_finals(struct isomem_crossing *crossing, size_t chunk, char *share);
int isomem_crossing_await_finals(struct isomem_crossing *crossing, size_t chunk);

static inline size_t isomem_cell_offset(const struct isomem_crossing *crossing, int rank, size_t size) {
    return (size_t)crossing->team->layout->positions[rank].cell * crossing->partition.cell * size;
}
