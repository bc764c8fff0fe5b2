// A collective of one's own: a reduce-scatter that clips each PE's gradients before they are summed. It gets its
// deadlines, its mismatch errors and its turn among the library's calls from <shmemx_protocol.cuh>.
//
//   isomem-cc clipped_sum.cu -o clipped_sum && isomem-run -np 4 ./clipped_sum [time [BLOCKS [THREADS]]]
#define SHMEMX_NO_DEVICE_CALLS // their constant memory would slow each early start
#include "graph_time.h"
#include <math.h>
#include <shmemx.h>
#include <shmemx_protocol.cuh>
#include <vector>

struct Clip {
    float limit;
    __device__ shmemx_b128_t operator()(shmemx_b128_t bits) const {
        auto vector = shmemx_bit_cast<shmemx_vector_t<float>>(bits);
        for (float &x : vector.at)
            x = fminf(fmaxf(x, -limit), limit);
        return shmemx_bit_cast<shmemx_b128_t>(vector);
    }
};

struct Arguments {
    shmemx_b128_t *dest;
    const shmemx_b128_t *src; // symmetric, with a part for each PE
    uint32_t vectors;         // of a part
    Clip clip;
    shmemx_launch_t launch;
};

// Short parts: each PE sends every peer its part, with no fence and without waiting to hear that the peer is there.
template <int Width>
__global__ void __launch_bounds__(SHMEMX_MAX_THREADS, 1) in_packets(const __grid_constant__ Arguments a) {
    shmemx_run_packets(a.launch, [&](shmemx_collective_t &call, shmemx_worker_t worker, auto begin) {
        const shmemx_reduction_t sum = shmemx_reduction(SHMEMX_FLOAT32, SHMEMX_SUM, call.team.size);
        const shmemx_short_wire_t<Width> wire = {call};
        for (uint32_t i = worker.rank; i < a.vectors; i += worker.count) {
            shmemx_b128_t terms[Width - 1];
            wire.each([&](int peer) { terms[peer] = shmemx_load(a.src + (wire.rank_of(peer) * a.vectors + i)); });
            const shmemx_b128_t own = shmemx_load(a.src + (call.team.rank * a.vectors + i));
            begin(); // its load travels with those
            wire.send(i, [&](int peer) { return a.clip(terms[peer]); });
            wire.receive(i, terms);
            if (call.fault)
                return;
            wire.reset(i);
            shmemx_store(a.dest + i, wire.sum(sum, a.clip(own), terms));
        }
    });
}

// Long parts: once all have met, each PE reads its part of every src.
template <int Width>
__global__ void __launch_bounds__(SHMEMX_MAX_THREADS, 1) in_bulk(const __grid_constant__ Arguments a) {
    shmemx_run_bulk(a.launch, [&](shmemx_collective_t &call, auto channel) {
        shmemx_pull_and_reduce<Width>(
            call.team, shmemx_warps_of(channel), shmemx_reduction(SHMEMX_FLOAT32, SHMEMX_SUM, call.team.size),
            a.src + (size_t)call.team.rank * a.vectors, a.vectors,
            [&](uint64_t i, shmemx_b128_t sum) { shmemx_store(a.dest + i, sum); }, a.clip);
        channel.step_after_reads(call); // the peers are done with this PE's src
        channel.close(call.team);
    });
}

__global__ void other_work() {
    // Only for the timing.
}

static void ok(int code) { require(code == SHMEMX_SUCCESS, shmemx_last_error()); }

