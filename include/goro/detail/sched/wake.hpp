// Making goroutines runnable. A woken G always goes through a queue, never onto its waker's stack.
// Everything here is called inside a runtime section, with no lock held.
#pragma once

#include <goro/detail/core/cancel.hpp>
#include <goro/detail/sched/observe.hpp>

namespace goro::detail {

/// Waits in one queue as a goroutine would, but is not run: its waker calls it, with no lock held.
struct stand_in : goroutine {
  explicit stand_in(void (*on_wake)(goroutine&, phase) noexcept) noexcept {
    lifecycle = on_wake;
    claim.store(claim_bit::parked, relaxed);
  }
};

/// The record of a plain thread that waits.
struct thread_goroutine : stand_in {
  thread_goroutine() noexcept
      : stand_in([](goroutine& self, phase) noexcept {
          static_cast<thread_goroutine&>(self).bell.ring();
        }) {}

  void wait() noexcept {
    reply_watch& replies = this_thread().replies;
    const nanos since = now();
    if (replies.is_due()) replies.watch([&] { return bell.is_rung(); }, [] { return false; });
    bell.wait();
    replies.note_wait(now() - since);
  }

  doorbell bell;
};

/// Wakes a sleeping P to search, unless one is searching already.
[[gnu::noinline]] inline void wake_searcher(scheduler& host) noexcept {
  if (!host.idle.read().needs_searcher()) return;
  if (sleeper* const chosen = host.idle.choose()) static_cast<processor*>(chosen)->io->notify();
}

inline void announce_surplus(scheduler& host) noexcept {
  light_barrier();
  if (host.idle.glance().needs_searcher()) [[unlikely]]
    wake_searcher(host);
}

inline void announce_handover(scheduler& host, processor& p) noexcept {
  p.handovers += 1;
  light_barrier();
  if (host.idle.glance().needs_looker()) [[unlikely]]
    wake_searcher(host);
}

/// Queues a goroutine from any thread.
[[gnu::noinline]] inline void inject(goroutine& g) noexcept {
  auto& host = static_cast<scheduler&>(*g.owner);
  const visit running(host);
  if (!running) return;
  g_list single;
  single.push(g);
  host.global.push(single);
  wake_searcher(host);
}

[[gnu::noinline]] inline void push_to_full_queue(scheduler& host, processor& p,
                                                 goroutine& g) noexcept {
  do {
    if (const g_list half = p.queue.take_half(); !half.empty()) host.global.push(half);
  } while (!p.queue.push(g));
  wake_searcher(host);
}

/// Queues a goroutine behind the others on the caller's own P. The caller announces it.
inline void push_local(scheduler& host, processor& p, goroutine& g) noexcept {
  if (!p.queue.push(g)) [[unlikely]]
    push_to_full_queue(host, p, g);
}

/// Makes a goroutine the next to run on the caller's own P.
inline void push_next(const thread_state& thread, processor& p, goroutine& g) noexcept {
  scheduler& host = *thread.sched;
  if (goroutine* const ousted = p.queue.put_next(g, thread)) {
    push_local(host, p, *ousted);
    announce_surplus(host);
  } else {
    announce_handover(host, p);
  }
}

/// One new goroutine is a hand-over. Several go to the ring in order, and do not each pass through
/// `runnext`, which would take an exchange whenever a thief is about.
inline void push_new(const thread_state& thread, processor& p, goroutine& g) noexcept {
  if (!p.queue.has_next() && !p.queue.has_newborn()) return push_next(thread, p, g);
  scheduler& host = *thread.sched;
  const auto append = [&](goroutine& each) {
    push_local(host, p, each);
    p.queue.note_newborn();
  };
  if (goroutine* const first = p.queue.take_next(thread)) append(*first);
  append(g);
  announce_surplus(host);
}

/// Lets go of a claimed G. True if it is one of this thread's runtime, for the caller to queue.
inline bool release_claimed(goroutine& g, thread_state& thread) noexcept {
  if (!finish_waking(g)) [[unlikely]]
    return false;
  g.state = g_state::runnable;
  if (thread.watching) [[unlikely]]
    observe_ready(g, thread);
  if (g.owner == nullptr) [[unlikely]] {
    g.lifecycle(g, goroutine::phase::start);
  } else if (g.owner != thread.sched) [[unlikely]] {
    inject(g);
  } else {
    return true;
  }
  return false;
}

/// Makes a claimed goroutine the next to run, while its data is warm.
[[gnu::noinline]] GORO_FLATTEN inline void ready_alone(goroutine& g,
                                                       thread_state& thread) noexcept {
  if (!release_claimed(g, thread)) return;
  if (processor* const p = thread.usable_processor()) [[likely]] {
    push_next(thread, *p, g);
  } else {
    inject(g);
  }
}

/// Makes claimed goroutines runnable, in order.
[[gnu::noinline]] inline void ready_all(g_list& woken, thread_state& thread) noexcept {
  if (woken.size() == 1) return ready_alone(*woken.pop(), thread);
  while (goroutine* const g = woken.pop()) {
    if (!release_claimed(*g, thread)) continue;
    if (processor* const p = thread.usable_processor()) [[likely]] {
      push_local(*thread.sched, *p, *g);
      announce_surplus(*thread.sched);
    } else {
      inject(*g);
    }
  }
}

/// The same for a hot path, whose list then stays in registers, or vanishes.
GORO_STEP inline void ready_gathered(const g_list& woken, thread_state& thread) noexcept {
  if (woken.size() == 1) {
    ready_alone(*woken.front(), thread);
  } else if (!woken.empty()) {
    g_list claimed = woken;
    ready_all(claimed, thread);
  }
}

/// A runtime section that gathers claimed goroutines, and readies them as it ends. Declare it
/// before the locks, so that it outlasts them.
class waking : public g_list {
 public:
  explicit waking(thread_state& thread = this_thread()) noexcept : section_(thread) {}
  waking(const waking&) = delete;
  waking& operator=(const waking&) = delete;
  [[gnu::always_inline]] ~waking() {
    if (!empty()) ready_all(*this, section_.thread());
  }

