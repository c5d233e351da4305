// How often a P looks up from its goroutines, and when one has had its turn.
//
// Reading the clock at every await would cost more than the await. So awaits spend a budget, the
// clock is read when it runs out, and the next budget is sized to last about `interval`.
#pragma once

#include <goro/detail/os/clock.hpp>

#include <algorithm>

namespace goro::detail {

class pacer {
 public:
  [[nodiscard]] int budget() const noexcept { return budget_; }

  /// A turn lasts while one goroutine runs, and then those that it hands over to or starts.
  void begin_turn() noexcept { turn_length_ = unmeasured; }

  /// Takes the time that the last budget lasted. True if the turn is over.
  bool record(nanos elapsed) noexcept {
    if (elapsed < interval / 2) {
      budget_ = std::min(2 * budget_, largest_budget);
    } else if (elapsed > 2 * interval) {
      budget_ = std::max(1, static_cast<int>(budget_ * interval / elapsed));
    }
    turn_length_ = turn_length_ == unmeasured ? 0 : turn_length_ + elapsed;
    return turn_length_ >= longest_turn;
  }

 private:
  static constexpr nanos interval = 20 * microsecond, longest_turn = 50 * microsecond;
  static constexpr nanos unmeasured = -1;
  static constexpr int largest_budget = 512;

  int budget_ = 64;
  nanos turn_length_ = unmeasured;
};

}  // namespace goro::detail
