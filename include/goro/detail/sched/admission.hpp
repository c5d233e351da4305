// Keeps many long computations from becoming as many threads.
//
// Past a few overrunners for each P, a newcomer is on probation: it gets a long slice, in the hope
// that it finishes. Each one that does not is taken as a sign of endless loops, so a growing number
// are then displaced at once, until one finishes or a longer probation is tried.
//
// When timers or I/O are due on a P that a newcomer keeps in this way, the P is lent: another M
// runs the goroutines that those wake, and starts nothing else, while the newcomer computes on.
//
// While newcomers do finish, the queues most likely hold more of the same, and taking turns with
// those would only cost hand-offs. So probation goes on, though timers and I/O now cut it short.
#pragma once

#include <goro/detail/sched/scheduler.hpp>

namespace goro::detail {

class admission {
 public:
  /// Called before each round of the Ps.
  void review(const scheduler& host) noexcept {
    const int overrunners = host.overrunners.load(relaxed);
    if (overrunners < std::exchange(overrunners_seen_, overrunners)) credit_ = 0;
    if (overrunners <= usual(host) / 2) level_ = credit_ = 0;
    if (host.idle.glance().idle() > 0) backlog_until_ = 0;
  }

  /// Whether a newcomer that has had its slice, and keeps others waiting, may compute on.
  [[nodiscard]] bool on_probation(const scheduler& host, nanos time, bool has_events) noexcept {
    const bool crowded = host.overrunners.load(relaxed) >= usual(host);
    if (credit_ > 0 || !(crowded || (time < backlog_until_ && !has_events))) return false;
    backlog_until_ = time + first_probation;
    return true;
  }

  [[nodiscard]] nanos probation() const noexcept { return first_probation << level_; }

  /// A newcomer was displaced.
  void admit(bool after_probation) noexcept {
    if (after_probation) {
      credit_ = 4 << (2 * level_);
      level_ = std::min(level_ + 1, last_level);
      backlog_until_ = 0;
    } else if (credit_ > 0) {
      --credit_;
    }
  }

 private:
  static constexpr nanos first_probation = 50 * millisecond;
  static constexpr int last_level = 4;

  static int usual(const scheduler& host) noexcept { return 4 * host.procs; }

  int level_ = 0, credit_ = 0, overrunners_seen_ = 0;
  nanos backlog_until_ = 0;
};

}  // namespace goro::detail
