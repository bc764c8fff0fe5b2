// Messages between CPU tensors. As with gloo they match by tag, and a receive may take any rank's. The library's match
// in order, so each goes as two: a header and the bytes.
#pragma once
#include "host_work.h"

namespace isomem_torch {

class Mailbox : public std::enable_shared_from_this<Mailbox> {
  public:
    static constexpr int any_rank = -1;

    Mailbox(std::shared_ptr<Teams> teams, int rank, int size)
        : teams_(std::move(teams)), rank_(rank), size_(size), senders_(size), left_since_(size) {}

    // A long message waits for its receive, so each peer's go out in a thread of their own.
    WorkPointer send(const Tensor &tensor, int peer, int tag, uint64_t number) {
        const PlainOperators plain;
        const Tensor dense = Batch(rank_, size_).read(tensor);
        auto work = c10::make_intrusive<HostWork>(teams_, rank_, c10d::OpType::SEND, number, Tensors{tensor});
        const auto transfer = [teams = teams_, dense, peer, tag] {
            Header header = {tag, dense.nbytes()};
            const shmemx_message_t both[] = {{&header, sizeof header, peer},
                                             {const_cast<void *>(dense.const_data_ptr()), dense.nbytes(), peer}};
            shmemx_message_options_t options = SHMEMX_MESSAGE_OPTIONS_INITIALIZER;
            options.buffered = 1;
            const int code = shmemx_exchange_ex(teams->main, both, 2, nullptr, 0, SHMEMX_STREAM_HOST, &options);
            return teams->error_of(teams->main, code);
        };
        sender_for(peer).post(transfer, work);
        return work;
    }

    WorkPointer receive(const Tensor &tensor, int peer, int tag, uint64_t number) {
        const PlainOperators plain;
        const c10d::OpType type = peer == any_rank ? c10d::OpType::RECVANYSOURCE : c10d::OpType::RECV;
        auto work = c10::make_intrusive<HostWork>(teams_, rank_, type, number, Tensors{tensor});
        work->source = peer;
        Receive posted = {peer, tag, Batch(rank_, size_), {}, work};
        posted.dense = posted.batch.write(tensor);
        const std::lock_guard guard(lock_);
        if (!has_thread_)
            std::thread([self = shared_from_this()] { self->serve(); }).detach();
        has_thread_ = true;
        posted_.push_back(std::move(posted));
        changed_.notify_all();
        return work;
    }

    // Waits for the sends, and fails the receives that have no message yet.
    void close() {
        for (int peer = 0; peer < size_; peer++) {
            sender_for(peer).await_idle();
            sender_for(peer).stop();
        }
        std::unique_lock lock(lock_);
        is_closed_ = true;
        changed_.notify_all();
        changed_.wait(lock, [&] { return !is_in_library_; });
    }

  private:
    struct Header {
        int64_t tag;
        uint64_t bytes;
    };

    struct Receive {
        int peer, tag;
        Batch batch;
        Tensor dense;
        c10::intrusive_ptr<HostWork> work;
        std::exception_ptr failure = nullptr;

        bool takes(int sender, int64_t sent_tag) const {
            return (peer == any_rank || peer == sender) && tag == sent_tag;
        }
    };

    // One that came while this rank waited for another tag.
    struct Early {
        int peer;
        int64_t tag;
        std::vector<char> bytes;
    };

    using Receives = std::list<Receive>;

    Worker &sender_for(int peer) {
        const std::lock_guard guard(lock_);
        if (!senders_[peer])
            senders_[peer] = std::make_shared<Worker>();
        return *senders_[peer];
    }

    void check(int code) const {
        if (code)
            std::rethrow_exception(teams_->error_of(teams_->main, code));
    }

    void check_size(const Receive &receive, int peer, size_t bytes) const {
        if (bytes == receive.dense.nbytes())
            return;
        teams_->abort(SHMEMX_ERROR_MISMATCH, c10::str("rank ", peer, " sends ", bytes, " bytes with tag ", receive.tag,
                                                      " to rank ", rank_, ", which expects ", receive.dense.nbytes()));
        std::rethrow_exception(teams_->error());
    }

    void deliver(Receives::iterator receive, int peer) {
        receive->batch.finish(teams_->main, SHMEMX_STREAM_HOST);
        receive->work->source = peer;
        ended_.splice(ended_.end(), waiting_, receive);
    }

    void match_early(Receives::iterator receive) {
        const auto fits = [&](const Early &early) { return receive->takes(early.peer, early.tag); };
        const auto early = std::find_if(early_.begin(), early_.end(), fits);
        if (early == early_.end())
            return;
        check_size(*receive, early->peer, early->bytes.size());
        std::copy(early->bytes.begin(), early->bytes.end(), static_cast<char *>(receive->dense.mutable_data_ptr()));
        deliver(receive, early->peer);
        early_.erase(early);
    }

