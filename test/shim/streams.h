// Streams put work in order, or record it in a graph while they are captured.
#pragma once
#include "entry.h"
#include "tasks.h"

#include <deque>
#include <mutex>

struct CUgraphNode_st {
    size_t index;
    std::shared_ptr<const shim::Work> work;
    std::vector<size_t> after;
    cu_event event = nullptr; // outside the graph: a node waits for it, and a record sets it
};

struct CUgraph_st {
    uint64_t capture_id;
    std::deque<CUgraphNode_st> nodes;
    std::deque<CUgraphNode_st> records = {}; // added from outside the capture, so nothing follows them
};

struct CUstream_st {
    uint64_t id = 0;
    bool blocking = true; // in order with the default stream
    shim::Tasks last;
    cu_graph capture = nullptr;
    std::vector<cu_graph_node> last_nodes;
    double milliseconds = 0; // simulated, of all the work that it has been given
};

namespace shim {

int enqueue(cudaStream_t handle, Work work);
int enqueue_kernel(cudaStream_t handle, Kernel kernel);

// All of these need streams_mutex.
extern std::mutex streams_mutex;
CUstream_st *stream_of(cudaStream_t handle); // null for a handle that is none
const std::vector<CUstream_st *> &all_streams();
Tasks tasks_before_next(const CUstream_st &stream);
cu_graph_node capture_node(CUstream_st &stream, std::shared_ptr<const Work> work);

} // namespace shim
