// The c10d backend: PyTorch's operations, and the ways to make one group of another.
#pragma once
#include "group.h"

namespace isomem_torch {

class Backend final : public Group {
  public:
    using Group::Group;
    using Lists = std::vector<Tensors>;

    // All ranks of the new group call it, and no other.
    static c10::intrusive_ptr<Backend> join(const StorePointer &store, int rank, int size, const std::string &name,
                                            milliseconds timeout, std::vector<uint64_t> global_ranks) {
        const auto [main, host] =
            call_package<std::pair<int, int>>("join", store, rank, size, seconds_of(Teams::to_start(timeout)));
        return c10::make_intrusive<Backend>(
            Members{store, rank, size, main, host, name, timeout, std::move(global_ranks)});
    }

    WorkPointer allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override {
        return submit("allreduce", OpType::ALLREDUCE, options,
                      [&](Batch &batch) { batch.all_reduce(only(tensors), options.reduceOp); });
    }

    WorkPointer allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) override {
        return allreduce(tensors, options);
    }

    WorkPointer allreduce_coalesced(Tensors &tensors, const c10d::AllreduceCoalescedOptions &options) override {
        return submit("allreduce_coalesced", OpType::ALLREDUCE_COALESCED, options, [&](Batch &batch) {
            for (const Tensor &tensor : tensors)
                batch.all_reduce(tensor, options.reduceOp);
        });
    }

    WorkPointer reduce(Tensors &tensors, const c10d::ReduceOptions &options) override {
        return submit("reduce", OpType::REDUCE, options,
                      [&](Batch &batch) { batch.reduce(only(tensors), options.reduceOp, options.rootRank); });
    }

    WorkPointer broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override {
        return submit("broadcast", OpType::BROADCAST, options,
                      [&](Batch &batch) { batch.broadcast(only(tensors), options.rootRank); });
    }

    WorkPointer allgather(Lists &outputs, Tensors &inputs, const c10d::AllgatherOptions &options) override {
        return submit("all_gather", OpType::ALLGATHER, options,
                      [&](Batch &batch) { batch.all_gather(only(outputs), only(inputs)); });
    }

    WorkPointer _allgather_base(Tensor &output, Tensor &input, const c10d::AllgatherOptions &options) override {
        return submit("_allgather_base", OpType::_ALLGATHER_BASE, options,
                      [&](Batch &batch) { batch.all_gather(output, input); });
    }

    // outputs[rank][index] gets that rank's inputs[index].
    WorkPointer allgather_coalesced(Lists &outputs, Tensors &inputs, const c10d::AllgatherOptions &options) override {
        return submit("allgather_coalesced", OpType::ALLGATHER_COALESCED, options, [&](Batch &batch) {
            for (const Tensors &of_rank : outputs)
                check_pairs(of_rank, inputs);
            for (size_t index = 0; index < inputs.size(); index++) {
                Tensors parts;
                for (const Tensors &of_rank : outputs)
                    parts.push_back(of_rank[index]);
                batch.all_gather(parts, inputs[index]);
            }
        });
    }

