/* How an alltoallv is fitted to a team's scratch, by the host or in the program's kernel. Valid C and C++. */
#ifndef ISOMEM_DEVICE_PLAN_EXCHANGE_H
#define ISOMEM_DEVICE_PLAN_EXCHANGE_H

#include "../base/register_budget.h"
#include "../base/team.h"
#include "../collectives/exchange.h"

/* Fills in the limits, given elem_bytes. */
ISOMEM_ANYWHERE void isomem_size_exchange(struct isomem_exchange *exchange, const struct isomem_team_view *team,
                                          uint64_t capacity, int staged, shmemx_algorithm_t algorithm) {
    const uint64_t most = shmemx_quotient((~0ull >> 1) / (2ull * ISOMEM_MAX_GPU_PES), exchange->elem_bytes);
    const uint64_t npes = (uint64_t)team->size, row = 16ull * team->packet_row,
                   inbox = shmemx_quotient(team->bulk_bytes / 2, npes);
    const uint64_t usual = team->limits.pair[!staged], largest_inbox = team->limits.inbox;
    exchange->most = (int64_t)most;
    exchange->capacity = (int64_t)(capacity < most ? capacity : most);
    exchange->packet_bytes = algorithm == SHMEMX_ALGORITHM_BULK                  ? 0
                             : algorithm == SHMEMX_ALGORITHM_AUTO && usual < row ? usual
                                                                                 : row;
    exchange->packet_elems = (uint32_t)shmemx_quotient(exchange->packet_bytes, exchange->elem_bytes);
    const uint32_t grains = (uint32_t)(inbox < largest_inbox ? inbox : largest_inbox) / ISOMEM_INBOX_GRAIN;
    exchange->inbox_bytes = staged ? grains * ISOMEM_INBOX_GRAIN : 0;
}

/* src is each PE's own affair, so its place in the signature holds what else they must agree on. */
ISOMEM_ANYWHERE uint64_t isomem_exchange_signature(const struct isomem_exchange *exchange) {
    return exchange->packet_bytes << 1 | (exchange->dest_offsets != 0);
}

#endif
