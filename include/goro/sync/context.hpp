// Contexts carry cancellation, a deadline and values down a tree of work.
#pragma once

#include <goro/sync/clock.hpp>
#include <goro/sync/context_state.hpp>
#include <goro/sync/selectable.hpp>

namespace goro {
namespace detail {

class [[GORO_AWAITABLE]] done_wait : public operation, public selectable<done_wait> {
 public:
  static constexpr const char* waits_for = "a context to end";
  static constexpr bool timed = true, reports_cancellation = true, latches = true;

  explicit done_wait(cancel_source* source) noexcept : source_(source) {}

  [[nodiscard]] spin_lock* lock() const noexcept { return source_ ? &source_->lock : nullptr; }
  [[nodiscard]] nanos deadline() const noexcept { return source_ ? source_->deadline : never; }
  [[nodiscard]] bool ready() const noexcept {
    return source_ && (source_->ended() || has_passed(source_->deadline));
  }
  detail::outcome poll(g_list&) const noexcept {
    return ready() ? outcome::done : outcome::pending;
  }

  void enlist() noexcept {
    if (source_) source_->waiters.push_back(*this);
  }
  void delist(g_list&) noexcept {
    if (linked()) source_->waiters.erase(*this);
  }

 private:
  cancel_source* source_;
};

}  // namespace detail

class cancel_context;

/// A shared handle, usable from any thread. A child ends when its parent does. Dropping the last
/// copy frees a context's timer and its place in its parent, so there is no need to cancel it.
class context {
 public:
  /// The handle that `after_func` gives. Dropping it does not prevent the call.
  class callback {
   public:
    // A move is a copy, so none is left without a hook.
    callback(const callback&) = default;
    callback& operator=(const callback&) = default;

    /// True if it prevented the call. It does not wait for one that has started.
    bool stop() const noexcept {  // NOLINT(*-nodiscard)
      if (!hook_->detach(*state_)) return false;
      hook_->discard();
      return true;
    }

   private:
    friend context;
    callback(detail::shared<detail::context_state> state, detail::launch_hook* hook) noexcept
        : state_(std::move(state)), hook_(hook) {}

    detail::shared<detail::context_state> state_;
    detail::shared<detail::launch_hook> hook_;
  };

  /// The background: it never ends, and has no values.
  context() = default;

  /// A context that is cancelled when a stop is requested.
  explicit context(std::stop_token token) : state_(new detail::token_context(std::move(token))) {}

  [[nodiscard]] cancel_context with_cancel() const;

  /// A child that also ends, with `timed_out`, at a time. An earlier deadline above it still holds.
  template <class Rep, class Period>
  [[nodiscard]] cancel_context with_timeout(std::chrono::duration<Rep, Period> span) const;
  template <class Clock, class Duration>
  [[nodiscard]] cancel_context with_deadline(std::chrono::time_point<Clock, Duration> time) const;

  /// A child that carries `value`, under its type. Use a type of your own for each meaning.
  template <class T>
  [[nodiscard]] context with_value(T value) const {
    return context(new detail::value_context<T>(parent_for_child(), std::move(value)));
  }

  /// The nearest value of type `T`, or null. It lives as long as this context.
  template <class T>
  [[nodiscard]] const T* value() const noexcept {
    for (const detail::context_state* at = state_.get(); at; at = at->parent()) {
      if (const auto* found = dynamic_cast<const detail::value_context<T>*>(at))
        return &found->value;
    }
    return nullptr;
  }

  /// A context with this one's values, which never ends.
  [[nodiscard]] context without_cancel() const {
    return context(new detail::context_state(state_, detail::never, true));
  }

  /// Waits until the context has ended.
  detail::done_wait done() const noexcept { return detail::done_wait(state_.get()); }

  /// Empty until it ends, and then `std::errc::operation_canceled` or `std::errc::timed_out`.
  [[nodiscard]] std::error_code err() const noexcept {
    return state_ ? detail::error_for(state_->settled_reason()) : std::error_code();
  }

  /// The cause given to the `cancel` that ended it, or else `err()`.
  [[nodiscard]] std::error_code cause() const noexcept {
    return err() ? state_->cause() : std::error_code();
  }

  [[nodiscard]] std::optional<clock::time_point> deadline() const noexcept {
    if (!state_ || state_->deadline == detail::never) return std::nullopt;
    return clock::time_point(clock::duration(state_->deadline));
  }

  /// Starts `fn` as a goroutine when the context ends. The context is kept until then.
  template <class Fn>
  callback after_func(Fn&& fn, GORO_CALL_SITE) const;

  /// A token on which a stop is requested when the context ends, if it still exists.
  GORO_ON_DEMAND
  [[nodiscard]] std::stop_token stop_token() const {
    return state_ ? state_->wind_up() : std::stop_token();
  }

  // For the runtime.
  explicit context(detail::context_state* fresh) noexcept : state_(fresh) {}
  [[nodiscard]] const detail::shared<detail::context_state>& state() const noexcept {
    return state_;
  }

 private:
  friend cancel_context;

  [[nodiscard]] detail::shared<detail::context_state> parent_for_child() const {
    return state_ ? state_->parent_for_child() : state_;
  }

  detail::shared<detail::context_state> state_;
};

/// A context, with the right to cancel it.
class cancel_context : public context {
 public:
  /// Ends it and everything below it. Only the first call has an effect.
  void cancel(std::error_code cause = {}) const noexcept {
    if (state()) detail::cancel_now(*state(), detail::cancel_reason::cancelled, cause);
  }
  void cancel(std::errc cause) const noexcept { cancel(std::make_error_code(cause)); }

 private:
  friend context;
  cancel_context(const context& parent, detail::nanos until)
      : context(new detail::context_state(parent.parent_for_child(), until)) {}
};

inline cancel_context context::with_cancel() const { return {*this, detail::never}; }

template <class Rep, class Period>
cancel_context context::with_timeout(std::chrono::duration<Rep, Period> span) const {
  return {*this, detail::deadline_after(span)};
}

template <class Clock, class Duration>
cancel_context context::with_deadline(std::chrono::time_point<Clock, Duration> time) const {
  return {*this, detail::deadline_at(time)};
}

template <class Fn>
context::callback context::after_func(Fn&& fn, detail::call_site site) const {
  static_assert(detail::check_detachable<Fn>());
  detail::scheduler& host = detail::current_scheduler(detail::outside_runtime);
  // A child of its own, whose alarm is in this runtime. The background's can go with the handle.
  const context watched = with_cancel();
  if (watched.deadline()) (void)watched.state_->wind_up();
  auto job = [kept = state_ ? watched : context(), call = std::forward<Fn>(fn)]() mutable {
    return detail::call_in_frame(call);
  };
  callback handle(watched.state_, new detail::launch_hook({host, site}, std::move(job)));
  handle.hook_->attach(*watched.state_);
  return handle;
}

}  // namespace goro
