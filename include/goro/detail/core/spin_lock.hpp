#pragma once

#include <goro/detail/core/thread_state.hpp>

#include <sched.h>

namespace goro::detail {

/// Waits for another thread's short critical section: by spinning at first, then by giving up the
/// CPU in case that thread needs it, and at last by sleeping in case its priority is lower.
class backoff {
 public:
  void pause() noexcept {
    if (round_ < spinning_rounds) {
      for (unsigned left = first_spin << round_; left > 0; --left) cpu_relax();
    } else if (round_ < spinning_rounds + yielding_rounds) {
      sched_yield();
    } else {
      const timespec nap = to_timespec(50 * microsecond);
      nanosleep(&nap, nullptr);
    }
    ++round_;
  }

 private:
  static constexpr unsigned first_spin = 8, spinning_rounds = 7, yielding_rounds = 16;
  unsigned round_ = 0;
};

/// One byte, one atomic exchange to lock and a plain store to unlock. Waiters back off steeply, so
/// under contention a core does a run of operations on a warm cache line instead of trading it.
class spin_lock {
 public:
  void lock() noexcept {
    if (locked_.exchange(true, acquire)) [[unlikely]] lock_contended();
  }

  /// Pairs with the exchange in the next `lock`.
  void unlock() noexcept { locked_.store(false, release); }

 private:
  [[gnu::noinline]] void lock_contended() noexcept {
    backoff wait;
    do wait.pause();
    while (locked_.load(relaxed) || locked_.exchange(true, acquire));
  }

  atomic<bool> locked_{false};
};

/// Holds a spin lock, inside a runtime section.
class spin_guard {
 public:
  explicit spin_guard(spin_lock& lock, thread_state& thread = this_thread()) noexcept
      : section_(thread), lock_(lock) {
    lock_.lock();
  }
  spin_guard(const spin_guard&) = delete;
  spin_guard& operator=(const spin_guard&) = delete;
  ~spin_guard() { lock_.unlock(); }

 private:
  runtime_section section_;
  spin_lock& lock_;
};

}  // namespace goro::detail
