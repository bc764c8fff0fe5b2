// Shim only: holds each algorithm to the bytes that it must move over each link, and to its dependent crossings.
//
// Among n PEs, a call's larger buffer has n parts. All amounts below are in parts, and do not depend on the profile.
// Crossings are those of shim_links.h. A call in bulk spends one on its signatures. A step then takes one for its flag,
// after a fence that waits for the stores before it, the signature's and an earlier flag's too, to be acknowledged.
#include "link_meter.h"

namespace test {
namespace {

enum class Linked {
    allreduce,
    allgather,
    reduce_scatter,
    alltoall,
    alltoallv,
    broadcast,
    reduce,
    ring_of_messages,
    messages_to_all,
    norm,
    gemm_allreduce,
    gemm_reduce_scatter,
    allgather_gemm,
};
const char *const linked_names[] = {"allreduce",       "allgather", "reduce-scatter", "alltoall",
                                    "alltoallv",       "broadcast", "reduce",         "ring of messages",
                                    "messages to all", "norm",      "gemm-allreduce", "gemm-reduce-scatter",
                                    "allgather-gemm"};

// Which buffers are symmetric: a bit for each way that a row is tried.
enum LinkedBuffers { NEITHER = 1, BOTH = 2, DEST_ONLY = 4, EITHER = NEITHER | BOTH };

struct LinkedCall {
    Linked what;
    int method; // an algorithm, or a product's path
    int buffers;
    size_t part;
};

constexpr int LAMPORT = SHMEMX_ALGORITHM_LAMPORT, ONESHOT = SHMEMX_ALGORITHM_ONESHOT,
              TWOSHOT_LAMPORT = SHMEMX_ALGORITHM_TWOSHOT_LAMPORT, TWOSHOT_PACKET = SHMEMX_ALGORITHM_TWOSHOT_PACKET,
              TWOSHOT = SHMEMX_ALGORITHM_TWOSHOT, BULK = SHMEMX_ALGORITHM_BULK;

// Parts so short that a call takes one turn of its loops, and long enough for many. A staged allreduce sends whole
// chunks, so each is a multiple of those. One hop sends the whole buffer to every peer, and gets the shortest.
constexpr size_t TINY_PART = 64, SHORT_PART = 1024, LONG_PART = 96 << 10, OFFERED_PART = 768 << 10;
constexpr size_t LINKED_ROW_BYTES = 512; // of the norm's and the products' matrices
constexpr size_t BATCH_PART = 8 * LINKED_ROW_BYTES;

// The same team of the first PEs, for one call after another.
class LinkedTeam {
  public:
    LinkedTeam(const LinkMeter &meter, int size, size_t most_part)
        : n(static_cast<uint64_t>(size)), meter(meter), team(first_pes(size)),
          symmetric(Place::symmetric, 2 * n * most_part), ordinary(Place::ordinary, 2 * n * most_part),
          operands(Place::ordinary, 2 * operand_bytes), counts(Place::ordinary, n * sizeof(int64_t)) {
        for (const Buffer *buffer : {&symmetric, &ordinary, &operands})
            buffer->fill(0);
    }

    // Calls check(what was counted, a name for it) on PE 0, for each of the call's kinds of buffer.
    void measure(const LinkedCall &call, const std::function<void(const Metered &, const char *)> &check) const {
        counts.write(std::vector<int64_t>(n, static_cast<int64_t>(call.part)));
        for (const LinkedBuffers buffers : {NEITHER, BOTH, DEST_ONLY}) {
            // A row for either kind is one kernel for both, and a large team takes long.
            if (!(call.buffers & buffers) ||
                (n > 8 && call.buffers == EITHER && buffers == BOTH && call.part == TINY_PART))
                continue;
            char *dest = (buffers == NEITHER ? ordinary : symmetric).at();
            char *src = (buffers == BOTH ? symmetric : ordinary).at(symmetric.bytes / 2);
            const std::string name =
                format("%s by method %d, %d PEs, parts of %zu bytes, %s symmetric",
                       linked_names[static_cast<int>(call.what)], call.method, static_cast<int>(n), call.part,
                       buffers == BOTH      ? "both"
                       : buffers == NEITHER ? "none"
                                            : "dest");
            const Metered found = meter.measure(team, static_cast<int>(n), [&] {
                REQUIRE(enqueue(call, dest, src) == SHMEMX_SUCCESS, "%s: %s", name.c_str(), shmemx_last_error());
            });
            if (me == 0)
                check(found, name.c_str());
        }
    }

