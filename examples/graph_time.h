// For the examples that time themselves.
#pragma once
#include <algorithm>
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>

inline void require(bool ok, const char *why) {
    if (!ok) {
        fprintf(stderr, "%s\n", why);
        _Exit(1); // the launcher then ends the other PEs
    }
}

inline void check(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }

// Microseconds for one step in a graph of many: the median of five replays.
template <class Step>
float graph_time(cudaStream_t stream, Step step) {
    constexpr int steps = 100;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    cudaEvent_t begin, end;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    for (int i = 0; i < steps; i++)
        step();
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&replay, graph, 0));
    check(cudaEventCreate(&begin)), check(cudaEventCreate(&end));
    float times[5];
    for (float &milliseconds : times) {
        check(cudaGraphLaunch(replay, stream)); // lines the PEs up
        check(cudaEventRecord(begin, stream));
        check(cudaGraphLaunch(replay, stream));
        check(cudaEventRecord(end, stream));
        check(cudaStreamSynchronize(stream));
        check(cudaEventElapsedTime(&milliseconds, begin, end));
    }
    check(cudaGraphExecDestroy(replay)), check(cudaGraphDestroy(graph));
    check(cudaEventDestroy(begin)), check(cudaEventDestroy(end));
    std::sort(times, times + 5);
    return times[2] * 1000 / steps;
}