    void take_message(int peer) {
        Header header;
        check(shmemx_recv(teams_->main, &header, sizeof header, peer, SHMEMX_STREAM_HOST));
        const auto fits = [&](const Receive &receive) { return receive.takes(peer, header.tag); };
        const auto receive = std::find_if(waiting_.begin(), waiting_.end(), fits);
        if (receive == waiting_.end()) {
            Early &early = early_.emplace_back(Early{peer, header.tag, std::vector<char>(header.bytes)});
            return check(shmemx_recv(teams_->main, early.bytes.data(), header.bytes, peer, SHMEMX_STREAM_HOST));
        }
        check_size(*receive, peer, header.bytes);
        check(shmemx_recv(teams_->main, receive->dense.mutable_data_ptr(), header.bytes, peer, SHMEMX_STREAM_HOST));
        deliver(receive, peer);
    }

    // Word that a rank on another machine has left can overtake its last messages.
    bool is_gone(int peer) const {
        return left_since_[peer] && Clock::now() - *left_since_[peer] > std::chrono::seconds(1);
    }

    bool is_in_vain(const Receive &receive) const {
        if (receive.peer != any_rank)
            return is_gone(receive.peer);
        for (int peer = 0; peer < size_; peer++)
            if (peer != rank_ && !is_gone(peer))
                return false;
        return size_ > 1;
    }

    void fail_those(c10::function_ref<bool(const Receive &)> fails,
                    c10::function_ref<std::exception_ptr(const Receive &)> why) {
        for (auto next = waiting_.begin(); next != waiting_.end();) {
            const auto receive = next++;
            if (fails(*receive)) {
                receive->failure = why(*receive);
                ended_.splice(ended_.end(), waiting_, receive);
            }
        }
    }

    // Returns whether a message came.
    bool look_for_messages() {
        for (int turn = 0; turn < size_; turn++) {
            const int peer = (last_sender_ + 1 + turn) % size_; // so that no rank starves the others
            const auto wants = [&](const Receive &receive) { return receive.takes(peer, receive.tag); };
            shmemx_probe_t found = SHMEMX_PROBE_NOTHING;
            if (std::any_of(waiting_.begin(), waiting_.end(), wants))
                check(shmemx_probe(teams_->main, peer, &found));
            if (found == SHMEMX_PROBE_LEFT && !left_since_[peer])
                left_since_[peer] = Clock::now();
            if (found == SHMEMX_PROBE_MESSAGE) {
                take_message(last_sender_ = peer);
                return true;
            }
        }
        fail_those([&](const Receive &receive) { return is_in_vain(receive); },
                   [&](const Receive &receive) {
                       const std::string who =
                           receive.peer == any_rank ? "every other rank" : c10::str("rank ", receive.peer);
                       return std::make_exception_ptr(Failure(
                           SHMEMX_ERROR_PEER, c10::str(teams_->label, ": rank ", rank_, " waits for a message, but ",
                                                       who, " has left the group")));
                   });
        return false;
    }

    bool advance(Receives fresh, bool is_closed) {
        auto next = fresh.empty() ? waiting_.end() : fresh.begin();
        waiting_.splice(waiting_.end(), fresh);
        try {
            if (teams_->code())
                std::rethrow_exception(teams_->error());
            if (is_closed)
                throw Failure(SHMEMX_ERROR_ABORTED,
                              teams_->label + ": it was destroyed before a receive had its message");
            while (next != waiting_.end())
                match_early(next++);
            return look_for_messages();
        } catch (...) {
            fail_those([](const Receive &) { return true; }, [](const Receive &) { return std::current_exception(); });
            return true;
        }
    }

    void serve() {
        pthread_setname_np(pthread_self(), "isomem-mailbox");
        std::unique_lock lock(lock_);
        for (auto quiet_since = Clock::now(); !is_closed_ || !posted_.empty() || !waiting_.empty();) {
            if (posted_.empty() && waiting_.empty()) {
                changed_.wait(lock);
                continue;
            }
            const bool is_closed = is_closed_, has_news = !posted_.empty();
            Receives fresh = std::exchange(posted_, {});
            is_in_library_ = !is_closed;
            lock.unlock();
            {
                const Activity activity;
                if (advance(std::move(fresh), is_closed) || has_news)
                    quiet_since = Clock::now();
                leave_library();
                for (; !ended_.empty(); ended_.pop_front())
                    ended_.front().work->end(ended_.front().failure);
            }
            rest_since(quiet_since);
            lock.lock();
        }
    }

    void leave_library() {
        const std::lock_guard guard(lock_);
        is_in_library_ = false;
        changed_.notify_all();
    }

    const std::shared_ptr<Teams> teams_;
    const int rank_, size_;

    std::mutex lock_;
    std::condition_variable changed_;
    std::vector<std::shared_ptr<Worker>> senders_;
    Receives posted_;
    bool has_thread_ = false, is_closed_ = false, is_in_library_ = false;

    // The receiving thread's own.
    Receives waiting_, ended_;
    std::list<Early> early_;
    std::vector<std::optional<Clock::time_point>> left_since_;
    int last_sender_ = 0;
};

} // namespace isomem_torch
