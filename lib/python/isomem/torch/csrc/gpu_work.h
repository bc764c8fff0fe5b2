// Operations on CUDA tensors that run in a stream beside the program's. All goes through c10's interfaces for any
// device, so this needs no CUDA header.
#pragma once
#include "host_work.h"
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

namespace isomem_torch {

inline const c10::impl::DeviceGuardImplInterface &cuda() { return *c10::impl::getDeviceGuardImpl(c10::kCUDA); }

inline cudaStream_t handle_of(c10::Stream stream) { return static_cast<cudaStream_t>(stream.native_handle()); }

class SideStream {
  public:
    const c10::Stream stream;
    cudaStream_t handle;
    std::atomic<uint64_t> launches = 0;

    // With priority, since a collective that waits for an SM holds up the other ranks.
    explicit SideStream(c10::Device device)
        : stream(cuda().getStreamFromGlobalPool(device, true)), handle(handle_of(stream)) {}

    void follow(c10::Stream leader) {
        start_.record(leader);
        start_.block(stream);
    }

    // Making an event costs the host more than recording one.
    c10::Event record() {
        c10::Event event(c10::kCUDA);
        if (const std::lock_guard guard(lock_); !spare_.empty()) {
            event = std::move(spare_.back());
            spare_.pop_back();
        }
        event.record(stream);
        return event;
    }

    void take_back(c10::Event event) {
        const std::lock_guard guard(lock_);
        spare_.push_back(std::move(event));
    }

  private:
    c10::Event start_{c10::kCUDA};
    std::mutex lock_;
    std::vector<c10::Event> spare_;
};

// Polls, so that a signal's handler can run. Returns false once a limit that is not 0 has passed.
inline bool await_event(Teams &teams, const c10::Event &event, milliseconds limit) {
    const Teams::Wait wait(teams);
    for (const auto start = Clock::now(); !event.query() && !teams.code(); rest_since(start)) {
        if (limit.count() > 0 && Clock::now() - start > limit)
            return false;
        try {
            run_signal_handlers();
        } catch (...) {
            teams.abort(SHMEMX_ERROR_ABORTED, "a signal has interrupted a wait");
            throw;
        }
    }
    return true;
}

class GpuWork final : public c10d::Work {
  public:
    // The batch has just gone to the side stream, behind what was in `origin`.
    GpuWork(std::shared_ptr<Teams> teams, int rank, c10d::OpType type, uint64_t number, Batch &batch,
            std::shared_ptr<SideStream> side, c10::Stream origin, bool blocks_host)
        : Work(rank, type), teams_(std::move(teams)), side_(std::move(side)), origin_(origin), number_(number),
          launch_(++side_->launches), blocks_host_(blocks_host), end_(side_->record()),
          outputs_(std::move(batch.outputs)), others_(std::move(batch.others)) {}

    // Telling the allocator of every tensor would cost each call, and delay the reuse of its memory. It is needed only
    // if the stream that made the call never waited for it.
    ~GpuWork() override {
        try {
            for (const Tensors *tensors : {&outputs_, &others_})
                for (const Tensor &tensor : *tensors)
                    if (!is_joined_ && tensor.is_cuda() && tensor.has_storage())
                        cuda().recordDataPtrOnStream(tensor.storage().data_ptr(), side_->stream);
        } catch (const c10::Error &) { // some allocators refuse memory that is not theirs
        }
        side_->take_back(std::move(end_));
    }

    void synchronize() override {
        const c10::Stream current = cuda().getStream(origin_.device());
        end_.block(current);
        Tensors released;
        if (const std::lock_guard guard(mutex_); current == origin_) {
            is_joined_ = true;
            released.swap(others_);
        }
    }

    void blockCurrentStream() override { synchronize(); }

    // A kernel cannot be left to wait on, since its stream is needed. So a timeout aborts the group, as with NCCL.
    bool wait(milliseconds timeout = kNoTimeout) override {
        synchronize();
        if ((blocks_host_ || timeout.count() > 0) && !await_event(*teams_, end_, timeout))
            teams_->abort(SHMEMX_ERROR_TIMEOUT, c10::str("rank ", rank_, " timed out after ", seconds_of(timeout),
                                                         " s in a wait for ", c10d::opTypeToString(opType_)));
        teams_->check();
        return true;
    }

    // It is complete at once, and its callbacks and waits follow an event.
    FuturePointer getFuture() override {
        const std::lock_guard guard(mutex_);
        if (future_)
            return future_;
        future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::vector{origin_.device()});
        if (const std::exception_ptr failure = exception()) {
            future_->setError(failure);
            return future_;
        }
        const bool is_last = side_->launches == launch_;
        const c10::Stream stream = is_last ? side_->stream : cuda().getStreamFromGlobalPool(origin_.device());
        if (!is_last)
            end_.block(stream);
        const c10::StreamGuard in_stream(stream);
        future_->markCompleted(c10::IValue(outputs_));
        return future_;
    }

    bool isCompleted() override { return teams_->code() || end_.query(); }
    bool isSuccess() const override { return !exception(); }

    std::exception_ptr exception() const override {
        if (teams_->code())
            teams_->note_told();
        return teams_->error();
    }

    Tensors result() override { return outputs_; }
    uint64_t getSequencenumber() const override { return number_; }
    void abort() override { teams_->abort(); }

  private:
    const std::shared_ptr<Teams> teams_;
    const std::shared_ptr<SideStream> side_;
    const c10::Stream origin_;
    const uint64_t number_, launch_;
    const bool blocks_host_;
    c10::Event end_;
    Tensors outputs_, others_;
    bool is_joined_ = false;
    FuturePointer future_;
};

} // namespace isomem_torch
