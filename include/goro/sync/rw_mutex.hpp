// A mutex with many readers or one writer. The two take turns: a waiting writer keeps new readers
// out and gets the lock from the last of the old, and its unlock lets in all the readers that wait.
//
// Handing the lock from writer to writer as well would keep every user of a busy one in a convoy.
// So a writer's unlock tells the next to retry, whether or not it lets readers in, and until it
// has, the running goroutines carry on. A writer loses that race at most once.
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
    static constexpr bool retries = !Shared;
    static constexpr const char* waits_for = Shared ? "a read lock" : "a write lock";

    explicit lock_case(rw_mutex& wanted) noexcept : mutex_(&wanted) {}

    [[nodiscard]] detail::spin_lock* lock() const noexcept { return &mutex_->lock_; }

    detail::outcome poll(detail::g_list&) noexcept {
      if (outcome == detail::outcome::retry) [[unlikely]] {
        outcome = detail::outcome::pending;
        mutex_->retrying_.end();
        lost_ = true;
      }
      if (Shared ? !mutex_->admits_readers() : mutex_->holders_ != 0)
        return detail::outcome::pending;
      mutex_->holders_ += Shared ? 1 : writer;
      mutex_->holder_ = detail::this_thread().current;
      return detail::outcome::done;
    }

    void enlist() noexcept { lost_ ? queue().push_front(*this) : queue().push_back(*this); }
    [[nodiscard]] bool has_lost() const noexcept { return lost_; }

    /// A writer that gives up may have been all that kept readers out.
    void delist(detail::g_list& woken) noexcept {
      queue().erase_if_linked(*this);
      if (!Shared && mutex_->admits_readers()) mutex_->admit_readers(woken);
    }

    void describe(detail::wait_target& to) const noexcept {
      detail::describe_lock(*this, mutex_, to, [&] { return mutex_->holder_; });
    }

    auto result() const noexcept { return detail::lock_guard<hold<Shared>>({mutex_}); }

   private:
    [[nodiscard]] detail::wait_queue& queue() const noexcept {
      return Shared ? mutex_->readers_ : mutex_->writers_;
    }

    bool lost_ = false;
    rw_mutex* mutex_;
  };

  rw_mutex() = default;
  rw_mutex(const rw_mutex&) = delete;
  rw_mutex& operator=(const rw_mutex&) = delete;
  ~rw_mutex() {
    readers_.orphan_all();
    writers_.orphan_all();
  }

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
    return holders_ != writer && (writers_.empty() || retrying_);
  }

  void admit_readers(detail::g_list& woken) noexcept {
    while (readers_.wake_one(detail::outcome::done, woken)) {
      ++holders_;
      holder_ = woken.back();
    }
  }

  GORO_FLATTEN void unlock(bool shared) noexcept {
    detail::thread_state& thread = detail::this_thread();
    detail::waking woken(thread);
    const detail::operation_guard held(&lock_, thread);
    holders_ -= shared ? 1 : writer;
    holder_ = nullptr;
    if (!readers_.empty() || (!writers_.empty() && !retrying_)) [[unlikely]]
      pass_on(shared, woken);
  }

  [[gnu::noinline]] void pass_on(bool from_reader, detail::g_list& woken) noexcept {
    if (!from_reader) admit_readers(woken);
    while (!retrying_ && !writers_.empty()) {
      auto& next = static_cast<lock_case<false>&>(*writers_.front());
      const bool must_retry = !from_reader && !next.has_lost();
      if (!must_retry && holders_ != 0) break;
      writers_.erase(next);
      if (must_retry) {
        if (detail::wake(next, detail::outcome::retry, woken)) retrying_.begin(*next.g);
      } else if (detail::wake(next, detail::outcome::done, woken)) {
        holders_ = writer;
        holder_ = next.g;
      }
    }
    if (admits_readers()) admit_readers(woken);
  }

  detail::wait_queue readers_, writers_;
  detail::spin_lock lock_;  ///< Guards the rest. Not first, so that GCC knows it is never null.
  detail::pending_retry retrying_;  ///< By a writer.
  std::int64_t holders_ = 0;        ///< The number of readers, or `writer`.
  /// For a dump: who locked it last, unless somebody has unlocked it since.
  const detail::goroutine* holder_ = nullptr;
};

}  // namespace goro
