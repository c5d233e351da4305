// What can be read of each goroutine while its runtime is halted.
#pragma once

#include <goro/detail/inspect/scratch.hpp>
#include <goro/detail/sched/census.hpp>

#include <span>

namespace goro::detail {

/// Reads a word that another thread may be writing or freeing. The caller must not trust it
/// blindly.
template <class T>
__attribute__((no_sanitize("address", "thread"), noinline)) T glimpse(const void* at) noexcept {
  const T value = *static_cast<const volatile T*>(at);
  load_barrier();
  return value;
}

enum class suspicion : std::uint8_t { lock_cycle, destroyed, unheld_channel, nil_channel, none };

struct sighting {
  const goroutine* g;
  g_state state;
  bool readable;  ///< Its frames are at rest.
  std::uint16_t site;
  std::uint32_t record_size;
  suspicion suspected = suspicion::none;
  nanos waited = 0;
  std::size_t first_target = 0, target_count = 0;
};

/// It must not outlive the halt.
class snapshot {
 public:
  [[gnu::cold]] explicit snapshot(const halt& halted) {
    const goroutine* const caller = this_thread().current;
    halted.for_each_goroutine([&](const goroutine& g, g_state state, std::size_t size) {
      const bool at_rest = state == g_state::waiting || state == g_state::runnable;
      goroutines.push({&g, state, at_rest || &g == caller,
                       goroutine::site_in(glimpse<std::uint16_t>(&g.tag)),
                       static_cast<std::uint32_t>(size)});
    });
    const nanos time = now();
    for (sighting& seen : goroutines) {
      if (seen.state == g_state::waiting) look_at_wait(seen, time);
    }
  }

  [[nodiscard]] std::span<const wait_target> targets_of(const sighting& seen) const noexcept {
    return {targets_.begin() + seen.first_target, seen.target_count};
  }

  pile<sighting> goroutines;

 private:
  [[gnu::cold]] void look_at_wait(sighting& seen, nanos time) {
    const goroutine& g = *seen.g;
    seen.waited = time - glimpse<nanos>(&g.waiting_since);
    seen.first_target = targets_.size();
    if (const auto describe = g.pending->describe) describe(g.awaiter(), add_target, this);
    if (out_of_memory_) throw std::bad_alloc();
    if (g.state == g_state::waiting) {
      seen.target_count = targets_.size() - seen.first_target;
    } else {
      seen.state = g_state::runnable;  // It was woken meanwhile, so none of that holds.
    }
  }

  /// Its callers cannot pass an exception on.
  static void add_target(void* context, const wait_target& target) noexcept {
    auto& self = *static_cast<snapshot*>(context);
    try {
      self.targets_.push(target);
    } catch (const std::bad_alloc&) {
      self.out_of_memory_ = true;
    }
  }

  pile<wait_target> targets_;
  bool out_of_memory_ = false;
};

}  // namespace goro::detail
