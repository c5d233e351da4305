// Waiting for the first of several things: the cases of a `select`, a deadline, the end of a scope.
//
// With every case's lock held, the G polls them all and then enlists in them all, so it misses
// nothing and never pairs with itself. Locks are taken in address order. One waker then wins the
// G's claim word (see waiter.hpp), and the G, once it runs, withdraws from everywhere else.
//
// A context's lock is the exception. Cancellation takes those from parent to child, so they come
// after all the others, and one at a time. Since an end is for good, looking twice misses nothing.
//
// `Cases` is a view of the operations, with `size()`, `each(fn(op, index))` and
// `at(index, fn(op))`. `scratch()` and `lock_scratch()` each give a `case_slot` for every case.
// `few` says that there are no more cases than `few_candidates` holds.
#pragma once

#include <goro/detail/wait/alarm.hpp>
#include <goro/detail/wait/candidates.hpp>
#include <goro/detail/wait/operation.hpp>

namespace goro::detail {

/// How a choice ended, and by which case. With `otherwise` and nothing ready, it is the last.
struct verdict {
  outcome how = outcome::pending;
  std::size_t index = 0;

  explicit operator bool() const noexcept { return how != outcome::pending; }
};

/// Used inside a runtime section. Goroutines that the cases wake are added to `woken`.
template <class Cases>
class choice {
 public:
  choice(Cases cases, thread_state& thread, g_list& woken) noexcept
      : cases_(std::move(cases)), thread_(thread), g_(*thread.current), woken_(woken) {}

  /// Most selects have a case ready, and need only that case's lock. With no verdict, `attempt`.
  GORO_STEP verdict take_ready() noexcept {
    bool retried = false;
    cases_.each([&]<class Op>(Op& op, std::size_t) {
      retried |= Op::retries && op.outcome == outcome::retry;
    });
    if (retried || (GORO_RARELY(g_.scope) && has_ended(*g_.scope))) return {};
    return draw([&](auto& op) GORO_STEP { return poll_alone(op); });
  }

  /// Decides now, or else leaves the G enlisted everywhere. The thread holds a P.
  GORO_STEP verdict attempt([[maybe_unused]] wait_alarm* alarm) noexcept {
    if (const verdict retried = poll_retried()) return retried;

    cancel_scope* scope = Cases::is_join ? nullptr : g_.scope;
    if (scope && has_ended(*scope)) [[unlikely]] {
      if (const verdict ended = give_up(*scope)) return ended;
      scope = nullptr;
    }

    nanos deadline = never;
    if (const verdict decided = poll_or_enlist(deadline)) return decided;
    if constexpr (Cases::timed) {
      if (deadline != never) alarm->arm(*thread_.proc, g_, deadline);
    }
    if (scope) watch(*scope);
    return {};
  }

  /// After a wake-up: leaves every queue. Without a verdict, the G must attempt again.
  GORO_STEP verdict withdraw([[maybe_unused]] wait_alarm* alarm) noexcept {
    if constexpr (Cases::timed) alarm->disarm();
    if (cancel_scope* const scope = Cases::is_join ? nullptr : g_.scope) {
      const operation_guard guard(&scope->lock);
      scope->waiters.erase_if_linked(scope->watch);
    }
    verdict won;
    cases_.each([&](auto& op, std::size_t index) {
      if (op.outcome == outcome::pending) {
        const operation_guard guard(op.lock(), thread_);
        op.delist(woken_);
      } else if (op.outcome != outcome::retry) {
        won = {op.outcome, index};
      }
    });
    return won;
  }

 private:
  template <class Op>
  GORO_STEP outcome poll(Op& op) noexcept {
    return took_effect(op, woken_) ? op.outcome : outcome::pending;
  }

  template <class Op>
  GORO_STEP outcome poll_alone(Op& op) noexcept {
    const operation_guard guard(op.lock(), thread_);
    return poll(op);
  }

  verdict poll_retried() noexcept {
    verdict won;
    cases_.each([&]<class Op>(Op& op, [[maybe_unused]] std::size_t index) {
      if constexpr (Op::retries) {
        if (!won && op.outcome == outcome::retry) won = {poll_alone(op), index};
      }
    });
    return won;
  }

  /// The scope has ended. Gives no verdict if an interrupted operation must still be waited for.
  [[gnu::cold, gnu::noinline]] verdict give_up(cancel_scope& scope) noexcept {
    verdict ended{outcome::cancelled};
    cases_.each([&]<class Op>(Op& op, [[maybe_unused]] std::size_t index) {
      if constexpr (Op::interruptible) {
        const operation_guard guard(op.lock(), thread_);
        op.interrupt(error_for(scope.reason()), woken_);
        ended = {};
      } else if constexpr (Op::reports_cancellation) {
        scope.await_spread();
        if (ended.how == outcome::cancelled && poll_alone(op) != outcome::pending) {
          ended = {op.outcome, index};
        }
      }
    });
    return ended;
  }

