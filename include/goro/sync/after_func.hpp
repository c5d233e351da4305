#pragma once

#include <goro/detail/core/shared.hpp>
#include <goro/task/start.hpp>

#include <mutex>

namespace goro {
namespace detail {

/// A goroutine that is made in advance, so that starting it from a timer cannot fail.
class unlaunched {
 public:
  unlaunched() = default;

  template <class Fn>
  unlaunched(origin from, Fn&& fn)
      : record_(&make_goroutine<detached>(from, detached{}, std::forward<Fn>(fn))) {}

  goroutine& release() noexcept { return *record_.release(); }

 private:
  struct discard {
    void operator()(goroutine* g) const noexcept { g->lifecycle(*g, goroutine::phase::discard); }
  };

  std::unique_ptr<goroutine, discard> record_;
};

/// While it is armed it owns the goroutine that it will start, and that goroutine owns it.
class delayed_call : timer_node, public pool::allocated, public counted {
 public:
  explicit delayed_call(origin from) : site_(from.number), host_(from.host.shared_from_this()) {
    starts_goroutine = true;
    fire = [](timer_node& timer, g_list& woken) noexcept {
      auto& self = static_cast<delayed_call&>(timer);
      goroutine& g = self.next_.release();
      g.claim.store(claim_bit::parked, relaxed);
      count_start(*self.host_, nullptr);
      woken.push(g);
    };
  }
  virtual ~delayed_call() = default;

  // Each gives true if it had been set and had not fired.
  bool stop() noexcept { return replace({}, std::nullopt); }

  GORO_ON_DEMAND
  bool set(nanos time) {
    auto job = [self = shared<delayed_call>::share(*this)] { return self->call(); };
    const bool moved = replace({{*host_, site_}, std::move(job)}, time);
    // Only now, as a runtime that has just stopped took no timer, and would never free this.
    if (host_->stopped.load()) stop();
    return moved;
  }

 private:
  /// The goroutine that it had is freed with `other`, once the lock is released.
  bool replace(unlaunched other, std::optional<nanos> time) noexcept {
    const spin_guard guard(lock_);
    const bool stopped = timer_queue::disarm(*this);
    std::swap(next_, other);
    if (time) arm_timer(*host_, *this, *time);
    return stopped;
  }

  virtual task<> call() = 0;

  std::uint16_t site_;
  spin_lock lock_;  ///< Orders calls of `set`. It comes before the timer queue's.
  std::shared_ptr<scheduler> host_;
  unlaunched next_;  ///< The timer queue's while it is armed.
};

/// How each call gets an argument: as a copy of its own, if there can be one.
template <class Arg>
using repeated = std::conditional_t<std::is_copy_constructible_v<Arg>, Arg, const Arg&>;

template <class Fn, class... Args>
class delayed_function final : public delayed_call {
 public:
  template <class... Given>
  explicit delayed_function(origin from, Given&&... given)
      : delayed_call(from), call_(std::forward<Given>(given)...) {}

 private:
  static task<> call_with(Fn& fn, repeated<Args>... args) {
    (void)co_await call_in_frame(fn, std::forward<repeated<Args>>(args)...);
  }

  task<> call() override { return std::apply(call_with, call_); }

  std::tuple<Fn, Args...> call_;
};

}  // namespace detail

/// The handle that `after_func` gives. Dropping it does not stop the timer.
class func_timer {
 public:
  explicit func_timer(detail::shared<detail::delayed_call> call) noexcept
      : call_(std::move(call)) {}
  // A move is a copy, so none is left without a timer.
  func_timer(const func_timer&) = default;
  func_timer& operator=(const func_timer&) = default;

  // NOLINTBEGIN(*-nodiscard)
  /// True if it prevented the call. It does not wait for one that has started.
  bool stop() const { return call_->stop(); }

  /// Moves the call, and gives true, or else schedules another.
  template <class Rep, class Period>
  bool reset(std::chrono::duration<Rep, Period> delay) const {
    return call_->set(detail::deadline_after(delay));
  }
  // NOLINTEND(*-nodiscard)

 private:
  detail::shared<detail::delayed_call> call_;
};

namespace detail {

template <class Rep, class Period, class Fn, class... Args>
func_timer after_func_from(call_site site, std::chrono::duration<Rep, Period> delay, Fn&& fn,
                           Args&&... args) {
  static_assert(check_detachable<Fn, Args...>());
  static_assert(std::is_invocable_v<std::decay_t<Fn>&, repeated<std::decay_t<Args>>...>,
                "reset can repeat the call, so it cannot consume an argument that has no copy: "
                "take that by const reference, or capture it in a lambda");
  shared<delayed_call> call(new delayed_function<std::decay_t<Fn>, std::decay_t<Args>...>(
      {current_scheduler(outside_runtime), site}, std::forward<Fn>(fn),
      std::forward<Args>(args)...));
  call->set(deadline_after(delay));
  return func_timer(std::move(call));
}

}  // namespace detail

/// `after_func(delay, fn, args...)` starts `fn(args...)` as a goroutine after `delay`. `fn` and
/// `args` are copied at once, as `go` copies them.
GORO_STARTER(func_timer, after_func, detail::after_func_from)

}  // namespace goro
