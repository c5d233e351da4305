// A count that goroutines can wait on until it is zero: the core of wait groups, joins and handles.
//
// A waiter may destroy the counter as soon as it sees zero. So a change either is one atomic
// operation, after which the counter is not touched, or happens under the lock, which a waiter
// takes before it looks. It needs the lock only to reach zero while `has_waiters` is set.
#pragma once

#include <goro/detail/wait/operation.hpp>

namespace goro::detail {

class counter {
 public:
  static constexpr std::int64_t limit = std::int64_t{1} << 61;

  explicit counter(std::int64_t count = 0) noexcept : word_(count * one) {}

  /// Acquires the writes of all who counted down.
  [[nodiscard]] bool is_zero() const noexcept { return word_.load(acquire) < one; }

  /// False, with nothing changed, if the count would leave [0, limit].
  bool add(std::int64_t change) noexcept {
    if (change < -limit || change > limit) return false;
    for (std::int64_t seen = word_.load(relaxed);;) {
      const std::int64_t count = seen / one + change;
      if (count < 0 || count > limit) [[unlikely]]
        return false;
      if (count == 0 && (seen & has_waiters)) {
        if (release_waiters(seen)) return true;
      } else if (word_.compare_exchange_weak(seen, seen + change * one, acq_rel, relaxed)) {
        return true;
      }
    }
  }

  class wait : public operation {
   public:
    static constexpr const char* waits_for = "goroutines to end";
    explicit wait(counter& watched) noexcept : counter_(&watched) {}

    [[nodiscard]] spin_lock* lock() const noexcept { return &counter_->lock_; }

    /// `ready` stays true: the count can reach zero without the lock until a poll has failed.
    detail::outcome poll(g_list&) const noexcept {
      return counter_->expect_waiter() ? outcome::pending : outcome::done;
    }

    void enlist() noexcept { counter_->waiters_.push_back(*this); }
    void delist(g_list&) noexcept { counter_->waiters_.erase_if_linked(*this); }

   private:
    counter* counter_;
  };

 private:
  static constexpr std::int64_t has_waiters = 1, one = 2;

  [[gnu::noinline]] bool release_waiters(std::int64_t& seen) noexcept {
    waking woken;
    const operation_guard guard(&lock_);
    if (!word_.compare_exchange_strong(seen, 0, acq_rel, relaxed)) return false;
    waiters_.wake_all(outcome::done, woken);
    return true;
  }

  /// Under the lock. False if the count is zero; otherwise, reaching zero will take the lock.
  bool expect_waiter() noexcept {
    for (std::int64_t seen = word_.load(acquire); seen >= one;) {
      if ((seen & has_waiters) || word_.compare_exchange_weak(seen, seen | has_waiters, acquire)) {
        return true;
      }
    }
    return false;
  }

  atomic<std::int64_t> word_;
  wait_queue waiters_;
  spin_lock lock_;
};

/// A wait that its goroutine's scope does not end.
class join_wait : public counter::wait {
 public:
  static constexpr bool is_join = true;
  using wait::wait;
};

}  // namespace goro::detail
