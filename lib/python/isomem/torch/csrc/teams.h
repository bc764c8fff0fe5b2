// The teams of one process group, and its first error. The library's handler brings each error here, so no thread
// needs to watch for one.
#pragma once
#include "package.h"
#include <c10/util/FunctionRef.h>
#include <c10/util/ScopeExit.h>

#include <atomic>
#include <map>
#include <mutex>

// From lib/team/embedding.h, which is not installed.
extern "C" void (*shmemx_internal_set_wait_poll(void (*poll)()))();
extern "C" bool shmemx_internal_team_has_failed_kernel(shmem_team_t team);

namespace isomem_torch {

struct Failure : c10::DistBackendError {
    Failure(int code, std::string message) : c10::DistBackendError(std::move(message)), code(code) {}
    int code;
};

class Teams : public std::enable_shared_from_this<Teams> {
  public:
    // CPU collectives have a team of their own, since a program may make them in one thread, as a checkpoint in the
    // background does, and CUDA ones in another. The main team has those, and the CPU's messages.
    const shmem_team_t main, host;
    const std::string label;
    const pid_t process = getpid(); // a forked child is no rank
    // Calls that the program waits for, or has given up waiting for. A shutdown must end those, and not wait too.
    std::atomic<int> overdue = 0;

    Teams(shmem_team_t main, shmem_team_t host, const std::string &group, milliseconds timeout)
        : main(main), host(host), label("process group " + group), timeout_(timeout) {}

    // Takes the team over. `note` goes after the label in its errors.
    void add(shmem_team_t team, const std::string &note = "") {
        {
            const std::lock_guard guard(registry().lock);
            registry().teams[team] = {shared_from_this(), note};
        }
        shmemx_team_set_error_handler(team, handle_error, nullptr);
        limit_waits(team, timeout());
    }

    milliseconds timeout() const { return timeout_; }

    void set_timeout(milliseconds timeout) {
        TORCH_CHECK_VALUE(timeout.count() >= 0, "isomem: the timeout is negative, allowed 0 for no limit, or more");
        timeout_ = timeout;
        for (const shmem_team_t team : handles())
            limit_waits(team, timeout);
    }

    static void limit_waits(shmem_team_t team, milliseconds timeout) {
        shmemx_team_set_timeout(team, seconds_of(timeout));
    }

    // Gives the team another timeout until the result is destroyed.
    auto limit_for_now(shmem_team_t team, milliseconds timeout) const {
        limit_waits(team, timeout);
        return c10::make_scope_exit([this, team] { limit_waits(team, timeout_); });
    }

    // Ranks come to a group's start at different times, and some may have had to compile.
    static milliseconds to_start(milliseconds timeout) {
        return timeout.count() ? std::max<milliseconds>(timeout, std::chrono::minutes(1)) : timeout;
    }

    // From now on a kernel may fail while no call is there to raise its error.
    void note_gpu(bool errors_end_process) {
        errors_end_process_ = errors_end_process;
        has_gpu_ = true;
    }

    int code() const { return code_; }

    std::exception_ptr error() const {
        return code_ ? std::make_exception_ptr(Failure(code_, message_)) : std::exception_ptr();
    }

    // For what a call on the team has just returned. A refused argument does not stick.
    std::exception_ptr error_of(shmem_team_t team, int code) {
        if (!code)
            return nullptr;
        const std::string message = label + ": " + shmemx_last_error();
        if (shmemx_team_status(team))
            fail(code, message);
        return code_ ? error() : std::make_exception_ptr(Failure(code, message));
    }

    void note_told() { told_ = true; }

    // Only a thread of the program may call it: the error then counts as told.
    [[noreturn]] void raise(const std::exception_ptr &exception) {
        if (code_) {
            note_told();
            shmemx_team_abort(host); // this rank will make no more calls, so the others must not wait for one
        }
        std::rethrow_exception(exception);
    }

    void check() {
        if (C10_UNLIKELY(code_))
            raise(error());
    }

    void check_open() {
        TORCH_CHECK_WITH(DistBackendError, !closed_, "isomem: ", label, " has been destroyed");
        check();
    }

    void abort(int code = SHMEMX_ERROR_ABORTED, const std::string &why = "it has been aborted") {
        note_told();
        fail(code, label + ": " + why);
        stop();
    }

    // Ends this rank's pending calls. An error that nobody has heard of stays untold.
    void stop() {
        fail(SHMEMX_ERROR_ABORTED, label + ": it was destroyed during a call");
        for (const shmem_team_t team : handles())
            shmemx_team_abort(team);
    }

    // Returns whether it was open.
    bool close() { return !closed_.exchange(true); }

    // Waits for this rank's kernels. Only a world that the group has started would wait for the other ranks.
    void destroy(bool may_wait_for_others) {
        for (const shmem_team_t team : handles()) {
            shmemx_team_synchronize(team);
            note_if_spoiled(team);
            call_package("release", team, code_ != 0, may_wait_for_others);
            const std::lock_guard guard(registry().lock);
            registry().teams.erase(team);
        }
    }

