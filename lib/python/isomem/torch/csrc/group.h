// What PyTorch asks of a backend beside the operations: starting, splitting, ending, and running a batch.
#pragma once
#include "coalesced_work.h"
#include "gpu_queue.h"
#include "mailbox.h"
#include <ATen/record_function.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>

namespace isomem_torch {

using c10d::OpType;
using BackendPointer = c10::intrusive_ptr<c10d::Backend>;

// What a group is made of.
struct Members {
    StorePointer store;
    int rank, size;
    shmem_team_t main, host;
    std::string name;
    milliseconds timeout;
    std::vector<uint64_t> global_ranks; // none in the default group
};

class Group : public c10d::Backend {
  public:
    explicit Group(Members members)
        : Backend(members.rank, members.size), members_(std::move(members)),
          teams_(std::make_shared<Teams>(members_.main, members_.host, members_.name, members_.timeout)),
          mailbox_(std::make_shared<Mailbox>(teams_, rank_, size_)), gpu_(teams_, members_.store, rank_, size_) {
        teams_->add(teams_->main);
        teams_->add(teams_->host);
        init();
    }

    // PyTorch drops a group without a shutdown after an abort, and in its debugging mode.
    ~Group() override {
        if (!Py_IsInitialized() || getpid() != teams_->process)
            return;
        try {
            std::optional<py::gil_scoped_release> no_gil;
            if (PyGILState_Check())
                no_gil.emplace();
            close(false);
        } catch (const std::exception &error) {
            dprintf(STDERR_FILENO, "isomem: warning: %s was not released: %s\n", teams_->label.c_str(), error.what());
        }
    }

    shmem_team_t team() const { return teams_->main; }

    const std::string getBackendName() const override { return "isomem"; }
    bool supportsSplitting() const override { return true; }
    bool supportsCoalescing() const override { return true; }
    bool supportsShrinking() const override { return true; }
    void setSequenceNumberForGroup() override {}
    uint64_t getSequenceNumberForGroup() override { return collectives_; }
    void setTimeout(milliseconds timeout) override { teams_->set_timeout(timeout); }

    void eagerConnectSingleDevice(at::Device device) override {
        if (device.is_cuda())
            gpu_.attach_eagerly(device);
    }

    // A copy, since a split writes its own name and timeout into it.
    c10::intrusive_ptr<Options> getBackendOptions() override {
        auto options = c10::make_intrusive<Options>("isomem", teams_->timeout());
        options->group_name = members_.name;
        options->global_ranks_in_group = members_.global_ranks;
        return options;
    }

    c10d::ErrorType getError() override {
        const int code = teams_->code();
        if (code)
            teams_->note_told();
        return !code                          ? c10d::ErrorType::SUCCESS
               : code == SHMEMX_ERROR_TIMEOUT ? c10d::ErrorType::TIMEOUT
               : code == SHMEMX_ERROR_PEER    ? c10d::ErrorType::REMOTE_ERROR
                                              : c10d::ErrorType::COMM_ERROR;
    }

    // It releases nothing: that waits for kernels, which may be behind those of the group that is aborted next.
    void abort() override { teams_->abort(); }

    void shutdown() override { close(true); }

    bool supportsTensorAlloc(c10::DeviceIndex index) override {
        return index >= 0 && c10::impl::hasDeviceGuardImpl(c10::kCUDA);
    }

    Tensor allocateTensor(long size, at::TensorOptions options = {}) override {
        return call_package<Tensor>("allocate", size, at::empty({0}, options));
    }

    void startCoalescing() override {
        const bool was_open = is_coalescing();
        coalescer_ = std::thread::id();
        TORCH_CHECK(!was_open, "isomem: ", teams_->label, " is coalescing already");
        coalesced_.emplace(Coalesced{Batch(rank_, size_), c10::make_intrusive<CoalescedWork>(rank_)});
        coalescer_ = std::this_thread::get_id();
    }

