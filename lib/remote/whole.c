/* The collectives that the team's thread carries out with the CPU's algorithms, while
 * a kernel waits and copies: those whose sizes only the device knows, broadcasts, and the standard's. */
#include "coll/host/remote_moves.h"
#include "coll/host/two_levels.h"
#include "device/collectives/standard.h"
#include "remote.h"
#include <stdlib.h>

enum { DEST, SOURCE, CAPACITY, SRC_CAPACITY, SEND_COUNTS, SEND_OFFSETS, DEST_OFFSETS, RECV_COUNTS, RECV_OFFSETS };

static void *address_at(const struct isomem_remote_step *step, int argument) {
    return isomem_pointer(step->arguments[argument]);
}

static void *peer_of(const struct isomem_team *team, const void *address, int pe) {
    return isomem_heap_peer(team->job->gpu_heap, address, pe);
}

static int exchange(struct isomem_team *lane, const char *call, const struct isomem_remote_step *step, size_t capacity,
                    const struct isomem_alltoallv *arrays) {
    const struct isomem_request request = {.call = call,
                                           .team = lane,
                                           .dest = address_at(step, DEST),
                                           .src = address_at(step, SOURCE),
                                           .nelems = capacity,
                                           .bytes = capacity * arrays->elem_bytes};
    const uint64_t offset = step->signature.dest;
    const struct isomem_foreign_memory memory = {offset == ISOMEM_NOT_SYMMETRIC ? SIZE_MAX : offset, peer_of,
                                                 isomem_remote_copy};
    return isomem_foreign_alltoallv(&request, arrays, &memory);
}

static int run_alltoallv(struct isomem_team *lane, const char *call, const struct isomem_remote_step *step) {
    int64_t copies[RECV_OFFSETS + 1][ISOMEM_MAX_ATTACHED_PES], *arrays[RECV_OFFSETS + 1] = {0};
    const size_t bytes = (size_t)lane->size * sizeof(int64_t);
    int code = SHMEMX_SUCCESS;
    for (int index = SEND_COUNTS; index <= RECV_OFFSETS && !code; index++) {
        arrays[index] = address_at(step, index) ? copies[index] : NULL;
        if (arrays[index] && index < RECV_COUNTS)
            code = isomem_remote_copy(lane, ISOMEM_FROM_FOREIGN, arrays[index], address_at(step, index), bytes);
    }
    const struct isomem_alltoallv on_host = {arrays[RECV_COUNTS],          arrays[RECV_OFFSETS], arrays[SEND_COUNTS],
                                             arrays[SEND_OFFSETS],         arrays[DEST_OFFSETS], step->signature.count,
                                             step->arguments[SRC_CAPACITY]};
    if (!code)
        code = exchange(lane, call, step, step->arguments[CAPACITY], &on_host);
    for (int index = RECV_COUNTS; index <= RECV_OFFSETS && !code; index++)
        if (arrays[index])
            code = isomem_remote_copy(lane, ISOMEM_TO_FOREIGN, address_at(step, index), arrays[index], bytes);
    return code;
}

int isomem_remote_enqueue_alltoallv(const struct isomem_plan *plan, const struct isomem_alltoallv *exchange) {
    const struct isomem_request *request = plan->request;
    struct isomem_remote_step step = {
        .signature = isomem_plan_signature(plan, ISOMEM_COLLECTIVE_ALLTOALLV, exchange->elem_bytes),
        .run = run_alltoallv,
        .arguments = {[DEST] = (uintptr_t)request->dest,
                      [SOURCE] = (uintptr_t)request->src,
                      [CAPACITY] = request->nelems,
                      [SRC_CAPACITY] = exchange->src_capacity,
                      [SEND_COUNTS] = (uintptr_t)exchange->send_counts,
                      [SEND_OFFSETS] = (uintptr_t)exchange->send_offsets,
                      [DEST_OFFSETS] = (uintptr_t)exchange->dest_offsets,
                      [RECV_COUNTS] = (uintptr_t)exchange->recv_counts,
                      [RECV_OFFSETS] = (uintptr_t)exchange->recv_offsets}};
    step.signature.src = exchange->dest_offsets != NULL;
    return isomem_remote_enqueue_whole(request->call, request->team, request->stream, &step);
}

static int run_broadcast(struct isomem_team *lane, const char *call, const struct isomem_remote_step *step) {
    const struct isomem_round_signature signature = {call, step->signature};
    const size_t bytes = step->signature.count, most = isomem_network_profile.chunk;
    const int root = (int)step->signature.src;
    char *dest = address_at(step, DEST), *src = address_at(step, SOURCE),
         *piece = malloc(isomem_smaller(bytes, most) + 1);
    int code = piece ? isomem_round_enter(lane) : isomem_team_out_of_memory(lane, call);
    for (size_t at = 0; at < bytes && !code; at += most) {
        const size_t length = isomem_smaller(bytes - at, most);
        if (src)
            code = isomem_remote_copy(lane, ISOMEM_FROM_FOREIGN, piece, src + at, length);
        if (!code && !(code = isomem_staged_broadcast(lane, &signature, src ? NULL : piece, piece, length, root)) &&
            dest != src)
            code = isomem_remote_copy(lane, ISOMEM_TO_FOREIGN, dest + at, piece, length);
    }
    free(piece);
    return code;
}

