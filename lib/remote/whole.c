/* The standard's collectives, which the team's thread carries out with the CPU's algorithms while a kernel waits and
 * copies. That kernel may be one of the program's. */
#include "coll/host/remote_moves.h"
#include "coll/host/two_levels.h"
#include "device/collectives/standard.h"
#include "remote.h"
#include <stdlib.h>

enum { DEST, SOURCE };

static void *address_at(const struct isomem_remote_step *step, int argument) {
    return isomem_pointer(step->arguments[argument]);
}

static void *peer_of(const struct isomem_team *team, const void *address, int pe) {
    return isomem_heap_peer(team->job->gpu_heap, address, pe);
}

static int run_alltoall(struct isomem_team *lane, const char *call, const struct isomem_remote_step *step) {
    int64_t counts[ISOMEM_MAX_ATTACHED_PES];
    for (int rank = 0; rank < lane->size; rank++)
        counts[rank] = (int64_t)step->signature.count;
    const size_t bytes = step->signature.count * (size_t)lane->size;
    const struct isomem_request request = {.call = call,
                                           .team = lane,
                                           .dest = address_at(step, DEST),
                                           .src = address_at(step, SOURCE),
                                           .nelems = bytes,
                                           .bytes = bytes};
    const struct isomem_alltoallv arrays = {.send_counts = counts, .elem_bytes = 1, .src_capacity = SIZE_MAX};
    const uint64_t offset = step->signature.dest;
    const struct isomem_foreign_memory memory = {offset == ISOMEM_NOT_SYMMETRIC ? SIZE_MAX : offset, peer_of,
                                                 isomem_remote_copy};
    return isomem_foreign_alltoallv(&request, &arrays, &memory);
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
    if (collective == ISOMEM_COLLECTIVE_STANDARD_ALLTOALL && !(code = run_alltoall(lane, signature->call, step)))
        code = isomem_round(lane, signature, NULL, 0);
    lane->calls = number;
    if (collective != ISOMEM_COLLECTIVE_STANDARD_ALLTOALL && step->signature.count)
        code = run_standard(lane, signature, step);
    return code;
}