    const uint64_t n;

  private:
    static constexpr size_t operand_bytes = 64 << 10;

    static std::vector<int> first_pes(int size) {
        std::vector<int> pes = all_pes();
        pes.resize(static_cast<size_t>(size));
        return pes;
    }

    int exchange(const LinkedCall &call, char *dest, char *src) const {
        const int size = static_cast<int>(n);
        const bool is_ring = call.what == Linked::ring_of_messages;
        const size_t bytes = is_ring ? n * call.part : call.part;
        std::vector<shmemx_message_t> sends, receives;
        for (int distance = 1; distance < (is_ring ? 2 : size); distance++) {
            sends.push_back({src + sends.size() * bytes, bytes, (me + distance) % size});
            receives.push_back({dest + receives.size() * bytes, bytes, (me + size - distance) % size});
        }
        return shmemx_exchange(team.handle, sends.data(), sends.size(), receives.data(), receives.size(), stream);
    }

    int enqueue(const LinkedCall &call, char *dest, char *src) const {
        constexpr shmemx_dtype_t dtype = SHMEMX_BFLOAT16;
        constexpr size_t other_side = 8;
        const bool is_thin = call.what > Linked::norm && call.method == SHMEMX_GEMM_THIN;
        const size_t columns = LINKED_ROW_BYTES / (is_thin ? 4 : 2); // of one tile
        const size_t part = call.part, whole = n * part, rows = part / 2 / columns;
        const shmem_team_t handle = team.handle;
        const char *operand = operands.at();
        shmemx_options_t options = SHMEMX_OPTIONS_INITIALIZER;
        shmemx_norm_options_t norm = SHMEMX_NORM_OPTIONS_INITIALIZER;
        shmemx_gemm_options_t gemm = SHMEMX_GEMM_OPTIONS_INITIALIZER;
        options.algorithm = norm.algorithm = static_cast<shmemx_algorithm_t>(call.method);
        gemm.blocks = 1; // or a thin product would pad its columns, to share them out evenly
        gemm.path = static_cast<shmemx_gemm_path_t>(call.method);
        switch (call.what) {
        case Linked::allreduce:
            return shmemx_allreduce_ex(handle, dest, src, whole / 2, dtype, SHMEMX_SUM, stream, &options, nullptr);
        case Linked::allgather:
            return shmemx_allgather_ex(handle, dest, src, part, stream, &options, nullptr);
        case Linked::reduce_scatter:
            return shmemx_reduce_scatter_ex(handle, dest, src, part / 2, dtype, SHMEMX_SUM, stream, &options, nullptr);
        case Linked::alltoall:
            return shmemx_alltoall_ex(handle, dest, src, part, stream, &options, nullptr);
        case Linked::alltoallv:
            return shmemx_alltoallv_ex(handle, dest, whole, nullptr, nullptr, src, counts.at<int64_t>(), nullptr, 1,
                                       stream, nullptr, &options, nullptr);
        case Linked::broadcast:
            return shmemx_broadcast_ex(handle, dest, src, whole, 0, stream, &options, nullptr);
        case Linked::reduce:
            return shmemx_reduce_ex(handle, dest, src, whole / 2, dtype, SHMEMX_SUM, 0, stream, &options, nullptr);
        case Linked::ring_of_messages:
        case Linked::messages_to_all:
            return exchange(call, dest, src);
        case Linked::norm:
            return shmemx_allreduce_rmsnorm_ex(handle, dest, nullptr, src, operand, n * rows, columns, 1, dtype, stream,
                                               &norm, nullptr);
        case Linked::gemm_allreduce:
            return shmemx_gemm_allreduce_ex(handle, dest, operand, operand, n * rows, columns, other_side, dtype,
                                            stream, &gemm, nullptr);
        case Linked::gemm_reduce_scatter:
            return shmemx_gemm_reduce_scatter_ex(handle, dest, operand, operand, rows, columns, other_side, dtype,
                                                 stream, &gemm, nullptr);
        case Linked::allgather_gemm:
            break;
        }
        return shmemx_allgather_gemm_ex(handle, operands.at(operand_bytes), dest, src, operand, rows, other_side,
                                        columns, dtype, stream, &gemm, nullptr);
    }

