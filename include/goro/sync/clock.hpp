#pragma once

#include <goro/detail/os/clock.hpp>

namespace goro {

/// The monotonic clock that timers follow. Its time points are those of
/// `std::chrono::steady_clock`.
struct clock {
  using duration = std::chrono::steady_clock::duration;
  using rep = duration::rep;
  using period = duration::period;
  using time_point = std::chrono::steady_clock::time_point;
  static constexpr bool is_steady = true;

  static time_point now() noexcept { return time_point(duration(detail::now())); }
};

}  // namespace goro
