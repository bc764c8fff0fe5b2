// The GEMM-allreduce by every path.
#include "failures.h"
#include "product.h"

#include <chrono>
#include <thread>

using namespace test;

namespace {

constexpr size_t room = sized(100 << 20, 3 << 20), small_room = sized(24 << 20, 3 << 20);
constexpr shmemx_gemm_path_t own_paths[] = {SHMEMX_GEMM_FUSED, SHMEMX_GEMM_THIN};

std::vector<shmemx_gemm_path_t> paths_of(Shape shape) { return paths_for(Gemm{shape}); }

} // namespace

TEST_CASE(gemm, known_shapes) {
    const std::vector<Shape> on_gpu = {{9216, 64, 1152}, {64, 9216, 4608},  {8, 9216, 4608},
                                       {9216, 8, 4608},  {8192, 3072, 768}, {16, 8192, 1024}};
    const std::vector<Shape> shrunk = {{700, 64, 72}, {64, 1100, 72}, {8, 264, 520}, {300, 8, 328}};
    std::vector<Shape> shapes = on_shim ? shrunk : on_gpu;
    shapes.insert(shapes.end(), {{1, 1, 1}, {129, 257, 71}});
    Product product(room);
    for (const Shape shape : shapes) {
        product.run({shape}, 1);
        run_every_path(product, {shape}, 2);
    }
}

TEST_CASE(gemm, random_shapes) {
    Product product(small_room);
    for (uint64_t seed = 0; seed < sized(200, 12); seed++) {
        const Gemm gemm = random_gemm(scramble(seed, static_cast<uint64_t>(npes)));
        run_every_path(product, gemm, seed);
        if (!on_shim)
            product.run(gemm, seed);
    }
}

// Each block goes round its slots several times, in a strip that is cut short.
TEST_CASE(gemm, many_tiles_for_each_block) {
    Product product(small_room);
    for (const Place place : {Place::symmetric, Place::ordinary}) {
        Gemm gemm = {{sized(1500, 500), sized(1304, 520), 24}};
        gemm.place = place, gemm.blocks = 2, gemm.exact = true, gemm.gap_c = 8;
        run_every_path(product, gemm, 3);
    }
    Gemm thin = {{64, 1200, 16}};
    thin.blocks = 2, thin.exact = thin.bias = true;
    run_every_path(product, thin, 4);
}

// Few tiles and a long k, which cuBLASLt splits, with the partial sums in the team's scratch.
TEST_CASE(gemm, split_products) {
    const Stream second;
    Product one(small_room), other(small_room);
    Gemm gemm = {{16, sized(1024, 64), sized(8192, 256)}, SHMEMX_GEMM_GENERAL};
    gemm.exact = true;
    for (const size_t gap : {8U, 0U}) {
        gemm.gap_c = gap;
        one.run(gemm, gap);
    }
    one.prepare(gemm, 1), other.prepare(gemm, 2);
    settle();
    SHMEMX_OK(one.try_enqueue());
    SHMEMX_OK(other.try_enqueue(second.handle));
    CUDA_OK(cudaDeviceSynchronize());
    one.check(), other.check();
}

// Nothing orders the graphs, and a team of one has no other kernel to notice that.
TEST_CASE(gemm, split_products_in_two_graphs) {
    const Stream second;
    Product one(small_room), other(small_room);
    const Team alone({0});
    Gemm gemm = {{16, sized(1024, 64), sized(8192, 256)}, SHMEMX_GEMM_GENERAL};
    gemm.team = alone.handle, gemm.exact = true;
    if (alone.has_me()) {
        const auto many = [](Product &product, cudaStream_t into) {
            for (int i = 0; i < sized(50, 1); i++)
                SHMEMX_OK(product.try_enqueue(into));
        };
        one.prepare(gemm, 3), other.prepare(gemm, 4);
        const Graph first_graph(stream, [&] { many(one, stream); });
        const Graph second_graph(second.handle, [&] { many(other, second.handle); });
        CUDA_OK(cudaDeviceSynchronize());
        first_graph.replay(stream), second_graph.replay(second.handle);
        CUDA_OK(cudaDeviceSynchronize());
        if (shmemx_team_status(alone.handle) == SHMEMX_SUCCESS)
            one.check(), other.check();
        else
            expect_report(take_reports(), alone.handle, SHMEMX_ERROR_INVALID_ARGUMENT, {"two kernels used team"});
    }
    gather(0);
}

