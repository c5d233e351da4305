// The scheduler loop: what an M does.
//
// It runs `runnext`, then its own ring, and when both are empty it tries timers and I/O, the global
// queue, forks, preempted goroutines and the other Ps before it sleeps. So that a busy P starves
// none of those, it also visits them at every checkpoint, about every 20 µs (see pacer.hpp).
//
// Behind a backlog, the goroutines that a turn starts run within that turn, newest first. A tree of
// them is then walked depth first, in the cache, where a FIFO would unfold it level by level.
#pragma once

#include <goro/detail/sched/execute.hpp>
#include <goro/detail/sched/pacer.hpp>
#include <goro/detail/sched/preempt.hpp>
#include <goro/detail/sched/search.hpp>

namespace goro::detail {

/// Drains a stopped runtime's reactor, as its P's holder. Goroutines of other runtimes may have
/// been waiting behind its requests.
[[gnu::cold]] inline void close_processor(processor& p) noexcept {
  waking woken;
  p.io->close(woken);
  p.closed.store(true, release);
}

class worker {
 public:
  /// The body of an M's thread.
  static void main(scheduler& host, machine& m) noexcept {
    set_up_thread("goro-worker");
    thread_state& thread = this_thread();
    thread.sched = &host;
    thread.self = &m;
    thread.random_state = static_cast<std::uint64_t>(now()) ^ reinterpret_cast<std::uintptr_t>(&m);
    thread.stack_floor = stack_address() - native_call_room;
    m.state = &thread;
    m.probe.emplace(host.preempt_signal, preemption::tag());
    {
      const runtime_section section(thread);
      worker(host, thread).serve(m);
    }
    thread.sched = nullptr;
    thread.self = nullptr;
    m.probe.reset();
    const std::list<machine> last_rites = std::move(m.retired);
  }

 private:
  /// How much of the thread's stack nested task calls may use.
  static constexpr std::uintptr_t native_call_room = std::uintptr_t{32} << 10;

  /// A P with goroutines to run serves I/O this often. Their requests then go in one batch, and a
  /// read that goes later is likelier to find its data and need no poll.
  static constexpr nanos io_interval = 50 * microsecond;

  worker(scheduler& host, thread_state& thread) noexcept
      : host_(host), thread_(thread), searcher_(host, thread) {}

  void serve(machine& m) noexcept {
    while (m.bell.wait() && m.given) {
      p_ = std::exchange(m.given, nullptr);
      hold(thread_, *p_, lease_state::held);
      thread_.bias = &claim_bias_slot();
      if (p_->lender) set_queue_aside();
      sleepers_queued_to_.reset();
      pacer_.begin_turn();
      checkpoint();
      work();
      std::exchange(thread_.bias, the_bias_slots.data())->give_up();
      pool::drain_caches(thread_);
      ask_for_prompt_wake_ups();  // A spare is woken to relieve a thread that is using a CPU.
      if (!become_spare(m)) return;
    }
  }

  [[gnu::noinline]] GORO_FLATTEN void work() noexcept {
    thread_state& thread = this_thread();  // `thread_` would be loaded again after every barrier.
    while (p_) {
      if (goroutine* const g = next_goroutine(thread)) run(*g, thread);
    }
  }

  [[gnu::cold]] bool become_spare(machine& m) noexcept {
    const std::lock_guard guard(host_.hand_off_lock);
    if (m.abandoned) return false;
    m.displaced.store(false);
    m.spare_since = now();
    host_.spares.push(m);
    // It has a retirement to time, and this M's goroutine may block again or have been the last.
    host_.monitor_bell.ring();
    return true;
  }

  GORO_STEP goroutine* next_goroutine(thread_state& thread) noexcept {
    if (--thread.budget < 0) [[unlikely]]
      checkpoint();
    if (!interrupted_) [[likely]] {
      run_queue& queue = p_->queue;
      if (goroutine* const g = queue.take_next(thread)) return g;
      if (queue.has_newborn()) [[unlikely]] {
        if (goroutine* const g = queue.pop_newborn(thread)) return g;
      }
      pacer_.begin_turn();
      if (goroutine* const g = queue.pop(thread)) return g;
    }
    goroutine* const g = find_work();
    if (g && host_.ended_scope.ended()) [[unlikely]]
      condemn(*g);
    return g;
  }

