#pragma once

#include <goro/detail/wait/counter.hpp>
#include <goro/sync/selectable.hpp>
#include <goro/task/start.hpp>

namespace goro {

/// Counts unfinished work, and lets goroutines wait until there is none. Any thread may count.
class wait_group {
 public:
  class [[GORO_AWAITABLE]] wait_case : public detail::join_wait,
                                       public detail::selectable<wait_case> {
   public:
    static constexpr const char* waits_for = "a wait_group";
    using join_wait::join_wait;
  };

  wait_group() = default;
  wait_group(const wait_group&) = delete;
  wait_group& operator=(const wait_group&) = delete;
  ~wait_group() {
    if (!count_.is_zero()) {
      detail::report_bug(
          "a wait_group was destroyed with its count above zero: co_await wait() first");
    }
  }

  /// Throws `panic`, and changes nothing, if the count would be negative.
  void add(std::int64_t change = 1, std::source_location here = std::source_location::current()) {
    if (count_.add(change)) [[likely]]
      return;
    detail::throw_panic(change < 0 ? "goro: negative wait_group counter: more done() than add()"
                                   : "goro: wait_group counter overflow",
                        here);
  }
  void done(std::source_location here = std::source_location::current()) { add(-1, here); }

  /// `goro::go`, counted until the goroutine has ended and its function has been destroyed.
  GORO_STARTER(void, go, go_from)

  /// Waits until the count is zero. This is a join, so a surrounding `with` does not end it; a
  /// `select`, or a `with` or `timeout` on the wait itself, does.
  wait_case wait() noexcept { return wait_case(count_); }

  /// `wait` for a plain thread.
  void blocking_wait() {
    detail::wait_on_thread(wait(), "goro: blocking_wait inside a goroutine: write co_await wait()");
  }

 private:
  struct member : detail::detached {
    explicit member(wait_group& owner) noexcept : group(&owner) {}
    void attach(detail::goroutine&) const { group->add(); }

    [[nodiscard]] auto finish() const noexcept {
      detached::finish();
      return [owner = group] {
        if (owner->count_.add(-1)) [[likely]]
          return;
        detail::report_bug("negative wait_group counter: wait_group::go calls done() by itself");
      };
    }

    wait_group* group;
  };

  template <class Fn, class... Args>
  void go_from(detail::call_site site, Fn&& fn, Args&&... args) {
    if constexpr (detail::check_detachable<Fn, Args...>()) {
      detail::start_goroutine<member>({detail::current_scheduler(detail::outside_runtime), site},
                                      *this, std::forward<Fn>(fn), std::forward<Args>(args)...);
    }
  }

  // Other cores count down while the group's owner writes what lies beside it. This is not
  // `alignas`, which another library's coroutine frame would not honour.
  [[maybe_unused]] std::array<std::byte, detail::cache_line - 8> before_{};
  detail::counter count_;
  [[maybe_unused]] std::array<std::byte, detail::cache_line - sizeof count_> after_{};
};

}  // namespace goro