  /// Tries the cases that look ready, in a uniformly random order, until one takes effect.
  template <class Try>
  GORO_STEP verdict draw(Try try_case) noexcept {
    if constexpr (Cases::few) {
      return draw_from(few_candidates(), try_case);
    } else {
      auto&& room = cases_.scratch();
      return draw_from(candidates(room), try_case);
    }
  }

  GORO_STEP verdict draw_from(auto bag, auto try_case) noexcept {
    cases_.each([&](auto& op, std::size_t index)
                    GORO_STEP { bag.add_if(cases_.size() == 1 || op.ready(), index); });
    while (bag.size() > 0) {
      const std::size_t index = bag.take(bag.size() == 1 ? 0 : thread_.random_below(bag.size()));
      const verdict won{cases_.at(index, try_case), index};
      if (GORO_USUALLY(won)) return won;
    }
    return {};
  }

  verdict poll_or_enlist([[maybe_unused]] nanos& deadline) noexcept {
    auto&& room = cases_.lock_scratch();
    const std::span<case_slot> locks = lock_all(room);
    verdict decided =
        draw([&]<class Op>(Op& op) { return Op::latches ? poll_alone(op) : poll(op); });
    if constexpr (Cases::has_otherwise) {
      if (!decided) decided = {outcome::done, cases_.otherwise_index()};
    } else if (!decided) {
      g_.claim.store(0, relaxed);  // The unlocks release it to the wakers.
      cases_.each([&]<class Op>(Op& op, std::size_t) {
        if constexpr (!Op::latches) enlist(op, g_, false);
        if constexpr (Op::timed) deadline = std::min(deadline, op.deadline());
      });
    }
    for (const case_slot held : locks) held.lock->unlock();
    if (!decided) enlist_in_latches();
    return decided;
  }

  void enlist_in_latches() noexcept {
    cases_.each([&]<class Op>([[maybe_unused]] Op& op, std::size_t) {
      if constexpr (Op::latches) {
        const operation_guard guard(op.lock());
        enlist(op, g_, false);
        if (op.ready() && wake(op, outcome::done, woken_)) op.delist(woken_);
      }
    });
  }

  /// Gives the distinct locks that it took.
  std::span<case_slot> lock_all(std::span<case_slot> room) noexcept {
    std::size_t count = 0;
    cases_.each([&]<class Op>(Op& op, std::size_t) {
      if (spin_lock* const lock = Op::latches ? nullptr : op.lock()) room[count++].lock = lock;
    });
    const auto lower = [](case_slot a, case_slot b) { return std::less()(a.lock, b.lock); };
    // The size is a constant, without which GCC warns of bounds in branches that cannot be taken.
    if (cases_.size() >= 2 && count == 2) {
      if (lower(room[1], room[0])) std::swap(room[0], room[1]);
    } else if (cases_.size() > 2 && count > 2) {
      std::make_heap(room.data(), room.data() + count, lower);
      std::sort_heap(room.data(), room.data() + count, lower);
    }
    std::size_t distinct = 0;
    for (const case_slot next : room.first(count)) {
      if (distinct > 0 && room[distinct - 1].lock == next.lock) continue;
      next.lock->lock(thread_);
      room[distinct++] = next;
    }
    return room.first(distinct);
  }

  void watch(cancel_scope& scope) noexcept {
    scope.watch.g = &g_;
    const operation_guard guard(&scope.lock);
    if (scope.ended()) {
      wake(scope.watch, outcome::done, woken_);
    } else {
      scope.waiters.push_back(scope.watch);
    }
  }

  Cases cases_;
  thread_state& thread_;
  goroutine& g_;
  g_list& woken_;
};

/// The view of a fixed set of operations. `Select` is false for one that is awaited by itself.
template <bool Select, bool Otherwise, class... Ops>
class fixed_cases {
 public:
  static constexpr bool timed = (Ops::timed || ...);
  static constexpr bool is_join = !Select && (Ops::is_join && ...);
  static constexpr bool has_otherwise = Otherwise;
  static constexpr bool few = sizeof...(Ops) <= few_candidates::capacity;
  static constexpr const char* waits_for =
      sizeof...(Ops) == 1 ? std::array{Ops::waits_for...}[0] : "a select";

  explicit fixed_cases(Ops&... ops) noexcept : ops_(ops...) {}

  static constexpr std::size_t size() noexcept { return sizeof...(Ops); }
  static constexpr std::size_t otherwise_index() noexcept { return size() - 1; }

  using slots = std::array<case_slot, sizeof...(Ops)>;
  static slots scratch() noexcept { return {}; }
  static slots lock_scratch() noexcept { return {}; }

  template <class Fn>
  GORO_STEP void each(Fn fn) const noexcept {
    [&]<std::size_t... I>(std::index_sequence<I...>)
        GORO_STEP { (fn(std::get<I>(ops_), I), ...); }(std::index_sequence_for<Ops...>{});
  }

  template <std::size_t I = 0>
  GORO_STEP outcome at(std::size_t index, auto fn) const noexcept {
    if constexpr (I + 1 < size()) {
      if (index != I) return at<I + 1>(index, fn);
    }
    return fn(std::get<I>(ops_));
  }

 private:
  std::tuple<Ops&...> ops_;
};

}  // namespace goro::detail
