// The order in which a simulation runs its runnable goroutines.
//
// Each draws a delay, and the first whose delay is up goes next. Were the delays all alike, one
// goroutine would hardly ever stay behind for many steps of the others, and many bugs need just
// that. So some goroutines are slow, by a factor that the seed picks, and now and then one changes
// pace. Every delay is bounded, so none starves.
#pragma once

#include <goro/detail/core/goroutine.hpp>

#include <algorithm>
#include <unordered_map>
#include <vector>

namespace goro::detail {

class lottery {
 public:
  lottery(thread_state& thread, std::uint64_t seed) noexcept : thread_(thread) {
    thread_.random_state = seed * 0xff51afd7ed558ccd;  // Far apart in the sequence.
    slow_ = fast << thread_.random_below(13);
  }

  [[nodiscard]] bool empty() const noexcept { return tickets_.empty(); }

  void push(goroutine& g) {
    std::size_t& pace = paces_[&g];
    if (pace == 0 || thread_.random_below(64) == 0) {
      pace = thread_.random_below(3) == 0 ? slow_ : fast;
    }
    issue(g, turn_ + 1 + thread_.random_below(pace));
  }

  void push_last(goroutine& g) { issue(g, last_turn_ + 1); }

  goroutine& pop() noexcept {
    std::ranges::pop_heap(tickets_, later);
    const ticket next = tickets_.back();
    tickets_.pop_back();
    turn_ = next.turn;
    return *next.g;
  }

  /// The goroutine has ended. If the next at its address kept its pace, a seed would not replay.
  void forget(const goroutine* g) noexcept { paces_.erase(g); }

 private:
  static constexpr std::size_t fast = 8;

  struct ticket {
    std::uint64_t turn;
    goroutine* g;
  };

  static bool later(const ticket& a, const ticket& b) noexcept { return a.turn > b.turn; }

  void issue(goroutine& g, std::uint64_t turn) {
    last_turn_ = std::max(last_turn_, turn);
    tickets_.push_back({turn, &g});
    std::ranges::push_heap(tickets_, later);
  }

  thread_state& thread_;
  std::size_t slow_;
  std::uint64_t turn_ = 0, last_turn_ = 0;
  std::vector<ticket> tickets_;
  std::unordered_map<const goroutine*, std::size_t> paces_;
};

}  // namespace goro::detail