 private:
  runtime_section section_;
};

/// Queues a new goroutine. Its owner may be another runtime than the caller's.
[[gnu::noinline]] GORO_FLATTEN inline void launch(goroutine& g, thread_state& thread) noexcept {
  const runtime_section section(thread);
  auto& host = static_cast<scheduler&>(*g.owner);
  processor* const p = &host == thread.sched ? thread.usable_processor() : nullptr;
  count_start(host, p);
  g.state = g_state::runnable;
  if (thread.watching) [[unlikely]]
    observe_ready(g, thread);
  if (p) [[likely]] {
    push_new(thread, *p, g);
  } else {
    inject(g);
  }
}

/// Arms a timer from any thread: on its own P if it holds one of `host`'s.
inline void arm_timer(scheduler& host, timer_node& timer, nanos when) noexcept {
  thread_state& thread = this_thread();
  const runtime_section section(thread);
  if (processor* const p = &host == thread.sched ? thread.usable_processor() : nullptr) {
    p->timers.arm(timer, when);
  } else if (const visit running(host); running) {
    processor& first = *host.processors().front();
    first.timers.arm(timer, when);
    first.io->notify();
  }
}

[[gnu::noinline]] inline void cancel_now(cancel_source& source,
                                         cancel_reason why = cancel_reason::cancelled,
                                         std::error_code cause = {}) noexcept {
  waking woken;
  source.cancel(why, cause, woken);
}

/// Cancels all that `scope` is in, short of a shield.
inline void cancel_outermost(cancel_scope& scope, g_list& woken) noexcept {
  cancel_scope* outermost = &scope;
  while (outermost->outer) outermost = outermost->outer;
  if (outermost->isolated) return;
  outermost->cancel(cancel_reason::cancelled, {}, woken);
}

[[gnu::noinline]] inline void join_outer_scopes(cancel_scope& scope) noexcept {
  waking woken;
  scope.join_outer_scopes(woken);
}

/// Whether the scope, or one around it, has ended.
inline bool has_ended(cancel_scope& scope) noexcept {
  if (!scope.joined()) [[unlikely]]
    join_outer_scopes(scope);
  return scope.ended();
}

}  // namespace goro::detail
