/* Messages on the CPU, through one ring of device/protocol/ring.h for each pair. */
#include "bootstrap/vitals.h"
#include "messages.h"
#include "team/control_block.h"
#include "team/layout.h"
#include "team/registry.h"
#include "team/rings.h"
#include "team/signature.h"
#include <stdlib.h>
#include <string.h>

/* The messages with one PE in one direction. */
struct flow {
    const struct isomem_message_list *list;
    const struct isomem_listed_message *message, *end;
    struct isomem_rings rings;
    struct isomem_ring *mine;
    struct isomem_ring *theirs; /* null on another machine */
    size_t steps;               /* of this message */
    bool announced;
};

enum outcome { BLOCKED, MOVED, ENDED, FAILED };

static isomem_bell *bell_of(const struct isomem_team *team, int rank) {
    return team->layout ? isomem_machine_bell(team->job) : &team->members[rank].control->bell;
}

static uint64_t load(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }

static size_t position(const struct flow *flow) { return flow->steps * flow->rings.slot_bytes; }
static size_t length(const struct flow *flow) {
    return isomem_smaller(flow->message->bytes - position(flow), flow->rings.slot_bytes);
}
static bool has_steps(const struct flow *flow) { return !flow->steps || position(flow) < flow->message->bytes; }

static void post(const struct flow *flow, bool is_header, uint64_t word) {
    const struct isomem_team *team = flow->list->team;
    const uint32_t step = (uint32_t)(is_header ? flow->mine->sent : 0);
    const size_t bytes = is_header ? length(flow) : 0;
    const char *data = bytes ? flow->message->buffer + position(flow) : NULL;
    if (!flow->theirs) {
        isomem_rings_relay(team, flow->message->rank, (struct isomem_ring_word){false, is_header, 0, word}, data,
                           bytes);
        return;
    }
    if (bytes)
        memcpy(isomem_ring_slot(&flow->rings, flow->theirs, step), data, bytes);
    __atomic_store_n(is_header ? &flow->theirs->headers[step % ISOMEM_RING_PACKET_SLOTS] : &flow->theirs->credit, word,
                     __ATOMIC_RELEASE);
    isomem_bell_ring(bell_of(team, flow->message->rank));
}

static enum outcome raise_mismatch(const struct flow *flow, uint64_t their_bytes) {
    struct isomem_text text = {{0}, 0};
    isomem_add_message_mismatch(&text, flow->list->team, flow->message->rank, flow->message->sends,
                                flow->message->bytes, their_bytes);
    isomem_team_raise(flow->list->team, SHMEMX_ERROR_MISMATCH, flow->list->call, "%s", text.at);
    return FAILED;
}

static enum outcome send_step(struct flow *flow) {
    const uint64_t credit = load(&flow->mine->credit);
    const uint32_t step = (uint32_t)flow->mine->sent, first = step - (uint32_t)flow->steps;
    const bool is_heard = flow->steps > ISOMEM_RING_SLOTS; /* it has had a credit of this message */
    if (!is_heard && isomem_ring_disagrees(credit, first, flow->message->bytes))
        return raise_mismatch(flow, isomem_ring_value(credit));
    if (!has_steps(flow)) {
        const bool waits = !flow->list->buffered && flow->message->rank != flow->list->team->my_rank;
        return !waits || is_heard || isomem_ring_is_awaited(credit, first) ? ENDED : BLOCKED;
    }
    if (isomem_ring_lead(credit, step) <= -ISOMEM_RING_SLOTS)
        return BLOCKED;
    post(flow, true, isomem_ring_word(step + 1, true, flow->message->bytes));
    flow->mine->sent++, flow->steps++;
    return MOVED;
}

static enum outcome receive_step(struct flow *flow) {
    const uint32_t step = (uint32_t)flow->mine->received;
    const uint64_t header = load(&flow->mine->headers[step % ISOMEM_RING_PACKET_SLOTS]);
    const bool has_come = isomem_ring_lead(header, step + 1) == 0,
               agrees = isomem_ring_value(header) == flow->message->bytes;
    if (!flow->announced && !(has_come && agrees)) /* else the credit says as much */
        post(flow, false, isomem_ring_word(step, true, flow->message->bytes));
    flow->announced = true;
    if (!has_come)
        return BLOCKED;
    if (!agrees)
        return raise_mismatch(flow, isomem_ring_value(header));
    if (length(flow))
        memcpy(flow->message->buffer + position(flow), isomem_ring_slot(&flow->rings, flow->mine, step), length(flow));
    flow->mine->received++, flow->steps++;
    post(flow, false, isomem_ring_word(step + 1, false, 0));
    return has_steps(flow) ? MOVED : ENDED;
}

static enum outcome advance(struct flow *flow) {
    const enum outcome outcome = flow->message->sends ? send_step(flow) : receive_step(flow);
    if (outcome == ENDED)
        flow->message++, flow->steps = 0, flow->announced = false;
    return outcome;
}