TEST_CASE(gemm, the_default_path) {
    need_pes(2);
    if (!on_hopper() || npes > 8 || spans_machines(SHMEM_TEAM_WORLD))
        skip("only the general path applies");
    Product product(small_room);
    int gpus = 0;
    CUDA_OK(cudaGetDeviceCount(&gpus));
    const bool has_percentage = !setting("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").empty();
    const bool contended = !has_percentage && !on_shim && npes > gpus;
    Gemm gemm = {{8, 256, 64}};
    product.run(gemm, 0);
    EXPECT(product.ran == (contended ? SHMEMX_GEMM_GENERAL : SHMEMX_GEMM_THIN), "few rows took the path %s",
           shmemx_gemm_path_name(product.ran));
    if (contended) {
        gemm.shape = {32, 8192, 64};
        product.run(gemm, 0);
        EXPECT(product.ran == (npes <= 4 * gpus ? SHMEMX_GEMM_THIN : SHMEMX_GEMM_GENERAL), "wide rows took the path %s",
               shmemx_gemm_path_name(product.ran));
    }
    gemm.shape = {200, 256, 64};
    product.run(gemm, 0);
    EXPECT(product.ran == SHMEMX_GEMM_GENERAL, "two tiles took the path %s", shmemx_gemm_path_name(product.ran));
    if (on_shim || has_percentage)
        return; // the one would take minutes, and under the other the choice depends on the share
    gemm.shape = {2048, 4096, 512};
    for (const Place place : {Place::symmetric, Place::ordinary}) {
        gemm.place = place;
        product.run(gemm, 0);
        EXPECT((product.ran == SHMEMX_GEMM_FUSED) == (place == Place::symmetric), "many tiles took the path %s",
               shmemx_gemm_path_name(product.ran));
    }
}

TEST_CASE(gemm, empty_dimensions) {
    Product product(small_room);
    for (const Shape shape : {Shape{0, 40, 8}, Shape{40, 0, 8}, Shape{0, 0, 0}, Shape{40, 300, 0}})
        for (const bool bias : {false, true}) {
            Gemm gemm = {shape};
            gemm.bias = bias, gemm.exact = true, gemm.gap_c = 3;
            run_every_path(product, gemm, 5);
        }
}

// One PE is late for each replay, and an allreduce uses the scratch in between.
TEST_CASE(gemm, graphs) {
    Product product(small_room);
    const Buffer other(Place::ordinary, sized(4 << 20, 1 << 14));
    for (const shmemx_gemm_path_t path : paths_of({40, 520, 72})) {
        const Gemm gemm = {{40, 520, 72}, path};
        product.prepare(gemm, 0);
        const Graph graph(stream, [&] {
            SHMEMX_OK(product.try_enqueue());
            SHMEMX_OK(product.try_enqueue());
        });
        for (int replay = 0; replay < sized(20, 2); replay++) {
            product.prepare(gemm, static_cast<uint64_t>(replay));
            if (replay % npes == me)
                std::this_thread::sleep_for(std::chrono::milliseconds(2));
            graph.replay(stream);
            SHMEMX_OK(shmemx_allreduce(SHMEM_TEAM_WORLD, other.at(), other.at(), other.bytes / 4, SHMEMX_INT32,
                                       SHMEMX_SUM, stream));
            product.check();
        }
    }
}

// On a shared GPU, the kernels that wait for the late PE must leave room for its product.
TEST_CASE(gemm, a_late_pe_finds_room) {
    Product product(small_room);
    const Buffer other(Place::ordinary, 1 << 14);
    const Shape shapes[] = {{205, 120, 64}, {sized(478, 130), sized(1896, 520), 40}, {40, sized(8192, 520), 72}};
    for (const Shape shape : shapes)
        for (const shmemx_gemm_path_t path : paths_of(shape)) {
            const Gemm gemm = {shape, path};
            product.prepare(gemm, 0);
            for (int round = 0; round < sized(16, 1); round++) {
                settle();
                if (round % npes == me)
                    std::this_thread::sleep_for(std::chrono::microseconds(500));
                SHMEMX_OK(product.try_enqueue());
                SHMEMX_OK(shmemx_allreduce(SHMEM_TEAM_WORLD, other.at(), other.at(), other.bytes / 4, SHMEMX_INT32,
                                           SHMEMX_SUM, stream));
                SHMEMX_OK(product.try_enqueue());
            }
            product.check();
        }
}

// For a job under an MPS percentage, where the waiting PEs may hold the very SMs that the late one gets.
TEST_CASE(gemm, a_late_pe_finds_room_for_a_large_product) {
    Product product(room);
    // The second is a model's decode step, whose allreduce is short.
    for (const Shape shape : {Shape{sized(8192, 600), sized(3072, 900), sized(768, 8)},
                              Shape{sized(128, 20), sized(4096, 64), sized(3584, 8)}})
        for (const shmemx_gemm_path_t path : paths_of(shape)) {
            product.prepare({shape, path}, path);
            for (int round = 0; round < sized(6 * npes, 1); round++) {
                settle();
                if (round % npes == me)
                    std::this_thread::sleep_for(std::chrono::milliseconds(5));
                for (int call = 0; call < 2; call++)
                    SHMEMX_OK(product.try_enqueue());
            }
            product.check();
        }
}

TEST_CASE(gemm, teams) {
    need_pes(3);
    Product product(small_room);
    const Team team({npes - 1, 0});
    Gemm gemm = {{sized(2000, 60), sized(4000, 300), 40}};
    gemm.team = team.handle, gemm.bias = true;
    const std::vector<shmemx_gemm_path_t> paths = paths_of(gemm.shape);
    for (const Place place : {Place::symmetric, Place::ordinary})
        for (size_t i = 0; i < paths.size() && team.has_me(); i++) {
            gemm.place = place, gemm.path = paths[i];
            product.run(gemm, i);
        }
}

