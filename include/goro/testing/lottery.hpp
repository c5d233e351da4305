// The order in which a simulation runs its runnable goroutines.
//
// Each draws a delay, and the first whose delay is up goes next. Were the delays all alike, one
// goroutine would hardly ever stay behind for many steps of the others, and many bugs need just
// that. So some goroutines are slow, by a factor that the seed picks, and now and then one changes
// pace. Every delay is bounded, so none starves.
#pragma once

#include <goro/detail/core/goroutine.hpp>
#include <goro/detail/inspect/scratch.hpp>

#include <algorithm>

namespace goro::detail {

class lottery {
 public:
  lottery(thread_state& thread, std::uint64_t seed) noexcept : thread_(thread) {
    thread_.random_state = seed * 0xff51afd7ed558ccd;  // Far apart in the sequence.
    slow_ = fast << thread_.random_below(13);
  }

  [[nodiscard]] bool empty() const noexcept { return tickets_.size() == 0; }

  void push(goroutine& g) {
    std::size_t& pace = paces_[address_of(&g)];
    if (pace == 0 || thread_.random_below(64) == 0) {
      pace = thread_.random_below(3) == 0 ? slow_ : fast;
    }
    issue(g, turn_ + 1 + thread_.random_below(pace));
  }

  void push_last(goroutine& g) { issue(g, last_turn_ + 1); }

  goroutine& pop() noexcept {
    std::pop_heap(tickets_.begin(), tickets_.end(), later);
    const ticket next = tickets_[tickets_.size() - 1];
    tickets_.shrink_to(tickets_.size() - 1);
    turn_ = next.turn;
    return *next.g;
  }

  /// The goroutine has ended. If the next at its address kept its pace, a seed would not replay.
  void forget(const goroutine* g) { paces_[address_of(g)] = 0; }

 private:
  static constexpr std::size_t fast = 8;

  struct ticket {
    std::uint64_t turn;
    goroutine* g;
  };

  static bool later(const ticket& a, const ticket& b) noexcept { return a.turn > b.turn; }

  void issue(goroutine& g, std::uint64_t turn) {
    last_turn_ = std::max(last_turn_, turn);
    tickets_.push({turn, &g});
    std::push_heap(tickets_.begin(), tickets_.end(), later);
  }

  thread_state& thread_;
  std::size_t slow_;
  std::uint64_t turn_ = 0, last_turn_ = 0;
  pile<ticket> tickets_;
  number_map paces_;
};

}  // namespace goro::detail
