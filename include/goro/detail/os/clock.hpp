// Monotonic time as plain nanoseconds, with arithmetic that saturates.
#pragma once

#include <goro/base/config.hpp>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <limits>

namespace goro::detail {

using nanos = std::int64_t;

inline constexpr nanos never = std::numeric_limits<nanos>::max();
inline constexpr nanos microsecond = 1000;
inline constexpr nanos millisecond = 1000 * microsecond;
inline constexpr nanos second = 1000 * millisecond;

inline nanos read_clock(clockid_t id) noexcept {
  timespec time{};
  (void)clock_gettime(id, &time);
  return time.tv_sec * second + time.tv_nsec;
}

/// While one lives, its thread's time is simulated, and moves only when it is told to.
class virtual_clock {
 public:
  virtual_clock() noexcept {
    time_ = start;
    count_.fetch_add(1, std::memory_order_relaxed);
  }
  virtual_clock(const virtual_clock&) = delete;
  virtual_clock& operator=(const virtual_clock&) = delete;
  ~virtual_clock() {
    time_ = 0;
    count_.fetch_sub(1, std::memory_order_relaxed);
  }

  static void advance_to(nanos time) noexcept { time_ = time; }

  /// The calling thread's virtual time, or 0. A process with no simulation pays one plain load.
  static nanos read() noexcept {
    if (count_.load(std::memory_order_relaxed) == 0) [[likely]]
      return 0;
    return read_own();
  }

 private:
  static constexpr nanos start = second * 24 * 60 * 60;

  /// A call, so that no coroutine keeps the thread-local's address across a suspension.
  [[gnu::cold, gnu::noinline]] static nanos read_own() noexcept { return time_; }

  GORO_SHARED static inline constinit std::atomic<int> count_{0};
  GORO_SHARED static inline constinit thread_local nanos time_ = 0;
};

inline bool is_simulating() noexcept { return virtual_clock::read() != 0; }

inline nanos now() noexcept {
  const nanos simulated = virtual_clock::read();
  return simulated != 0 ? simulated : read_clock(CLOCK_MONOTONIC);
}

/// `now() >= deadline`. Most deadlines are far off, and the coarse clock, which lags by a few
/// kernel ticks, says so at a fifth of the price.
inline bool has_passed(nanos deadline) noexcept {
  if (deadline == never) return false;
  if (!is_simulating() && deadline > read_clock(CLOCK_MONOTONIC_COARSE) + second) return false;
  return now() >= deadline;
}

inline timespec to_timespec(nanos time) noexcept { return {time / second, time % second}; }

/// Rounds up, so that nothing fires early. Negative and NaN give 0, and too large gives `never`.
template <class Rep, class Period>
constexpr nanos to_nanos(std::chrono::duration<Rep, Period> span) noexcept {
  const double estimate = std::chrono::duration<double, std::nano>(span).count();
  if (!(estimate > 0)) return 0;
  if (estimate >= 9e18) return never;
  if constexpr (std::nano::den % Period::den == 0 || Period::den % std::nano::den == 0) {
    return std::chrono::ceil<std::chrono::nanoseconds>(span).count();
  } else {
    return static_cast<nanos>(estimate) + 1;  // The exact product could overflow on the way.
  }
}

constexpr nanos saturating_add(nanos time, nanos span) noexcept {
  return span > never - time ? never : time + span;
}

template <class Rep, class Period>
nanos deadline_after(std::chrono::duration<Rep, Period> span) noexcept {
  return saturating_add(now(), to_nanos(span));
}

/// A time on another clock is taken as its distance from that clock's present.
template <class Clock, class Duration>
nanos deadline_at(std::chrono::time_point<Clock, Duration> time) noexcept {
  const nanos since_epoch = to_nanos(time.time_since_epoch());
  if constexpr (std::is_same_v<Clock, std::chrono::steady_clock>) {
    return since_epoch;
  } else {
    if (since_epoch == never) return never;
    using wide = std::chrono::duration<long double, std::nano>;
    return deadline_after(wide(time.time_since_epoch()) - wide(Clock::now().time_since_epoch()));
  }
}

}  // namespace goro::detail
