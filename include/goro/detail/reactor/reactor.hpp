// One P's way to the kernel: requests go in, completions come out, and its M sleeps here.
//
// Only the P's holder calls `submit`, `poll`, `wait` and `close`. Any thread may `notify`, post a
// cancellation, or ask `has_work`. Requests wait in a list until the next `poll`, so they reach the
// kernel in batches and there is always room for one more.
#pragma once

#include <goro/detail/os/unique_fd.hpp>
#include <goro/detail/reactor/request.hpp>

#include <sys/eventfd.h>

namespace goro::detail {

class reactor {
 public:
  reactor(const reactor&) = delete;
  reactor& operator=(const reactor&) = delete;
  virtual ~reactor() = default;

  void submit(io_request& request) noexcept {
    request.next_pending = nullptr;
    if (first_pending_ == nullptr) {
      first_pending_ = &request;
    } else {
      last_pending_->next_pending = &request;
    }
    last_pending_ = &request;
    in_flight_ += 1;
  }

  /// Hands pending requests to the kernel and completes what has finished, without waiting.
  /// False if there was plainly nothing to do.
  bool poll(g_list& woken) noexcept {
    if (in_flight_ == 0) return false;
    exchange(woken);
    return true;
  }

  /// Sleeps until the deadline, a completion or a `notify`.
  void wait(nanos deadline, g_list& woken) noexcept {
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
    inbox_.erase_if_linked(request);
  }

  /// Whether the holder is keeping I/O waiting.
  [[nodiscard]] bool has_work() const noexcept {
    return in_flight_ > 0 && (has_orders() || has_completions());
  }

  /// Completes every request, which may not be submitted again, so that the kernel holds no buffer.
  void close(g_list& woken) noexcept {
    closing_ = true;
    while (in_flight_ > 0) {
      while (io_request* const request = take_pending()) finish(*request, -ECANCELED, woken);
      cancel_everything(woken);
    }
  }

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

  /// It is watched for edges and never read: its counter cannot fill in any lifetime.
  [[nodiscard]] int wake_fd() const noexcept { return wake_fd_.get(); }

  [[nodiscard]] bool has_orders() const noexcept {
    return first_pending_ != nullptr || !inbox_.empty();
  }

  io_request* take_pending() noexcept {
    io_request* const request = first_pending_;
    if (request) first_pending_ = request->next_pending;
    return request;
  }

  /// Call it only with nothing pending, so that a cancellation never overtakes its request.
  io_request* take_cancel() noexcept {
    if (inbox_.empty()) return nullptr;
    const spin_guard guard(inbox_lock_);
    return inbox_.pop_front();
  }

  void finish(io_request& request, int result, g_list& woken) noexcept {
    in_flight_ -= 1;
    request.complete(request, result, *this, woken);
  }

 private:
  hint<io_request*> first_pending_;
  io_request* last_pending_ = nullptr;
  hint<std::size_t> in_flight_;
  bool closing_ = false;
  unique_fd wake_fd_;

  spin_lock inbox_lock_;
  list<io_request> inbox_;
};

}  // namespace goro::detail
