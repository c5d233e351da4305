// Awaiting operations: what stands between a `co_await` and the wait protocol.
//
// A wait is attempted inside a runtime section, by a thread that holds a P. A G that suspends
// stays inside that section, and leaves in `thread.next` what the scheduler loop must do. Whatever
// is left of the wait when it next runs is its `pending` continuation.
#pragma once

#include <goro/detail/wait/choice.hpp>

namespace goro::detail {

struct no_alarm {};

/// The steps that all waits share. `Derived` has `cases()` and `decide(verdict)`, and may hide
/// `attempt` with a quicker one.
template <class Derived, bool Timed>
class basic_awaiter : protected continuation {
 public:
  static bool await_ready() noexcept { return false; }

  bool await_suspend(std::coroutine_handle<>,
                     std::source_location where = std::source_location::current()) noexcept {
    return begin(where);
  }

 protected:
  static constexpr bool rethrows = false;

  /// The body of `await_suspend`. What is `at_hand` is passed on to `attempt`.
  template <class... AtHand>
  GORO_FLATTEN bool begin(std::source_location where, AtHand*... at_hand) noexcept {
    thread_state& thread = this_thread();
    thread.enter_from_task();
    if (thread.spend_budget()) [[unlikely]] {
      suspend(thread, step::reschedule, kind_of<attempt_later>);
    } else if (self().attempt(thread, at_hand...)) {
      if constexpr (Derived::rethrows) thread.current->top->where = where;
      thread.leave_for_task();
      return false;
    }
    thread.current->top->where = where;
    return true;
  }

  [[gnu::cold]] static void describe(continuation& rest, target_sink add, void* context) {
    static_cast<basic_awaiter&>(rest).self().cases().each([&]<class Op>(Op& op, std::size_t) {
      wait_target target{.what = Op::waits_for, .destroyed = op.orphaned != 0};
      op.describe(target);
      add(context, target);
    });
  }

  static constexpr const char* title() noexcept {
    return decltype(std::declval<Derived&>().cases())::waits_for;
  }

  template <auto Run, auto Rouse>
  static constexpr continuation_kind parked{Run, Rouse, describe, title()};

  /// True if the wait is over.
  bool attempt(thread_state& thread) noexcept { return attempt_shared(thread); }

  [[gnu::noinline]] GORO_FLATTEN bool attempt_shared(thread_state& thread) noexcept {
    g_list woken;
    const verdict decided = choice(self().cases(), thread, woken).attempt(alarm());
    if (!woken.empty()) ready_all(woken, thread);
    if (decided) {
      self().decide(decided);
    } else {
      suspend(thread, step::park_shared, parked<withdraw, rouse_shared>);
    }
    return static_cast<bool>(decided);
  }

  void suspend(thread_state& thread, step how, const continuation_kind& then) noexcept {
    thread.current->set_pending(then, *this);
    thread.next = how;
  }

  [[gnu::noinline]] static void attempt_later(continuation& rest) noexcept {
    auto& awaiter = static_cast<basic_awaiter&>(rest);
    thread_state& thread = this_thread();
    thread.enter_from_task();
    if (thread.lease.load(relaxed) != lease_state::held) [[unlikely]] {
      awaiter.suspend(thread, step::check_in, kind_of<attempt_later>);
    } else if (awaiter.self().attempt(thread)) {
      thread.leave_for_task();
    }
  }

 private:
  GORO_FLATTEN static void withdraw(continuation& rest) noexcept {
    auto& awaiter = static_cast<basic_awaiter&>(rest);
    {
      thread_state& thread = this_thread();
      waking woken(thread);
      if (const verdict won =
              choice(awaiter.self().cases(), thread, woken).withdraw(awaiter.alarm())) {
        return awaiter.self().decide(won);
      }
    }
    attempt_later(rest);
  }

  static void rouse_shared(continuation&, goroutine& g, g_list& woken) noexcept {
    wake_to_retry(g, woken);
  }

  Derived& self() noexcept { return static_cast<Derived&>(*this); }

  wait_alarm* alarm() noexcept {
    if constexpr (Timed) {
      return &alarm_;
    } else {
      return nullptr;
    }
  }

  [[no_unique_address]] std::conditional_t<Timed, wait_alarm, no_alarm> alarm_;
};

/// Awaits one operation. With no scope and no deadline it waits in one queue only, which takes no
/// atomic but that queue's lock.
template <class Op>
class operation_awaiter : public basic_awaiter<operation_awaiter<Op>, Op::timed> {
  using base = basic_awaiter<operation_awaiter, Op::timed>;
  friend base;

 public:
  explicit operation_awaiter(Op& op) noexcept : op_(op) { op_.outcome = outcome::pending; }

  /// Inlined, it has in registers what the caller has only just stored.
  [[gnu::always_inline]] bool await_suspend(
      std::coroutine_handle<>,
      std::source_location where = std::source_location::current()) noexcept {
    return this->begin(where, &op_, op_.lock());
  }

  auto await_resume() -> decltype(std::declval<Op&>().result()) {
    if constexpr (Op::gives_errors) {
      if (op_.outcome == outcome::cancelled) return cancellation_error();
    }
    if (op_.outcome >= outcome::cancelled) [[unlikely]]
      throw_outcome(op_.outcome);
    return op_.result();
  }

 private:
  static constexpr bool rethrows = Op::rethrows;

  [[nodiscard]] auto cases() const noexcept { return fixed_cases<false, false, Op>(op_); }
  void decide(verdict decided) noexcept { op_.outcome = decided.how; }

  bool attempt(thread_state& thread) noexcept { return attempt(thread, &op_, op_.lock()); }

  GORO_STEP bool attempt(thread_state& thread, Op* op, spin_lock* lock) noexcept {
    goroutine& g = *thread.current;
    if (!Op::is_join && GORO_RARELY(g.scope)) return this->attempt_shared(thread);
    g_list woken;
    bool over = false;
    {
      operation_guard guard(lock, thread);
      over = took_effect(*op, woken);
      if (!over && !has_deadline()) {
        g.claim.store(claim_bit::parked, relaxed);  // The unlock releases it to the waker.
        enlist(*op, g, true);
        guard.keep_until_parked(thread);
        this->suspend(thread, step::park,
                      base::template parked<(Op::retries ? retry_if_told : nullptr), rouse>);
        return false;
      }
    }
    ready_gathered(woken, thread);
    return over || this->attempt_shared(thread);
  }

  [[nodiscard]] bool has_deadline() const noexcept {
    if constexpr (Op::timed) {
      return op_.deadline() != never;
    } else {
      return false;
    }
  }

  static void rouse(continuation& rest, goroutine&, g_list& woken) noexcept {
    Op& op = static_cast<operation_awaiter&>(rest).op_;
    if (Op::is_join) return;
    const operation_guard guard(op.lock());
    if (op.outcome != outcome::pending) return;
    op.delist(woken);
    op.g->pending = &kind_of<base::attempt_later>;
    woken.push(*op.g);
  }

  static void retry_if_told(continuation& rest) noexcept {
    if (static_cast<operation_awaiter&>(rest).op_.outcome == outcome::retry) {
      base::attempt_later(rest);
    }
  }

  Op& op_;
};

/// An awaiter that holds its own operation.
template <class Op>
class owning_awaiter : Op, public operation_awaiter<Op> {
 public:
  explicit owning_awaiter(auto& argument) noexcept
      : Op(argument), operation_awaiter<Op>(static_cast<Op&>(*this)) {}
  owning_awaiter(const owning_awaiter&) = delete;
  owning_awaiter& operator=(const owning_awaiter&) = delete;
};

}  // namespace goro::detail