  /// With no budget, a goroutine comes back here before each of its waits.
  [[gnu::noinline, gnu::cold]] void condemn(goroutine& g) noexcept {
    thread_.budget = 0;
    if (!g.scope) g.scope = &host_.ended_scope;
    waking woken(thread_);
    cancel_outermost(*g.scope, woken);
  }

  [[nodiscard]] bool is_halted() const noexcept {
    light_barrier();
    return host_.halted.load(acquire);
  }

  void wait_out_halt() noexcept {
    p_->asleep = true;
    { const std::lock_guard passing(host_.halt_lock); }
    p_->checked_at = now();
    p_->asleep = false;
  }

  GORO_STEP void run(goroutine& g, thread_state& thread) noexcept {
    for (;;) {
      bool had_scope = false;
      stop_cause cause{};
      if (thread.watching | (g.tag & goroutine::timed)) [[unlikely]] {
        bool observed_scope = false;  // Its address escapes, so `had_scope` can stay in a register.
        cause = execute_observed(g, thread, observed_scope);
        had_scope = observed_scope;
      } else {
        cause = execute(g, thread, had_scope);
      }
      const bool runnable = cause >= stop_cause::rescheduled;
      if (thread.lease.load(relaxed) != lease_state::held && !renew_lease()) [[unlikely]] {
        if (runnable) inject(g);
        return;
      }
      if (cause == stop_cause::rescheduled) {
        if (!checkpoint(thread.next == step::check_in) && !interrupted_) {
          announce_passed_over();
          continue;
        }
      } else if (had_scope) [[unlikely]] {
        // The newest fork may be the sibling that this G was to run next. Promoting any more
        // freely would have each promotion cause two, and unfold a whole tree in memory.
        adopt(cause == stop_cause::finished ? p_->forks.promote_newest_if_begun()
                                            : p_->forks.promote_newest());
      }
      // Left in `runnext`, a goroutine could be moved behind the one that yields to it.
      if (cause == stop_cause::yielded) adopt(p_->queue.take_next(thread));
      if (runnable) requeue(g);
      return;
    }
  }

  /// Answers the monitor. False if the P is gone.
  [[gnu::noinline]] bool renew_lease() noexcept {
    fork_guard::check_or_abort();
    machine& m = *thread_.self;
    lease_state seen = thread_.lease.load();
    while (seen != lease_state::lost &&
           !thread_.lease.compare_exchange_weak(seen, lease_state::held)) {}
    const bool kept = seen != lease_state::lost;
    p_ = kept ? thread_.proc : nullptr;  // After a pause it is not the P that the G started on.
    thread_.budget = 0;
    if (kept && !m.overran) return true;

    const std::lock_guard guard(host_.hand_off_lock);  // The monitor may still be at it.
    if (m.overran) host_.overrunners.fetch_sub(1, relaxed);
    m.overran = false;
    if (!kept) {
      m.pausable.store(false, relaxed);
      m.probe->stop_signals();
      if (thread_.proc->lender == &m) end_loan(*thread_.proc, host_);
      end_overrun(*thread_.proc, host_);
    }
    return kept;
  }

  /// Puts a goroutine behind all that are waiting, so behind the global queue if there is one.
  void requeue(goroutine& g) noexcept {
    scheduler& host = host_;
    processor& p = *p_;
    if (!host.global.empty()) [[unlikely]] {
      g_list single;
      single.push(g);
      host.global.push(single);
      return wake_searcher(host);
    }
    const bool company = !p.queue.empty();
    push_local(host, p, g);
    if (company) announce_surplus(host);
  }

  void adopt(goroutine* g) noexcept {
    if (!g) return;
    push_local(host_, *p_, *g);
    if (p_->queue.size() > 1 || p_->queue.has_next()) announce_surplus(host_);
  }

  /// `adopt` keeps quiet about a lone goroutine, which the P is about to run. If the P turns to
  /// something else, that may compute for ever.
  void announce_passed_over() noexcept {
    if (!p_->queue.empty()) announce_handover(host_, *p_);
  }

  void adopt_chain(goroutine* first) noexcept {
    while (first) adopt(std::exchange(first, first->next));
  }

  void adopt_woken(g_list& woken) noexcept {
    follow_recorder(thread_);  // Every checkpoint and every sleep ends here.
    while (goroutine* const g = woken.pop()) {
      if (release_claimed(*g, thread_)) adopt(g);
    }
  }

