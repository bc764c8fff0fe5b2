// Operations on CPU tensors, and the threads that run those which the program does not wait for.
#pragma once
#include "batch.h"
#include "teams.h"
#include <torch/csrc/distributed/c10d/Work.hpp>

#include <condition_variable>
#include <deque>

namespace isomem_torch {

using WorkPointer = c10::intrusive_ptr<c10d::Work>;
using FuturePointer = c10::intrusive_ptr<c10::ivalue::Future>;

class HostWork final : public c10d::Work {
  public:
    std::atomic<int> source = -1; // of a receive

    HostWork(std::shared_ptr<Teams> teams, int rank, c10d::OpType type, uint64_t number, Tensors outputs)
        : Work(rank, type), teams_(std::move(teams)), number_(number), outputs_(std::move(outputs)) {}

    // Runs the future's callbacks too.
    void end(const std::exception_ptr &exception) {
        std::unique_lock lock(mutex_);
        completed_ = true;
        exception_ = exception;
        teams_->overdue -= is_given_up_;
        const FuturePointer future = future_;
        lock.unlock();
        cv_.notify_all();
        if (future)
            settle(*future);
    }

    // The library's own waits have the group's timeout, but a receive waits in the mailbox. That one counts from
    // here, so a program may post a receive long before its message.
    bool wait(milliseconds timeout = kNoTimeout) override {
        const bool has_own_limit = timeout.count() > 0;
        const milliseconds limit = has_own_limit ? timeout : is_receive() ? teams_->timeout() : kNoTimeout;
        const auto unless_it_ends = c10::make_scope_exit([&] { give_up(); }); // a signal's handler may throw too
        if (!isCompleted() && !ends_within(limit)) {
            const std::string what =
                c10::str("rank ", rank_, " timed out after ", seconds_of(limit), " s in a wait for ",
                         c10d::opTypeToString(opType_),
                         opType_ == c10d::OpType::RECV ? c10::str(" from rank ", source.load()) : "");
            if (!has_own_limit)
                teams_->abort(SHMEMX_ERROR_TIMEOUT, what);
            throw Failure(SHMEMX_ERROR_TIMEOUT, teams_->label + ": " + what);
        }
        if (const std::exception_ptr failure = exception())
            teams_->raise(failure);
        return true;
    }

    FuturePointer getFuture() override {
        std::unique_lock lock(mutex_);
        if (!future_) {
            future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
            if (completed_)
                settle(*future_);
        }
        return future_;
    }

    Tensors result() override { return outputs_; }
    int sourceRank() const override { return source; }
    uint64_t getSequencenumber() const override { return number_; }
    void abort() override { teams_->abort(); }

  private:
    bool is_receive() const { return opType_ == c10d::OpType::RECV || opType_ == c10d::OpType::RECVANYSOURCE; }

    void give_up() {
        const std::lock_guard guard(mutex_);
        if (!completed_ && !is_receive() && !std::exchange(is_given_up_, true))
            teams_->overdue++;
    }

    void settle(c10::ivalue::Future &future) {
        exception_ ? future.setError(exception_) : future.markCompleted(c10::IValue(outputs_));
    }

    // In short steps, so that time in which the job is stopped does not count.
    bool ends_within(milliseconds limit) {
        const Teams::Wait wait(*teams_, !is_receive());
        for (milliseconds waited(0); !limit.count() || waited < limit; run_signal_handlers()) {
            const milliseconds step = limit.count() ? std::min(limit - waited, milliseconds(50)) : milliseconds(50);
            std::unique_lock lock(mutex_);
            if (cv_.wait_for(lock, step, [&] { return completed_; }))
                return true;
            waited += step;
        }
        return isCompleted();
    }

    const std::shared_ptr<Teams> teams_;
    const uint64_t number_;
    const Tensors outputs_;
    FuturePointer future_;
    bool is_given_up_ = false;
};

// Counts the threads that have work in hand. One that drops a tensor while the interpreter ends would crash it.
class Activity {
  public:
    Activity() { count++; }
    Activity(const Activity &) = delete;
    ~Activity() { count--; }

