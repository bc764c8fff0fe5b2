/* The words for what only a call's data shows, on the CPU and on the GPU. */
#include "moe.h"

#include "gpu/status.h"
#include "team/signature.h"
#include <inttypes.h>

#define RAISE(code, ...) isomem_team_raise(team, SHMEMX_ERROR_##code, call, __VA_ARGS__)

int isomem_moe_raise(const char *call, struct isomem_team *team, const char *argument, uint64_t first, uint64_t second,
                     uint64_t third) {
    const int me = team->pes[team->my_rank];
    if (strcmp(argument, "expert_ids") == 0) /* the id, token << 32 | slot, experts */
        return RAISE(INVALID_ARGUMENT,
                     "bad expert id: expert_ids[%" PRIu64 "][%" PRIu32 "] is %" PRId64 ", allowed -1..%" PRIu64,
                     second >> 32, (uint32_t)second, (int64_t)first, third - 1);
    if (strcmp(argument, "max_rows") == 0) /* rank, rows, room */
        return RAISE(INVALID_ARGUMENT,
                     "PE %d would receive %" PRIu64 " rows, and config.max_rows is %" PRIu64 "; 0 fits any routing",
                     team->pes[first], second, third);
    if (strcmp(argument, "placement") == 0) /* expert, place, places */
        return RAISE(INVALID_ARGUMENT, "placement[%" PRIu64 "] is %" PRId32 ", allowed 0..%" PRIu64, first,
                     (int32_t)second, third - 1);
    if (strcmp(argument, "shared place") == 0) /* two experts, their place */
        return RAISE(INVALID_ARGUMENT,
                     "placement[%" PRIu64 "] and placement[%" PRIu64 "] are both %" PRIu64 "; a place has one expert",
                     first < second ? first : second, first < second ? second : first, third);
    if (strcmp(argument, "digest") == 0) /* this PE's, another rank's, that rank */
        return RAISE(MISMATCH,
                     "mismatch on team %s: placement has the digest %08" PRIx64 " on PE %d, and %08" PRIx64 " on PE %d",
                     team->name, first, me, second, team->pes[third]);
    if (strcmp(argument, "number") == 0) /* likewise */
        return RAISE(MISMATCH,
                     "mismatch on team %s: PE %d has the router's routing number %" PRIu64
                     ", and PE %d has number %" PRIu64,
                     team->name, me, first, team->pes[third], second);
    if (strcmp(argument, "routing") == 0)
        return RAISE(INVALID_ARGUMENT, "routing is not one that this router has made on this PE");
    if (strcmp(argument, "nrows") == 0) /* given, needed */
        return RAISE(INVALID_ARGUMENT, "there is room for %" PRIu64 " rows, and the routing has %" PRIu64 " for PE %d",
                     first, second, me);
    return RAISE(INVALID_ARGUMENT, "ntokens is %" PRIu64 ", and the %s had %" PRIu64, first,
                 strcmp(argument, "ntokens") == 0 ? "router's latest dispatch" : "routing", second);
}

static int raise_report(struct isomem_team *team, const struct isomem_report *report) {
    const struct isomem_signature call = {.collective = (uint8_t)(report->fault - ISOMEM_FAULT_INPUT)};
    struct isomem_team *whole = team->owner ? team->owner : team; /* whose ranks the values count */
    return isomem_moe_raise(isomem_collective_name(&call), whole, report->argument, report->values[0],
                            report->values[1], report->values[2]);
}

int isomem_moe_open_faults(const char *call) {
    static const enum isomem_collective reporters[] = {
        ISOMEM_COLLECTIVE_MOE_DISPATCH,       ISOMEM_COLLECTIVE_MOE_COMBINE,
        ISOMEM_COLLECTIVE_MOE_ROUTE,          ISOMEM_COLLECTIVE_MOE_DISPATCH_ROUTED,
        ISOMEM_COLLECTIVE_MOE_COMBINE_ROUTED, ISOMEM_COLLECTIVE_MOE_COMBINE_BACKWARD};
    (void)call;
    for (size_t i = 0; i < sizeof reporters / sizeof *reporters; i++)
        isomem_input_raisers[reporters[i]] = raise_report;
    return SHMEMX_SUCCESS;
}
