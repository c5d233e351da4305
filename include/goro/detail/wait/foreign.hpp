// Awaiting another library's awaitable.
//
// It is never given the goroutine's own frame, which it would resume on any thread it liked. It
// gets a proxy coroutine, whose end only makes the goroutine runnable. Nothing tells it to stop,
// and it may be using the frame's memory, so the wait is a join.
#pragma once

#include <goro/detail/wait/awaiter.hpp>
#include <goro/detail/wait/counter.hpp>

namespace goro::detail {

/// The awaiter that the language would use.
template <class X>
decltype(auto) awaiter_of(X&& given) {
  if constexpr (requires { std::forward<X>(given).operator co_await(); }) {
    return std::forward<X>(given).operator co_await();
  } else if constexpr (requires { operator co_await(std::forward<X>(given)); }) {
    return operator co_await(std::forward<X>(given));
  } else {
    return static_cast<std::remove_reference_t<X>&>(given);
  }
}

struct end_foreign_wait {
  void operator()(scheduler* host) const noexcept { host->foreign_waits.fetch_sub(1); }
};

/// Tells deadlock detection that something outside the runtime may wake a goroutine.
using foreign_wait = std::unique_ptr<scheduler, end_foreign_wait>;

inline foreign_wait begin_foreign_wait() noexcept {
  scheduler* const host = this_thread().sched;
  host->foreign_waits.fetch_add(1);
  return foreign_wait(host);
}

/// The proxy writes `resumed` before it counts `pending` down, which it does however it ends.
struct proxy_state {
  counter pending{1};
  bool resumed = false;
};

struct proxy_wait : join_wait {
  static constexpr const char* waits_for = "another library";
  using join_wait::join_wait;
};

struct proxy {
  struct promise_type : pool::allocated {
    explicit promise_type(proxy_state& of) noexcept : state(of) {}
    promise_type(const promise_type&) = delete;
    promise_type& operator=(const promise_type&) = delete;
    ~promise_type() { state.pending.add(-1); }

    proxy get_return_object() noexcept { return {handle_type::from_promise(*this)}; }
    static std::suspend_always initial_suspend() noexcept { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() const noexcept { state.resumed = true; }
    static void unhandled_exception() noexcept {}

    proxy_state& state;
  };
  using handle_type = std::coroutine_handle<promise_type>;

  handle_type handle;
};

/// A template, so that a program which awaits nothing foreign does not compile it.
template <class State>
proxy make_proxy(State&) {
  co_return;
}

template <class X>
concept foreign_awaitable = requires(X&& given, proxy::handle_type handle) {
  awaiter_of(std::forward<X>(given)).await_ready();
  awaiter_of(std::forward<X>(given)).await_suspend(handle);
};

template <class X>
class foreign_awaiter {
  static_assert(!std::is_same_v<std::remove_cvref_t<X>, std::suspend_always>,
                "nothing would resume this: write co_await goro::yield()");

 public:
  explicit foreign_awaiter(X&& given) : inner_(awaiter_of(std::forward<X>(given))) {}
  foreign_awaiter(const foreign_awaiter&) = delete;
  foreign_awaiter& operator=(const foreign_awaiter&) = delete;

  bool await_ready() { return static_cast<bool>(inner_.await_ready()); }

  bool await_suspend(std::coroutine_handle<> self,
                     std::source_location where = std::source_location::current()) {
    outstanding_ = begin_foreign_wait();
    hand_over(make_proxy(this->state_).handle);
    return parking_.await_suspend(self, where);
  }

  /// Throws `cancelled` if the other library destroyed the proxy without resuming it.
  decltype(auto) await_resume() {
    if (outstanding_ && !state_.resumed) throw cancelled();
    outstanding_.reset();
    return inner_.await_resume();
  }

 private:
  void hand_over(proxy::handle_type handle) {
    std::coroutine_handle<> next = std::noop_coroutine();
    try {
      using answer = decltype(inner_.await_suspend(handle));
      if constexpr (std::is_void_v<answer>) {
        inner_.await_suspend(handle);
      } else if constexpr (std::is_same_v<answer, bool>) {
        if (!inner_.await_suspend(handle)) next = handle;
      } else {
        next = inner_.await_suspend(handle);
      }
    } catch (...) {
      handle.destroy();
      throw;
    }
    next.resume();
  }

  decltype(awaiter_of(std::declval<X>())) inner_;
  proxy_state state_;
  owning_awaiter<proxy_wait> parking_{state_.pending};
  foreign_wait outstanding_;
};

}  // namespace goro::detail
