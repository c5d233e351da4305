// Running a set of tasks in parallel, for `all` and `race`.
//
// The parent lists the set on its P and runs the branches itself, one after another, as plain
// calls. A branch becomes a goroutine only if it is taken from that list first: see fork_list.hpp.
// The parent's scope has a `fork_point` meanwhile, so the scheduler loop comes back here, and not
// to its frame, when a branch that suspended has ended.
//
// `Branches` is made from the tasks. It has `size()`, `at(index, fn(task&, call_of&))`,
// `stops_at_first` and `collect(failure, winner)`.
#pragma once

#include <goro/detail/core/registry.hpp>
#include <goro/sync/family.hpp>
#include <goro/task/task.hpp>

namespace goro::detail {

template <class Branches>
class fork_join : public family, fork_job, fork_point {
 public:
  explicit fork_join(typename Branches::tasks& given)
      : family(*this_thread().current), branches_(given) {}

  [[nodiscard]] bool await_ready() const noexcept { return branches_.size() == 0; }

  GORO_FLATTEN bool await_suspend(std::coroutine_handle<>,
                                  std::source_location where = std::source_location::current()) {
    thread_state& thread = this_thread();
    goroutine& g = *thread.current;
    check_stack(g, thread, 0);
    g.top->where = where;
    where_ = identity_of(where);
    awaited_in = g.top;
    g.scope = &scope;
    scope.fork = this;
    proceed = proceed_later;
    promote = [](fork_job& self) noexcept { return static_cast<fork_join&>(self).promote_next(); };
    next = 1;
    count = branches_.size();
    return !(offer(thread) && run_branches(g, thread));
  }

  auto await_resume() { return branches_.collect(pass_on(), winner_.load(relaxed)); }

 private:
  static constexpr std::size_t nobody = SIZE_MAX;

  enum class stage : std::uint8_t { offering, calling, joining };

  struct branch_goroutine final : registered_goroutine {
    branch_goroutine(fork_join& parent, std::size_t which) noexcept
        : job(parent), index(which), own_scope(&parent.scope) {
      owner = this_thread().sched;
      scope = &own_scope;
      tag = the_sites.number_of(std::bit_cast<std::source_location>(parent.where_));
      lifecycle = [](goroutine& g, phase now) noexcept {
        auto& self = static_cast<branch_goroutine&>(g);
        fork_join& shared_job = self.job;
        if (now == phase::start) return shared_job.enter(self, self.index);
        shared_job.settle(self.index);
        delete &self;
        count_finish();
        shared_job.goroutines.add(-1);
      };
    }

    fork_join& job;
    std::size_t index;
    cancel_scope own_scope;
  };

  // Each of the parent's steps gives true if it may go on, and false if it has to suspend.

  /// A P drains its own list before it sleeps, so the list must be of a P that the thread holds.
  GORO_STEP bool offer(thread_state& thread) noexcept {
    if (branches_.size() > 1) {
      const task_edge section(thread);
      processor* const p = thread.usable_processor();
      if (!p) [[unlikely]] {
        thread.next = step::reschedule;
        return false;
      }
      list_ = &p->forks;
      p->forks.push(*this, thread);
      announce_handover(*thread.sched, *p);
    }
    stage_ = stage::calling;
    return true;
  }

  GORO_STEP bool run_branches(goroutine& g, thread_state& thread) noexcept {
    do {
      enter(g, index_);
      if (!run_entered(g, awaited_in, thread)) return false;
    } while (take_next(thread));
    return join(g, thread);
  }

  GORO_STEP bool take_next(thread_state& thread) noexcept {
    settle(index_);
    if (index_ + 1 == branches_.size()) return false;
    const task_edge section(thread);
    index_ = list_->take(*this, thread);
    return index_ < branches_.size();
  }

  bool join(goroutine& g, thread_state& thread) noexcept {
    if (promoted_ && !wait_for_goroutines(g)) [[unlikely]]
      return false;
    return conclude(g, thread);
  }

  [[gnu::noinline]] bool wait_for_goroutines(goroutine& g) noexcept {
    stage_ = stage::joining;
    return !std::construct_at(&joining_, goroutines)->await_suspend({}, g.top->where);
  }

  bool conclude(goroutine& g, thread_state& thread) noexcept {
    g.scope = scope.outer;
    if (!exited_.load(relaxed) || threw()) [[likely]]
      return true;
    thread.next = step::exit;
    return false;
  }

  static void proceed_later(fork_point& self) noexcept {
    auto& job = static_cast<fork_join&>(self);
    thread_state& thread = this_thread();
    goroutine& g = *thread.current;
    if (job.stage_ == stage::joining) {
      job.conclude(g, thread);
    } else if (job.stage_ == stage::offering ? job.offer(thread) : job.take_next(thread)) {
      job.run_branches(g, thread);
    } else if (job.stage_ == stage::calling) {
      job.join(g, thread);
    }
  }

  /// Under the list's lock, by a thread that holds a P.
  goroutine* promote_next() noexcept {
    try {
      auto* const child = new branch_goroutine(*this, next);
      child->state = g_state::runnable;
      promoted_ = true;
      goroutines.add(1);
      count_start(*this_thread().sched, this_thread().proc);
      return child;
    } catch (const std::bad_alloc&) {
      // A thief can do without. The list's own P asks since the parent may wait for this branch.
      if (list_ == &this_thread().proc->forks) fail_from_loop(std::current_exception());
      return nullptr;
    }
  }

  GORO_STEP void enter(goroutine& g, std::size_t index) noexcept {
    branches_.at(index, [&](auto& work, auto& outcome) { g.push(work.release(), &outcome); });
  }

  GORO_STEP void settle(std::size_t index) noexcept {
    branches_.at(index, [&](auto&, auto& outcome) {
      if (!outcome.value && !outcome.error) [[unlikely]] {
        stop_for_exit();
      } else if constexpr (Branches::stops_at_first) {
        std::size_t expected = nobody;
        if (winner_.compare_exchange_strong(expected, index, relaxed)) {
          if (judge(outcome)) cancel_now(scope);
        } else if (is_thrown<panic>(outcome.error)) {
          judge(outcome);
        }
      } else {
        judge(outcome);
      }
    });
  }

  [[gnu::noinline]] void stop_for_exit() noexcept {
    exited_.store(true, relaxed);
    fail(nullptr, {});
  }

  Branches branches_;
  std::uintptr_t where_;  ///< Set as it is awaited.
  fork_list* list_ = nullptr;
  std::size_t index_ = 0;  ///< The branch that the parent is running.
  atomic<std::size_t> winner_{nobody};
  stage stage_ = stage::offering;
  atomic<bool> exited_{false};
  bool promoted_ = false;  ///< The parent reads it once it has no branch left to take.
  union {
    owning_awaiter<join_wait> joining_;
  };
};

/// The tasks of an `all` or a `race` that has not started.
template <class Branches>
class [[GORO_AWAITABLE]] parallel {
 public:
  using value_type = typename Branches::value_type;

  template <class... Given>
  explicit parallel(std::in_place_t, Given&&... given) : tasks_(std::forward<Given>(given)...) {}

  fork_join<Branches> goro_awaiter() { return fork_join<Branches>(tasks_); }

  operator task<value_type>() && { return as_task(std::move(*this)); }

 private:
  typename Branches::tasks tasks_;
};

}  // namespace goro::detail
