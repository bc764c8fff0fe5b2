// Dispatch and combine, on the GPU and on the CPU, against the same expected bits.
#include "moe_layer.h"

#include <list>
#include <thread>

using namespace test;

namespace {

void on_both_sides(MoeSetup setup, const std::function<void(MoeLayer &)> &use) {
    for (const int on_host : {0, 1}) {
        setup.config.on_host = on_host;
        MoeLayer layer(setup);
        use(layer);
    }
}

} // namespace

TEST_CASE(moe, loads) {
    for (const Results results : {Results::in_router, Results::ordinary}) {
        MoeSetup setup(4 * npes, 4, 72, 9);
        setup.results = results;
        on_both_sides(setup, [](MoeLayer &layer) {
            for (const Routing routing : {Routing::even, Routing::skewed, Routing::to_last_pe, Routing::one_expert,
                                          Routing::sparse, Routing::nowhere})
                layer.run(routing == Routing::skewed ? std::vector{1, 9, 4} : std::vector{9}, routing);
        });
    }
}

TEST_CASE(moe, empty_pes) {
    on_both_sides(MoeSetup(8, 2, 64, 5), [](MoeLayer &layer) {
        layer.run({5, 0, 0, 1}, Routing::even);
        layer.run({0, 0, 0, 0}, Routing::even);
        layer.run({3, 3, 3, 3}, Routing::even);
    });
}

TEST_CASE(moe, types) {
    struct Types {
        shmemx_dtype_t token, expert, sum;
        Results results;
    };
    for (const Types types : {Types{SHMEMX_BFLOAT16, SHMEMX_BFLOAT16, SHMEMX_BFLOAT16, Results::symmetric},
                              Types{SHMEMX_FLOAT16, SHMEMX_FLOAT16, SHMEMX_FLOAT16, Results::ordinary},
                              Types{SHMEMX_FLOAT8_E4M3, SHMEMX_BFLOAT16, SHMEMX_FLOAT32, Results::ordinary},
                              Types{SHMEMX_FLOAT8_E5M2, SHMEMX_FLOAT16, SHMEMX_FLOAT32, Results::symmetric}}) {
        MoeSetup setup(3 * npes, 5, 144, 4);
        shmemx_moe_config_t &config = setup.config;
        const bool fp8 = shmemx_dtype_size(types.token) == 1;
        config.token_dtype = types.token, config.expert_dtype = types.expert, config.sum_dtype = types.sum;
        config.scales = types.token == SHMEMX_FLOAT8_E4M3 ? 37 : fp8;
        config.id_dtype = fp8 ? SHMEMX_INT64 : SHMEMX_INT32;
        config.row_alignment = fp8 ? 8 : 1;
        setup.results = types.results, setup.any_bits = true, setup.weighted = types.token != SHMEMX_FLOAT16;
        on_both_sides(setup, [](MoeLayer &layer) { layer.run({4, 3}, Routing::even); });
    }
}

// Rows of one element and of several pieces, a token that blocks share, PEs with no experts, and the limits.
TEST_CASE(moe, shapes) {
    for (const MoeSetup &setup : {MoeSetup(1, 1, 1, 1), MoeSetup(npes + 1, 3, 7168, 1), MoeSetup(5, 2, 2056, 3),
                                  MoeSetup(SHMEMX_MOE_MAX_EXPERTS, SHMEMX_MOE_MAX_TOP_K, 8, 3)})
        on_both_sides(setup, [&](MoeLayer &layer) { layer.run({setup.config.max_tokens, 1}, Routing::even); });
}

// Only the odd PEs' arrays are misaligned, so the PEs run different kernels.
TEST_CASE(moe, any_length_and_address) {
    for (const int hidden : {1040, 1027}) {
        for (const bool wide : {false, true}) {
            MoeSetup setup(2 * npes, 3, hidden, 2);
            setup.shift = me % 2;
            setup.config.token_dtype = wide ? SHMEMX_FLOAT8_E4M3 : SHMEMX_BFLOAT16;
            setup.config.sum_dtype = wide ? SHMEMX_FLOAT32 : SHMEMX_BFLOAT16;
            setup.results = wide == (hidden % 2 == 0) ? Results::symmetric : Results::ordinary;
            on_both_sides(setup, [](MoeLayer &layer) { layer.run({2}, Routing::even); });
        }
    }
}

