#include "rings.h"

#include "control_area.h"
#include "control_block.h"
#include "layout.h"
#include "net/net.h"
#include "net/state.h"
#include <string.h>

/* Two such slots stay in a core's own cache. */
enum { MOST_SLOT_BYTES = 128 << 10, CACHE_LINE = 64 };

struct isomem_rings isomem_host_rings_of(const struct isomem_team *team, int rank) {
    const size_t room = isomem_inboxes_bytes(team->job) / (size_t)team->size - sizeof(struct isomem_ring);
    const size_t slot = isomem_smaller(room / ISOMEM_RING_SLOTS / CACHE_LINE * CACHE_LINE, MOST_SLOT_BYTES);
    return (struct isomem_rings){isomem_inboxes_of(team->job, team->pes[rank], team->members[rank].slot), 1,
                                 (uint32_t)slot, (uint32_t)(sizeof(struct isomem_ring) + ISOMEM_RING_SLOTS * slot), 0};
}

void isomem_rings_listen(const struct isomem_team *team, bool for_gpu, struct isomem_rings rings) {
    struct isomem_control_block *control = team->members[team->my_rank].control;
    struct isomem_net *net = team->job->net; /* null yet for a job's first team */
    if (net)
        isomem_links_lock(net);
    control->rings[for_gpu] = rings;
    control->size = team->size;
    if (net)
        isomem_links_unlock(net);
}

/* A header's details are for_gpu and is_header. Its values are the receiver's slot and generation, the sender's rank <<
 * 32 | the ring, and the word. */
void isomem_rings_relay(const struct isomem_team *team, int rank, struct isomem_ring_word word, const void *data,
                        size_t bytes) {
    const struct isomem_position *receiver = &team->layout->positions[rank];
    const struct isomem_header header = {.kind = ISOMEM_MESSAGE_RING,
                                         .details = {word.for_gpu, word.is_header},
                                         .values = {(uint64_t)receiver->slot, receiver->generation,
                                                    (uint64_t)team->my_rank << 32 | word.index, word.word}};
    isomem_link_send(team->job->net, team->pes[rank], header, (struct isomem_payload){data, bytes, ISOMEM_COPY}, NULL);
    if (bytes > ISOMEM_COPIED_BYTES) /* what UCX could not send at once needs the progress thread */
        isomem_net_thread_wake(team->job->net);
}

static bool take_word(struct isomem_net *net, const struct isomem_header *header, const void *data, size_t bytes) {
    const struct isomem_job *job = net->job;
    if (header->values[0] >= (uint64_t)isomem_control_slots(job))
        return false;
    const struct isomem_control_block *control = isomem_control_block_of(job, job->my_pe, (int)header->values[0]);
    const struct isomem_rings *rings = &control->rings[header->details[0] != 0];
    const uint64_t rank = header->values[2] >> 32, index = (uint32_t)header->values[2], word = header->values[3];
    if (atomic_load(&control->generation) != header->values[1] || !rings->base)
        return true;
    if (rank >= (uint64_t)control->size || index >= rings->count || bytes > rings->slot_bytes)
        return false;
    struct isomem_ring *ring = isomem_ring_at(rings, (uint32_t)rank, (uint32_t)index);
    const uint32_t step = (uint32_t)isomem_ring_lead(word, 1);
    if (bytes)
        memcpy(isomem_ring_slot(rings, ring, step), data, bytes);
    __atomic_store_n(header->details[1] ? &ring->headers[step % ISOMEM_RING_PACKET_SLOTS] : &ring->credit, word,
                     __ATOMIC_RELEASE);
    return true;
}

/* A ring may go away during a fetch, so the data lands in a buffer of the link's. */
static bool place_word_ahead(struct isomem_net *net, const struct isomem_header *header, size_t bytes, bool all_placed,
                             struct isomem_landing *landing) {
    (void)net, (void)header, (void)bytes, (void)all_placed, (void)landing;
    return true;
}

const struct isomem_handler isomem_net_on_ring = {.take = take_word, .place_ahead = place_word_ahead};
