// Running one goroutine until it needs the scheduler.
//
// A task calls another on the native stack only down to `stack_floor`. Past that, and after any
// suspension, frames are resumed from this loop, so no depth of calls relies on tail calls. An
// awaiter only records what the G wants; nothing is published until `resume` has returned and the
// frame is at rest.
#pragma once

#include <goro/detail/sched/wake.hpp>

namespace goro::detail {

/// `goexit`: destroys frames, innermost first, down to one that has children to join.
[[gnu::noinline]] inline void unwind(goroutine& g) noexcept {
  while (g.top && !is_forking(g)) {
    frame& innermost = *g.top;
    g.pop(innermost);
    innermost.destroy();
  }
}

enum class stop_cause : std::uint8_t { finished, parked, rescheduled, yielded };

/// Called, and returns, inside the scheduler loop's runtime section. User code runs outside it.
/// After `parked` and `finished`, the G is no longer the caller's to touch.
inline stop_cause execute(goroutine& g, thread_state& thread, bool& had_scope) noexcept {
  thread.current = &g;
  g.state = g_state::running;
  thread.next = step::resume;
  thread.leave_for_task();

  if (const continuation_kind* const rest = std::exchange(g.pending, nullptr)) {
    if (rest->run) rest->run(g.awaiter());
  } else if (!g.top) {
    g.lifecycle(g, goroutine::phase::start);
  }
  while (thread.next == step::resume && g.top) {
    if (is_forking(g)) [[unlikely]] {
      g.scope->fork->proceed(*g.scope->fork);
    } else {
      g.top->resume();
    }
    if (thread.next == step::exit) [[unlikely]] {
      unwind(g);
      thread.next = step::resume;
    }
    if (thread.next == step::resume && g.top && thread.spend_budget())
      thread.next = step::reschedule;
  }
  had_scope = g.scope && !is_forking(g);  // At a join it has no sibling left to run.
  if (thread.next == step::resume) {
    thread.next = step::finish;
    g.lifecycle(g, goroutine::phase::finish);
  }

  thread.enter_from_task();  // A G that parks is inside already.
  thread.current = nullptr;
  if (thread.next == step::park) [[likely]] {
    g.begin_waiting(thread.proc->checked_at);
    release_parking_lock(thread);
    return stop_cause::parked;
  }
  if (thread.next == step::finish) return stop_cause::finished;
  if (thread.next == step::park_shared) {
    g.begin_waiting(thread.proc->checked_at);
    if (finish_parking(g)) return stop_cause::parked;
  }
  g.state = g_state::runnable;
  return thread.next == step::yield ? stop_cause::yielded : stop_cause::rescheduled;
}

/// The same, for a trace or a sample of delays.
[[gnu::noinline]] inline stop_cause execute_observed(goroutine& g, thread_state& thread,
                                                     bool& had_scope) noexcept {
  if (g.tag & goroutine::timed) thread.sched->delays.end(g);
  const bool traced = (thread.watching & watch_bit::trace) != 0;
  trace_event slice = traced ? begin_slice(g, thread) : trace_event{};
  const stop_cause cause = execute(g, thread, had_scope);
  if (traced) {
    slice.end = now();
    the_recorder.add(slice, thread);
  }
  if (cause == stop_cause::yielded) sample_if_due(g, thread);
  return cause;
}

}  // namespace goro::detail
