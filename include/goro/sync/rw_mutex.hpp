// A mutex with many readers or one writer. Ownership is handed over, so the two take turns: a
// waiting writer keeps new readers out, and a writer's unlock lets in all the readers that wait.
#pragma once

#include <goro/sync/lock_guard.hpp>

namespace goro {

class rw_mutex {
  template <bool Shared>
  struct hold {
    rw_mutex* owner = nullptr;

    explicit operator bool() const noexcept { return owner != nullptr; }
    void release() const noexcept { owner->unlock(Shared); }
    [[nodiscard]] auto again() const noexcept { return lock_case<Shared>(*owner); }
  };

 public:
  using guard = detail::lock_guard<hold<false>>;
  using shared_guard = detail::lock_guard<hold<true>>;

  template <bool Shared>
  class [[GORO_AWAITABLE]] lock_case : public detail::operation,
                                       public detail::selectable<lock_case<Shared>> {
   public:
    explicit lock_case(rw_mutex& wanted) noexcept : mutex_(&wanted) {}

    [[nodiscard]] detail::spin_lock* lock() const noexcept { return &mutex_->lock_; }

    detail::outcome poll(detail::g_list&) const noexcept {
      if (Shared ? !mutex_->admits_readers() : mutex_->holders_ != 0)
        return detail::outcome::pending;
      mutex_->holders_ += Shared ? 1 : writer;
      return detail::outcome::done;
    }

    void enlist() noexcept { queue().push_back(*this); }

    /// A writer that gives up may have been all that kept readers out.
    void delist(detail::g_list& woken) noexcept {
      queue().erase_if_linked(*this);
      if (!Shared && mutex_->admits_readers()) mutex_->admit_readers(woken);
    }

    auto result() const noexcept { return detail::lock_guard<hold<Shared>>({mutex_}); }

   private:
    [[nodiscard]] detail::wait_queue& queue() const noexcept {
      return Shared ? mutex_->readers_ : mutex_->writers_;
    }

    rw_mutex* mutex_;
  };

  rw_mutex() = default;
  rw_mutex(const rw_mutex&) = delete;
  rw_mutex& operator=(const rw_mutex&) = delete;

  /// As in `mutex`. A reader must not lock it again: a writer may have come in between.
  lock_case<false> lock() noexcept { return lock_case<false>(*this); }
  lock_case<true> lock_shared() noexcept { return lock_case<true>(*this); }
  result<guard> try_lock() { return detail::try_to_lock(lock()); }
  result<shared_guard> try_lock_shared() { return detail::try_to_lock(lock_shared()); }

  template <class Fn>
    requires std::invocable<detail::accepted<Fn>&>
  auto with_lock(Fn&& fn) {
    return detail::with_lock(lock(), std::forward<Fn>(fn));
  }

  template <class Fn>
    requires std::invocable<detail::accepted<Fn>&>
  auto with_lock_shared(Fn&& fn) {
    return detail::with_lock(lock_shared(), std::forward<Fn>(fn));
  }

 private:
  static constexpr std::int64_t writer = -1;

  [[nodiscard]] bool admits_readers() const noexcept {
    return holders_ != writer && writers_.empty();
  }

  void admit_readers(detail::g_list& woken) noexcept {
    while (readers_.wake_one(detail::outcome::done, woken)) ++holders_;
  }

  void unlock(bool shared) noexcept {
    detail::waking woken;
    const detail::operation_guard held(&lock_);
    holders_ -= shared ? 1 : writer;
    if (!shared) admit_readers(woken);
    if (holders_ != 0) return;
    if (writers_.wake_one(detail::outcome::done, woken)) {
      holders_ = writer;
    } else {
      admit_readers(woken);
    }
  }

  detail::spin_lock lock_;    ///< Guards the rest.
  std::int64_t holders_ = 0;  ///< The number of readers, or `writer`.
  detail::wait_queue readers_, writers_;
};

}  // namespace goro
