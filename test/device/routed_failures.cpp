// What the calls that make and follow a routing refuse, and what they report.
#include "failures.h"
#include "routed_batch.h"

using namespace test;

namespace {

// On the GPU and then on the CPU, each with a team of its own to ruin. Every PE's report must have the words.
void expect_routed_fault(int code, const std::vector<std::string> &words,
                         const std::function<void(const RoutedRouter &, RoutedBatch &)> &use, int max_rows = 0) {
    for (const int on_host : {0, 1}) {
        const Team team;
        MoeSetup setup(2 * npes, 2, 16, 4);
        setup.team = team.handle, setup.config.on_host = on_host, setup.config.places = 3;
        setup.config.max_rows = max_rows;
        const RoutedRouter router(setup);
        RoutedBatch batch(router, {SHMEMX_BFLOAT16, true, false, 8UL * npes});
        batch.prepare({4}, Routing::one_expert);
        settle();
        use(router, batch);
        settle();
        expect_report(take_reports(), team.handle, code, words);
        EXPECT(batch.route() == code, "the error did not stick");
        settle();
    }
}

void route_and_settle(const RoutedBatch &batch) {
    SHMEMX_OK(batch.route());
    settle();
}

void expect_bad_route(RoutedBatch::Role role, const std::vector<int32_t> &values, const std::string &words) {
    expect_routed_fault(SHMEMX_ERROR_INVALID_ARGUMENT, {"shmemx_moe_route", words}, [&](auto &, RoutedBatch &batch) {
        for (size_t i = 0; me == npes - 1 && i < values.size(); i++)
            batch.set(role, i, values[i]);
        batch.route();
        settle();
        batch.expect_untouched(batch.routing), batch.expect_untouched(batch.counts);
    });
}

} // namespace

TEST_CASE(routed_failures, bad_ids_and_places) {
    std::vector<int32_t> places(2UL * npes);
    std::iota(places.begin(), places.end(), 0);
    places[0] = 1;
    expect_bad_route(RoutedBatch::ids, {0, -2}, "expert_ids[0][1] is -2");
    expect_bad_route(RoutedBatch::placement, {-1}, format("placement[0] is -1, allowed 0..%d", 3 * npes - 1));
    expect_bad_route(RoutedBatch::placement, {3 * npes}, format("placement[0] is %d", 3 * npes));
    expect_bad_route(RoutedBatch::placement, places, "placement[0] and placement[1] are both 1");
}

TEST_CASE(routed_failures, too_many_rows) {
    expect_routed_fault(
        SHMEMX_ERROR_INVALID_ARGUMENT, {format("would receive %d rows, and config.max_rows is 7", 8 * npes)},
        [](auto &, RoutedBatch &batch) { batch.route(); }, 7);
    expect_routed_fault(SHMEMX_ERROR_INVALID_ARGUMENT,
                        {"shmemx_moe_dispatch_routed", format("room for 7 rows, and the routing has %d", 8 * npes)},
                        [](auto &, RoutedBatch &batch) {
                            route_and_settle(batch);
                            batch.nrows = 7;
                            batch.dispatch();
                            settle();
                            batch.expect_untouched(batch.rows);
                        });
}

TEST_CASE(routed_failures, not_its_routing) {
    const int invalid = SHMEMX_ERROR_INVALID_ARGUMENT;
    expect_routed_fault(invalid, {"shmemx_moe_combine_routed", "routing is not one that this router has made"},
                        [](auto &, RoutedBatch &batch) { batch.combine(); });
    expect_routed_fault(
        invalid, {"routing is not one that this router has made"}, [](auto &router, RoutedBatch &batch) {
            const RoutedRouter other(router.setup);
            route_and_settle(batch);
            shmemx_moe_dispatch_routed(other.handle, batch.at(batch.routing), batch.at(batch.rows), batch.nrows,
                                       batch.at(batch.tokens), 4, SHMEMX_BFLOAT16, other.where);
            settle();
        });
    expect_routed_fault(invalid, {"shmemx_moe_combine_backward", "ntokens is 3, and the routing had 4"},
                        [](auto &, RoutedBatch &batch) {
                            route_and_settle(batch);
                            batch.ntokens -= me == 0;
                            batch.backward();
                        });
}

