#include "stress_calls.h"

namespace test::stress {
namespace {

// One by one, all PEs keep to one order of the pairs, so none waits for another in a cycle.
int enqueue_messages(const Placed &call) {
    const Plan &plan = call.plan;
    const auto rank = static_cast<size_t>(plan.team->rank);
    const shmemx_message_options_t options = {sizeof options, plan.buffered, 0};
    std::vector<shmemx_message_t> sends, recvs;
    for (size_t pair = 0, size = plan.team->size; pair < size * size; pair++) {
        const size_t from = pair / size, to = pair % size, bytes = load_of(plan, plan.pattern, from, to);
        if (bytes && from == rank)
            sends.push_back({call.src + to * plan.slot(), bytes, static_cast<int>(to)});
        if (bytes && to == rank)
            recvs.push_back({call.dest + from * plan.slot(), bytes, static_cast<int>(from)});
        if (!plan.one_by_one && pair + 1 < size * size)
            continue;
        if (const int code = shmemx_exchange_ex(plan.team->handle, sends.data(), sends.size(), recvs.data(),
                                                recvs.size(), stream, &options))
            return code;
        sends.clear(), recvs.clear();
    }
    return SHMEMX_SUCCESS;
}

int enqueue_one(const Placed &call) {
    const Plan &plan = call.plan;
    const shmem_team_t team = plan.team->handle;
    const auto array = [&](size_t index) { return call.arrays + index * plan.team->size; };
    switch (plan.collective) {
    case Collective::allreduce:
        return shmemx_allreduce_ex(team, call.dest, call.src, plan.count, plan.dtype, plan.op, stream, &plan.options,
                                   nullptr);
    case Collective::reduce_scatter:
        return shmemx_reduce_scatter_ex(team, call.dest, call.src, plan.count, plan.dtype, plan.op, stream,
                                        &plan.options, nullptr);
    case Collective::allgather:
        return shmemx_allgather_ex(team, call.dest, call.src, plan.count, stream, &plan.options, nullptr);
    case Collective::broadcast:
        return shmemx_broadcast_ex(team, call.dest, call.src, plan.count, plan.root, stream, &plan.options, nullptr);
    case Collective::reduce:
        return shmemx_reduce_ex(team, call.dest, call.src, plan.count, plan.dtype, plan.op, plan.root, stream,
                                &plan.options, nullptr);
    case Collective::alltoall:
        return shmemx_alltoall_ex(team, call.dest, call.src, plan.count, stream, &plan.options, nullptr);
    case Collective::messages:
        return enqueue_messages(call);
    default:
        return shmemx_alltoallv_ex(team, call.dest, plan.dest_bytes() / plan.elem_bytes, array(3), array(4), call.src,
                                   array(0), plan.send_offsets ? array(1) : nullptr, plan.elem_bytes, stream,
                                   plan.dest_offsets ? array(2) : nullptr, &plan.options, nullptr);
    }
}

} // namespace

size_t count_together(const std::vector<Placed> &burst, size_t first) {
    size_t end = first + 1;
    while (end < burst.size() && burst[first].plan.grouped && burst[end].plan.grouped &&
           burst[end].plan.team == burst[first].plan.team)
        end++;
    return end - first;
}

int enqueue(const Placed *calls, size_t count) {
    if (!calls->plan.grouped)
        return enqueue_one(*calls);
    constexpr shmemx_call_kind_t kinds[] = {SHMEMX_CALL_ALLREDUCE, SHMEMX_CALL_REDUCE_SCATTER, SHMEMX_CALL_ALLGATHER,
                                            SHMEMX_CALL_BROADCAST, SHMEMX_CALL_REDUCE,         SHMEMX_CALL_ALLTOALL};
    std::vector<shmemx_call_t> group;
    for (const Placed *call = calls; call < calls + count; call++) {
        const Plan &plan = call->plan;
        group.push_back({kinds[static_cast<int>(plan.collective)], call->dest, call->src, plan.count,
                         plan.reduces() ? plan.dtype : SHMEMX_UINT8, plan.op, plan.root,
                         plan.options.accumulate ? &plan.options : nullptr});
    }
    return shmemx_group(calls->plan.team->handle, group.data(), count, stream);
}

} // namespace test::stress