    WorkPointer allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                const c10d::AllgatherOptions &options) override {
        return submit("allgather_into_tensor_coalesced", OpType::COALESCED, options, [&](Batch &batch) {
            check_pairs(outputs, inputs);
            for (size_t index = 0; index < inputs.size(); index++)
                batch.all_gather(outputs[index], inputs[index]);
        });
    }

    WorkPointer reduce_scatter(Tensors &outputs, Lists &inputs, const c10d::ReduceScatterOptions &options) override {
        return submit("reduce_scatter", OpType::REDUCE_SCATTER, options,
                      [&](Batch &batch) { batch.reduce_scatter(only(outputs), only(inputs), options.reduceOp); });
    }

    WorkPointer _reduce_scatter_base(Tensor &output, Tensor &input,
                                     const c10d::ReduceScatterOptions &options) override {
        return submit("_reduce_scatter_base", OpType::_REDUCE_SCATTER_BASE, options,
                      [&](Batch &batch) { batch.reduce_scatter(output, input, options.reduceOp); });
    }

    WorkPointer reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                                const c10d::ReduceScatterOptions &options) override {
        return submit("reduce_scatter_tensor_coalesced", OpType::COALESCED, options, [&](Batch &batch) {
            check_pairs(outputs, inputs);
            for (size_t index = 0; index < inputs.size(); index++)
                batch.reduce_scatter(outputs[index], inputs[index], options.reduceOp);
        });
    }

    WorkPointer alltoall_base(Tensor &output, Tensor &input, std::vector<int64_t> &output_rows,
                              std::vector<int64_t> &input_rows, const c10d::AllToAllOptions &options) override {
        return submit("all_to_allv", OpType::ALLTOALL_BASE, options,
                      [&](Batch &batch) { batch.all_to_all(output, input, output_rows, input_rows); });
    }

    WorkPointer alltoall(Tensors &outputs, Tensors &inputs, const c10d::AllToAllOptions &options) override {
        return submit("all_to_all", OpType::ALLTOALL, options,
                      [&](Batch &batch) { batch.all_to_all(outputs, inputs); });
    }

    WorkPointer gather(Lists &outputs, Tensors &inputs, const c10d::GatherOptions &options) override {
        return submit("gather", OpType::GATHER, options,
                      [&](Batch &batch) { batch.gather(of_root(outputs), only(inputs), options.rootRank); });
    }

    // It overrides the method that later versions of PyTorch have.
    WorkPointer gather_single(Tensor &output, Tensor &input, const c10d::GatherOptions &options) {
        return submit("gather", OpType::GATHER, options,
                      [&](Batch &batch) { batch.gather_into(output, input, options.rootRank); });
    }

    WorkPointer scatter(Tensors &outputs, Lists &inputs, const c10d::ScatterOptions &options) override {
        return submit("scatter", OpType::SCATTER, options,
                      [&](Batch &batch) { batch.scatter(only(outputs), of_root(inputs), options.rootRank); });
    }

    WorkPointer send(Tensors &tensors, int peer, int tag) override {
        return transfer(only(tensors), peer, tag, OpType::SEND);
    }

    WorkPointer recv(Tensors &tensors, int peer, int tag) override {
        return transfer(only(tensors), peer, tag, OpType::RECV);
    }

    WorkPointer recvAnysource(Tensors &tensors, int tag) override {
        return transfer(only(tensors), Mailbox::any_rank, tag, OpType::RECVANYSOURCE);
    }

    WorkPointer barrier(const c10d::BarrierOptions &options) override { return meet(options); }

    // A timeout always names every rank that is missing, and on every rank.
    void monitoredBarrier(const c10d::BarrierOptions &options, bool) override { meet_on_host(false, options.timeout); }

    // Some versions of PyTorch ask once for each device, and keep one answer.
    BackendPointer split(const StorePointer &store, const std::vector<int> &ranks,
                         const c10::intrusive_ptr<Options> &options) override {
        const auto place = std::find(ranks.begin(), ranks.end(), rank_);
        if (place == ranks.end())
            return nullptr;
        if (auto last = last_split_.lock(); last && last_store_ == store)
            return BackendPointer::reclaim_copy(last.get());
        // The given store is named after the group, and ranks that are in unequal numbers of groups name it
        // differently.
        const std::string prefix = c10::str("split-", splits_[ranks]++, "-of-", ranks);
        auto made = join(c10::make_intrusive<c10d::PrefixStore>(prefix, members_.store), int(place - ranks.begin()),
                         int(ranks.size()), options->group_name, options->timeout, global_ranks_of(ranks));
        last_split_ = made->self_;
        last_store_ = store;
        return attached_as_this(made);
    }

    BackendPointer merge(const StorePointer &store, const c10::intrusive_ptr<Options> &options, const int &rank,
                         const int &size) override {
        return attached_as_this(join(store, rank, size, options->group_name, options->timeout, {}));
    }

    BackendPointer shrink(const std::vector<int64_t> &excluded, int flags,
                          const c10::intrusive_ptr<Options> &options) override {
        constexpr int shrink_abort = 1;
        if (flags & shrink_abort || teams_->code())
            teams_->abort();
        worker_->await_idle();
        std::vector<int> rest;
        for (int rank = 0; rank < size_; rank++)
            if (std::find(excluded.begin(), excluded.end(), rank) == excluded.end())
                rest.push_back(rank);
        const auto [main, host] = call_package<std::pair<int, int>>("shrink", teams_->main, teams_->host, excluded);
        const std::string name = c10::str(members_.name, ":without:", excluded);
        return attached_as_this(c10::make_intrusive<Backend>(Members{
            c10::make_intrusive<c10d::PrefixStore>(name, members_.store), shmem_team_my_pe(main), int(rest.size()),
            main, host, name, options ? options->timeout : teams_->timeout(), global_ranks_of(rest)}));
    }

  private:
    template <class Item>
    static const Item &only(const std::vector<Item> &items) {
        TORCH_CHECK_VALUE(items.size() == 1, "isomem: a call has ", items.size(),
                          " tensors or lists on one rank, allowed 1");
        return items[0];
    }

    static at::TensorList of_root(const Lists &lists) { return lists.empty() ? at::TensorList() : only(lists); }

    static void check_pairs(const Tensors &outputs, const Tensors &inputs) {
        TORCH_CHECK_VALUE(outputs.size() == inputs.size(), "isomem: a coalesced call has ", outputs.size(),
                          " outputs for ", inputs.size(), " inputs");
    }

    std::vector<uint64_t> global_ranks_of(const std::vector<int> &ranks) const {
        std::vector<uint64_t> found;
        for (const int rank : ranks)
            found.push_back(members_.global_ranks.empty() ? rank : members_.global_ranks.at(rank));
        return found;
    }

    BackendPointer attached_as_this(const c10::intrusive_ptr<Backend> &made) const {
        if (gpu_.is_eager())
            made->gpu_.attach_eagerly(*gpu_.device());
        return made;
    }

    // A weak intrusive pointer would keep the other's destructor from running.
    const std::shared_ptr<Backend> self_{this, [](Backend *) {}};
    std::weak_ptr<Backend> last_split_;
    StorePointer last_store_;
    std::map<std::vector<int>, int> splits_; // how many so far, by their ranks
};

} // namespace isomem_torch
