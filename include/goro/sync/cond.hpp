#pragma once

#include <goro/sync/lock_guard.hpp>

namespace goro {

/// A condition variable for `mutex` and `rw_mutex` guards. Waiters are woken in order, and never
/// spuriously. Any thread may notify, with or without the lock.
class cond {
 public:
  cond() = default;
  cond(const cond&) = delete;
  cond& operator=(const cond&) = delete;
  ~cond() { waiters_.orphan_all(); }

  /// Unlocks `guard`, waits to be notified, and locks it again. A cancelled wait also locks it
  /// again before it throws, and has used up no notification.
  template <class Hold>
  task<> wait(detail::lock_guard<Hold>& guard) {
    if (!guard) detail::throw_panic("goro: cond::wait needs a guard that holds its lock");
    detail::throw_if_cancelled(*detail::this_thread().current);
    auto relock = detail::uncancellable(guard.hold().again());
    std::exception_ptr cancellation;
    try {
      co_await notification<detail::lock_guard<Hold>>(*this, guard);
    } catch (const cancelled&) {
      cancellation = std::current_exception();
    }
    if (!guard) guard = co_await relock;
    if (cancellation) std::rethrow_exception(cancellation);
  }

  /// Waits until `satisfied()`, which is called with the lock held.
  template <class Hold, class Predicate>
    requires std::predicate<detail::accepted<Predicate>&>
  task<> wait(detail::lock_guard<Hold>& guard, Predicate&& satisfied) {
    return wait_until<Hold, detail::accepted<Predicate>>(
        guard, detail::accept(std::forward<Predicate>(satisfied)));
  }

  void notify_one() noexcept {
    detail::waking woken;
    const detail::operation_guard held(&lock_);
    waiters_.wake_one(detail::outcome::done, woken);
  }

  void notify_all() noexcept {
    detail::waking woken;
    const detail::operation_guard held(&lock_);
    waiters_.wake_all(detail::outcome::done, woken);
  }

 private:
  template <class Guard>
  class notification : public detail::operation {
   public:
    static constexpr const char* waits_for = "a cond";
    notification(cond& awaited, Guard& guard) noexcept : cond_(awaited), guard_(guard) {}

    [[nodiscard]] detail::spin_lock* lock() const noexcept { return &cond_.lock_; }
    static detail::outcome poll(detail::g_list&) noexcept { return detail::outcome::pending; }

    /// It is queued before the unlock, so no notification can fall between them. A cond's lock
    /// therefore comes before a mutex's.
    void enlist() noexcept {
      cond_.waiters_.push_back(*this);
      guard_ = Guard();
    }
    void delist(detail::g_list&) noexcept { cond_.waiters_.erase_if_linked(*this); }

   private:
    cond& cond_;
    Guard& guard_;
  };

  template <class Hold, class Predicate>
  task<> wait_until(detail::lock_guard<Hold>& guard, Predicate satisfied) {
    while (!satisfied()) co_await wait(guard);
  }

  detail::wait_queue waiters_;
  detail::spin_lock lock_;  ///< Guards the rest. Not first, so that GCC knows it is never null.
};

}  // namespace goro