    WorkPointer endCoalescing() override {
        TORCH_CHECK(is_coalescing(), "isomem: ", teams_->label, " is not coalescing");
        coalescer_ = std::thread::id();
        Coalesced all = std::move(*coalesced_);
        coalesced_.reset();
        if (all.batch.device)
            if (WorkPointer work = launch({"coalesced", OpType::COALESCED, all.is_async}, all.batch))
                all.work->parts.push_back(std::move(work));
        return all.work;
    }

  protected:
    struct Call {
        const char *name; // as in NCCL's records for the profiler
        OpType type;
        bool is_async;
        milliseconds timeout = c10d::kUnsetTimeout;
    };

    template <class CallOptions>
    WorkPointer submit(const char *name, OpType type, const CallOptions &options,
                       c10::function_ref<void(Batch &)> fill) {
        return submit({name, type, options.asyncOp, options.timeout}, fill);
    }

    WorkPointer submit(const Call &call, c10::function_ref<void(Batch &)> fill) {
        teams_->check_open();
        const PlainOperators plain;
        if (!is_coalescing()) {
            Batch batch(rank_, size_);
            fill(batch);
            return launch(call, batch);
        }
        try {
            fill(coalesced_->batch);
        } catch (...) {
            coalescer_ = std::thread::id(); // PyTorch will not end it, and later calls must not vanish into it
            throw;
        }
        coalesced_->is_async |= call.is_async;
        return coalesced_->work;
    }

    WorkPointer transfer(const Tensor &tensor, int peer, int tag, OpType type) {
        teams_->check_open();
        const bool sends = type == OpType::SEND;
        const Call call = {sends ? "send" : "recv", type, true};
        TORCH_CHECK_VALUE(type != OpType::RECVANYSOURCE || tensor.is_cpu(),
                          "isomem: a receive into a CUDA tensor must name its source");
        if (type != OpType::RECVANYSOURCE)
            Batch(rank_, size_).check_rank("peer", peer);
        if (tensor.is_cuda() && is_coalescing())
            return submit(call, [&](Batch &batch) { sends ? batch.send(tensor, peer) : batch.receive(tensor, peer); });
        const uint64_t number = ++messages_;
        const Record record = {call, number, at::TensorList(tensor), tensor.numel(), tensor.numel()};
        WorkPointer work = profiled(record, [&] {
            return tensor.is_cuda() ? gpu_.launch_message(tensor, peer, type, number)
                   : sends          ? mailbox_->send(tensor, peer, tag, number)
                                    : mailbox_->receive(tensor, peer, tag, number);
        });
        if (is_coalescing())
            coalesced_->work->parts.push_back(work);
        return work;
    }

    // Once the group has a GPU it meets there, behind the current stream, and so apart from a thread that saves a
    // checkpoint. Otherwise the host waits for that stream first.
    WorkPointer meet(const c10d::BarrierOptions &options) {
        teams_->check_open();
        if (const std::optional<c10::Device> device = gpu_.device()) {
            worker_->await_posted();
            Batch batch(rank_, size_);
            batch.all_reduce(at::empty({1}, at::TensorOptions(*device).dtype(at::kByte)), ReduceOp::MAX);
            WorkPointer work = launch({"barrier", OpType::BARRIER, options.asyncOp}, batch);
            if (!options.asyncOp || options.timeout.count() > 0)
                work->wait(std::max(options.timeout, kNoTimeout));
            return work;
        }
        const int gpu = options.device_ids.empty() ? GpuQueue::process_gpu.load() : int(options.device_ids[0]);
        if (gpu >= 0 && c10::impl::hasDeviceGuardImpl(c10::kCUDA))
            cuda().getStream(c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(gpu))).synchronize();
        return meet_on_host(options.asyncOp, options.timeout);
    }

    WorkPointer meet_on_host(bool is_async, milliseconds timeout) {
        teams_->check_open();
        Batch nothing(rank_, size_);
        return launch({"barrier", OpType::BARRIER, is_async, timeout}, nothing);
    }

    const Members members_;
    const std::shared_ptr<Teams> teams_;
    const std::shared_ptr<Worker> worker_ = std::make_shared<Worker>();
    const std::shared_ptr<Mailbox> mailbox_;
    GpuQueue gpu_;

