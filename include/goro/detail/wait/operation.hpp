// An operation is one kind of wait, written once. The same few functions serve `co_await`,
// `select`, cancellation and plain threads. It lives in the waiting frame, and supplies:
//
//   lock()          The spin lock that guards its object, or null if it has none.
//   ready()         Whether `poll` may succeed. A hint, except under the lock.
//   poll(woken)     Under the lock: takes effect and gives its outcome, or else gives `pending`.
//   enlist()        Under the lock, after a failed poll: joins the object's queue.
//   delist(woken)   Under the lock: leaves the queue, unless a waker has taken it out.
//   result()        What the `co_await` gives, once it has taken effect.
//   describe(to)    With no lock held: what a dump should know besides `waits_for`.
//
// A waker either carries the operation out for it, or tells it to `retry`.
#pragma once

#include <goro/detail/sched/wake.hpp>

namespace goro::detail {

struct operation : waiter {
  using waiter::waiter;

  /// What follows "waiting for" in a dump.
  static constexpr const char* waits_for = "an event";
  /// It has a `deadline()`, read under the lock, at which it must be polled again.
  static constexpr bool timed = false;
  /// It may be told to `retry`, and is then sure to be polled, even if it has been cancelled.
  static constexpr bool retries = false;
  /// On its own, it outlasts the goroutine's scope.
  static constexpr bool is_join = false;
  /// If it is ready, it wins against the end of the goroutine's scope.
  static constexpr bool reports_cancellation = false;
  /// Once ready it stays so, and its lock has an order of its own that addresses do not follow.
  static constexpr bool latches = false;
  /// It cannot just be dropped. Cancellation calls `interrupt(error, woken)` under the lock, and
  /// then waits for it to finish.
  static constexpr bool interruptible = false;
  /// It gives a `result`, which carries cancellation in place of an exception.
  static constexpr bool gives_errors = false;
  /// It may throw another goroutine's exception, whose trail then goes on at this `co_await`.
  static constexpr bool rethrows = false;

  static bool ready() noexcept { return true; }
  static void result() noexcept {}
  static void describe(wait_target&) noexcept {}
};

template <class Op>
concept is_operation = std::derived_from<std::remove_cvref_t<Op>, operation>;

/// The same wait, out of reach of the goroutine's scope.
template <class Op>
struct uncancellable : Op {
  static constexpr bool is_join = true;
  explicit uncancellable(Op op) noexcept : Op(op) {}
};

/// Polls, and records the outcome unless it is `pending`. An exception becomes `threw`.
template <class Op>
GORO_STEP bool took_effect(Op& op, g_list& woken) noexcept {
  outcome how = outcome::threw;
  try {
    how = op.poll(woken);
  } catch (...) {
    send_current_exception();
  }
  if (how == outcome::pending) return false;
  op.outcome = how;
  return true;
}

template <class Op>
void enlist(Op& op, goroutine& g, bool exclusive) noexcept {
  op.g = &g;
  op.exclusive = exclusive;
  op.outcome = outcome::pending;
  op.orphaned = 0;
  op.enlist();
}

/// Why the running goroutine's scope ended.
inline std::error_code cancellation_error() noexcept {
  return error_for(this_thread().current->scope->reason());
}

/// Throws for the outcome `cancelled` or `threw`.
[[noreturn, gnu::cold, gnu::noinline]] inline void throw_outcome(outcome how) {
  if (how == outcome::threw) std::rethrow_exception(receive_exception());
  throw cancelled(cancellation_error());
}

inline void throw_if_cancelled(const goroutine& g) {
  if (g.scope && has_ended(*g.scope)) [[unlikely]]
    throw_outcome(outcome::cancelled);
}

/// Carries an operation out if that takes no waiting. Any thread may call it.
template <class Op>
bool try_operation(Op& op) {
  {
    waking woken;
    const operation_guard guard(op.lock());
    if (!took_effect(op, woken)) return false;
  }
  if (op.outcome == outcome::threw) [[unlikely]]
    throw_outcome(op.outcome);
  return true;
}

/// Waits for an untimed operation by putting the calling thread to sleep.
template <class Op>
decltype(auto) wait_on_thread(Op&& op, const char* complaint_in_goroutine) {
  if (is_simulating()) {
    throw_panic("goro: a simulation has one thread, which cannot sleep: wait with co_await");
  }
  if (this_thread().current) throw_panic(complaint_in_goroutine);
  fork_guard::check();
  thread_goroutine self;
  do {
    {
      waking woken;
      const operation_guard guard(op.lock());
      if (took_effect(op, woken)) break;
      enlist(op, self, true);
    }
    self.wait();
  } while (op.outcome == outcome::retry);
  if (op.outcome == outcome::threw) throw_outcome(op.outcome);
  return op.result();
}

}  // namespace goro::detail