static int run_alltoall(struct isomem_team *lane, const char *call, const struct isomem_remote_step *step) {
    int64_t counts[ISOMEM_MAX_ATTACHED_PES];
    for (int rank = 0; rank < lane->size; rank++)
        counts[rank] = (int64_t)step->signature.count;
    return exchange(lane, call, step, step->signature.count * (size_t)lane->size,
                    &(struct isomem_alltoallv){.send_counts = counts, .elem_bytes = 1, .src_capacity = SIZE_MAX});
}

static int enqueue_move(const struct isomem_plan *plan, enum isomem_collective collective,
                        __typeof__(run_alltoall) *run) {
    const struct isomem_request *request = plan->request;
    const struct isomem_remote_step step = {
        .signature = isomem_plan_signature(plan, collective, request->bytes),
        .run = run,
        .arguments = {[DEST] = (uintptr_t)request->dest, [SOURCE] = (uintptr_t)request->src}};
    return isomem_remote_enqueue_whole(request->call, request->team, request->stream, &step);
}

int isomem_remote_enqueue_alltoall(const struct isomem_plan *plan) {
    return enqueue_move(plan, ISOMEM_COLLECTIVE_ALLTOALL, run_alltoall);
}

int isomem_remote_enqueue_broadcast(const struct isomem_plan *plan) {
    return enqueue_move(plan, ISOMEM_COLLECTIVE_BROADCAST, run_broadcast);
}

static int run_standard(struct isomem_team *lane, const struct isomem_round_signature *signature,
                        const struct isomem_remote_step *step) {
    const struct isomem_signature *what = &step->signature;
    const int kind = what->collective, root = isomem_root_of(what);
    const struct isomem_reducer reducer = isomem_reduces(kind)
                                              ? isomem_reducer_for(what->dtype, what->op, SHMEMX_ACCUMULATE_FP32)
                                              : (struct isomem_reducer){.size = 1};
    const size_t part = what->count * reducer.size, dest_bytes = part * isomem_dest_parts(kind, lane->size);
    const size_t source_bytes = kind == ISOMEM_COLLECTIVE_STANDARD_BROADCAST && lane->my_rank != root
                                    ? 0
                                    : part * isomem_source_parts(kind, lane->size);
    char *dest = malloc(dest_bytes + source_bytes), *source = dest + dest_bytes;
    if (!dest)
        return isomem_team_out_of_memory(lane, signature->call);
    int code = isomem_remote_copy(lane, ISOMEM_FROM_FOREIGN, source, address_at(step, SOURCE), source_bytes);
    if (!code && kind == ISOMEM_COLLECTIVE_STANDARD_BROADCAST)
        code = isomem_staged_broadcast(lane, signature, dest, source, part, root);
    else if (!code && kind == ISOMEM_COLLECTIVE_STANDARD_FCOLLECT)
        code = isomem_two_level_allgather(lane, signature, dest, source, part);
    else if (!code)
        code = (kind == ISOMEM_COLLECTIVE_STANDARD_REDUCE
                    ? isomem_two_level_allreduce
                    : isomem_two_level_reduce_scatter)(lane, signature, &reducer, dest, source, what->count);
    if (!code)
        code = isomem_remote_copy(lane, ISOMEM_TO_FOREIGN, address_at(step, DEST), dest, dest_bytes);
    free(dest);
    /* These promise that every PE's dest is complete. */
    return code ? code : isomem_round(lane, signature, NULL, 0);
}

int isomem_remote_run_whole(struct isomem_team *lane, const struct isomem_round_signature *signature,
                            const struct isomem_remote_step *step) {
    const int collective = step->signature.collective;
    const uint64_t number = lane->calls;
    int code = SHMEMX_SUCCESS;
    lane->calls--; /* those that follow count themselves */
    if (step->run)
        code = step->run(lane, signature->call, step);
    else if (collective == ISOMEM_COLLECTIVE_STANDARD_ALLTOALL && !(code = run_alltoall(lane, signature->call, step)))
        code = isomem_round(lane, signature, NULL, 0);
    lane->calls = number;
    if (!step->run && collective != ISOMEM_COLLECTIVE_STANDARD_ALLTOALL && step->signature.count)
        code = run_standard(lane, signature, step);
    return code;
}