/* Looks for a reason why a blocked flow will stay so. It is tried once more, since a PE may do its part and then go. */
static int check_partner(struct flow *flow, double waited) {
    struct isomem_team *team = flow->list->team;
    const char *call = flow->list->call;
    const int rank = flow->message->rank;
    char how[ISOMEM_MESSAGE_BYTES];
    const bool lost = isomem_peer_is_lost(team->job, team->pes[rank], how, sizeof how);
    /* A remote PE's word that it has left a team can overtake its messages. */
    const bool left = flow->theirs ? isomem_member_has_left(&team->members[rank]) || isomem_has_departed(team, rank)
                                   : waited > 1 && isomem_has_departed(team, rank);
    const bool is_late = team->timeout > 0 && waited > team->timeout;
    if ((!lost && !left && !is_late) || advance(flow) != BLOCKED)
        return isomem_team_check(team);
    const int code = isomem_team_adopt_error(team, call);
    struct isomem_text wait = {{0}, 0};
    isomem_add_message_wait(&wait, team, rank, flow->message->sends, flow->message->bytes);
    if (code || lost || left)
        return code ? code
                    : isomem_team_raise(team, SHMEMX_ERROR_PEER, call, "no use waiting %s: %s", wait.at,
                                        lost ? how : ISOMEM_HAS_DEPARTED);
    return isomem_team_raise(team, SHMEMX_ERROR_TIMEOUT, call, "timed out after %g s (%s) %s", team->timeout,
                             isomem_timeout_source(team), wait.at);
}

static int run(struct isomem_team *team, struct flow *flows, size_t count) {
    static const double patience_seconds = 1e-3;
    for (struct isomem_backoff backoff = {.job = team->job};;) {
        bool moved = false, unfinished = false;
        for (struct flow *flow = flows; flow < flows + count; flow++) {
            const enum outcome outcome = flow->message < flow->end ? advance(flow) : BLOCKED;
            if (outcome == FAILED)
                return isomem_team_check(team);
            moved |= outcome != BLOCKED;
            unfinished |= flow->message < flow->end;
        }
        int code = isomem_team_check(team);
        if (!unfinished || code)
            return unfinished ? code : SHMEMX_SUCCESS;
        if (moved)
            backoff = (struct isomem_backoff){.job = team->job};
        if (moved || isomem_backoff_spin(&backoff))
            continue;
        for (struct flow *flow = flows; flow < flows + count && !code && backoff.waited.seconds > patience_seconds;
             flow++)
            code = flow->message < flow->end ? check_partner(flow, backoff.waited.seconds) : SHMEMX_SUCCESS;
        if (code)
            return code;
        isomem_backoff_rest(&backoff, bell_of(team, team->my_rank));
    }
}

static struct flow flow_from(const struct isomem_message_list *list, const struct isomem_listed_message *first) {
    const struct isomem_team *team = list->team;
    struct flow flow = {
        .list = list, .message = first, .end = first, .rings = isomem_host_rings_of(team, team->my_rank)};
    while (flow.end < list->messages + list->count && isomem_same_flow(flow.end, first))
        flow.end++;
    flow.mine = isomem_ring_at(&flow.rings, (uint32_t)first->rank, 0);
    if (isomem_same_machine(team, first->rank, team->my_rank)) {
        const struct isomem_rings theirs = isomem_host_rings_of(team, first->rank);
        flow.theirs = isomem_ring_at(&theirs, (uint32_t)team->my_rank, 0);
    }
    return flow;
}

int shmemx_probe(shmem_team_t team, int pe, shmemx_probe_t *found) {
    struct isomem_team *own = NULL;
    int code = isomem_team_find(__func__, team, &own);
    if (code || (code = isomem_team_adopt_error(own, __func__)))
        return code;
    if (!found)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, __func__, "found is null");
    if (pe < 0 || pe >= own->size)
        return isomem_fail(SHMEMX_ERROR_INVALID_ARGUMENT, __func__, "pe is %d, allowed 0..%d", pe, own->size - 1);
    /* First, since a PE may send and then go. */
    const bool left = isomem_peer_is_lost(own->job, own->pes[pe], NULL, 0) || isomem_has_departed(own, pe) ||
                      (isomem_same_machine(own, pe, own->my_rank) && isomem_member_has_left(&own->members[pe]));
    const struct isomem_rings rings = isomem_host_rings_of(own, own->my_rank);
    const struct isomem_ring *ring = isomem_ring_at(&rings, (uint32_t)pe, 0);
    const uint32_t step = (uint32_t)ring->received;
    const bool has_come = isomem_ring_lead(load(&ring->headers[step % ISOMEM_RING_PACKET_SLOTS]), step + 1) == 0;
    *found = has_come ? SHMEMX_PROBE_MESSAGE : left ? SHMEMX_PROBE_LEFT : SHMEMX_PROBE_NOTHING;
    return SHMEMX_SUCCESS;
}

int isomem_host_exchange(const struct isomem_message_list *list) {
    enum { FEW = 16 };
    const size_t most = isomem_smaller(list->count, 2 * (size_t)list->team->size);
    struct flow few[FEW], *flows = most <= FEW ? few : calloc(most, sizeof *flows);
    if (!flows)
        return isomem_out_of_memory(list->call);
    size_t count = 0;
    for (const struct isomem_listed_message *next = list->messages; next < list->messages + list->count;
         next = flows[count++].end)
        flows[count] = flow_from(list, next);
    const int code = run(list->team, flows, count);
    if (flows != few)
        free(flows);
    return code;
}
