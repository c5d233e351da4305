// How long goroutines wait for a P, from a sample: a clock read would cost more than most wake-ups.
//
// The waker notes the time in a slot found from the G's address, and marks the G. Whoever runs it
// takes the time out. A G whose slot is taken is not sampled.
#pragma once

#include <goro/detail/core/goroutine.hpp>

namespace goro::detail {

class delay_sampler {
 public:
  static constexpr nanos period = 250 * microsecond;  ///< For each P.
  static constexpr std::size_t buckets = 24;          ///< Bucket n is for those under 2^n µs.

  /// For a G that the caller is about to queue.
  void begin(goroutine& g) noexcept {
    nanos vacant = 0;
    if (slot_for(g).compare_exchange_strong(vacant, now(), relaxed)) g.tag |= goroutine::timed;
  }

  void end(goroutine& g) noexcept {
    g.tag = goroutine::site_in(g.tag);
    const nanos delay = std::max<nanos>(now() - slot_for(g).exchange(0, relaxed), 0);
    const auto bucket = std::bit_width(static_cast<std::uint64_t>(delay / microsecond));
    counts_[std::min(static_cast<std::size_t>(bucket), buckets - 1)].fetch_add(1, relaxed);
  }

  [[nodiscard]] std::uint64_t count(std::size_t bucket) const noexcept {
    return counts_[bucket].load(relaxed);
  }

 private:
  static constexpr int bits = 10;

  atomic<nanos>& slot_for(const goroutine& g) noexcept {
    return since_[scatter(reinterpret_cast<std::uintptr_t>(&g), bits)];
  }

  std::array<atomic<nanos>, 1U << bits> since_{};
  std::array<atomic<std::uint64_t>, buckets> counts_{};
};

}  // namespace goro::detail
