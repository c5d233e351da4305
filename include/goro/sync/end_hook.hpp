// Things to do when a cancel source ends. Each waits in its queue, as a goroutine would.
#pragma once

#include <goro/detail/core/shared.hpp>
#include <goro/sync/after_func.hpp>

#include <stop_token>

namespace goro::detail {

/// Something to do when a source ends. While it is queued, the queue owns a reference to it.
class end_hook : public counted, stand_in {
 public:
  end_hook() noexcept : stand_in(on_wake) {
    place_.g = this;
    place_.exclusive = true;
  }
  virtual ~end_hook() = default;

  void attach(cancel_source& source) noexcept {
    add_reference();
    waking woken;
    const spin_guard guard(source.lock);
    if (source.ended()) {
      woken.push(*this);
    } else {
      source.waiters.push_back(place_);
    }
  }

  /// True if it now will not run. The caller has a reference of its own.
  bool detach(cancel_source& source) noexcept {
    const spin_guard guard(source.lock);
    if (!place_.linked()) return false;
    source.waiters.erase(place_);
    (void)drop_reference();
    return true;
  }

  /// For a waiter taken from a source that will now never end. It may be an abandoned goroutine.
  static void drop_if_hook(goroutine& record) noexcept {
    if (!record.owner) const shared<end_hook> dropped(&static_cast<end_hook&>(record));
  }

 private:
  virtual void run() noexcept = 0;

  static void on_wake(goroutine& record, phase) noexcept {
    const shared<end_hook> self(&static_cast<end_hook&>(record));
    self->run();
  }

  waiter place_;
};

/// Starts a goroutine.
class launch_hook final : public end_hook {
 public:
  template <class Fn>
  launch_hook(origin from, Fn&& fn)
      : host_(from.host.shared_from_this()), job_(from, std::forward<Fn>(fn)) {}

  void discard() noexcept { job_ = {}; }

 private:
  /// A runtime that has stopped may be freed with this hook, and must be left no goroutine.
  void run() noexcept override {
    if (const visit running(*host_); running) launch(job_.release(), this_thread());
  }

  std::shared_ptr<scheduler> host_;
  unlaunched job_;
};

/// Requests a stop. The callbacks are the user's, so they run outside the runtime: on the thread
/// that cancels, or in a goroutine if a timer did and there is memory for one.
GORO_ON_DEMAND
class stop_hook final : public end_hook {
 public:
  std::stop_source source;

 private:
  void run() noexcept override {
    thread_state& thread = this_thread();
    if (thread.sched && !thread.current) {
      try {
        return start_goroutine<detached>(*thread.sched, detached{},
                                         [stop = source]() mutable { stop.request_stop(); });
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): this thread will do
      }
    }
    const user_section outside(thread);
    source.request_stop();
  }
};

}  // namespace goro::detail
