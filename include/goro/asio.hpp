// Awaiting Asio and Beast operations: `co_await socket.async_read_some(buffer, goro::use_task)`.
//
// It is for standalone Asio if that was included first or Boost is absent, and else for Boost.Asio.
//
// An operation is started, and cancelled, on its I/O object's executor, since Asio's objects are
// not thread-safe. Its handler only makes the goroutine runnable. Cancellation needs Asio 1.19 or
// Boost 1.77; with an older one, or with no executor known, a started operation runs to its end.
#pragma once

#include <goro/goro.hpp>

#if defined(ASIO_VERSION) || defined(ASIO_STANDALONE) || !__has_include(<boost/asio/version.hpp>)
#define GORO_ASIO_NAMESPACE asio
#include <asio/async_result.hpp>
#include <asio/bind_executor.hpp>
#include <asio/dispatch.hpp>
#include <asio/error.hpp>
#include <asio/post.hpp>
#include <asio/version.hpp>
#if ASIO_VERSION >= 101900
#include <asio/cancellation_signal.hpp>
#define GORO_ASIO_CANCELS 1
#endif
#else
#define GORO_ASIO_NAMESPACE boost::asio
#include <boost/asio/async_result.hpp>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/error.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/version.hpp>
#if BOOST_ASIO_VERSION >= 101900
#include <boost/asio/cancellation_signal.hpp>
#define GORO_ASIO_CANCELS 1
#endif
#endif

namespace goro {

/// The type of `use_task`. `Executor` is `std::monostate` unless one was named.
template <class Executor = std::monostate>
struct use_task_t {
  constexpr use_task_t() = default;
  explicit use_task_t(Executor named) : executor(std::move(named)) {}

  /// For an operation that does not say what its executor is: `goro::use_task.on(strand)`.
  template <class Other>
  [[nodiscard]] use_task_t<Other> on(Other other) const {
    return use_task_t<Other>(std::move(other));
  }

  Executor executor{};
};

/// A completion token that makes an operation a `task`. What that gives follows the handler:
///
///   (error_code)          result<>           (exception_ptr, T...)  the value, or it rethrows
///   (error_code, size_t)  io_result          (T...)                 the value
///   (error_code, T...)    result<T>          Several values are a tuple.
///
/// If the goroutine's context ends, the operation is cancelled and waited for, and gives that
/// context's error unless it finished first. Buffers and the I/O object must live until then.
inline constexpr use_task_t<> use_task;

namespace detail::asio_bridge {

namespace io = ::GORO_ASIO_NAMESPACE;
using io_error = decltype(io::error::make_error_code(io::error::operation_aborted));

template <class... Values>
auto pack(Values&&... values) {
  if constexpr (sizeof...(Values) == 1) {
    return (std::forward<Values>(values), ...);
  } else if constexpr (sizeof...(Values) > 1) {
    return std::tuple(std::forward<Values>(values)...);
  }
}

template <class... Values>
using packed = decltype(pack(std::declval<Values>()...));

/// Turns a handler's arguments into what the `co_await` gives. `why` is set if it was cancelled.
template <class... Values>
struct outcome {
  using type = packed<Values...>;
  static type make(std::error_code, Values... values) { return pack(std::move(values)...); }
  [[noreturn]] static type fail(std::error_code why) { throw cancelled(why); }
};

template <class... Values>
struct outcome<std::exception_ptr, Values...> : outcome<Values...> {
  static packed<Values...> make(std::error_code, std::exception_ptr error, Values... values) {
    if (error) std::rethrow_exception(std::move(error));
    return pack(std::move(values)...);
  }
};

template <class... Values>
struct outcome<io_error, Values...> {
  static constexpr bool counts = std::is_same_v<packed<Values...>, std::size_t>;
  using type = std::conditional_t<counts, io_result, result<packed<Values...>>>;

  static type make(std::error_code why, io_error reported, Values... values) {
    std::error_code error;
    if (reported) error = reported;
    if (why && reported == io::error::operation_aborted) error = why;
    if constexpr (counts) {
      return io_result(values..., error);
    } else {
      return error ? type(error) : type(std::in_place, std::move(values)...);
    }
  }
  static type fail(std::error_code why) { return why; }
};

/// The executor's side writes everything, and then counts `pending` down. A cancellation that was
/// posted may come later still, so the state is shared.
template <class... Args>
struct operation_state {
  counter pending{1};
  std::optional<std::tuple<Args...>> arguments;
  std::exception_ptr thrown;
  hint<bool> finished;
#if defined(GORO_ASIO_CANCELS)
  io::cancellation_signal stop;
#endif
};

/// One for the handler and one for the initiation. The goroutine goes on when both are gone, which
/// is also how it learns that a stopped `io_context` has dropped them.
template <class State>
class ticket {
 public:
  explicit ticket(std::shared_ptr<State> of) noexcept : state(std::move(of)) {
    state->pending.add(1);
  }
  ticket(ticket&&) noexcept = default;
  ticket& operator=(ticket&&) = delete;
  ~ticket() {
    if (state) state->pending.add(-1);
  }

