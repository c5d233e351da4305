// One P's runnable goroutines: a ring with one producer and many consumers, and a `runnext` slot.
//
// Only the owner writes slots and `tail_`. Owner and thieves alike read the slots that they want
// and then claim them by advancing `head_`; a loser has read nothing that it goes on to use.
//
//   tail_   released by the owner after it fills a slot, acquired by thieves before they read it
//   head_   released by a consumer after it reads slots, acquired by the owner before a reuse
//
// Thieves also take a lock. While it is biased to the owner, no thief is at work, and plain stores
// do in place of the owner's read-modify-writes. The owner holds it to take `tail_` back.
#pragma once

#include <goro/detail/core/goroutine.hpp>

#include <mutex>

namespace goro::detail {

class run_queue {
 public:
  static constexpr std::uint32_t capacity = 256;
  static constexpr std::uint32_t backlog = capacity / 16;

  /// Exact only for an owner with no thieves about. It leaves out `runnext`.
  [[nodiscard]] std::uint32_t size() const noexcept {
    const std::uint32_t head = head_.load(acquire);
    return tail_.load(relaxed) - head;
  }
  [[nodiscard]] bool has_next() const noexcept { return next_.load(relaxed) != nullptr; }
  [[nodiscard]] bool empty() const noexcept { return size() == 0 && !has_next(); }

  /// Owner only. False if the ring is full.
  [[nodiscard]] bool push(goroutine& g) noexcept {
    const std::uint32_t tail = tail_.load(relaxed);
    if (tail - head_.load(acquire) == capacity) return false;
    slot(tail).store(&g, relaxed);
    tail_.store(tail + 1, release);
    return true;
  }

  /// Owner only. Bids for the bias, and ends an earlier owner's.
  void settle_in(thread_state& thread) noexcept {
    const operation_guard passing(&thieves_, thread);
  }

  /// Owner only.
  goroutine* pop(const thread_state& thread = this_thread()) noexcept {
    const std::uint32_t tail = tail_.load(relaxed);
    for (std::uint32_t head = head_.load(acquire); head != tail;) {
      goroutine* const g = slot(head).load(relaxed);
      if (thieves_.try_biased(thread)) {
        head_.store(head + 1, release);
        thread.bias->leave();
        return g;
      }
      if (head_.compare_exchange_weak(head, head + 1, acq_rel, acquire)) return g;
    }
    return nullptr;
  }

  // For the owner. The newborn are what `push_new` has put at the ring's end, with nothing between.

  /// After pushing one.
  void note_newborn() noexcept {
    const std::uint32_t tail = tail_.load(relaxed);
    newborn_ = std::exchange(newborn_end_, tail) == tail - 1 ? newborn_ + 1 : 1;
  }

  [[nodiscard]] bool has_newborn() const noexcept { return newborn_ != 0; }
  void forget_newborn() noexcept { newborn_ = 0; }

  /// Takes the newest, if a backlog is ahead of them. Otherwise they keep their places for good.
  goroutine* pop_newborn(thread_state& thread = this_thread()) noexcept {
    if (tail_.load(relaxed) == newborn_end_ && size() >= newborn_ + backlog) {
      const operation_guard alone(&thieves_, thread);
      if (size() > 0) {
        --newborn_;
        tail_.store(--newborn_end_, relaxed);  // The unlock releases it to the next thief.
        return slot(newborn_end_).load(relaxed);
      }
    }
    forget_newborn();
    return nullptr;
  }

  /// Owner only. Takes the older half of a full ring, or nothing if a thief has made room.
  g_list take_half() noexcept {
    const std::uint32_t first = tail_.load(relaxed) - capacity;
    std::uint32_t expected = first;
    g_list half;
    if (head_.compare_exchange_strong(expected, first + capacity / 2, acq_rel, acquire)) {
      for (std::uint32_t index = 0; index < capacity / 2; ++index) {
        half.push(*slot(first + index).load(relaxed));
      }
    }
    return half;
  }

  /// Owner only, with an empty ring. Moves half of `victim`'s here, and gives one of them to run.
  goroutine* steal_from(run_queue& victim) noexcept {
    if (victim.size() == 0) return nullptr;
    const thief_guard guard(victim.thieves_);
    const std::uint32_t tail = tail_.load(relaxed);
    for (;;) {
      std::uint32_t head = victim.head_.load(acquire);
      const std::uint32_t available = victim.tail_.load(acquire) - head;
      if (available == 0) return nullptr;
      if (available > capacity) continue;  // The two loads were far apart in time.
      const std::uint32_t extra = (available - 1) / 2;
      goroutine* const oldest = victim.slot(head).load(relaxed);
      for (std::uint32_t index = 0; index < extra; ++index) {
        slot(tail + index).store(victim.slot(head + 1 + index).load(relaxed), relaxed);
      }
      if (victim.head_.compare_exchange_weak(head, head + 1 + extra, acq_rel, relaxed)) {
        tail_.store(tail + extra, release);
        return oldest;
      }
    }
  }

  /// Owner only. Gives the G that was there. Nobody else fills the slot, so an empty one needs no
  /// exchange. The release pairs with a thief's `steal_next`.
  [[nodiscard]] goroutine* put_next(goroutine& g,
                                    const thread_state& thread = this_thread()) noexcept {
    if (has_next()) return swap_next(&g, thread);
    next_.store(&g, release);
    return nullptr;
  }

  /// Owner only.
  goroutine* take_next(const thread_state& thread = this_thread()) noexcept {
    return has_next() ? swap_next(nullptr, thread) : nullptr;
  }

  goroutine* steal_next() noexcept {
    const thief_guard guard(thieves_);
    return next_.exchange(nullptr, acquire);
  }

  /// Counts the goroutines that have left the ring.
  [[nodiscard]] std::uint32_t departures() const noexcept { return head_.load(relaxed); }
  [[nodiscard]] std::uint32_t arrivals() const noexcept { return tail_.load(relaxed); }
  [[nodiscard]] bool has_departed(std::uint32_t count) const noexcept {
    return static_cast<std::int32_t>(departures() - count) >= 0;
  }

 private:
  /// The real lock, which never gives its holder the bias.
  using thief_guard = std::lock_guard<spin_lock>;

  goroutine* swap_next(goroutine* g, const thread_state& thread) noexcept {
    if (GORO_RARELY(!thieves_.try_biased(thread))) return next_.exchange(g, acq_rel);
    goroutine* const before = next_.load(relaxed);
    next_.store(g, release);
    thread.bias->leave();
    return before;
  }

  atomic<goroutine*>& slot(std::uint32_t position) noexcept { return slots_[position % capacity]; }

  atomic<goroutine*> next_{nullptr};
  spin_lock thieves_;
  std::uint32_t newborn_ = 0, newborn_end_ = 0;  ///< How many, and `tail_` just after the last.
  alignas(cache_line) atomic<std::uint32_t> head_{0};
  atomic<std::uint32_t> tail_{0};
  alignas(cache_line) std::array<atomic<goroutine*>, capacity> slots_{};
};

}  // namespace goro::detail
