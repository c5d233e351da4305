#pragma once

#include <goro/task/start.hpp>

namespace goro {

/// Starts `fn(args...)` as a goroutine. `fn` returns a `task` or is a plain function.
///
/// `fn` and `args` are copied as `std::thread` copies them, and kept until the goroutine ends.
/// What they refer to, such as a `[&]` capture, must outlive it. An exception that leaves it goes
/// to `options::on_panic`, or aborts the program. It does not inherit the caller's context.
template <class Fn, class... Args>
void go(Fn&& fn, Args&&... args) {
  if constexpr (detail::check_detachable<Fn, Args...>()) {
    detail::start_goroutine<detail::detached>(detail::current_scheduler(detail::outside_runtime),
                                              detail::detached{}, std::forward<Fn>(fn),
                                              std::forward<Args>(args)...);
  }
}

}  // namespace goro
