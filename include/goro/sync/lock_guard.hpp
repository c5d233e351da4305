// What the locks have in common: the guard that alone unlocks one, and `with_lock`.
#pragma once

#include <goro/sync/selectable.hpp>
#include <goro/task/start.hpp>

namespace goro::detail {

/// Owns a hold on a lock. It may be moved to, and released by, another goroutine or thread.
/// `Hold` is false when it is default-constructed, and has `release()`.
template <class Hold>
class [[nodiscard("keep the guard in a variable, or the lock is released at once")]] lock_guard {
 public:
  lock_guard() = default;
  explicit lock_guard(Hold hold) noexcept : hold_(hold) {}
  lock_guard(lock_guard&& other) noexcept : hold_(std::exchange(other.hold_, {})) {}
  lock_guard& operator=(lock_guard other) noexcept {
    std::swap(hold_, other.hold_);
    return *this;
  }
  ~lock_guard() {
    if (hold_) hold_.release();
  }

  [[nodiscard]] bool owns_lock() const noexcept { return static_cast<bool>(hold_); }
  explicit operator bool() const noexcept { return owns_lock(); }

  void unlock() {
    if (!hold_) throw_panic("goro: unlock of a guard that holds nothing: it was unlocked twice");
    std::exchange(hold_, {}).release();
  }

  /// For `cond`, which takes the same lock again.
  [[nodiscard]] const Hold& hold() const noexcept { return hold_; }

 private:
  Hold hold_{};
};

/// Whether a waiter has been told to retry and has yet to, in which case no other need be woken.
/// One whose runtime has stopped never will, and a lock may outlive that runtime.
class pending_retry {
 public:
  explicit operator bool() const noexcept { return runtime_ && !runtime_->stopped.load(relaxed); }
  void begin(const goroutine& g) noexcept { runtime_ = g.owner; }
  void end() noexcept { runtime_ = nullptr; }

 private:
  const g_owner* runtime_ = nullptr;  ///< Never freed while it has a goroutine.
};

/// A waiter that has left the queue may have been handed the lock, and is not held up by itself.
template <class Op>
void describe_lock(const Op& op, const void* object, wait_target& to, auto holder) noexcept {
  to.object = object;
  if (to.destroyed) return;
  const spin_guard guard(*op.lock());
  if (op.linked()) to.holder = holder();
}

template <class Op>
auto try_to_lock(Op op) -> result<decltype(op.result())> {
  if (!try_operation(op)) return errc::would_block;
  return op.result();
}

template <class Op, class Fn>
task<gives<Fn&>> await_while_locked(Op lock, Fn fn) {
  const auto guard = co_await lock;
  co_return co_await fn();
}

/// A plain function needs no frame: it runs as the wait gives its result.
template <class Op, class Fn>
class [[GORO_AWAITABLE]] call_while_locked : public Op {
 public:
  call_while_locked(Op lock, Fn fn) : Op(std::move(lock)), fn_(std::move(fn)) {}

  auto result() {
    const auto guard = Op::result();
    return fn_();
  }

  void then() = delete;

 private:
  Fn fn_;
};

template <class Op, class Fn>
auto with_lock(Op lock, Fn&& fn) {
  if constexpr (is_task<std::invoke_result_t<accepted<Fn>&>>) {
    return await_while_locked<Op, accepted<Fn>>(std::move(lock), accept(std::forward<Fn>(fn)));
  } else {
    return call_while_locked<Op, accepted<Fn>>(std::move(lock), accept(std::forward<Fn>(fn)));
  }
}

}  // namespace goro::detail
