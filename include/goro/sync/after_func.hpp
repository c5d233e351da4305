#pragma once

#include <goro/task/start.hpp>

#include <mutex>

namespace goro {
namespace detail {

/// A goroutine that is made in advance, so that starting it from a timer cannot fail.
class unlaunched {
 public:
  unlaunched() = default;

  template <class Fn>
  unlaunched(origin from, Fn&& fn) {
    auto record = make_goroutine<detached>(from, detached{}, std::forward<Fn>(fn));
    using record_type = typename decltype(record)::element_type;
    record_ = {record.release(), [](goroutine* g) { delete static_cast<record_type*>(g); }};
  }

  goroutine& release() noexcept { return *record_.release(); }

 private:
  std::unique_ptr<goroutine, void (*)(goroutine*)> record_{nullptr, nullptr};
};

/// While it is armed it owns the goroutine that it will start, and that goroutine owns it.
class delayed_call : timer_node, public std::enable_shared_from_this<delayed_call> {
 public:
  explicit delayed_call(origin from) : host_(from.host.shared_from_this()), site_(from.number) {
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

  /// Stops it, and sets it again if there is a time. True if it had been set and had not fired.
  GORO_ON_DEMAND
  bool set(std::optional<nanos> time) {
    if (host_->stopped.load()) time.reset();  // It would never fire, and so never be freed.
    unlaunched other;
    if (time) other = {{*host_, site_}, [self = shared_from_this()] { return self->call(); }};
    const spin_guard guard(lock_);
    const bool stopped = timer_queue::disarm(*this);
    std::swap(next_, other);
    if (time) arm_timer(*host_, *this, *time);
    return stopped;
  }

 private:
  virtual task<> call() = 0;

  std::shared_ptr<scheduler> host_;
  std::uint16_t site_;
  spin_lock lock_;   ///< Orders calls of `set`. It comes before the timer queue's.
  unlaunched next_;  ///< The timer queue's while it is armed.
};

template <class Fn>
class delayed_function final : public delayed_call {
 public:
  delayed_function(origin from, Fn fn) : delayed_call(from), fn_(std::move(fn)) {}

 private:
  task<> call() override { (void)co_await call_in_frame(fn_); }

  Fn fn_;
};

}  // namespace detail

/// The handle that `after_func` gives. Dropping it does not stop the timer.
class func_timer {
 public:
  explicit func_timer(std::shared_ptr<detail::delayed_call> call) noexcept
      : call_(std::move(call)) {}
  // A move is a copy, so none is left without a timer.
  func_timer(const func_timer&) = default;
  func_timer& operator=(const func_timer&) = default;

  // NOLINTBEGIN(*-nodiscard)
  /// True if it prevented the call. It does not wait for one that has started.
  GORO_ON_DEMAND
  bool stop() const { return call_->set(std::nullopt); }

  /// Moves the call, and gives true, or else schedules another.
  template <class Rep, class Period>
  bool reset(std::chrono::duration<Rep, Period> delay) const {
    return call_->set(detail::deadline_after(delay));
  }
  // NOLINTEND(*-nodiscard)

 private:
  std::shared_ptr<detail::delayed_call> call_;
};

/// Starts `fn` as a goroutine after `delay`.
template <class Rep, class Period, class Fn>
func_timer after_func(std::chrono::duration<Rep, Period> delay, Fn&& fn, GORO_CALL_SITE) {
  static_assert(detail::check_detachable<Fn>());
  func_timer timer(std::make_shared<detail::delayed_function<std::decay_t<Fn>>>(
      detail::origin(detail::current_scheduler(detail::outside_runtime), site),
      std::forward<Fn>(fn)));
  timer.reset(delay);
  return timer;
}

}  // namespace goro
