// Putting a task or a wait under a context, so that every wait inside it ends with the context.
//
// Inside, I/O gives the context's error and other waits throw `cancelled`, which is caught here.
// A wait that has taken effect says so, even past the deadline; any other has had no effect.
#pragma once

#include <goro/base/defer.hpp>
#include <goro/sync/context.hpp>

namespace goro {
namespace detail {

template <class T>
using flattened = std::conditional_t<is_result<T>, T, result<T>>;

template <class T>
flattened<T> flatten(value_of<T>&& value) {
  if constexpr (is_result<T>) {
    return std::move(value);
  } else {
    return result<T>(std::in_place, std::move(value));
  }
}

template <class Op>
auto flat_result_of(Op& op) {
  if constexpr (requires { op.flat_result(); }) {
    return op.flat_result();
  } else {
    return flatten<decltype(op.result())>(call_for_value([&] { return op.result(); }));
  }
}

/// One wait, which reports cancellation without the cost of an exception. It is never a join.
template <class Op>
class flat_wait : public basic_awaiter<flat_wait<Op>, Op::timed> {
 public:
  explicit flat_wait(Op& op) noexcept : op_(op) { op_.outcome = outcome::pending; }

  [[nodiscard]] auto cases() const noexcept { return fixed_cases<true, false, Op>(op_); }
  void decide(verdict decided) noexcept { op_.outcome = decided.how; }

  auto await_resume() -> decltype(flat_result_of(std::declval<Op&>())) {
    if (op_.outcome == outcome::threw) throw_outcome(op_.outcome);
    if (op_.outcome != outcome::cancelled) return flat_result_of(op_);
    return cancellation_error();
  }

 private:
  Op& op_;
};

template <class Op>
struct flat_wait_for {
  explicit flat_wait_for(Op& wanted) noexcept : op(wanted) {}
  [[nodiscard]] flat_wait<Op> goro_awaiter() const noexcept { return flat_wait<Op>(op); }
  Op& op;
};

template <class X>
struct limited_result : std::type_identity<flattened<await_result<X&>>> {};
template <is_operation Op>
struct limited_result<Op> : std::type_identity<await_result<flat_wait_for<Op>>> {};

template <class X>
inline constexpr bool is_join = requires { requires X::is_join; };

template <class X>
task<typename limited_result<X>::type> run_limited(context limit, nanos until, X awaited) {
  goroutine& g = *this_thread().current;
  // A join ignores the scopes around it, and still does when it is given a limit of its own.
  cancel_scope scope(g.scope,
                     is_join<X> ? cancel_scope::kind::isolated : cancel_scope::kind::nested);
  cancel_link link;
  if (context_state* const given = limit.state().get()) {
    scope.given = given;
    given->govern(link, scope, until);
  } else {
    scope.deadline = until;
  }
  const defer unlink([&] { cancel_source::disown(link); });
  const deadline_alarm alarm(*this_thread().sched, scope);
  const scope_entry entry(g, scope);

  if constexpr (is_operation<X>) {
    co_return co_await flat_wait_for<X>(awaited);
  } else {
    try {
      if constexpr (std::is_void_v<await_result<X&>>) {
        co_await awaited;
        co_return {};
      } else {
        auto value = co_await awaited;
        co_return flatten<await_result<X&>>(std::move(value));
      }
    } catch (const cancelled&) {
      if (!has_ended(scope) && !has_passed(scope.deadline)) throw;
    }
    co_return error_for(scope.ended() ? scope.reason() : cancel_reason::timed_out);
  }
}

template <class X>
task<await_result<X&>> run_shielded(X awaited) {
  goroutine& g = *this_thread().current;
  cancel_scope scope(g.scope, cancel_scope::kind::isolated);
  const scope_entry entry(g, scope);
  co_return co_await awaited;
}

}  // namespace detail

/// Runs `awaited`, a task or one wait, until it finishes or `limit` ends. Gives one flat `result`,
/// whose error is then `std::errc::operation_canceled` or `std::errc::timed_out`. For a `recv` it
/// may also be `errc::closed`.
template <class X>
  requires detail::awaitable<X>
auto with(context limit, X&& awaited) {
  return detail::run_limited<std::decay_t<X>>(std::move(limit), detail::never,
                                              std::forward<X>(awaited));
}

/// The same, with `span` from this call as the limit.
template <class Rep, class Period, class X>
  requires detail::awaitable<X>
auto timeout(std::chrono::duration<Rep, Period> span, X&& awaited) {
  return detail::run_limited<std::decay_t<X>>({}, detail::deadline_after(span),
                                              std::forward<X>(awaited));
}

/// Runs `awaited` out of reach of the contexts around it, so that clean-up can finish.
template <class X>
  requires detail::awaitable<X>
auto shield(X&& awaited) {
  return detail::run_shielded<std::decay_t<X>>(std::forward<X>(awaited));
}

}  // namespace goro
