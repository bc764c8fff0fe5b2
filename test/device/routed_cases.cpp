// Routings that the program keeps, on the GPU and on the CPU, against the same expected bits.
#include "routed_batch.h"

#include <list>
#include <thread>

using namespace test;

namespace {

void with_both_routers(MoeSetup setup, const std::function<void(const RoutedRouter &)> &use) {
    for (const int on_host : {0, 1}) {
        setup.config.on_host = on_host;
        use(RoutedRouter(setup));
    }
}

void run_on_both(const MoeSetup &setup, BatchKind kind, const std::vector<int> &tokens) {
    with_both_routers(setup, [&](const RoutedRouter &router) { RoutedBatch(router, kind).run(tokens, Routing::even); });
}

BatchKind placed_anew(shmemx_dtype_t dtype = SHMEMX_BFLOAT16) { return {dtype, true}; }

} // namespace

TEST_CASE(routed, loads) {
    MoeSetup setup(4 * npes, 4, 80, 7);
    setup.config.row_alignment = 4;
    with_both_routers(setup, [](const RoutedRouter &router) {
        RoutedBatch batch(router);
        for (const Routing routing : {Routing::even, Routing::skewed, Routing::to_last_pe, Routing::one_expert,
                                      Routing::sparse, Routing::nowhere})
            batch.run(routing == Routing::skewed ? std::vector{1, 7, 4} : std::vector{7}, routing);
    });
}

TEST_CASE(routed, empty_pes) {
    with_both_routers(MoeSetup(8, 2, 64, 5), [](const RoutedRouter &router) {
        RoutedBatch batch(router);
        batch.run({5, 0, 0, 1}, Routing::even);
        batch.run({0, 0, 0, 0}, Routing::even);
        batch.run({3, 3, 3, 3}, Routing::even);
    });
}

TEST_CASE(routed, types_and_bit_patterns) {
    for (const shmemx_dtype_t dtype : {SHMEMX_BFLOAT16, SHMEMX_FLOAT16, SHMEMX_FLOAT32}) {
        MoeSetup setup(3 * npes, 5, 400, 3);
        setup.config.sum_dtype = dtype == SHMEMX_BFLOAT16 ? dtype : SHMEMX_FLOAT32;
        setup.config.scales = dtype == SHMEMX_FLOAT16 ? 37 : 1;
        setup.config.id_dtype = dtype == SHMEMX_FLOAT16 ? SHMEMX_INT64 : SHMEMX_INT32;
        setup.weighted = dtype != SHMEMX_FLOAT16, setup.any_bits = true;
        run_on_both(setup, {dtype}, {3, 2});
    }
}

// Rows of one element and of several pieces, PEs with no experts, and the limits.
TEST_CASE(routed, shapes) {
    MoeSetup largest(SHMEMX_MOE_MAX_EXPERTS, SHMEMX_MOE_MAX_TOP_K, 8, 2);
    largest.config.places = SHMEMX_MOE_MAX_PLACES / npes;
    for (const MoeSetup &setup :
         {MoeSetup(1, 1, 1, 1), MoeSetup(npes + 1, 3, 7168, 1), MoeSetup(5, 2, 2064, 2), largest})
        run_on_both(setup, placed_anew(), {setup.config.max_tokens, 1});
}

// Only the odd PEs' arrays are misaligned, so the PEs run different kernels.
TEST_CASE(routed, any_length_and_address) {
    for (const int hidden : {1040, 1027}) {
        for (const shmemx_dtype_t dtype : {hidden % 2 ? SHMEMX_FLOAT16 : SHMEMX_BFLOAT16, SHMEMX_FLOAT32}) {
            MoeSetup setup(2 * npes, 3, hidden, 2);
            setup.shift = me % 2, setup.config.sum_dtype = SHMEMX_FLOAT32, setup.config.row_alignment = 2;
            run_on_both(setup, {dtype}, {2, 1});
        }
    }
}

TEST_CASE(routed, spare_rows) {
    MoeSetup setup(2 * npes, 2, 136, 3);
    setup.config.row_alignment = 8, setup.config.scales = 3;
    for (const bool kept : {false, true})
        run_on_both(setup, {SHMEMX_BFLOAT16, false, false, 5 + static_cast<size_t>(me), kept}, {3, 0});
}