TEST_CASE(gemm, bad_arguments) {
    const Buffer memory(Place::ordinary, 1 << 20);
    char *a = memory.at(), *b = a + (1 << 16), *c = b + (1 << 16);
    const auto call = [&](void *to, const void *from, Shape shape, shmemx_gemm_options_t options,
                          shmemx_dtype_t dtype = SHMEMX_FLOAT16, cudaStream_t into = stream) {
        options.size = sizeof options;
        return shmemx_gemm_allreduce_ex(SHMEM_TEAM_WORLD, to, from, b, shape.m, shape.n, shape.k, dtype, into, &options,
                                        nullptr);
    };
    const auto with = [](auto shmemx_gemm_options_t::*field, auto value) {
        shmemx_gemm_options_t options = {};
        options.*field = value;
        return options;
    };
    const Shape small = {8, 8, 8};
    const int invalid = SHMEMX_ERROR_INVALID_ARGUMENT, unsupported = SHMEMX_ERROR_UNSUPPORTED;
    memory.fill(1);
    expect_refusal(call(c, a, small, {}, SHMEMX_FLOAT32), unsupported, "dtype is float32");
    expect_refusal(call(c, a, small, {}, SHMEMX_FLOAT16, SHMEMX_STREAM_HOST), unsupported, "SHMEMX_STREAM_HOST");
    expect_refusal(call(a + 126, a, small, {}), invalid, "and a (");
    expect_refusal(call(b, a, small, {}), invalid, "and b (");
    expect_refusal(call(nullptr, a, small, {}), invalid, "c is null");
    expect_refusal(call(c, a + 1, small, {}), invalid, "not aligned");
    expect_refusal(call(c, &small, small, {}), invalid, "not device memory");
    expect_refusal(call(c, a, {size_t{1} << 31, 8, 8}, {}), invalid, "m is 2147483648");
    expect_refusal(call(c, a, small, with(&shmemx_gemm_options_t::lda, 7U)), invalid, "options.lda is 7");
    expect_refusal(call(c, a, small, with(&shmemx_gemm_options_t::blocks, 9999)), invalid, "options.blocks is 9999");
    expect_refusal(call(c, a, small, with(&shmemx_gemm_options_t::path, SHMEMX_GEMM_FORCE_INT)), invalid,
                   "options.path");
    expect_refusal(call(c, a, {65, 8, 8}, with(&shmemx_gemm_options_t::path, SHMEMX_GEMM_THIN)), unsupported, "thin");
    EXPECT_BYTES(memory.read(), Bytes(memory.bytes, 1), "after the refusals");

    // a and c as the two halves of one matrix's rows.
    shmemx_gemm_options_t halves = {};
    halves.lda = halves.ldc = 16;
    expect_refusal(call(a + 14, a, small, halves), invalid, "overlap");
    SHMEMX_OK(call(a + 16, a, small, halves));
    settle();
}

// The shapes have the same number of elements, so the general path's allreduce alone would not notice.
TEST_CASE(gemm, mismatched_shapes) {
    need_pes(2);
    Product product(small_room);
    for (const shmemx_gemm_path_t path : paths_of({24, 40, 16}))
        for (const Shape odd : {Shape{40, 24, 16}, Shape{24, 40, 32}}) {
            const Team team;
            Gemm gemm = {me == npes - 1 ? odd : Shape{24, 40, 16}, path};
            gemm.team = team.handle;
            product.prepare(gemm, 0);
            const int code = product.try_enqueue();
            EXPECT(code == SHMEMX_SUCCESS || code == SHMEMX_ERROR_MISMATCH, "%s", shmemx_last_error());
            settle();
            expect_report(take_reports(), team.handle, SHMEMX_ERROR_MISMATCH,
                          {"mismatch", "m 24, n 40, k 16", format("m %zu, n %zu, k %zu", odd.m, odd.n, odd.k)});
        }
    product.run({{24, 40, 16}}, 0);
}

RESTARTING_CASE(gemm, missing_pe) {
    need_pes(2);
    restart({{"SHMEMX_TIMEOUT", sized("1", "2")}});
    Product product(small_room);
    for (const shmemx_gemm_path_t path : own_paths) {
        const Team team;
        Gemm gemm = {{64, 800, 16}, on_hopper() && npes <= 8 ? path : SHMEMX_GEMM_AUTO};
        gemm.team = team.handle, gemm.blocks = 1;
        product.prepare(gemm, 0);
        settle();
        if (me != 0)
            SHMEMX_OK(product.try_enqueue());
        settle();
        const std::vector<Report> reports = take_reports();
        if (me != 0)
            expect_report(reports, team.handle, SHMEMX_ERROR_TIMEOUT, {"shmemx_gemm_allreduce", pe_name(0)});
    }
    take_reports(); // PE 0 hears of the failure as it destroys the team
}
