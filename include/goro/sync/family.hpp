// What `scope`, `all`, `race` and `for_each` share: children that fail together and are joined.
#pragma once

#include <goro/detail/wait/counter.hpp>

namespace goro::detail {

/// Children report from any thread, under the scope's lock. The parent reads after the join.
class family {
 public:
  explicit family(goroutine& parent) noexcept : scope(parent.scope) {}

  /// Looks at how a child ended. True if it did not fail.
  template <class T>
  bool judge(call_of<T>& child) noexcept {
    if (child.error) [[unlikely]] {
      fail(std::exchange(child.error, nullptr), {});
      child.value.reset();
      return false;
    }
    if constexpr (is_result<T>) {
      if (child.value && !*child.value) {
        fail(nullptr, child.value->error());
        return false;
      }
    }
    return true;
  }

  /// The first failure stands and cancels the others. Only a bug can replace it, so that none is
  /// lost behind an ordinary failure.
  [[gnu::cold, gnu::noinline]] void fail(std::exception_ptr thrown, std::error_code code) noexcept {
    note_failure(thrown, code);
    cancel_now(scope);
  }

  /// `fail` for the scheduler loop, whose own queue must not grow while it looks for work.
  [[gnu::cold, gnu::noinline]] void fail_from_loop(std::exception_ptr thrown) noexcept {
    note_failure(thrown, {});
    g_list woken;
    scope.cancel(cancel_reason::cancelled, {}, woken);
    while (goroutine* const g = woken.pop()) {
      if (release_claimed(*g, this_thread())) inject(*g);
    }
  }

  [[nodiscard]] bool threw() const noexcept { return exception_ != nullptr; }

  /// Rethrows the failure, or gives it if it was a `result`'s.
  [[nodiscard]] const std::error_code* pass_on() const {
    if (!error_) [[likely]]
      return nullptr;
    if (exception_) rethrow_here(exception_);
    return &*error_;
  }

  cancel_scope scope;
  counter goroutines;

 private:
  void note_failure(std::exception_ptr& thrown, std::error_code code) noexcept {
    const bool bug = is_thrown<panic>(thrown);
    const spin_guard guard(scope.lock);
    if (error_ && (!bug || bug_)) return;
    std::swap(exception_, thrown);
    error_ = code;
    bug_ = bug;
  }

  std::exception_ptr exception_;
  std::optional<std::error_code> error_;  ///< Set by any failure.
  bool bug_ = false;
};

}  // namespace goro::detail
