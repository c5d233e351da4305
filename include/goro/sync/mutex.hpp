// A mutex that parks goroutines, and may be held across a `co_await`.
//
// Normally `unlock` frees it and tells one waiter to retry, and a running goroutine may barge in
// first. That keeps a busy mutex from forcing a switch at every use. A waiter that has lost for a
// millisecond puts it in starvation mode, in which it is handed from each holder to the first
// waiter, until one gets it that has waited less than that or is the last.
#pragma once

#include <goro/sync/lock_guard.hpp>

namespace goro {

class mutex {
  struct hold {
    mutex* owner = nullptr;

    explicit operator bool() const noexcept { return owner != nullptr; }
    void release() const noexcept { owner->unlock(); }
    [[nodiscard]] auto again() const noexcept { return owner->lock(); }
  };

 public:
  using guard = detail::lock_guard<hold>;

  class [[GORO_AWAITABLE]] lock_case : public detail::operation,
                                       public detail::selectable<lock_case> {
   public:
    static constexpr const char* waits_for = "a mutex";
    static constexpr bool retries = true;

    explicit lock_case(mutex& wanted) noexcept : operation(detail::unset, 0), mutex_(&wanted) {
      outcome = detail::outcome::pending;
    }

    [[nodiscard]] detail::spin_lock* lock() const noexcept { return &mutex_->lock_; }
    [[nodiscard]] bool ready() const noexcept { return mutex_->locked_ == 0; }

    detail::outcome poll(detail::g_list&) noexcept {
      if (outcome == detail::outcome::retry) [[unlikely]] {
        outcome = detail::outcome::pending;
        mutex_->retrying_.end();
      }
      if (mutex_->locked_ != 0) return detail::outcome::pending;
      mutex_->locked_ = locked_by(detail::this_thread().current);
      return detail::outcome::done;
    }

    void enlist() noexcept {
      if (since_ == 0) {
        since_ = detail::now();
        mutex_->waiters_.push_back(*this);
      } else {
        if (is_starving()) mutex_->starving_ = true;
        mutex_->waiters_.push_front(*this);
      }
    }
    void delist(detail::g_list&) noexcept { mutex_->waiters_.erase_if_linked(*this); }

    void describe(detail::wait_target& to) const noexcept {
      detail::describe_lock(*this, mutex_, to, [&] { return mutex_->holder(); });
    }

    guard result() noexcept {
      since_ = 0;
      return guard({mutex_});
    }

    [[nodiscard]] bool is_starving() const noexcept {
      return detail::now() - since_ > detail::millisecond;
    }

   private:
    mutex* mutex_;
    detail::nanos since_ = 0;
  };

  mutex() = default;
  mutex(const mutex&) = delete;
  mutex& operator=(const mutex&) = delete;
  ~mutex() { waiters_.orphan_all(); }

  /// Waits for the mutex, and gives the guard that unlocks it. A cancelled wait does not hold it.
  lock_case lock() noexcept { return lock_case(*this); }

  /// Gives `errc::would_block` if it is held. Any thread may call it.
  result<guard> try_lock() { return detail::try_to_lock(lock()); }

  /// Runs `fn`, a plain function or one that returns a task, with the mutex held.
  template <class Fn>
    requires std::invocable<detail::accepted<Fn>&>
  auto with_lock(Fn&& fn) {
    return detail::with_lock(lock(), std::forward<Fn>(fn));
  }

 private:
  /// One store both locks it and tells a dump who did. A plain thread has no goroutine.
  static std::uintptr_t locked_by(const detail::goroutine* g) noexcept {
    return reinterpret_cast<std::uintptr_t>(g) | 1;
  }
  [[nodiscard]] const detail::goroutine* holder() const noexcept {
    return std::bit_cast<const detail::goroutine*>(locked_ & ~std::uintptr_t{1});
  }

  GORO_FLATTEN void unlock() noexcept {
    const detail::runtime_section section;
    detail::goroutine* next = nullptr;
    {
      const detail::operation_guard held(&lock_, section.thread());
      locked_ = 0;
      if (starving_ || (!waiters_.empty() && !retrying_)) [[unlikely]]
        next = pass_on();
    }
    if (next) detail::ready_alone(*next, section.thread());
  }

  /// Gives the waiter that it has claimed, if any.
  [[gnu::noinline]] detail::goroutine* pass_on() noexcept {
    detail::g_list woken;
    if (starving_) {
      hand_over(woken);
    } else if (waiters_.wake_one(detail::outcome::retry, woken)) {
      retrying_.begin(*woken.front());
    }
    return woken.front();
  }

  void hand_over(detail::g_list& woken) noexcept {
    starving_ = false;
    waiters_.serve_one(woken, [this](detail::waiter& heir) noexcept {
      locked_ = locked_by(heir.g);
      starving_ = !waiters_.empty() && static_cast<lock_case&>(heir).is_starving();
    });
  }

  detail::wait_queue waiters_;
  detail::spin_lock lock_;  ///< Guards the rest. Not first, so that GCC knows it is never null.
  bool starving_ = false;
  detail::pending_retry retrying_;
  detail::hint<std::uintptr_t> locked_;  ///< 0, or `locked_by` its holder.
};

}  // namespace goro