    const LinkMeter &meter;
    const Team team;
    const Buffer symmetric, ordinary, operands, counts;
};

bool is_of_messages(const LinkedCall &call) {
    return call.what == Linked::ring_of_messages || call.what == Linked::messages_to_all;
}

// What a PE sends each peer beside the data, in vectors: a signature, and an alltoallv's row of counts and offsets.
uint64_t heading_bytes(const LinkedCall &call, uint64_t n) {
    if (is_of_messages(call))
        return 0;
    const uint64_t offers = call.part == OFFERED_PART && call.what != Linked::reduce ? 32 : 0;
    return 64 + offers + (call.what == Linked::alltoallv ? 16 * (2 * n + 3) : 0);
}

void expect_amount(const char *name, const char *what, uint64_t found, uint64_t expected) {
    EXPECT(found == expected, "%s: %s: %lu, expected %lu", name, what, found, expected);
}

// A task of messages also looks at words that it does not need yet, so its chain is shorter if they have not come.
// Where a warp takes several flows in turn, the chain follows the schedule, and is not held.
void expect_crossings(const char *name, const LinkedCall &call, unsigned found, unsigned expected) {
    if (!expected)
        return;
    EXPECT(is_of_messages(call) ? found > 0 && found <= expected : found == expected, "%s: %u crossings, expected %u",
           name, found, expected);
}

// Between GPUs that reach each other.

struct LinkLoad {
    uint64_t sent, received; // by the PE that has most
    uint64_t total;
    uint64_t of_pair; // the most; 0 where tiles may fall unevenly
};

struct PeerRow {
    LinkedCall call;
    LinkLoad load;
    unsigned crossings;  // 0 where they grow with the size, or vary
    uint64_t flag_bytes; // at most, from each block to each peer
    bool may_reread = false;
};

LinkLoad every_pair(uint64_t n, uint64_t parts) {
    return {(n - 1) * parts, (n - 1) * parts, n * (n - 1) * parts, parts};
}

// Each byte leaves a PE at most once, and enters each that lacks it once: the least for a broadcast.
LinkLoad once_through_each(uint64_t n) { return {n, n, (n - 1) * n, 0}; }

// A reduce in bulk is an allreduce in which only the root gathers. It takes in 2 (n - 1) parts where n would do.
LinkLoad root_takes_every_sum(uint64_t n) { return {n, 2 * (n - 1), (n + 1) * (n - 1), 2}; }

// From a size that the profile sets, the others do the summing. Each byte then leaves and enters every PE once.
LinkLoad others_do_the_sums(uint64_t n) { return {n, n, n * n, 0}; }

// An allreduce of two hops sends each pair 2 parts, and the other collectives 1: the least that there is.
std::vector<PeerRow> short_rows(uint64_t n) {
    const auto each = [&](uint64_t parts) { return every_pair(n, parts); };
    return {
        {{Linked::allreduce, LAMPORT, EITHER, TINY_PART}, each(n), 1, 0},
        {{Linked::allreduce, ONESHOT, EITHER, TINY_PART}, each(2 * n), 1, 0}, // half of each packet is a flag
        {{Linked::allreduce, TWOSHOT_LAMPORT, EITHER, SHORT_PART}, each(2), 2, 0},
        {{Linked::allreduce, TWOSHOT_PACKET, EITHER, TINY_PART}, each(4), 2, 0},
        {{Linked::allreduce, TWOSHOT, BOTH, SHORT_PART}, each(2), 6, 4},    // read, write, step
        {{Linked::allreduce, TWOSHOT, NEITHER, SHORT_PART}, each(2), 8, 8}, // write, step, step, read
        {{Linked::allgather, LAMPORT, EITHER, TINY_PART}, each(1), 1, 0},
        {{Linked::allgather, BULK, BOTH | DEST_ONLY, SHORT_PART}, each(1), 4, 4}, // read or write, step
        {{Linked::allgather, BULK, NEITHER, SHORT_PART}, each(1), 5, 4},          // step, read
        {{Linked::reduce_scatter, LAMPORT, EITHER, TINY_PART}, each(1), 1, 0},
        {{Linked::reduce_scatter, BULK, EITHER, SHORT_PART}, each(1), 4, 4},
        {{Linked::alltoall, LAMPORT, EITHER, TINY_PART}, each(1), 1, 0},
        {{Linked::alltoall, BULK, EITHER, SHORT_PART}, each(1), 4, 4},
        {{Linked::alltoallv, LAMPORT, EITHER, TINY_PART}, each(1), 1, 0},
        {{Linked::alltoallv, BULK, EITHER, SHORT_PART}, each(1), 4, 4},
        {{Linked::broadcast, LAMPORT, EITHER, TINY_PART}, {(n - 1) * n, n, (n - 1) * n, n}, 1, 0},
        {{Linked::broadcast, BULK, EITHER, SHORT_PART}, once_through_each(n), n > 2 ? 6U : 4U, 4}, // write, step, read
        // A short reduce is an allreduce, and so sends the other PEs what only the root needs.
        {{Linked::reduce, LAMPORT, EITHER, TINY_PART}, each(n), 1, 0},
        {{Linked::reduce, TWOSHOT_LAMPORT, EITHER, SHORT_PART}, each(2), 2, 0},
        {{Linked::reduce, TWOSHOT, EITHER, SHORT_PART}, root_takes_every_sum(n), 8, 8},
        // The data takes one crossing, and a send ends when the receiver has answered.
        {{Linked::ring_of_messages, 0, EITHER, TINY_PART}, {n, n, n * n, n}, 3, 48},
        {{Linked::messages_to_all, 0, EITHER, TINY_PART}, each(1), 0, 48},
    };
}

// For up to 8 PEs.
std::vector<PeerRow> fused_rows(uint64_t n) {
    const auto each = [&](uint64_t parts) { return every_pair(n, parts); };
    return {
        {{Linked::norm, TWOSHOT_LAMPORT, EITHER, SHORT_PART}, each(2), 2, 0},
        // Its threads fill up their batches with the last vector, which a warp loads once for all its lanes.
        {{Linked::norm, TWOSHOT, BOTH, SHORT_PART}, each(2), n > 2 ? 6U : 4U, 16, true},
        {{Linked::norm, TWOSHOT, NEITHER, SHORT_PART}, each(2), 8, 16, true},
        // With fewer rows, a warp would fill up its batch with the first, and send that sum again.
        {{Linked::gemm_allreduce, SHMEMX_GEMM_FUSED, EITHER, BATCH_PART}, each(2), 7, 8, true},
        {{Linked::gemm_reduce_scatter, SHMEMX_GEMM_FUSED, EITHER, SHORT_PART}, each(1), 5, 8},
        {{Linked::allgather_gemm, SHMEMX_GEMM_FUSED, BOTH, SHORT_PART}, each(1), 4, 4},
        {{Linked::norm, LAMPORT, EITHER, LINKED_ROW_BYTES}, each(n), 1, 0},
        {{Linked::gemm_allreduce, SHMEMX_GEMM_THIN, EITHER, LINKED_ROW_BYTES}, each(n), 2, 0},
        {{Linked::gemm_reduce_scatter, SHMEMX_GEMM_THIN, EITHER, SHORT_PART}, each(1), 2, 0},
    };
}

std::vector<PeerRow> long_rows(uint64_t n) {
    constexpr uint64_t flags = 512; // a 192nd of a part
    return {
        {{Linked::allreduce, TWOSHOT, EITHER, LONG_PART}, every_pair(n, 2), 0, flags},
        {{Linked::allgather, BULK, EITHER | DEST_ONLY, LONG_PART}, every_pair(n, 1), 0, flags},
        {{Linked::reduce_scatter, BULK, EITHER, LONG_PART}, every_pair(n, 1), 0, flags},
        {{Linked::alltoall, BULK, NEITHER, LONG_PART}, every_pair(n, 1), 0, flags},
        {{Linked::alltoall, BULK, BOTH, OFFERED_PART}, every_pair(n, 1), 0, flags},
        {{Linked::alltoallv, BULK, EITHER, LONG_PART}, every_pair(n, 1), 0, flags},
        {{Linked::broadcast, BULK, NEITHER, LONG_PART}, once_through_each(n), 0, flags},
        // The others fill the root's dest too, over its link, which brings it nothing else.
        {{Linked::broadcast, BULK, BOTH, OFFERED_PART}, {n, n, n * n, 0}, 0, flags},
        {{Linked::reduce, TWOSHOT, NEITHER, OFFERED_PART}, root_takes_every_sum(n), 0, flags},
        {{Linked::ring_of_messages, 0, EITHER, LONG_PART}, {n, n, n * n, n}, 0, flags},
        {{Linked::norm, TWOSHOT, EITHER, LONG_PART}, every_pair(n, 2), 0, flags, true},
    };
}

LinkLoad load_of(const Metered &found, uint64_t heading) {
    LinkLoad load{};
    for (size_t rank = 0; rank < found.moved.size(); rank++) {
        uint64_t sent = 0, received = 0;
        for (size_t other = 0; other < found.moved.size(); other++) {
            if (other == rank)
                continue;
            sent += found.moved[rank][other] - heading;
            received += found.moved[other][rank] - heading;
            load.of_pair = std::max(load.of_pair, found.moved[rank][other] - heading);
        }
        load = {std::max(load.sent, sent), std::max(load.received, received), load.total + sent, load.of_pair};
    }
    return load;
}

void hold_to(const LinkedTeam &team, const PeerRow &row) {
    team.measure(row.call, [&](const Metered &found, const char *name) {
        constexpr uint64_t word_of_start = 4; // that tells a peer that the whole grid runs
        const uint64_t heading = heading_bytes(row.call, team.n);
        LinkLoad load = load_of(found, heading);
        // A broadcast's root deals out whole tiles, and a PE that gets one more than others passes on more than it got.
        if (row.call.what == Linked::broadcast)
            load.sent =
                std::accumulate(found.moved[0].begin(), found.moved[0].end(), uint64_t{0}) - (team.n - 1) * heading;
        const LinkLoad least = mentions(found.kernels, "kernel_reduce_4") ? others_do_the_sums(team.n) : row.load;
        expect_amount(name, "the most bytes sent", load.sent, least.sent * row.call.part);
        expect_amount(name, "the most bytes received", load.received, least.received * row.call.part);
        expect_amount(name, "all bytes", load.total, least.total * row.call.part);
        if (least.of_pair)
            expect_amount(name, "the most bytes of a pair", load.of_pair, least.of_pair * row.call.part);
        expect_crossings(name, row.call, found.crossings, row.crossings);
        if (!row.may_reread)
            expect_amount(name, "bytes read twice", found.reread, 0);
        expect_amount(name, "lines polled across a link", found.lines_polled_at_peers, 0);
        expect_amount(name, "bytes to and from the host", found.most_pinned, 0);
        EXPECT(found.most_signalled <= word_of_start + row.flag_bytes * found.blocks,
               "%s: %lu bytes of flags from %u blocks", name, found.most_signalled, found.blocks);
    });
}

// Teams of the sizes that $LINK_TEAMS lists, or else the whole job.
void for_each_linked_team(size_t most_part, const std::function<void(const LinkedTeam &)> &visit) {
    const LinkMeter meter;
    const std::string sizes = setting("LINK_TEAMS").empty() ? std::to_string(npes) : setting("LINK_TEAMS");
    for (size_t at = 0; at < sizes.size(); at = std::min(sizes.find(',', at), sizes.size()) + 1) {
        const int size = std::stoi(sizes.substr(at));
        REQUIRE(size >= 2 && size <= npes, "a team of %d among %d PEs", size, npes);
        visit(LinkedTeam(meter, size, most_part));
    }
}

void need_heap_in_host_memory(bool needed) {
    if ((setting("SHMEMX_GPU_HEAP") == "host") != needed)
        skip(needed ? "needs SHMEMX_GPU_HEAP=host" : "needs the heap in GPU memory");
}

TEST_CASE(links, short_calls) {
    need_heap_in_host_memory(false);
    for_each_linked_team(BATCH_PART, [](const LinkedTeam &team) {
        for (const PeerRow &row : short_rows(team.n))
            hold_to(team, row);
        for (const PeerRow &row : team.n <= 8 ? fused_rows(team.n) : std::vector<PeerRow>())
            hold_to(team, row);
    });
}

TEST_CASE(links, long_calls) {
    need_heap_in_host_memory(false);
    need_pes(3);
    const LinkMeter meter;
    const LinkedTeam team(meter, 3, OFFERED_PART);
    for (const PeerRow &row : long_rows(team.n))
        hold_to(team, row);
}

// A PE asks the switch for the sum of its part, and has it store that. In one step it asks for all parts instead.
RESTARTING_CASE(links, in_the_switch) {
    if (setting("ISOMEM_SHIM_MULTICAST") != "1")
        skip("needs multicast");
    restart({{"SHMEMX_NVLS", "1"}});
    const LinkMeter meter;
    const LinkedTeam team(meter, npes, LONG_PART);
    for (const LinkedCall call : {LinkedCall{Linked::allreduce, SHMEMX_ALGORITHM_NVLS, BOTH, SHORT_PART},
                                  LinkedCall{Linked::allreduce, SHMEMX_ALGORITHM_NVLS, NEITHER, SHORT_PART},
                                  LinkedCall{Linked::allreduce, SHMEMX_ALGORITHM_NVLS, NEITHER, LONG_PART}})
        team.measure(call, [&](const Metered &found, const char *name) {
            const bool in_one_step = call.buffers == NEITHER && call.part == SHORT_PART;
            for (const shim::LinkUse &use : found.multicast) {
                expect_amount(name, "bytes of sums", use.read, (in_one_step ? team.n : 1) * call.part);
                expect_amount(name, "bytes stored", use.written, in_one_step ? 0 : call.part);
            }
            expect_amount(name, "bytes beside the switch", load_of(found, heading_bytes(call, team.n)).total, 0);
            if (call.part == SHORT_PART)
                expect_amount(name, "crossings", found.crossings, in_one_step ? 5 : 6);
        });
}

// Through host memory, to which each PE has one link. With the heap there, symmetric buffers lie beyond it too.

struct HostRow {
    LinkedCall call;
    uint64_t written, read; // by the PE that has most
    unsigned crossings;
    bool may_reread = false;
};

// On ordinary buffers the least is to write once what others need, and to read once what they wrote. On symmetric ones
// it is to read the input once and write the output once. A packet is written twice, since its receiver resets it, and
// is read by polls.
std::vector<HostRow> host_rows(uint64_t n) {
    const uint64_t peers = n - 1;
    const uint64_t own_inbox = n > 8; // which the kernel for any width reads, though nothing is there
    return {
        {{Linked::allreduce, LAMPORT, NEITHER, TINY_PART}, 2 * peers * n, 0, 3},
        {{Linked::allreduce, LAMPORT, BOTH, TINY_PART},
         2 * peers * n + n,
         n,
         5,
         true}, // a warp for each peer may read src
        {{Linked::allreduce, TWOSHOT_LAMPORT, NEITHER, SHORT_PART}, 4 * peers, 0, 5},
        {{Linked::allreduce, TWOSHOT, BOTH, SHORT_PART}, n, n, 9},
        {{Linked::allreduce, TWOSHOT, NEITHER, SHORT_PART}, n, 2 * peers + own_inbox, 15},
        {{Linked::allgather, LAMPORT, NEITHER, TINY_PART}, 2 * peers, 0, 3},
        {{Linked::allgather, BULK, BOTH, SHORT_PART}, n, 1, 9},
        {{Linked::allgather, BULK, NEITHER, SHORT_PART}, 1, peers, 9},
        {{Linked::reduce_scatter, LAMPORT, NEITHER, TINY_PART}, 2 * peers, 0, 3},
        {{Linked::reduce_scatter, BULK, BOTH, SHORT_PART}, 1, n, 7},
        {{Linked::reduce_scatter, BULK, NEITHER, SHORT_PART}, peers, peers, 9},
        {{Linked::alltoall, LAMPORT, NEITHER, TINY_PART}, 2 * peers, 0, 3},
        {{Linked::alltoall, BULK, NEITHER, SHORT_PART}, peers, peers, 9},
        {{Linked::alltoall, BULK, BOTH, SHORT_PART}, n + peers, n + peers, 11}, // a short one is staged all the same
        {{Linked::alltoallv, LAMPORT, NEITHER, TINY_PART}, 2 * peers, 0, 3},
        {{Linked::alltoallv, BULK, NEITHER, SHORT_PART}, peers, peers, 9},
        {{Linked::alltoallv, BULK, BOTH, SHORT_PART}, n, n, 9},
        {{Linked::broadcast, LAMPORT, NEITHER, TINY_PART}, peers * n, 0, 3},
        {{Linked::broadcast, BULK, NEITHER, SHORT_PART}, n, n, 9},
        {{Linked::reduce, TWOSHOT, NEITHER, SHORT_PART}, n, 2 * peers + own_inbox, 15},
        {{Linked::ring_of_messages, 0, NEITHER, TINY_PART}, 2 * n, 0, 9},
        {{Linked::messages_to_all, 0, NEITHER, TINY_PART}, 2 * peers, 0, 0},
    };
}

void hold_to(const LinkedTeam &team, const HostRow &row) {
    team.measure(row.call, [&](const Metered &found, const char *name) {
        // An alltoallv posts its row of counts to its own PE too.
        const uint64_t heading = heading_bytes(row.call, team.n);
        const uint64_t headings = (team.n - 1) * heading + (row.call.what == Linked::alltoallv ? heading - 64 : 0);
        shim::LinkUse most{};
        for (const shim::LinkUse &use : found.host_heap) {
            most.written = std::max(most.written, use.written - headings);
            most.read = std::max(most.read, use.read - (row.may_reread ? use.reread : 0));
            most.most_waiting = std::max(most.most_waiting, use.most_waiting);
        }
        expect_amount(name, "the most bytes written", most.written, row.written * row.call.part);
        expect_amount(name, "the most bytes read", most.read, row.read * row.call.part);
        expect_amount(name, "bytes from GPU to GPU", load_of(found, 0).total + found.most_signalled, 0);
        expect_crossings(name, row.call, found.crossings, row.crossings);
        // Warps that poll the same line are served one at a time. In a block that is one, or one for each direction.
        const bool has_two = is_of_messages(row.call) || row.call.what == Linked::alltoallv;
        EXPECT(most.most_waiting >= 1 && most.most_waiting <= (has_two ? 2 : 1) * found.blocks,
               "%s: %lu warps of %u blocks wait on one line", name, most.most_waiting, found.blocks);
    });
}

TEST_CASE(links, heap_in_host_memory) {
    need_heap_in_host_memory(true);
    for_each_linked_team(SHORT_PART, [](const LinkedTeam &team) {
        for (const HostRow &row : host_rows(team.n))
            hold_to(team, row);
    });
}

// Only the scratch is in host memory, and symmetric buffers are staged through it like any other.
TEST_CASE(links, across_a_host_bridge) {
    if (setting("ISOMEM_SHIM_SWITCH").empty())
        skip("needs GPUs on different PCIe switches");
    for_each_linked_team(SHORT_PART, [](const LinkedTeam &team) {
        for (HostRow row : host_rows(team.n)) {
            if (row.call.buffers != NEITHER)
                continue;
            row.call.buffers = EITHER;
            hold_to(team, row);
        }
    });
}

} // namespace
} // namespace test
