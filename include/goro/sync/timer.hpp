// Timers and tickers. One is only a time: nothing is armed unless a goroutine waits, and no tick
// is stored, so an abandoned one costs nothing and none can be stale after `stop` or `reset`.
#pragma once

#include <goro/detail/core/shared.hpp>
#include <goro/sync/clock.hpp>
#include <goro/sync/selectable.hpp>

namespace goro {
namespace detail {

struct timer_state : pool::allocated, counted {
  explicit timer_state(nanos first) noexcept : due(first) {}
  timer_state(const timer_state&) = delete;
  timer_state& operator=(const timer_state&) = delete;
  ~timer_state() { waiters.orphan_all(); }

  /// True if a tick was still to be received.
  bool set(nanos first, nanos every) noexcept {
    waking woken;
    const operation_guard guard(&lock);
    const bool was_active = due != stopped;
    due = first;
    period = every;
    waiters.wake_all(outcome::retry, woken);
    return was_active;
  }

  /// Apart from `never`, which is a time that a running timer can have.
  static constexpr nanos stopped = -1;

  spin_lock lock;
  hint<nanos> due;
  nanos period = 0;  ///< 0 for a single tick.
  wait_queue waiters;
};

/// A move of it is a copy, so no timer or ticker is ever left without a state.
struct timer_handle : shared<timer_state> {
  explicit timer_handle(nanos first) : shared(new timer_state(first)) {}
  timer_handle(const timer_handle&) = default;
  timer_handle& operator=(const timer_handle&) = default;
};

class [[GORO_AWAITABLE]] tick_wait : public operation, public selectable<tick_wait> {
 public:
  static constexpr const char* waits_for = "a timer";
  static constexpr bool timed = true, retries = true;

  explicit tick_wait(timer_state& timer) noexcept : timer_(&timer) {}

  [[nodiscard]] spin_lock* lock() const noexcept { return &timer_->lock; }
  [[nodiscard]] bool ready() const noexcept { return has_passed(deadline()); }

  [[nodiscard]] nanos deadline() const noexcept {
    const nanos due = timer_->due;
    return due == timer_state::stopped ? never : due;
  }

  detail::outcome poll(g_list&) noexcept {
    if (!ready()) return outcome::pending;
    tick_ = timer_->due;
    const nanos period = timer_->period, time = period == 0 ? 0 : now();
    timer_->due =
        period == 0 ? timer_state::stopped : saturating_add(time - (time - tick_) % period, period);
    return outcome::done;
  }

  void enlist() noexcept { timer_->waiters.push_back(*this); }
  void delist(g_list&) noexcept { timer_->waiters.erase_if_linked(*this); }

  [[nodiscard]] clock::time_point result() const noexcept {
    return clock::time_point(clock::duration(tick_));
  }

 private:
  timer_state* timer_;
  nanos tick_ = 0;
};

}  // namespace detail

/// One tick, after a delay. Copies share it, and any thread may stop or reset it.
class timer {
 public:
  template <class Rep, class Period>
  explicit timer(std::chrono::duration<Rep, Period> delay)
      : state_(detail::deadline_after(delay)) {}

  /// Waits for the tick, and gives the time at which it was due. Only one wait gets it; the others,
  /// like waits on a stopped timer, go on until a `reset`.
  detail::tick_wait wait() const noexcept { return detail::tick_wait(*state_); }

  // NOLINTBEGIN(*-nodiscard)
  /// Both give true if they prevented a tick, even one that was due but not yet received.
  bool stop() const noexcept { return state_->set(detail::timer_state::stopped, 0); }

  template <class Rep, class Period>
  bool reset(std::chrono::duration<Rep, Period> delay) const noexcept {
    return state_->set(detail::deadline_after(delay), 0);
  }
  // NOLINTEND(*-nodiscard)

 private:
  detail::timer_handle state_;
};

/// A tick in every period. It keeps its phase, and drops the ticks that a slow receiver misses.
class ticker {
 public:
  template <class Rep, class Period>
  explicit ticker(std::chrono::duration<Rep, Period> period)
      : state_(detail::timer_state::stopped) {
    reset(period);
  }

  /// Waits for the next tick, and gives the time at which it was due.
  detail::tick_wait tick() const noexcept { return detail::tick_wait(*state_); }

  void stop() const noexcept { state_->set(detail::timer_state::stopped, 0); }

  /// The next tick is one `period` from now.
  template <class Rep, class Period>
  void reset(std::chrono::duration<Rep, Period> period) const {
    const detail::nanos every = detail::to_nanos(period);
    if (every == 0) detail::throw_panic("goro: a ticker's period must be greater than zero");
    state_->set(detail::deadline_after(period), every);
  }

 private:
  detail::timer_handle state_;
};

}  // namespace goro
