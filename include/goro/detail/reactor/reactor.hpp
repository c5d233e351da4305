// One P's way to the kernel: requests go in, completions come out, and its M sleeps here.
//
// Only the P's holder calls `submit`, `poll`, `wait` and `close`. Any thread may `notify`, post a
// cancellation, or ask `has_work`. Requests wait in a list until the next `poll`, so they reach the
// kernel in batches and there is always room for one more.
#pragma once

#include <goro/detail/os/unique_fd.hpp>
#include <goro/detail/reactor/request.hpp>

#include <sys/eventfd.h>

#include <array>
#include <cstring>

namespace goro::detail {

/// A FIFO of the requests that have yet to reach the kernel.
class request_queue {
 public:
  [[nodiscard]] bool empty() const noexcept { return first_ == nullptr; }

  void push(io_request& request) noexcept {
    request.pending = true;
    request.next_pending = nullptr;
    (first_ ? last_->next_pending : first_) = &request;
    last_ = &request;
  }

  io_request& pop() noexcept {
    first_->pending = false;
    return *std::exchange(first_, first_->next_pending);
  }

 private:
  io_request* first_ = nullptr;
  io_request* last_ = nullptr;
};

class reactor {
 public:
  reactor(const reactor&) = delete;
  reactor& operator=(const reactor&) = delete;
  virtual ~reactor() = default;

  void submit(io_request& request) noexcept {
    (request.inbound() ? next_reads_ : next_writes_).push(request);
    pending_ += 1;
    in_flight_ += 1;
    submissions_ += 1;
  }

  /// Hands pending requests to the kernel and completes what has finished, without waiting.
  /// False if there was plainly nothing to do.
  bool poll(g_list& woken) noexcept {
    if (in_flight_ == 0) return false;
    if (cancels_are_overdue()) repeat_cancels();
    exchange(woken);
    return true;
  }

  /// Sleeps until the deadline, a completion or a `notify`.
  void wait(nanos deadline, g_list& woken) noexcept {
    if (cancels_are_overdue()) repeat_cancels();
    deadline = std::min<nanos>(deadline, repeat_at_);
    const bool hurry = has_orders() || !woken.empty();
    sleep(hurry ? 0 : deadline == never ? never : std::max<nanos>(deadline - now(), 0), woken);
  }

  /// Ends the current `wait`, or else the next. Safe in a signal handler.
  void notify() const noexcept { eventfd_write(wake_fd_.get(), 1); }

  /// Asks that a submitted request complete soon, most likely with -ECANCELED. The caller keeps it
  /// from completing meanwhile, and its `complete` must call `forget_cancel`.
  void post_cancel(io_request& request) noexcept {
    bool first = false;
    {
      const spin_guard guard(inbox_lock_);
      first = inbox_.empty();
      inbox_.push_back(request);
    }
    if (first) notify();
  }

  void forget_cancel(io_request& request) noexcept {
    const spin_guard guard(inbox_lock_);
    // Only for its first node does it matter which list erases.
    (sent_cancels_.front() == &request ? sent_cancels_ : inbox_).erase_if_linked(request);
    if (sent_cancels_.empty()) repeat_at_ = never;
  }

  /// Whether the holder is keeping I/O waiting.
  [[nodiscard]] bool has_work() const noexcept {
    return in_flight_ > 0 && (has_orders() || has_completions() || cancels_are_overdue());
  }

  /// Completes every request, which may not be submitted again, so that the kernel holds no buffer.
  void close(g_list& woken) noexcept {
    closing_ = true;
    while (in_flight_ > 0) {
      while (io_request* const request = take_pending()) finish(*request, -ECANCELED, woken);
      cancel_everything(woken);
    }
  }

  // For any thread.
  [[nodiscard]] bool is_idle() const noexcept { return in_flight_ == 0; }
  [[nodiscard]] std::uint64_t submissions() const noexcept { return submissions_; }
  [[nodiscard]] std::uint64_t completions() const noexcept { return completions_; }

