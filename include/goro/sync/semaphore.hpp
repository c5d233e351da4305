#pragma once

#include <goro/sync/lock_guard.hpp>

namespace goro {

/// A fixed number of permits, granted in the order in which they are asked for: a large request
/// at the front is not overtaken by small ones.
class semaphore {
  struct permits {
    semaphore* owner = nullptr;
    std::int64_t count = 0;

    explicit operator bool() const noexcept { return owner != nullptr; }
    void release() const noexcept {
      if (owner->give_back(count)) [[likely]]
        return;
      detail::report_bug(
          "released more semaphore permits than were held: a guard releases its own");
    }
  };

 public:
  using guard = detail::lock_guard<permits>;

  class request : public detail::operation {
   public:
    static constexpr const char* waits_for = "a semaphore";
    request(semaphore& from, std::int64_t count) : wanted_{&from, count} {
      if (count < 0)
        detail::throw_panic("goro: asked a semaphore for a negative number of permits");
      if (count > from.size_)
        detail::throw_panic("goro: asked for more permits than the semaphore has");
    }

    [[nodiscard]] detail::spin_lock* lock() const noexcept { return &wanted_.owner->lock_; }

    detail::outcome poll(detail::g_list&) const noexcept {
      semaphore& from = *wanted_.owner;
      if (!from.waiters_.empty() || from.free_ < wanted_.count) return detail::outcome::pending;
      from.free_ -= wanted_.count;
      return detail::outcome::done;
    }

    void enlist() noexcept { wanted_.owner->waiters_.push_back(*this); }

    /// It may have been holding up smaller requests.
    void delist(detail::g_list& woken) noexcept {
      wanted_.owner->waiters_.erase_if_linked(*this);
      wanted_.owner->grant(woken);
    }

    [[nodiscard]] permits wanted() const noexcept { return wanted_; }

   private:
    permits wanted_;
  };

  class [[GORO_AWAITABLE]] acquire_case : public request, public detail::selectable<acquire_case> {
   public:
    using request::request;
  };

  class [[GORO_AWAITABLE]] hold_case : public request, public detail::selectable<hold_case> {
   public:
    using request::request;
    guard result() const noexcept { return guard(wanted()); }
  };

  explicit semaphore(std::int64_t size) : size_(size), free_(size) {
    if (size < 0) detail::throw_panic("goro: a semaphore cannot have a negative number of permits");
  }
  semaphore(const semaphore&) = delete;
  semaphore& operator=(const semaphore&) = delete;
  ~semaphore() { waiters_.orphan_all(); }

  /// Waits for `count` permits. A cancelled wait has taken none.
  acquire_case acquire(std::int64_t count = 1) { return {*this, count}; }

  /// The same, and gives a guard that releases them.
  hold_case hold(std::int64_t count = 1) { return {*this, count}; }

  [[nodiscard]] bool try_acquire(std::int64_t count = 1) {
    request op(*this, count);
    return detail::try_operation(op);
  }

  /// Throws `panic`, and changes nothing, if fewer than `count` are held.
  void release(std::int64_t count = 1,
               std::source_location here = std::source_location::current()) {
    if (count < 0)
      detail::throw_panic("goro: released a negative number of semaphore permits", here);
    if (!give_back(count))
      detail::throw_panic("goro: released more semaphore permits than were held", here);
  }

 private:
  bool give_back(std::int64_t count) noexcept {
    detail::waking woken;
    const detail::operation_guard held(&lock_);
    if (count > size_ - free_) return false;
    free_ += count;
    grant(woken);
    return true;
  }

  void grant(detail::g_list& woken) noexcept {
    while (auto* const first = static_cast<request*>(waiters_.front())) {
      const std::int64_t count = first->wanted().count;
      if (count > free_) return;
      waiters_.erase(*first);
      if (detail::wake(*first, detail::outcome::done, woken)) free_ -= count;
    }
  }

  const std::int64_t size_;
  detail::spin_lock lock_;  ///< Guards the rest.
  std::int64_t free_;
  detail::wait_queue waiters_;
};

}  // namespace goro
