#pragma once

#include <goro/detail/wait/counter.hpp>
#include <goro/task/moved.hpp>
#include <goro/task/task.hpp>

#include <functional>

namespace goro {
namespace detail {

struct call_wait : join_wait {
  static constexpr const char* waits_for = "a blocking call";
  using join_wait::join_wait;
};

template <class Fn>
class blocking_call : public blocking_job {
 public:
  blocking_call(scheduler& host, Fn& fn) noexcept : host_(host), fn_(fn) {
    run = [](blocking_job& self) noexcept { static_cast<blocking_call&>(self).call(); };
    report = [](blocking_job& self) noexcept { static_cast<blocking_call&>(self).running.add(-1); };
  }

  call_of<gives<Fn&>> outcome;
  counter running{1};

 private:
  void call() noexcept {
    scheduler* const before = std::exchange(this_thread().sched, &host_);  // So that it may `go`.
    try {
      outcome.value.emplace(call_for_value(fn_));
    } catch (...) {
      outcome.error = std::current_exception();
    }
    this_thread().sched = before;
  }

  scheduler& host_;
  Fn& fn_;
};

template <class Fn>
task<gives<Fn&>> run_blocking(Fn fn) {
  throw_if_cancelled(*this_thread().current);
  scheduler& host = *this_thread().sched;
  blocking_call<Fn> job(host, fn);
  if (host.blocking.submit(job)) {
    co_await call_wait(job.running);
  } else {
    job.run(job);
  }
  co_return job.outcome.take();
}

}  // namespace detail

/// Runs the plain function `fn` on a thread of its own, and gives its value or rethrows.
///
/// A goroutine may block without this, and its P is handed on after a short delay. `blocking`
/// saves that delay, and its thread is never interrupted by the runtime's I/O. A call that has
/// started is not cancelled, since it may be using the caller's memory.
template <class Fn>
  requires std::invocable<detail::accepted<Fn>&>
auto blocking(Fn&& fn) {
  static_assert(!detail::is_task<std::invoke_result_t<detail::accepted<Fn>&>>,
                "goro::blocking takes a plain function: await a task directly");
  return detail::run_blocking<detail::accepted<Fn>>(detail::accept(std::forward<Fn>(fn)));
}

}  // namespace goro
