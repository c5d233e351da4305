#pragma once

#include <goro/detail/core/thread_state.hpp>

#include <sched.h>

#include <utility>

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

/// One atomic exchange to lock and a plain store to unlock, or neither when it is biased to the
/// caller (see bias.hpp). Waiters back off steeply, so under contention a core does a run of
/// operations on a warm cache line instead of trading it.
class spin_lock {
 public:
  /// Takes the real lock.
  void lock(thread_state& thread = this_thread()) noexcept {
    if (locked_.exchange(true, acquire)) [[unlikely]]
      lock_contended(thread);
    if (bias_slot::index_of(bias_.load(relaxed)) != thread.bias->index()) change_hands(thread);
  }

  /// Pairs with the exchange in the next `lock`.
  void unlock() noexcept { locked_.store(false, release); }

  /// True if the caller now holds it by bias, and must `leave` its slot.
  bool try_biased(const thread_state& thread) const noexcept {
    return thread.bias->enter(this, bias_.load(relaxed));
  }

  /// Takes the real lock, and the bias once it has had the lock to itself for long enough.
  [[gnu::noinline]] void lock_and_lean(thread_state& thread) noexcept {
    lock(thread);
    if (probation_ > 0) {
      --probation_;
    } else if (const bias_token token = thread.bias->token(); token != bias_slot::revoked) {
      bias_.store(token, relaxed);
    }
  }

 private:
  /// About what it costs to fetch a lock, and what it guards, from another core.
  static constexpr nanos transfer_cost = 100;

  [[gnu::noinline]] void lock_contended(thread_state& thread) noexcept {
    const nanos began = now();
    backoff wait;
    do wait.pause();
    while (locked_.load(relaxed) || locked_.exchange(true, acquire));
    thread.friction += now() - began;
  }

  void change_hands(thread_state& thread) noexcept {
    const bias_token before = bias_.load(relaxed);
    bias_.store(thread.bias->index(), relaxed);
    if (before != 0) take_over(thread, before);
  }

  [[gnu::noinline]] void take_over(thread_state& thread, bias_token before) noexcept {
    probation_ = 255;
    thread.friction += transfer_cost;
    if (before == bias_slot::index_of(before)) return;
    bias_.store(thread.bias->index());
    bias_slot& owner = the_bias_slots[bias_slot::index_of(before)];
    owner.revoke(before);
    for (backoff wait; owner.is_holding(this);) wait.pause();
  }

  atomic<bool> locked_{false};
  std::uint8_t probation_ = 0;
  atomic<bias_token> bias_{0};  ///< A token, or just the index of the last holder's slot.
};

/// Holds a spin lock, if there is one. The caller is inside a runtime section.
class operation_guard {
 public:
  explicit operation_guard(spin_lock* lock, thread_state& thread = this_thread()) noexcept {
    if (!lock) [[unlikely]]
      return;
    bias_slot* const slot = thread.bias;
    if (lock->try_biased(thread)) [[likely]] {
      biased_ = slot;
    } else {
      lock->lock_and_lean(thread);
      locked_ = lock;
    }
  }
  operation_guard(const operation_guard&) = delete;
  operation_guard& operator=(const operation_guard&) = delete;
  /// GCC leaves a destructor out of `flatten`, and in a large file stops inlining it.
  [[gnu::always_inline]] ~operation_guard() {
    if (biased_) [[likely]] {
      biased_->leave();
    } else if (locked_) {
      locked_->unlock();
    }
  }

  /// Leaves it held, for `release_parking_lock`.
  void keep_until_parked(thread_state& thread) noexcept {
    thread.held_lock = std::exchange(locked_, nullptr);
    biased_ = nullptr;
  }

 private:
  bias_slot* biased_ = nullptr;
  spin_lock* locked_ = nullptr;
};

inline void release_parking_lock(const thread_state& thread) noexcept {
  if (thread.held_lock) [[unlikely]] {
    thread.held_lock->unlock();
  } else {
    thread.bias->leave();
  }
}

/// Holds a spin lock, inside a runtime section of its own.
class spin_guard {
 public:
  explicit spin_guard(spin_lock& lock, thread_state& thread = this_thread()) noexcept
      : section_(thread), guard_(&lock, thread) {}
  spin_guard(const spin_guard&) = delete;
  spin_guard& operator=(const spin_guard&) = delete;
  [[gnu::always_inline]] ~spin_guard() = default;

 private:
  runtime_section section_;
  operation_guard guard_;
};

}  // namespace goro::detail