  /// Looks at everything that must not starve. True if the running goroutine must give way,
  /// which one that has only `just_begun` need not.
  [[gnu::noinline]] bool checkpoint(bool just_begun = false) noexcept {
    processor& p = *p_;
    const nanos time = now();
    const bool turn_over = pacer_.record(time - p.checked_at) && !just_begun;
    thread_.budget = pacer_.budget();
    p.checked_at = time;
    if (time >= sample_at_) {
      sample_at_ = time + delay_sampler::period;
      thread_.watching |= watch_bit::sample;
    } else {
      thread_.watching &= watch_bit::trace;  // Or a stretch with no wake-up would all be observed.
    }
    thread_.bias->renew(time, millisecond * std::min<int>(host_.procs, host_.cpus));
    p.queue.settle_in(thread_);
    if (turn_over) adopt(p.queue.take_next());

    const bool jumped = poll(time, !turn_over && !just_begun);
    if (!host_.global.empty() && !p.lender) {
      const bool room = p.queue.size() + global_queue::largest_batch <= run_queue::capacity;
      adopt_chain(room ? host_.global.take_batch() : host_.global.take_one());
    }
    if (!p.lender) promote_neglected_fork(time);
    interrupted_ = must_stop() || (time >= p.paused_turn_at && may_resume_paused(time));
    if (host_.halted.load(acquire) || host_.ended_scope.ended()) [[unlikely]] {
      interrupted_ = true;
      thread_.budget = 0;
    }

    if (turn_over) {
      p.queue.forget_newborn();
      pacer_.begin_turn();
    }
    // NOLINTNEXTLINE(readability-container-size-empty): `empty` counts `runnext` too
    return jumped || (turn_over && p.queue.size() > 0);
  }

  /// The earliest timer's goroutine may jump the queue, to be on time, unless an earlier sleeper
  /// is still in it. True if one did.
  bool expire_timers(nanos time, bool may_jump) noexcept {
    run_queue& queue = p_->queue;
    if (sleepers_queued_to_ && queue.has_departed(*sleepers_queued_to_))
      sleepers_queued_to_.reset();
    g_list woken;
    p_->timers.expire(time, woken);
    goroutine* const first = may_jump && !sleepers_queued_to_ ? woken.pop() : nullptr;
    const bool jumps = first && release_claimed(*first, thread_);
    if (jumps) adopt(queue.put_next(*first));
    if (!woken.empty()) {
      adopt_woken(woken);
      sleepers_queued_to_ = queue.arrivals();
    }
    return jumps;
  }

  /// Serves timers and I/O. True if a timer's goroutine is to run next.
  bool poll(nanos time, bool may_jump) noexcept {
    const bool jumped = expire_timers(time, may_jump);
    g_list woken;
    if ((p_->queue.empty() || time >= io_due_) && p_->io->poll(woken)) {
      p_->checked_at = now();
      io_due_ = p_->checked_at + io_interval;
    }
    adopt_woken(woken);
    // NOLINTNEXTLINE(readability-container-size-empty): `empty` counts `runnext` too
    if (p_->queue.has_next() && p_->queue.size() > 0) announce_surplus(host_);
    return jumped;
  }

  /// Each promotion lengthens the queue and so delays the next. That keeps a long fork-join from
  /// turning into a crowd of half-finished subtrees.
  void promote_neglected_fork(nanos time) noexcept {
    const std::uint32_t epoch = p_->forks.oldest_epoch();
    if (p_->forks.empty() || epoch != fork_epoch_) {
      fork_epoch_ = epoch;
      fork_seen_at_ = time;
    } else if (time - fork_seen_at_ > millisecond * (1 + p_->queue.size())) {
      fork_seen_at_ = time;
      adopt(p_->forks.promote_oldest());
    }
  }

  [[nodiscard]] bool must_stop() const noexcept {
    return host_.stopped.load(relaxed) || p_->index >= host_.procs;
  }

  /// Not while this P's last holder still computes: that would use two CPUs for one P.
  [[nodiscard]] bool may_resume_paused(nanos time) const noexcept {
    return !host_.paused.empty() && time >= p_->overrun_until && !p_->lender;
  }

