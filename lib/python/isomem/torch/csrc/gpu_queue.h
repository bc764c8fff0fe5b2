// Sends a group's batches to the GPU: which team, and which stream.
#pragma once
#include "gpu_work.h"
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

namespace isomem_torch {

using StorePointer = c10::intrusive_ptr<c10d::Store>;

class GpuQueue {
  public:
    // The GPU of this process, once any group has attached it.
    static inline std::atomic<int> process_gpu = -1;

    GpuQueue(std::shared_ptr<Teams> teams, StorePointer store, int rank, int size)
        : teams_(std::move(teams)), store_(std::move(store)), rank_(rank), size_(size) {}

    std::optional<c10::Device> device() const {
        return gpu_ < 0 ? std::nullopt : std::optional(c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(gpu_)));
    }

    // Whether the GPU was attached as the group was made.
    bool is_eager() const { return is_eager_; }

    void attach_eagerly(c10::Device device) {
        const std::lock_guard guard(turn_);
        const auto limit = teams_->limit_for_now(teams_->main, Teams::to_start(teams_->timeout()));
        attach(device);
        is_eager_ = true;
    }

    // One that is not asynchronous goes straight to the current stream, and has no work.
    WorkPointer launch(Batch &batch, c10d::OpType type, uint64_t number, bool is_async) {
        std::unique_lock lock(turn_);
        attach(*batch.device);
        const bool blocks_host = waits_block_ || type == c10d::OpType::BARRIER;
        if (is_async || blocks_host) {
            WorkPointer work = launch_aside(batch, teams_->main, type, number, side_, blocks_host);
            lock.unlock();
            if (!is_async && type != c10d::OpType::BARRIER)
                work->wait();
            return work;
        }
        check(teams_->main, batch.launch(teams_->main, handle_of(cuda().getStream(*batch.device))));
        return nullptr;
    }

    // Attaching takes every rank, and a message only two. So unless that was done at the start, the two make a team
    // of their own. Each direction has its stream, since a receive may wait for long.
    WorkPointer launch_message(const Tensor &tensor, int peer, c10d::OpType type, uint64_t number) {
        const std::lock_guard guard(turn_);
        const bool sends = type == c10d::OpType::SEND;
        const int pe = is_eager_ ? peer : peer > rank_;
        Batch batch(rank_, size_);
        {
            const PlainOperators plain;
            sends ? batch.send(tensor, pe) : batch.receive(tensor, pe);
        }
        if (is_eager_)
            attach(tensor.device());
        Peer &route = peers_[peer];
        const shmem_team_t team = is_eager_ ? teams_->main : pair_with(peer, route, tensor.device());
        return launch_aside(batch, team, type, number, route.streams[sends], waits_block_);
    }

    // Waits for a launch that another thread has begun.
    void await_launches() { const std::lock_guard guard(turn_); }

  private:
    struct Peer {
        shmem_team_t pair = SHMEM_TEAM_INVALID;
        bool is_attached = false;
        std::shared_ptr<SideStream> streams[2];
    };

    void check(shmem_team_t team, int code) {
        if (C10_UNLIKELY(code))
            teams_->raise(teams_->error_of(team, code));
    }

    static void check_device(c10::Device device) {
        const int gpu = process_gpu;
        TORCH_CHECK_VALUE(gpu < 0 || device.index() == gpu, "isomem: a tensor is on ", device,
                          ", but this process uses cuda:", gpu);
    }

    // Every rank of the team takes part.
    void attach_to(shmem_team_t team, c10::Device device) {
        const Teams::Wait wait(*teams_);
        try {
            call_package("attach", team, static_cast<int>(device.index()));
        } catch (...) {
            if (teams_->code())
                teams_->raise(teams_->error());
            throw;
        }
        process_gpu = device.index();
        waits_block_ = call_package<bool>("waits_block");
        teams_->note_gpu(call_package<bool>("errors_end_process"));
    }

    void attach(c10::Device device) {
        teams_->check_open();
        check_device(device);
        if (C10_UNLIKELY(gpu_ < 0)) {
            attach_to(teams_->main, device);
            gpu_ = device.index();
        }
    }

    shmem_team_t pair_with(int peer, Peer &route, c10::Device device) {
        teams_->check_open();
        check_device(device);
        if (route.pair == SHMEM_TEAM_INVALID) {
            const int low = std::min(rank_, peer), high = std::max(rank_, peer);
            const StorePointer store =
                c10::make_intrusive<c10d::PrefixStore>(c10::str("pair-", low, "-", high), store_);
            route.pair = call_package<shmem_team_t>("join_pair", store, rank_, peer, seconds_of(teams_->timeout()));
            teams_->add(route.pair, c10::str(", whose ranks ", low, " and ", high, " are PEs 0 and 1 here"));
        }
        if (!route.is_attached)
            attach_to(route.pair, device);
        route.is_attached = true;
        return route.pair;
    }

    WorkPointer launch_aside(Batch &batch, shmem_team_t team, c10d::OpType type, uint64_t number,
                             std::shared_ptr<SideStream> &side, bool blocks_host) {
        if (!side)
            side = std::make_shared<SideStream>(*batch.device);
        const c10::Stream origin = cuda().getStream(*batch.device);
        side->follow(origin);
        int code = SHMEMX_SUCCESS;
        {
            const c10::OptionalStreamGuard copies(batch.has_copies() ? std::optional(side->stream) : std::nullopt);
            code = batch.launch(team, side->handle);
        }
        const std::exception_ptr failure = teams_->error_of(team, code);
        auto work = c10::make_intrusive<GpuWork>(teams_, rank_, type, number, batch, side, origin, blocks_host);
        if (failure) {
            work->synchronize(); // or a capture that has taken the stream in could not end
            teams_->raise(failure);
        }
        return work;
    }

    const std::shared_ptr<Teams> teams_;
    const StorePointer store_;
    const int rank_, size_;
    std::mutex turn_;
    std::atomic<int> gpu_ = -1;
    bool is_eager_ = false, waits_block_ = false;
    std::shared_ptr<SideStream> side_;
    std::map<int, Peer> peers_;
};

} // namespace isomem_torch