// More tokens than a block plans or queues at once.
TEST_CASE(moe, many_tokens) {
    const int tokens = sized(3000, 70);
    for (const int blocks : {1, 0}) {
        MoeSetup setup(64, 16, 8, tokens);
        setup.config.blocks = blocks, setup.config.threads = blocks ? 96 : setup.config.threads;
        MoeLayer layer(setup);
        layer.run({tokens, tokens / 3}, blocks ? Routing::even : Routing::skewed);
    }
}

TEST_CASE(moe, more_than_a_host_round) {
    MoeSetup setup(2 * npes, 2, 4099, 33);
    setup.config.on_host = 1;
    MoeLayer(setup).run({33, 2}, Routing::even);
}

TEST_CASE(moe, graph_with_new_routing) {
    MoeLayer layer(MoeSetup(8 * npes, 4, sized(256, 16), 6));
    layer.prepare({6, 5}, Routing::even);
    const Graph graph(stream, [&] { layer.enqueue(); });
    for (int replay = 0; replay < sized(100, 12); replay++) {
        layer.prepare({6, 5}, replay == 7 ? Routing::to_last_pe : replay % 3 ? Routing::even : Routing::sparse);
        if (replay % npes == me)
            std::this_thread::sleep_for(std::chrono::microseconds(300));
        graph.replay(stream);
        layer.check();
        if (replay % 10 == 9)
            layer.run({1, 0, 2}, Routing::even);
    }
}

// Servers replay the graph that suits each PE's batch, or run a PE eagerly.
TEST_CASE(moe, each_pe_picks_its_own_graph) {
    MoeLayer layer(MoeSetup(4 * npes, 2, sized(256, 16), 6));
    const int sizes[] = {2, 6, 3}; // the last has no graph
    std::list<Graph> graphs;
    for (int size = 0; size < 2; size++) {
        layer.prepare({sizes[size]}, Routing::even);
        graphs.emplace_back(stream, [&] { layer.enqueue(); });
    }
    for (int turn = 0; turn < 6; turn++) {
        layer.prepare({sizes[turn % 3], sizes[(turn + 1) % 3], sizes[(turn + 2) % 3]}, Routing::even);
        const int choice = (turn + me) % 3;
        choice == 2 ? layer.enqueue() : (choice ? graphs.back() : graphs.front()).replay(stream);
        layer.check();
    }
}

// With nothing in between, a fast PE is a call ahead of its peers.
TEST_CASE(moe, calls_back_to_back) {
    MoeSetup setup(4 * npes, 4, 40, 5);
    MoeLayer first(setup);
    setup.results = Results::ordinary;
    MoeLayer second(setup);
    first.prepare({5, 2}, Routing::even), second.prepare({3, 5}, Routing::skewed);
    const Buffer word(Place::ordinary, sizeof(int32_t));
    for (int round = 0; round < sized(50, 3); round++) {
        SHMEMX_OK(first.dispatch());
        second.enqueue();
        SHMEMX_OK(second.combine());
        SHMEMX_OK(shmemx_allreduce(SHMEM_TEAM_WORLD, word.at(), word.at(), 1, SHMEMX_INT32, SHMEMX_MAX, stream));
        SHMEMX_OK(first.combine());
    }
    for (MoeLayer *layer : {&first, &second})
        layer->run({4}, Routing::even);
}

TEST_CASE(moe, on_a_team) {
    need_pes(3);
    const Team team({npes - 1, 0});
    if (!team.has_me())
        return;
    MoeSetup setup(6, 3, 24, 4);
    setup.team = team.handle, setup.results = Results::symmetric;
    on_both_sides(setup, [](MoeLayer &layer) { layer.run({4, 2}, Routing::even); });
}

TEST_CASE(moe, size_follows_the_formula) {
    MoeSetup setup(4 * npes, 4, 1024, 64);
    setup.config.row_alignment = 16, setup.config.scales = 8;
    const MoeLayer layer(setup);
    const size_t pes = npes, rows = pes * 64 * 4 + 4UL * 15;
    const size_t tables = (pes - 1) * 64 * 2048 + pes * 64 * (16 * 4 + 4);
    const size_t bytes =
        rows * (2048 + 4 * 8) + (spans_machines() ? bytes_across_machines(64, 4, 2048, 8) + 64UL * 4 * 8 : tables);
    EXPECT(layer.buffers.max_rows == rows, "%zu rows", layer.buffers.max_rows);
    EXPECT(layer.buffers.bytes >= bytes && layer.buffers.bytes <= bytes + 8 * pes * (4 * pes + 1) + 4096, "%zu bytes",
           layer.buffers.bytes);
}