  private:
    struct Coalesced {
        Batch batch;
        c10::intrusive_ptr<CoalescedWork> work;
        bool is_async = false;
    };

    struct Record {
        Call call;
        uint64_t number;
        at::TensorList tensors;
        int64_t elements_in, elements_out;
    };

    void close(bool may_wait_for_others) {
        if (teams_->overdue || teams_->code())
            teams_->stop();
        if (worker_->runs_in_this_thread() || !teams_->close()) // a signal's handler leaves the rest to the destructor
            return;
        worker_->await_idle();
        worker_->stop();
        mailbox_->close();
        gpu_.await_launches();
        teams_->destroy(may_wait_for_others);
    }

    bool is_coalescing() const { return coalescer_.load() == std::this_thread::get_id(); }

    // The profiler gets an event with the operation's name, and the record from which tools read sizes and groups.
    WorkPointer profiled(const Record &record, c10::function_ref<WorkPointer()> run) const {
        if (C10_LIKELY(!at::hasCallbacks()))
            return run();
        const Tensors tensors = record.tensors.vec();
        const auto [first, stride] = spacing_of_ranks();
        const bool is_message = c10d::isP2POp(record.call.type);
        RECORD_PARAM_COMMS_DATA(std::make_tuple(static_cast<int64_t>(record.number), is_message),
                                std::make_tuple(pg_uid_, pg_desc_), tensors, tensors, rank_, record.call.name,
                                record.elements_in, record.elements_out,
                                tensors.empty() ? at::kByte : tensors[0].scalar_type(), std::vector<int64_t>(),
                                std::vector<int64_t>(), first, stride, size_);
        {
            RECORD_USER_SCOPE(std::string("isomem:") + record.call.name);
            return run();
        }
    }

    // The first global rank and the step to the next, or -1 for both if there is no one step.
    std::pair<int, int> spacing_of_ranks() const {
        const std::vector<uint64_t> &ranks = members_.global_ranks;
        const int stride = ranks.size() > 1 ? int(ranks[1]) - int(ranks[0]) : 1;
        for (size_t index = 1; index < ranks.size(); index++)
            if (stride < 0 || int(ranks[index]) - int(ranks[index - 1]) != stride)
                return {-1, -1};
        return {ranks.empty() ? 0 : int(ranks[0]), stride};
    }

    WorkPointer launch(const Call &call, Batch &batch) {
        const uint64_t number = ++collectives_;
        return profiled({call, number, batch.outputs, batch.elements_in, batch.elements_out}, [&] {
            return batch.is_on_gpu() ? gpu_.launch(batch, call.type, number, call.is_async)
                                     : launch_on_host(call, number, batch);
        });
    }

    static int run_on_host(const Teams &teams, const Call &call, Batch &batch) {
        const auto run = [&] {
            return call.type == OpType::BARRIER ? shmem_team_sync(teams.host)
                                                : batch.launch(teams.host, SHMEMX_STREAM_HOST);
        };
        if (call.timeout.count() <= 0)
            return run();
        const auto limit = teams.limit_for_now(teams.host, call.timeout);
        return run();
    }

    WorkPointer launch_on_host(const Call &call, uint64_t number, Batch &batch) {
        auto work = c10::make_intrusive<HostWork>(teams_, rank_, call.type, number, batch.outputs);
        const auto run_here = [&] {
            const int code = teams_->call_interruptibly([&] { return run_on_host(*teams_, call, batch); });
            if (code)
                teams_->raise(teams_->error_of(teams_->host, code));
        };
        if (!call.is_async && worker_->try_here(run_here)) {
            work->end(nullptr);
            return work;
        }
        const auto run_there = [teams = teams_, call, kept = std::make_shared<Batch>(std::move(batch))] {
            return teams->error_of(teams->host, run_on_host(*teams, call, *kept));
        };
        worker_->post(run_there, work);
        if (!call.is_async)
            work->wait();
        return work;
    }

    std::atomic<uint64_t> collectives_ = 0, messages_ = 0;
    std::atomic<std::thread::id> coalescer_; // other threads' calls stay out of its batch
    std::optional<Coalesced> coalesced_;
};

} // namespace isomem_torch
