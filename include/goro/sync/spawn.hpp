#pragma once

#include <goro/detail/core/shared.hpp>
#include <goro/detail/wait/counter.hpp>
#include <goro/sync/selectable.hpp>
#include <goro/task/start.hpp>

namespace goro {
namespace detail {

/// The goroutine writes `outcome` before it counts `running` down. Afterwards it is only read,
/// apart from the one move of the value.
template <class T>
struct join_state : pool::allocated, counted {
  join_state() = default;
  join_state(const join_state&) = delete;
  join_state& operator=(const join_state&) = delete;
  ~join_state() {
    if (outcome.error && !joined.load(relaxed)) report_panic(*host, outcome.error);
  }

  T take() {
    const bool first = !joined.exchange(true, relaxed);
    if (outcome.error) std::rethrow_exception(outcome.error);
    if (!outcome.value) throw cancelled();
    if constexpr (!std::is_void_v<T>) {
      if (!first)
        throw_panic("goro: a join_handle was awaited twice, and its value has been taken");
      return std::move(*outcome.value);
    }
  }

  counter running{1};
  call_of<T> outcome;
  atomic<bool> joined{false};
  std::shared_ptr<scheduler> host;  ///< Set with an error, for its `on_panic`.
};

template <class T>
struct joinable {
  static void attach(goroutine&) noexcept {}
  [[nodiscard]] call_of<T>* slot() const noexcept { return &state->outcome; }

  auto finish() noexcept {
    if (state->outcome.error) state->host = this_thread().sched->shared_from_this();
    return [ended = std::move(state)] { ended->running.add(-1); };
  }

  shared<join_state<T>> state;
};

class [[GORO_AWAITABLE]] end_wait : public counter::wait, public selectable<end_wait> {
 public:
  using wait::wait;
};

template <class T>
class value_wait : public counter::wait {
 public:
  explicit value_wait(join_state<T>& state) noexcept : wait(state.running), state_(state) {}
  T result() { return state_.take(); }

 private:
  join_state<T>& state_;
};

}  // namespace detail

/// A shared handle to a goroutine. `co_await` gives its value, once, or rethrows its exception;
/// after `goexit` it throws `cancelled`. Cancelling that wait leaves the goroutine running. If the
/// last handle is dropped unjoined, an exception is treated as it is for `go`.
template <class T = void>
class [[nodiscard(
    "keep the handle to join the goroutine, or start it with goro::go")]] join_handle {
 public:
  explicit join_handle(detail::shared<detail::join_state<T>> state) noexcept
      : state_(std::move(state)) {}

  /// Waits until it has ended, without taking its outcome.
  detail::end_wait done() const { return detail::end_wait(state().running); }

  /// `co_await` for a plain thread.
  T blocking_get() const {  // NOLINT(*-nodiscard): may only wait
    return detail::wait_on_thread(detail::value_wait<T>(state()),
                                  "goro: a blocking join inside a goroutine: write co_await");
  }

  [[nodiscard]] auto goro_awaiter() const {
    return detail::owning_awaiter<detail::value_wait<T>>(state());
  }

 private:
  [[nodiscard]] detail::join_state<T>& state() const {
    if (!state_) detail::throw_panic("goro: use of a join_handle that was moved from");
    return *state_;
  }

  detail::shared<detail::join_state<T>> state_;
};

namespace detail {

/// The handle to a goroutine whose function GCC 12 would destroy twice in `co_await spawn(...)`.
template <class T, class AtRisk>
struct [[nodiscard(
    "keep the handle to join the goroutine, or start it with goro::go")]] named_handle
    : join_handle<T> {
  using join_handle<T>::join_handle;

  [[nodiscard]] auto goro_awaiter() const& { return join_handle<T>::goro_awaiter(); }
  [[nodiscard]] auto goro_awaiter() && {
    static_assert(!AtRisk::value,
                  "GCC 12 destroys an owning lambda or aggregate twice when it is written inside a "
                  "co_await expression. Write auto h = goro::spawn(...); and then co_await h");
    return join_handle<T>::goro_awaiter();
  }
};

template <class Fn, class... Args>
auto spawn_on(scheduler& host, Fn&& fn, Args&&... args) {
  static_assert(check_startable<Fn, Args...>());
  using T = goroutine_gives<Fn, Args...>;
  constexpr bool at_risk = (at_risk_in_co_await<Fn>() || ... || at_risk_in_co_await<Args>());
  shared<join_state<T>> state(new join_state<T>);
  start_goroutine<joinable<T>>(host, joinable<T>{state}, std::forward<Fn>(fn),
                               std::forward<Args>(args)...);
  return std::conditional_t<at_risk, named_handle<T, std::true_type>, join_handle<T>>(
      std::move(state));
}

}  // namespace detail

/// As `go`, and gives a `join_handle`.
template <class Fn, class... Args>
auto spawn(Fn&& fn, Args&&... args) {
  return detail::spawn_on(detail::current_scheduler(detail::outside_runtime), std::forward<Fn>(fn),
                          std::forward<Args>(args)...);
}

}  // namespace goro
