// The end of a tensor-parallel layer in one kernel: allreduce, add the residual, and normalise each token.
// It checks itself against the same steps on the CPU, and is timed beside shmemx_allreduce and a second kernel.
//
//   isomem-cc rmsnorm.cu -o rmsnorm && isomem-run -np 4 ./rmsnorm
#include "graph_time.h"
#include <cuda_bf16.h>
#include <cuda_pipeline_primitives.h>
#include <math.h>
#include <shmemx_collectives.cuh>
#include <stdio.h>
#include <vector>

typedef __nv_bfloat16 Element;
typedef shmemx_vector_t<Element> Vector;

constexpr int TOKENS = 16, HIDDEN = 8192, COUNT = TOKENS * HIDDEN, VECTORS = HIDDEN / Vector::count;
constexpr int THREADS = 256, EACH = VECTORS / THREADS;
constexpr float EPSILON = 1e-6f;

struct Layer {
    Element *partial; // this PE's share of the sum
    const Vector *residual, *weight;
    Vector *new_residual, *output;
};

// Every thread of a block, for one token. `sum` is its allreduce, and `residual` its row of that.
__device__ void add_and_normalise(const Layer &layer, size_t token, const Vector *sum, const Vector *residual) {
    __shared__ float of_warp[THREADS / 32];
    Vector value[EACH], added[EACH], weight[EACH];
    for (int k = 0; k < EACH; k++) {
        weight[k] = layer.weight[k * THREADS + threadIdx.x];
        added[k] = residual[k * THREADS + threadIdx.x];
        value[k] = sum[k * THREADS + threadIdx.x];
    }
    float squares = 0;
    for (int k = 0; k < EACH; k++) {
        for (int j = 0; j < Vector::count; j++) {
            value[k].at[j] = (float)value[k].at[j] + (float)added[k].at[j];
            squares += (float)value[k].at[j] * (float)value[k].at[j];
        }
        layer.new_residual[token * VECTORS + k * THREADS + threadIdx.x] = value[k];
    }
    for (int distance = 16; distance; distance /= 2)
        squares += __shfl_xor_sync(~0u, squares, distance);
    of_warp[threadIdx.x / 32] = squares;
    __syncthreads();
    squares = 0;
    for (float part : of_warp)
        squares += part;
    const float scale = rsqrtf(squares / HIDDEN + EPSILON);
    for (int k = 0; k < EACH; k++) {
        for (int j = 0; j < Vector::count; j++)
            value[k].at[j] = (float)value[k].at[j] * scale * (float)weight[k].at[j];
        layer.output[token * VECTORS + k * THREADS + threadIdx.x] = value[k];
    }
}

// A block for each token, and a spare one. The sums never leave the SM, and the residual loads while they are under
// way: into shared memory, since registers held across the allreduce would be spilled.
__global__ void __launch_bounds__(THREADS, 2) fused(Layer layer) {
    __shared__ Vector sum[VECTORS], residual[VECTORS];
    shmemx_grid_t grid = shmemx_grid_begin(SHMEM_TEAM_WORLD);
    for (int k = 0; k < EACH && blockIdx.x < TOKENS; k++) {
        const int i = k * THREADS + threadIdx.x;
        __pipeline_memcpy_async(&residual[i], &layer.residual[blockIdx.x * VECTORS + i], sizeof(Vector));
    }
    __pipeline_commit();
    shmemx_grid_allreduce_rows<THREADS>(
        &grid, layer.partial, TOKENS, HIDDEN, SHMEMX_BFLOAT16, SHMEMX_SUM,
        [&](size_t, uint32_t i, Vector value) { sum[i] = value; },
        [&](size_t token) {
            __pipeline_wait_prior(0); // a thread reads only what it copied itself
            add_and_normalise(layer, token, sum, residual);
        });
    shmemx_grid_end(&grid);
}

__global__ void __launch_bounds__(THREADS, 2) separate(Layer layer, const Vector *sums) {
    add_and_normalise(layer, blockIdx.x, sums + blockIdx.x * VECTORS, layer.residual + blockIdx.x * VECTORS);
}

static float input(int stream, int i) { return (Element)sinf((float)(i % 9973) * 0.37f + (float)stream * 1.7f); }

static Element *on_gpu(int stream) {
    std::vector<Element> values(COUNT);
    for (int i = 0; i < COUNT; i++)
        values[i] = input(stream, i);
    Element *buffer = (Element *)shmemx_gpu_malloc(COUNT * sizeof(Element));
    require(buffer != nullptr, shmemx_last_error());
    shmem_putmem(buffer, values.data(), COUNT * sizeof(Element), shmem_my_pe());
    return buffer;
}

static int count_wrong(const Layer &layer, int pes) {
    std::vector<Element> output(COUNT), new_residual(COUNT);
    check(cudaMemcpy(output.data(), layer.output, COUNT * sizeof(Element), cudaMemcpyDefault));
    check(cudaMemcpy(new_residual.data(), layer.new_residual, COUNT * sizeof(Element), cudaMemcpyDefault));
    int wrong = 0;
    for (int first = 0; first < COUNT; first += HIDDEN) {
        double squares = 0;
        for (int i = first; i < first + HIDDEN; i++) {
            float sum = input(0, i);
            for (int pe = 1; pe < pes; pe++)
                sum += input(pe, i);
            const float expected = (Element)((float)(Element)sum + input(-1, i));
            wrong += (float)new_residual[i] != expected;
            squares += (double)expected * expected;
        }
        for (int i = first; i < first + HIDDEN; i++) {
            const double expected = (float)new_residual[i] / sqrt(squares / HIDDEN + EPSILON) * input(-2, i - first);
            wrong += !(fabs((float)output[i] - expected) <= fabs(expected) / 128);
        }
    }
    return wrong;
}

int main() {
    shmem_init();
    const int me = shmem_my_pe(), pes = shmem_n_pes();
    const Layer layer = {on_gpu(me), (Vector *)on_gpu(-1), (Vector *)on_gpu(-2), (Vector *)on_gpu(-3),
                         (Vector *)on_gpu(-4)};
    Element *sums = on_gpu(-5);
    cudaStream_t stream;
    check(cudaStreamCreate(&stream));

    // Like the library's own collectives, the fused kernel may start while the previous one ends.
    int major = 0;
    check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, shmemx_gpu_device()));
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization, {}, {}};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t launch = {TOKENS + 1, THREADS, 0, stream, &early, major >= 9};
    const float together = graph_time(stream, [&] { check(cudaLaunchKernelEx(&launch, fused, layer)); });
    int wrong = count_wrong(layer, pes);
    const float apart = graph_time(stream, [&] {
        const int code =
            shmemx_allreduce(SHMEM_TEAM_WORLD, sums, layer.partial, COUNT, SHMEMX_BFLOAT16, SHMEMX_SUM, stream);
        require(code == SHMEMX_SUCCESS, shmemx_last_error());
        separate<<<TOKENS, THREADS, 0, stream>>>(layer, (const Vector *)sums);
    });
    wrong += count_wrong(layer, pes);
    printf("PE %d of %d: fused %.2f us, allreduce and a kernel %.2f us, %d wrong\n", me, pes, together, apart, wrong);

    check(cudaStreamDestroy(stream));
    shmem_finalize();
    return wrong != 0;
}
