// Running a set of tasks in parallel, for `all` and `race`.
//
// The parent lists the set on its P and runs the branches itself, one after another, as plain
// calls. A branch becomes a goroutine only if it is taken from that list first: see fork_list.hpp.
//
// A `Set` has `size()`, `at(index, fn(branch&))`, `stops_at_first` and `collect(error, winner)`.
#pragma once

#include <goro/sync/family.hpp>
#include <goro/task/yield.hpp>

namespace goro::detail {

template <class T>
struct branch {
  explicit branch(task<T>&& given) : work(std::move(given)) { (void)work.unstarted(); }

  task<T> work;
  call_of<T> outcome;
};

template <class Set>
class fork_join : fork_job, public family {
 public:
  fork_join(goroutine& parent, Set& set) noexcept : family(parent), set_(set) {
    promote = [](fork_job& self) noexcept { return static_cast<fork_join&>(self).promote_next(); };
    next = 1;
    count = set.size();
  }

  /// Calls one branch on the parent's stack. The first call also lists the others.
  class call : public continuation {
   public:
    call(fork_join& job, std::size_t index) noexcept : job_(job), index_(index) {}

    [[nodiscard]] call goro_awaiter() const noexcept { return *this; }
    static bool await_ready() noexcept { return false; }

    bool await_suspend(std::coroutine_handle<>,
                       std::source_location where = std::source_location::current()) noexcept {
      thread_state& thread = this_thread();
      frame& callee = job_.start(index_);
      callee.stops_exit = true;
      enter_frame(*thread.current, callee, where);
      if (index_ == 0 && job_.count > 1) offer_rest(*this);
      return thread.next != step::resume || !run_entered(*thread.current, thread);
    }

    void await_resume() const noexcept { job_.settle(index_); }

   private:
    /// A P drains its own list before it sleeps, so the list must be of a P that the thread holds.
    static void offer_rest(continuation& self) noexcept {
      thread_state& thread = this_thread();
      const runtime_section section(thread);
      if (processor* const p = thread.usable_processor()) [[likely]] {
        fork_join& job = static_cast<call&>(self).job_;
        job.list_ = &p->forks;
        p->forks.push(job, thread);
        announce_handover(*thread.sched, *p);
      } else {
        self.run = offer_rest;
        thread.current->pending = &self;
        thread.next = step::reschedule;
      }
    }

    fork_join& job_;
    std::size_t index_;
  };

  /// The parent's next branch, or `size()` if there is none left.
  std::size_t take_after(std::size_t index) noexcept {
    return index + 1 == count ? count : list_->take(*this);
  }

  /// Valid once the parent has no branch left to take.
  [[nodiscard]] bool has_goroutines() const noexcept { return promoted_; }

  // Valid after the join.
  [[nodiscard]] bool exited() const noexcept { return exited_.load(relaxed); }
  [[nodiscard]] std::size_t winner() const noexcept { return winner_.load(relaxed); }

 private:
  static constexpr std::size_t nobody = SIZE_MAX;

  struct branch_goroutine final : goroutine, pool::allocated {
    branch_goroutine(fork_join& parent, std::size_t which) noexcept
        : job(parent), index(which), own_scope(&parent.scope) {
      owner = this_thread().sched;
      scope = &own_scope;
      lifecycle = [](goroutine& g, phase now) noexcept {
        auto& self = static_cast<branch_goroutine&>(g);
        fork_join& shared_job = self.job;
        if (now == phase::start) return self.push(shared_job.start(self.index));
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

  /// Under the list's lock, by a thread that holds a P.
  goroutine* promote_next() noexcept {
    try {
      auto* const child = new branch_goroutine(*this, next);
      promoted_ = true;
      goroutines.add(1);
      count_start(*this_thread().sched, this_thread().proc);
      return child;
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  }

  frame& start(std::size_t index) noexcept {
    frame* first = nullptr;
    set_.at(index, [&](auto& chosen) { first = &chosen.work.start(&chosen.outcome); });
    return *first;
  }

  void settle(std::size_t index) noexcept {
    set_.at(index, [&](auto& ended) {
      if (!ended.outcome.value && !ended.outcome.error) [[unlikely]] {
        exited_.store(true, relaxed);
        cancel_now(scope);
      } else if constexpr (Set::stops_at_first) {
        std::size_t expected = nobody;
        if (winner_.compare_exchange_strong(expected, index, relaxed)) {
          if (judge(ended.outcome)) cancel_now(scope);
        } else if (is_bug(ended.outcome.error)) {
          judge(ended.outcome);
        }
      } else {
        judge(ended.outcome);
      }
    });
  }

  Set& set_;
  fork_list* list_ = nullptr;
  atomic<std::size_t> winner_{nobody};
  atomic<bool> exited_{false};
  bool promoted_ = false;
};

template <class Set>
task<typename Set::value_type> run_in_parallel(Set set) {
  goroutine& g = *this_thread().current;
  fork_join<Set> job(g, set);
  {
    const scope_entry entry(g, job.scope);
    for (std::size_t index = 0; index < set.size(); index = job.take_after(index)) {
      co_await typename fork_join<Set>::call(job, index);
    }
  }
  if (job.has_goroutines()) co_await join_wait(job.goroutines);
  if (job.exited()) co_await goexit();
  co_return set.collect(job.pass_on(), job.winner());
}

}  // namespace goro::detail
