/* shmemx_alltoallv on the CPU. Once the PEs have agreed on the numbers, the data goes straight to a symmetric dest, or
 * through the control blocks: what a PE sends forms one stream, which starts with the next rank's part, and each round
 * carries a piece. What is for another machine goes straight to its PE, as a message. */
#include "alltoallv_counts.h"
#include "batch.h"
#include "direct.h"
#include "team/layout.h"
#include <stdlib.h>
#include <string.h>

static bool is_local(const struct isomem_team *team, int rank) {
    return isomem_same_machine(team, team->my_rank, rank);
}

static int copy(const struct isomem_alltoallv_transfer *transfer, enum isomem_way way, void *to, const void *from,
                size_t bytes) {
    if (transfer->foreign)
        return transfer->foreign->copy(transfer->team, way, to, from, bytes);
    memcpy(to, from, bytes);
    return SHMEMX_SUCCESS;
}

/* The verdicts are still there to read. */
static int write_to_every_dest(const struct isomem_alltoallv_transfer *transfer) {
    struct isomem_team *team = transfer->team;
    for (int step = 1; step < team->size; step++) {
        int rank = isomem_rank_after(team, team->my_rank, step);
        const struct isomem_alltoallv_pair *pair = &transfer->pairs[rank];
        if (pair->sent == 0 || !is_local(team, rank))
            continue;
        const char *place = (char *)transfer->request->dest + isomem_alltoallv_start_at(transfer, rank);
        void *theirs = transfer->foreign ? transfer->foreign->peer(team, place, team->pes[rank])
                                         : isomem_peer_address(place, pair->sent, team->pes[rank]);
        int code = copy(transfer, ISOMEM_WITHIN_FOREIGN, theirs, (const char *)transfer->request->src + pair->src_start,
                        pair->sent);
        if (code)
            return code;
    }
    return isomem_round(team, &transfer->signature, NULL, 0);
}

/* What a part of a stream and a piece of it have in common: how much, and how remote into each that is. */
struct common {
    size_t bytes, in_part, in_piece;
};

static struct common common_of(size_t part_start, size_t part_bytes, size_t piece_start, size_t piece_bytes) {
    size_t start = part_start > piece_start ? part_start : piece_start;
    size_t end = isomem_smaller(part_start + part_bytes, piece_start + piece_bytes);
    return (struct common){end > start ? end - start : 0, start - part_start, start - piece_start};
}

static int pass_piece(const struct isomem_alltoallv_transfer *transfer, size_t start, size_t bytes) {
    struct isomem_team *team = transfer->team;
    void *room = NULL;
    size_t stream = 0;
    int code = isomem_round_begin(team, &transfer->signature, bytes, &room);
    for (int step = 1; step < team->size && !code; step++) {
        int rank = isomem_rank_after(team, team->my_rank, step);
        if (!is_local(team, rank))
            continue;
        const struct isomem_alltoallv_pair *pair = &transfer->pairs[rank];
        struct common common = common_of(stream, pair->sent, start, bytes);
        if (common.bytes)
            code = copy(transfer, ISOMEM_FROM_FOREIGN, (char *)room + common.in_piece,
                        (const char *)transfer->request->src + pair->src_start + common.in_part, common.bytes);
        stream += pair->sent;
    }
    isomem_round_limit(team, 0);
    if (!code)
        code = isomem_round_finish(team, &transfer->signature);
    for (int step = 1; step < team->size && !code; step++) {
        int rank = isomem_rank_after(team, team->my_rank, step);
        const struct isomem_alltoallv_pair *pair = &transfer->pairs[rank];
        struct common common = common_of(pair->stream_start, pair->received, start, bytes);
        if (common.bytes && is_local(team, rank))
            code =
                copy(transfer, ISOMEM_TO_FOREIGN, (char *)transfer->request->dest + pair->dest_start + common.in_part,
                     (const char *)isomem_round_data(team, rank, bytes) + common.in_piece, common.bytes);
    }
    return code;
}

static int move_within_machine(const struct isomem_alltoallv_transfer *transfer) {
    const struct isomem_request *request = transfer->request;
    const struct isomem_alltoallv_pair *own = &transfer->pairs[transfer->team->my_rank];
    int code = own->sent ? copy(transfer, ISOMEM_WITHIN_FOREIGN, (char *)request->dest + own->dest_start,
                                (const char *)request->src + own->src_start, own->sent)
                         : SHMEMX_SUCCESS;
    if (!code && transfer->symmetric)
        return write_to_every_dest(transfer);
    for (size_t start = 0; start < transfer->longest_stream && !code; start += ISOMEM_STAGE_BYTES)
        code = pass_piece(transfer, start, isomem_smaller(ISOMEM_STAGE_BYTES, transfer->longest_stream - start));
    return code;
}