  [[nodiscard]] bool closing() const noexcept { return closing_; }

  /// Called when the P has moved to another thread.
  virtual void moved() noexcept {}

  /// Whether requests on regular files may be submitted. If not, they would block the P.
  [[nodiscard]] virtual bool serves_files() const noexcept = 0;

 protected:
  reactor() : wake_fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!wake_fd_) throw std::system_error(os_error(), "goro could not create an eventfd");
  }

  virtual void exchange(g_list& woken) noexcept = 0;
  virtual void sleep(nanos timeout, g_list& woken) noexcept = 0;
  virtual void cancel_everything(g_list& woken) noexcept = 0;
  [[nodiscard]] virtual bool has_completions() const noexcept = 0;

  /// A signal or a shortage only ends a wait early. Any other failure would recur at once and for
  /// ever, as when the program has closed the reactor's descriptor or filtered the call.
  static void check_failed_wait(const char* call, int error) noexcept {
    if (error == EINTR || error == ETIME || error == EAGAIN || error == EBUSY || error == ENOMEM) {
      return;
    }
    std::array<char, 128> message{}, room{};
    (void)std::snprintf(message.data(), message.size(), "%s failed: %s", call,
                        strerror_r(error, room.data(), room.size()));
    fatal(message.data());
  }

  /// It is watched for edges and never read: its counter cannot fill in any lifetime.
  [[nodiscard]] int wake_fd() const noexcept { return wake_fd_.get(); }

  [[nodiscard]] bool has_orders() const noexcept { return pending_ != 0 || !inbox_.empty(); }

  /// A completion may submit again, and a fast peer could keep that going for ever.
  static constexpr int most_orders_in_a_round = 1024;

  /// In each batch the writes go first: a peer is waiting for them, and the later a read is tried,
  /// the likelier it is to find data and need no poll.
  io_request* take_pending() noexcept {
    if (pending_ == 0) return nullptr;
    pending_ -= 1;
    if (writes_.empty() && reads_.empty()) {
      std::swap(writes_, next_writes_);
      std::swap(reads_, next_reads_);
    }
    return &(writes_.empty() ? reads_ : writes_).pop();
  }

  /// A cancellation never overtakes its request: it stays here for as long as that is pending.
  io_request* take_cancel() noexcept {
    if (inbox_.empty()) return nullptr;
    const spin_guard guard(inbox_lock_);
    io_request* const first = inbox_.front();
    if (!first || first->pending) return nullptr;
    inbox_.erase(*first);
    if (sent_cancels_.empty()) repeat_at_ = now() + 10 * millisecond;
    sent_cancels_.push_back(*first);
    return first;
  }

  void finish(io_request& request, int result, g_list& woken) noexcept {
    in_flight_ -= 1;
    completions_ += 1;
    request.complete(request, result, *this, woken);
  }

 private:
  [[nodiscard]] bool cancels_are_overdue() const noexcept {
    return repeat_at_ != never && now() >= repeat_at_;
  }

  /// io_uring cannot find a request that is between two tries, and may then go back to waiting.
  [[gnu::cold]] void repeat_cancels() noexcept {
    const spin_guard guard(inbox_lock_);
    while (io_request* const request = sent_cancels_.pop_front()) inbox_.push_back(*request);
    repeat_at_ = never;
  }

  request_queue writes_, reads_;  ///< The batch that is being taken.
  request_queue next_writes_, next_reads_;
  hint<std::size_t> pending_;
  hint<std::size_t> in_flight_;
  hint<std::uint64_t> submissions_, completions_;
  bool closing_ = false;
  unique_fd wake_fd_;

  spin_lock inbox_lock_;
  list<io_request> inbox_, sent_cancels_;
  hint<nanos> repeat_at_ = never;
};

}  // namespace goro::detail
