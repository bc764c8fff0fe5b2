// Groups and graphs.
#include "harness.h"

namespace test {

TEST_CASE(groups, nested, 1) {
    ncclComm_t comm = make_comm();
    const Ints mine(many, of_rank(me)), sums(few * 40), all(few * ranks), got(many), small(few * 70);
    OK(ncclGroupStart());
    OK(ncclRecv(got, many, ncclInt32, previous(), comm, stream));
    for (size_t at = 0; at < few * 40; at += few) {
        OK(ncclGroupStart());
        OK(ncclAllReduce(mine + at, sums + at, few, ncclInt32, ncclSum, comm, stream));
        OK(ncclGroupEnd());
    }
    OK(ncclAllGather(mine, all, few, ncclInt32, comm, stream));
    OK(ncclSend(mine, many, ncclInt32, next(), comm, stream));
    for (size_t at = 0; at < few * 70; at += few) { // more than one launch takes
        OK(ncclSend(mine + at, few, ncclInt32, next(), comm, stream));
        OK(ncclRecv(small + at, few, ncclInt32, previous(), comm, stream));
    }
    REQUIRE(sums.are(untouched));
    OK(ncclGroupEnd());
    REQUIRE(sums.are(sum_at) && all.are(of_each_rank(few)));
    REQUIRE(got.are(of_rank(previous())) && small.are(of_rank(previous())));
    OK(ncclCommDestroy(comm));
}

// Each of these would deadlock if a group's parts ran one after another in any fixed order.
struct Crossed {
    ncclComm_t comms[2] = {make_comm(), make_comm()};
    const Ints mine{many, of_rank(me)}, sums[2] = {Ints(few), Ints(few)}, got{many};

    void reduce(int which) const {
        OK(ncclAllReduce(mine, sums[which], few, ncclInt32, ncclSum, comms[which], stream));
    }

    // Rank 0 has one group. The others have the same calls alone, in the order that `first` gives.
    void make_calls(int first) const {
        if (me == 0)
            OK(ncclGroupStart());
        reduce(first);
        if (me == 0) {
            OK(ncclRecv(got, many, ncclInt32, 1, comms[0], stream));
            OK(ncclSend(mine, many, ncclInt32, 1, comms[1], stream));
        }
        if (me == 1 && first == 0)
            OK(ncclSend(mine, many, ncclInt32, 0, comms[0], stream));
        if (me == 1)
            OK(ncclRecv(got, many, ncclInt32, 0, comms[1], stream));
        if (me == 1 && first == 1)
            OK(ncclSend(mine, many, ncclInt32, 0, comms[0], stream));
        reduce(1 - first);
        if (me == 0)
            OK(ncclGroupEnd());
    }

    void check_and_clear() const {
        REQUIRE(sums[0].are(sum_at) && sums[1].are(sum_at) && got.are(me < 2 ? of_rank(1 - me) : untouched));
        fill(sums[0], few, untouched), fill(sums[1], few, untouched), fill(got, many, untouched);
    }

