// Giving up the P, and giving up altogether.
#pragma once

#include <goro/task/task.hpp>

namespace goro {
namespace detail {

/// Suspends, and leaves the next step to the scheduler loop.
template <step Next>
class [[GORO_AWAITABLE]] take_step : public std::suspend_always {
 public:
  [[nodiscard]] take_step goro_awaiter() const noexcept { return {}; }

  static void await_suspend(std::coroutine_handle<>,
                            std::source_location where = std::source_location::current()) {
    thread_state& thread = this_thread();
    if constexpr (Next == step::yield) throw_if_cancelled(*thread.current);
    thread.current->top->where = where;
    thread.next = Next;
  }
};

}  // namespace detail

/// Lets the goroutines that are runnable go first. Throws `cancelled` in a context that has ended,
/// which makes it the way for a computation to notice that.
inline detail::take_step<detail::step::yield> yield() noexcept { return {}; }

/// Ends the goroutine. Every frame's destructors run, innermost first, and no `catch` stops it.
inline detail::take_step<detail::step::exit> goexit() noexcept { return {}; }

}  // namespace goro
