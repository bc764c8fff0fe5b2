/* shmemx_alltoall on the CPU. Each round takes a piece of every part. */
#include "coll/request.h"
#include "team/round.h"
#include <string.h>

int isomem_host_alltoall(const struct isomem_request *request) {
    const struct isomem_round_signature signature =
        ISOMEM_HOST_SIGNATURE(request->call, ALLTOALL, .count = request->bytes);
    struct isomem_team *team = request->team;
    const size_t bytes = request->bytes, npes = (size_t)team->size, most = ISOMEM_STAGE_BYTES / npes;
    int code = isomem_round_enter(team);
    for (size_t start = 0; (start < bytes || start == 0) && !code; start += most) {
        const size_t piece = isomem_smaller(bytes - start, most);
        void *room = NULL;
        if ((code = isomem_round_begin(team, &signature, piece * npes, &room)))
            break;
        for (size_t rank = 0; rank < npes && piece; rank++)
            memcpy((char *)room + rank * piece, (const char *)request->src + rank * bytes + start, piece);
        isomem_round_scatter(team, piece);
        code = isomem_round_finish(team, &signature);
        for (size_t rank = 0; rank < npes && piece && !code; rank++)
            memcpy((char *)request->dest + rank * bytes + start,
                   (const char *)isomem_round_data(team, (int)rank, piece * npes) + (size_t)team->my_rank * piece,
                   piece);
    }
    return code;
}
