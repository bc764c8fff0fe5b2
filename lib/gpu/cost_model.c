#include "cost_model.h"

#include <math.h>

/* Of an H100 or H200. Rates are for a microsecond. */
static const double kernel_latency = 1.0; /* that its kernels add to each hop */
static const double packet_bytes = 750e3; /* that its kernels send, await and reset */
static const double table_latency = 1.6;  /* for each PE, of an alltoallv that goes on to bulk */
static const double flops = 750e6;        /* in a product of 16-bit types */

enum {
    BLOCK_THREADS = 256,
    BLOCK_IN_FLIGHT = BLOCK_THREADS * 16 * 16, /* bytes: sixteen vectors for each thread */
    LEAST_INBOX = 16 << 10,
    STEP_OVER_LATENCY = 8,      /* a staged step's transfer takes this many times its waits */
    FUSION_SLOWS_BY_ONE_IN = 5, /* a product that also moves and sums its tiles */
};

static uint32_t at_most(double value, double most) { return (uint32_t)fmin(fmin(value, most), UINT32_MAX / 2); }

/* Microseconds for each byte that a PE sends. */
static double bulk_pace(struct isomem_link_costs costs, int sharers) { return sharers / costs.bandwidth; }

static double packet_pace(struct isomem_link_costs costs, int sharers) {
    return costs.packet_crossings * bulk_pace(costs, sharers) + sharers / packet_bytes;
}

/* Microseconds that bulk saves on each byte that a PE sends. A short call through host memory writes before it reads,
 * and so makes its `crossings` one after another. Symmetric buffers lie there too, and packets only add to their cost.
 */
static double saving(struct isomem_link_costs costs, int sharers, bool direct, double crossings) {
    const double bulk = !costs.one_way ? bulk_pace(costs, sharers) : direct ? 0 : crossings * sharers / costs.one_way;
    return packet_pace(costs, sharers) - bulk;
}

/* Packets wait for one latency in each hop. Bulk first meets the peers, and then announces each hop's data with a fence
 * and a flag. It is ahead from the size at which its pace has made up for that. Past the packet area packets go in
 * rounds, which cost as much as bulk's steps. */
static void choose_packets(struct isomem_profile *profile, struct isomem_link_costs costs,
                           struct isomem_team_shape shape) {
    const int sharers = shape.sharers;
    const double n = shape.npes, row = (double)shape.row_bytes, slow = packet_pace(costs, sharers);
    const double own_read = costs.one_way ? costs.read : 0; /* of this PE's scratch */
    const double announce = costs.fence + costs.latency, meet = 2 * own_read, hops = n > 2 ? 2 : 1;
    const double of_sent = n / (2 * (n - 1)), two_hops = 1 + of_sent; /* an allreduce's size, and its crossings */
    double alltoall[2];
    for (int direct = 0; direct < 2; direct++) {
        const double staging = direct ? 0 : announce + own_read;
        const double allreduce = meet + announce + staging + costs.read - (hops - 1) * (costs.latency - own_read);
        const double one_hop = meet + announce + (direct ? 0 : costs.read);
        const double summed = saving(costs, sharers, direct, two_hops), paired = saving(costs, sharers, direct, 2);
        /* Packets leave a sum that is not the caller's in the scratch. */
        const double kept = summed + (costs.one_way && !direct ? of_sent * sharers / costs.one_way : 0);
        profile->allreduce[direct] = at_most(allreduce / summed * of_sent, row * n / 2);
        const uint32_t in_scratch = at_most(allreduce / kept * of_sent, row * n / 2);
        profile->norm[direct] = n > 2 ? in_scratch : profile->allreduce[direct]; /* a pair sums in the norm's kernel */
        profile->reduce = direct ? profile->reduce : in_scratch;
        profile->gathered[direct] = at_most(one_hop / saving(costs, sharers, direct, n / (n - 1)), row * (n - 1));
        profile->exchanged[direct] = at_most((one_hop + table_latency * n) / paired * n / (n - 1), row * n);
        alltoall[direct] = (one_hop + costs.poll * n / 2) / paired * n / (n - 1); /* its packets poll less */
    }
    profile->alltoall = at_most(sqrt(alltoall[0] * alltoall[1]), row * n);
    /* The root sends a copy to each peer in packets, and one in all in bulk. In host memory the others do not compete.
     */
    const double rooted =
        costs.one_way ? saving(costs, 1, false, n / (n - 1)) : slow - bulk_pace(costs, sharers) / (n - 1);
    const double polls =
        costs.poll * profile->polling_blocks / (n - 1); /* the fewer the peers, the more blocks it has by then */
    profile->broadcast = at_most((meet + polls + announce + costs.read) / rooted, row * (n - 1));
    /* A second hop cuts what an allreduce sends from n - 1 copies to 2 (n - 1) / n. */
    if (n > 2) {
        profile->one_hop = at_most(costs.latency / slow * n / (n - 2), row * (n - 1));
        profile->light_one_hop = profile->one_hop / (uint32_t)(shape.npes - 1);
        profile->products.one_hop = at_most(profile->one_hop, profile->products.one_hop);
    }
    profile->in_kernel = at_most(profile->allreduce[0], profile->in_kernel);
    profile->grouped[0] = at_most(profile->light_one_hop, profile->grouped[0]);
    profile->packet_blocks = 1;
}

