#include "alltoallv_counts.h"

#include "direct.h"
#include "team/layout.h"
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct row {
    size_t dest_location;
    size_t room; /* of dest, in bytes */
    bool has_fault;
    int64_t counts[];
};

struct verdict {
    char fault[ISOMEM_ALLTOALLV_FAULT_BYTES]; /* empty if there is none */
    size_t dest_starts[];
};

/* Keeps the first fault. */
ISOMEM_PRINTF(2) static void note_fault(struct isomem_alltoallv_transfer *transfer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!transfer->fault[0])
        (void)vsnprintf(transfer->fault, sizeof transfer->fault, format, arguments);
    va_end(arguments);
}

/* Whether an entry is a number of elements from 0 to `most`. */
static bool check_entry(struct isomem_alltoallv_transfer *transfer, const char *array, int rank, int64_t value,
                        size_t most) {
    bool fits = value >= 0 && (size_t)value <= most;
    if (!fits)
        note_fault(transfer, "%s[%d] is %" PRId64 ", allowed 0..%zu", array, rank, value, most);
    return fits;
}

/* A count that is at fault becomes 0, so that no receiver blames its own capacity for it. */
static void plan_sends(struct isomem_alltoallv_transfer *transfer, int64_t *counts) {
    const struct isomem_request *request = transfer->request;
    const struct isomem_alltoallv *exchange = transfer->exchange;
    const size_t size = exchange->elem_bytes, most = PTRDIFF_MAX / size;
    size_t total = 0;
    for (int rank = 0; rank < transfer->team->size; rank++) {
        int64_t given = exchange->send_counts[rank];
        size_t count = check_entry(transfer, "send_counts", rank, given, most - total) ? (size_t)given : 0;
        size_t offset = exchange->send_offsets ? (size_t)exchange->send_offsets[rank] : total;
        if (count)
            check_entry(transfer, "send_offsets", rank, (int64_t)offset, most - count);
        if (count && !request->src)
            note_fault(transfer, "src is null, and send_counts[%d] is %zu", rank, count);
        else if (count && offset + count > exchange->src_capacity)
            note_fault(transfer, "its part for rank %d ends at element %zu of src, which has %zu", rank, offset + count,
                       exchange->src_capacity);
        else if (count && !transfer->fault[0] &&
                 isomem_overlap((const char *)request->src + offset * size, count * size, request->dest,
                                request->bytes))
            note_fault(transfer, "send_counts[%d] is %zu, and those elements of src overlap dest", rank, count);
        transfer->pairs[rank].src_start = offset * size;
        transfer->pairs[rank].sent = count * size;
        counts[rank] = (int64_t)count;
        total += count;
    }
}

static void place_packed(struct isomem_alltoallv_transfer *transfer) {
    size_t total = 0;
    for (int rank = 0; rank < transfer->team->size; rank++) {
        transfer->pairs[rank].dest_start = total;
        if (__builtin_add_overflow(total, transfer->pairs[rank].received, &total))
            total = SIZE_MAX;
    }
    if (total > transfer->request->bytes)
        note_fault(transfer, "dest_capacity is %zu, and %zu elements are sent to it", transfer->request->nelems,
                   total / transfer->exchange->elem_bytes);
}

static void place_at_offsets(struct isomem_alltoallv_transfer *transfer) {
    const int64_t *offsets = transfer->exchange->dest_offsets;
    const size_t size = transfer->exchange->elem_bytes;
    for (int rank = 0; rank < transfer->team->size; rank++) {
        struct isomem_alltoallv_pair *pair = &transfer->pairs[rank];
        if (pair->received && !check_entry(transfer, "dest_offsets", rank, offsets[rank], PTRDIFF_MAX / size))
            return;
        pair->dest_start = (size_t)offsets[rank] * size;
        size_t end = pair->dest_start + pair->received;
        if (pair->received && end > transfer->request->bytes)
            note_fault(transfer,
                       "dest_capacity is %zu, and the %zu elements at dest_offsets[%d], which is %" PRId64 ", need %zu",
                       transfer->request->nelems, pair->received / size, rank, offsets[rank], end / size);
        for (int before = 0; before < rank && pair->received; before++) {
            const struct isomem_alltoallv_pair *other = &transfer->pairs[before];
            if (other->received && other->dest_start < end && pair->dest_start < other->dest_start + other->received)
                note_fault(transfer,
                           "the %zu elements at dest_offsets[%d], which is %" PRId64
                           ", overlap the %zu at dest_offsets[%d], which is %" PRId64,
                           other->received / size, before, offsets[before], pair->received / size, rank, offsets[rank]);
        }
    }
}

