// PEs show each other which of their buffers peers can reach. So a call can skip its staging whenever all of them allow
// it, with no agreement among their hosts, and with each buffer at an offset of its own.
#ifndef ISOMEM_DEVICE_PROTOCOL_OFFERS_CUH
#define ISOMEM_DEVICE_PROTOCOL_OFFERS_CUH

#include "call.cuh"

// By rank, as this PE addresses them. Null for a buffer that was not offered.
struct shmemx_offered_t {
    char *src[SHMEMX_MAX_RANKS], *dest[SHMEMX_MAX_RANKS];
};

// An offer is a distance of 48 bits from the owner's header, or 0 for none. Each half of it travels under 40 bits of
// the call's number, so it shows its own arrival and needs no fence.
constexpr int ISOMEM_OFFER_BITS = 24;

// Every thread of the call, once the PEs have met. True if all is well, and every PE has offered its dest.
ISOMEM_DEVICE bool shmemx_swap_offers(shmemx_collective_t &call, const char *src, const char *dest,
                                      shmemx_offered_t &offered) {
    constexpr uint64_t half = (1u << ISOMEM_OFFER_BITS) - 1;
    const shmemx_team_view_t &team = call.team;
    const shmemx_block_t block;
    const uint64_t mark = (call.number() + 1) << ISOMEM_OFFER_BITS;
    shmemx_b128_t *offers = (shmemx_b128_t *)team.header->offers[call.number() % 2];
    for (int i = block.rank(); blockIdx.x == 0 && i < 2 * team.size; i += block.size()) {
        const char *address = i % 2 ? dest : src;
        const uint64_t distance = address ? (uintptr_t)address - (uintptr_t)team.header : 0;
        shmemx_store_relaxed(shmemx_peer(team, offers + 2 * team.rank + i % 2, i / 2),
                             {mark | (distance & half), mark | (distance >> ISOMEM_OFFER_BITS & half)});
    }
    bool is_lacking = false;
    for (int i = block.rank(); i < 2 * team.size; i += block.size()) {
        shmemx_b128_t offer = {};
        for (shmemx_deadline_t deadline = {}; !call.fault; shmemx_keep_waiting(call, deadline, i / 2)) {
            offer = shmemx_load_relaxed(offers + i);
            if (((offer.low ^ mark) | (offer.high ^ mark)) <= half)
                break;
        }
        const int64_t distance = (int64_t)(offer.high << 40 | (offer.low & half) << 16) >> 16;
        char *address = distance ? shmemx_peer(team, isomem_displace((char *)team.header, distance), i / 2) : nullptr;
        if (i % 2)
            offered.dest[i / 2] = address;
        else
            offered.src[i / 2] = address;
        is_lacking |= i % 2 && !address;
    }
    return shmemx_all_well(call, block) && !block.any(is_lacking);
}

#endif