TEST_CASE(routed_failures, pes_disagree) {
    need_pes(2);
    const int mismatch = SHMEMX_ERROR_MISMATCH;
    expect_routed_fault(mismatch, {"placement has the digest"}, [](auto &, RoutedBatch &batch) {
        for (int expert = 0; expert < 2 * npes; expert++)
            batch.set(batch.placement, expert, me == 1 && expert < 2 ? 1 - expert : expert);
        batch.route();
    });
    for (const auto call : {&RoutedBatch::dispatch, &RoutedBatch::combine, &RoutedBatch::backward}) {
        expect_routed_fault(mismatch, {"routing number", "number 1", "number 2"},
                            [&](auto &router, RoutedBatch &batch) {
                                RoutedBatch later(router);
                                later.prepare({3, 1}, Routing::even);
                                route_and_settle(batch), route_and_settle(later);
                                ((me == 1 ? later : batch).*call)();
                                settle();
                            });
    }
    expect_routed_fault(mismatch, {"mismatch", npes == 2 ? "quantization groups" : "PE"},
                        [](auto &, RoutedBatch &batch) {
                            route_and_settle(batch);
                            me ? batch.dispatch() : batch.cast();
                        });
}

TEST_CASE(routed_failures, a_pe_skips_its_backward_pass) {
    need_pes(2);
    expect_routed_fault(SHMEMX_ERROR_TIMEOUT,
                        {"shmemx_moe_combine_backward", npes == 2 ? "missing PE 1" : "missing PE"},
                        [](auto &router, RoutedBatch &batch) {
                            route_and_settle(batch);
                            SHMEMX_OK(shmemx_team_set_timeout(router.setup.team, 0.5));
                            settle();
                            if (me < npes - 1)
                                batch.backward();
                            settle();
                            if (me == npes - 1)
                                batch.backward(); // too late
                        });
}

TEST_CASE(routed_failures, bad_arguments) {
    const auto refused = [](int code, const char *words) {
        expect_refusal(code, SHMEMX_ERROR_INVALID_ARGUMENT, words);
    };
    const MoeSetup setup(8, 2, 16, 4);
    const RoutedRouter router(setup);
    const MoeLayer plain(setup);
    RoutedBatch batch(router, {SHMEMX_BFLOAT16, false, true});
    batch.prepare({4}, Routing::even);
    char *routing = batch.at(batch.routing), *rows = batch.at(batch.rows), *tokens = batch.at(batch.tokens);
    shmemx_moe_dispatch_options_t options = SHMEMX_MOE_DISPATCH_OPTIONS_INITIALIZER;
    const auto dispatch = [&](shmemx_moe_t moe, const void *along, void *to, shmemx_dtype_t dtype) {
        return shmemx_moe_dispatch_routed_ex(moe, along, to, 4, tokens, 4, dtype, stream, &options);
    };
    refused(dispatch(plain.router, routing, rows, SHMEMX_BFLOAT16), "config.routed = 0, and this call needs 1");
    refused(shmemx_moe_combine(router.handle, tokens, rows, 4, stream), "config.routed = 1, and this call needs 0");
    refused(dispatch(router.handle, nullptr, rows, SHMEMX_BFLOAT16), "routing is null");
    refused(dispatch(router.handle, routing + 2, rows, SHMEMX_BFLOAT16), "not aligned to 4 bytes");
    refused(dispatch(router.handle, routing, tokens, SHMEMX_BFLOAT16), "overlap");
    refused(dispatch(router.handle, routing, rows, SHMEMX_INT8), "dtype is int8");
    refused(dispatch(router.handle, routing, rows, SHMEMX_FLOAT32), "set config.sum_dtype");
    options.row_scales = batch.at<float>(batch.cast_scales);
    refused(dispatch(router.handle, routing, rows, SHMEMX_BFLOAT16), "this call has no such scales");
    options.quantization = SHMEMX_QUANTIZE_ROWS;
    refused(dispatch(router.handle, routing, rows, SHMEMX_BFLOAT16), "options.quantization is 2");
    options.quantization = SHMEMX_QUANTIZE_GROUPS, options.row_scales = nullptr;
    refused(dispatch(router.handle, routing, rows, SHMEMX_BFLOAT16), "options.row_scales is null");
    refused(shmemx_moe_route(router.handle, routing, nullptr, nullptr, nullptr, 0, stream), "counts is null");
    EXPECT(shmemx_moe_routing_bytes(plain.router, 1) == 0, "a router without config.routed has routings");
    batch.run({4}, Routing::even);

    for (const int routed : {0, 1}) {
        shmemx_moe_config_t config = MoeSetup(2 * npes, 2, 16, 4).config;
        shmemx_moe_buffers_t buffers = SHMEMX_MOE_BUFFERS_INITIALIZER;
        shmemx_moe_t moe = nullptr;
        config.routed = routed, config.places = 1;
        refused(shmemx_moe_create(SHMEM_TEAM_WORLD, &config, &moe, &buffers),
                routed ? "config.places is 1, allowed 2.." : "allowed 0 without config.routed");
    }
}
