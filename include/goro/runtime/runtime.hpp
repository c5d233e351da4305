// A runtime inside a program that has its own threads and its own idea of when to stop.
#pragma once

#include <goro/detail/sched/census.hpp>
#include <goro/runtime/engine.hpp>
#include <goro/runtime/stats.hpp>
#include <goro/sync/context.hpp>
#include <goro/sync/spawn.hpp>

namespace goro {
namespace detail {

/// The sink of a goroutine whose joiner outlives the runtime, and so must hear if it is abandoned.
template <class T>
class joinable_from_outside : public joinable<T> {
 public:
  joinable_from_outside(joinable<T> plain, context abandonment)
      : joinable<T>(std::move(plain)),
        abandonment_(std::move(abandonment)),
        notice_(new notice(this->state)) {}

  void attach(goroutine&) const noexcept { notice_->attach(*abandonment_.state()); }

  auto finish() noexcept {
    notice_->detach(*abandonment_.state());
    return joinable<T>::finish();
  }

 private:
  struct notice final : end_hook {
    explicit notice(shared<join_state<T>> of) noexcept : state(std::move(of)) {}
    void run() noexcept override { state->abandon(); }

    shared<join_state<T>> state;
  };

  context abandonment_;
  shared<notice> notice_;
};

/// What an embedded runtime leaves off unless it is asked.
inline options as_guest(options given) {
  given.preempt_signal = given.preempt_signal.value_or(0);
  return given;
}

}  // namespace detail

/// Runs goroutines on threads of its own until it is shut down. Any thread may call its members.
/// It changes no signal handler, signal mask or resource limit unless `options` asks.
///
/// After `shutdown`, and in a forked child, starting a goroutine throws `panic`.
class runtime {
 public:
  static constexpr std::chrono::seconds default_grace{1};

  explicit runtime(options chosen = {})
      : engine_(new detail::engine(detail::as_guest(std::move(chosen)))),
        host_(engine_->host().shared_from_this()) {}
  runtime(const runtime&) = delete;
  runtime& operator=(const runtime&) = delete;

  /// Shuts down with `default_grace`, and says on standard error how many it then abandoned.
  ~runtime() {
    if (detail::fork_guard::tripped()) {
      std::ignore = engine_.release();  // Its threads are the parent's.
    } else if (is_own_thread()) {
      detail::fatal("a runtime was destroyed by one of its own goroutines or callbacks");
    } else if (const std::size_t abandoned = shutdown(); abandoned > 0) {
      (void)std::fprintf(stderr, "goro: a runtime was destroyed, and abandoned %zu goroutine%s\n",
                         abandoned, abandoned == 1 ? "" : "s");
    }
  }

  /// `goro::go`, in this runtime.
  GORO_STARTER(void, go, go_from)

  /// `goro::spawn`, in this runtime. If the goroutine is abandoned, the handle throws `cancelled`.
  GORO_STARTER(auto, spawn, spawn_from)

  /// Runs `fn(args...)` as a goroutine while the calling thread sleeps, and gives its value or
  /// rethrows. Inside a goroutine it throws `panic`.
  GORO_STARTER(auto, block_on, block_on_from)

  /// `goro::dump`, of this runtime alone. After `shutdown` it lists what was abandoned.
  [[nodiscard]] std::string dump() const {
    detail::fork_guard::check();
    return detail::describe_goroutines(*host_);
  }

  [[nodiscard]] statistics stats() const { return detail::gather_statistics(*host_); }

  /// Cancels every goroutine, and waits up to `grace` for them to unwind. It abandons the rest as
  /// `run` does, and gives their number. A later call waits for the first, and gives 0.
  template <class Rep, class Period>
  std::size_t shutdown(std::chrono::duration<Rep, Period> grace) {
    return shut_down_by(detail::deadline_after(grace));
  }
  std::size_t shutdown() { return shutdown(default_grace); }

 private:
  /// Holds a shutdown back until a goroutine that was let in has been counted. It counts itself and
  /// then reads `closed_`; a shutdown sets that and then waits for the count to be zero. The
  /// runtime's own goroutines are always let in, as they are by `goro::go`.
  class entry {
   public:
    explicit entry(runtime& into) : count_(into.entering_) {
      detail::fork_guard::check();
      count_.fetch_add(1);
      if (!into.closed_.load() || into.is_own_thread()) return;
      count_.fetch_sub(1);
      detail::throw_panic("goro: a runtime cannot start a goroutine after shutdown");
    }
    entry(const entry&) = delete;
    entry& operator=(const entry&) = delete;
    ~entry() { count_.fetch_sub(1); }

   private:
    detail::atomic<int>& count_;
  };

  template <class Fn, class... Args>
  void go_from(detail::call_site site, Fn&& fn, Args&&... args) {
    if constexpr (detail::check_detachable<Fn, Args...>()) {
      const entry open(*this);
      detail::start_goroutine<detail::detached>({*host_, site}, detail::detached{},
                                                std::forward<Fn>(fn), std::forward<Args>(args)...);
    }
  }

  template <class Fn, class... Args>
  auto spawn_from(detail::call_site site, Fn&& fn, Args&&... args) {
    const entry open(*this);
    const auto make_sink = [this](auto plain) {
      return detail::joinable_from_outside(std::move(plain), abandonment_);
    };
    return detail::spawn_on({*host_, site}, make_sink, std::forward<Fn>(fn),
                            std::forward<Args>(args)...);
  }

  template <class Fn, class... Args>
  auto block_on_from(detail::call_site site, Fn&& fn, Args&&... args) {
    if (detail::this_thread().current) {
      detail::throw_panic("goro: block_on inside a goroutine: co_await the function, or spawn it");
    }
    return spawn_from(site, std::forward<Fn>(fn), std::forward<Args>(args)...).blocking_get();
  }

  [[nodiscard]] bool is_own_thread() const noexcept {
    return detail::this_thread().sched == host_.get();
  }

  std::size_t shut_down_by(detail::nanos deadline) {
    detail::fork_guard::check();
    if (is_own_thread()) {
      detail::throw_panic(
          "goro: a runtime cannot be shut down from inside: it would wait for itself");
    }
    const std::size_t abandoned = stop_engine(deadline);
    abandonment_.cancel();
    return abandoned;
  }

  std::size_t stop_engine(detail::nanos deadline) {
    const std::lock_guard guard(stopping_);
    if (closed_.exchange(true)) return 0;
    for (detail::backoff wait; entering_.load() != 0;) wait.pause();

    detail::doorbell none_left;
    if (host_->count_goroutines() > 0) {
      detail::cancel_goroutines(*host_);
      host_->when_no_goroutines.store(&none_left);
      host_->monitor_bell.ring();
      none_left.wait(deadline);
    }
    engine_->be_patient_until(deadline);  // An `on_done` callback outlasts its goroutine.
    engine_.reset();
    return host_->count_goroutines();
  }

  detail::owned<detail::engine> engine_;
  const std::shared_ptr<detail::scheduler> host_;
  const cancel_context abandonment_ = context().with_cancel();
  std::mutex stopping_;
  detail::atomic<bool> closed_{false};
  detail::atomic<int> entering_{0};
};

}  // namespace goro
