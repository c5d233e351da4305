#pragma once

#include <goro/sync/mutex.hpp>

namespace goro {

/// Runs one function, once, however many goroutines ask.
class once {
 public:
  /// Runs `fn`, a plain function or one that returns a task, unless a call has run. Every call
  /// waits until that one has ended. One that throws counts as having run, as in Go, unless what
  /// it throws is `cancelled`: then the next caller has its turn.
  template <class Fn>
    requires std::invocable<detail::accepted<Fn>&>
  task<> call(Fn&& fn) {
    static_assert(detail::check_detachable<detail::accepted<Fn>>());
    return run<detail::accepted<Fn>>(detail::accept(std::forward<Fn>(fn)));
  }

 private:
  template <class Fn>
  task<> run(Fn fn) {
    if (settled_.load(detail::acquire)) co_return;
    const mutex::guard guard = co_await mutex_.lock();
    if (ran_) {
      settled_.store(true, detail::release);  // Passes what `fn` wrote to the load above.
      co_return;
    }
    auto running = detail::call_in_frame(fn);  // Without memory for this, `fn` has not run.
    ran_ = true;
    try {
      (void)co_await running;
    } catch (const cancelled&) {
      ran_ = false;
      throw;
    }
  }

  /// Set by the second call. The first has yet to unlock, so nobody may be let past it, and go on
  /// to destroy this.
  detail::atomic<bool> settled_{false};
  bool ran_ = false;
  mutex mutex_;
};

}  // namespace goro
