/* A team's channels: their partners, their sizes and their memory. channel_layout.h tells how they work. */
#include "pump.h"
#include <string.h>

enum { SCRATCH_PER_STAGING = 4, LEAST_STAGING_FOR_RANK = 4 * ISOMEM_KIB };

enum { SLOT_GRAIN = 512 }; /* the shortest cell of the widest elements */

enum { CELLS, PAIRS, KINDS };

struct maps {
    struct isomem_rank_map ranks[KINDS][ISOMEM_MAX_ATTACHED_PES];
    uint16_t forwarded[ISOMEM_MAX_ATTACHED_PES];
};

static void add_partner(struct isomem_channel_set *set, struct isomem_rank_map *ranks, const struct isomem_team *team,
                        int rank) {
    if (isomem_same_machine(team, rank, team->my_rank) || ranks[rank].slot != ISOMEM_NO_SLOT)
        return;
    ranks[rank].slot = (uint16_t)set->partner_count;
    set->partners[set->partner_count++] = (uint16_t)rank;
}

/* The kernel finds the machines' partial results by this: a PE's own forwarders have the first slots, in order. */
static void find_partners(const struct isomem_team *team, struct maps *maps) {
    const struct isomem_layout *layout = team->layout;
    struct isomem_remote_team *remote = team->gpu->remote;
    for (int rank = 0; rank < team->size; rank++) {
        const int place = layout->positions[isomem_forwarder(layout, rank, layout->my_machine)].place;
        maps->ranks[CELLS][rank] = maps->ranks[PAIRS][rank] =
            (struct isomem_rank_map){(uint16_t)place, (uint16_t)layout->positions[rank].cell, ISOMEM_NO_SLOT};
        add_partner(&remote->pairs, maps->ranks[PAIRS], team, rank);
    }
    for (int machine = 0; machine < layout->machines; machine++)
        add_partner(&remote->cells, maps->ranks[CELLS], team, isomem_forwarder(layout, team->my_rank, machine));
    for (int cell = 0; cell < layout->forwarded_count; cell++) {
        maps->forwarded[cell] = (uint16_t)layout->forwarded[cell];
        add_partner(&remote->cells, maps->ranks[CELLS], team, layout->forwarded[cell]);
    }
}

/* What this PE could give one slot of a single channel, which takes so many slots' worth of the scratch beside
 * `other_bytes`. */
static uint64_t room_for_slot(const struct isomem_team *team, const struct isomem_channel_set *set, size_t in_scratch,
                              size_t other_bytes) {
    const struct isomem_gpu_team *gpu = team->gpu;
    return isomem_smaller(gpu->remote->staging_bytes / ISOMEM_SLOT_AREAS / (size_t)set->partner_count,
                          isomem_window_length(gpu->view.bulk_bytes, other_bytes, SIZE_MAX) / in_scratch);
}

static void describe(const struct isomem_team *team, struct isomem_channel_set *set, int kind, uint64_t room) {
    const struct isomem_layout *layout = team->layout;
    const struct isomem_gpu_team *gpu = team->gpu;
    const struct maps *maps = gpu->remote->maps;
    const size_t channels = isomem_clamp(room / isomem_network_profile.slot[0], 1,
                                         isomem_smaller(ISOMEM_MOST_NET_CHANNELS, (size_t)gpu->sharing.max_blocks));
    set->view =
        (struct isomem_channel_view){.words = (struct isomem_channel_word *)gpu->remote->control.device,
                                     .slots = gpu->remote->staging.device,
                                     .ranks = maps->ranks[kind],
                                     .forwarded = maps->forwarded,
                                     .bulk_bytes = gpu->view.bulk_bytes / channels / 128 * 128,
                                     .slot_bytes = (uint32_t)isomem_smaller(room / channels / SLOT_GRAIN * SLOT_GRAIN,
                                                                            isomem_network_profile.slot[1]),
                                     .slot_count = (uint16_t)set->partner_count,
                                     .rank = (uint16_t)team->my_rank,
                                     .size = (uint16_t)team->size,
                                     .machines = (uint16_t)layout->machines,
                                     .my_machine = (uint16_t)layout->my_machine,
                                     .forwarded_count = (uint16_t)layout->forwarded_count,
                                     .most_forwarded = (uint16_t)layout->most_forwarded};
    set->most_channels = set->view.slot_bytes ? (int)channels : 0;
}

static int allocate(struct isomem_team *team, const char *call, const struct maps *maps) {
    struct isomem_remote_team *remote = team->gpu->remote;
    const size_t control_bytes = isomem_table_offset(team->size, ISOMEM_MOST_NET_CHANNELS) +
                                 ISOMEM_ALLTOALLV_ARRAYS * (size_t)team->size * sizeof(int64_t);
    cu_address address = 0;
    int code = ISOMEM_CUDA(call, cuMemAlloc, &address, sizeof *maps);
    remote->maps = isomem_pointer(address);
    if (code || (code = isomem_device_copy(call, remote->maps, maps, sizeof *maps)) ||
        (code = isomem_pinned_allocate(call, remote->staging_bytes, &remote->staging)) ||
        (code = isomem_pinned_allocate(call, control_bytes, &remote->control)))
        return code;
    memset(remote->control.host, 0, control_bytes);
    remote->pump = isomem_pump_create(isomem_lane_of(team, ISOMEM_LANE_GPU));
    return remote->pump ? SHMEMX_SUCCESS : isomem_out_of_memory(call);
}

int isomem_channels_open(struct isomem_team *team, const char *call) {
    struct isomem_remote_team *remote = team->gpu->remote;
    const size_t members = (size_t)team->gpu->view.size;
    struct maps maps = {0};
    find_partners(team, &maps);
    remote->staging_bytes = isomem_clamp(team->gpu->scratch_bytes / SCRATCH_PER_STAGING,
                                         (size_t)team->size * LEAST_STAGING_FOR_RANK, isomem_network_profile.staging);
    uint64_t all[ISOMEM_MAX_ATTACHED_PES][KINDS],
        rooms[KINDS] = {
            [CELLS] = room_for_slot(team, &remote->cells, 2 * members * (size_t)team->layout->most_forwarded + 2, 0),
            [PAIRS] = room_for_slot(team, &remote->pairs, 2 * members,
                                    ISOMEM_MOST_NET_CHANNELS * (size_t)isomem_pairs_table_bytes(team->size))};
    int code = isomem_team_exchange(team, call, rooms, all, sizeof rooms);
    if (code || (code = allocate(team, call, &maps)))
        return code;
    for (int rank = 0; rank < team->size; rank++)
        for (int kind = 0; kind < KINDS; kind++)
            rooms[kind] = isomem_smaller(rooms[kind], all[rank][kind]);
    describe(team, &remote->cells, CELLS, rooms[CELLS]);
    describe(team, &remote->pairs, PAIRS, rooms[PAIRS]);
    return SHMEMX_SUCCESS;
}

void isomem_channels_close(struct isomem_remote_team *remote) {
    isomem_pump_destroy(remote->pump);
    isomem_pinned_free(&remote->control);
    isomem_pinned_free(&remote->staging);
    if (remote->maps)
        isomem_cuda.cuMemFree((uintptr_t)remote->maps);
}
