#pragma once

#include <goro/task/start.hpp>

namespace goro {
namespace detail {

template <class Fn, class... Args>
void go_from(call_site site, Fn&& fn, Args&&... args) {
  if constexpr (check_detachable<Fn, Args...>()) {
    start_goroutine<detached>({current_scheduler(outside_runtime), site}, detached{},
                              std::forward<Fn>(fn), std::forward<Args>(args)...);
  }
}

}  // namespace detail

/// `go(fn, args...)` starts `fn(args...)` as a goroutine. `fn` returns a `task` or is a plain
/// function.
///
/// `fn` and `args` are copied as `std::thread` copies them, and kept until the goroutine ends.
/// What they refer to, such as a `[&]` capture, must outlive it. An exception that leaves it goes
/// to `options::on_panic`, or aborts the program. It does not inherit the caller's context.
GORO_STARTER(void, go, detail::go_from)

}  // namespace goro