    // Spans a wait on the host, after which the caller raises any error of the group.
    class Wait {
      public:
        explicit Wait(Teams &teams, bool holds_up_shutdown = true) : teams_(teams), overdue_(holds_up_shutdown) {
            teams.waiters_++;
            teams.overdue += overdue_;
        }
        Wait(const Wait &) = delete;
        ~Wait() {
            teams_.waiters_--;
            teams_.overdue -= overdue_;
        }

      private:
        Teams &teams_;
        const int overdue_;
    };

    // Makes a call that waits in the library. If a signal's handler raises meanwhile, the group is aborted.
    int call_interruptibly(c10::function_ref<int()> call) {
        const Wait wait(*this);
        Interruption mine = {this, nullptr};
        const auto restore = c10::make_scope_exit([outer = std::exchange(current(), &mine)] { current() = outer; });
        const int code = call();
        if (mine.exception)
            std::rethrow_exception(mine.exception);
        return code;
    }

    static void install_hooks() {
        registry().earlier_poll = shmemx_internal_set_wait_poll(poll);
        pthread_atfork([] { registry().lock.lock(); }, [] { registry().lock.unlock(); },
                       [] { registry().lock.unlock(); });
        on_exit(fail_exit_if_untold, nullptr);
    }

  private:
    struct Entry {
        std::shared_ptr<Teams> teams;
        std::string note;
    };

    struct Registry {
        std::mutex lock; // never held during a call of the library, which may wait for the handler
        std::map<shmem_team_t, Entry> teams;
        std::vector<std::shared_ptr<Teams>> spoiled; // those whose kernels have left bad results
        void (*earlier_poll)() = nullptr;
    };

    struct Interruption {
        Teams *teams;
        std::exception_ptr exception;
    };

    // Never destroyed, since the library's threads outlive static objects.
    static Registry &registry() {
        static auto *const only = new Registry;
        return *only;
    }

    static Interruption *&current() {
        static thread_local Interruption *interruption;
        return interruption;
    }

    static void poll() {
        if (registry().earlier_poll)
            registry().earlier_poll();
        Interruption *const mine = std::exchange(current(), nullptr); // a handler may wait in the library too
        try {
            if (mine && !mine->exception)
                run_signal_handlers();
        } catch (...) {
            mine->exception = std::current_exception();
            mine->teams->abort(SHMEMX_ERROR_ABORTED, "a signal has interrupted a wait");
        }
        current() = mine;
    }

    std::vector<shmem_team_t> handles() const {
        std::vector<shmem_team_t> found;
        const std::lock_guard guard(registry().lock);
        for (const auto &[team, entry] : registry().teams)
            if (entry.teams.get() == this)
                found.push_back(team);
        return found;
    }

    void fail(int code, const std::string &message) {
        const std::lock_guard guard(failing_);
        if (!code_) {
            message_ = message;
            code_ = code;
        }
    }

    // The team's kernels hold their streams until this returns, and go on with bad results afterwards.
    static void handle_error(int code, shmem_team_t team, const char *message, void *) {
        const std::lock_guard guard(registry().lock);
        const auto found = registry().teams.find(team);
        if (found == registry().teams.end())
            return; // a split of the program's own, which has inherited the handler
        Teams &teams = *found->second.teams;
        teams.fail(code, teams.label + found->second.note + ": " + message);
        if (!teams.has_gpu_ || team == teams.host || teams.told_ || teams.waiters_)
            return;
        dprintf(STDERR_FILENO, "isomem: error: %s\n", teams.message_.c_str());
        if (teams.errors_end_process_) {
            std::this_thread::sleep_for(milliseconds(100)); // the launcher ends the others, who have yet to report
            _exit(EXIT_FAILURE);
        }
    }

    // A rank that was idle while the others failed has only good results, and may end well without hearing of it.
    void note_if_spoiled(shmem_team_t team) {
        if (told_ || process != getpid() || !shmemx_internal_team_has_failed_kernel(team))
            return;
        fail(SHMEMX_ERROR_ABORTED, label + ": a kernel has given up its call");
        const std::lock_guard guard(registry().lock);
        registry().spoiled.push_back(shared_from_this());
    }

    static void fail_exit_if_untold(int status, void *) {
        if (status)
            return;
        std::unique_lock lock(registry().lock);
        const std::map<shmem_team_t, Entry> live = registry().teams;
        lock.unlock();
        for (const auto &[team, entry] : live)
            entry.teams->note_if_spoiled(team);
        lock.lock();
        for (const std::shared_ptr<Teams> &teams : registry().spoiled) {
            if (!teams->told_ && teams->process == getpid()) {
                dprintf(STDERR_FILENO, "isomem: error: no call has raised this: %s\n", teams->message_.c_str());
                _exit(EXIT_FAILURE);
            }
        }
    }

    std::atomic<milliseconds> timeout_;
    std::atomic<int> code_ = 0, waiters_ = 0;
    std::atomic<bool> told_ = false, closed_ = false, has_gpu_ = false, errors_end_process_ = false;
    std::mutex failing_;
    std::string message_; // fixed once there is a code
};

} // namespace isomem_torch
