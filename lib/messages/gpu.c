/* Cuts an exchange's messages into pieces for rings, and chooses its grid. */
#include "gpu/heap/aliases.h"
#include "inboxes.h"
#include "messages.h"
#include "team/layout.h"
#include <stdlib.h>
#include <string.h>

_Static_assert(SHMEMX_EXCHANGE_AT_ONCE == ISOMEM_MANY_MESSAGES, "one launch takes that many");

enum { WARP = 32 };

typedef struct isomem_listed_message listed;

static int local_rank_of(const struct isomem_team *team, int rank) {
    return !isomem_gpu_spans(team)                          ? rank
           : isomem_same_machine(team, rank, team->my_rank) ? team->layout->positions[rank].place
                                                            : -1;
}

/* The address at which the sender can write to a receive's buffer, or null. In a team that spans machines, a kernel
 * that gives up leaves no mark that would take its offer back. */
static char *address_to_offer(const struct isomem_team *team, const listed *message) {
    const bool is_mapped = message->rank == team->my_rank || (message->is_mapped_by_peers && !isomem_gpu_spans(team));
    return isomem_address_for_peers(team, message->buffer, message->bytes, is_mapped);
}

/* A send and a receive together have a ring for each warp of a block. */
static size_t rings_in_block(const struct isomem_sharing *sharing) {
    return (size_t)sharing->resident_threads / WARP / 2;
}

/* A message keeps to the rings of a grid that needs no gate, if those take it in one step: as packets, or else in their
 * slots. It uses as many rings as get a piece that is worth a warp's turn. */
static struct isomem_message cut_up(const struct isomem_message_list *list, const listed *message) {
    const struct isomem_team *team = list->team;
    const struct isomem_sharing *sharing = &team->gpu->sharing;
    const struct isomem_inboxes *inboxes = &team->gpu->messages->inboxes;
    const bool is_local = local_rank_of(team, message->rank) >= 0;
    const struct isomem_rings *rings = is_local ? &inboxes->local.rings : &inboxes->remote.rings;
    const size_t few =
        isomem_smaller(rings->count, (size_t)isomem_ungated_blocks(sharing->sms) * rings_in_block(sharing));
    const bool in_packets = is_local && message->bytes <= few * rings->packet_bytes;
    const size_t slot = in_packets ? rings->packet_bytes : rings->slot_bytes;
    const size_t most = is_local && message->bytes <= few * slot ? few : rings->count;
    const size_t share = isomem_divide_up(message->bytes, most);
    const bool is_long = is_local && !in_packets && share > (size_t)ISOMEM_RING_SLOTS * slot;
    const size_t least = is_local ? isomem_smaller(team->gpu->profile.least_piece, slot) : slot;
    const size_t steps = isomem_clamp(isomem_divide_up(share, slot), 1, SIZE_MAX);
    const size_t piece = isomem_clamp(isomem_round_up(isomem_divide_up(share, steps), ISOMEM_PIECE_UNIT), least, slot);
    struct isomem_message cut = {.buffer = message->buffer, .in_packets = in_packets, .is_long = is_long};
    cut.bytes = message->bytes;
    cut.rings = isomem_clamp(isomem_divide_up(message->bytes, piece), 1, most);
    cut.piece_units = piece / ISOMEM_PIECE_UNIT;
    char *offered = is_long && !message->sends ? address_to_offer(team, message) : NULL;
    cut.is_direct = offered != NULL;
    cut.buffer = offered ? offered : cut.buffer;
    cut.is_buffered = list->buffered || message->rank == team->my_rank;
    return cut;
}

static int distance_of(const struct isomem_team *team, const listed *message) {
    return ((message->sends ? message->rank - team->my_rank : team->my_rank - message->rank) + team->size) % team->size;
}

/* Both ends find the same. An exchange with every PE then has work for every block. */
static uint8_t first_block_of(const struct isomem_team *team, const listed *message) {
    const int blocks = team->gpu->sharing.max_blocks,
              place = (distance_of(team, message) + team->size - 1) % team->size;
    return (uint8_t)(place * (blocks > team->size ? blocks / team->size : 1) % blocks);
}