TEST_CASE(routed, experts_move) {
    MoeSetup setup(2 * npes + 1, 3, 16, 4);
    setup.config.places = 5, setup.config.row_alignment = 2;
    with_both_routers(setup, [](const RoutedRouter &router) {
        RoutedBatch moving(router, placed_anew());
        for (int turn = 0; turn < 3; turn++)
            moving.run({4, 3}, Routing::even);
        RoutedBatch(router).run({4}, Routing::even);
    });
}

// More tokens than a block plans or queues at once.
TEST_CASE(routed, many_tokens) {
    const int tokens = sized(3000, 70);
    for (const int blocks : {1, 0}) {
        MoeSetup setup(64, 16, 8, tokens);
        setup.config.blocks = blocks, setup.config.threads = blocks ? 96 : setup.config.threads;
        const RoutedRouter router(setup);
        RoutedBatch(router, placed_anew())
            .run({tokens, tokens / sized(3, 20)}, blocks ? Routing::sparse : Routing::skewed);
    }
}

TEST_CASE(routed, more_than_a_host_round) {
    MoeSetup setup(2 * npes, 2, 4099, 33);
    setup.config.on_host = 1;
    const RoutedRouter router(setup);
    RoutedBatch(router).run({33, 2}, Routing::even);
}

// As in training: all are routed before any is followed, and the last comes back first. Nothing lies between the calls,
// so a fast PE is one ahead of its peers.
TEST_CASE(routed, batches_in_flight) {
    with_both_routers(MoeSetup(4 * npes, 3, 48, 6), [](const RoutedRouter &router) {
        std::list<RoutedBatch> batches;
        for (const int tokens : {6, 1, 5})
            batches.emplace_back(router, placed_anew(tokens % 2 ? SHMEMX_FLOAT16 : SHMEMX_BFLOAT16))
                .prepare({tokens, 6 - tokens}, Routing::even);
        for (const RoutedBatch &batch : batches)
            SHMEMX_OK(batch.route());
        for (int round = 0; round < sized(30, 1); round++)
            std::for_each(batches.rbegin(), batches.rend(), std::mem_fn(&RoutedBatch::follow));
        for (const RoutedBatch &batch : batches)
            batch.check();
    });
}

TEST_CASE(routed, graph_with_new_routing) {
    const RoutedRouter router(MoeSetup(4 * npes, 3, sized(256, 16), 4));
    RoutedBatch batch(router, {SHMEMX_BFLOAT16, true, true}), eager(router);
    batch.prepare({4, 3}, Routing::even);
    const Graph graph(stream, [&] {
        SHMEMX_OK(batch.route());
        batch.follow();
    });
    for (int replay = 0; replay < sized(100, 5); replay++) {
        batch.prepare({4, 3}, replay == 2 ? Routing::one_expert : replay % 3 ? Routing::even : Routing::sparse);
        if (replay % npes == me)
            std::this_thread::sleep_for(std::chrono::microseconds(300));
        graph.replay(stream);
        batch.check();
        if (replay % 10 == 3)
            eager.run({1, 0, 2}, Routing::even);
    }
}

TEST_CASE(routed, on_a_team) {
    need_pes(3);
    const Team team({npes - 1, 0});
    MoeSetup setup(6, 3, 24, 4);
    setup.team = team.handle;
    if (team.has_me())
        run_on_both(setup, placed_anew(), {4, 2});
}

TEST_CASE(routed, size_follows_the_formula) {
    const RoutedRouter router(MoeSetup(4 * npes, 4, 1024, 64));
    const size_t pes = npes, tables = (pes - 1) * 64 * (2048 + 4 * 8) + pes * 64 * (16 * 4 + 4) + 64UL * 4 * 4;
    const size_t bytes = spans_machines() ? bytes_across_machines(64, 4, 2048, 8) : tables;
    const shmemx_moe_buffers_t &buffers = router.buffers;
    EXPECT(buffers.bytes >= bytes && buffers.bytes <= bytes + 8 * pes * (4 * pes + 1) + 4096, "%zu bytes",
           buffers.bytes);
    EXPECT(!buffers.rows && !buffers.scales && !buffers.counts && !buffers.offsets, "it has buffers");
}
