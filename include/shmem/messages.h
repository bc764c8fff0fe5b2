/* Messages between two PEs of a team, on a CUDA stream or on the CPU. Include <shmemx.h>.
 *
 * Caller: only the two PEs, both on a CUDA stream or both on SHMEMX_STREAM_HOST. Their messages match in the order of
 * the calls, and of an exchange's arrays. Messages take no turn among the team's collectives. Threads may make calls at
 * once if no two send to the same PE, or receive from the same. Ordering: as in collectives.h. A send ends once its
 * receive has begun and src may be changed. So two PEs that both send first wait for each other, unless each uses one
 * exchange or two streams. A call runs after this PE's earlier ones with the same PE and direction, in whichever
 * stream. Errors: a bad argument is returned, and nothing is sent. Unequal sizes, or a timeout, go to the error handler
 * and stick to the team. */
#ifndef ISOMEM_SHMEM_MESSAGES_H
#define ISOMEM_SHMEM_MESSAGES_H

#include "collectives.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `pe` is a rank in the team, and may be the caller's. Buffers may be any memory, at any address. */
typedef struct {
    void *buffer;
    size_t bytes;
    int pe;
} shmemx_message_t;

ISOMEM_EXPORT int shmemx_send(shmem_team_t team, const void *src, size_t bytes, int pe, cudaStream_t stream);
ISOMEM_EXPORT int shmemx_recv(shmem_team_t team, void *dest, size_t bytes, int pe, cudaStream_t stream);

/* All of the messages progress together, so no order among them can deadlock. A receive's buffer overlaps no other,
 * unless it is that of the same message to oneself. On a GPU, more than SHMEMX_EXCHANGE_AT_ONCE messages go in turns:
 * the first with each PE, by distance, then the second, and so on. Their partners must then be in one exchange too. */
#define SHMEMX_EXCHANGE_AT_ONCE 128
ISOMEM_EXPORT int shmemx_exchange(shmem_team_t team, const shmemx_message_t *sends, size_t nsends,
                                  const shmemx_message_t *recvs, size_t nrecvs, cudaStream_t stream);

/* Each PE's own affair. */
typedef struct {
    size_t size;     /* sizeof this struct; the initializer sets it */
    int buffered;    /* a send that fits the receiver's scratch ends without waiting, as one to oneself always does */
    int may_overlap; /* buffers that overlap are not refused, and get unspecified bytes */
} shmemx_message_options_t;
#define SHMEMX_MESSAGE_OPTIONS_INITIALIZER                                                                             \
    { sizeof(shmemx_message_options_t), 0, 0 }

ISOMEM_EXPORT int shmemx_exchange_ex(shmem_team_t team, const shmemx_message_t *sends, size_t nsends,
                                     const shmemx_message_t *recvs, size_t nrecvs, cudaStream_t stream,
                                     const shmemx_message_options_t *options);

typedef enum {
    SHMEMX_PROBE_NOTHING = 0,
    SHMEMX_PROBE_MESSAGE = 1, /* its next message has begun to arrive */
    SHMEMX_PROBE_LEFT = 2     /* none has, and it has left the team. On another machine one may yet be on its way */
} shmemx_probe_t;

/* For messages on the CPU: what a receive from `pe` would find. It never waits, and counts as a receive for threads. */
ISOMEM_EXPORT int shmemx_probe(shmem_team_t team, int pe, shmemx_probe_t *found);

#ifdef __cplusplus
}
#endif
#endif