    ~Crossed() {
        OK(ncclCommDestroy(comms[me % 2]));
        OK(ncclCommDestroy(comms[1 - me % 2]));
    }
};

TEST_CASE(groups, communicators_in_any_order, 2) {
    const Crossed crossed;
    OK(ncclGroupStart());
    crossed.reduce(me % 2);
    crossed.reduce(1 - me % 2);
    OK(ncclGroupEnd());
    REQUIRE(crossed.sums[0].are(sum_at) && crossed.sums[1].are(sum_at));
}

// This needs a hardware queue for each part, which only the shim is sure to have.
#ifdef ISOMEM_TEST_ON_SHIM
TEST_CASE(groups, parts_run_side_by_side, 2) {
    const Crossed crossed;
    for (const int first : {0, 1}) {
        crossed.make_calls(first);
        crossed.check_and_clear();
        cudaGraphExec_t graph = capture([&] { crossed.make_calls(first); });
        CUDA_OK(cudaGraphLaunch(graph, stream));
        crossed.check_and_clear();
        CUDA_OK(cudaGraphExecDestroy(graph));
    }
}
#endif

// The input comes late in one stream, and the result is read in another, neither of which is the group's first.
TEST_CASE(groups, streams_are_tied, 2) {
    ncclComm_t comm = make_comm(), slow = make_comm();
    cudaStream_t first = new_stream(), producer = new_stream();
    const Ints mine(few, of_rank(me)), late(few), sums[3] = {Ints(few), Ints(few), Ints(few)};
    if (me == 0)
        pause_for(300);
    OK(ncclAllReduce(mine, late, few, ncclInt32, ncclSum, slow, producer));
    OK(ncclGroupStart());
    OK(ncclAllReduce(mine, sums[0], few, ncclInt32, ncclSum, comm, first));
    OK(ncclAllReduce(late, sums[1], few, ncclInt32, ncclMin, comm, producer));
    OK(ncclAllReduce(mine, sums[2], few, ncclInt32, ncclSum, comm, stream));
    OK(ncclGroupEnd());
    REQUIRE(sums[2].are(sum_at) && sums[1].are(sum_at) && sums[0].are(sum_at));
    OK(ncclCommDestroy(slow));
    OK(ncclCommDestroy(comm));
}

TEST_CASE(groups, graphs, 1) {
    ncclComm_t comm = make_comm(), other = make_comm();
    const Ints mine(few * ranks), sum(few), all(few * ranks), got(few), swapped(few * ranks);
    cudaGraphExec_t graph = capture([&] {
        OK(ncclAlltoAll(mine, swapped, few, ncclInt32, comm, stream));
        OK(ncclGroupStart());
        OK(ncclRecv(got, few, ncclInt32, previous(), other, stream));
        OK(ncclAllReduce(mine, sum, few, ncclInt32, ncclSum, comm, stream));
        OK(ncclAllGather(mine, all, few, ncclInt32, comm, stream));
        OK(ncclSend(mine, few, ncclInt32, next(), other, stream));
        OK(ncclGroupEnd());
    });
    for (size_t replay = 0; replay < 4; replay++) {
        fill(mine, few * ranks, of_rank(me, replay));
        CUDA_OK(cudaGraphLaunch(graph, stream));
        REQUIRE(sum.are([&](size_t index) { return sum_at(replay + index); }));
        REQUIRE(all.are(of_each_rank(few, replay)) && got.are(of_rank(previous(), replay)));
        REQUIRE(swapped.are(of_each_rank(few, replay + me * few)));
        check_members(comm, first_ranks(ranks));
    }
    CUDA_OK(cudaGraphExecDestroy(graph));
    OK(ncclCommDestroy(other));
    OK(ncclCommDestroy(comm));
}

// Rank 0 is late, so every other rank has started all of these before any can end. Each reads what the last one wrote.
TEST_CASE(groups, replays_and_eager_calls_keep_their_order, 2) {
    ncclComm_t comm = make_comm();
    cudaStream_t streams[] = {new_stream(), new_stream(), new_stream()};
    const Ints values(few, of_rank(me)), got(few);
    const auto reduce = [&](ncclRedOp_t op, cudaStream_t in) {
        OK(ncclAllReduce(values, values, few, ncclInt32, op, comm, in));
    };
    const auto shift_and_sum = [&] {
        OK(ncclGroupStart());
        OK(ncclSend(values, few, ncclInt32, next(), comm, stream));
        OK(ncclRecv(got, few, ncclInt32, previous(), comm, stream));
        OK(ncclGroupEnd());
        OK(ncclAllReduce(got, values, few, ncclInt32, ncclSum, comm, stream));
    };
    if (me == 0)
        pause_for(300);
    reduce(ncclMax, streams[0]);
    cudaGraphExec_t graphs[] = {capture(shift_and_sum), capture(shift_and_sum)};
    CUDA_OK(cudaGraphLaunch(graphs[0], streams[1]));
    CUDA_OK(cudaGraphLaunch(graphs[1], streams[2]));
    reduce(ncclSum, stream);
    REQUIRE(values.are([](size_t index) { return value_of(ranks - 1, index) * ranks * ranks * ranks; }));
    for (cudaGraphExec_t graph : graphs)
        CUDA_OK(cudaGraphExecDestroy(graph));
    OK(ncclCommDestroy(comm));
}

// The driver lets nobody remove an edge of such a graph. The shim has no such allocations.
#ifndef ISOMEM_TEST_ON_SHIM
TEST_CASE(groups, a_graph_that_allocates, 1) {
    ncclComm_t comm = make_comm();
    const Ints mine(few, of_rank(me)), got(few);
    cudaGraphExec_t graph = capture([&] {
        void *sum = nullptr;
        CUDA_OK(cudaMallocAsync(&sum, few * sizeof(int), stream));
        OK(ncclAllReduce(mine, sum, few, ncclInt32, ncclSum, comm, stream));
        OK(ncclAllReduce(sum, sum, few, ncclInt32, ncclMax, comm, stream));
        OK(ncclAllReduce(sum, got, few, ncclInt32, ncclMin, comm, stream));
        CUDA_OK(cudaFreeAsync(sum, stream));
    });
    CUDA_OK(cudaGraphLaunch(graph, stream));
    REQUIRE(got.are(sum_at));
    CUDA_OK(cudaGraphExecDestroy(graph));
    OK(ncclCommDestroy(comm));
}
#endif

TEST_CASE(groups, errors, 1) {
    ncclComm_t comm = make_comm();
    const Ints mine(few, of_rank(me)), sum(few);
    auto info = tagged<ncclSimInfo_t>();
    GIVES(ncclGroupEnd(), ncclInvalidUsage, "no open group");
    OK(ncclGroupStart());
    OK(ncclAllReduce(mine, sum, few, ncclInt32, ncclSum, comm, stream));
    GIVES(ncclSend(mine, 1, ncclInt32, ranks, comm, stream), ncclInvalidArgument, "peer is");
    GIVES(ncclCommFinalize(comm), ncclInvalidUsage, "end it first");
    GIVES(ncclGroupEnd(), ncclInvalidArgument, "peer is");
    OK(ncclGroupStart());
    OK(ncclAllReduce(mine, sum, few, ncclInt32, ncclSum, comm, stream));
    GIVES(ncclGroupSimulateEnd(&info), ncclInvalidUsage, "cannot estimate");
    REQUIRE(sum.are(untouched));
    OK(ncclGroupStart());
    OK(ncclAllReduce(mine, sum, few, ncclInt32, ncclSum, comm, stream));
    OK(ncclCommDestroy(comm));
    OK(ncclGroupEnd());
    REQUIRE(sum.are(sum_at));
    GIVES(ncclCommDestroy(comm), ncclInvalidArgument, "destroyed");
}

TEST_CASE(groups, of_initializations, 2) {
    const ncclUniqueId ids[] = {shared_id(0), shared_id(1)};
    ncclComm_t comms[2] = {}, halves[2] = {};
    OK(ncclGroupStart());
    for (const int which : {me % 2, 1 - me % 2})
        OK(ncclCommInitRank(&comms[which], ranks, ids[which], me));
    OK(ncclGroupEnd());
    OK(ncclGroupStart());
    OK(ncclCommSplit(comms[0], me, 0, &halves[0], nullptr));
    OK(ncclCommSplit(comms[0], 0, 0, &halves[1], nullptr));
    OK(ncclGroupEnd());
    check_members(halves[0], {me});
    for (ncclComm_t comm : {comms[0], comms[1], halves[1]})
        check_members(comm, first_ranks(ranks));
    OK(ncclGroupStart());
    for (ncclComm_t comm : {comms[0], comms[1], halves[0], halves[1]})
        OK(ncclCommFinalize(comm));
    OK(ncclGroupEnd());
    for (ncclComm_t comm : {comms[0], comms[1], halves[0], halves[1]})
        OK(ncclCommDestroy(comm));
}

} // namespace test