static size_t row_bytes(const struct isomem_team *team) {
    return sizeof(struct row) + (size_t)team->size * sizeof(int64_t);
}

static const struct row *row_of(const struct isomem_team *team, int rank) {
    return isomem_round_data(team, rank, row_bytes(team));
}

int isomem_alltoallv_post_counts(struct isomem_alltoallv_transfer *transfer, size_t dest_location) {
    struct isomem_team *team = transfer->team;
    void *room = NULL;
    const int code = isomem_round_begin(team, &transfer->signature, row_bytes(team), &room);
    if (code)
        return code;
    struct row *mine = room;
    mine->dest_location = transfer->dest_location = dest_location;
    mine->room = transfer->request->bytes;
    plan_sends(transfer, mine->counts);
    mine->has_fault = transfer->fault[0];
    isomem_round_post(team, &transfer->signature);
    return SHMEMX_SUCCESS;
}

/* Whether a rank's packed dest has room for all that is sent to it. */
static bool has_room(const struct isomem_alltoallv_transfer *transfer, int receiver) {
    size_t left = row_of(transfer->team, receiver)->room;
    for (int rank = 0; rank < transfer->team->size; rank++)
        if (__builtin_sub_overflow(
                left, (size_t)row_of(transfer->team, rank)->counts[receiver] * transfer->exchange->elem_bytes, &left))
            return false;
    return true;
}

int isomem_alltoallv_await_counts(struct isomem_alltoallv_transfer *transfer) {
    struct isomem_team *team = transfer->team;
    const size_t size = transfer->exchange->elem_bytes;
    const int code = isomem_round_await(team, &transfer->signature);
    if (code)
        return code;
    transfer->symmetric = transfer->dest_location != ISOMEM_NOWHERE;
    transfer->is_plainly_sound = !transfer->exchange->dest_offsets;
    for (int rank = 0; rank < team->size; rank++) {
        const struct row *row = row_of(team, rank);
        struct isomem_alltoallv_pair *pair = &transfer->pairs[rank];
        size_t stream = 0;
        pair->longest = (size_t)row->counts[rank] * size;
        for (int step = 1; step < team->size; step++) {
            const int receiver = isomem_rank_after(team, rank, step);
            const size_t bytes = (size_t)row->counts[receiver] * size;
            if (receiver == team->my_rank)
                pair->stream_start = stream;
            if (isomem_same_machine(team, rank, receiver))
                stream += bytes;
            if (bytes > pair->longest)
                pair->longest = bytes;
        }
        pair->received = (size_t)row->counts[team->my_rank] * size;
        transfer->symmetric &= row->dest_location == transfer->dest_location;
        transfer->is_plainly_sound &= !row->has_fault && has_room(transfer, rank);
        if (stream > transfer->longest_stream)
            transfer->longest_stream = stream;
    }
    (transfer->exchange->dest_offsets ? place_at_offsets : place_packed)(transfer);
    return SHMEMX_SUCCESS;
}

static size_t verdict_bytes(const struct isomem_team *team) {
    return sizeof(struct verdict) + (size_t)team->size * sizeof(size_t);
}

int isomem_alltoallv_exchange_verdicts(struct isomem_alltoallv_transfer *transfer) {
    struct isomem_team *team = transfer->team;
    void *room = NULL;
    int code = isomem_round_begin(team, &transfer->signature, verdict_bytes(team), &room);
    if (code)
        return code;
    struct verdict *mine = room;
    memcpy(mine->fault, transfer->fault, strlen(transfer->fault) + 1);
    for (int rank = 0; rank < team->size; rank++)
        mine->dest_starts[rank] = transfer->pairs[rank].dest_start;
    code = isomem_round_finish(team, &transfer->signature);
    for (int rank = 0; rank < team->size && !code; rank++) {
        const struct verdict *verdict = isomem_round_data(team, rank, verdict_bytes(team));
        if (verdict->fault[0])
            code = isomem_team_raise(team, SHMEMX_ERROR_INVALID_ARGUMENT, transfer->request->call,
                                     "in %s call %" PRIu64 " on team %s, on PE %d: %s", isomem_series_of(team),
                                     team->calls, team->name, team->pes[rank], verdict->fault);
    }
    return code;
}

size_t isomem_alltoallv_start_at(const struct isomem_alltoallv_transfer *transfer, int rank) {
    const struct verdict *verdict = isomem_round_data(transfer->team, rank, verdict_bytes(transfer->team));
    return verdict->dest_starts[transfer->team->my_rank];
}