    static void await_none() {
        for (const auto start = Clock::now(); count && Clock::now() - start < std::chrono::seconds(1);)
            rest_since(start);
    }

  private:
    static inline std::atomic<int> count = 0;
};

// Runs tasks one at a time, in order. Its thread starts with the first that is posted, and is never joined: the last
// reference to a group may go anywhere, in that thread too.
class Worker : public std::enable_shared_from_this<Worker> {
  public:
    using Run = std::function<std::exception_ptr()>;

    void post(Run run, c10::intrusive_ptr<HostWork> work) {
        std::unique_lock lock(lock_);
        refuse_reentry();
        if (thread_ == std::thread::id()) {
            std::thread thread([self = shared_from_this()] { self->serve(); });
            thread_ = thread.get_id();
            thread.detach();
        }
        queue_.push_back({std::move(run), std::move(work)});
        posted_.notify_all();
        // A future's callback has made the call, and may wait for it.
        while (thread_ == std::this_thread::get_id() && !queue_.empty())
            run_next(lock);
    }

    // Spares the two changes of thread, if nothing is ahead of the task. Returns whether it ran.
    bool try_here(c10::function_ref<void()> run) {
        std::unique_lock lock(lock_);
        refuse_reentry();
        if (!is_idle())
            return false;
        take_turn(lock, run);
        return true;
    }

    void await_idle() {
        std::unique_lock lock(lock_);
        refuse_reentry();
        while (thread_ == std::this_thread::get_id() && !queue_.empty())
            run_next(lock);
        turn_ended_.wait(lock, [&] { return is_idle(); });
    }

    // Leaves out a task that another thread runs by itself.
    void await_posted() {
        std::unique_lock lock(lock_);
        const auto is_over = [&] { return queue_.empty() && (thread_ == std::thread::id() || runner_ != thread_); };
        if (thread_ != std::this_thread::get_id())
            turn_ended_.wait(lock, is_over);
    }

    bool runs_in_this_thread() {
        const std::lock_guard guard(lock_);
        return runner_ == std::this_thread::get_id();
    }

    void stop() {
        const std::lock_guard guard(lock_);
        stops_ = true;
        posted_.notify_all();
    }

  private:
    struct Task {
        Run run;
        c10::intrusive_ptr<HostWork> work;
    };

    bool is_idle() const { return queue_.empty() && runner_ == std::thread::id(); }

    void refuse_reentry() const {
        TORCH_CHECK(runner_ != std::this_thread::get_id(),
                    "isomem: a signal's handler has called a process group during a call of that group");
    }

    void take_turn(std::unique_lock<std::mutex> &lock, c10::function_ref<void()> run) {
        runner_ = std::this_thread::get_id();
        lock.unlock();
        const auto end_turn = c10::make_scope_exit([&] {
            const std::lock_guard guard(lock_);
            runner_ = {};
            turn_ended_.notify_all();
        });
        run();
    }

    void run_next(std::unique_lock<std::mutex> &lock) {
        turn_ended_.wait(lock, [&] { return runner_ == std::thread::id(); });
        {
            const Activity activity;
            const Task task = std::move(queue_.front());
            queue_.pop_front();
            std::exception_ptr failure;
            take_turn(lock, [&] {
                try {
                    failure = task.run();
                } catch (...) {
                    failure = std::current_exception();
                }
            });
            task.work->end(failure);
        }
        lock.lock();
    }

    void serve() {
        pthread_setname_np(pthread_self(), "isomem-torch");
        std::unique_lock lock(lock_);
        while (!stops_ || !queue_.empty())
            queue_.empty() ? posted_.wait(lock) : run_next(lock);
    }

    std::mutex lock_;
    std::condition_variable posted_, turn_ended_;
    std::deque<Task> queue_;
    std::thread::id thread_, runner_;
    bool stops_ = false;
};

} // namespace isomem_torch
