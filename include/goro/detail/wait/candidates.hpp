// The cases of a `select` that look ready, as a bag of indices to draw from.
#pragma once

#include <goro/detail/core/spin_lock.hpp>

#include <span>

namespace goro::detail {

/// Room for one case: among the candidates, or among the locks.
union case_slot {
  std::size_t index;
  spin_lock* lock;
};

class candidates {
 public:
  explicit candidates(std::span<case_slot> room) noexcept : room_(room.data()) {}

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  void add_if(bool ready, std::size_t index) noexcept {
    room_[size_].index = index;
    size_ += ready ? 1 : 0;
  }

  std::size_t take(std::size_t place) noexcept {
    return std::exchange(room_[place].index, room_[--size_].index);
  }

 private:
  case_slot* room_;
  std::size_t size_ = 0;
};

/// The same in a register. The branch on what is drawn cannot be predicted, so every cycle that it
/// waits for memory is lost.
class few_candidates {
 public:
  static constexpr std::size_t capacity = 16;

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  void add_if(bool ready, std::size_t index) noexcept {
    if (!ready) return;
    digits_ = digits_ << digit_bits | index;
    ++size_;
  }

  /// The lowest digit fills the gap.
  std::size_t take(std::size_t place) noexcept {
    const std::uint64_t index = (digits_ >> place * digit_bits) % capacity;
    digits_ ^= (index ^ digits_ % capacity) << place * digit_bits;
    digits_ >>= digit_bits;
    --size_;
    return index;
  }

 private:
  static constexpr std::size_t digit_bits = 4;

  std::uint64_t digits_ = 0;
  unsigned size_ = 0;
};

}  // namespace goro::detail
