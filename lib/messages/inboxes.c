/* The life of a team's rings on the GPU. However many PEs it has, they share the same room. */
#include "inboxes.h"

#include "device/protocol/layout.h"
#include "device/remote/queue.h"
#include "gpu/feature.h"
#include "team/rings.h"
#include <stdlib.h>
#include <string.h>

ISOMEM_USE_KERNEL(messages, empty_rings);

enum { LEAST_REMOTE_ROOM = 20 << 10 };
enum { WARP = 32, LINE = 128, MOST_SLOT_BYTES = 8 * SHMEMX_TILE_BYTES, STATES_BYTES = 2 * sizeof(uint64_t) };

/* As many rings with slots of `usual_slot` as fit a peer's room, and then the largest slots that do. */
static struct isomem_rings fit_rings(size_t room, size_t most_rings, size_t usual_slot, size_t most_slot,
                                     size_t packet_bytes) {
    const size_t fixed = sizeof(struct isomem_ring) + ISOMEM_RING_PACKET_SLOTS * packet_bytes;
    const size_t wanted = isomem_smaller(room / (fixed + ISOMEM_RING_SLOTS * usual_slot), most_rings);
    const size_t count = wanted ? wanted : 1;
    const size_t fitting = room / count > fixed ? (room / count - fixed) / ISOMEM_RING_SLOTS : 0;
    const size_t slot = isomem_smaller(fitting / ISOMEM_PIECE_UNIT * ISOMEM_PIECE_UNIT, most_slot);
    return (struct isomem_rings){NULL, (uint32_t)count, (uint32_t)slot, (uint32_t)(fixed + ISOMEM_RING_SLOTS * slot),
                                 (uint32_t)packet_bytes};
}

/* A send and a receive together have a ring for each warp of the largest grid. */
static size_t most_rings(const struct isomem_gpu_team *gpu) {
    return isomem_clamp((size_t)gpu->sharing.max_blocks * (size_t)gpu->sharing.resident_threads / WARP / 2, 1,
                        ISOMEM_MOST_RINGS);
}

/* The counts of ended tasks, the states, and the local rings. Returns the bytes before those rings. */
static size_t lay_out(const struct isomem_team *team, struct isomem_inboxes *inboxes) {
    const struct isomem_gpu_team *gpu = team->gpu;
    const size_t all = (size_t)team->size, local = (size_t)gpu->view.size;
    if (isomem_gpu_spans(team))
        inboxes->remote.rings = fit_rings(isomem_clamp(gpu->inboxes_bytes / all, LEAST_REMOTE_ROOM, SIZE_MAX),
                                          isomem_smaller(most_rings(gpu), isomem_network_profile.rings),
                                          ISOMEM_REMOTE_BYTES, ISOMEM_REMOTE_BYTES, 0);
    inboxes->ended = (uint64_t *)gpu->inboxes;
    inboxes->remote.states = inboxes->ended + 2 * all;
    inboxes->local.states = inboxes->remote.states + 2 * all * inboxes->remote.rings.count;
    const size_t fixed = (size_t)((char *)inboxes->local.states - gpu->inboxes) + LINE;
    const size_t room = (gpu->inboxes_bytes - fixed) / local,
                 most = isomem_clamp(room / SHMEMX_TILE_BYTES / ISOMEM_RING_SLOTS, 1, most_rings(gpu));
    /* In a very small room, packets get a third. */
    const size_t packet_bytes =
        isomem_clamp(room / 3 / ISOMEM_RING_PACKET_SLOTS / ISOMEM_PIECE_UNIT * ISOMEM_PIECE_UNIT, ISOMEM_PIECE_UNIT,
                     ISOMEM_RING_PACKET_BYTES);
    inboxes->local.rings =
        fit_rings(room - most * STATES_BYTES, most, SHMEMX_TILE_BYTES, MOST_SLOT_BYTES, packet_bytes);
    const size_t head = (fixed + local * inboxes->local.rings.count * STATES_BYTES) / LINE * LINE;
    inboxes->local.rings.base = gpu->inboxes + head;
    return head;
}