  std::shared_ptr<State> state;
};

template <class State>
struct handler : ticket<State> {
  using ticket<State>::ticket;

  template <class... Given>
  void operator()(Given&&... given) {
    const ticket<State> spent(std::move(*this));
    spent.state->finished = true;
    spent.state->arguments.emplace(std::forward<Given>(given)...);
  }

#if defined(GORO_ASIO_CANCELS)
  using cancellation_slot_type = io::cancellation_slot;
  [[nodiscard]] cancellation_slot_type get_cancellation_slot() const noexcept {
    return this->state ? this->state->stop.slot() : cancellation_slot_type();
  }
#endif
};

template <class Executor>
inline constexpr bool is_known = !std::is_same_v<Executor, std::monostate>;

inline std::monostate executor_behind() noexcept { return {}; }

/// Beast's initiations have no executor, but their first argument points to the stream, or to a
/// WebSocket's state.
template <class First, class... Rest>
auto executor_behind([[maybe_unused]] const First& first, const Rest&...) {
  if constexpr (requires { first->get_executor(); }) {
    return first->get_executor();
  } else if constexpr (requires { first->stream().get_executor(); }) {
    return first->stream().get_executor();
  } else {
    return executor_behind();
  }
}

template <class Named, class Initiation, class... Given>
auto choose_executor([[maybe_unused]] const Named& named,
                     [[maybe_unused]] const Initiation& initiation,
                     [[maybe_unused]] const Given&... given) {
  if constexpr (is_known<Named>) {
    return named;
  } else if constexpr (requires { initiation.get_executor(); }) {
    return initiation.get_executor();
  } else {
    return executor_behind(given...);
  }
}

template <class State, class Executor, class Initiation, class... Given>
void start(const std::shared_ptr<State>& state, const Executor& executor, Initiation& initiation,
           Given&... given) {
  const defer let_go([&] { state->pending.add(-1); });
  if constexpr (is_known<Executor>) {
    io::dispatch(executor, [&, held = ticket(state)] {
      try {
        std::move(initiation)(io::bind_executor(executor, handler<State>(held.state)),
                              std::move(given)...);
      } catch (...) {
        held.state->thrown = std::current_exception();
      }
    });
  } else {
    std::move(initiation)(handler<State>(state), std::move(given)...);
  }
}

template <class State, class Executor>
void cancel([[maybe_unused]] const std::shared_ptr<State>& state,
            [[maybe_unused]] const Executor& executor) {
#if defined(GORO_ASIO_CANCELS)
  if constexpr (is_known<Executor>) {
    if (state->pending.is_zero()) return;
    io::post(executor, [state] {
      if (!state->finished && !state->pending.is_zero())
        state->stop.emit(io::cancellation_type::all);
    });
  }
#endif
}

template <class... Args>
struct completion {
  using given_by = outcome<Args...>;
  using task_type = task<typename given_by::type>;

  template <class Executor, class Initiation, class... Given>
  static task_type run(Executor executor, Initiation initiation, Given... given) {
    const auto state = std::make_shared<operation_state<Args...>>();
    const foreign_wait outstanding = begin_foreign_wait();
    std::error_code why;
    bool started = false;
    try {
      throw_if_cancelled(*this_thread().current);
      start(state, executor, initiation, given...);
      started = true;
      co_await counter::wait(state->pending);
    } catch (const cancelled& ended) {
      why = ended.code();
    }
    if (why && started) {
      cancel(state, executor);
      co_await join_wait(state->pending);
    }

    if (state->thrown) std::rethrow_exception(state->thrown);
    if (!state->arguments) {
      co_return given_by::fail(why ? why : error_for(cancel_reason::cancelled));
    }
    co_return std::apply([&](Args&... values) { return given_by::make(why, std::move(values)...); },
                         *state->arguments);
  }
};

}  // namespace detail::asio_bridge
}  // namespace goro

template <class Executor, class R, class... Args>
class GORO_ASIO_NAMESPACE::async_result<goro::use_task_t<Executor>, R(Args...)> {
  using completion = goro::detail::asio_bridge::completion<std::decay_t<Args>...>;

 public:
  using return_type = typename completion::task_type;

  template <class Initiation, class... Given>
  static return_type initiate(Initiation&& initiation, const goro::use_task_t<Executor>& token,
                              Given&&... given) {
    auto executor =
        goro::detail::asio_bridge::choose_executor(token.executor, initiation, given...);
    return completion::run(std::move(executor), std::forward<Initiation>(initiation),
                           std::forward<Given>(given)...);
  }
};
