#pragma once

#include <goro/sync/clock.hpp>
#include <goro/sync/selectable.hpp>

namespace goro {
namespace detail {

class [[GORO_AWAITABLE]] sleep_wait : public operation, public selectable<sleep_wait> {
 public:
  static constexpr const char* waits_for = "a sleep to end";
  static constexpr bool timed = true;

  explicit sleep_wait(nanos until) noexcept : until_(until) {}

  static spin_lock* lock() noexcept { return nullptr; }
  [[nodiscard]] nanos deadline() const noexcept { return until_; }
  [[nodiscard]] bool ready() const noexcept { return has_passed(until_); }
  detail::outcome poll(g_list&) const noexcept {
    return ready() ? outcome::done : outcome::pending;
  }
  static void enlist() noexcept {}
  static void delist(g_list&) noexcept {}

 private:
  nanos until_;
};

}  // namespace detail

/// Waits for at least `span`, counted from this call. As a case of `select`, it is Go's
/// `time.After`. Zero and negative spans do not wait, and one too large to represent never ends.
template <class Rep, class Period>
detail::sleep_wait sleep(std::chrono::duration<Rep, Period> span) noexcept {
  return detail::sleep_wait(detail::deadline_after(span));
}

/// Waits until `time`. A later adjustment of a clock other than `goro::clock` is not followed.
template <class Clock, class Duration>
detail::sleep_wait sleep_until(std::chrono::time_point<Clock, Duration> time) noexcept {
  return detail::sleep_wait(detail::deadline_at(time));
}

}  // namespace goro