/* A remote peer's are in host memory, where the thread that has its data off the network can write. */
static int open_remote_rings(struct isomem_team *team, const char *call, struct isomem_gpu_messages *messages) {
    struct isomem_rings *rings = &messages->inboxes.remote.rings;
    const size_t bytes = (size_t)team->size * rings->count * rings->ring_bytes;
    const int code = isomem_pinned_allocate(call, bytes, &messages->remote_rings);
    if (code)
        return code;
    rings->base = messages->remote_rings.host;
    for (uint32_t index = 0; index < (uint32_t)team->size * rings->count; index++)
        memset(isomem_ring_at(rings, 0, index), 0, sizeof(struct isomem_ring));
    isomem_rings_listen(team, true, *rings);
    rings->base = messages->remote_rings.device;
    return SHMEMX_SUCCESS;
}

static int open_rings(struct isomem_team *team, const char *call) {
    struct isomem_gpu_team *gpu = team->gpu;
    struct isomem_gpu_messages *messages = gpu->messages =
        calloc(1, sizeof *messages + 2 * (size_t)team->size * sizeof *messages->orders);
    if (!messages)
        return isomem_out_of_memory(call);
    pthread_mutex_init(&messages->launching, NULL);
    const size_t head = lay_out(team, &messages->inboxes);
    const struct isomem_empty_rings_arguments empty = {messages->inboxes.local.rings, (uint32_t)gpu->view.size};
    const struct isomem_grid grid = {.blocks = gpu->sharing.max_blocks, .threads = SHMEMX_MAX_THREADS / 2};
    int code = isomem_gpu_spans(team) ? open_remote_rings(team, call, messages) : SHMEMX_SUCCESS;
    if (code || (code = isomem_kernel_launch(call, kernel_empty_rings, grid, isomem_device.stream, &empty)))
        return code;
    return isomem_device_zero(call, gpu->inboxes, head);
}

static int add_team(struct isomem_team *team, const char *call) {
    return isomem_team_agree(team, call, open_rings(team, call));
}

static void await_team(const struct isomem_team *team) {
    const struct isomem_gpu_messages *messages = team->gpu->messages;
    for (int flow = 0; messages && !team->gpu->suspended && flow < 2 * team->size; flow++)
        if (messages->orders[flow].tasks)
            isomem_await_counter(messages->inboxes.ended + flow, messages->orders[flow].tasks);
}

/* The rings may hold buffered messages that have not been received yet. */
static int suspend_team(struct isomem_team *team, const char *call) {
    const struct isomem_gpu_team *gpu = team->gpu;
    char **saved = &gpu->messages->saved;
    int code = *saved || (*saved = malloc(gpu->inboxes_bytes))
                   ? isomem_device_copy(call, *saved, gpu->inboxes, gpu->inboxes_bytes)
                   : isomem_out_of_memory(call);
    return isomem_team_agree(team, call, code);
}

static int resume_team(struct isomem_team *team, const char *call) {
    const struct isomem_gpu_team *gpu = team->gpu;
    return isomem_device_copy(call, gpu->inboxes, gpu->messages->saved, gpu->inboxes_bytes);
}

static void remove_team(struct isomem_team *team) {
    struct isomem_gpu_messages *messages = team->gpu->messages;
    if (!messages)
        return;
    if (isomem_gpu_spans(team))
        isomem_rings_listen(team, true, (struct isomem_rings){0});
    isomem_pinned_free(&messages->remote_rings);
    pthread_mutex_destroy(&messages->launching);
    free(messages->saved);
    free(messages);
}

const struct isomem_feature isomem_messages_feature = {.add_team = add_team,
                                                       .await_team = await_team,
                                                       .suspend_team = suspend_team,
                                                       .resume_team = resume_team,
                                                       .remove_team = remove_team};
