// One value, from a callback or any thread, to a goroutine.
#pragma once

#include <goro/base/defer.hpp>
#include <goro/detail/core/shared.hpp>
#include <goro/detail/wait/counter.hpp>
#include <goro/sync/selectable.hpp>

namespace goro {
namespace detail {

/// Whoever sets `claimed` first writes the outcome, and then counts `pending` down.
template <class T>
struct promise_state : pool::allocated, counted {
  template <class... Args>
  bool settle(Args&&... args) {
    if (claimed.exchange(true, relaxed)) return false;
    const defer publish([this] { pending.add(-1); });  // If this throws, the promise is broken.
    outcome.emplace(std::forward<Args>(args)...);
    return true;
  }

  result<T> take() {
    if (!outcome) return errc::broken_promise;
    if (!*outcome) return outcome->error();
    if (!std::is_void_v<T> && taken.exchange(true, relaxed)) {
      throw_panic("goro: a promise was awaited twice, and its value has been taken");
    }
    return std::move(*outcome);
  }

  counter pending{1};
  atomic<bool> claimed{false}, taken{false};
  std::optional<result<T>> outcome;
};

template <class T>
class [[GORO_AWAITABLE]] promise_wait : public counter::wait, public selectable<promise_wait<T>> {
 public:
  static constexpr const char* waits_for = "a promise";
  static constexpr bool gives_errors = true;

  explicit promise_wait(const shared<promise_state<T>>& state) noexcept
      : wait(state->pending), state_(state) {}
  goro::result<T> result() { return state_->take(); }

 private:
  shared<promise_state<T>> state_;
};

}  // namespace detail

/// The waiting side of a `promise`, which does not keep it from being broken.
template <class T = void>
class [[GORO_AWAITABLE]] future {
 public:
  explicit future(detail::shared<detail::promise_state<T>> state) noexcept
      : state_(std::move(state)) {}

  /// Gives the `result`; a value can be taken once. `co_await f` is the same. A wait that is
  /// cancelled, or loses a `select`, leaves the value for the next.
  detail::promise_wait<T> wait() const { return detail::promise_wait<T>(state()); }

  /// `wait` for a plain thread.
  result<T> blocking_get() const {
    return detail::wait_on_thread(wait(), "goro: blocking_get inside a goroutine: write co_await");
  }

  [[nodiscard]] auto goro_awaiter() const {
    return detail::owning_awaiter<detail::promise_wait<T>>(state());
  }

 protected:
  [[nodiscard]] const detail::shared<detail::promise_state<T>>& state() const {
    if (!state_) detail::throw_panic("goro: use of a promise or future that was moved from");
    return state_;
  }

 private:
  detail::shared<detail::promise_state<T>> state_;
};

/// A shared handle that any thread completes, and that can be awaited as its future is. If every
/// copy is dropped first, the wait gives `errc::broken_promise`. So a goroutine that wants to hear
/// of that awaits `get_future()`, and keeps no copy of the promise.
template <class T = void>
class promise : public future<T> {
 public:
  promise()
      : future<T>(detail::shared(new detail::promise_state<T>)),
        keeper_(new keeper(this->state())) {}

  future<T> get_future() const { return future<T>(this->state()); }

  // NOLINTBEGIN(*-nodiscard)
  /// Only the first completion counts. The others give false, and leave their arguments untouched.
  template <class... Args>
    requires std::constructible_from<detail::value_of<T>, Args...>
  bool set_value(Args&&... args) const {
    return completer()->settle(std::in_place, std::forward<Args>(args)...);
  }

  template <detail::error_like E>
  bool set_error(E error) const {
    const std::error_code code = detail::to_error_code(error);
    if (!code) detail::throw_panic("goro: promise::set_error was given an empty error code");
    return completer()->settle(code);
  }
  // NOLINTEND(*-nodiscard)

 private:
  using shared_state = detail::shared<detail::promise_state<T>>;

  struct keeper : detail::pool::allocated, detail::counted {
    explicit keeper(shared_state of) noexcept : state(std::move(of)) {}
    keeper(const keeper&) = delete;
    keeper& operator=(const keeper&) = delete;
    ~keeper() {
      if (!state->claimed.exchange(true, detail::relaxed)) state->pending.add(-1);
    }

    shared_state state;
  };

  detail::promise_state<T>* completer() const { return this->state().get(); }

  detail::shared<keeper> keeper_;
};

}  // namespace goro
