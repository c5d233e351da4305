// The scheduler's hooks for traces and for sampling delays. Each hides behind one test of
// `thread_state::watching`, which the scheduler loop keeps up to date.
#pragma once

#include <goro/detail/sched/recorder.hpp>
#include <goro/detail/sched/scheduler.hpp>

namespace goro::detail {

namespace watch_bit {
inline constexpr std::uint8_t trace = 1;
inline constexpr std::uint8_t sample = 2;  ///< Time one of the next to be made runnable.
}  // namespace watch_bit

inline void follow_recorder(thread_state& thread) noexcept {
  const unsigned sampling = thread.watching & watch_bit::sample;
  thread.watching =
      static_cast<std::uint8_t>(sampling | (the_recorder.is_on() ? watch_bit::trace : 0U));
}

inline trace_event event_for(const goroutine& g, const thread_state& thread) noexcept {
  return {now(),
          0,
          &g,
          nullptr,
          {},
          thread.sched->number,
          static_cast<std::uint16_t>(thread.proc->index),
          goroutine::site_in(g.tag)};
}

inline void sample_if_due(goroutine& g, thread_state& thread) noexcept {
  if ((thread.watching & watch_bit::sample) == 0 || g.owner != thread.sched) return;
  if (thread.random_below(8) != 0) return;  // The first after a checkpoint is not typical.
  thread.watching ^= watch_bit::sample;
  thread.sched->delays.begin(g);
}

/// For a G that is new or has been woken, before it is queued.
[[gnu::noinline]] inline void observe_ready(goroutine& g, thread_state& thread) noexcept {
  if ((thread.watching & watch_bit::trace) && g.owner)
    the_recorder.add(event_for(g, thread), thread);
  sample_if_due(g, thread);
}

/// The start of a run. It notes where the goroutine's own function is, unless that is far down.
inline trace_event begin_slice(const goroutine& g, const thread_state& thread) noexcept {
  trace_event slice = event_for(g, thread);
  if (g.pending) slice.waited_for = g.pending->waits_for;
  const frame* at = g.top;
  for (int depth = 0; at && depth < 8; ++depth, at = at->parent()) {
    slice.outermost = {identity_of(at->where), slice.outermost[0]};
  }
  if (at) slice.outermost = {};
  return slice;
}

}  // namespace goro::detail