/* The link is full with its bandwidth times a read's time in flight. A block has its loads in flight for about a
 * quarter of its time: it also stores, and waits for its step. To keep host memory busy both ways takes four times as
 * many. But there the blocks' polls queue, so each must bring enough work. */
static void size_bulk(struct isomem_profile *profile, struct isomem_link_costs costs, struct isomem_team_shape shape) {
    const double bandwidth = 1 / bulk_pace(costs, shape.sharers);
    if (costs.poll) {
        profile->polling_blocks = (int)ceil((costs.fence + costs.latency) / costs.poll);
        profile->bulk_threads = BLOCK_IN_FLIGHT / 16;
    }
    const double in_flight = (costs.one_way ? 16 : 4) * bandwidth * costs.read;
    profile->bulk_blocks = (int)at_most(ceil(in_flight / BLOCK_IN_FLIGHT), fmin(shape.blocks, profile->polling_blocks));
    const double step = STEP_OVER_LATENCY * (costs.fence + costs.latency + costs.read) * bandwidth;
    const double vectors = step / 16 / BLOCK_THREADS / profile->bulk_blocks;
    profile->inbox = at_most(fmax(step / (shape.npes - 1), LEAST_INBOX), profile->inbox);
    /* Both hops of an allreduce move in one step. Threads take their vectors sixteen at a time. */
    profile->staged_vectors[0] = 16 * at_most(ceil(vectors / 2 / 16), 16);
    profile->staged_vectors[1] = 16 * at_most(ceil(vectors / 16), 32);
}

/* Fusion pays while the transfer that it hides takes longer than it slows the product. Both take as long as a product
 * with so many more columns, or so much more k. */
static void limit_fusion(struct isomem_product_limits *limits, struct isomem_link_costs costs, double n) {
    const double one_hop = flops / costs.bandwidth * (n - 1) / n;
    limits->gather_as_columns = (uint32_t)one_hop;
    limits->fused_most_k = (uint32_t)(FUSION_SLOWS_BY_ONE_IN * 2 * one_hop);
    /* With one hop there is half as much to hide, and half as much that slows. */
    limits->scatter_most_k = limits->gathering_most_n = limits->fused_most_k;
}

void isomem_apply_costs(struct isomem_profile *profile, struct isomem_link_costs costs,
                        struct isomem_team_shape shape) {
    shape.npes = shape.npes > 2 ? shape.npes : 2;
    costs.latency += kernel_latency;
    profile->in_host_memory = costs.one_way != 0;
    size_bulk(profile, costs, shape);
    choose_packets(profile, costs, shape);
    limit_fusion(&profile->products, costs, shape.npes);
}
