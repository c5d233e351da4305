// Structured concurrency: goroutines that cannot outlive the call that started them.
#pragma once

#include <goro/sync/family.hpp>
#include <goro/sync/mutex.hpp>

#include <ranges>

namespace goro {

/// The children of one `scope`.
class group {
 public:
  explicit group(detail::family& members) noexcept
      : family_(members), host_(*detail::this_thread().sched) {}
  group(const group&) = delete;
  group& operator=(const group&) = delete;

  /// As `goro::go`, from the scope's body or from a child. `fn` may return a `result`.
  GORO_STARTER(void, go, go_from)

  /// Cancels the children. The scope then gives `std::errc::operation_canceled`, unless one of
  /// them had already failed.
  void cancel() noexcept {
    family_.fail(nullptr, detail::error_for(detail::cancel_reason::cancelled));
  }

 private:
  template <class T>
  class child {
   public:
    explicit child(detail::family& members) noexcept : family_(members), scope_(&members.scope) {}

    void attach(detail::goroutine& g) noexcept {
      g.scope = &scope_;
      family_.goroutines.add(1);
    }

    detail::call_of<T>* slot() noexcept { return &outcome_; }

    auto finish() noexcept {
      family_.judge(outcome_);
      return [&members = family_] { members.goroutines.add(-1); };
    }

   private:
    detail::family& family_;
    detail::cancel_scope scope_;
    detail::call_of<T> outcome_;
  };

  template <class Fn, class... Args>
  void go_from(detail::call_site site, Fn&& fn, Args&&... args) {
    if constexpr (detail::check_startable<Fn, Args...>()) {
      detail::start_goroutine<child<detail::goroutine_gives<Fn, Args...>>>(
          {host_, site}, family_, std::forward<Fn>(fn), std::forward<Args>(args)...);
    }
  }

  detail::family& family_;
  detail::scheduler& host_;
};

namespace detail {

template <class Body>
task<result<>> run_scope(Body body) {
  family members(*this_thread().current);
  group children(members);
  {
    call_of<gives<Body&, group&>> outcome;
    try {
      outcome.value.emplace(call_for_value(body, children));
    } catch (...) {
      outcome.error = std::current_exception();
    }
    members.judge(outcome);
  }
  co_await join_wait(members.goroutines);
  const std::error_code* const failure = members.pass_on();
  co_return failure ? *failure : std::error_code();
}

/// Workers share an iterator, and each one that finds more to do starts another, up to the limit.
template <class View, class Fn>
class range_workers {
 public:
  range_workers(View& items, Fn& fn)
      : next_(std::ranges::begin(items)), end_(std::ranges::end(items)), fn_(fn) {}

  /// For a new team. The last may have ended with items left, since `goexit` ends a worker.
  [[nodiscard]] bool begin_shift(std::size_t limit) {
    vacancies_ = limit;
    return next_ != end_;
  }

  void hire(group& team) {
    if (vacancies_ == 0 || next_ == end_) return;
    --vacancies_;
    team.go([this, &team] { return work(team); });
  }

 private:
  task<result<>> work(group& team) {
    for (;;) {
      mutex::guard guard = co_await uncancellable(turn_.lock());
      if (next_ == end_) co_return {};
      throw_if_cancelled(*this_thread().current);
      const auto item = next_++;
      hire(team);
      guard.unlock();
      std::error_code failure;
      if constexpr (!is_task<std::invoke_result_t<Fn&, decltype(*item)>>) {
        failure = failure_in(call_for_value([&] { return std::invoke(fn_, *item); }));
      } else if constexpr (is_result<gives<Fn&, decltype(*item)>>) {
        const auto outcome = co_await call_in_frame(fn_, *item);
        failure = failure_in(outcome);
      } else {
        (void)co_await call_in_frame(fn_, *item);
      }
      if (failure) co_return failure;
    }
  }

  template <class T>
  static std::error_code failure_in([[maybe_unused]] const T& outcome) noexcept {
    if constexpr (is_result<T>) {
      if (!outcome) return outcome.error();
    }
    return {};
  }

  mutex turn_;
  std::ranges::iterator_t<View> next_;
  std::ranges::sentinel_t<View> end_;
  std::size_t vacancies_ = 0;
  Fn& fn_;
};

template <class View, class Fn>
task<result<>> run_for_each(View items, std::size_t limit, Fn fn) {
  range_workers<View, Fn> workers(items, fn);
  result<> outcome;
  while (outcome && workers.begin_shift(limit)) {
    outcome = co_await run_scope([&workers](group& team) { workers.hire(team); });
  }
  co_return outcome;
}

}  // namespace detail

/// Calls the plain function `body(group&)`, and waits for every child that it or they start.
/// Children may borrow whatever was declared before the scope.
///
/// The first exception or failed `result` cancels the other children, as does the end of the
/// caller's context. The scope always joins them, and then rethrows or gives that failure.
template <class Body>
  requires std::invocable<detail::accepted<Body>&, group&>
task<result<>> scope(Body&& body) {
  static_assert(!detail::is_task<std::invoke_result_t<detail::accepted<Body>&, group&>>,
                "a scope's body cannot await, since its locals would end before the children: "
                "start the waiting part with g.go(...)");
  return detail::run_scope<detail::accepted<Body>>(detail::accept(std::forward<Body>(body)));
}

/// Calls `fn(item)` for each item, at most `limit` at a time, and fails as `scope` does. After a
/// failure no more calls start. `fn` is shared by all of them.
template <class Range, class Fn>
  requires std::ranges::forward_range<detail::accepted<Range>>
task<result<>> for_each(Range&& items, std::integral auto limit, Fn&& fn) {
  if (limit <= 0) detail::throw_panic("goro: for_each needs a limit of at least 1");
  auto view = std::views::all(detail::accept(std::forward<Range>(items)));
  return detail::run_for_each<decltype(view), detail::accepted<Fn>>(
      std::move(view), static_cast<std::size_t>(limit), detail::accept(std::forward<Fn>(fn)));
}

}  // namespace goro
