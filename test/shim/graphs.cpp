// Events, stream capture and graph replay. The driver's calls for them go to the runtime's.
#include "runtime.h"
#include "streams.h"

#include <algorithm>

using namespace shim;

struct CUevent_st {
    Tasks tasks;
    cu_graph capture = nullptr;
    std::vector<cu_graph_node> nodes;
    double milliseconds = 0;
};

struct CUgraphExec_st {
    std::deque<CUgraphNode_st> nodes, records;
    std::shared_ptr<Task> last_replay;
};

namespace {

template <class Call>
cudaError_t on_stream(cudaStream_t handle, Call call) {
    return in_context([&]() -> int {
        const std::lock_guard<std::mutex> lock(streams_mutex);
        CUstream_st *stream = stream_of(handle);
        return stream ? call(*stream) : INVALID_HANDLE;
    });
}

std::shared_ptr<Task> join(const Tasks &tasks) { return submit(std::make_shared<const Work>(), tasks); }

// Whether every node comes before the end of the stream that began the capture.
bool all_joined(const CUstream_st &origin) {
    std::vector<bool> reached(origin.capture->nodes.size());
    for (const CUgraphNode_st *node : origin.last_nodes)
        reached[node->index] = true;
    for (size_t index = reached.size(); index-- > 0;) {
        if (!reached[index])
            return false;
        for (const size_t earlier : origin.capture->nodes[index].after)
            reached[earlier] = true;
    }
    return true;
}

bool all_done(const Tasks &tasks) {
    return std::all_of(tasks.begin(), tasks.end(), [](const auto &task) { return task->done.load(); });
}

} // namespace

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    return on_stream(stream, [](const CUstream_st &found) -> int { return all_done(found.last) ? 0 : NOT_READY; });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    *event = new CUevent_st;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return on_stream(stream, [&](const CUstream_st &found) -> int {
        *event = {tasks_before_next(found), found.capture, found.last_nodes, found.milliseconds};
        return CU_OK;
    });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    return event->capture ? remember(STREAM_CAPTURE_UNSUPPORTED) : cudaError_t(all_done(event->tasks) ? 0 : NOT_READY);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return remember(event->capture ? STREAM_CAPTURE_UNSUPPORTED : wait_for(event->tasks));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned is_external) {
    return on_stream(stream, [&](CUstream_st &found) -> int {
        if (is_external)
            return found.capture ? (capture_node(found, std::make_shared<const Work>())->event = event, 0)
                                 : ILLEGAL_STATE;
        if (found.capture && found.capture != event->capture)
            return STREAM_CAPTURE_ISOLATION;
        found.capture = event->capture;
        if (found.capture) {
            found.last_nodes.insert(found.last_nodes.end(), event->nodes.begin(), event->nodes.end());
        } else {
            found.last.insert(found.last.end(), event->tasks.begin(), event->tasks.end());
            found.last = {join(found.last)};
        }
        return CU_OK;
    });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
    return on_stream(stream, [&](CUstream_st &found) -> int {
        static uint64_t last_id = 0;
        if (&found != stream)
            return STREAM_CAPTURE_UNSUPPORTED;
        if (found.capture)
            return ILLEGAL_STATE;
        found.capture = new CUgraph_st{++last_id, {}};
        captures_begun++;
        return CU_OK;
    });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    return on_stream(stream, [&](const CUstream_st &found) -> int {
        if (!found.capture)
            return ILLEGAL_STATE;
        const bool joined = all_joined(found);
        std::unique_ptr<CUgraph_st> captured(found.capture);
        for (CUstream_st *member : all_streams()) {
            if (member->capture == captured.get()) {
                member->capture = nullptr;
                member->last_nodes.clear();
            }
        }
        captures_begun--;
        *graph = joined ? captured.release() : nullptr;
        return joined ? 0 : STREAM_CAPTURE_UNJOINED;
    });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long) {
    if (!graph)
        return remember(INVALID_VALUE);
    *executable = new CUgraphExec_st{graph->nodes, graph->records, nullptr};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return on_stream(stream, [&](CUstream_st &found) -> int {
        if (found.capture)
            return STREAM_CAPTURE_UNSUPPORTED;
        Tasks before = tasks_before_next(found);
        before.push_back(executable->last_replay);
        const std::shared_ptr<Task> start = join(before);
        Tasks replayed;
        const auto tasks_before = [&](const CUgraphNode_st &node, Tasks after) {
            after.push_back(start);
            for (const size_t earlier : node.after)
                after.push_back(replayed[earlier]);
            return after;
        };
        for (const CUgraphNode_st &node : executable->nodes) {
            replayed.push_back(submit(node.work, tasks_before(node, node.event ? node.event->tasks : Tasks())));
            found.milliseconds += node.work->milliseconds;
        }
        for (const CUgraphNode_st &record : executable->records)
            *record.event = {tasks_before(record, {}), nullptr, {}, found.milliseconds};
        replayed.push_back(start);
        executable->last_replay = join(replayed);
        found.last = {executable->last_replay};
        return CU_OK;
    });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    delete executable;
    return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, std::nullptr_t, size_t *count) {
    *count = graph->nodes.size();
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

int cuStreamBeginCapture_v2(cudaStream_t stream, int mode) {
    SHIM_ENTER(context);
    return cudaStreamBeginCapture(stream, static_cast<cudaStreamCaptureMode>(mode));
}

// A capture ends even if the call fails.
int cuStreamEndCapture(cudaStream_t stream, cu_graph *graph) {
    SHIM_TRY(cudaStreamEndCapture(stream, graph));
    SHIM_ENTER(context);
    return CU_OK;
}

int cuGraphInstantiateWithFlags(cu_graph_exec *replay, cu_graph graph, uint64_t flags) {
    SHIM_ENTER(context);
    SHIM_TRY(cudaGraphInstantiate(replay, graph, flags));
    object_count++;
    return CU_OK;
}

int cuGraphLaunch(cu_graph_exec replay, cudaStream_t stream) {
    SHIM_ENTER(context);
    return cudaGraphLaunch(replay, stream);
}

int cuGraphExecDestroy(cu_graph_exec replay) {
    object_count--;
    return cudaGraphExecDestroy(replay);
}

int cuGraphDestroy(cu_graph graph) { return cudaGraphDestroy(graph); }

extern "C" ISOMEM_EXPORT int cuGraphAddEventRecordNode(cu_graph_node *node, cu_graph graph, const cu_graph_node *,
                                                       size_t count, cu_event event) {
    *node = &graph->records.emplace_back(CUgraphNode_st{0, nullptr, {}, event});
    return count ? NOT_SUPPORTED : 0;
}

// These two take one edge, to a record.
extern "C" ISOMEM_EXPORT int cuGraphAddDependencies(cu_graph, const cu_graph_node *from, const cu_graph_node *to,
                                                    size_t count) {
    std::vector<size_t> &after = (*to)->after;
    if (count != 1 || std::count(after.begin(), after.end(), (*from)->index))
        return INVALID_VALUE;
    after.push_back((*from)->index);
    return CU_OK;
}

extern "C" ISOMEM_EXPORT int cuGraphRemoveDependencies(cu_graph, const cu_graph_node *from, const cu_graph_node *to,
                                                       size_t count) {
    std::vector<size_t> &after = (*to)->after;
    const auto edge = std::find(after.begin(), after.end(), (*from)->index);
    if (count != 1 || edge == after.end())
        return INVALID_VALUE;
    after.erase(edge);
    return CU_OK;
}

int cuEventCreate(cu_event *event, unsigned flags) {
    SHIM_ENTER(context);
    object_count++;
    return cudaEventCreateWithFlags(event, flags);
}

int cuEventRecord(cu_event event, cudaStream_t stream) {
    SHIM_ENTER(context);
    return cudaEventRecord(event, stream);
}

int cuStreamWaitEvent(cudaStream_t stream, cu_event event, unsigned flags) {
    SHIM_ENTER(context);
    return cudaStreamWaitEvent(stream, event, flags);
}

int cuEventElapsedTime(float *milliseconds, cu_event start, cu_event end) {
    SHIM_ENTER(context);
    if (!std::all_of(end->tasks.begin(), end->tasks.end(), [](const auto &task) { return task->done.load(); }))
        return NOT_READY;
    *milliseconds = static_cast<float>(end->milliseconds - start->milliseconds);
    return CU_OK;
}

int cuEventDestroy_v2(cu_event event) {
    object_count--;
    return cudaEventDestroy(event);
}