/* Foreign memory passes through `bounce`, which has what is received and then what is sent, each in rank order. */
static int move_between_machines(const struct isomem_alltoallv_transfer *transfer, struct isomem_batch *batch,
                                 char *bounce) {
    struct isomem_team *team = transfer->team;
    char *dest = transfer->request->dest;
    const char *src = transfer->request->src;
    size_t used = 0;
    int code = SHMEMX_SUCCESS;
    for (int rank = 0; rank < team->size; rank++) {
        const struct isomem_alltoallv_pair *pair = &transfer->pairs[rank];
        if (!pair->received || is_local(team, rank))
            continue;
        isomem_batch_receive(batch, rank, 0, bounce ? bounce + used : dest + pair->dest_start, pair->received);
        used += pair->received;
    }
    for (int step = 1; step < team->size && !code; step++) {
        const int rank = isomem_rank_after(team, team->my_rank, step);
        const struct isomem_alltoallv_pair *pair = &transfer->pairs[rank];
        if (!pair->sent || is_local(team, rank) ||
            (bounce && (code = copy(transfer, ISOMEM_FROM_FOREIGN, bounce + used, src + pair->src_start, pair->sent))))
            continue;
        isomem_batch_send(batch, rank, 0, bounce ? bounce + used : src + pair->src_start, pair->sent);
        used += pair->sent;
    }
    if (!code && !(code = move_within_machine(transfer)))
        code = isomem_batch_await(batch);
    for (int rank = 0; rank < team->size && bounce && !code; rank++) {
        const struct isomem_alltoallv_pair *pair = &transfer->pairs[rank];
        if (!pair->received || is_local(team, rank))
            continue;
        code = copy(transfer, ISOMEM_TO_FOREIGN, dest + pair->dest_start, bounce, pair->received);
        bounce += pair->received;
    }
    return code;
}

static int move_data(const struct isomem_alltoallv_transfer *transfer) {
    struct isomem_team *team = transfer->team;
    if (!team->layout)
        return move_within_machine(transfer);
    size_t remote_bytes = 0;
    for (int rank = 0; rank < team->size && transfer->foreign; rank++)
        remote_bytes += is_local(team, rank) ? 0 : transfer->pairs[rank].sent + transfer->pairs[rank].received;
    char *bounce = remote_bytes ? malloc(remote_bytes) : NULL;
    if (remote_bytes && !bounce)
        return isomem_team_out_of_memory(team, transfer->request->call);
    struct isomem_batch batch;
    int code = isomem_batch_open(&batch, team, &transfer->signature, 2 * team->size);
    if (!code)
        code = move_between_machines(transfer, &batch, bounce);
    isomem_batch_close(&batch);
    free(bounce);
    return code;
}

static int run(struct isomem_alltoallv_transfer *transfer) {
    const struct isomem_alltoallv *exchange = transfer->exchange;
    const size_t location = transfer->foreign
                                ? transfer->foreign->dest_location
                                : isomem_locate_for(transfer->team, transfer->request->dest, transfer->request->bytes);
    int code = isomem_alltoallv_post_counts(transfer, location);
    if (code || (code = isomem_alltoallv_await_counts(transfer)) ||
        (code = isomem_alltoallv_exchange_verdicts(transfer)) || (code = move_data(transfer)))
        return code;
    for (int rank = 0; rank < transfer->team->size; rank++) {
        if (exchange->recv_counts)
            exchange->recv_counts[rank] = (int64_t)(transfer->pairs[rank].received / exchange->elem_bytes);
        if (exchange->recv_offsets)
            exchange->recv_offsets[rank] = exchange->dest_offsets
                                               ? exchange->dest_offsets[rank]
                                               : (int64_t)(transfer->pairs[rank].dest_start / exchange->elem_bytes);
    }
    return SHMEMX_SUCCESS;
}

int isomem_foreign_alltoallv(const struct isomem_request *request, const struct isomem_alltoallv *exchange,
                             const struct isomem_foreign_memory *memory) {
    struct isomem_alltoallv_transfer transfer = {
        .request = request,
        .exchange = exchange,
        .foreign = memory,
        .team = request->team,
        .signature = ISOMEM_HOST_SIGNATURE(request->call, ALLTOALLV, .count = exchange->elem_bytes,
                                           .src = exchange->dest_offsets != NULL),
    };
    int code = isomem_round_enter(request->team);
    if (code)
        return code;
    transfer.pairs = calloc((size_t)request->team->size, sizeof *transfer.pairs);
    code = transfer.pairs ? run(&transfer) : isomem_team_out_of_memory(request->team, request->call);
    free(transfer.pairs);
    return code;
}

int isomem_host_alltoallv(const struct isomem_request *request, const struct isomem_alltoallv *exchange) {
    return isomem_foreign_alltoallv(request, exchange, NULL);
}
