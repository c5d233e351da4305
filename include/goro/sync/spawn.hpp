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

  /// Its runtime stopped first. It may still be computing, so `outcome` cannot be read.
  void abandon() noexcept {
    abandoned.store(true, relaxed);  // Counting down releases it.
    running.add(-1);
  }

  T take() {
    if (abandoned.load(relaxed)) throw cancelled();
    const bool first = !joined.exchange(true, relaxed);
    if (outcome.error) rethrow_here(outcome.error);
    if (!outcome.value) throw cancelled();
    if constexpr (!std::is_void_v<T>) {
      if (!first)
        throw_panic("goro: a join_handle was awaited twice, and its value has been taken");
      return std::move(*outcome.value);
    }
  }

  counter running{1};
  call_of<T> outcome;
  atomic<bool> joined{false}, abandoned{false};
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
  static constexpr const char* waits_for = "a goroutine to end";
  using wait::wait;
};

template <class T>
class value_wait : public counter::wait {
 public:
  static constexpr const char* waits_for = end_wait::waits_for;
  static constexpr bool rethrows = true;
  explicit value_wait(join_state<T>& state) noexcept : wait(state.running), state_(state) {}
  T result() { return state_.take(); }

 private:
  join_state<T>& state_;
};

/// Waits for a goroutine's end in place of a joiner, calls `Fn` and frees itself.
template <class Fn>
class end_callback : stand_in {
 public:
  static void attach(counter& running, Fn fn) {
    auto* const self = new end_callback(running, std::move(fn));
    waking woken;
    const operation_guard guard(self->wait_.lock());
    if (took_effect(self->wait_, woken)) {
      woken.push(*self);
    } else {
      enlist(self->wait_, *self, true);
    }
  }

 private:
  end_callback(counter& running, Fn fn) : stand_in(call), wait_(running), fn_(std::move(fn)) {}

  static void call(goroutine& record, phase) noexcept {
    thread_state& thread = this_thread();
    goroutine* const before = std::exchange(thread.current, thread.living());
    try {
      const user_section outside(thread);
      const owned<end_callback> self(&static_cast<end_callback&>(record));
      self->fn_();
    } catch (const cancelled&) {  // NOLINT(bugprone-empty-catch): a normal end, as for a goroutine
    }
    thread.current = before;
  }

  counter::wait wait_;
  Fn fn_;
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

  /// The outcome of a goroutine that is known to have ended, as it has in `on_done`.
  T get() const {  // NOLINT(*-nodiscard): may only rethrow
    if (!state().running.is_zero()) {
      detail::throw_panic("goro: get() before the goroutine ended: co_await it, or use on_done");
    }
    return state().take();
  }

  /// Calls the plain function `callback`, with this handle or with nothing, once the goroutine has
  /// ended: on the thread that ended it, or at once on this one. Any exception but
  /// `cancelled` that leaves it ends the program.
  template <class Fn>
    requires std::invocable<Fn&, join_handle> || std::invocable<Fn&>
  void on_done(Fn callback) const {
    auto bound = [self = *this, fn = std::move(callback)]() mutable {
      if constexpr (std::invocable<Fn&, join_handle>) {
        return fn(self);
      } else {
        return fn();
      }
    };
    static_assert(!detail::is_task<decltype(bound())>,
                  "on_done takes a plain function: a goroutine can co_await the handle");
    detail::end_callback<decltype(bound)>::attach(state().running, std::move(bound));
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

/// `make_sink` may wrap the goroutine's `joinable`.
template <class MakeSink, class Fn, class... Args>
auto spawn_on(origin host, MakeSink make_sink, Fn&& fn, Args&&... args) {
  static_assert(check_startable<Fn, Args...>());
  using T = goroutine_gives<Fn, Args...>;
  constexpr bool at_risk = (at_risk_in_co_await<Fn>() || ... || at_risk_in_co_await<Args>());
  shared<join_state<T>> state(new join_state<T>);
  auto sink = make_sink(joinable<T>{state});
  start_goroutine<decltype(sink)>(host, std::move(sink), std::forward<Fn>(fn),
                                  std::forward<Args>(args)...);
  return std::conditional_t<at_risk, named_handle<T, std::true_type>, join_handle<T>>(
      std::move(state));
}

template <class... Call>
auto spawn_from(call_site site, Call&&... call) {
  return spawn_on({current_scheduler(outside_runtime), site}, std::identity(),
                  std::forward<Call>(call)...);
}

}  // namespace detail

/// As `go`, and gives a `join_handle`.
GORO_STARTER(auto, spawn, detail::spawn_from)

}  // namespace goro