/* Sets *busy to the blocks that have tasks. The others end at once. */
static struct isomem_grid grid_for(const struct isomem_sharing *sharing, struct isomem_many_messages *arguments,
                                   int *busy) {
    struct isomem_task_grid *tasks = &arguments->head.grid;
    const size_t in_block = rings_in_block(sharing);
    bool has_tasks[ISOMEM_MAX_CHANNELS] = {false};
    int blocks = 0;
    tasks->blocks = (uint16_t)sharing->max_blocks;
    tasks->ring_shift = (uint8_t)__builtin_ctzl(in_block);
    for (int index = 0; index < tasks->flows; index++) {
        const struct isomem_flow flow = arguments->entries[index].flow;
        tasks->receives += !flow.sends;
        while (1U << tasks->warp_shift < isomem_smaller(flow.rings, in_block))
            tasks->warp_shift++;
        for (int ring = 0, block = flow.first_block; ring < flow.rings; ring += (int)in_block) {
            *busy += !has_tasks[block];
            has_tasks[block++] = true;
            blocks = block > blocks ? block : blocks;
            block = block < tasks->blocks ? block : 0;
        }
    }
    const int directions = (tasks->receives > 0) + (tasks->receives < tasks->flows);
    return (struct isomem_grid){.blocks = blocks, .threads = (directions << tasks->warp_shift) * WARP};
}

static int launch(const struct isomem_message_list *list, const listed *messages, size_t count) {
    struct isomem_team *team = list->team;
    struct isomem_many_messages
        arguments; /* too large to clear for every call, and the kernel reads only what is set */
    struct isomem_messages_head *head = &arguments.head;
    *head = (struct isomem_messages_head){.inboxes = team->gpu->messages->inboxes, .team = team->gpu->view};
    head->inboxes.queue = isomem_device.queue;
    head->call = strstr(list->call, "exchange") ? ISOMEM_CALL_EXCHANGE
                 : messages->sends              ? ISOMEM_CALL_SEND
                                                : ISOMEM_CALL_RECV;
    size_t bytes = 0;
    bool waits = false, can_be_gated = true, uses_alias = false;
    for (size_t i = 0; i < count; i++) {
        const listed *message = &messages[i];
        const struct isomem_message cut = arguments.entries[i].message = cut_up(list, message);
        if (i == 0 || !isomem_same_flow(message - 1, message)) {
            arguments.entries[head->grid.flows++].flow =
                (struct isomem_flow){.peer = (uint16_t)message->rank,
                                     .local = (int8_t)local_rank_of(team, message->rank),
                                     .first_block = first_block_of(team, message),
                                     .sends = message->sends,
                                     .first_message = i % ISOMEM_MANY_MESSAGES};
        }
        struct isomem_flow *flow = &arguments.entries[head->grid.flows - 1].flow;
        flow->rings = cut.rings > flow->rings ? (uint16_t)cut.rings : flow->rings;
        flow->end_message = (uint8_t)(i + 1);
        bytes += message->bytes;
        waits |= !message->sends || !cut.is_buffered || cut.is_long;
        uses_alias |= cut.buffer != message->buffer;
        can_be_gated &= flow->local >= 0;
    }
    const int streams = isomem_room_note_messages(team, list->stream);
    int busy = 0;
    struct isomem_grid grid = grid_for(&team->gpu->sharing, &arguments, &busy);
    grid.early = !uses_alias; /* two addresses of the same bytes agree only between kernels that do not overlap */
    const bool gated =
        waits && can_be_gated && isomem_messages_need_gate(busy, bytes >= team->gpu->profile.long_call, streams);
    return isomem_enqueue_messages(list->call, team, list->stream, &arguments, (int)count, grid, gated);
}

static int by_turn(const void *left, const void *right, void *team) {
    const listed *one = left, *other = right;
    return one->turn != other->turn ? (one->turn > other->turn ? 1 : -1)
                                    : distance_of(team, one) - distance_of(team, other);
}

/* The two ends of a message have the same turn and distance. So if every PE keeps to that order, and never parts the
 * send and the receive that share a place in it, the first unfinished place can always go on. */
int isomem_gpu_exchange(const struct isomem_message_list *list) {
    listed *messages = list->messages;
    if (list->count <= ISOMEM_MANY_MESSAGES)
        return launch(list, messages, list->count);
    qsort_r(messages, list->count, sizeof *messages, by_turn, list->team);
    int code = SHMEMX_SUCCESS;
    for (size_t first = 0, end; first < list->count && !code; first = end) {
        end = isomem_smaller(first + ISOMEM_MANY_MESSAGES, list->count);
        end -= end < list->count && by_turn(&messages[end - 1], &messages[end], list->team) == 0;
        qsort(messages + first, end - first, sizeof *messages, isomem_by_flow);
        code = launch(list, messages + first, end - first);
    }
    return code;
}
