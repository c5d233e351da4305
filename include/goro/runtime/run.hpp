#pragma once

#include <goro/runtime/deadlock.hpp>
#include <goro/runtime/engine.hpp>
#include <goro/task/start.hpp>

namespace goro {
namespace detail {

/// The sink of the main goroutine. Unless it left by `goexit`, its end stops the runtime there and
/// then, so that its own P starts no other goroutine.
template <class T>
struct main_sink {
  static void attach(goroutine&) noexcept {}
  [[nodiscard]] call_of<T>* slot() const noexcept { return outcome; }

  [[nodiscard]] auto finish() const noexcept {
    return [exited = !outcome->value && !outcome->error, bell = ended] {
      thread_state& thread = this_thread();
      if (exited) {
        thread.sched->when_no_goroutines.store(bell);
        thread.sched->monitor_bell.ring();
      } else {
        thread.sched->stopped.store(true);
        thread.budget = 0;
        bell->ring();
      }
    };
  }

  call_of<T>* outcome;
  doorbell* ended;
};

/// Sleeps until the main goroutine's sink rings `ended`, or `watch` does.
inline void await_end(scheduler& host, doorbell& ended, deadlock_watch& watch) {
  if (host.settings.detect_deadlock) host.when_idle.store(&watch);
  if (host.monitor_parked.load()) host.monitor_bell.ring();
  ended.wait();
  if (!watch.fired()) return;
  std::string complaint;
  append(complaint, "goro: deadlock: nothing can wake %s", describe_goroutines(host).c_str());
  throw_panic<deadlock>(complaint.c_str());
}

}  // namespace detail

/// Starts a runtime, runs `fn(args...)` as its main goroutine, and gives its value or rethrows.
///
/// It does not wait for other goroutines. They never resume, and their destructors do not run. If
/// the main goroutine calls `goexit`, it waits for them all, and then returns, or throws
/// `cancelled` if it had a value to give.
///
/// Throws `deadlock` if every goroutine waits and no timer, I/O, signal or other thread could wake
/// one.
template <class Fn, class... Args>
auto run(options chosen, Fn&& fn, Args&&... args) {
  if constexpr (detail::check_startable<Fn, Args...>()) {
    using T = detail::goroutine_gives<Fn, Args...>;
    if (detail::this_thread().current) {
      detail::throw_panic("goro: run inside a goroutine: co_await the function, or pass it to go");
    }
    detail::call_of<T> outcome;
    detail::doorbell ended;
    detail::deadlock_watch watch(ended);
    {
      const detail::engine running(std::move(chosen));
      detail::start_goroutine<detail::main_sink<T>>(
          running.host(), detail::main_sink<T>{&outcome, &ended}, std::forward<Fn>(fn),
          std::forward<Args>(args)...);
      detail::await_end(running.host(), ended, watch);
    }
    if (!std::is_void_v<T> && !outcome.value && !outcome.error) throw cancelled();
    return outcome.take();
  } else {
    return 0;
  }
}

template <class Fn, class... Args>
  requires(!std::same_as<std::remove_cvref_t<Fn>, options>)
auto run(Fn&& fn, Args&&... args) {
  return run(options{}, std::forward<Fn>(fn), std::forward<Args>(args)...);
}

}  // namespace goro