// Fills in a.launch, and returns the kernel for it.
static auto prepare(Arguments &a, shmemx_options_t options) {
    const int pes = shmem_n_pes(), width = shmemx_team_width(pes);
    const size_t bytes = 16 * (size_t)a.vectors;
    const shmemx_signature_t signature = {"clipped_sum",
                                          {shmemx_integer_argument("vectors", a.vectors),
                                           shmemx_float_argument("limit", a.clip.limit),
                                           shmemx_symmetric_argument("src", a.src, pes * bytes)}};
    if (width == SHMEMX_ANY_WIDTH) // the short wire is for 2 to 8 PEs
        options.algorithm = SHMEMX_ALGORITHM_BULK;
    ok(shmemx_prepare(SHMEM_TEAM_WORLD, &signature, bytes, &options, &a.launch));
    if (a.launch.in_packets)
        return width == 2 ? in_packets<2> : width == 4 ? in_packets<4> : in_packets<8>;
    return width == 2 ? in_bulk<2> : width == 4 ? in_bulk<4> : width == 8 ? in_bulk<8> : in_bulk<SHMEMX_ANY_WIDTH>;
}

static float input(int pe, size_t i) { return (float)((i + 37 * (size_t)pe) % 101) / 7 - 7; }

int main(int argc, char **argv) {
    shmem_init();
    const int me = shmem_my_pe(), pes = shmem_n_pes();
    const bool times = argc > 1;
    const size_t most = (times ? 16 << 20 : 1 << 20) / sizeof(float); // elements of a part
    shmemx_options_t options = SHMEMX_OPTIONS_INITIALIZER;
    options.blocks = argc > 2 ? atoi(argv[2]) : 0, options.threads = argc > 3 ? atoi(argv[3]) : 0;
    std::vector<float> values(pes * most);
    for (size_t i = 0; i < values.size(); i++)
        values[i] = input(me, i);
    float *src = (float *)shmemx_gpu_malloc((pes + 1) * most * sizeof(float)), *dest = src + pes * most;
    require(src != nullptr, shmemx_last_error());
    check(cudaSetDevice(shmemx_gpu_device()));
    cudaStream_t stream;
    check(cudaStreamCreate(&stream));
    check(cudaMemcpyAsync(src, values.data(), values.size() * sizeof(float), cudaMemcpyDefault, stream));

    size_t wrong = 0;
    for (size_t count = 256; count <= most; count *= 4) {
        Arguments a = {(shmemx_b128_t *)dest, (const shmemx_b128_t *)src, (uint32_t)(count / 4), {5}, {}};
        const auto kernel = prepare(a, options);
        const auto plain = [&] { kernel<<<a.launch.signature.blocks, a.launch.signature.threads, 0, stream>>>(a); };
        plain();
        check(cudaMemcpyAsync(values.data(), dest, count * sizeof(float), cudaMemcpyDefault, stream));
        check(cudaStreamSynchronize(stream));
        for (size_t i = 0; i < count; i++) {
            float sum = 0;
            for (int pe = 0; pe < pes; pe++)
                sum += fminf(fmaxf(input(pe, me * count + i), -a.clip.limit), a.clip.limit);
            wrong += values[i] != sum;
        }
        if (!times)
            continue;
        // Unlike a plain launch, shmemx_enqueue lets a call start while the last one ends, as the library's do.
        const auto enqueued = [&] { ok(shmemx_enqueue(kernel, a, stream)); };
        const auto library = [&] {
            ok(shmemx_reduce_scatter(SHMEM_TEAM_WORLD, dest, src, count, SHMEMX_FLOAT32, SHMEMX_SUM, stream));
        };
        for (const bool after : {false, true}) {
            const auto time = [&](auto call) {
                return graph_time(stream, [&] { after ? other_work<<<1, 32, 0, stream>>>() : void(), call(); });
            };
            const float theirs = time(library), ours = time(enqueued), plainly = time(plain);
            if (me == 0)
                printf("%5zu KiB a part, %-7s %3d x %3d, %-14s: library %7.2f us, enqueued %7.2f (%.2f), plain %7.2f "
                       "(%.2f)\n",
                       count / 256, a.launch.in_packets ? "packets" : "bulk", a.launch.signature.blocks,
                       a.launch.signature.threads, after ? "after a kernel" : "back to back", theirs, ours,
                       ours / theirs, plainly, plainly / theirs);
        }
    }
    printf("PE %d of %d: %zu wrong\n", me, pes, wrong);
    check(cudaStreamDestroy(stream));
    shmem_finalize();
    return wrong != 0;
}
