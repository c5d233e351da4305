// Halting a runtime, to look at or act on all of its goroutines.
//
// While it is halted no goroutine starts to run or parks, so those that are waiting or runnable
// stay as they are, apart from being woken. One that is running goes on until its next await.
//
//   halter:  halted = true, nudge Ms   heavy_barrier   wait until each is asleep or in user code
//   M:       stop being asleep         light_barrier   look at `halted` before any goroutine
//
// An M in user code has been nudged, so it comes to a checkpoint before it can do either.
#pragma once

#include <goro/detail/core/registry.hpp>
#include <goro/detail/sched/monitor.hpp>

#include <vector>

namespace goro::detail {

/// From any thread, a goroutine's included, outside the runtime.
class halt {
 public:
  [[gnu::noinline]] explicit halt(scheduler& host) : host_(host), turn_(host.halt_lock) {
    host_.halted.store(true);
    heavy_barrier();
    for (const auto& p : host_.processors()) {
      for (backoff wait; !is_harmless(*p);) wait.pause();
    }
  }
  halt(const halt&) = delete;
  halt& operator=(const halt&) = delete;
  ~halt() { host_.halted.store(false); }

  /// See `registered_goroutine::for_each`.
  template <class Fn>
  void for_each_goroutine(Fn fn) const {
    registered_goroutine::for_each(host_, fn);
  }

 private:
  bool is_harmless(const processor& p) const noexcept {
    const std::lock_guard guard(host_.hand_off_lock);
    machine* const m = p.holder.load(acquire);
    if (!m) return true;  // Its next holder begins with a checkpoint.
    nudge(*m);
    if (m == this_thread().self) return true;
    heavy_barrier();
    return p.asleep || (m->state->depth.load(acquire) == 0 && m->state->lease != lease_state::held);
  }

  scheduler& host_;
  std::lock_guard<std::mutex> turn_;
  runtime_section section_;
};

/// A goroutine cannot leave the queue of an object that has been destroyed. Claiming it, and never
/// letting go, keeps a cancellation from waking it to try. True if it is such a one.
inline bool strand_if_orphaned(goroutine& g) noexcept {
  bool orphaned = false;
  const target_sink note = [](void* flag, const wait_target& target) {
    if (target.destroyed) *static_cast<bool*>(flag) = true;
  };
  if (g.pending && g.pending->describe) g.pending->describe(g.awaiter(), note, &orphaned);
  if (orphaned) (void)claim_shared(g);
  return orphaned;
}

/// From now on, every wait of every goroutine throws `cancelled`, unless it is a join or shielded.
/// The goroutines that are waiting are made to look again, and the scheduler loop does the rest.
inline void cancel_goroutines(scheduler& host) noexcept {
  const halt halted(host);
  std::vector<goroutine*> waiting;
  try {
    halted.for_each_goroutine([&](goroutine& g, g_state state, std::size_t) {
      if (state == g_state::waiting) waiting.push_back(&g);
    });
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the rest will be abandoned
  }
  std::erase_if(waiting, [](goroutine* g) { return strand_if_orphaned(*g); });
  waking woken;
  host.ended_scope.cancel(cancel_reason::cancelled, {}, woken);
  for (goroutine* const g : waiting) {
    if (g->scope) {
      cancel_outermost(*g->scope, woken);
    } else if (g->pending && g->pending->rouse) {
      g->pending->rouse(g->awaiter(), *g, woken);
    }
  }
}

}  // namespace goro::detail