  /// Null if the M no longer has a P.
  [[gnu::noinline]] goroutine* find_work() noexcept {
    bool looked_again = false;
    for (g_list woken;; adopt_woken(woken)) {
      if (host_.stopped.load(relaxed)) {
        close_processor(give_up_processor());
        return nullptr;
      }
      if (is_halted()) {
        wait_out_halt();
        continue;
      }
      if (must_stop()) {
        serve_retired(woken);
        continue;
      }
      if (goroutine* const g = take_jumper()) return g;
      if (std::exchange(interrupted_, false) && resume_paused()) return nullptr;
      if (goroutine* const g = find_own_work()) return end_search(*g);
      if (p_->lender) {
        searcher_.sleep_retired(*p_, woken);
        continue;
      }
      if (resume_paused()) return nullptr;
      goroutine* const g = searcher_.search(*p_, [this] { return has_own_work(); });
      if (g) return end_search(*g);
      // Only once: a ring may flag work that is another thread's to finish, however long it takes.
      looked_again = !looked_again && has_own_work();
      if (!looked_again) searcher_.sleep(*p_, woken);
    }
  }

  goroutine* end_search(goroutine& found) noexcept {
    searcher_.stop_searching();
    p_->checked_at = now();
    searcher_.resume_work(p_->checked_at);
    return &found;
  }

  /// A timer's goroutine goes before a preempted one, but whatever it hands over to does not.
  goroutine* take_jumper() noexcept {
    return !interrupted_ || std::exchange(jumped_, true) ? nullptr : p_->queue.take_next();
  }

  goroutine* find_own_work() noexcept {
    if (p_->queue.empty()) poll(now(), true);
    const bool lent = p_->lender != nullptr;
    if (p_->queue.empty() && !lent && !searcher_.leaves_global_queue())
      adopt_chain(host_.global.take_batch());
    if (goroutine* const g = p_->queue.take_next()) return g;
    if (goroutine* const g = p_->queue.pop()) return g;
    return lent ? nullptr : p_->forks.promote_newest();
  }

  [[nodiscard]] bool has_own_work() const noexcept {
    return !host_.global.empty() || p_->timers.earliest() <= now() || p_->io->has_work();
  }

  /// Gives the P to the M that has been paused longest.
  bool resume_paused() noexcept {
    jumped_ = false;
    if (host_.paused.empty() || !may_resume_paused(now())) return false;
    machine* const m = host_.paused.take_oldest();
    if (!m) return false;
    announce_passed_over();
    m->give(&give_up_processor());
    return true;
  }

  processor& give_up_processor() noexcept {
    searcher_.stop_searching();
    p_->holder.store(nullptr, relaxed);
    thread_.lease.store(lease_state::lost);
    return *std::exchange(p_, nullptr);
  }

  /// On a lent P, what was queued waits for the loan to end, or for another P.
  [[gnu::cold]] void set_queue_aside() noexcept {
    g_list queued;
    if (goroutine* const g = p_->queue.take_next()) queued.push(*g);
    while (goroutine* const g = p_->queue.pop()) queued.push(*g);
    if (queued.empty()) return;
    host_.global.put_back(queued);
    wake_searcher(host_);
  }

  void serve_retired(g_list& woken) noexcept {
    poll(now(), false);
    while (goroutine* const g = p_->queue.take_next()) inject(*g);
    while (goroutine* const g = p_->queue.pop()) inject(*g);
    while (goroutine* const g = p_->forks.promote_oldest()) inject(*g);
    searcher_.sleep_retired(*p_, woken);
  }

  scheduler& host_;
  thread_state& thread_;
  processor* p_ = nullptr;
  bool interrupted_ = false;  ///< The P must stop, or owes a preempted goroutine its turn.
  bool jumped_ = false;
  pacer pacer_;
  searcher searcher_;
  std::uint32_t fork_epoch_ = 0;
  nanos fork_seen_at_ = 0;
  nanos sample_at_ = 0;
  std::optional<std::uint32_t> sleepers_queued_to_;  ///< In the ring, just past the last.
  nanos io_due_ = 0;
};

/// A new spare M that is in no queue, or null if no thread can be had. The caller holds
/// `hand_off_lock`, and must give the M a P or end it.
[[gnu::cold]] inline machine* start_machine(scheduler& host) noexcept {
  try {
    machine& m = host.machines.emplace_back();
    m.place = std::prev(host.machines.end());
    m.thread = host.threads.start([&host, &m] { worker::main(host, m); });
    if (m.thread.joinable()) return &m;
    host.machines.pop_back();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): reported as no thread
  }
  return nullptr;
}

inline machine* find_spare(scheduler& host) noexcept {
  machine* const spare = host.spares.take_newest();
  return spare ? spare : start_machine(host);
}

}  // namespace goro::detail
