// Waking a sleeping core takes many times as long as an answer from one that is awake. So a thread
// whose last wait was brief watches for a moment before it sleeps again.
//
// Watching in vain may be what keeps the other side off the CPU. Each time that it happens, twice
// as many waits then go without.
#pragma once

#include <goro/detail/os/atomic.hpp>

namespace goro::detail {

class reply_watch {
 public:
  static constexpr nanos span = 50 * microsecond;

  [[nodiscard]] bool expects_one() const noexcept { return brief_; }

  /// Whether to watch, for a wait that is about to begin.
  [[nodiscard]] bool is_due() noexcept {
    if (rest_ == 0) return brief_;
    --rest_;
    return false;
  }

  /// True if `answered()` became so before the time was up, and before `interrupted()`.
  bool watch(auto answered, auto interrupted) noexcept {
    for (const nanos until = now() + span; !answered(); cpu_relax()) {
      if (now() < until && !interrupted()) continue;
      rest_ = 1U << misses_;
      if (misses_ < most_misses) ++misses_;
      return false;
    }
    if (misses_ > 0) --misses_;
    return true;
  }

  void note_wait(nanos length) noexcept { brief_ = length < 2 * span; }

 private:
  static constexpr unsigned most_misses = 8;

  unsigned rest_ = 0, misses_ = 0;
  bool brief_ = false;
};

}  // namespace goro::detail
